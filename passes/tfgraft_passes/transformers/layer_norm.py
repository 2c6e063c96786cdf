"""Layer norm as `c = x - mean(x)`, then `c * rsqrt(mean(c * c) + epsilon) * gamma + beta`.

That takes fewer passes over `x` than what libraries write, and is no less accurate.
"""

from collections.abc import Sequence

from tfgraft_api import (
    ROUNDING,
    Expr,
    Node,
    Replacement,
    RuleSet,
    Value,
    analysis,
    any_of,
    const,
    decline,
    op,
    ops,
    reachable,
    rule,
)
from tfgraft_passes.layers.layer import is_precise, is_shared

_ADD = op[ops.ADDS]
_MEAN = op.Mean("x", const("axes"), keep_dims=True).named("mean")
_HELD_MEAN = any_of(op.StopGradient(_MEAN), _MEAN)
_DEVIATION = op.Sub("x", _HELD_MEAN).named("deviation")
_SQUARES = any_of(
    op.SquaredDifference("x", _HELD_MEAN).named("squares"),
    op.Square(_DEVIATION).named("squares"),
)
_VARIANCE = op.Mean(_SQUARES, const("same_axes"), keep_dims=True).named("variance")
_MEAN_DEVIATION = op.Mean(op.Sub("x", _HELD_MEAN), const("third_axes"), keep_dims=True)
_SPREAD = op.Rsqrt("sum")
_FACTOR = any_of(op.Mul(_SPREAD, "gamma").named("factor"), _SPREAD.named("factor"))
_SHIFT = any_of(
    op.Sub("beta", op.Mul(_MEAN, "factor")).named("shift"),
    _ADD(op.Mul(op.Neg(_MEAN), "factor"), "beta").named("shift"),
    op.Mul(op.Neg(_MEAN), "factor").named("shift"),
)
_MOST_TERMS = 64
_NO_LAYER_NORM = "it is no float32 or float64 normalization over the last axis"


@rule(_ADD(op.Mul("x", _FACTOR).named("scaled"), _SHIFT), accuracy=ROUNDING)
def center_before_scaling(
    x: Value,
    mean: Value,
    factor: Value,
    gamma: Value | None,
    beta: Value | None,
    scaled: Value,
    shift: Value,
) -> Replacement:
    """x * f + (beta - mean * f), where f = spread * gamma is as large as x."""
    if not _is_over_last_axis(mean):
        return decline(_NO_LAYER_NORM)
    if is_shared(scaled, shift):
        return decline("a part of it is needed too")
    if gamma is None:
        normalized = op.Mul(op.Sub(x, mean), factor)
    else:
        spread = factor.inputs[factor.inputs[0] is gamma]
        normalized = op.Mul(op.Mul(op.Sub(x, mean), spread), gamma)
    return normalized if beta is None else _shifted(normalized, x, gamma, beta)


@rule(_VARIANCE, accuracy=ROUNDING)
def square_the_centered_input(
    x: Value, mean: Value, same_axes: Value, squares: Value, deviation: Value | None
) -> Replacement:
    """The gradient of a variance by the mean is 0, so stopping it changes nothing."""
    if not _is_over_last_axis(mean, same_axes):
        return decline(_NO_LAYER_NORM)
    centered = _centered(x, mean)
    if not centered or deviation in centered or is_shared(squares):
        return decline("the centered input is not computed anyway, or is squared already")
    return op.Mean(op.Square(op.Sub(x, mean)), same_axes, keep_dims=True)


@rule(
    op.Maximum(op.Sub(_VARIANCE, op.Square(_MEAN_DEVIATION)), 0).named("corrected"),
    accuracy=ROUNDING,
)
def drop_variance_correction(
    x: Value, mean: Value, same_axes: Value, third_axes: Value, variance: Value, corrected: Value
) -> Replacement:
    """The square of the mean deviation is the mean's rounding error, and all of a flat row's.

    A row that learned weights have just made is not flat, and has larger errors of its own.
    """
    if not _is_over_last_axis(mean, same_axes, third_axes):
        return decline(_NO_LAYER_NORM)
    is_padded = not corrected.node.is_preserved and all(map(_adds_epsilon, corrected.consumers))
    if not is_padded or not _has_a_learned_term(x):
        return decline("the variance of a flat row must stay 0")
    return variance


@rule(
    op.Square(op.Mean(op.Sub("x", op.StopGradient(_MEAN)), const("same_axes"), keep_dims=True)),
    accuracy=ROUNDING,
)
def correct_with_the_centered_input(x: Value, mean: Value, same_axes: Value) -> Replacement:
    """A correction that stays has the same value so, and its gradient was a rounding error."""
    if not _is_over_last_axis(mean, same_axes):
        return decline(_NO_LAYER_NORM)
    if not _centered(x, mean):
        return decline("the centered input is not computed anyway")
    return op.Square(op.Mean(op.Sub(x, mean), same_axes, keep_dims=True))


def _centered(x: Value, mean: Value) -> list[Value]:
    users = (user for user in mean.consumers if list(user.inputs) == [x, mean])
    return [user.output for user in users if user.op == "Sub"]


def _adds_epsilon(node: Node) -> bool:
    terms = (analysis.Range.of(value.constant) for value in node.inputs if value.constant)
    return node.op in ops.ADDS and any(term.low > 0 for term in terms)


def _has_a_learned_term(x: Value) -> bool:
    terms = reachable([x], _terms_of, _MOST_TERMS)
    return any(term.op in ops.PRODUCTS and not analysis.has_chosen_weights(term) for term in terms)


def _terms_of(value: Value) -> Sequence[Value]:
    if value.op in (*ops.ADDS, "BiasAdd", "Mul"):
        return value.inputs
    return [value.behind(*ops.IDENTITIES, *ops.RESHAPES, "Transpose")]


def _is_over_last_axis(mean: Value, *other_axes: Value) -> bool:
    x, own = mean.inputs
    return is_precise(mean) and all(
        axes.array.size == 1 and (axes.array.item() == -1 or axes.array.item() + 1 == x.rank)
        for axes in (own, *other_axes)
    )


def _shifted(normalized: Expr, x: Value, gamma: Value | None, beta: Value) -> Expr:
    """`BiasAdd` is the faster one, but does not broadcast."""
    scale, shift = gamma and gamma.constant, beta.constant
    fits = scale and shift and scale.shape == shift.shape == (shift.size,) and shift.size > 1
    return op["BiasAdd" if fits and (x.rank or 0) > 1 else "AddV2"](normalized, beta)


RULES = RuleSet(
    center_before_scaling,
    square_the_centered_input,
    drop_variance_correction,
    correct_with_the_centered_input,
)
