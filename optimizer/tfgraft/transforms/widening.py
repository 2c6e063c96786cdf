"""Weights in fewer bits, and the stock ops that widen them once, as the model is loaded.

A weight that moves to the checkpoint is widened by the saver. One that stays in the graph is
spelled so that the runtime's constant folder widens it.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import tensorflow as tf

from tfgraft.runtime.item import HostItem
from tfgraft_api import EXACT, Array, Expr, Library, Node, Rewriter, Settings, Tensor, Value, op

_INT8_LIMIT = np.float32(127)
_SMALLEST_SCALE = np.finfo(np.float32).tiny
_MOST_FOLDED = 25_000
"""The runtime folds a node whose result is larger than its inputs only below 100 KiB."""


class Compressed(Tensor):
    """The float32 value of a weight, which is stored as its `parts`."""

    __slots__ = ("parts",)

    def __init__(self, stored: Array, scale: Array | None = None) -> None:
        factor = np.float32(1) if scale is None else scale
        super().__init__(tf.float32, stored.shape, lambda: stored.astype(np.float32) * factor)
        self._stored_bytes = self.nbytes
        self.parts = {stored.dtype.name: Tensor.of(stored)}
        if scale is not None:
            self.parts["scale"] = Tensor.of(scale)

    @classmethod
    def in_int8(cls, array: Array, axes: tuple[int, ...]) -> Compressed:
        """The elements along those axes share one scale."""
        largest = np.abs(array).max(axis=axes, keepdims=True)
        scale = np.maximum(largest / _INT8_LIMIT, _SMALLEST_SCALE)
        return cls(np.rint(array / scale).astype(np.int8), scale)

    @property
    def key(self) -> Hashable:
        return tuple(part.key for part in self.parts.values())


def widen(weight: Node, stored: Value, scale: Value | None = None) -> Value:
    """The new nodes are named after `weight`."""
    floats = _add(weight, "widened", "Cast", [stored], DstT=tf.float32)
    return floats if scale is None else _add(weight, "scaled", "Mul", [floats, scale])


def narrow(weight: Node, floats: Value, stored: Tensor, scale: Tensor | None = None) -> list[Value]:
    """The way back, for a saver, to values like those parts."""
    if scale is None:
        return [_add(weight, "narrowed", "Cast", [floats], DstT=stored.dtype)]
    axes = _constant(weight, "axes", [axis for axis, size in enumerate(scale.shape) if size == 1])
    sizes = _add(weight, "sizes", "Abs", [floats])
    largest = _add(weight, "largest", "Max", [sizes, axes], keep_dims=True)
    step = _add(weight, "step", "RealDiv", [largest, _constant(weight, "limit", _INT8_LIMIT)])
    step = _add(weight, "scale", "Maximum", [step, _constant(weight, "least", _SMALLEST_SCALE)])
    steps = _add(weight, "rounded", "Rint", [_add(weight, "steps", "RealDiv", [floats, step])])
    return [*narrow(weight, steps, stored), step]


def spell_out_all(library: Library) -> None:
    constants = (node for graph in library.graphs for node in graph.find("Const"))
    spell_out(
        [node for node in constants if isinstance(node.tensor, Compressed)], to_be_folded=True
    )


def spell_out(weights: Sequence[Node], *, to_be_folded: bool) -> None:
    """Turn compressed constants into their parts, and the ops that widen them."""
    for graph, own in groupby(weights, key=attrgetter("graph")):
        # The user asked for these ops, so no converter has a say.
        rewriter = Rewriter(HostItem(graph, Settings()), EXACT)
        for weight in own:
            assert isinstance(weight.tensor, Compressed)
            rewriter.replace(weight, _widened(*weight.tensor.parts.values(), folds=to_be_folded))


def _widened(stored: Tensor, scale: Tensor | None = None, *, folds: bool) -> Expr:
    if folds and stored.size > _MOST_FOLDED:
        pieces = np.split(stored.array.reshape(-1), range(_MOST_FOLDED, stored.size, _MOST_FOLDED))
        joined = op.ConcatV2([op.Cast(Tensor.of(each), DstT=tf.float32) for each in pieces], 0)
        floats = op.Reshape(joined, list(stored.shape))
    else:
        floats = op.Cast(stored, DstT=tf.float32)
    return floats if scale is None else op.Mul(floats, scale)


def _constant(weight: Node, label: str, value: object) -> Value:
    return _add(weight, label, "Const", [], value=value)


def _add(weight: Node, label: str, op_type: str, inputs: Sequence[Value], **attrs: Any) -> Value:
    return weight.graph.add(op_type, inputs, attrs, name=f"{weight.name}/{label}").output
