"""Finding the ways in which patterns fit a graph, and how far they got where they do not."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfgraft_api import ops
from tfgraft_api.graph.attributes import Attributes
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.rules.expression import (
    Approximation,
    Choice,
    ConstantCapture,
    Expr,
    ListCapture,
    Operation,
)
from tfgraft_api.rules.patterns import Pattern, capture_depths, outline_test


@dataclass(slots=True)
class Match:
    captures: dict[str, Any]
    nodes: tuple[Node, ...] = ()
    """The nodes that the patterns' operations matched."""
    roots: tuple[Node, ...] = ()
    single_use: tuple[Node, ...] = ()


class Mismatch(NamedTuple):
    reason: str
    matched: int
    """The number of nodes that fitted."""


def matches(patterns: Sequence[Pattern], node: Node) -> Iterator[Match]:
    """With `node` as the root of the first pattern."""
    return _Matcher().roots(patterns, node)


def mismatch(patterns: Sequence[Pattern], node: Node) -> Mismatch | None:
    """How far the patterns matched at best, and what stopped them."""
    matcher = _Matcher(explains=True)
    if next(matcher.roots(patterns, node), None) or not matcher.failures:
        return None
    so_far, obstacle = max(matcher.failures, key=lambda f: (len(f[0].nodes), len(f[0].captures)))
    matched = ", ".join(f'the {each.op} "{each.name}"' for each in dict.fromkeys(so_far.nodes))
    reason = f"its pattern matched {matched}, but {obstacle}" if matched else obstacle
    return Mismatch(reason, len(so_far.nodes))


class _Matcher:
    def __init__(self, explains: bool = False) -> None:
        self._explains = explains
        self.failures: list[tuple[Match, str]] = []

    def roots(self, patterns: Sequence[Pattern], node: Node) -> Iterator[Match]:
        others = patterns[1:]
        for first in self._root(patterns[0], node, Match({})):
            for match in self._other_roots(others, first) if others else (first,):
                if not match.single_use or self._has_no_other_users(match):
                    yield match

    def _other_roots(self, patterns: Sequence[Pattern], so_far: Match) -> Iterator[Match]:
        if not patterns:
            yield so_far
            return
        if self._explains:
            self._fail(so_far, "no other node nearby fits the next pattern")
        for node in _candidates(patterns[0], so_far):
            for match in self._root(patterns[0], node, so_far):
                yield from self._other_roots(patterns[1:], match)

    def _root(self, pattern: Pattern, node: Node, so_far: Match) -> Iterator[Match]:
        if isinstance(pattern, Choice):
            for option in self._options(pattern, node):
                yield from self._root(option, node, so_far)
        elif node.op in pattern.operation.op_types:
            rooted = Match(so_far.captures, so_far.nodes, (*so_far.roots, node), so_far.single_use)
            output = node.outputs[pattern.port] if pattern.capture else None
            for bound in self._bind(pattern.capture, output, rooted):
                yield from self._node(pattern.operation, node, bound)

    def _value(self, pattern: Any, value: Any, so_far: Match) -> Iterator[Match]:
        if isinstance(pattern, Expr):
            if value.node.op in pattern.operation.op_types and value.port == pattern.port:
                if pattern.is_single_use:
                    so_far = replace(so_far, single_use=(*so_far.single_use, value.node))
                for bound in self._bind(pattern.capture, value, so_far):
                    yield from self._node(pattern.operation, value.node, bound)
            elif self._explains:
                self._fail(so_far, f"{_describe(value)}, not {_wanted(pattern)}")
        elif isinstance(pattern, str):
            yield from self._bind(pattern, value, so_far)
        elif isinstance(pattern, Choice):
            for option in self._options(pattern, value.node):
                yield from self._value(option, value, so_far)
        elif isinstance(pattern, ListCapture) or _is_the_constant(pattern, value):
            yield from self._bind(getattr(pattern, "name", None), value, so_far)
        elif self._explains:
            self._fail(so_far, f"{_describe(value)}, not {_wanted(pattern)}")

    def _options(self, choice: Choice, node: Node) -> list[Any]:
        return [each for each in choice.patterns if self._explains or outline_test(each)(node)]

    def _bind(self, name: str | None, value: Any, so_far: Match) -> tuple[Match, ...]:
        if name is None:
            return (so_far,)
        if name not in so_far.captures:
            captures = {**so_far.captures, name: value}
            return (Match(captures, so_far.nodes, so_far.roots, so_far.single_use),)
        if so_far.captures[name] == value:
            return (so_far,)
        if self._explains:
            values = " and ".join(map(_quoted, (so_far.captures[name], value)))
            self._fail(so_far, f"{name!r} would have to be both {values}")
        return ()

    def _node(self, operation: Operation, node: Node, so_far: Match) -> Iterator[Match]:
        inputs = _group_inputs(operation.arguments, node.inputs)
        differing = _differing_attribute(node, operation) if operation.attrs else None
        if inputs is None or differing or not _is_matchable(node):
            if self._explains:
                self._fail(so_far, _obstacle(node, operation, inputs is not None, differing))
            return
        so_far = Match(so_far.captures, (*so_far.nodes, node), so_far.roots, so_far.single_use)
        yield from self._all(operation.arguments, inputs, so_far)
        commutes = node.op in ops.COMMUTATIVE and node.inputs[0].dtype is not tf.string
        if commutes and node.inputs[0] is not node.inputs[1] and len(operation.arguments) == 2:
            swapped = _group_inputs(operation.arguments, node.inputs[::-1]) or ()
            yield from self._all(operation.arguments, swapped, so_far)

    def _all(self, patterns: Sequence[Any], values: Sequence[Any], so_far: Match) -> list[Match]:
        found = [so_far]
        for pattern, value in zip(patterns, values, strict=True):
            partials, found = found, []
            for partial in partials:
                if isinstance(pattern, str):  # The commonest, so it is spared a generator.
                    found += self._bind(pattern, value, partial)
                else:
                    found += self._value(pattern, value, partial)
            if not found:
                break
        return found

    def _has_no_other_users(self, match: Match) -> bool:
        for node in match.single_use:
            uses = (user for value in node.outputs for user, _ in value.uses)
            is_shared = node.control_outputs or any(user not in match.nodes for user in uses)
            if is_shared or node.is_preserved:
                self._fail(match, f'"{node.name}" is also needed elsewhere')
                return False
        return True

    def _fail(self, so_far: Match, obstacle: str) -> None:
        self.failures.append((so_far, obstacle))


