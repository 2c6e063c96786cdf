"""GELU with its constants at both ends, where the layers on either side take them over.

The spelling through `Erf` is left as it is: oneDNN fuses it with the layer before it.
"""

from __future__ import annotations

import numpy as np

from tfgraft_api import (
    FAST_MATH,
    ROUNDING,
    Replacement,
    RuleSet,
    Value,
    analysis,
    any_of,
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
    op.Mul("linear", any_of(_ERFC, op.Mul(_ERFC, const("half")).named("halved"))).named("result"),
    accuracy=ROUNDING,
)
def shorten_gelu(
    linear: Value, argument: Value, gate: Value, halved: Value | None, result: Value
) -> Replacement:
    """a x erfc(b x) is (a / b) h erfc(h) for h = b x. `Erfc` keeps the negative tail accurate."""
    gelu = None if linear is argument or is_shared(gate, halved) else analysis.Gelu.at(result)
    if gelu is None or gelu.is_approximate or not _are_moderate(gelu):
        return decline(_NO_GELU)
    h = op.Mul(gelu.x, -gelu.slope)
    return op.Mul(op.Mul(h, op.Erfc(h)), gelu.factor / -gelu.slope)


@rule(
    op.Mul("linear", any_of(_TANH, op.Mul(_TANH, const("half")).named("halved"))).named("result"),
    accuracy=ROUNDING,
)
def shorten_tanh_gelu(
    linear: Value, argument: Value, gate: Value, halved: Value | None, result: Value
) -> Replacement:
    """a x (1 + tanh(b x + c x^3)) is (a / s) h (1 + tanh(h (h^2 + b / s))) for h = s x, s^3 = c."""
    is_short = argument.op == "Mul" and linear in argument.inputs
    gelu = None if is_short or is_shared(gate, halved) else analysis.Gelu.at(result)
    if gelu is None or gelu.slope * gelu.cube <= 0:
        return decline(_NO_GELU)
    if not _are_moderate(gelu, scale := np.cbrt(gelu.cube)):
        return decline(_NO_GELU)
    h = op.Mul(gelu.x, scale)
    cubic = op.Mul(h, op.AddV2(op.Square(h), gelu.slope / scale))
    return op.Mul(op.Mul(h, op.AddV2(op.Tanh(cubic), 1)), gelu.factor / scale)


@rule(op.Mul("h", op.Erfc("h").single_use()), accuracy=FAST_MATH)
def gelu_through_erf(h: Value) -> Replacement:
    """`Erf` is much the faster, but the difference from 1 loses the negative tail."""
    return op.Mul(h, op.Sub(1, op.Erf(h)))


def _are_moderate(gelu: analysis.Gelu, *others: float) -> bool:
    sizes = map(abs, (gelu.factor, gelu.slope, *others))
    return is_precise(gelu.x) and all(1 / _LARGEST_FACTOR < n < _LARGEST_FACTOR for n in sizes)


RULES = RuleSet(shorten_gelu, shorten_tanh_gelu, gelu_through_erf)
