"""What a benchmark measured."""

from __future__ import annotations

from dataclasses import dataclass

from tfgraft.execution.figures import Mix, Timing
from tfgraft.model.formatting import PlainData
from tfgraft.model.samples import SampleUse


@dataclass(frozen=True)
class Benchmark(PlainData):
    """The timings of two models, A and B, whose sizes are `a_bytes` and `b_bytes`.

    `latency` and `start_up` each have `a_seconds`, `b_seconds` and their ratio, `speedup`, as a
    `median` between the quartiles `low` and `high`. It also names the `signature`, `threads`,
    `samples`, `clock` and `loader` that were used.
    """

    latency: Timing
    start_up: Timing
    a_bytes: int
    b_bytes: int
    signature: str | None
    inputs: dict[str, list[int]]
    """The shape that each was fed with."""
    threads: int
    clock: str
    loader: str
    mix: Mix | None = None
    """If several requests were timed, their `a_median`, `a_p95`, `b_median` and `b_p95`.
    `latency` is then that of the mean call."""
    samples: SampleUse | None = None
