"""A backend: it compiles each chain of layers into a blob, which acme_engine.c runs."""

import numpy as np

from tfgraft_api import ROUNDING, Rewriter, analysis, declare_op, partition

OPCODES = {"Identity": 0, "Reshape": 0, "Relu": 1, "BiasAdd": 2, "MatMul": 3, "Conv2D": 3}
PLAIN = {"data_format": "NHWC", "dilations": (1, 1, 1, 1), "explicit_paddings": ()}
PLAIN |= {"transpose_a": False, "transpose_b": False}

declare_op("AcmeEngine", inputs=["x: float"], outputs=["y: float"], attrs=["blob: string"])


def is_supported(node):
    if node.op not in OPCODES or node.output.dtype != "float32":
        return node.op == "Const"
    x, y = node.inputs[0].likely_shape, node.output.likely_shape
    is_row_by_row = x and y and x[0] == y[0] and max(len(x), len(y)) <= 4
    return (
        is_row_by_row
        and all(x.as_list()[1:] + y.as_list()[1:])
        and all(value.constant is not None for value in node.inputs[1:])
        and all(node.attrs.get(name, plain) == plain for name, plain in PLAIN.items())
    )


def compile_layer(node):
    """A `Layer` of acme_engine.c, and its weights. A dense layer is a convolution of one pixel."""
    x, y = ([v.rank, *[1, 1, 1, *v.shape[1:]][-3:]] for v in (node.inputs[0], node.output))
    weights = node.inputs[1].array if OPCODES[node.op] > 1 else np.float32([])
    window = weights.shape[:2] if node.op == "Conv2D" else (1, 1)
    strides = node.attrs.get("strides", (1, 1, 1, 1))[1:3]
    header = [OPCODES[node.op], *x, *y, *window, *strides, weights.size]
    return np.int32(header).tobytes() + weights.tobytes()


def optimize(state, graph, item):
    rewriter = Rewriter(item, ROUNDING)
    for region in partition(graph, is_supported, min_size=2):
        with analysis.unguarded(graph):  # The kernel itself refuses an input of another shape.
            layers = [node for node in region.as_graph() if node.op in OPCODES]
        rewriter.offload(region, "AcmeEngine", blob=b"".join(map(compile_layer, layers)))


def init_graph(params):
    params.device_type = "CPU"
    params.optimizer.optimize_func = optimize
