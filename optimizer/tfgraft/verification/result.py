"""What verification found. `dataclasses.asdict` turns it into JSON."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from tfgraft.model.formatting import PlainData


class Status(StrEnum):
    VERIFIED = "verified"
    MISMATCH = "mismatch"
    NOT_VERIFIED = "not verified"


class Measure(StrEnum):
    LARGEST = "largest error"
    RMS = "relative RMS error"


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


@dataclass(frozen=True)
class Unchecked:
    name: str
    reason: str


@dataclass(frozen=True)
class Verification(PlainData):
    status: Status
    summary: str
    """One line for people: what was compared, what differs, or why nothing could be compared."""
    outputs: tuple[OutputCheck, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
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
