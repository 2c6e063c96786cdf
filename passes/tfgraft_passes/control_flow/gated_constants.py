"""Let the nodes of a v1 branch read constants directly, instead of through a `Switch`.

A consumer that loses its `Switch` gets a control edge from the branch's pivot instead, unless its
other inputs already keep it on the branch.
"""

from tfgraft_api import EXACT, Graph, GrapplerItem, Node, Rewriter, Transaction, analysis, ops


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if not graph.find("Switch"):
        return
    pivots = {branch: node for node in graph.find("Identity") if (branch := _pivot_of(node))}
    switches = [node for node in graph.find("Switch") if _gates_a_constant(node)]
    gated = [value for switch in switches for value in switch.outputs if value.uses]
    held_back = analysis.rounding_sensitive(graph.library, gated, poles=True)
    with Rewriter(item, EXACT).transaction() as edit:
        for switch in switches:
            if held_back.isdisjoint(switch.outputs):
                _bypass(switch, pivots)
        _drop_needless_pivot_edges(graph, edit)


def _pivot_of(node: Node) -> analysis.Branch | None:
    """The branch that a node stands for, if it stands for nothing else."""
    if node.op != "Identity" or node.control_inputs or node.is_fed:
        return None
    value = node.inputs[0]
    if value.op != "Switch" or value.node.control_inputs or value.inputs[0] is not value.inputs[1]:
        return None
    return value.inputs[1], value.port


def _gates_a_constant(switch: Node) -> bool:
    data, predicate = switch.inputs
    is_open_question = predicate.op not in ("LoopCond", "Const")
    return data.constant is not None and is_open_question and not switch.is_fed


def _bypass(switch: Node, pivots: dict[analysis.Branch, Node]) -> None:
    graph = switch.graph
    constant, predicate = switch.inputs
    for output in switch.outputs:
        for user, index in list(output.uses):
            if user.op in (*ops.WAIT_FOR_ANY, "_Retval") or user.is_fed:
                continue
            branch = (predicate, output.port)
            if branch not in pivots:
                pivots[branch] = _add_pivot(switch, output.port)
            graph.set_input(user, index, constant)
            for source in (pivots[branch], *switch.control_inputs):
                graph.add_control_edge(source, user)
    if not switch.is_used and not switch.is_preserved:
        graph.remove(switch)


def _add_pivot(like: Node, port: int) -> Node:
    graph, predicate = like.graph, like.inputs[1]
    switch = graph.add("Switch", [predicate, predicate], name=f"{predicate.node.name}/Switch")
    return graph.add("Identity", [switch.outputs[port]], name=f"{switch.name}/pivot")


def _drop_needless_pivot_edges(graph: Graph, edit: Transaction) -> None:
    branches = analysis.Branches()
    for node in graph:
        if node.op not in ops.WAIT_FOR_ANY:
            for source in list(node.control_inputs):
                if (branch := _pivot_of(source)) and branches.hold_inputs_of(node, branch):
                    graph.remove_control_edge(source, node)
                    edit.remove_if_unused([source])
        branches.visit(node)
