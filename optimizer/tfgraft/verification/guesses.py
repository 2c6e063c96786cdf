"""Seeded inputs. A guess says what kind of values to try, and in what shapes."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from tfgraft.execution.loaders import Arrays
from tfgraft.model.shapes import filled
from tfgraft.verification.comparison import is_float
from tfgraft.verification.encoded import Material
from tfgraft.verification.entry_points import Input
from tfgraft.verification.hints import Hints
from tfgraft.verification.lookups import LookupLog

MAX_ELEMENTS = 2**26
_MAX_GUESSED_VOLUME = 2**18
_MAX_ENCODED = 2**12
_OPTION_ELEMENTS = 4
_PATCHES = 4


class Values(Enum):
    UNIT = auto()
    NORMAL = auto()
    NATURAL = auto()
    """Around the mean that the graph subtracts, or multiples of what it divides by."""
    WHOLE = auto()
    """0 to 255, as pixels are."""
    WIDE = auto()
    """Of either sign, and of every magnitude up to thousands."""
    DOZENS = auto()
    SMALL = auto()
    BINARY = auto()
    ONES = auto()
    ZEROS = auto()


_BITS = (Values.ONES, Values.ZEROS, Values.BINARY)
_ODD_TEXTS = {Values.NATURAL: " It's a CAF\u00c9,  isn't it?\t".encode(), Values.WHOLE: b""}
"""What no list of words has."""


@dataclass(frozen=True)
class Guess:
    values: Values = Values.UNIT
    options: Values | None = None
    """For inputs of a few elements, such as a keep probability. None: as for the others."""
    batch: int = 1
    size: int = 32
    """Of any other unknown dimension."""
    rank: int = 1
    """Where it is unknown."""
    columns: int = 1
    """Of a sparse tensor, where that is unknown."""
    ragged: bool = False
    """Whether a vector of int64 after another input splits that into rows."""
    pads: bool = True
    """Whether a mask marks the end of each row as padding. Otherwise it is like any input."""
    in_patches: bool = False
    """Whether neighbours are equal along each long axis but the first, as in a picture."""
    override_defaults: bool = False
    seed: int = 0
    key_turn: int | None = None
    """Which of the keys to give to inputs that are looked up or compared. None: no keys."""
    keyed_input: str | None = None
    """The only one to get them."""


class TooLarge(Exception):
    """An input declares more elements than we will make."""


@dataclass(frozen=True)
class Guesser:
    inputs: Sequence[Input]
    hints: Mapping[str, Hints]
    words: Sequence[bytes]
    log: LookupLog | None = None

    @property
    def has_samples(self) -> bool:
        return any(each.is_sampled for each in self.inputs)

    @property
    def dense_inputs(self) -> list[Input]:
        return [group[0] for group in _groups(self.inputs) if len(group) == 1]

    def with_sample(self, feeds: Mapping[str, NDArray[Any]]) -> Guesser:
        """It guesses only what those leave out."""
        inputs = [i if i.pinned else replace(i, value=feeds.get(i.key)) for i in self.inputs]
        return replace(self, inputs=inputs)

    def may_mark_padding(self, wanted: Input, array: NDArray[Any]) -> bool:
        """Whether it seems to be a mask, or the graph makes one of its zeros."""
        hints = self.hints[wanted.key]
        is_all_ones = wanted.is_sampled and array.dtype.kind != "O" and bool((array == 1).all())
        seems_so = _seems_mask(wanted, hints) or hints.is_tested or is_all_ones
        return seems_so and array.size > 1

    def other_than(self, wanted: Input, array: NDArray[Any]) -> NDArray[Any]:
        """A guess in the same shape. A flag is flipped."""
        if array.dtype.kind == "b" and array.size == 1:
            return np.asarray(~array)
        values = Values.NORMAL if is_float(array.dtype) else Values.UNIT
        if array.dtype.kind in "iu" and not array.any():
            values = Values.BINARY  # Such as the segment of each token.
        guess = Guess(values, options=Values.ONES if values is Values.BINARY else None)
        return self._array(wanted, array.shape, guess, _generator(wanted, guess))

    def feeds(self, guess: Guess) -> Arrays:
        feeds: Arrays = {}
        for group in _groups(self.inputs):
            first = group[0]
            random = _generator(first, guess)
            if all(each.value is not None for each in group):
                feeds |= {each.key: each.value for each in group if each.value is not None}
            elif len(group) > 1:
                feeds |= self._sparse(group, guess, random)
            elif guess.ragged and feeds and first.dtype == np.int64 and first.shape == (None,):
                feeds[first.key] = np.arange(guess.batch + 1, dtype=np.int64)
            elif not first.optional or (guess.override_defaults and not self.has_samples):
                feeds[first.key] = self._array(first, self._shape(first, guess), guess, random)
        return feeds

    def elements(self, guess: Guess) -> int:
        """About how many the feeds have. This does not make them."""
        return sum(math.prod(self._shape(each, guess)) for each in self.inputs)

    def _shape(self, wanted: Input, guess: Guess) -> tuple[int, ...]:
        if wanted.value is not None:
            return wanted.value.shape
        declared, hinted = wanted.shape, self.hints[wanted.key].shape
        if declared is None:
            declared = (None,) * guess.rank if hinted is None else hinted
        return _filled(filled(declared, hinted) or (), guess.batch, guess.size)

    def _sparse(self, group: Sequence[Input], guess: Guess, random: Generator) -> Arrays:
        indices, values, dense_shape = group
        declared = indices.dense_shape or (None,) * ((indices.shape or (0, 2))[1] or 2)
        shape = _filled(declared, guess.batch, guess.columns)
        # The first few columns of every row, as parsing a list of features gives.
        filled = np.argwhere(
            np.ones([min(size, 64 if i == 0 else 4) for i, size in enumerate(shape)])
        )
        return {
            indices.key: filled.astype(indices.dtype),
            values.key: self._array(values, (len(filled),), guess, random),
            dense_shape.key: np.array(shape, dense_shape.dtype),
        }

    def _array(
        self, wanted: Input, shape: tuple[int, ...], guess: Guess, random: Generator
    ) -> NDArray[Any]:
        hints, size = self.hints[wanted.key], math.prod(shape)
        if size > (_MAX_ENCODED if hints.encoder else MAX_ELEMENTS):
            raise TooLarge(f'the input "{wanted.key}" would have {size:,} elements')
        is_keyed = guess.keyed_input in (None, wanted.key) and hints.keys
        if guess.key_turn is not None and is_keyed and not _is_mask(wanted, hints, shape):
            keys = self._keys(wanted, size, guess.key_turn, random)
            if keys is not None:
                return keys.reshape(shape)
        if wanted.dtype.kind == "O":
            return self._strings(hints, size, guess.values, random).reshape(shape)
        if guess.pads and _is_mask(wanted, hints, shape) and guess.values not in _BITS:
            return padding_mask(shape, random).astype(wanted.dtype)
        values = guess.values
        if guess.options is not None and size <= _OPTION_ELEMENTS:
            values = _natural_option(hints) if guess.options is Values.NATURAL else guess.options
        if values in _BITS or wanted.dtype.kind == "b":
            array = _bits(values, shape, random)
        elif hints.index_limit is not None:
            array = random.integers(hints.index_limit, size=shape)
        elif is_float(wanted.dtype):
            array = _floats(values, shape, hints, random)
        else:
            array = _integers(values, shape, wanted.dtype, random)
        if wanted.dtype.kind == "c":
            array = array + 1j * _floats(values, shape, Hints(), random)
        if guess.in_patches:
            array = _patches(np.asarray(array))
        with np.errstate(all="ignore"):
            return np.asarray(array).astype(wanted.dtype)

    def _keys(self, wanted: Input, size: int, turn: int, random: Generator) -> NDArray[Any] | None:
        hints = self.hints[wanted.key]
        if not (hints.keys.features and hints.encoder):
            return hints.keys.pick(self.log, turn, size, wanted.dtype)

        def pick(turn: int, name: bytes, count: int, dtype: np.dtype[Any]) -> NDArray[Any] | None:
            uses = hints.keys.features.get(name)
            return uses.pick(self.log, turn, count, dtype) if uses else None

        turns = range(turn * size, (turn + 1) * size)
        materials = (Material(random, self.words, partial(pick, each)) for each in turns)
        return np.array(list(map(hints.encoder, materials)), object)

    def _strings(self, hints: Hints, size: int, values: Values, random: Generator) -> NDArray[Any]:
        if hints.encoder is not None:
            material = Material(random, self.words)
            return np.array([hints.encoder(material) for _ in range(size)], dtype=object)
        words = random.choice(np.array(self.words, dtype=object), size)
        if size and values in _ODD_TEXTS:
            words[-1] = _ODD_TEXTS[values]
        return words


def _generator(wanted: Input, guess: Guess) -> Generator:
    return np.random.default_rng([guess.seed, zlib.crc32(wanted.key.encode())])


def _patches(array: NDArray[Any]) -> NDArray[Any]:
    for axis, size in enumerate(array.shape):
        if axis and (width := size // _PATCHES) > 1:
            array = array.take(np.arange(size) // width, axis)
    return array


def _groups(inputs: Sequence[Input]) -> Iterator[Sequence[Input]]:
    """Single inputs, and the three that make up a sparse tensor."""
    start = 0
    while start < len(inputs):
        group = inputs[start : start + 3]
        group = group if len(group) == 3 and _is_sparse(*group) else group[:1]
        yield group
        start += len(group)


def _is_sparse(indices: Input, values: Input, dense_shape: Input) -> bool:
    """A function's signature does not say so, but its three tensors look like nothing else."""
    if indices.dense_shape is not None:
        return True
    match indices.shape, values.shape, dense_shape.shape:
        case (None, rank), (None,), (length,):
            return rank == length and indices.dtype == dense_shape.dtype == np.int64
    return False


