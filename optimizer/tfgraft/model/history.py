"""The provenance of one meta graph's nodes, which outlives the graph itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfgraft.model.model import MetaGraph
from tfgraft_api import Graph, Interface, Node, ops, reachable
from tfgraft_api.graph.provenance import Provenance


class History:
    """Make one before the first edit, and call `end` after the last."""

    def __init__(self, meta_graph: MetaGraph) -> None:
        self.tags = meta_graph.tags
        self.events = meta_graph.graph.library.journal.events
        self.before = _provenance_in(meta_graph.graph)
        self.after: dict[object, Provenance] = {}
        self.interface = Interface()
        self.roles: Mapping[str, str] = {}
        """For the nodes that signatures name, a phrase such as 'an input of signature "s"'."""

    def end(self, meta_graph: MetaGraph, roles: Mapping[str, str]) -> None:
        self.after = _provenance_in(meta_graph.graph)
        self.interface, self.roles = meta_graph.graph.interface, roles

    def __getstate__(self) -> tuple[dict[str, Any], dict[Provenance, list[Any]]]:
        def linked(it: Provenance) -> list[Provenance]:
            later = (other for _, other, _ in it.history if other)
            return [*it.copy_of, *it.made_for, *it.replaces, *it.inputs, *later]

        everything = reachable([*self.before.values(), *self.after.values()], linked)
        return vars(self), {it: [getattr(it, name) for name in it.__slots__] for it in everything}

    def __setstate__(self, state: tuple[dict[str, Any], dict[Provenance, list[Any]]]) -> None:
        vars(self).update(state[0])
        for provenance, values in state[1].items():
            for name, value in zip(provenance.__slots__, values, strict=True):
                setattr(provenance, name, value)


def stored_as(node: Node) -> object:
    """What identifies a node in a file, where arguments and results go by position."""
    if (function := node.graph.function) is None:
        return node.name
    is_end = node.op in ops.FUNCTION_ENDS
    return function.name, (node.op, node.attrs["index"]) if is_end else node.name


def _provenance_in(main: Graph) -> dict[object, Provenance]:
    return {stored_as(n): n.provenance for graph in main.library.graphs for n in graph.nodes}
