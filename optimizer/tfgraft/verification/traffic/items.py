"""What the readers give, and how a bounded number is drawn from any number of them."""

from __future__ import annotations

import heapq
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from tfgraft.model.samples import Sample
from tfgraft_api import Code, StatusError

if TYPE_CHECKING:
    from tfgraft.verification.traffic.callees import Callee

T = TypeVar("T")

FEWEST_REQUESTS, MOST_CALLS = 16, 64
MOST_ROWS_IN_A_CALL = 32
MOST_BYTES = 64 * 2**20
"""Of one array that is fed whole, and of the rows that are held at once."""


class Misfit(Exception):
    """Why a row or request is nothing that an entry can be called with."""


class Unrelated(Misfit):
    """It seems to be for another entry."""


class Item(NamedTuple):
    """A row or a request, which is decoded only if it is drawn."""

    place: str
    size: int
    """Roughly, in bytes."""
    decode: Callable[[Callee], Sample]
    signature: str | None = None


@dataclass
class Reading:
    """What the readers of one source share."""

    callees: Sequence[Callee]
    """The likeliest first."""
    takes_all: bool
    passed_over: int = 0
    """The rows that a reader left out by itself."""
    notes: dict[str, None] = field(default_factory=dict)

    def room_for(self, size: int) -> int | None:
        """How many items of that size to hold. None for all."""
        most = min(MOST_CALLS * MOST_ROWS_IN_A_CALL, MOST_BYTES // max(size, 1))
        return None if self.takes_all else max(FEWEST_REQUESTS, most)

    def draw(self, items: Iterable[Item]) -> tuple[list[Item], int]:
        """Those to decode, and how many there were."""
        most = self.room_for(0)
        drawn, count = drawn_from(items, most, lambda item: item.size)
        return drawn, count + self.passed_over


def drawn_from(
    items: Iterable[T], most: int | None, size_of: Callable[[T], int] = lambda _: 0
) -> tuple[list[T], int]:
    """A seeded sample in its order, and the number of all.

    It never holds more than `most`, nor, beyond a few, more than `MOST_BYTES`.
    """
    if most is None:
        every = list(items)
        return every, len(every)
    held: list[tuple[float, int, T]] = []  # Those with the lowest lots, the highest on top.
    chance, limit, count, size = random.Random(0).random, 1.0, 0, 0
    for count, item in enumerate(items, start=1):
        if (lot := chance()) < limit:
            heapq.heappush(held, (-lot, count, item))
            size += size_of(item)
        while len(held) > most or (size > MOST_BYTES and len(held) > FEWEST_REQUESTS):
            negated, _, dropped = heapq.heappop(held)
            limit, size = -negated, size - size_of(dropped)
    return [item for *_, item in sorted(held, key=lambda each: each[1])], count


def unreadable(where: object, cause: str, code: Code = Code.INVALID_ARGUMENT) -> StatusError:
    return StatusError(code, f"The samples {where} cannot be read: {cause}")
