"""Where a value goes, into and out of calls, branches and loops."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import tensorflow as tf

from tfgraft_api import ops
from tfgraft_api.graph.calls import callees, first_argument, is_loop_body
from tfgraft_api.graph.function import Function
from tfgraft_api.graph.library import Library
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import reachable

_RUNNERS = ops.CALLS | {"BatchFunction", "MapDataset", "ParallelMapDatasetV2"}


def passed_to(call: Node) -> list[list[Value]]:
    """For each input of a call, conditional or loop, the arguments that receive it."""
    found: list[list[Value]] = [[] for _ in call.inputs]
    for function in callees(call):
        passed = found[first_argument(call) :]
        for receivers, argument in zip(passed, function.arguments, strict=False):
            receivers.append(argument.output)
    return found


def final_uses(start: Value) -> list[tuple[Node, int]]:
    """The uses that compute with a value, nearest first: past those that only hand it on."""

    def onward(node: Node, index: int) -> Iterable[Value]:
        if node.op in ops.FORWARDERS or node.op in ops.IDENTITIES:
            return node.outputs
        return passed_to(node)[index] if node.op in ops.CALLS else ()

    values = reachable([start], lambda value: (v for use in value.uses for v in onward(*use)))
    return [use for value in values for use in value.uses if not onward(*use)]


def unchecked(value: Value) -> Value:
    """The value behind any `Identity` and `EnsureShape` nodes."""
    return value.behind("Identity", "EnsureShape")


def invariant_positions(body: Function) -> set[int]:
    """The variables that a loop's body returns as it got them. A handle may pass inner loops."""
    return _invariant_positions(body, {})


def _invariant_positions(body: Function, known: dict[Function, set[int]]) -> set[int]:
    def source_of(value: Value) -> Value:
        value = unchecked(value)
        while value.op in ops.LOOPS and value.dtype is tf.resource:
            inner = body.body.library.get(value.attrs["body"].name)
            if inner is None or value.port not in _invariant_positions(inner, known):
                break
            value = unchecked(value.inputs[value.port])
        return value

    if body not in known:
        known[body] = set()  # For a body that runs itself.
        pairs = enumerate(zip(body.arguments, body.results, strict=False))
        known[body] = {i for i, (given, end) in pairs if source_of(end.inputs[0]).node is given}
    return known[body]


def functions_run(node: Node) -> list[Function]:
    """Those that take the node's inputs and compute its outputs, so not a loop's condition."""
    names = [node.op, *(node.attrs.functions if node.op in _RUNNERS else ())]
    if node.op in ops.LOOPS and "body" in node.attrs:
        names = [node.attrs["body"].name]
    return [function for function in map(node.graph.library.get, names) if function]


class Operand(NamedTuple):
    """A node's input, and the calls that led into its graph. Unlike `Flow`, it tells them apart."""

    node: Node
    position: int
    calls: tuple[Node, ...] = ()

    def across(self) -> list[tuple[Value, tuple[Node, ...]]]:
        """What it becomes in the functions that the node runs or, as a result, in the caller."""
        if self.node.op == "_Retval" and self.calls:
            port = self.node.attrs["index"]
            return [(value, self.calls[:-1]) for value in self.calls[-1].outputs[port : port + 1]]
        return [
            (argument.output, (*self.calls, self.node))
            for function in functions_run(self.node)
            for argument in function.arguments
            if argument.attrs["index"] == self.position - first_argument(self.node)
        ]

    def source(self, behind: Collection[str]) -> Node | None:
        """Where it comes from, past the first inputs of those ops, and out to the callers."""

        def earlier(operand: Operand) -> Iterator[Operand]:
            node, calls = operand._producer(), operand.calls
            if node and node.op == "_Arg" and calls:
                position = first_argument(calls[-1]) + node.attrs["index"]
                yield Operand(calls[-1], position, calls[:-1])
            elif node and node.op in behind:
                yield Operand(node, 0, calls)

        return next(reversed(reachable([self], earlier)))._producer()

    def _producer(self) -> Node | None:
        inputs = self.node.inputs
        return inputs[self.position].node if self.position < len(inputs) else None


class Flow:
    """Data flow through all graphs, with a function's callers lumped together."""

    def __init__(self, library: Library) -> None:
        self.values = [v for graph in library.graphs for node in graph.nodes for v in node.outputs]
        self._origins: dict[Value, list[Value]] = defaultdict(list)
        self.deciders: dict[Value, list[Value]] = defaultdict(list)
        """For a conditional's output its selector, and for a loop's variable its next value."""
        for graph in library.graphs:
            for node in graph.find(*ops.CONDITIONALS, *ops.LOOPS, *ops.MERGES):
                for value, decider in _deciders(node):
                    self.deciders[value].append(decider)
            for call in graph.find(*ops.CALLS):
                for source, target in _links(call):
                    self._origins[target].append(source)
        self._dependents: dict[Value, list[Value]] = defaultdict(list)
        for value in self.values:
            for source in self.sources(value):
                self._dependents[source].append(value)

    def sources(self, value: Value) -> list[Value]:
        return self._origins.get(value) or list(value.inputs)

    def is_alternative(self, value: Value) -> bool:
        """Whether the value is one of its sources, and not computed from them."""
        return value in self._origins or value.op == "Merge"

    def upstream(self, values: Iterable[Value], passes: Callable[[Value], bool]) -> set[Value]:
        return set(reachable(values, lambda value: self.sources(value) if passes(value) else ()))

    def downstream(
        self, values: Iterable[Value], joins: Callable[[Value, int], bool]
    ) -> set[Value]:
        """`joins` is asked each time one more source of a value is found, with how many were."""
        counts: Counter[Value] = Counter()

        def joining(source: Value) -> Iterator[Value]:
            for value in self._dependents.get(source, ()):
                counts[value] += 1
                if joins(value, counts[value]):
                    yield value

        return set(reachable(values, joining))

    def producers(self, value: Value) -> list[Node]:
        """The nodes that compute a value, past those that only hand it on."""

        def hands_on(value: Value) -> bool:
            return value in self._origins or value.op in ops.FORWARDERS

        return [found.node for found in self.upstream([value], hands_on) if not hands_on(found)]


def _deciders(node: Node) -> Iterator[tuple[Value, Value]]:
    if node.op in ops.MERGES:
        yield from ((node.outputs[0], v) for v in node.inputs if v.op in ops.BACK_EDGES)
    elif node.op in ops.CONDITIONALS:
        yield from ((value, node.inputs[0]) for value in node.outputs)
    elif body := node.graph.library.get(node.attrs["body"].name):
        for result, argument, end in zip(body.results, body.arguments, node.outputs, strict=False):
            if end.dtype is not tf.resource:
                yield from ((argument.output, result.inputs[0]), (end, result.inputs[0]))


def _links(call: Node) -> Iterator[tuple[Value, Value]]:
    for value, arguments in zip(call.inputs, passed_to(call), strict=True):
        yield from ((value, argument) for argument in arguments)
    for function in callees(call):
        results = [result.inputs[0] for result in function.results]
        if is_loop_body(call, function):
            for start, result, argument, end in zip(
                call.inputs, results, function.arguments, call.outputs, strict=False
            ):
                yield start, end
                if start.dtype is not tf.resource:
                    yield from ((result, argument.output), (result, end))
        elif call.op not in ops.LOOPS:
            yield from zip(results, call.outputs, strict=False)
    if call.op in ops.LOOPS and callees(call):
        tested = call.graph.library[call.attrs["cond"].name].arguments
        yield from zip(call.outputs, (argument.output for argument in tested), strict=False)
