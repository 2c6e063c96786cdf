"""Nodes that can become one, and what a backend needs to know to compile them."""

from __future__ import annotations

from collections.abc import Collection

from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.interface import Interface
from tfgraft_api.graph.node import DO_NOT_REMOVE, Node, Value
from tfgraft_api.status import Code, StatusError


class Region(tuple[Node, ...]):
    """Nodes that can become one, producers first. Only `partition` makes these."""

    __slots__ = ()

    @property
    def inputs(self) -> list[Value]:
        """What it reads from outside. The op that `offload` leaves takes these, in this order."""
        inside = self._present()
        return list({v: None for node in self for v in node.inputs if v.node not in inside})

    @property
    def outputs(self) -> list[Value]:
        """What is read or fetched of it. That op gives these, in this order."""
        inside = self._present()
        return [v for node in self if node.op != "Const" for v in node.outputs if leaves(v, inside)]

    def as_graph(self) -> Graph:
        """A copy that stands alone, with constants, shapes, and a placeholder for each input.

        Its `interface.feeds` and `interface.fetches` name the inputs and the outputs, in order.
        The model gets a guard on the shapes, as after any read of `value.shape`.
        """
        inputs, source, graph = self.inputs, self[-1].graph, Graph()
        graph.library.versions, graph.library.offloaded = (
            source.library.versions,
            source.library.offloaded,
        )
        graph.library.inference = source.shapes.inference
        twins = {node: graph.add_copy(node, node.name, device="") for node in self}
        values = {}
        for value in inputs:
            sizes = None if value.shape is None else value.shape.as_list()
            attrs = {"dtype": value.dtype, "shape": sizes}
            values[value] = graph.add("Placeholder", (), attrs, name="input").output
        connect(twins, values)
        feeds, fetches = (tuple(values[v].name for v in side) for side in (inputs, self.outputs))
        graph.interface = Interface(feeds, fetches)
        graph.shapes.adopt(source.shapes, {twin: value for value, twin in values.items()})
        return graph

    def _present(self) -> set[Node]:
        if any(node.is_removed and node.op != "Const" for node in self):
            message = (
                "the region is no longer in the graph. Read it before you offload or outline it."
            )
            raise StatusError(Code.FAILED_PRECONDITION, message)
        return set(self)


def leaves(value: Value, inside: Collection[Node]) -> bool:
    return value.node.is_preserved or any(user not in inside for user, _ in value.uses)


def connect(twins: dict[Node, Node], values: dict[Value, Value]) -> None:
    """Give copies the edges of their originals. `values` has the inputs, and gets all others."""
    for node, twin in twins.items():
        values.update(zip(node.outputs, twin.outputs, strict=True))
    for node, twin in twins.items():
        twin.graph.set_inputs(twin, [values[value] for value in node.inputs])
        if twin.annotations.written:
            twin.graph.annotate(twin, without=("_class", DO_NOT_REMOVE))
        for source in filter(twins.__contains__, node.control_inputs):
            twin.graph.add_control_edge(twins[source], twin)
