"""The many spellings of `x * scale + shift` with constant scale and shift."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfgraft_api import Array, Value, analysis, ops
from tfgraft_passes.layers.layer import is_precise

ARITHMETIC = ("Mul", "RealDiv", "Div", "Add", "AddV2", "Sub", "BiasAdd", "BiasAddV1")
BATCH_NORMS = ops.FUSED_BATCH_NORMS | {"BatchNormWithGlobalNormalization"}

_LONGEST_CHAIN = 8
_ONE, _ZERO = np.ones(()), np.zeros(())


@dataclass(frozen=True)
class Affine:
    """`result = source * scale + shift`. The arrays are float64, and broadcast as operands do."""

    source: Value
    result: Value
    scale: Array
    shift: Array


def as_affine(value: Value) -> Affine | None:
    if value.op not in (*ARITHMETIC, *BATCH_NORMS) or value.port or not is_precise(value):
        return None
    variable = [operand for operand in value.inputs if operand.constant is None]
    if len(variable) != 1 or not value.node.is_pure or value.node.custom_gradient:
        return None
    (source,) = variable
    constants = [operand.array.astype(np.float64) for operand in value.inputs if operand.constant]
    with np.errstate(all="ignore"):
        if source is value.inputs[0]:
            terms = _terms(value, constants)
        else:
            terms = _terms_with_constant_first(value, constants[0])
    if terms is None or not all(np.isfinite(term).all() for term in terms):
        return None
    return Affine(source, value, *map(np.asarray, terms))


def steps_after(value: Value) -> Iterator[Affine]:
    """The affine steps that follow `value`, as long as each has a single consumer."""
    for _ in range(_LONGEST_CHAIN):
        if len(value.uses) != 1 or not value.consumers[0].outputs:
            return
        if (step := as_affine(value.consumers[0].output)) is None:
            return
        yield step
        value = step.result


def steps_before(value: Value) -> Iterator[Affine]:
    """The affine steps that make `value` and nothing else, from the last to the first."""
    for _ in range(_LONGEST_CHAIN):
        if value.has_other_consumers or (step := as_affine(value)) is None:
            return
        yield step
        value = step.source


def _terms(value: Value, constants: list[Array]) -> tuple[Array, Array] | None:
    match value.op:
        case "Mul":
            return constants[0], _ZERO
        case "RealDiv" | "Div":
            return 1 / constants[0], _ZERO
        case "Add" | "AddV2":
            return _ONE, constants[0]
        case "Sub":
            return _ONE, -constants[0]
        case "BiasAdd" | "BiasAddV1":
            return _along_channels(value, np.ones_like(constants[0]), constants[0])
    return _batch_norm_terms(value, constants)


def _terms_with_constant_first(value: Value, constant: Array) -> tuple[Array, Array] | None:
    if value.op == "Sub":
        return -_ONE, constant
    return _terms(value, [constant]) if value.op in ("Mul", "Add", "AddV2") else None


def _batch_norm_terms(norm: Value, constants: list[Array]) -> tuple[Array, Array] | None:
    if norm.attrs.get("is_training") or len({constant.shape for constant in constants}) != 1:
        return None
    if norm.op in ops.FUSED_BATCH_NORMS:
        gamma, beta, mean, variance = constants
        scale = gamma / np.sqrt(variance + norm.attrs["epsilon"])
    else:
        mean, variance, beta, gamma = constants
        numerator = gamma if norm.attrs["scale_after_normalization"] else _ONE
        scale = numerator / np.sqrt(variance + norm.attrs["variance_epsilon"])
    return _along_channels(norm, scale, beta - mean * scale)


def _along_channels(value: Value, scale: Array, shift: Array) -> tuple[Array, Array] | None:
    rank = value.inputs[0].rank if analysis.is_channels_first(value) else 2
    if rank is None or shift.ndim != 1:
        return None
    shape = (len(shift), *[1] * (rank - 2))
    return scale.reshape(shape), shift.reshape(shape)
