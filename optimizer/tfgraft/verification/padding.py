"""With `--drop-padding`, a result may be zero where an input says that there is padding.

The passes are not asked where that is: the zeros have to follow one input's own values.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_Flags = NDArray[np.bool_]


class Filled(NamedTuple):
    array: NDArray[Any] | None
    """None if it has nothing but padding."""
    example: str = ""
    """Of a position that was taken for padding. Only the user knows which way a mask points."""


def with_padding(want: NDArray[Any], got: NDArray[Any], feeds: Mapping[str, Any]) -> Filled:
    """`got`, with the original's values at the padded positions."""
    if want.ndim < 2 or (want.dtype, want.shape) != (got.dtype, got.shape):
        return Filled(got)
    is_zero, was_zero = ((each == 0).all(tuple(range(2, want.ndim))) for each in (got, want))
    if not (dropped := is_zero & ~was_zero).any():
        return Filled(got)
    for key, feed in feeds.items():
        for padding, example in _paddings(np.asarray(feed), dropped):
            if (padding >= dropped).all() and (padding <= is_zero).all():
                flags = padding.reshape(padding.shape + (1,) * (want.ndim - 2))
                array = None if padding.all() else np.where(flags, want, got)
                return Filled(array, example.format(f'"{key}"'))
    return Filled(got)


def _paddings(feed: NDArray[Any], dropped: _Flags) -> Iterator[tuple[_Flags, str]]:
    """What that input may mean by padding, given some positions that are."""
    rows, length = dropped.shape
    if feed.dtype.kind not in "biuf" or not feed.ndim or len(feed) not in (1, rows):
        return
    if feed.size == len(feed):
        positions, lengths = np.arange(length), feed.reshape(-1, 1)
        for flags in positions >= lengths, positions < length - lengths.astype(float):
            yield np.broadcast_to(flags, dropped.shape), "outside the lengths in {}"
    for axis in (at for at in range(1, feed.ndim) if feed.shape[at] in (1, length) and feed.size):
        tokens = np.moveaxis(feed, axis, 1).reshape(len(feed), feed.shape[axis], -1)
        tokens = np.broadcast_to(tokens, (rows, length, tokens.shape[2]))
        values = tokens[dropped]
        # An id, or a mask's 0. A mask may also have other values, and may mark either side.
        meanings = [tokens == values.flat[0], tokens != 1, ~(tokens > 0)]
        if (most := values.max()) < 1:
            meanings.append(tokens <= most)
        if 0 < (least := values.min()) <= 1:
            meanings.append(tokens >= least)
        yield from (
            (np.asarray(each.all(2)), f"where {{}} is {values.flat[0]}") for each in meanings
        )
