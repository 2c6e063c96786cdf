"""Element-wise arithmetic multiplied out, so that all its spellings come to the same terms."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import TypeAlias, TypeVar

from tfgraft_api.graph.flags import is_channels_first
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import bottom_up, reachable

Product: TypeAlias = frozenset[tuple[Hashable, int]]
"""Unknowns, each with its exponent."""
Terms: TypeAlias = dict[Product, float]
"""A sum of products, each with its factor."""
_Part = TypeVar("_Part")

# No spelling of a norm or a GELU comes near these, and they keep a search at every node short.
_MOST_STEPS = 32
_MOST_STEPS_DOWN = 12
_MOST_TERMS = 8

_ARITHMETIC = frozenset(
    {"Add", "AddV2", "BiasAdd", "Sub", "Neg", "Mul", "RealDiv", "Square", "Pow", "Identity"}
)


def is_plain(node: Node) -> bool:
    """Whether the op alone says what the node and its gradient compute."""
    return node.is_pure and not node.custom_gradient


def is_arithmetic(node: Node) -> bool:
    return node.op in _ARITHMETIC and is_plain(node) and not is_channels_first(node)


def operands_of(value: Value) -> Sequence[Value]:
    return value.inputs if is_arithmetic(value.node) else ()


def near_above(value: Value) -> Iterable[Value]:
    """It, and what arithmetic computes it from, nearest first."""
    return reachable([value], operands_of, _MOST_STEPS)


def first_below(value: Value, found_at: Callable[[Value], _Part | None]) -> list[_Part]:
    """The first part that is found on each path of arithmetic from the value on."""
    found: list[_Part] = []

    def onwards(each: Value) -> Iterable[Value]:
        if part := found_at(each):
            found.append(part)
        return [] if part else [user.output for user in each.consumers if is_arithmetic(user)]

    reachable([value], onwards, _MOST_STEPS_DOWN)
    return found


def number(value: Value) -> float | None:
    """The value, if it is a finite floating-point scalar."""
    tensor = value.constant
    if tensor is None or tensor.shape or not tensor.dtype.is_floating:
        return None
    return found if math.isfinite(found := float(tensor.array)) else None


def scaling(value: Value) -> tuple[Value, float] | None:
    """The operand and the factor, if the value is a product with one number."""
    if value.op not in ("Mul", "RealDiv", "Neg") or not is_plain(value.node):
        return None
    if value.op == "Neg":
        return value.inputs[0], -1.0
    left, right = value.inputs
    if factor := number(right):
        return left, factor if value.op == "Mul" else 1 / factor
    return (right, factor) if value.op == "Mul" and (factor := number(left)) else None


def product_of(*unknowns: Hashable) -> Product:
    return frozenset(Counter(unknowns).items())


def unknown(name: Hashable, exponent: int = 1) -> Terms:
    return {frozenset({(name, exponent)}): 1.0}


class Expansion:
    """A value in terms of some unknowns. An operand that has none of them is one more unknown."""

    def __init__(self, result: Value, given: Callable[[Value], Terms | None]) -> None:
        self._given = given
        self._near = reachable([result], self._operands, _MOST_STEPS)
        self._known: dict[Value, Terms] = {}
        self._opened: dict[Value, None] = {}
        self._sources: set[Value] = set()
        self.terms = bottom_up(result, self._near_operands, self._compute, self._known)

    @property
    def nodes(self) -> list[Node]:
        """The arithmetic that was multiplied out, producers first."""
        return [value.node for value in self._opened]

    def _operands(self, value: Value) -> Sequence[Value]:
        return operands_of(value) if self._given(value) is None else ()

    def _near_operands(self, value: Value) -> Sequence[Value]:
        operands = self._operands(value)
        return operands if all(map(self._near.__contains__, operands)) else ()

    def _compute(self, value: Value) -> Terms:
        if (given := self._given(value)) is not None:
            self._sources.add(value)
            return given
        if (constant := number(value)) is not None:
            return {frozenset(): constant} if constant else {}
        operands = self._near_operands(value)
        if any(each in self._sources for each in operands):
            terms = _applied(value.op, *(self._known[each] for each in operands))
            if terms is not None and len(terms) <= _MOST_TERMS:
                self._sources.add(value)
                self._opened[value] = None
                return terms
        return unknown(value)


def _applied(op: str, left: Terms, right: Terms | None = None) -> Terms | None:
    if right is None:
        return {"Neg": _times(left, -1), "Square": _multiplied(left, left)}.get(op, left)
    if op == "Mul":
        return _multiplied(left, right)
    if op == "RealDiv":
        inverse = {frozenset((u, -n) for u, n in p): 1 / factor for p, factor in right.items()}
        return _multiplied(left, inverse) if len(inverse) == 1 else None
    if op == "Pow":
        exponent = right.get(frozenset(), 0) if len(right) == 1 else 0
        return reduce(_multiplied, [left] * int(exponent)) if exponent in (2, 3) else None
    return _summed([*left.items(), *_times(right, -1 if op == "Sub" else 1).items()])


def _times(terms: Terms, factor: float) -> Terms:
    return {product: own * factor for product, own in terms.items()}


def _multiplied(left: Terms, right: Terms) -> Terms:
    return _summed((_joined(p, q), a * b) for p, a in left.items() for q, b in right.items())


def _joined(left: Product, right: Product) -> Product:
    exponents = Counter(dict(left))
    exponents.update(dict(right))
    return frozenset(pair for pair in exponents.items() if pair[1])


def _summed(terms: Iterable[tuple[Product, float]]) -> Terms:
    total: Terms = defaultdict(float)
    for product, factor in terms:
        total[product] += factor
    return {product: factor for product, factor in total.items() if factor}
