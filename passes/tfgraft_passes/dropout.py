"""Dropout that keeps everything: a keep probability of 1, or a rate of 0.

TensorFlow 1 spells its mask `floor(keep + uniform)`, and later versions `uniform >= rate`.
"""

from __future__ import annotations

from tfgraft_api import (
    EXACT,
    Replacement,
    RuleSet,
    Tensor,
    Value,
    analysis,
    any_of,
    const,
    decline,
    op,
    ops,
    rule,
)
from tfgraft_passes.constants import is_scalar


@rule(
    any_of(
        op.Floor(op[ops.ADDS]("noise", const("level"))).named("mask"),
        op.GreaterEqual("noise", const("level")).named("mask"),
    ),
    accuracy=EXACT,
)
def keep_with_certainty(noise: Value, level: Value, mask: Value) -> Replacement:
    for rescaling in (ops.ADDS, ("Mul",)):  # As `tf.random.uniform` writes it.
        if noise.op in rescaling and noise.inputs[1].constant and not noise.inputs[1].array.ndim:
            noise = noise.inputs[0]
    if noise.op not in ops.UNIFORM or level.array.ndim:
        return decline("the operands are not a scalar and numbers that are drawn uniformly")
    if not analysis.Ranges().of(mask).is_within(1, 1):
        return decline("the mask is not sure to be 1")
    return op.Fill(noise.inputs[0], Tensor.of(1, mask.dtype))


_FULL = op.Fill("sizes", const("element")).named("mask")
_NOT_FULL = "the mask does not leave every element as it is"
_NOT_FITTING = "the mask might broadcast the other operand"


@rule(op.Mul("x", any_of(_FULL, op.Cast(_FULL))), accuracy=EXACT)
def drop_full_mask(x: Value, mask: Value, element: Value) -> Replacement:
    if not is_scalar(element.constant, 1) or x.dtype.is_complex:
        return decline(_NOT_FULL)
    return x if _fits(mask, x) else decline(_NOT_FITTING)


@rule(op.SelectV2(any_of(_FULL, const("mask")), "x", const("dropped")), accuracy=EXACT)
def select_by_full_mask(
    x: Value, mask: Value, element: Value | None, dropped: Value
) -> Replacement:
    if not (element or mask).array.all() or dropped.shape:
        return decline(_NOT_FULL)
    return x if _fits(mask, x) else decline(_NOT_FITTING)


def _fits(mask: Value, x: Value) -> bool:
    if any(sizes.op == "Shape" and sizes.inputs[0] is x for sizes in mask.inputs):
        return True
    return mask.shape is not None and x.shape is not None and mask.shape.broadcasts_to(x.shape)


RULES = RuleSet(keep_with_certainty, drop_full_mask, select_by_full_mask)
