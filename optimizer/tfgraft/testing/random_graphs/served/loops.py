"""Recurrent loops that pass over padded steps, as Keras and `dynamic_rnn` do, or nearly so."""

from __future__ import annotations

from tfgraft.testing.random_graphs import lists, recurrent
from tfgraft.testing.random_graphs.script import FLOAT, Scope, Var
from tfgraft.testing.random_graphs.served.endings import ending
from tfgraft.testing.random_graphs.served.parts import WIDTH, Served, dense
from tfgraft.testing.random_graphs.served.tokens import Tokens

_SPOILERS = ("an unmasked state", "a state that decays", "the step as a number", "a flipped mask")
_SEQUENCE, _STATE = ("M", "N", WIDTH), ("N", WIDTH)


def masked_loop(scope: Scope) -> Served:
    tokens = Tokens(scope)
    spoiler = scope.choose("spoiled by", _SPOILERS) if scope.chance(0.25) else None
    keeping = scope.choose("steps kept by", ("select", "select", "select", "blend", "count"))
    is_lstm, is_v1, is_backwards = scope.chance(0.6), scope.chance(0.15), scope.chance(0.25)
    writes_zeros = scope.chance(0.5)

    def by_time(batch_major: str, dtype: str, width: int) -> Var:
        x = f"Transpose({batch_major}, [1, 0, 2])"
        return Var(
            scope.let(f"ReverseV2({x}, [0])" if is_backwards else x), dtype, ("M", "N", width)
        )

    x, steps = by_time(tokens.vectors, FLOAT, WIDTH), Var(tokens.length, "int32", ())
    store = (recurrent.TensorArrays if is_v1 else recurrent.TensorLists)(scope, x, steps, _SEQUENCE)
    if keeping == "count":
        mask = source = Var(scope.let(f"ExpandDims({tokens.counts}, 1)"), "int32", ("N", 1))
    else:
        given, dtype = (tokens.numbers, FLOAT) if keeping == "blend" else (tokens.flags, "bool")
        mask = by_time(f"ExpandDims({given}, -1)", dtype, 1)
        source = lists.list_of(scope, mask) if not is_v1 and scope.chance(0.7) else mask

    def turn(body: Scope, counter: Var, carried: list[Var], fixed: list[Var]) -> list[Var]:
        (written, *old), (masks, *rest) = carried, fixed
        item = store.read(body, counter, rest[3:])
        if spoiler == "the step as a number":
            item = body.apply("AddV2", item, body.apply("Cast", counter, DstT=FLOAT))
        new = (recurrent.lstm if is_lstm else recurrent.gru)(body, item, old, rest[:3])
        if keeping == "count":
            is_real = body.apply("Less", counter, masks, of_type="bool")
        elif masks.dtype == "variant":
            is_real = lists.item_of(body, masks, counter, mask)
        else:
            is_real = body.apply("GatherV2", masks, counter, body.literal(0))
        if spoiler == "a state that decays":
            old[-1] = body.apply("Mul", old[-1], body.literal(0.9, FLOAT))
        elif spoiler == "a flipped mask":
            new, old = old, new
        kept = [_either(body, is_real, *pair) for pair in zip(new, old, strict=True)]
        if spoiler == "an unmasked state":
            kept[-1] = new[-1]
        output = kept[0]
        if writes_zeros:
            output = _either(body, is_real, new[0], body.apply("ZerosLike", new[0]))
        return [store.write(body, counter, written, output, rest[3:]), *kept]

    start = f"Fill(Pack([{tokens.batch}, {WIDTH}]), {scope.one_of(0.0, 0.0, 0.5)})"
    states = [Var(scope.let(start), FLOAT, _STATE) for _ in range(1 + is_lstm)]
    columns = WIDTH * (4 if is_lstm else 3)
    cell = [
        scope.constant(FLOAT, each) for each in ((WIDTH, columns), (WIDTH, columns), (columns,))
    ]
    loop = recurrent.v1_loop if is_v1 else recurrent.while_loop
    written, *finals = loop(
        scope, steps, [store.empty, *states], [source, *cell, *store.fixed], turn
    )
    match scope.choose("result:", ("state", "state", "last step", "sequence")):
        case "state":
            output = dense(scope, str(scope.one_of(*finals)))
        case "last step":
            last = f"StridedSlice({store.stack(written)}, [-1], [0], [1], shrink_axis_mask=1)"
            output = dense(scope, last)
        case _:
            output = ending(
                scope, tokens, scope.let(f"Transpose({store.stack(written)}, [1, 0, 2])")
            )
    return Served([output], tokens.trials())


def _either(body: Scope, is_real: Var, new: Var, old: Var) -> Var:
    if is_real.is_float:
        rest = body.apply("Sub", body.literal(1, FLOAT), is_real)
        return body.apply("AddV2", body.apply("Mul", new, is_real), body.apply("Mul", old, rest))
    if body.chance(0.4):
        is_real = body.apply("Tile", is_real, body.literal([1, body.one_of(1, WIDTH)]))
    return body.apply("SelectV2", is_real, new, old, gives=_STATE, of_type=FLOAT)
