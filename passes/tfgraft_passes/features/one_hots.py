"""A product with a one-hot is a row of the weights, and with a multi-hot the sum of a few."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import inf

import numpy as np

from tfgraft_api import (
    Array,
    Decline,
    Expr,
    Graph,
    GrapplerItem,
    Node,
    Transaction,
    Value,
    analysis,
    op,
    ops,
)
from tfgraft_passes.constants import is_scalar
from tfgraft_passes.features.layouts import ID_TYPES, Layout, row_count, rows_of, sizes_of
from tfgraft_passes.features.sweep import Facts, sweep
from tfgraft_passes.shortcuts.worth import pays

_LEAST_DEPTH = 16
"""For each id. Looking up a row and adding it costs about as much as multiplying by that many.

A sparse feature's costs twice that. Where many lookups become one, each costs a quarter.
"""
_MANY = 8
_LEAST_COLUMNS = 48
"""Of all the one-hots before a product. Fewer do not repay splitting it from its bias."""
_FLOAT_TYPES = ("float32", "float64")
_COUNTING_TYPES = (*_FLOAT_TYPES, *ID_TYPES)


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if graph.count("OneHot") or graph.count("DenseBincount"):
        sweep(item, [(["MatMul"], _look_up_rows)])


def _look_up_rows(node: Node, edit: Transaction, facts: Facts) -> None:
    x, weights = node.inputs
    is_joined = x.op == "ConcatV2" and sizes_of(x.inputs[-1]) in ((1,), (-1,))
    parts = list(x.inputs[:-1]) if is_joined else [x]
    found = {index: hot for index, part in enumerate(parts) if (hot := _Hot.of(part, facts))}
    if not found:
        raise Decline("it multiplies no one-hots")
    matrix = _checked_weights(node, facts)
    stays_whole = weights.has_other_consumers or facts.storage.costly_twins([weights])
    found = {at: hot for at, hot in found.items() if not stays_whole or hot.needs_no_zeros(facts)}
    alike = Counter(hot.kind for hot in found.values())
    hots = {at: hot for at, hot in found.items() if hot.pays_among(alike[hot.kind])}
    if not hots or not pays(sum(hot.depth for hot in hots.values()), _LEAST_COLUMNS):
        raise Decline("the one-hots that can be looked up are not wide enough")
    rows = _rows_of_each(parts, len(matrix))
    rest = [at for at in range(len(parts)) if at not in hots]
    rest_rows = np.array([row for at in rest for row in rows[at]], np.int32)
    rest_weights: Array | Expr = matrix[rest_rows]
    if not stays_whole:
        terms = [hot.in_block(matrix[rows[at]], facts) for at, hot in hots.items()]
    elif node.attrs["transpose_b"] or not facts.storage.is_negligible(matrix[rest_rows].nbytes):
        raise Decline("the weights are needed elsewhere, and too many would be stored twice")
    else:
        terms = [hot.in_whole(weights, rows[at].start, facts) for at, hot in hots.items()]
        rest_weights = op.GatherV2(weights, rest_rows, 0)
    if rest:
        dense = op.ConcatV2([parts[at] for at in rest], 1) if rest[1:] else parts[rest[0]]
        terms.append(op.MatMul(dense, rest_weights))
    absorbed = [x.node] if is_joined else []
    edit.replace(node, op.AddN(terms) if terms[1:] else terms[0], absorbed=absorbed)


def _checked_weights(product: Node, facts: Facts) -> Array:
    x, weights = product.inputs
    if x.has_other_consumers or product.attrs["transpose_a"]:
        raise Decline("the one-hots are transposed, or are needed elsewhere")
    if weights.constant is None or weights.rank != 2 or x.dtype.name not in _FLOAT_TYPES:
        raise Decline("the weights are no constant of full precision")
    if not facts.ranges.of(weights).is_finite:
        raise Decline("a weight is not finite, so even a zero times it counts")
    if analysis.has_chosen_weights(product.output) and analysis.feeds_an_edge(product.output):
        raise Decline("its sums may be exact, and something depends on their last bit")
    return weights.array.T if product.attrs["transpose_b"] else weights.array


def _rows_of_each(parts: list[Value], total: int) -> list[range]:
    widths = [width for part in parts if (width := _width(part))]
    if len(widths) < len(parts) or sum(widths) != total:
        raise Decline("the width of a part is not known")
    return [range(*ends) for ends in pairwise(accumulate(widths, initial=0))]


def _width(matrix: Value) -> int | None:
    shape = matrix.shape
    return shape[1] if shape and len(shape) == 2 and isinstance(shape[1], int) else None


@dataclass(frozen=True)
class _Hot:
    """A matrix that counts each row's ids. One outside the depth is not counted."""

    ids: Value
    depth: int
    per_row: int = 1
    sparse: tuple[Value, Value] | None = None
    """The indices and the dense shape, if the ids are a sparse tensor's values."""

    @classmethod
    def of(cls, part: Value, facts: Facts) -> _Hot | None:
        source = part
        while source.op in ops.RESHAPES or source.op == "Cast":
            if source.dtype.name not in _COUNTING_TYPES:
                return None
            source = source.inputs[0]
        hot = _counted(source, facts)
        if hot is None or hot.ids.dtype.name not in ID_TYPES or _width(part) != hot.depth:
            return None
        return hot if hot.depth else None

    @property
    def kind(self) -> tuple[bool, int]:
        return self.sparse is not None, self.per_row

    def pays_among(self, alike: int) -> bool:
        share = 1 / 4 if alike >= _MANY and self.per_row == 1 else 1
        return pays(self.depth, _LEAST_DEPTH * share * (2 if self.sparse else self.per_row))

    def needs_no_zeros(self, facts: Facts) -> bool:
        """A sparse tensor can lose its negative ids instead."""
        return facts.ranges.of(self.ids).is_within(-inf if self.sparse else 0, self.depth - 1)

    def in_block(self, weights: Array, facts: Facts) -> Expr:
        """An id that may be outside finds a row of zeros, before or after its own weights."""
        found, ids = facts.ranges.of(self.ids), self._flat_ids(facts)
        below, above = int(found.low < 0), int(found.high >= self.depth)
        ids = op.Maximum(ids, -1) if found.low < -1 else ids
        ids = op.Minimum(ids, self.depth) if found.high > self.depth else ids
        table = np.pad(weights, [(below, above), (0, 0)])
        return self._sum(table, op.AddV2(ids, 1) if below else ids, None, facts)

    def in_whole(self, weights: Value, start: int, facts: Facts) -> Expr:
        ids, kept = self._flat_ids(facts), None
        if facts.ranges.of(self.ids).low < 0:
            kept = op.Reshape(op.Where(op.GreaterEqual(ids, 0)), [-1])
            ids = op.GatherV2(ids, kept, 0)
        return self._sum(weights, op.AddV2(ids, start), kept, facts)

    def _flat_ids(self, facts: Facts) -> Value | Expr:
        if self.per_row > 1:
            return self.ids
        source = _plainest(self.ids, facts)
        return source if source.rank == 1 else op.Reshape(source, [-1])

    def _sum(
        self, table: Array | Value, ids: Value | Expr, kept: Expr | None, facts: Facts
    ) -> Expr:
        if not self.sparse:
            picked = op.GatherV2(table, ids, 0)
            return picked if self.per_row == 1 else op.Sum(picked, 1)
        indices, shape = self.sparse
        rows = rows_of(op.GatherV2(indices, kept, 0) if kept else indices)
        if not facts.item.may_introduce("SparseSegmentSumWithNumSegments", Tsegmentids="int64"):
            rows = op.Cast(rows, DstT="int32")
        count = row_count(indices, shape, facts)
        return op.SparseSegmentSumWithNumSegments(table, ids, rows, count)


