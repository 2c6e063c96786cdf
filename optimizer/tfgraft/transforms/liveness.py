"""What a graph's interface needs, and removing the rest before the passes see it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfgraft_api import Graph, Node, ancestors, reachable


def live_nodes(graph: Graph) -> dict[Node, None]:
    return ancestors(node for node in graph.nodes if node.is_preserved)


def live_after_cut(graph: Graph, names: Sequence[str]) -> dict[Node, None]:
    """The nodes that stay alive once those tensors are placeholders, but for the placeholders."""
    cut = {graph.value(name) for name in names}
    replaced = {value.node for value in cut}

    def sources(node: Node) -> Iterator[Node]:
        yield from (value.node for value in node.inputs if value not in cut)
        yield from (n for n in node.control_inputs if n not in replaced or len(n.outputs) > 1)

    return reachable((n for n in graph.nodes if n.is_preserved and n not in replaced), sources)


def remove_dead(graph: Graph) -> None:
    """Remove the main graph's unneeded nodes, and the functions that nothing refers to."""
    live = live_nodes(graph)
    graph.remove(*[node for node in graph.nodes if node not in live])
    graph.library.remove_unreachable()
