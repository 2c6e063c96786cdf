"""A request is a grid of rows and tokens. This finds those two axes in each tensor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tfgraft_api import Dim, Graph, Node, Value, analysis, ops, reachable

ROW, TOKEN = "row", "token"
Layout: TypeAlias = frozenset[tuple[str, analysis.Position]]
"""Where a tensor has the rows, and the tokens: twice in attention's scores."""
NOWHERE: Layout = frozenset()
_STEPS_TO_A_MASK = 16
MOVING = ops.RESHAPES | {"BroadcastTo", "Identity", "Slice", "StridedSlice", "Tile", "Transpose"}
"""Each element of the result is one of the first operand."""
_ON_THE_WAY_TO_A_MASK = ops.BROADCASTING | ops.SELECTS | MOVING


def places(layout: Layout, kind: str) -> list[analysis.Position]:
    return sorted((place for each, place in layout if each == kind), key=lambda p: p.axis)


class Work:
    """Heavy values come from a layer with weights. Masks are light, and known before any."""

    def __init__(self, graph: Graph) -> None:
        inputs = graph.find(*ops.INPUTS)
        self.varying = reachable((n for n in inputs if n.output.dtype != "resource"), _readers)
        """The nodes whose values depend on those of a request, not only on its sizes."""
        self.layers = {
            node: None
            for node in graph.find(*ops.PRODUCTS)
            if node in self.varying and any(value.constant for value in node.inputs)
        }
        self.heavy = reachable(self.layers, _readers)
        floats = (node for node in inputs if node.output.dtype.is_floating)
        self.differentiable = reachable(floats, _smooth_readers)
        """The nodes that have a gradient by an input."""

    def is_heavy(self, value: Value) -> bool:
        return value.node in self.heavy

    def may_mask(self, value: Value) -> bool:
        return value.node in self.varying and value.node not in self.heavy


def _readers(node: Node) -> Iterator[Node]:
    users = (user for value in node.outputs for user in value.consumers)
    return (user for user in users if user.op not in ops.SHAPE_QUERIES)


def _smooth_readers(node: Node) -> Iterator[Node]:
    users = (user for user in _readers(node) if user.op not in ("StopGradient", *ops.FROM_SHAPES))
    return (user for user in users if any(value.dtype.is_floating for value in user.outputs))


def values_of(node: Node) -> list[Value]:
    return [*node.inputs, *node.outputs]


class Passage(NamedTuple):
    """What a node does to the grid. Its operands and then its results go by index."""

    layouts: Mapping[int, Layout]
    mixed: list[tuple[str, analysis.Crossing]]
    """The axes whose positions it does not keep apart."""


@dataclass
class Grid:
    length: Dim
    rows: Dim = 1
    """1 where one mask serves all rows."""
    layouts: dict[Value, Layout] = field(default_factory=dict)
    """Of the values that have tokens and depend on a request."""

    def size(self, kind: str) -> Dim:
        return self.rows if kind == ROW else self.length

    def passage(self, node: Node, given: Mapping[int, Layout]) -> Passage | None:
        """None if the node has no map for an axis, or may or may not broadcast along it."""
        layouts = dict.fromkeys(range(len(values_of(node))), NOWHERE)
        mixed = []
        for index, layout in given.items():
            for kind, place in sorted(layout, key=lambda each: (each[0], each[1].axis)):
                if (kind, place) in layouts[index]:
                    continue
                if (found := analysis.across(node, index, place, self.size(kind))) is None:
                    return None
                for at, position in found.places.items():
                    layouts[at] |= {(kind, position)}
                if found.role is not analysis.Role.APART:
                    mixed.append((kind, found))
        return Passage(layouts, mixed)

    def below(self, value: Value, layout: Layout) -> Passage | None:
        """The passage through the node that computes the value."""
        return self.passage(value.node, {len(value.inputs) + value.port: layout})

    def spread(self, kind: str, start: Value, place: analysis.Position, work: Work) -> None:
        """Follow an axis up and down. The rows are followed only where there are tokens."""

        def neighbours(
            at: tuple[Value, analysis.Position],
        ) -> Iterator[tuple[Value, analysis.Position]]:
            value, position = at
            for node, index in [(value.node, len(value.inputs) + value.port), *value.uses]:
                found = node.is_pure and analysis.across(node, index, position, self.size(kind))
                for other, there in found.places.items() if found else ():
                    each = values_of(node)[other]
                    if each in self.layouts if kind == ROW else each.node in work.varying:
                        yield each, there

        for value, position in reachable([(start, place)], neighbours):
            self.layouts[value] = self.layouts.get(value, NOWHERE) | {(kind, position)}


def masked_reductions(graph: Graph, work: Work) -> Iterator[tuple[Node, int]]:
    """The nodes that may sum up masked tokens, each with the axis. This sets no guard."""
    for node in graph.find("Softmax", "Sum", "Mean", "Max", "BatchMatMulV2"):
        if node.op == "BatchMatMulV2":
            is_pooling = work.may_mask(node.inputs[0]) and work.is_heavy(node.inputs[1])
            axes = [-2 if node.attrs["adj_x"] else -1] if is_pooling else []
        else:
            given = None if node.op == "Softmax" else node.inputs[1].constant
            axes = [-1] if node.op == "Softmax" else given.array.ravel().tolist() if given else []
        x = node.inputs[0]
        if len(axes) == 1 and node in work.heavy and any(map(work.may_mask, _near(x, work))):
            is_last = axes[0] in (-1, len(x.likely_shape or ()) - 1)
            if not (node.op == "Mean" and is_last):  # That of a layer norm.
                yield node, axes[0]


def _near(x: Value, work: Work) -> dict[Value, None]:
    def operands(value: Value) -> list[Value]:
        goes_on = value.op in _ON_THE_WAY_TO_A_MASK and work.is_heavy(value)
        return list(value.inputs) if goes_on else []

    return reachable([x], operands, _STEPS_TO_A_MASK)


def grids_at(node: Node, axis: int, work: Work) -> Iterator[Grid]:
    """With the tokens along that axis of the node's operand: by rows, and then for all at once."""
    x = node.inputs[0]
    if not (shape := x.shape) or not -len(shape) <= axis < len(shape) or shape[axis] in (0, 1):
        return
    grid = Grid(shape[axis])
    grid.spread(TOKEN, x, analysis.Position(axis % len(shape)), work)
    mask = next((v for v in _near(x, work) if work.may_mask(v) and v in grid.layouts), None)
    if mask is None:
        return
    taken = {place.axis: place for place in places(grid.layouts[mask], TOKEN)}
    for at, size in enumerate(mask.shape or ()):  # The rows are its first other axis.
        rows = taken[at].outer if at in taken else size
        if rows != 1:
            by_rows = Grid(grid.length, rows, dict(grid.layouts))
            inner = grid.length * taken[at].inner if at in taken else 1
            by_rows.spread(ROW, mask, analysis.Position(at, 1, inner), work)
            yield by_rows
            break
    yield grid
