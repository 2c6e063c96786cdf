"""Running one plugin on one graph, and judging what it did."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfgraft import verification as verify
from tfgraft.driver import optimization
from tfgraft.model.model import StoredModel
from tfgraft.model.options import Options
from tfgraft.model.reading import read_model
from tfgraft.plugins import failures
from tfgraft.plugins.contract import KEEP_NAMES, BreachError
from tfgraft.plugins.native.library import load_kernels
from tfgraft.plugins.native.op_libraries import OpLibraries, load_op_libraries, op_libraries_in_use
from tfgraft.plugins.pipeline import PluginError, run_plugin
from tfgraft.plugins.references import has_kernel, with_references
from tfgraft.plugins.registry import Plugin
from tfgraft.runtime.shortages import WorkerKilledError
from tfgraft.runtime.worker import Worker, WorkerLost
from tfgraft.testing.promises import level_for, level_wanted, promised_accuracy
from tfgraft.testing.running import Outcome, Plan, Trial, first_line, run_trials
from tfgraft.testing.stock_ops import in_stock_ops
from tfgraft.tools.conformance.cases import Case, Comparison, compare_trials
from tfgraft.tools.conformance.result import Check
from tfgraft_api import ANY_DEVICE, Accuracy, Event, Graph, Lossy, Settings
from tfgraft_api.accuracy import loosest


class Fault(NamedTuple):
    check: Check
    message: str


class Verdict(NamedTuple):
    changed: bool
    fault: Fault | None = None
    obstacle: str | None = None
    """Why the results of a changed graph were not compared."""


@dataclass
class Checker:
    plugin: Plugin
    keeps_checks: bool = True
    """False for a pass whose purpose is to remove them."""
    worker: Worker = field(default_factory=Worker)
    """Started only for the kernels of a library, which do not belong in this process."""

    @property
    def device(self) -> str:
        own = str(self.plugin.params.device_type)
        return "CPU" if own == ANY_DEVICE else own

    def examine(self, case: Case) -> Verdict:
        """As in a default run and, if that holds a rewrite back, as with `--fast-math` too."""
        first = case.open()
        first.library.journal.records_declines = True
        level = level_for([Accuracy.ROUNDING, self.plugin.params.accuracy])
        verdict = self._examine_at(level, case, first)
        if verdict.fault or level_wanted(first) <= level:
            return verdict
        return self._examine_at(Accuracy.FAST_MATH, case, case.open())

    def _examine_at(self, level: Accuracy, case: Case, first: Graph) -> Verdict:
        second, settings = case.open(), Settings(self.device, level)
        try:
            changed = [run_plugin(self.plugin, graph, settings) for graph in (first, second)]
        except PluginError as error:
            return Verdict(True, _fault_of(error))
        if not any(changed):
            return Verdict(False)
        rewritten = first.to_graph_def()
        if _contents(rewritten) != _contents(second.to_graph_def()):
            message = "given the same graph twice, it gave two different graphs."
            return Verdict(True, Fault(Check.DETERMINISM, message))
        if _contents(rewritten) == _contents(case.open().to_graph_def()):
            return Verdict(False)
        return _verdict_on_a_change(self._compare(case, first, rewritten))

    def examine_model(self, model: StoredModel, options: Options) -> Verdict:
        """`options` must name the plugin, and nothing else to run."""
        try:
            result = optimization.run(model, replace(options, verify=False))
        except PluginError as error:
            return Verdict(True, _fault_of(error))
        if not any(e.plugin == self.plugin.name and e.is_change for e in result.events):
            return Verdict(False)
        written = result.written
        if not self.plugin.library:
            written, _ = with_references(written)
        return _verdict_on_a_change(self._verify(model, written, options, result.events))

    def _compare(self, case: Case, graph: Graph, rewritten: GraphDef) -> Comparison:
        if not self.plugin.library:
            rewritten = in_stock_ops(graph).to_graph_def()
        if case.trials is None:
            names = case.interface
            options = Options(inputs=names.feeds, outputs=names.fetches, keep=names.keep)
            original, changed = read_model(case.graph_def), read_model(rewritten)
            return self._verify(original, changed, options, graph.library.journal.events)
        own = self.plugin.params.accuracy
        accuracy = promised_accuracy(graph, Accuracy.ROUNDING if own is None else own)
        has_kernels = any(has_kernel(n) for body in graph.library.graphs for n in body.nodes)
        runner = self._run_with_its_kernels if self.plugin.library or has_kernels else run_trials
        return compare_trials(case, rewritten, accuracy, runner, self.keeps_checks)

    def _verify(
        self, original: StoredModel, changed: StoredModel, options: Options, events: Sequence[Event]
    ) -> Comparison:
        libraries = [self.plugin.library] if self.plugin.library else []
        promises = [self.plugin.params.accuracy, *(event.accuracy for event in events)]
        promise = loosest([each or Accuracy.EXACT for each in promises])
        lossy = promise if isinstance(promise, Lossy) else None
        found = verify.verify(original, changed, options, libraries, lossy)
        if found.status is verify.Status.MISMATCH:
            return Comparison(problem=next(iter(found.problems), found.summary))
        return Comparison(None, None if found.status is verify.Status.VERIFIED else found.summary)

    def _run_with_its_kernels(
        self, graph_def: GraphDef, plan: Plan, trials: Sequence[Trial]
    ) -> list[Outcome]:
        arguments = self.plugin.library, op_libraries_in_use(), graph_def, plan, trials
        try:
            outcomes = self.worker.call(_run_in_child, *arguments, timeout=Options.plugin_timeout)
        except WorkerLost as lost:
            if lost.is_external:
                raise WorkerKilledError("runs the graphs", lost) from None
            raise ValueError(f"the process that ran it {lost.cause}") from None
        if isinstance(outcomes, str):
            raise ValueError(outcomes)
        return outcomes


def _fault_of(error: PluginError) -> Fault:
    cause = error.__context__
    if not isinstance(cause, BreachError):
        return Fault(Check.WELL_FORMED, f"it failed: {failures.describe(cause or error)}")
    check = Check.PRESERVED if cause.advice == KEEP_NAMES else Check.WELL_FORMED
    return Fault(check, f"it {cause.message} {cause.advice}".strip())


def _verdict_on_a_change(comparison: Comparison) -> Verdict:
    if comparison.problem is None:
        return Verdict(True, obstacle=comparison.obstacle)
    message = f"it changes what the graph does: {comparison.problem}"
    return Verdict(True, Fault(Check.RESULTS, message))


def _contents(graph_def: GraphDef) -> list[bytes]:
    """The order of nodes and of functions means nothing."""
    parts = (*graph_def.node, *graph_def.library.function)
    return sorted(part.SerializeToString(deterministic=True) for part in parts)


def _run_in_child(
    library: Path | None,
    op_libraries: OpLibraries,
    graph_def: GraphDef,
    plan: Plan,
    trials: Sequence[Trial],
) -> list[Outcome] | str:
    load_op_libraries(op_libraries)
    if library:
        load_kernels(library)
    try:
        return run_trials(graph_def, plan, trials)
    except (ValueError, tf.errors.OpError) as error:
        return first_line(error)
