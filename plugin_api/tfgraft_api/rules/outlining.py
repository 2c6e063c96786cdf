"""Moving a region into a function of its own: the inverse of `splicing`."""

from __future__ import annotations

import re
from collections.abc import Collection

from tfgraft_api.analysis.contexts import Contexts
from tfgraft_api.graph.attributes import FunctionRef
from tfgraft_api.graph.function import OUTLINED, Function
from tfgraft_api.graph.node import DO_NOT_REMOVE, Node, Value
from tfgraft_api.graph.order import ancestors
from tfgraft_api.graph.reading import output_of
from tfgraft_api.rules.building import placement_of
from tfgraft_api.rules.checking import check_name
from tfgraft_api.rules.declining import Decline
from tfgraft_api.rules.ledger import Ledger
from tfgraft_api.rules.partitioning import Region, kind_of, may_move
from tfgraft_api.rules.splicing import become_carrier
from tfgraft_api.rules.workspace import Workspace

_LARGEST_COPY = 1 << 10
"""In bytes. A larger constant that others use too is passed in."""


def outline(
    region: Collection[Node], op_type: str | None, space: Workspace, ledger: Ledger
) -> Node:
    if any(node.is_removed for node in region):
        raise Decline("a node of the region is gone")
    work = dict.fromkeys(node for node in region if node.op != "Const")
    if not isinstance(region, Region):
        work = _checked(work, space)
    last = next(reversed(work))
    graph, library = last.graph, last.graph.library
    if op_type is not None:
        check_name(op_type, library)
        if objection := space.item_of(graph).objection_to(op_type):
            raise Decline(objection)
    constants = [node for node in region if node.op == "Const" and _is_copied(node, work)]
    inside = dict.fromkeys([*constants, *work])
    inputs = list({v: None for node in work for v in node.inputs if v.node not in inside})
    if any(value.dtype is None for value in inputs):
        raise Decline("the type of an input, which an undeclared op computes, is unknown")
    outputs = [value for node in work for value in node.outputs if _leaves(value, inside)]
    waits = {s: None for node in inside for s in node.control_inputs if s not in inside}
    function = _function(inside, inputs, outputs)
    attrs = {
        "f": FunctionRef(function.name),
        "Tin": [value.dtype for value in inputs],
        "Tout": [value.dtype for value in outputs],
    }
    device, annotations = placement_of(last)
    call = graph.add(
        op_type or "PartitionedCall",
        [inputs],
        attrs,
        name=f"{last.name}/{op_type or 'region'}",
        device=device,
        control_inputs=waits,
        annotations=annotations,
    )
    for node in work:
        graph.note("absorbed", node, call.place)
    _hand_over(work, outputs, call)
    ledger.released += constants
    ledger.affected += [call, *call.consumers]
    library.add(function)
    return call


def _checked(work: dict[Node, None], space: Workspace) -> dict[Node, None]:
    """The nodes in order, if they are such as `partition` could have grouped."""
    if len({node.graph for node in work}) != 1:
        raise Decline("the region is empty, or is not in one graph")
    graph = next(iter(work)).graph
    for node in work:
        if not may_move(node) or space.is_overwritten(node):
            raise Decline(f'"{node.name}" is fed, is a check, or is not known to be pure')
    contexts = Contexts(graph)
    if len({kind_of(node, contexts) for node in work}) > 1:
        raise Decline("its nodes are on different devices, or do not all run in the same cases")
    before = {source for node in work for source in node.producers if source not in work}
    if not work.keys().isdisjoint(ancestors(before, across_steps=False)):
        raise Decline("a path leaves the region and comes back, which would make a cycle")
    return dict.fromkeys(node for node in graph if node in work)


def _is_copied(constant: Node, work: Collection[Node]) -> bool:
    if (tensor := constant.output.constant) is None:
        return False
    return tensor.nbytes <= _LARGEST_COPY or not _leaves(constant.output, work)


def _leaves(value: Value, inside: Collection[Node]) -> bool:
    return value.node.is_preserved or any(user not in inside for user, _ in value.uses)


def _function(nodes: Collection[Node], inputs: list[Value], outputs: list[Value]) -> Function:
    *_, last = nodes
    library = last.graph.library
    name = library.unique_name("region_" + re.sub(r"\W", "_", last.name, flags=re.ASCII))
    function = Function(library, name)
    function.header.summary = OUTLINED
    body = function.body
    twins = {node: body.add_copy(node, node.name, device="") for node in nodes}
    values = {value: function.add_argument("input", value.dtype) for value in inputs}
    for node, twin in twins.items():
        values.update(zip(node.outputs, twin.outputs, strict=True))
    for node, twin in twins.items():
        body.set_inputs(twin, [values[value] for value in node.inputs])
        if twin.annotations.written:
            body.annotate(twin, without=("_class", DO_NOT_REMOVE))
        for source in filter(twins.__contains__, node.control_inputs):
            body.add_control_edge(twins[source], twin)
        if node.op != "Const" and any(user not in twins for user in node.control_outputs):
            body.add_control_edge(twin, function.effects)
    for value in outputs:
        function.add_result("output", values[value])
    return function


def _hand_over(work: Collection[Node], outputs: list[Value], call: Node) -> None:
    graph = call.graph
    results = {old: output_of(call, port) for port, old in enumerate(outputs)}
    for old, new in results.items():
        new.dtype = old.dtype
        graph.shapes.inherit(new, old)
    kept = [node for node in work if node.is_preserved]
    for node in work:
        for target in [user for user in node.control_outputs if user not in work]:
            graph.remove_control_edge(node, target)
            graph.add_control_edge(call, target)
    for old, new in results.items():
        if not old.node.is_preserved:
            graph.replace_uses(old, new)
    for node in kept:
        become_carrier(node, [results[value] for value in node.outputs], [])
    graph.remove(*(node for node in work if not node.is_preserved))
