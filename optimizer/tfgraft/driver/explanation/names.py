"""The nodes that `--explain` names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tfgraft.driver.explanation.explainer import Explainer
from tfgraft.driver.explanation.records import Explanation
from tfgraft.model.model import StoredModel
from tfgraft.model.names import find_nodes, unknown_name
from tfgraft.model.opening import choose_meta_graphs, open_graph
from tfgraft.model.options import Options
from tfgraft_api import Node, split_name

_ORDER_OF_INTEREST = ("rewritten", "replaced", "kept", "added", "removed")


def check_names(original: StoredModel, options: Options) -> None:
    """Refuse a misspelt `explain` before any work is done."""
    if options.explain:
        chosen = choose_meta_graphs(original, options)
        graphs = [open_graph(original, meta_graph) for meta_graph in chosen]
        for name in options.explain:
            if not any(find_nodes(graph, name) for graph in graphs):
                raise unknown_name("--explain", name, graphs)


def explain(explainers: Sequence[Explainer], name: str) -> list[Explanation]:
    """For each node of that name in the original or, if there is none, in the result."""
    found = [it.explain(node) for it in explainers for node in find_nodes(it.before, name)]
    found = found or [it.explain(node) for it in explainers for node in find_nodes(it.after, name)]
    if not found:
        graphs = [graph for it in explainers for graph in (it.before, it.after)]
        raise unknown_name("--explain", name, graphs)
    return sorted(found, key=_dullness)


def _dullness(each: Explanation) -> tuple[bool, int, bool]:
    return not each.now, _ORDER_OF_INTEREST.index(each.outcome), not each.declined


def named_by(names: Iterable[str]) -> Callable[[Node], bool]:
    """Whether `--explain` asks for a node, or for one that it may be an inlined copy of."""
    given = {name.strip() for name in names}
    bare = {split_name(name.rpartition("@")[0] or name)[0] for name in given} | given
    endings = tuple(f"/{name}" for name in bare)
    return lambda node: node.name in bare or node.name.endswith(endings)
