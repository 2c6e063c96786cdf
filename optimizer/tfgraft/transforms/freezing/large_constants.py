"""Move large constants to the checkpoint: TensorFlow copies a graph many times as it loads it."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass

import networkx as nx
import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpDef

from tfgraft.model.handles import twinned_functions
from tfgraft.model.target import CPU, device_types
from tfgraft.transforms.freezing.packing import Packing
from tfgraft.transforms.widening import Compressed
from tfgraft_api import Function, Graph, Library, Node, Tensor, Value, calls, ops
from tfgraft_api.analysis import compiled_with_random_ops, rounding_sensitive
from tfgraft_api.analysis.frames import Frames
from tfgraft_api.graph.function import ARG_DEF
from tfgraft_api.graph.shape import shape_proto
from tfgraft_api.rules.expression import EMBEDDED

# Below this, setting up a variable takes longer than copying the constant.
MIN_WEIGHT_BYTES = 64 << 10
# Indices and vocabularies are worth more as constants: shape inference and XLA read them.
MIN_INDEX_BYTES = 1 << 20
_INDEX_TYPES = (tf.int32, tf.int64, tf.string)
_MIN_SHARED_BYTES = 4 << 10
"""A constant of this size moves too, if its copies add up to the size from which one would."""
_MAIN = ""
_KEY_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"  # The TF2 loader insists on it.


@dataclass(frozen=True)
class MovedWeights:
    tensors: dict[str, Tensor]
    """By checkpoint key."""
    handles: dict[str, Node]
    """The main graph's variables, by key."""
    constants: dict[str, Node]
    """By key, the weights that are constants of the main graph instead."""
    arguments: dict[str, list[str]]
    """For each function, the keys of the weights that it now takes as its last arguments."""
    devices: dict[str, str]
    """By key, where each weight is pinned."""

    def stored(self, key: str) -> dict[str, Tensor]:
        """What the checkpoint holds for a weight, by key."""
        tensor = self.tensors[key]
        if not isinstance(tensor, Compressed):
            return {key: tensor}
        name = variable_name(key)
        return {f"{name}_{label}{_KEY_SUFFIX}": part for label, part in tensor.parts.items()}


def move_large_constants(
    library: Library,
    closed: Collection[str],
    variable_free: Collection[str],
    packing: Packing | None,
) -> MovedWeights:
    """Turn them into reads of variables. Functions in `closed` get no more arguments.

    Those in `variable_free` capture theirs from the main graph, which also stores each just once.
    `packing` is None for a device that has no oneDNN.
    """
    users = _users_graph(library)
    constants = _movable_constants(library, users, closed, packing)
    tensors: dict[str, Tensor] = {}
    keys = {}
    copies: dict[str, list[Node]] = defaultdict(list)
    needs: dict[str, dict[str, None]] = defaultdict(dict)
    for name, nodes in constants.items():
        for node in nodes:
            assert node.tensor
            keys[node] = _key(node.tensor)
            tensors.setdefault(keys[node], node.tensor)
            copies[keys[node]].append(node)
        for user in (name, *nx.ancestors(users, name)):
            needs[user].update(dict.fromkeys(keys[node] for node in nodes))

    devices = {key: _device_of(nodes) for key, nodes in copies.items()}
    tables = {key for key, nodes in copies.items() if devices[key] and all(map(_is_table, nodes))}
    captured = {key for name in variable_free for key in needs.get(name, ())}
    captured = {key for key in captured if not isinstance(tensors[key], Compressed)}
    needs[_MAIN].update(dict.fromkeys(sorted(captured)))
    callers = library.callers()
    in_main = {}
    for graph in library.graphs:
        name = _name(graph)
        if not needs.get(name):
            continue
        frames = _Frames(graph)
        handles = {
            key: (_add_value if key in captured else add_handle)(graph, key, tensors[key])
            for key in needs[name]
        }
        for node in constants.get(name, ()):
            key = keys[node]
            handle = frames.bring(handles[key], node)
            if key in tables and key not in captured:
                _look_up_in_place(node, handle)
            _become_read(node, handle, devices[key])
            if packing:
                packing.keep_unfused(node.output, tensors[key])
        for call in library.calls_in(graph):
            if wanted := needs.get(call.functions[0]):
                calls.change_inputs(
                    call, added=[frames.bring(handles[key], call) for key in wanted]
                )
        if graph.function:
            _finish_function(graph.function, handles.values(), callers.get(name, []))
        else:
            in_main = {key: handle.node for key, handle in handles.items()}
            for key, node in in_main.items():
                graph.set_device(node, devices[key])
    return MovedWeights(
        tensors={key: tensor for key, tensor in tensors.items() if key not in captured},
        handles={key: node for key, node in in_main.items() if key not in captured},
        constants={key: node for key, node in in_main.items() if key in captured},
        arguments={name: list(keys) for name, keys in needs.items()},
        devices=devices,
    )


