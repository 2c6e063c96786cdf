"""What a benchmark measured."""

from __future__ import annotations

from dataclasses import dataclass

from tfgraft.execution.figures import Mix, Timing
from tfgraft.model.formatting import PlainData
from tfgraft.model.samples import SampleUse


@dataclass(frozen=True)
class Benchmark(PlainData):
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
    """If several requests were timed. `latency` is then that of the mean call."""
    samples: SampleUse | None = None
