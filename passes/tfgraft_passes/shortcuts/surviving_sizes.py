"""Reads sizes at run time from tensors that are still computed once a selection has moved up."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from tfgraft_api import Dim, Node, Shape, SizeReader, Value, analysis, decline, op


@dataclass
class SurvivingSizes:
    """Each size comes from the first tensor above `end` that has it."""

    end: Value
    read: set[Node]
    """The nodes of those tensors are added to this."""
    leaving: Collection[Node]
    """Ops that broadcast, whose sizes are worked out from their operands' instead."""
    _reader: SizeReader = field(default_factory=lambda: SizeReader(anywhere=True))

    def scalar(self, size: Dim) -> Any:
        number, unknown = analysis.factorize([size])
        factors = list(map(self._symbol, unknown.elements()))
        return reduce(op.Mul, [*factors, number] if number != 1 or not factors else factors)

    def vector(self, sizes: Sequence[Dim]) -> Any:
        return packed(list(map(self.scalar, sizes)))

    def survives(self, size: Dim) -> bool:
        """Whether the size is unknown, and the op that broadcasts others to it goes on doing so."""
        found = None if isinstance(size, int) else self._reader.scalar(size, self.end)
        if found is None or any(value.node in self.leaving for value in found.reads):
            return False
        self.read.update(value.node for value in found.reads)
        return True

    def _symbol(self, size: Dim) -> Any:
        if (found := self._reader.scalar(size, self.end)) is None:
            raise decline("a size cannot be read at run time")
        for value in found.reads:
            if value.node in self.leaving and size in (shape := value.shape or Shape()):
                axis = shape.index(size) - len(shape)
                operands = [each.shape for each in value.inputs]
                if None in operands:
                    raise decline("a size cannot be read at run time")
                parts = [self.vector([own[axis]]) for own in operands if own and len(own) >= -axis]
                return op.GatherV2(reduce(op.BroadcastArgs, parts), 0, 0)
        self.read.update(value.node for value in found.reads)
        return found.expression


def packed(entries: list[Any]) -> Any:
    is_known = all(isinstance(entry, int) for entry in entries)
    return np.array(entries, np.int32) if is_known else op.Pack(entries)
