"""Holding each pass to what it promised, and finding the one at fault."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NoReturn, Self

from tfgraft.driver.attempt import Attempt
from tfgraft.driver.costliest import MOST_NAMED, costliest
from tfgraft.driver.float_layers import CostlyWeightsError, keeping_in_float, weights_to_keep
from tfgraft.driver.kernels import check_kernels
from tfgraft.driver.leaving_out import BuiltInPassError
from tfgraft.driver.lossless import lossy_roots, with_loss_at, without_loss
from tfgraft.execution.workload import Workload
from tfgraft.model.formatting import some
from tfgraft.model.model import Format, StoredModel
from tfgraft.model.options import Options
from tfgraft.model.staging import Staging
from tfgraft.plugins.native.op_libraries import op_libraries_in_use
from tfgraft.plugins.pipeline import PluginError
from tfgraft.plugins.references import with_references
from tfgraft.plugins.registry import Plugin
from tfgraft.plugins.schedule import Pass, Schedule
from tfgraft.runtime.memory import release_memory
from tfgraft.runtime.progress import announce
from tfgraft.transforms.freezing.graph_def import UnfrozenError
from tfgraft.verification import Status, Verification, Verifier, blame
from tfgraft_api import Code, Lossy, StatusError
from tfgraft_api.accuracy import loss_of

_LARGE_MODEL_BYTES = 50 * 2**20
_CHANGED_RESULTS = "verification found that it changed results"


class AttemptVerifier:
    """Verifies attempts at one model. `retry` makes another, with fewer passes."""

    def __init__(
        self,
        original: StoredModel,
        options: Options,
        retry: Callable[[Schedule, Staging], Attempt],
    ) -> None:
        self._original, self._stood_in = with_references(original)
        self._options, self._retry = options, retry
        self._verifiers: dict[object, Verifier] = {}
        self._resources = ExitStack()
        self._has_lossy_pass = False
        self._verifier({})  # It refuses bad samples before any work is done.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def verdict(self, attempt: Attempt) -> Verification:
        """Never a mismatch: that raises an error which names the pass at fault."""
        self._has_lossy_pass = bool(attempt.lossy)
        return self._judge(attempt)

    def workloads(self, attempt: Attempt, verdict: Verification) -> list[Workload]:
        """A call to time the original and the result on. Raises `StatusError` if there is none."""
        if not any(target.is_cpu for target in attempt.targets):
            reason = f"it is meant for the device {attempt.targets[0].device}, and not for this CPU"
        elif verdict.references:
            reason = f"there is no kernel here for {', '.join(verdict.references)}"
        elif verdict.status != Status.VERIFIED and not verdict.advice:  # Else it may run.
            reason = "no call of it could be compared"
        else:
            return self._verifier(attempt.lossy).workloads(attempt.written, attempt.libraries)
        raise StatusError(Code.FAILED_PRECONDITION, reason)

    def _judge(self, attempt: Attempt) -> Verification:
        """What a lossy pass or an op without a kernel would hide is checked by itself."""
        passes, unrunnable = attempt.schedule.passes, attempt.unrunnable
        limits = [*attempt.lossy, *sorted(unrunnable.values(), key=passes.index)[:1]]
        limit = max(limits, key=passes.index, default=None)
        cleared = passes[: passes.index(limit)] if limit else []
        if limit:
            omitted, earlier = self._judge_without(limit, attempt, cleared)
        found = self._compare(attempt)
        if found.status == Status.MISMATCH:
            check_kernels(attempt, found, self._verifier(attempt.lossy))
            self._blame(attempt, found, cleared)
        return _with_earlier(found, earlier, omitted, limit, attempt) if limit else found

    def _judge_without(
        self, limit: Pass, attempt: Attempt, before: Sequence[Pass]
    ) -> tuple[str, Verification]:
        """Also says what was omitted: as little as can be."""
        if limit in attempt.lossy:
            with (
                suppress(PluginError),
                self._attempt_with(attempt, without_loss(attempt, limit)) as rest,
            ):
                return "its lossy edits", self._judge(rest)
        # Here too if a plugin cannot do without those edits.
        with self._attempt_with(attempt, attempt.schedule.only(before)) as shorter:
            return f'"{limit.name}" and later plugins', self._judge(shorter)

    def _compare(self, attempt: Attempt) -> Verification:
        announce("Verifying")
        # The attempt's graphs are cycles that hold weights. A full collection is slow, though.
        if self._original.size > _LARGE_MODEL_BYTES:
            release_memory()
        else:
            gc.collect(1)
        model, stood_in = attempt.with_references
        found = self._check(attempt, model)
        runnable = op_libraries_in_use().runnable.intersection(attempt.foreign_ops)
        if runnable and found.status is Status.VERIFIED:
            remark = f"The kernels of {', '.join(sorted(runnable))} were run."
            found = replace(found, summary=f"{found.summary} {remark}")
        if names := sorted(stood_in | self._stood_in):
            remark = f"References stood in for {', '.join(names)}, so no kernel of theirs was run."
            remark += "" if self._options.op_library else " --op-library would run them."
            found = replace(found, summary=f"{found.summary} {remark}", references=tuple(names))
        return found

    def _check(self, attempt: Attempt, model: StoredModel) -> Verification:
        """Holds a variant of the attempt's result to the attempt's promises."""
        return self._verifier(attempt.lossy).check(model, attempt.libraries)

    def _verifier(self, promises: Mapping[Pass, Lossy]) -> Verifier:
        """Where a pass is lossy, `--tolerance` and the metric speak of that pass alone."""
        lossy = loss_of(promises.values())
        options = self._options
        if self._has_lossy_pass and not lossy:
            options = replace(options, tolerance=None, metric=None)
        is_compressed = any(not isinstance(each, Plugin) for each in promises)
        weights = self._options.weights if is_compressed else None
        if (
            key := (lossy, options.tolerance, bool(options.metric), weights)
        ) not in self._verifiers:
            self._resources.close()  # One at a time: each keeps a copy of the model loaded.
            options = replace(options, weights=weights)
            verifier = self._resources.enter_context(Verifier(self._original, options, lossy))
            self._verifiers = {key: verifier}
        return self._verifiers[key]

    @contextmanager
    def _attempt_with(self, attempt: Attempt, passes: Schedule) -> Iterator[Attempt]:
        with Staging(self._original, attempt.written.format) as staging:
            yield self._retry(passes, staging)

    def _blame(self, attempt: Attempt, found: Verification, cleared: list[Pass]) -> NoReturn:
        def is_wrong(passes: Sequence[Pass]) -> bool:
            if cleared and not passes:
                return False
            try:
                with self._attempt_with(
                    attempt, attempt.schedule.only([*cleared, *passes])
                ) as shorter:
                    return self._compare(shorter).status == Status.MISMATCH
            except UnfrozenError:  # A later pass removes the variable's writer.
                return False

        culprit = blame(attempt.schedule.passes[len(cleared) :], is_wrong)
        evidence = "\n  ".join(found.problems[:3] or [found.summary])
        if found.references:
            evidence += f"\n  References stood in for {', '.join(found.references)}."
        if culprit is None:
            raise _without_passes(attempt, evidence)
        if culprit in attempt.lossy:
            if isinstance(culprit, Plugin):
                evidence += self._costliest_edits(attempt, culprit, found)
            elif kept := weights_to_keep(attempt.compressed_weights, partial(self._try, attempt)):
                raise CostlyWeightsError(kept)
            raise _loses_too_much(culprit, found, evidence, self._options)
        if attempt.schedule.is_built_in(culprit):
            raise BuiltInPassError(culprit.name, _CHANGED_RESULTS, evidence)
        raise StatusError(
            Code.INTERNAL,
            f"{culprit} changes the model's results:\n  {evidence}\n"
            f"  Nothing was written. To go on without this plugin, add --skip {culprit.name}.",
        )

    def _try(self, attempt: Attempt, in_float: Collection[str], *, is_quick: bool) -> Verification:
        with self._attempt_with(attempt, keeping_in_float(attempt.schedule, in_float)) as trial:
            announce("Finding the weights that must stay in float")
            verifier = self._verifier(attempt.lossy)
            return verifier.check(trial.with_references[0], trial.libraries, is_quick=is_quick)

    def _costliest_edits(self, attempt: Attempt, plugin: Plugin, found: Verification) -> str:
        if not (roots := lossy_roots(attempt, plugin)):
            return "\n  To learn which edits cost the most, make each with a rule or a Rewriter."

        def error_of(some_roots: Sequence[str]) -> float:
            if len(some_roots) == len(roots):
                return found.loss
            with self._attempt_with(attempt, with_loss_at(some_roots, attempt, plugin)) as trial:
                announce("Finding the costliest edits")
                return self._check(attempt, trial.with_references[0]).loss

        try:
            ranked = list(islice(costliest(roots, error_of), MOST_NAMED))
        except PluginError:  # It cannot do without some of its edits.
            return ""
        lines = (f"{loss:.2g} at {some(names)}" for names, loss in ranked if loss)
        heading = f"Of its {len(roots)} lossy edits, these cost the most, each by itself:"
        return "\n  " + "\n    ".join(
            [heading if roots[1:] else "Its one lossy edit costs:", *lines]
        )


def _with_earlier(
    found: Verification, earlier: Verification, omitted: str, limit: Pass, attempt: Attempt
) -> Verification:
    if limit in attempt.lossy:
        cause = f'"{limit.name}" is lossy, so the tolerance was {found.tolerance:g}.'
    elif found.status == Status.VERIFIED and not found.unchecked:
        return found  # A compiled plugin had the kernels.
    else:
        ops = ", ".join(attempt.unrunnable)
        cause = f'From "{limit.name}" on, plugins brought in ops with no reference: {ops}.'
    if earlier.status != Status.VERIFIED:
        verdict = "was not verified"
    elif earlier.tolerance:
        verdict = f"was verified at a tolerance of {earlier.tolerance:g}"
    else:
        verdict = "was verified exactly"
    before = f"The graph without {omitted} {verdict}: {earlier.summary}"
    return replace(found, summary=f"{found.summary} {cause} {before}", earlier=earlier)


def _without_passes(attempt: Attempt, evidence: str) -> StatusError:
    if attempt.frozen_variables and attempt.written.format == Format.SAVED_MODEL:
        return BuiltInPassError("freezing", _CHANGED_RESULTS, evidence)
    active = (each.name for each in attempt.passes if each.added or each.removed or each.rewritten)
    optional = {each.name for each in attempt.schedule.passes}
    names = ", ".join(name for name in active if name not in optional) or "writing"
    return StatusError(
        Code.INTERNAL,
        f"the result differs from the original, even with no pass run but {names}:\n"
        f"  {evidence}\n  Nothing was written.",
    )


def _loses_too_much(
    culprit: Pass, found: Verification, evidence: str, options: Options
) -> StatusError:
    measured = f", and the {found.measure} was {found.loss:.2g}" if found.loss < math.inf else ""
    other_way = ", or measure on real inputs with --samples" if options.samples is None else ""
    subject = culprit if isinstance(culprit, Plugin) else f"--weights {options.weights}"
    return StatusError(
        Code.OUT_OF_RANGE,
        f"{subject} loses too much:\n  {evidence}\n"
        f"  The tolerance is {found.tolerance:g}{measured}. Nothing was written.\n"
        f"  Raise --tolerance to accept it{other_way}.",
    )
