"""Compute before a `While` what each of its steps would compute alike."""

from tfgraft_api import (
    EXACT,
    GROWTH_ALLOWANCE,
    Function,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    Transaction,
    Value,
    analysis,
    ancestors,
    ops,
)
from tfgraft_passes.control_flow.editing import condition_and_body, editable_loops, pass_in
from tfgraft_passes.control_flow.first_test import while_starts

_NEVER_FAILS = ops.ELEMENTWISE | ops.FROM_SHAPES | {"Const"}
# Passing one of these in costs as much as running it.
_NOT_WORTH_A_VARIABLE = frozenset({"Const", "Identity", "EnsureShape", "_Arg"})


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if graph.function is None:
        rewriter = Rewriter(item, EXACT)
        for loop in editable_loops(graph.library):
            if not any(value.is_ref for value in loop.inputs):
                with rewriter.transaction(loop) as edit:
                    _hoist(loop, item, edit)


def _hoist(loop: Node, item: GrapplerItem, edit: Transaction) -> None:
    functions = condition_and_body(loop)
    steady = analysis.invariant_positions(functions[1])
    surely_runs = (True, while_starts(loop, item) is True)
    for side, function in enumerate(functions):
        nodes = _invariant_nodes(function, steady, may_fail=surely_runs[side])
        if wanted := _border(nodes):
            outside = _copy_out(loop, wanted, nodes, edit)
            for value in wanted:
                function.body.replace_uses(value, pass_in(loop, outside[value], "invariant")[side])


def _invariant_nodes(function: Function, steady: set[int], may_fail: bool) -> dict[Node, bool]:
    """Producers first, each with whether it is work that depends on an argument."""
    found: dict[Node, bool] = {}
    for node in function.body:
        if node.op == "_Arg":
            if node.attrs["index"] in steady:
                found[node] = False
        elif node.is_pure and not node.control_inputs and (may_fail or node.op in _NEVER_FAILS):
            sources = [value.node for value in node.inputs]
            makes_a_list = any(value.dtype == "variant" for value in node.outputs)
            if all(source in found for source in sources) and not (
                makes_a_list or _is_shared(node) or _is_marked(node)
            ):
                is_work = node.op not in _NOT_WORTH_A_VARIABLE
                found[node] = any(found[s] or (is_work and s.op != "Const") for s in sources)
    return found


def _is_marked(node: Node) -> bool:
    """Its copy outside the loop would lose the mark."""
    return bool(node.custom_gradient) or analysis.is_marked_for_a_compiler(node)


def _is_shared(node: Node) -> bool:
    """Whether it holds weights that the loop would go on needing, so that the model would grow."""
    tensor = node.output.constant if node.op == "Const" else None
    is_large = tensor is not None and tensor.nbytes > GROWTH_ALLOWANCE
    return is_large and node.output.has_other_consumers


def _border(invariant: dict[Node, bool]) -> list[Value]:
    """The results of invariant work that the rest of the function uses."""
    values = (value for node, is_work in invariant.items() if is_work for value in node.outputs)
    return [value for value in values if any(user not in invariant for user, _ in value.uses)]


def _copy_out(
    loop: Node, wanted: list[Value], invariant: dict[Node, bool], edit: Transaction
) -> dict[Value, Value]:
    needed = ancestors(value.node for value in wanted)
    outside: dict[Value, Value] = {}
    for node in filter(needed.__contains__, invariant):
        if node.op == "_Arg":
            outside[node.output] = loop.inputs[node.attrs["index"]]
        else:
            twin = edit.copy(node, [outside[value] for value in node.inputs])
            outside.update(zip(node.outputs, twin.outputs, strict=True))
    return outside
