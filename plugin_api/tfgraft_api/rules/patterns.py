"""What can be told from a pattern alone, once `checking` has put it in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import takewhile
from typing import Any, TypeAlias

from tfgraft_api import ops
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.rules.expression import Choice, Expr, Many

Pattern: TypeAlias = Expr | Choice
Route: TypeAlias = tuple[frozenset[str], ...]
"""The ops that each node may have, on the way down to a pattern's root."""

NEARLY_COMMUTATIVE = frozenset({"Maximum", "Minimum", "AddN"})
"""The order of their operands shows in the sign of a zero, or in the rounding."""


def inner_patterns(pattern: Any) -> Sequence[Any]:
    if isinstance(pattern, Expr):
        return pattern.operation.arguments
    if isinstance(pattern, Many):
        return (pattern.pattern,)
    return pattern.patterns if isinstance(pattern, Choice) else ()


def parts_of(pattern: Any, depth: int = 0) -> Iterator[tuple[Any, int]]:
    """The pattern and all that it holds, each with how many edges it is above the root."""
    yield pattern, depth
    for inner in inner_patterns(pattern):
        yield from parts_of(inner, depth + isinstance(pattern, Expr))


def name_of(pattern: Any) -> str | None:
    """The capture that the pattern itself makes."""
    return pattern if isinstance(pattern, str) else pattern.capture


@lru_cache(maxsize=4096)
def capture_depths(pattern: Any) -> dict[str, int]:
    """Each capture, with how far it may be above the root."""
    depths: dict[str, int] = {}
    for part, depth in parts_of(pattern):
        if (name := name_of(part)) is not None:
            depths[name] = max(depth, depths.get(name, 0))
    return depths


def starts_with_an_op(pattern: object) -> bool:
    if isinstance(pattern, Choice):
        return all(map(starts_with_an_op, pattern.patterns))
    return isinstance(pattern, Expr)


def op_types_of(pattern: Any) -> list[str]:
    """The ops that the pattern names for its own node."""
    if isinstance(pattern, Expr):
        return list(pattern.operation.op_types)
    return list(dict.fromkeys(op for inner in inner_patterns(pattern) for op in op_types_of(inner)))


def routes_in(pattern: Any, below: Route = ()) -> Iterator[Route]:
    """One from each operation above the root."""
    if isinstance(pattern, Expr):
        below = (frozenset(pattern.operation.op_types), *below)
        if len(below) > 1:
            yield below
    for inner in inner_patterns(pattern):
        yield from routes_in(inner, below)


@lru_cache(maxsize=4096)
def outline_test(pattern: Any) -> Callable[[Node], bool]:
    """For a quick refusal: a node can match only if it, and those above it, have the right ops."""
    if isinstance(pattern, Choice):
        options = list(map(outline_test, pattern.patterns))
        return reduce(lambda one, other: lambda node: one(node) or other(node), options)
    if not isinstance(pattern, Expr):
        is_anything = isinstance(pattern, str | Many)
        return lambda node: is_anything or node.tensor is not None
    op_types, arguments = frozenset(pattern.operation.op_types), pattern.operation.arguments
    leading = takewhile(lambda argument: not isinstance(argument, Many), arguments)
    tests = [(at, outline_test(a)) for at, a in enumerate(leading) if not isinstance(a, str)]

    def fit(inputs: Sequence[Value]) -> bool:
        for index, test in tests:
            if index >= len(inputs) or not test(inputs[index].node):
                return False
        return True

    return lambda node: (
        node.op in op_types
        and (
            fit(node._inputs)
            or (node.op in ops.COMMUTATIVE and fit(node._inputs[::-1]))
            or node.op in NEARLY_COMMUTATIVE
        )
    )


def required_inputs(pattern: Pattern) -> list[frozenset[str]]:
    """For a quick refusal: a node can match only if some input has an op from each set."""
    if isinstance(pattern, Choice):
        options = [required_inputs(option) for option in pattern.patterns]
        return [frozenset().union(*(sets[0] for sets in options))] if all(options) else []
    return [found for found in map(_possible_ops, pattern.operation.arguments) if found]


def _possible_ops(pattern: Any) -> frozenset[str]:
    """Empty for a pattern that matches any op."""
    if isinstance(pattern, Choice):
        options = [_possible_ops(option) for option in pattern.patterns]
        return frozenset().union(*options) if all(options) else frozenset()
    if isinstance(pattern, Expr):
        return frozenset(pattern.operation.op_types)
    return frozenset() if isinstance(pattern, str | Many) else frozenset({"Const"})
