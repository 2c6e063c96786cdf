"""Spellings of a layer that are faster on some machines and slower on others, for `--tune`."""

import math
from dataclasses import replace

import numpy as np

from tfgraft_api import (
    FAST_MATH,
    ROUNDING,
    Expr,
    Graph,
    GrapplerItem,
    Replacement,
    RuleSet,
    Value,
    alternatives,
    analysis,
    any_of,
    decline,
    embedded,
    op,
    ops,
    rule,
)
from tfgraft_passes.layers import winograd
from tfgraft_passes.layers.layer import LAYER, NOT_A_LAYER, Layer, groups, is_shared
from tfgraft_passes.layers.windows import Window

_ACTIVATED = any_of(op[ops.FUSED_ACTIVATIONS](LAYER).named("activated"), LAYER)
_ENDS_EARLY = "it is only the first part of a layer, or parts of it are needed elsewhere"

_NARROWEST_TO_SPLIT = 512
_BLOCK_WIDTHS = (384, 192)
"""No powers of two, whose rows compete for the same few lines of the CPU's cache."""
_MOST_BLOCKS = 24
_LARGE_WEIGHT_BYTES = 256 << 10
"""From this size on, weights are offered swapped, in the graph, and in panels."""
_PANEL_WIDTH = 64
"""oneDNN reads panels of this many columns without packing them."""
_WINOGRAD_CHANNELS = range(32, 257)
"""With fewer, the transforms cost more than they save. With more, the larger weights do."""
_FEW_CHANNELS = 4
_PIXEL_GROUPS = (2, 4)


@rule(_ACTIVATED, accuracy=ROUNDING)
def split_wide_weights(product: Value, biased: Value, activated: Value) -> Replacement:
    if (layer := Layer.of(product, biased)) is None:
        return decline(NOT_A_LAYER)
    if not _is_whole(product, biased, activated) or layer.weights.has_other_consumers:
        return decline(_ENDS_EARLY)
    widths = [width for width in _BLOCK_WIDTHS if layer.channels <= width * _MOST_BLOCKS]
    if layer.channels < _NARROWEST_TO_SPLIT or not widths:
        return decline("the weights are narrow, or would make too many blocks")
    if not _has_independent_columns(layer):
        return decline("it is no plain matrix product or channels-last convolution")
    return alternatives({f"blocks of {w}": _in_blocks(layer, activated, w) for w in widths})


@rule(_ACTIVATED, accuracy=ROUNDING)
def respell_large_layer(product: Value, biased: Value, activated: Value) -> Replacement:
    """Kernels pack their weights at every call: less so for a left operand, or for a constant."""
    if (layer := Layer.of(product, biased)) is None:
        return decline(NOT_A_LAYER)
    if not _is_whole(product, biased, activated) or layer.weights.has_other_consumers:
        return decline(_ENDS_EARLY)
    if layer.weights.array.nbytes < _LARGE_WEIGHT_BYTES:
        return decline("the weights are small")
    if not _has_independent_columns(layer):
        return decline("it is no plain matrix product or channels-last convolution")
    products = {"weights in the graph": layer.product_with(layer.x, embedded(layer.weights.array))}
    if swapped := _swapped(layer):
        products["swapped"] = swapped
    if panels := _in_panels(layer):
        products["panels"] = panels
    return alternatives({k: _completed(each, layer, activated) for k, each in products.items()})


@rule(_ACTIVATED, accuracy=FAST_MATH)
def winograd_convolution(x: Value, product: Value, biased: Value, activated: Value) -> Replacement:
    """It loses a digit or two, and a NaN or an infinity spreads over a tile of 4x4 pixels."""
    layer = Layer.of(product, biased)
    if layer is None or product.op != "Conv2D" or layer.sizes[:2] != (3, 3):
        return decline("it is no 3x3 convolution")
    if not _is_whole(product, biased, activated) or layer.weights.has_other_consumers:
        return decline(_ENDS_EARLY)
    if not all(count in _WINOGRAD_CHANNELS for count in layer.sizes[2:]):
        return decline("it has too few channels for it to pay, or too many")
    window = Window.of(product)
    if window is None or window.axes != [1, 2] or (window.strides * window.dilations != 1).any():
        return decline("it is strided or dilated, or has its channels first")
    height, width, channels = _image_size(x)
    if channels != layer.input_channels or min(height, width) < 3:
        return decline("the image's size is unknown")
    padding = window.padding_for(height, width)
    tiled = winograd.convolve(x, layer.weights.array, height, width, padding)
    return alternatives({"Winograd": _completed(tiled, layer, activated)})


