"""Which rules a plugin has, and which of them fire, however it comes to apply them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tfgraft_api.rules.rule import Rule


@dataclass
class Usage:
    rule: Rule
    has_fired: bool = False
    reason: str = ""
    """Why it last declined, if the graph records that."""


_WATCHED: ContextVar[dict[str, Usage] | None] = ContextVar("watched rules", default=None)


@contextmanager
def watching_rules() -> Iterator[dict[str, Usage]]:
    """Gives the rules of each `RuleSet` that is applied within the block, by name."""
    found: dict[str, Usage] = {}
    token = _WATCHED.set(found)
    try:
        yield found
    finally:
        _WATCHED.reset(token)


def usage_of(rules: Iterable[Rule]) -> dict[Rule, Usage]:
    """Empty unless someone watches. Of two rules with one name, the second is "NAME #2"."""
    if (watched := _WATCHED.get()) is None:
        return {}
    found, seen = {}, Counter[str]()
    for rule in dict.fromkeys(rules):
        seen[rule.name] += 1
        label = rule.name if seen[rule.name] == 1 else f"{rule.name} #{seen[rule.name]}"
        found[rule] = watched.setdefault(label, Usage(rule))
    return found
