"""Gather comparisons into a `Verification`."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from itertools import starmap

from tfgraft.model.samples import SampleUse
from tfgraft.verification.closeness import Closeness
from tfgraft.verification.comparison import Difference, Tolerance
from tfgraft.verification.result import (
    Measure,
    MetricCheck,
    OutputCheck,
    Status,
    Unchecked,
    Verification,
)

_SAMPLES_ADVICE = (
    "To check with requests of your own, add --samples FILE: a TFRecord, JSON, CSV or .npz file. "
    "The names are: {}."
)
_MORE_SAMPLES_ADVICE = "Further samples, unlike these, may reach the rest. The names are: {}."
_MAX_NAMES = 12


@dataclass
class Findings:
    tolerance: Tolerance
    compared: dict[str, list[Difference]] = field(default_factory=lambda: defaultdict(list))
    closeness: dict[str, Closeness] = field(default_factory=dict)
    """After a lossy pass, the worst that each output did in any one setting."""
    changed: dict[str, dict[Hashable, tuple[float, int]]] = field(default_factory=dict)
    """After a lossy pass, by discrete output and call: the share that differs, of how many."""
    strays: dict[str, None] = field(default_factory=dict)
    """The outputs that a lossy pass moved too far on guesses, where only the samples count."""
    excused: dict[str, str] = field(default_factory=dict)
    """Why a call that differed or failed was not counted. It is always reported."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why something was left out. An output that was compared elsewhere is not reported."""
    dull: set[str] = field(default_factory=set)
    """The outputs that can show a mismatch, but whose agreeing means nothing."""
    problems: dict[str, str] = field(default_factory=dict)
    """The first for each thing that differs."""
    input_names: set[str] = field(default_factory=set)
    """Of the entries that samples could help with."""
    used_inputs: bool = False
    """Whether an output varied with them. Else what agrees may be beside all that matters."""
    metric: MetricCheck | None = None
    dropped_padding: str = ""
    """A phrase for the first positions at which zeros were excused."""

    def add_metric(self, found: MetricCheck) -> None:
        self.metric = max(self.metric or found, found, key=lambda each: each.change)
        if found.change > found.tolerance:
            self.problems.setdefault("the metric", str(found))

    def add_changes(self, name: str, call: Hashable, share: float, size: int) -> None:
        """A call counts once, as it did in its worst setting."""
        by_call = self.changed.setdefault(name, {})
        by_call[call] = max(by_call.get(call, (share, size)), (share, size))

    def judge_changes(self, names: Iterable[str]) -> None:
        for name in filter(self.changed.__contains__, names):
            if (share := self._share_changed(name)) > self.tolerance.discrete:
                count = sum(size for _, size in self.changed[name].values())
                problem = f'"{name}" differs in {100 * share:.3g}% of its {count:,} elements.'
                self.problems.setdefault(name, problem)

    def verification(self, samples: SampleUse | None = None) -> Verification:
        self.judge_changes(self.changed)
        names = [name for name in self.compared if name not in self.dull or name in self.problems]
        outputs = tuple(map(self._output_check, names))
        shown = set(names)
        gaps = {name: reason for name, reason in self.reasons.items() if name not in shown}
        unchecked = tuple(starmap(Unchecked, (gaps | self.excused).items()))
        problems = tuple(self.problems.values())
        is_left_to_metric = self.tolerance.measure is Measure.METRIC
        if problems:
            status, summary = Status.MISMATCH, problems[0]
        elif outputs and is_left_to_metric and self.metric is None:
            status, summary = Status.NOT_VERIFIED, "The outputs for the metric were not compared."
        elif outputs and (self.used_inputs or not unchecked):
            status, summary = Status.VERIFIED, _agreement(outputs, unchecked) + self._remark()
            if self.dropped_padding:
                summary += f" Padded positions are now zeros, as {self.dropped_padding}."
        else:
            status, summary = Status.NOT_VERIFIED, _obstacle(outputs, unchecked)
        names = sorted(self.input_names)
        listed = ", ".join(names[:_MAX_NAMES]) + (", ..." if len(names) > _MAX_NAMES else "")
        wording = _MORE_SAMPLES_ADVICE if samples else _SAMPLES_ADVICE
        advice = wording.format(listed) if names and unchecked and not problems else None
        held_to, measure = self.tolerance, self.tolerance.measure
        allowed = max(held_to.of_element, held_to.of_largest, held_to.overall or 0)
        if is_left_to_metric:
            allowed = self.metric.tolerance if self.metric else 0.0
        found = Verification(
            status, summary, outputs, unchecked, problems, advice, allowed, measure
        )
        return replace(found, metric=self.metric, samples=samples)

    def _remark(self) -> str:
        if self.metric:
            return f" {self.metric}"
        if not self.strays:
            return ""
        first = next(iter(self.strays))
        return f' On guessed inputs, "{first}" exceeds the tolerance that the samples meet.'

    def _share_changed(self, name: str) -> float:
        calls = self.changed[name].values()
        count = sum(size for _, size in calls)
        return sum(round(share * size) for share, size in calls) / max(count, 1)

    def _output_check(self, name: str) -> OutputCheck:
        check = _worst(name, self.compared[name])
        if name in self.changed and check.relative_error is not None:
            share = self._share_changed(name)
            return replace(check, matches=name not in self.problems, relative_error=share)
        if (closeness := self.closeness.get(name)) is None:
            return check
        return replace(
            check,
            matches=name not in self.problems,
            rms_error=closeness.rms_error if math.isfinite(closeness.rms_error) else None,
            cosine=closeness.cosine,
            top1_agreement=closeness.top1_agreement,
        )


def _worst(name: str, differences: list[Difference]) -> OutputCheck:
    absolute = max(difference.absolute for difference in differences)
    relative = max(difference.relative for difference in differences)
    return OutputCheck(
        name,
        all(difference.matches for difference in differences),
        absolute if math.isfinite(absolute) else None,
        relative if math.isfinite(relative) else None,
        len(differences),
    )


def _agreement(outputs: tuple[OutputCheck, ...], unchecked: tuple[Unchecked, ...]) -> str:
    subject = "1 output agrees" if len(outputs) == 1 else f"{len(outputs)} outputs agree"
    rest = f"; {len(unchecked)} could not be checked" if unchecked else ""
    count = sum(output.comparisons for output in outputs)
    return f"{subject} in {count} comparisons{rest}."


def _obstacle(outputs: tuple[OutputCheck, ...], unchecked: tuple[Unchecked, ...]) -> str:
    if not unchecked:
        return "The model has no output to compare. Name some with --outputs."
    first = unchecked[0]
    nothing = "Nothing that depends on an input" if outputs else "Nothing"
    return f"{nothing} could be compared ({first.name}: {first.reason.removesuffix('.')})."
