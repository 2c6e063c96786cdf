"""Find inputs that the original accepts, and on which its outputs are worth comparing."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from numpy.typing import NDArray

from tfgraft.execution.loaders import Arrays, Loader
from tfgraft.execution.sandbox import Cause, Failure
from tfgraft.model.samples import Sample
from tfgraft.runtime.progress import counting
from tfgraft.verification import repertoire
from tfgraft.verification.comparison import EXACT, compare, is_float, is_informative
from tfgraft.verification.edge_cases import (
    broadcast_masks,
    larger_batches,
    padding_cases,
    repetition_cases,
    rows_of,
)
from tfgraft.verification.entry_points import EntryPoint
from tfgraft.verification.guesses import Guess, Guesser, TooLarge, Values
from tfgraft.verification.keys import KeyUses
from tfgraft.verification.lookups import Lookup
from tfgraft.verification.reach import Reach
from tfgraft.verification.repertoire import Effort, large_batch
from tfgraft.verification.screening import Screening
from tfgraft.verification.variations import first_rows, special_cases, variations
from tfgraft.verification.variety import Variety, is_blank

_MAX_ATTEMPTS = 400
_MAX_LOSSES = 2
"""The crashes and timeouts after which guessing gives up on one signature."""
_MAX_OVERSIZED = 3
_MAX_VARIATIONS = 16
"""Of a sample. Each pads a mask, replaces one input, or shortens the sequences."""
_MAX_REPETITIONS = 32
_INPUT_RELATED = (Cause.REJECTED, Cause.TOO_LARGE, Cause.LOST)
_LOADER_RELATED = (Cause.UNINITIALIZED, Cause.UNREACHABLE)
_NUMBER = re.compile(r"\b[1-9]\d{0,3}\b")
_SMALL_OUTPUT = 64
_KEY_TURNS = 3
_MAX_KEY_TURNS = 32
_RANDOM_REASON = "it differs from run to run"
_EMPTY_REASON = "it was empty or not finite for every input that was tried"
_UNVARIED_REASON = "it was the same for every input that was tried"
_BLANK_REASON = "it has one value throughout for the samples"


@dataclass(frozen=True, eq=False)
class Call:
    entry: EntryPoint
    feeds: Arrays
    outputs: tuple[str, ...]
    is_extra: bool = False
    """The user gave samples, and this is a call of our own beside them."""
    sample: Sample | None = None
    """The user's rows or request in it."""


@dataclass
class Found:
    calls: list[Call] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    """Why an output is in no call, or is worth nothing there."""
    shown: set[str] = field(default_factory=set)
    """The outputs on which agreeing means something."""
    moved: set[str] = field(default_factory=set)
    """Those of them that varied with the values of the inputs."""
    samples_could_help: bool = False
    lookups: set[Lookup] = field(default_factory=set)
    """What the calls did with tables."""
    answers: dict[Call, Arrays] = field(default_factory=dict)
    loader: Loader = Loader.SESSION
    """The one that gave these answers."""
    unusable: Loader | None = None
    """One that was tried first, and cannot run the original's entry."""
    other_loader_could_help: bool = False
    screening: Screening = field(default_factory=Screening)


