"""Arithmetic as the runtime's patterns see it, once its other optimizers have tidied it."""

from __future__ import annotations

from collections.abc import Iterator

from tfgraft_api import Node, Value, ops, reachable

SUMS = (*ops.ADDS, "Sub")
DIVISIONS = ("RealDiv", "Div")
SCALINGS = ("Mul", "Neg", *DIVISIONS)


def plain(value: Value) -> Value:
    """The value behind the steps that Grappler removes."""
    while (operand := _idle_operand(value.node)) is not None:
        value = operand
    return value


def operands(value: Value) -> list[Value]:
    return [plain(each) for each in value.inputs]


def users(value: Value) -> Iterator[Node]:
    """Those past the steps that Grappler removes."""
    found = reachable(value.consumers, lambda n: n.output.consumers if _idle_operand(n) else ())
    return (user for user in found if _idle_operand(user) is None)


def number(value: Value) -> float | None:
    """The one element of a real constant."""
    tensor = plain(value).behind("Cast").constant
    is_number = tensor is not None and tensor.size == 1 and tensor.dtype.is_floating
    return float(tensor.array.item()) if tensor and is_number else None


def scaling(value: Value) -> tuple[Value, float] | None:
    """The operand and the factor, if the value is a product with one number."""
    if value.op not in SCALINGS:
        return None
    if value.op == "Neg":
        return plain(value.inputs[0]), -1.0
    first, second = operands(value)
    if (factor := number(second)) is not None:
        return first, factor if value.op == "Mul" else 1 / factor if factor else float("inf")
    factor = number(first) if value.op == "Mul" else None
    return None if factor is None else (second, factor)


def adds_axes(node: Node) -> bool:
    """Whether a constant of one element may broadcast the other operand. No fused op would."""
    ranks = [len(tensor.shape) for v in node.inputs if (tensor := plain(v).constant)]
    others = [value for value in node.inputs if not plain(value).constant]
    return any(ranks) and any(max(ranks) > (value.rank or 0) for value in others)


def _idle_operand(node: Node) -> Value | None:
    if node.is_preserved:
        return None
    if node.op in ops.IDENTITIES:
        return node.inputs[0]
    if node.op in (*SUMS, "BiasAdd"):
        for operand, term in (node.inputs, node.inputs[::-1])[: 1 + (node.op in ops.ADDS)]:
            if term.constant and term.constant.is_all(0):
                return operand
    return None
