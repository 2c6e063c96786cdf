"""What tuning found, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Decision:
    """About one node, or about the region that ends in it."""

    node: str
    rule: str
    label: str | None = None
    """The alternative that was kept, or None if the node stays as it is."""
    gain: float = 1.0
    """How many times as fast as the node that alternative was."""
    times: dict[str, float] = field(default_factory=dict)
    """Median seconds, of "as it is" and of each alternative. Empty if they were not timed."""
    obstacle: str | None = None
    """Why they were not timed."""


@dataclass(frozen=True)
class TimedModel:
    """One version of the whole model."""

    name: str
    seconds: float
    gain: float
    """Over the untuned one."""
    start_up_seconds: float
    """Loading and the first call, which includes any compiling."""


@dataclass(frozen=True)
class FinalComparison:
    """How tuning ended."""

    signature: str | None
    inputs: dict[str, list[int]]
    threads: int
    kept: str
    finishers: list[TimedModel]
    """The untuned model comes first. Empty if no whole model was timed."""
    obstacles: list[str]
    """Why the whole model, or a version of it, was not timed."""
    compiled_regions: int
    """How many more functions XLA compiles in the version that was kept."""
