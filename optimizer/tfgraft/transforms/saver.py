"""Read what a graph's saver restores, and build the smallest saver for what is left."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saver_pb2 import SaverDef
from tensorflow.python.framework.ops import GraphKeys

from tfgraft.model.checkpoint import Checkpoint
from tfgraft.model.meta_graphs import Accessors, objects_in
from tfgraft.transforms.widening import narrow, widen
from tfgraft_api import Graph, Node, Tensor, Value, ancestors, calls, ops
from tfgraft_api.graph.tensor import is_plain

_RESTORERS = ("Assign", "AssignVariableOp", "LookupTableImportV2")


@dataclass(frozen=True)
class CheckpointEntry:
    """Where in the checkpoint a value is."""

    key: str
    slice_spec: str


@dataclass
class Restored:
    """What a restore op does to the nodes of the main graph."""

    entries: dict[Node, list[CheckpointEntry]] = field(default_factory=dict)
    """A variable's value, or a table's keys and values."""
    opaque: set[Node] = field(default_factory=set)
    """Resources that it restores in any other way."""
    aliases: dict[str, list[str]] = field(default_factory=dict)
    """For the key in a variable's entry, the others that restore it to the same value."""
    widened: dict[Node, list[CheckpointEntry]] = field(default_factory=dict)
    """For the opaque variables that are stored in fewer bits, the factors of their value."""


def trace_restore(
    graph: Graph, meta_graph: MetaGraphDef, checkpoint: Checkpoint | None
) -> Restored:
    restored, saver_def = Restored(), meta_graph.saver_def
    if not saver_def.restore_op_name:
        return _restored_by_default(graph, meta_graph)
    pending: list[tuple[Sequence[Node], Sequence[Value], tuple[str, ...]]] = [
        (list(ancestors([graph[saver_def.restore_op_name]])), (), ())
    ]
    while pending:
        nodes, arguments, callers = pending.pop()
        for node in nodes:
            if not node.inputs or node.op in ("Identity", "RestoreV2", "_Retval"):
                continue
            inputs = [_origin(value, arguments) for value in node.inputs]
            functions = calls.callees(node) if node.op in ops.PLAIN_CALLS else []
            if functions and functions[0].name not in callers:
                pending.append((list(functions[0].body), inputs, (*callers, functions[0].name)))
            else:
                _record(restored, node, inputs, checkpoint)
    return restored


def _restored_by_default(graph: Graph, meta_graph: MetaGraphDef) -> Restored:
    """For a model without a saver, loaders make one that restores the global variables by name."""
    restored = Restored()
    for variable in objects_in(meta_graph, GraphKeys.GLOBAL_VARIABLES):
        node, entry = graph[variable.variable_name], None
        if variable.HasField("save_slice_info_def"):
            info = tf.Variable.SaveSliceInfo(save_slice_info_def=variable.save_slice_info_def)
            entry = CheckpointEntry(info.full_name, info.spec)
        restored.entries[node] = [entry or CheckpointEntry(node.name, "")]
    return restored


def _origin(value: Value, arguments: Sequence[Value]) -> Value:
    value = value.behind("Identity")
    return arguments[value.attrs["index"]] if value.op == "_Arg" else value


def _record(
    restored: Restored, node: Node, inputs: Sequence[Value], checkpoint: Checkpoint | None
) -> None:
    entries = [entry for value in inputs[1:] if (entry := _entry(value))]
    is_simple = node.op in _RESTORERS and len(entries) == len(inputs) - 1
    known = restored.entries.setdefault(inputs[0].node, entries) if is_simple else None
    if known and known != entries and _hold_the_same(known, entries, checkpoint):
        restored.aliases.setdefault(known[0].key, []).append(entries[0].key)
    elif known != entries:
        if node.op == "AssignVariableOp" and (factors := _widened_factors(inputs[1])):
            restored.widened[inputs[0].node] = factors
        # What an unregistered op gives has no known type, and may be a handle too.
        restored.opaque.update(v.node for v in inputs if v.is_ref or v.dtype in (tf.resource, None))


def _hold_the_same(
    first: list[CheckpointEntry], second: list[CheckpointEntry], checkpoint: Checkpoint | None
) -> bool:
    """Keras saves a distributed variable twice, as itself and as its first replica."""
    if checkpoint is None or len(first) != 1 or len(second) != 1:
        return False
    a, b = (checkpoint.tensor(entry.key, entry.slice_spec) for entry in (*first, *second))
    is_alike = a.dtype == b.dtype != tf.string and a.shape == b.shape
    return is_alike and a.array.tobytes() == b.array.tobytes()


