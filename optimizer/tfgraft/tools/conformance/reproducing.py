"""From a failing graph to a small file that shows the failure."""

from __future__ import annotations

import itertools
import os
from pathlib import Path

from google.protobuf import text_format

from tfgraft.testing import render_graph
from tfgraft.testing.random_graphs.unusual import SMALL_INTEGERS
from tfgraft.tools.conformance.cases import Case
from tfgraft.tools.conformance.checker import Checker, Fault
from tfgraft.tools.conformance.result import Check, Failure
from tfgraft.tools.conformance.shrinking import shrink
from tfgraft_api import Graph, StatusError, ops


def reproduce(checker: Checker, case: Case, fault: Fault, folder: Path) -> Failure:
    def still_fails(smaller: Case) -> bool:
        nonlocal fault
        try:
            found = checker.examine(smaller).fault
        except StatusError:
            return False
        if found is None or found.check is not fault.check:
            return False
        fault = found
        return True

    small = shrink(case, still_fails)
    graph, names = small.open(), small.interface
    roles = {"--inputs": names.feeds, "--outputs": names.fetches, "--keep": names.keep}
    flags = [part for flag, given in roles.items() if given for part in (flag, ",".join(given))]
    path = _free_path(folder, f"{checker.plugin.name}-failure")
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(text_format.MessageToString(small.graph_def), encoding="utf-8")
    check = _topic(graph) if fault.check is Check.RESULTS else fault.check
    return Failure(check, fault.message, render_graph(graph), str(path), tuple(flags))


def _free_path(folder: Path, stem: str) -> Path:
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for each in stems if not os.path.lexists(path := folder / f"{each}.pbtxt"))


def _topic(graph: Graph) -> Check:
    """What a wrong result is about: whatever shrinking could not take out of the graph."""
    bodies = graph.library.graphs
    present = {op.removeprefix("Stateless") for body in bodies for op in body.op_types}
    names = graph.interface
    nodes = [node for body in bodies for node in body.nodes]
    dtypes = {value.dtype.name for node in nodes for value in node.outputs if value.dtype}
    features = {
        Check.COMPILED: any(node.annotations.get("_XlaMustCompile") for node in nodes),
        Check.SEQUENCES: any(op.startswith(("TensorList", "TensorArray")) for op in present),
        Check.LOOPS: present & {"While", "Enter"},
        Check.CONDITIONALS: present & {"If", "Case", "Switch"},
        Check.FUNCTIONS: len(graph.library),
        Check.FEEDS: any(graph[name].op != "Placeholder" for name in names.feeds),
        Check.STRINGS: any("Table" in op for op in present)
        or ("string" in dtypes and "Assert" not in present),
        Check.CONTROL_EDGES: any(node.control_inputs for node in graph.nodes)
        or any(map(ops.has_side_effects, present)),
        Check.PRESERVED: any(graph[name].is_used for name in (*names.fetches, *names.keep)),
        Check.UNUSUAL: dtypes.intersection(SMALL_INTEGERS)
        or any(len(node.declared_shape or ()) > 5 for node in graph.find("Placeholder")),
    }
    return next((check for check, is_there in features.items() if is_there), Check.RESULTS)
