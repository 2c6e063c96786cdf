"""When a node runs: in which v1 loop, on which v1 branches, and for which outputs."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from tfgraft_api import ops
from tfgraft_api.analysis.branches import Branches
from tfgraft_api.analysis.frames import Frame, Frames
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import reachable


class Context(NamedTuple):
    """Nodes with equal contexts run in just the same cases. Sets are held as bits."""

    frames: Frame
    gates: int
    """The v1 branches and loops that can leave it dead."""
    sinks: int
    """The preserved nodes that need it."""

    def covers(self, other: Context) -> bool:
        """Whether a node here runs whenever one in the other context does."""
        is_needed, is_alive = not other.sinks & ~self.sinks, not self.gates & ~other.gates
        return self.frames == other.frames and is_needed and is_alive


class Contexts:
    """Of a graph as it is now."""

    def __init__(self, graph: Graph, *, across_outputs: bool = False) -> None:
        """With `across_outputs`, outputs count as one if they need the same feeds and effects."""
        order = list(graph)
        self._frames, self._branches = Frames(), Branches()
        self._sinks = _sinks(graph, order, across_outputs)
        if not ops.V1_CONTROL_FLOW.isdisjoint(graph.op_types):
            for node in order:
                self._branches.visit(node)

    def of(self, place: Node | Value) -> Context:
        """Of a node's outputs. A `Switch`'s differ, so ask for each."""
        node = place.node if isinstance(place, Value) else place
        return Context(self._frames.of(node), self._branches.gates(place), self._sinks[node])


def _sinks(graph: Graph, order: list[Node], across_outputs: bool) -> dict[Node, int]:
    """A function computes all its results, but the caller of a main graph picks and feeds."""
    sinks = dict.fromkeys(order, 0)
    kinds: dict[Hashable, int] = {}
    for node in graph.preserved:
        kind = None if graph.function else _needs(node) if across_outputs else node
        sinks[node] = kinds.setdefault(kind, 1 << len(kinds))
    own = {node: sinks[node] for node in order if node.is_fed}
    has_loops, is_growing = not ops.BACK_EDGES.isdisjoint(graph.op_types), True
    while is_growing:
        is_growing = False
        for node in reversed(order):
            needed_by = own.get(node, sinks[node])
            for source in node.producers:
                if needed_by & ~sinks[source]:
                    sinks[source] |= needed_by
                    is_growing = has_loops
    return sinks


def _needs(sink: Node) -> frozenset[Node]:
    """What a caller who fetches the node must feed, and the effects and checks that then run."""
    above = reachable(
        [sink], lambda node: () if node.is_fed and node is not sink else node.producers
    )
    return frozenset(n for n in above if n.is_fed or n.has_side_effects or n.op == "EnsureShape")
