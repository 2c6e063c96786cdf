"""Calls on which a shortcut is likely to be wrong: each kind of mask, and of repeated row.

They are made from an accepted call. Several kinds share a call, in different rows.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfgraft.execution.loaders import Arrays
from tfgraft.verification.comparison import is_float
from tfgraft.verification.entry_points import Input
from tfgraft.verification.guesses import Guesser
from tfgraft.verification.variations import changeable, is_free

_MOST_ELEMENTS = 2**22
_MOST_ROWS = 1024


class _Marker(Enum):
    """How an input says which places are padding."""

    MASK = auto()
    NUMBER = auto()
    """It holds a number there, as ids do."""
    LENGTHS = auto()


def rows_of(feeds: Arrays) -> int:
    return max((len(array) for array in feeds.values() if array.ndim), default=0)


def padding_cases(guesser: Guesser, feeds: Arrays) -> Iterator[Sequence[Arrays]]:
    """Padding at the start and holes, an empty row, no padding, and odd values."""
    inputs = [each for each in changeable(guesser, feeds) if feeds[each.key].ndim]
    markers = {each.key: kind for each in inputs if (kind := _marker(guesser, each, feeds))}
    sequences = [key for key in markers if markers[key] is not _Marker.LENGTHS]
    shapes = [feeds[key].shape for key in sequences or [each.key for each in inputs]]
    length = max((shape[1] for shape in shapes if len(shape) > 1), default=0)
    if not markers or length < 2:
        return

    def marked(*rows: NDArray[Any], is_odd: bool = False) -> list[Arrays]:
        changed = dict(feeds)
        for key, marker in markers.items():
            real = np.resize(rows, (len(feeds[key]), length))
            padding = min(guesser.hints[key].paddings, key=abs, default=0)
            changed[key] = _marked(feeds[key], marker, real, padding, is_odd)
        return [changed]

    places, some = np.arange(length), max(length // 3, 1)
    early, late = places < some, places >= length - some
    yield marked(late & (places != length - 2), places >= some)
    yield marked(places < 0, early)
    yield marked(places >= 0)
    if set(markers.values()) != {_Marker.NUMBER}:
        yield marked(~late, early, is_odd=True)


def broadcast_masks(guesser: Guesser, feeds: Arrays) -> Iterator[Sequence[Arrays]]:
    """One row of a mask for all the rows of the other inputs."""
    batched = _batched(guesser, feeds, must_be_free=True)
    inputs = (each for each in guesser.inputs if each.key in batched)
    for each in inputs if len(batched) > 1 and rows_of(feeds) > 1 else ():
        if _marker(guesser, each, feeds) is _Marker.MASK:
            mask = feeds[each.key]
            real = np.arange(mask.shape[1]) < mask.shape[1] // 2
            yield [feeds | {each.key: real[np.newaxis].astype(mask.dtype)}]


def _marker(guesser: Guesser, wanted: Input, feeds: Arrays) -> _Marker | None:
    array, hints = feeds[wanted.key], guesser.hints[wanted.key]
    if hints.is_length and array.size == len(array):
        return _Marker.LENGTHS
    if array.ndim < 2 or array.shape[1] < 2:
        return None
    is_mask = hints.is_mask or array.dtype.kind == "b" or "mask" in wanted.key.lower()
    if is_mask and array.ndim == 2 and array.dtype.kind != "O":
        return _Marker.MASK
    return _Marker.NUMBER if hints.is_tested else None


def _marked(
    array: NDArray[Any], marker: _Marker, real: NDArray[Any], padding: float, is_odd: bool
) -> NDArray[Any]:
    if marker is _Marker.LENGTHS:
        lengths = np.resize([real.shape[1] + 1, -1], len(array)) if is_odd else real.sum(1)
        return np.asarray(lengths.astype(array.dtype).reshape(array.shape))
    if array.shape[1] != real.shape[1]:  # Another sequence, such as a decoder's.
        real = real[:, np.arange(array.shape[1]) * real.shape[1] // array.shape[1]]
    if marker is _Marker.MASK:
        mask = real.astype(float)
        if is_odd:
            odd = [0.5, 2] if is_float(array.dtype) else [2, -1]
            mask[:, 1] = np.resize(odd, len(mask))
        return mask.astype(array.dtype if is_float(array.dtype) else int).astype(array.dtype)
    with np.errstate(all="ignore"):
        blank = np.array(b"" if array.dtype.kind == "O" else padding).astype(array.dtype)
    others = array[array != blank]
    unpadded = np.where(array == blank, others[0], array) if others.size else array
    return np.where(real.reshape(*real.shape, *[1] * (array.ndim - 2)), unpadded, blank)


def repetition_cases(guesser: Guesser, feeds: Arrays) -> Iterator[Sequence[Arrays]]:
    """Equal rows, and then a last row that differs in one input alone."""
    batched = _batched(guesser, feeds)
    equal = feeds | {key: array[:1].repeat(len(array), 0) for key, array in batched.items()}
    yield [equal]
    for key, array in batched.items():
        differing = (array != array[:1]).any(tuple(range(1, array.ndim)))
        if differing.any():
            yield [equal | {key: np.concatenate([equal[key][:-1], array[differing][:1]])}]


def larger_batches(
    guesser: Guesser, feeds: Arrays, limits: Collection[int]
) -> Iterator[Sequence[Arrays]]:
    """One row more than each of the limits."""
    batched = _batched(guesser, feeds, must_be_free=True)
    per_row = sum(array[:1].size for array in batched.values())
    for rows in sorted(limit + 1 for limit in limits):
        if rows_of(feeds) < rows <= _MOST_ROWS and rows * per_row <= _MOST_ELEMENTS:
            yield [feeds | {k: np.resize(a, (rows, *a.shape[1:])) for k, a in batched.items()}]


def _batched(guesser: Guesser, feeds: Arrays, must_be_free: bool = False) -> Arrays:
    return {
        each.key: feeds[each.key]
        for each in changeable(guesser, feeds)
        if feeds[each.key].shape[:1] == (rows_of(feeds),)
        if not must_be_free or is_free(each, 0)
    }