def _users_graph(library: Library) -> nx.DiGraph[str]:
    """An edge to each function from those that must take whatever arguments it is given."""
    users = library.call_graph()
    for nodes in library.callers().values():
        for node in nodes:
            # Branches, like a body and its test, take the same.
            nx.add_cycle(users, node.functions)
    return users


def _movable_constants(
    library: Library, users: nx.DiGraph[str], closed: Collection[str], packing: Packing | None
) -> dict[str, list[Node]]:
    fixed = {*closed, *(library.pinned - library.entry_points), *_unfit_for_handles(library)}
    fixed |= compiled_with_random_ops(library) | twinned_functions(library)
    for name in list(fixed):
        fixed |= nx.descendants(users, name) if name in users else set()
    graphs = (graph for graph in library.graphs if _name(graph) not in fixed)
    large = _worth_moving(
        [node for graph in graphs for node in _candidates(graph)], packing or Packing()
    )
    sensitive = rounding_sensitive(library, [node.output for node in large])
    found = defaultdict(list)
    for node in large:
        if node.output not in sensitive:
            found[_name(node.graph)].append(node)
    return found


def _unfit_for_handles(library: Library) -> Iterable[str]:
    for name, nodes in library.callers().items():
        if not all(map(calls.callees, nodes)):
            yield name
            continue
        # A loop's body must also return the handles, which no other caller would expect.
        roles = {calls.is_loop_body(node, library[name]) for node in nodes}
        if True in roles and (False in roles or name in library.entry_points):
            yield name


class _Frames:
    """A node in a v1 loop can take a value from outside only through an `Enter` for each level."""

    def __init__(self, graph: Graph) -> None:
        self._entered: dict[tuple[Value, str], Value] = {}
        self._frames = Frames()
        self._enters = {enter.attrs["frame_name"]: enter for enter in graph.find(*ops.ENTERS)}

    def bring(self, handle: Value, user: Node) -> Value:
        for frame in self._frames.of(user):
            if (key := (handle, frame)) not in self._entered:
                attrs = self._enters[frame].attrs.updated({"is_constant": True})
                name = f"{handle.node.name}/Enter"
                self._entered[key] = user.graph.add("Enter", [handle], attrs, name=name).output
            handle = self._entered[key]
        return handle


def _candidates(graph: Graph) -> list[Node]:
    found = [node for node in graph.find("Const") if _size(node) >= _MIN_SHARED_BYTES]
    # Loaders read some kept constants straight from the graph.
    kept = graph.interface.kept_names
    return [node for node in found if node.name not in kept and EMBEDDED not in node.annotations]


def _size(node: Node) -> int:
    tensor = node.output.constant
    return tensor.stored_bytes if tensor else 0


