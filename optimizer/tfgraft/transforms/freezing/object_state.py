"""The variables of a TF2 SavedModel's objects, and the checkpoint's own graph of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_object_graph_pb2 import SavedObject
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from tfgraft.model.checkpoint import OBJECT_GRAPH_KEY, Checkpoint
from tfgraft.model.objects import (
    GENERIC,
    LIST,
    ROOT,
    ObjectGraph,
    is_container,
    is_function,
    traces_of,
    user_object,
)
from tfgraft.transforms.freezing.initializer import add_initializer
from tfgraft.transforms.freezing.large_constants import MovedWeights, variable_name
from tfgraft.transforms.saver import CheckpointEntry, Restored
from tfgraft_api import Code, Graph, Library, Shape, StatusError, Tensor, Value, ops, reachable
from tfgraft_api.graph.shape import shape_proto
from tfgraft_api.graph.tensor import is_plain

_VALUE = "VARIABLE_VALUE"
_VARIABLE_LISTS = ("variables", "trainable_variables", "non_trainable_variables")
_FOLDED = "folded_weights"
_TRAINING = ("keras_api", "optimizer")
_BOOKKEEPING = (*_VARIABLE_LISTS, *_TRAINING, "weights")


class ObjectState:
    """Ties an object graph to its checkpoint. Make it before any saved function is dropped."""

    def __init__(self, objects: ObjectGraph, checkpoint: Checkpoint) -> None:
        self.objects, self._checkpoint = objects, checkpoint
        self._keys = _checkpoint_keys(objects, checkpoint)
        self._attached = self._attached_data()
        self.variable_free = {
            name
            for name, trace in objects.traces.items()
            if not any(objects.nodes[index].HasField("variable") for index in trace.bound_inputs)
        }
        """The saved functions that capture no variable, and so outlive the loaded object."""

    def key(self, index: int) -> str:
        """Where a variable's value is in the checkpoint."""
        return self._keys[index][_VALUE]

    def value(self, index: int) -> Tensor | None:
        """A variable's value, if the checkpoint holds it as one plain tensor."""
        if list(self._keys.get(index, ())) != [_VALUE] or self.key(index) not in self._checkpoint:
            return None
        tensor = self._checkpoint.tensor(self.key(index))
        variable = self.objects.nodes[index].variable
        is_simple = (
            is_plain(tensor.dtype)
            and tensor.dtype.as_datatype_enum == variable.dtype
            and tensor.shape.satisfies(Shape.from_proto(variable.shape))
            and len(variable.experimental_distributed_variable_components) <= 1
        )
        return tensor if is_simple else None

    def obstacle(self) -> str | None:
        """Why this model's variables cannot be frozen, if they cannot."""
        captured = self.objects.captured()
        for index, node in enumerate(self.objects.nodes):
            if node.registered_saver or (node.saveable_objects and node.HasField("user_object")):
                return "an object saves its state in a way of its own"
            if node.HasField("variable") and index in captured and self.value(index) is None:
                return f'the variable "{node.variable.name}" is not saved as one plain tensor'
        return None if self.objects.nodes[ROOT].HasField("user_object") else "its root is no object"

    def captures(self, library: Library) -> Iterator[tuple[int, Value]]:
        """Each captured object, with the argument through which a function gets it."""
        for name in sorted(self.objects.traces):
            bound = self.objects.traces[name].bound_inputs
            arguments = library[name].arguments
            for index, argument in zip(
                bound, arguments[len(arguments) - len(bound) :], strict=True
            ):
                yield index, argument.output

    def restore_captured(self, graph: Graph, restored: Restored) -> None:
        """Give a signature's variables the values of the objects that its function captures.

        `tf.saved_model.save` of a Keras 3 model writes a saver that restores other nodes instead.
        """
        for call in graph.find(*ops.PLAIN_CALLS):
            name = call.attrs["f"].name
            bound = self.objects.traces[name].bound_inputs if name in self.objects.traces else ()
            for index, value in zip(reversed(bound), reversed(call.inputs), strict=False):
                is_lost = value.op == "VarHandleOp" and value.node not in restored.opaque
                if is_lost and value.node not in restored.entries and self.value(index):
                    restored.entries[value.node] = [CheckpointEntry(self.key(index), "")]

    def release(self, frozen: Collection[int]) -> None:
        for trace in self.objects.traces.values():
            trace.bound_inputs[:] = [index for index in trace.bound_inputs if index not in frozen]

    def finish(self, moved: MovedWeights, library: Library) -> dict[str, Tensor]:
        """Bring the object graph up to date. Returns what the checkpoint must hold for it."""
        objects = self.objects
        renumbered = objects.retain(self._with_whole_containers(self._needed()))
        self._keys = {new: self._keys[old] for old, new in renumbered.items() if old in self._keys}
        tensors = {key: self._checkpoint.tensor(key) for key in self._kept_keys()}
        added: dict[str, int] = {}
        for key, tensor in moved.tensors.items():
            for stored_key, stored in moved.stored(key).items():
                added[stored_key] = self._add_variable(stored_key, stored, moved.devices[key])
            if key not in added:  # The initializer gives it its value.
                added[key] = self._add_variable(key, tensor, moved.devices[key])
                del self._keys[added[key]]
        folded = set(added.values())
        add_initializer(objects, library, moved, added)
        for key, node in moved.constants.items():
            added[key] = objects.add(SavedObject(constant={"operation": node.name}))
        for name, trace in objects.traces.items():
            trace.bound_inputs.extend(added[key] for key in moved.arguments.get(name, ()))
        self._attach_variables()
        self._tie_to_users(folded)
        graph = self._checkpoint_graph().SerializeToString(deterministic=True)
        return tensors | {OBJECT_GRAPH_KEY: Tensor.of(graph)}

    def _attached_data(self) -> set[int]:
        """Variables that no function uses, but that a caller reads: labels, say, or a version."""
        public = self.objects.paths(lambda _, name: name[:1] != "_" and name not in _BOOKKEEPING)
        variables = {index for index in public if self.objects.nodes[index].HasField("variable")}
        return set(filter(self.value, variables - self.objects.captured()))

    def _needed(self) -> set[int]:
        nodes, reached = self.objects.nodes, self.objects.reachable()
        needed = {ROOT, *self.objects.captured(), *self._attached.intersection(reached)}
        for index in reached:
            kind = nodes[index].WhichOneof("kind")
            is_holder = kind == "user_object" and not nodes[index].registered_name
            if not is_holder and kind not in ("variable", "constant"):
                needed.add(index)
            if not is_holder and not is_function(nodes[index]):
                needed.update(reference.node_id for reference in nodes[index].dependencies)
        for name in (*_VARIABLE_LISTS, "signatures"):
            if (child := self.objects.child(ROOT, name)) and nodes[child].HasField("user_object"):
                needed.add(child)
        public = self.objects.paths(self._is_structure)
        needed.update(index for index in public if nodes[index].HasField("user_object"))
        owners = [index for index in reached if not nodes[index].HasField("variable")]
        return self._with_owners(needed, owners)

    def _is_structure(self, parent: int, name: str) -> bool:
        """Whether a child is the user's own, which they may index or count."""
        is_internal = name[:1] == "_" or name in _TRAINING or _lists_variables(name)
        return is_container(self.objects.nodes[parent]) or not is_internal

    def _with_whole_containers(self, needed: set[int]) -> set[int]:
        """Those objects, and an item for each position and key of their containers."""
        objects, nodes = self.objects, self.objects.nodes
        inventories = {
            child.node_id
            for node in nodes
            for child in node.children
            if not is_container(node) and _lists_variables(child.local_name)
            if all(
                nodes[item.node_id].HasField("variable") for item in nodes[child.node_id].children
            )
        }

        def complete(index: int) -> Collection[int]:
            node = nodes[index]
            if not is_container(node):
                return ()
            if index in inventories and node.user_object.identifier == LIST:
                _fill_list(node, [c.node_id for c in node.children if c.node_id in needed])
                return ()
            lost = [child for child in node.children if child.node_id not in needed]
            gone = {c.local_name for c in lost if not nodes[c.node_id].HasField("user_object")}
            objects.remove_children(index, gone)
            needed.update(items := [child.node_id for child in lost])
            return items

        reachable(sorted(needed), complete)
        return needed

    def _with_owners(self, objects: Collection[int], candidates: Collection[int]) -> set[int]:
        """Those objects, and the candidates that lead to them."""
        owners = defaultdict(list)
        for index in candidates:
            for child in self.objects.nodes[index].children:
                owners[child.node_id].append(index)
        return set(reachable(objects, owners.__getitem__))

    def _kept_keys(self) -> Iterator[str]:
        for index, keys in list(self._keys.items()):
            node = self.objects.nodes[index]
            if node.HasField("variable"):
                yield from keys.values()
            elif node.saveable_objects:  # A table's keys and values extend the name of its entry.
                prefixes = tuple(keys.values())
                yield from (key for key in self._checkpoint.shapes if key.startswith(prefixes))
            else:
                del self._keys[index]

    def _add_variable(self, key: str, tensor: Tensor, device: str) -> int:
        variable = {"dtype": tensor.dtype.as_datatype_enum, "shape": shape_proto(tensor.shape)}
        variable |= {"name": variable_name(key), "device": device}
        index = self.objects.add(SavedObject(variable=variable))
        self._keys[index] = {_VALUE: key}
        return index

    def _attach_variables(self) -> None:
        """A variable that the root does not lead to would silently not be restored."""
        objects, paths = self.objects, self.objects.paths()
        loose = [
            i for i, n in enumerate(objects.nodes) if n.HasField("variable") and i not in paths
        ]
        for name in _VARIABLE_LISTS:
            child = objects.child(ROOT, name)
            if child and objects.nodes[child].user_object.identifier == LIST:
                held = [reference.node_id for reference in objects.nodes[child].children]
                _fill_list(
                    objects.nodes[child], held + ([] if name == "trainable_variables" else loose)
                )
        if loose:
            holder = objects.add(user_object(LIST))
            _fill_list(objects.nodes[holder], loose)
            objects.attach(holder, _FOLDED)

    def _tie_to_users(self, folded: Collection[int]) -> None:
        """A function refers to variables weakly, and `load(path).encoder` lets go of the root."""
        nodes, traces = self.objects.nodes, self.objects.traces
        used = [
            {i for name in traces_of(node) for i in traces[name].bound_inputs if i in folded}
            for node in nodes
        ]
        for index, node in enumerate(nodes):
            held = used[index]
            if index != ROOT and node.user_object.identifier == GENERIC:
                held = held.union(*(used[child.node_id] for child in node.children))
            for variable in sorted(held):
                node.children.add(node_id=variable, local_name=f"_{nodes[variable].variable.name}")

    def _checkpoint_graph(self) -> TrackableObjectGraph:
        nodes = self.objects.nodes
        graph = TrackableObjectGraph()
        for index, node in enumerate(nodes):
            # TensorFlow 1.15 refuses a checkpoint that lacks an object, even one with no values.
            children = [c for c in node.children if not is_function(nodes[c.node_id])]
            twin = graph.nodes.add(children=children)
            for name, key in self._keys.get(index, {}).items():
                twin.attributes.add(name=name, full_name=node.variable.name, checkpoint_key=key)
        return graph


