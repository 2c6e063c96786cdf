"""Decide whether what the optimized model did in one run is a fault."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from tfgraft.execution.loaders import Arrays, Loader
from tfgraft.execution.sandbox import Cause, Failure
from tfgraft.model.options import Options
from tfgraft.verification.closeness import Closeness
from tfgraft.verification.comparison import (
    EXACT,
    ROUNDING,
    Difference,
    Tolerance,
    compare,
    is_float,
    is_informative,
)
from tfgraft.verification.entry_points import EntryPoint
from tfgraft.verification.findings import Findings
from tfgraft.verification.jitter import Jitter
from tfgraft.verification.metric import check_metric, measured_entry, speaks_for
from tfgraft.verification.padding import with_padding
from tfgraft.verification.reference import Outcomes, Reference
from tfgraft.verification.result import Measure
from tfgraft.verification.search import Call
from tfgraft_api import Lossy

_NOISE_MARGIN = 4
"""A difference may be this many times what noise in the original's last bits causes."""
_MEANINGFUL_NOISE = 1e-3
"""An output that the noise moves by more proves nothing, so it is listed as unchecked."""
_RANDOM_RERUNS = 8
_NO_HIT_REASON = "no input that was tried hit one of its keys"
_UNSTABLE_REASON = "the original itself gives other values from run to run, or when re-rounded"
_EXCUSED_REASON = f"it differed for an input on which {_UNSTABLE_REASON}"


def tolerance_for(options: Options, lossy: Lossy | None) -> Tolerance:
    if options.metric:  # The user's tolerance is the metric's, and it alone judges a loss.
        exact = EXACT if options.exact else ROUNDING
        return Tolerance(overall=math.inf, measure=Measure.METRIC, discrete=1.0) if lossy else exact
    if lossy:
        allowed = lossy.tolerance if options.tolerance is None else options.tolerance
        if (measure := Measure[lossy.measure.upper()]) is Measure.LARGEST:
            return Tolerance(of_largest=allowed, discrete=allowed)
        return Tolerance(overall=allowed, measure=measure, discrete=allowed)
    if options.tolerance is not None:
        return Tolerance(of_largest=options.tolerance)
    return EXACT if options.exact else ROUNDING


