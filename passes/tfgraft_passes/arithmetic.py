"""Arithmetic identities. The exact ones hold for NaN, infinities and -0.0 too."""

import ml_dtypes
import numpy as np

from tfgraft_api import (
    EXACT,
    FAST_MATH,
    Replacement,
    RuleSet,
    Value,
    any_of,
    const,
    decline,
    op,
    ops,
    rule,
)

_ADD = op[ops.ADDS]
_BROADCASTS = "the constant might broadcast the other operand to a new shape"


@rule(op["Mul", "RealDiv", "Div"]("x", const("one")), accuracy=EXACT)
def drop_factor_of_one(x: Value, one: Value) -> Replacement:
    if x.dtype.is_complex or not _is_all(one, 1):
        return decline("the constant is not a real 1")
    return x if _keeps_shape(one, x) else decline(_BROADCASTS)


@rule(op["Add", "AddV2", "Sub"]("x", const("zero")).named("result"), accuracy=EXACT)
def drop_zero_term(x: Value, zero: Value, result: Value) -> Replacement:
    """x - 0.0 and x + -0.0 are x, but x + 0.0 turns -0.0 into 0.0."""
    neutral = -0.0 if x.dtype.is_floating and result.op != "Sub" else 0
    if x.dtype.is_complex or not _is_all(zero, neutral):
        return decline(f"the constant is not a real {neutral}")
    return x if _keeps_shape(zero, x) else decline(_BROADCASTS)


@rule(op["LogicalAnd", "LogicalOr"]("x", const("flag")).named("result"), accuracy=EXACT)
def drop_neutral_flag(x: Value, flag: Value, result: Value) -> Replacement:
    if not _is_all(flag, result.op == "LogicalAnd"):
        return decline("the constant can decide the result")
    return x if _keeps_shape(flag, x) else decline(_BROADCASTS)


@rule(
    any_of(*(op[name](op[name]("x")) for name in ("Neg", "LogicalNot", "Invert", "Conj"))),
    accuracy=EXACT,
)
def cancel_involution(x: Value) -> Replacement:
    return x


@rule(
    any_of(
        *(
            op[name](op[name]("x").named("once"))
            for name in ("Abs", "Relu", "Relu6", "Floor", "Ceil", "Rint", "Round", "ZerosLike")
        )
    ),
    accuracy=EXACT,
)
def drop_repeated_idempotent(once: Value) -> Replacement:
    return once


@rule(_ADD("x", op.Neg("y").named("negated")), accuracy=EXACT)
def add_negation_as_subtraction(x: Value, y: Value, negated: Value) -> Replacement:
    if negated.has_other_consumers:
        return decline("the negation is needed anyway")
    return op.Sub(x, y)


@rule(op.Sub("x", op.Neg("y").named("negated")), accuracy=EXACT)
def subtract_negation_as_addition(x: Value, y: Value, negated: Value) -> Replacement:
    if negated.has_other_consumers:
        return decline("the negation is needed anyway")
    return op.AddV2(x, y)


@rule(op.Mul(op.Neg("x").named("negated"), const("factor")), accuracy=EXACT)
def negate_the_factor(x: Value, negated: Value, factor: Value) -> Replacement:
    if negated.has_other_consumers or not x.dtype.is_floating:
        return decline("the negation is needed anyway, or is not of real numbers")
    return op.Mul(x, -factor.array)


@rule(op.LogicalNot(op["Equal", "NotEqual"]("x", "y").named("test")), accuracy=EXACT)
def negate_equality(x: Value, y: Value, test: Value) -> Replacement:
    """Unlike `<` and `>=`, these two are opposites for NaN as well."""
    if test.has_other_consumers:
        return decline("the comparison is needed anyway")
    return op["NotEqual" if test.op == "Equal" else "Equal"](x, y, **test.attrs)


@rule(op.AddN("x"), accuracy=EXACT)
def drop_sum_of_one(x: Value) -> Replacement:
    return x


@rule(op[ops.REDUCTIONS]("x", const("axes")), accuracy=EXACT)
def drop_reduction_over_no_axes(x: Value, axes: Value) -> Replacement:
    return decline("it has axes to reduce") if axes.array.size else x


@rule(op["Select", "SelectV2"](const("flag"), "yes", "no").named("select"), accuracy=EXACT)
def select_by_constant(flag: Value, yes: Value, no: Value, select: Value) -> Replacement:
    if flag.array.ndim:
        return decline("the condition is no scalar")
    chosen, other = (yes, no) if flag.array else (no, yes)
    if select.op == "Select" and (yes.shape is None or yes.shape != no.shape):
        return decline("the operands' shapes are not sure to be equal, which it checks")
    if select.op == "SelectV2" and not _keeps_shape(other, chosen):
        return decline("the other operand might broadcast the chosen one to a new shape")
    return chosen


@rule(op.RealDiv("x", const("divisor")), accuracy=FAST_MATH)
def divide_by_multiplying(x: Value, divisor: Value) -> Replacement:
    if not x.dtype.is_floating:
        return decline("it is no division of real numbers")
    with np.errstate(all="ignore"):
        reciprocal = 1 / divisor.array
    tiny = ml_dtypes.finfo(reciprocal.dtype).tiny  # type: ignore[no-untyped-call]
    if not (np.isfinite(reciprocal) & (np.abs(reciprocal) >= tiny)).all():
        return decline("the reciprocal is out of range")
    return op.Mul(x, reciprocal)


@rule(op["Add", "AddV2", "BiasAdd"]("x", const("zero")), accuracy=FAST_MATH)
def drop_positive_zero_term(x: Value, zero: Value) -> Replacement:
    if not _is_all(zero, 0):
        return decline("the constant is not 0")
    return x if _keeps_shape(zero, x) else decline(_BROADCASTS)


def _is_all(value: Value, number: float) -> bool:
    return value.constant is not None and value.constant.is_all(number)


def _keeps_shape(operand: Value, x: Value) -> bool:
    """Whether broadcasting `operand` against `x` is sure to give the shape of `x`."""
    if (own := operand.shape) is None:
        return False
    if own.size == 1:
        return not own or len(own) <= (x.rank or 0)
    return (shape := x.shape) is not None and own.broadcasts_to(shape)


RULES = RuleSet(
    drop_factor_of_one,
    drop_zero_term,
    drop_neutral_flag,
    cancel_involution,
    drop_repeated_idempotent,
    add_negation_as_subtraction,
    subtract_negation_as_addition,
    negate_the_factor,
    negate_equality,
    drop_sum_of_one,
    drop_reduction_over_no_axes,
    select_by_constant,
    divide_by_multiplying,
    drop_positive_zero_term,
)