def _entry(value: Value) -> CheckpointEntry | None:
    if value.op != "RestoreV2" or not is_plain(value.dtype):
        return None
    keys, slices = (operand.constant for operand in value.inputs[1:])
    if keys is None or slices is None or min(keys.size, slices.size) <= value.port:
        return None
    return CheckpointEntry(
        keys.array.flat[value.port].decode(), slices.array.flat[value.port].decode()
    )


def _widened_factors(value: Value) -> list[CheckpointEntry]:
    floats, *scales = value.inputs if value.op == "Mul" else [value]
    if floats.op != "Cast" or floats.dtype is not tf.float32:
        return []
    entries = [entry for each in (floats.inputs[0], *scales) if (entry := _entry(each))]
    return entries if len(entries) == 1 + len(scales) else []


def add_saver(
    graph: Graph, state: Mapping[Node, Mapping[str, Tensor]], saver_def: SaverDef
) -> dict[Node, Accessors]:
    """Add nodes that save and restore each variable or table under its keys, and name them.

    A variable that is stored in a narrower type is widened as it is restored.
    """
    keys = [key for tensors in state.values() for key in tensors]
    dtypes = [tensor.dtype for tensors in state.values() for tensor in tensors.values()]
    # Loaders feed the file name. A Const can be fed, and unlike a Placeholder is no input.
    location = [
        graph.add_constant("model", name="saver/filename"),
        graph.add_constant(keys, name="saver/keys"),
        graph.add_constant([""] * len(keys), name="saver/slices"),
    ]
    loaded = iter(graph.add("RestoreV2", location, {"dtypes": dtypes}, name="saver/load").outputs)
    accessors = {}
    saved: list[Value] = []
    for node, tensors in state.items():
        parts = [next(loaded) for _ in tensors]
        is_compressed = node.op == "VarHandleOp" and parts[0].dtype != node.attrs["dtype"]
        restore, values = _add_accessors(node, [widen(node, *parts)] if is_compressed else parts)
        accessors[node] = Accessors(restore, values[0])
        saved += narrow(node, values[0], *tensors.values()) if is_compressed else values
    restores = [accessor.restore for accessor in accessors.values()]
    write = graph.add("SaveV2", [*location, saved], name="saver/write")
    save = graph.add("Identity", location[:1], name="saver/save", control_inputs=[write])
    restore = graph.add("NoOp", name="saver/restore", control_inputs=restores)
    _describe(saver_def, location[0].node, save, restore)
    return accessors


def ensure_saver(graph: Graph, meta_graph: MetaGraphDef) -> None:
    """Up to TensorFlow 2.3, the C++ loader runs a restore op wherever it finds a checkpoint."""
    if meta_graph.saver_def.restore_op_name or objects_in(meta_graph, GraphKeys.GLOBAL_VARIABLES):
        return
    filename = graph.add_constant("model", name="saver/filename")
    save = graph.add("Identity", [filename], name="saver/save")
    restore = graph.add("NoOp", name="saver/restore", control_inputs=[save])
    _describe(meta_graph.saver_def, filename.node, save, restore)


def _describe(saver_def: SaverDef, filename: Node, save: Node, restore: Node) -> None:
    saver_def.filename_tensor_name = f"{filename.name}:0"
    saver_def.save_tensor_name = f"{save.name}:0"
    saver_def.restore_op_name = restore.name
    saver_def.version = SaverDef.V2


def _add_accessors(node: Node, loaded: list[Value]) -> tuple[Node, Sequence[Value]]:
    graph, inputs, name = node.graph, [node.output, *loaded], f"{node.name}/restore"
    if node.op not in ops.VARIABLES:
        types = {"Tkeys": loaded[0].dtype, "Tvalues": loaded[1].dtype}
        export = graph.add("LookupTableExportV2", inputs[:1], types, name=f"{node.name}/export")
        return graph.add("LookupTableImportV2", inputs, name=name), export.outputs
    if node.output.is_ref:
        return graph.add("Assign", inputs, {"validate_shape": False}, name=name), node.outputs
    plain_reads = (
        user
        for user in node.output.consumers
        if user.op == "ReadVariableOp" and not user.control_inputs and not user.is_fed
    )
    read = next(plain_reads, None) or graph.add(
        "ReadVariableOp", inputs[:1], {"dtype": loaded[0].dtype}, name=f"{node.name}/read"
    )
    return graph.add("AssignVariableOp", inputs, name=name), read.outputs
