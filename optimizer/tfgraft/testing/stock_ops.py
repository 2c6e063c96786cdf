"""A graph with vendors' ops, as one that TensorFlow can run."""

from tfgraft.plugins.references import expand_references
from tfgraft_api import Graph


def in_stock_ops(graph: Graph) -> Graph:
    """A copy with references for those that lack a kernel, read back as a runtime would get it."""
    if not foreign_ops(graph):
        return graph
    copy = Graph.from_graph_def(graph.to_graph_def())
    copy.interface, copy.library.offloaded = graph.interface, graph.library.offloaded
    expand_references(copy)
    return copy


def foreign_ops(graph: Graph) -> list[str]:
    library = graph.library
    return [op for body in library.graphs for op in body.op_types if library.is_foreign(op)]
