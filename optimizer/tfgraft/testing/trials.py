"""Inputs on which a plausible rewrite goes wrong: NaN, -0.0, limits, and odd sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np
import tensorflow as tf

from tfgraft.testing.literals import random_array
from tfgraft.testing.running import Trial, fair_trials
from tfgraft_api import Accuracy, Array, Graph, Node, Shape, Tensor, Value, ops, reachable
from tfgraft_api.accuracy import Promise

ORDINARY = "ordinary inputs"
_SIZE_WHEN_UNKNOWN = 2
_ROUNDS_OF_SPECIALS = 3


def trials_for(graph: Graph, accuracy: Promise, given: Mapping[str, Any]) -> list[Trial]:
    """Ordinary inputs come first. Those in `given` are the same in every trial."""
    return fair_trials(graph, _Inputs(graph, given).trials(accuracy))


class _Inputs:
    def __init__(self, graph: Graph, given: Mapping[str, Any]) -> None:
        self._given = {
            name: Tensor.of(v, graph.value(name).dtype).array for name, v in given.items()
        }
        self._values = [graph.value(name) for name in graph.interface.feeds if name not in given]
        self._rng = np.random.default_rng(0)

    def trials(self, accuracy: Promise) -> Iterator[Trial]:
        yield self._trial(ORDINARY, self._ordinary(integers=(0, 2)))
        if not self._values:
            return
        yield self._trial(ORDINARY, self._ordinary(integers=(1, 2)))
        yield self._trial(ORDINARY, self._ordinary(integers=(-3, 6)))
        if any(None in self._declared(value) for value in self._values):
            for size in (0, 1, 5):
                yield self._trial(f"inputs whose unknown sizes are {size}", self._ordinary(size))
        if accuracy is Accuracy.EXACT or accuracy is Accuracy.ROUNDING:
            for _ in range(_ROUNDS_OF_SPECIALS):
                for label, arrays in self._specials(accuracy):
                    yield self._trial(label, arrays)
        for change in (-1, 1):
            arrays = self._ordinary(change=change)
            yield self._trial("inputs that are not of the declared sizes", arrays, is_off=True)

    def _trial(self, label: str, arrays: Mapping[Value, Array], is_off: bool = False) -> Trial:
        return Trial(label, {**{v.name: a for v, a in arrays.items()}, **self._given}, is_off)

    def _declared(self, value: Value) -> list[int | None]:
        shape: Shape | None = value.node.declared_shape
        if value.node.op not in ops.INPUTS:  # Fed in mid-graph: like what it replaces.
            shape = value.inputs[0].node.declared_shape if value.inputs else None
            shape = value.node.tensor.shape if value.node.tensor else shape
        return [None, None] if shape is None else shape.as_list()

    def _ordinary(
        self, unknown: int = _SIZE_WHEN_UNKNOWN, integers: tuple[int, int] = (0, 2), change: int = 0
    ) -> dict[Value, Array]:
        arrays = {}
        for value in self._values:
            sizes = [unknown if size is None else size for size in self._declared(value)]
            # The last size of a batch of several axes is its channels, which weights pin.
            varied = max(len(sizes) - 1, 1)
            sizes[:varied] = [max(size + change, 0) for size in sizes[:varied]]
            low, high = integers if value.dtype.is_integer else (-2, 2)
            arrays[value] = random_array(self._rng, value.dtype, sizes, low, high)
        return arrays

    def _specials(self, accuracy: Accuracy) -> Iterator[tuple[str, dict[Value, Array]]]:
        for kind in ("signed zeros", "NaN", "infinities", "the limits of their types"):
            arrays = self._ordinary()
            for value, array in arrays.items():
                if array.size and (specials := _special_values(kind, value, accuracy)):
                    chosen = self._rng.choice(array.size, min(array.size, 2 * len(specials)), False)
                    array.flat[chosen] = self._rng.permutation(np.array(specials * 2, array.dtype))
            yield f"inputs with {kind}", arrays


def _special_values(kind: str, value: Value, accuracy: Accuracy) -> list[Any]:
    dtype = value.dtype
    if dtype.is_floating or dtype.is_complex:
        info = ml_dtypes.finfo(dtype.as_numpy_dtype)  # type: ignore[no-untyped-call]
        limits = [info.max, info.min, info.tiny] if accuracy is Accuracy.EXACT else []
        usual = {"signed zeros": [-0.0, 0.0], "NaN": [np.nan], "infinities": [np.inf, -np.inf]}
        return usual.get(kind, limits)
    is_wanted = dtype.is_integer and kind.startswith("the limits") and _is_never_a_size(value)
    return [dtype.min, dtype.max] if is_wanted else []


def _is_never_a_size(start: Value) -> bool:
    """A huge size or trip count would not test the rewrite, but the machine."""

    def results(value: Value) -> Iterator[Value]:
        outputs = (each for user in value.consumers for each in user.outputs)
        return (each for each in outputs if each.dtype and each.dtype is not tf.bool)

    return all(_takes_as_data(*use) for value in reachable([start], results) for use in value.uses)


def _takes_as_data(node: Node, index: int) -> bool:
    op_def = ops.definition(node.op)
    if op_def is None or not node.is_pure:
        return False
    argument = op_def.input_arg[min(index, len(op_def.input_arg) - 1)]
    return argument.type_attr in ("T", "SrcT", "Tparams") or argument.name in ("indices", "values")
