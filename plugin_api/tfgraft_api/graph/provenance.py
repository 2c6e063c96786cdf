"""Where a node's work comes from. The graph's edits hand it on, so no pass has to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from tfgraft_api.graph.journal import Event

REMOVALS = ("removed", "dropped")
Entry: TypeAlias = "tuple[Event, Provenance | None, int]"
"""An event and, if it was a copy or a replacement, that node and the length of its history."""


class Provenance:
    """One node's, through every change of its name or op.

    It points to other nodes' provenance, so handing on takes constant time. It holds no node, and
    so keeps no weights alive.
    """

    __slots__ = ("copy_of", "history", "inputs", "made_for", "origin", "replaces")

    def __init__(self) -> None:
        self.origin: tuple[str, str | None, str] | None = None
        """The name, function and op of a node of the original."""
        self.inputs: list[Provenance] = []
        """What it read in the original. One that goes with no successor was folded into it."""
        self.copy_of: tuple[Provenance] | tuple[()] = ()
        self.made_for: Sequence[Provenance] = ()
        """The nodes that the edit which added it was rewriting."""
        self.replaces: list[Provenance] = []
        self.history: list[Entry] = []

    @property
    def is_gone(self) -> bool:
        return any(event.action in REMOVALS for event, _, _ in self.history[::-1])

    @property
    def successors(self) -> list[Provenance]:
        """Its copies, and the replacements that ended it.

        A node that stays, or is rewritten afterwards, has only handed over some of its outputs.
        """
        found, is_final = [], self.is_gone
        for event, other, _ in reversed(self.history):
            is_final &= event.action != "rewritten"
            if other and (is_final or event.action == "copied"):
                found.append(other)
        return found[::-1]

    @property
    def predecessors(self) -> list[Provenance]:
        """Those whose `successors` it is among."""
        return [*self.copy_of, *(each for each in self.replaces if self in each.successors)]

    def __reduce__(self) -> tuple[type[Provenance], tuple[()]]:
        """Pickle would recurse along the links, so whoever keeps provenance stores them flat."""
        return Provenance, ()
