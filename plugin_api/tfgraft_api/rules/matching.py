"""Finding the ways in which patterns fit a graph, and how far they got where they do not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfgraft_api import ops
from tfgraft_api.accuracy import EXACT
from tfgraft_api.graph.attributes import Attributes, encode
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.rules.expression import Choice, Constant, Expr, Many, Operation
from tfgraft_api.rules.patterns import NEARLY_COMMUTATIVE, Pattern, capture_depths, outline_test
from tfgraft_api.rules.rule import Rule

_MOST_ORDERS = 120
"""Of the terms of one `AddN`: all of them for five terms."""
_MOST_SHOWN = 6
_MAY_COMMUTE = ops.COMMUTATIVE | NEARLY_COMMUTATIVE


@dataclass(slots=True, eq=False)
class Match:
    captures: dict[str, Any]
    nodes: tuple[Node, ...] = ()
    """The nodes that the patterns' operations matched."""
    roots: tuple[Node, ...] = ()
    single_use: tuple[Node, ...] = ()

    @property
    def length(self) -> int:
        return len(set(self.nodes))


class Mismatch(NamedTuple):
    reason: str
    matched: int
    """The number of nodes that fitted."""


def matches(rule: Rule, node: Node) -> Iterator[Match]:
    """With `node` as the root of the first pattern."""
    return _Matcher(rule.accuracy is EXACT).roots(rule.patterns, node)


def mismatch(rule: Rule, node: Node) -> Mismatch | None:
    """How far the patterns matched at best, and what stopped them."""
    matcher = _Matcher(rule.accuracy is EXACT, explains=True)
    if next(matcher.roots(rule.patterns, node), None) or not matcher.failures:
        return None
    so_far, obstacle = max(matcher.failures, key=lambda f: (len(f[0].nodes), len(f[0].captures)))
    matched = ", ".join(f'the {each.op} "{each.name}"' for each in dict.fromkeys(so_far.nodes))
    reason = f"its pattern matched {matched}, but {obstacle}" if matched else obstacle
    return Mismatch(reason, len(so_far.nodes))


class _Matcher:
    def __init__(self, is_exact: bool, explains: bool = False) -> None:
        self._is_exact, self._explains = is_exact, explains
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
                for match in self._root(option, node, so_far):
                    output = _output_for(option, node) if pattern.capture else None
                    yield from self._bind(pattern.capture, output, match)
        elif node.op in pattern.operation.op_types and (
            not pattern.port or pattern.port < len(node.outputs)
        ):
            rooted = Match(so_far.captures, so_far.nodes, (*so_far.roots, node), so_far.single_use)
            output = _output_for(pattern, node) if pattern.capture else None
            for bound in self._bind(pattern.capture, output, rooted):
                yield from self._node(pattern.operation, node, bound)

    def _value(self, pattern: Any, value: Any, so_far: Match) -> Iterator[Match]:
        if isinstance(pattern, str):
            yield from self._bind(pattern, value, so_far)
            return
        if isinstance(pattern, Expr):
            fits = value.node.op in pattern.operation.op_types and value.port == pattern.port
        else:
            fits = not isinstance(pattern, Constant) or _is_the_constant(pattern, value)
        if not fits:
            if self._explains:
                self._fail(so_far, f"{_describe(value)}, not {_wanted(pattern)}")
            return
        if pattern.is_single_use:
            nodes = [each.node for each in (value if isinstance(pattern, Many) else [value])]
            so_far = replace(so_far, single_use=(*so_far.single_use, *nodes))
        for bound in self._bind(pattern.capture, value, so_far):
            if isinstance(pattern, Expr):
                yield from self._node(pattern.operation, value.node, bound)
            elif isinstance(pattern, Choice):
                for option in self._options(pattern, value.node):
                    yield from self._value(option, value, bound)
            elif isinstance(pattern, Many):
                yield from self._each(pattern.pattern, value, bound)
            else:
                yield bound

    def _each(self, pattern: Any, values: list[Value], so_far: Match) -> Sequence[Match]:
        """Only the best match of each value is tried, or their number would multiply."""
        if isinstance(pattern, str):
            return self._bind(pattern, values, so_far)
        taken = []
        for value in values:
            found = self._value(pattern, value, Match({}, so_far.nodes))
            best = max(found, key=lambda m: (self._has_no_other_users(m), m.length), default=None)
            if best is None:
                return ()
            taken.append(best.captures)
            single_use = (*so_far.single_use, *best.single_use)
            so_far = Match(so_far.captures, best.nodes, so_far.roots, single_use)
        partials = [so_far]
        for name in capture_depths(pattern):
            listed = [captures.get(name) for captures in taken]
            partials = [bound for each in partials for bound in self._bind(name, listed, each)]
        return partials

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
        inputs = _group_inputs(operation.arguments, node._inputs)
        differing = _differing_attribute(node, operation) if operation.attrs else None
        if inputs is None or differing or not _is_matchable(node):
            if self._explains:
                self._fail(so_far, _obstacle(node, operation, inputs is not None, differing))
            return
        so_far = Match(so_far.captures, (*so_far.nodes, node), so_far.roots, so_far.single_use)
        yield from self._all(operation.arguments, inputs, so_far)
        if node.op in _MAY_COMMUTE and len(operation.arguments) > 1 and self._commutes(node):
            for order in _other_orders(operation.arguments, node._inputs):
                reordered = _group_inputs(operation.arguments, order) or ()
                yield from self._all(operation.arguments, reordered, so_far)

    def _commutes(self, node: Node) -> bool:
        if node.op in ops.COMMUTATIVE:
            return node._inputs[0].dtype is not tf.string
        is_one_sum = node.op == "AddN" and len(node.inputs) == 2
        return not self._is_exact or is_one_sum or node.attrs["T"].is_integer

    def _all(self, patterns: Sequence[Any], values: Sequence[Any], so_far: Match) -> list[Match]:
        found = [so_far]
        for pattern, value in zip(patterns, values, strict=True):
            partials, found = found, []
            for partial in partials:
                if type(pattern) is str:  # The two commonest are spared a generator.
                    found += self._bind(pattern, value, partial)
                elif type(pattern) is Constant and not (pattern.is_single_use or self._explains):
                    is_fit = _is_the_constant(pattern, value)
                    found += self._bind(pattern.capture, value, partial) if is_fit else ()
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


