"""Answering `item.observe`, with the user's requests."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfgraft.execution.graph_index import GraphIndex, node_of
from tfgraft.execution.loaders import Arrays, Request
from tfgraft.execution.observing import Observed, Rows, observe
from tfgraft.execution.sandbox import LoadSpec
from tfgraft.model.model import Model, StoredModel
from tfgraft.model.opening import choose_meta_graphs
from tfgraft.model.options import Options
from tfgraft.model.samples import Sample
from tfgraft.verification.binding import renamed_tensor
from tfgraft.verification.entry_points import EntryPoint, declared_entries
from tfgraft.verification.initializers import setup_steps
from tfgraft.verification.samples import by_tensor, fitted_to, with_assumptions
from tfgraft.verification.traffic import read_samples
from tfgraft_api import Graph, Library, Value


@dataclass(frozen=True)
class Observer:
    """For the graphs of `model`, which was opened from `original` and then specialized."""

    original: StoredModel
    options: Options
    model: Model
    _known: dict[Library, tuple[list[Request], LoadSpec]] = field(default_factory=dict)

    def __call__(self, graph: Graph, values: Sequence[Value]) -> Observed:
        if self.options.samples is None:
            return iter(())
        if graph.library not in self._known:
            self._known[graph.library] = self._calls_of(graph.library)
        return observe(graph, values, *self._known[graph.library])

    def _calls_of(self, library: Library) -> tuple[list[Request], LoadSpec]:
        """Each sample goes to the one entry that it was read for."""
        original = self.original
        stored = choose_meta_graphs(original, self.options)[self.model.libraries.index(library)]
        index, options = GraphIndex(stored.graph_def), by_tensor(self.options, stored)
        declared = declared_entries(original, stored, index, options)
        entries = [with_assumptions(each, options) for each in declared]
        requests = []
        for sample in read_samples(original, self.options).calls:
            for entry in entries:
                if sample.entry in (None, entry.name) and (fitted := fitted_to(entry, sample)):
                    requests.append(self._request(entry, fitted, library.main))
                    break
        steps = setup_steps(original, stored, index, options)
        return requests, LoadSpec(original, stored, steps, 0)

    def _request(self, entry: EntryPoint, sample: Sample, main: Graph) -> Request:
        def name(old: str) -> str:
            new = renamed_tensor(old, self.options.rename)
            return new if node_of(new) in main else old  # Else a signature's key was renamed.

        tensors = {each.key: name(str(each.tensor)) for each in entry.inputs}
        fetches = list(map(name, (*entry.outputs.values(), *entry.targets)))

        def feeds(of: Sample) -> Arrays:
            return {tensors[key]: array for key, array in of.feeds.items()}

        def singly() -> list[Request]:
            rows = range(sample.rows if sample.are_rows and sample.rows > 1 else 0)
            return [Request(feeds(sample.take([row])), fetches) for row in rows]

        return Rows(feeds(sample), fetches, singly=singly)
