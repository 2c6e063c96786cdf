"""Reduce a "safe" sparse lookup to one op, by taking out each precaution that it does not need.

It reshapes the sparse tensor, prunes negative ids, gives each empty row an id, looks up each id
once, combines the rows, and then puts zeros in those that were empty.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfgraft_api import (
    Decline,
    Graph,
    GrapplerItem,
    Node,
    Replacement,
    Transaction,
    Value,
    again,
    bottom_up,
    op,
    ops,
)
from tfgraft_passes.constants import is_scalar
from tfgraft_passes.features import ids, parsing, partitions
from tfgraft_passes.features.layouts import (
    ID_TYPES,
    PARSERS,
    Layout,
    filter_of,
    indices_behind,
    is_row_lookup,
    is_true,
    row_count,
    rows_of,
    sizes_of,
)
from tfgraft_passes.features.sweep import Facts, stop_waiting_for, sweep

_SIGNS_OF_FEATURES = frozenset(
    {"DenseBincount", "ParallelDynamicStitch", "SparseFillEmptyRows", "SparseToDense"}
).union(
    PARSERS, ops.HASH_BUCKETS, ops.TABLE_FINDS, ops.SEGMENT_LOOKUPS, ops.COUNTED_SEGMENT_LOOKUPS
)
_KEEPING_ZERO = ("DivNoNan", "Sqrt")


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if _SIGNS_OF_FEATURES.isdisjoint(graph.op_types):
        return
    steps = (
        (PARSERS, parsing.drop_unread_features),
        (["SparseReshape"], _drop_idle_reshape),
        (ops.GATHERS, _drop_idle_filter),
        (ops.GATHERS, _free_lookup),
        (["StridedSlice"], _share_batch_size),
        (["GatherNd"], _take_all_elements),
        (ops.GATHERS | ops.SEGMENT_LOOKUPS | ops.COUNTED_SEGMENT_LOOKUPS, _skip_unique),
        (ops.SELECTS, _leave_rows_empty),
        (ops.COUNTED_SEGMENT_LOOKUPS, _look_up_single_ids),
    )
    sweep(item, (*steps, *ids.STEPS, *partitions.STEPS))


def _drop_idle_reshape(node: Node, edit: Transaction, facts: Facts) -> None:
    indices, shape, _ = node.inputs
    if (sizes := sizes_of(shape)) is None or sizes != sizes_of(node.outputs[1]):
        raise Decline("the shape may change")
    edit.replace(node, (indices, shape))


def _share_batch_size(node: Node, edit: Transaction, facts: Facts) -> None:
    """Each parsed feature has a dense shape of its own, which starts with the same size."""
    size = node.output
    sizes = sizes_of(size) if node.inputs[0].op in PARSERS and size.rank == 0 else None
    if not (spelling := sizes and facts.sizes.scalar(sizes[0], size, size.dtype)):
        raise Decline("it is not the number of examples")
    edit.replace(node, spelling.expression)


def _drop_idle_filter(node: Node, edit: Transaction, facts: Facts) -> None:
    x, flags = node.inputs[0], filter_of(node.output)
    if flags is None or not is_true(flags, facts):
        raise Decline("it is no filter that is sure to keep every entry")
    layout = Layout.of(x, facts)
    if not flags.shape or flags.shape[0] != (layout.count if layout else x.shape and x.shape[0]):
        raise Decline("there may be more entries than flags")
    edit.replace(node, x)


def _free_lookup(node: Node, edit: Transaction, facts: Facts) -> None:
    """A function waits for each lookup in what was a variable, which keeps it from being merged."""
    is_only_ordered = {each.op for each in node.control_outputs} == {"NoOp"}
    if not is_only_ordered or node.inputs[0].constant is None or not node.output.uses:
        raise Decline("it is no lookup in a constant that a function waits for")
    stop_waiting_for(node, edit, facts.anchors)


def _take_all_elements(node: Node, edit: Transaction, facts: Facts) -> None:
    x, places = node.inputs
    is_all = places.op == "Where" and is_true(places.inputs[0], facts)
    if not is_all or not x.shape or x.shape != places.inputs[0].shape:
        raise Decline("it is not sure to take every element")
    edit.replace(node, op.Reshape(x, [-1]))


def _skip_unique(node: Node, edit: Transaction, facts: Facts) -> None:
    rows, places, *rest = node.inputs
    is_lookup = is_row_lookup(rows) and (node.op not in ops.GATHERS or is_row_lookup(node.output))
    if not is_lookup or places.op != "Unique" or [rows.inputs[1], places] != [*places.node.outputs]:
        raise Decline("it does not read rows that were looked up once for each id")
    if places.inputs[0].dtype.name not in ID_TYPES:
        raise Decline("the ids are of a type that not every lookup takes")
    edit.replace(node, op[node.op](rows.inputs[0], places.inputs[0], *rest))


def _leave_rows_empty(node: Node, edit: Transaction, facts: Facts) -> None:
    is_empty, zeros, combined = node.inputs
    fill = _fill_behind(is_empty)
    is_zero = zeros.op == "ZerosLike" and zeros.inputs[0] is combined
    if fill is None or not (is_zero or is_scalar(zeros.constant, 0)):
        raise Decline("it does not put zeros in the rows that were filled")
    if not (shape := combined.shape) or len(shape) != 2:
        raise Decline("the rows are not vectors")
    if node.op == "SelectV2" and (is_empty.shape or ())[1:] not in ((1,), shape[1:]):
        raise Decline("the flags may not be one for each row")
    if Layout.of(fill.inputs[0], facts) is None:
        raise Decline("the entries may be out of order, which filling the rows puts right")
    unfilled = _Unfilled(fill, facts)
    edit.replace(node, unfilled.rows(combined), absorbed=unfilled.absorbed)


def _fill_behind(flags: Value) -> Node | None:
    """The node whose flag for each empty row this is, as a vector or repeated along the row."""
    if flags.op == "Tile" and (sizes_of(flags.inputs[1]) or [0])[0] == 1:
        flags = flags.inputs[0]
    if flags.op in ops.RESHAPES and flags.shape and flags.shape[1:] == (1,):
        flags = flags.inputs[0]
    return flags.node if flags.op == "SparseFillEmptyRows" and flags.port == 2 else None


class _Unfilled:
    """Writes what is computed from a filled sparse tensor for the one with its empty rows."""

    def __init__(self, fill: Node, facts: Facts) -> None:
        self._indices, _, self._shape, _ = fill.inputs
        self._count = row_count(self._indices, self._shape, facts)
        self._row_of_entry = rows_of(self._indices)
        self._rows: dict[Value, Replacement] = {}
        self._entries: dict[Value, Replacement] = {}

    @property
    def absorbed(self) -> list[Node]:
        return [value.node for value in (*self._rows, *self._entries)]

    def rows(self, value: Value) -> Replacement:
        """The same in the rows that have an entry, and zero in the others."""
        return bottom_up(
            value, lambda v: v.inputs if v.op in _KEEPING_ZERO else (), self._row, self._rows
        )

    def _row(self, value: Value) -> Replacement:
        if value.op in _KEEPING_ZERO and all(each.rank == 2 for each in value.inputs):
            return again(value.node, *(self._rows[each] for each in value.inputs))
        is_combined = value.op in ops.SEGMENT_LOOKUPS or value.op == "SegmentSum"
        if not is_combined or not self._is_filled(indices_behind(value.inputs[-1]), port=0):
            raise Decline(f'"{value.name}" is not known to give zeros for an empty row')
        *table, entries, old_rows = value.inputs
        rows = self._row_of_entry
        rows = op.Cast(rows, DstT="int32") if table and old_rows.dtype == "int32" else rows
        new = bottom_up(entries, _entry_operands, self._entry, self._entries)
        op_type = f"{value.op}WithNumSegments" if table else "UnsortedSegmentSum"
        return op[op_type](*table, new, rows, self._count)

    def _entry(self, value: Value) -> Replacement:
        if self._is_filled(value, port=1):
            return value.inputs[1]
        if not (operands := _entry_operands(value)):
            raise Decline(f'"{value.name}" is not computed entry by entry')
        inputs = [self._entries[each] if each in operands else each for each in value.inputs]
        is_column = value.op in ops.RESHAPES
        return op.Reshape(inputs[0], [-1, 1]) if is_column else again(value.node, *inputs)

    def _is_filled(self, value: Value | None, port: int) -> bool:
        if value is None or value.op != "SparseFillEmptyRows" or value.port != port:
            return False
        return value.inputs[0] is self._indices and value.inputs[2] is self._shape


def _entry_operands(value: Value) -> Sequence[Value]:
    """Those that have a row for each entry, if the op keeps the entries apart."""
    if is_row_lookup(value):
        return value.inputs[1:2]
    if value.op in ops.RESHAPES:
        is_column = value.inputs[0].rank == 1 and value.shape and value.shape[1:] == (1,)
        return value.inputs[:1] if is_column else ()
    if value.op not in ops.ELEMENTWISE | ops.BROADCASTING or not value.rank:
        return ()
    operands = [each for each in value.inputs if each.constant is None or each.constant.shape]
    return operands if all(each.rank == value.rank for each in operands) else ()


def _look_up_single_ids(node: Node, edit: Transaction, facts: Facts) -> None:
    table, entries, rows, count = node.inputs
    indices = indices_behind(rows)
    layout = indices and Layout.of(indices, facts)
    if not layout or not layout.is_full or layout.sizes != (layout.count, 1):
        raise Decline("a row may have no id, or several")
    if sizes_of(count) != (layout.count,) or entries.shape != (layout.count,):
        raise Decline("the numbers of rows and of ids may differ")
    edit.replace(node, op.GatherV2(table, entries, 0))
