"""Shapes as they are in an ordinary request, for an edit that tests for one at run time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from tfgraft_api import ops
from tfgraft_api.analysis.axes import axis_map
from tfgraft_api.graph.axes.axis_map import Factor, Role
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import bottom_up
from tfgraft_api.graph.size import Dim, Symbol, factorize

_MEETING = ops.BROADCASTING | ops.BATCHED_PRODUCTS | {"Einsum", "Reshape"}


class UsualSizes:
    """In its `with` block, shapes are those of a request with no empty or broadcast unknown axis.

    So the ids and the mask of a text have one length. That holds only where a run-time test of the
    `sources` says so: leave the block before you edit. Sizes that meet in nothing larger than a
    matrix, such as one user's and many items', stay apart.
    """

    def __init__(self, graph: Graph) -> None:
        self.nonzero: set[Dim] = set()
        """The sizes that a shape was simplified for, by taking them to be more than 0."""
        self._graph = graph
        self._equal: dict[Symbol, Dim] = {}
        self._known: dict[Dim, Dim] = {}
        with self, graph.shapes.unguarded():
            for node in graph:
                if node.op in _MEETING and len(node.output.likely_shape or ()) > 2:
                    self._equate_at(node)

    def __enter__(self) -> UsualSizes:
        self._graph.shapes.view = self._of
        return self

    def __exit__(self, *_: object) -> None:
        self._graph.shapes.view = None

    def sources(self, nodes: Collection[Node]) -> dict[Dim, list[tuple[Value, int]]]:
        """For each usual size, the axes of those nodes' values that are taken to have it."""
        found: dict[Dim, list[tuple[Value, int]]] = defaultdict(list)
        seen: set[Dim] = set()
        for value in (value for node in self._graph if node in nodes for value in node.outputs):
            for axis, size in enumerate(value.likely_shape or ()):
                if isinstance(size, Symbol) and size not in seen:
                    seen.add(size)
                    usual = self._of(size)
                    is_new = usual not in found and factorize([usual])[1].keys() == {usual}
                    if (not size.operands or is_new) and value.shape:  # The read sets the guard.
                        found[usual].append((value, axis))
        return dict(found)

    def _of(self, size: Dim) -> Dim:
        return self._known.get(size) or bottom_up(
            size, self._operands, self._substituted, self._known
        )

    def _operands(self, size: Dim) -> Collection[Dim]:
        if isinstance(size, int):
            return ()
        return [self._equal[size]] if size in self._equal else size.operands

    def _substituted(self, size: Dim) -> Dim:
        if isinstance(size, int):
            return size
        if size in self._equal:
            return self._known[self._equal[size]]
        self.nonzero.update(factorize(self._known[each] for each in size.divisors)[1])
        return size.given(self._known)

    def _equate_at(self, node: Node) -> None:
        if node.op == "Reshape":
            source, target = node.inputs[0].shape, node.output.shape
            if source and target:
                self._equate(source.product, target.product)
            return
        found, sizes = axis_map(node), dict[Factor, Dim]()
        for axes, value in zip(found.operands if found else (), node.inputs, strict=False):
            for axis, size in zip(axes or (), value.shape or (), strict=False):
                if size != 1 and len(axis) == 1 and axis[0].role is not Role.WINDOW:
                    self._equate(self._of(sizes.setdefault(axis[0], size)), self._of(size))

    def _equate(self, one: Dim, other: Dim) -> None:
        """If they differ in a single factor."""
        (number, mine), (its_number, its) = factorize([one]), factorize([other])
        left, right = list((mine - its).elements()), list((its - mine).elements())
        if len(left) < len(right):
            left, right, number, its_number = right, left, its_number, number
        if len(left) != 1 or any(size.operands for size in (*left, *right)) or not number:
            return
        if right and number == its_number:
            older, newer = sorted([*left, *right], key=lambda size: size.serial)
            self._equal[newer] = older
        elif not right and its_number % number == 0 and its_number:
            self._equal[left[0]] = its_number // number
        self._known.clear()
        self.nonzero = set(factorize(map(self._of, list(self.nonzero)))[1])
