"""Very deep networks, with something to fold or to remove in every block."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef

OUTPUT = "y"
_WIDTH, _HEADS, _VOCABULARY = 8, 2, 100
_FLOAT = AttrValue(type=tf.float32.as_datatype_enum)
_INT = AttrValue(type=tf.int32.as_datatype_enum)


def residual_network(nodes: int) -> GraphDef:
    """Written node by node, since tracing 100,000 ops takes minutes."""
    graph = GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
    shape = AttrValue(shape=tf.TensorShape([None, _WIDTH]).as_proto())
    graph.node.add(name="x", op="Placeholder", attr={"dtype": _FLOAT, "shape": shape})
    rng, last = np.random.default_rng(0), "x"
    while len(graph.node) < nodes:
        last = _add_block(graph, last, rng)
    graph.node.add(name=OUTPUT, op="Identity", input=[last], attr={"T": _FLOAT})
    return graph


def _add_block(graph: GraphDef, x: str, rng: np.random.Generator) -> str:
    def add(op: str, *inputs: str, **attrs: AttrValue) -> str:
        name = f"{op}_{len(graph.node)}"
        graph.node.add(name=name, op=op, input=inputs, attr=attrs or {"T": _FLOAT})
        return name

    def constant(value: object) -> str:
        tensor = tf.make_tensor_proto(value)
        return add("Const", dtype=AttrValue(type=tensor.dtype), value=AttrValue(tensor=tensor))

    def weights(*shape: int) -> str:
        return add("Identity", constant(rng.normal(0, 0.1, shape).astype(np.float32)))

    kernel = add("Mul", weights(_WIDTH, _WIDTH), constant(0.01))
    bias = add("Mul", weights(_WIDTH), constant(0.01))
    hidden = add("Relu", add("BiasAdd", add("MatMul", x, kernel), bias))
    batch = add(
        "StridedSlice",
        add("Shape", hidden),
        *map(constant, ([0], [1], [1])),
        T=_INT,
        Index=_INT,
        shrink_axis_mask=AttrValue(i=1),
    )
    target = add("Pack", batch, constant(_WIDTH), T=_INT, N=AttrValue(i=2))
    return add("Identity", add("AddV2", x, add("Reshape", hidden, target)))


def scaled_network(nodes: int) -> GraphDef:
    """Each product is followed by a constant scale and shift, as a frozen batch norm leaves."""

    def block(x: tf.Tensor) -> tf.Tensor:
        hidden = tf.nn.bias_add(x @ _weights(_WIDTH, _WIDTH), _weights(_WIDTH))
        return x + tf.nn.relu(hidden * _weights(_WIDTH) + _weights(_WIDTH))

    with tf.Graph().as_default():
        return _repeated(block, tf.compat.v1.placeholder(tf.float32, [None, _WIDTH], "x"), nodes)


def transformer(nodes: int) -> GraphDef:
    """A BERT encoder for any batch and length, spelled as exporters spell it."""

    def block(x: tf.Tensor) -> tf.Tensor:
        batch = tf.shape(x)[0]
        split = (batch, -1, _HEADS, _WIDTH // _HEADS)
        query, key, value = (
            tf.transpose(tf.reshape(_dense(x, _WIDTH), split), [0, 2, 1, 3]) for _ in range(3)
        )
        scores = tf.matmul(query, key, transpose_b=True) / tf.sqrt(tf.cast(split[3], tf.float32))
        attention = tf.identity(tf.nn.softmax(scores + penalty))
        context = tf.transpose(tf.matmul(attention, value), [0, 2, 1, 3])
        context = tf.reshape(context, (batch, -1, _WIDTH))
        x = _layer_norm(tf.identity(_dense(context, _WIDTH)) + x)
        hidden = tf.nn.gelu(_dense(x, 4 * _WIDTH))
        return _layer_norm(tf.identity(_dense(hidden, _WIDTH)) + x)

    with tf.Graph().as_default():
        ids, mask = (tf.compat.v1.placeholder(tf.int32, [None, None], n) for n in ("ids", "mask"))
        mask = tf.reshape(mask, (tf.shape(mask)[0], 1, 1, tf.shape(mask)[1]))
        penalty = (1.0 - tf.cast(mask, tf.float32)) * -10000.0
        return _repeated(block, tf.gather(_weights(_VOCABULARY, _WIDTH), ids), nodes)


GRAPHS = {"residual": residual_network, "scaled": scaled_network, "transformer": transformer}


def _repeated(block: Callable[[tf.Tensor], tf.Tensor], first: tf.Tensor, nodes: int) -> GraphDef:
    """Trace the block once and copy it, with new weights each time."""
    graph = first.graph.as_graph_def()
    result = block(first).op.name
    traced = first.graph.as_graph_def().node[len(graph.node) :]
    rng, last = np.random.default_rng(0), first.op.name
    while len(graph.node) < nodes:
        names = {node.name: f"block_{len(graph.node)}/{node.name}" for node in traced}
        names[first.op.name] = last
        for node in traced:
            inputs = [names.get(name, name) for name in node.input]
            graph.node.add(name=names[node.name], op=node.op, input=inputs, attr=node.attr)
        last = names[result]
    for node in graph.node:
        if node.name.rpartition("/")[2].startswith("weights"):
            tensor = node.attr["value"].tensor
            values = rng.normal(0, 0.1, [dim.size for dim in tensor.tensor_shape.dim])
            tensor.CopyFrom(tf.make_tensor_proto(values, tf.float32))
    graph.node.add(name=OUTPUT, op="Identity", input=[last], attr={"T": _FLOAT})
    return graph


def _weights(*shape: int) -> tf.Tensor:
    return tf.constant(0.0, shape=shape, name="weights")


def _dense(x: tf.Tensor, units: int) -> tf.Tensor:
    return tf.nn.bias_add(tf.tensordot(x, _weights(x.shape[-1], units), 1), _weights(units))


def _layer_norm(x: tf.Tensor) -> tf.Tensor:
    mean, variance = tf.nn.moments(x, [2], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, _weights(_WIDTH), _weights(_WIDTH), 1e-12)
