"""Where the positions that are read of a node's result lie in its operands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfgraft_api import Dim, Node, Shape, Value, analysis, ops


@dataclass(frozen=True)
class Place:
    """The sizes of a tensor's `axes` multiply to `outer * size * inner`.

    Unlike a `Track`'s position, it may span axes, and `size` may be 1 where the tensor broadcasts.
    """

    axes: range
    size: Dim
    inner: Dim = 1
    outer: Dim = field(default=1, compare=False)
    """It follows from the others, but may go by another name."""
    stretched: Shape | None = None
    """The shape that the tensor must be broadcast to first, if it has only a part of the axes."""

    @property
    def fills_one_axis(self) -> bool:
        return len(self.axes) == 1 and self.outer == self.inner == 1


def in_operands(node: Node, results: Mapping[Value, Place]) -> dict[int, Place] | None:
    """By index, for the operands that have the positions. None unless the node keeps them apart."""
    (value, place), *_ = results.items()
    if node.op == "Reshape":
        found = _before_reshape(value, place)
        return None if found is None else {0: found}
    if (axis_map := analysis.axis_map(node)) is None:
        return None
    runs = {
        (tuple((axis_map.results[v.port] or ())[p.axes.start : p.axes.stop]), p.size, p.inner)
        for v, p in results.items()
    }
    (run, _, _), *others = runs
    factors = [factor for axis in run for factor in axis if factor.role is analysis.Role.APART]
    if others or list(map(len, run)) != [1] * len(place.axes) or len(factors) != len(run):
        return None
    shape, places = value.shape or Shape(), {}
    for index, (operand, axes) in enumerate(zip(node.inputs, axis_map.operands, strict=True)):
        at = [number for number, axis in enumerate(axes or ()) if set(axis) & set(factors)]
        if not at:
            continue
        if axes is None or (own := operand.shape) is None or len(own) != len(axes):
            return None
        if all(own[n] == 1 and all(factor.broadcasts for factor in axes[n]) for n in at):
            continue
        span = range(at[0], at[-1] + 1)
        has_all = axes[span.start : span.stop] == run
        is_alike = _sizes(own.usual, span) == _sizes(shape.usual, place.axes)
        if has_all and place.fills_one_axis and (is_alike or factors[0].broadcasts):
            places[index] = Place(span, own[at[0]])
        elif has_all and _sizes(own, span) == _sizes(shape, place.axes):
            places[index] = replace(place, axes=span)
        elif node.op in ops.BROADCASTING and place.outer == place.inner == 1:
            sizes = [*[1] * (len(shape) - len(own)), *own]
            sizes[place.axes.start : place.axes.stop] = _sizes(shape, place.axes)
            places[index] = replace(place, stretched=Shape(sizes))
        else:
            return None
    return places or None


def _before_reshape(result: Value, place: Place) -> Place | None:
    """As many elements lie between two positions as afterwards.

    That needs no proof that the two shapes are of one size, which an axis map does.
    """
    actual, target = result.inputs[0].shape, result.shape
    if actual is None or target is None:
        return None
    source, size = actual.usual, Shape([place.size]).usual[0]
    step = Shape([place.inner, *target[place.axes.stop :]]).usual.product
    for last in reversed(range(len(source))):
        if not (inner := analysis.quotient(step, Shape(source[last + 1 :]).product)):
            break
        axis = range(last, last + 1)
        if source[last] == 1:
            continue
        if source[last] == size and inner == 1:
            return Place(axis, actual[last])
        outer = analysis.quotient(source[last], size * inner)
        if last == 0 and isinstance(step, int):
            outer = Shape([*target[: place.axes.start], place.outer]).usual.product
        if outer:
            return Place(axis, size, inner, outer) if actual[last] == source[last] else None
        for first in range(last) if inner == 1 else ():
            if Shape(actual[first : last + 1]).product == size:
                return Place(range(first, last + 1), size)
    return None


def _sizes(shape: Shape, axes: range) -> Sequence[Dim]:
    return shape[axes.start : axes.stop]
