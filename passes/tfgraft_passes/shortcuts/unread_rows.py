"""Compute only the rows that are read: move slices and gathers up, ahead of the work."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import reduce
from typing import Any

from tfgraft_api import (
    ROUNDING,
    Dim,
    Expr,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    Shape,
    Transaction,
    Value,
    again,
    analysis,
    decline,
    node_cost,
    op,
    ops,
)
from tfgraft_passes.dtypes import is_common
from tfgraft_passes.shortcuts.padding import skipping
from tfgraft_passes.shortcuts.places import Place, in_operands
from tfgraft_passes.shortcuts.selections import (
    OPS,
    USUAL_LENGTH,
    Operand,
    Selection,
    selections,
    source,
)
from tfgraft_passes.shortcuts.surviving_sizes import SurvivingSizes, packed
from tfgraft_passes.shortcuts.worth import pays

# Work is counted in floating-point operations, of which a core does about 40,000 in a microsecond.
_PER_ELEMENT = 32
"""For writing an element, and reading it again."""
_PER_PICK = 200_000
"""For the few ops that pick from one tensor."""
_LEAST_SAVED = 4_000_000
_LARGEST_SHARE = 0.75
_MOST_COPIES = 8
"""Of the work, one for each selection. Each reads all the weights again."""
_TESTED_SHARE = 0.5
"""Where only the run can tell how many positions are read, the shortcut is taken up to this."""

_MUST_STAY = ops.TRANSPOSED_CONVOLUTIONS | {"BroadcastTo", "EnsureShape"}
"""They are told the size of the result, or check it."""


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    _move_all(graph, item, is_tested=False)


def behind_a_test(state: object, graph: Graph, item: GrapplerItem) -> None:
    """Where only the run can tell how many rows are read. Its branch would hide the padding."""
    _move_all(graph, item, is_tested=True)


def _move_all(graph: Graph, item: GrapplerItem, is_tested: bool) -> None:
    if graph.function and graph.function.sped_up_by == skipping.NAME:
        return  # Its gathers spread few rows over many.
    rewriter = Rewriter(item, ROUNDING)
    for value in dict.fromkeys(map(source, graph.find(*OPS))):
        if value.node.is_removed or value.op == "Shape" or not _may_move(value.node):
            continue
        readers = [user for user, _ in value.uses if user.op != "Shape"]
        if not 0 < len(readers) <= _MOST_COPIES or not all(
            _selects_from(r, value) for r in readers
        ):
            continue
        for axis in range(len(value.likely_shape or ())):
            with rewriter.transaction(*readers) as edit:
                _move_up(readers, axis, edit, item, is_tested)
            if edit.is_committed:
                break


def _selects_from(node: Node, value: Value) -> bool:
    is_plain = node.op in OPS and node.is_pure and not node.custom_gradient
    return is_plain and source(node) is value and node.inputs.count(value) == 1


def _may_move(node: Node) -> bool:
    if node.op not in ops.PURE or node.op in _MUST_STAY or not node.inputs:
        return False
    return node.is_pure and not (node.is_preserved or node.control_outputs or node.custom_gradient)


def _move_up(
    readers: list[Node], axis: int, edit: Transaction, item: GrapplerItem, is_tested: bool
) -> None:
    """Each selection gets its own copy of the work. What it reads a size from must stay."""
    staying, leaving = set[Node](), set[Node]()
    while True:
        read: set[Node] = set()
        sizes = {reader: SurvivingSizes(reader.output, read, leaving) for reader in readers}
        chosen = [each for r in readers for each in _chosen(r, axis, sizes[r], item)]
        if any(each.share is None for each in chosen) != is_tested:
            raise decline(f"the number of rows that are read is {'known' if is_tested else 'open'}")
        if len(chosen) > _MOST_COPIES:
            raise decline("too many parts are read, and each would get its own copy of the work")
        regions = [_Region(each, readers, staying, sizes[each.result.node]) for each in chosen]
        unused = [node for node in regions[0].nodes if all(node in r.nodes for r in regions)]
        _check_that_it_pays(regions, unused)
        results = [region.rebuilt() for region in regions]
        tests = [region.reads_few() for region in regions if region.selection.share is None]
        queries = [u for n in unused for v in n.outputs for u, _ in v.uses if u.op == "Shape"]
        shapes = {
            query: _answer(query, SurvivingSizes(query.output, read, leaving)) for query in queries
        }
        if not (needed := read.intersection(unused)):
            break
        staying |= {node for node in needed if node in leaving or node.op not in ops.BROADCASTING}
        leaving |= {node for node in needed if node.op in ops.BROADCASTING}
    for query, shape in shapes.items():
        edit.replace(query, shape)
    if tests:
        test = reduce(op.LogicalAnd, tests)
        results = list(edit.versioned(test, results, [each.result for each in chosen]))
    replacements = dict(zip((each.result for each in chosen), results, strict=True))
    for part in [value for value in replacements if len(value.node.outputs) > 1]:
        edit.replace(part, replacements.pop(part), absorbed=unused)
    edit.replace_all({v.node: result for v, result in replacements.items()}, absorbed=unused)


def _chosen(reader: Node, axis: int, sizes: SurvivingSizes, item: GrapplerItem) -> list[Selection]:
    chosen = [each for each in selections(reader, sizes.vector) if each.axes[-1] == axis]
    if not chosen:
        raise decline(f'"{reader.name}" is not known to read only a part of axis {axis}')
    if any(each.is_gathered for each in chosen) and item.settings.device != "CPU":
        raise decline("only on a CPU is an index out of range an error")
    if item.is_compiled and not all(isinstance(each.count, int) for each in chosen):
        raise decline("XLA might not know the sizes")
    return chosen


def _check_that_it_pays(regions: list[_Region], unused: Collection[Node]) -> None:
    if sum(region.share for region in regions) > _LARGEST_SHARE:
        raise decline("most of the positions are read")
    saved = sum(map(regions[0].work, unused)) - sum(region.cost for region in regions)
    picks = sum(len(region.rim) for region in regions)
    if saved <= 0 or not pays(saved, _LEAST_SAVED + picks * _PER_PICK):
        raise decline("too little work is done for these positions alone")


class _Region:
    """The nodes that keep a selection's positions apart, and that nothing else needs."""

    def __init__(
        self, selection: Selection, readers: list[Node], staying: set[Node], sizes: SurvivingSizes
    ) -> None:
        self.selection, self._sizes = selection, sizes
        self.share = _TESTED_SHARE if selection.share is None else selection.share
        self.nodes: dict[Node, dict[Value, Place]] = {}
        """Consumers first, each with its results."""
        self._start = source(selection.result.node)
        whole = Shape((self._start.shape or ())[selection.axes.start : selection.axes.stop])
        if whole.product != whole.usual.product:
            raise decline("in an empty tensor, the axis has another size than before")
        self._whole = Place(selection.axes, whole.product)
        self._places = {(node, node.inputs.index(self._start)): self._whole for node in readers}
        self._long = set(list(analysis.factorize(whole[-1:])[1])[-1:])
        pending = [self._start.node]
        for node in pending:
            if node not in self.nodes and node not in staying:
                pending += self._join(node)

    def _join(self, node: Node) -> list[Node]:
        """Add the node if its last reader has joined. Gives the nodes that may follow."""
        if not _may_move(node) or node.placement != self.selection.result.node.placement:
            return []
        count = self.selection.count
        if node.op in ops.REFUSE_EMPTY and not (isinstance(count, int) and count):
            return []
        if node.op in ops.PRODUCTS and _may_be_exact(node.output):
            return []
        results = {}
        for value in node.outputs:
            places = [self._places.get(use) for use in value.uses if use[0].op != "Shape"]
            if not places:
                continue
            if (place := places[0]) is None or place.stretched or len(set(places)) > 1:
                return []
            results[value] = place
        if not results or (operands := in_operands(node, results)) is None:
            return []
        if not all(is_common(node.inputs[index].dtype) for index in operands):
            return []
        self.nodes[node] = results
        for index, place in operands.items():
            self._places[node, index] = place
            if place.fills_one_axis and place.size != self._whole.size and self._long:
                self._long.update(analysis.factorize(Shape([place.size]).usual)[1])
        return [node.inputs[index].node for index in operands]

    @property
    def rim(self) -> list[tuple[Value, Place]]:
        """What comes in from other nodes, and is picked from."""
        inside = ((n.inputs[i], place) for (n, i), place in self._places.items() if n in self.nodes)
        return list(dict.fromkeys(each for each in inside if each[0].node not in self.nodes))

    @property
    def cost(self) -> float:
        """The work that is left after the move."""
        picked = [place.stretched or value.likely_shape for value, place in self.rim]
        numbered = {_own_sizes(value, place) for value, place in self.rim if place.stretched}
        elements = self.share * sum(math.prod(self._assumed(shape)) for shape in picked)
        elements += len(numbered) * math.prod(self._assumed(Shape([self._whole.size])))
        return self.share * sum(map(self.work, self.nodes)) + elements * _PER_ELEMENT

    def work(self, node: Node) -> int:
        flops = node_cost(node, lambda value: self._assumed(value.likely_shape)).flops or 0
        written = sum(math.prod(self._assumed(v.likely_shape)) for v in node.outputs if v.uses)
        return 0 if node.op in ops.VIEWS else flops + written * _PER_ELEMENT

    def _assumed(self, shape: Shape | None) -> list[int]:
        """The selected axis is of the usual length, and any other unknown size is 1."""
        factors = (analysis.factorize([size]) for size in (shape or Shape()).usual)
        return [n * (USUAL_LENGTH if self._long & unknown.keys() else 1) for n, unknown in factors]

    def reads_few(self) -> Expr:
        count, total = self.selection.count, self._sizes.scalar(self._whole.size)
        most = op.FloorDiv(total, round(1 / _TESTED_SHARE))
        return op.LessEqual(count, most)

    def rebuilt(self) -> Operand:
        """The selection's result, from the picked positions alone."""
        made = {each: self._picked(*each) for each in self.rim}
        for node, results in reversed(self.nodes.items()):
            operands: list[Any] = [
                made[value, place] if (place := self._places.get((node, index))) else value
                for index, value in enumerate(node.inputs)
            ]
            if node.op == "Reshape":
                before, after = (v.shape or Shape() for v in (node.inputs[0], node.output))
                is_sure = before.usual.product == after.usual.product
                twin = op.Reshape(operands[0], self._target(after, results[node.output], is_sure))
            else:
                twin = again(node, *operands)
            made |= {(value, place): twin[value.port] for value, place in results.items()}
        return self.selection.finish(made[self._start, self._whole])

    def _picked(self, value: Value, place: Place) -> Expr:
        shape, x = place.stretched or value.shape or Shape(), value
        before = [*shape[: place.axes.start], *([place.outer] if place.outer != 1 else [])]
        after = [*([place.inner] if place.inner != 1 else []), *shape[place.axes.stop :]]
        if place.stretched:  # Only the numbers of its rows are broadcast.
            own = _own_sizes(value, place)
            numbers = op.Reshape(
                op.Range(0, self._sizes.scalar(own.product), 1), self._sizes.vector(own)
            )
            numbers = op.BroadcastTo(
                numbers, self._sizes.vector(shape[place.axes.start : place.axes.stop])
            )
            indices = self._along(op.Reshape(numbers, [-1]), [], place.size, [])
            rows = op.Reshape(x, self._sizes.vector([*before, own.product, *after]))
            picked = op.GatherV2(rows, indices, len(before))
        elif place.fills_one_axis:
            return self._along(x, before, place.size, after)
        else:
            rows = op.Reshape(x, self._sizes.vector([*before, place.size, *after]))
            picked = self._along(rows, before, place.size, after)
        return op.Reshape(picked, self._target(shape, place, is_sure=True))

    def _along(self, x: Operand, before: list[Dim], size: Dim, after: list[Dim]) -> Expr:
        """Pick from the axis between those. If it has another size, that must be 1."""
        whole = self._whole.size
        is_checked = Shape([size]).usual == (whole,) or self._sizes.survives(whole)
        if size != whole and not (self.selection.is_an_end and is_checked):
            x = op.BroadcastTo(x, self._sizes.vector([*before, whole, *after]))
        return self.selection.pick(x, len(before))

    def _target(self, shape: Shape, place: Place, is_sure: bool) -> Any:
        """The shape of the picked positions. It has a -1 only if it `is_sure` to fit."""
        count, last = self.selection.count, place.axes[-1]
        target = [1 if axis in place.axes else size for axis, size in enumerate(shape)]
        target[last] = Shape(
            [place.outer, place.inner, count if isinstance(count, int) else 1]
        ).product
        unknown = {axis for axis, size in enumerate(target) if not isinstance(size, int)}
        unknown |= set() if isinstance(count, int) else {last}
        if len(unknown) <= is_sure and 0 not in target:
            return [-1 if axis in unknown else size for axis, size in enumerate(target)]
        entries = list(map(self._sizes.scalar, target))
        if not isinstance(count, int):
            entries[last] = count if target[last] == 1 else op.Mul(count, entries[last])
        return packed(entries)


def _own_sizes(value: Value, place: Place) -> Shape:
    """Along the axes of a place to which it is stretched."""
    shape = value.shape or Shape()
    padded = [*[1] * (len(place.stretched or ()) - len(shape)), *shape]
    return Shape(padded[place.axes.start : place.axes.stop])


def _may_be_exact(product: Value) -> bool:
    """Fewer rows are summed in another order, which an edge could tell."""
    return analysis.has_chosen_weights(product) and analysis.feeds_an_edge(product)


def _answer(query: Node, sizes: SurvivingSizes) -> Any:
    """What a `Shape` node gives, without the tensor that it asks about."""
    if (shape := query.inputs[0].shape) is None or not query.is_pure:
        raise decline(f'"{query.name}" needs the whole tensor')
    vector, dtype = sizes.vector(shape), query.output.dtype
    return vector if dtype == "int32" else op.Cast(vector, DstT=dtype)
