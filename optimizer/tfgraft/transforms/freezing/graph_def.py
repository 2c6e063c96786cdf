"""Freeze a meta graph into a GraphDef, which has no checkpoint, init op or assets."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator

from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

from tfgraft.model import interfaces
from tfgraft.model.checkpoint import Checkpoint
from tfgraft.model.folder import asset_files
from tfgraft.model.loadable import LoadableMetaGraph
from tfgraft.model.meta_graphs import init_ops
from tfgraft.model.model import MetaGraph, Model
from tfgraft.model.options import Options
from tfgraft.model.signature_defs import DEFAULT_SIGNATURE, INIT_SIGNATURE
from tfgraft.model.target import Target
from tfgraft.transforms.freezing import tables, variables
from tfgraft.transforms.freezing.object_state import ObjectState
from tfgraft.transforms.freezing.substitution import freeze
from tfgraft.transforms.freezing.unread import drop_unread_updates
from tfgraft.transforms.freezing.variables import Variable
from tfgraft.transforms.gradients import drop_gradients
from tfgraft.transforms.liveness import live_after_cut, live_nodes, remove_dead
from tfgraft.transforms.saver import trace_restore
from tfgraft_api import Code, Graph, Node, StatusError, ancestors, calls, ops, split_name
from tfgraft_api.graph.writing import function_def


class UnfrozenError(StatusError):
    """A GraphDef cannot hold a variable, and this one is written."""

    def __init__(self, variable: Variable, meta_graph: MetaGraph) -> None:
        writer = variable.writers[0]
        flags = " or ".join(_ways_to_leave_out(meta_graph))
        leave_out = f"If you do not need that node, leave it out with {flags}. " if flags else ""
        super().__init__(
            Code.FAILED_PRECONDITION,
            f'The variable "{variable.name}" cannot be frozen: the {writer.op} node '
            f'"{writer.name}" may change it. {leave_out}{tables.KEEPING_STATE}',
        )


def _ways_to_leave_out(meta_graph: MetaGraph) -> Iterator[str]:
    graph = meta_graph.graph
    if len(graph.interface.fetches) > 1 or not meta_graph.signatures:
        yield "--outputs"
    if len(meta_graph.signatures) > 1:
        yield "--signatures"
    choices = (*ops.CONDITIONALS, *ops.SWITCHES)
    if graph.find(*ops.INPUTS) and any(each.find(*choices) for each in graph.library.graphs):
        yield "--set-value"


class GraphDefFreezer:
    def __init__(
        self, meta_graph: LoadableMetaGraph, checkpoint: Checkpoint | None, target: Target
    ) -> None:
        self._meta_graph, self._graph, self._checkpoint = meta_graph, meta_graph.graph, checkpoint
        self._target = target
        self._variables: list[Variable] = []
        """Those that are still to be frozen."""
        self._unread: list[Variable] = []
        """Those whose updates were dropped."""
        self._keeps_updates = False

    def prepare(self, model: Model, options: Options) -> None:
        meta_graph, graph = self._meta_graph, self._graph
        signatures, notes = _choose_signatures(meta_graph, options)
        interfaces.preserve_signatures(graph, signatures)
        self._frozen = MetaGraph(meta_graph.tags, graph, signatures)
        model.meta_graphs[:] = [self._frozen]
        # An op that gives nothing is asked for because of what it writes.
        self._keeps_updates = any(not graph[name].outputs for name in graph.interface.names)
        model.notes += notes

        restored = trace_restore(graph, meta_graph.metadata, self._checkpoint)
        if (objects := meta_graph.objects) and self._checkpoint:
            ObjectState(objects, self._checkpoint).restore_captured(graph, restored)
        served = live_after_cut(graph, options.cut_at)
        initializers = [
            graph[name] for name in init_ops(meta_graph.metadata, meta_graph.signatures)
        ]
        at_start = ancestors(initializers)
        needs_start = bool(tables.tables_among(at_start) & tables.tables_among(served))
        needed = served | at_start if needs_start else served
        restored_tables = tables.restored_tables(restored, needed)
        tables.check_named(
            [*restored_tables, *filter(served.__contains__, at_start)], "write a SavedModel"
        )
        in_use, found, for_start = tables.resources(served), [], []
        for variable in variables.find_variables(graph, restored):
            if tables.resources(variable.nodes) & in_use:
                found.append(variable)
            elif not needed.keys().isdisjoint(variable.nodes):
                for_start.append(variable)
        kept = {*live_nodes(graph), *at_start, *ancestors(restored_tables)}
        graph.remove(*[node for node in graph.nodes if node not in kept])
        drop_gradients(graph.library)
        graph.library.remove_unreachable()
        if self._checkpoint:
            variables.load_widened([*found, *for_start], restored, self._checkpoint)
        self._find_values(found, for_start, served, at_start)
        tables.build_in(restored_tables, restored, self._checkpoint, graph)
        if needs_start:
            model.notes.append(_keep_initializers(meta_graph, initializers))
        remove_dead(graph)

    def freeze(self) -> list[str]:
        """Returns the names of the variables that were frozen."""
        ready = [variable for variable in self._in_use() if not variable.writers]
        if ready:
            variables.find_sensitive(self._graph.library, ready)
            freeze(self._graph.library, variables.frozen_values(ready), self._target)
            remove_dead(self._graph)
            self._variables = [variable for variable in self._variables if variable.writers]
        return [variable.name for variable in ready]

    def finish(self, model: Model) -> None:
        model.frozen_variables = sorted({*model.frozen_variables, *self.freeze()})
        if self._variables:
            raise UnfrozenError(self._variables[0], self._frozen)
        if names := ", ".join(sorted(variable.name for variable in self._unread)):
            model.notes.append(f"Dropped the updates of variables that no output reads: {names}.")

    def _find_values(
        self,
        served_variables: list[Variable],
        for_start: list[Variable],
        served: Collection[Node],
        at_start: Collection[Node],
    ) -> None:
        if self._checkpoint:
            variables.load_values([*served_variables, *for_start], self._checkpoint)
        variables.find_writers(self._graph.library, [*served_variables, *for_start])
        self._drop_unread(served_variables)
        opened_at_start = tables.resources(at_start)
        for variable in served_variables:
            _settle(variable, served, at_start, self._checkpoint)
            # Passes may yet remove the writers, but an init op's write would then be lost.
            is_started = tables.resources(variable.nodes) & opened_at_start
            if variable.writers and (is_started or variable.tensor is None):
                raise UnfrozenError(variable, self._frozen)
        self._variables = [*served_variables, *(each for each in for_start if each.is_read_only)]

    def _in_use(self) -> list[Variable]:
        """Those that the graph still has, with their writers as of now."""
        if self._variables:
            variables.find_again(self._graph, self._variables)
            variables.find_writers(self._graph.library, self._variables)
            for variable in self._variables:
                variable.writers = [n for n in variable.writers if not _is_fetched_reference(n)]
            self._variables = [each for each in self._variables if each.handles or each.writers]
            self._drop_unread(self._variables)
        return self._variables

    def _drop_unread(self, candidates: list[Variable]) -> None:
        if not self._keeps_updates:
            self._unread += drop_unread_updates(self._graph.library, candidates)


def _choose_signatures(
    meta_graph: LoadableMetaGraph, options: Options
) -> tuple[dict[str, SignatureDef], list[str]]:
    """Those to keep, and a note for each that is left out."""
    if options.outputs and not options.signatures:
        return {}, []
    if not meta_graph.has_signatures:
        raise StatusError(
            Code.INVALID_ARGUMENT,
            "The model has no signature, so freezing it needs --outputs. "
            "`tfgraft inspect` lists likely ones.",
        )
    repeats = {} if options.signatures else repeated_signatures(meta_graph)
    kept = {
        key: meta_graph.signatures[key] for key in _default_first(meta_graph) if key not in repeats
    }
    return kept, [f'Signature "{a}" was left out: it repeats "{b}".' for a, b in repeats.items()]


def repeated_signatures(meta_graph: MetaGraph) -> dict[str, str]:
    """For each signature that does just what an earlier one does, that one's key."""
    first: dict[Hashable, str] = {}
    repeats = {}
    for key in _default_first(meta_graph):
        meaning = _meaning(meta_graph.graph, meta_graph.signatures[key])
        if meaning and (twin := first.setdefault(meaning, key)) != key:
            repeats[key] = twin
    return repeats


