"""A graph to try a plugin on, and whether what comes back computes the same."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfgraft.testing import parse_graph
from tfgraft.testing.random_graphs import (
    CHECK_MESSAGE,
    FEATURES,
    RandomGraph,
    pack_strings,
    random_graph,
)
from tfgraft.testing.running import (
    Outcome,
    Plan,
    Trial,
    disagreement,
    fair_trials,
    first_line,
    run_trials,
)
from tfgraft_api import Accuracy, Array, Graph, Interface, Lossy
from tfgraft_api.accuracy import Promise, loosest

Runner: TypeAlias = Callable[[GraphDef, Plan, Sequence[Trial]], list[Outcome]]

_NO_KERNEL = re.compile(r"Op type not registered|No OpKernel was registered|No registered '")
_NOISE = 2e-5
"""A random graph's values are near 1, so this is what rounding leaves where they cancel."""


@dataclass(frozen=True)
class Case:
    graph_def: GraphDef
    interface: Interface
    trials: Sequence[Trial] | None
    """None for a piece of somebody's model, which only verification may run."""
    best_accuracy: Accuracy = Accuracy.EXACT
    """How XLA rounds depends on how the graph is spelled, so it allows no exact comparison."""
    marks: Mapping[str, set[str]] = field(default_factory=dict)
    samples: Mapping[str, Array] | None = None

    @classmethod
    def random(
        cls, seeds: Sequence[int], features: Sequence[str] = tuple(FEATURES), allows_v1: bool = True
    ) -> Case:
        return cls.of(random_graph(seeds, features, allows_v1))

    @classmethod
    def of(cls, drawn: RandomGraph) -> Case:
        graph = parse_graph(drawn.text)
        graph_def = graph.to_graph_def()
        pack_strings(graph_def)
        best = Accuracy.ROUNDING if drawn.is_compiled else Accuracy.EXACT
        trials = fair_trials(graph, drawn.trials)
        return cls(graph_def, graph.interface, trials, best, drawn.marks, drawn.samples)

    def open(self) -> Graph:
        graph = Graph.from_graph_def(self.graph_def)
        graph.interface = self.interface
        return graph

    def trials_at(self, accuracy: Promise) -> list[Trial]:
        is_exact = loosest([accuracy, self.best_accuracy]) is Accuracy.EXACT
        return [trial for trial in self.trials or () if is_exact or not trial.is_for_exact_only]

    def problem(
        self,
        trial: Trial,
        want: Outcome,
        got: Outcome,
        accuracy: Promise,
        keeps_checks: bool = True,
    ) -> str | None:
        """Where the original fails, a rewritten graph must too only if a check is the cause."""
        if isinstance(want, str) and not (keeps_checks and CHECK_MESSAGE in want):
            return None
        accuracy = loosest([accuracy, self.best_accuracy])
        noise = accuracy.tolerance if isinstance(accuracy, Lossy) else max(_NOISE, trial.noise)
        return disagreement(trial, want, got, accuracy, 0 if accuracy is Accuracy.EXACT else noise)


class Comparison(NamedTuple):
    problem: str | None = None
    obstacle: str | None = None
    """Why nothing was compared."""


def compare_trials(
    case: Case,
    rewritten: GraphDef,
    accuracy: Promise,
    run_rewritten: Runner = run_trials,
    keeps_checks: bool = True,
) -> Comparison:
    trials, plan = case.trials_at(accuracy), Plan.of(case.open())
    try:
        expected = run_trials(case.graph_def, plan, trials)
    except (ValueError, tf.errors.OpError) as error:
        return Comparison(obstacle=f"the original does not run: {first_line(error)}")
    try:
        actual = run_rewritten(rewritten, plan, trials)
    except (ValueError, tf.errors.OpError) as error:
        if _NO_KERNEL.search(reason := first_line(error)):
            return Comparison(obstacle=reason)
        return Comparison(problem=f"TensorFlow cannot run the result: {reason}")
    for trial, want, got in zip(trials, expected, actual, strict=True):
        if isinstance(got, str) and _NO_KERNEL.search(got):  # In a function, it shows only now.
            return Comparison(obstacle=got)
        if problem := case.problem(trial, want, got, accuracy, keeps_checks):
            return Comparison(problem)
    if all(isinstance(outcome, str) for outcome in expected):
        return Comparison(obstacle="the original fails on every input")
    return Comparison()
