"""Proven ranges: can this value be negative, infinite, or above 5,000?"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from tfgraft_api import ops
from tfgraft_api.analysis.conditions import filter_of, narrowed
from tfgraft_api.analysis.intervals import ANYTHING, Range, any_of_type, is_ordered
from tfgraft_api.analysis.tables import MOST_ENTRIES, Table, Tables
from tfgraft_api.analysis.transfer import (
    COUNTING,
    TRANSFERS,
    Transfer,
    either,
    error_of,
    summed_axes,
)
from tfgraft_api.graph.calls import callees
from tfgraft_api.graph.node import Value
from tfgraft_api.graph.order import bottom_up, reachable
from tfgraft_api.graph.shape import Shape


class Ranges:
    """Proves a `Range` for a value, which holds for every element in every request.

    `Ranges({mask: Range(0, 1)})` starts from what you assume, or test at run time. It remembers
    what it finds, so keep it for a whole pass, unless your edits change values.
    """

    def __init__(self, assuming: Mapping[Value, Range] = MappingProxyType({})) -> None:
        """`assuming` is the caller's promise, such as what a run-time test has established."""
        self._known = {
            v: (r & any_of_type(v.dtype)).stored_as(v.dtype) for v, r in assuming.items()
        }
        self._counted: dict[Value, Value] = {}
        """For each range that rests on a shape, the value that has that shape."""
        self._operands: dict[Value, Sequence[Value]] = {}
        self._tables: Tables | None = None

    def assume(self, value: Value, promised: Range) -> None:
        """One more promise. It narrows what is found from now on."""
        self._known[value] = (self.of(value) & promised).stored_as(value.dtype)

    def of(self, value: Value) -> Range:
        """If the proof needs a size, then a rewrite that follows is guarded, as for `shape`."""
        found = bottom_up(value, lambda each: _rule_for(each)[0], self._compute, self._known)
        anything, graphs = any_of_type(value.dtype), value.node.graph.library.graphs
        if found == anything or any(each.count(op) for each in graphs for op in ops.IN_PLACE):
            return anything
        used = reachable([value], lambda v: self._operands.get(v, ())) if self._counted else ()
        for each in filter(self._counted.__contains__, used):
            _ = self._counted[each].shape  # The read sets the guard.
        return found

    def table(self, handle: Value) -> Table:
        """What a lookup table holds once it is filled: its `values`, `size` and `entries`."""
        self._tables = self._tables or Tables(handle.node.graph.library)
        return self._tables.of(handle)

    def _range(self, value: Value) -> Range:
        return self._known.get(value) or any_of_type(value.dtype)

    def _compute(self, value: Value) -> Range:
        if (tensor := value.constant) is not None:
            return Range.of(tensor)
        if value.op in ops.TABLE_SIZES:
            return Range(0, self.table(value.inputs[0]).size or MOST_ENTRIES)
        operands, transfer = _rule_for(value)
        if transfer is None:
            return any_of_type(value.dtype)
        self._operands[value] = operands
        ranges = self._ranges_for(value, operands)
        counts = [self._count(value)] if value.op in COUNTING else []
        found = transfer(value, *ranges, *counts)
        if limit := self._normalized_limit(value):
            found &= Range(-limit, limit, True)
        return found.stored_as(value.dtype)

    def _ranges_for(self, value: Value, operands: Sequence[Value]) -> list[Range]:
        """Of the operands' elements that can reach the value."""
        if value.op in ops.TABLE_FINDS:
            return [self._range(operands[0]), self.table(value.inputs[0]).values]
        if value.op in ops.SELECTS:
            test, yes, no = operands
            chosen = narrowed(yes, test, True, self._range), narrowed(no, test, False, self._range)
            return [self._range(test), *chosen]
        if filter_of(value):
            x, test = operands
            found = narrowed(x, test, True, self._range)
            if found == self._range(x) or len(test.likely_shape or ()) != 1:
                return [self._range(x)]
            self._counted[value] = test
            return [found]
        return list(map(self._range, operands))

    def _count(self, value: Value) -> int | None:
        """How many elements go into each result of a reduction, a pooling or a product."""
        if value.op in ops.POOLS:
            return None if value.attrs["padding"] == "EXPLICIT" else math.prod(value.attrs["ksize"])
        if value.op in ops.PRODUCTS and (summed := summed_axes(value)):
            source, axes = value.inputs[summed[0]], summed[1]
        elif value.op not in ops.PRODUCTS and value.inputs[1].constant:
            source, axes = value.inputs[0], tuple(value.inputs[1].array.flat)
        else:
            return None
        shape = source.likely_shape
        if shape is None or not all(-len(shape) <= axis < len(shape) for axis in axes):
            return None
        count = Shape(shape[axis] for axis in {axis % len(shape) for axis in axes}).size
        if count is not None:
            self._counted[value] = source
        return count

    def _normalized_limit(self, value: Value) -> float | None:
        """`x / sqrt(mean(x * x) + epsilon)` is at most the root of the count, whatever `x` is."""
        root = {"Mul": "Rsqrt", "RealDiv": "Sqrt"}.get(value.op)
        if root is None or value.dtype.name not in ("float32", "float64"):
            return None
        x, spread = value.inputs
        if value.op == "Mul" and x.op == root:
            x, spread = spread, x
        if spread.op != root or (padded := spread.inputs[0]).op not in ("Add", "AddV2", "Maximum"):
            return None
        if padded.op == "Maximum" and self._known.get(padded, ANYTHING).may_be_nan:
            return None  # It may give epsilon for NaN.
        for total, epsilon in (padded.inputs, padded.inputs[::-1]):
            is_spread = total.op in ("Mean", "Sum") and total.attrs["keep_dims"]
            is_padded = self._known.get(epsilon, ANYTHING).low > 0
            if is_spread and is_padded and _is_square_of(total.inputs[0], x):
                count = self._count(total) if total.op == "Mean" else 1
                return math.sqrt(count) * (1 + error_of(value)) if count else None
        return None


def _rule_for(value: Value) -> tuple[Sequence[Value], Transfer | None]:
    """The values that its range follows from, and how."""
    if not is_ordered(value.dtype) or value.is_ref:
        return (), None
    if value.op == "IdentityN":
        return [value.inputs[value.port]], either
    if value.op in ops.CALLS - ops.LOOPS and (functions := callees(value.node)):
        return [function.results[value.port].inputs[0] for function in functions], either
    if test := filter_of(value):
        return [value.inputs[0], test], TRANSFERS[value.op][1]
    row = TRANSFERS.get(value.op) or TRANSFERS.get(f"{value.op}:{value.port}")
    return (value.inputs[row[0]], row[1]) if row else ((), None)


def _is_square_of(square: Value, x: Value) -> bool:
    """Each may have a node of its own that subtracts the same mean."""

    def terms(value: Value, of: str) -> list[Value]:
        parts = value.inputs if value.op == of else [value]
        return [part.behind("Identity", "StopGradient") for part in parts]

    if square.op == "SquaredDifference":
        return terms(square, square.op) == terms(x, "Sub")
    is_square = square.op in ("Square", "Mul") and square.inputs[0] is square.inputs[-1]
    return is_square and terms(square.inputs[0], "Sub") == terms(x, "Sub")
