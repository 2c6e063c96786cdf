"""A quantizer: it rounds each layer's weights and input to 8 bits, with ranges from --samples."""

import numpy as np

from tfgraft_api import Lossy, Rewriter, op


def rounded(weights):
    """To 255 levels, with a scale for each position on the last axis."""
    scales = np.abs(weights).max(axis=tuple(range(weights.ndim - 1))) / 127
    return np.rint(weights / np.where(scales, scales, 1)) * scales


def quantize(state, graph, item):
    products = graph.find("Conv2D", "MatMul")
    layers = [n for n in products if n.attrs["T"] == "float32" and n.inputs[1].constant is not None]
    low, high = np.zeros((2, len(layers)))
    for inputs in item.observe([layer.inputs[0] for layer in layers]):
        low = np.minimum(low, [x.min(initial=0, where=np.isfinite(x)) for x in inputs])
        high = np.maximum(high, [x.max(initial=0, where=np.isfinite(x)) for x in inputs])
    rewriter = Rewriter(item)
    for layer, least, most in zip(layers, low, high, strict=True):
        if least == most:
            rewriter.decline(layer, "no --samples gave its input a range")
            continue
        x = op.FakeQuantWithMinMaxArgs(layer.inputs[0], min=least, max=most)
        rewriter.replace(layer, op[layer.op](x, rounded(layer.inputs[1].array), **layer.attrs))


def init_graph(params):
    params.device_type = "CPU"
    params.accuracy = Lossy(0.05, "rms")
    params.optimizer.optimize_func = quantize
