"""Interval arithmetic that minds NaN, infinities, rounding and overflow."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from math import inf
from typing import Any

import ml_dtypes
import numpy as np

from tfgraft_api.graph.tensor import DType, Tensor

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))


@dataclass(frozen=True)
class Range:
    """Every element is from `low` to `high`, or is NaN if it `may_be_nan`.

    The bounds may be infinite. False is 0, and True is 1. `number in range` says whether an element
    may be that number.
    """

    low: float
    high: float
    may_be_nan: bool = False

    @classmethod
    def of(cls, tensor: Tensor) -> Range:
        """That of a constant."""
        anything = any_of_type(tensor.dtype)
        if not tensor.size or not is_ordered(tensor.dtype):
            return anything
        with np.errstate(invalid="ignore"):
            array = tensor.array
            low, high = array.min().item() + 0, array.max().item() + 0
        return Range(low, high).stored_as(tensor.dtype) if low <= high else anything

    def is_within(self, low: float = -inf, high: float = inf) -> bool:
        """Whether every element is sure to be a number from `low` to `high`."""
        return not self.may_be_nan and low <= self.low and self.high <= high

    @property
    def is_finite(self) -> bool:
        """Whether every element is sure to be a finite number."""
        return not self.may_be_nan and -inf < self.low and self.high < inf

    def __contains__(self, number: float) -> bool:
        return self.low <= number <= self.high

    def __or__(self, other: Range) -> Range:
        return self._with(other, (self.low, self.high, other.low, other.high), False)

    def __and__(self, other: Range) -> Range:
        may_be_nan = self.may_be_nan and other.may_be_nan
        return Range(max(self.low, other.low), min(self.high, other.high), may_be_nan)

    def __neg__(self) -> Range:
        return Range(-self.high, -self.low, self.may_be_nan)

    def __abs__(self) -> Range:
        return Range(max(self.low, -self.high, 0), max(self.high, -self.low), self.may_be_nan)

    def __add__(self, other: Range) -> Range:
        cancels = any(end in self and -end in other for end in (inf, -inf))
        return self._with(other, (self.low + other.low, self.high + other.high), cancels)

    def __sub__(self, other: Range) -> Range:
        return self + -other

    def __mul__(self, other: Range) -> Range:
        corners = tuple(a * b for a in (self.low, self.high) for b in (other.low, other.high))
        cancels = any(0 in a and inf in abs(b) for a, b in ((self, other), (other, self)))
        return self._with(other, corners, cancels)

    def maximum(self, other: Range) -> Range:
        """Against NaN, some kernels give the other operand."""
        low = max(self.low, other.low)
        lows = [b.low for a, b in ((self, other), (other, self)) if a.may_be_nan]
        return self._with(other, (low, max(self.high, other.high), *lows), False)

    def minimum(self, other: Range) -> Range:
        return -(-self).maximum(-other)

    def stored_as(self, dtype: DType) -> Range:
        """What becomes of such numbers in that type: floats round or flush, and integers wrap."""
        anything = any_of_type(dtype)
        if dtype.name in _FLOATS:
            return Range(_below(self.low, dtype), -_below(-self.high, dtype) + 0, self.may_be_nan)
        fits = is_ordered(dtype) and self.is_within(anything.low, anything.high)
        return Range(int(self.low), int(self.high)) if fits else anything

    def _with(self, other: Range, ends: tuple[float, ...], makes_nan: bool) -> Range:
        numbers = [end if end == end else 0 for end in ends]
        return Range(min(numbers), max(numbers), makes_nan or self.may_be_nan or other.may_be_nan)


ANYTHING = Range(-inf, inf, may_be_nan=True)


def is_ordered(dtype: DType | None) -> bool:
    return dtype is not None and dtype.name in ("bool", *_INTEGERS, *_FLOATS)


@cache
def any_of_type(dtype: DType | None) -> Range:
    if dtype is None or not is_ordered(dtype) or dtype.is_floating:
        return ANYTHING
    return Range(0, 1) if dtype.is_bool else Range(int(dtype.min), int(dtype.max))


@cache
def float_info(dtype: DType) -> Any:
    return ml_dtypes.finfo(dtype.as_numpy_dtype)  # type: ignore[no-untyped-call]


def _below(number: float, dtype: DType) -> float:
    """The nearest float that is no greater, whether or not the kernel flushes tiny ones to 0."""
    tiny, kind = float(float_info(dtype).tiny), dtype.as_numpy_dtype
    if -tiny < number < tiny:
        return -tiny if number < 0 else 0.0
    with np.errstate(over="ignore"):
        nearest = kind(float(number))
        return float(np.nextafter(nearest, kind(-inf)) if float(nearest) > number else nearest)
