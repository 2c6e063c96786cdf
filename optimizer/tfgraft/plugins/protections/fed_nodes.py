"""Keeping a node in mid-graph as open to a feed as it was.

`Session.run` holds a feed to the shape that TensorFlow infers when it imports the graph. Any pass
above the node can make that shape more exact, by folding a size or by inlining a call. And once a
pass has brought two transposes together, say, Grappler cancels them even if the second is fed.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfgraft.model.shapes import sizes_of
from tfgraft.runtime.inference import declared_shape
from tfgraft_api import Attributes, Graph, Node, Shape, Value, ancestors, ops
from tfgraft_api.graph.type_inference import expected_type
from tfgraft_api.graph.writing import write_node

_RECORDED_SHAPES = "_output_shapes"
_LARGEST_CONSTANT = 2**16


class Feed(NamedTuple):
    shapes: list[tf.TensorShape]
    """What an import infers for the node's outputs."""
    operands: Hashable
    """What Grappler's arithmetic rules see of its inputs."""


def fed_nodes(graph: Graph) -> dict[str, Feed]:
    """Those that have inputs of their own."""
    fed = [node for node in graph.preserved if node.is_fed and _is_computed(node)]
    if not fed:
        return {}
    with tf.Graph().as_default() as imported:
        try:
            tf.import_graph_def(_inert_copy(graph, ancestors(fed)), name="")
        except (ValueError, tf.errors.OpError):  # Then no session can be made of it either.
            return {}
    outputs = {node: imported.get_operation_by_name(node.name).outputs for node in fed}
    return {n.name: Feed([each.shape for each in outputs[n]], _operands(n)) for n in fed}


def protect_fed_nodes(before: dict[str, Feed], graph: Graph) -> None:
    for name, now in fed_nodes(graph).items() if before else ():
        old = before.get(name, now)
        is_as_open = all(map(tf.TensorShape.is_subtype_of, old.shapes, now.shapes))
        if not is_as_open or old.operands != now.operands:
            _loosen(graph[name], old.shapes)


def _operands(node: Node) -> Hashable:
    if node.op not in ops.PURE or node.op in ops.FORWARDERS or len(node.outputs) > 1:
        return None
    return tuple((value.node.op, node.inputs.index(value)) for value in node.inputs)


def _is_computed(node: Node) -> bool:
    has_plain_outputs = all(value.dtype and not value.is_ref for value in node.outputs)
    return bool(node.inputs) and node.op not in ops.INPUTS and has_plain_outputs


def _loosen(node: Node, shapes: list[tf.TensorShape]) -> None:
    """Neither inference nor Grappler looks behind a `PlaceholderWithDefault`."""
    graph = node.graph

    def hidden(value: Value, shape: tf.TensorShape) -> Value:
        attrs, name = {"shape": _sizes(shape)}, f"{node.name}/any_shape"
        return graph.add("PlaceholderWithDefault", [value], attrs, name=name).output

    if node.op in ops.SWITCHES:  # One of its outputs is dead, so they cannot share a node.
        graph.set_input(node, 0, hidden(node.inputs[0], shapes[0]))
        return
    computed = graph.add_copy(node, f"{node.name}/computed")
    graph.set_inputs(computed, list(node.inputs))
    for source in list(node.control_inputs):
        graph.add_control_edge(source, computed)
        graph.remove_control_edge(source, node)
    if len(shapes) == 1:
        attrs = {"shape": _sizes(shapes[0])}
        graph.redefine(node, "PlaceholderWithDefault", [computed.output], attrs)
    else:
        graph.redefine(node, "IdentityN", [list(map(hidden, computed.outputs, shapes))])
    graph.set_annotations(node, {})


def _sizes(shape: tf.TensorShape) -> tuple[int | None, ...] | None:
    return None if shape.rank is None else tuple(shape.as_list())


def _inert_copy(graph: Graph, nodes: Iterable[Node]) -> GraphDef:
    """An import runs the stateless ops that a shape depends on, so only pure ones stay."""
    copy = GraphDef(versions=graph.library.versions)
    for node in nodes:
        if _can_be_imported(node):
            write_node(node, proto := copy.node.add())
            proto.attr.pop("_class", None)
            continue
        sources = [f"{node.name}/tfgraft.output_{value.port}" for value in node.outputs]
        dtypes = [expected_type(value) or tf.float32 for value in node.outputs]
        for name, dtype, value in zip(sources, dtypes, node.outputs, strict=True):
            sizes = sizes_of(_stated_shape(value))
            _add(copy, name, "Placeholder", [], {"dtype": dtype, "shape": sizes})
        if sources:
            _add(copy, node.name, "IdentityN", sources, {"T": dtypes})
        else:
            _add(copy, node.name, "NoOp", [], {})
    return copy


def _can_be_imported(node: Node) -> bool:
    definition = ops.definition(node.op)
    if definition is None or not ops.is_registered(node.op) or node.functions:
        return False
    if node.tensor is not None:
        return node.tensor.size <= _LARGEST_CONSTANT
    return definition.is_stateful or node.op in ops.PURE | ops.INPUTS | ops.V1_CONTROL_FLOW


def _stated_shape(value: Value) -> Shape | None:
    if value.node.tensor is not None:
        return value.node.tensor.shape
    recorded: list[Shape | None] = value.node.annotations.get(_RECORDED_SHAPES, [])
    return recorded[value.port] if value.port < len(recorded) else declared_shape(value)


def _add(copy: GraphDef, name: str, op: str, inputs: list[str], attrs: dict[str, object]) -> None:
    proto = copy.node.add(name=name, op=op, input=inputs)
    proto.MergeFromString(Attributes.of(op, attrs).node_def_bytes)
