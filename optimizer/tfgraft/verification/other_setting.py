"""Run the result with oneDNN on where it is off here, and the other way round.

Grappler fuses differently under each, and a model is often served on another kind of processor.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from tfgraft.execution.loaders import Arrays
from tfgraft.execution.sandbox import Failure, Sandbox, unload, uses_onednn
from tfgraft.runtime import onednn
from tfgraft.runtime.worker import Worker, borrowed_worker
from tfgraft.verification.binding import in_original
from tfgraft.verification.budget import calls_for_other_setting
from tfgraft.verification.candidate import Candidate
from tfgraft.verification.comparison import ROUNDING, compare
from tfgraft.verification.findings import Findings
from tfgraft.verification.judging import Judge
from tfgraft.verification.reference import Reference, replay
from tfgraft.verification.result import Verification
from tfgraft.verification.search import Call

_MARGIN = 4
"""How much further than the original the result may move under the other setting."""


def mismatch_in_other_setting(
    reference: Reference, candidate: Candidate, sandbox: Sandbox, judges: Sequence[Judge]
) -> Verification | None:
    """`judges` have found nothing wrong with `sandbox` under this process's setting."""
    wanted = not uses_onednn(reference.worker)
    chosen = [(judge, calls) for judge in judges if (calls := _calls(judge))]
    with _worker(onednn.ON_AND_CACHING if wanted else onednn.OFF, candidate) as worker:
        if uses_onednn(worker) != wanted:  # This TensorFlow was built with one setting only.
            return None
        sandbox.move_to(worker)
        suspects = [
            (judge, calls)
            for judge, calls in chosen
            if _judged(
                judge, candidate, candidate.outcomes(calls, sandbox, judge.loader, grappler=True)
            )
        ]
    # The cache of weights may be what went wrong, so a mismatch must show without it.
    for judge, calls in suspects:
        with _worker(onednn.ON if wanted else onednn.OFF, candidate) as worker:
            sandbox.move_to(worker)
            outcomes = candidate.outcomes(calls, sandbox, judge.loader, grappler=True)
            own = _of_original(judge, calls, worker)
        usual = reference.expected(judge.entries, judge.source)
        excused = {at: _excuse(got, usual[at], own[at]) for at, got in outcomes.items()}
        if found := _judged(judge, candidate, excused):
            setting = f"With oneDNN {'on' if wanted else 'off'} ({onednn.VARIABLE}={wanted:d})"
            problems = tuple(f"{setting}: {problem}" for problem in found.problems)
            return replace(found, summary=problems[0], problems=problems)
    return None


@contextmanager
def _worker(environment: onednn.Environment, candidate: Candidate) -> Iterator[Worker]:
    is_private = bool(candidate.spec.libraries)  # Kernels cannot be unloaded.
    with closing(Worker(environment)) if is_private else borrowed_worker(environment) as worker:
        try:
            yield worker
        finally:
            unload(worker)


def _calls(judge: Judge) -> dict[int, Call]:
    reference = judge.reference
    calls = reference.calls(judge.entries)
    return calls_for_other_setting(calls, judge.loader, reference.is_large, reference.has_state)


def _judged(
    judge: Judge, candidate: Candidate, outcomes: Mapping[int, Arrays | Failure]
) -> Verification | None:
    findings = Findings(judge.findings.tolerance)
    replace(judge, grappler=True, findings=findings).judge(outcomes, candidate.lost_initializers)
    found = findings.verification()
    return found if found.problems else None


def _of_original(
    judge: Judge, calls: Mapping[int, Call], worker: Worker
) -> dict[int, Arrays | Failure]:
    bindings = {entry: in_original(entry, judge.source) for entry in judge.entries}
    with closing(Sandbox(judge.reference.spec, worker)) as sandbox:
        failure = sandbox.start(judge.source, grappler=True, fresh=True)
        timeout_factor = judge.reference.timeout_factor
        outcomes = replay(list(calls.values()), bindings, sandbox, failure, timeout_factor)
    return dict(zip(calls, outcomes, strict=True))


def _excuse(
    got: Arrays | Failure, usual: Arrays | Failure, own: Arrays | Failure
) -> Arrays | Failure:
    """What the result gave, but the `usual` answer wherever the original's `own` moved as well."""
    if isinstance(got, Failure):
        return usual if isinstance(own, Failure) else got
    if isinstance(usual, Failure) or isinstance(own, Failure):
        return got

    def is_excused(key: str) -> bool:
        ours, theirs = (compare(usual[key], each[key], ROUNDING).relative for each in (got, own))
        return ours <= _MARGIN * theirs

    return {key: usual[key] if is_excused(key) else got[key] for key in got}
