"""Where an unknown size can be read at run time, and the shortest way to write it down."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial, reduce
from itertools import islice
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import bottom_up
from tfgraft_api.graph.size import Dim, OneIfEmpty, Symbol, factorize
from tfgraft_api.graph.tensor import DType
from tfgraft_api.rules.expression import Expr, Replacement, op

_MOST_SOURCES = 128
_MOST_USES = 64


class _Source(NamedTuple):
    tensor: Value
    axis: int


class Spelling(NamedTuple):
    expression: Replacement
    reads: frozenset[Value] = frozenset()
    """The tensors whose shapes it takes."""
    cost: int = 0
    """In ops."""


class SizeReader:
    """Computes sizes at run time. Make one for each run of a pass.

    A size is read from the first tensor upstream that has it, and whose shape is taken anyway. So
    reading it never needs another input or branch, and breaks none of the runtime's fusions. With
    `SizeReader(anywhere=True)`, any tensor upstream will do.
    """

    def __init__(self, anywhere: bool = False) -> None:
        self._anywhere = anywhere
        self._above: dict[Node, Mapping[Dim, _Source]] = {}
        self._op = cache(_operation)
        """An expression that comes again is the same object, so a rewriter builds it once."""

    def scalar(self, size: Dim, at: Value, dtype: DType = tf.int32) -> Spelling | None:
        """The size, from tensors that `at` is computed from, or None.

        The answer has an `expression`, the tensors that it `reads`, and its `cost` in ops.
        """
        if isinstance(size, int):
            return Spelling(np.array(size, dtype.as_numpy_dtype))
        if source := self._source(size, at):
            shape, axis = self._op("Shape", source.tensor, out_type=dtype), source.axis
            read = self._op("StridedSlice", shape, (axis,), (axis + 1,), (1,), shrink_axis_mask=1)
            return Spelling(read, frozenset([source.tensor]), 1)
        if isinstance(size, OneIfEmpty):
            if (both := self._scalars(size.parts, at, dtype)) is None:
                return None
            least = self._op("Sub", 1, both[1].expression)
            return _joined(self._op("Maximum", both[0].expression, least), both, 2)
        number, unknown = factorize([size])
        factors: list[Dim] = [*unknown.elements(), *([number] if number != 1 else [])]
        parts = self._scalars(factors, at, dtype) if len(factors) > 1 else None
        if parts is None:
            return None
        total = reduce(partial(self._op, "Mul"), [part.expression for part in parts])
        return _joined(total, parts, len(parts) - 1)

    def vector(self, sizes: Sequence[Dim], at: Value, dtype: DType = tf.int32) -> Spelling | None:
        """Like `scalar`, for a vector of sizes."""
        if all(isinstance(size, int) for size in sizes):
            return Spelling(np.array(sizes, dtype.as_numpy_dtype))
        for source in filter(None, (self._source(size, at) for size in sizes)):
            if source.tensor.shape == tuple(sizes):
                whole = self._op("Shape", source.tensor, out_type=dtype)
                return Spelling(whole, frozenset([source.tensor]))
        if (parts := self._scalars(sizes, at, dtype)) is None:
            return None
        return _joined(self._op("Pack", tuple(part.expression for part in parts)), parts, 1)

    def target(self, sizes: Sequence[Dim], at: Value, dtype: DType = tf.int32) -> Replacement:
        """For a `Reshape` to those sizes of a tensor that is sure to have as many elements."""
        if sum(isinstance(size, Symbol) for size in sizes) == 1 and 0 not in sizes:
            sizes = [size if isinstance(size, int) else -1 for size in sizes]
        spelling = self.vector(sizes, at, dtype)
        return None if spelling is None else spelling.expression

    def _scalars(self, sizes: Sequence[Dim], at: Value, dtype: DType) -> list[Spelling] | None:
        parts = []
        for size in sizes:
            part = Spelling(size) if isinstance(size, int) else self.scalar(size, at, dtype)
            if part is None:
                return None
            parts.append(part)
        return parts

    def _source(self, size: Dim, at: Value) -> _Source | None:
        found = bottom_up(at.node, lambda n: [v.node for v in _operands(n)], self._all, self._above)
        if (source := found.get(size)) is None or source.tensor.node.is_removed:
            return None
        shape = source.tensor.shape or ()  # This read sets the guard.
        return source if source.axis < len(shape) and shape[source.axis] == size else None

    def _all(self, node: Node) -> Mapping[Dim, _Source]:
        return reduce(_merged, map(self._with_own, _operands(node)), {})

    def _with_own(self, value: Value) -> Mapping[Dim, _Source]:
        above, users = self._above[value.node], islice(value.uses, _MOST_USES)
        if not self._anywhere and not any(user.op == "Shape" for user, _ in users):
            return above
        own: dict[Dim, _Source] = {}
        for axis, size in enumerate(value.likely_shape or ()):
            if isinstance(size, Symbol) and size not in above:
                own.setdefault(size, _Source(value, axis))
        if not own:
            return above
        return {**above, **own} if len(above) < _MOST_SOURCES else own


def _operation(op_type: str, *operands: Replacement, **attrs: object) -> Expr:
    return op[op_type](*operands, **attrs)


def _operands(node: Node) -> Sequence[Value]:
    return [value for value in node.inputs if value.node.tensor is None] if node.is_pure else ()


def _merged(first: Mapping[Dim, _Source], second: Mapping[Dim, _Source]) -> Mapping[Dim, _Source]:
    if first is second or not first or not second:
        return first or second
    merged = dict(first)
    for size, source in second.items():
        if source.tensor.node.serial < merged.setdefault(size, source).tensor.node.serial:
            merged[size] = source
    return merged


def _joined(expression: Expr, parts: Sequence[Spelling], cost: int) -> Spelling:
    reads = frozenset(tensor for part in parts for tensor in part.reads)
    return Spelling(expression, reads, cost + sum(part.cost for part in parts))
