"""The guesses that a search makes for each purpose, in the order in which they are tried."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from tfgraft.verification.guesses import Guess, Guesser, Values

_SIZES = (32, 1, 3, 8, 28, 64, 128, 224, 256)
_RANKS = (1, 0, 2, 3, 4)
_MAX_MENTIONED = 8
_LARGE_INPUT = 100_000
_MAX_BATCH = 64
_BRIEF_BATCH = 4
_BATCH_ELEMENTS = 1024
_REPEAT_GUESS = Guess(Values.NORMAL, batch=2, size=45, seed=1)


@dataclass(frozen=True)
class Effort:
    brief: bool = False
    """Fewer calls, for a model that is slow to run."""
    is_repeat: bool = False
    """One call of several rows, for a slow model's further traces of the same network."""
    longest: int | None = None
    """The length of the model's table of positions."""
    lossy: bool = False
    """No magnitudes that the model may never have been meant for, and enough rows for a share."""
    only_batch: int | None = None
    """One call with this batch size is enough, and its results do not matter."""
    size_limits: frozenset[int] | None = None
    """What the result's run-time tests compare sizes with. None if it has no such test."""

    def calls(self, usual: int) -> int:
        """How many to spend on one purpose."""
        return 1 if self.is_repeat else min(usual, 3) if self.brief else usual


def to_be_accepted(guesser: Guesser, effort: Effort, mentioned: Iterable[int]) -> Iterator[Guess]:
    """`mentioned` grows by the numbers in the errors. One is often the size that was expected."""
    given = [each.value for each in guesser.inputs if not each.pinned]
    sampled = (len(value) for value in given if value is not None and value.ndim)
    batch = next(sampled, effort.only_batch or 1)
    shapes = [Guess(batch=batch, rank=rank, size=size) for size in _SIZES for rank in _RANKS]
    if effort.is_repeat:
        yield _REPEAT_GUESS
    yield from shapes[: len(_RANKS)]
    # A vocabulary may refuse unknown words. Each refused call shows the keys of a further one.
    for _ in range(sum(hints.keys.count() for hints in guesser.hints.values())):
        known = guesser.log.tables_seen if guesser.log else 0
        yield from (replace(shape, key_turn=0) for shape in shapes[: len(_RANKS)])
        if not guesser.log or guesser.log.tables_seen == known:
            break
    yield from _other_values(shapes[0])
    yield replace(shapes[0], ragged=True)
    for size in list(islice(mentioned, _MAX_MENTIONED)):
        yield from (replace(s, size=size, columns=size) for s in shapes[: len(_RANKS)])
    yield from shapes[len(_RANKS) :]
    for shape in shapes[1 : 2 * len(_RANKS)]:
        yield from _other_values(shape)
    if effort.only_batch is None:
        batches = (*islice(mentioned, _MAX_MENTIONED), 2, 3, 4, 8, 16, 32)
        yield from (Guess(batch=batch) for batch in batches)


def to_fill_outputs(guess: Guess) -> Sequence[Guess]:
    """For outputs that are empty or random."""
    # The first dimension may be no batch, but the height of an image.
    square = replace(guess, batch=guess.size, options=Values.NATURAL)
    larger = [replace(guess, size=size) for size in _SIZES if size > guess.size]
    return [replace(guess, options=Values.NATURAL), square, *larger, *_other_values(guess)]


def to_vary(guess: Guess, elements: int, effort: Effort) -> Iterator[Sequence[Guess]]:
    """Other values and sizes. Each has alternatives, such as the other values alone."""
    many = large_batch(elements, effort.brief)
    variations = [
        (Values.NORMAL, 1, guess.size + 13, True),
        (Values.UNIT if effort.lossy else Values.NATURAL, many - 1, guess.size, False),
    ]
    if elements <= _LARGE_INPUT and not (effort.brief or effort.lossy):
        variations += [
            (Values.WHOLE, many, guess.size, False),
            (Values.UNIT, 2, guess.size * 2, True),
            (Values.NORMAL, 0, guess.size, False),
        ]
    if effort.is_repeat:
        variations = [] if guess == _REPEAT_GUESS else variations[:1]
    for seed, (values, more, size, override) in enumerate(variations, start=1):
        # The call that keeps the sizes also tries a mask with other values.
        pads = more > 0 or values is not Values.NORMAL
        same_sizes = replace(guess, values=values, seed=seed, pads=pads)
        if guess.key_turn is not None:
            same_sizes = replace(same_sizes, key_turn=seed)
        resized = replace(same_sizes, batch=guess.batch + more, size=size, columns=3)
        yield (
            replace(resized, override_defaults=override),
            replace(same_sizes, override_defaults=override),
            same_sizes,
            replace(resized, values=guess.values),
        )


def to_stir(guess: Guess, elements: int, effort: Effort) -> Sequence[Guess]:
    """For outputs that stay the same. Pooling averages noise away, but not patches."""
    rows = replace(guess, batch=guess.batch + large_batch(elements, effort.brief) - 1)
    kinds = [Values.NORMAL, Values.UNIT, Values.SMALL, Values.BINARY]
    kinds = kinds if effort.lossy else [Values.WHOLE, Values.WIDE, *kinds]
    guesses = [replace(rows, values=each, in_patches=True) for each in kinds]
    guesses += [replace(guess, values=each) for each in kinds]
    guesses += _other_values(guess) if not effort.lossy else ()
    return [replace(each, seed=seed) for seed, each in enumerate(guesses, start=len(guesses))]


def large_batch(elements: int, brief: bool = False) -> int:
    return max(1, min(_BRIEF_BATCH if brief else _MAX_BATCH, _BATCH_ELEMENTS // max(elements, 1)))


def _other_values(guess: Guess) -> Sequence[Guess]:
    options = (Values.NATURAL, Values.ONES, Values.ZEROS, Values.SMALL)
    values = (Values.NATURAL, Values.NORMAL, Values.BINARY, Values.ONES, Values.ZEROS)
    other_options = [replace(guess, options=each) for each in options]
    return other_options + [replace(guess, values=each) for each in values]
