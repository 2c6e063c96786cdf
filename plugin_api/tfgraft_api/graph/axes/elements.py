"""The integers in a small tensor that is computed from shapes, and the shapes that they spell."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import tensorflow as tf

from tfgraft_api import ops
from tfgraft_api.graph.size import (
    Dim,
    OneIfEmpty,
    Symbol,
    broadcast,
    factorize,
    implied_size,
    larger,
    product,
    quotient,
)
from tfgraft_api.graph.tensor import Array, Tensor

if TYPE_CHECKING:
    from tfgraft_api.graph.node import Value

_MAX_ELEMENTS = 64

SizeArray: TypeAlias = Array
"""An object array of rank 0 or 1. Each element is an int, a `Symbol`, or None for "anything".

A symbol is a size of some tensor, so it is never negative.
"""

SPELLED_BY = {
    "Reshape": 1,
    "BroadcastTo": 1,
    **dict.fromkeys(("Fill", *ops.TRANSPOSED_CONVOLUTIONS), 0),
}
"""For each op that is told the shape of its result, by which operand."""


def sizes_in(value: Value) -> SizeArray | None:
    """The elements of an int32 or int64 scalar or vector, or None if their count is unknown."""
    return value.node.graph.shapes.read_elements(value)


def known_sizes(value: Value) -> Array | None:
    """Like `sizes_in`, as integers, if all are known."""
    sizes = sizes_in(value)
    is_known = sizes is not None and all(isinstance(size, int) for size in sizes.flat)
    return sizes.astype(np.int64) if sizes is not None and is_known else None


def may_hold_sizes(value: Value) -> bool:
    return (value.dtype is tf.int32 or value.dtype is tf.int64) and value.op in _EVALUATORS


def evaluate(value: Value) -> SizeArray | None:
    return _EVALUATORS[value.op](value)


def of_constant(tensor: Tensor) -> SizeArray | None:
    is_small = len(tensor.shape) <= 1 and tensor.size <= _MAX_ELEMENTS
    is_index = tensor.dtype is tf.int32 or tensor.dtype is tf.int64
    return tensor.array.astype(object) if is_small and is_index else None


def spelled_shape(value: Value) -> list[Dim | None] | None:
    """Of the output of an op in `SPELLED_BY`, with None for a size that does not follow."""
    if (sizes := _vector(value.inputs[SPELLED_BY[value.op]])) is None:
        return None
    target = list(sizes)
    others = [size for size in target if size != -1]
    if any(isinstance(size, int) and size < 0 for size in others) or len(others) + 1 < len(target):
        return None
    if len(others) < len(target):
        source = value.inputs[0].shape if value.op == "Reshape" else None
        is_open = source is None or None in others or 0 in others
        target[target.index(-1)] = None if is_open else implied_size(source or (), others)
    # Given two sizes, a transposed convolution takes them as the height and the width.
    return None if value.op == "Conv2DBackpropInput" and len(target) != 4 else target


def cannot_fail(reshape: Value) -> bool:
    """Whether the target of a `Reshape` is sure to have as many elements as its input."""
    source, target = reshape.inputs[0].shape, spelled_shape(reshape)
    if source is None or target is None or None in target:
        return False
    return source.product == product(size for size in target if size is not None)


def _array(elements: object) -> SizeArray:
    return np.array(elements, dtype=object)


def _shape(value: Value) -> SizeArray | None:
    shape = value.inputs[value.port].shape
    if shape is None or not all(_fits(size, value) for size in shape):
        return None
    return _array(list(shape))


def _fits(size: Dim | None, value: Value) -> bool:
    limit = 1 << (31 if value.dtype is tf.int32 else 63)
    return size is None or -limit <= factorize([size])[0] < limit


def _strided_slice(value: Value) -> SizeArray | None:
    attrs = value.attrs
    bounds = [bound.constant for bound in value.inputs[1:]]
    if attrs["ellipsis_mask"] or attrs["new_axis_mask"]:
        return None
    numbers = [int(bound.array[0]) for bound in bounds if bound and bound.shape == (1,)]
    if len(numbers) != 3 or (sizes := _vector(value.inputs[0])) is None:
        return None
    begin, end, stride = numbers
    if attrs["shrink_axis_mask"] & 1:
        is_plain = stride == 1 and not attrs["begin_mask"] & 1
        return _array(sizes[begin]) if is_plain and -len(sizes) <= begin < len(sizes) else None
    start = None if attrs["begin_mask"] & 1 else begin
    stop = None if attrs["end_mask"] & 1 else end
    return sizes[start:stop:stride] if stride > 0 else None


def _slice(value: Value) -> SizeArray | None:
    sizes, (begin, count) = _vector(value.inputs[0]), map(known_sizes, value.inputs[1:])
    if sizes is None or begin is None or count is None or not begin.shape == count.shape == (1,):
        return None
    end = len(sizes) if count[0] == -1 else begin[0] + count[0]
    return sizes[begin[0] : end] if 0 <= begin[0] <= end <= len(sizes) else None


def _gather(value: Value) -> SizeArray | None:
    sizes, indices = _vector(value.inputs[0]), known_sizes(value.inputs[1])
    if sizes is None or indices is None or value.attrs.get("batch_dims"):
        return None
    if not _is_axis_zero(*value.inputs[2:]) or ((indices < 0) | (indices >= len(sizes))).any():
        return None
    return _array(sizes[indices])


def _pack(value: Value) -> SizeArray | None:
    parts = [sizes_in(part) for part in value.inputs[:_MAX_ELEMENTS]]
    # The parts must all have one shape, so one scalar among them makes them all scalars.
    ranks = {part.ndim for part in parts if part is not None}
    if ranks != {0} or len(parts) != len(value.inputs) or value.attrs["axis"] not in (0, -1):
        return None
    return _array([None if part is None else part.item() for part in parts])


def _unpack(value: Value) -> SizeArray | None:
    sizes = _vector(value.inputs[0])
    if sizes is None or len(sizes) != value.attrs["num"] or value.attrs["axis"] not in (0, -1):
        return None
    return _array(sizes[value.port])


def _concat(value: Value) -> SizeArray | None:
    *inputs, axis = value.inputs
    parts = []
    for part in inputs:
        if (sizes := _vector(part)) is None:
            return None
        parts += list(sizes)
    return _array(parts) if _is_axis_zero(axis) and len(parts) <= _MAX_ELEMENTS else None


def _cast(value: Value) -> SizeArray | None:
    # A size beyond int32 would wrap; no real tensor has one along a single axis.
    sizes = sizes_in(value.inputs[0])
    return sizes if sizes is not None and all(_fits(s, value) for s in sizes.flat) else None


def _size(value: Value) -> SizeArray | None:
    shape = value.inputs[0].shape
    return None if shape is None else _array(_multiply(list(shape), value))


def _expand_dims(value: Value) -> SizeArray | None:
    size = _scalar(value.inputs[0])
    return None if size is None or not _is_axis_zero(value.inputs[1]) else _array([size])


def _product(value: Value) -> SizeArray | None:
    sizes = _vector(value.inputs[0])
    if sizes is None or not _is_axis_zero(value.inputs[1]):
        return None
    total = _multiply(list(sizes), value)
    return _array([total] if value.attrs["keep_dims"] else total)


def _mul(value: Value) -> SizeArray | None:
    left, right = map(sizes_in, value.inputs)
    if left is None or right is None or left.ndim or right.ndim:
        return None
    return _array(_multiply([left.item(), right.item()], value))


def _maximum(value: Value) -> SizeArray | None:
    if (least := value.inputs[1]).op != "Sub":
        left, right = map(_scalar, value.inputs)
        largest = None if left is None or right is None else larger(left, right)
        return None if largest is None else _array(largest)
    size, one, other = map(_scalar, (value.inputs[0], *least.inputs))
    if one == 1 and isinstance(size, Symbol) and isinstance(other, Symbol):
        return _array(OneIfEmpty.of(size, other))
    return None


def _broadcast_args(value: Value) -> SizeArray | None:
    left, right = map(_vector, value.inputs)
    if left is None or right is None or len(left) != len(right):
        return None
    pairs = list(zip(left, right, strict=True))
    if any(size is None or factorize([size])[0] < 0 for pair in pairs for size in pair):
        return None
    return _array(list(map(broadcast, pairs)))


def _parsed_shape(value: Value) -> SizeArray | None:
    """The dense shape of a sparse feature: a row for each example, as wide as the longest."""
    count, examples = len(value.attrs["sparse_types"]), value.inputs[0]
    if not 2 * count <= value.port < 3 * count or examples.rank != 1:
        return None
    return _split_shape(value, port=value.port)


def _split_shape(value: Value, port: int = 2) -> SizeArray | None:
    shape = value.inputs[0].shape if value.port == port else None
    return _array([shape[0], Symbol()]) if shape else None


def _crossed_shape(value: Value) -> SizeArray | None:
    if value.port != 2:
        return None
    count = value.attrs["N"]
    first = _vector(value.inputs[2 * count]) if count else value.inputs[0].shape
    rows = first[0] if first is not None and len(first) else None
    return _array([Symbol() if rows is None else rows, Symbol()])


def _reshaped_shape(value: Value) -> SizeArray | None:
    """Unlike `Reshape`, the kernel refuses a -1 beside a 0."""
    if value.port != 1 or (target := _vector(value.inputs[2])) is None:
        return None
    source, others = _vector(value.inputs[1]), [size for size in target if size != -1]
    if any(isinstance(size, int) and size < 0 for size in others):
        return None
    is_open = source is None or None in (*source, *others)
    implied = None if source is None or is_open else quotient(product(source), product(others))
    sizes = [implied if size == -1 else size for size in target]
    return _array([Symbol() if size is None else size for size in sizes])


def _multiply(factors: list[Dim | None], value: Value) -> Dim | None:
    rest = [factor for factor in factors if factor != 1]
    if len(rest) == 1:
        return rest[0]
    sizes = [factor for factor in rest if factor is not None]
    number, unknown = factorize(sizes)
    if len(sizes) < len(rest) or not _fits(number, value) or (unknown and number < 0):
        return None
    # A number in range does not keep a product of products from growing without bound.
    return product(sizes) if unknown.total() <= _MAX_ELEMENTS else None


def _scalar(value: Value) -> Dim | None:
    sizes = sizes_in(value)
    return None if sizes is None or sizes.ndim else sizes.item()


def _vector(value: Value) -> SizeArray | None:
    sizes = sizes_in(value)
    return sizes if sizes is not None and sizes.ndim == 1 else None


def _is_axis_zero(*axes: Value) -> bool:
    tensors = [axis.constant for axis in axes]
    return all(t is not None and t.size == 1 and t.array.item() in (0, -1) for t in tensors)


_EVALUATORS: dict[str, Callable[[Value], SizeArray | None]] = {
    "Shape": _shape,
    "ShapeN": _shape,
    "StridedSlice": _strided_slice,
    "Slice": _slice,
    "Gather": _gather,
    "GatherV2": _gather,
    "Pack": _pack,
    "Unpack": _unpack,
    "ConcatV2": _concat,
    "Cast": _cast,
    "Size": _size,
    "ExpandDims": _expand_dims,
    "Prod": _product,
    "Mul": _mul,
    "Maximum": _maximum,
}
SIZE_ARITHMETIC = tuple(_EVALUATORS)
"""The ops that `sizes_in` follows."""
_EVALUATORS |= {  # It also knows the dense shapes of sparse tensors, and what two broadcast to.
    **dict.fromkeys(("ParseExample", "ParseExampleV2"), _parsed_shape),
    **dict.fromkeys(("StringSplit", "StringSplitV2"), _split_shape),
    **dict.fromkeys(("SparseCross", "SparseCrossHashed", "SparseCrossV2"), _crossed_shape),
    "SparseReshape": _reshaped_shape,
    "BroadcastArgs": _broadcast_args,
}
