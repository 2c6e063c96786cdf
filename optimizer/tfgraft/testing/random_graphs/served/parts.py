"""Layers and sizes that the families share. A tensor is its name in the notation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tfgraft.testing.random_graphs.script import Scope
from tfgraft.testing.running import Trial
from tfgraft_api import Array

WIDTH = 4
VOCABULARY = 11


class Served(NamedTuple):
    outputs: list[str]
    trials: list[Trial]
    samples: Mapping[str, Array] | None = None


def weights(*sizes: int, bound: float = 1) -> str:
    return f"random(float32{list(sizes)}, {-bound}, {bound})"


def size(scope: Scope, x: str, axis: int) -> str:
    return scope.let(f"StridedSlice(Shape({x}), [{axis}], [{axis + 1}], [1], shrink_axis_mask=1)")


def dense(scope: Scope, rows: str, width: int = WIDTH, units: int = WIDTH) -> str:
    product = scope.let(f"MatMul({rows}, {weights(width, units)})")
    return scope.let(f"BiasAdd({product}, {weights(units)})") if scope.chance(0.8) else product


def normalized(scope: Scope, x: str, axes: list[int]) -> str:
    """As `tf.nn.batch_normalization` spells it, or centred first."""
    mean = scope.let(f"Mean({x}, {axes}, keep_dims=True)")
    variance = f"Mean(SquaredDifference({x}, StopGradient({mean})), {axes}, keep_dims=True)"
    spread = scope.let(f"Rsqrt(AddV2({variance}, 0.05))")
    if scope.chance(0.5):
        scaled = f"Mul(Mul(Sub({x}, {mean}), {spread}), {weights(WIDTH)})"
        return scope.let(f"AddV2({scaled}, {weights(WIDTH)})")
    factor = scope.let(f"Mul({spread}, {weights(WIDTH)})")
    return scope.let(f"AddV2(Mul({x}, {factor}), Sub({weights(WIDTH)}, Mul({mean}, {factor})))")


def selected(scope: Scope, x: str, position: int) -> str:
    """`x[:, position]`."""
    if position >= 0 and scope.chance(0.25):
        return scope.let(f"GatherV2({x}, {position}, 1)")
    bounds = f"[0, {position}], [0, {position + 1}], [1, 1], begin_mask=1, end_mask=1"
    return scope.let(f"StridedSlice({x}, {bounds}, shrink_axis_mask=2)")