def _worth_moving(constants: list[Node], packing: Packing) -> list[Node]:
    """A constant that several functions hold counts once for each."""
    tensors = {node: node.tensor for node in constants if node.tensor}
    totals: Counter[Hashable] = Counter()
    for node, tensor in tensors.items():
        totals[tensor.key] += _size(node)
    packed = packing.packed_among(n for n, t in tensors.items() if totals[t.key] == _size(n))
    return [
        node
        for node, tensor in tensors.items()
        if node not in packed
        and totals[tensor.key]
        >= (MIN_INDEX_BYTES if tensor.dtype in _INDEX_TYPES else MIN_WEIGHT_BYTES)
    ]


def _device_of(copies: list[Node]) -> str:
    """Where they are pinned, or else all their users are. Of several devices, the host wins."""
    pins = {node.device for node in copies} - {""}
    users = {user.device for node in copies for user in node.output.consumers}
    found = sorted(pins or (users if "" not in users else ()))
    on_host = [device for device in found if device_types([device]) == [CPU]]
    # An accelerator may have no variables of other types.
    is_clear = len(found) == 1 and copies[0].output.dtype.is_floating
    return next(iter(found if is_clear else on_host), "")


def _is_table(node: Node) -> bool:
    """Whether all that happens to a constant is that rows of it are looked up."""
    is_free = not (node.control_inputs or node.control_outputs or node.is_preserved)
    return is_free and all(
        user.op == "GatherV2"
        and index == 0
        and not user.attrs["batch_dims"]
        and (axis := user.inputs[2].constant) is not None
        and axis.is_all(0)
        for user, index in node.output.uses
    )


def _key(tensor: Tensor) -> str:
    """Named by content, so that two models in one session share a variable only if they may."""
    digest = hashlib.sha256(repr(tensor.key).encode()).hexdigest()[:20]
    return f"weight_{digest}{_KEY_SUFFIX}"


def variable_name(key: str) -> str:
    return key.removesuffix(_KEY_SUFFIX)


def _name(graph: Graph) -> str:
    return graph.function_name or _MAIN


def _add_value(graph: Graph, key: str, tensor: Tensor) -> Value:
    if graph.function is None:
        return graph.add_constant(tensor, name=variable_name(key))
    return graph.function.add_argument(variable_name(key), tensor.dtype, tensor.shape)


def add_handle(graph: Graph, key: str, tensor: Tensor) -> Value:
    name = variable_name(key)
    if graph.function is None:
        attrs = {"dtype": tensor.dtype, "shape": tensor.shape, "shared_name": name}
        return graph.add("VarHandleOp", (), attrs, name=name).output
    handle = graph.function.add_argument(name, tf.resource)
    variable = {"dtype": tensor.dtype.as_datatype_enum, "shape": shape_proto(tensor.shape)}
    described = OpDef.ArgDef(handle_data=[variable]).SerializeToString(deterministic=True)
    graph.set_annotations(handle.node, {ARG_DEF: described})
    return handle


def _look_up_in_place(table: Node, handle: Value) -> None:
    """A loader may ignore a variable's pin. This way, still only the rows travel."""
    graph = table.graph
    for lookup, _ in list(table.output.uses):
        _, indices, axis = lookup.inputs
        graph.redefine(lookup, "ResourceGather", [handle, indices], {"dtype": table.output.dtype})
        graph.annotate(lookup, without=("_class",))
        if not axis.node.is_used and not axis.node.is_preserved:
            graph.remove(axis.node)


def _become_read(node: Node, handle: Value, device: str) -> None:
    graph, tensor = node.graph, node.tensor
    assert tensor
    if handle.dtype is tf.resource:
        graph.redefine(node, "ReadVariableOp", [handle], {"dtype": tensor.dtype})
    else:
        graph.redefine(node, "Identity", [handle])
    # A read runs where its variable is, which is for the loader to say.
    graph.set_device(node, "" if handle.dtype is tf.resource else device)
    shapes = {"_output_shapes": [tensor.shape]}
    graph.annotate(node, shapes, without=("_class",))


def _finish_function(function: Function, handles: Iterable[Value], callers: list[Node]) -> None:
    calls.detach_from_twins(function)
    if any(calls.is_loop_body(call, function) for call in callers):
        for handle in handles:
            function.add_result(handle.name, handle)