def _candidates(pattern: Pattern, so_far: Match) -> list[Node]:
    """The nodes that are as far below a value already captured as the pattern has that capture."""
    shared = [
        (depth, value)
        for name, depth in capture_depths(pattern).items()
        if isinstance(value := so_far.captures.get(name), Value)
    ]
    if not shared:
        return []
    depth, value = min(shared, key=lambda pair: pair[0])
    found, level = {value.node: None}, [value]
    for _ in range(depth):
        users = {user: None for each in level for user in each.consumers if user not in found}
        found |= users
        level = [output for user in users for output in user.outputs]
    return [node for node in found if node not in so_far.roots]


def _is_the_constant(pattern: ConstantCapture | Approximation | float, value: Value) -> bool:
    if (tensor := value.constant) is None or isinstance(pattern, ConstantCapture):
        return tensor is not None
    if not isinstance(pattern, Approximation):
        return not tensor.shape and tensor.is_all(pattern)
    if tensor.shape or not tensor.dtype.is_floating:
        return False
    nearest = np.asarray(pattern.number).astype(tensor.array.dtype)
    is_close = math.isclose(float(tensor.array), pattern.number, rel_tol=pattern.tolerance)
    return is_close or bool(tensor.array == nearest)


def _group_inputs(patterns: Sequence[Any], inputs: Sequence[Value]) -> Sequence[Any] | None:
    """One entry for each pattern, where `many` takes a list."""
    for start, pattern in enumerate(patterns):
        if isinstance(pattern, ListCapture):
            end = start + len(inputs) - len(patterns) + 1
            grouped = [*inputs[:start], list(inputs[start:end]), *inputs[end:]]
            return grouped if end >= start else None
    return inputs if len(inputs) == len(patterns) else None


def _differing_attribute(node: Node, operation: Operation) -> str | None:
    wanted = Attributes.of(node.op, operation.attrs).written
    return next((name for name, data in wanted if node.attrs.encoded.get(name) != data), None)


def _is_matchable(node: Node) -> bool:
    """A pattern that names an unfamiliar op vouches for it, but never for state or a feed."""
    if node.is_pure:
        return True
    if node.is_fed or node.op in ops.V1_CONTROL_FLOW or any(v.is_ref for v in node.inputs):
        return False
    if node.functions:
        return node.graph.library.is_pure(node)
    op_def = ops.definition(node.op)
    return op_def is None or not op_def.is_stateful


def _obstacle(node: Node, operation: Operation, has_arity: bool, differing: str | None) -> str:
    subject = f'the {node.op} "{node.name}"'
    if not has_arity:
        return f"{subject} has {len(node.inputs)} inputs, not {len(operation.arguments)}"
    if differing:
        wanted = Attributes.of(node.op, operation.attrs)[differing]
        found, wanted = (getattr(v, "name", repr(v)) for v in (node.attrs.get(differing), wanted))
        return f"{subject} has {differing}={found}, not {wanted}"
    return f"{subject} is fed" if node.is_fed else f"{subject} has state, or reads a variable"


def _describe(value: Value) -> str:
    if (tensor := value.constant) is not None:
        content = f"of shape {tensor.shape}" if tensor.shape else str(tensor.array)
        return f'"{value.name}" is the constant {content}'
    if value.node.is_fed:
        return f'"{value.name}" is fed'
    return f'"{value.name}" comes from {value.op}'


def _wanted(pattern: Any) -> str:
    match pattern:
        case Expr(operation, port):
            source = " or ".join(operation.op_types)
            return f"output {port} of {source}" if port else f"from {source}"
        case ConstantCapture():
            return "a constant"
        case Approximation(number):
            return f"a scalar near {number:g}"
    return f"the scalar {pattern!r}"


def _quoted(captured: Value | list[Value]) -> str:
    values = captured if isinstance(captured, list) else [captured]
    return ", ".join(f'"{value.name}"' for value in values)
