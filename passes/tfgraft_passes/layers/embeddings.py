"""Look up the embeddings that are joined anyway in one table, with one `GatherV2`."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from tfgraft_api import (
    EXACT,
    Decline,
    Expr,
    GrapplerItem,
    Node,
    Replacement,
    RuleSet,
    Value,
    const,
    decline,
    many,
    op,
    ops,
    rule,
)
from tfgraft_passes.features.partitions import LARGEST_TABLE
from tfgraft_passes.features.storage import Storage
from tfgraft_passes.layers.lookups import Lookup

_OVERHEAD = 10
"""The ops of a merged lookup. Those that it replaces must be more."""


@rule(op.ConcatV2(many("parts"), const("axis")), accuracy=EXACT)
def merge_concatenated_lookups(parts: list[Value], axis: Value, item: GrapplerItem) -> Replacement:
    lookups = _lookups_among(parts)
    if not lookups or axis.array.ndim:
        return decline("it joins no lookups in constant tables that it alone uses")
    along = int(axis.array)
    along += len(next(iter(lookups.values())).sizes) + 1 if along < 0 else 0
    return _join(parts, lookups, along, item)


@rule(op.Pack(many("parts")).named("stack"), accuracy=EXACT)
def merge_stacked_lookups(parts: list[Value], stack: Value, item: GrapplerItem) -> Replacement:
    if stack.attrs["axis"] != 1 or not (lookups := _lookups_among(parts)):
        return decline("it stacks no lookups, or not right after the batch")
    expanded = {
        index: replace(lookup, sizes=(1, *lookup.sizes)) for index, lookup in lookups.items()
    }
    return _join([op.ExpandDims(part, 1) for part in parts], expanded, 1, item)


@rule(
    op.Transpose(op.GatherV2(const("table"), "ids", 0, batch_dims=0).single_use(), const("order")),
    accuracy=EXACT,
)
def transpose_the_ids(table: Value, ids: Value, order: Value) -> Replacement:
    """A recurrent layer wants its steps first. The ids are far fewer than what they look up."""
    axes = order.array.tolist() if order.rank == 1 else []
    rank = len(axes) - (table.rank or 0) + 1
    if not 1 < rank < len(axes) or sorted(axes[:rank]) + axes[rank:] != list(range(len(axes))):
        return decline("it also moves the axes of the table's rows")
    return op.GatherV2(table, op.Transpose(ids, axes[:rank]), 0)


def _lookups_among(parts: Sequence[Value]) -> dict[int, Lookup]:
    return {index: lookup for index, part in enumerate(parts) if (lookup := Lookup.of(part))}


def _join(
    parts: Sequence[Value | Expr], lookups: dict[int, Lookup], axis: int, item: GrapplerItem
) -> Replacement:
    if isinstance(groups := _groups(lookups, axis, item), Decline):
        return groups
    joined = dict(enumerate(parts))
    for group in groups:
        joined = {i: part for i, part in joined.items() if i not in group} | _merge(group, axis)
    ordered = [joined[index] for index in sorted(joined)]
    return ordered[0] if len(ordered) == 1 else op.ConcatV2(ordered, axis)


def _groups(
    lookups: dict[int, Lookup], axis: int, item: GrapplerItem
) -> list[dict[int, Lookup]] | Decline:
    """The lookups that are worth merging with each other."""
    if item.is_compiled:
        return decline("XLA clamps an id that is out of range, which would then find another row")
    if axis < 1:
        return decline("the lookups are joined along the batch")
    alike: dict[Hashable, dict[int, Lookup]] = {}
    for index, lookup in lookups.items():
        if _is_joined_by_id(lookup, axis):
            alike.setdefault(_kind(lookup, axis), {})[index] = lookup
    groups = [group for group in alike.values() if _is_worthwhile(group.values())]
    if not groups:
        return decline("too few of the lookups are alike, or their tables are too large")
    tables = (lookup.source for group in groups for lookup in group.values())
    twins = Storage(item.graph.library).costly_twins(tables, partial(_way_to_join, item))
    own = ({at: each for at, each in group.items() if each.source not in twins} for group in groups)
    groups = [group for group in own if _is_worthwhile(group.values())]
    return groups or decline("another function holds the tables too, so they would be stored twice")


def _way_to_join(item: GrapplerItem, table: Node) -> Hashable:
    """Equal for a table in each of a Keras model's traces, which all get one merged table."""
    steps: list[Hashable] = [item.for_graph(table.graph).is_compiled]
    value = table.output
    while len(value.uses) == 1 and not value.node.is_preserved:
        ((user, index),) = value.uses
        steps.append((user.op, index, len(user.inputs)))
        if user.op not in ops.GATHERS | ops.RESHAPES:
            break
        value = user.output
    return tuple(steps)


