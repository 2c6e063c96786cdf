"""What a node does to its axes, and how far one axis runs through a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import chain, count
from typing import NamedTuple, TypeAlias

from networkx.utils import UnionFind

from tfgraft_api import ops
from tfgraft_api.graph.axes import bodies
from tfgraft_api.graph.axes.axis_map import Axes, Axis, AxisMap, Factor, Role, letters
from tfgraft_api.graph.axes.elements import SPELLED_BY
from tfgraft_api.graph.axes.table import MAPPERS
from tfgraft_api.graph.function import Function
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import reachable
from tfgraft_api.graph.shape import Shape
from tfgraft_api.graph.size import Dim, Symbol, product, quotient

Operand: TypeAlias = tuple[Node, int]
"""A node, and the index of one of its inputs."""
_End: TypeAlias = tuple[int, int]
"""An axis at a function's end: the index of an argument or, after those, a result, and the axis."""
_WHOLE: _End = (-1, -1)
"""What is linked to this is needed whole."""


class Position(NamedTuple):
    """Where an axis lies in a tensor. The size of `axis` there is `outer * size * inner`."""

    axis: int
    outer: Dim = 1
    inner: Dim = 1

    @property
    def fills_its_axis(self) -> bool:
        """Whether `outer` and `inner` are both 1."""
        return self.outer == self.inner == 1


class Crossing(NamedTuple):
    """What one node does to an axis: its `role` there."""

    role: Role
    places: dict[int, Position]
    """Where its operands and then its results, by index, have the axis."""


@dataclass
class Track:
    """The `nodes` that keep the positions along an axis of one `size` apart."""

    size: Dim
    positions: dict[Value, Position]
    """Where the axis is in each value."""
    nodes: dict[Node, None] = field(default_factory=dict)
    operands: set[Operand] = field(default_factory=set)
    """Those of the nodes' operands that have the axis. The others are needed whole."""

    @property
    def inputs(self) -> dict[Operand, Position]:
        """Where the axis comes in from other nodes: its position for each `(node, index)`."""
        found = ((node, index, v) for node in self.nodes for index, v in enumerate(node.inputs))
        return {
            (node, index): self.positions[value]
            for node, index, value in found
            if (node, index) in self.operands and value.node not in self.nodes
        }

    @property
    def outputs(self) -> list[Value]:
        """The nodes' values that something needs whole."""
        values = (value for node in self.nodes for value in node.outputs)
        return [v for v in values if v.node.is_preserved or not self.operands.issuperset(v.uses)]


def axis_map(node: Node) -> AxisMap | None:
    """The node's `AxisMap`. None if its op has none, if it is fed, or if a rank is unknown."""
    if node.op in MAPPERS:
        return MAPPERS[node.op](node) if node.is_pure else None
    return _through(node, functions) if (functions := bodies.functions_of(node)) else None


def unguarded(graph: Graph) -> AbstractContextManager[None]:
    """Within the block, reading shapes sets no guard: for looking ahead, or to choose by speed."""
    return graph.shapes.unguarded()


def follow(
    value: Value, axis: int, within: Collection[Node] | Callable[[Node], bool] | None = None
) -> Track:
    """Follow one axis of a value, up and down, through all nodes or only those `within`."""
    shape = value.shape
    if shape is None or not -len(shape) <= axis < len(shape):
        return Track(Symbol(), {})
    is_open = within if callable(within) or within is None else set(within).__contains__
    track = Track(shape[axis], {value: Position(axis % len(shape))})

    def extend(value: Value) -> Iterator[Value]:
        for node, index in [(value.node, len(value.inputs) + value.port), *value.uses]:
            if node not in track.nodes and (is_open is None or is_open(node)):
                yield from _join(track, node, index)

    reachable([value], extend)
    return track


def _join(track: Track, node: Node, index: int) -> list[Value]:
    """Add the node, which the axis reaches at that operand or result. Gives all that have it."""
    values = [*node.inputs, *node.outputs]
    found = across(node, index, track.positions[values[index]], track.size)
    if found is None or found.role is not Role.APART:
        return []
    places = found.places
    new = {values[at]: place for at, place in places.items()}
    known = {value: track.positions.get(value, place) for value, place in new.items()}
    if any(known[values[at]] != place for at, place in places.items()):
        return []  # A value would have the axis in two places.
    # A node is rebuilt along one factor, which leaves whole its results that lack that factor.
    if any(value in track.positions and value not in new for value in node.outputs):
        return []
    if any(value.node in track.nodes and value not in track.positions for value in new):
        return []
    track.positions |= new
    track.nodes[node] = None
    track.operands.update((node, at) for at in places if at < len(node.inputs))
    return list(new)


