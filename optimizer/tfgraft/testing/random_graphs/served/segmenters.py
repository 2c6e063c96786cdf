"""Decoders that repeat each pixel and convolve the copies."""

from __future__ import annotations

import numpy as np

from tfgraft.testing.random_graphs.script import FLOAT, Scope
from tfgraft.testing.random_graphs.served.parts import Served, size, weights
from tfgraft.testing.running import Trial

_CHANNELS = 3
_SHAPES = ((1, 3, 4), (2, 3, 4), (1, 1, 1), (2, 2, 5))


def segmenter(scope: Scope) -> Served:
    is_fixed, has_skip = scope.chance(0.7), scope.chance(0.5)
    factors = scope.one_of((2, 2), (2, 2), (2, 2), (3, 3), (2, 1), (4, 2))
    (_, height, width), (down, across) = _SHAPES[0], factors

    def image(rows: int, columns: int) -> str:
        sizes = f"{rows}, {columns}" if is_fixed else "None, None"
        return scope.let(f"Placeholder(float32[None, {sizes}, {_CHANNELS}])")

    inputs = {(small := image(height, width)): (1, 1)}
    target = str([height * down, width * across])
    if not is_fixed:
        target = f"Mul(StridedSlice(Shape({small}), [1], [3], [1]), {list(factors)})"
    corners = scope.one_of("half_pixel_centers=True", "align_corners=False", "align_corners=True")
    resize = scope.one_of(*["ResizeNearestNeighbor"] * 7, "ResizeBilinear")
    x = scope.let(f"{resize}({small}, {target}, {corners})")
    if scope.chance(0.4):
        x = _tiled(scope, small, down, across)
    if has_skip:
        inputs[skip := image(height * down, width * across)] = factors
        x = scope.let(f"ConcatV2([{', '.join(scope.rng.sample([x, skip], 2))}], -1)")
    window = scope.one_of((3, 3), (3, 3), (2, 2), (1, 1), (5, 3), (4, 1))
    step = scope.one_of(*["strides=[1, 1, 1, 1]"] * 7, "strides=[1, 2, 2, 1]")
    padding = scope.one_of("SAME", "SAME", "SAME", "VALID") if is_fixed else "SAME"
    kernel = weights(*window, _CHANNELS * len(inputs), 2, bound=0.5)
    y = scope.let(f"BiasAdd(Conv2D({x}, {kernel}, {step}, padding='{padding}'), {weights(2)})")
    output = scope.let(f"{scope.one_of('Relu', 'Softmax')}({y})")
    rng, trials = np.random.default_rng(scope.rng.getrandbits(32)), []
    for batch, rows, columns in _SHAPES:
        shapes = {
            name: (batch, rows * a, columns * b, _CHANNELS) for name, (a, b) in inputs.items()
        }
        feeds = {name: rng.uniform(-1, 1, shape).astype(FLOAT) for name, shape in shapes.items()}
        is_misshapen = is_fixed and (rows, columns) != (height, width)
        trials.append(Trial(f"{batch} images of {rows} by {columns}", feeds, is_misshapen))
    return Served([output], trials)


def _tiled(scope: Scope, x: str, down: int, across: int) -> str:
    """As `tf.repeat` does it. Now and then it repeats the whole image or each channel instead."""
    for axis, factor in (1, down), (2, across):
        sizes = [*(size(scope, x, each) for each in range(3)), str(_CHANNELS)]
        sizes[axis] = f"Mul({sizes[axis]}, {factor})"
        new = axis + (1 if scope.chance(0.9) else scope.one_of(0, 2))
        counts = [factor if each == new else 1 for each in range(5)]
        tiled = f"Tile(ExpandDims({x}, {new}), {counts})"
        x = scope.let(f"Reshape({tiled}, Pack([{', '.join(sizes)}]))")
    return x
