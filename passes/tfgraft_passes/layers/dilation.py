"""Spell a dilated convolution as one, instead of as a plain one on a rearranged input.

Only `--tune` does so. OpenCV 4 ignores the `dilations` attribute without a word, and TensorFlow
has the gradient of such a convolution on a CPU only with oneDNN.
"""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tfgraft_api import (
    ROUNDING,
    Array,
    Decline,
    Expr,
    GrapplerItem,
    Replacement,
    RuleSet,
    Value,
    alternatives,
    const,
    decline,
    op,
    ops,
    rule,
)
from tfgraft_passes.layers.layer import is_shared
from tfgraft_passes.layers.windows import Window

_Place: TypeAlias = tuple[Value, tuple[int, ...]]

DILATED = "dilated (not for OpenCV 4 or gradients)"

_SPREAD = op.SpaceToBatchND("x", const("block"), "paddings").named("spread")
_CONV = op.Conv2D(_SPREAD, const("weights")).named("conv")
_IMAGE = op.ExpandDims(_SPREAD, const("axis")).named("image")
_CONV_1D = op.Squeeze(op.Conv2D(_IMAGE, const("weights")).named("conv")).named("squeezed")


@rule(op.BatchToSpaceND(_CONV, const("same_block"), "crops").named("result"), accuracy=ROUNDING)
def dilate_convolution(
    x: Value, spread: Value, conv: Value, result: Value, item: GrapplerItem
) -> Replacement:
    window = _dilated(spread, conv, result, axes=[0, 1])
    return window if isinstance(window, Decline) else _offer(window.convolve(x, conv, item))


@rule(op.BatchToSpaceND(_CONV_1D, const("same_block"), "crops").named("result"), accuracy=ROUNDING)
def dilate_1d_convolution(
    spread: Value, image: Value, conv: Value, squeezed: Value, result: Value, item: GrapplerItem
) -> Replacement:
    """TensorFlow spells a 1-D convolution as a 2-D one over an image of height 1."""
    axis, removed = image.inputs[1], squeezed.attrs["squeeze_dims"]
    if axis.array.reshape(-1).tolist() not in ([1], [-3]) or removed not in ((1,), (-3,)):
        return decline("the added axis is not the height")
    if is_shared(image, squeezed):
        return decline("a step in between is needed anyway")
    if isinstance(window := _dilated(spread, conv, result, axes=[1]), Decline):
        return window
    dilated = window.convolve(op.ExpandDims(spread.inputs[0], axis), conv, item)
    if isinstance(dilated, Decline):
        return dilated
    return _offer(op.Squeeze(dilated, **squeezed.attrs))


def _offer(dilated: Expr | Decline) -> Replacement:
    return dilated if isinstance(dilated, Decline) else alternatives({DILATED: dilated})


def _dilated(spread: Value, conv: Value, gathered: Value, axes: list[int]) -> Window | Decline:
    if is_shared(spread, conv):
        return decline("a step in between is needed anyway")
    window = Window.of(conv)
    if window is None or window.axes != [1, 2] or window.is_padded:
        return decline("the convolution pads, or has its channels first")
    if (window.strides != 1).any() or (window.dilations != 1).any():
        return decline("the convolution has strides or dilations of its own")
    block, same_block = spread.inputs[1].array, gathered.inputs[1].array
    if block.shape != (len(axes),) or not np.array_equal(block, same_block) or block.min() < 1:
        return decline("the two blocks differ, or do not cover the convolution's axes")
    zeros = _net_padding(spread.inputs[2], gathered.inputs[2], len(axes))
    if zeros is None or (zeros < 0).any():
        return decline("it crops more than it pads, or by an unrelated amount")
    dilations, padding = np.ones(2, int), np.zeros((2, 2), int)
    dilations[axes], padding[axes] = block, zeros
    return replace(window, dilations=dilations, padding=padding)


def _net_padding(paddings: Value, crops: Value, rows: int) -> Array | None:
    """Their difference. For unknown sizes, both hold what rounds the input up to whole blocks."""
    net = np.zeros((rows, 2), int)
    for index in np.ndindex(rows, 2):
        (added, unknown), (removed, same) = _element(paddings, index), _element(crops, index)
        if unknown != same:
            return None
        net[index] = added - removed
    return net


def _element(value: Value, index: tuple[int, ...]) -> tuple[int, _Place | None]:
    """One element as a number, plus the element of some other value unless it is constant."""
    number = 0
    while (own := _constant_at(value, index)) is None:
        if value.op in ops.ADDS:
            terms = sorted(value.inputs, key=lambda term: term.constant is None)
            if (term := _constant_at(terms[0], index)) is None:
                return number, (value, index)
            number, value = number + term, terms[1]
        elif source := _source(value, index):
            value, index = source
        else:
            return number, (value, index)
    return number + own, None


def _constant_at(value: Value, index: tuple[int, ...]) -> int | None:
    if value.constant is None or value.array.ndim != len(index):
        return None
    return int(value.array[index]) if np.less(index, value.array.shape).all() else None


def _source(value: Value, index: tuple[int, ...]) -> _Place | None:
    """Where an op that only moves elements takes this one from."""
    if value.op == "Pack" and value.attrs["axis"] == 0 and index and index[0] < len(value.inputs):
        return value.inputs[index[0]], index[1:]
    masks = ("begin_mask", "ellipsis_mask", "new_axis_mask")
    if value.op != "StridedSlice" or any(value.attrs[mask] for mask in masks):
        return None
    source, begin, _, strides = value.inputs
    start = _constant_at(begin, (0,))
    if start is None or start < 0 or begin.array.size != 1 or _constant_at(strides, (0,)) != 1:
        return None
    if value.attrs["shrink_axis_mask"] & 1:
        return source, (start, *index)
    return (source, (start + index[0], *index[1:])) if index else None


RULES = RuleSet(dilate_convolution, dilate_1d_convolution)
