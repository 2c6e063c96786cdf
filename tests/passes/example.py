"""Each module of examples/ lists, as EXAMPLES, what `rewrites` and `declines` return."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pytest

from tfgraft.testing import assert_declines, assert_rewrites


@dataclass(frozen=True)
class Example:
    subject: object
    fires: bool
    check: Callable[[], object]


def rewrites(subject, before, after, **options):
    return Example(subject, True, partial(assert_rewrites, subject, before, after, **options))


@dataclass(frozen=True)
class Cause:
    text: str
    instead: str
    options: dict


def but_for(text="", instead="", **options):
    """The reason of a pass that records none: with that text or option replaced, it does act."""
    return Cause(text, instead, options)


def declines(subject, before, reason, **options):
    """`reason` is words of the decline or of the failed match, or else `but_for(...)`."""
    assert reason, "without a reason, it would also pass if the pattern never matched"
    check = _assert_cause if isinstance(reason, Cause) else assert_declines
    return Example(subject, False, partial(check, subject, before, reason, **options))


def _assert_cause(subject, before, cause, **options):
    twin = before.replace(cause.text, cause.instead)
    with pytest.raises(AssertionError, match="the graph was changed"):
        assert_declines(subject, twin, **{**options, **cause.options})
    return assert_declines(subject, before, **options)
