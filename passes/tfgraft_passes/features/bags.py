"""Look up the ids of many features at once, in their tables put end to end."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

import numpy as np

from tfgraft_api import Array, Decline, Expr, Node, Transaction, Value, again, op, ops
from tfgraft_passes.constants import is_scalar
from tfgraft_passes.features.layouts import (
    ID_TYPES,
    Layout,
    filter_of,
    indices_behind,
    is_row_lookup,
    rows_of,
    sizes_of,
)
from tfgraft_passes.features.partitions import LARGEST_TABLE
from tfgraft_passes.features.sweep import Facts
from tfgraft_passes.shortcuts.worth import pays

_OPS_OF_STACKED_BAGS = 21
_OPS_OF_SUMMED_BAGS = 17
_OPS_OF_MERGED_TERMS = 8
_OPS_OF_A_PRUNE = 5
_ELEMENTS_PER_OP = 32
"""Writing a row of that many and adding it again takes a batch about as long as an op takes."""
_LARGE_TABLE = 32 << 10
"""In bytes. About where a SavedModel reads a table from its checkpoint, which takes two ops."""
_SPAN = 1 << 40
"""More than the entries of any feature."""


@dataclass(frozen=True)
class _Lookup:
    result: Value
    ids: Value

    @property
    def table(self) -> Value:
        return self.result.inputs[0]

    @property
    def op_count(self) -> int:
        """Those that merging saves. The op that computes the ids can often be merged next."""
        is_large = self.table.array.nbytes > _LARGE_TABLE and not self.table.has_other_consumers
        is_own = len(self.ids.node.outputs) == 1 and not self.ids.has_other_consumers
        return 1 + 2 * is_large + (is_own and self.ids.node.is_pure)


@dataclass(frozen=True)
class _Bag(_Lookup):
    """For each row of a sparse tensor, the sum or mean of the table's rows at its ids."""

    indices: Value
    prunes: bool
    """Whether it skips negative ids. Otherwise there are none."""

    @classmethod
    def of(cls, result: Value, facts: Facts) -> _Bag | None:
        if result.op not in ops.COUNTED_SEGMENT_LOOKUPS or not _is_own_lookup(result):
            return None
        _, ids, rows, count = result.inputs
        indices = indices_behind(rows)
        if indices is None or count.dtype != "int32":
            return None
        if prunes := _is_pruned(ids) and filter_of(indices) is filter_of(ids):
            ids, indices = ids.inputs[0], indices.inputs[0]
        layout = Layout.of(indices, facts)
        if not layout or len(layout.sizes) != 2 or sizes_of(count) != layout.sizes[:1]:
            return None
        is_valid = prunes or facts.ranges.of(ids).is_within(0)
        return (
            cls(result, ids, indices, prunes) if is_valid and ids.shape == (layout.count,) else None
        )

    @property
    def kind(self) -> Hashable:
        types = tuple(each.dtype for each in self.result.inputs)
        return self.result.op, self.table.array.shape[1:], types

    @property
    def op_count(self) -> int:
        has_own_rows = not self.result.inputs[2].has_other_consumers
        return super().op_count + has_own_rows + _OPS_OF_A_PRUNE * self.prunes


_L = TypeVar("_L", bound=_Lookup)


def _is_own_lookup(result: Value) -> bool:
    table = result.inputs[0].constant
    is_alone = len(result.uses) == 1 and not result.node.is_preserved
    is_precise = result.dtype.name in ("float32", "float64")
    return is_alone and is_precise and table is not None and bool(table.shape and table.size)


def _is_pruned(ids: Value) -> bool:
    test = filter_of(ids)
    if test is None or test.op != "GreaterEqual":
        return False
    return test.inputs[0] is ids.inputs[0] and is_scalar(test.inputs[1].constant, 0)


def owners(lengths: Expr, count: int) -> Expr:
    """For entries put end to end, the number of the feature of each. `lengths` is int64."""
    starts = np.arange(count, dtype=np.int64) * _SPAN
    return op.FloorDiv(op.RaggedRange(starts, op.AddV2(lengths, starts), 1)[1], _SPAN)


