"""A SavedModel's meta graph with its read-only variables frozen, and its saver set aside."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfgraft.model import interfaces, meta_graphs
from tfgraft.model.checkpoint import Checkpoint
from tfgraft.model.loadable import LoadableMetaGraph
from tfgraft.model.model import Model
from tfgraft.model.saved_model import SavedModelFolder
from tfgraft.model.target import Target
from tfgraft.transforms.freezing import tables, variables
from tfgraft.transforms.freezing.large_constants import move_large_constants
from tfgraft.transforms.freezing.object_state import ObjectState
from tfgraft.transforms.freezing.packing import Packing, fused_sizes, packed_sizes
from tfgraft.transforms.freezing.substitution import freeze
from tfgraft.transforms.freezing.variables import Variable
from tfgraft.transforms.gradients import CustomGradients, drop_gradients
from tfgraft.transforms.liveness import live_nodes, remove_dead
from tfgraft.transforms.saver import add_saver, trace_restore
from tfgraft.transforms.traces import drop_keras_traces
from tfgraft_api import Tensor, ops


class SavedModelFreezer:
    """Making one changes nothing: ask for an `obstacle`, then `prepare`, `freeze` and `finish`."""

    def __init__(
        self, meta_graph: LoadableMetaGraph, checkpoint: Checkpoint | None, target: Target
    ) -> None:
        self._meta_graph, self._graph, self._checkpoint = meta_graph, meta_graph.graph, checkpoint
        self._target = target
        objects = meta_graph.objects
        self._objects = ObjectState(objects, checkpoint) if objects and checkpoint else None
        self._restored = trace_restore(meta_graph.graph, meta_graph.metadata, checkpoint)
        if self._objects:
            self._objects.restore_captured(meta_graph.graph, self._restored)
        self._variables = variables.find_variables(meta_graph.graph, self._restored)
        self._tables = {
            node.name: entries
            for node, entries in self._restored.entries.items()
            if node.op not in ops.VARIABLES
        }
        self._gradients = CustomGradients(meta_graph.graph.library, objects) if objects else None
        self._state: dict[str, dict[str, Tensor]] = {}
        """What the new saver restores: for each node of the main graph, its tensors by key."""
        self._held: set[str] = set()
        """The nodes that are preserved only because they are in `_state`."""
        self._kept: dict[Variable, str] = {}
        """The variables that are not frozen, with their names for the report."""
        self._by_key: dict[str, Variable] = {}
        """The captured variables, by checkpoint key."""
        self._dropped_collections: list[str] = []
        self._may_freeze = True
        self._has_frozen = False
        self.packing = Packing()

    def obstacle(self) -> str | None:
        live = live_nodes(self._graph)
        for node in (*live, *tables.opened_by_name(self._restored, live)):
            if node in self._restored.opaque:
                return f'"{node.name}" is restored in a way of its own'
        return self._objects.obstacle() if self._objects else None

    def prepare(self, model: Model) -> None:
        graph, metadata = self._graph, self._meta_graph.metadata
        shared = tables.opened_by_name(self._restored, live_nodes(graph))
        interfaces.extend_interface(graph, keep=[node.name for node in shared])
        live = {node.name for node in live_nodes(graph)}
        interfaces.preserve_existing(graph, meta_graphs.named_by_local_variables(metadata, live))
        if self._objects:
            model.dropped_functions += self._choose_entry_points(self._objects)
            self._keep_captured_constants(self._objects)
        else:
            drop_gradients(graph.library)
        remove_dead(graph)
        self.packing = Packing(packed_sizes(graph.library))

    def freeze(self) -> list[str]:
        """Returns the names of the variables that were frozen."""
        if not self._may_freeze:
            return []
        graph = self._graph
        self._let_go_of_state()
        variables.find_again(graph, self._variables)
        captured = self._captured(self._objects) if self._objects else {}
        used = [variable for variable in self._variables if variable.handles]
        if self._checkpoint:
            variables.load_values([each for each in used if not each.tensor], self._checkpoint)
        variables.find_writers(graph.library, used)
        candidates = list(dict.fromkeys([*used, *captured.values()]))
        variables.find_sensitive(graph.library, candidates)
        frozen = dict.fromkeys(v for v in candidates if v.is_read_only and not v.risk)
        if frozen:
            freeze(graph.library, variables.frozen_values(list(frozen)), self._target)
            if self._objects:
                self._objects.release({i for i, found in captured.items() if found in frozen})
                self._keep_captured_constants(self._objects)
            remove_dead(graph)
        if not self._has_frozen:  # So no pass has run yet.
            self.packing = replace(self.packing, fused=fused_sizes(graph.library))
        self._has_frozen = True
        names = variables.distinct_names(used) | self._kept
        self._variables = [variable for variable in used if variable not in frozen]
        self._kept = {variable: names[variable] for variable in self._variables}
        self._keep_state(self._variables)
        self._dropped_collections += meta_graphs.drop_stale_collections(
            self._meta_graph.metadata, graph
        )
        self._may_freeze = any(each.tensor and each.writers for each in self._variables)
        return [names[variable] for variable in used if variable in frozen]

    def finish(self, model: Model) -> None:
        """Add the saver, and tell the model what its checkpoint must hold."""
        assert isinstance(model, SavedModelFolder)
        model.notes += [
            f'"{name}" stays a variable: as a constant, it would let TensorFlow {variable.risk}.'
            for variable, name in self._kept.items()
            if variable.risk
        ]
        if dropped := sorted(self._dropped_collections):
            model.notes.append(
                f"Dropped the collections that serving does not use: {', '.join(dropped)}."
            )
        model.tensors |= self._add_saver()

    def _add_saver(self) -> dict[str, Tensor]:
        graph, metadata = self._graph, self._meta_graph.metadata
        if self._gradients:
            self._gradients.detach()
        graph.library.remove_unreachable()
        closed = self._objects.objects.resource_traces() if self._objects else []
        variable_free = self._objects.variable_free if self._objects else ()
        packing = self.packing if self._target.is_cpu else None
        moved = move_large_constants(graph.library, closed, variable_free, packing)
        state = {graph[name]: tensors for name, tensors in self._state.items() if name in graph}
        state |= {node: moved.stored(key) for key, node in moved.handles.items()}
        metadata.ClearField("saver_def")
        accessors = add_saver(graph, state, metadata.saver_def) if state else {}
        meta_graphs.update_variable_collections(metadata, graph, accessors)
        tensors = {key: tensor for saved in state.values() for key, tensor in saved.items()}
        for key in moved.tensors:
            tensors |= moved.stored(key)
        return tensors | (self._objects.finish(moved, graph.library) if self._objects else {})

    def _choose_entry_points(self, state: ObjectState) -> list[str]:
        dropped = drop_keras_traces(state.objects)
        library = self._graph.library
        library.entry_points = set(state.objects.reachable_traces())
        if self._gradients:
            self._gradients.attach()
        for name in set(state.objects.traces) - library.entry_points:
            del state.objects.traces[name]
        return dropped

    def _captured(self, state: ObjectState) -> dict[int, Variable]:
        """The variables and constants that saved functions capture, by object."""
        in_use_last = sorted(self._variables, key=lambda variable: bool(variable.live_nodes))
        by_key = {variable.entry.key: variable for variable in in_use_last if variable.entry}
        for key, others in self._restored.aliases.items():
            by_key |= dict.fromkeys(others, by_key[key]) if key in by_key else {}
        by_key |= self._by_key
        for variable in self._variables:
            variable.arguments = []
        found: dict[int, Variable] = {}
        for index, argument in state.captures(self._graph.library):
            node = state.objects.nodes[index]
            if node.HasField("variable") and index not in found:
                if state.key(index) not in by_key:  # Only saved functions use it.
                    self._variables.append(Variable("", [], tensor=state.value(index)))
                found[index] = by_key.setdefault(state.key(index), self._variables[-1])
                found[index].name = node.variable.name or found[index].name or state.key(index)
                found[index].path = state.key(index).partition("/.ATTRIBUTES/")[0]
            elif node.HasField("constant") and index not in found:
                constant = variables.captured_constant(self._graph[node.constant.operation])
                found |= {index: constant} if constant else {}
            if index in found:
                found[index].arguments.append(argument)
        self._by_key = {key: each for key, each in by_key.items() if each.arguments}
        return found

    def _keep_captured_constants(self, state: ObjectState) -> None:
        """The loader looks up their values in the main graph."""
        graph = self._graph
        names = {
            i: n.constant.operation
            for i, n in enumerate(state.objects.nodes)
            if n.HasField("constant")
        }
        others = tuple(name for name in graph.interface.keep if name not in set(names.values()))
        graph.interface = replace(graph.interface, keep=others)
        captured = sorted(state.objects.captured().intersection(names))
        interfaces.extend_interface(graph, keep=[names[index] for index in captured])

    def _keep_state(self, kept: Sequence[Variable]) -> None:
        for variable in kept:
            if variable.entry and variable.tensor and variable.live_nodes:
                name = variable.live_nodes[0].name
                # A partition is saved as a tensor of its own, since its siblings may be frozen.
                key = name if variable.entry.slice_spec else variable.entry.key
                self._state[name] = {key: variable.tensor}
        for name, entries in self._tables.items():
            if self._checkpoint and name in self._graph:
                self._state[name] = {e.key: self._checkpoint.tensor(e.key) for e in entries}
        self._held = self._state.keys() - self._graph.interface.keep
        interfaces.extend_interface(self._graph, keep=self._state)

    def _let_go_of_state(self) -> None:
        graph = self._graph
        keep = tuple(name for name in graph.interface.keep if name not in self._held)
        graph.interface = replace(graph.interface, keep=keep)
        self._state = {}
