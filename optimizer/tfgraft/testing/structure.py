"""Whether two graphs are the same but for the names that nobody relies on."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import networkx as nx

from tfgraft.testing.literals import AnyConstant
from tfgraft.testing.rendering import is_literal, written_marks
from tfgraft.verification.comparison import Tolerance, compare
from tfgraft_api import FunctionRef, Graph, Node, Tensor, ops

# An expected constant is typed in decimals. Running the graph holds it to the rule's accuracy.
_AS_TYPED = Tolerance(of_element=1e-6, last_places=1)


def has_structure(actual: Graph, expected: Graph) -> bool:
    """Plain constants count by value: neither their names nor whether they are shared."""
    return bool(nx.is_isomorphic(_outline(actual), _outline(expected), _is_like, dict.__eq__))


def _outline(main: Graph) -> nx.DiGraph[Any]:
    outline: nx.DiGraph[Any] = nx.DiGraph()
    roles: dict[tuple[object, object], set[object]] = defaultdict(set)
    library = main.library
    for function in library:
        name = function.name if function.name in library.entry_points else None
        outline.add_node(function.name, label=("function", name), tensors=[])
    for node in (node for graph in library.graphs for node in graph if not is_literal(node)):
        tensors = [v.node.tensor for v in node.inputs if is_literal(v.node)]
        outline.add_node(node, label=_label(node), tensors=[*tensors, node.tensor])
        for index, value in enumerate(node.inputs):
            if not is_literal(value.node):
                roles[value.node, node].add((value.port, index))
        for source in node.control_inputs:
            roles[source, node].add("control")
        for index, callee in enumerate(node.functions):
            if library.get(callee):
                roles[callee, node].add(("called", index))
        if node.graph.function:
            roles[node.graph.function.name, node].add("body")
    outline.add_edges_from((*ends, {"roles": found}) for ends, found in roles.items())
    return outline


def _label(node: Node) -> object:
    name = node.name if node.is_preserved and node.graph.function is None else None
    attrs = {
        key: data for key, data in node.attrs.encoded.items() if not _is_function(node.attrs[key])
    }
    annotations = () if node.op in ops.FUNCTION_ENDS else written_marks(node).written
    op = "call" if node.op in node.graph.library else node.op
    return name, op, attrs, annotations, node.device


def _is_function(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, tuple) and value else value, FunctionRef)


def _is_like(actual: dict[str, Any], expected: dict[str, Any]) -> bool:
    if actual["label"] != expected["label"] or len(actual["tensors"]) != len(expected["tensors"]):
        return False
    return all(map(_is_like_tensor, actual["tensors"], expected["tensors"]))


def _is_like_tensor(actual: Tensor | None, expected: Tensor | None) -> bool:
    if actual is None or expected is None:
        return actual is expected
    if isinstance(expected, AnyConstant):
        return actual.dtype is expected.dtype and actual.shape == expected.shape
    return compare(expected.array, actual.array, _AS_TYPED).matches
