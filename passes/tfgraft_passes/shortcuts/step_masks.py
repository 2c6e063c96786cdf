"""The masks of a recurrent loop: which steps they leave empty, and what such a step does."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np

from tfgraft_api import (
    Expr,
    Replacement,
    Value,
    again,
    bottom_up,
    decline,
    op,
    ops,
    reachable,
)
from tfgraft_passes.recurrent.loops import Loop, Variable, plain
from tfgraft_passes.recurrent.timeline import Read, read_of

_SELECTS = ("Select", "SelectV2")
_COPIES = (*ops.RESHAPES, "BroadcastTo", "Identity", "Tile")
_SLICE_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_NOT_AHEAD = "its mask cannot be computed ahead of the loop"


class StepMasks:
    """A step is empty if every select that can keep a variable as it is does so, in all rows."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self.when_empty: dict[Value, bool] = {}
        """Each mask in the body, with what all its elements are in an empty step."""
        for variable in loop.variables:
            if (select := plain(variable.next)).op in _SELECTS:
                mask, is_flipped = _mask_behind(select.inputs[0])
                for choice, operand in zip((True, False), select.inputs[1:], strict=True):
                    if plain(operand) is variable.current:
                        self.when_empty.setdefault(mask, choice != is_flipped)

    def check_empty_steps_repeat(self, written: dict[Variable, Value]) -> None:
        """After an empty step, another must leave every variable as it is, and write the same."""
        loop = self._loop
        changing = [each for each in loop.variables if each.current not in loop.counters]
        kept = {each.current for each in changing if self._chosen(each.next) is each.current}
        ends = [written.get(each, each.next) for each in changing]
        for value in reachable(map(self._chosen, ends), self._operands_when_empty):
            if value.op == "_Arg" and value not in kept:
                raise decline("a step whose mask is all false still changes something")
        # A state of one row grows as it meets the others. One step must be enough for that.
        sources = {each.current: _arguments_behind(each.next) for each in changing}
        if any(not sources.get(one, own) <= own for own in sources.values() for one in own):
            raise decline("the states may take several steps to reach their shapes")

    def _chosen(self, value: Value) -> Value:
        """What a value is in an empty step."""
        while (value := plain(value)).op in _SELECTS:
            mask, is_flipped = _mask_behind(value.inputs[0])
            if mask not in self.when_empty:
                break
            _, if_true, if_false = value.inputs
            value = if_true if self.when_empty[mask] != is_flipped else if_false
        return value

    def _operands_when_empty(self, value: Value) -> list[Value]:
        if value.op == "ZerosLike" and all(
            user.op in _SELECTS and value.inputs[0] in user.inputs for user in value.consumers
        ):
            return []  # It has the shape that the select would give anyway.
        return list(map(self._chosen, value.inputs))

    def real_steps(self, steps: Expr | int) -> Expr:
        """A vector that says of each step whether it is not empty."""
        ahead, found = _AllSteps(self._loop, steps), []
        for mask, when_empty in self.when_empty.items():
            flags, rank, is_stacked = ahead.of(mask)
            if not is_stacked or not ahead.reads_the_request:
                raise decline("its mask is the same at every step, or in every request")
            flags = op.LogicalNot(flags) if when_empty else flags
            found.append(op.Any(flags, np.arange(1, rank + 1, dtype=np.int32)))
        return reduce(op.LogicalOr, found)


def _mask_behind(condition: Value) -> tuple[Value, bool]:
    """What the condition only copies, and whether it negates that."""
    is_flipped = False
    while (condition := condition.behind(*_COPIES)).op == "LogicalNot":
        condition, is_flipped = condition.inputs[0], not is_flipped
    return condition, is_flipped


def _arguments_behind(value: Value) -> set[Value]:
    return {each for each in reachable([value], lambda v: v.inputs) if each.op == "_Arg"}


class _Ahead(NamedTuple):
    value: Replacement
    rank: int
    """In one step."""
    is_stacked: bool
    """Whether it has one more axis in front, for the steps."""


class _AllSteps:
    """Computes a value of the body outside the loop, for all steps at once and to the last bit."""

    def __init__(self, loop: Loop, steps: Expr | int) -> None:
        self._loop, self._steps = loop, steps
        self._known: dict[Value, _Ahead] = {}
        self.reads_the_request = False

    def of(self, value: Value) -> _Ahead:
        return bottom_up(value, self._operands, self._compute, self._known)

    def _operands(self, value: Value) -> list[Value]:
        return [] if self._loop.outside(value) or read_of(value, self._loop) else [*value.inputs]

    def _compute(self, value: Value) -> _Ahead:
        loop = self._loop
        if (tensor := loop.constant(value)) is not None:
            return _Ahead(tensor, len(tensor.shape), False)
        if (outside := loop.outside(value)) is not None:
            return _Ahead(outside, self._rank_of(outside), False)
        if loop.is_counter(value):
            return _Ahead(op.Range(0, self._steps, 1), 0, True)
        if read := read_of(value, loop):
            return self._read(read)
        operands = [self._known[each] for each in value.inputs]
        is_exact = not value.dtype.is_floating or value.op in ops.CORRECTLY_ROUNDED
        if value.op in ops.ELEMENTWISE | ops.BROADCASTING and is_exact:
            rank = max(each.rank for each in operands)
            aligned = (_with_rank(each, rank) for each in operands)
            is_stacked = any(each.is_stacked for each in operands)
            return _Ahead(again(value.node, *aligned), rank, is_stacked)
        if not operands or not all(map(loop.constant, value.inputs[1:])):
            raise decline(_NOT_AHEAD)
        return _along_later_axes(value, operands[0], *(each.value.array for each in operands[1:]))

    def _rank_of(self, outside: Value) -> int:
        if outside.rank is None:
            raise decline(_NOT_AHEAD)
        self.reads_the_request |= outside.constant is None
        return outside.rank

    def _read(self, read: Read) -> _Ahead:
        rank = self._rank_of(read.source) - 1
        stack: Value | Expr = read.source
        if read.time_axis:
            stack = op.Transpose(stack, [1, 0, *range(2, rank + 1)])
        sizes = op.Pack(self._steps, *[-1] * rank)
        return _Ahead(op.Slice(stack, [0] * (rank + 1), sizes), rank, True)


def _with_rank(operand: _Ahead, rank: int) -> Replacement:
    value = operand.value
    for _ in range(rank - operand.rank if operand.is_stacked else 0):
        value = op.ExpandDims(value, 1)
    return value


def _along_later_axes(value: Value, x: _Ahead, *constants: np.ndarray) -> _Ahead:
    """An op that is told which axes to work on."""
    node, shift = value.node, int(x.is_stacked)
    if node.op in ("All", "Any", "ExpandDims"):
        (axes,) = constants
        moved = np.where(axes < 0, axes, axes + shift)
        dropped = 0 if node.attrs.get("keep_dims") else axes.size
        rank = x.rank + 1 if node.op == "ExpandDims" else x.rank - dropped
        return _Ahead(again(node, x.value, moved), rank, x.is_stacked)
    if node.op != "StridedSlice" or not x.is_stacked:
        raise decline(_NOT_AHEAD)
    masks = {name: node.attrs[name] << 1 | (name in _SLICE_MASKS[:2]) for name in _SLICE_MASKS}
    bounds = (np.insert(bound, 0, 1) for bound in constants)
    rank = x.rank + masks["new_axis_mask"].bit_count() - masks["shrink_axis_mask"].bit_count()
    return _Ahead(again(node, x.value, *bounds, **masks), rank, True)
