"""The run-time test: which tokens does a request need, and do the proofs hold for it?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import tensorflow as tf

from tfgraft_api import Dim, Expr, Node, Value, analysis, op
from tfgraft_passes.shortcuts.padding.bounds import LARGEST_INPUT
from tfgraft_passes.shortcuts.padding.flags import Flags
from tfgraft_passes.shortcuts.padding.forms import Forms
from tfgraft_passes.shortcuts.padding.grid import ROW
from tfgraft_passes.shortcuts.padding.masks import QUERY, Need, Site
from tfgraft_passes.shortcuts.padding.plan import Plan
from tfgraft_passes.shortcuts.padding.sizes import Operand, unfolded

_MOST_KEPT = 0.92
"""Of a request's positions. With more, the gathers cost what the rest would save."""


def has_usual_sizes(groups: Mapping[Dim, Sequence[tuple[Value, int]]]) -> Expr:
    """Whether the axes of each group have one size, which is not 0, or is the group's number."""
    values = list({value: None for axes in groups.values() for value, _ in axes})
    numbers = [size for size in groups if isinstance(size, int)]
    starts = dict(zip(values, np.cumsum([0, *(len(v.shape or ()) for v in values)]), strict=False))
    total = sum(len(value.shape or ()) for value in values)
    own, expected = list[int](), list[int]()
    for size, axes in groups.items():
        indices = [int(starts[value]) + axis for value, axis in axes]
        own += indices
        expected += [total + numbers.index(size) if size in numbers else indices[0]] * len(axes)
    parts: list[Any] = [*map(op.Shape, values), *([np.array(numbers, np.int32)] if numbers else [])]
    sizes = op.ConcatV2(parts, 0) if len(parts) > 1 else parts[0]
    least = op.Maximum(op.GatherV2(sizes, np.array(expected, np.int32), 0), 1)
    return op.All(op.Equal(op.GatherV2(sizes, np.array(own, np.int32), 0), least), 0)


class Selection:
    def __init__(self, plan: Plan, forms: Forms) -> None:
        self._plan, self._grid, self._forms, self._sizes = plan, plan.grid, forms, forms.sizes
        self._flags = Flags(plan.grid, forms.full, forms.sizes)

    def build(self) -> tuple[Expr, Expr]:
        """Whether to take the shortcut, and the tokens to keep as `[rows, length]`."""
        gaps: dict[Site, float] = {}
        for site, gap in (each for proof in self._plan.proofs for each in proof.sites.items()):
            gaps[site] = max(gap, gaps.get(site, 0))
        needs = dict.fromkeys(need for proof in self._plan.proofs for need in proof.needs)
        flags = [self._flags.open_keys(site, gap) for site, gap in gaps.items()]
        flags += [*map(self._needed, needs), *self._picked()]
        shape = [self._grid.rows, 1, self._grid.length]
        flat = op.BroadcastTo(reduce(op.LogicalOr, flags), self._sizes.vector(shape))
        kept = op.Squeeze(flat, squeeze_dims=[1])
        share = op.Mean(op.Cast(kept, DstT=tf.float32), [0, 1])
        checks = [op.Greater(share, 0.0), op.LessEqual(share, _MOST_KEPT)]
        checks += [check for site in gaps for check in self._checks(site, kept)]
        for value in self._plan.assumed:
            is_small = op.LessEqual(op.Abs(self._forms.full(value)), LARGEST_INPUT)
            checks.append(_all(is_small, value))
        return op.All(op.Pack(checks), 0), kept

    def _checks(self, site: Site, kept: Expr) -> Iterator[Expr]:
        """No term is a reward, and each kept query has a key with no penalty.

        Any other query may lack one, unless that makes NaN, which a weight of 0 would pass on.
        """
        clear, finite = list[Operand](), list[Any]()
        for gate in site.gating:
            least = -float(np.finfo(np.float32).max) / len(site.gating) * min(abs(gate.scale), 1)
            flags = (
                self._flags.stays(gate)
                if gate.floor
                else op.GreaterEqual(self._flags.term(gate), -1)
            )
            clear.append(self._flags.arranged(flags, gate.value, gate.layout, "All"))
            if gate.floor:
                finite += [] if gate.floor >= least else [False]
            else:
                yield _all(op.LessEqual(self._flags.term(gate), 1), gate.value)
                finite.append(_all(op.GreaterEqual(self._flags.term(gate), least), gate.value))
        is_fine = op.Any(reduce(op.LogicalAnd, clear), 2)
        if site.has_queries and False not in finite:
            is_fine = op.LogicalOr(is_fine, reduce(op.LogicalAnd, finite, op.LogicalNot(kept)))
        yield op.All(is_fine, [0, 1])

    def _needed(self, need: Need) -> Operand:
        flags = self._forms.full(need.value)
        if need.value.dtype != tf.bool:
            flags = op.NotEqual(flags, 0)
        layout = frozenset(each for each in need.layout if each[0] != QUERY)
        flags = op.LogicalNot(flags) if need.is_inverted else flags
        return self._flags.arranged(flags, need.value, layout, "Any")

    def _picked(self) -> Iterator[Expr]:
        """What a slice or gather reads is found by running it on the positions' numbers."""
        rows, length = self._grid.rows, self._grid.length
        count = self._sizes.scalar(rows * length)
        for node in self._plan.pickers:
            probe = self._numbered(op.Range(0, count, 1), node)
            picked = op[node.op](
                probe,
                *map(self._forms.full, node.inputs[1:]),
                **{key: each for key, each in node.attrs.items() if key not in ("T", "Tparams")},
            )
            times = op.UnsortedSegmentSum(op.OnesLike(picked), picked, count)
            yield self._sizes.reshaped(op.Greater(times, 0), [rows, 1, length])

    def _numbered(self, numbers: Expr, picker: Node) -> Expr:
        """In the shape of the picker's operand, but for the axes that it leaves alone."""
        x = picker.inputs[0]
        layout, shape = self._grid.layouts[x], list(x.shape or ())
        _, axes = unfolded(shape, {place: self._grid.size(kind) for kind, place in layout})
        order = [axes[place] for _, place in sorted(layout, key=lambda each: each[0] != ROW)]
        if order != sorted(order):
            grid = self._sizes.reshaped(numbers, [self._grid.rows, self._grid.length])
            numbers = op.Transpose(grid, [1, 0])
        for axis in set(range(len(shape))) - {place.axis for _, place in layout}:
            found = analysis.across(picker, 0, analysis.Position(axis), shape[axis])
            if found and found.role is analysis.Role.APART and len(found.places) == 2:
                shape[axis] = 1
        wide, axes = unfolded(shape, {place: self._grid.size(kind) for kind, place in layout})
        narrow = [size if axis in axes.values() else 1 for axis, size in enumerate(wide)]
        numbers = self._sizes.reshaped(numbers, narrow)
        numbers = numbers if narrow == wide else op.BroadcastTo(numbers, self._sizes.vector(wide))
        return numbers if wide == shape else self._sizes.reshaped(numbers, shape)


def _all(flags: Expr, like: Value) -> Expr:
    if like.rank is None:
        return op.All(op.Reshape(flags, [-1]), 0)
    return op.All(flags, np.arange(like.rank, dtype=np.int32))