@rule(_ACTIVATED, accuracy=FAST_MATH)
def group_pixels(
    x: Value, product: Value, biased: Value, activated: Value, item: GrapplerItem
) -> Replacement:
    """Neighbouring pixels become channels, as the kernel is slow on the few of an image.

    The weights gain zeros, through which a NaN or an infinity reaches further than it did.
    """
    layer = Layer.of(product, biased)
    if layer is None or product.op != "Conv2D" or layer.input_channels > _FEW_CHANNELS:
        return decline("it is no convolution of a few channels")
    if not _is_whole(product, biased, activated):
        return decline(_ENDS_EARLY)
    height, width, channels = _image_size(x)
    window = Window.of(product)
    if window is None or window.axes != [1, 2] or (window.dilations != 1).any():
        return decline("it is dilated, or has its channels first")
    if channels != layer.input_channels or not height * width:
        return decline("the image's size is unknown")
    options = {n: _grouped(layer, activated, window, height, width, n, item) for n in _PIXEL_GROUPS}
    offered = {f"{count} pixels at once": grouped for count, grouped in options.items() if grouped}
    return alternatives(offered) if offered else decline("the width is no multiple of a group")


@rule(op.Mul(LAYER, op.Sigmoid("input").named("gate")).named("swish"), accuracy=FAST_MATH)
def swish_through_tanh(product: Value, biased: Value, gate: Value, swish: Value) -> Replacement:
    """x * sigmoid(x) is h * (tanh(h) + 1) for h = x / 2, which the weights can give."""
    x = biased or product
    if gate.inputs[0] is not x or (layer := Layer.of(product, biased)) is None:
        return decline("it is no swish of a float32 or float64 layer")
    is_private = set(x.node.consumers) == {gate.node, swish.node} and not x.node.is_preserved
    if not is_private or is_shared(gate, biased and product):
        return decline("the layer's own result, or its sigmoid, is needed too")
    half = layer.product_with(layer.x, layer.weights.array / 2)
    half = layer.with_bias(half, layer.biases / 2) if biased else half
    return alternatives({"tanh": op.Mul(half, op.AddV2(op.Tanh(half), 1))})


def _is_whole(product: Value, biased: Value | None, activated: Value | None) -> bool:
    """Whether the match takes in all that the runtime would fuse, and nothing shared."""
    *inner, last = filter(None, (product, biased, activated))
    rest = (
        ()
        if activated
        else ops.FUSED_ACTIVATIONS
        if biased
        else ("BiasAdd", *ops.FUSED_ACTIVATIONS)
    )
    goes_on = not last.has_other_consumers and any(node.op in rest for node in last.consumers)
    return not goes_on and not is_shared(*inner)


def _has_independent_columns(layer: Layer) -> bool:
    product = layer.product
    if product.op == "MatMul":
        return not analysis.transposes(product)[1]
    return (
        product.op == "Conv2D" and not analysis.is_channels_first(product) and groups(product) == 1
    )


def _image_size(x: Value) -> list[int]:
    """The height, the width and the channels. The last is 0 unless all are known."""
    sizes = (x.shape or ())[1:]
    return [*(size for size in sizes if isinstance(size, int)), 0, 0, 0][:3]


