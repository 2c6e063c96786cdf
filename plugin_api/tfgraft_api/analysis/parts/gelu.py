"""A GELU through `Erf`, `Erfc` or `Tanh`, however its constants are spread."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from tfgraft_api.analysis.intervals import float_info
from tfgraft_api.analysis.parts.algebra import (
    Expansion,
    first_below,
    is_arithmetic,
    is_plain,
    near_above,
    product_of,
    scaling,
    unknown,
)
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node, Value

_GATES = ("Erf", "Erfc", "Tanh")
_LAST_STEPS = ("Mul", "RealDiv", "Add", "AddV2", "Sub")
_USUAL_CUBE = 0.044715
_TOLERANCE = 2e-5
"""People write the constants to five digits."""
_X, _CUBED, _GATED = product_of("x"), product_of(*"xxx"), product_of("x", "gate")


@dataclass(frozen=True)
class Gelu:
    """`factor * x * (1 + f(slope * x + cube * x**3))`, where `f` is erf, or else tanh."""

    x: Value
    output: Value
    """The result."""
    nodes: tuple[Node, ...]
    """Those that compute it."""
    factor: float
    slope: float
    cube: float
    """0 unless it `is_approximate`."""

    @property
    def is_approximate(self) -> bool:
        """Whether `f` is tanh."""
        return bool(self.cube)

    @property
    def is_usual(self) -> bool:
        """Whether it has GELU's own constants. On a CPU, the passes move them into the weights."""
        slope = math.sqrt(2 / math.pi if self.cube else 0.5)
        usual = 0.5, slope, slope * _USUAL_CUBE if self.cube else 0
        tolerance = max(_TOLERANCE, 2 * float(float_info(self.x.dtype).eps))
        pairs = zip((self.factor, self.slope, self.cube), usual, strict=True)
        return all(math.isclose(own, other, rel_tol=tolerance) for own, other in pairs)

    @classmethod
    def find(cls, graph: Graph) -> Iterator[Gelu]:
        """Each GELU. It takes in a scale on either side if that makes it the usual one."""
        for gate in graph.find(*_GATES):
            if not gate.is_removed:
                yield from map(_widest, first_below(gate.output, partial(_at, gate.output)))

    @classmethod
    def at(cls, output: Value) -> Gelu | None:
        """The GELU that gives this value, if one does."""
        gates = (each for each in near_above(output) if each.op in _GATES)
        return next(filter(None, (_at(gate, output) for gate in gates)), None)


def _at(gate: Value, output: Value) -> Gelu | None:
    """The GELU with that gate that gives this value."""
    if output.op not in _LAST_STEPS or not is_plain(gate.node) or not gate.dtype.is_floating:
        return None
    for x in near_above(gate.inputs[0]):
        if len(x.uses) > 1 and not x.constant and (gelu := _of(x, gate, output)):
            scaled = None if gelu.is_usual else scaling(x)
            wider = scaled and _of(scaled[0], gate, output)
            return wider if wider and wider.is_usual else gelu
    return None


def _widest(gelu: Gelu) -> Gelu:
    if gelu.is_usual or gelu.output.has_other_consumers:
        return gelu
    wider = (Gelu.at(user.output) for user in gelu.output.consumers if is_arithmetic(user))
    return next((each for each in wider if each and each.is_usual), gelu)


def _of(x: Value, gate: Value, output: Value) -> Gelu | None:
    given = {x: unknown("x"), gate: unknown("gate")}.get
    inner = Expansion(gate.inputs[0], given)
    if inner.terms.keys() != ({_X, _CUBED} if gate.op == "Tanh" else {_X}):
        return None
    outer = Expansion(output, given)
    if outer.terms.keys() != ({_GATED} if gate.op == "Erfc" else {_X, _GATED}):
        return None
    factor = outer.terms.get(_X, outer.terms[_GATED])
    sign = -1 if gate.op == "Erfc" else outer.terms[_GATED] / factor
    if abs(sign) != 1:
        return None
    nodes = tuple(dict.fromkeys((*inner.nodes, gate.node, *outer.nodes)))
    slope, cube = (sign * inner.terms.get(power, 0) for power in (_X, _CUBED))
    return Gelu(x, output, nodes, factor, slope, cube)
