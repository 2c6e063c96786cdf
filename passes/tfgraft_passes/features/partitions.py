"""Join the parts of a table that training spread over several servers.

How an id finds its part and its row there is not matched: it is run, for every id.
"""

import numpy as np

from tfgraft_api import (
    Array,
    Decline,
    Node,
    Tensor,
    Transaction,
    Value,
    bottom_up,
    op,
    ops,
    reachable,
)
from tfgraft_passes.constants import is_scalar
from tfgraft_passes.features.layouts import ID_TYPES, is_row_lookup, sizes_of
from tfgraft_passes.features.sweep import Facts

LARGEST_TABLE = 256 << 20
"""In bytes. A joined table is built in memory, and a huge one gains no more than a small one."""
_STITCHES = ("DynamicStitch", "ParallelDynamicStitch")
_ARITHMETIC = ops.BROADCASTING | ops.SELECTS | {"Cast"}


def _join_parts(node: Node, edit: Transaction, facts: Facts) -> None:
    """For all the features that share the table at once, so that no part is left."""
    _, whole = _stitched(node, facts)
    parts = [each.inputs[0] for each in node.inputs[len(node.inputs) // 2 :]]
    lookups = {lookup: None for part in parts for lookup in part.node.consumers}
    stitches = {stitch: None for lookup in lookups for stitch in lookup.consumers}
    is_needed = any(stitch.op not in _STITCHES for stitch in stitches) or any(
        node.is_preserved or not node.consumers for node in (*lookups, *(p.node for p in parts))
    )
    if is_needed or any(map(facts.storage.has_twin, parts)):
        raise Decline("something else needs the parts, so the table would be stored twice")
    if any(map(facts.anchors.is_in_loop, stitches)):
        raise Decline("it is in a v1 loop")
    table = node.graph.add_constant(whole, name=f"{node.name}/table")
    for stitch in stitches:
        ids, same = _stitched(stitch, facts)
        if not np.array_equal(same, whole, equal_nan=whole.dtype.kind == "f"):
            raise Decline("another feature reads the parts in another order")
        edit.replace(stitch, op.GatherV2(table, ids, 0), absorbed=lookups)


def _stitched(node: Node, facts: Facts) -> tuple[Value, Array]:
    """The ids, and the table in which they find the same rows."""
    count = len(node.inputs) // 2
    places, lookups = list(node.inputs[:count]), node.inputs[count:]
    if not all(is_row_lookup(each) and each.inputs[0].constant for each in lookups):
        raise Decline("it does not stitch lookups in constant tables")
    positions, part = _partitioned(places)
    row, same_part = _partitioned([each.inputs[1] for each in lookups])
    if part is not same_part or (ids := _ids_behind(part, row)) is None:
        raise Decline("the part and the row do not follow from the same ids")
    if ids.dtype.name not in ID_TYPES:
        raise Decline("the ids are of a type that cannot be looked up")
    if not _numbers_all(positions, ids):
        raise Decline("the rows may not return to the order of their ids")
    tables = [each.inputs[0].array for each in lookups]
    sizes, found = np.array([len(table) for table in tables]), facts.ranges.of(ids)
    if len({table.shape[1:] for table in tables}) > 1 or not found.is_within(0, sizes.sum() - 1):
        raise Decline("an id may be outside the table")
    if sum(table.nbytes for table in tables) > LARGEST_TABLE:
        raise Decline("the table is too large")
    known = {ids: Tensor.of(np.arange(sizes.sum()), ids.dtype)}
    parts, rows = (_evaluated(each, known, facts) for each in (part, row))
    if ((parts < 0) | (parts >= count)).any() or ((rows < 0) | (rows >= sizes[parts])).any():
        raise Decline("an id may be outside its part")
    return ids, np.concatenate(tables)[(sizes.cumsum() - sizes)[parts] + rows]


def _partitioned(parts: list[Value]) -> list[Value]:
    if parts[0].op != "DynamicPartition" or parts != [*parts[0].node.outputs]:
        raise Decline("its operands are not all the parts of one tensor")
    return list(parts[0].inputs)


def _computed_operands(value: Value) -> list[Value]:
    operands = value.inputs if value.op in _ARITHMETIC else ()
    return [each for each in operands if each.constant is None or each.constant.shape]


def _ids_behind(*results: Value) -> Value | None:
    """The nearest value from which all of them follow, element by element."""

    def is_enough(ids: Value) -> bool:
        above = reachable(results, lambda each: () if each is ids else _computed_operands(each))
        return all(each is ids or _computed_operands(each) for each in above)

    return next(filter(is_enough, reachable(results, _computed_operands)), None)


def _numbers_all(positions: Value, ids: Value) -> bool:
    if positions.op != "Range" or ids.rank != 1:
        return False
    start, count, step = positions.inputs
    is_counting = is_scalar(start.constant, 0) and is_scalar(step.constant, 1)
    return is_counting and sizes_of(count) == ids.shape


def _evaluated(value: Value, known: dict[Value, Tensor], facts: Facts) -> Array:
    def compute(each: Value) -> Tensor:
        operands = [operand.constant or known[operand] for operand in each.inputs]
        if not (results := facts.item.evaluate(each.node, operands, LARGEST_TABLE)):
            raise Decline(f'"{each.name}" cannot be run here')
        return results[0]

    return bottom_up(value, _computed_operands, compute, known).array


STEPS = ((_STITCHES, _join_parts),)
