"""For each op, the range of its result, given those of its operands."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce
from math import inf
from typing import Any, TypeAlias

import numpy as np

from tfgraft_api import ops
from tfgraft_api.analysis.axes import axis_map, unguarded
from tfgraft_api.analysis.intervals import ANYTHING, Range, any_of_type, float_info
from tfgraft_api.graph.axes.axis_map import Role
from tfgraft_api.graph.flags import transposes
from tfgraft_api.graph.node import Value

Transfer: TypeAlias = Callable[..., Range]
"""Takes the value, and a range for each operand that its row picks. The caller rounds."""
TRANSFERS: dict[str, tuple[slice, Transfer]] = {}
"""By op, or as "Op:1" for one output alone."""

_ZERO, _ONE = Range(0, 0), Range(1, 1)
_NONE, _FIRST, _ALL = slice(0), slice(1), slice(None)
_MOST_TERMS = 2**40
"""In a sum of unknown length. No tensor in memory has more elements."""


def _row(op_types: str | Iterable[str], operands: slice, transfer: Transfer) -> None:
    names = op_types.split() if isinstance(op_types, str) else op_types
    TRANSFERS.update(dict.fromkeys(names, (operands, transfer)))


def either(_: Value, *ranges: Range) -> Range:
    return reduce(operator.or_, ranges)


def error_of(value: Value) -> float:
    """The relative error allowed to a kernel that approximates."""
    return max(4 * float(float_info(value.dtype).eps), 1e-5)


def _approximately(value: Value, x: Range, floor: float = 0) -> Range:
    """An error is relative to at least `floor`, and never changes a sign."""
    if not value.dtype.is_floating:
        return ANYTHING
    x *= Range(1 - error_of(value), 1 + error_of(value))
    error = floor * error_of(value) + 2 * float(float_info(value.dtype).tiny)
    signs = Range(0 if x.low >= 0 else -inf, 0 if x.high <= 0 else inf, True)
    return (x + Range(-error, error)) & signs


def _monotonic(function: Callable[[Any], Any], is_exact: bool = False) -> Transfer:
    """A kernel may make any of its results out of NaN."""

    def transfer(value: Value, x: Range) -> Range:
        overflows = value.op.startswith("Erf") and not _square(value, x).is_finite  # In float64.
        x = ANYTHING if x.may_be_nan or overflows else x
        with np.errstate(all="ignore"):
            ends = [float(function(np.float64(end))) for end in (x.low, x.high)]
        found = ANYTHING if np.isnan(ends).any() else Range(min(ends), max(ends), x.may_be_nan)
        return found if is_exact and value.dtype.is_floating else _approximately(value, found, 1)

    return transfer


def _root(value: Value, x: Range) -> Range:
    low, high = (math.sqrt(max(end, 0)) for end in (x.low, x.high))
    return _approximately(value, Range(low, high, not x.is_within(0)))


def _inverse(value: Value, x: Range) -> Range:
    """0 may be -0.0, whose inverse is -inf."""
    found = ANYTHING if 0 in x else Range(1 / x.high, 1 / x.low, x.may_be_nan)
    return _approximately(value, found).stored_as(value.dtype)


def _square(value: Value, x: Range, y: Range = _ZERO) -> Range:
    size = abs((x - y).stored_as(value.dtype))
    return replace(size * size, may_be_nan=size.may_be_nan)


def _floor_quotient(value: Value, x: Range, y: Range) -> Range:
    if not value.dtype.is_integer or y.low <= 0:
        return ANYTHING
    corners = [a // b for a in (x.low, x.high) for b in (y.low, y.high)]
    return Range(min(corners), max(corners))


def _remainder(value: Value, y: Range) -> Range:
    return Range(0, y.high - 1) if value.dtype.is_integer and y.low > 0 else ANYTHING


def _truth(can_hold: bool, can_fail: bool, *operands: Range) -> Range:
    return Range(int(not can_fail and not any(x.may_be_nan for x in operands)), int(can_hold))


def _less(_: Value, x: Range, y: Range) -> Range:
    return _truth(x.low < y.high, x.high >= y.low, x, y)


def _at_most(_: Value, x: Range, y: Range) -> Range:
    return _truth(x.low <= y.high, x.high > y.low, x, y)


def _equal(value: Value, x: Range, y: Range) -> Range:
    both = x | y
    may_differ = both.low < both.high or not value.attrs["incompatible_shape_error"]
    return _truth(x.low <= y.high and y.low <= x.high, may_differ, both)


def _cast(value: Value, x: Range) -> Range:
    return _truth(not x.is_within(0, 0), 0 in x, x) if value.dtype.is_bool else x


def _selected(_: Value, flag: Range, yes: Range, no: Range) -> Range:
    return yes if flag.low else yes | no if flag.high else no


def _place_among_bounds(value: Value) -> Range:
    bounds = value.inputs[0].constant
    return Range(0, bounds.size if bounds else any_of_type(value.dtype).high)


def _crossed(value: Value) -> Range:
    buckets = value.attrs["num_buckets"]
    return Range(0, buckets - 1) if buckets and value.attrs["hashed_output"] else ANYTHING


def _leaky(value: Value, x: Range) -> Range:
    slope = Range(value.attrs["alpha"], value.attrs["alpha"]).stored_as(value.dtype)
    return x.maximum(_ZERO) | (x if slope.high > 1 else x.minimum(_ZERO)) * slope


def _softmax(value: Value, x: Range) -> Range:
    low, high = (0, 1 + error_of(value)) if value.op == "Softmax" else (-inf, 0)
    return Range(low, high, not x.is_finite)


def _accumulated(value: Value, exact: Range, count: int | None) -> Range:
    """`exact` spans the sum of the negative terms and that of the positive ones.

    In whatever order, an addition errs by at most its last bit, and at most its smaller term.
    """
    if value.dtype.is_floating:
        roundings = 2 + (_MOST_TERMS if count is None else count)
        growth = math.exp(min(roundings * float(float_info(value.dtype).eps), 50))
        exact *= Range(1, min(growth, roundings**0.6))
    total = exact.stored_as(value.dtype)
    return total.minimum(_ZERO) + total.maximum(_ZERO)


def _sum(value: Value, x: Range, count: int | None) -> Range:
    most = _MOST_TERMS if count is None else max(count, 1)
    return _accumulated(value, (x | _ZERO).stored_as(value.dtype) * Range(most, most), count)


def _mean(value: Value, x: Range, count: int | None) -> Range:
    share = 1 / (count or _MOST_TERMS)
    found = _approximately(value, _sum(value, x, count or None) * Range(share, share))
    is_coarse = value.dtype.size < 4 and not found.is_finite  # The count may overflow too.
    return replace(found, may_be_nan=found.may_be_nan or is_coarse or not count)


def _extreme(value: Value, x: Range, count: int | None) -> Range:
    """Of no integers, the greatest is the least of their type, and the other way round."""
    if value.dtype.is_integer and not count:
        limit = int(value.dtype.max if value.op == "Min" else value.dtype.min)
        return x | Range(limit, limit)
    return x if count and x.is_finite else ANYTHING


def _product(value: Value, x: Range, *rest: Any) -> Range:
    summed = summed_axes(value)
    if summed is None or any(operand.dtype is not value.dtype for operand in value.inputs):
        return ANYTHING
    (side, axes), (y, count) = summed, rest
    other, weights = (y, x)[side] | _ZERO, value.inputs[side].constant
    if not (weights and count and value.dtype.name in ("float32", "float64") and (x | y).is_finite):
        return _sum(value, (x | _ZERO) * (y | _ZERO), count)
    array = weights.array
    with np.errstate(all="ignore"):
        up, down = (array.sum(axes, np.float64, where=each) for each in (array > 0, array < 0))
        low, high = up * other.low + down * other.high, up * other.high + down * other.low
    found = Range(float(low.min()), float(high.max()))
    return _accumulated(value, found, count) if found.is_finite else ANYTHING


def _batch_norm(value: Value, x: Range, scale: Range, offset: Range, *moments: Range) -> Range:
    if value.attrs["is_training"] or value.dtype.name != "float32":
        return ANYTHING
    (mean, variance), epsilon = moments, Range(value.attrs["epsilon"], value.attrs["epsilon"])
    spread = _root(value, (variance + epsilon).stored_as(value.dtype))
    factor = (scale * _inverse(value, spread)).stored_as(value.dtype)
    centered = _sum_of(value, x, -mean)  # Kernels subtract before they scale, or after.
    return _sum_of(value, x * factor, -mean * factor, offset) if centered.is_finite else ANYTHING


def _sum_of(value: Value, *terms: Range) -> Range:
    parts = ((term | _ZERO).stored_as(value.dtype) for term in terms)
    return _accumulated(value, reduce(operator.add, parts), len(terms))


def summed_axes(value: Value) -> tuple[int, tuple[int, ...]] | None:
    """The operand of a product that may be its weights, and the axes of it that are summed."""
    if value.op in ops.CONVOLUTIONS:
        return 1, tuple(range({"Conv2D": 3, "Conv3D": 4}.get(value.op, 2)))
    side = int(value.inputs[0].constant is None)
    if value.op == "Einsum":
        with unguarded(value.node.graph):
            found = axis_map(value.node)
        tensors = [
            [factor for (factor,) in axes or ()] for axes in (found.operands if found else ())
        ]
        sums = [{factor for factor in each if factor.role is not Role.APART} for each in tensors]
        if len(sums) != 2 or sums[0] != sums[1] or any(f.role is Role.WHOLE for f in sums[0]):
            return None
        return side, tuple(axis for axis, factor in enumerate(tensors[side]) if factor in sums[0])
    return side, (-1 if transposes(value)[side] == side else -2,)


# Ops that copy elements. A GPU gathers 0 for an index that is out of range.
_row(ops.VIEWS | ops.FORWARDERS | ops.EXITS | ops.BACK_EDGES | {"Snapshot"}, _FIRST, either)
_row("BatchToSpaceND BroadcastTo DepthToSpace MirrorPad ReverseSequence ReverseV2", _FIRST, either)
_row("ResizeNearestNeighbor Roll Slice SpaceToDepth SplitV StridedSlice Tile", _FIRST, either)
_row("TopKV2:0 Transpose Unique:0 Unpack", _FIRST, either)
_row("Gather GatherNd GatherV2 MatrixBandPart Pad SpaceToBatchND", _FIRST, lambda _, x: x | _ZERO)
_row("Fill SparseReorder:1 Split", slice(1, 2), either)
_row("ConcatV2", slice(-1), either)
_row("Merge:0 Pack", _ALL, either)
_row("PadV2", slice(0, 3, 2), either)
_row("SparseFillEmptyRows:1", slice(1, 4, 2), either)
_row("OneHot SparseToDense", slice(2, 4), either)
_row(ops.SELECTS, _ALL, _selected)
_row(ops.TABLE_FINDS, slice(2, 3), either)  # `Ranges` adds the table's values to the default.

# Sizes, positions and buckets.
_COUNTS = ops.SHAPE_QUERIES | {"StringLength", "Unique:1", "Where"}
_row(_COUNTS, _NONE, lambda v: Range(0, any_of_type(v.dtype).high))
_row("Range", slice(2), lambda v, start, limit: start | limit if v.dtype.is_integer else ANYTHING)
_row(ops.HASH_BUCKETS, _NONE, lambda v: Range(0, v.attrs["num_buckets"] - 1))
_row("SparseCross:1", _NONE, _crossed)
_row("Bucketize", _NONE, lambda v: Range(0, len(v.attrs["boundaries"])))
_row("LowerBound UpperBound", _NONE, _place_among_bounds)
_row("ZerosLike", _NONE, lambda _: _ZERO)
_row("OnesLike", _NONE, lambda _: _ONE)
_row(ops.UNIFORM, _NONE, lambda v: Range(0, 1 - float(float_info(v.dtype).eps)))

# Arithmetic.
_row("Cast", _ALL, _cast)
_row("Add AddV2 BiasAdd", _ALL, lambda _, x, y: x + y)
_row("Sub", _ALL, lambda _, x, y: x - y)
_row("Mul", _ALL, lambda v, x, y: _square(v, x) if v.inputs[0] is v.inputs[1] else x * y)
_row("Neg", _ALL, lambda _, x: -x)
_row("Abs", _ALL, lambda _, x: abs(x))
_row("Square SquaredDifference", _ALL, _square)
_row("Div RealDiv", _ALL, lambda v, x, y: x * _inverse(v, y) if v.dtype.is_floating else ANYTHING)
_row("Inv Reciprocal", _ALL, _inverse)
_row("Sqrt", _ALL, _root)
_row("Rsqrt", _ALL, lambda v, x: _inverse(v, _root(v, x)))
_row("FloorDiv", _ALL, _floor_quotient)
_row("FloorMod", slice(1, 2), _remainder)
_row("Floor", _ALL, _monotonic(np.floor, is_exact=True))
_row("Ceil", _ALL, _monotonic(np.ceil, is_exact=True))
_row("Rint Round", _ALL, _monotonic(np.rint, is_exact=True))
_row("Sign", _ALL, _monotonic(np.sign, is_exact=True))
_row("Exp", _ALL, _monotonic(np.exp))
_row("Log", _ALL, _monotonic(np.log))
_row("Cos Sin", _ALL, lambda v, x: _approximately(v, Range(-1, 1, not x.is_finite)))

# Comparisons.
_row("Less", _ALL, _less)
_row("Greater", _ALL, lambda v, x, y: _less(v, y, x))
_row("LessEqual", _ALL, _at_most)
_row("GreaterEqual", _ALL, lambda v, x, y: _at_most(v, y, x))
_row("Equal", _ALL, _equal)
_row("NotEqual", _ALL, lambda v, x, y: _ONE - _equal(v, x, y))
_row("LogicalNot", _ALL, lambda _, x: _ONE - x)
_row("IsNan", _ALL, lambda _, x: Range(0, int(x.may_be_nan)))
_row("IsFinite", _ALL, lambda _, x: Range(int(x.is_finite), 1))
_row("All", _FIRST, lambda _, x: x | _ONE)
_row("Any", _FIRST, lambda _, x: x | _ZERO)

# Clipping and activations.
_row("LogicalOr Maximum", _ALL, lambda _, x, y: x.maximum(y))
_row("LogicalAnd Minimum", _ALL, lambda _, x, y: x.minimum(y))
_row("ClipByValue", _ALL, lambda _, x, a, b: x.minimum(b).maximum(a) | x.maximum(a).minimum(b))
_row("Relu", _ALL, lambda _, x: x.maximum(_ZERO))
_row("Relu6", _ALL, lambda _, x: x.maximum(_ZERO).minimum(Range(6, 6)))
_row("LeakyRelu", _ALL, _leaky)
_row("Elu", _ALL, _monotonic(lambda x: x if x > 0 else np.expm1(x)))
_row("Softplus", _ALL, _monotonic(lambda x: np.logaddexp(x, 0)))
_row("Sigmoid", _ALL, _monotonic(lambda x: 1 / (1 + np.exp(-x))))
_row("Tanh", _ALL, _monotonic(np.tanh))
_row("Erf", _ALL, _monotonic(math.erf))
_row("Erfc", _ALL, _monotonic(math.erfc))
_row("LogSoftmax Softmax", _ALL, _softmax)

# Layers. Those in `COUNTING` also get the number of terms in each result, or None.
_row("AddN", _ALL, _sum_of)
_row("Cumsum Sum", _FIRST, _sum)
_row("AvgPool AvgPool3D Mean", _FIRST, _mean)
_row("Max MaxPool MaxPool3D Min", _FIRST, _extreme)
_row(ops.MATRIX_PRODUCTS | ops.CONVOLUTIONS | {"Einsum"}, _ALL, _product)
_row([f"{op}:0" for op in ops.FUSED_BATCH_NORMS], _ALL, _batch_norm)
COUNTING = ops.POOLS | ops.PRODUCTS | {"Cumsum", "Max", "Mean", "Min", "Sum"}
