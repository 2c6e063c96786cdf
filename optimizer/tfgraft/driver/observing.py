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
from tfgraft.verification.samples import by_tensor, read_samples, with_assumptions, with_samples
from tfgraft_api import Graph, Value


@dataclass(frozen=True)
class Observer:
    """For the graphs of `model`, which was opened from `original` and then specialized."""

    original: StoredModel
    options: Options
    model: Model

    def __call__(self, graph: Graph, values: Sequence[Value]) -> Observed:
        library, options = graph.library, self.options
        stored = choose_meta_graphs(self.original, options)[self.model.libraries.index(library)]
        samples, requests = read_samples(options.samples), []
        if not samples:
            return iter(())
        index, options = GraphIndex(stored.graph_def), by_tensor(options, stored)
        entries = declared_entries(self.original, stored, index, options)
        for entry in with_samples([with_assumptions(e, options) for e in entries], samples)[0]:
            if feeds := {str(i.tensor): i.value for i in entry.inputs if i.is_sampled}:
                requests.append(Request(feeds, list(entry.outputs.values())))
        steps = setup_steps(self.original, stored, index, options)
        renamed = [self._renamed(each, library.main) for each in requests[:1]]
        return observe(graph, values, renamed, LoadSpec(self.original, stored, steps, 0))

    def _renamed(self, request: Request, main: Graph) -> Request:
        def name(old: str) -> str:
            new = renamed_tensor(old, self.options.rename)
            return new if node_of(new) in main else old  # Else a signature's key was renamed.

        feeds = {name(old): array for old, array in request.feeds.items()}
        return replace(request, feeds=feeds, fetches=list(map(name, request.fetches)))
