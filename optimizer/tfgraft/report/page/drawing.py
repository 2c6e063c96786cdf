"""The data that the page's script draws: every graph before and after, and each node's story."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from tfgraft.driver.explanation.explainer import Explainer
from tfgraft.driver.explanation.records import Step
from tfgraft.model.formatting import attribute, place, spec
from tfgraft.model.shapes import Known, trace_everything
from tfgraft.plugins.manager import PassReport
from tfgraft.report.page.savings import Saving, savings_by_pass
from tfgraft.report.page.times import NodeTimes, Times, called_by
from tfgraft.report.page.weights import weight_names
from tfgraft_api import Graph, Node, Value, ancestors, ops

_PLUMBING = ops.CALLS | {"_Arg", "_Retval", "Identity", "NoOp", "Const", "VarHandleOp"}
_SIDES = ("before", "after")
_DETAIL_WEIGHT = 0.2
_OVERVIEW_SHARE = 0.5
"""The page opens on a graph that has at least this much of the time, with what it calls."""
_FAST_FORM_SHARE = 0.8
"""With this much it is the whole model, and the graph around it is only its test."""
_MARKS = {"replaced": "removed"}


class Drawing:
    """Graphs and nodes refer to each other by index. What many nodes repeat is in `shared`."""

    def __init__(self, explainers: Sequence[Explainer], times: Times | None) -> None:
        self._explainers = explainers
        timed = [it for it in explainers if times and set(it.history.tags) == times.tags]
        self._first = (timed or explainers)[0]
        profiles = dict(zip(_SIDES, times.profiles, strict=True)) if times and timed else {}
        self._times = {
            main: NodeTimes(main, profiles.get(side) if it is self._first else None)
            for it in explainers
            for side, main in _sides(it)
        }
        self._signature = times.profiles[0].signature if times else None
        graphs = [graph for main in self._times for graph in main.library.graphs]
        self._graphs = {graph: index for index, graph in enumerate(graphs)}
        nodes = (node for graph in graphs for node in _drawn(graph))
        self._nodes = {node: index for index, node in enumerate(nodes)}
        self._shared: dict[Hashable, int] = {}
        self.savings: dict[str, Saving] = savings_by_pass(
            self._first, *(self._times[main] for _, main in _sides(self._first))
        )
        """By pass. Empty if the models were not traced."""

    def data(self, passes: Sequence[PassReport]) -> dict[str, Any]:
        graphs: list[dict[str, Any]] = []
        nodes: list[dict[str, Any]] = []
        for it in self._explainers:
            known = trace_everything(it.before.library) | trace_everything(it.after.library)
            weights = weight_names(it, known)
            for side, main in _sides(it):
                graphs += self._graphs_of(it, side, main)
                drawn = (node for graph in main.library.graphs for node in _drawn(graph))
                nodes += (self._node(node, it, known, weights) for node in drawn)
        return {
            "graphs": graphs,
            "nodes": nodes,
            "shared": list(self._shared),
            "passes": list(map(asdict, passes)),
            "signature": self._signature,
        }

    def _graphs_of(self, explainer: Explainer, side: str, main: Graph) -> list[dict[str, Any]]:
        times = self._times[main]
        tags = f" [{', '.join(explainer.history.tags)}]" if len(self._explainers) > 1 else ""
        opens = explainer is self._first and (side == "before" or times.total > 0)
        overview = _overview(explainer, main, times) if opens else None
        return [
            {
                "name": (graph.function_name or "main graph") + tags,
                "side": side,
                "isMain": graph is main,
                "opensFirst": graph is overview,
                "seconds": times.seconds.get(graph, 0),
                "opSeconds": times.total,
                "isUntraced": graph in times.untraced,
                "spedUpBy": graph.function and graph.function.sped_up_by,
                "setAsideBy": graph.function and graph.function.set_aside_by,
            }
            for graph in main.library.graphs
        ]

    def _node(
        self,
        node: Node,
        explainer: Explainer,
        known: Mapping[Value, Known],
        weights: Mapping[Node, str],
    ) -> dict[str, Any]:
        story, library = explainer.explain(node), node.graph.library
        times = self._times[library.main]
        faster: list[Node] = []
        twins: Sequence[Node | None] = [explainer.origin(node)]
        if library is explainer.before.library:
            faster = explainer.fast_forms(node)
            ran = self._times[explainer.after].seconds
            now = list(dict.fromkeys([*faster, *explainer.survivors(node)]))
            now.sort(key=lambda twin: twin.graph not in ran)
            twins = now
        outcome = "rewritten" if faster and story.outcome == "kept" else story.outcome
        optional = {
            "inputs": [(self._nodes[value.node], value.port) for value in node.inputs],
            "seconds": round(times.seconds.get(node, 0), 9),
            "kernels": [(op, round(s, 9)) for op, s in times.kernels.get(node, {}).items()],
            "isProduct": node.op in ops.PRODUCTS,
            "weight": weights.get(node),
            "after": self._indices(node.control_inputs),
            "twins": self._indices(twins),
            "calls": [self._graphs[graph] for graph in called_by(node)],
            "steps": self._steps(story.steps, node),
            "declined": self._steps(story.declined, node),
            "unmatched": self._steps(story.unmatched, node),
        }
        return {
            "name": node.name,
            "op": node.op,
            "graph": self._graphs[node.graph],
            "mark": _MARKS.get(outcome, outcome),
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
        return self._shared.setdefault(item, len(self._shared))


def _sides(explainer: Explainer) -> list[tuple[str, Graph]]:
    return list(zip(_SIDES, (explainer.before, explainer.after), strict=True))


def _drawn(graph: Graph) -> list[Node]:
    """A function's control returns are not a node of the model."""
    return [node for node in graph if not (graph.function and node is graph.function.effects)]


def _spec(value: Value, known: Mapping[Value, Known]) -> str:
    sizes, held = known.get(value, Known())
    dtype = f"{held.name} variable" if held else value.dtype and value.dtype.name
    return spec(dtype, sizes)


def _attributes(node: Node) -> tuple[tuple[str, str], ...]:
    values = {name: node.attrs[name] for name, _ in node.attrs.written if name in node.attrs}
    values |= {"value": node.tensor} if node.tensor is not None else {}
    values |= {"device": node.device} if node.device else {}
    return tuple((name, attribute(value)) for name, value in values.items())


def _overview(explainer: Explainer, main: Graph, times: NodeTimes) -> Graph:
    """Where the outputs are computed. A Keras export has its whole network in one function."""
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

    def weight(graph: Graph) -> tuple[bool, bool, float]:
        """A loop's body or a branch is a poor overview, unless it is nearly all there is."""
        count = sum(node.op not in _PLUMBING for node in work[graph])
        share = times.seconds.get(graph, 0) / (times.total or 1)
        is_fast_form = bool(graph.function and graph.function.sped_up_by)
        return (
            share >= _OVERVIEW_SHARE,
            is_fast_form and share >= _FAST_FORM_SHARE,
            count * (_DETAIL_WEIGHT if graph.function_name in details else 1),
        )

    return max(work, key=weight)
