"""Merge and cancel transposes, and sink them through the ops in between so that they meet."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfgraft_api import (
    EXACT,
    ROUNDING,
    Array,
    Expr,
    GrapplerItem,
    Replacement,
    RuleSet,
    Value,
    analysis,
    any_of,
    const,
    decline,
    many,
    op,
    ops,
    rule,
)
from tfgraft_passes.dtypes import is_common
from tfgraft_passes.layers.layer import is_channels_first

TRANSPOSED = op.Transpose("x", const("perm")).named("transposed")

_UNARY = ("Abs", "Cast", "Ceil", "Floor", "LeakyRelu", "Neg", "Square")
_BINARY = ("Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "SquaredDifference")
# Their last bit, or a zero's sign, depends on whether an element is in a vector or the remainder.
_APPROXIMATED = ("Elu", "Erf", "Erfc", "Relu", "Relu6", "Selu", "Sigmoid", "Softplus", "Tanh")
_PADS = ("Pad", "PadV2", "MirrorPad")
_PASSABLE = {*_UNARY, *_BINARY, *_APPROXIMATED, *_PADS, *ops.FUSED_BATCH_NORMS, "BiasAdd", "Mean"}
_LOOKAHEAD = 8
_MOST_BROADCAST_AXES = 5


@rule(TRANSPOSED, accuracy=EXACT)
def drop_identity_transpose(x: Value, perm: Value) -> Replacement:
    if perm.array.tolist() != list(range(perm.array.size)):
        return decline("it moves axes")
    return x if x.rank == perm.array.size else decline("the rank is unknown")


@rule(op.Transpose(TRANSPOSED, const("outer")), accuracy=EXACT)
def merge_transposes(x: Value, perm: Value, outer: Value) -> Replacement:
    if not (is_permutation(perm) and is_permutation(outer) and perm.shape == outer.shape):
        return decline("they are not two orders of the same axes")
    return op.Transpose(x, perm.array[outer.array])


@rule(op[_UNARY](TRANSPOSED).named("result"), accuracy=EXACT)
def sink_through_unary(x: Value, transposed: Value, result: Value) -> Replacement:
    return _sink(transposed, result, lambda order: _again(result, x))


@rule(op[_APPROXIMATED](TRANSPOSED).named("result"), accuracy=ROUNDING)
def sink_through_activation(x: Value, transposed: Value, result: Value) -> Replacement:
    return _sink(transposed, result, lambda order: _again(result, x))


@rule(
    any_of(
        op[_BINARY](TRANSPOSED, "other").named("result"),
        op[_BINARY]("other", TRANSPOSED).named("result"),
    ),
    accuracy=EXACT,
)
def sink_through_binary(transposed: Value, result: Value, item: GrapplerItem) -> Replacement:
    if result.op in ("Maximum", "Minimum") and item.settings.accuracy is EXACT:
        return decline("which of 0.0 and -0.0 it picks depends on an element's place")
    if _grows(transposed, result):
        return decline("broadcasting would leave more to transpose")
    is_uniform = any(value.constant and value.constant.size == 1 for value in result.inputs)
    if transposed.inputs[1].array.size > _MOST_BROADCAST_AXES and not is_uniform:
        return decline("in another order, the axes might be too many for the kernel to broadcast")
    return _sink(transposed, result, lambda order: _again(result, *_undo(result.inputs, order)))


@rule(op.ConcatV2(TRANSPOSED, many("others"), const("axis")).named("result"), accuracy=EXACT)
def sink_through_concat(transposed: Value, axis: Value, result: Value) -> Replacement:
    def concatenate(order: Array) -> Expr | None:
        parts, along = _undo(result.inputs[:-1], order), _axes(axis, order)
        if along is None or along.ndim or not all(isinstance(part, Value) for part in parts):
            return None
        return op.ConcatV2(parts, along)

    if sum(part.has_other_consumers for part in result.inputs[:-1]) == len(result.inputs) - 1:
        return decline("the transposed parts are needed anyway")
    return _sink(transposed, result, concatenate, is_free=True)


@rule(op[_PADS](TRANSPOSED, const("paddings"), many("fill")).named("result"), accuracy=EXACT)
def sink_through_padding(
    x: Value,
    transposed: Value,
    paddings: Value,
    fill: list[Value],
    result: Value,
    item: GrapplerItem,
) -> Replacement:
    if item.settings.accuracy is EXACT and _feeds_a_convolution(result):
        return decline("oneDNN fuses it with the convolution after it, which rounds differently")
    if paddings.shape != (transposed.inputs[1].array.size, 2):
        return decline("the paddings do not fit the rank")
    return _sink(
        transposed, result, lambda order: _again(result, x, paddings.array[order.argsort()], *fill)
    )


@rule(op.BiasAdd(TRANSPOSED, "bias").named("result"), accuracy=EXACT)
def sink_through_bias(x: Value, transposed: Value, result: Value) -> Replacement:
    return _sink(transposed, result, lambda order: _with_channels_last(x, result, order))


@rule(
    op[ops.FUSED_BATCH_NORMS](TRANSPOSED, many("statistics"), is_training=False).named("result"),
    accuracy=ROUNDING,
)
def sink_through_batch_norm(x: Value, transposed: Value, result: Value) -> Replacement:
    return _sink(transposed, result, lambda order: _with_channels_last(x, result, order))


@rule(op.Mean(TRANSPOSED, const("axes")).named("result"), accuracy=ROUNDING)
def sink_through_pooling(
    x: Value, perm: Value, transposed: Value, axes: Value, result: Value
) -> Replacement:
    """Global average pooling is a convolution in all but name."""
    if perm.array.tolist() != [0, 3, 1, 2] or not x.dtype.is_floating:
        return decline("it is no image with its channels moved first")
    if (pooled := _axes(axes, perm.array)) is None or sorted(pooled.flat) != [1, 2]:
        return decline("it is no mean over height and width")
    if analysis.feeds_an_edge(result):
        return decline("another order of the sum could change what a flat image gives")
    mean = _again(result, x, np.sort(pooled))
    return _sink(transposed, result, lambda order: mean) if result.attrs["keep_dims"] else mean


def is_permutation(perm: Value) -> bool:
    return perm.array.ndim == 1 and sorted(perm.array.tolist()) == list(range(perm.array.size))


def _feeds_a_convolution(value: Value) -> bool:
    users = value.consumers
    for user in users:
        users += user.output.consumers if user.op == "Identity" else []
    return any(user.op in ops.CONVOLUTIONS for user in users)


def _sink(
    transposed: Value, result: Value, build: Callable[[Array], Expr | None], is_free: bool = False
) -> Replacement:
    """Transpose what `build` makes of the order, in place of `result`."""
    perm = transposed.inputs[1]
    if not is_permutation(perm):
        return decline("the order of axes is not valid")
    if not is_common(result.dtype):
        return decline(f"Transpose may have no kernel for {result.dtype.name}")
    if not (is_free or _leaves_no_more_transposes(transposed, result)):
        return decline("the transposed value is needed anyway")
    moved = build(perm.array)
    return decline("its operands do not fit") if moved is None else op.Transpose(moved, perm)


def _leaves_no_more_transposes(transposed: Value, result: Value) -> bool:
    """Whether the old transpose goes, or the new one will meet it or another further down."""
    if not transposed.has_other_consumers:
        return True
    for _ in range(_LOOKAHEAD):
        if result.has_other_consumers or not result.uses:
            return False
        (user,) = result.consumers
        if user.op == "Transpose" or (user.op in _BINARY and transposed in user.inputs):
            return True
        if user.op not in _PASSABLE:
            return False
        result = user.output
    return False


def _undo(operands: Sequence[Value], order: Array) -> list[Value | Array | None]:
    """Each operand as it was, or would be, before the transpose. None if that takes work."""
    return [_before_transpose(operand, order) for operand in operands]


def _before_transpose(operand: Value, order: Array) -> Value | Array | None:
    if operand.op == "Transpose" and (perm := operand.inputs[1].constant) is not None:
        return operand.inputs[0] if np.array_equal(perm.array, order) else None
    if operand.constant is None or operand.array.ndim > len(order):
        return None
    array = operand.array
    if not array.ndim:
        return array
    return array.reshape((1,) * (len(order) - array.ndim) + array.shape).transpose(order.argsort())


def _axes(axes: Value, order: Array) -> Array | None:
    """Where axes of the transposed value were before."""
    if ((axes.array < -len(order)) | (axes.array >= len(order))).any():
        return None
    return np.asarray(order[axes.array], axes.array.dtype)


def _with_channels_last(x: Value, result: Value, order: Array) -> Expr | None:
    if len(order) < 3 or order[1 if is_channels_first(result) else -1] != len(order) - 1:
        return None
    data_format = "NDHWC" if "D" in result.attrs["data_format"] else "NHWC"
    return _again(result, x, *result.inputs[1:], data_format=data_format)


def _again(result: Value, *operands: Any, **attrs: Any) -> Expr | None:
    if any(operand is None for operand in operands):
        return None
    return op[result.op](*operands, **{**result.attrs, **attrs})


def _grows(transposed: Value, result: Value) -> bool:
    """Whether a constant operand broadcasts the transposed one. It affects speed alone."""
    shape = transposed.likely_shape
    constants = [tensor for operand in result.inputs if (tensor := operand.constant)]
    return shape is not None and any(not tensor.shape.broadcasts_to(shape) for tensor in constants)


RULES = RuleSet(
    drop_identity_transpose,
    merge_transposes,
    sink_through_unary,
    sink_through_activation,
    sink_through_binary,
    sink_through_concat,
    sink_through_padding,
    sink_through_bias,
    sink_through_batch_norm,
    sink_through_pooling,
)
