"""What a condition says of an integer, where a select or a filter has tested it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import inf

from tfgraft_api import ops
from tfgraft_api.analysis.intervals import Range
from tfgraft_api.graph.node import Value
from tfgraft_api.graph.order import reachable

_OPPOSITE = {"Less": "GreaterEqual", "Greater": "LessEqual", "Equal": "NotEqual"}
_OPPOSITE |= {second: first for first, second in _OPPOSITE.items()}
_MIRRORED = {"Less": "Greater", "LessEqual": "GreaterEqual"}
_MIRRORED |= {second: first for first, second in _MIRRORED.items()}


def filter_of(gather: Value) -> Value | None:
    """The `c` of `gather(x, reshape(where(c)))`, which keeps the `x` for which a vector holds."""
    if gather.op not in ops.GATHERS or gather.attrs.get("batch_dims"):
        return None
    places = gather.inputs[1].behind(*ops.RESHAPES)
    return places.inputs[0] if places.op == "Where" else None


def narrowed(x: Value, test: Value, holds: bool, range_of: Callable[[Value], Range]) -> Range:
    """The range of the elements of `x` at which the test gives that answer."""
    found = range_of(x)
    for part, answer in reachable([(test, holds)], _implied) if x.dtype.is_integer else ():
        if part.op in _OPPOSITE and x in part.inputs and part.inputs[0] is not part.inputs[1]:
            relation = part.op if answer else _OPPOSITE[part.op]
            left, right = part.inputs
            if right is x:
                relation, right = _MIRRORED.get(relation, relation), left
            if part.attrs.get("incompatible_shape_error", True):
                found &= _allowed(found, relation, range_of(right))
    return found if found.low <= found.high else range_of(x)


def _implied(fact: tuple[Value, bool]) -> Iterable[tuple[Value, bool]]:
    test, holds = fact
    if test.op == "LogicalNot":
        return [(test.inputs[0], not holds)]
    is_each = test.op == ("LogicalAnd" if holds else "LogicalOr")
    return [(part, holds) for part in test.inputs] if is_each else ()


def _allowed(x: Range, relation: str, y: Range) -> Range:
    if relation == "NotEqual":
        return Range(x.low + y.is_within(x.low, x.low), x.high - y.is_within(x.high, x.high))
    low = -inf if relation.startswith("Less") else y.low + (relation == "Greater")
    return Range(low, inf if relation.startswith("Greater") else y.high - (relation == "Less"))
