"""The largest and deepest models that are accepted. The manual lists the same figures."""

from __future__ import annotations

import networkx as nx
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfgraft.model.graph_defs import bodies, names_called
from tfgraft_api import Code, Graph, StatusError

MAX_PROTOBUF_BYTES = 2**31 - 1
MAX_MESSAGE_NESTING = 100
MAX_NODES = 5_000_000
MAX_FUNCTION_NESTING = 100


def check_graph_limits(graph: GraphDef, source: str) -> None:
    nodes = sum(map(len, bodies(graph)))
    if nodes > MAX_NODES:
        raise StatusError(
            Code.RESOURCE_EXHAUSTED, f"{source} has {nodes:,} nodes; the limit is {MAX_NODES:,}."
        )
    if (depth := _function_nesting(graph)) > MAX_FUNCTION_NESTING:
        raise StatusError(
            Code.RESOURCE_EXHAUSTED,
            f"{source} nests functions, loops and conditionals {depth:,} deep; "
            f"the limit is {MAX_FUNCTION_NESTING}.",
        )


def _function_nesting(graph: GraphDef) -> int:
    """The longest chain of calls. Functions that call each other count once."""
    functions = {function.signature.name: function.node_def for function in graph.library.function}
    if len(functions) <= MAX_FUNCTION_NESTING:
        return len(functions)
    calls: nx.DiGraph[str] = nx.DiGraph()
    for caller, nodes in functions.items():
        calls.add_edges_from((caller, name) for name in names_called(nodes) if name in functions)
    return int(nx.dag_longest_path_length(nx.condensation(calls))) + 1


def check_size(graph: Graph) -> None:
    """Refuse to build a protobuf that could not be serialized."""
    constants = (node.tensor for body in graph.library.graphs for node in body.find("Const"))
    large = [tensor for tensor in constants if tensor and tensor.nbytes > 1024]
    if sum(tensor.nbytes for tensor in large) <= MAX_PROTOBUF_BYTES:
        return
    if (size := sum(tensor.stored_bytes for tensor in large)) > MAX_PROTOBUF_BYTES:
        raise StatusError(
            Code.RESOURCE_EXHAUSTED,
            f"The graph's constants take {size:,} bytes, and the limit for a graph's file is "
            "2 GiB. Write a SavedModel, whose weights stay in its checkpoint.",
        )
