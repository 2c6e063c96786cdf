"""Which samples the original accepts. One bad row does not cost the others of its call."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tfgraft.execution.sandbox import Cause, Failure
from tfgraft.model.samples import Place, Sample, Samples, SampleUse
from tfgraft_api import Code, StatusError

Attempt = Callable[[Sample], Failure | None]

_MOST_TRIALS = 512
"""Of single rows. After that, a call that is rejected is dropped uncounted."""
_SHRINKING = 4


@dataclass
class Screening:
    used: set[Place] = field(default_factory=set)
    rejected: dict[Place, str] = field(default_factory=dict)
    shortened: dict[Place, int] = field(default_factory=dict)
    """The requests that needed too much memory, with the rows that are left of them."""
    _trials: int = 0

    def admit(self, sample: Sample, keep: Attempt, trial: Attempt) -> Failure | None:
        """`keep` as much of it as runs. A `trial` leaves no trace. None if any of it ran."""
        failure = keep(sample)
        while (
            failure
            and failure.cause is Cause.TOO_LARGE
            and sample.rows > 1
            and not sample.fixed_batch
        ):
            sample = sample.take(range(max(1, sample.rows // _SHRINKING)))
            if (failure := keep(sample)) is None and not sample.are_rows:
                self.shortened[sample.places[0]] = sample.rows
        if failure is None:
            self.used.update(sample.places)
        elif failure.cause is Cause.REJECTED and len(sample.places) == 1:
            self.rejected[sample.places[0]] = failure.reason
        elif failure.cause is Cause.REJECTED and self._trials < _MOST_TRIALS:
            return None if self._admit_rows(sample, keep, trial) else failure
        return failure

    def _admit_rows(self, sample: Sample, keep: Attempt, trial: Attempt) -> bool:
        self._trials += sample.rows
        accepted = []
        for row, place in enumerate(sample.places):
            if (failure := trial(sample.take([row]))) is None:
                accepted.append(row)
            elif failure.cause is Cause.REJECTED:
                self.rejected[place] = failure.reason
        if 0 < len(accepted) < sample.rows and keep(rest := sample.take(accepted)) is None:
            self.used.update(rest.places)
            return True
        # It takes one row at a time, whatever it declares. A few stand for the others.
        singles = [sample.take([row]) for row in accepted[:_SHRINKING]]
        return None in [self.admit(each, keep, trial) for each in singles]


def use_of(samples: Samples, screenings: Iterable[Screening]) -> SampleUse | None:
    """What any entry accepts counts as used. Raises `StatusError` if all were rejected."""
    if not samples:
        return None
    every = list(screenings)
    used = {place for each in every for place in each.used}
    reasons = {place: why for each in reversed(every) for place, why in each.rejected.items()}
    places = (place for call in samples.calls for place in call.places)
    rejected = [place for place in places if place in reasons and place not in used]
    first = f"{rejected[0].text}: {reasons[rejected[0]].removesuffix('.')}" if rejected else None
    if rejected and not used:
        which = (
            "the samples"
            if samples.given == 1
            else f"all {len(rejected):,} {samples.unit} that were tried"
        )
        raise StatusError(
            Code.INVALID_ARGUMENT,
            f"The original rejects {which}.\n  {first}.\n"
            "  Nothing was written. Give --samples that it answers, with all of its inputs.",
        )
    shortened = {place: rows for each in every for place, rows in each.shortened.items()}
    notes = [
        f"Only the first {rows:,} rows of {place.text} fit in memory."
        for place, rows in shortened.items()
    ]
    return SampleUse(
        samples.given, len(used), len(rejected), samples.unit, first, (*samples.notes, *notes[:1])
    )
