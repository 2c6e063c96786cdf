"""A gate's input as `x @ w + h @ r + b`, however the loop's body spells it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfgraft_api import Array, Tensor, Value, bottom_up, decline, ops
from tfgraft_passes.recurrent.loops import Loop, plain

_MOST_PRODUCTS = 256
_SUMS = ops.ADDS | {"AddN", "BiasAdd"}
_NOT_AFFINE = "a gate is not a sum of matrix products with constant weights"


@dataclass(frozen=True)
class Affine:
    products: tuple[tuple[tuple[Value, ...], Array], ...]
    """The matrices that are joined side by side, with the weights that they are multiplied by."""
    bias: Array

    def columns(self, which: slice) -> Affine:
        return Affine(tuple((parts, w[:, which]) for parts, w in self.products), self.bias[which])


class AffineReader:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._known: dict[Value, Affine] = {}

    def read(self, value: Value) -> Affine:
        return bottom_up(plain(value), self._terms, self._read, self._known)

    def _terms(self, value: Value) -> list[Value]:
        is_linear = value.op in _SUMS or value.op in ("Split", "StridedSlice")
        return [plain(each) for each in value.inputs if is_linear and not self._loop.constant(each)]

    def _read(self, value: Value) -> Affine:
        match value.op:
            case "MatMul":
                return self._product(value)
            case op_type if op_type in _SUMS:
                return self._sum(value)
            case "Split" if self._is_column_axis(value.inputs[0]):
                whole = self.read(value.inputs[1])
                width, rest = divmod(len(whole.bias), value.attrs["num_split"])
                if not rest:
                    return whole.columns(slice(value.port * width, (value.port + 1) * width))
            case "StridedSlice" if which := column_slice(value, self._loop.constant):
                return self.read(value.inputs[0]).columns(which)
        raise decline(_NOT_AFFINE)

    def _product(self, value: Value) -> Affine:
        left, weights = plain(value.inputs[0]), self._loop.constant(value.inputs[1])
        if weights is None or len(weights.shape) != 2 or value.attrs["transpose_a"]:
            raise decline(_NOT_AFFINE)
        is_joined = left.op == "ConcatV2" and self._is_column_axis(left.inputs[-1])
        parts = tuple(map(plain, left.inputs[:-1])) if is_joined else (left,)
        array = weights.array.T if value.attrs["transpose_b"] else weights.array
        return Affine(((parts, array),), np.zeros(array.shape[1], array.dtype))

    def _sum(self, value: Value) -> Affine:
        tensors = [self._loop.constant(term) for term in value.inputs]
        terms = [
            self.read(v) for v, tensor in zip(value.inputs, tensors, strict=True) if not tensor
        ]
        widths = {len(term.bias) for term in terms}
        if len(widths) != 1 or not all(t.shape.broadcasts_to((1, *widths)) for t in tensors if t):
            raise decline(_NOT_AFFINE)
        biases = [*(term.bias for term in terms), *(t.array.reshape(-1) for t in tensors if t)]
        products = tuple(product for term in terms for product in term.products)
        if len(products) > _MOST_PRODUCTS:
            raise decline(_NOT_AFFINE)
        with np.errstate(all="ignore"):
            return Affine(products, sum(biases[1:], start=biases[0]))

    def _is_column_axis(self, value: Value) -> bool:
        axis = self._loop.constant(value)
        return axis is not None and axis.size == 1 and axis.array.item() in (1, -1)


def column_slice(value: Value, constant: Callable[[Value], Tensor | None]) -> slice | None:
    """The `a:b:c` of `x[:, a:b:c]` or `x[..., a:b:c]`."""
    attrs, bounds = value.attrs, [constant(bound) for bound in value.inputs[1:]]
    arrays = [bound.array for bound in bounds if bound is not None and bound.shape == (2,)]
    if len(arrays) != 3 or attrs["new_axis_mask"] or attrs["shrink_axis_mask"]:
        return None
    begin, end, strides = (array.tolist() for array in arrays)
    is_unbounded = attrs["begin_mask"] & attrs["end_mask"] & 1 and strides[0] == 1
    if attrs["ellipsis_mask"] != 1 and (attrs["ellipsis_mask"] or not is_unbounded):
        return None
    start = None if attrs["begin_mask"] & 2 else begin[1]
    stop = None if attrs["end_mask"] & 2 else end[1]
    return slice(start, stop, strides[1]) if strides[1] else None
