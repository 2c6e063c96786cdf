"""Walks over a graph, none of which recurses: what comes before a node, and after it."""

from collections.abc import Callable, Hashable, Iterable, MutableMapping
from itertools import islice
from operator import attrgetter
from typing import TypeVar

import networkx as nx

from tfgraft_api import ops
from tfgraft_api.graph.node import Node
from tfgraft_api.status import Code, StatusError

_Item = TypeVar("_Item", bound=Hashable)
_Result = TypeVar("_Result")


def reachable(
    starts: Iterable[_Item],
    neighbours: Callable[[_Item], Iterable[_Item]],
    steps: int | None = None,
) -> dict[_Item, None]:
    """The starts and all that `neighbours` leads to from them, as an ordered set, nearest first.

    `neighbours` is called once for each item, in that order: for the starts, and then for at most
    `steps` more, if a search that is made at every node has to stay short.
    """
    found = dict.fromkeys(starts)
    queue = list(found)
    for item in queue if steps is None else islice(queue, len(queue) + steps):
        for neighbour in neighbours(item):
            if neighbour not in found:
                found[neighbour] = None
                queue.append(neighbour)
    return found


def bottom_up(
    start: _Item,
    operands: Callable[[_Item], Iterable[_Item]],
    compute: Callable[[_Item], _Result],
    known: MutableMapping[_Item, _Result],
) -> _Result:
    """`compute(start)`, after that of its operands and of theirs. Each result is kept in `known`.

    `compute` finds its operands' results there, except for an operand that closes a cycle.
    """
    if start not in known:
        path = {start: iter(operands(start))}
        while path:
            item, waiting = next(reversed(path.items()))
            for operand in waiting:
                if operand not in known and operand not in path:
                    path[operand] = iter(operands(operand))
                    break
            else:
                known[item] = compute(item)
                path.popitem()
    return known[start]


def dependency_order(nodes: Iterable[Node]) -> list[Node]:
    """The nodes by age, except that each comes after its producers. Loops are cut at `Merge`."""
    done: dict[Node, None] = {}
    entered: set[Node] = set()
    for start in sorted(nodes, key=attrgetter("serial")):
        if _comes_after(start, done):  # The usual case.
            done[start] = None
            continue
        stack = [start]
        while stack:
            node = stack[-1]
            if node not in done:
                waiting = [source for source in forward_producers(node) if source not in done]
                if waiting:
                    if node in entered:
                        raise _cycle_error(entered.difference(done))
                    entered.add(node)
                    stack += reversed(waiting)
                    continue
                done[node] = None
            stack.pop()
    return list(done)


def _comes_after(node: Node, done: dict[Node, None]) -> bool:
    for value in node._inputs:
        if value.node not in done:
            return False
    return not node._control_inputs or all(map(done.__contains__, node._control_inputs))


def forward_producers(node: Node) -> list[Node]:
    """The node's producers, without a v1 loop's back edge."""
    if node.op in ops.MERGES:
        return [source for source in node.producers if source.op not in ops.BACK_EDGES]
    return node.producers


def _cycle_error(suspects: set[Node]) -> StatusError:
    edges = sorted((p.name, node.name) for node in suspects for p in forward_producers(node))
    cycle = [f'"{edge[0]}"' for edge in nx.find_cycle(nx.DiGraph(edges))]
    shown = [*cycle[:8], "..."] if len(cycle) > 8 else cycle
    return StatusError(
        Code.INVALID_ARGUMENT,
        f"the graph has a cycle that is no while loop: {' -> '.join([*shown, cycle[0]])}.",
    )


def ancestors(nodes: Iterable[Node], *, across_steps: bool = True) -> dict[Node, None]:
    """Those nodes and all that they wait for, as an ordered set.

    Without `across_steps`, a node in a v1 loop does not wait for the step before its own.
    """
    return reachable(nodes, attrgetter("producers") if across_steps else forward_producers)


def descendants(nodes: Iterable[Node]) -> list[Node]:
    """Those nodes, and all that wait for them."""
    return list(reachable(nodes, attrgetter("consumers")))
