"""`@rule`: a pattern, and a function that says what it equals."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tfgraft_api.accuracy import KINDS, Promise
from tfgraft_api.graph.node import Node
from tfgraft_api.rules.checking import check_pattern
from tfgraft_api.rules.expression import Expr, Replacement
from tfgraft_api.rules.patterns import (
    Pattern,
    capture_depths,
    outline_test,
    parts_of,
    required_inputs,
    root_op_types,
    starts_with_an_op,
)
from tfgraft_api.status import Code, StatusError


@dataclass(frozen=True)
class Alternatives:
    options: Mapping[str, Replacement]


def alternatives(options: Mapping[str, Replacement]) -> Alternatives:
    """What a rule returns to have `--tune` time these labelled replacements and keep the best."""
    return Alternatives(options)


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    patterns: tuple[Pattern, ...]
    """One for each root."""
    accuracy: Promise
    rewrite: Callable[..., Replacement]
    parameters: tuple[str, ...]

    @cached_property
    def op_types(self) -> list[str]:
        """The ops of the nodes at which a match can start."""
        return root_op_types(self.patterns[0])

    @cached_property
    def required_inputs(self) -> list[frozenset[str]]:
        return required_inputs(self.patterns[0])

    @cached_property
    def may_match(self) -> Callable[[Node], bool]:
        return outline_test(self.patterns[0])

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


def rule(*patterns: Pattern, accuracy: Promise) -> Callable[[Callable[..., Replacement]], Rule]:
    """Make a rule of a function whose parameters are captures of the pattern, or `item`.

    With several patterns, each shares a capture with one before it, and the function returns a
    list with one replacement for each.
    """

    def decorate(rewrite: Callable[..., Replacement]) -> Rule:
        name, parameters = rewrite.__name__, tuple(inspect.signature(rewrite).parameters)
        try:
            if not isinstance(accuracy, Promise):
                raise TypeError(f"accuracy must be {KINDS}, not {accuracy!r}")
            captures = _checked_captures(patterns)
            if unknown := [p for p in parameters if p not in captures and p != "item"]:
                known = ", ".join(sorted(captures)) or "none"
                raise TypeError(f"its parameter {unknown[0]!r} is no capture (they are: {known})")
        except TypeError as error:
            reason = str(error) if str(error).endswith("?") else f"{error}."
            raise StatusError(Code.FAILED_PRECONDITION, f'rule "{name}": {reason}') from None
        return Rule(name, patterns, accuracy, rewrite, parameters)

    return decorate


def _checked_captures(patterns: Sequence[Pattern]) -> set[str]:
    captures: set[str] = set()
    for index, pattern in enumerate(patterns or [None]):
        if not starts_with_an_op(pattern):
            raise TypeError(f"its pattern must start with an op.X(...), not {pattern!r}")
        for part, _ in parts_of(pattern):
            if isinstance(part, Expr):
                check_pattern(part.operation)
        if index and captures.isdisjoint(capture_depths(pattern)):
            raise TypeError(f"its pattern {index + 1} shares no capture with those before it")
        captures.update(capture_depths(pattern))
    return captures
