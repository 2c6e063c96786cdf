"""Which of many lossy edits cost the most accuracy, without trying each."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import TypeVar

T = TypeVar("T")

MOST_NAMED = 3
"""How many of the costliest an error lists."""
_MOST_SPLITS = 24
"""Each takes two trials. Finding one item among 128 takes seven splits."""


def costliest(
    items: Sequence[T], error_of: Callable[[Sequence[T]], float], most_splits: int = _MOST_SPLITS
) -> Iterator[tuple[Sequence[T], float]]:
    """Every item once, the costliest first, with the error that it causes alone.

    `error_of` measures with only some of the edits made. The costliest group is halved until it is
    one item. When the trials are spent, the rest come in the groups that were measured.
    """
    groups: list[tuple[float, int, Sequence[T]]] = []
    serial = count()

    def measure(group: Sequence[T]) -> None:
        for half in filter(len, (group[: len(group) // 2], group[len(group) // 2 :])):
            heapq.heappush(groups, (-error_of(half), -next(serial), half))

    measure(items)
    splits = 1
    while groups:
        negated, _, group = heapq.heappop(groups)
        if len(group) > 1 and splits < most_splits:
            splits += 1
            measure(group)
        else:
            yield group, -negated