class Search:
    """The search for one entry."""

    def __init__(
        self,
        entry: EntryPoint,
        guesser: Guesser,
        reach: Mapping[str, Reach],
        run: Callable[[Call], Arrays | Failure],
        effort: Effort,
    ) -> None:
        self._entry = entry
        self._guesser = guesser
        self._run = run
        self._effort = effort
        self._found = Found()
        self._variety = Variety(entry.inputs, reach)
        self._is_extra = False
        self._sample: Sample | None = None
        self._attempts = 0
        self._losses = 0
        self._tried: set[object] = set()
        self._oversized: list[int] = []
        """The sizes of the feeds that took too much memory."""
        self._compared: set[str] = set()
        self._mentioned: dict[int, None] = {}
        """The numbers in the errors so far."""

    def run(self) -> Found:
        groups, covered = [tuple(self._entry.outputs)], []
        while groups:
            outputs = groups.pop()
            cover = self._cover_with_samples if self._entry.samples else self._cover
            if (failure := cover(outputs)) is None:
                covered.append(outputs)
            elif len(outputs) > 1 and not self._is_exhausted() and not self._is_final(failure):
                groups += [outputs[len(outputs) // 2 :], outputs[: len(outputs) // 2]]
            else:
                names = outputs or self._entry.targets or ("",)
                self._found.reasons |= dict.fromkeys(names, failure.reason)
                self._found.samples_could_help |= failure.cause in _INPUT_RELATED
                self._found.other_loader_could_help |= failure.cause in _LOADER_RELATED
        if self._entry.samples and self._effort.only_batch is None:
            self._join_samples(covered)
        self._try_warm_ups(covered)
        for outputs in covered if self._effort.only_batch is None else ():
            self._try_edge_cases(outputs)
        self._conclude()
        return self._found

    def _conclude(self) -> None:
        found = self._found
        for output in (key for key in self._entry.outputs if key in self._compared):
            measured = (c for c in found.calls if output in c.outputs and not c.is_extra)
            is_on_samples = self._effort.lossy and self._is_extra
            if not self._variety.has_varied(output):
                found.reasons[output] = _UNVARIED_REASON
            elif is_on_samples and self._is_blank_in(measured, output):
                found.reasons[output] = _BLANK_REASON
            else:
                found.reasons.pop(output, None)
                found.shown.add(output)
        found.moved = set(filter(self._variety.follows_values, found.shown))
        dull = {_EMPTY_REASON, _UNVARIED_REASON, _BLANK_REASON}
        found.samples_could_help |= not dull.isdisjoint(found.reasons.values())

    def _is_blank_in(self, calls: Iterable[Call], output: str) -> bool:
        is_blank_in_all = all(is_blank(self._found.answers[call][output]) for call in calls)
        return is_blank_in_all and self._variety.follows_values(output)

    def _is_exhausted(self) -> bool:
        return self._attempts >= _MAX_ATTEMPTS or self._losses >= _MAX_LOSSES

    def _is_final(self, failure: Failure) -> bool:
        """A server computes all of a signature's outputs, so fewer would not help a sample."""
        is_served = self._entry.is_signature and bool(self._entry.samples)
        return is_served and failure.cause is Cause.REJECTED

    def _cover_with_samples(self, outputs: tuple[str, ...]) -> Failure | None:
        """The first failure, if the original accepts none. The first that it does is explored."""
        is_covered, first_failure = False, None

        def keep(sample: Sample) -> Failure | None:
            nonlocal is_covered
            self._guesser, self._sample = self._guesser.with_sample(sample.feeds), sample
            attempts, failure = self._attempts, self._cover(outputs, explores=not is_covered)
            self._attempts -= self._attempts > attempts  # The limit is for guesses.
            is_covered |= failure is None
            return failure

        def trial(sample: Sample) -> Failure | None:
            feeds = self._guesser.with_sample(sample.feeds).feeds(Guess(batch=sample.rows))
            outcome = self._run(Call(self._entry, feeds, outputs))
            self._take_lookups()
            return outcome if isinstance(outcome, Failure) else None

        for sample in counting(self._entry.samples, "sample"):
            failure = self._found.screening.admit(sample, keep, trial)
            first_failure = first_failure or failure
            if self._is_exhausted() or (failure and failure.cause not in _INPUT_RELATED):
                break
        self._sample = None
        return None if is_covered else first_failure

    def _try_warm_ups(self, covered: Sequence[tuple[str, ...]]) -> None:
        """They join the guesses. To be timed, one stands in where no guess was accepted."""
        entry, effort, found = self._entry, self._effort, self._found
        outputs, is_timed = tuple(entry.outputs), effort.only_batch is not None
        if (entry.samples and not covered) or (is_timed and (covered or effort.only_batch != 1)):
            return
        for sample in entry.warm_ups[: effort.calls(len(entry.warm_ups))]:
            self._attempts = min(self._attempts, _MAX_ATTEMPTS - 1)
            with suppress(TooLarge):
                self._call(self._guesser.with_sample(sample.feeds).feeds(Guess()), outputs)
            if is_timed and found.calls:
                found.reasons.clear()
                return

    def _cover(self, outputs: tuple[str, ...], explores: bool = True) -> Failure | None:
        """Find calls that give all of these outputs at once."""
        self._tried.clear()
        self._oversized.clear()
        first_failure = None
        for guess in repertoire.to_be_accepted(self._guesser, self._effort, self._mentioned):
            outcome = self._attempt(guess, outputs)
            if isinstance(outcome, Call):
                if explores and self._effort.only_batch is None:
                    self._explore(self._improved(guess, outputs), outputs)
                return None
            first_failure = first_failure or outcome
            if outcome and outcome.cause not in _INPUT_RELATED:
                return outcome
        return first_failure or Failure(Cause.REJECTED, "every input that was tried was rejected")

    def _improved(self, guess: Guess, outputs: tuple[str, ...]) -> Guess:
        """A guess that also makes the outputs repeatable and not empty, as far as any does."""
        best = len(self._compared.intersection(outputs))
        for other in repertoire.to_fill_outputs(guess):
            if best == len(outputs):
                break
            if isinstance(self._attempt(other, outputs), Call):
                score = len(self._compared.intersection(outputs))
                guess, best = (other, score) if score > best else (guess, best)
        return guess

    def _explore(self, guess: Guess, outputs: tuple[str, ...]) -> None:
        guesser, effort = self._guesser, self._effort
        for alternatives in repertoire.to_vary(guess, guesser.elements(guess), effort):
            any(_is_usable(self._attempt(other, outputs), outputs) for other in alternatives)
        self._try_longest(guess, outputs)
        self._try_keys(guess, outputs)
        if effort.is_repeat:
            return
        if guess.values in (Values.ONES, Values.ZEROS):  # One input may need that, and not all.
            changes = variations(guesser, guesser.feeds(guess))
            self._try_each(changes, outputs, effort.calls(_MAX_VARIATIONS))
        elif not (guesser.has_samples or self._is_extra):
            changes = special_cases(guesser, guesser.feeds(guess))
            self._try_each(changes, outputs, 1 if effort.brief else _MAX_VARIATIONS)
        if effort.lossy and not self._is_extra:
            self._add_rows(guess, outputs)
        self._stir(guess, outputs)

    def _join_samples(self, groups: Sequence[tuple[str, ...]]) -> None:
        """Vary the samples, and then guess as if there were none. What is rejected is no gap."""
        self._is_extra = True
        for outputs in groups:
            if call := next((c for c in self._found.calls if set(c.outputs) <= set(outputs)), None):
                feeds = first_rows(self._guesser, call.feeds)
                most = self._effort.calls(_MAX_VARIATIONS)
                if not self._try_each(variations(self._guesser, feeds), outputs, most):
                    self._try_each(variations(self._guesser, call.feeds), outputs, most)
        self._guesser = self._guesser.with_sample({})
        on_samples = set(self._compared)
        if not self._effort.brief:
            self._compared.clear()  # So that the guesses must fill the outputs too.
        for outputs in () if self._effort.is_repeat else groups:
            self._cover(outputs)
        self._compared |= on_samples

    def _try_edge_cases(self, outputs: tuple[str, ...]) -> None:
        """From the smallest call of several rows. A run-time test needs them in every trace."""
        guesser, effort = self._guesser, self._effort
        accepted = [call.feeds for call in self._found.calls if set(call.outputs) <= set(outputs)]
        if not accepted or (effort.size_limits is None and (effort.is_repeat or effort.lossy)):
            return
        feeds = min(accepted, key=lambda f: (rows_of(f) < 2, sum(a.size for a in f.values())))
        self._try_each(padding_cases(guesser, feeds), outputs, _MAX_VARIATIONS)
        if effort.size_limits is not None:
            self._try_each(broadcast_masks(guesser, feeds), outputs, effort.calls(_MAX_VARIATIONS))
            self._try_each(
                repetition_cases(guesser, feeds), outputs, effort.calls(_MAX_REPETITIONS)
            )
            self._try_each(
                larger_batches(guesser, feeds, effort.size_limits), outputs, _MAX_VARIATIONS
            )

    def _try_each(
        self, changes: Iterable[Sequence[Arrays]], outputs: tuple[str, ...], most: int
    ) -> bool:
        """Of each change, the first alternative that is accepted. Says whether any was."""
        before = len(self._found.calls)
        for alternatives in islice(changes, most):
            any(_is_usable(self._call(feeds, outputs), outputs) for feeds in alternatives)
        return len(self._found.calls) > before

    def _add_rows(self, guess: Guess, outputs: tuple[str, ...]) -> None:
        """The share of ids that change cannot be told from a handful."""
        batch = large_batch(self._guesser.elements(guess), self._effort.brief)
        for seed in range(self._effort.calls(_MAX_VARIATIONS)):
            answers = self._found.answers.values()
            arrays = ([each[key] for each in answers if key in each] for key in outputs)
            sizes = (sum(a.size for a in all_) for all_ in arrays if all_ and _is_discrete(all_[0]))
            if min(sizes, default=_SMALL_OUTPUT) >= _SMALL_OUTPUT:
                return
            other = replace(guess, values=Values.NORMAL, seed=_MAX_KEY_TURNS + seed)
            alternatives = (replace(other, batch=max(batch, guess.batch)), other)
            any(_is_usable(self._attempt(each, outputs), outputs) for each in alternatives)

    def _stir(self, guess: Guess, outputs: tuple[str, ...]) -> None:
        """Harder inputs, for outputs that have not varied. A slow model needs only one that has."""
        variety = self._variety
        wanted = [key for key in outputs if key in self._compared and variety.follows_values(key)]
        guesses = repertoire.to_stir(guess, self._guesser.elements(guess), self._effort)
        for other in guesses[: self._effort.calls(len(guesses))]:
            if (any if self._effort.brief else all)(map(variety.has_varied, wanted)) or not wanted:
                return
            self._attempt(other, outputs, only_if_news=True)

    def _try_longest(self, guess: Guess, outputs: tuple[str, ...]) -> None:
        """Some models keep the first two rows of their table for padding."""
        longest = self._effort.longest or 0
        for size in (longest, longest - 2, longest // 2, longest // 4):
            if size <= guess.size:
                return
            if not isinstance(self._attempt(replace(guess, size=size), outputs), Failure):
                return

    def _try_keys(self, guess: Guess, outputs: tuple[str, ...]) -> None:
        """Keys for all inputs at once. Then for one alone, where that was not enough."""
        guesser, log = self._guesser, self._guesser.log
        free = [each.key for each in guesser.inputs if each.value is None]
        uses = {key: guesser.hints[key].keys for key in free if guesser.hints[key].keys}
        if not uses:
            return
        is_accepted = self._feed_keys(guess, list(uses.values()), outputs)
        for key in uses if len(uses) > 1 else ():
            missed = log.never_hit((), self._found.lookups) if log else []
            if not is_accepted or uses[key].reaches(missed):
                self._feed_keys(replace(guess, keyed_input=key), [uses[key]], outputs)

    def _feed_keys(self, guess: Guess, uses: Sequence[KeyUses], outputs: tuple[str, ...]) -> bool:
        """Whether the original accepted any of the calls."""
        batch = guess.batch + large_batch(self._guesser.elements(guess)) - 1
        before = len(self._found.calls)
        for turn in range(_MAX_KEY_TURNS):
            # A hit may lead to a further table, so they are counted anew.
            if turn >= _KEY_TURNS * max(each.most_pools(self._guesser.log) for each in uses):
                break
            keyed = replace(guess, key_turn=turn, seed=turn)
            larger = replace(keyed, batch=batch, override_defaults=True)
            if not isinstance(self._attempt(larger, outputs), Call):
                self._attempt(keyed, outputs)
        return len(self._found.calls) > before

    def _is_oversized(self, guess: Guess) -> bool:
        """Whether it is no smaller than one that took too much. An integer may be a size too."""
        may_shrink = any(each.dtype.kind in "iu" for each in self._guesser.inputs)
        if len(self._oversized) < (_MAX_OVERSIZED if may_shrink else 1):
            return False
        return self._guesser.elements(guess) >= min(self._oversized)

    def _attempt(
        self, guess: Guess, outputs: tuple[str, ...], *, only_if_news: bool = False
    ) -> Call | Failure | None:
        """None when there is nothing new to try."""
        if self._is_exhausted() or self._is_oversized(guess):
            return None
        try:
            outcome = self._call(self._guesser.feeds(guess), outputs, only_if_news=only_if_news)
        except TooLarge as error:
            return Failure(Cause.REJECTED, str(error))
        if isinstance(outcome, Failure) and outcome.cause is Cause.TOO_LARGE:
            self._oversized.append(self._guesser.elements(guess))
        return outcome

    def _call(
        self, feeds: Arrays, outputs: tuple[str, ...], *, only_if_news: bool = False
    ) -> Call | Failure | None:
        """With `only_if_news` it is kept for the outputs that it is the first to vary, if any."""
        if self._is_exhausted() or (identity := _identity(feeds)) in self._tried:
            return None
        self._tried.add(identity)
        self._attempts += 1
        call = Call(self._entry, feeds, outputs, self._is_extra, self._sample)
        results = self._run(call)
        lookups = self._take_lookups()
        if isinstance(results, Failure):
            self._losses += results.cause is Cause.LOST
            self._mentioned |= dict.fromkeys(map(int, _NUMBER.findall(results.reason)))
            return results
        if self._effort.only_batch is None:
            call = self._without_random_outputs(call, results)
            self._take_lookups()
            if only_if_news:
                news = self._variety.newly_varied(feeds, results)
                call = replace(call, outputs=tuple(key for key in call.outputs if key in news))
            self._variety.add(feeds, {key: results[key] for key in call.outputs})
        if call.outputs or not outputs:
            self._found.calls.append(call)
            self._found.answers[call] = results
            self._found.lookups |= lookups
        return call

    def _take_lookups(self) -> set[Lookup]:
        return self._guesser.log.take() if self._guesser.log else set()

    def _without_random_outputs(self, call: Call, results: Arrays) -> Call:
        """Also notes which of the others are worth comparing."""
        outputs, random = call.outputs, self._random_outputs(call, results)
        was_random = [key for key in outputs if self._found.reasons.get(key) == _RANDOM_REASON]
        random.update(key for key in was_random if _is_wiped_out(results[key], call.feeds))
        for output in outputs:
            if output not in random and is_informative(results[output]):
                self._compared.add(output)
            elif self._found.reasons.get(output) != _RANDOM_REASON:
                self._found.reasons[output] = _RANDOM_REASON if output in random else _EMPTY_REASON
        return replace(call, outputs=tuple(output for output in outputs if output not in random))

    def _random_outputs(self, call: Call, results: Arrays) -> set[str]:
        """A few elements may well agree by chance, so they are drawn more often."""
        random: set[str] = set()
        is_small = any(array.size < _SMALL_OUTPUT for array in results.values())
        for _ in range((16 if is_small else 2) if self._entry.is_random else 0):
            if len(random) == len(results) or isinstance(again := self._run(call), Failure):
                break
            random |= {
                key for key in results if not compare(results[key], again[key], EXACT).matches
            }
        return random


def _is_usable(outcome: Call | Failure | None, outputs: tuple[str, ...]) -> bool:
    """One that was tried before counts too. One whose outputs are all random does not."""
    is_all_random = isinstance(outcome, Call) and outputs and not outcome.outputs
    return not (isinstance(outcome, Failure) or is_all_random)


def _is_discrete(array: NDArray[Any]) -> bool:
    return not is_float(array.dtype)


def _is_wiped_out(result: NDArray[Any], feeds: Arrays) -> bool:
    """Noise times zero is repeatable, and shows nothing. A lone integer agrees by chance."""
    is_fed_zeros = not any(feed.dtype.kind == "O" or feed.any() for feed in feeds.values())
    return is_fed_zeros or is_blank(result) or (result.size == 1 and _is_discrete(result))


def _identity(feeds: Arrays) -> object:
    return tuple(
        (key, array.shape, hash(tuple(array.flat) if array.dtype.kind == "O" else array.tobytes()))
        for key, array in feeds.items()
    )
