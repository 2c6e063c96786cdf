"""With `--drop-padding`, a result may be zero where an input says that there is padding.

The passes are not asked where that is: the zeros have to follow one input's own values.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Flags = NDArray[np.bool_]


def with_padding(
    want: NDArray[Any], got: NDArray[Any], feeds: Iterable[Any]
) -> NDArray[Any] | None:
    """`got`, with the original's values at the padded positions. None if it has no others."""
    if want.ndim < 2 or (want.dtype, want.shape) != (got.dtype, got.shape):
        return got
    is_zero, was_zero = ((each == 0).all(tuple(range(2, want.ndim))) for each in (got, want))
    if not (dropped := is_zero & ~was_zero).any():
        return got
    for padding in (each for feed in feeds for each in _paddings(np.asarray(feed), dropped)):
        if (padding >= dropped).all() and (padding <= is_zero).all():
            flags = padding.reshape(padding.shape + (1,) * (want.ndim - 2))
            return None if padding.all() else np.where(flags, want, got)
    return got


def _paddings(feed: NDArray[Any], dropped: _Flags) -> Iterator[_Flags]:
    """What that input may mean by padding, given some positions that are."""
    rows, length = dropped.shape
    if feed.dtype.kind not in "biuf" or not feed.ndim or len(feed) not in (1, rows):
        return
    if feed.size == len(feed):  # Lengths.
        positions, lengths = np.arange(length), feed.reshape(-1, 1)
        yield np.broadcast_to(positions >= lengths, dropped.shape)
        yield np.broadcast_to(positions < length - lengths.astype(float), dropped.shape)
    for axis in (at for at in range(1, feed.ndim) if feed.shape[at] in (1, length) and feed.size):
        tokens = np.moveaxis(feed, axis, 1).reshape(len(feed), feed.shape[axis], -1)
        tokens = np.broadcast_to(tokens, (rows, length, tokens.shape[2]))
        values = tokens[dropped]
        yield (tokens == values.flat[0]).all(2)  # An id, or a mask's 0.
        # A mask may have other values than 0 and 1, and may mark either side.
        yield (tokens != 1).all(2)
        yield np.asarray(~(tokens > 0).any(2))
        if (most := values.max()) < 1:
            yield (tokens <= most).all(2)
        if 0 < (least := values.min()) <= 1:
            yield (tokens >= least).all(2)
