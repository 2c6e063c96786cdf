"""The ops that repeat rows, grouped by how often they do."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from tfgraft_api import Dim, Expr, Graph, Node, Replacement, Value, analysis, op, ops, reachable
from tfgraft_passes.shortcuts.repetition import Repeated, count_or_all, first_rows, size_of

_TARGET = {"BroadcastTo": 1, "Fill": 0, "Tile": 1}
"""The operand that says how many rows, or how many copies."""


@dataclass(frozen=True)
class Copying:
    node: Node
    axis: int
    count: Dim | None
    is_sure: bool
    """If not, it is a broadcast whose operand has either one row or all of them."""


def groups_in(graph: Graph) -> list[list[Copying]]:
    groups: dict[Hashable, list[Copying]] = {}
    for node in graph.find(*_TARGET):
        for each in copyings_of(node):
            groups.setdefault((_origin_of_count(each), each.is_sure), []).append(each)
    return list(map(_independent, groups.values()))


def _origin_of_count(each: Copying) -> Hashable:
    """Equal only if one op's count is to be had wherever the other's is."""
    target, count = each.node.inputs[_TARGET[each.node.op]], _count(each)
    if isinstance(count, int):
        return count
    start = count if isinstance(count, Value) else target
    if each.count is None:
        return start, 0 if start is count else each.axis

    def operands(step: Value) -> Sequence[Value]:
        return () if step.op in ops.SHAPE_QUERIES else step.inputs

    steps = reachable([start], operands)
    return each.count, frozenset(step for step in steps if step.op in ops.SHAPE_QUERIES)


def _independent(group: list[Copying]) -> list[Copying]:
    """Whether they all repeat is asked of all their operands, so none may wait for another."""
    if group[0].is_sure or len(group) == 1:
        return group
    later = analysis.descendants(user for each in group for user in each.node.consumers)
    return [each for each in group if each.node not in later] or group[:1]


def copyings_of(node: Node) -> Iterator[Copying]:
    if node.is_removed or node.op not in _TARGET or not node.is_pure or node.custom_gradient:
        return
    if node.op == "Fill" and not node.output.dtype.is_integer:
        return  # Indices may repeat a row. A state of zeros is soon mixed with something else.
    entries, shape = analysis.sizes_in(node.inputs[_TARGET[node.op]]), node.output.shape
    given = () if node.op == "Fill" else node.inputs[0].shape
    if entries is None or shape is None or given is None or entries.shape != (len(shape),):
        return
    for axis, count in enumerate(entries):
        if isinstance(count, int) and count < 2:
            continue
        if node.op == "Tile":
            if all(isinstance(other, int) for at, other in enumerate(entries) if at != axis):
                yield Copying(node, axis, count, True)
            continue
        own = (*[1] * (len(shape) - len(given)), *given)[axis]
        if count is not None and own != count and (own == 1 or not isinstance(own, int)):
            yield Copying(node, axis, count, own == 1)


def undone(group: list[Copying]) -> tuple[Replacement, dict[Value, Repeated]]:
    """The number of copies, and what each op copies."""
    times = count = _count(group[0])
    rows = 1 if isinstance(count, int) else op.Minimum(count, 1)
    if not group[0].is_sure:
        is_one = reduce(op.LogicalAnd, (op.Equal(_own_size(each), 1) for each in group))
        times, rows = op.SelectV2(is_one, count, 1), op.SelectV2(is_one, rows, count)
    is_none = None if isinstance(count, int) else op.Equal(count, 0)
    found = {}
    for each in group:
        node, axis = each.node, each.axis
        if node.op == "Tile":
            once, run = _tiled_once(each, is_none), (node.inputs[0].shape or ())[axis]
        else:
            once, run = _with_rows(node, axis, rows), 1
        found[node.output] = Repeated.of(node.output, once, axis, run=run)
    return times, found


def _entry(node: Node, axis: int) -> Replacement:
    target = node.inputs[_TARGET[node.op]]
    entries = analysis.sizes_in(target)
    if entries is not None and isinstance(entries[axis], int):
        return entries[axis]
    entry = target.inputs[axis] if target.op == "Pack" else op.GatherV2(target, axis, 0)
    return entry if target.dtype == "int32" else op.Cast(entry, DstT="int32")


def _count(each: Copying) -> Replacement:
    return _entry(each.node, each.axis)


def _own_size(each: Copying) -> Expr:
    x = each.node.inputs[0]
    return size_of(x, each.axis - (each.node.output.rank or 0) + (x.rank or 0))


def _entries(node: Node, axis: int, instead: Replacement) -> list[Replacement]:
    return [instead if at == axis else _entry(node, at) for at in range(node.output.rank or 0)]


def _tiled_once(each: Copying, is_none: Expr | None) -> Value | Expr:
    x: Value | Expr = each.node.inputs[0]
    if is_none is not None:
        x = first_rows(x, each.axis, count_or_all(is_none, 0, each.axis))
    multiples = _entries(each.node, each.axis, 1)
    return x if set(multiples) == {1} else op.Tile(x, multiples)


def _with_rows(node: Node, axis: int, rows: Replacement) -> Expr:
    """A `Fill` or a `BroadcastTo`, with another size along one axis."""
    target = op.Pack(*_entries(node, axis, rows))
    if node.op == "Fill":
        return op.Fill(target, node.inputs[1])
    return op.BroadcastTo(node.inputs[0], target)
