"""Undoing edits, and the history of what was done to each node."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from tfgraft_api.accuracy import Promise

if TYPE_CHECKING:
    from tfgraft_api.graph.node import Node, Value
    from tfgraft_api.graph.provenance import Provenance

Action: TypeAlias = Literal[
    "added",
    "copied",
    "rewritten",
    "replaced",
    "absorbed",
    "renamed",
    "removed",
    "dropped",
    "declined",
    "unmatched",
]
"""A copy is `added` by the event after `copied`. `dropped` is said of a whole function."""


class Event(NamedTuple):
    """An `action` that a `plugin` and its `rule` took or declined on a `node`, at an `accuracy`."""

    action: Action
    function: str | None
    """None for the main graph."""
    node: str
    op: str
    """The node's op before the event."""
    detail: str
    """The new op (rewritten), tensor (replaced) or name (renamed); the node that took over its
    work, as NODE or NODE@FUNCTION (absorbed); or the reason (declined, unmatched)."""
    plugin: str
    rule: str
    root: str = ""
    """The node whose replacement this is a part of, if any."""
    accuracy: Promise | None = None
    matched: int = 0
    """How many nodes the pattern matched before it was stopped (unmatched)."""

    @property
    def is_change(self) -> bool:
        return self.action not in ("declined", "unmatched")


@dataclass(slots=True)
class Savepoint:
    undo: list[Any] | None
    length: int
    edits: int
    unstated_edits: int
    watched_edits: int
    events: int


class Journal:
    """Shared by a graph and its functions, so that one transaction covers them all."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.suggestions: dict[str, None] = {}
        """For the summary. They outlast the edit that was declined for want of them."""
        self.plugin = ""
        self.rule = ""
        self.root = ""
        self.rewriting: list[Provenance] = []
        """The nodes that are being replaced. Those that are added share this list."""
        self.accuracy: Promise | None = None
        """What is promised of the edits being made."""
        self.records_declines = False
        self.lossy_roots: Collection[str] | None = None
        """If set, a lossy edit to any other root is declined, so that the rest can be measured."""
        self.explains_mismatch: Callable[[Node], bool] = lambda node: False
        """The nodes for which it is worth finding out how far each pattern matched."""
        self.edits = 0
        """The number of edits that stand. It changes if and only if something was changed."""
        self.unstated_edits = 0
        """How many of those came with no accuracy."""
        self.watched: set[Node] = set()
        """The nodes whose every edit is counted."""
        self.watched_ops: set[Node] = set()
        """Those for which it counts only to be redefined or removed."""
        self.watched_edits = 0
        self.shape_reads: dict[Value, bool] = {}
        """The shapes read but not yet guarded, and whether for their sizes or the rank alone."""
        self.edits_at_first_read = 0
        self.shape_peeks = 0
        """How often any shape has been looked at, with or without a guard."""
        self._undo: list[Any] | None = None
        """For each edit a function, its arguments and their count. Being flat, it gives the
        garbage collector nothing more to scan."""
        self._derived: list[tuple[int, Callable[[int], None], int]] = []

    def edited(self, *undo: Any) -> None:
        """`undo` is a function and its arguments."""
        self.edits += 1
        if self.accuracy is None:
            self.unstated_edits += 1
        if (log := self._undo) is not None:
            log += undo
            log.append(len(undo))

    def note(
        self,
        action: Action,
        function: str | None,
        node: str,
        op: str,
        detail: str,
        matched: int = 0,
    ) -> Event:
        plugin, rule, root, accuracy = self.plugin, self.rule, self.root, self.accuracy
        fields = action, function, node, op, detail, plugin, rule, root, accuracy, matched
        self.events.append(event := tuple.__new__(Event, fields))  # Half the time of `Event(...)`.
        return event

    def append(self, items: list[Any], item: object) -> None:
        """Add to a node's provenance. That is undone like an edit, but does not count as one."""
        items.append(item)
        if (log := self._undo) is not None:
            log += (list.pop, items, 2)

    def read_shape(self, value: Value, sizes: bool) -> None:
        if not self.shape_reads:
            self.edits_at_first_read = self.edits
        self.shape_reads[value] = sizes or self.shape_reads.get(value, False)

    def on_roll_back(self, forget: Callable[[int], None], argument: int) -> None:
        """For what is worked out from the graph as it is now, and is void if that is undone."""
        if self._undo is not None:
            self._derived.append((self.edits, forget, argument))

    def begin(self) -> Savepoint:
        """From here on, edits can be undone. End with `keep` or `roll_back`."""
        outer = self._undo
        log = self._undo = [] if outer is None else outer
        counts = self.edits, self.unstated_edits, self.watched_edits
        return Savepoint(outer, len(log), *counts, len(self.events))

    def keep(self, savepoint: Savepoint) -> None:
        self._undo = savepoint.undo
        if self._undo is None:
            self._derived.clear()

    def roll_back(self, savepoint: Savepoint) -> None:
        log, self._undo = self._undo or [], None
        while len(log) > savepoint.length:
            count = log.pop()
            undo, *arguments = log[-count:]
            del log[-count:]
            undo(*arguments)
        while self._derived and self._derived[-1][0] > savepoint.edits:
            _, forget, argument = self._derived.pop()
            forget(argument)
        self._undo, self.edits = savepoint.undo, savepoint.edits
        self.unstated_edits, self.watched_edits = savepoint.unstated_edits, savepoint.watched_edits
        del self.events[savepoint.events :]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undo the block's edits if it raises. Transactions nest."""
        savepoint = self.begin()
        try:
            yield
        except BaseException:
            self.roll_back(savepoint)
            raise
        self.keep(savepoint)
