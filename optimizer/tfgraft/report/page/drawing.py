"""The data that the page's script draws: every graph before and after, and each node's story."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import asdict
from typing import Any

from tfgraft.driver.explanation.explainer import Explainer
from tfgraft.driver.explanation.records import Step
from tfgraft.model.formatting import attribute, place, spec
from tfgraft.model.shapes import Known, trace_everything
from tfgraft.plugins.manager import PassReport
from tfgraft.report.page.times import Times, seconds_by_place
from tfgraft_api import Graph, Node, Value, ancestors, ops

_PLUMBING = ops.CALLS | {"_Arg", "_Retval", "Identity", "NoOp", "Const", "VarHandleOp"}
_SIDES = ("before", "after")
_DETAIL_WEIGHT = 0.2
_MARKS = {"replaced": "removed"}


def drawing_data(
    explainers: Sequence[Explainer], passes: Sequence[PassReport], times: Times | None
) -> dict[str, Any]:
    """Graphs and nodes refer to each other by index. What many nodes repeat is in `shared`."""
    sides = [(it, side, getattr(it, side)) for it in explainers for side in _SIDES]
    drawing = _Drawing([graph for *_, main in sides for graph in main.library.graphs])
    profiles = dict(zip(_SIDES, times.profiles, strict=True)) if times else {}
    timed = [it for it in explainers if times and set(it.history.tags) == times.tags]
    busiest = _busiest((timed or explainers)[0])
    graphs: list[dict[str, Any]] = []
    nodes: list[dict[str, Any]] = []
    for explainer, side, main in sides:
        known = trace_everything(main.library)
        profile = profiles[side] if explainer in timed else None
        seconds = seconds_by_place(profile) if profile else {}
        tags = f" [{', '.join(explainer.history.tags)}]" if len(explainers) > 1 else ""
        for graph in main.library.graphs:
            graphs.append(
                {
                    "name": (graph.function_name or "main graph") + tags,
                    "side": side,
                    "isMain": graph is main,
                    "opensFirst": graph is busiest,
                    "opSeconds": profile and profile.op_seconds,
                }
            )
            nodes += (drawing.node(node, explainer, known, seconds) for node in _drawn(graph))
    return {
        "graphs": graphs,
        "nodes": nodes,
        "shared": list(drawing.shared),
        "passes": list(map(asdict, passes)),
    }


class _Drawing:
    def __init__(self, graphs: Sequence[Graph]) -> None:
        self._graphs = {graph: index for index, graph in enumerate(graphs)}
        nodes = (node for graph in graphs for node in _drawn(graph))
        self._nodes = {node: index for index, node in enumerate(nodes)}
        self.shared: dict[Hashable, int] = {}

    def node(
        self, node: Node, explainer: Explainer, known: dict[Value, Known], seconds: dict[str, float]
    ) -> dict[str, Any]:
        story, library = explainer.explain(node), node.graph.library
        is_before = library is explainer.before.library
        twins = explainer.survivors(node) if is_before else [explainer.origin(node)]
        called = filter(None, map(library.get, dict.fromkeys(node.functions)))
        optional = {
            "inputs": [(self._nodes[value.node], value.port) for value in node.inputs],
            "seconds": round(seconds.get(node.place, 0), 9),
            "isProduct": node.op in ops.PRODUCTS,
            "after": self._indices(node.control_inputs),
            "twins": self._indices(twins),
            "calls": [self._graphs[function.body] for function in called],
            "steps": self._steps(story.steps, node),
            "declined": self._steps(story.declined, node),
            "unmatched": self._steps(story.unmatched, node),
        }
        return {
            "name": node.name,
            "op": node.op,
            "graph": self._graphs[node.graph],
            "mark": _MARKS.get(story.outcome, story.outcome),
            "summary": self._share(story.summary),
            "outputs": self._share(tuple(_spec(value, known) for value in node.outputs)),
            "attrs": self._share(_attributes(node)),
        } | {key: items for key, items in optional.items() if items}

    def _indices(self, nodes: Iterable[Node | None]) -> list[int]:
        return [self._nodes[node] for node in nodes if node in self._nodes]

    def _steps(self, steps: Iterable[Step], node: Node) -> list[int]:
        own = place(node.name, node.graph.function_name)
        return [self._share((s.by, s.rule, s.text, s.node if s.node != own else "")) for s in steps]

    def _share(self, item: Hashable) -> int:
        return self.shared.setdefault(item, len(self.shared))


def _drawn(graph: Graph) -> list[Node]:
    """A function's control returns are not a node of the model."""
    return [node for node in graph if not (graph.function and node is graph.function.effects)]


def _spec(value: Value, known: dict[Value, Known]) -> str:
    sizes, held = known.get(value, Known())
    dtype = f"{held.name} variable" if held else value.dtype and value.dtype.name
    return spec(dtype, sizes)


def _attributes(node: Node) -> tuple[tuple[str, str], ...]:
    values = {name: node.attrs[name] for name, _ in node.attrs.written}
    values |= {"value": node.tensor} if node.tensor is not None else {}
    values |= {"device": node.device} if node.device else {}
    return tuple((name, attribute(value)) for name, value in values.items())


def _busiest(explainer: Explainer) -> Graph:
    """Where the outputs are computed. A Keras export has its whole network in one function."""
    main = explainer.before
    names = sorted(explainer.history.interface.fetched_names)
    needed = ancestors(main[name] for name in names if name in main)
    called = main.library.reachable(name for node in needed for name in node.functions)
    work = {main: list(needed)} | {
        function.body: list(function.body.nodes)
        for function in map(main.library.get, called)
        if function
    }
    flow = [node for nodes in work.values() for node in nodes if node.op not in ops.PLAIN_CALLS]
    details = {name for node in flow for name in node.functions}

    def weight(graph: Graph) -> float:
        """A loop's body or a branch is a poor overview, unless it is nearly all there is."""
        count = sum(node.op not in _PLUMBING for node in work[graph])
        return count * (_DETAIL_WEIGHT if graph.function_name in details else 1)

    return max(work, key=weight)
