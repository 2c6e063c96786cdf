"""A tensor whose rows repeat, written as one copy of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tfgraft_api import Array, Dim, Expr, Replacement, Shape, Value, op

_NO_END = 2**31 - 1


@dataclass(frozen=True)
class Columns:
    """Where only some positions along another axis repeat, as after a concatenation."""

    axis: int
    repeat: Array
    """A flag for each position."""
    others: Value | Expr
    """Those that do not, for all rows."""
    were_together: bool = False
    """Whether both kinds were cut from one tensor, so that their numbers of rows need no check."""


@dataclass(frozen=True)
class Span:
    """The factor of an axis's size that holds the copies, in the symbols of that tensor's shape."""

    size: Dim
    size_once: Replacement
    """What takes its place in the tensor with one copy."""
    outer: Dim = 1
    """The factor before it."""


@dataclass(frozen=True)
class Repeated:
    """Along `axis` the tensor has some `blocks`, and each is copies of a `run` of rows.

    With no copies, `once` has no rows either, so that it cannot fail where the original would not.
    """

    once: Value | Expr
    axis: int
    span: Span
    sources: frozenset[Value]
    columns: Columns | None = None
    run: Dim = 1
    blocks: Dim = 1
    spelled_blocks: Replacement = 1

    @classmethod
    def of(
        cls,
        source: Value,
        once: Value | Expr,
        axis: int,
        columns: Columns | None = None,
        run: Dim = 1,
    ) -> Repeated:
        span = Span((source.shape or Shape())[axis], size_of(once, axis))
        return cls(once, axis, span, frozenset([source]), columns, run)

    def lines_up_with(self, other: Repeated) -> bool:
        """Given that both have as many rows, and as many copies."""
        return self.blocks == other.blocks or self.run == other.run

    def copied(self, times: Replacement, shape: Shape) -> Expr:
        """The tensor itself, which has that shape."""
        if self.blocks == 1:
            multiples = [times if axis == self.axis else 1 for axis in range(len(shape))]
            return op.Tile(self.once, op.Pack(*multiples))
        earlier = op.Prod(op.Slice(op.Shape(self.once), [0], [self.axis]), 0)
        blocks = op.Reshape(self.once, op.Pack(op.Mul(earlier, self.spelled_blocks), -1))
        return op.Reshape(op.Tile(blocks, op.Pack(1, times)), self.sizes(times, shape))

    def sizes(self, times: Replacement, shape: Shape) -> Expr:
        """That shape at run time. Size by size, which shape inference can follow."""

        def spelled(axis: int, size: Dim) -> Replacement:
            if isinstance(size, int):
                return size
            if self.columns:
                return size_of(self.columns.others, axis)
            once = size_of(self.once, axis)
            return op.Mul(once, times) if axis == self.axis else once

        return op.Pack(*(spelled(*each) for each in enumerate(shape)))


def size_of(x: Value | Expr, axis: int) -> Expr:
    return op.StridedSlice(op.Shape(x), [axis], [axis + 1], [1], shrink_axis_mask=1)


def first_rows(x: Value | Expr, axis: int, end: Expr | list[int]) -> Expr:
    """`x[:count]` along that axis. `end` has an entry for it, and for each axis before."""
    zeros, earlier = [0] * (axis + 1), (1 << axis) - 1
    return op.StridedSlice(x, zeros, end, [1] * (axis + 1), begin_mask=earlier, end_mask=earlier)


def count_or_all(is_counted: Expr, count: int, axis: int) -> Expr:
    """An `end` for `first_rows`."""
    return op.SelectV2(is_counted, [count] * (axis + 1), [_NO_END] * (axis + 1))


def picked(x: Value, axis: int, flags: Array) -> Expr:
    """The flagged positions along an axis. Weights that have other users are not copied."""
    places, rank = np.flatnonzero(flags).astype(np.int32), x.rank or 0
    if x.constant is not None and not x.has_other_consumers:
        return op.Const(value=x.array.take(places, axis))
    if places[-1] - places[0] >= len(places):
        return op.GatherV2(x, places, axis)
    begin, size = [0] * rank, [-1] * rank
    begin[axis], size[axis] = int(places[0]), len(places)
    return op.Slice(x, begin, size)
