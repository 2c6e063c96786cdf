"""What must hold of any graph after the built-in passes.

It takes three calls, `observe`, `rewrite` and `judge`, so that a crash of TensorFlow on the
original can be told from one on the result, and the rewrite can be made in another process.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from tests.passes.fuzz.op_defs import MalformedError, check_nodes
from tests.passes.fuzz.routes import Fault
from tests.passes.random_graphs import optimized
from tfgraft.testing.running import Outcome, Plan, Trial, first_line
from tfgraft.tools.conformance.cases import Case
from tfgraft_api import StatusError, ancestors
from tfgraft_passes.shortcuts import worth

_REPEATS = 50
_REFUSALS = (ValueError, tf.errors.OpError)
_FEATURES_BY_OP = {
    "conditionals": re.compile("(Stateless)?(If|Case)|Switch"),
    "loops": re.compile("(Stateless)?While|LoopCond"),
    "calls": re.compile("(Stateful)?PartitionedCall"),
    "checks": re.compile("Assert|CheckNumerics"),
    "state": re.compile("VarHandleOp|VariableV2"),
    "convolutions": re.compile(".*Conv2[Dd].*"),
}


@dataclass
class Observation:
    """How the original behaves, without Grappler."""

    case: Case
    model: GraphDef | Path
    plan: Plan
    trials: list[Trial]
    outcomes: list[Outcome]
    features: set[str]


@dataclass
class Verdict:
    kind: str
    """"clean", "skipped" if the original does not run, or else what is wrong."""
    detail: str = ""
    features: set[str] = field(default_factory=set)
    passes: set[str] = field(default_factory=set)

    @property
    def is_failure(self):
        return self.kind not in ("clean", "skipped")


def observe(case, setting, folder):
    """An `Observation`, or the `Verdict` that there is nothing to compare with."""
    graph, trials = case.open(), case.trials_at(setting.accuracy)
    plan = Plan.of(graph)
    try:
        model = setting.route.store(case, folder)
        outcomes = setting.route.run(model, plan, trials, grappler=False)
    except _REFUSALS as error:
        return Verdict("skipped", f"the original does not load: {first_line(error)}")
    pairs = zip(trials, outcomes, strict=True)
    if all(isinstance(outcome, str) or trial.breaks_declarations for trial, outcome in pairs):
        return Verdict("skipped", f"the original fails on every input: {outcomes[:1]}")
    return Observation(case, model, plan, trials, outcomes, _features(graph, case.marks))


@patch.object(worth, "SCALE", 0)  # Else no graph this small would get a shortcut.
def rewrite(original, setting, runs_twice=False):
    """What was `Written`, or the `Verdict` that it is wrong on its face."""
    try:
        written = setting.route.optimize(original.model, original.case, setting.accuracy)
        check_nodes(written.graph_def)
        if runs_twice:
            _check_second_run(written.graph_def, original.case, setting)
    except StatusError as error:
        return Verdict("error", error.message, original.features)
    except MalformedError as error:
        return Verdict("malformed", str(error), original.features)
    except Fault as fault:
        return Verdict(*fault.args, original.features)
    return written


def judge(original, written, setting):
    try:
        _compare(original, written.model, setting)
    except Fault as fault:
        return Verdict(*fault.args, original.features)
    return Verdict("clean", "", {*original.features, *written.features}, written.passes)


def examine(case, setting, folder, runs_twice=False):
    """All three steps, in this process."""
    if isinstance(original := observe(case, setting, folder), Verdict):
        return original
    written = rewrite(original, setting, runs_twice)
    return written if isinstance(written, Verdict) else judge(original, written, setting)


def _compare(original, result, setting):
    def run(model, trials, grappler):
        return setting.route.run(model, original.plan, trials, grappler)

    def problem(trial, want, got):
        got = setting.route.comparable(trial, want, got)
        return original.case.problem(trial, want, got, setting.accuracy)

    try:
        outcomes = run(result, original.trials, setting.grappler)
    except _REFUSALS as error:
        try:
            run(original.model, original.trials, setting.grappler)
        except _REFUSALS:
            raise Fault("skipped", f"Grappler breaks the original: {first_line(error)}") from None
        raise Fault("unrunnable", first_line(error)) from None
    for trial, want, got in zip(original.trials, original.outcomes, outcomes, strict=True):
        if not (found := problem(trial, want, got)):
            continue
        # Grappler may change what the original gives, even to a race between a read and a write.
        # The result may then give any answer that the original does.
        usual = run(original.model, [trial] * _REPEATS, grappler=True) if setting.grappler else ()
        alike = (each for each in usual if isinstance(each, str) == isinstance(got, str))
        if any(not problem(trial, each, got) for each in alike):
            continue
        raise Fault("results", found)


def _check_second_run(result, case, setting):
    settings = setting.route.settings
    again, _ = optimized(result, case.interface, setting.accuracy, case.samples, **settings)
    if again.to_graph_def() != result:
        events = [event for event in again.library.journal.events if event.plugin]
        raise Fault("second run", repr(events[:3]))


def _features(main, marks):
    """Only of the nodes that a run needs."""
    library, needed = main.library, list(ancestors(main.preserved))
    for name in library.reachable(name for node in needed for name in node.functions):
        needed += ancestors(library[name].body.preserved)
    op_types = {node.op for node in needed}
    found = {name for name, ops in _FEATURES_BY_OP.items() if any(map(ops.fullmatch, op_types))}
    return found.union(*(marks.get(node.name, ()) for node in needed))
