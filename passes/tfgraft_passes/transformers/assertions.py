"""Remove an `Assert` that cannot fail. The others, and their order, stay."""

from collections.abc import Iterable

from tfgraft_api import (
    EXACT,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    op,
    reachable,
)

_SEARCH_STEPS = 256


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    rewriter = Rewriter(item, EXACT)
    for check in graph.find("Assert"):
        condition = check.inputs[0].constant
        is_true = condition is not None and not condition.shape and bool(condition.array)
        if is_true or _repeats_an_earlier_one(check):
            rewriter.replace(check, op.NoOp())


def _repeats_an_earlier_one(check: Node) -> bool:
    def before(node: Node) -> Iterable[Node]:
        return node.control_inputs if node.op in ("Assert", "NoOp") else ()

    condition, earlier = check.inputs[0], reachable(check.control_inputs, before, _SEARCH_STEPS)
    tested = (node.inputs[0] for node in earlier if node.op == "Assert")
    return not condition.is_ref and condition in tested
