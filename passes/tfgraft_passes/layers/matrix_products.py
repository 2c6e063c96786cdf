"""Spell products as the 2-D `MatMul` that the runtime fuses, and let them do their transposing."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from tfgraft_api import (
    EXACT,
    ROUNDING,
    Dim,
    Expr,
    Replacement,
    RuleSet,
    Value,
    alternatives,
    analysis,
    any_of,
    const,
    decline,
    many,
    op,
    ops,
    rule,
)
from tfgraft_passes.layers.layer import LAYER, NOT_A_LAYER, Layer, is_precise, is_shared
from tfgraft_passes.layers.transposes import TRANSPOSED, is_permutation

FLAGGED = "transposed by a flag (not for OpenCV 4)"

_REGROUPED = op["Reshape", "Squeeze"](LAYER, many("target")).named("view")
_BATCHED = op[ops.BATCHED_PRODUCTS]("x", const("weights")).named("product")
_EQUATION = re.compile(r"(?P<x>(\.\.\.)?[a-zA-Z]*),(?P<weights>[a-zA-Z]+)->(?P<result>.*)")


@rule(op.BiasAdd(_BATCHED, const("bias")).named("biased"), accuracy=ROUNDING)
def flatten_batched_product(x: Value, product: Value, bias: Value, biased: Value) -> Replacement:
    if product.has_other_consumers:
        return decline("the product is also used without its bias")
    if (layer := Layer.of(product, biased)) is None or analysis.transposes(product)[0]:
        return decline(NOT_A_LAYER)
    if (shape := x.shape) is None or len(shape) < 2 or shape[-1] != layer.input_channels:
        return decline("the input's last size is not sure to fit the weights")
    rows = op.Reshape(x, [-1, layer.input_channels])
    flat = op.MatMul(rows, layer.weights, transpose_b=analysis.transposes(product)[1])
    return unflatten(op.BiasAdd(flat, bias), x, shape[:-1], [layer.channels])


@rule(op.Einsum("x", const("weights")).named("product"), accuracy=ROUNDING)
def flatten_einsum(x: Value, weights: Value, product: Value) -> Replacement:
    """`abc,cde->abde` and the like: the input's last axes are summed, and new ones follow."""
    array = weights.array
    split = _split_equation(product.attrs["equation"])
    if split is None or not is_precise(product) or not array.size or len(split[2]) != array.ndim:
        return decline("it is no dense layer over the input's last axes")
    kept, count, order = split
    array = array.transpose(order)
    summed, added = array.shape[:count], array.shape[count:]
    if (shape := x.shape) is None or shape[-count:] != summed:
        return decline("the input's last sizes are not sure to fit the weights")
    leading, letters = shape[:-count], len(kept.lstrip("."))
    if len(leading) < letters or (len(leading) > letters and "." not in kept):
        return decline("the input's rank does not fit the equation")
    rows = op.Reshape(x, [-1, math.prod(summed)])
    if array.ndim == 2 and count == 1 and weights.has_other_consumers:
        flat = op.MatMul(rows, weights, transpose_b=order == [1, 0])  # A copy would be stored too.
    else:
        flat = op.MatMul(rows, array.reshape(math.prod(summed), -1))
    return unflatten(flat, x, leading, added)


@rule(op["Relu", "Relu6", "LeakyRelu"](_REGROUPED).named("result"), accuracy=EXACT)
def activate_before_reshape(biased: Value, view: Value, result: Value) -> Replacement:
    """The runtime fuses an activation only with the `BiasAdd` right before it."""
    if biased is None or is_shared(biased, view):
        return decline("the layer has no bias, or its own result is needed too")
    return op[view.op](op[result.op](biased, **result.attrs), *view.inputs[1:], **view.attrs)


