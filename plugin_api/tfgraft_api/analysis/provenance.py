"""Reading provenance: the nodes of the original whose work a node does."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from tfgraft_api import ops
from tfgraft_api.analysis.flow import passed_to
from tfgraft_api.graph.library import Library
from tfgraft_api.graph.node import Node
from tfgraft_api.graph.order import ancestors, reachable
from tfgraft_api.graph.provenance import Provenance


class Origin(NamedTuple):
    """A node as it was in the original: its `node` name, `function` and `op`."""

    node: str
    function: str | None
    op: str


def origins(node: Node) -> list[Origin]:
    """The nodes of the original whose work it does, nearest first. Edits hand these on.

    A copied, inlined or outlined node inherits from its source, and one in a returned `GraphDef`
    from its namesake. One that a transaction adds inherits from the root, and from the nodes that
    are replaced or `absorbed`. Once a node is gone, it passes to whatever got its consumers, or
    else to the nodes that read it in the original.
    """

    @cache
    def is_folded(provenance: Provenance) -> bool:
        return all(each.is_gone for each in reachable([provenance], lambda it: it.successors))

    remade = reachable([node.provenance], lambda it: [*it.copy_of, *it.made_for])
    found = reachable(remade, lambda it: sources(it, is_folded))
    return [Origin(*each.origin) for each in found if each.origin]


def sources(provenance: Provenance, is_folded: Callable[[Provenance], bool]) -> list[Provenance]:
    """What a node took the place of, and what was folded into it.

    A node is folded once it and its successors are gone. It then belongs to its own readers, and
    not to its successors': a merged constant stays with its own layer.
    """
    earlier = provenance.copy_of if is_folded(provenance) else provenance.predecessors
    return [*earlier, *filter(is_folded, provenance.inputs)]


def link_arguments(library: Library) -> None:
    """Let what a call passes count as read by the arguments that use it, and not by the call.

    This is for when dead calls are gone, since their values never reached those arguments.
    """
    ends = (node for function in library for node in function.body.always_run if node.op != "_Arg")
    live = ancestors(ends)
    for call in (call for graph in library.graphs for call in graph.find(*ops.CALLS)):
        own = call.provenance.inputs
        for value, arguments in zip(call.inputs, passed_to(call), strict=True):
            readers = [each.node.provenance for each in arguments if each.node in live]
            for reader in readers:
                reader.inputs.append(value.node.provenance)
            if readers and value.node.provenance in own:
                own.remove(value.node.provenance)
