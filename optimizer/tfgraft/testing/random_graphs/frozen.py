"""Graphs whose numbers are variables: norms, activations and divisions, as people spell them.

As constants, those numbers let TensorFlow's own patterns match. So many of these only resemble
what a pattern stands for, and their inputs reach the values at which the last bit decides.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tfgraft.testing.random_graphs.script import FLOAT, Scope, Script, Size, Sizes, Var, spec
from tfgraft.testing.running import Trial
from tfgraft_api import Array

VARIABLE_PREFIX = "variable"
"""The name of each `Const` that stands for a variable starts with it."""

_Draw = Callable[[np.random.Generator, Sequence[int]], Array]
_BATCH_SIZES = (1, 2, 5, 0)
_DIVISORS = (3, 7, 10, 41, 49, 55, 97, 255, 0.1, 0.3, 1.7, 86400)
_CONVOLVING: dict[str, Any] = {"strides": [1, 1, 1, 1], "padding": repr("VALID")}


@dataclass
class _Writer(Scope):
    draws: dict[Var, _Draw] = field(default_factory=dict)

    def fed(self, shape: Sizes, draw: _Draw | None = None) -> Var:
        """A new input, which is at times a later output of its node."""
        is_split = self.chance(0.15)
        var = Var(self.fresh("x"), FLOAT, (*shape[:-1], int(shape[-1]) * (1 + is_split)))
        self.lines.append(f"{var} = Placeholder({spec(FLOAT, var.shape)})")
        self.draws[var] = draw or _spread
        if not is_split:
            return var
        halves = self.node("Split", self.literal(-1), var, num_split=2)
        return Var(halves, FLOAT, shape).port(1)

    def held(self, text: str, shape: Sizes = (), chance: float = 0.9) -> Var:
        prefix = VARIABLE_PREFIX if self.chance(chance) else "t"
        return Var(self.node("Const", text, prefix=prefix), FLOAT, shape)

    def number(self, value: float, chance: float = 1) -> Var:
        return self.held(f"{FLOAT}({value!r})", chance=chance)

    def near(self, value: float) -> Var:
        """Mostly that number, or else one that a careless pattern would take for it."""
        if self.chance(0.04):
            return self.held(f"{FLOAT}[1, 1, 1, 1, 1]({value!r})")
        return self.number(value + self.one_of(0, 0, 0, 0, 0, 0.008, -0.004, 0.1), chance=0.8)

    def weights(self, *shape: int, low: float = -1, high: float = 1) -> Var:
        return self.held(f"random({spec(FLOAT, shape)}, {low}, {high})", shape)

    def either_way(self, op: str, first: Var, second: Var) -> Var:
        operands = (first, second) if self.chance(0.7) else (second, first)
        return self.apply(op, *operands, gives=first.shape)

    def add(self, first: Var, second: Var) -> Var:
        return self.either_way(self.one_of("AddV2", "AddV2", "Add"), first, second)

    def mul(self, first: Var, second: Var) -> Var:
        return self.either_way("Mul", first, second)

    def scaled(self, x: Var, factor: float) -> Var:
        if self.chance(0.25):
            return self.apply("RealDiv", x, self.near(1 / factor))
        return self.mul(x, self.near(factor))

    def mean(self, x: Var, axes: Sequence[int]) -> Var:
        return self.apply("Mean", x, self.literal(list(axes)), keep_dims=True)

    def squared(self, x: Var) -> Var:
        if self.chance(0.2):
            return self.apply("Pow", x, self.number(2, chance=0.5))
        return self.apply("Square", x) if self.chance(0.7) else self.mul(x, x)

    def layer(self, shape: Sizes) -> Var:
        """An input of that shape, or the result of a dense layer or a convolution."""
        if len(shape) not in (2, 4) or self.chance(0.3):
            return self.fed(shape)
        x, channels = self.fed((*shape[:-1], 3)), int(shape[-1])
        x = self.apply("AddV2", x, self.fed(x.shape)) if self.chance(0.2) else x
        if len(shape) == 2:
            y = self.apply("MatMul", x, self.weights(3, channels), gives=shape)
        else:
            y = self.apply("Conv2D", x, self.weights(1, 1, 3, channels), gives=shape, **_CONVOLVING)
        return self.apply(self.one_of("BiasAdd", "BiasAdd", "AddV2"), y, self.weights(channels))


def graph_with_variables(seeds: Sequence[int]) -> tuple[str, list[Trial], dict[str, set[str]]]:
    """The text, the trials and the marks of a graph with one part for each seed."""
    script = Script([])
    writer = _Writer(script)
    for seed in seeds:
        script.rng.seed(seed)
        trait, part = script.rng.choice(_PARTS)
        script.fetches.append(writer.mark(trait, writer.apply("Identity", part(writer))).name)
    rng = np.random.default_rng(script.rng.getrandbits(32))

    def feeds(batch: int) -> dict[str, Array]:
        return {
            var.name: draw(rng, [batch if size == "N" else int(size) for size in var.shape]).astype(
                FLOAT
            )
            for var, draw in writer.draws.items()
        }

    trials = [Trial(f"a batch of {batch}", feeds(batch)) for batch in _BATCH_SIZES]
    return "\n".join([*writer.lines, f"fetch({', '.join(script.fetches)})"]), trials, script.marks


def _spread(rng: np.random.Generator, sizes: Sequence[int]) -> Array:
    """A narrow spread shows a wrong epsilon, and a wide one the bends of an activation."""
    return np.asarray(rng.uniform(-1, 1, sizes) * rng.choice([0.05, 1, 4]))


def _multiples(unit: float, rng: np.random.Generator, sizes: Sequence[int]) -> Array:
    return np.asarray(rng.choice([0, 1, 1, 1, 2, 3, 5, 0.5], sizes) * np.float32(unit))


def _flat_rows(rng: np.random.Generator, sizes: Sequence[int]) -> Array:
    return np.broadcast_to(rng.integers(1, 1000, [sizes[0], *[1] * (len(sizes) - 1)]) / 10, sizes)


def _around(center: float, rng: np.random.Generator, sizes: Sequence[int]) -> Array:
    return np.asarray(center + rng.integers(-2, 3, sizes))


_NORMS: dict[str, tuple[tuple[Sizes, tuple[int, ...], tuple[int, ...]], ...]] = {
    # The input's shape, the axes of the moments, and the shape of gamma and beta.
    "layer norms": (
        (("N", 8), (1,), (8,)),
        (("N", 3, 8), (2,), (8,)),
        (("N", 3, 8), (-1,), (8,)),
        (("N", 3, 8), (2,), (3, 8)),
        (("N", 8, 3), (1,), (8, 1)),
        (("N", 3, 3, 4), (1, 2, 3), (3, 3, 4)),
    ),
    "instance norms": (
        (("N", 3, 3, 4), (1, 2), (4,)),
        (("N", 3, 3, 4), (1, 2), (1, 1, 1, 4)),
        (("N", 4, 3, 4), (2, 3), (1, 4, 1, 1)),
        (("N", 4, 3, 4), (2, 3), (4,)),
        (("N", 4, 3, 4), (1, 2), (4, 1, 1)),
        (("N", 2, 2, 3, 4), (1, 2, 3), (4,)),
        (("N", 4, 2, 2, 3), (2, 3, 4), (4, 1, 1, 1)),
    ),
    "group norms": (
        (("N", 2, 4, 3, 3), (2, 3, 4), (1, 2, 4, 1, 1)),
        (("N", 2, 4, 5), (2, 3), (1, 2, 4, 1)),
        (("N", 3, 3, 2, 4), (1, 2, 4), (1, 1, 1, 2, 4)),
        (("N", 3, 4, 2), (1, 2), (4, 2)),
    ),
}


def _norm(trait: str, w: _Writer) -> Var:
    shape, axes, held = w.one_of(*_NORMS[trait])
    x = w.layer(shape)
    mean = w.mean(x, axes)
    center = w.apply("StopGradient", mean) if w.chance(0.5) else mean
    other_axes = axes if w.chance(0.93) else range(1, len(shape))
    if w.chance(0.6):
        variance = w.mean(w.apply("SquaredDifference", x, center), other_axes)
    else:
        variance = w.mean(w.squared(w.apply("Sub", x, center)), other_axes)
    if w.chance(0.15):
        variance = _corrected(w, variance, w.apply("Sub", x, center), axes)
    gamma, beta = (w.weights(*(held if w.chance(0.88) else ())) for _ in range(2))
    if w.chance(0.4):
        factor = w.mul(w.apply("Rsqrt", _padded(w, variance)), gamma)
        y = w.add(w.mul(x, factor), w.apply("Sub", beta, w.mul(mean, factor)))
    else:
        y = w.add(w.mul(_over_root(w, w.apply("Sub", x, mean), variance), gamma), beta)
    return _activated(w, y) if w.chance(0.3) else y


def _corrected(w: _Writer, variance: Var, deviation: Var, axes: Sequence[int]) -> Var:
    excess = w.apply("Square", w.mean(deviation, axes))
    return w.apply("Maximum", w.apply("Sub", variance, excess), w.number(0, chance=0.1))


def _padded(w: _Writer, variance: Var) -> Var:
    return w.add(variance, w.number(w.one_of(1e-3, 1e-3, 1e-5, 1e-6, 0.1), chance=0.5))


def _over_root(w: _Writer, x: Var, variance: Var) -> Var:
    total = _padded(w, variance)
    if w.chance(0.4):
        return w.apply("RealDiv", x, w.apply("Sqrt", total))
    if w.chance(0.2):
        return w.mul(x, w.apply("Pow", total, w.number(-0.5, chance=0.5)))
    return w.mul(x, w.apply("Rsqrt", total))


def _rms_norm(w: _Writer) -> Var:
    shape, axes, held = w.one_of(*_NORMS["layer norms"])
    x = w.layer(shape)
    return w.mul(_over_root(w, x, w.mean(w.squared(x), axes)), w.weights(*held))


def _batch_norm(w: _Writer) -> Var:
    center = w.one_of(0, 0, 0, 2020, 1e5)
    x = w.fed(("N", 4, 2, 4), partial(_around, center)) if center else w.layer(("N", 4, 2, 4))
    is_first = w.chance(0.3)
    is_fused = w.chance(0.6)
    held = (4, 1, 1) if is_first and not is_fused else (4,)
    gamma, beta = w.weights(*held), w.weights(*held)
    mean = w.weights(*held, low=center - 1, high=center + 1)
    variance = w.weights(*held, low=0.1, high=2)
    if is_fused:
        layout = repr("NCHW" if is_first else "NHWC")
        operands = (x, gamma, beta, mean, variance)
        y = w.apply("FusedBatchNormV3", *operands, is_training=False, data_format=layout).port(0)
    else:
        y = w.add(w.mul(_over_root(w, w.apply("Sub", x, mean), variance), gamma), beta)
    return _activated(w, y) if w.chance(0.5) else y


def _gated(w: _Writer, x: Var, gate: Var, factor: float) -> Var:
    match w.rng.randrange(3):
        case 0:
            return w.mul(w.scaled(x, factor), gate)
        case 1:
            return w.mul(x, w.scaled(gate, factor))
    return w.scaled(w.mul(x, gate), factor)


def _gelu(w: _Writer, x: Var) -> Var:
    if w.chance(0.3):
        return _gated(w, x, w.apply("Erfc", w.scaled(w.apply("Neg", x), math.sqrt(0.5))), 0.5)
    return _gated(w, x, w.add(w.apply("Erf", w.scaled(x, math.sqrt(0.5))), w.near(1)), 0.5)


def _tanh_gelu(w: _Writer, x: Var) -> Var:
    cube = w.apply("Pow", x, w.number(3, chance=0.3)) if w.chance(0.6) else w.mul(x, w.squared(x))
    inner = w.scaled(w.add(x, w.scaled(cube, 0.044715)), math.sqrt(2 / math.pi))
    return _gated(w, x, w.add(w.apply("Tanh", inner), w.near(1)), 0.5)


def _hard_swish(w: _Writer, x: Var) -> Var:
    return _gated(w, x, w.apply("Relu6", w.add(x, w.near(3))), 1 / 6)


def _swish(w: _Writer, x: Var) -> Var:
    z = w.scaled(x, w.one_of(1, 1.702))
    is_mish = w.chance(0.4)
    return w.mul(x, w.apply("Tanh", w.apply("Softplus", z)) if is_mish else w.apply("Sigmoid", z))


def _leaky(w: _Writer, x: Var) -> Var:
    slope = w.one_of(0.2, 0.01, 1, 1.5, 3, -0.5)
    if w.chance(0.15):
        return w.apply("LeakyRelu", x, alpha=float(slope))
    scaled = w.scaled(w.scaled(x, 2), slope / 2) if w.chance(0.15) else w.scaled(x, slope)
    return w.either_way(w.one_of("Maximum", "Maximum", "Maximum", "Minimum"), x, scaled)


def _stock(w: _Writer, x: Var) -> Var:
    if w.chance(0.6):
        held = w.one_of(
            (), (int(x.shape[-1]),), (1, int(x.shape[-1])), (2, 1, 1, 1, 1, 1)[-x.rank - 1 :]
        )
        x = w.add(w.mul(x, w.weights(*held)), w.weights(*held))
    return w.apply(w.one_of("Relu", "Relu6", "Elu", "Elu", "Tanh"), x)


def _activated(w: _Writer, x: Var) -> Var:
    return w.one_of(_gelu, _tanh_gelu, _hard_swish, _swish, _leaky, _stock)(w, x)


def _activation(w: _Writer) -> Var:
    return _activated(w, w.layer(w.one_of(("N", 4), ("N", 4), ("N", 2, 2, 4))))


def _scores(w: _Writer) -> Var:
    batch: Size = "N" if w.chance(0.7) else 1
    queries, keys = w.fed((batch, 2, 3, 4)), w.fed((batch, 2, 4, 3))
    is_early, scale = w.chance(0.5), w.one_of(0.5, 0.125, 0.3)
    scores = w.apply("BatchMatMulV2", w.scaled(queries, scale) if is_early else queries, keys)
    mask = w.fed(("N", 1, w.one_of(1, 3), 3))
    y = w.add(scores if is_early else w.scaled(scores, scale), mask)
    return w.apply("Softmax", y) if w.chance(0.5) else y


def _division(w: _Writer) -> Var:
    unit = w.one_of(*_DIVISORS)
    x = w.fed(("N", 4), partial(_multiples, unit))
    if w.chance(0.3):
        x = w.apply(w.one_of("Sum", "Max"), x, w.literal([1]), keep_dims=True)
    match w.rng.randrange(8):
        case 0:
            ratio = w.apply("RealDiv", w.mul(x, w.number(3)), w.number(3 * unit))
        case 1:
            ratio = w.apply(
                "RealDiv", w.apply("Sub", w.add(x, w.number(0.7)), w.number(0.7)), w.number(unit)
            )
        case 2:
            ratio = w.apply("RealDiv", w.apply("RealDiv", x, w.number(unit / 5)), w.number(5))
        case _:
            op = w.one_of("RealDiv", "RealDiv", "RealDiv", "Div", "DivNoNan", "Xdivy")
            ratio = w.apply(op, x, w.number(unit))
    return _at_an_edge(w, ratio)


def _at_an_edge(w: _Writer, ratio: Var) -> Var:
    """Something that the last bit of a whole number decides."""
    one = w.number(1, chance=0.3)
    match w.rng.randrange(7):
        case 0:
            return w.apply(w.one_of("Floor", "Ceil", "Acos", "Asin", "Acosh", "Atanh"), ratio)
        case 1:
            return w.apply(w.one_of("Less", "GreaterEqual", "Equal"), ratio, one, of_type="bool")
        case 2:
            return w.apply("Cast", ratio, of_type="int32", DstT="int32")
        case 3:
            return w.mul(w.apply("Sub", ratio, one), w.number(1e6, chance=0.5))
    rest = w.apply("Sub", *w.one_of((ratio, one), (one, ratio)))
    return _at_a_pole(w, w.apply(w.one_of("Identity", "Identity", "Abs", "Relu", "Square"), rest))


def _at_a_pole(w: _Writer, x: Var) -> Var:
    """Something that tells 0 from nearly 0."""
    match w.rng.randrange(6):
        case 0:
            return w.apply(w.one_of("RealDiv", "DivNoNan"), w.number(2, chance=0.5), x)
        case 1:
            return w.apply("Pow", x, w.number(w.one_of(0.25, 0.5, -1), chance=0.5))
    return w.apply(w.one_of("Sqrt", "Sqrt", "Rsqrt", "Log", "Reciprocal", "Sign"), x)


def _elapsed(w: _Writer) -> Var:
    end, start = (w.fed(("N", 4), partial(_around, 1e7)) for _ in range(2))
    return w.add(w.apply("Sub", end, start), w.number(0.3))


def _flat_window(w: _Writer) -> Var:
    x = w.fed(("N", w.one_of(7, 24, 30)), _flat_rows)
    mean = w.mean(x, [-1])
    deviation = w.apply("Sub", x, w.apply("StopGradient", mean))
    variance = _corrected(w, w.mean(w.apply("Square", deviation), [-1]), deviation, [-1])
    variance = w.add(variance, w.number(1e-12, chance=0.5)) if w.chance(0.4) else variance
    return w.apply("DivNoNan", w.apply("Sub", x, mean), w.apply("Sqrt", variance))


def _chosen_weights(w: _Writer) -> Var:
    """A difference of neighbors, which is exactly 0 in a flat image."""
    x, unit = w.fed(("N", 1, 4, 1), _flat_rows), w.one_of(*_DIVISORS)
    is_early = w.chance(0.5)
    x = w.mul(x, w.number(1 / unit, chance=0.5)) if is_early else x
    kernel = w.held(f"{FLOAT}[1, 2, 1, 16]({[1] * 16 + [-1] * 16})", chance=1)
    y = w.apply("Conv2D", x, kernel, **_CONVOLVING)
    return _at_a_pole(w, y if is_early else w.mul(y, w.number(1 / unit, chance=0.5)))


def _whitening(w: _Writer) -> Var:
    """A projection of a standardized input, which is exactly 0 at the mean."""
    center = w.one_of(1.5, 2.25, 3.0)
    x = w.fed(("N", 3), lambda rng, sizes: np.full(sizes, center))
    z = w.apply("RealDiv", w.apply("Sub", x, w.number(center)), w.weights(3, low=0.5, high=2))
    return _at_a_pole(w, w.apply("Abs", w.apply("MatMul", z, w.weights(3, 4))))


_PARTS: Sequence[tuple[str, Callable[[_Writer], Var]]] = (
    *((trait, partial(_norm, trait)) for trait in [*_NORMS] * 2),
    ("RMS norms", _rms_norm),
    *[("batch norms", _batch_norm)] * 2,
    *[("activations", _activation)] * 6,
    ("attention scores", _scores),
    *[("divisions", _division)] * 5,
    *(("cancellations", part) for part in (_elapsed, _flat_window, _chosen_weights, _whitening)),
)
