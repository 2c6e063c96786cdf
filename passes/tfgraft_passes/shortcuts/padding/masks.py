"""Proofs that a softmax, a maximum or a sum ignores the tokens that a mask shuts out.

Nothing is assumed of how a mask is made. A proof names the light values that decide, and the
run-time test reads those.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from tfgraft_api import Node, Value, analysis, ops, reachable
from tfgraft_passes.layers.layer import is_precise
from tfgraft_passes.shortcuts.padding.bounds import Bounds
from tfgraft_passes.shortcuts.padding.grid import MOVING, ROW, TOKEN, Grid, Layout, Work, places

KEY, QUERY = "key", "query"
"""In a mask's layout: the tokens that are summed up, and those for which that is done."""
SMALLEST_PENALTY = 500.0
"""A light term that stays below this is a bias, such as that of a relative position."""
_NOT_FINITE = "weighs values by 0 that cannot be proved to be finite"
_HAS_A_GRADIENT = (
    "weighs the tokens by a float input, whose gradient needs the padding. "
    "A mask of integers has none"
)
_VANISHING = 110.0
"""The exponential of minus this is 0 in float32."""
_MOST_STEPS = 12


class Gate(NamedTuple):
    """Either a term that is added to the scores, or a condition under which they are replaced."""

    value: Value
    layout: Layout
    scale: float = 1
    """A term's factor. For a condition, 1 if it is true of the scores that stay, and else -1."""
    floor: float | None = None
    """What a condition puts in their place."""


class Site(NamedTuple):
    """Scores that are bounded, but for gates. If one is shut, the score no longer counts."""

    gating: tuple[Gate, ...]
    has_queries: bool


class Need(NamedTuple):
    """The tokens at which a light value is not 0, or with `is_inverted` is, have to be computed."""

    value: Value
    layout: Layout
    is_inverted: bool = False


@dataclass
class Proof:
    sites: dict[Site, float] = field(default_factory=dict)
    """For each, how far below 0 a term has to be to shut a key."""
    needs: list[Need] = field(default_factory=list)
    path: list[Node] = field(default_factory=list)
    """The nodes that give the padded positions the values which the proof counts on."""


class UnprovedError(Exception):
    """Its message goes on from a node's name."""


@dataclass
class _Parts:
    """Scores as the sum of gates and other terms, each of those with its factor."""

    grid: Grid
    work: Work
    gating: list[Gate] = field(default_factory=list)
    rest: list[tuple[Value, float]] = field(default_factory=list)
    path: list[Node] = field(default_factory=list)

    def add(self, x: Value, layout: Layout, scale: float, depth: int = 0) -> None:
        gates, rest = len(self.gating), len(self.rest)
        is_heavy = self.work.is_heavy(x)
        passage = self.grid.below(x, layout) if depth < _MOST_STEPS and x.node.is_pure else None
        if passage and not passage.mixed:
            terms = _terms(x, is_heavy)
            if x.op in ops.SELECTS and is_heavy:
                terms = self._selected(x, passage.layouts[0], scale)
            for index, factor in terms:
                self.add(x.inputs[index], passage.layouts[index], scale * factor, depth + 1)
        if len(self.gating) > gates:
            self.path.append(x.node)
            return
        del self.rest[rest:]
        small = -SMALLEST_PENALTY, SMALLEST_PENALTY
        if is_heavy or _is_features(x, layout) or analysis.Ranges().of(x).is_within(*small):
            self.rest.append((x, scale))
        else:
            self.gating.append(Gate(x, layout, scale))

    def _selected(self, x: Value, layout: Layout, scale: float) -> Iterator[tuple[int, float]]:
        for low, sign in () if self.work.is_heavy(x.inputs[0]) else ((2, 1), (1, -1)):
            if (floor := (_scalar(x.inputs[low]) or 0) * scale) < -SMALLEST_PENALTY:
                conditions = self._conditions(x.inputs[0], layout, sign)
                self.gating += [Gate(value, inner, sign, floor) for value, inner in conditions]
                yield 3 - low, 1
                return

    def _conditions(self, test: Value, layout: Layout, sign: int) -> list[tuple[Value, Layout]]:
        """Each is smaller than all together."""

        def terms(each: tuple[Value, Layout]) -> list[tuple[Value, Layout]]:
            is_joint = each[0].op == ("LogicalAnd" if sign > 0 else "LogicalOr")
            passage = self.grid.below(*each) if is_joint else None
            return (
                [(v, passage.layouts[i]) for i, v in enumerate(each[0].inputs)] if passage else []
            )

        leaves = [each for each in reachable([(test, layout)], terms) if not terms(each)]
        return [each for each in leaves if _scalar(each[0]) != (sign > 0)]


