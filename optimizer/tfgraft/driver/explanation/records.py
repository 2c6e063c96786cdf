"""Explanations, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

Outcome: TypeAlias = Literal["kept", "rewritten", "replaced", "removed", "added"]


@dataclass(frozen=True)
class Place:
    node: str
    function: str | None
    op: str


@dataclass(frozen=True)
class Step:
    by: str
    """A pass or plugin, or a stage around them: preparing, specializing, compressing, writing."""
    rule: str | None
    node: str
    """The node that it was done to, which may be one that took the place of the first."""
    text: str


@dataclass(frozen=True)
class Explanation:
    node: str
    function: str | None
    op: str
    tags: tuple[str, ...]
    outcome: Outcome
    summary: str
    steps: list[Step]
    """In order, following each copy and replacement."""
    now: list[Place]
    """What stands for it in the result or, if it was removed, what took over its work."""
    declined: list[Step]
    """The rules and passes that looked at it and left it, each with its reason."""
    unmatched: list[Step]
    """The rules whose patterns came nearest to fitting it, each with what stopped it."""
