"""The user's requests once they are read, and what became of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any


@dataclass(frozen=True, eq=False)
class Place:
    """Where one row or request is, such as "log.jsonl, line 7"."""

    text: str


@dataclass(frozen=True, eq=False)
class Sample:
    """The inputs of one call: a request, or some rows."""

    feeds: Mapping[str, Any]
    places: tuple[Place, ...]
    """That of the request, or one for each row."""
    entry: str | None = None
    """The signature that it was read for, or "" for a plain graph's outputs."""
    tensors: Mapping[str, str] = field(default_factory=dict)
    """The tensor that each name is fed to there."""
    is_addressed: bool = False
    """Whether it names that signature, and so is for no other."""
    are_rows: bool = False
    batched: tuple[str, ...] = ()
    """The feeds whose first axis counts its rows."""
    fixed_batch: int | None = None
    """Where the model has one. Fewer rows are repeated to fill it."""

    @property
    def rows(self) -> int:
        is_one = self.are_rows or not self.batched
        return len(self.places) if is_one else len(self.feeds[self.batched[0]])

    @property
    def arrays(self) -> dict[str, Any]:
        """Its feeds, but for a sparse tensor or a value that is still text."""
        return {name: each for name, each in self.feeds.items() if hasattr(each, "flat")}

    def take(self, rows: Sequence[int]) -> Sample:
        """A call of just those rows."""
        filled = list(islice(cycle(rows), self.fixed_batch or len(rows)))
        feeds = {**self.feeds, **{name: self.feeds[name][filled] for name in self.batched}}
        places = tuple(self.places[row] for row in rows) if self.are_rows else self.places
        return replace(self, feeds=feeds, places=places)


@dataclass(frozen=True)
class Samples:
    """What `samples=` and `--samples` gave, as the calls that a run makes."""

    calls: tuple[Sample, ...] = ()
    given: int = 0
    """How many rows and requests they were drawn from."""
    paths: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.calls)

    @property
    def unit(self) -> str:
        kinds = {"rows" if call.are_rows else "requests" for call in self.calls}
        return " and ".join(sorted(kinds, reverse=True))


@dataclass(frozen=True)
class SampleUse:
    """How many of the user's rows and requests a run rests on."""

    given: int
    used: int
    rejected: int
    """Of those that were tried, by the original."""
    unit: str
    """Such as "rows" or "requests"."""
    first_rejection: str | None = None
    """Its place, and the original's reason."""
    notes: tuple[str, ...] = ()

    @property
    def lines(self) -> list[str]:
        """For people. One request that was used needs none."""
        share = (
            f"all {self.given:,}" if self.used == self.given else f"{self.used:,} of {self.given:,}"
        )
        counts = [f"Samples: used {share} {self.unit}."] if self.given > 1 else []
        rejections = [f"The original rejects {self.rejected:,}, such as {self.first_rejection}."]
        return [*counts, *(rejections if self.rejected else ()), *self.notes]