def site_of(
    x: Value, layout: Layout, key: analysis.Position, grid: Grid, work: Work
) -> tuple[Site, _Parts]:
    """For a softmax or a maximum of `x` along `key`."""
    if not is_precise(x):
        raise UnprovedError("is neither float32 nor float64")
    parts, layout = _Parts(grid, work), _with_roles(layout, key)
    parts.add(x, layout, 1)
    if not any(work.may_mask(gate.value) and places(gate.layout, KEY) for gate in parts.gating):
        raise UnprovedError("has no mask")
    return Site(tuple(parts.gating), bool(places(layout, QUERY))), parts


class Masks:
    def __init__(self, grid: Grid, work: Work, bounds: Bounds) -> None:
        self._grid, self._work, self._bounds = grid, work, bounds
        self.softmaxes: dict[Node, Proof] = {}
        self.unproved: dict[Node, UnprovedError] = {}
        """For the other softmaxes over tokens."""

    def silenced(self, x: Value, layout: Layout, key: analysis.Position) -> Proof:
        site, parts = site_of(x, layout, key, self._grid, self._work)
        bound = sum(self._bounds.of(value) * abs(scale) for value, scale in parts.rest)
        if not math.isfinite(bound):
            raise UnprovedError("has scores that cannot be proved to be finite")
        gap = 2 * bound + 2 * len(site.gating) + _VANISHING
        silencing = (g for g in site.gating if g.floor or self._work.may_mask(g.value))
        if (weakest := max(map(_lowest, silencing))) > -gap:
            raise UnprovedError(f"has a penalty of {weakest:,.0f}, and scores up to {bound:,.0f}")
        return Proof({site: gap}, path=parts.path)

    def zero(self, x: Value, layout: Layout, key: analysis.Position) -> Proof | None:
        """That `x` is 0 at the padded positions along `key`. None if nothing speaks for it."""
        return self._zero(x, _with_roles(layout, key), 0)

    def zero_product(
        self, factors: Sequence[Value], zeros: Mapping[int, Callable[[], Proof | None]]
    ) -> Proof | None:
        """That one of `zeros`, by the factor's index, holds, and the other factors are finite."""
        failure = None
        for at, zero in zeros.items():
            try:
                if proof := zero():
                    others = (value for index, value in enumerate(factors) if index != at)
                    self._check_finite(*(value for value in others if value.dtype.is_floating))
                    return proof
            except UnprovedError as error:
                failure = failure or error
        if failure:
            raise failure
        return None

    def _check_finite(self, *values: Value) -> None:
        if not all(math.isfinite(self._bounds.of(value)) for value in values):
            raise UnprovedError(_NOT_FINITE)

    def _zero(self, x: Value, layout: Layout, depth: int) -> Proof | None:
        keys = places(layout, KEY)
        if not keys or depth > _MOST_STEPS:
            return None
        if not self._work.is_heavy(x):
            if not self._work.may_mask(x) or _is_features(x, layout):
                return None
            if x.node in self._work.differentiable:
                raise UnprovedError(_HAS_A_GRADIENT)
            return Proof(needs=[Need(x, layout)])
        if x.node in self.unproved:
            raise UnprovedError(f"follows a softmax that {self.unproved[x.node]}")
        if x.node in self.softmaxes:
            return Proof() if keys == [analysis.Position(len(x.shape or ()) - 1)] else None
        passage = self._grid.below(x, layout) if x.node.is_pure else None
        if passage is None or passage.mixed:
            return None
        if found := self._zero_by_operands(x, passage.layouts, depth + 1):
            found.path.append(x.node)
        return found

    def _zero_by_operands(
        self, x: Value, layouts: Mapping[int, Layout], depth: int
    ) -> Proof | None:
        def zero(index: int) -> Proof | None:
            return self._zero(x.inputs[index], layouts[index], depth)

        if x.op in MOVING:
            return zero(0)
        if x.op == "RealDiv" and (found := zero(0)):
            if not _scalar(x.inputs[1]):
                self._check_finite(x)  # So it is not 0 / 0.
            return found
        if x.op == "Mul":
            heavy_first = sorted((0, 1), key=lambda at: not self._work.is_heavy(x.inputs[at]))
            return self.zero_product(x.inputs, {at: partial(zero, at) for at in heavy_first})
        for other, at in ((2, 1), (1, 2)) if x.op in ops.SELECTS else ():
            if _scalar(x.inputs[other]) == 0:
                try:
                    return zero(at) or self.chosen(x.node, layouts, at)
                except UnprovedError:
                    if found := self.chosen(x.node, layouts, at):
                        return found
                    raise
        return None

    def chosen(self, select: Node, layouts: Mapping[int, Layout], index: int) -> Proof | None:
        """That a select takes that operand at no padded position."""
        test, layout = select.inputs[0], layouts[0]
        if not self._work.may_mask(test) or not places(layout, KEY):
            return None
        return Proof(needs=[Need(test, layout, is_inverted=index == 2)])


