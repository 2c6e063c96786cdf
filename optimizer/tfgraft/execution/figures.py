"""What timing found. `dataclasses.asdict` turns it into JSON."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_NOISE = 1.03
"""Two loaded copies of one model differ by about this much, however long they are timed."""
_NOISE_OF_FEW_ROUNDS = 1.15
"""With fewer than `_ENOUGH_ROUNDS`, the winner must take every round, and by this much."""
_ENOUGH_ROUNDS = 5
_NOISE_SECONDS = 20e-6
"""It takes about this long to wake a thread."""
_STANDARD_DEVIATIONS = 2
_PRECISION = 0.015
_CHANGE_THAT_MATTERS = 0.06
"""If the rounds leave room for such a change, the timing is too noisy to rule it out."""


@dataclass(frozen=True)
class Spread:
    """The median of some figures, and the quartiles between which half of them lie."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, figures: Sequence[float]) -> Spread:
        return cls(*np.quantile(figures, [0.5, 0.25, 0.75]).tolist())


@dataclass(frozen=True)
class Mix:
    """How the seconds of two models, A and B, are spread over several requests."""

    calls: int
    a_median: float
    a_p95: float
    b_median: float
    b_p95: float

    @classmethod
    def of(cls, *turns: Sequence[Sequence[float]]) -> Mix:
        """Each has the seconds of every request in every round. A request counts as its median."""
        a, b = (np.quantile(np.median(each, axis=0), [0.5, 0.95]).tolist() for each in turns)
        return cls(len(turns[0][0]), *a, *b)


@dataclass(frozen=True)
class Timing:
    """Two models, A and B, that took turns."""

    a_seconds: Spread
    b_seconds: Spread
    speedup: Spread
    """A's time over B's, round by round, which cancels slow changes in the machine's load."""
    rounds: int
    wins: int
    """The rounds in which B was faster."""

    @classmethod
    def of(cls, a: Sequence[float], b: Sequence[float]) -> Timing:
        ratios = [first / max(second, math.ulp(1.0)) for first, second in zip(a, b, strict=True)]
        wins = sum(ratio > 1 for ratio in ratios)
        return cls(Spread.of(a), Spread.of(b), Spread.of(ratios), len(ratios), wins)

    @property
    def is_faster(self) -> bool:
        """Whether B won more rounds than chance explains, and by more than noise."""
        return self._is_no_chance(self.wins) and self._is_beyond_noise

    @property
    def is_slower(self) -> bool:
        return self._is_no_chance(self.rounds - self.wins) and self._is_beyond_noise

    def _is_no_chance(self, wins: int) -> bool:
        """A sign test, in its normal approximation. Winning every round is always enough."""
        lead = (2 * wins - self.rounds - 1) / math.sqrt(self.rounds)
        return wins == self.rounds or lead >= _STANDARD_DEVIATIONS

    @property
    def _is_beyond_noise(self) -> bool:
        noise = _NOISE if self.rounds >= _ENOUGH_ROUNDS else _NOISE_OF_FEW_ROUNDS
        gap = abs(self.a_seconds.median - self.b_seconds.median)
        return gap > _NOISE_SECONDS and not 1 / noise <= self.speedup.median <= noise

    @property
    def margin(self) -> float:
        """How far the median speed-up may be from the true one, at 95%."""
        return 1.57 * (self.speedup.high - self.speedup.low) / math.sqrt(self.rounds)

    @property
    def is_noisy(self) -> bool:
        """Whether neither won, though the rounds leave room for a change that would matter."""
        most = abs(self.speedup.median - 1) + self.margin
        is_open = most > _CHANGE_THAT_MATTERS and most * self.a_seconds.median > _NOISE_SECONDS
        return is_open and not (self.is_faster or self.is_slower)

    @property
    def is_clear(self) -> bool:
        """Whether more rounds would hardly move the speed-up."""
        median = self.speedup.median
        enough = max(_PRECISION * median, 0.05 * abs(median - 1))
        is_decided = self.is_faster or self.is_slower or not self._is_beyond_noise
        return self.rounds >= _ENOUGH_ROUNDS and self.margin <= enough and is_decided