def merge_bags(node: Node, edit: Transaction, facts: Facts) -> None:
    """Bags that are joined or added get their rows from one op."""
    merged: dict[Value, Expr] = {}
    for alike in _bags_among(node, facts):
        if bags := _worth_merging(alike, _OPS_OF_STACKED_BAGS, facts):
            merged.update(zip((bag.result for bag in bags), _stacked(bags, facts), strict=True))
    if not merged:
        raise Decline("too few of its operands are sparse lookups of one kind")
    operands = [merged.get(each, each) for each in node.inputs]
    arguments = (operands[:-1], operands[-1]) if node.op == "ConcatV2" else (operands,)
    edit.replace(node, again(node, *arguments), absorbed=[each.node for each in merged])


def merge_sums(node: Node, edit: Transaction, facts: Facts) -> None:
    """A sum of sums is one sum, of all features' entries in the order of their rows."""
    for alike in _bags_among(node, facts):
        counts = {sizes_of(bag.result.inputs[3]) for bag in alike}
        if alike[0].result.op != "SparseSegmentSumWithNumSegments" or len(counts) > 1:
            continue
        traffic = len(alike) * alike[0].table.array[0].size / _ELEMENTS_PER_OP
        joined = _worth_merging(_joined_before(alike), 0, facts)
        if bags := joined or _worth_merging(alike, _OPS_OF_SUMMED_BAGS - traffic, facts):
            return _replace_terms(node, edit, bags, _summed(bags, facts))
    raise Decline("too few of its terms are sums of sparse lookups")


def _bags_among(node: Node, facts: Facts) -> list[list[_Bag]]:
    alike: dict[Hashable, list[_Bag]] = {}
    for part in node.inputs:
        if bag := _Bag.of(part, facts):
            alike.setdefault(bag.kind, []).append(bag)
    return list(alike.values())


def _joined_before(bags: list[_Bag]) -> list[_Bag]:
    """Those whose entries are put end to end already, as for a model's other half."""
    by_indices = {bag.indices: bag for bag in bags}
    joins = (user for bag in bags for user in bag.indices.consumers if user.op == "ConcatV2")
    parts = (dict.fromkeys(join.inputs[:-1]) for join in joins)
    found = next((each for each in parts if each.keys() <= by_indices.keys()), ())
    return [by_indices[indices] for indices in found]


def _worth_merging(lookups: list[_L], overhead: float, facts: Facts) -> list[_L]:
    if len({each.table for each in lookups}) > 1:
        lookups = _with_tables_to_join(lookups, facts)
    is_worthwhile = len(lookups) > 1 and pays(sum(each.op_count for each in lookups), overhead)
    # Ids that are made alike come together.
    return sorted(lookups, key=lambda each: each.ids.op) if is_worthwhile else []


def _with_tables_to_join(lookups: list[_L], facts: Facts) -> list[_L]:
    """A table that something else needs stays apart, so that it is stored once."""
    nodes, sizes = {each.result.node for each in lookups}, {}
    for table in (each.table for each in lookups):
        if nodes.issuperset(table.node.consumers) and not table.node.is_preserved:
            sizes[table] = table.array.nbytes
    for twin in facts.storage.costly_twins(sizes):
        del sizes[twin]
    fits = sum(sizes.values()) <= LARGEST_TABLE
    return [each for each in lookups if each.table in sizes and fits]


def _joined_tables(lookups: Sequence[_Lookup]) -> tuple[Array | Value, list[int]]:
    """The one table, and the row at which each lookup's own begins."""
    tables = list(dict.fromkeys(each.table for each in lookups))
    sizes = np.array([len(table.array) for table in tables])
    starts = dict(zip(tables, (sizes.cumsum() - sizes).tolist(), strict=True))
    joined = np.concatenate([table.array for table in tables]) if tables[1:] else tables[0]
    return joined, [starts[each.table] for each in lookups]


