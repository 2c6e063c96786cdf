"""What a request's masks say, as flags with the axes `[rows, queries, keys]`. Each may be 1."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from tfgraft_api import Expr, Value, op
from tfgraft_passes.shortcuts.padding.grid import ROW, Grid, Layout, places
from tfgraft_passes.shortcuts.padding.masks import KEY, QUERY, Gate, Site
from tfgraft_passes.shortcuts.padding.sizes import Operand, Speller, unfolded


@dataclass(frozen=True)
class Flags:
    grid: Grid
    read: Callable[[Value], Operand]
    sizes: Speller

    def open_keys(self, site: Site, gap: float) -> Operand:
        """Those that count for some query."""

        def is_open(gate: Gate) -> Operand:
            flags = self.stays(gate) if gate.floor else op.Greater(self.term(gate), -gap)
            return self.arranged(flags, gate.value, gate.layout, "Any")

        flags = reduce(op.LogicalAnd, map(is_open, site.gating))
        has_queries = any(places(gate.layout, QUERY) for gate in site.gating)
        return op.Any(flags, 1, keep_dims=True) if has_queries else flags

    def stays(self, gate: Gate) -> Operand:
        test = self.read(gate.value)
        return test if gate.scale > 0 else op.LogicalNot(test)

    def term(self, gate: Gate) -> Operand:
        term = self.read(gate.value)
        return term if gate.scale == 1 else op.Mul(term, gate.scale)

    def arranged(self, flags: Operand, like: Value, layout: Layout, reduction: str) -> Expr:
        """Any other axis, such as that of the heads, is reduced."""
        shape = list(like.shape or ())
        split, axes = unfolded(shape, {place: self.grid.size(kind) for kind, place in layout})
        flags = flags if split == shape else self.sizes.reshaped(flags, split)
        found = {kind: axes[place] for kind, place in layout}
        order = [found[kind] for kind in (ROW, QUERY, KEY) if kind in found]
        others = [axis for axis in range(len(split)) if axis not in order]
        if wide := [axis for axis in others if split[axis] != 1]:
            flags = op[reduction](flags, wide, keep_dims=True)
        if order != sorted(order):
            flags = op.Transpose(flags, [*others, *order])
            others = list(range(len(others)))
        flags = op.Squeeze(flags, squeeze_dims=others) if others else flags
        return with_new_axes(flags, [kind not in found for kind in (ROW, QUERY, KEY)])


def with_new_axes(x: Operand, is_new: list[bool]) -> Expr:
    """As `x[:, None]`, which needs no size."""
    new = sum(1 << axis for axis, each in enumerate(is_new) if each)
    zeros, old = [0] * len(is_new), (1 << len(is_new)) - 1 - new
    return op.StridedSlice(
        x, zeros, zeros, [1] * len(is_new), begin_mask=old, end_mask=old, new_axis_mask=new
    )
