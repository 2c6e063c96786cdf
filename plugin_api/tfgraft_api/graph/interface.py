"""How a graph is used from outside."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

_MOST_LISTED = 20
_LONGEST_LIST = 300


@dataclass(frozen=True)
class Interface:
    """The `feeds`, `fetches` and `keep` names, as given: nodes ("y") or tensors ("y:1")."""

    feeds: tuple[str, ...] = ()
    fetches: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()

    @cached_property
    def fed_names(self) -> frozenset[str]:
        return _node_names(self.feeds)

    @cached_property
    def fetched_names(self) -> frozenset[str]:
        return _node_names(self.fetches)

    @cached_property
    def kept_names(self) -> frozenset[str]:
        return _node_names(self.keep)

    @cached_property
    def names(self) -> frozenset[str]:
        """Every node named, without ports."""
        return self.fed_names | self.fetched_names | self.kept_names


def _node_names(names: Iterable[str]) -> frozenset[str]:
    return frozenset(split_name(name)[0] for name in names)


def split_name(name: str) -> tuple[str, int | None]:
    """The node and the port, if any, in "y", "y:1" or "^y"."""
    node, colon, port = name.removeprefix("^").rpartition(":")
    return (node, int(port)) if colon and port.isdecimal() else (name.removeprefix("^"), None)


def derived_name(name: str, change: str) -> str:
    """`conv` becomes `conv_folded`, and stays so however often it is folded."""
    return f"{re.sub(rf'_{re.escape(change)}(_[0-9]+)?$', '', name)}_{change}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to follow "there is no such name": the nearest ones, or all if they are few."""
    choices = list(known)
    near = [choice for choice in choices if choice.lower() == name.lower()]
    near = near or difflib.get_close_matches(name, choices)
    near = near or [choice for choice in choices if name.lower() in choice.lower()][:3]
    if near:
        return f"Did you mean {' or '.join(map(_quoted, near))}?"
    if not choices:
        return "There are none."
    lengths = accumulate(len(choice) for choice in choices[:_MOST_LISTED])
    count = max(1, sum(length <= _LONGEST_LIST for length in lengths))
    more = f" and {len(choices) - count:,} more" if len(choices) > count else ""
    return f"There are: {', '.join(map(_quoted, choices[:count]))}{more}."


def _quoted(name: str) -> str:
    return f'"{name}"'
