"""Merge and cancel transposes, and sink them through the ops in between so that they meet."""

import numpy as np

from tfgraft_api import (
    EXACT,
    ROUNDING,
    Array,
    GrapplerItem,
    Replacement,
    RuleSet,
    Value,
    again,
    analysis,
    any_of,
    const,
    decline,
    many,
    op,
    ops,
    rule,
    with_axes,
)
from tfgraft_passes.dtypes import is_common

TRANSPOSED = op.Transpose("x", const("perm")).named("transposed")

_EXACTLY = ops.CORRECTLY_ROUNDED | ops.PADS | {"BiasAdd"}
_PASSABLE = _EXACTLY | ops.ACTIVATIONS | ops.FUSED_BATCH_NORMS | {"Mean"}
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


@rule(
    any_of(
        op[_EXACTLY](TRANSPOSED, many("others")).named("result"),
        op[_EXACTLY & ops.BROADCASTING]("other", TRANSPOSED).named("result"),
    ),
    accuracy=EXACT,
)
def sink_exactly(transposed: Value, result: Value, item: GrapplerItem) -> Replacement:
    if item.settings.accuracy is EXACT:
        if result.op in ("Maximum", "Minimum"):
            return decline("which of 0.0 and -0.0 it picks depends on an element's place")
        if result.op in ops.PADS and _feeds_a_convolution(result):
            return decline("oneDNN fuses it with the next convolution, which rounds differently")
    if result.op not in ops.BROADCASTING:
        return _sink(transposed, result, 1)
    if _grows(transposed, result):
        return decline("broadcasting would leave more to transpose")
    is_uniform = any(value.constant and value.constant.size == 1 for value in result.inputs)
    if transposed.inputs[1].array.size > _MOST_BROADCAST_AXES and not is_uniform:
        return decline("in another order, the axes might be too many for the kernel to broadcast")
    return _sink(transposed, result, 2)


@rule(
    any_of(
        op[ops.ACTIVATIONS](TRANSPOSED).named("result"),
        op[ops.FUSED_BATCH_NORMS](TRANSPOSED, many("others"), is_training=False).named("result"),
    ),
    accuracy=ROUNDING,
)
def sink_with_rounding(transposed: Value, result: Value) -> Replacement:
    """Their last bit, or a zero's sign, depends on whether an element is in a whole vector."""
    return _sink(transposed, result, 1)


@rule(op.ConcatV2(TRANSPOSED, many("others"), const("axis")).named("result"), accuracy=EXACT)
def sink_through_concat(transposed: Value, result: Value) -> Replacement:
    parts = result.inputs[:-1]
    if all(part.has_other_consumers for part in parts):
        return decline("the transposed parts are needed anyway")
    if any(part.constant for part in parts):
        return decline("its operands do not fit")
    return _sink(transposed, result, len(parts))


@rule(op.Mean(TRANSPOSED, const("axes")).named("result"), accuracy=ROUNDING)
def sink_through_pooling(
    x: Value, perm: Value, transposed: Value, axes: Value, result: Value
) -> Replacement:
    """Global average pooling is a convolution in all but name."""
    if perm.array.tolist() != [0, 3, 1, 2] or not x.dtype.is_floating:
        return decline("it is no image with its channels moved first")
    if sorted(axes.array.flat) not in ([2, 3], [-2, -1], [-2, 3], [-1, 2]):
        return decline("it is no mean over height and width")
    if analysis.feeds_an_edge(result):
        return decline("another order of the sum could change what a flat image gives")
    if result.attrs["keep_dims"] and (reason := _objection(transposed, result)):
        return decline(reason)
    mean = again(result.node, x, np.array([1, 2], axes.array.dtype))
    return op.Transpose(mean, perm) if result.attrs["keep_dims"] else mean


def is_permutation(perm: Value) -> bool:
    return perm.array.ndim == 1 and sorted(perm.array.tolist()) == list(range(perm.array.size))


def _feeds_a_convolution(value: Value) -> bool:
    users = value.consumers
    for user in users:
        users += user.output.consumers if user.op == "Identity" else []
    return any(user.op in ops.CONVOLUTIONS for user in users)


def _sink(transposed: Value, result: Value, images: int) -> Replacement:
    """Transpose the result, in place of that many of its first operands."""
    if reason := _objection(transposed, result):
        return decline(reason)
    perm, operands = transposed.inputs[1], result.inputs
    undone = [_before_transpose(operand, perm.array) for operand in operands[:images]]
    moved = with_axes(result.node, perm.array.tolist(), [*undone, *operands[images:]])
    return decline("its operands do not fit") if moved is None else op.Transpose(moved, perm)


def _objection(transposed: Value, result: Value) -> str | None:
    if not is_permutation(transposed.inputs[1]):
        return "the order of axes is not valid"
    if not is_common(result.dtype):
        return f"Transpose may have no kernel for {result.dtype.name}"
    is_gain = result.op == "ConcatV2" or _leaves_no_more_transposes(transposed, result)
    return None if is_gain else "the transposed value is needed anyway"


def _leaves_no_more_transposes(transposed: Value, result: Value) -> bool:
    """Whether the old transpose goes, or the new one will meet it or another further down."""
    if not transposed.has_other_consumers:
        return True
    while result.uses and not result.has_other_consumers:
        (user,) = result.consumers
        if user.op == "Transpose" or (user.op in _EXACTLY and transposed in user.inputs):
            return True
        if user.op not in _PASSABLE:
            break
        result = user.output
    return False


def _before_transpose(operand: Value, order: Array) -> Value | Array | None:
    """The operand as it was, or would be, before the transpose. None if that takes work."""
    if operand.op == "Transpose" and (perm := operand.inputs[1].constant) is not None:
        return operand.inputs[0] if np.array_equal(perm.array, order) else None
    if operand.constant is None or operand.array.ndim > len(order):
        return None
    array = operand.array
    if not array.ndim:
        return array
    return array.reshape((1,) * (len(order) - array.ndim) + array.shape).transpose(order.argsort())


def _grows(transposed: Value, result: Value) -> bool:
    """Whether a constant operand broadcasts the transposed one. It affects speed alone."""
    shape = transposed.likely_shape
    constants = [tensor for operand in result.inputs if (tensor := operand.constant)]
    return shape is not None and any(not tensor.shape.broadcasts_to(shape) for tensor in constants)


RULES = RuleSet(
    drop_identity_transpose,
    merge_transposes,
    sink_exactly,
    sink_with_rounding,
    sink_through_concat,
    sink_through_pooling,
)
