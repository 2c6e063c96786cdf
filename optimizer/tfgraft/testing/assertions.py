"""`assert_rewrites` and `assert_declines`."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from tfgraft.plugins.contract import check_input
from tfgraft.plugins.pipeline import Pipeline
from tfgraft.plugins.registry import Plugin, Registry
from tfgraft.testing.choosing import FixedChooser
from tfgraft.testing.gradients import gradient_difference
from tfgraft.testing.notation import parse_graph
from tfgraft.testing.promises import level_for, level_wanted, promised_accuracy, rules_of
from tfgraft.testing.rendering import render_graph
from tfgraft.testing.running import Plan, Trial, disagreement, run_trials
from tfgraft.testing.stock_ops import foreign_ops, in_stock_ops
from tfgraft.testing.structure import has_structure
from tfgraft.testing.trials import ORDINARY, trials_for
from tfgraft_api import (
    Accuracy,
    Graph,
    InitGraph,
    OptimizeFunc,
    Optimizer,
    OptimizerRegistrationParams,
    Rule,
    RuleSet,
    Settings,
)
from tfgraft_api.accuracy import Promise, loosest

Subject: TypeAlias = "Rule | OptimizeFunc | InitGraph | Sequence[Subject]"


def assert_rewrites(
    subject: Subject,
    before: str,
    after: str,
    *,
    inputs: Mapping[str, Any] | None = None,
    constants: Mapping[str, Any] | None = None,
    accuracy: Promise | None = None,
    plugin_options: Mapping[str, str] | None = None,
    portable: bool = False,
    choose: str | None = None,
    run: bool = True,
    gradients: bool = True,
) -> Graph:
    """Check that `subject` turns `before` into `after`, and that both give the same results.

    `subject` is a rule, a `RuleSet`, an `optimize_func`, an `init_graph`, or a list of those.
    Rewrites are held to the accuracy that they state, or else to `accuracy` or `EXACT`.
    `inputs` fixes some feeds, `constants` names arrays for the two texts, `choose` is the label
    of the alternative that `--tune` would pick, and
    `run=False` is for ops with no kernel or reference.
    Gradients by the inputs must be the same too, unless `gradients=False`.
    """
    __tracebackhide__ = True
    read = partial(parse_graph, before, constants)
    expected = parse_graph(after, constants)
    graph, held_to = _apply(subject, read, accuracy, portable, choose, plugin_options)
    expected.interface = graph.interface
    expected.library.entry_points = graph.library.entry_points
    if held_to is None:
        raise AssertionError(f"the graph was not changed.\n{_declines(graph)}")
    if not has_structure(graph, expected):
        shown = [_block("expected", expected), _block("got", graph), _declines(graph)]
        raise AssertionError("\n".join(["the graph is not the expected one.", *shown]))
    if run and (problem := _difference(read(), graph, held_to, inputs or {}, gradients)):
        raise AssertionError(f"{problem}\n{_block('rewritten', graph)}")
    return graph


def assert_declines(
    subject: Subject,
    before: str,
    reason: str = "",
    *,
    constants: Mapping[str, Any] | None = None,
    accuracy: Promise | None = None,
    plugin_options: Mapping[str, str] | None = None,
    portable: bool = False,
) -> Graph:
    """Check that `subject` leaves `before` alone, and declines with the words in `reason`."""
    __tracebackhide__ = True
    read = partial(parse_graph, before, constants)
    graph, _ = _apply(subject, read, accuracy, portable, None, plugin_options)
    original = read()
    marks = [{each.name: each.attrs for each in g.library} for g in (graph, original)]
    if not has_structure(graph, original) or marks[0] != marks[1]:
        raise AssertionError(f"the graph was changed.\n{_block('got', graph)}")
    reasons = [event.detail for event in graph.library.journal.events if not event.is_change]
    if reason and not any(reason in given for given in reasons):
        raise AssertionError(f"nothing was declined because {reason!r}.\n{_declines(graph)}")
    return graph


def _apply(
    subject: Subject,
    read: Callable[[], Graph],
    accuracy: Promise | None,
    portable: bool,
    label: str | None,
    plugin_options: Mapping[str, str] | None,
) -> tuple[Graph, Promise | None]:
    """The graph after the subject, and how closely it must match. None if it is unchanged."""
    plugins = _plugins(subject, plugin_options)
    stated = [*(rule.accuracy for rule in rules_of(plugins)), *(p.params.accuracy for p in plugins)]
    level = level_for(stated if accuracy is None else [accuracy])
    unstated = Accuracy.EXACT if accuracy is None else accuracy
    while True:
        graph = read()
        settings = Settings(accuracy=level, portable=portable, tune=label is not None)
        active = _run(plugins, graph, settings, unstated, label)
        if accuracy is not None or level_wanted(graph) <= level:
            break
        level = level_wanted(graph)
    if not active:
        return graph, None
    own = loosest([p.params.accuracy for p in active if p.params.accuracy is not None])
    return graph, loosest([promised_accuracy(graph, own), unstated])


def _run(
    plugins: list[Plugin], graph: Graph, settings: Settings, unstated: Promise, label: str | None
) -> list[Plugin]:
    """Gives those that changed something."""
    check_input(graph.library)
    journal = graph.library.journal
    journal.records_declines = True
    journal.explains_mismatch = lambda node: True
    journal.events.clear()
    pipeline, active = Pipeline(graph, settings, FixedChooser(label)), []
    for plugin in plugins:
        for body in graph.library.graphs:
            body.shapes.refresh()
        own = unstated if plugin.params.accuracy is None else plugin.params.accuracy
        if pipeline.run_plugin(replace(plugin, params=replace(plugin.params, accuracy=own))):
            active.append(plugin)
    return active


def _plugins(subject: Subject, options: Mapping[str, str] | None) -> list[Plugin]:
    registry, functions = Registry(plugin_options=options), _functions(subject)
    init_graphs = [each for each in functions if len(inspect.signature(each).parameters) == 1]
    registered = {id(each): each for each in init_graphs}
    plugins = {key: registry.register(each) for key, each in registered.items()}
    registry.check_options()
    return [plugins.get(id(each)) or _as_plugin(each) for each in functions]


def _functions(subject: Subject) -> list[Any]:
    if isinstance(subject, Sequence):
        return [function for entry in subject for function in _functions(entry)]
    return [RuleSet(subject) if isinstance(subject, Rule) else subject]


def _as_plugin(optimize_func: OptimizeFunc) -> Plugin:
    params = OptimizerRegistrationParams(optimizer=Optimizer(optimize_func=optimize_func))
    return Plugin("under test", getattr(optimize_func, "__module__", ""), params)


def _difference(
    original: Graph,
    rewritten: Graph,
    accuracy: Promise,
    inputs: Mapping[str, Any],
    gradients: bool,
) -> str | None:
    original, rewritten = in_stock_ops(original), in_stock_ops(rewritten)
    if missing := foreign_ops(original) or foreign_ops(rewritten):
        return (
            f"TensorFlow cannot run {missing[0]}. Give it a reference with declare_op, "
            "or pass run=False to compare the structure alone."
        )
    plan, trials = Plan.of(original), trials_for(original, accuracy, inputs)
    expected = run_trials(original.to_graph_def(), plan, trials)
    if all(isinstance(outcome, str) for outcome in expected):
        return f"the graph before fails on every input tried, so give inputs={{...}}: {expected[0]}"
    actual = run_trials(rewritten.to_graph_def(), plan, trials)
    for trial, want, got in zip(trials, expected, actual, strict=True):
        if problem := disagreement(trial, want, got, accuracy):
            return f"the rewrite is not {accuracy.name}: {problem}\n{_inputs(trial)}"
    ordinary = [trial for trial in trials if trial.label == ORDINARY]
    if gradients and (found := gradient_difference(original, rewritten, ordinary, accuracy)):
        trial, problem = found
        advice = "If the result need not be differentiated, pass gradients=False."
        return f"the gradient by an input differs: {problem}\n{advice}\n{_inputs(trial)}"
    return None


def _inputs(trial: Trial) -> str:
    feeds = (f"\n  {name} = {array.tolist()!r:.400}" for name, array in trial.feeds.items())
    return f"inputs:{''.join(feeds)}"


def _block(title: str, graph: Graph) -> str:
    return f"{title}:\n{textwrap.indent(render_graph(graph), '  ')}"


def _declines(graph: Graph) -> str:
    events = [event for event in graph.library.journal.events if not event.is_change]
    verbs = {"declined": "declined", "unmatched": "did not match"}
    lines = (f'{e.rule or "the pass"} {verbs[e.action]} "{e.node}": {e.detail}' for e in events)
    return "\n".join(dict.fromkeys(lines)) or "Nothing was declined."