def _default_first(meta_graph: MetaGraph) -> list[str]:
    return sorted(
        meta_graph.signatures.keys() - {INIT_SIGNATURE}, key=lambda k: (k != DEFAULT_SIGNATURE, k)
    )


def _meaning(graph: Graph, signature: SignatureDef) -> Hashable:
    """Equal for signatures that are the same call of the same wrapper, as Keras exports them."""
    infos = [*signature.inputs.values(), *signature.outputs.values()]
    if not signature.outputs or not all(info.name for info in infos):
        return None
    fed = {graph.value(info.name): key for key, info in signature.inputs.items()}
    outputs = {key: graph.value(info.name) for key, info in signature.outputs.items()}
    call, *others = {value.node for value in outputs.values()}
    if others or call.control_inputs or call.op not in ops.PLAIN_CALLS or not calls.callees(call):
        return None
    wrapper = function_def(calls.callees(call)[0])
    wrapper.signature.ClearField("name")
    wrapper.ClearField("arg_attr")
    return (
        wrapper.SerializeToString(deterministic=True),
        frozenset(signature.inputs),
        tuple(fed.get(value, value) for value in call.inputs),
        frozenset((key, value.port) for key, value in outputs.items()),
    )


def _settle(
    variable: Variable,
    served: Collection[Node],
    at_start: Collection[Node],
    checkpoint: Checkpoint | None,
) -> None:
    """Find the one value that the variable has while serving, if it has one."""
    writers = [node for node in variable.writers if not _is_fetched_reference(node)]
    if len(writers) == 1 and writers[0] not in served and writers[0] in at_start:
        assign = writers[0]
        is_plain = assign.op in ("Assign", "AssignVariableOp")
        if is_plain and not any(value.uses for value in assign.outputs):
            variable.tensor = assign.inputs[1].constant
            if variable.tensor:
                assign.graph.redefine(assign, "NoOp")
                writers = []
    variable.writers = writers
    if variable.tensor is None and not writers:
        cause = (
            f"the model's saver does not restore it as one tensor. {tables.KEEPING_STATE}"
            if checkpoint
            else "no checkpoint gives its value. For NAME.meta, the checkpoint is NAME.index and "
            "NAME.data-* beside it."
        )
        message = f'The variable "{variable.name}" cannot be frozen: {cause}'
        raise StatusError(Code.NOT_FOUND, message)


def _is_fetched_reference(node: Node) -> bool:
    """Fetching a reference variable gives its value, as fetching a constant would."""
    return node.op in ops.VARIABLES and node.output.is_ref and not node.is_fed


def _keep_initializers(meta_graph: LoadableMetaGraph, initializers: list[Node]) -> str:
    interfaces.extend_interface(meta_graph.graph, keep=[node.name for node in initializers])
    assets = {
        asset.tensor_info.name: asset.filename
        for asset in asset_files(meta_graph.metadata)
        if split_name(asset.tensor_info.name)[0] in meta_graph.graph
    }
    interfaces.extend_interface(meta_graph.graph, feeds=assets)
    paths = "".join(
        f', feeding {name} the path of the asset "{file}"' for name, file in assets.items()
    )
    names = ", ".join(dict.fromkeys(node.name for node in initializers))
    return f"The graph has tables. Before the first call, run {names}{paths}."
