"""Remove `Identity` and `NoOp` nodes, and control edges that order nothing."""

from collections.abc import Iterable

from tfgraft_api import (
    EXACT,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    Transaction,
    Value,
    needs_relay,
    ops,
    reachable,
)
from tfgraft_passes.control_flow.handovers import separate_handovers

_SEARCH_STEPS = 48


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    rewriter = Rewriter(item, EXACT)
    with rewriter.transaction() as edit:
        handovers = separate_handovers(graph)
        for node in graph:
            if node.control_inputs and node.op not in ops.WAIT_FOR_ANY:
                _skip_idle_control_inputs(node, edit)
                _release_lookups(node, edit, rewriter)
                _drop_implied_control_inputs(node, rewriter)
            if node.op == "NoOp":
                _dissolve_no_op(node)
            elif node.op in ("Identity", "IdentityN") and node.is_pure and node not in handovers:
                _bypass_identity(node, rewriter)
            elif node.op == "Const" and node.control_inputs:
                _release_constant(node, rewriter)
        separate_handovers(graph)


def _skip_idle_control_inputs(node: Node, edit: Transaction) -> None:
    """Wait for what a `Const` or an `Identity` waits for, instead of for that node."""
    graph = node.graph
    for source in list(node.control_inputs):
        if source.op not in ("Const", "Identity") or not source.is_pure:
            continue
        further = source.producers
        if len(further) > 1 or any(needs_relay(value.node) for value in source.inputs):
            continue
        graph.remove_control_edge(source, node)
        for other in further:
            graph.add_control_edge(other, node)
        edit.remove_if_unused([source])


def _release_lookups(node: Node, edit: Transaction, rewriter: Rewriter) -> None:
    """A function's end waits for a lookup in a variable. Once frozen, it is work like any other."""
    lookups = [
        source
        for source in node.control_inputs
        if source.op in ops.GATHERS and source.is_pure and source.output.uses
    ]
    for source in lookups if lookups and node.graph.function and _only_ends(node) else ():
        node.graph.remove_control_edge(source, node)
        edit.wait_for(node, rewriter.anchors.above(source))
        rewriter.anchors.forget()


def _only_ends(node: Node) -> bool:
    """Whether nothing but the function's end comes after it, however `NoOp`s group the edges."""
    ending = ("NoOp", "Identity", "_Retval")
    after = reachable([node], lambda each: each.consumers if each.op in ending else ())
    return all(each.op in ending for each in after)


def _drop_implied_control_inputs(node: Node, rewriter: Rewriter) -> None:
    doubtful = [source for source in node.control_inputs if not needs_relay(source)]
    nearby = _nearby_ancestors(node)
    awaited = {source: _awaited(source) for source in doubtful if source not in nearby}
    # Anchors lead through calls, which is not enough to order an effect or a read.
    inputs = node.awaited_inputs if node.is_pure or not len(node.graph.library) else ()
    needed = set(rewriter.anchors.not_implied(awaited.values(), inputs))
    for source in doubtful:
        if awaited.get(source) not in needed:
            node.graph.remove_control_edge(source, node)


def _awaited(source: Node) -> Node | Value:
    """What a control edge stands for: its source, or the value that its source only relays."""
    is_plain_identity = source.op == "Identity" and source.is_pure and not source.control_inputs
    is_relay = is_plain_identity and needs_relay(source.inputs[0].node)
    return source.inputs[0] if is_relay else source


def _nearby_ancestors(node: Node) -> dict[Node, None]:
    """Nodes sure to have run before this one, other than by its own control edge from them."""
    starts = [value.node for value in node.awaited_inputs]
    starts += [earlier for source in node.control_inputs for earlier in _surely_before(source)]
    return reachable(starts, _surely_before, _SEARCH_STEPS)


def _surely_before(node: Node) -> Iterable[Node]:
    if node.op in ops.WAIT_FOR_ANY or node.is_fed:
        return ()
    # Once inlined, a call's result waits only for the arguments that it is made of.
    return node.control_inputs if node.is_call else node.producers


def _dissolve_no_op(node: Node) -> None:
    sources, targets = list(node.control_inputs), list(node.control_outputs)
    if node.is_preserved or _would_add_edges(sources, targets):
        return
    graph = node.graph
    for target in targets:
        graph.remove_control_edge(node, target)
        for source in sources:
            graph.add_control_edge(source, target)
    graph.remove(node)


def _bypass_identity(node: Node, rewriter: Rewriter) -> None:
    if node.is_preserved or any(_is_a_transfer(value, node) for value in node.inputs):
        return
    if node.control_outputs and any(needs_relay(value.node) for value in node.inputs):
        return
    if node.custom_gradient:
        return
    if node.op == "IdentityN":
        # It also waits for all its inputs, which only v1 branches and side effects can notice.
        if node.control_inputs or any(map(rewriter.anchors.of, node.inputs)):
            return
    elif node.control_inputs and not _pass_on_control_inputs(node):
        return
    rewriter.replace(node, tuple(node.inputs) if node.op == "IdentityN" else node.inputs[0])


def _is_a_transfer(value: Value, identity: Node) -> bool:
    return bool(identity.device and value.node.device) and identity.device != value.node.device


def _release_constant(node: Node, rewriter: Rewriter) -> None:
    """Let a constant's consumers do its waiting, so that it can merge and fold."""
    if not node.is_preserved and not rewriter.anchors.is_in_loop(node):
        _pass_on_control_inputs(node)


def _pass_on_control_inputs(node: Node) -> bool:
    sources, targets = list(node.control_inputs), list(dict.fromkeys(node.consumers))
    if _would_add_edges(sources, targets):
        return False
    # A function's results cannot wait for anything, and a fed node may never run.
    if any(t.op in ops.V1_CONTROL_FLOW or t.op == "_Retval" or t.is_fed for t in targets):
        return False
    for source in sources:
        node.graph.remove_control_edge(source, node)
        for target in targets:
            node.graph.add_control_edge(source, target)
    return True


def _would_add_edges(sources: list[Node], targets: list[Node]) -> bool:
    return len(sources) * len(targets) > len(sources) + len(targets)
