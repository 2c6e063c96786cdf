"""Where the time goes before and after, for the page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tfgraft.driver.optimization import Optimization
from tfgraft.model.formatting import place
from tfgraft.tools.profiling.profiler import profile_workload
from tfgraft.tools.profiling.records import NodeTime, Profile
from tfgraft_api import Graph, Node, reachable


@dataclass(frozen=True)
class Times:
    tags: frozenset[str]
    """Of the meta graph that ran."""
    profiles: tuple[Profile, ...]
    """The original's, then the result's."""

    @classmethod
    def of(cls, result: Optimization, threads: int) -> Times:
        """Runs both models. Raises `StatusError` if they cannot be traced."""
        workloads = result.workloads()
        tags = frozenset(workloads[0].spec.meta_graph.meta_info_def.tags)
        return cls(tags, tuple(profile_workload(each, threads) for each in workloads))

    @property
    def ops(self) -> list[tuple[str, float, float]]:
        """Each op with its seconds in both, the slowest first."""
        old, new = ({each.op: each.seconds for each in it.ops} for it in self.profiles)
        rows = [(op, old.get(op, 0.0), new.get(op, 0.0)) for op in old | new]
        return sorted(rows, key=lambda row: -max(row[1:]))


class Run(NamedTuple):
    """A kernel of the runtime, and the nodes of the model that it ran for."""

    kernel: NodeTime
    nodes: list[Node]
    """Its own node, and then the calls around it, innermost first."""
    last: Node | None
    """Of the nodes that it fused."""


class NodeTimes:
    """One model's profile, laid over its graphs. Without a profile, nothing takes any time."""

    def __init__(self, main: Graph, profile: Profile | None) -> None:
        self.total = profile.op_seconds if profile else 0.0
        self.runs = list(_runs(main, profile)) if profile else []
        self.seconds: dict[Node | Graph, float] = defaultdict(float)
        """A call, a loop, a branch or a graph has the time of all that it runs."""
        self.kernels: dict[Node, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        """The seconds of a node's own kernels, by the runtime's name for their op."""
        for kernel, nodes, _ in self.runs:
            holders: set[Node | Graph] = {*nodes, *(node.graph for node in nodes)}
            for each in holders:
                self.seconds[each] += kernel.seconds
            for node in nodes[:1]:
                self.kernels[node][kernel.op] += kernel.seconds
        whole = [node for node in self.kernels if not any(map(self.seconds.get, called_by(node)))]
        self.untraced = reachable(
            (graph for node in whole for graph in called_by(node)),
            lambda graph: (callee for node in graph for callee in called_by(node)),
        )
        """The functions inside a call that ran as one kernel, as when XLA compiles it."""


def called_by(node: Node) -> list[Graph]:
    functions = map(node.graph.library.get, dict.fromkeys(node.functions))
    return [function.body for function in functions if function]


def _runs(main: Graph, profile: Profile) -> Iterator[Run]:
    at = {node.place: node for graph in main.library.graphs for node in graph}

    def own(kernel: NodeTime) -> Node | None:
        """The runtime names what it adds for a loop or a branch after that node."""
        name = kernel.product or kernel.node
        found = at.get(place(name, kernel.function))
        while found is None and (name := name.rpartition("/")[0]):
            outer = at.get(place(name, kernel.function))
            found = outer if outer and outer.is_call else None
        return found

    for kernel in profile.nodes:
        nodes = [own(kernel), *map(at.get, reversed(kernel.callers))]
        last = at.get(place(kernel.node, kernel.function))
        yield Run(kernel, [node for node in nodes if node], last)