def across(node: Node, index: int, start: Position, size: Dim) -> Crossing | None:
    """One step of `follow`, from the operand or result with that index. None if it is not known."""
    values, found = [*node.inputs, *node.outputs], axis_map(node)
    if found is None:
        return None
    tensors = [*found.operands, *found.results]
    if (inside := _factor_at(tensors[index], start, size, found.sizes)) is None:
        return None
    factor, outer, inner = inside
    places: dict[int, Position] = {}
    for at, (value, axes) in enumerate(zip(values, tensors, strict=True)):
        for axis, factors in enumerate(axes or ()):
            if factor not in factors:
                continue
            sizes = [found.sizes.get(each.name) or 0 for each in factors]
            cut = factors.index(factor)
            place = Position(
                axis, product([*sizes[:cut], outer]), product([inner, *sizes[cut + 1 :]])
            )
            shape = value.shape
            own = shape[axis] if shape and axis < len(shape) else None
            is_window = factor.role is Role.WINDOW and at != index
            if own == product([place.outer, size, place.inner]) and at not in places:
                places[at] = place
            elif not (is_window or (factor.broadcasts and own == 1 and at < len(node.inputs))):
                return None  # It may or may not broadcast, say.
    return Crossing(factor.role, places)


def _factor_at(
    axes: Axes, position: Position, size: Dim, sizes: Mapping[str, Dim | None]
) -> tuple[Factor, Dim, Dim] | None:
    """The factor that holds the axis, and how much of it lies on either side."""
    if axes is None or position.axis >= len(axes):
        return None
    factors, outer = axes[position.axis], position.outer
    if len(factors) == 1:
        return factors[0], outer, position.inner
    for factor in factors:
        if (own := sizes.get(factor.name)) is None:
            break
        if inner := quotient(own, product([outer, size])):
            return factor, outer, inner
        if not (rest := quotient(outer, own)):
            break
        outer = rest
    return None


def _through(call: Node, functions: list[Function]) -> AxisMap:
    """An axis is kept apart if, in every body, all that touches it keeps it apart."""
    links: list[list[_End]] = []
    with bodies.as_called(call, functions) as (arguments, results):
        for function in functions:
            links += _links(function, bodies.returns_results(call, function))
    passed = len(arguments)
    ranks = [None if shape is None else len(shape) for shape in (*arguments, *results)]
    ends = [[(at, axis) for axis in range(rank or 0)] for at, rank in enumerate(ranks)]
    for at, recorded in enumerate(call.attrs.get("output_shapes", ()), passed):
        fixed = [axis for axis, size in enumerate(recorded or ()) if isinstance(size, int)]
        links += [[(at, axis), _WHOLE] for axis in fixed]  # The runtime may rely on those.
    if call.op in ops.LOOPS:
        links += [[(at, axis), (passed + at, axis)] for at, axis in chain(*ends[:passed])]
    groups = UnionFind([_WHOLE])
    for link in links:
        groups.union(*link)
        if any(ranks[at] is None for at, _ in link if at >= 0):
            groups.union(link[0], _WHOLE)

    names = (letters(number)[-1] for number in count(1))
    returned = dict.fromkeys(groups[end] for end in chain(*ends[passed:]))
    apart = {each: Factor(next(names), Role.APART) for each in returned if each != groups[_WHOLE]}

    def axis_at(end: _End) -> Axis:
        return (apart.get(groups[end]) or Factor(next(names), Role.WHOLE),)

    tensors = [None if ranks[at] is None else tuple(map(axis_at, e)) for at, e in enumerate(ends)]
    selector = [None] if call.op in ops.CONDITIONALS else []
    return AxisMap((*selector, *tensors[:passed]), tuple(tensors[passed:][: len(call.outputs)]))


def _links(function: Function, is_returned: bool) -> Iterator[list[_End]]:
    """Each list has axes that are one. The result of a loop's condition is not returned."""
    ends = [node.output for node in function.arguments]
    if is_returned:
        ends += [node.inputs[0] for node in function.results]
    for start in ends:
        for axis in range(start.rank or 0):
            track = follow(start, axis)
            places = {at: track.positions[v] for at, v in enumerate(ends) if v in track.positions}
            link = [(at, place.axis) for at, place in places.items()]
            is_apart = all(place.fills_its_axis for place in places.values()) and all(
                _takes_any_size(track, value) and _stays_on(track, value, is_returned)
                for value in track.positions
            )
            yield link if is_apart else [*link, _WHOLE]


def _takes_any_size(track: Track, value: Value) -> bool:
    """A body is not rebuilt for a slice, so it must not spell out or declare the axis's size."""
    node, axis = value.node, track.positions[value].axis
    if node.op == "_Arg":
        declared = node.declared_shape or Shape()
        return axis >= len(declared) or isinstance(declared[axis], Symbol)
    if node in track.nodes and node.op in SPELLED_BY:
        target = node.inputs[SPELLED_BY[node.op]].constant
        return node.op == "Reshape" and target is not None and bool(target.array.flat[axis] == -1)
    return node in track.nodes


def _stays_on(track: Track, value: Value, is_returned: bool) -> bool:
    leaving = (user for user, index in value.uses if (user, index) not in track.operands)
    return all(is_returned and user.op == "_Retval" for user in leaving)
