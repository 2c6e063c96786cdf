"""The course of tuning: survey, time the parts, and compare whole models."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace

from tfgraft.driver.tuning.real_values import RealValues
from tfgraft.driver.tuning.records import Decision, FinalComparison, TimedModel
from tfgraft.driver.tuning.tuner import Plan, Tuner
from tfgraft.execution.figures import Timing
from tfgraft.execution.loaders import Request
from tfgraft.execution.timing import Budget, RunError, open_runner
from tfgraft.execution.workload import Workload
from tfgraft.model.formatting import headline
from tfgraft.model.graph_defs import bodies
from tfgraft.model.model import Format, StoredModel
from tfgraft.model.options import Options
from tfgraft.model.staging import Staging
from tfgraft.runtime.progress import announce
from tfgraft.verification.workloads import find_workloads
from tfgraft_api import Code, StatusError

_UNTUNED = Plan()
_TUNED = Plan("tuned", replaces=True, edits=True)
_WITHOUT_REGIONS = Plan("tuned layers alone", replaces=True)
_ROUNDS = Budget(8.0, fewest_rounds=5, most_rounds=41, ends_when_clear=True)


def tune(
    original: StoredModel,
    options: Options,
    target: Format,
    tuner: Tuner,
    build: Callable[[Staging], StoredModel],
) -> FinalComparison:
    """Leaves the tuner with the best plan. `build` runs the passes, which ask the tuner."""
    announce("Finding inputs to tune for")
    workload, obstacles = None, []
    try:
        (workload,) = find_workloads(original, [], options)
    except StatusError as error:
        if options.samples is not None and error.code != Code.FAILED_PRECONDITION:
            raise  # Samples that do not fit are refused before any time is spent.
        obstacles.append(headline(error.message))
    else:
        _aim(tuner, workload, options)
    with ExitStack() as stagings:
        models, decisions = {}, {}
        for plan in _plans(tuner, can_compete=workload is not None):
            tuner.plan = plan
            model = build(stagings.enter_context(Staging(original, target)))
            decisions[plan] = tuner.decisions
            if plan is _UNTUNED or plan.tries or any(each.label for each in tuner.decisions):
                models[plan] = model
        announce("Timing the whole model")
        finishers: dict[Plan, TimedModel] = {}
        best = _TUNED  # If it took no offer, it is the untuned model with the reasons why.
        if workload and len(models) > 1:
            try:
                finishers, best = _compete(original, models, options, obstacles)
            except StatusError as error:
                obstacles.append(headline(error.message))
        tuner.plan, kept = best, best if best in models else _UNTUNED
        tuner.overruled = [
            _overruled(decision)
            for decision in decisions[_TUNED]
            if not (best.edits if decision.rule in tuner.editors else best.replaces)
        ]
        return FinalComparison(
            signature=workload.signature if workload else None,
            inputs=dict(workload.inputs) if workload else {},
            threads=options.threads,
            kept=kept.name,
            finishers=list(finishers.values()),
            obstacles=obstacles,
            compiled_regions=_compiled_calls(models[kept]) - _compiled_calls(models[_UNTUNED]),
        )


def _aim(tuner: Tuner, workload: Workload, options: Options) -> None:
    def renamed(tensor: str) -> str:
        node, colon, port = tensor.partition(":")
        return options.rename.get(node, node) + colon + port

    feeds = {renamed(name): array for name, array in workload.request.feeds.items()}
    tuner.feeds = {name: array.shape for name, array in feeds.items()}
    tuner.fetches = list(map(renamed, workload.request.fetches))
    tuner.real_values = RealValues(Request(feeds, tuner.fetches), workload.spec)


def _plans(tuner: Tuner, can_compete: bool) -> Iterator[Plan]:
    """Each is built before the next is drawn up."""
    yield _UNTUNED
    announce("Timing alternatives")
    tuner.time_offers()
    yield _TUNED
    if not can_compete:
        return
    rules = {decision.rule for decision in tuner.decisions if decision.label}
    if rules & tuner.editors and rules - tuner.editors:
        yield _WITHOUT_REGIONS
    yield from [Plan(label, tries=label) for label in tuner.whole_model_edits]


def _compete(
    original: StoredModel, models: dict[Plan, StoredModel], options: Options, obstacles: list[str]
) -> tuple[dict[Plan, TimedModel], Plan]:
    """A version must be clearly faster than the untuned one. One that fails is out."""
    _, *found = find_workloads(original, list(models.values()), options)
    workloads = dict(zip(models, found, strict=True))
    while True:
        try:
            with open_runner(list(workloads.values()), options.threads) as runner:
                start_ups, times = runner.start_ups(), runner.latencies(_ROUNDS)
            break
        except RunError as error:
            if not error.position:
                raise
            failed = list(workloads)[error.position]
            obstacles.append(f'"{failed.name}" failed: {error.failure.reason}')
            del workloads[failed]
    timings = {plan: Timing.of(times[0], own) for plan, own in zip(workloads, times, strict=True)}
    finishers = {
        plan: TimedModel(plan.name, timing.b_seconds.median, timing.speedup.median, start_up[0])
        for (plan, timing), start_up in zip(timings.items(), start_ups, strict=True)
    }
    faster = (plan for plan, timing in timings.items() if timing.is_faster)
    fallback = _UNTUNED if _TUNED in models else _TUNED
    return finishers, max(faster, key=lambda plan: finishers[plan].gain, default=fallback)


def _overruled(decision: Decision) -> Decision:
    why = "the whole model did as well without the alternative"
    return replace(decision, label=None, gain=1.0, obstacle=why) if decision.label else decision


def _compiled_calls(model: StoredModel) -> int:
    nodes = (n for each in model.meta_graphs for body in bodies(each.graph_def) for n in body)
    return sum("_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b for node in nodes)
