"""Whether two arrays are the same answer."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tfgraft.verification.result import Measure


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by the sum of the first two. With neither, its bits must be the same."""

    of_element: float = 0.0
    """A share of the expected element."""
    of_largest: float = 0.0
    """A share of the largest magnitude in the expected array."""
    discrete: float = 0.0
    """The share of integers, booleans or strings that may differ."""
    last_places: int = 0
    """Raises the first two to this many units in the last place, for the coarser float types."""
    overall: float | None = None
    """If given, finite floats match one by one, and are held to this `Closeness.loss`."""
    measure: Measure = Measure.LARGEST


_CHUNK = 2**16
_MASK_GAP = 100
"""A mask's value, such as -1e9, counts as one only if it is this many times all the others."""
_Pair = tuple[NDArray[np.float64], NDArray[np.float64]]

EXACT = Tolerance()
ROUNDING = Tolerance(of_element=1e-4, of_largest=1e-5, last_places=2)


@dataclass(frozen=True)
class Difference:
    matches: bool
    absolute: float
    """The largest error. Infinite where a distance has no meaning."""
    relative: float
    """That as a share of the largest magnitude; for discrete values, the share that differs."""
    description: str = ""
    share: float = 0.0
    """Of the elements, those that are further off than is allowed."""


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name or dtype.kind == "c"


def last_place(dtype: np.dtype[Any]) -> float:
    """The gap between 1 and the next float. NumPy's own `finfo` does not know bfloat16."""
    return float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]


def is_informative(array: NDArray[Any]) -> bool:
    """Whether agreeing on this shows anything: empty arrays and NaN agree too easily."""
    return bool(np.isfinite(array).any()) if is_float(array.dtype) else array.size > 0


def compare(expected: NDArray[Any], actual: NDArray[Any], tolerance: Tolerance) -> Difference:
    if expected.dtype != actual.dtype:
        return _incomparable(f"has type {actual.dtype} instead of {expected.dtype}")
    if expected.shape != actual.shape:
        return _incomparable(f"has shape {list(actual.shape)} instead of {list(expected.shape)}")
    measure = _compare_floats if is_float(expected.dtype) else _compare_discrete
    with np.errstate(all="ignore"):
        return measure(expected.reshape(-1), actual.reshape(-1), tolerance)


def _incomparable(description: str, share: float = 1.0) -> Difference:
    return Difference(False, math.inf, math.inf, description, share)


def _compare_discrete(
    expected: NDArray[Any], actual: NDArray[Any], tolerance: Tolerance
) -> Difference:
    differs = expected != actual
    count = int(differs.sum())
    if not count:
        return Difference(True, 0.0, 0.0)
    want, got = expected[differs], actual[differs]
    absolute = math.inf
    if expected.dtype.kind in "iub":
        absolute = max(1.0, float(np.abs(want.astype(float) - got.astype(float)).max()))
    share = count / expected.size
    example = f"{got.item(0)!r:.60} for {want.item(0)!r:.60}"
    description = f"differs in {count} of {expected.size} elements, such as {example}"
    return Difference(share <= tolerance.discrete, absolute, share, description, share)


def _compare_floats(
    expected: NDArray[Any], actual: NDArray[Any], tolerance: Tolerance
) -> Difference:
    misplaced, count, first_misplaced = 0, 0, ""
    for want, got in _parts(expected, actual):
        count += want.size
        finite = np.isfinite(want) & np.isfinite(got)
        if not finite.all():
            odd = ~finite & (want != got) & ~(np.isnan(want) & np.isnan(got))
            misplaced += int(odd.sum())
            if odd.any() and not first_misplaced:
                first_misplaced = f"has {got[odd][0]:.7g} for {want[odd][0]:.7g}"
    scale = largest_magnitude(expected, actual)
    floor = tolerance.last_places * last_place(expected.dtype)
    absolute, relative, worst, description, too_far = 0.0, 0.0, -1.0, "", 0
    for want, got in finite_parts(expected, actual):
        error = np.abs(got - want)
        scales = np.maximum(scale, np.abs(want))
        absolute = max(absolute, float(error.max()))
        relative = max(relative, float((error / scales).max()))
        if tolerance.overall is not None:
            continue
        if tolerance.of_element or tolerance.of_largest:
            allowed = max(tolerance.of_element, floor) * np.abs(want)
            wrong = error > allowed + max(tolerance.of_largest, floor) * scales
        else:
            wrong = (error > 0) | (np.signbit(want) != np.signbit(got))
        too_far += int(wrong.sum())
        if wrong.any() and error[index := np.argmax(np.where(wrong, error, -1))] > worst:
            worst, description = error[index], f"has {got[index]:.9g} for {want[index]:.9g}"
    share = (misplaced + too_far) / max(count, 1)
    if misplaced:
        return _incomparable(first_misplaced, share)
    return Difference(not description, absolute, relative, description, share)


def largest_magnitude(expected: NDArray[Any], actual: NDArray[Any]) -> float:
    """Of the expected values, without a mask's -1e9, beside which any error would be small."""

    def largest_below(limit: float) -> float:
        sizes = (np.abs(want) for want, _ in finite_parts(expected, actual))
        return max((float(each.max(where=each < limit, initial=0)) for each in sizes), default=0.0)

    largest = largest_below(math.inf)
    if _is_mask_value(largest) and 0 < (rest := largest_below(largest / 2)) < largest / _MASK_GAP:
        return rest
    return largest or 1.0


def _is_mask_value(magnitude: float) -> bool:
    """About a power of ten from 10,000 up, or the limit of a type."""
    if magnitude < 9900:
        return False
    limits = (2.0**16, 2.0**31, 2.0**32, 2.0**127, 2.0**128, sys.float_info.max)
    nearest = 10.0 ** min(round(math.log10(magnitude)), 308)
    return any(math.isclose(magnitude, each, rel_tol=0.01) for each in (nearest, *limits))


def finite_parts(expected: NDArray[Any], actual: NDArray[Any]) -> Iterator[_Pair]:
    """Their elements in double precision, a few at a time, where both are finite."""
    for want, got in _parts(expected, actual):
        finite = np.isfinite(want) & np.isfinite(got)
        if finite.any():
            yield (want, got) if finite.all() else (want[finite], got[finite])


def _parts(expected: NDArray[Any], actual: NDArray[Any]) -> Iterator[_Pair]:
    """Whole outputs in double precision would take ten times their size to compare."""
    want, got = expected.reshape(-1), actual.reshape(-1)
    for start in range(0, want.size, _CHUNK):
        yield _widened(want[start : start + _CHUNK]), _widened(got[start : start + _CHUNK])


def _widened(array: NDArray[Any]) -> NDArray[np.float64]:
    """A complex number becomes its two parts."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64).view(np.float64)
