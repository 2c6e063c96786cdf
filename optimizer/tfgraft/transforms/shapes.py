"""The shapes that follow from what a graph's inputs declare."""

from typing import TypeAlias

from tfgraft.runtime.inference import declared_shape, shapes_given
from tfgraft_api import Graph, Value

RankedShape: TypeAlias = list[int | None]


def inferred_shapes(graph: Graph) -> dict[Value, RankedShape]:
    """For the values whose rank is known."""
    shapes = shapes_given(graph, declared_shape)
    return {value: shape.as_list() for value, shape in shapes.items() if shape is not None}
