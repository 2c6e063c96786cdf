"""The same nodes again, without the padded positions.

A value has up to three forms. FULL is the original's. CUT lacks the columns that are padding in
every row. PACKED has the kept tokens of all rows as one row, and serves the nodes that take each
token by itself. Where a form has a place for a padded token, some real token stands in it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfgraft_api import (
    Dim,
    Expr,
    Node,
    Symbol,
    Value,
    again,
    analysis,
    bottom_up,
    decline,
    op,
    ops,
)
from tfgraft_passes.shortcuts.padding.grid import NOWHERE, ROW, TOKEN, Layout, Passage, places
from tfgraft_passes.shortcuts.padding.plan import Plan
from tfgraft_passes.shortcuts.padding.sizes import Operand, Speller, size_along, unfolded

_TOLD_ITS_SHAPE = {"Reshape": 1, "BroadcastTo": 1, "Fill": 0}


class Form(Enum):
    FULL, CUT, PACKED = range(3)


class _Want(NamedTuple):
    value: Value
    form: Form = Form.FULL
    layout: Layout = NOWHERE


class _Recipe(NamedTuple):
    """A node is run again in a form, on these."""

    operands: Sequence[_Want | None]
    form: Form = Form.FULL


class Forms:
    def __init__(
        self,
        plan: Plan,
        later: Collection[Node],
        sources: Mapping[Dim, tuple[Value, int]],
        kept: Expr | None = None,
    ) -> None:
        """`later` are the nodes that wait for a partial one. `kept` is `[rows, length]`."""
        self._plan, self._grid, self._later, self._kept = plan, plan.grid, later, kept
        self._sources = sources
        self._masking = {node for proof in plan.proofs for node in proof.path}
        self._made: dict[_Want, Operand] = {}
        self._twins: dict[tuple[Node, Form, Layout], Expr] = {}
        self._recipe = cache(self._recipe_for)
        # An expression that is used again is built once.
        self._is_kept, self._tokens = cache(self._flags_in), cache(self._tokens_in)
        self._indices, self._places = cache(self._indices_into), cache(self._places_for)
        self.sizes = Speller(self._read)
        self._width, self._count = Symbol("columns"), Symbol("tokens")
        if kept:
            self.sizes.define(self._width, op.Size(self._columns))
            self.sizes.define(self._count, op.Size(self._tokens(Form.FULL)))

    def full(self, value: Value) -> Operand:
        return bottom_up(_Want(value), self._wanted_for, self._make, self._made)

    def _read(self, size: Symbol) -> Expr:
        value, axis = self._sources.get(size) or (None, 0)
        if value is None or value.node in self._plan.partial:
            raise decline(f"the size {size} cannot be read without the padding")
        return size_along(self.full(value), axis)

    def _wanted_for(self, want: _Want) -> Iterator[_Want]:
        recipe = self._recipe(want)
        if isinstance(recipe, _Recipe):
            yield from filter(None, recipe.operands)
        elif recipe:
            yield recipe

    def _recipe_for(self, want: _Want) -> _Recipe | _Want | None:
        """How to compute it, or from which other form. None if it is at hand."""
        value, form, layout = want
        node, step = value.node, self._plan.steps.get(value.node)
        if step and self._kept is None:
            raise decline(f'the test for padding would have to wait for "{node.name}"')
        if step and not step.is_restored:
            own = Form.PACKED if self._packs(node, step.passage) else Form.CUT
            if node in self._plan.partial:
                native = _Want(value, own, self._grid.layouts[value])
                return self._through(node, step.passage, own) if want == native else native
            return self._through(node, step.passage, own) if form is Form.FULL else _Want(value)
        if form is not Form.FULL:
            passage = None if self._plan.work.is_heavy(value) else self._cheap(value, layout)
            is_fit = passage and (form is Form.CUT or self._packs_light(node, passage))
            return self._through(node, passage, form) if passage and is_fit else _Want(value)
        if node not in self._later:
            return None
        if self._elements(value) is not None:
            return _Recipe([])
        is_measured = node.op in ops.SHAPE_QUERIES and self._has_partial_operand(node)
        if not node.is_pure or node.op == "EnsureShape" or node.custom_gradient or is_measured:
            raise decline(f'"{node.name}" is between the layers, and cannot be run in a branch')
        return _Recipe(list(map(_Want, node.inputs)))

    def _has_partial_operand(self, node: Node) -> bool:
        return any(value.node in self._plan.partial for value in node.inputs)

    def _through(self, node: Node, passage: Passage, form: Form) -> _Recipe:
        def operand(at: int, value: Value) -> _Want | None:
            if at == _TOLD_ITS_SHAPE.get(node.op):
                return None
            layout = passage.layouts[at]
            return _Want(value, form, layout) if places(layout, TOKEN) else _Want(value)

        return _Recipe([operand(*each) for each in enumerate(node.inputs)], form)

    def _cheap(self, value: Value, layout: Layout) -> Passage | None:
        """For a light value that can be computed from less. No last bit may decide a mask."""
        node = value.node
        is_rounded = any(operand.dtype.is_floating for operand in node.inputs)
        is_edge = is_rounded and (node.op in ops.DISCONTINUOUS or not value.dtype.is_floating)
        if not node.is_pure or node.custom_gradient or node.op == "EnsureShape" or is_edge:
            return None
        index = len(node.inputs) + value.port
        if node.op == "Fill":
            return Passage({0: NOWHERE, 1: NOWHERE, index: layout}, [])
        passage = self._grid.below(value, layout) if node.inputs else None
        if passage is None or node.op != "BroadcastTo":
            return None if passage is None or passage.mixed else passage
        before, after = node.inputs[0].shape or (), value.shape or ()
        axes = [found.places[index].axis - len(after) for _, found in passage.mixed]
        return passage if all(-axis > len(before) or before[axis] == 1 for axis in axes) else None

    def _packs(self, node: Node, passage: Passage) -> bool:
        if self._grid.rows == 1 or passage.mixed or node in self._masking:
            return False
        return self._packs_light(node, passage)

    def _packs_light(self, node: Node, passage: Passage) -> bool:
        values = [*node.inputs, *node.outputs]
        return all(
            self._can_pack(values[at], layout) for at, layout in passage.layouts.items() if layout
        )

    def _can_pack(self, value: Value, layout: Layout) -> bool:
        """The tokens come right after the rows, or the value is the same for every row."""
        tokens, rows = places(layout, TOKEN), places(layout, ROW)
        if len(tokens) != 1 or len(rows) > 1:
            return False
        if not rows:
            return tokens[0].fills_its_axis
        (row,), (token,) = rows, tokens
        others = [n for at, n in enumerate(value.shape or ()) if at not in (row.axis, token.axis)]
        is_next = token.axis == row.axis + 1 and row.fills_its_axis and token.fills_its_axis
        is_stacked = token == analysis.Position(row.axis, self._grid.rows)
        return (is_next or is_stacked) and all(isinstance(size, int) for size in others)

    def _elements(self, value: Value) -> Any:
        sizes = analysis.sizes_in(value)
        return None if sizes is None or any(size is None for size in sizes.flat) else sizes

    def _make(self, want: _Want) -> Operand:
        recipe, (value, form, layout) = self._recipe(want), want
        if recipe is None:
            return value
        if isinstance(recipe, _Want):
            return self._converted(
                self._made[recipe], value, recipe.layout or layout, recipe.form, form
            )
        if not recipe.operands:
            sizes = self._elements(value)
            vector = self.sizes.vector(sizes.ravel().tolist(), value.dtype)
            if isinstance(vector, np.ndarray):
                return op.Const(value=vector.reshape(sizes.shape))
            return vector if sizes.ndim else op.Reshape(vector, np.zeros(0, np.int32))
        node = value.node
        key = node, recipe.form, NOWHERE if self._plan.work.is_heavy(value) else layout
        if key not in self._twins:
            operands: list[Any] = [each and self._made[each] for each in recipe.operands]
            self._twins[key] = self._twin(value, operands, recipe.form, layout)
        return self._twins[key][value.port]

    def _twin(self, value: Value, operands: list[Any], form: Form, layout: Layout) -> Expr:
        node = value.node
        if form is not Form.FULL and node.op in _TOLD_ITS_SHAPE:
            shape = self._shape(value, layout, form)
            if node.op == "Reshape":
                return self.sizes.reshaped(operands[0], shape)
            at = _TOLD_ITS_SHAPE[node.op]
            operands[at] = self.sizes.vector(shape, node.inputs[at].dtype)
        twin = again(node, *operands)
        if node.op == "Mean" and (step := self._plan.steps.get(node)) and step.passage.mixed:
            counts = (self.sizes.scalar(size) for size in (self._width, self._grid.length))
            return op.Mul(twin, op.RealDiv(*(op.Cast(n, DstT=value.dtype) for n in counts)))
        return twin

    def _shape(self, value: Value, layout: Layout, form: Form) -> list[Dim]:
        shape = list(value.shape or ())
        for place in places(layout, ROW) if form is Form.PACKED else ():
            shape[place.axis] = 1
        for axis, outer, inner in places(layout, TOKEN) if form is not Form.FULL else ():
            shape[axis] = self._count if form is Form.PACKED else outer * self._width * inner
        return shape

    def _converted(self, x: Operand, value: Value, layout: Layout, old: Form, new: Form) -> Operand:
        if old is new:
            return x
        tokens, rows = places(layout, TOKEN), places(layout, ROW)
        shape, target = self._shape(value, layout, old), self._shape(value, layout, new)
        if Form.PACKED not in (old, new):
            indices = self._columns if new is Form.CUT else _slots(self._is_column_kept)
            length = self._grid.length if old is Form.FULL else self._width
            split, axes = unfolded(shape, dict.fromkeys(tokens, length))
            x = x if split == shape else self.sizes.reshaped(x, split)
            for axis in axes.values():
                x = op.GatherV2(x, indices, axis)
            return x if split == shape else self.sizes.reshaped(x, target)
        if not rows:
            return op.GatherV2(x, self._token_columns, tokens[0].axis)
        first, last = rows[0].axis, tokens[0].axis
        if first != last:
            x = op.Reshape(x, np.array([*shape[:first], -1, *shape[last + 1 :]], np.int32))
        grouped = first != last
        indices = self._indices(old, grouped) if new is Form.PACKED else self._places(new, grouped)
        return op.GatherV2(x, indices, first)

    @cached_property
    def _is_column_kept(self) -> Expr:
        return op.Any(self._kept, 0)

    @cached_property
    def _columns(self) -> Expr:
        return _where(self._is_column_kept)

    @cached_property
    def _token_columns(self) -> Expr:
        length = op.Cast(self.sizes.scalar(self._grid.length), DstT=tf.int64)
        return op.FloorMod(self._tokens(Form.FULL), length)

    def _flags_in(self, form: Form) -> Expr:
        """For the rows of that form, one after another."""
        kept = self._kept if form is Form.FULL else op.GatherV2(self._kept, self._columns, 1)
        return op.Reshape(kept, [-1])

    def _tokens_in(self, form: Form) -> Expr:
        return _where(self._is_kept(form))

    def _indices_into(self, form: Form, grouped: bool) -> Expr:
        return op.Reshape(self._tokens(form), [1, -1]) if grouped else self._tokens(form)

    def _places_for(self, form: Form, grouped: bool) -> Expr:
        if not grouped:
            return _slots(self._is_kept(form))
        length = self._grid.length if form is Form.FULL else self._width
        return self.sizes.reshaped(self._places(form, False), [self._grid.rows, length])


def _where(flags: Expr) -> Expr:
    return op.Reshape(op.Where(flags), [-1])


def _slots(flags: Expr) -> Expr:
    """For each position, where it or the last kept one before it is among those kept."""
    return op.Maximum(op.Sub(op.Cumsum(op.Cast(flags, DstT=tf.int32), 0), 1), 0)
