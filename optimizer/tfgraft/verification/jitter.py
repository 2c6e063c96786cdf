"""Re-round a graph on purpose, to learn how far rounding alone can move its outputs.

Only the ops that a rewrite may re-round are disturbed. Disturbing the inputs instead would also
excuse `floor(x / 41)` turning into `floor(x * (1 / 41))`, and weights that cancel.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from functools import partial

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfgraft.execution.graph_index import Body, GraphIndex, attr_of
from tfgraft.execution.inserting import Inserter
from tfgraft.verification.comparison import last_place
from tfgraft_api import ops

_SUMMING_OPS = {
    **dict.fromkeys(ops.CONVOLUTIONS | ops.MATRIX_PRODUCTS, (0, 1)),
    **dict.fromkeys(ops.TRANSPOSED_CONVOLUTIONS, (1, 2)),
    **dict.fromkeys((*ops.FUSED_BATCH_NORMS, "Rsqrt"), (0,)),
    **dict.fromkeys(("Einsum", "LSTMBlockCell", "GRUBlockCell"), (0,)),
    **dict.fromkeys(("BlockLSTM", "BlockLSTMV2"), (1,)),
}
"""With the inputs that are disturbed."""
_ARITHMETIC_OPS = dict.fromkeys(("Add", "AddV2", "Sub", "Mul", "Div", "RealDiv"), (0,))
_LAST_PLACES = {tf.float64: 4, tf.float32: 4}


@dataclass(frozen=True)
class Jitter:
    factor: int
    """Multiplies the noise, which is otherwise a few units in the last place."""
    at_least: float = 0.0
    """A relative size, for noise that is larger than rounding."""
    in_arithmetic: bool = False


def add_jitter(graph_def: GraphDef, jitter: Jitter) -> None:
    disturbed = _SUMMING_OPS | (_ARITHMETIC_OPS if jitter.in_arithmetic else {})
    for body in GraphIndex(graph_def).bodies():
        for node in list(body.node_defs):
            for index in disturbed.get(node.op, ()):
                if (dtype := _input_type(node, index)).is_floating:
                    unit = last_place(np.dtype(dtype.as_numpy_dtype))
                    size = jitter.factor * max(_LAST_PLACES.get(dtype, 1) * unit, jitter.at_least)
                    _disturb(body, node, index, dtype, size)


def _input_type(node: NodeDef, index: int) -> tf.DType:
    """`BatchMatMulV3` has a type for each input."""
    op_def = ops.definition(node.op)
    assert op_def, "only stock ops are disturbed"
    return tf.as_dtype(attr_of(node, op_def.input_arg[index].type_attr).type)


def _disturb(body: Body, node: NodeDef, index: int, dtype: tf.DType, size: float) -> None:
    """x becomes x + x * size * noise, with normal noise that is the same on every run."""
    inserter = Inserter(body, node, f"jitter_{index}")
    add = partial(inserter.add, T=dtype)
    x = add("Identity", node.input[index])
    seed = inserter.constant([zlib.crc32(node.name.encode()), index], x, tf.int64)
    noise = inserter.add("StatelessRandomNormal", add("Shape", x), seed, dtype=dtype)
    share = add("Mul", noise, inserter.constant(size, x, dtype))
    node.input[index] = add("AddV2", x, add("Mul", x, share))
