"""Do not compute the pixels that a strided 1x1 convolution skips, as at ResNet's stage ends."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfgraft_api import (
    ROUNDING,
    Array,
    Expr,
    GrapplerItem,
    Replacement,
    RuleSet,
    Value,
    again,
    analysis,
    bottom_up,
    const,
    decline,
    op,
    ops,
    rule,
)
from tfgraft_passes.layers.windows import Window


class _Thinned(NamedTuple):
    """Every n-th row and column of an NHWC value."""

    pixels: Expr
    convolutions: int = 0
    """How many of them now skip pixels."""
    leftovers: int = 0
    """How many values are still computed whole, and then have their pixels picked."""


@rule(op.Conv2D("x", const("weights"), T="float32").named("conv"), accuracy=ROUNDING)
def stride_earlier(x: Value, weights: Value, conv: Value, item: GrapplerItem) -> Replacement:
    """Where two convolutions skip alike, each gets a copy of the same steps, and those merge."""
    window = Window.of(conv)
    if window is None or (strides := _skipping(conv)) is None:
        return decline("it is no 1x1 convolution that skips pixels")
    others = (_skipping(node.output) if node.op == "Conv2D" else None for node in x.consumers)
    if x.node.is_preserved or not all(
        other is not None and (other == strides).all() for other in others
    ):
        return decline("the skipped pixels are needed elsewhere")
    thinned = _Thinning(strides, item).of(x)
    if thinned.convolutions < max(thinned.leftovers, 1):
        return decline("no convolution computes the skipped pixels, so too little is saved")
    unstrided = replace(window, strides=np.ones(2, int))
    return again(conv.node, thinned.pixels, weights, **unstrided.attrs)


def _skipping(conv: Value) -> Array | None:
    window = Window.of(conv)
    if window is None or analysis.is_channels_first(conv) or not window.is_pointwise:
        return None
    return window.strides if window.strides.min() >= 1 and window.strides.max() > 1 else None


class _Thinning:
    """Thins a value by thinning its operands, for as long as the pixels are kept apart."""

    def __init__(self, strides: Array, item: GrapplerItem) -> None:
        self._strides, self._item = strides, item
        self._thinned: dict[Value, _Thinned] = {}

    def of(self, start: Value) -> _Thinned:
        def private_images(value: Value) -> list[Value]:
            return [image for image in _images(value) if not image.has_other_consumers]

        return bottom_up(start, private_images, self._computed, self._thinned)

    def _computed(self, value: Value) -> _Thinned:
        parts = {image: self._thinned.get(image) or self._picked(image) for image in _images(value)}
        convolutions = sum(part.convolutions for part in parts.values())
        leftovers = sum(part.leftovers for part in parts.values())
        if value.op in ops.CONVOLUTIONS and not convolutions:
            return self._strided(value) or self._picked(value)
        if not parts:
            return self._picked(value)
        operands = (parts[each].pixels if each in parts else each for each in value.inputs)
        convolutions += value.op in ops.CONVOLUTIONS
        return _Thinned(again(value.node, *operands), convolutions, leftovers)

    def _picked(self, value: Value) -> _Thinned:
        # Of the ops that can pick pixels, this is the one whose CPU kernel copies them whole.
        strides = [1, *self._strides.tolist(), 1]
        pixels = op.AvgPool(value, ksize=[1, 1, 1, 1], strides=strides, padding="VALID")
        return _Thinned(pixels, leftovers=1)

    def _strided(self, conv: Value) -> _Thinned | None:
        window = Window.of(conv) if _may_be_thinned(conv) and conv.op != "Conv3D" else None
        if window is None or (window.strides != 1).any() or (window.dilations != 1).any():
            return None
        if window.padding is not None and (window.size - window.padding.sum(axis=1) > 1).any():
            return None  # With a stride, it would take some images that are too small for it.
        strided = replace(window, strides=self._strides)
        is_uneven = conv.op != "Conv2D" and self._strides[0] != self._strides[1]
        if is_uneven or not strided.is_allowed(self._item):
            return None
        return _Thinned(again(conv.node, *conv.inputs, **strided.attrs), convolutions=1)


def _may_be_thinned(value: Value) -> bool:
    node = value.node
    is_plain = node.is_pure and not node.control_outputs and not node.custom_gradient
    return is_plain and len(node.outputs) == 1 and not analysis.is_channels_first(value)


def _images(value: Value) -> list[Value]:
    """The operands that have the value's pixels. None has, unless its op keeps those apart."""
    is_open = _may_be_thinned(value) and value.op not in ops.RESHAPES | {"BroadcastTo"}
    found = analysis.axis_map(value.node) if is_open else None
    if found is None or len(result := found.results[0] or ()) != 4:
        return []
    pixels = [factor for axis in result[1:3] for factor in axis]
    if [factor.role for factor in pixels] != [analysis.Role.APART] * 2:
        return []
    images = []
    for operand, axes in zip(value.inputs, found.operands, strict=True):
        places = [at for at, axis in enumerate(axes or ()) if set(axis) & set(pixels)]
        constant = operand.constant
        if not places or (constant and all(constant.shape[at] == 1 for at in places)):
            continue
        is_image = axes is not None and len(axes) == 4 and axes[1:3] == result[1:3]
        if constant or not is_image or operand.dtype != "float32":
            return []
        images.append(operand)
    return images


RULES = RuleSet(stride_earlier)
