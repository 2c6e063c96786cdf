"""What keeps numbers in their order is not needed to find the largest of them.

Rounding can make two results equal whose operands differ, and then another index wins.
"""

from __future__ import annotations

from tfgraft_api import (
    FAST_MATH,
    Expr,
    Replacement,
    RuleSet,
    Value,
    again,
    analysis,
    const,
    decline,
    op,
    ops,
    reachable,
    rule,
)

_RISING = (
    *("Elu", "Erf", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh"),
    *("Asinh", "Atan", "Exp", "Expm1", "Sinh"),
)
_NEARLY_ZERO = 1e-37
_NO_SUCH_STEP = "no step that keeps the order is computed for it alone"


@rule(op["ArgMax", "ArgMin"]("x", const("axis")).named("best"), accuracy=FAST_MATH)
def rank_before_rising_step(x: Value, axis: Value, best: Value) -> Replacement:
    earlier = _without_a_step(x, axis.array.item()) if axis.array.size == 1 else None
    return again(best.node, earlier, axis) if earlier else decline(_NO_SUCH_STEP)


@rule(op.TopKV2("x", "k").named("top"), accuracy=FAST_MATH)
def take_top_before_rising_step(x: Value, k: Value, top: Value) -> Replacement:
    """If the values are needed too, an activation is left to do on those alone."""
    if x.op in _RISING and _is_private(x):
        values, indices = again(top.node, x.inputs[0], k).outputs(2)
        return again(x.node, values), indices
    if top.uses or top.node.is_preserved or (earlier := _without_a_step(x, -1)) is None:
        return decline(_NO_SUCH_STEP)
    return None, again(top.node, earlier, k)[1]


def _without_a_step(x: Value, axis: int) -> Value | Expr | None:
    """A tensor in the same order along the axis, from before the nearest step that computes."""
    moves: list[Value] = []
    while _is_private(x) and x.op in ops.RESHAPES | {"Transpose"}:
        found = analysis.axis_map(x.node)
        before, after = (found.operands[0] or (), found.results[0] or ()) if found else ((), ())
        if (
            not -len(after) <= axis < len(after)
            or len(after[axis]) != 1
            or after[axis] not in before
        ):
            return None
        moves.append(x)
        x, axis = x.inputs[0], before.index(after[axis]) - len(before)
    earlier: Value | Expr | None = _operand_in_order(x, axis) if _is_private(x) else None
    for move in reversed(moves):
        earlier = earlier and again(move.node, earlier, *move.inputs[1:])
    return earlier


def _operand_in_order(x: Value, axis: int) -> Value | None:
    if x.op in _RISING:
        return x.inputs[0]
    if x.op in ("Softmax", "LogSoftmax"):
        return x.inputs[0] if axis == -1 or axis + 1 == x.rank else None
    if x.op == "SelectV2":
        return x.inputs[2] if _only_nudges_zeros(x) else None
    if x.op in ("Log", "Sqrt"):
        return x.inputs[0] if analysis.Ranges().of(x.inputs[0]).low >= 0 else None
    if x.op not in ops.ADDS | {"Sub", "Mul", "RealDiv"} or not (shape := x.shape):
        return None
    # The other operand must be the same all along the axis.
    axis -= len(shape) if axis >= 0 else 0
    for kept, other in (x.inputs, x.inputs[::-1])[: 2 if x.op in ops.COMMUTATIVE else 1]:
        sizes = other.shape
        if sizes is None or kept.shape != shape or (-len(sizes) <= axis and sizes[axis] != 1):
            continue
        if x.op not in ("Mul", "RealDiv") or _is_positive(other):
            return kept
    return None


def _only_nudges_zeros(select: Value) -> bool:
    """Keras puts the tiniest negative number in the place of -0.0."""
    condition, nudged, x = select.inputs
    number = nudged.constant
    if number is None or number.shape or not abs(float(number.array)) < _NEARLY_ZERO:
        return False
    tests = reachable([condition], lambda each: each.inputs if each.op == "LogicalAnd" else ())
    operands = (test.inputs for test in tests if test.op == "Equal")
    is_zero = any(
        left is x and right.constant and right.constant.is_all(0) for left, right in operands
    )
    return is_zero and x.shape is not None and x.shape == select.shape


def _is_positive(value: Value) -> bool:
    is_a_softmax_total = value.op == "Sum" and value.inputs[0].op == "Exp"
    return is_a_softmax_total or analysis.Ranges().of(value).low > 0


def _is_private(x: Value) -> bool:
    is_real = x.dtype is not None and x.dtype.is_floating
    return is_real and x.node.is_pure and not x.has_other_consumers and not x.node.custom_gradient


RULES = RuleSet(rank_before_rising_step, take_top_before_rising_step)
