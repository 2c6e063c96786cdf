"""Grouping the nodes that a backend supports into regions, in near-linear time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

from networkx.utils import UnionFind

from tfgraft_api import ops
from tfgraft_api.analysis.contexts import Contexts
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node
from tfgraft_api.graph.order import forward_producers
from tfgraft_api.rules.buffers import SHARES_ITS_BUFFER, overwritten_nodes
from tfgraft_api.rules.building import placement_of
from tfgraft_api.rules.region import Region


def partition(
    graph: Graph,
    is_supported: Callable[[Node], bool],
    *,
    min_size: int = 1,
    across_outputs: bool = False,
) -> list[Region]:
    """Connected regions of supported nodes, of which any or all can be outlined without a cycle.

    The nodes of a region are pure, are on one device, and run in just the same cases: in one v1
    loop and branch, for the same outputs. A supported constant belongs to each region that uses
    it, and does not count towards `min_size`. A region that only reshapes is left out.

    With `across_outputs`, a region may serve several outputs that need the same inputs, effects
    and checks. Fetching one of them then computes the others too.
    """
    if graph.function is not None and graph.function.is_outlined:
        return []
    order, overwritten = list(graph), overwritten_nodes(graph)
    contexts = Contexts(graph, across_outputs=across_outputs)
    supported = [n for n in order if may_move(n) and n not in overwritten and is_supported(n)]
    constants = {node for node in supported if node.op == "Const"}
    kinds = {node: kind_of(node, contexts) for node in supported if node not in constants}
    members: dict[Node, list[Node]] = {}
    for node, leader in _leaders(order, kinds).items():
        members.setdefault(leader, []).append(node)
    return [
        Region([*_constants_of(nodes, constants), *nodes])
        for nodes in members.values()
        if len(nodes) >= min_size and not all(node.op in SHARES_ITS_BUFFER for node in nodes)
    ]


def may_move(node: Node) -> bool:
    """Whether the node does the same inside a function. A check there would go if unused."""
    if ops.declaration(node.op):
        return not node.is_fed and not any(value.is_ref for value in node.inputs)
    return node.is_pure and node.op != "EnsureShape" and not node.custom_gradient


def kind_of(node: Node, contexts: Contexts) -> Hashable:
    """Equal for nodes that may share a region."""
    return contexts.of(node), placement_of(node)


def _leaders(order: list[Node], kinds: dict[Node, Hashable]) -> dict[Node, Node]:
    """For each node that has a kind, in order, one node that stands for its region.

    A node's level counts the changes of kind on the way to it. Levels never fall along an edge,
    so a path that leaves a group of one level and kind can never come back to it.
    """
    levels: dict[Node, int] = {}
    groups = UnionFind(kinds)
    for node in order:
        kind, sources = kinds.get(node), forward_producers(node)
        steps = (levels[source] + (kinds.get(source) != kind) for source in sources)
        level = levels[node] = max(steps, default=0)
        if kind is not None:
            groups.union(node, *(s for s in sources if levels[s] == level))
    # Work that could start early, but serves one later group alone, joins that group.
    users: dict[Node, set[Node]] = {}
    for node in kinds:
        leader = groups[node]
        outside = (groups[user] if user in kinds else user for user in node.consumers)
        users.setdefault(leader, set()).update(user for user in outside if user is not leader)
    joined: dict[Node, Node] = {}
    for leader in sorted(users, key=levels.__getitem__, reverse=True):
        first, *others = {joined.get(user, user) for user in users[leader]} or {leader}
        joined[leader] = first if not others and kinds.get(first) == kinds[leader] else leader
    return {node: joined[groups[node]] for node in kinds}


def _constants_of(nodes: Iterable[Node], constants: set[Node]) -> dict[Node, None]:
    return {value.node: None for node in nodes for value in node.inputs if value.node in constants}
