"""GELU with its constants at both ends, where the layers on either side take them over.

The spelling through `Erf` is left as it is: oneDNN fuses it with the layer before it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import Polynomial

from tfgraft_api import (
    FAST_MATH,
    ROUNDING,
    Replacement,
    RuleSet,
    Value,
    any_of,
    bottom_up,
    const,
    decline,
    op,
    ops,
    rule,
)
from tfgraft_passes.layers.layer import is_precise, is_shared

_LARGEST_FACTOR = 16
_NO_GELU = "it is no float32 or float64 GELU, or it is short already"

_ERFC = op.Erfc("argument").named("gate")
_TANH = op[ops.ADDS](op.Tanh("argument"), 1).named("gate")


@rule(
    op.Mul("linear", any_of(_ERFC, op.Mul(_ERFC, const("half")).named("halved"))),
    accuracy=ROUNDING,
)
def shorten_gelu(
    linear: Value, argument: Value, gate: Value, half: Value | None, halved: Value | None
) -> Replacement:
    """a x erfc(b x) is (a / b) h erfc(h) for h = b x. `Erfc` keeps the negative tail accurate."""
    x, outer = _scaled_input(linear, half)
    inner = _polynomial(argument, x)
    if inner is None or linear is argument or is_shared(gate, halved):
        return decline(_NO_GELU)
    if inner.degree() != 1 or inner.coef[0] or not _are_moderate(x, outer, inner.coef[1]):
        return decline(_NO_GELU)
    h = op.Mul(x, inner.coef[1])
    return op.Mul(op.Mul(h, op.Erfc(h)), outer / inner.coef[1])


@rule(
    op.Mul("linear", any_of(_TANH, op.Mul(_TANH, const("half")).named("halved"))),
    accuracy=ROUNDING,
)
def shorten_tanh_gelu(
    linear: Value, argument: Value, gate: Value, half: Value | None, halved: Value | None
) -> Replacement:
    """a x (1 + tanh(b x + c x^3)) is (a / s) h (1 + tanh(h (h^2 + b / s))) for h = s x, s^3 = c."""
    x, outer = _scaled_input(linear, half)
    inner = _polynomial(argument, x)
    if inner is None or inner.degree() != 3 or inner.coef[::2].any() or is_shared(gate, halved):
        return decline(_NO_GELU)
    slope, scale = inner.coef[1], np.cbrt(inner.coef[3])
    is_short = argument.op == "Mul" and linear in argument.inputs
    if is_short or slope * scale <= 0 or not _are_moderate(x, outer, slope, scale):
        return decline(_NO_GELU)
    h = op.Mul(x, scale)
    cubic = op.Mul(h, op.AddV2(op.Square(h), slope / scale))
    return op.Mul(op.Mul(h, op.AddV2(op.Tanh(cubic), 1)), outer / scale)


@rule(op.Mul("h", op.Erfc("h").single_use()), accuracy=FAST_MATH)
def gelu_through_erf(h: Value) -> Replacement:
    """`Erf` is much the faster, but the difference from 1 loses the negative tail."""
    return op.Mul(h, op.Sub(1, op.Erf(h)))


def _scaled_input(linear: Value, half: Value | None) -> tuple[Value, float]:
    """The value that `linear * half` is a multiple of, and the factor."""
    factor = 1.0 if half is None else _number(half) or 0.0
    if linear.op in ("Mul", "RealDiv"):
        for x in linear.inputs:
            line = None if x.constant else _polynomial(linear, x)
            if line is not None and line.degree() == 1:
                return x, factor * line.coef[1]
    return linear, factor


def _polynomial(start: Value, x: Value) -> Polynomial | None:
    """The value in terms of `x`, if it is computed from that and from scalars."""
    known: dict[Value, Polynomial | None] = {x: Polynomial([0, 1])}

    def operands(value: Value) -> Sequence[Value]:
        return value.inputs if value.op in _OPERATIONS and value.node.is_pure else ()

    def compute(value: Value) -> Polynomial | None:
        if (number := _number(value)) is not None:
            return Polynomial([number])
        terms = [known.get(operand) for operand in operands(value)]
        if not terms or any(term is None or term.degree() > 3 for term in terms):
            return None
        result = _OPERATIONS[value.op](*terms)
        return None if result is None else result.trim()

    return bottom_up(start, operands, compute, known)


def _number(value: Value) -> float | None:
    tensor = value.constant
    is_number = tensor is not None and not tensor.shape and is_precise(value)
    return float(value.array) if is_number and np.isfinite(value.array) else None


def _are_moderate(x: Value, *factors: float) -> bool:
    return is_precise(x) and all(1 / _LARGEST_FACTOR < abs(f) < _LARGEST_FACTOR for f in factors)


def _quotient(left: Polynomial, right: Polynomial) -> Polynomial | None:
    return left / right.coef[0] if not right.degree() and right.coef[0] else None


def _power(base: Polynomial, exponent: Polynomial) -> Polynomial | None:
    is_whole = not exponent.degree() and exponent.coef[0] in (2, 3)
    return base ** int(exponent.coef[0]) if is_whole else None


_OPERATIONS: dict[str, Callable[..., Polynomial | None]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Square": lambda base: base * base,
    "RealDiv": _quotient,
    "Pow": _power,
}

RULES = RuleSet(shorten_gelu, shorten_tanh_gelu, gelu_through_erf)