def _is_joined_by_id(lookup: Lookup, axis: int) -> bool:
    """Whether joining the ids along the same axis puts their rows in the same order."""
    before = axis - 1
    return len(lookup.sizes) > before and lookup.id_sizes[:before] == lookup.sizes[:before]


def _kind(lookup: Lookup, axis: int) -> Hashable:
    around_axis = lookup.sizes[: axis - 1], lookup.sizes[axis:]
    rank_of_ids, row = len(lookup.id_sizes), lookup.table.shape[1:]
    return lookup.ids.dtype, rank_of_ids, lookup.id_sizes[axis:], lookup.wraps, row, around_axis


def _is_worthwhile(lookups: Collection[Lookup]) -> bool:
    is_small = sum(lookup.table.nbytes for lookup in lookups) <= LARGEST_TABLE
    return is_small and sum(lookup.op_count for lookup in lookups) > _OVERHEAD


def _merge(group: dict[int, Lookup], axis: int) -> dict[int, Value | Expr]:
    """One part for each run of neighbours in the group, by the place of its first."""
    lookups = list(group.values())
    table = np.concatenate([lookup.table.array for lookup in lookups])
    target = [-1, *lookups[0].sizes]
    target[axis] = sum(lookup.sizes[axis - 1] for lookup in lookups)
    merged = op.Reshape(op.GatherV2(table, _merged_ids(lookups, axis), 0), target)
    runs = [
        [index for _, index in run]
        for _, run in groupby(enumerate(group), key=lambda pair: pair[1] - pair[0])
    ]
    if len(runs) == 1:
        return {runs[0][0]: merged}
    widths = [sum(group[index].sizes[axis - 1] for index in run) for run in runs]
    if axis < len(target) - 1:  # In TensorFlow's freezer, SplitV may take any axis for the last.
        starts, before, after = np.cumsum([0, *widths]).tolist(), axis, len(target) - axis - 1
        return {
            run[0]: op.Slice(
                merged, [0] * before + [start] + [0] * after, [-1] * before + [width] + [-1] * after
            )
            for run, start, width in zip(runs, starts, widths, strict=False)
        }
    split = op.SplitV(merged, widths, axis, num_split=len(runs))
    return {run[0]: split[port] for port, run in enumerate(runs)}


def _merged_ids(lookups: list[Lookup], axis: int) -> Expr:
    """Rows of the merged table. An id outside its own table becomes -1, which is an error too."""
    first, parts = lookups[0], [lookup.ids for lookup in lookups]
    if len(first.id_sizes) < axis:
        ids, counts = op.Pack(parts, axis=axis), [1] * len(parts)
    else:
        ids, counts = op.ConcatV2(parts, axis), [lookup.id_sizes[axis - 1] for lookup in lookups]
    own_rows = np.array([lookup.rows for lookup in lookups])
    rows, offsets = (
        np.repeat(numbers, counts).reshape(-1, *[1] * len(first.id_sizes[axis:]))
        for numbers in (own_rows, own_rows.cumsum() - own_rows)
    )
    is_valid = op.LogicalAnd(op.GreaterEqual(ids, -rows if first.wraps else 0), op.Less(ids, rows))
    return op.SelectV2(
        is_valid, op.AddV2(op.FloorMod(ids, rows) if first.wraps else ids, offsets), -1
    )


RULES = RuleSet(merge_concatenated_lookups, merge_stacked_lookups, transpose_the_ids)
