"""Run an optimized model beside its original."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from tfgraft.execution.loaders import Loader, Request
from tfgraft.execution.sandbox import LoadSpec, Sandbox, unload
from tfgraft.execution.workload import Workload
from tfgraft.model.model import Format, StoredModel
from tfgraft.model.options import Options
from tfgraft.runtime.shortages import WorkerKilledError
from tfgraft.runtime.worker import Worker, warm_up, warm_up_other_setting
from tfgraft.transforms.compressing import compression_accuracy
from tfgraft.verification.binding import Missing
from tfgraft.verification.budget import calls_worth_making
from tfgraft.verification.candidate import Candidate
from tfgraft.verification.entry_points import EntryPoint
from tfgraft.verification.findings import Findings
from tfgraft.verification.judging import Judge, tolerance_for
from tfgraft.verification.other_setting import mismatch_in_other_setting
from tfgraft.verification.reference import Reference, main_reference, references
from tfgraft.verification.result import Verification
from tfgraft.verification.screening import use_of
from tfgraft.verification.sides import watch_sides
from tfgraft.verification.traffic import with_samples_read
from tfgraft.verification.workloads import workloads_for
from tfgraft_api import Lossy


def verify(
    original: StoredModel,
    optimized: StoredModel,
    options: Options,
    libraries: Sequence[Path] = (),
    lossy: Lossy | None = None,
) -> Verification:
    """`libraries` are compiled plugins whose kernels the optimized model needs."""
    with Verifier(original, options, lossy) as verifier:
        return verifier.check(optimized, libraries)


class Verifier:
    """Checks any number of optimized models, and runs their original only once."""

    def __init__(self, original: StoredModel, options: Options, lossy: Lossy | None = None) -> None:
        """`lossy` is what the least accurate pass promised, if that is no equality."""
        if options.weights and not lossy:
            lossy = compression_accuracy(options.weights)
        self._lossy = lossy
        self._original = original
        self._options = with_samples_read(original, options)
        self._tolerance = tolerance_for(options, lossy)
        self._resources = ExitStack()
        warm_up()
        warm_up_other_setting()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    @cached_property
    def _references(self) -> list[Reference]:
        opened = references(self._original, self._options, self._lossy)
        return self._resources.enter_context(opened)

    def check(
        self, optimized: StoredModel, libraries: Sequence[Path] = (), *, is_quick: bool = False
    ) -> Verification:
        """If a worker is killed, it starts over once. Raises `MachineError`.

        A quick check ends with the first loader. It measures a loss, and is no verdict.
        """
        try:
            return self._check(optimized, libraries, is_quick)
        except WorkerKilledError:
            self._resources.close()
            vars(self).pop("_references", None)
        return self._check(optimized, libraries, is_quick)

    def _check(
        self, optimized: StoredModel, libraries: Sequence[Path], is_quick: bool
    ) -> Verification:
        findings = Findings(self._tolerance)
        chosen = self._references_for(optimized)
        for reference in chosen:
            prefix = f"[{','.join(reference.tags)}] " if len(chosen) > 1 else ""
            try:
                candidate = Candidate(reference, optimized, libraries)
                if mismatch := _check(reference, candidate, findings, prefix, is_quick):
                    return mismatch
            except Missing as missing:
                findings.problems[prefix] = f"{prefix}{missing}"
            for loader, failure in () if reference.entries else reference.failures.items():
                reason = f"{loader} cannot load it: {failure.reason}"
                findings.reasons[f"{prefix}the original"] = reason
        screenings = (each for reference in chosen for each in reference.screenings)
        return findings.verification(use_of(chosen[0].samples, screenings))

    def requests(
        self, optimized: StoredModel, libraries: Sequence[Path] = ()
    ) -> Iterator[tuple[LoadSpec, list[Request]]]:
        """Each meta graph of a model that `check` has run, and the calls that its session got."""
        for reference in self._references_for(optimized):
            candidate = Candidate(reference, optimized, libraries)
            bound = {
                e: candidate.bind(e, Loader.SESSION) for e in candidate.entries(Loader.SESSION)
            }
            calls = reference.calls(list(bound))
            yield candidate.spec, [bound[call.entry].request(call) for call in calls]

    def _references_for(self, optimized: StoredModel) -> list[Reference]:
        is_whole = optimized.format is Format.SAVED_MODEL
        return self._references if is_whole else [main_reference(self._references)]

    def workloads(self, optimized: StoredModel, libraries: Sequence[Path] = ()) -> list[Workload]:
        """The calls of the original, and of a model that passed `check`, to time them on."""
        reference = main_reference(self._references)
        return workloads_for(reference, [Candidate(reference, optimized, libraries)])


def _check(
    reference: Reference, candidate: Candidate, findings: Findings, prefix: str, is_quick: bool
) -> Verification | None:
    """Adds to the findings. Returns a mismatch that only the other oneDNN setting shows."""
    if not reference.entries:
        return None
    if candidate.size_limits is not None:
        reference.expect_tests(candidate.size_limits)
    # A library's kernels cannot be unloaded, so they get a process of their own.
    with closing(Worker()) as private:
        worker = private if candidate.spec.libraries else reference.worker
        with closing(Sandbox(candidate.spec, worker, instrument=watch_sides)) as sandbox:
            judges = []
            for loader in Loader:
                for judge in _judges(reference, candidate, loader, findings, prefix):
                    _compare(judge, candidate, sandbox)
                    judges.append(judge)
                if is_quick and judges:
                    return None
            if findings.problems:
                return None
            called = {call.entry: None for each in judges for call in reference.calls(each.entries)}
            for side in candidate.sides_not_taken(called, sandbox):
                findings.reasons[f"{prefix}{side}"] = "no input that was tried took it"
                findings.input_names |= {i.key for e in called for i in e.inputs if not i.pinned}
            unload(worker)  # One copy of the weights at a time.
            return mismatch_in_other_setting(reference, candidate, sandbox, judges)


def _judges(
    reference: Reference, candidate: Candidate, loader: Loader, findings: Findings, prefix: str
) -> Iterator[Judge]:
    """One for each loader that the answers come from. There is none after a mismatch."""
    by_source: dict[Loader, list[EntryPoint]] = {}
    for entry in () if findings.problems else candidate.entries(loader):
        by_source.setdefault(reference.answering_loader(entry, loader), []).append(entry)
    for source, entries in by_source.items():
        may_fail = source is not loader and candidate.is_saved_model
        yield Judge(reference, entries, loader, source, may_fail, findings, prefix)


def _compare(judge: Judge, candidate: Candidate, sandbox: Sandbox) -> None:
    reference, entries, loader = judge.reference, judge.entries, judge.loader
    for entry in entries:
        candidate.bind(entry, loader)  # It may be missing, even if no call of it was found.
    judge.note_gaps()
    calls = reference.calls(entries)
    reference.expected(entries, judge.source)  # Now, while the original is the loaded model.
    is_budgeted = reference.is_large and not (reference.has_state or reference.options.exact)
    for grappler in (False, True):
        wanted = set(calls_worth_making(calls, loader, grappler) if is_budgeted else calls)
        chosen = {position: call for position, call in enumerate(calls) if call in wanted}
        if chosen and not judge.findings.problems:
            outcomes = candidate.outcomes(chosen, sandbox, loader, grappler=grappler)
            replace(judge, grappler=grappler).judge(outcomes, candidate.lost_initializers)
