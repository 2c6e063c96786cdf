"""Calls that differ from an accepted one in one input, or in their lengths.

Where the original rejects every guess, these are all the evidence beyond the samples.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfgraft.execution.loaders import Arrays
from tfgraft.verification.entry_points import Input
from tfgraft.verification.guesses import Guesser, TooLarge, padding_mask

_FEW_ROWS = 4


def first_rows(guesser: Guesser, feeds: Arrays) -> Arrays:
    """A few rows of a batch are enough to vary. Anything else stays whole."""
    inputs = [each for each in changeable(guesser, feeds) if feeds[each.key].ndim]
    is_batch = len({len(feeds[each.key]) for each in inputs}) == 1
    if is_batch and all(is_free(each, 0) for each in inputs):
        return feeds | {each.key: feeds[each.key][:_FEW_ROWS] for each in inputs}
    return feeds


def special_cases(guesser: Guesser, feeds: Arrays) -> Iterator[Sequence[Arrays]]:
    """What guesses seldom are: padding with holes before it, and one flag unlike the others."""
    inputs = changeable(guesser, feeds)
    for each in inputs:
        if guesser.may_mark_padding(each, array := feeds[each.key]):
            padding = min(guesser.hints[each.key].paddings, key=abs, default=0)
            yield [feeds | {each.key: _padded(array, padding, holes)} for holes in (True, False)]
    flags = [each for each in inputs if each.dtype.kind == "b" and feeds[each.key].size == 1]
    for each in flags if len(flags) > 1 else ():
        yield [feeds | {each.key: guesser.other_than(each, feeds[each.key])}]


def variations(guesser: Guesser, feeds: Arrays) -> Iterator[Sequence[Arrays]]:
    """The most telling come first. Each is some alternatives, for the original to accept one."""
    yield from special_cases(guesser, feeds)
    inputs = changeable(guesser, feeds)
    for each in inputs:
        yield [feeds | {each.key: other} for other in _others(guesser, each, feeds[each.key])]
    yield [feeds | {each.key: _shorter(each, feeds[each.key]) for each in inputs}]


def changeable(guesser: Guesser, feeds: Arrays) -> list[Input]:
    return [each for each in guesser.dense_inputs if each.key in feeds and not each.pinned]


def is_free(wanted: Input, axis: int) -> bool:
    return wanted.shape is None or wanted.shape[axis] is None


def _padded(array: NDArray[Any], padding: float, with_holes: bool) -> NDArray[Any]:
    """Along the second axis. A mask gets zeros, along the last axis that has room."""
    random = np.random.default_rng(0)
    is_mask = array.dtype.kind != "O" and bool(np.isin(array, (0, 1)).all())
    axis = int(np.flatnonzero(np.array(array.shape) > 1)[-1]) if is_mask else min(1, array.ndim - 1)
    rows, length = (len(array) if axis else 1), array.shape[axis]
    kept = padding_mask((rows, length), random)
    if with_holes and length > 2:
        kept[np.arange(rows), random.integers(1, (length + 1) // 2, size=rows)] = False
    shape = [length if each == axis else 1 if each else rows for each in range(array.ndim)]
    with np.errstate(all="ignore"):
        number = np.array(0 if is_mask else padding).astype(array.dtype)
    blank = np.array(b"", object) if array.dtype.kind == "O" else number
    return np.where(kept.reshape(shape), np.ones_like(array) if is_mask else array, blank)


def _others(guesser: Guesser, wanted: Input, array: NDArray[Any]) -> list[NDArray[Any]]:
    """A guess, and then the same elements in another order."""
    shuffled = np.random.default_rng(0).permutation(array.reshape(-1)).reshape(array.shape)
    try:
        return [guesser.other_than(wanted, array), shuffled]
    except TooLarge:
        return [shuffled]


def _shorter(wanted: Input, array: NDArray[Any]) -> NDArray[Any]:
    """By a third, along the second axis."""
    if array.ndim < 2 or not is_free(wanted, 1):
        return array
    return array[:, : max(1, array.shape[1] * 2 // 3)]