def _filled(declared: Sequence[int | None], batch: int, size: int) -> tuple[int, ...]:
    """The more sizes are unknown, the smaller each must be: 512 of two, 64 of three, 16 of four."""
    unknown = declared[1:].count(None)
    if unknown > 1 and size**unknown > _MAX_GUESSED_VOLUME:
        size = 2 ** int(math.log2(_MAX_GUESSED_VOLUME) // unknown)
    return tuple(
        known if known is not None else size if axis else batch
        for axis, known in enumerate(declared)
    )


def _seems_mask(wanted: Input, hints: Hints) -> bool:
    return "mask" in wanted.key.lower() or (hints.is_mask and wanted.dtype.kind in "iub")


def _is_mask(wanted: Input, hints: Hints, shape: tuple[int, ...]) -> bool:
    return _seems_mask(wanted, hints) and len(shape) == 2 and wanted.dtype.kind != "O"


def padding_mask(shape: tuple[int, ...], random: Generator) -> NDArray[Any]:
    """Each row is at least half full, and has some padding if there is room for that."""
    rows, length = shape
    fewest = (length + 1) // 2
    return np.arange(length) < random.integers(fewest, max(length, fewest + 1), size=(rows, 1))


def _natural_option(hints: Hints) -> Values:
    if hints.is_threshold:
        return Values.ZEROS
    return Values.DOZENS if hints.is_denominator else Values.UNIT


def _bits(values: Values, shape: tuple[int, ...], random: Generator) -> NDArray[Any]:
    """A lone flag starts as false, which is what `is_training` should be."""
    if values is Values.ONES or (not shape and values in (Values.NORMAL, Values.WHOLE)):
        return np.ones(shape)
    if values is Values.ZEROS or (not shape and values is Values.UNIT):
        return np.zeros(shape)
    return random.integers(2, size=shape)


def _floats(
    values: Values, shape: tuple[int, ...], hints: Hints, random: Generator
) -> NDArray[Any]:
    if values is Values.UNIT:
        return random.random(shape)
    if values is Values.DOZENS:
        return random.integers(12, 25, size=shape)
    if values is Values.SMALL:
        return random.random(shape) / 10
    if values is Values.WIDE:
        return random.standard_normal(shape) * 10 ** random.uniform(0, 4, shape)
    if values is Values.NORMAL:
        return random.standard_normal(shape)
    if values is Values.NATURAL and (centre := _spread_over(hints.centre, shape)) is not None:
        spread = _spread_over(hints.spread, shape)
        return np.asarray(random.normal(centre, 1 if spread is None else np.abs(spread), shape))
    if values is Values.NATURAL and (divisor := _spread_over(hints.divisor, shape)) is not None:
        return np.asarray(divisor * random.integers(1, 100, size=shape))
    return random.integers(256, size=shape)


def _spread_over(array: NDArray[Any] | None, shape: tuple[int, ...]) -> NDArray[Any] | None:
    if array is None or array.dtype.kind not in "fiu" or not array.size:
        return None
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        return np.full(shape, array.mean())


def _integers(
    values: Values, shape: tuple[int, ...], dtype: np.dtype[Any], random: Generator
) -> NDArray[Any]:
    """Mostly small, because they may be sizes or counts."""
    if values in (Values.WHOLE, Values.WIDE) or dtype.itemsize == 1:
        return random.integers(256, size=shape)
    signed = values is Values.NORMAL and dtype.kind != "u"
    return random.integers(-4 if signed else 1, 5, size=shape)
