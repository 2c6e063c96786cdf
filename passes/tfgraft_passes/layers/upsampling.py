"""Convolve an upsampled image before its pixels are repeated.

Taps that fall on copies of one pixel add up to one tap. So a 3x3 filter on a doubled image is four
2x2 filters on the small one, whose results take turns: 16 products for a pixel, and not 36.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfgraft_api import (
    ROUNDING,
    Array,
    Dim,
    Expr,
    Graph,
    GrapplerItem,
    Rewriter,
    Transaction,
    Value,
    again,
    analysis,
    decline,
    embedded,
    op,
    ops,
)
from tfgraft_passes.layers.layer import Layer
from tfgraft_passes.layers.repeated_pixels import Upsampled
from tfgraft_passes.layers.windows import Window
from tfgraft_passes.shortcuts.worth import pays

# In floating-point operations. With these, 3x3 filters pay from a small image of 8x8 on.
_PER_WEIGHT = 128
"""For packing it in each call."""
_PER_ELEMENT = 64
"""For moving the results to their places."""
_LEAST_SAVED = 2_000_000
_USUAL_SIZE = 32
_LARGEST_EMBEDDED = 1 << 20
"""In bytes. Filters that have grown must not become variables, on which oneDNN can be very slow."""


@dataclass(frozen=True)
class _Axis:
    """Along the height or the width."""

    factor: int
    taps: int
    before: int
    after: int
    """The zeros around the large image."""

    @property
    def phases(self) -> int:
        """How many filters take turns. Each has all its taps, so a NaN spreads no further."""
        return math.gcd(self.factor, self.taps - 1) if self.taps > 1 else 1

    @property
    def repeats(self) -> tuple[int, int]:
        """What is left of the factor, before the convolution and after it."""
        return (self.factor // self.phases, 1) if self.taps > 1 else (1, self.factor)

    @property
    def sums(self) -> Array:
        """For each phase and each new tap, a 1 at the old taps that it stands for."""
        pixels = (np.arange(self.phases)[:, None] + np.arange(self.taps)) // self.phases
        return np.asarray(pixels[:, None] == np.arange(pixels.max() + 1)[:, None], np.float64)

    @property
    def padding(self) -> list[int]:
        return [math.ceil(zeros / self.phases) for zeros in (self.before, self.after)]

    @property
    def surplus(self) -> list[int]:
        """The results at either end that only the rounding of the padding gives."""
        return [-zeros % self.phases for zeros in (self.before, self.after)]


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if not graph.count("Conv2D"):
        return
    rewriter = Rewriter(item, ROUNDING)
    for found in list(analysis.Layer.find(graph)):
        if found.product.op != "Conv2D" or found.product.node.is_removed:
            continue
        for index, part in enumerate(_parts(found.x)):
            with analysis.unguarded(graph):
                if Upsampled.of(part) is None:
                    continue
            with rewriter.transaction(found.product.node) as edit:
                _convolve_first(found, index, edit)
            if edit.is_committed:
                break


def _parts(x: Value) -> list[Value]:
    """The images whose channels make up this one."""
    is_joined = x.op == "ConcatV2" and x.node.is_pure and not x.node.custom_gradient
    axis = x.inputs[-1].constant if is_joined else None
    return list(x.inputs[:-1]) if axis and axis.array.tolist() in (3, -1) else [x]


def _convolve_first(found: analysis.Layer, index: int, edit: Transaction) -> None:
    layer, conv = Layer.of(found.product, found.biased), found.product
    window = None if layer is None or analysis.is_channels_first(conv) else Window.of(conv)
    if layer is None or window is None or not np.isfinite(layer.weights.array).all():
        raise decline("it is no finite float32 or float64 layer with its channels last")
    if window.padding is None or (window.strides != 1).any() or (window.dilations != 1).any():
        raise decline("it has a stride or a dilation")
    parts = _parts(layer.x)
    widths = [part.shape[-1] if part.shape and len(part.shape) == 4 else None for part in parts]
    channels = [width for width in widths if isinstance(width, int) and width]
    upsampled = Upsampled.of(parts.pop(index))
    if upsampled is None or len(channels) < len(widths) or sum(channels) != layer.input_channels:
        raise decline("the channels are not sure to be those of the weights")
    described = zip(upsampled.factors, window.size.tolist(), window.padding.tolist(), strict=True)
    axes = [_Axis(factor, taps, *zeros) for factor, taps, zeros in described]
    own = np.s_[sum(channels[:index]) : sum(channels[: index + 1])]
    weights = layer.weights.array[:, :, own]
    _check(axes, upsampled.shape[1:3], weights)
    summed = np.einsum("pia,qjb,abco->ijcpqo", axes[0].sums, axes[1].sums, weights, optimize=True)
    with np.errstate(over="ignore"):
        filters = summed.reshape(*summed.shape[:3], -1).astype(weights.dtype)
    if not np.isfinite(filters).all():
        raise decline("the summed weights overflow")
    edit.allow_growth(filters.nbytes - weights.nbytes)

    x = _repeated(upsampled.image, [axis.repeats[0] for axis in axes], weights.shape[2])
    if any(any(axis.padding) for axis in axes):
        x = op.Pad(x, [[0, 0], *(axis.padding for axis in axes), [0, 0]])
    stored = embedded(filters) if filters.nbytes <= _LARGEST_EMBEDDED else filters
    y, end = again(conv.node, x, stored, padding="VALID", explicit_paddings=[]), layer.output
    if not parts:  # The runtime fuses these two with the convolution.
        if layer.bias:
            y = op.BiasAdd(y, np.tile(layer.bias.array, axes[0].phases * axes[1].phases))
        if activation := _activation_of(end):
            y, end = again(activation.node, y), activation
    y = _in_place(y, axes, layer.channels)
    if parts:
        others = op.ConcatV2(parts, 3) if len(parts) > 1 else parts[0]
        rest = again(conv.node, others, np.delete(layer.weights.array, own, axis=2))
        # Like the concatenation, and unlike `AddV2`, this refuses images of two sizes.
        y = op.AddN([op.BiasAdd(rest, layer.bias) if layer.bias else rest, y])
    edit.replace(end.node, y, absorbed=[node for node in layer.nodes if node is not end.node])


def _check(axes: list[_Axis], sizes: tuple[Dim, ...], weights: Array) -> None:
    if all(axis.repeats[0] == axis.factor for axis in axes):
        raise decline("with that factor, the filter's taps do not fall evenly on the pixels")
    old = new = 2.0 * weights.shape[2] * weights.shape[3]
    grown, written = float(weights.size), weights.shape[3]
    for axis, size in zip(axes, sizes, strict=True):
        shrinks_by = axis.taps - 1 - axis.before - axis.after
        if max(axis.before, axis.after) >= axis.taps:
            raise decline("a window is all padding")
        if shrinks_by >= axis.factor * (size if isinstance(size, int) else 0) and shrinks_by > 0:
            raise decline("the image may be too small for the filter")
        length = axis.factor * (size if isinstance(size, int) else _USUAL_SIZE) - shrinks_by
        taps = axis.sums.shape[1]
        old, written = old * length * axis.taps, written * length
        new *= (length + sum(axis.surplus)) * taps / axis.repeats[1]
        grown *= axis.phases * taps / axis.taps
    saved = old - new - (grown - weights.size) * _PER_WEIGHT - written * _PER_ELEMENT
    if not pays(max(saved, 0), _LEAST_SAVED):
        raise decline("the image is too small, or has too few channels, for it to pay")


def _activation_of(value: Value) -> Value | None:
    user = value.consumers[0] if value.uses and not value.has_other_consumers else None
    is_plain = user is not None and user.is_pure and not user.custom_gradient
    return user.output if user and is_plain and user.op in ops.ACTIVATIONS | {"LeakyRelu"} else None


def _in_place(y: Expr, axes: list[_Axis], channels: int) -> Any:
    """The large image, from one that has the phases among its channels."""
    y = _interleaved(y, [axis.phases for axis in axes], channels)
    if any(any(axis.surplus) for axis in axes):
        begin, end = ([0, *(sign * a.surplus[at] for a in axes)] for at, sign in ((0, 1), (1, -1)))
        open_ended = sum(1 << axis for axis, stop in enumerate(end) if not stop)
        y = op.StridedSlice(y, begin, end, [1, 1, 1], begin_mask=1, end_mask=open_ended)
    return _repeated(y, [axis.repeats[1] for axis in axes], channels)


def _repeated(x: Any, factors: list[int], channels: int) -> Any:
    count = math.prod(factors)
    return _interleaved(op.ConcatV2([x] * count, 3), factors, channels) if count > 1 else x


def _interleaved(x: Any, factors: list[int], channels: int) -> Any:
    """Each pixel becomes a block, whose pixels it has side by side among its channels."""
    down, across = factors
    if down == across:
        return op.DepthToSpace(x, block_size=down) if down > 1 else x
    sizes = op.Slice(op.Shape(x), [0], [3])
    if down > 1:
        blocks = op.Reshape(
            x, op.ConcatV2([sizes, np.array([down, across * channels], np.int32)], 0)
        )
        x = op.Transpose(blocks, [0, 1, 3, 2, 4])
    return op.Reshape(
        x, op.ConcatV2([op.Mul(sizes, [1, down, across]), np.array([channels], np.int32)], 0)
    )