@dataclass(frozen=True)
class Judge:
    """For one sequence of calls, through one loader, with Grappler on or off."""

    reference: Reference
    entries: Sequence[EntryPoint]
    loader: Loader
    source: Loader
    """The loader that runs the original. It is the same, where that can."""
    may_fail: bool
    """Whether the result need not run, since the original does not in this loader."""
    findings: Findings
    prefix: str
    grappler: bool = False

    def note_gaps(self) -> None:
        """Say what no call was found for."""
        for entry in self.entries:
            found = self.reference.found(entry)
            for key, reason in found.reasons.items():
                self.findings.reasons.setdefault(self.prefix + entry.label(key), reason)
            dull = entry.outputs.keys() - found.shown
            self.findings.dull |= {self.prefix + entry.label(key) for key in dull}
            if found.samples_could_help:
                self.findings.input_names |= {i.key for i in entry.inputs if not i.pinned}
        for site in self.reference.tables_never_hit(self.entries):
            self.findings.reasons[f'{self.prefix}the table that "{site.node}" reads'] = (
                _NO_HIT_REASON
            )
            self.findings.input_names |= {
                each.key for entry in self.entries for each in entry.inputs if not each.pinned
            }

    def judge(self, outcomes: Mapping[int, Arrays | Failure], lost_steps: Sequence[str]) -> None:
        """`outcomes` has the calls that were made, by their positions."""
        calls = self.reference.calls(self.entries)
        expected = self.reference.expected(self.entries, self.source)
        closeness: dict[str, Closeness] = defaultdict(Closeness)
        for position, got in outcomes.items():
            call, want = calls[position], expected[position]
            if isinstance(got, Failure) and not isinstance(want, Failure):
                want = self._in_this_loader(call, position) or want
            if isinstance(want, Failure):
                self._leave_out(call, want.reason)
                continue
            if isinstance(got, Failure):
                self._judge_failure(call, position, got, lost_steps)
                continue
            if self.reference.options.drop_padding:
                call, got = self._with_padding(call, want, got)
            if self.reference.lossy and call.is_extra:
                self._note_strays(call, want, got)
            else:
                for key in call.outputs:
                    self._judge_output(call, position, key, want[key], got[key], lost_steps)
                    if self.reference.lossy and _are_like_floats(want[key], got[key]):
                        closeness[self.prefix + call.entry.label(key)].add(want[key], got[key])
        for label, found in closeness.items():
            self._judge_closeness(label, found)
        self._judge_metric(calls, expected, outcomes)
        unfinished = {call.entry for at, call in enumerate(calls) if at not in outcomes}
        finished = (call for call in calls if call.entry not in unfinished)
        self.findings.judge_changes(label for call in finished for label in self._labels(call))

    def _judge_metric(
        self, calls: Sequence[Call], expected: Outcomes, outcomes: Mapping[int, Arrays | Failure]
    ) -> None:
        options, findings = self.reference.options, self.findings
        if not options.metric or not (measured := measured_entry(self.reference.entries, options)):
            return
        for entry in self.entries if self.reference.lossy else ():
            if not speaks_for(measured, entry):
                labels = (self.prefix + entry.label(key) for key in entry.outputs)
                findings.excused |= dict.fromkeys(labels, "the metric does not measure its loss")
        own = {
            call: at
            for at, call in enumerate(calls)
            if call.entry is measured and not call.is_extra
        }
        answers = {
            call: (want, got)
            for call, at in own.items()
            if isinstance(want := expected[at], dict) and isinstance(got := outcomes.get(at), dict)
        }
        if answers and outcomes.keys() >= set(own.values()) and not findings.problems:
            findings.add_metric(check_metric(answers, options))

    def _with_padding(self, call: Call, want: Arrays, got: Arrays) -> tuple[Call, Arrays]:
        """An output that is all padding shows nothing, and is left out of the call."""
        shown = {}
        for key in call.outputs:
            filled, example = with_padding(want[key], got[key], call.feeds)
            if filled is None:
                label = self.prefix + call.entry.label(key)
                self.findings.reasons.setdefault(label, "all its positions were padding")
            else:
                shown[key] = filled
                self.findings.dropped_padding = self.findings.dropped_padding or example
        return replace(call, outputs=tuple(shown)), shown

    def _note_strays(self, call: Call, want: Arrays, got: Arrays) -> None:
        """A loss is measured on the samples alone: our guesses may be like no real request."""
        tolerance = self.findings.tolerance
        for key in call.outputs:
            closeness = Closeness()
            if tolerance.overall is not None and _are_like_floats(want[key], got[key]):
                closeness.add(want[key], got[key])
            is_close = closeness.loss(tolerance.measure) <= (tolerance.overall or 0)
            if not (is_close and compare(want[key], got[key], tolerance).matches):
                self.findings.strays[self.prefix + call.entry.label(key)] = None

    def _judge_closeness(self, label: str, found: Closeness) -> None:
        allowed, measure = self.findings.tolerance.overall, self.findings.tolerance.measure
        both = self.findings.closeness.get(label, found), found
        self.findings.closeness[label] = max(both, key=lambda it: (it.loss(measure), it.rms_error))
        if allowed is not None and not found.loss(measure) <= allowed:
            problem = f'"{label}" has a {found.measured_by(measure)} of {found.loss(measure):.2g}'
            self.findings.problems.setdefault(label, f"{problem} ({self._setting}).")

    def _in_this_loader(self, call: Call, position: int) -> Arrays | Failure | None:
        """What the original gives, if the answers at hand may come from its other loader."""
        if self.reference.found(call.entry).loader is self.source:
            return None
        return self.reference.outcomes(self.entries, self.source)[position]

    @property
    def _setting(self) -> str:
        runtime = "on the default runtime" if self.grappler else "with Grappler off"
        return f"{runtime}, in {self.loader}"

    def _labels(self, call: Call) -> list[str]:
        return [self.prefix + call.entry.label(key) for key in call.outputs or call.entry.targets]

    def _leave_out(self, call: Call, reason: str) -> None:
        for label in self._labels(call):
            self.findings.reasons.setdefault(label, reason)

    def _judge_failure(
        self, call: Call, position: int, failure: Failure, lost_steps: Sequence[str]
    ) -> None:
        is_new_op = failure.op is not None and failure.op not in self.reference.graph.ops
        is_foreign = failure.cause is Cause.NO_KERNEL and not self.reference.target.is_cpu
        if is_new_op:  # Other calls may pass it by, in another branch.
            reason = f"in the optimized model, {failure.reason}"
            self.findings.excused |= dict.fromkeys(self._labels(call), reason)
        elif is_foreign or self.may_fail:
            self._leave_out(call, f"in the optimized model, {failure.reason}")
        elif failure.cause is Cause.UNINITIALIZED and lost_steps:
            self._leave_out(call, f"nothing gives its state a value; add --keep {lost_steps[0]}")
        elif not (self.grappler and self._with_grappler(position) is None):
            what = self.prefix + (call.entry.name or ", ".join(call.entry.targets) or "graph")
            problem = f"The optimized {what} fails where the original runs ({self._setting})"
            self.findings.problems.setdefault(what, f"{problem}: {failure.reason}")

    def _judge_output(
        self,
        call: Call,
        position: int,
        key: str,
        want: NDArray[Any],
        got: NDArray[Any],
        lost_steps: Sequence[str],
    ) -> None:
        label = self.prefix + call.entry.label(key)
        difference = self._compare(call, position, key, want, got)
        if not difference.matches and want.dtype == got.dtype:
            noises = self._noise(position, key, want)
            if noise := next((each for each in noises if _explains(each, difference)), None):
                if noise.relative > _MEANINGFUL_NOISE:
                    self.findings.excused[label] = _EXCUSED_REASON
                    return
                difference = replace(difference, matches=True)
        if self.reference.lossy and not is_float(want.dtype) and math.isfinite(difference.relative):
            # One row of one call is no share, so it is taken over all of them.
            self.findings.add_changes(label, call, difference.share, want.size)
            difference = replace(difference, matches=True)
        if not difference.matches:
            problem = f'"{label}" {difference.description} ({self._setting}).'
            if lost_steps and any("Mutable" in op for op in call.entry.ops):
                problem += f" If {lost_steps[0]} fills a table, add --keep {lost_steps[0]}."
            self.findings.problems.setdefault(label, problem)
        if is_informative(want) or not difference.matches:
            self.findings.compared[label].append(difference)
            is_fed = any(not each.optional for each in call.entry.inputs)
            self.findings.used_inputs |= is_fed and key in self.reference.found(call.entry).moved

    def _compare(
        self, call: Call, position: int, key: str, want: NDArray[Any], got: NDArray[Any]
    ) -> Difference:
        """Grappler changes the original's answers too, so either of them is right."""
        tolerance = self.findings.tolerance
        if self.grappler and tolerance == EXACT:
            tolerance = ROUNDING  # The runtime's own fusions re-round as they please.
        difference = compare(want, got, tolerance)
        if not difference.matches and isinstance(own := self._in_this_loader(call, position), dict):
            difference = compare(own[key], got, tolerance)
        if self.grappler and not difference.matches and (other := self._with_grappler(position)):
            candidates = (difference, compare(other[key], got, tolerance))
            return min(candidates, key=lambda each: (not each.matches, each.relative))
        return difference

    def _with_grappler(self, position: int) -> Arrays | None:
        outcome = self.reference.outcomes(self.entries, self.source, grappler=True)[position]
        return None if isinstance(outcome, Failure) else outcome

    def _noise(self, position: int, key: str, want: NDArray[Any]) -> Iterator[Difference]:
        """How far the original's own output moves, for no fault of anybody's."""
        is_random = self.reference.may_be_random
        reruns: list[tuple[Jitter | None, int]]
        reruns = [(jitter, 0) for jitter in self._jitters(is_float(want.dtype))]
        reruns += [(None, n + 1) for n in range(_RANDOM_RERUNS if is_random else not reruns)]
        for jitter, attempt in reruns:
            outcomes = self.reference.outcomes(
                self.entries, self.source, jitter=jitter, attempt=attempt
            )
            if not isinstance(outcome := outcomes[position], Failure):
                tolerance = self.findings.tolerance
                yield compare(
                    want, outcome[key], tolerance if tolerance.overall is None else ROUNDING
                )

    def _jitters(self, for_floats: bool) -> list[Jitter]:
        """A tolerance that was asked for is final, for the outputs that it speaks of."""
        options, lossy = self.reference.options, self.reference.lossy
        if lossy or (for_floats and options.tolerance is not None and not options.metric):
            return []
        if options.exact and not self.grappler:
            return []
        return [Jitter(factor, in_arithmetic=options.fast_math) for factor in (1, -1, 4, -4)]


def _explains(noise: Difference, difference: Difference) -> bool:
    """A tie in one row excuses a large error there, and none in the other rows."""
    is_as_wide = difference.share <= _NOISE_MARGIN * noise.share
    is_as_large = noise.relative > 0 and difference.relative <= _NOISE_MARGIN * noise.relative
    return is_as_large and (is_as_wide or noise.relative <= _MEANINGFUL_NOISE)


def _are_like_floats(want: NDArray[Any], got: NDArray[Any]) -> bool:
    return is_float(want.dtype) and (want.dtype, want.shape) == (got.dtype, got.shape)
