"""How long a sequence may be, by the table of positions that a model looks its steps up in."""

from __future__ import annotations

from collections.abc import Iterable

from tfgraft.verification.tracing import Use, first_uses
from tfgraft_api import Node, ops

_GATHERS = ops.GATHERS | {"ResourceGather"}
_COUNTERS = ("Range", "Cumsum")
_SLICES = ("Slice", "StridedSlice")
_LONGEST = 2048
"""The longest sequence that is tried to reach the end of a table of positions."""


def longest_sequence(nodes: Iterable[Node]) -> int | None:
    """By the shortest such table among those nodes, and in what they call."""
    lengths = filter(None, map(_table_length, first_uses(nodes, (*_GATHERS, *_SLICES))))
    return min((min(length, _LONGEST) for length in lengths if length > 1), default=None)


def _table_length(use: Use) -> int | None:
    shape = use.operand_shape(0) or ()
    if len(shape) < 2:
        return None
    if use.node.op in _GATHERS:
        return shape[0] if use.origin(1) in _COUNTERS else None
    return shape[-2] if use.origin(2) != "Const" else None
