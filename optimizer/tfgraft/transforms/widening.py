"""Weights in fewer bits, and the stock ops that widen them once, as the model is loaded.

A weight that moves to the checkpoint is widened by the saver. One that stays in the graph is
spelled so that the runtime's constant folder widens it.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfgraft_api import Array, Library, Node, Tensor, Value
from tfgraft_api.rules.expression import EMBEDDED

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
    for graph in library.graphs:
        for node in graph.find("Const"):
            if isinstance(node.tensor, Compressed):
                spell_out(node, to_be_folded=True)


def spell_out(weight: Node, *, to_be_folded: bool) -> None:
    """Turn a compressed constant into its parts, and the ops that widen them."""
    assert isinstance(weight.tensor, Compressed)
    (kind, stored), *scales = weight.tensor.parts.items()
    graph, factors = weight.graph, [_constant(weight, *each) for each in scales]
    if to_be_folded and stored.size > _MOST_FOLDED:
        flat = stored.array.reshape(-1)
        pieces = enumerate(np.split(flat, range(_MOST_FOLDED, flat.size, _MOST_FOLDED)))
        narrowed = [_constant(weight, f"{kind}_{number}", piece) for number, piece in pieces]
        operands = [[widen(each.node, each) for each in narrowed], _constant(weight, "axis", 0)]
        joined = _add(weight, "joined", "ConcatV2", operands)
        op, inputs, attrs = "Reshape", [joined, _constant(weight, "shape", list(stored.shape))], {}
    else:
        narrowed = [_constant(weight, kind, stored)]
        op, inputs, attrs = "Cast", narrowed, {"DstT": tf.float32}
    if factors:
        op, inputs, attrs = "Mul", [_add(weight, "widened", op, inputs, **attrs), *factors], {}
    graph.redefine(weight, op, inputs, attrs)
    graph.annotate(weight, without=(EMBEDDED,))


def _constant(weight: Node, label: str, value: object) -> Value:
    return _add(weight, label, "Const", [], value=value)


def _add(weight: Node, label: str, op: str, inputs: Sequence[Any], **attrs: Any) -> Value:
    """A new constant waits for what the weight did, to stay in its loop or branch."""
    return weight.graph.add(
        op,
        inputs,
        attrs,
        name=f"{weight.name}/{label}",
        device=weight.device if weight.op == "Const" else "",
        control_inputs=() if inputs else list(weight.control_inputs),
    ).output