@rule(
    any_of(
        op[ops.MATRIX_PRODUCTS](TRANSPOSED, "other").named("product"),
        op[ops.MATRIX_PRODUCTS]("other", TRANSPOSED).named("product"),
    ),
    accuracy=ROUNDING,
)
def absorb_operand_transpose(
    x: Value, perm: Value, transposed: Value, product: Value
) -> Replacement:
    """A transpose that leaves the last axis in place copies whole rows, or has nothing to do."""
    order = perm.array.tolist()
    if not is_permutation(perm) or len(order) < 2 or order[-2] != len(order) - 1:
        return decline("the last axis does not become the second to last")
    if transposed.has_other_consumers or not is_precise(product):
        return decline("the transposed value is needed anyway, or is no float32 or float64")
    side = product.inputs.index(transposed)
    operands: list[Value | Expr] = list(product.inputs)
    operands[side] = op.Transpose(x, [*order[:-2], order[-1], order[-2]])
    flipped = {analysis.transpose_flags(product)[side]: not analysis.transposes(product)[side]}
    flagged = op[product.op](*operands, **{**product.attrs, **flipped})
    return _unless_misread(product, flagged, flipped)


@rule(
    op.Transpose(op[ops.MATRIX_PRODUCTS]("left", "right").named("product"), const("perm")),
    accuracy=ROUNDING,
)
def absorb_result_transpose(left: Value, right: Value, product: Value, perm: Value) -> Replacement:
    """(A B)' is B' A'."""
    rank = perm.array.size
    if perm.array.tolist() != [*range(rank - 2), rank - 1, rank - 2] or product.rank != rank:
        return decline("it does more than swap the last two axes")
    if product.has_other_consumers or not is_precise(product) or left.dtype is not right.dtype:
        return decline("the product is needed anyway, or is no float32 or float64")
    if left.constant or right.constant:
        return decline("weights are fastest untransposed, on the side where they are")
    flipped = [not flag for flag in reversed(analysis.transposes(product))]
    flags = dict(zip(analysis.transpose_flags(product), flipped, strict=True))
    flagged = op[product.op](right, left, **{**product.attrs, **flags})
    return _unless_misread(product, flagged, flags)


def _unless_misread(product: Value, flagged: Expr, flags: Mapping[str, bool]) -> Replacement:
    """OpenCV 4 ignores these flags without a word, in the products that it knows."""
    is_misread = product.op in ("MatMul", "BatchMatMul") and any(flags.values())
    return alternatives({FLAGGED: flagged}) if is_misread else flagged


@rule(op[ops.MATRIX_PRODUCTS]("x", const("weights")).named("product"), accuracy=ROUNDING)
def transpose_weights_once(x: Value, weights: Value, product: Value) -> Replacement:
    """Models that come from PyTorch store them transposed, which the CPU kernel reads slowly."""
    if not analysis.transposes(product)[1] or weights.has_other_consumers:
        return decline("the weights are not transposed, or are shared")
    if (layer := Layer.of(product)) is None:
        return decline(NOT_A_LAYER)
    upright = np.ascontiguousarray(weights.array.T)
    return layer.product_with(x, upright, **{analysis.transpose_flags(product)[1]: False})


def _split_equation(equation: str) -> tuple[str, int, list[int]] | None:
    """The input's kept labels, how many are summed, and the weights' axes: summed, then new."""
    if (parts := _EQUATION.fullmatch(equation)) is None:
        return None
    x, weights, result = parts.group("x", "weights", "result")
    letters = x.lstrip(".")
    if len(set(letters)) != len(letters) or len(set(weights)) != len(weights):
        return None
    count = len(set(letters) & set(weights))
    kept, summed = x[: len(x) - count], x[len(x) - count :]
    labels = summed + result.removeprefix(kept)
    if not count or not result.startswith(kept) or sorted(labels) != sorted(weights):
        return None
    if set(kept) & set(weights):
        return None
    return kept, count, [weights.index(label) for label in labels]


def unflatten(flat: Expr, x: Value, leading: Sequence[Dim], added: Sequence[int]) -> Expr:
    """Give the rows of `flat` the leading sizes of `x` back."""
    sizes = [size if isinstance(size, int) else -1 for size in leading]
    if sizes.count(-1) <= 1 and 0 not in sizes:
        return op.Reshape(flat, np.array([*sizes, *added], np.int32))
    own = op.Slice(op.Shape(x), [0], [len(leading)])
    return op.Reshape(flat, op.ConcatV2([own, np.array(added, np.int32)], 0))


RULES = RuleSet(
    flatten_batched_product,
    flatten_einsum,
    activate_before_reshape,
    absorb_operand_transpose,
    absorb_result_transpose,
    transpose_weights_once,
)
