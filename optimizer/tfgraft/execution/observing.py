"""The values that some requests give in a graph as it is now, computed in a sandbox."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import NoReturn, TypeAlias

import numpy as np
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfgraft.execution import loaders
from tfgraft.execution.graph_index import node_of
from tfgraft.execution.loaders import Arrays, Loader, Request
from tfgraft.execution.probes import NEXT, QUEUED, Probe, add_queue
from tfgraft.execution.sandbox import (
    SAMPLE_TIMEOUT_FACTOR,
    Cause,
    Failure,
    LoadSpec,
    Sandbox,
    bytes_in,
    unload,
)
from tfgraft.model.model import Format, StoredModel
from tfgraft.plugins.references import offloaded_regions, with_references
from tfgraft.runtime.worker import borrowed_worker
from tfgraft_api import Array, Code, Graph, Library, StatusError, Value
from tfgraft_api.graph.tensor import is_plain

Observed: TypeAlias = Iterator[tuple[Array, ...]]


@dataclass(frozen=True)
class Rows(Request):
    """Rows that we grouped. If the model rejects one of them, the others still count."""

    singly: Callable[[], Iterable[Request]] = tuple


@dataclass(frozen=True)
class Required(Request):
    """One that the model must not reject."""


class UnobservableError(StatusError):
    def __init__(self, reason: str) -> None:
        self.reason = reason.removesuffix(".")
        message = f"The values cannot be observed on the samples: {self.reason}."
        super().__init__(Code.FAILED_PRECONDITION, message)


def observe(
    graph: Graph,
    values: Sequence[Value],
    requests: Sequence[Request],
    original: LoadSpec,
    *,
    as_shapes: bool = False,
) -> Observed:
    """The values or their shapes, each time that a request computes them.

    The graph is read at once. The requests name tensors of its main graph. `original` is loaded
    only if the values need its variables or tables. Raises `StatusError`.
    """
    for value in values:
        if not isinstance(value, Value) or value.node.graph is not graph or value.node.is_removed:
            message = f"observe takes a list of values of the item's graph, and not {value!r:.80}."
            raise StatusError(Code.INVALID_ARGUMENT, message)
        if value.dtype is None or not is_plain(value.dtype):
            message = f'"{value.name}" cannot be observed: it is no array of numbers or strings.'
            raise StatusError(Code.INVALID_ARGUMENT, message)
    alike = groupby(requests, lambda request: (tuple(request.feeds), tuple(request.fetches)))
    return chain(
        *[_observe_alike(graph, values, list(some), original, as_shapes) for _, some in alike]
    )


def _observe_alike(
    graph: Graph,
    values: Sequence[Value],
    requests: Sequence[Request],
    original: LoadSpec,
    as_shapes: bool,
) -> Iterable[tuple[Array, ...]]:
    main, first = graph.library.main, requests[0]
    inputs = (name for name in first.feeds if node_of(name) in main)
    fed = {main.value(name): name for name in inputs if main[name].is_fed}
    fetched = [main[node] for node in map(node_of, first.fetches) if node in main]
    probe = Probe(graph, values, fed, fetched)
    if not probe.is_reached:
        return []
    if (sources := probe.sources) is not None:
        taken = _shape_of if as_shapes else np.copy
        return (tuple(taken(each.feeds[fed[value]]) for value in sources) for each in requests)
    if not all(value.node in probe.live for value in probe.unfed):
        return []  # They belong to another signature.
    for value in probe.unfed:
        _refuse(f'they depend on the input "{value.node.name}", which the samples leave out')
    names, targets = probe.feeds, probe.targets

    def for_probe(request: Request) -> Request:
        return Request({names[value]: request.feeds[fed[value]] for value in names}, (), targets)

    largest = max(bytes_in(for_probe(each).feeds) for each in requests)
    spec = replace(_load_spec(probe, graph.library, original), sample_bytes=largest)
    return _run(spec, requests, for_probe, len(values), as_shapes)


def _shape_of(array: Array) -> Array:
    return np.array(array.shape, np.int32)


def _load_spec(probe: Probe, library: Library, original: LoadSpec) -> LoadSpec:
    graph_def = probe.graph_def(shared={node.name for node in original.meta_graph.graph_def.node})
    meta_graph, size = MetaGraphDef(), graph_def.ByteSize()
    if probe.has_state:
        meta_graph.CopyFrom(original.meta_graph)
        model, steps = replace(original.model, size=original.model.size + size), original.steps
    else:
        model, steps = StoredModel(Format.GRAPH_DEF, None, (), None, size), ()
    meta_graph.graph_def.MergeFrom(graph_def)
    regions = offloaded_regions([library])
    model, _ = with_references(replace(model, meta_graphs=(meta_graph,), offloaded=regions))
    return replace(original, model=model, meta_graph=model.meta_graphs[0], steps=steps)


def _run(
    spec: LoadSpec,
    requests: Sequence[Request],
    for_probe: Callable[[Request], Request],
    count: int,
    as_shapes: bool,
) -> Observed:
    """A request that the model rejects gives nothing, unless all are rejected."""
    names = [f"{NEXT}:{port}" for port in range(count)]
    queued = partial(add_queue, as_shapes=as_shapes)
    with borrowed_worker() as worker, closing(Sandbox(spec, worker, instrument=queued)) as box:

        def fetch(*tensors: str) -> Arrays:
            results = box.call(loaders.run, Request({}, tensors), sys.maxsize)
            return _refuse(results.reason) if isinstance(results, Failure) else results

        try:
            if failure := box.start(Loader.SESSION, grappler=False, fresh=False):
                _refuse(f"the graph cannot be loaded: {failure.reason}")
            pending, has_run, rejection = deque(requests), False, None
            while pending:
                request = pending.popleft()
                outcome = box.run(for_probe(request), SAMPLE_TIMEOUT_FACTOR)
                if not isinstance(outcome, Failure):
                    has_run = True
                elif outcome.cause is not Cause.REJECTED or isinstance(request, Required):
                    _refuse(outcome.reason)
                else:
                    rejection = rejection or outcome.reason
                    pending.extendleft(
                        reversed([*request.singly()] if isinstance(request, Rows) else [])
                    )
                for _ in range(int(fetch(f"{QUEUED}:0")[f"{QUEUED}:0"])):
                    arrays = fetch(*names)
                    if not isinstance(outcome, Failure):
                        yield tuple(arrays[name] for name in names)
            if rejection and not has_run:
                _refuse(rejection)
        finally:
            unload(worker)


def _refuse(reason: str) -> NoReturn:
    raise UnobservableError(reason)
