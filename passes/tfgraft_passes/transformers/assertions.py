"""Remove an `Assert` that cannot fail. The others, and their order, stay."""

from collections.abc import Iterable

from tfgraft_api import (
    EXACT,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    analysis,
    decline,
    op,
    reachable,
)

_SEARCH_STEPS = 256


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    rewriter, ranges = Rewriter(item, EXACT), analysis.Ranges()
    for check in graph.find("Assert"):
        with rewriter.transaction(check) as edit:
            condition = check.inputs[0]
            is_true = ranges.of(condition).is_within(1, 1) and condition.rank == 0
            if not is_true and not _repeats_an_earlier_one(check):
                raise decline("its condition may be false")
            edit.replace(check, op.NoOp())


def _repeats_an_earlier_one(check: Node) -> bool:
    def before(node: Node) -> Iterable[Node]:
        return node.control_inputs if node.op in ("Assert", "NoOp") else ()

    condition, earlier = check.inputs[0], reachable(check.control_inputs, before, _SEARCH_STEPS)
    tested = (node.inputs[0] for node in earlier if node.op == "Assert")
    return not condition.is_ref and condition in tested
