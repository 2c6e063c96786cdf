"""The names of weights, which the result stores under a hash and passes on as arguments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import networkx as nx

from tfgraft.driver.explanation.explainer import Explainer
from tfgraft.model.shapes import Known
from tfgraft_api import Graph, Node, Value, analysis, ops

_LARGE_ELEMENTS = 1024
"""A smaller constant is drawn as just its shape."""
_PASSERS = ops.IDENTITIES | ops.ENTERS | {"ReadVariableOp"}


def weight_names(explainer: Explainer, known: Mapping[Value, Known]) -> dict[Node, str]:
    """For each node of either model that holds, reads or passes on a variable or a large constant.

    The name is the original's, also for a weight that something was folded into.
    """
    before = {node: node.name for node in _holders(explainer.before)}
    after: dict[Node, str] = {}
    folded_into: dict[Node, str] = {}
    for holder in sorted(before, key=lambda node: -len(known.get(node.output, Known())[0] or ())):
        for node in explainer.survivors(holder):
            is_weight = node.op in ops.VARIABLES | {"Const", "ReadVariableOp"}
            (after if is_weight else folded_into).setdefault(node, holder.name)
    names: dict[Node, str] = {}
    for main, own in (explainer.before, before), (explainer.after, after):
        for group in _groups(main):
            readers = [user for node in group for user in node.consumers]
            guesses = [
                *(folded_into[user] for user in readers if user in folded_into),
                *(node.name for node in group if node.op in ("Const", "ReadVariableOp")),
                group[0].name,
            ]
            first, *more = dict.fromkeys(own[node] for node in group if node in own) or guesses[:1]
            shared = f"{first} and {len(more)} more" if more else first
            names |= {node: own.get(node, shared) for node in group}
    return names


def _holders(main: Graph) -> Iterator[Node]:
    for graph in main.library.graphs:
        for node in graph.find(*sorted(ops.VARIABLES), "Const"):
            if node.tensor is None or node.tensor.size >= _LARGE_ELEMENTS:
                yield node


def _groups(main: Graph) -> Iterator[list[Node]]:
    """The nodes that each weight goes through. Those that reach one argument are one group."""
    flow: nx.Graph[Node] = nx.Graph()
    pending = list(_holders(main))
    flow.add_nodes_from(pending)
    receivers: dict[Node, list[list[Value]]] = {}
    for node in pending:
        for user, index in node.output.uses:
            onward = [user] if user.op in _PASSERS else []
            if user.is_call:
                if user not in receivers:
                    receivers[user] = analysis.passed_to(user)
                onward = [argument.node for argument in receivers[user][index]]
            pending += [each for each in onward if each not in flow]
            flow.add_edges_from((node, each) for each in onward)
    order = {node: index for index, node in enumerate(pending)}
    return (sorted(group, key=order.__getitem__) for group in nx.connected_components(flow))
