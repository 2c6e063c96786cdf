"""Finds nearest-neighbour upsampling, however it is spelled."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tfgraft_api import Dim, Expr, Shape, SizeReader, Value, analysis, decline, op, ops

_LARGEST_RESIZE = 8
"""With some larger factors, a resize rounds a pixel's position down to its neighbour's."""


class Upsampled(NamedTuple):
    """An NHWC image that has each pixel of a smaller one several times."""

    source: Value
    shape: Shape
    """Of the smaller image. `source` has its elements, perhaps in another shape."""
    factors: tuple[int, int]

    @classmethod
    def of(cls, image: Value) -> Upsampled | None:
        if (shape := image.shape) is None or len(shape) != 4:
            return None
        found, x = cls(image, shape, (1, 1)), image
        while x.node.is_pure and not x.node.custom_gradient:
            if x.op not in ops.RESHAPES:
                if (earlier := found._before(x)) is None:
                    break
                found = earlier
            x = x.inputs[0]
        return found if found.source is not image else None

    @property
    def image(self) -> Value | Expr:
        """The smaller image."""
        source, (batch, *sizes) = self.source, self.shape
        if source.shape == self.shape:
            return source
        if source.op in ops.RESHAPES and source.inputs[0].shape == self.shape:
            return source.inputs[0]
        return op.Reshape(source, _spelled(source, [batch, *sizes]))

    def _before(self, x: Value) -> Upsampled | None:
        """The same, before a step that repeats pixels or rows."""
        (batch, height, width, channels), (down, across) = self.shape, self.factors
        source = x.inputs[0] if x.inputs else x
        if x.op == "ResizeNearestNeighbor":
            small = source.shape
            factors = _resized_by(x) if x.shape == self.shape else None
            if small is None or factors is None:
                return None
            return Upsampled(source, small, (down * factors[0], across * factors[1]))
        if not (runs := _repeated_runs(x)):
            return None
        for length, count in runs:
            if length == channels and (narrower := analysis.quotient(width, count)):
                width, across = narrower, across * count
            elif length == Shape([width, channels]).product and (
                lower := analysis.quotient(height, count)
            ):
                height, down = lower, down * count
            else:
                return None
        return Upsampled(source, Shape([batch, height, width, channels]), (down, across))


def _spelled(source: Value, sizes: list[Dim]) -> object:
    target = SizeReader(anywhere=True).target(sizes, source)
    if target is None:
        raise decline("the size of the image before it is upsampled cannot be read")
    return target


def _repeated_runs(x: Value) -> list[tuple[Dim, int]] | None:
    """How many elements in a row the op repeats, and how often. The shortest run comes first."""
    before, after = x.inputs[0].shape if x.inputs else None, x.shape
    if before is None or after is None:
        return None
    if x.op in ("Tile", "BroadcastTo") and len(before) == len(after):
        counts = [
            1 if new == old else analysis.quotient(new, old)
            for old, new in zip(before, after, strict=True)
        ]
        axes = [axis for axis in reversed(range(len(after))) if counts[axis] != 1]
        runs = [(Shape(before[axis:]).product, counts[axis]) for axis in axes]
        known = [(length, count) for length, count in runs if isinstance(count, int)]
        return known if len(known) == len(runs) else None
    if x.op in ("ConcatV2", "Pack"):
        parts = x.inputs if x.op == "Pack" else x.inputs[:-1]
        axis = np.array(x.attrs["axis"]) if x.op == "Pack" else analysis.known_sizes(x.inputs[-1])
        if len(set(parts)) == 1 and axis is not None and axis.size == 1:
            return [(Shape(before[axis.item() % len(after) :]).product, len(parts))]
    if x.op == "GatherV2" and (indices := x.inputs[1].constant) and len(indices.shape) == 1:
        axis = analysis.known_sizes(x.inputs[2])
        if axis is None or x.attrs["batch_dims"] or not analysis.axis_map(x.node):
            return None
        size, *later = before[axis.item() :]
        count = indices.size // size if isinstance(size, int) and size else 0
        if (
            count
            and count * size == indices.size
            and indices.array.tolist() == [at // count for at in range(indices.size)]
        ):
            return [(Shape(later).product, count)]
    return None


def _resized_by(resize: Value) -> tuple[int, int] | None:
    image, target = resize.inputs
    parts = [
        analysis.sizes_in(each) for each in (target.inputs if target.op == "Mul" else [target])
    ]
    known = [np.broadcast_to(each, 2) for each in parts if each is not None and each.size in (1, 2)]
    if resize.attrs["align_corners"] or len(known) < len(parts) or len(image.shape or ()) != 4:
        return None
    factors = []
    for own, *sizes in zip((image.shape or ())[1:3], *known, strict=True):
        factor = None if None in sizes else analysis.quotient(Shape(sizes).product, own)
        if not isinstance(factor, int) or not 1 <= factor <= _LARGEST_RESIZE:
            return None
        factors.append(factor)
    return factors[0], factors[1]
