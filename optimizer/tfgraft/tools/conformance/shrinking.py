"""Making a failing graph small enough to read."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from random import Random
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfgraft.runtime.inference import infer_inputs
from tfgraft.testing.literals import random_array
from tfgraft.testing.running import INIT, Trial
from tfgraft.tools.conformance.cases import Case
from tfgraft_api import Graph, Interface, Node, StatusError, Value, ancestors, ops, split_name

Move: TypeAlias = Callable[[Graph], None]

_MOST_SECONDS = 120
_SIZE_WHEN_UNKNOWN = 2


def shrink(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    """Try small edits in a seeded random order, and keep each after which the case still fails."""
    rng, deadline = Random(0), time.monotonic() + _MOST_SECONDS
    while True:
        graph = case.open()
        moves = list(_moves(graph))
        rng.shuffle(moves)
        moves.sort(key=lambda move: move.func not in (_fetch_only, _cut))  # These remove the most.
        for move in moves:
            if time.monotonic() > deadline:
                return case
            if (smaller := _after(case, move)) is None or _size(smaller.open()) >= _size(graph):
                continue
            if still_fails(smaller):
                case = smaller
                break
        else:
            return case


def _size(main: Graph) -> int:
    nodes = [node for graph in main.library.graphs for node in graph.nodes]
    interface = main.interface
    names = len(interface.feeds) + len(interface.fetches) + len(interface.keep)
    return names + sum(3 + len(node.control_inputs) for node in nodes)


def _moves(main: Graph) -> Iterator[partial[None]]:
    for name in sorted(main.interface.names - {INIT}):
        yield partial(_release, name)
    has_loops = any(graph.find("Enter", *ops.LOOPS) for graph in main.library.graphs)
    for graph in main.library.graphs:
        function = graph.function_name
        for node in graph:
            for source in node.control_inputs if _is_idle(node) else ():
                yield partial(_drop_control_edge, function, source.name, node.name)
            for value in filter(_is_plain, node.outputs if node.inputs else ()):
                if function is None:
                    yield partial(_fetch_only, value.name)
                    yield partial(_cut, value.name)
                may_count_turns = has_loops and value.dtype.is_integer
                for index, operand in enumerate(() if may_count_turns else node.inputs):
                    if operand.dtype is value.dtype and node.op not in ops.V1_CONTROL_FLOW:
                        yield partial(_bypass, function, value.name, index)


def _is_plain(value: Value) -> bool:
    return value.dtype not in (None, tf.resource, tf.variant) and not value.is_ref


def _is_idle(node: Node) -> bool:
    """Without the order of stateful nodes, the original would have no single answer."""
    return node.is_pure or node.op == "Assert"


def _body(main: Graph, function: str | None) -> Graph:
    return main if function is None else main.library[function].body


def _release(name: str, graph: Graph) -> None:
    def others(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(other for other in names if split_name(other)[0] != name)

    old = graph.interface
    feeds = old.feeds if graph[name].op == "Placeholder" else others(old.feeds)
    graph.interface = Interface(feeds, others(old.fetches), others(old.keep))


def _fetch_only(name: str, graph: Graph) -> None:
    keep = tuple(kept for kept in graph.interface.keep if kept == INIT)
    graph.interface = Interface(graph.interface.feeds, (name,), keep)


def _cut(name: str, graph: Graph) -> None:
    value = graph.value(name)
    attrs = {"dtype": value.dtype, "shape": infer_inputs(graph)().get(value)}
    source = graph.add("Placeholder", (), attrs, name="input")
    graph.replace_uses(value, source.output)
    graph.interface = replace(graph.interface, feeds=(*graph.interface.feeds, source.name))


def _bypass(function: str | None, name: str, index: int, main: Graph) -> None:
    graph = _body(main, function)
    value = graph.value(name)
    graph.replace_uses(value, value.inputs[index])


def _drop_control_edge(function: str | None, source: str, target: str, main: Graph) -> None:
    graph = _body(main, function)
    graph.remove_control_edge(graph[source], graph[target])


def _after(case: Case, move: Move) -> Case | None:
    graph = case.open()
    try:
        move(graph)
        _prune(graph)
        graph_def = graph.to_graph_def()
    except StatusError:
        return None
    if not graph.interface.fetches:
        return None
    trials = case.trials and [_refit(trial, graph) for trial in case.trials]
    return replace(case, graph_def=graph_def, interface=graph.interface, trials=trials)


def _prune(main: Graph) -> None:
    """Unlike a pass, this may drop inputs too."""
    old = main.interface
    for graph in main.library.graphs:
        roots = graph.preserved if graph.function else map(main.__getitem__, old.fetches + old.keep)
        needed = ancestors(roots)
        graph.remove(*(node for node in graph if node not in needed))
    main.library.remove_unreachable()
    main.interface = replace(old, feeds=tuple(n for n in old.feeds if split_name(n)[0] in main))


def _refit(trial: Trial, graph: Graph) -> Trial:
    feeds = {name: array for name, array in trial.feeds.items() if name in graph.interface.feeds}
    for node in graph.find("Placeholder"):
        if node.name not in feeds:
            declared = node.declared_shape.as_list() if node.declared_shape else []
            sizes = [_SIZE_WHEN_UNKNOWN if size is None else size for size in declared]
            low = -2 if node.output.dtype.is_floating else 0
            rng = np.random.default_rng(len(feeds))
            feeds[node.name] = random_array(rng, node.output.dtype, sizes, low, 2)
    return replace(trial, feeds=feeds)
