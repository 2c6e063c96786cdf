"""What verification found. `dataclasses.asdict` turns it into JSON."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum

from tfgraft.model.formatting import PlainData
from tfgraft.model.samples import SampleUse

_TIE_BREAK = 1e-9
"""A metric such as recall often stays the same, while the outputs move."""


class Status(StrEnum):
    VERIFIED = "verified"
    MISMATCH = "mismatch"
    NOT_VERIFIED = "not verified"


class Measure(StrEnum):
    LARGEST = "largest error"
    RMS = "relative RMS error"
    METRIC = "change in the metric"
    COSINE = "cosine distance"
    TOP1 = "share of rows with another top-1"

    def of(self, rms: float | None, cosine: float | None, top1: float | None) -> float | None:
        """The loss in this measure, from an output's figures. RMS serves where it has no other."""
        agreement = {Measure.COSINE: cosine, Measure.TOP1: top1}.get(self)
        return rms if agreement is None else round(1 - agreement, 12)


@dataclass(frozen=True)
class OutputCheck:
    """The worst that one output did, over every call, loader and runtime."""

    name: str
    matches: bool
    absolute_error: float | None
    """None where a distance has no meaning: strings, another shape, NaN against a number."""
    relative_error: float | None
    """As a share of the output's largest magnitude; if it is discrete, of its elements."""
    comparisons: int
    rms_error: float | None = None
    """The errors' root mean square over the original's. This and the rest are for lossy floats."""
    cosine: float | None = None
    top1_agreement: float | None = None
    """The share of rows, along the last axis, whose largest element stays in its place."""

    def loss(self, measure: Measure) -> float:
        """The figure that the tolerance limits. Infinite where a distance has no meaning."""
        if self.relative_error is None:
            return math.inf
        overall = measure.of(self.rms_error, self.cosine, self.top1_agreement)
        return self.relative_error if overall is None or measure is Measure.LARGEST else overall


@dataclass(frozen=True)
class MetricCheck:
    """What the user's `metric` gave, in the setting where it moved the most."""

    original: float
    """For the original's outputs against themselves."""
    result: float | None
    """None if it was not finite."""
    tolerance: float

    @property
    def change(self) -> float:
        return math.inf if self.result is None else abs(self.result - self.original)

    def __str__(self) -> str:
        result = "no finite number" if self.result is None else f"{self.result:.6g}"
        return f"The metric went from {self.original:.6g} to {result}."


@dataclass(frozen=True)
class Unchecked:
    name: str
    reason: str


@dataclass(frozen=True)
class Verification(PlainData):
    """The verdict on two models."""

    status: Status
    """Equal to "verified", "mismatch" or "not verified"."""
    summary: str
    """One line for people: what was compared, what differs, or why nothing could be compared."""
    outputs: tuple[OutputCheck, ...] = ()
    """For each, its `name`, whether it `matches`, and its worst `absolute_error` and
    `relative_error`. After a lossy pass, also its `rms_error`, `cosine` and `top1_agreement`."""
    unchecked: tuple[Unchecked, ...] = ()
    """What could not be compared, each with a `name` and a `reason`."""
    problems: tuple[str, ...] = ()
    """Each way in which the models differ. Empty unless the status is a mismatch."""
    advice: str | None = None
    """How to supply samples, when they could help."""
    tolerance: float = 0.0
    """The relative error that was allowed."""
    measure: Measure = Measure.LARGEST
    """What `tolerance` applies to, for floats."""
    references: tuple[str, ...] = ()
    """Vendors' ops that ran as their references. Their kernels were not checked."""
    earlier: Verification | None = None
    """Of the graph before a lossy pass, or before a plugin whose ops cannot be run here."""
    metric: MetricCheck | None = None
    """What the user's `metric` gave for the `original` and for the `result`."""

    @property
    def loss(self) -> float:
        """The metric's or the worst output's. Infinite for a mismatch that neither shows."""
        if self.measure is Measure.METRIC and self.metric:
            rms = max((each.loss(Measure.RMS) for each in self.outputs), default=0.0)
            return self.metric.change + _TIE_BREAK * min(rms, 1)
        if self.status is Status.MISMATCH and all(each.matches for each in self.outputs):
            return math.inf
        return max((each.loss(self.measure) for each in self.outputs), default=0.0)

    samples: SampleUse | None = None
    """How many of the user's rows and requests were used, and how many the original rejects."""