def _plainest(ids: Value, facts: Facts) -> Value:
    """The same numbers, before any reshapes and casts."""
    while ids.op in ops.RESHAPES or ids.op == "Cast":
        source = ids.inputs[0]
        if source.dtype.name not in ID_TYPES or facts.ranges.of(source) != facts.ranges.of(ids):
            break
        ids = source
    return ids


def _counted(value: Value, facts: Facts) -> _Hot | None:
    if value.op == "DenseBincount":
        ids, depth, weights = value.inputs
        is_plain = weights.constant is not None and not weights.constant.size
        if not is_plain or depth.constant is None or not (count := _width(ids)):
            return None
        is_counted = count == 1 or not value.attrs["binary_output"]
        is_valid = facts.ranges.of(ids).is_within(0)  # The kernel refuses a negative id.
        return _Hot(ids, int(depth.array), count) if is_counted and is_valid else None
    if value.op not in ("Max", "Sum"):
        return _one_hot(value)
    hot = _one_hot(value.inputs[0])
    if not hot or hot.ids.rank != 2 or sizes_of(value.inputs[1]) not in ((1,), (-2,)):
        return None
    count = _width(hot.ids)
    if (value.op == "Max" and count != 1) or value.dtype.name not in _COUNTING_TYPES:
        return None
    return _from_sparse(hot, facts) or (_Hot(hot.ids, hot.depth, count) if count else None)


def _one_hot(value: Value) -> _Hot | None:
    if value.op != "OneHot":
        return None
    ids, depth, on, off = value.inputs
    is_plain = is_scalar(on.constant, 1) and is_scalar(off.constant, 0)
    if not is_plain or depth.constant is None or value.attrs["axis"] not in (-1, ids.rank):
        return None
    return _Hot(ids, int(depth.array))


def _from_sparse(padded: _Hot, facts: Facts) -> _Hot | None:
    if padded.ids.op != "SparseToDense":
        return None
    indices, shape, ids, padding = padded.ids.inputs
    layout, is_uncounted = Layout.of(indices, facts), facts.ranges.of(padding).is_within(high=-1)
    if not layout or layout.sizes != sizes_of(shape) or not is_uncounted or ids.rank != 1:
        return None
    return _Hot(ids, padded.depth, sparse=(indices, shape))
