"""Make a convolution reject an input that is smaller than its window.

The result should be empty. oneDNN gives uninitialized memory instead, which is worth nothing.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfgraft.execution.graph_index import Body, GraphIndex, attr_of, data_inputs
from tfgraft.execution.inserting import Inserter, after

CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative", "Conv3D")


def add_window_checks(graph_def: GraphDef) -> None:
    for body in GraphIndex(graph_def).bodies():
        for node in list(body.node_defs):
            is_convolution = node.op in CONVOLUTIONS and len(data_inputs(node)) == 2
            if is_convolution and attr_of(node, "padding").s != b"SAME":
                _add_check(body, node)


def _add_check(body: Body, conv: NodeDef) -> None:
    inserter = Inserter(body, conv, "window")
    add = inserter.add
    sizes, kernel = (add("Shape", operand, T=attr_of(conv, "T")) for operand in conv.input[:2])
    constant = partial(inserter.constant, beside=sizes, dtype=tf.int32)
    picked = partial(add, "Gather", Tparams=tf.int32, Tindices=tf.int32)
    count = 3 if conv.op == "Conv3D" else 2
    axes = np.arange(count) + (2 if attr_of(conv, "data_format").s.startswith(b"NC") else 1)
    dilations = np.resize(attr_of(conv, "dilations").list.i or [1], count + 2)[axes]
    padding = np.resize(attr_of(conv, "explicit_paddings").list.i or [0], (count + 2, 2))[axes]
    span = add("Mul", picked(kernel, constant(np.arange(count))), constant(dilations), T=tf.int32)
    least = add("Sub", span, constant(dilations - 1 + padding.sum(axis=1)), T=tf.int32)
    fits = add("GreaterEqual", picked(sizes, constant(axes)), least, T=tf.int32)
    conv.input.append(after(add("Assert", add("All", fits, constant(0)), least, T=[tf.int32])))
