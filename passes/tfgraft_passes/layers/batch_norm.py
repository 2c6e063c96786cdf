"""Fold batch norm, and any other constant scale or shift, into the layer that it follows."""

import math

import numpy as np

from tfgraft_api import (
    EXACT,
    ROUNDING,
    Array,
    Expr,
    Replacement,
    RuleSet,
    Shape,
    Value,
    analysis,
    any_of,
    const,
    decline,
    many,
    op,
    rule,
)
from tfgraft_passes.layers.affine import ARITHMETIC, BATCH_NORMS, Affine, as_affine, steps_after
from tfgraft_passes.layers.layer import LAYER, NOT_A_LAYER, Layer, groups, is_shared

_LARGEST_SHIFT = 256
"""Rounding errors grow with the shifts that a layer's result may have to cancel."""

_CONVOLUTION = op.Conv2D("x", "weights").named("conv")
_CONVOLVED = any_of(_CONVOLUTION, op.Squeeze(_CONVOLUTION))
_REGROUPED = any_of(
    op["Reshape", "Squeeze", "BatchToSpaceND"](LAYER, many("arguments")).named("view"),
    op.BatchToSpaceND(op.Squeeze(LAYER), "block", "crops").named("view"),
    LAYER,
)


@rule(op[BATCH_NORMS](_REGROUPED, many("statistics")).named("result"), accuracy=ROUNDING)
def fold_batch_norm(product: Value, biased: Value, view: Value, result: Value) -> Replacement:
    return _fold(product, biased, view, result)


@rule(
    any_of(
        op[ARITHMETIC](_REGROUPED, const("operand")).named("result"),
        op.Sub(const("operand"), _REGROUPED).named("result"),
    ),
    accuracy=ROUNDING,
)
def fold_scale_or_shift(product: Value, biased: Value, view: Value, result: Value) -> Replacement:
    """The runtime fuses a `BiasAdd` with the layer right before it, and no other addition."""
    is_bias = result.op == "BiasAdd" or (result.op == "AddV2" and groups(product) != 1)
    if is_bias and biased is None and view is None:
        return decline("it is the layer's bias already")
    return _fold(product, biased, view, result)


@rule(op.BiasAdd(_CONVOLVED, "bias", data_format="NHWC").named("biased"), accuracy=EXACT)
def keep_grouped_bias_apart(conv: Value, bias: Value, biased: Value) -> Replacement:
    """Once other rewrites have brought the two together, the runtime would fuse them and fail."""
    if groups(conv) in (None, 1):
        return decline("it is no grouped convolution")
    if bias.shape != (conv.inputs[1].shape or ())[-1:]:
        return decline("the bias is not sure to fit")
    return op.AddV2(biased.inputs[0], bias)


def _fold(product: Value, biased: Value | None, view: Value | None, result: Value) -> Replacement:
    views = _views(view)
    if is_shared(product, biased, *views):
        return decline("the layer's own result is needed too, so it would run twice")
    if (layer := Layer.of(product, biased)) is None:
        return decline(NOT_A_LAYER)
    if (step := as_affine(result)) is None:
        return decline("it is in training mode, or its constants are unknown or not finite")
    if (terms := _per_channel(layer, view, step)) is None:
        return decline("the constant does not hold one number for each of the layer's channels")
    scale, shift = terms
    is_scaled = bool((scale != 1).any())
    if (is_scaled or biased) and (reach := _reach(layer, view, step)) > _LARGEST_SHIFT:
        return decline(f"shifts of up to {reach:.3g} may cancel, and magnify the new rounding")
    folded: Value | Expr = product
    if is_scaled:
        if (weights := layer.scaled_outputs(scale)) is None:
            return decline(
                f"the scaled weights are not finite in {product.dtype.name}, or underflow"
            )
        folded = layer.product_with(layer.x, weights)
    if biased or shift.any() or not is_scaled:
        folded = layer.with_bias(folded, layer.biases * scale + shift)
    for each in views:
        folded = op[each.op](folded, *each.inputs[1:], **each.attrs)
    return folded


def _views(last: Value | None) -> list[Value]:
    """The steps that regroup the layer's result, in order."""
    if last is None:
        return []
    return [last.inputs[0], last] if last.inputs[0].op == "Squeeze" else [last]


def _reach(layer: Layer, view: Value | None, first: Affine) -> float:
    """The sum of all shifts from the bias to the end of the chain, in the units of its end."""
    reach = np.abs(layer.biases)
    for step in (first, *steps_after(first.result)):
        if (terms := _per_channel(layer, view, step)) is None:
            break
        reach = reach * np.abs(terms[0]) + np.abs(terms[1])
    return math.inf if math.isnan(largest := float(reach.max())) else largest


def _per_channel(layer: Layer, view: Value | None, step: Affine) -> tuple[Array, Array] | None:
    scale, shift = (
        layer.per_channel(term, layer.channels) if view is None else _through(view, layer, term)
        for term in (step.scale, step.shift)
    )
    return None if scale is None or shift is None else (scale, shift)


def _through(view: Value, layer: Layer, constant: Array) -> Array | None:
    """What an operand of the regrouped result holds for each of the layer's channels."""
    if not constant.ndim:
        return np.broadcast_to(constant, layer.channels)
    if analysis.is_channels_first(layer.product) or (sizes := _last_sizes(view, layer)) is None:
        return None
    varying = np.trim_zeros(np.array(constant.shape) - 1, "f") + 1
    last = Shape.of(sizes[len(sizes) - len(varying) :]).static
    if constant.ndim > len(sizes) or last is None:
        return None
    tail = np.array(last, int)
    if (
        (tail < 1).any()
        or layer.channels % tail.prod()
        or ((varying != tail) & (varying != 1)).any()
    ):
        return None
    return np.resize(np.broadcast_to(constant.reshape(varying), tail), layer.channels)


def _last_sizes(view: Value, layer: Layer) -> Array | None:
    """The view's sizes, as far as its arguments and the layer's weights tell them."""
    if view.op == "Reshape":
        sizes = analysis.sizes_in(view.inputs[1])
        return sizes if sizes is not None and sizes.ndim == 1 else None
    if (rank := layer.rank) is None:
        return None
    for each in _views(view):
        if each.op == "Squeeze":
            axes = {axis % rank for axis in each.attrs["squeeze_dims"]}
            keeps_channels, rank = bool(axes) and rank - 1 not in axes, rank - len(axes)
        else:
            block = each.inputs[1].constant
            keeps_channels = block is not None and block.size <= rank - 2
        if not keeps_channels:
            return None
    return np.array([*[None] * (rank - 1), layer.channels], object)


RULES = RuleSet(fold_batch_norm, fold_scale_or_shift, keep_grouped_bias_apart)
