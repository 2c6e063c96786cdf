"""A product with a one-hot is a row of the weights, and with a multi-hot the sum of a few."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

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
from tfgraft_passes.features.layouts import Layout, row_count, rows_of, sizes_of
from tfgraft_passes.features.sweep import Facts, sweep
from tfgraft_passes.shortcuts.worth import pays

_LEAST_DEPTH = 16
"""For each id. Looking up a row and adding it costs about as much as multiplying by that many.

A sparse feature's costs twice that. Where many lookups become one, each costs a quarter.
"""
_MANY = 8
_LEAST_COLUMNS = 48
"""Of all the one-hots before a product. Fewer do not repay splitting it from its bias."""
_ID_TYPES = ("int32", "int64")
_COUNTING_TYPES = ("float32", "float64", *_ID_TYPES)


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if graph.count("OneHot") or graph.count("DenseBincount"):
        sweep(item, [(["MatMul"], _look_up_rows)])


def _look_up_rows(node: Node, edit: Transaction, facts: Facts) -> None:
    x, weights = node.inputs
    is_joined = x.op == "ConcatV2" and sizes_of(x.inputs[-1]) in ((1,), (-1,))
    parts = list(x.inputs[:-1]) if is_joined else [x]
    found = {index: hot for index, part in enumerate(parts) if (hot := _Hot.of(part, facts))}
    alike = Counter(hot.kind for hot in found.values())
    hots = {index: hot for index, hot in found.items() if hot.pays_among(alike[hot.kind])}
    if not hots or not pays(sum(hot.depth for hot in hots.values()), _LEAST_COLUMNS):
        raise Decline("it does not multiply one-hots that are wide enough")
    if x.has_other_consumers or weights.has_other_consumers or node.attrs["transpose_a"]:
        raise Decline("the one-hots are transposed, or they or the weights are needed elsewhere")
    if weights.constant is None or x.dtype.name not in ("float32", "float64"):
        raise Decline("the weights are no constant of full precision")
    if not facts.ranges.of(weights).is_finite:
        raise Decline("a weight is not finite, so even a zero times it counts")
    if analysis.has_chosen_weights(node.output) and analysis.feeds_an_edge(node.output):
        raise Decline("its sums may be exact, and something depends on their last bit")
    blocks = _blocks(weights.array.T if node.attrs["transpose_b"] else weights.array, parts)
    terms = [hot.times(blocks[index], facts) for index, hot in hots.items()]
    if rest := [index for index in range(len(parts)) if index not in hots]:
        dense = op.ConcatV2([parts[i] for i in rest], 1) if len(rest) > 1 else parts[rest[0]]
        terms.append(op.MatMul(dense, np.concatenate([blocks[index] for index in rest])))
    absorbed = [x.node] if is_joined else []
    edit.replace(node, op.AddN(terms) if len(terms) > 1 else terms[0], absorbed=absorbed)


def _blocks(weights: Array, parts: list[Value]) -> list[Array]:
    widths = [width for part in parts if (width := _width(part))]
    if len(widths) < len(parts) or weights.ndim != 2 or sum(widths) != len(weights):
        raise Decline("the width of a part is not known")
    return np.split(weights, np.cumsum(widths)[:-1])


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
        if hot is None or hot.ids.dtype.name not in _ID_TYPES or _width(part) != hot.depth:
            return None
        return hot if hot.depth else None

    @property
    def kind(self) -> tuple[bool, int]:
        return self.sparse is not None, self.per_row

    def pays_among(self, alike: int) -> bool:
        share = 1 / 4 if alike >= _MANY and self.per_row == 1 else 1
        return pays(self.depth, _LEAST_DEPTH * share * (2 if self.sparse else self.per_row))

    def times(self, weights: Array, facts: Facts) -> Expr:
        """An id that may be outside finds a row of zeros, before or after the weights."""
        found = facts.ranges.of(self.ids)
        below, above = int(found.low < 0), int(found.high >= self.depth)
        table = np.pad(weights, [(below, above), (0, 0)])
        source = _plainest(self.ids, facts) if self.per_row == 1 else self.ids
        ids = op.Reshape(source, [-1]) if self.per_row == 1 and source.rank != 1 else source
        ids = op.Maximum(ids, -1) if found.low < -1 else ids
        ids = op.Minimum(ids, self.depth) if found.high > self.depth else ids
        ids = op.AddV2(ids, 1) if below else ids
        if self.sparse:
            rows, count = rows_of(self.sparse[0]), row_count(*self.sparse, facts)
            if not facts.item.may_introduce("SparseSegmentSumWithNumSegments", Tsegmentids="int64"):
                rows = op.Cast(rows, DstT="int32")
            return op.SparseSegmentSumWithNumSegments(table, ids, rows, count)
        picked = op.GatherV2(table, ids, 0)
        return picked if self.per_row == 1 else op.Sum(picked, 1)


def _plainest(ids: Value, facts: Facts) -> Value:
    """The same numbers, before any reshapes and casts."""
    while ids.op in ops.RESHAPES or ids.op == "Cast":
        source = ids.inputs[0]
        if source.dtype.name not in _ID_TYPES or facts.ranges.of(source) != facts.ranges.of(ids):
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
    if (count := _width(hot.ids)) == 1:
        return hot
    if value.op == "Max" or value.dtype.name not in _COUNTING_TYPES:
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