def _lists_variables(name: str) -> bool:
    """Such a list is gone through, so it holds just the variables that are left."""
    return name in _VARIABLE_LISTS or name.rstrip("_") == _FOLDED


def _fill_list(node: SavedObject, items: list[int]) -> None:
    del node.children[:]
    for position, index in enumerate(items):
        node.children.add(node_id=index, local_name=str(position))


def _checkpoint_keys(objects: ObjectGraph, checkpoint: Checkpoint) -> dict[int, Mapping[str, str]]:
    """Each object's entries by name. As in the loader, objects are matched by attribute names."""
    try:
        serialized = checkpoint.tensor(OBJECT_GRAPH_KEY).array.item()
        saved = TrackableObjectGraph.FromString(serialized).nodes
        twins = {ROOT: ROOT}

        def match_children(index: int) -> Iterator[int]:
            children = {child.local_name: child.node_id for child in saved[twins[index]].children}
            for child in objects.nodes[index].children:
                if child.local_name in children:
                    twins.setdefault(child.node_id, children[child.local_name])
                    yield child.node_id

        for index in reachable([ROOT], match_children):
            slots = {
                (slot.original_variable_node_id, slot.slot_name): slot.slot_variable_node_id
                for slot in saved[twins[index]].slot_variables
            }
            for slot in objects.nodes[index].slot_variables:
                if (key := (twins.get(slot.original_variable_node_id), slot.slot_name)) in slots:
                    twins[slot.slot_variable_node_id] = slots[key]
        return {
            index: {entry.name: entry.checkpoint_key for entry in saved[twin].attributes}
            for index, twin in twins.items()
            if saved[twin].attributes
        }
    except (DecodeError, IndexError):
        message = f"The checkpoint {checkpoint.prefix} is damaged: its object graph cannot be read."
        raise StatusError(Code.DATA_LOSS, message) from None
