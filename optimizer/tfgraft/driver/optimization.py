"""From a model and options to a published result and its report."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tfgraft.driver.attempt import Attempt, Progress, attempt
from tfgraft.driver.explanation.dumps import PassDumps
from tfgraft.driver.explanation.explainer import Explainer
from tfgraft.driver.explanation.names import check_names, explain
from tfgraft.driver.explanation.records import Explanation
from tfgraft.driver.leaving_out import LeftOut, catching_built_ins
from tfgraft.driver.side_outputs import check_page, stage_dumps, write_page
from tfgraft.driver.speed import Speed, measure
from tfgraft.driver.summary import ModelStatistics, Report
from tfgraft.driver.tuning import Contest, Tuner, tune
from tfgraft.driver.verifying import Referee, check_flattening
from tfgraft.execution.timing import check_threads
from tfgraft.execution.workload import Workload
from tfgraft.model.history import History
from tfgraft.model.model import Format, StoredModel
from tfgraft.model.options import Options
from tfgraft.model.staging import Staging, output_format
from tfgraft.plugins.schedule import Schedule, schedule
from tfgraft.runtime.scratch import Scratch
from tfgraft.runtime.shortages import NO_MEMORY
from tfgraft.transforms.flattening import flatten
from tfgraft.transforms.outputs import choose_outputs
from tfgraft.verification import Verification
from tfgraft.verification.predictions import check_export, with_predict
from tfgraft.verification.workloads import find_workloads
from tfgraft_api import Code, Event, StatusError
from tfgraft_api.ops.declared import declaring_together

_LONGEST_TUNING = 24 * 3600


@dataclass(frozen=True)
class Optimization:
    """What a run leaves."""

    report: Report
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
        """One call of the original, and the same of the result. Raises `StatusError`."""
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
    progress: Progress = lambda step: None,
    draw: Callable[[Optimization], str] | None = None,
    before_publishing: Callable[[], None] = lambda: None,
) -> Optimization:
    """Optimize a model, and publish it at `out` if that is given. `draw` makes `--html`."""
    _check_options(options)
    target = output_format(original, out)
    check_names(original, options)
    reads = options.files()
    check_page(original, options, out, force, reads)
    with stage_dumps(original, options, out) as dumps, ExitStack() as cleanup:
        staging = cleanup.enter_context(Staging(original, target, out, force=force, reads=reads))
        result = _stage_result(original, options, out, staging, dumps, progress)
        if options.html is not None:
            progress("Drawing the graphs")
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
    progress: Progress,
) -> Optimization:
    started = time.perf_counter()
    predicted = check_export(original, options) if options.verify else None
    chosen, rest = choose_outputs(original, options, staging.format)
    with declaring_together():
        passes = schedule(options)
    flat = flatten(chosen, rest, staging.format)
    needs_check = options.verify and flat.model is not chosen
    notes = check_flattening(chosen, flat.model, rest, staging.format) if needs_check else []
    left_out = LeftOut()

    def build(
        passes: Schedule, staging: Staging, tuner: Tuner, dumps: PassDumps | None = None
    ) -> Attempt:
        allowed, passes = left_out.applied_to(flat.options, passes)
        with catching_built_ins(passes, staging.format):
            return attempt(flat.model, allowed, passes, staging, tuner, dumps, progress)

    tuner, contest = left_out.until_right(
        lambda: _tuned(flat.model, flat.options, staging.format, partial(build, passes), progress)
    )
    outcome, verification, speed = _first_right_attempt(
        flat.model,
        flat.options,
        lambda: build(passes, staging, tuner, dumps),
        lambda fewer, elsewhere: build(fewer, elsewhere, tuner),
        left_out,
        progress,
    )
    if contest and "xla" in left_out.notes:
        contest = replace(contest, compiled_regions=0)
    before = ModelStatistics.of(original)
    if flat.model is not chosen:
        specializing = next(each for each in outcome.passes if each.name == "specializing")
        events = [event for each in flat.histories.values() for event in each.events]
        specializing.count(ModelStatistics.of(flat.model).nodes - before.nodes, events)
        for history in outcome.histories:
            history.prepend(flat.histories[history.tags])
    report = Report(
        before=before,
        after=replace(ModelStatistics.of(outcome.written), path=str(out) if out else None),
        passes=outcome.passes,
        left_out=list(left_out.notes),
        frozen_variables=outcome.frozen_variables,
        dropped_functions=[*flat.dropped_functions, *outcome.dropped_functions],
        guarded_inputs=list(outcome.guarded_inputs),
        rank_checked_inputs=[name for name, sizes in outcome.guarded_inputs.items() if not sizes],
        libraries=[str(library) for library in outcome.libraries if outcome.foreign_ops],
        tuning=outcome.decisions,
        contest=contest,
        targets=outcome.targets,
        verification=verification and with_predict(verification, predicted),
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


def _tuned(
    original: StoredModel,
    options: Options,
    target: Format,
    build: Callable[[Staging, Tuner], Attempt],
    progress: Progress,
) -> tuple[Tuner, Contest | None]:
    tuner = Tuner(options.tune_budget, options.threads, target is Format.SAVED_MODEL)
    if not options.tune:
        return tuner, None
    return tuner, tune(
        original, options, target, tuner, lambda at: build(at, tuner).written, progress
    )


def _first_right_attempt(
    original: StoredModel,
    options: Options,
    build: Callable[[], Attempt],
    retry: Callable[[Schedule, Staging], Attempt],
    left_out: LeftOut,
    progress: Progress,
) -> tuple[Attempt, Verification | None, Speed | str]:
    """Also gives its speed, or why that is unknown."""
    if not options.verify:
        return left_out.until_right(build), None, "verification was turned off"
    with Referee(original, options, retry, progress) as referee:

        def judged() -> tuple[Attempt, Verification]:
            outcome = build()
            return outcome, referee.verdict(outcome)

        outcome, verification = left_out.until_right(judged)
        progress("Timing")
        return outcome, verification, _speed(referee, outcome, verification, options)


def _speed(
    referee: Referee, outcome: Attempt, verification: Verification, options: Options
) -> Speed | str:
    try:
        workloads = referee.workloads(outcome, verification)
        referee.close()  # Its worker is warm, and so does the timing.
        return measure(workloads, options)
    except StatusError as error:
        return error.message.partition("\n")[0].removesuffix(".")
    except MemoryError:
        return NO_MEMORY.removesuffix(".")


def _check_options(options: Options) -> None:
    check_threads(options.threads)
    for name in ("set_shape", "set_value", "rename"):
        if not isinstance(given := getattr(options, name), Mapping):
            message = f"{name} is a dictionary with names as its keys, not {given!r:.80}."
            raise StatusError(Code.INVALID_ARGUMENT, message)
    if options.exact and options.fast_math:
        raise StatusError(Code.INVALID_ARGUMENT, "exact and fast_math exclude each other.")
    if options.xla and (options.exact or options.portable):
        why = "rounds in its own way" if options.exact else "regions do not convert to TFLite"
        other = "--exact" if options.exact else "--portable"
        raise StatusError(
            Code.INVALID_ARGUMENT, f"--xla and {other} exclude each other: XLA {why}."
        )
    if not 0 < options.tune_budget <= _LONGEST_TUNING:
        message = f"the tuning budget is in seconds, up to a day, so not {options.tune_budget}."
        raise StatusError(Code.INVALID_ARGUMENT, message)
    if not options.plugin_timeout > 0:
        message = f"the plugin timeout is in seconds, above 0, so not {options.plugin_timeout}."
        raise StatusError(Code.INVALID_ARGUMENT, message)
    if options.weights not in (None, "float16", "int8"):
        message = f"weights can be 'float16' or 'int8', not {options.weights!r}."
        raise StatusError(Code.INVALID_ARGUMENT, message)
