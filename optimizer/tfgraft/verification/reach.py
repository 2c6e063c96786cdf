"""Which outputs of an entry its inputs can change, going by the graph alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from operator import itemgetter

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfgraft.execution.graph_index import Body, GraphIndex, TensorName, attr_of, node_of
from tfgraft.verification.entry_points import EntryPoint
from tfgraft_api import ops, reachable


class Reach(IntEnum):
    NONE = 0
    SHAPES = 1
    """Only through the shape of something, as in a row of labels that is tiled to the batch."""
    VALUES = 2


def reach_of_outputs(graph: GraphIndex, entry: EntryPoint) -> dict[str, Reach]:
    """In doubt, the values reach it."""
    free = [each.tensor for each in entry.inputs if not each.pinned]
    body = graph.body(entry.body) if entry.body else graph.main
    ends = body.results if entry.body else [*map(TensorName.parse, entry.outputs.values())]
    if entry.writes_state or len(ends) != len(entry.outputs):
        return dict.fromkeys(entry.outputs, Reach.VALUES if free else Reach.NONE)
    reached = _Spreader(graph).spread(body, dict.fromkeys(free, Reach.VALUES))
    return {key: reached.get(end, Reach.NONE) for key, end in zip(entry.outputs, ends, strict=True)}


class _Spreader:
    def __init__(self, graph: GraphIndex) -> None:
        self._graph = graph
        self._results: dict[tuple[str, int], list[Reach]] = {}

    def spread(self, body: Body, seeds: Mapping[TensorName, Reach]) -> dict[TensorName, Reach]:
        branches = _branches(body)

        def onward(state: tuple[TensorName, Reach]) -> Iterator[tuple[TensorName, Reach]]:
            tensor, reach = state
            uses = [*body.uses.get(tensor, ()), *((n, -1) for n in branches.get(tensor.node, ()))]
            for node, index in uses:
                passed = ((port, min(each, reach)) for port, each in self._through(node, index))
                yield from ((TensorName(node.name, port), each) for port, each in passed if each)

        # Where a tensor is reached in both ways, the stronger comes last.
        return dict(sorted(reachable(seeds.items(), onward), key=itemgetter(1)))

    def _through(self, node: NodeDef, index: int) -> Iterable[tuple[int, Reach]]:
        """How much of one input each output gets. A control input has the index -1."""
        callee = attr_of(node, "f").func.name if node.op in ops.PLAIN_CALLS else node.op
        if index >= 0 and callee in self._graph.functions:
            return enumerate(self._of_argument(callee, index))
        if index >= 0 and node.op == "IdentityN":
            return [(index, Reach.VALUES)]
        passed = Reach.SHAPES if index >= 0 and node.op in ops.FROM_SHAPES else Reach.VALUES
        return ((port, passed) for port in range(len(self._graph.output_types(node)) or 1))

    def _of_argument(self, function: str, index: int) -> list[Reach]:
        if (key := (function, index)) not in self._results:
            body = self._graph.body(function)
            self._results[key] = [Reach.VALUES] * len(body.results)  # For a recursive call.
            seeds = {TensorName(name, 0): Reach.VALUES for name in body.arguments[index:][:1]}
            reached = self.spread(body, seeds)
            self._results[key] = [reached.get(each, Reach.NONE) for each in body.results]
        return self._results[key]


def _branches(body: Body) -> dict[str, list[NodeDef]]:
    """By each node, those that wait for it. Only with a `Switch` can that decide a value."""
    waiting: dict[str, list[NodeDef]] = {}
    if not ops.SWITCHES.isdisjoint(body.graph.ops):
        for node in body.nodes.values():
            for name in _pivots(body, node):
                waiting.setdefault(name, []).append(node)
    return waiting


def _pivots(body: Body, node: NodeDef) -> Iterator[str]:
    for name in (node_of(reference) for reference in node.input if reference.startswith("^")):
        if name in body.nodes and body.nodes[name].op in ops.FORWARDERS:
            yield name
