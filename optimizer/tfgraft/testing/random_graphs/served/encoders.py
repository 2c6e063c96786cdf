"""Attention encoders, as several libraries spell them."""

from __future__ import annotations

from functools import cached_property

from tfgraft.testing.random_graphs.script import Scope
from tfgraft.testing.random_graphs.served.endings import ending
from tfgraft.testing.random_graphs.served.parts import WIDTH, Served, dense, normalized, weights
from tfgraft.testing.random_graphs.served.tokens import LONGEST, Tokens

_HEADS, _DEPTH = 2, WIDTH // 2
_PENALTIES = ("-1e4", "-1e4", "-1e9", "-1e9", "-3.4028235e38", "-inf")
_SPOILERS = (
    *("a weak penalty", "scores above the penalty", "a layer without a mask", "masked queries"),
    *("a convolution", "a norm across the batch", "a norm across tokens", "a running sum"),
    *("a reversal", "the length as a number", "a mask that leaks"),
)
_NOISE_AT_1E4 = 4e-3
"""Beside 10,000, float32 rounds a score to a thousandth, and the least change can tip it over."""


def encoder(scope: Scope) -> Served:
    return _Encoder(scope).build()


class _Encoder:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._tokens = scope, Tokens(scope)
        self._spoiler = scope.choose("spoiled by", _SPOILERS) if scope.chance(0.25) else None
        self._penalty = scope.choose("penalty", _PENALTIES)
        if self._spoiler == "a weak penalty":
            self._penalty = scope.one_of("-3.0", "-8.0")
        elif self._spoiler == "scores above the penalty":
            self._penalty = "-200.0"
        self._spelling = scope.choose("attention by", ("transposes", "einsum", "rows"))
        self._masking = scope.choose("masking by", ("sum", "sum", "sum", "select", "selected sum"))
        self._pairs = scope.choose(
            "mask of", ("keys", "keys", "keys", "tiled keys", "both", "past")
        )
        self._is_pre_norm = scope.chance(0.3)

    def build(self) -> Served:
        scope, tokens = self._scope, self._tokens
        x = self._embedded()
        count = scope.one_of(1, 1, 2)
        spoiled = scope.rng.randrange(count)
        for layer in range(count):
            x = self._layer(x, self._spoiler if layer == spoiled else None)
        outputs = [ending(scope, tokens, x) for _ in range(2 if scope.chance(0.1) else 1)]
        noise = _NOISE_AT_1E4 if self._penalty == "-1e4" else 0
        if self._spoiler == "scores above the penalty":
            return Served(outputs, tokens.trials(_NOISE_AT_1E4, always=True))
        # With these, even a row that has real tokens has queries whose every score is penalized.
        is_always = self._pairs in ("both", "past") or self._spoiler == "masked queries"
        return Served(outputs, tokens.trials(noise, always=is_always))

    def _embedded(self) -> str:
        scope, tokens = self._scope, self._tokens
        x, table = tokens.vectors, weights(LONGEST + 1, WIDTH)
        match scope.choose("positions:", ("none", "sliced", "looked up", "counted", "relative")):
            case "sliced":
                x = scope.let(f"AddV2({x}, Slice({table}, [0, 0], Pack([{tokens.length}, -1])))")
            case "looked up":
                x = scope.let(f"AddV2({x}, GatherV2({table}, ExpandDims({tokens.places}, 0), 0))")
            case "counted":
                counts = f"Mul(Cumsum({tokens.integers}, 1), {tokens.integers})"
                x = scope.let(f"AddV2({x}, GatherV2({table}, {counts}, 0))")
        return normalized(scope, x, [2]) if scope.chance(0.7) else x

    def _layer(self, x: str, spoiler: str | None) -> str:
        scope = self._scope
        inner = normalized(scope, x, [-1]) if self._is_pre_norm else x
        x = scope.let(f"AddV2({x}, {self._attention(inner, spoiler)})")
        x = self._mixed(x if self._is_pre_norm else normalized(scope, x, [-1]), spoiler)
        if scope.chance(0.5):
            hidden = scope.let(f"{scope.one_of('Relu', 'Tanh')}({self._dense(x)})")
            x = scope.let(f"AddV2({self._dense(hidden)}, {x})")
        return x

    def _mixed(self, x: str, spoiler: str | None) -> str:
        scope = self._scope
        match spoiler:
            case "a convolution":
                window = f"{weights(1, 3, WIDTH, WIDTH, bound=0.5)}, strides=[1, 1, 1, 1]"
                image = f"Conv2D(ExpandDims({x}, 1), {window}, padding='SAME')"
                return scope.let(f"Squeeze({image}, squeeze_dims=[1])")
            case "a norm across the batch":
                return normalized(scope, x, scope.one_of([0], [0, 1]))
            case "a norm across tokens":
                return normalized(scope, x, scope.one_of([1], [1, 2]))
            case "a running sum":
                return scope.let(f"Cumsum({x}, 1, reverse={scope.chance(0.5)})")
            case "a reversal":
                return scope.let(f"AddV2({x}, ReverseV2({x}, [{scope.one_of(0, 1)}]))")
            case "the length as a number":
                count = scope.one_of(f"GatherV2(Shape({x}), 1, 0)", f"Size({x})")
                return scope.let(f"Mul({x}, Rsqrt(Cast({count}, DstT=float32)))")
        return x

    def _shape(self, *rest: int) -> str:
        sizes = [self._tokens.batch, self._tokens.length, *map(str, rest)]
        if self._scope.chance(0.2):
            sizes[self._scope.one_of(0, 1)] = "-1"
        return f"Pack([{', '.join(sizes)}])"

    def _dense(self, x: str, *units: int) -> str:
        scope = self._scope
        if self._spelling == "rows":
            rows = dense(scope, f"Reshape({x}, [-1, {WIDTH}])")
            return scope.let(f"Reshape({rows}, {self._shape(*units or [WIDTH])})")
        if self._spelling == "einsum":
            equation, units = ("abc,cde->abde", units) if units else ("abc,cd->abd", (WIDTH,))
            product = f"Einsum([{x}, {weights(WIDTH, *units)}], equation='{equation}')"
            return scope.let(f"AddV2({product}, {weights(*units)})")
        y = scope.let(f"BiasAdd(BatchMatMulV2({x}, {weights(WIDTH, WIDTH)}), {weights(WIDTH)})")
        return scope.let(f"Reshape({y}, {self._shape(*units)})") if units else y

    def _attention(self, x: str, spoiler: str | None) -> str:
        scope = self._scope
        q, k, v = (self._dense(x, _HEADS, _DEPTH) for _ in "qkv")
        if self._spelling == "einsum":
            shares = self._shares(f"Einsum([{k}, {q}], equation='aecd,abcd->acbe')", spoiler)
            heads = scope.let(f"Einsum([{shares}, {v}], equation='acbe,aecd->abcd')")
            kernel = weights(_HEADS, _DEPTH, WIDTH)
            return scope.let(f"Einsum([{heads}, {kernel}], equation='abcd,cde->abe')")
        q, k, v = (f"Transpose({each}, [0, 2, 1, 3])" for each in (q, k, v))
        shares = self._shares(f"BatchMatMulV2({q}, {k}, adj_y=True)", spoiler)
        heads = f"Transpose(BatchMatMulV2({shares}, {v}), [0, 2, 1, 3])"
        return self._dense(scope.let(f"Reshape({heads}, {self._shape(WIDTH)})"))

    def _shares(self, products: str, spoiler: str | None) -> str:
        scope = self._scope
        scale = 150.0 if spoiler == "scores above the penalty" else 0.5
        scores = scope.let(f"Mul({products}, {scale})")
        if "positions: relative" in scope.script.traits:
            scores = scope.let(f"AddV2({scores}, {self._bias_by_distance})")
        if spoiler != "a layer without a mask":
            scores = self._silenced(scores)
        shares = scope.let(f"Softmax({scores})")
        if spoiler == "a mask that leaks":
            return scope.let(f"AddV2({shares}, 0.01)")
        return scope.let(f"Mul({shares}, {self._numbers})") if scope.chance(0.1) else shares

    def _silenced(self, scores: str) -> str:
        if self._masking == "select":
            return self._scope.let(f"SelectV2({self._flags}, {scores}, {self._penalty})")
        return self._scope.let(f"AddV2({scores}, {self._penalties})")

    @cached_property
    def _penalties(self) -> str:
        scope, penalty = self._scope, self._penalty
        if self._masking == "selected sum" or penalty == "-inf":
            return scope.let(f"SelectV2({self._flags}, 0.0, {penalty})")
        if scope.chance(0.3):
            return scope.let(f"Mul(Sub({self._numbers}, 1.0), -({penalty}))")
        return scope.let(f"Mul(Sub(1.0, {self._numbers}), {penalty})")

    @cached_property
    def _bias_by_distance(self) -> str:
        places = self._tokens.places
        distance = f"AddV2(Sub({places}, ExpandDims({places}, 1)), {LONGEST})"
        bias = f"GatherV2({weights(2 * LONGEST, _HEADS)}, {distance}, 0)"
        return self._scope.let(f"ExpandDims(Transpose({bias}, [2, 0, 1]), 0)")

    @cached_property
    def _flags(self) -> str:
        return self._for_scores(self._tokens.flags, "LogicalAnd", "bool")

    @cached_property
    def _numbers(self) -> str:
        return self._for_scores(self._tokens.numbers, "Mul", "float32")

    def _for_scores(self, mask: str, both: str, dtype: str) -> str:
        """The mask in a shape that broadcasts to [batch, heads, queries, keys]."""
        tokens, axis = self._tokens, 2 if self._spoiler == "masked queries" else 1
        pairs = f"ExpandDims({mask}, {axis})"
        if self._pairs == "tiled keys":
            ones = f"Fill(Pack([{tokens.batch}, {tokens.length}, 1]), {dtype}(1))"
            pairs = f"{both}({ones}, {pairs})"
        elif self._pairs == "both":
            pairs = f"{both}(ExpandDims({mask}, 2), {pairs})"
        elif self._pairs == "past":
            past = f"LessEqual({tokens.places}, ExpandDims({tokens.places}, 1))"
            if self._scope.chance(0.5):
                past = (
                    f"MatrixBandPart(Fill(Pack([{tokens.length}, {tokens.length}]), True), -1, 0)"
                )
            pairs = f"{both}(Cast({past}, DstT={dtype}), {pairs})"
        return self._scope.let(f"ExpandDims({pairs}, 1)")
