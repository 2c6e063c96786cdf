"""What `tfgraft diff` finds, as plain data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from tfgraft.driver.summary import ModelStatistics
from tfgraft.model.formatting import PlainData


@dataclass(frozen=True)
class Change:
    action: Literal["added", "removed", "changed"]
    kind: str
    """A "node", "function", "signature", "collection", "checkpoint entry", "asset" and so on."""
    name: str
    """In the first model, unless it was added."""
    function: str | None = None
    details: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Diff(PlainData):
    """Whether two models are the `same`. `before` and `after` are as in a `Report`."""

    same: bool
    before: ModelStatistics
    after: ModelStatistics
    changes: list[Change]
    """Each has an `action`, a `kind`, a `name`, a `function` and `details`."""


def one_sided(kind: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Change]:
    """The names that only one side has."""
    yield from (Change("removed", kind, name) for name in sorted(old.keys() - new.keys()))
    yield from (Change("added", kind, name) for name in sorted(new.keys() - old.keys()))


def on_both_sides(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    return [(name, old[name], new[name]) for name in sorted(old.keys() & new.keys())]


def transition(what: str, old: str, new: str) -> str:
    return f"{what}: {old} -> {new}" if old != new else f"{what}: {old}, yet not the same"
