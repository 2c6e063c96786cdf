"""What a model of sequences makes of its last [batch, length, WIDTH]."""

from __future__ import annotations

from tfgraft.testing.random_graphs.script import Scope
from tfgraft.testing.random_graphs.served.parts import WIDTH, dense, selected, weights
from tfgraft.testing.random_graphs.served.tokens import Tokens

_IGNORING_PADDING = (
    *["first token", "masked mean"] * 3,
    *("masked max", "masked softmax", "masked tokens", "last token", "last real token"),
    "some tokens",
)
_READING_PADDING = ("all tokens", "unmasked mean", "unmasked max", "mean of padding")


def ending(scope: Scope, tokens: Tokens, x: str) -> str:
    kind = scope.choose("ending:", _READING_PADDING if scope.chance(0.15) else _IGNORING_PADDING)
    match kind:
        case "all tokens":
            return scope.let(f"Tanh({x})")
        case "masked tokens":
            return _masked(scope, tokens, x)
        case "some tokens":
            return scope.let(f"GatherV2({x}, {scope.one_of([0, 0], [2, 0], [1])}, 1)")
    pooled = _pooled(scope, tokens, x, kind)
    return dense(scope, pooled) if scope.chance(0.7) else pooled


def _pooled(scope: Scope, tokens: Tokens, x: str, kind: str) -> str:
    match kind:
        case "first token" | "last token":
            return selected(scope, x, 0 if kind == "first token" else -1)
        case "last real token":
            last = f"Maximum(Sub({tokens.counts}, 1), 0)"
            return scope.let(f"GatherV2({x}, {last}, 1, batch_dims=1)")
        case "masked mean":
            return _masked_mean(scope, tokens, x)
        case "masked max" if scope.chance(0.5):
            floor = scope.one_of("-1e9", "-inf", "-0.5")
            return scope.let(f"Max(SelectV2(ExpandDims({tokens.flags}, -1), {x}, {floor}), 1)")
        case "masked max":
            penalty = f"Mul(Sub(1.0, Cast({tokens.flags}, DstT=float32)), {scope.one_of(1e9, 0.5)})"
            return scope.let(f"Max(Sub({x}, ExpandDims({penalty}, -1)), 1)")
        case "masked softmax":
            scores = f"Sum(Mul({x}, {weights(WIDTH)}), -1)"
            shares = scope.let(f"Softmax(SelectV2({tokens.flags}, {scores}, -1e9))")
            return scope.let(f"Sum(Mul({x}, ExpandDims({shares}, -1)), 1)")
        case "mean of padding":
            return scope.let(f"Mean(Mul({x}, ExpandDims(Sub(1.0, {tokens.numbers}), -1)), 1)")
    return scope.let(f"{'Mean' if kind == 'unmasked mean' else 'Max'}({x}, 1)")


def _masked(scope: Scope, tokens: Tokens, x: str) -> str:
    if scope.chance(0.25):
        return scope.let(f"SelectV2(ExpandDims({tokens.flags}, -1), {x}, 0.0)")
    mask = f"ExpandDims({tokens.numbers}, -1)"
    return scope.let(
        f"Mul({x}, {f'BroadcastTo({mask}, Shape({x}))' if scope.chance(0.2) else mask})"
    )


def _masked_mean(scope: Scope, tokens: Tokens, x: str) -> str:
    if scope.chance(0.1):  # The padding adds nothing, but it counts.
        return scope.let(f"Mean({_masked(scope, tokens, x)}, 1)")
    if scope.chance(0.15):
        total = f"Squeeze(BatchMatMulV2(ExpandDims({tokens.numbers}, 1), {x}), squeeze_dims=[1])"
    else:
        total = f"Sum({_masked(scope, tokens, x)}, 1)"
    count = scope.let(f"Sum(ExpandDims({tokens.numbers}, -1), 1)")
    forms = ("RealDiv({}, {})", "DivNoNan({}, {})", "RealDiv({}, Maximum({}, 0.5))")
    return scope.let(scope.one_of(*forms).format(total, count))