def _is_features(x: Value, layout: Layout) -> bool:
    """A light value with channels is an embedding or a float input, and no mask."""
    shape, taken = list(x.shape or ()), {place.axis for _, place in layout}
    return bool(shape) and len(shape) - 1 not in taken and shape[-1] != 1


def _with_roles(layout: Layout, key: analysis.Position) -> Layout:
    def role(kind: str, place: analysis.Position) -> str:
        return ROW if kind == ROW else KEY if place == key else QUERY

    return frozenset((role(kind, place), place) for kind, place in layout)


def with_keys(layout: Layout) -> Layout:
    """For a layout that has the tokens once."""
    return frozenset((KEY if kind == TOKEN else kind, place) for kind, place in layout)


def _terms(x: Value, is_heavy: bool) -> Iterator[tuple[int, float]]:
    """The operands that `x` is the sum of, each with its factor."""
    if x.op in (*ops.ADDS, "Sub"):
        # A light `mask * 1e4 - 1e4` is one penalty.
        if is_heavy or all(_scalar(value) is None for value in x.inputs):
            yield from ((0, 1), (1, -1 if x.op == "Sub" else 1))
    elif is_heavy and x.op in MOVING:
        yield 0, 1
    elif is_heavy and x.op in ("Mul", "RealDiv"):
        for index in (0,) if x.op == "RealDiv" else (0, 1):
            if 0 < (factor := _scalar(x.inputs[1 - index]) or 0) < math.inf:
                yield index, factor if x.op == "Mul" else 1 / factor


def _scalar(value: Value) -> float | None:
    """The number that every element is."""
    if value.op in ("ZerosLike", "OnesLike"):
        return float(value.op == "OnesLike")
    if value.op == "Mul" and value.inputs[0].op in ("Fill", "OnesLike"):
        left, right = _scalar(value.inputs[0]), value.inputs[1].constant
        return left * right.array.item() if left and right and right.size == 1 else None
    tensor = (value.inputs[1] if value.op == "Fill" else value).constant
    if tensor is None or not tensor.size or tensor.array.dtype.kind not in "fbi":
        return None
    first = tensor.array.flat[0]
    return float(first) if np.all(tensor.array == first) else None


def _lowest(gate: Gate) -> float:
    """The penalty for a mask of zeros and ones. It only says whether the shortcut can ever fire."""
    if gate.floor is not None:
        return gate.floor
    floats = reachable([gate.value], lambda v: [x for x in v.inputs if x.dtype.is_floating])
    masks = [v for v in floats if v.inputs and not v.inputs[0].dtype.is_floating and v.op == "Cast"]
    masks += [v for v in floats if v.node.op in ops.INPUTS]
    found = analysis.Ranges(dict.fromkeys(masks, analysis.Range(0, 1))).of(gate.value)
    is_given = gate.value.behind(*ops.IDENTITIES, *ops.REARRANGING).node.op in ops.INPUTS
    return -math.inf if is_given else min(found.low * gate.scale, found.high * gate.scale)
