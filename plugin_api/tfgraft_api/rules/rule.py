"""`@rule`: a pattern, and a function that says what it equals."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

from tfgraft_api.accuracy import KINDS, Promise
from tfgraft_api.graph.node import Node
from tfgraft_api.rules.checking import check_captures, checked_pattern
from tfgraft_api.rules.expression import Replacement, misuse
from tfgraft_api.rules.patterns import (
    Pattern,
    Route,
    capture_depths,
    op_types_of,
    outline_test,
    required_inputs,
    routes_in,
    starts_with_an_op,
)


@dataclass(frozen=True)
class Alternatives:
    options: Mapping[str, Replacement]


def alternatives(options: Mapping[str, Replacement]) -> Alternatives:
    """What a rule returns to have `--tune` time these labelled replacements and keep the best."""
    if not isinstance(options, Mapping):
        raise misuse('alternatives takes labels and replacements, as in {"tanh": op.Tanh(x)}')
    return Alternatives(options)


@dataclass(frozen=True, eq=False)
class Rule:
    """What `@rule` makes of a function, with its `name` and `accuracy`. A `RuleSet` applies it."""

    name: str
    patterns: tuple[Pattern, ...]
    """One for each root."""
    accuracy: Promise
    rewrite: Callable[..., Replacement]
    parameters: tuple[str, ...]
    grows: bool = False

    @cached_property
    def op_types(self) -> list[str]:
        """The ops of the nodes at which a match can start."""
        return op_types_of(self.patterns[0])

    @cached_property
    def required_inputs(self) -> list[frozenset[str]]:
        return required_inputs(self.patterns[0])

    @cached_property
    def may_match(self) -> Callable[[Node], bool]:
        return outline_test(self.patterns[0])

    @cached_property
    def routes(self) -> set[Route]:
        return set(routes_in(self.patterns[0]))

    def __add__(self, other: object) -> NoReturn:
        raise misuse(f"sets add, and single rules do not: write RuleSet({self.name}, ...)")

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


def rule(
    *patterns: Pattern, accuracy: Promise | None = None, grows: bool = False
) -> Callable[[Callable[..., Replacement]], Rule]:
    """Make a rule of a function whose parameters are captures of the pattern, or `item`.

    With several patterns, each shares a capture with one before it, and the function returns a
    list with one replacement for each. `accuracy` is required. A rule that pads or packs weights
    says `grows=True`, and may then add any amount of constants.
    """
    if patterns and inspect.isfunction(patterns[0]):
        raise misuse('@rule takes a pattern, as in @rule(op.Square("x"), accuracy=EXACT)')

    def decorate(rewrite: Callable[..., Replacement]) -> Rule:
        if not callable(rewrite):
            raise misuse(f"@rule goes on a function, once, and not on {rewrite!r}")
        name = getattr(getattr(rewrite, "func", rewrite), "__name__", type(rewrite).__name__)
        try:
            if not isinstance(accuracy, Promise):
                raise TypeError(f"accuracy must be {KINDS}, not {accuracy!r}")
            checked = _checked(patterns)
            parameters = _parameters(rewrite, {n for each in checked for n in capture_depths(each)})
        except (TypeError, ValueError) as error:
            raise misuse(f'rule "{name}": {error}') from None
        return Rule(name, checked, accuracy, rewrite, parameters, grows)

    return decorate


def _checked(patterns: Sequence[Any]) -> tuple[Pattern, ...]:
    checked: list[Pattern] = []
    for index, given in enumerate(patterns or [None]):
        if not starts_with_an_op(given):
            raise TypeError(f"its pattern must start with an op.X(...), not {given!r}")
        pattern = checked_pattern(given)
        captures = capture_depths(pattern).keys()
        if index and all(captures.isdisjoint(capture_depths(earlier)) for earlier in checked):
            raise TypeError(f"its pattern {index + 1} shares no capture with those before it")
        checked.append(pattern)
    check_captures(checked)
    return tuple(checked)


def _parameters(rewrite: Callable[..., Replacement], captures: set[str]) -> tuple[str, ...]:
    """One that has a default, and is no capture, keeps its default."""
    names = []
    for name, parameter in inspect.signature(rewrite).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"captures come by name, which its parameter {parameter} rules out")
        if name in captures or name == "item":
            names.append(name)
        elif parameter.default is parameter.empty or parameter.default is None:
            known = ", ".join(sorted(captures)) or "none"
            raise TypeError(f"its parameter {name!r} is no capture (they are: {known})")
    return tuple(names)
