"""Timing the variants of one structure against each other, within a budget."""

from __future__ import annotations

import statistics
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

from tfgraft.driver.tuning.variants import Variant
from tfgraft.execution.figures import Timing
from tfgraft.execution.sandbox import Cause
from tfgraft.execution.timing import Budget, RunError, time_in_turn
from tfgraft.model.formatting import headline
from tfgraft.runtime.shortages import WorkerKilledError

AS_IT_IS = "as it is"
_ROUNDS = Budget(0.4, fewest_rounds=7, most_rounds=35, ends_when_clear=True)
_SHARE_OF_ONE = 1 / 25
"""Of the time that is left, where that is more. So the costliest are timed best."""
_GAIN_WORTH_BYTES = 1.05
"""What an alternative that makes the model larger, or slower to load, has to reach."""
_FEW_BYTES = 64 << 10
_MOST_GROWTH = 0.5
"""As a share of the model's weights."""
_SMALL_GROWTH = 8 << 20
"""What the weights may grow by in any case. It goes to what saves the most time per byte."""
_MOST_EMBEDDED = 512 << 20
"""A graph holds 2 GiB at most, and loading copies it several times."""


@dataclass(eq=False)
class Microbenchmark:
    """One structure at one set of sizes, however many nodes have it."""

    variants: dict[str, Variant]
    """By label, the model's own first. Empty once the benchmark is over."""
    clutter_bytes: int
    count: int = 0
    is_copied: bool = False
    """Whether functions that the workload does not run share the weights."""
    cost: int = 0
    """An estimate for all the nodes together."""
    rivals: set[Microbenchmark] = field(default_factory=set)
    """Those that other rules have asked for at the same nodes."""
    times: dict[str, float] = field(default_factory=dict)
    winner: str | None = None
    gain: float = 1.0
    added_bytes: int = 0
    embedded_bytes: int = 0
    obstacle: str | None = None

    @property
    def is_over(self) -> bool:
        return not self.variants

    @property
    def is_best(self) -> bool:
        return self.winner is not None and all(rival.gain <= self.gain for rival in self.rivals)

    @property
    def is_costly(self) -> bool:
        return self.added_bytes + self.embedded_bytes > _FEW_BYTES


def limit_growth(benchmarks: Iterable[Microbenchmark], weight_bytes: int) -> None:
    """Keep the winners that save the most time for their bytes, as long as there is room."""

    def seconds_per_byte(benchmark: Microbenchmark) -> float:
        saved = benchmark.times[AS_IT_IS] * (1 - 1 / benchmark.gain)
        return saved / (benchmark.added_bytes + benchmark.embedded_bytes)

    room, room_in_graph = max(weight_bytes * _MOST_GROWTH, _SMALL_GROWTH), _MOST_EMBEDDED
    costly = (benchmark for benchmark in benchmarks if benchmark.is_costly)
    for benchmark in sorted(costly, key=seconds_per_byte, reverse=True):
        embedded = benchmark.count * benchmark.embedded_bytes
        added = benchmark.count * benchmark.added_bytes + embedded * benchmark.is_copied
        if added > room or embedded > room_in_graph:
            benchmark.winner, benchmark.gain, benchmark.obstacle = (
                None,
                1.0,
                "the model would grow too large",
            )
        elif benchmark.is_best:
            room, room_in_graph = room - added, room_in_graph - embedded


def distinct(labels: list[str], variants: list[Variant]) -> dict[str, Variant]:
    """Without the alternatives that would be written just as the model is."""
    own, *others = variants
    pairs = zip(labels, others, strict=True)
    return {AS_IT_IS: own} | {label: each for label, each in pairs if each.key != own.key}


def key_of(variants: dict[str, Variant]) -> Hashable:
    return tuple((label, variant.key) for label, variant in variants.items())


class Timer:
    """Runs benchmarks until its seconds are spent."""

    def __init__(self, seconds: float, threads: int) -> None:
        self.seconds_left = seconds
        self._threads = threads

    def run(self, benchmark: Microbenchmark, reserve: float = 0.0) -> None:
        """`reserve` is the time that must be left for later benchmarks."""
        variants, benchmark.variants = benchmark.variants, {}
        if self.seconds_left <= reserve:
            benchmark.obstacle = "the time budget was spent"
            return
        started, share = time.monotonic(), (self.seconds_left - reserve) * _SHARE_OF_ONE
        budget = replace(_ROUNDS, seconds=max(_ROUNDS.seconds, share))
        try:
            workloads = [variant.workload for variant in variants.values()]
            # A part without weights finds all that it needs in the caches, as in the model.
            has_weights = any(each.constant_bytes > _FEW_BYTES for each in variants.values())
            clutter = benchmark.clutter_bytes if has_weights else 0
            times = time_in_turn(workloads, budget, threads=self._threads, clutter_bytes=clutter)
        except RunError as error:
            benchmark.obstacle = "it, or an alternative, fails on made-up inputs"
            if error.failure.cause is Cause.LOST:
                benchmark.obstacle = f"in its trial, {error.failure.reason}"
        except WorkerKilledError as error:
            benchmark.obstacle = headline(error.message)
        else:
            _judge(benchmark, variants, dict(zip(variants, times, strict=True)))
        self.seconds_left -= time.monotonic() - started


def _judge(
    benchmark: Microbenchmark, variants: dict[str, Variant], times: dict[str, list[float]]
) -> None:
    benchmark.times = {label: statistics.median(each) for label, each in times.items()}
    for label, variant in variants.items():
        timing = Timing.of(times[AS_IT_IS], times[label])
        added = max(variant.constant_bytes - variants[AS_IT_IS].constant_bytes, 0)
        is_costly = added + variant.embedded_bytes > _FEW_BYTES
        gain = timing.speedup.median
        if timing.is_faster and gain > max(benchmark.gain, _GAIN_WORTH_BYTES if is_costly else 1):
            benchmark.winner, benchmark.gain = label, gain
            benchmark.added_bytes, benchmark.embedded_bytes = added, variant.embedded_bytes
