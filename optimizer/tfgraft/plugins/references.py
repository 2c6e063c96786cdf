"""Spelling vendors' ops in stock ones, so that a model with them can be run here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tensorflow.core.framework.function_pb2 import FunctionDefLibrary
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfgraft.model.graph_defs import bodies
from tfgraft.model.model import StoredModel
from tfgraft.model.opening import open_graph
from tfgraft.plugins.native.op_libraries import op_libraries_in_use
from tfgraft.runtime.item import HostItem
from tfgraft_api import EXACT, Graph, Interface, Library, Node, Rewriter, Settings, ops
from tfgraft_api.graph.writing import function_def
from tfgraft_api.ops.releases import releases
from tfgraft_api.rules.references import reference_of

_DEEPEST_NESTING = 16
"""A reference may use a declared op, and by mistake even its own."""


def has_kernel(node: Node) -> bool:
    """Whether `--op-library` lets it run as it is."""
    return node.op in op_libraries_in_use().runnable


def expand_references(graph: Graph, stays: Callable[[Node], bool] = has_kernel) -> set[str]:
    """Put each vendor op's reference or region in its place, in every function too.

    Returns the ops that were replaced. Those that have neither stay, as do the chosen nodes.
    """
    replaced: set[str] = set()
    rewriter = Rewriter(HostItem(graph, Settings()), EXACT)
    for _ in range(_DEEPEST_NESTING):
        found = [(node.op, node) for node in _with_reference(graph) if not stays(node)]
        inlined = {
            op for op, node in found if not node.is_removed and rewriter.inline(node) is not None
        }
        if not inlined:
            break
        replaced |= inlined
    return replaced


def with_references(
    model: StoredModel, stays: Callable[[Node], bool] = has_kernel
) -> tuple[StoredModel, set[str]]:
    """The model after `expand_references`, and the ops that were replaced."""
    expanded, replaced = list(model.meta_graphs), set()
    for index, graph in _vendors_graphs(model):
        if found := expand_references(graph, stays):
            replaced |= found
            expanded[index] = MetaGraphDef()
            expanded[index].CopyFrom(model.meta_graphs[index])
            expanded[index].graph_def.CopyFrom(graph.to_graph_def())
    return replace(model, meta_graphs=tuple(expanded)) if replaced else model, replaced


def comparable_nodes(model: StoredModel) -> dict[int, list[Node]]:
    """By meta graph, in graphs of their own: the nodes that have both a kernel and a reference."""
    graphs = _vendors_graphs(model)
    found = {at: list(filter(has_kernel, _with_reference(graph))) for at, graph in graphs}
    return {at: nodes for at, nodes in found.items() if nodes}


def _vendors_graphs(model: StoredModel) -> Iterator[tuple[int, Graph]]:
    for index, meta_graph in enumerate(model.meta_graphs):
        if index in model.offloaded or foreign_ops(meta_graph) or _may_have_regions(meta_graph):
            graph = open_graph(model, meta_graph)
            regions = Graph.from_graph_def(model.offloaded.get(index, GraphDef())).library
            regions.offloaded = graph.library.offloaded = {each.name: each for each in regions}
            graph.library.compatibility.release = releases()[-1]  # It is only run here.
            graph.interface = Interface(keep=tuple(node.name for node in graph.nodes))
            yield index, graph


def offloaded_regions(libraries: Sequence[Library]) -> dict[int, GraphDef]:
    """For `StoredModel.offloaded`."""
    return {
        index: GraphDef(
            library=FunctionDefLibrary(function=map(function_def, library.offloaded.values()))
        )
        for index, library in enumerate(libraries)
        if library.offloaded
    }


def foreign_ops(meta_graph: MetaGraphDef) -> set[str]:
    """Its ops that TensorFlow does not have, or has only from a declared op's library."""
    graph_def = meta_graph.graph_def
    used = {node.op for body in bodies(graph_def) for node in body}
    used -= {function.signature.name for function in graph_def.library.function}
    return {op for op in used if ops.declaration(op) or not ops.is_registered(op)}


def _may_have_regions(meta_graph: MetaGraphDef) -> bool:
    nodes = [node for body in bodies(meta_graph.graph_def) for node in body]
    vendors = {node.op for node in nodes}.difference(ops.public_names())
    attrs = (attr for node in nodes if node.op in vendors for attr in node.attr.values())
    return any(attr.HasField("func") for attr in attrs)


def _with_reference(graph: Graph) -> list[Node]:
    library = graph.library
    return [
        node
        for body in library.graphs
        for node in body.find(*(op for op in body.op_types if op not in ops.public_names()))
        if node.op not in library and reference_of(node)
    ]
