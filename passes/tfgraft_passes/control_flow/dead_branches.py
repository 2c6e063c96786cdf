"""Remove what a v1 `Switch` with a constant predicate never lets run."""

from collections.abc import Iterable

import numpy as np

from tfgraft_api import (
    EXACT,
    Anchors,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    Transaction,
    Value,
    analysis,
    decline,
    ops,
    reachable,
)
from tfgraft_passes.control_flow.dead_region import DeadRegion


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    by_predicate: dict[Value, list[Node]] = {}
    for switch in graph.find("Switch", "RefSwitch"):
        tensor = switch.inputs[1].constant
        if tensor is not None and not tensor.shape and not switch.is_preserved:
            by_predicate.setdefault(switch.inputs[1], []).append(switch)
    harmless = analysis.free_of_effects(graph) if by_predicate else set()
    for predicate, switches in by_predicate.items():
        if alive := [switch for switch in switches if not switch.is_removed]:
            rewriter = Rewriter(item, EXACT)
            with rewriter.transaction(*alive) as edit:
                _resolve(alive, int(predicate.array), harmless, edit, rewriter.anchors)


def _resolve(
    switches: list[Node], taken: int, harmless: set[Node], edit: Transaction, anchors: Anchors
) -> None:
    region = DeadRegion([switch.outputs[1 - taken] for switch in switches])
    if reason := region.obstacle():
        raise decline(reason)
    for merge, effects in _effects_by_merge(region, set(switches), harmless, anchors).items():
        live = [value for value in merge.inputs if value not in region.values]
        edit.wait_for(merge, anchors.not_implied(effects, live if len(live) == 1 else []))
    for merge in region.border:
        _keep_live_inputs(merge, region.values, edit, anchors)
    edit.remove_if_unused(source for node in region.nodes for source in node.producers)
    switches[0].graph.remove(*region.nodes)
    for switch in switches:
        if not switch.is_removed:
            _become_identity(switch, taken)


def _effects_by_merge(
    region: DeadRegion, switches: set[Node], harmless: set[Node], anchors: Anchors
) -> dict[Node, dict[Node | Value, None]]:
    """What only leads to a dead branch still runs, so the branch's `Merge` must wait for it."""
    dead_frames = {node.attrs["frame_name"] for node in region.nodes if node.op in ops.ENTERS}

    def matters(anchor: Node | Value) -> bool:
        return _node_of(anchor) not in harmless and _node_of(anchor) not in region.nodes

    def goes(node: Node) -> bool:
        return node in switches or (
            node.op in ops.ENTERS and node.attrs["frame_name"] in dead_frames
        )

    def behind(anchor: Node | Value) -> Iterable[Node | Value]:
        return filter(matters, anchors.above(node)) if goes(node := _node_of(anchor)) else ()

    waits: dict[Node, dict[Node | Value, None]] = {}
    for node in (*region.nodes, *region.border):
        is_dead = node in region.nodes
        lost = [value for value in node.inputs if is_dead or value in region.values]
        found = [a for value in lost if value.node not in region.nodes for a in anchors.of(value)]
        awaited = reachable(filter(matters, [*found, *node.control_inputs]), behind)
        if effects := {anchor: None for anchor in awaited if not goes(_node_of(anchor))}:
            for merge in region.border_after(node):
                waits.setdefault(merge, {}).update(effects)
    return waits


def _node_of(anchor: Node | Value) -> Node:
    return anchor.node if isinstance(anchor, Value) else anchor


def _keep_live_inputs(merge: Node, dead: set[Value], edit: Transaction, anchors: Anchors) -> None:
    graph = merge.graph
    live = [value for value in merge.inputs if value not in dead]
    position = list(merge.inputs).index(live[0])
    if len(live) > 1:
        graph.redefine(merge, merge.op, live, {"T": merge.attrs["T"]})
        graph.retire_name(merge, "trimmed")  # Its second output counts the inputs.
        return
    (value,) = live
    if merge.control_inputs and anchors.not_implied(merge.control_inputs, live):
        # Only a Merge waits for a node without dying with it.
        gate = graph.add(
            merge.op,
            live,
            name=merge.name,
            device=merge.device,
            control_inputs=merge.control_inputs,
        )
        value = gate.output
    for source in list(merge.control_inputs):
        graph.remove_control_edge(source, merge)
    if merge.outputs[1].uses or merge.is_preserved:
        index = graph.add_constant(np.int32(position), name=f"{merge.name}/index")
        edit.wait_for(index.node, [value])
        graph.replace_uses(merge.outputs[1], index)
    if merge.is_preserved:
        graph.redefine(merge, "IdentityN", [value, index])
    else:
        graph.redefine(merge, _identity_for(merge), [value], {"T": merge.attrs["T"]})
    _forget_recorded_shapes(merge)


def _become_identity(switch: Node, taken: int) -> None:
    graph = switch.graph
    for user, index in list(switch.outputs[taken].uses):
        graph.set_input(user, index, switch.output)
    graph.redefine(switch, _identity_for(switch), switch.inputs[:1], {"T": switch.attrs["T"]})
    _forget_recorded_shapes(switch)


def _identity_for(node: Node) -> str:
    return "RefIdentity" if node.op.startswith("Ref") else "Identity"


def _forget_recorded_shapes(node: Node) -> None:
    """They were for two outputs."""
    node.graph.annotate(node, without=("_output_shapes",))
