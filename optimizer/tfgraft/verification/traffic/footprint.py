"""An estimate, from shapes alone, of the memory that a call's values take.

It is the same on every machine, and so are the calls that it sizes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from tfgraft.model.shapes import Known, Trace, Tracer
from tfgraft_api import Graph, Node, StatusError, ancestors, ops, reachable

_UNKNOWN_SIZE = 64
_HOLD_NOTHING_NEW = ops.VIEWS | ops.VARIABLES | ops.FUNCTION_ENDS | {"Const", "ReadVariableOp"}


@dataclass(frozen=True)
class Footprint:
    elements: int
    """Of the inputs."""
    largest: float
    """The bytes of the largest value."""
    total: float
    """The bytes of all values, which stand for the call's time."""

    def scaled_to(self, elements: int) -> Footprint:
        ratio = elements / max(self.elements, 1)
        return Footprint(elements, self.largest * ratio, self.total * ratio)


def footprint_of(
    graph: Graph, fed: Mapping[str, tuple[int, ...]], fetches: Iterable[str]
) -> Footprint:
    sizes = [0]
    with suppress(StatusError):  # Loading or optimizing the model will say what is wrong.
        given = {graph.value(name): Known(shape) for name, shape in fed.items()}
        top = Tracer(evaluates=True).trace(graph, given)
        needed = ancestors(graph[name] for name in fetches)

        def nodes_of(trace: Trace) -> Iterable[Node]:
            return needed if trace is top else trace.graph.nodes

        def callees(trace: Trace) -> Iterator[Trace]:
            return (each for node in nodes_of(trace) for each in trace.callees.get(node, ()))

        rows = max((shape[0] for shape in fed.values() if shape), default=1)
        for trace in reachable([top], callees):
            sizes += _bytes_of(trace, nodes_of(trace), rows)
    return Footprint(sum(map(math.prod, fed.values())), max(sizes), sum(sizes))


def _bytes_of(trace: Trace, nodes: Iterable[Node], rows: int) -> Iterator[int]:
    made = (n for n in nodes if n.op not in _HOLD_NOTHING_NEW and not n.functions)
    for value in (value for node in made for value in node.outputs if value.uses):
        if value.dtype is not None and (shape := trace.sizes(value)) is not None:
            guesses = (rows, *[_UNKNOWN_SIZE] * len(shape))
            sizes = (
                guess if size is None else size for size, guess in zip(shape, guesses, strict=False)
            )
            yield math.prod(sizes) * value.dtype.size