class _Entries:
    """The entries of several bags end to end, with ids for the one table."""

    def __init__(self, bags: list[_Bag], facts: Facts) -> None:
        self._bags, count = bags, len(bags)
        self.table, starts = _joined_tables(bags)
        shapes = op.ShapeN([bag.indices for bag in bags], out_type="int64").outputs(count)
        lengths = op.StridedSlice(op.ConcatV2(list(shapes), 0), [0], [2 * count], [2])
        self.owner = owners(lengths, count)
        self.rows = rows_of(op.ConcatV2([bag.indices for bag in bags], 0))
        self._own_ids = op.ConcatV2([bag.ids for bag in bags], 0)
        self._ids = (
            op.AddV2(self._own_ids, self._of_owner(starts)) if any(starts) else self._own_ids
        )
        if any(facts.ranges.of(bag.ids).high >= len(bag.table.array) for bag in bags):
            is_inside = op.Less(self._own_ids, self._of_owner([len(b.table.array) for b in bags]))
            self._ids = op.SelectV2(is_inside, self._ids, -1)  # It stays an error.

    def pruned(self, rows: Expr) -> tuple[Expr, Expr]:
        """The ids and those rows, in the types that the bags had."""
        if self._bags[0].result.inputs[2].dtype == "int32":
            rows = op.Cast(rows, DstT="int32")
        if not any(bag.prunes for bag in self._bags):
            return self._ids, rows
        kept = op.Reshape(op.Where(op.GreaterEqual(self._own_ids, 0)), [-1])
        return op.GatherV2(self._ids, kept, 0), op.GatherV2(rows, kept, 0)

    def _of_owner(self, numbers: list[int]) -> Expr:
        dtype = self._bags[0].ids.dtype.as_numpy_dtype
        return op.GatherV2(np.array(numbers, dtype), self.owner, 0)


def _stacked(bags: list[_Bag], facts: Facts) -> tuple[Expr, ...]:
    """Each feature's rows follow those of the one before, so that all stay in order."""
    entries, heights = _Entries(bags, facts), op.Pack([bag.result.inputs[3] for bag in bags])
    tops = op.Cast(op.Cumsum(heights, 0, exclusive=True), DstT="int64")
    ids, rows = entries.pruned(op.AddV2(entries.rows, op.GatherV2(tops, entries.owner, 0)))
    combined = op[bags[0].result.op](entries.table, ids, rows, op.Sum(heights, 0))
    if len({bag.result.inputs[3] for bag in bags}) == 1:
        return op.Split(0, combined, num_split=len(bags)).outputs(len(bags))
    return op.SplitV(combined, heights, 0, num_split=len(bags)).outputs(len(bags))


def _summed(bags: list[_Bag], facts: Facts) -> Expr:
    """Sorting costs less than it saves: the kernel adds eight rows in the time of one."""
    entries = _Entries(bags, facts)
    ids, rows = entries.pruned(entries.rows)
    falling = op.TopKV2(op.Neg(rows), op.Size(rows))
    ids, count = op.GatherV2(ids, falling[1], 0), bags[0].result.inputs[3]
    return op.SparseSegmentSumWithNumSegments(entries.table, ids, op.Neg(falling), count)


def _replace_terms(node: Node, edit: Transaction, terms: Sequence[_Lookup], total: Expr) -> None:
    merged = dict.fromkeys(term.result for term in terms)
    rest = [each for each in node.inputs if each not in merged]
    absorbed = [each.node for each in merged]
    edit.replace(node, op.AddN([total, *rest]) if rest else total, absorbed=absorbed)


def merge_terms(node: Node, edit: Transaction, facts: Facts) -> None:
    """A sum of one row from each of several tables, as in a linear model."""
    found = [_Lookup(each, each.inputs[1]) for each in node.inputs if _is_term(each, facts)]
    is_alike = len({each.table.array.shape[1:] for each in found}) == 1
    if not is_alike or not (terms := _worth_merging(found, _OPS_OF_MERGED_TERMS, facts)):
        raise Decline("too few of its terms are lookups of one id that is sure to be in range")
    terms.sort(key=lambda term: term.ids.dtype.name)
    table, starts = _joined_tables(terms)
    packs = [
        op.Pack([term.ids for term in run], axis=1)
        for _, run in groupby(terms, lambda term: term.ids.dtype)
    ]
    own = op.ConcatV2([op.Cast(packs[0], DstT="int64"), packs[1]], 1) if packs[1:] else packs[0]
    ids = op.Reshape(op.AddV2(own, starts) if any(starts) else own, [-1])
    total = op.SparseSegmentSum(table, ids, op.FloorDiv(op.Range(0, op.Size(ids), 1), len(terms)))
    _replace_terms(node, edit, terms, total)


def _is_term(value: Value, facts: Facts) -> bool:
    if not is_row_lookup(value):
        return False
    table, ids = value.inputs[:2]
    if not _is_own_lookup(value) or ids.dtype.name not in ID_TYPES:
        return False
    return facts.ranges.of(ids).is_within(0, len(table.array) - 1) and ids.rank == 1
