"""What can be told from a pattern alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import takewhile
from typing import Any, TypeAlias

from tfgraft_api import ops
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.rules.expression import Approximation, Choice, ConstantCapture, Expr, ListCapture

Pattern: TypeAlias = Expr | Choice


def parts_of(pattern: Any, depth: int = 0) -> Iterator[tuple[Any, int]]:
    """The pattern and all that it holds, each with how many edges it is above the root."""
    if not isinstance(
        pattern, Pattern | str | int | float | ConstantCapture | ListCapture | Approximation
    ):
        kinds = "a name, a number, const(), approx(), many(), any_of() or op.X()"
        raise TypeError(f"{pattern!r} is no pattern: use {kinds}")
    yield pattern, depth
    if isinstance(pattern, Choice):
        for option in pattern.patterns:
            yield from parts_of(option, depth)
    elif isinstance(pattern, Expr):
        for argument in pattern.operation.arguments:
            yield from parts_of(argument, depth + 1)


def capture_depths(pattern: Any) -> dict[str, int]:
    """Each capture, with how far it may be above the root."""
    depths: dict[str, int] = {}
    for part, depth in parts_of(pattern):
        match part:
            case str(name) | ConstantCapture(name) | ListCapture(name) | Expr(_, _, str(name)):
                depths[name] = max(depth, depths.get(name, 0))
    return depths


def starts_with_an_op(pattern: object) -> bool:
    if isinstance(pattern, Choice):
        return all(map(starts_with_an_op, pattern.patterns))
    return isinstance(pattern, Expr)


def root_op_types(pattern: Pattern) -> list[str]:
    if isinstance(pattern, Choice):
        return list(dict.fromkeys(op for p in pattern.patterns for op in root_op_types(p)))
    return list(pattern.operation.op_types)


@lru_cache(maxsize=4096)
def outline_test(pattern: Any) -> Callable[[Node], bool]:
    """For a quick refusal: a node can match only if it, and those above it, have the right ops."""
    if isinstance(pattern, Choice):
        options = list(map(outline_test, pattern.patterns))
        return reduce(lambda one, other: lambda node: one(node) or other(node), options)
    if not isinstance(pattern, Expr):
        is_anything = isinstance(pattern, str | ListCapture)
        return lambda node: is_anything or node.tensor is not None
    op_types, arguments = frozenset(pattern.operation.op_types), pattern.operation.arguments
    leading = takewhile(lambda argument: not isinstance(argument, ListCapture), arguments)
    tests = [(at, outline_test(a)) for at, a in enumerate(leading) if not isinstance(a, str)]

    def fit(inputs: Sequence[Value]) -> bool:
        for index, test in tests:
            if index >= len(inputs) or not test(inputs[index].node):
                return False
        return True

    return lambda node: (
        node.op in op_types
        and (fit(node._inputs) or (node.op in ops.COMMUTATIVE and fit(node._inputs[::-1])))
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
    return frozenset() if isinstance(pattern, str | ListCapture) else frozenset({"Const"})
