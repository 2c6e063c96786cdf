"""Steps that run an LSTM or a GRU cell over a sequence, in a loop of either generation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from tfgraft.testing.random_graphs import lists
from tfgraft.testing.random_graphs.control_flow import Definition, call_of, nests, v1_scope
from tfgraft.testing.random_graphs.script import FLOAT, Scope, Sizes, Step, Var

_LENGTHS: Sizes = ("M", "M", 1, 4, 5)
Turn: TypeAlias = Callable[[Scope, Var, list[Var], list[Var]], list[Var]]
"""From the body, the counter, the carried tensors and the fixed ones, to the next carried."""


@nests
def recurrence(scope: Scope) -> None:
    is_lstm, is_v1 = scope.chance(0.6), scope.script.allows_v1 and scope.chance(0.3)
    width, units = scope.one_of(2, 3), scope.one_of(2, 3)
    x = scope.source(FLOAT, (scope.one_of(*_LENGTHS), "N", width))
    length, batch, _ = x.shape
    steps = scope.literal(length) if isinstance(length, int) else _size(scope, x, 0)
    states = [_start(scope, x, units) for _ in range(1 + is_lstm)]
    columns = units * (4 if is_lstm else 3)
    sizes = ((width, columns), (units, columns), (columns,))
    weights = [scope.constant(FLOAT, shape) for shape in sizes]
    store = (TensorArrays if is_v1 else TensorLists)(scope, x, steps, (length, batch, units))

    def turn(body: Scope, counter: Var, carried: list[Var], fixed: list[Var]) -> list[Var]:
        item = store.read(body, counter, fixed[3:])
        new = (lstm if is_lstm else gru)(body, item, carried[1:], fixed[:3])
        body.mark("LSTM loops" if is_lstm else "GRU loops", new[0])
        return [store.write(body, counter, carried[0], new[0], fixed[3:]), *new]

    loop = v1_loop if is_v1 else while_loop
    written, *finals = loop(scope, steps, [store.empty, *states], [*weights, *store.fixed], turn)
    results = [store.stack(written), *finals]
    for result in scope.rng.sample(results, scope.rng.randint(1, len(results))):
        scope.offer(replace(result, is_rounded=True))


def _size(scope: Scope, x: Var, axis: int) -> Var:
    shape = Var(scope.node("Shape", x), "int32", (x.rank,))
    bounds = map(scope.literal, ([axis], [axis + 1], [1]))
    return scope.apply("StridedSlice", shape, *bounds, gives=(), shrink_axis_mask=1)


def _start(scope: Scope, x: Var, units: int) -> Var:
    shape = (x.shape[1], units)
    if not scope.depth and scope.chance(0.5):
        return scope.input(FLOAT, shape)
    sizes = scope.apply("Pack", [_size(scope, x, 1), scope.literal(units)])
    value = scope.literal(scope.one_of(0, 0, 0.5), FLOAT)
    return scope.apply("Fill", sizes, value, gives=shape, of_type=FLOAT)


def lstm(body: Scope, x: Var, states: list[Var], weights: list[Var]) -> list[Var]:
    (h, c), (kernel, recurrent, bias) = states, weights
    if body.chance(0.3):
        joined = body.apply("ConcatV2", [x, h], body.literal(1))
        both = body.apply("ConcatV2", [kernel, recurrent], body.literal(0))
        sums = body.apply("MatMul", joined, both)
    else:
        products = body.apply("MatMul", x, kernel), body.apply("MatMul", h, recurrent)
        sums = body.apply("AddV2", *products)
    if body.chance(0.8):
        sums = body.apply(body.one_of("BiasAdd", "AddV2"), sums, bias)
    admit, forget, candidate, emit = body.rng.sample(_gates(body, sums, h, 4), 4)
    if body.chance(0.3):
        forget = body.apply("AddV2", forget, body.literal(1, FLOAT))
    squash = body.one_of(*["Tanh"] * 7, "Softsign")
    kept = _gated(body, forget, c)
    c = body.apply("AddV2", kept, _gated(body, admit, body.apply(squash, candidate)))
    return [_gated(body, emit, body.apply(squash, c)), c]


def gru(body: Scope, x: Var, states: list[Var], weights: list[Var]) -> list[Var]:
    (h,), (kernel, recurrent, bias) = states, weights
    projected = body.apply(body.one_of("BiasAdd", "AddV2"), body.apply("MatMul", x, kernel), bias)
    new, old = (_gates(body, y, h, 3) for y in (projected, body.apply("MatMul", h, recurrent)))
    update = body.apply("Sigmoid", body.apply("AddV2", new[0], old[0]))
    reset = _gated(body, body.apply("AddV2", new[1], old[1]), old[2])
    candidate = body.apply("Tanh", body.apply("AddV2", new[2], reset))
    rest = body.apply("Sub", body.literal(1, FLOAT), update, gives=h.shape)
    return [body.apply("AddV2", body.apply("Mul", update, h), body.apply("Mul", rest, candidate))]


def _gates(body: Scope, sums: Var, like: Var, count: int) -> list[Var]:
    if body.chance(0.7):
        axis = body.literal(body.one_of(1, -1))
        parts = body.apply("Split", axis, sums, gives=like.shape, of_type=FLOAT, num_split=count)
        return [parts.port(index) for index in range(count)]
    units = int(like.shape[1])
    bounds = (([0, n * units], [0, (n + 1) * units], [1, 1]) for n in range(count))
    return [
        body.apply(
            "StridedSlice",
            sums,
            *map(body.literal, each),
            gives=like.shape,
            begin_mask=1,
            end_mask=1,
        )
        for each in bounds
    ]


def _gated(body: Scope, gate: Var, x: Var) -> Var:
    return body.apply("Mul", *body.rng.sample([body.apply("Sigmoid", gate), x], 2))


class TensorLists:
    """How a TensorFlow 2 loop gets at its inputs, and collects its outputs."""

    def __init__(self, scope: Scope, x: Var, steps: Var, shape: Sizes) -> None:
        self._scope, self._x, self._shape = scope, x, shape
        self.fixed = [lists.list_of(scope, x) if scope.chance(0.6) else x]
        sizes = lists.element_shape(scope, shape[1:])
        self.empty = scope.apply(
            "TensorListReserve", sizes, steps, gives=(), of_type="variant", element_dtype=FLOAT
        )

    def read(self, body: Scope, counter: Var, fixed: list[Var]) -> Var:
        (source,), shape = fixed, self._x.shape[1:]
        if source.dtype == "variant":
            return lists.item_of(body, source, counter, self._x)
        if body.chance(0.5):
            return body.apply("GatherV2", source, counter, body.literal(0), gives=shape)
        ends = counter, body.apply("AddV2", counter, body.literal(1))
        bounds = *(body.apply("Pack", [end]) for end in ends), body.literal([1])
        return body.apply("StridedSlice", source, *bounds, gives=shape, shrink_axis_mask=1)

    def write(self, body: Scope, counter: Var, items: Var, item: Var, fixed: list[Var]) -> Var:
        return body.apply("TensorListSetItem", items, counter, item)

    def stack(self, items: Var) -> Var:
        return lists.stacked(self._scope, items, FLOAT, self._shape)


class TensorArrays:
    """The same in TensorFlow 1, where a float that flows along orders the uses of a handle."""

    def __init__(self, scope: Scope, x: Var, steps: Var, shape: Sizes) -> None:
        self._scope, self._x, self._shape = scope, x, shape
        self._positions = scope.apply("Range", scope.literal(0), steps, scope.literal(1))
        (inputs, flow), (self._outputs, self.empty) = (
            (Var(f"{name}[0]", "resource", (2,)), Var(f"{name}[1]", FLOAT, ()))
            for name in [scope.node("TensorArrayV3", steps, dtype=FLOAT) for _ in range(2)]
        )
        filled = scope.node("TensorArrayScatterV3", inputs, self._positions, x, flow)
        self.fixed = [inputs, Var(filled, FLOAT, ()), self._outputs]

    def read(self, body: Scope, counter: Var, fixed: list[Var]) -> Var:
        name = body.node("TensorArrayReadV3", fixed[0], counter, fixed[1], dtype=FLOAT)
        return Var(name, FLOAT, self._x.shape[1:])

    def write(self, body: Scope, counter: Var, items: Var, item: Var, fixed: list[Var]) -> Var:
        return Var(body.node("TensorArrayWriteV3", fixed[2], counter, item, items), FLOAT, ())

    def stack(self, items: Var) -> Var:
        operands = self._outputs, self._positions, items
        name = self._scope.node("TensorArrayGatherV3", *operands, dtype=FLOAT)
        return Var(name, FLOAT, self._shape)


def while_loop(
    scope: Scope, steps: Var, carried: Sequence[Var], fixed: Sequence[Var], turn: Turn
) -> list[Var]:
    operands = [scope.literal(0), *carried, *fixed, steps]
    test, step = Definition(scope, operands), Definition(scope, operands)
    test.finish([test.body.apply("Less", test.arguments[0], test.arguments[-1])])
    counter, *rest = step.arguments
    changing, steady = rest[: len(carried)], rest[len(carried) :]
    results = turn(step.body, counter, changing, steady[:-1])
    following = step.body.apply("AddV2", counter, step.body.literal(1))
    step.finish([following, *results, *steady, *(["state"] if scope.resource else [])])
    name = call_of(scope, "StatelessWhile", [operands], [step], cond=test.name, body=step.name)
    return [replace(var, name=f"{name}[{port}]") for port, var in enumerate(carried, 1)]


def v1_loop(
    scope: Scope, steps: Var, carried: Sequence[Var], fixed: Sequence[Var], turn: Turn
) -> list[Var]:
    frame = repr(scope.fresh("frame"))
    limit, *steady = (
        replace(scope.apply("Enter", var, frame_name=frame, is_constant=True), is_invariant=True)
        for var in (steps, *fixed)
    )
    entered = [scope.apply("Enter", var, frame_name=frame) for var in (scope.literal(0), *carried)]
    again = [scope.fresh("again") for _ in entered]
    merges = [scope.apply("Merge", list(pair)) for pair in zip(entered, again, strict=True)]
    condition = scope.apply("LoopCond", scope.apply("Less", merges[0], limit, of_type="bool"))
    switches = [scope.apply("Switch", merge, condition) for merge in merges]
    counter, *changing = (scope.apply("Identity", switch.port(1)) for switch in switches)
    body = v1_scope(scope, [], counter)
    results = body.apply("AddV2", counter, body.literal(1)), *turn(body, counter, changing, steady)
    scope.lines += [f"{n} = NextIteration({v})" for n, v in zip(again, results, strict=True)]
    return [scope.apply("Exit", switch) for switch in switches[1:]]


STEPS: tuple[Step, ...] = (recurrence,)
