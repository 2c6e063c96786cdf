"""The same passes less some lossy edits, whose tolerance would hide faults in all the others."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from tfgraft.driver.attempt import Attempt
from tfgraft.plugins.registry import Plugin
from tfgraft.plugins.schedule import Pass, Schedule
from tfgraft_api import Code, Event, Graph, GrapplerItem, Lossy, StatusError
from tfgraft_api.graph.node import GUARD_SUFFIX


def without_loss(attempt: Attempt, lossy: Pass) -> Schedule:
    passes = attempt.schedule
    if not isinstance(lossy, Plugin) or _is_all_lossy(lossy, attempt):
        return passes.only([each for each in passes.passes if each is not lossy])
    return with_loss_at((), attempt, lossy)


def with_loss_at(roots: Collection[str], attempt: Attempt, lossy: Plugin) -> Schedule:
    """Of the plugin's lossy edits, only those to the nodes of these names are made."""
    passes, twin = attempt.schedule, _declining_loss(lossy, frozenset(roots))
    return replace(
        passes,
        built_in=[twin if each is lossy else each for each in passes.built_in],
        others=[twin if each is lossy else each for each in passes.others],
    )


def lossy_roots(attempt: Attempt, plugin: Plugin) -> list[str]:
    """The names of the nodes that it edited with loss. Empty if an edit was no transaction."""
    edits = (e for e in _changes(plugin, attempt) if GUARD_SUFFIX not in e.node)
    roots = dict.fromkeys(e.root for e in edits if isinstance(e.accuracy, Lossy))
    return [] if "" in roots else list(roots)


def _changes(plugin: Plugin, attempt: Attempt) -> list[Event]:
    events = (event for history in attempt.histories for event in history.events)
    return [event for event in events if event.plugin == plugin.name and event.is_change]


def _is_all_lossy(plugin: Plugin, attempt: Attempt) -> bool:
    promises = [event.accuracy for event in _changes(plugin, attempt)]
    return all(isinstance(each, Lossy) for each in (plugin.params.accuracy, *promises))


def _declining_loss(plugin: Plugin, roots: frozenset[str]) -> Plugin:
    params = plugin.params
    optimize = params.optimizer.optimize_func
    is_lossy_by_default = isinstance(params.accuracy, Lossy) and not roots

    def declining(state: Any, graph: Graph, item: GrapplerItem) -> Any:
        assert optimize, "registration checks this"
        journal = graph.library.journal
        unstated, journal.lossy_roots = journal.unstated_edits, roots
        try:
            result = optimize(state, graph, item)
        finally:
            journal.lossy_roots = None
        is_replaced = result is not None and result is not graph
        if is_lossy_by_default and (is_replaced or journal.unstated_edits != unstated):
            raise StatusError(Code.ABORTED, "its lossy edits cannot be declined one by one")
        return result

    optimizer = replace(params.optimizer, optimize_func=declining)
    accuracy = None if is_lossy_by_default else params.accuracy
    return replace(plugin, params=replace(params, optimizer=optimizer, accuracy=accuracy))
