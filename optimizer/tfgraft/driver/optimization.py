"""From a model and options to a published result and its report."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tfgraft.driver.attempt import Attempt, attempt
from tfgraft.driver.baseline import Baseline
from tfgraft.driver.explanation.explainer import Explainer
from tfgraft.driver.explanation.names import check_names, explain
from tfgraft.driver.explanation.records import Explanation
from tfgraft.driver.gates import require_speedup, require_verified
from tfgraft.driver.leaving_out import LeftOut, catching_built_ins
from tfgraft.driver.side_outputs import check_page, stage_dumps, write_page
from tfgraft.driver.speed import Speed, measure
from tfgraft.driver.summary import ModelStatistics, Report
from tfgraft.driver.tuning import FinalComparison, Tuner, tune
from tfgraft.driver.verifying import AttemptVerifier
from tfgraft.execution.workload import Workload
from tfgraft.model.formatting import headline
from tfgraft.model.history import History
from tfgraft.model.model import Format, StoredModel
from tfgraft.model.options import Options
from tfgraft.model.staging import Staging, output_format
from tfgraft.plugins.dumps import PassDumps
from tfgraft.plugins.native.op_libraries import using_op_libraries
from tfgraft.plugins.schedule import Schedule, schedule
from tfgraft.runtime.progress import announce
from tfgraft.runtime.scratch import Scratch
from tfgraft.runtime.shortages import NO_MEMORY
from tfgraft.verification import Verification
from tfgraft.verification.predictions import check_export, with_predict
from tfgraft.verification.traffic import with_samples_read
from tfgraft.verification.workloads import find_workloads
from tfgraft_api import Code, Event, StatusError
from tfgraft_api.ops.declared import declaring_together


@dataclass(frozen=True)
class Optimization:
    """What a run leaves."""

    report: Report
    """The run's `Report`."""
    original: StoredModel = field(repr=False)
    written: StoredModel = field(repr=False)
    events: list[Event] = field(repr=False)
    """What each pass did to each node."""
    _histories: list[History] = field(repr=False)
    _options: Options | None = field(repr=False)
    """None after pickling, if they held a plugin that cannot be pickled."""
    _reads: list[Path] = field(repr=False)
    _storage: Staging | Scratch = field(repr=False)
    """Holds the files of `written`, for as long as this result lives."""

    def explain(self, node: str) -> list[Explanation]:
        """What became of the node, and why. Several functions may have a node of that name."""
        return explain(self.explainers, node)

    @cached_property
    def explainers(self) -> list[Explainer]:
        return [Explainer(self.original, each, self.written) for each in self._histories]

    def workloads(self) -> list[Workload]:
        """The timed calls of the original, and the same of the result. Raises `StatusError`."""
        if self._options is None:
            message = "This result's plugins or samples could not be pickled with it."
            raise StatusError(Code.FAILED_PRECONDITION, message)
        return find_workloads(self.original, [self.written], self._options)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model's files, since the result that owns them may soon be gone."""
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        try:
            pickle.dumps(self._options)
        except (pickle.PicklingError, AttributeError, TypeError):
            state["_options"] = None
        assert self.written.path
        folder = self.written.path.parent
        files = filter(Path.is_file, folder.rglob("*"))
        return state | {"_storage": {file.relative_to(folder): file.read_bytes() for file in files}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        storage, written = Scratch(), state["written"]
        folder = storage.path
        for name, data in state["_storage"].items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        moved = _with_paths(written, lambda path: folder / path.relative_to(written.path.parent))
        vars(self).update(state, written=moved, _storage=storage)


def _with_paths(model: StoredModel, change: Callable[[Path], Path]) -> StoredModel:
    path, checkpoint = (each and change(each) for each in (model.path, model.checkpoint))
    export = model.export
    if export and export.file:
        export = replace(export, file=change(export.file))
    return replace(model, path=path, checkpoint=checkpoint, export=export)


def run(
    original: StoredModel,
    options: Options,
    out: Path | None = None,
    *,
    force: bool = False,
    draw: Callable[[Optimization], str] | None = None,
    before_publishing: Callable[[], None] = lambda: None,
) -> Optimization:
    """Optimize a model, and publish it at `out` if that is given. `draw` makes `--html`."""
    options.check()
    target = output_format(original, out)
    check_names(original, options)
    reads = options.files()
    check_page(original, options, out, force, reads)
    with (
        using_op_libraries(options.op_library),
        stage_dumps(original, options, out) as dumps,
        ExitStack() as cleanup,
    ):
        staging = cleanup.enter_context(Staging(original, target, out, force=force, reads=reads))
        result = _stage_result(original, with_samples_read(original, options), out, staging, dumps)
        if options.html is not None:
            announce("Drawing the graphs")
            assert draw, "whoever offers the page passes this"
            page = draw(result)
        before_publishing()
        if dumps:
            dumps.publish()
        if options.html is not None:
            write_page(page, original, options.html, force, reads)
        if out is None:
            cleanup.pop_all()
        else:
            staging.publish()  # Last, so that a run that fails leaves no model.
    return result


def _stage_result(
    original: StoredModel,
    options: Options,
    out: Path | None,
    staging: Staging,
    dumps: PassDumps | None,
) -> Optimization:
    started = time.perf_counter()
    predicted = check_export(original, options) if options.verify else None
    with declaring_together():
        passes = schedule(options)
    baseline = Baseline(original, options, staging.format)
    notes = baseline.check() if options.verify else []
    attempts = _Attempts(baseline, passes, staging)
    left_out = attempts.left_out
    final_comparison = left_out.until_right(attempts.tune) if options.tune else None
    outcome, verification, speed = attempts.first_right(dumps)
    if verification:
        verification = with_predict(verification, predicted)
        if options.require_verified:
            require_verified(verification)
    if options.min_speedup is not None:
        require_speedup(speed, options.min_speedup)
    if final_comparison and "xla" in left_out.notes:
        final_comparison = replace(final_comparison, compiled_regions=0)
    report = Report(
        before=ModelStatistics.of(original),
        after=replace(ModelStatistics.of(outcome.written), path=str(out) if out else None),
        passes=outcome.passes,
        left_out=list(left_out.notes),
        frozen_variables=outcome.frozen_variables,
        dropped_functions=outcome.dropped_functions,
        guarded_inputs=list(outcome.guarded_inputs),
        rank_checked_inputs=[name for name, sizes in outcome.guarded_inputs.items() if not sizes],
        libraries=[str(library) for library in outcome.libraries if outcome.foreign_ops],
        tuning=outcome.decisions,
        contest=final_comparison,
        targets=outcome.targets,
        float_weights=left_out.float_weights,
        verification=verification,
        speed=speed if isinstance(speed, Speed) else None,
        why_not_timed=None if isinstance(speed, Speed) else speed,
        notes=[*left_out.notes.values(), *outcome.notes, *notes],
        seconds=time.perf_counter() - started,
    )
    source = _with_paths(original, Path.absolute)  # The current folder may change.
    result = Optimization(
        report,
        source,
        outcome.written,
        [event for history in outcome.histories for event in history.events],
        outcome.histories,
        options,
        options.files(),
        staging,
    )
    for name in options.explain:
        report.explanations.extend(result.explain(name))
    return result


class _Attempts:
    """Those of one run. A pass that one of them finds at fault is left out of all later ones."""

    def __init__(self, baseline: Baseline, passes: Schedule, staging: Staging) -> None:
        self._baseline, self._passes, self._staging = baseline, passes, staging
        self._options = baseline.options
        self._tuner = self._new_tuner()
        self.left_out = LeftOut()

    def tune(self) -> FinalComparison:
        self._tuner = self._new_tuner()
        return tune(
            self._baseline.model,
            self._options,
            self._staging.format,
            self._tuner,
            lambda staging: self._make(self._passes, staging).written,
        )

    def first_right(
        self, dumps: PassDumps | None
    ) -> tuple[Attempt, Verification | None, Speed | str]:
        """Also gives its speed, or why that is unknown."""
        make = partial(self._make, self._passes, self._staging, dumps)
        if not self._options.verify:
            return self.left_out.until_right(make), None, "verification was turned off"
        with AttemptVerifier(self._baseline.model, self._options, self._make) as verifier:

            def judged() -> tuple[Attempt, Verification]:
                outcome = make()
                return outcome, verifier.verdict(outcome)

            outcome, verification = self.left_out.until_right(judged)
            announce("Timing")
            return outcome, verification, _speed(verifier, outcome, verification, self._options)

    def _make(self, passes: Schedule, staging: Staging, dumps: PassDumps | None = None) -> Attempt:
        options, passes = self.left_out.applied_to(self._options, passes)
        with catching_built_ins(passes, staging.format):
            return attempt(self._baseline, options, passes, staging, self._tuner, dumps)

    def _new_tuner(self) -> Tuner:
        has_checkpoint = self._staging.format is Format.SAVED_MODEL
        return Tuner(self._options.tune_budget, self._options.threads, has_checkpoint)


def _speed(
    verifier: AttemptVerifier, outcome: Attempt, verification: Verification, options: Options
) -> Speed | str:
    try:
        workloads = verifier.workloads(outcome, verification)
        verifier.close()  # That frees its warm worker for the timing.
        return measure(workloads, options)
    except StatusError as error:
        return headline(error.message)
    except MemoryError:
        return NO_MEMORY.removesuffix(".")
