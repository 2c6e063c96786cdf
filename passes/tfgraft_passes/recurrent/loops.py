"""One view of v1 and v2 loops that count their steps from zero."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tfgraft_api import (
    Function,
    Graph,
    Node,
    Tensor,
    Value,
    analysis,
    calls,
    decline,
    ops,
    reachable,
)
from tfgraft_passes.constants import is_scalar
from tfgraft_passes.control_flow.editing import condition_and_body

_V1_STEP_OPS = ("TensorArrayReadV3", "TensorArrayWriteV3")


@dataclass(frozen=True, eq=False)
class Variable:
    start: Value
    tested: Value
    """As the condition sees it."""
    current: Value
    """As the body sees it."""
    next: Value
    finals: list[Value]
    """The outputs that hold its last value, and that something needs."""


@dataclass
class Loop:
    node: Node
    """The `While`, or the `LoopCond`."""
    predicate: Value
    variables: list[Variable]
    invariants: Mapping[Value, Value]
    """Each value inside that never changes, with its source outside."""
    parts: list[Node]
    """The `While`, or a v1 loop's nodes from its `Enter` nodes on."""
    has_effects: bool
    counters: set[Value] = field(init=False)
    """The values that hold the number of the step."""

    def __post_init__(self) -> None:
        counting = [each for each in self.variables if self._counts_from(each, {each.current})]
        self.counters = {v for variable in counting for v in (variable.tested, variable.current)}

    def outside(self, value: Value) -> Value | None:
        return self.invariants.get(analysis.unchecked(value))

    def constant(self, value: Value) -> Tensor | None:
        return (self.outside(value) or plain(value)).constant

    def is_counter(self, value: Value) -> bool:
        return plain(value) in self.counters

    def limits(self) -> list[Value | int]:
        """The loop runs as many steps as the least of these, or none."""

        def conjuncts(test: Value) -> Iterator[Value]:
            return map(plain, test.inputs if test.op == "LogicalAnd" else ())

        tests = reachable([plain(self.predicate)], conjuncts)
        return list(dict.fromkeys(self._limit(test) for test in tests if test.op != "LogicalAnd"))

    def _limit(self, test: Value) -> Value | int:
        if test.op in ("Less", "Greater"):
            counter, limit = test.inputs if test.op == "Less" else reversed(test.inputs)
            tensor, outside = self.constant(limit), self.outside(limit)
            if self.is_counter(counter) and tensor is not None and not tensor.shape:
                return int(tensor.array)
            if self.is_counter(counter) and outside is not None and outside.rank == 0:
                return outside
        raise decline("the loop does not simply count up to a limit")

    def counts_steps(self, variable: Variable) -> bool:
        """Whether it ends as the number of steps run, be it by way of another counter."""
        return self._counts_from(variable, self.counters)

    def _counts_from(self, variable: Variable, counters: set[Value]) -> bool:
        step = plain(variable.next)
        if step.op not in ops.ADDS or step.dtype != "int32":
            return False
        others = [value for value in step.inputs if plain(value) not in counters]
        is_increment = len(others) == 1 and is_scalar(self.constant(others[0]), 1)
        return is_increment and is_scalar(variable.start.constant, 0)


def plain(value: Value) -> Value:
    return value.behind("Identity")


def loops_in(graph: Graph) -> Iterator[Loop]:
    """Each is looked at only when its turn comes, so the ones before it may have been replaced."""
    for node in graph.find(*ops.LOOPS):
        if loop := while_loop(node):
            yield loop
    for frame in analysis.v1_loops_in(graph):
        if loop := _v1_loop(frame):
            yield loop


def while_loop(node: Node) -> Loop | None:
    if node.is_fed or node.is_removed or len(calls.callees(node)) != 2:
        return None
    test, body = condition_and_body(node)
    parts = zip(
        node.inputs, test.arguments, body.arguments, body.results, node.outputs, strict=True
    )
    variables = [
        Variable(
            start,
            tested.output,
            current.output,
            result.inputs[0],
            [final] if final.uses or node.is_preserved else [],
        )
        for start, tested, current, result, final in parts
    ]
    steady = [variables[index] for index in sorted(analysis.invariant_positions(body))]
    invariants = {value: each.start for each in steady for value in (each.tested, each.current)}
    has_effects = not node.graph.library.is_pure(node) or any(
        _has_checks(function, invariants) for function in (test, body)
    )
    if any(each.custom_gradient for each in body.body.nodes):
        return None
    return Loop(node, test.results[0].inputs[0], variables, invariants, [node], has_effects)


def _has_checks(function: Function, invariants: Mapping[Value, Value]) -> bool:
    """But for the guards that passes put on arguments whose shapes every caller agrees with."""
    body = function.body
    called = [name for call in body.library.calls_in(body) for name in call.functions]
    own = (check.inputs[0] for check in body.find("EnsureShape"))
    return "EnsureShape" in body.library.ops_run_by(called) or any(v not in invariants for v in own)


def _v1_loop(frame: analysis.V1Loop) -> Loop | None:
    variables = [_v1_variable(switch) for switch in frame.switches]
    found = [variable for variable in variables if variable]
    if len(found) < len(variables):
        return None
    ends = ("Enter", "RefEnter", "Exit")
    region = list(reachable(frame.switches, lambda n: () if n.op in ends else n.producers))
    if any(node.custom_gradient for node in region):
        return None
    enters = [node for node in region if node.op == "Enter"]
    invariants = {node.output: node.inputs[0] for node in enters if node.attrs["is_constant"]}
    structure = {
        frame.test,
        *frame.switches,
        *(variable.tested.node for variable in found),
        *enters,
    }
    work = (node for node in region if node not in structure and node.op not in ops.BACK_EDGES)
    has_effects = any(node.is_preserved for node in region) or not all(
        (node.is_pure and node.op != "EnsureShape") or node.op in _V1_STEP_OPS for node in work
    )
    return Loop(frame.test, frame.test.inputs[0], found, invariants, region, has_effects)


def _v1_variable(switch: Node) -> Variable | None:
    merge = switch.inputs[0].node
    exits = switch.output.consumers
    if (enter := analysis.entry_of(merge)) is None or any(
        n.op != "Exit" or n.is_fed for n in exits
    ):
        return None
    if any(node.control_inputs for node in exits):
        return None
    (back,) = (value for value in merge.inputs if value.node is not enter)
    finals = [node.output for node in exits]
    return Variable(enter.inputs[0], merge.output, switch.outputs[1], back.inputs[0], finals)
