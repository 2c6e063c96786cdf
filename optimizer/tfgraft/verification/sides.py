"""Watch the run-time tests of versioned edits. A side that no call took has not been checked.

As for lookups, the nodes that watch write to a file.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.types_pb2 import DT_BOOL

from tfgraft.execution.graph_index import Body, GraphIndex, attr_of, data_inputs, node_of, value_of
from tfgraft.execution.inserting import Inserter, after
from tfgraft.verification.lookups import Site
from tfgraft_api.graph.function import SET_ASIDE

_LOG = "sides"
_SIDES = {"true": "fast", "false": "original"}
_COMPARISONS = ("Less", "LessEqual", "Greater", "GreaterEqual")


class Side(NamedTuple):
    site: Site
    plugin: str
    form: str

    def __str__(self) -> str:
        return f'the {self.form} side of "{self.site.node}", a run-time test by {self.plugin}'


def _tests(graph: GraphIndex) -> Iterator[tuple[Body, NodeDef, str]]:
    """Each with the plugin that made it."""
    summaries = {name: each.signature.summary for name, each in graph.functions.items()}
    plugins = {n: s.removeprefix(SET_ASIDE) for n, s in summaries.items() if SET_ASIDE in s}
    for body in graph.bodies() if plugins else ():
        for node in body.node_defs:
            is_if = node.op in ("If", "StatelessIf") and data_inputs(node)
            if is_if and (plugin := plugins.get(attr_of(node, "else_branch").func.name)):
                yield body, node, plugin


def size_limits(graph: GraphIndex) -> frozenset[int] | None:
    """The numbers that the tests compare a size with. None if there is no test."""
    tests = list(_tests(graph))
    limits = (limit for body, node, _ in tests for limit in _limits(body, node))
    return frozenset(limits) if tests else None


def _limits(body: Body, test: NodeDef) -> Iterator[int]:
    def sources(node: NodeDef) -> list[NodeDef]:
        return [body.nodes.get(node_of(each), NodeDef()) for each in data_inputs(node)]

    comparison = sources(test)[0]
    operands = sources(comparison) if comparison.op in _COMPARISONS else []
    if any(source.op == "Shape" for each in operands for source in sources(each)):
        for constant in (each for each in operands if each.op == "Const"):
            value = value_of(attr_of(constant, "value").tensor)
            if value is not None and value.size == 1 and value.dtype.kind == "i":
                yield value.item()


def watch_sides(graph_def: GraphDef) -> None:
    for number, (body, node, _) in enumerate(list(_tests(GraphIndex(graph_def)))):
        inserter, test = Inserter(body, node, "side"), data_inputs(node)[0]
        outcome = inserter.add("AsString", test, T=DT_BOOL)
        line = inserter.add("StringJoin", inserter.constant(f"{number} ", outcome), outcome, N=2)
        node.input.append(after(inserter.add("PrintV2", line, output_stream=f"file://./{_LOG}")))


def sides_not_taken(graph: GraphIndex, called: Collection[NodeDef], folder: Path) -> list[Side]:
    """Of the tests that those nodes of the main graph may run, by the log in the model's folder."""
    log = folder / _LOG
    taken = set(log.read_text().splitlines()) if log.exists() else set()
    names, functions = {node.name for node in called}, graph.functions_run_by(called)
    return [
        Side(site, plugin, form)
        for number, (body, node, plugin) in enumerate(_tests(graph))
        if (site := Site.of(body, node)).function in functions
        or (not site.function and node.name in names)
        for outcome, form in _SIDES.items()
        if f"{number} {outcome}" not in taken
        if form == "fast" or not _is_first_half_of_a_test(graph, body, node)
    ]


def _is_first_half_of_a_test(graph: GraphIndex, body: Body, node: NodeDef) -> bool:
    """In `a and b`, failing `a` only chooses the whole test's original side, which is watched."""
    otherwise = graph.body(attr_of(node, "else_branch").func.name)
    if any(each.op != "Const" for each in otherwise.node_defs):
        return False
    tests = (data_inputs(each)[0] for at, each, _ in _tests(graph) if at.function == body.function)
    ports = [tensor.port for tensor in map(body.tensor, tests) if tensor.node == node.name]
    results = (otherwise.nodes.get(otherwise.results[port].node, NodeDef()) for port in ports)
    values = (value_of(attr_of(each, "value").tensor) for each in results)
    return any(each is not None and not each.any() for each in values)
