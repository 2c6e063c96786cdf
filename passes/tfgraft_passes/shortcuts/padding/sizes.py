"""Sizes and shapes, written down for a request in which none is 0."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfgraft_api import Dim, DType, Expr, Symbol, Value, analysis, op

Operand: TypeAlias = Value | Expr


class Speller:
    """Writes sizes down, given an int32 scalar for each unknown one."""

    def __init__(self, read: Callable[[Symbol], Expr]) -> None:
        self._read = read
        self._scalars: dict[Dim, Any] = {}
        self._vectors: dict[tuple[Dim, ...], Any] = {}

    def define(self, size: Symbol, scalar: Expr) -> None:
        self._scalars[size] = scalar

    def scalar(self, size: Dim) -> Any:
        if isinstance(size, int):
            return size
        if size not in self._scalars:
            number, unknown = analysis.factorize([size])
            factors: list[Dim] = [*unknown.elements(), *([number] if number != 1 else [])]
            is_plain = len(factors) == 1
            found = self._read(size) if is_plain else reduce(op.Mul, map(self.scalar, factors))
            self._scalars[size] = found
        return self._scalars[size]

    def vector(self, sizes: Sequence[Dim], dtype: DType = tf.int32) -> Any:
        if all(isinstance(size, int) for size in sizes):
            return np.array(sizes, dtype.as_numpy_dtype)
        if (key := tuple(sizes)) not in self._vectors:
            self._vectors[key] = op.Pack(list(map(self.scalar, sizes)))
        vector = self._vectors[key]
        return vector if dtype == tf.int32 else op.Cast(vector, DstT=dtype)

    def reshaped(self, x: Operand, sizes: Sequence[Dim]) -> Expr:
        if sum(isinstance(size, Symbol) for size in sizes) == 1 and 0 not in sizes:
            sizes = [size if isinstance(size, int) else -1 for size in sizes]
        return op.Reshape(x, self.vector(sizes))


def size_along(x: Operand, axis: int) -> Expr:
    return op.GatherV2(op.Shape(x), axis, 0)


def unfolded(
    shape: Sequence[Dim], labels: Mapping[analysis.Position, Dim]
) -> tuple[list[Dim], dict[analysis.Position, int]]:
    """A shape in which each of those positions, with its size, has an axis of its own."""
    sizes: list[Dim] = []
    axes = {}
    for axis, whole in enumerate(shape):
        inside = sorted((p for p in labels if p.axis == axis), key=lambda p: p.outer != 1)
        if not inside:
            sizes.append(whole)
            continue
        sizes += [inside[0].outer] if inside[0].outer != 1 else []
        for place in inside:
            axes[place] = len(sizes)
            sizes.append(labels[place])
        sizes += [inside[-1].inner] if inside[-1].inner != 1 else []
    return sizes, axes
