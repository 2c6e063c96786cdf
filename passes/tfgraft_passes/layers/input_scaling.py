"""Fold a constant scale, or a well-conditioned normalization, into the layer that it feeds."""

import numpy as np

from tfgraft_api import (
    ROUNDING,
    Array,
    Expr,
    GrapplerItem,
    Replacement,
    RuleSet,
    Value,
    analysis,
    decline,
    op,
    ops,
    rule,
)
from tfgraft_passes.layers.affine import Affine, steps_before
from tfgraft_passes.layers.layer import NOT_A_LAYER, PRODUCT, Layer
from tfgraft_passes.layers.windows import Window

_LARGEST_SHIFT = 16
"""In normalized units: a mean of more deviations than this would cancel in the layer's sums."""
_LARGEST_RESPONSE = 256
"""The same limit in the units of the layer's output, for weights that magnify the input."""


@rule(PRODUCT, accuracy=ROUNDING)
def fold_input_scaling(x: Value, product: Value, item: GrapplerItem) -> Replacement:
    """layer(x * s + t) is layer'(x) plus a bias, or layer'(x + t / s) where the layer pads."""
    if not (steps := list(steps_before(x))):
        return decline("its input is not scaled by a constant for this layer alone")
    if item.settings.device != "CPU" and any(_ends_a_part(step.result) for step in steps):
        return decline("the scale belongs to a norm or a GELU, which this device may have whole")
    if (layer := Layer.of(product)) is None:
        return decline(NOT_A_LAYER)
    source, scale, shift, reach = _combine(layer, steps)
    if (scale == 1).all():
        return decline("there is no scale by channel, so nothing tells the input's spread")
    if (weights := layer.scaled_inputs(scale)) is None or not scale.all():
        return decline("the scale is 0, or the scaled weights are not finite or underflow")
    if not reach.any():
        return layer.product_with(source, weights)
    response = layer.response(np.abs(layer.weights.array), reach).max()
    if reach.max() > _LARGEST_SHIFT or response > _LARGEST_RESPONSE:
        return decline(f"a shift of {reach.max():.3g} would cancel, and magnify rounding errors")
    # An input that equals its mean must still give exactly 0 where the last bit can matter.
    if _sees_only_its_input(product) and not analysis.feeds_an_edge(product):
        bias = layer.response(layer.weights.array, shift)
        return layer.with_bias(layer.product_with(source, weights), bias)
    if (np.abs(shift) / np.finfo(weights.dtype).max > np.abs(scale)).any():
        return decline("ahead of the scale, the shift would overflow")
    return layer.product_with(_shifted(layer, source, shift / scale), weights)


def _ends_a_part(value: Value) -> bool:
    with analysis.unguarded(value.node.graph):
        return bool(analysis.Norm.at(value) or analysis.Gelu.at(value))


def _combine(layer: Layer, steps: list[Affine]) -> tuple[Value, Array, Array, Array]:
    """The source, scale, shift and summed size of the shifts, of the last steps that fit."""
    source, channels = layer.x, layer.input_channels
    scale, shift, reach = np.ones(channels), np.zeros(channels), np.zeros(channels)
    for step in steps:
        factors, terms = (layer.per_channel(term, channels) for term in (step.scale, step.shift))
        if factors is None or terms is None or not _keeps_shape(layer, step):
            break
        shift, reach = shift + terms * scale, reach + np.abs(terms * scale)
        source, scale = step.source, scale * factors
    return source, scale, shift, reach


def _keeps_shape(layer: Layer, step: Affine) -> bool:
    """Whether the step's constants follow the layer's channels without broadcasting its input."""
    terms = (step.scale, step.shift)
    if not any(term.ndim for term in terms):
        return True
    if all(term.size == 1 for term in terms):
        return max(term.ndim for term in terms) <= (step.source.rank or 0)
    shape = step.source.shape
    if shape is None or len(shape) != layer.rank or analysis.transposes(layer.product)[0]:
        return False
    return shape[1 if analysis.is_channels_first(layer.product) else -1] == layer.input_channels


def _sees_only_its_input(product: Value) -> bool:
    if product.op in ops.MATRIX_PRODUCTS:
        return True
    if product.op == "Conv3D":
        return bool(product.attrs["padding"] == "VALID")
    window = Window.of(product) if product.op in ("Conv2D", "DepthwiseConv2dNative") else None
    return window is not None and not window.is_padded


def _shifted(layer: Layer, x: Value, shift: Array) -> Expr:
    if shift.min() == shift.max():
        return op.AddV2(x, shift[0])
    return op.BiasAdd(
        x, shift, data_format="NCHW" if analysis.is_channels_first(layer.product) else "NHWC"
    )


RULES = RuleSet(fold_input_scaling)
