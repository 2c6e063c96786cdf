"""Layers on [batch, length, WIDTH] of which only some positions are read, in many ways."""

from __future__ import annotations

import numpy as np

from tfgraft.testing.random_graphs.script import FLOAT, Scope
from tfgraft.testing.random_graphs.served.parts import (
    WIDTH,
    Served,
    dense,
    normalized,
    selected,
    size,
    weights,
)
from tfgraft.testing.running import Trial

_LENGTH = 6
_APART = ("dense", "einsum", "norm", "anchors", "gate", "time-major", "halves", "attention")
_MIXING = ("running sum", "reversal", "mean", "regrouping", "length")
_SELECTIONS = (
    *("position", "range", "slice", "indices", "any indices", "own indices", "coordinates"),
    *("flat rows", "top k", "threshold", "channels", "part", "example"),
)


def selector(scope: Scope) -> Served:
    is_fixed = scope.chance(0.4)
    length = _LENGTH if is_fixed else None
    x = first = scope.let(f"Placeholder(float32[None, {length}, {WIDTH}])")
    gate = scope.let(f"Placeholder(float32[None, {length if scope.chance(0.7) else None}])")
    places = scope.let(f"Placeholder(int32[None, {scope.one_of(2, None)}])")
    for _ in range(scope.rng.randint(1, 4)):
        x = _layer(scope, x, gate)
    outputs = [_selection(scope, x, gate, places) for _ in range(scope.one_of(1, 1, 1, 2))]
    outputs = [scope.let(f"Tanh({each})") for each in outputs]
    outputs += [scope.let(f"Shape({x})")] if scope.chance(0.15) else []
    rng = np.random.default_rng(scope.rng.getrandbits(32))

    def trial(batch: int, length: int, gates: int, beyond: int = 0) -> Trial:
        feeds = {
            first: rng.uniform(-1, 1, (batch, length, WIDTH)).astype(FLOAT),
            gate: rng.uniform(-1, 1, (batch, gates)).astype(FLOAT),
            places: rng.integers(0, max(length, 1), (batch, 2), np.int32) + beyond,
        }
        label = f"{batch} sequences of {length}, {gates} gates and indices moved by {beyond}"
        return Trial(label, feeds, is_fixed and (length, gates) != (_LENGTH, _LENGTH))

    usual = [(batch, _LENGTH, _LENGTH) for batch in (2, 1, 0)]
    odd = [(3, 2, 2), (2, 1, 1), (2, 0, 0), (2, 4, 1), (2, 1, 4), (2, 4, 5)]
    beyond = [(2, _LENGTH, _LENGTH, shift) for shift in (_LENGTH, -_LENGTH)]
    return Served(outputs, [trial(*sizes) for sizes in (*usual, *odd, *beyond)])


def _layer(scope: Scope, x: str, gate: str) -> str:
    batch, length = size(scope, x, 0), size(scope, x, 1)
    rows = f"Reshape({x}, [-1, {WIDTH}])"
    match scope.choose("layer:", _MIXING if scope.chance(0.15) else _APART):
        case "dense":
            y = f"Reshape(Tanh({dense(scope, rows)}), Pack([{batch}, {length}, {WIDTH}]))"
        case "einsum":
            y = f"AddV2({x}, Einsum([{x}, {weights(WIDTH, WIDTH)}], equation='btc,cd->btd'))"
        case "norm":
            return normalized(scope, x, [2])
        case "anchors":
            anchors = f"GatherV2({weights(_LENGTH, WIDTH)}, Range(0, {length}, 1), 0)"
            y = f"Mul(Exp(Tanh({x})), {anchors})"
        case "gate":
            y = f"Softplus(Mul({x}, ExpandDims({gate}, -1)))"
        case "time-major":
            flat = dense(scope, f"Reshape(Transpose({x}, [1, 0, 2]), [-1, {WIDTH}])")
            y = f"Transpose(Reshape({flat}, Pack([{length}, {batch}, {WIDTH}])), [1, 0, 2])"
        case "halves":
            halves = scope.let(f"Split(2, {x}, num_split=2)")
            y = f"ConcatV2([Sigmoid({halves}[1]), Sub({halves}[0], {halves}[1])], 2)"
        case "attention":
            scores = f"AddV2(BatchMatMulV2(Tanh({x}), {x}, adj_y=True), ExpandDims({gate}, 1))"
            y = f"BatchMatMulV2(Softmax({scores}), {x})"
        case "running sum":
            y = f"Cumsum({x}, 1)"
        case "reversal":
            y = f"ReverseV2({x}, [{scope.one_of(0, 1)}])"
        case "mean":
            y = f"Sub({x}, Mean({x}, 1, keep_dims=True))"
        case "regrouping":
            turned = f"Transpose({x}, {scope.one_of([1, 0, 2], [0, 2, 1])})"
            y = f"Reshape(Tanh({turned}), Shape({x}))"
        case _:
            y = f"Mul({x}, Cast({length}, DstT=float32))"
    return scope.let(y)


def _selection(scope: Scope, x: str, gate: str, places: str) -> str:
    match scope.choose("selection:", _SELECTIONS):
        case "position":
            return selected(scope, x, scope.one_of(0, 1, -1, -2))
        case "range":
            start, stop, step = scope.one_of((0, 1, 1), (-2, 9, 1), (1, 3, 1), (-1, 0, -3))
            bounds = f"[0, {start}], [0, {stop}], [1, {step}]"
            y = f"StridedSlice({x}, {bounds}, begin_mask=1, end_mask=1)"
        case "slice":
            y = f"Slice({x}, [0, 1, {scope.one_of(0, 1)}], [-1, {scope.one_of(1, 2)}, -1])"
        case "indices":
            y = f"GatherV2({x}, {scope.one_of([1, 0], [[0], [1]], [1, 1])}, 1)"
        case "any indices":
            y = f"GatherV2({x}, {places}, 1)"
        case "own indices":
            y = f"GatherV2({x}, {places}, 1, batch_dims=1)"
        case "coordinates":
            examples = f"Range(0, {size(scope, x, 0)}, 1)"
            y = f"GatherNd({x}, Pack([{examples}, GatherV2({places}, 0, 1)], axis=1))"
        case "flat rows":
            y = f"GatherV2(Reshape({x}, [-1, {WIDTH}]), Reshape({places}, [-1]), 0)"
        case "top k":
            y = f"GatherV2({x}, {scope.let(f'TopKV2({gate}, 2)')}[1], 1, batch_dims=1)"
        case "threshold":
            y = f"GatherNd({x}, Where(Greater({gate}, 0.3)))"
        case "channels":
            y = f"GatherV2({x}, {scope.one_of(1, [3])}, 2)"
        case "part":
            y = f"Neg({scope.let(f'Unpack({x}, axis=2, num={WIDTH})')}[1])"
        case _:
            y = f"GatherV2({x}, 0, 0)"
    return scope.let(y)
