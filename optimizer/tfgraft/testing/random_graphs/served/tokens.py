"""Padded sequences: the ways in which a model learns what is padding, and requests for each."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tfgraft.testing.random_graphs.script import FLOAT, Scope
from tfgraft.testing.random_graphs.served.parts import VOCABULARY, WIDTH, size, weights
from tfgraft.testing.running import Trial
from tfgraft_api import Array

LONGEST = 9
_SOURCES = ("int32", "int32", "int64", FLOAT, "bool", "ids", "ids", "lengths", "features")
_ODD_VALUES = {"int32": (2, -1), "int64": (2, -1), FLOAT: (2, -1, 0.5, np.nan)}


class Tokens:
    """A model's inputs. Each form of the mask is [batch, length], and is 1 for a real token."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._source = scope.choose("mask from", _SOURCES)
        self._length = scope.one_of(None, None, 6)
        self._pad = scope.one_of(0, 0, 1)
        if self._source == "features":
            self._main = scope.let(f"Placeholder(float32[None, {self._length}, {WIDTH}])")
        else:
            self._main = scope.let(f"Placeholder(int32[None, {self._length}])")
        self._given = ""
        if self._source == "lengths":
            self._given = scope.let("Placeholder(int32[None])")
        elif self._source not in ("ids", "features"):
            self._given = scope.let(f"Placeholder({self._source}[None, {self._length}])")

    @cached_property
    def batch(self) -> str:
        return size(self._scope, self._main, 0)

    @cached_property
    def length(self) -> str:
        is_literal = self._length and self._scope.chance(0.7)
        return (
            self._scope.let(str(self._length)) if is_literal else size(self._scope, self._main, 1)
        )

    @cached_property
    def places(self) -> str:
        return self._scope.let(f"Range(0, {self.length}, 1)")

    @cached_property
    def vectors(self) -> str:
        """[batch, length, WIDTH]."""
        if self._source == "features":
            return self._main
        return self._scope.let(f"GatherV2({weights(VOCABULARY, WIDTH)}, {self._main}, 0)")

    @cached_property
    def flags(self) -> str:
        scope, given, main = self._scope, self._given, self._main
        match self._source:
            case "bool":
                return given
            case "features":
                return scope.let(f"Any(NotEqual({main}, 0), -1)")
            case "lengths":
                return scope.let(f"Less({self.places}, ExpandDims({given}, -1))")
            case "ids" if self._pad:
                return scope.let(f"NotEqual({main}, {self._pad})")
        tests = ["NotEqual({}, 0)", "Cast({}, DstT=bool)", "Greater({}, 0)"]
        tests += ["Equal({}, 1)"] if given else ["LogicalNot(Equal({}, 0))"]
        return scope.let(scope.one_of(*tests).format(given or main))

    @cached_property
    def numbers(self) -> str:
        """As floats. A mask that is given as numbers mostly keeps its odd values."""
        is_kept = self._source in _ODD_VALUES and self._scope.chance(0.85)
        if is_kept and self._source == FLOAT:
            return self._given
        return self._scope.let(f"Cast({self._given if is_kept else self.flags}, DstT=float32)")

    @cached_property
    def integers(self) -> str:
        return self._scope.let(f"Cast({self.flags}, DstT=int32)")

    @cached_property
    def counts(self) -> str:
        """[batch]."""
        is_given = self._source == "lengths"
        return self._given if is_given else self._scope.let(f"Sum({self.integers}, 1)")

    def trials(self, noise: float = 0, *, always: bool = False) -> list[Trial]:
        """`noise` is for requests with empty rows or odd values, or `always`."""
        rng = np.random.default_rng(self._scope.rng.getrandbits(32))
        trials = []
        for label, real in self._layouts(rng):
            is_noisy = always or not real.any(1).all()
            trials.append(Trial(label, self._feeds(rng, real), noise=noise * is_noisy))
        for label, feeds in self._oddities(rng):
            is_misshapen = bool(self._length) and label.endswith("column")
            trials.append(Trial(label, feeds, breaks_declarations=is_misshapen, noise=noise))
        return trials

    def _layouts(self, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
        def ragged(rows: int = 3) -> Array:
            length = self._length or rng.integers(3, LONGEST + 1)
            return np.arange(length) < rng.integers(1, length, (rows, 1))

        yield "padding at the end", ragged()
        yield "one padded row", ragged(1)
        yield "no padding", np.ones_like(ragged(2))
        yield "a full row among padded ones", ragged() | (np.arange(3) == 1)[:, None]
        yield "a row with no real token", ragged() & (np.arange(3) != rng.integers(3))[:, None]
        yield "nothing but padding", np.zeros_like(ragged(2))
        yield "no rows", ragged(0)
        if not self._length:
            yield "rows of one token", np.array([[True], [False]])
        if self._source != "lengths":
            yield "padding at the start", ragged()[:, ::-1]
            yield "holes", rng.permuted(ragged(), axis=1)
            yield "the same holes in every row", rng.permuted(ragged(1), axis=1).repeat(2, 0)

    def _oddities(self, rng: np.random.Generator) -> Iterator[tuple[str, dict[str, Array]]]:
        length = self._length or 5
        real = np.arange(length) < np.array([[2], [3], [2]])
        for value in _ODD_VALUES.get(self._source, ()):
            feeds = self._feeds(rng, real)
            feeds[self._given][rng.integers(3), rng.integers(length)] = value
            yield f"a mask that holds {value}", feeds
        if self._given:
            feeds = self._feeds(rng, real)
            mask = feeds[self._given]
            yield "a mask of one row", feeds | {self._given: mask[:1]}
            yield (
                "one row of ids for several of the mask",
                feeds | {self._main: feeds[self._main][:1]},
            )
            if self._source == "lengths":
                yield (
                    "lengths out of range",
                    feeds | {self._given: np.array([-1, 2, length + 2], "i")},
                )
            else:
                yield "a mask of one column", feeds | {self._given: mask[:, 2:3]}

    def _feeds(self, rng: np.random.Generator, real: Array) -> dict[str, Array]:
        """Where a mask is given, the padded places hold ids like any other."""
        if self._source == "features":
            features = rng.uniform(-1, 1, (*real.shape, WIDTH))
            return {self._main: np.where(real[..., None], features, 0).astype(FLOAT)}
        ids = rng.integers(2, VOCABULARY, real.shape, "int32")
        if self._source == "ids":
            return {self._main: np.where(real, ids, np.int32(self._pad))}
        if self._source == "lengths":
            return {self._main: ids, self._given: real.sum(1, dtype="int32")}
        return {self._main: ids, self._given: real.astype(self._source)}
