"""From `Graph` to `GraphDef` and `FunctionDef`."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING

from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfgraft_api import ops
from tfgraft_api.graph.function import ARG_DEF, EFFECTS, RESOURCE_ID, Function
from tfgraft_api.graph.node import DO_NOT_REMOVE, Node, Value
from tfgraft_api.graph.order import dependency_order
from tfgraft_api.graph.shape import shape_proto

if TYPE_CHECKING:
    from tfgraft_api.graph.graph import Graph


def graph_def(graph: Graph) -> GraphDef:
    library = graph.library
    proto = GraphDef()
    if library.versions.ByteSize():
        proto.versions.CopyFrom(library.versions)
    for node in graph:
        write_node(node, proto.node.add())
    if graph.function is None:
        names = [*(function.name for function in library), *library.templates]
    else:
        names = library.reachable(n for call in library.calls_in(graph) for n in call.functions)
    for name in sorted(names):
        if function := library.get(name):
            _write_function(function, proto.library.function.add())
        elif name in library.templates:
            proto.library.function.append(library.templates[name])
    if names and graph.function is None:
        proto.library.MergeFrom(library.gradients)
    return proto


def function_def(function: Function) -> FunctionDef:
    proto = FunctionDef()
    _write_function(function, proto)
    return proto


def write_node(
    node: Node, proto: NodeDef, spell: Callable[[Value], str] = attrgetter("name")
) -> None:
    proto.name, proto.op, proto.device = node.name, node.op, node.device
    proto.input.extend([*map(spell, node.inputs), *(f"^{n.name}" for n in node.control_inputs)])
    proto.MergeFromString(node.attrs.node_def_bytes + node.annotations.node_def_bytes + node.extras)
    if node.tensor is not None:
        is_portable = node.graph.library.compatibility.is_portable
        node.tensor.write_to(proto.attr["value"].tensor, lists_vectors=is_portable)
    if node.annotations.written and "_class" in node.annotations:
        proto.device, groups = node.placement
        del proto.attr["_class"]
        if groups:
            proto.attr["_class"].list.s.extend(g.encode(errors="surrogateescape") for g in groups)
    # The runtime's Grappler drops a check once it has folded away the uses of its value.
    if node.op == "EnsureShape" and (node.is_guard or node.control_outputs):
        proto.attr[DO_NOT_REMOVE].b = True


def _write_function(function: Function, proto: FunctionDef) -> None:
    body = function.body
    proto.signature.CopyFrom(function.signature)
    for name, data in function.attrs.written:
        proto.attr[name].MergeFromString(data)
    # The ends must not decide the order: reading moves a result's control inputs to the effects.
    inner = (node for node in body.nodes if node.op != "_Retval" and node.name != EFFECTS)
    for node in dependency_order(inner):
        if node.op not in ops.FUNCTION_ENDS and node.name != EFFECTS:
            write_node(node, proto.node_def.add(), spelling_in_function)
    _write_arguments(function, proto)
    results = function.results
    for result, argument in zip(results, proto.signature.output_arg, strict=True):
        proto.ret[argument.name] = spelling_in_function(result.inputs[0])
    effects = {n.name for sink in (function.effects, *results) for n in sink.control_inputs}
    for name in sorted(effects):
        if body[name].op != "_Arg":
            proto.signature.control_output.append(name)
            proto.control_ret[name] = name
    op_defs = map(ops.definition, body.library.ops_run_by([function.name]))
    if any(op_def and op_def.is_stateful and op_def.name[0] != "_" for op_def in op_defs):
        proto.signature.is_stateful = True


def _write_arguments(function: Function, proto: FunctionDef) -> None:
    arguments = function.arguments
    for index, node in enumerate(arguments):
        for name, data in node.annotations.written:
            if name == RESOURCE_ID:
                proto.resource_arg_unique_id[index] = node.annotations[name]
            elif name != ARG_DEF:
                proto.arg_attr[index].attr[name].MergeFromString(data)
    if "_input_shapes" in proto.attr:
        shapes = [shape_proto(node.declared_shape) for node in arguments]
        proto.attr["_input_shapes"].CopyFrom(AttrValue(list={"shape": shapes}))


def spelling_in_function(value: Value) -> str:
    if value.node.op == "_Arg":
        return value.node.name
    return f"{value.node.name}:{value.label or f'output:{value.port}'}"
