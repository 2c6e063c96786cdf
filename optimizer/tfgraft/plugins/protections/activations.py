"""Keeping the runtime from taking arithmetic for an activation that it only resembles.

Once their numbers are constants, it fuses a GELU or a hard swish if each is within 0.01 of the
usual one, and makes a `LeakyRelu` of `max(x, a * x)` even if `a` is above 1.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations

from tfgraft.plugins.protections.spellings import (
    DIVISIONS,
    SCALINGS,
    SUMS,
    adds_axes,
    number,
    operands,
    plain,
    scaling,
    users,
)
from tfgraft.transforms.barrier import add_barrier
from tfgraft_api import Graph, Node, Value, ops

_USUAL = {
    "Erf": (math.sqrt(0.5), 1, 0.5),
    "Erfc": (math.sqrt(0.5), 0.5),
    "Tanh": (math.sqrt(2 / math.pi), 0.044715, 1, 0.5),
    "Relu6": (3, 1 / 6),
}
"""The numbers in the activation that has this op as its gate."""
_ACCEPTED = 0.011
_ROUNDING = 2e-5
_ARITHMETIC = (*SUMS, *SCALINGS, "Square", "Pow")
_STEPS = 6
_MOST_FOLDED = 3
_BEHIND_A_FUSED_ELU = (ops.ADDS, SCALINGS, ("BiasAdd", *ops.ADDS), ("MatMul",), ("AddV2",))


def protect_activations(graph: Graph) -> None:
    for gate in graph.find(*_USUAL):
        if plain(gate.inputs[0]).op in _ARITHMETIC and _is_a_near_miss(gate):
            add_barrier(gate.output, list(gate.output.uses))
    for maximum in graph.find("Maximum"):
        for index in 0, 1:
            if _is_no_leaky_relu(*operands(maximum.output)[:: 1 - 2 * index]):
                add_barrier(maximum.inputs[index], [(maximum, index)])
    for elu in graph.find("Elu"):
        if _follows_a_scaled_layer(elu.inputs[0]):
            add_barrier(elu.inputs[0], [(elu, 0)])


def _is_a_near_miss(gate: Node) -> bool:
    before = _arithmetic(gate.output, operands)
    after = _arithmetic(gate.output, lambda v: (out for user in users(v) for out in user.outputs))
    sources = {each for value in before for each in operands(value) if number(each) is None}
    linear = [v for each in after for v in operands(each) if scaling(v)]
    around = {*before, *after, *linear}
    if not after:
        return False
    numbered = [value for value in around if any(number(v) is not None for v in value.inputs)]
    if gate.op == "Relu6" and any(source.port for source in sources):  # It forgets the port.
        return True
    found = [size for value in numbered for size in _folded(value)]
    if not all(any(abs(size - usual) < _ACCEPTED for size in found) for usual in _USUAL[gate.op]):
        return False
    precision = max(_ROUNDING, 2.0**-8 * (gate.output.dtype.size == 2))
    misses = (
        usual * precision < abs(size - usual) < _ACCEPTED
        for usual in _USUAL[gate.op]
        for size in found
    )
    return any(misses) or any(adds_axes(value.node) for value in numbered)


def _arithmetic(start: Value, neighbors: Callable[[Value], Iterable[Value]]) -> set[Value]:
    found, last = set[Value](), {start}
    for _ in range(_STEPS):
        last = {each for value in last for each in neighbors(value) if each.op in _ARITHMETIC}
        found |= last
    return found


def _folded(value: Value) -> Iterator[float]:
    """The size of each number that Grappler may make of those in this chain of sums or products."""
    family = SUMS if value.op in SUMS else SCALINGS
    chain, numbers = [value], []
    for each in chain:
        for index, operand in enumerate(operands(each)):
            if (found := number(operand)) is None:
                chain += [operand] if operand.op in family and len(chain) < _STEPS else []
            elif index and each.op in ("Sub", *DIVISIONS):
                numbers.append(-found if each.op == "Sub" else 1 / (found or math.inf))
            else:
                numbers.append(found)
    for count in range(1, _MOST_FOLDED + 1):
        for some in combinations(numbers, count):
            yield abs(sum(some) if family is SUMS else math.prod(some))


def _is_no_leaky_relu(scaled: Value, x: Value) -> bool:
    """Whether `max(scaled, x)` would be made one, and differ from it."""
    slope, steps = 1.0, []
    while scaled.node is not x.node:
        if (step := scaling(scaled)) is None:
            return False
        steps.append(scaled.node)
        scaled, slope = step[0], slope * step[1]
    if not steps or slope < 0:
        return False
    # With a slope of 0 it differs at infinity, and it forgets the port.
    is_right = 0 < slope <= 1 and not scaled.port and not x.port
    return not is_right or any(step.is_preserved or adds_axes(step) for step in steps)


def _follows_a_scaled_layer(value: Value) -> bool:
    """It would fold `(layer * a + b)` into the weights, whatever the shapes of `a` and `b`."""
    found = [plain(value)]
    for op_types in _BEHIND_A_FUSED_ELU:
        found = [each for value in found if value.op in op_types for each in operands(value)]
    return bool(found)