def _output_for(root: Any, node: Node) -> Value | None:
    port = root.port if isinstance(root, Expr) else 0
    return node.outputs[port] if port < len(node.outputs) else None


def _other_orders(patterns: Sequence[Any], inputs: Sequence[Value]) -> Sequence[Sequence[Value]]:
    """Those in which each pattern may fit its input. What `many` takes keeps its order."""
    if len(inputs) == 2:
        return () if inputs[0] is inputs[1] else (inputs[::-1],)
    singles = [pattern for pattern in patterns if not isinstance(pattern, Many)]
    start = next((at for at, each in enumerate(patterns) if isinstance(each, Many)), len(patterns))

    def extend(chosen: list[Value], left: list[Value]) -> Iterator[list[Value]]:
        if len(chosen) == len(singles):
            yield [*chosen[:start], *left, *chosen[start:]]
            return
        for value in dict.fromkeys(left):
            if outline_test(singles[len(chosen)])(value.node):
                at = left.index(value)
                yield from extend([*chosen, value], left[:at] + left[at + 1 :])

    # A name fits anything, so without this check every order of the names would be walked.
    if not all(any(outline_test(each)(value.node) for value in inputs) for each in singles):
        return ()
    return [order for order in islice(extend([], list(inputs)), _MOST_ORDERS) if order != inputs]


def _is_the_constant(pattern: Constant, value: Value) -> bool:
    tensor, literal = value.constant, pattern.literal
    if tensor is None or literal is None:
        return tensor is not None
    if tensor.shape != literal.shape or not tensor.dtype.is_numpy_compatible:
        return False
    if pattern.tolerance is None and not literal.ndim:
        return tensor.is_all(literal.item())
    if not tensor.dtype.is_floating:
        is_plain = pattern.tolerance is None and tensor.dtype is not tf.string
        return is_plain and np.array_equal(tensor.array, literal)
    with np.errstate(all="ignore"):
        nearest, found = literal.astype(tensor.array.dtype), tensor.array.astype(np.float64)
        if pattern.tolerance is None:
            return bool(nearest.tobytes() == tensor.array.tobytes())
        is_close = np.isclose(found, literal, pattern.tolerance, 0) | (tensor.array == nearest)
    return bool(is_close.all())


def _group_inputs(patterns: Sequence[Any], inputs: Sequence[Value]) -> Sequence[Any] | None:
    """One entry for each pattern, where `many` takes a list."""
    for start, pattern in enumerate(patterns):
        if type(pattern) is Many:
            end = start + len(inputs) - len(patterns) + 1
            grouped = [*inputs[:start], list(inputs[start:end]), *inputs[end:]]
            return grouped if end >= start else None
    return inputs if len(inputs) == len(patterns) else None


def _differing_attribute(node: Node, operation: Operation) -> str | None:
    for name, allowed in operation.attrs.items():
        if (data := node.attrs.encoded.get(name)) is None:
            return name
        is_listed = any(data == encode(node.op, name, value) for value in allowed.values)
        if not is_listed and not any(test(node.attrs[name]) for test in allowed.tests):
            return name
    return None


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
        found, allowed = _shown(node.attrs.get(differing)), operation.attrs[differing]
        if allowed.tests:
            return f"{subject} has {differing}={found}, which the pattern's test refuses"
        values = (Attributes.of(node.op, {differing: each})[differing] for each in allowed.values)
        return f"{subject} has {differing}={found}, not {' or '.join(map(_shown, values))}"
    return f"{subject} is fed" if node.is_fed else f"{subject} has state, or reads a variable"


def _describe(value: Value) -> str:
    if (tensor := value.constant) is not None:
        is_short = len(tensor.shape) == 1 and tensor.size <= _MOST_SHOWN
        content = str(tensor.array.tolist()) if is_short else f"of shape {tensor.shape}"
        content = content if tensor.shape else str(tensor.array)
        return f'"{value.name}" is the constant {content}'
    if value.node.is_fed:
        return f'"{value.name}" is fed'
    return f'"{value.name}" comes from {value.op}'


def _shown(attribute: Any) -> str:
    return str(getattr(attribute, "name", repr(attribute)))


def _wanted(pattern: Expr | Constant) -> str:
    if isinstance(pattern, Expr):
        source = " or ".join(pattern.operation.op_types)
        return f"output {pattern.port} of {source}" if pattern.port else f"from {source}"
    if (literal := pattern.literal) is None:
        return "a constant"
    if literal.ndim:
        return f"{'' if pattern.tolerance is None else 'near '}{literal.tolist()}"
    return f"the scalar {literal}" if pattern.tolerance is None else f"a scalar near {literal:g}"


def _quoted(captured: Any) -> str:
    if isinstance(captured, list):
        return ", ".join(map(_quoted, captured))
    return f'"{captured.name}"' if captured else "nothing"
