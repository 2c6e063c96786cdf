"""Keeping the runtime's own Grappler from waking a node that is fed.

Where a value is only waited for, Grappler turns the edges above it into control edges. One from a
fed node runs that node after all: it reads from the iterator, or asks for inputs nobody gave.
"""

from tfgraft_api import Graph, Node, ops, reachable
from tfgraft_api.graph.node import DO_NOT_REMOVE


def protect_feed_relays(graph: Graph) -> None:
    """Mark each consumer of a mid-graph feed whose own value nothing needs."""
    if graph.function is not None:
        return
    fed = [node for node in graph.preserved if node.is_fed and _is_in_mid_graph(node)]
    users = [user for node in fed for value in node.outputs for user in value.consumers]
    needed = _needed_for_their_values(graph) if users else set()
    for user in dict.fromkeys(users):
        if user not in needed:
            graph.annotate(user, {DO_NOT_REMOVE: True})


def _is_in_mid_graph(node: Node) -> bool:
    return node.op not in ops.INPUTS or any(value.op != "Const" for value in node.inputs)


def _needed_for_their_values(graph: Graph) -> set[Node]:
    roots = (node for node in graph.nodes if node.is_preserved or not node.is_pure)
    return set(reachable(roots, lambda node: (value.node for value in node.inputs)))
