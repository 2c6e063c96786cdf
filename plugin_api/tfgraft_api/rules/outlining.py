"""Putting one node in the place of a region: the inverse of `splicing`."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from hashlib import blake2b
from itertools import accumulate, pairwise, starmap
from typing import Any

from tensorflow.core.framework.op_def_pb2 import OpDef

from tfgraft_api import ops
from tfgraft_api.analysis.contexts import Contexts
from tfgraft_api.graph.attributes import FunctionRef
from tfgraft_api.graph.checks import problem
from tfgraft_api.graph.function import OUTLINED, Function
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.library import Library
from tfgraft_api.graph.node import Node
from tfgraft_api.graph.order import ancestors
from tfgraft_api.graph.reading import output_of
from tfgraft_api.rules.building import placement_of
from tfgraft_api.rules.checking import check_attribute_names, check_name
from tfgraft_api.rules.declaring import OP_NAME
from tfgraft_api.rules.declining import Decline
from tfgraft_api.rules.expression import Operation
from tfgraft_api.rules.ledger import Ledger
from tfgraft_api.rules.partitioning import kind_of, may_move
from tfgraft_api.rules.references import OFFLOADED
from tfgraft_api.rules.region import Region, connect, leaves
from tfgraft_api.rules.splicing import become_carrier
from tfgraft_api.rules.workspace import Workspace

_LARGEST_COPY = 1 << 10
"""In bytes. A larger constant that others use too is passed in."""


def outline(nodes: Collection[Node], op_type: str | None, space: Workspace, ledger: Ledger) -> Node:
    whole = _region(nodes, space)
    inside, library = set(whole), whole[-1].graph.library
    region = Region(node for node in whole if node.op != "Const" or _is_copied(node, inside))
    if op_type is not None:
        _check_op(op_type, region, space)
    name = "region_" + re.sub(r"\W", "_", region[-1].name, flags=re.ASCII)
    function = _function(region, library, library.unique_name(name))
    attrs = {"f": FunctionRef(function.name), **_type_lists(region)}
    call = _add(region, op_type or "PartitionedCall", attrs, op_type or "region")
    _hand_over(region, call, ledger)
    library.add(function)
    return call


def offload(
    nodes: Collection[Node], op: str, attrs: Mapping[str, Any], space: Workspace, ledger: Ledger
) -> Node:
    region = _region(nodes, space)
    _check_op(op, region, space)
    library = region[-1].graph.library
    check_attribute_names(op, Operation((op,), (), dict(attrs)))
    implied = _type_lists(region) if library.is_unknown(op) else _implied_by_outputs(op, region)
    # The mark is written, so one from an earlier run must not be taken for this region's.
    places = repr([op, *((node.place, node.op) for node in region)]).encode()
    mark = f"region_{blake2b(places, digest_size=8).hexdigest()}"
    apart = Graph().library
    apart.offloaded = library.offloaded
    library.offloaded[mark] = _function(region, apart, mark)
    engine = _add(region, op, implied | dict(attrs), op)
    engine.graph.annotate(engine, {OFFLOADED: mark})
    if not library.is_unknown(op):
        _check_fit(engine, region)
    _hand_over(region, engine, ledger)
    return engine


def _region(nodes: Collection[Node], space: Workspace) -> Region:
    if any(node.is_removed for node in nodes):
        raise Decline("a node of the region is gone")
    work = dict.fromkeys(node for node in nodes if node.op != "Const")
    if not isinstance(nodes, Region):
        work = _checked(work, space)
    constants = [node for node in nodes if node.op == "Const" and node.output.constant is not None]
    region = Region([*dict.fromkeys(constants), *work])
    if any(value.dtype is None for value in region.inputs):
        raise Decline("the type of an input, which an undeclared op computes, is unknown")
    return region


def _check_op(op: str, region: Region, space: Workspace) -> None:
    graph = region[-1].graph
    if not isinstance(op, str) or not re.fullmatch(OP_NAME, op):
        raise TypeError(f'an op is given by its name, such as "AcmeEngine", not as {op!r}')
    check_name(op, graph.library)
    if objection := space.item_of(graph).objection_to(op):
        raise Decline(objection)


def _type_lists(region: Region) -> dict[str, Any]:
    return {"Tin": [v.dtype for v in region.inputs], "Tout": [v.dtype for v in region.outputs]}


def _implied_by_outputs(op: str, region: Region) -> dict[str, Any]:
    """Those that follow from the inputs are filled in as for any node."""
    op_def, dtypes = ops.definition(op), [value.dtype for value in region.outputs]
    assert op_def, "the caller checks this"
    _spans(op, "inputs", op_def.input_arg, len(region.inputs))
    implied: dict[str, Any] = {}
    for argument, span in _spans(op, "outputs", op_def.output_arg, len(dtypes)):
        if argument.type_list_attr:
            implied[argument.type_list_attr] = dtypes[span]
        if argument.number_attr:
            implied[argument.number_attr] = len(dtypes[span])
        if argument.type_attr and dtypes[span]:
            implied[argument.type_attr] = dtypes[span][0]
    return implied


def _spans(
    op: str, side: str, arguments: Sequence[OpDef.ArgDef], total: int
) -> list[tuple[OpDef.ArgDef, slice]]:
    is_list = [bool(each.number_attr or each.type_list_attr) for each in arguments]
    if sum(is_list) > 1:
        raise TypeError(f"{op} has several lists of {side}, and offload can fill only one")
    counts = [max(total - len(arguments) + 1, 0) if many else 1 for many in is_list]
    if sum(counts) != total:
        names = ", ".join(argument.name for argument in arguments)
        raise Decline(f"{op} has the {side} ({names}), and the region has {total}")
    return list(
        zip(arguments, starmap(slice, pairwise(accumulate(counts, initial=0))), strict=True)
    )


def _check_fit(engine: Node, region: Region) -> None:
    given, wanted = ([v.dtype.name for v in side] for side in (engine.outputs, region.outputs))
    if given != wanted:
        raise Decline(
            f"{engine.op} gives ({', '.join(given)}), and the region ({', '.join(wanted)})"
        )
    if found := problem(engine):
        raise Decline(found)


def _add(region: Region, op: str, attrs: Mapping[str, Any], suffix: str) -> Node:
    last, inside = region[-1], set(region)
    device, annotations = placement_of(last)
    return last.graph.add(
        op,
        [region.inputs],
        attrs,
        name=f"{last.name}/{suffix}",
        device=device,
        control_inputs={s: None for node in region for s in node.control_inputs if s not in inside},
        annotations=annotations,
    )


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


def _is_copied(constant: Node, inside: Collection[Node]) -> bool:
    tensor = constant.output.constant
    assert tensor is not None, "a region holds no other constants"
    return tensor.nbytes <= _LARGEST_COPY or not leaves(constant.output, inside)


def _function(region: Region, library: Library, name: str) -> Function:
    function = Function(library, name)
    function.header.summary = OUTLINED
    twins = {node: function.body.add_copy(node, node.name, device="") for node in region}
    values = {value: function.add_argument("input", value.dtype) for value in region.inputs}
    connect(twins, values)
    for node, twin in twins.items():
        if node.op != "Const" and any(user not in twins for user in node.control_outputs):
            function.body.add_control_edge(twin, function.effects)
    for value in region.outputs:
        function.add_result("output", values[value])
    return function


def _hand_over(region: Region, call: Node, ledger: Ledger) -> None:
    graph, work = call.graph, dict.fromkeys(node for node in region if node.op != "Const")
    for node in work:
        graph.note("absorbed", node, call.place)
    results = {old: output_of(call, port) for port, old in enumerate(region.outputs)}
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
    ledger.released += [node for node in region if node.op == "Const"]
    ledger.affected += [call, *call.consumers]
