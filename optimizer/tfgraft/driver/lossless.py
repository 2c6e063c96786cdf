"""The same passes less one's lossy edits, whose tolerance would hide faults in all the others."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tfgraft.driver.attempt import Attempt
from tfgraft.plugins.registry import Plugin
from tfgraft.plugins.schedule import Pass, Schedule
from tfgraft_api import Code, Graph, GrapplerItem, Lossy, StatusError


def without_loss(attempt: Attempt, lossy: Pass) -> Schedule:
    passes = attempt.schedule
    if not isinstance(lossy, Plugin) or _is_all_lossy(lossy, attempt):
        return passes.only([each for each in passes.passes if each is not lossy])
    twin = _declining_loss(lossy)
    return replace(
        passes,
        built_in=[twin if each is lossy else each for each in passes.built_in],
        others=[twin if each is lossy else each for each in passes.others],
    )


def _is_all_lossy(plugin: Plugin, attempt: Attempt) -> bool:
    events = (event for history in attempt.histories for event in history.events)
    promises = [e.accuracy for e in events if e.plugin == plugin.name and e.is_change]
    return all(isinstance(each, Lossy) for each in (plugin.params.accuracy, *promises))


def _declining_loss(plugin: Plugin) -> Plugin:
    params = plugin.params
    optimize, is_lossy_by_default = (
        params.optimizer.optimize_func,
        isinstance(params.accuracy, Lossy),
    )

    def declining(state: Any, graph: Graph, item: GrapplerItem) -> Any:
        assert optimize, "registration checks this"
        journal = graph.library.journal
        unstated, journal.declines_lossy = journal.unstated_edits, True
        try:
            result = optimize(state, graph, item)
        finally:
            journal.declines_lossy = False
        is_replaced = result is not None and result is not graph
        if is_lossy_by_default and (is_replaced or journal.unstated_edits != unstated):
            raise StatusError(Code.ABORTED, "its lossy edits cannot be declined one by one")
        return result

    optimizer = replace(params.optimizer, optimize_func=declining)
    accuracy = None if is_lossy_by_default else params.accuracy
    return replace(plugin, params=replace(params, optimizer=optimizer, accuracy=accuracy))
