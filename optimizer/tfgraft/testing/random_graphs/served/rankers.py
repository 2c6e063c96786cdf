"""Rankers: one user against many candidates, repeated by the graph or by whoever calls it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfgraft.testing.random_graphs.script import FLOAT, Scope
from tfgraft.testing.random_graphs.served.parts import (
    VOCABULARY,
    WIDTH,
    Served,
    dense,
    normalized,
    size,
    weights,
)
from tfgraft.testing.running import Trial
from tfgraft_api import Array

_SPOILERS = (
    *("a norm across the batch", "a sum across the batch", "a running sum"),
    *("the row as a number", "the batch as a number"),
)
_SIZES = {"id": 1, "history": 3, "numbers": WIDTH}
_REPETITIONS = (
    "the request",
    "the request",
    "the request",
    "Tile",
    "Tile",
    "BroadcastTo",
    "Gather",
)


class _Feature(NamedTuple):
    name: str
    kind: str

    @classmethod
    def new(cls, scope: Scope, kind: str, rows: int | None = None) -> _Feature:
        dtype = FLOAT if kind == "numbers" else "int32"
        return cls(scope.let(f"Placeholder({dtype}[{rows}, {_SIZES[kind]}])"), kind)

    def array(self, rng: np.random.Generator, rows: int) -> Array:
        shape = (rows, _SIZES[self.kind])
        if self.kind == "numbers":
            return rng.uniform(-1, 1, shape).astype(FLOAT)
        return rng.integers(VOCABULARY, size=shape, dtype="int32")


def ranker(scope: Scope) -> Served:
    repetition = scope.choose("repeated by", _REPETITIONS)
    is_in_request = repetition == "the request"
    user_rows = None if is_in_request or scope.chance(0.7) else 1
    kinds = [scope.one_of(*_SIZES) for _ in range(scope.one_of(1, 2, 3))]
    user = [_Feature.new(scope, kind, user_rows) for kind in kinds]
    item = _Feature.new(scope, scope.one_of("id", "numbers"))
    count, candidate = size(scope, item.name, 0), _field(scope, item.name, item.kind, "")
    fields = [
        _field(scope, _repeated(scope, each, repetition, count), each.kind, candidate)
        for each in user
    ]
    if scope.chance(0.25):
        fields[0] = _spoiled(scope, fields[0])
    if scope.chance(0.3):
        fields.append(scope.let(f"Mul({fields[0]}, {candidate})"))
    fields.insert(scope.rng.randint(0, len(fields)), candidate)
    joined = f"ConcatV2([{', '.join(fields)}], {scope.one_of(1, -1)})"
    hidden = scope.let(f"Tanh({dense(scope, joined, WIDTH * len(fields))})")
    outputs = [_ending(scope, hidden), *(fields[:1] if scope.chance(0.1) else ())]
    rng = np.random.default_rng(scope.rng.getrandbits(32))
    if is_in_request:
        trials = list(_repeating_requests(rng, user, item))
        return Served(outputs, trials, samples=trials[0].feeds)
    return Served(outputs, list(_single_requests(rng, user, item, is_declared=user_rows == 1)))


def _repeated(scope: Scope, feature: _Feature, repetition: str, count: str) -> str:
    match repetition:
        case "Tile":
            return scope.let(f"Tile({feature.name}, Pack([{count}, 1]))")
        case "BroadcastTo":
            return scope.let(
                f"BroadcastTo({feature.name}, Pack([{count}, {_SIZES[feature.kind]}]))"
            )
        case "Gather":
            return scope.let(f"GatherV2({feature.name}, Fill(Pack([{count}]), 0), 0)")
    return feature.name


def _field(scope: Scope, x: str, kind: str, candidate: str) -> str:
    """[rows, WIDTH]."""
    if kind == "numbers":
        return scope.let(f"Relu({dense(scope, x)})") if scope.chance(0.7) else x
    vectors = scope.let(f"GatherV2({weights(VOCABULARY, WIDTH)}, {x}, 0)")
    if kind == "id":
        forms = (f"Reshape({vectors}, [-1, {WIDTH}])", f"Squeeze({vectors}, squeeze_dims=[1])")
        return scope.let(scope.one_of(*forms))
    keys = scope.let(f"Tanh(BatchMatMulV2({vectors}, {weights(WIDTH, WIDTH)}))")
    if scope.chance(0.6):
        return scope.let(f"{scope.one_of('Mean', 'Max')}({keys}, 1)")
    shares = f"Softmax(BatchMatMulV2(ExpandDims({candidate}, 1), {keys}, adj_y=True))"
    return scope.let(f"Squeeze(BatchMatMulV2({shares}, {vectors}), squeeze_dims=[1])")


def _spoiled(scope: Scope, x: str) -> str:
    """Equal rows no longer give what one of them would."""
    match scope.choose("spoiled by", _SPOILERS):
        case "a norm across the batch":
            x = normalized(scope, x, [0])
        case "a sum across the batch":
            x = f"AddV2({x}, Sum({x}, [0], keep_dims=True))"
        case "a running sum":
            x = f"Cumsum({x}, 0)"
        case "the row as a number":
            x = f"AddV2({x}, ExpandDims(Cast(Range(0, {size(scope, x, 0)}, 1), DstT=float32), 1))"
        case _:
            x = f"Mul({x}, Cast({size(scope, x, 0)}, DstT=float32))"
    return dense(scope, x)


def _ending(scope: Scope, hidden: str) -> str:
    scores = dense(scope, hidden, units=1)
    match scope.choose("ending:", ("scores", "scores", "shares", "best rows", "first rows")):
        case "shares":
            return scope.let(f"Softmax(Reshape({scores}, [1, -1]))")
        case "best rows":
            best = scope.let(f"TopKV2(Reshape({scores}, [-1]), 2)")
            return scope.let(f"GatherV2(Tanh({dense(scope, hidden)}), {best}[1], 0)")
        case "first rows":
            return scope.let(f"StridedSlice({scores}, [0], [2], [1])")
    return scope.let(f"Sigmoid({scores})")


def _repeating_requests(
    rng: np.random.Generator, user: list[_Feature], item: _Feature
) -> Iterator[Trial]:
    def one_user(rows: int) -> dict[str, Array]:
        repeated = {each.name: each.array(rng, 1).repeat(rows, 0) for each in user}
        return repeated | {item.name: item.array(rng, rows)}

    for rows in 8, 2, 1, 0:
        yield Trial(f"{rows} candidates for one user", one_user(rows))
    yield Trial("distinct rows", {each.name: each.array(rng, 4) for each in (*user, item)})
    yield Trial("equal rows", {name: array.repeat(3, 0) for name, array in one_user(1).items()})
    for each in user:
        feeds = one_user(4)
        array, place = feeds[each.name], (rng.integers(4), rng.integers(_SIZES[each.kind]))
        array[place] = (array[place] + 1) % VOCABULARY
        yield Trial(f'one element of "{each.name}" that differs', feeds)
    yield Trial("fewer users than candidates", one_user(3) | {item.name: item.array(rng, 4)})


def _single_requests(
    rng: np.random.Generator, user: list[_Feature], item: _Feature, is_declared: bool
) -> Iterator[Trial]:
    for users, rows in (1, 5), (1, 2), (1, 1), (1, 0), (3, 3), (2, 1), (0, 0):
        feeds = {each.name: each.array(rng, users) for each in user}
        feeds[item.name] = item.array(rng, rows)
        label = f"{rows} candidates for {users} users"
        yield Trial(label, feeds, breaks_declarations=is_declared and users != 1)
