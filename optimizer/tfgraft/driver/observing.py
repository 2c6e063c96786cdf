"""Answering `item.observe`, with the user's requests."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfgraft.execution.graph_index import GraphIndex, node_of
from tfgraft.execution.loaders import Request
from tfgraft.execution.observing import Observed, observe
from tfgraft.execution.sandbox import LoadSpec
from tfgraft.model.model import Model, StoredModel
from tfgraft.model.opening import choose_meta_graphs
from tfgraft.model.options import Options
from tfgraft.verification.binding import renamed_tensor
from tfgraft.verification.entry_points import declared_entries
from tfgraft.verification.initializers import setup_steps
from tfgraft.verification.samples import by_tensor, fitted_to, with_assumptions
from tfgraft.verification.traffic import read_samples
from tfgraft_api import Graph, Value


@dataclass(frozen=True)
class Observer:
    """For the graphs of `model`, which was opened from `original` and then specialized."""

    original: StoredModel
    options: Options
    model: Model

    def __call__(self, graph: Graph, values: Sequence[Value]) -> Observed:
        library = graph.library
        stored = choose_meta_graphs(self.original, self.options)[
            self.model.libraries.index(library)
        ]
        if not (samples := read_samples(self.original, self.options)):
            return iter(())
        index, options = GraphIndex(stored.graph_def), by_tensor(self.options, stored)
        declared = declared_entries(self.original, stored, index, options)
        entries = {each.name: with_assumptions(each, options) for each in reversed(declared)}
        requests = []
        for sample in samples.calls:
            entry = entries.get(sample.entry) if sample.entry is not None else None
            if entry and (fitted := fitted_to(entry, sample)):
                feeds = {
                    str(i.tensor): fitted.feeds[i.key]
                    for i in entry.inputs
                    if i.key in fitted.feeds
                }
                requests.append(
                    self._renamed(
                        Request(feeds, [*entry.outputs.values(), *entry.targets]), library.main
                    )
                )
        steps = setup_steps(self.original, stored, index, options)
        return observe(graph, values, requests, LoadSpec(self.original, stored, steps, 0))

    def _renamed(self, request: Request, main: Graph) -> Request:
        def name(old: str) -> str:
            new = renamed_tensor(old, self.options.rename)
            return new if node_of(new) in main else old  # Else a signature's key was renamed.

        feeds = {name(old): array for old, array in request.feeds.items()}
        return replace(request, feeds=feeds, fetches=list(map(name, request.fetches)))