def _swapped(layer: Layer) -> Expr | None:
    """`x @ w` as the transpose of `w.T @ x.T`, if the layer is such a product."""

    def product_of(rows: Value | Expr) -> Expr:
        weights = layer.weights.array.reshape(layer.sizes[-2:]).T
        return op.Transpose(op.MatMul(weights, op.Transpose(rows, [1, 0])), [1, 0])

    if layer.product.op == "MatMul":
        return None if analysis.transposes(layer.product)[0] else product_of(layer.x)
    window = Window.of(layer.product)
    if window is None or not window.is_pointwise or (window.strides != 1).any():
        return None
    x = op.EnsureShape(layer.x, shape=[None, None, None, layer.input_channels])
    shape = op.ConcatV2([op.Slice(op.Shape(x), [0], [3]), [layer.channels]], 0)
    return op.Reshape(product_of(op.Reshape(x, [-1, layer.input_channels])), shape)


def _in_panels(layer: Layer) -> Expr | None:
    """The weights as narrow matrices, one after another, which oneDNN reads without packing."""
    weights, columns = layer.weights.array, layer.channels
    if (
        layer.product.op != "MatMul"
        or analysis.transposes(layer.product)[0]
        or columns % _PANEL_WIDTH
    ):
        return None
    panels = weights.reshape(len(weights), -1, _PANEL_WIDTH).swapaxes(0, 1)
    rows = op.ExpandDims(op.EnsureShape(layer.x, shape=[None, None]), 0)
    return op.Reshape(op.Transpose(op.BatchMatMulV2(rows, panels), [1, 0, 2]), [-1, columns])


def _completed(product: Expr, layer: Layer, activated: Value | None) -> Expr:
    biased = layer.with_bias(product, layer.bias) if layer.bias else product
    return _activate(biased, activated)


def _in_blocks(layer: Layer, activated: Value | None, width: int) -> Expr:
    x: Value | Expr = layer.x
    if layer.product.op == "Conv2D":  # With more channels, it would convolve in groups.
        x = op.EnsureShape(x, shape=[None, None, None, layer.input_channels])
    blocks = []
    weights, biases = layer.weights.array, layer.biases
    for start in range(0, layer.channels, width):
        block = layer.product_with(x, weights[..., start : start + width])
        block = layer.with_bias(block, biases[start : start + width]) if layer.biased else block
        blocks.append(_activate(block, activated))
    return op.ConcatV2(blocks, -1)


def _grouped(
    layer: Layer,
    activated: Value | None,
    window: Window,
    height: int,
    width: int,
    count: int,
    item: GrapplerItem,
) -> Expr | None:
    """The layer with `count` output pixels, and the input pixels below them, as one."""
    padding = window.padding_for(height, width)
    rows, columns, channels, _ = layer.sizes
    stride, left = int(window.strides[1]), int(padding[1, 0])
    span, (out_height, out_width) = count * stride, window.output_size(height, width)
    if width % span or out_width * stride != width or out_height < 1:
        return None
    before, after = math.ceil(left / span), max(math.ceil((columns - left - stride) / span), 0)
    blocks = before + 1 + after
    weights = np.zeros((rows, blocks * span, channels, count, layer.channels))
    for pixel in range(count):
        start = before * span + pixel * stride - left
        weights[:, start : start + columns, :, pixel] = layer.weights.array
    window = replace(
        window,
        size=np.array([rows, blocks]),
        strides=np.array([window.strides[0], 1]),
        padding=np.array([padding[0], [before, after]]),
    )
    if not window.is_allowed(item):
        return None
    x = op.Reshape(layer.x, [-1, height, width // span, span * channels])
    wide = layer.product_with(x, weights.reshape(rows, blocks, span * channels, -1), **window.attrs)
    wide = layer.with_bias(wide, np.tile(layer.biases, count)) if layer.biased else wide
    return op.Reshape(_activate(wide, activated), [-1, out_height, out_width, layer.channels])


def _activate(value: Expr, activated: Value | None) -> Expr:
    return value if activated is None else op[activated.op](value, **activated.attrs)


RULES = RuleSet(
    split_wide_weights, respell_large_layer, winograd_convolution, group_pixels, swish_through_tanh
)


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if item.settings.tune:  # Building the alternatives means reading the weights.
        RULES(state, graph, item)
