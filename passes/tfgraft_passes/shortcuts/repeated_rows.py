"""Compute once what many rows have in common, such as a user's features beside each candidate."""

from collections.abc import Iterable, Mapping

from networkx.utils import UnionFind

from tfgraft_api import (
    ROUNDING,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    Transaction,
    analysis,
    decline,
)
from tfgraft_passes.shortcuts import equal_rows, repeating_ops
from tfgraft_passes.shortcuts.permission import check_values_may_decide
from tfgraft_passes.shortcuts.single_rows import SingleRows, least_flops
from tfgraft_passes.shortcuts.worth import FLOPS_OF_AN_OP, pays

_USUAL_COPIES = 64
_LEAST_OPS = 12
"""What a move must save. It adds about five."""
_LEAST_OPS_WITH_A_TEST = 200
"""That adds about 15, and one for each tested tensor. Distinct rows pay them too."""
_LEAST_SHARE = 0.03
"""Of the graph's work. Less is not worth hiding a transformer's masks and positions from others."""


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    rewriter, order = Rewriter(item, ROUNDING), None
    with analysis.unguarded(graph):
        groups = repeating_ops.groups_in(graph)
    for group in groups:
        if any(each.node.is_removed or rewriter.anchors.is_in_loop(each.node) for each in group):
            continue
        order = order or _order(graph)
        with rewriter.transaction(group[0].node) as edit:
            _move_down(group, order, edit)
        order = None if edit.is_committed else order
    if not item.settings.portable and item.settings.device == "CPU":
        with analysis.unguarded(graph):
            seen = equal_rows.in_samples(graph, item)
        if seen:
            root = next(iter(seen.repeat)).node
            with rewriter.transaction(root) as edit:
                check_values_may_decide(item, root)
                _test_at_run_time(seen, _order(graph), edit)


def _order(graph: Graph) -> dict[Node, int]:
    return {node: place for place, node in enumerate(graph)}


def _move_down(
    group: list[repeating_ops.Copying], order: Mapping[Node, int], edit: Transaction
) -> None:
    if not (group := [each for each in group if each in repeating_ops.copyings_of(each.node)]):
        raise decline("another edit has moved it")
    rows, count = SingleRows(*repeating_ops.undone(group), order), group[0].count
    saved = rows.flops * (1 - 1 / count if isinstance(count, int) else _USUAL_COPIES)
    _check_gain(rows, saved, _LEAST_OPS, order)
    edit.replace_all(rows.replacements())


def _test_at_run_time(seen: equal_rows.Seen, order: Mapping[Node, int], edit: Transaction) -> None:
    # A tensor that saves nothing could only make the test fail.
    draft = SingleRows(*equal_rows.tested(seen.repeat, UnionFind()), order, seen.repeat)
    if not (repeat := {x: flags for x, flags in seen.repeat.items() if x in draft.useful}):
        raise decline("no work is done on the equal rows alone")
    rows = SingleRows(*equal_rows.tested(repeat, draft.equal_sizes), order, repeat)
    is_declared = all(isinstance((value.shape or [None])[0], int) for value in repeat)
    saved = rows.flops * (seen.rows - 1) / (seen.rows if is_declared else 1)
    _check_gain(rows, saved, _LEAST_OPS_WITH_A_TEST + 10 * len(repeat), order)
    edit.replace_all(rows.replacements())


def _check_gain(rows: SingleRows, saved: float, least_ops: int, nodes: Iterable[Node]) -> None:
    if not saved or not pays(saved / FLOPS_OF_AN_OP, least_ops):
        raise decline("too little work is done on the repeated rows alone")
    if not pays(rows.flops, _LEAST_SHARE * sum(map(least_flops, nodes))):
        raise decline("the repeated rows take too small a share of the work")
