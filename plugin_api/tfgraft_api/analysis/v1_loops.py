"""The parts of v1 while loops."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from tfgraft_api import ops
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node
from tfgraft_api.graph.order import reachable


@dataclass(frozen=True)
class V1Loop:
    """A v1 loop, as seen from its condition, with its frame's `name` and its `switches`."""

    name: str
    test: Node
    """The `LoopCond`."""
    merges: list[Node]
    """The variables that the condition reads."""
    enters: list[Node]
    """Where those variables, and the other inputs of the condition, come in."""
    work: list[Node]
    """The nodes that compute the condition."""

    @property
    def switches(self) -> list[Node]:
        return [node for node in self.test.output.consumers if node.op == "Switch"]


def v1_loops_in(graph: Graph) -> list[V1Loop]:
    """The loops of the usual form: one condition, which reads at least one variable."""
    found = [loop for test in graph.find("LoopCond") if (loop := _loop_of(test))]
    counts = Counter(loop.name for loop in found)
    return [loop for loop in found if counts[loop.name] == 1]


def entry_of(merge: Node) -> Node | None:
    """The `Enter` that gives a loop variable its first value. None for any other node."""
    if merge.op not in ops.MERGES or len(merge.inputs) != 2 or merge.is_fed:
        return None
    sources = (value.node for value in merge.inputs)
    enter, back = sorted(sources, key=lambda node: node.op in ops.BACK_EDGES)
    is_a_loop = enter.op in ops.ENTERS and back.op in ops.BACK_EDGES
    return enter if is_a_loop and not enter.is_fed else None


def _sources_in_loop(node: Node) -> list[Node]:
    if enter := entry_of(node):
        return [enter, *node.control_inputs]
    return [] if node.op in ops.ENTERS or node.op in ops.EXITS else node.producers


def _loop_of(test: Node) -> V1Loop | None:
    region = reachable([test], _sources_in_loop)
    if any(node.is_fed or node.op in ops.EXITS for node in region):
        return None
    merges = list(filter(entry_of, region))
    enters = [node for node in region if node.op in ops.ENTERS]
    work = [node for node in region if node.op not in ops.ENTERS and not entry_of(node)]
    names = {enter.attrs["frame_name"] for enter in enters}
    if not merges or len(names) != 1:
        return None
    return V1Loop(names.pop(), test, merges, enters, work[1:])
