"""Trace the name of an inlined node back to the function that it came from."""

from __future__ import annotations

import re
from collections.abc import Callable, Container
from itertools import pairwise
from typing import NamedTuple

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfgraft.execution.graph_index import Body, GraphIndex, attr_of, data_inputs, node_of
from tfgraft.model.formatting import place
from tfgraft_api import ops, reachable
from tfgraft_api.graph.function import SET_ASIDE

_LOWERED_PART = re.compile(r"(body|cond|then|else|branch(\d+))/_\d+/")
"""What the runtime puts between a loop's or a branch's name and that of a node in it."""
_NAMELESS_CALL = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")


class CallSite(NamedTuple):
    node: str
    function: str | None
    product: str | None
    scope: str
    """Through all the calls that lead to it."""
    callers: list[str]


def call_site_of(name: str, graph: GraphIndex, is_fused: bool, ran: Container[str]) -> CallSite:
    """`ran` has the names of all the kernels."""
    whole = name
    body, function, calls, callers = graph.main, None, [], []
    while name not in body.nodes and (inlined := _inlined_call(name, body)):
        callers.append(place(inlined[0], function))
        call, function, name = inlined
        calls += [] if _is_run_time_test(body.nodes[call], graph) else [call]
        body = graph.body(function)
    prefix = whole.removesuffix(name)
    product = _fused_product(name, body, lambda each: prefix + each in ran) if is_fused else None
    # The nodes of a loop or a branch often repeat its name.
    path = "/".join(
        inner.removeprefix(f"{outer}/") for outer, inner in pairwise(["", *calls, product or name])
    )
    scopes = [scope for scope in path.split("/")[:-1] if not _NAMELESS_CALL.fullmatch(scope)]
    return CallSite(name, function, product, "/".join(scopes), callers)


def _is_run_time_test(call: NodeDef, graph: GraphIndex) -> bool:
    """Such an `If` is named after the last node that it replaced, but holds many layers."""
    original = graph.functions.get(attr_of(call, "else_branch").func.name)
    return original is not None and SET_ASIDE in original.signature.summary


def _fused_product(last: str, body: Body, ran: Callable[[str], bool]) -> str | None:
    """A fused kernel goes by its last node, but a layer's time is not its activation's."""

    def fused_inputs(name: str) -> list[str]:
        node = body.nodes[name]
        sources = () if node.op in ops.PRODUCTS else map(node_of, data_inputs(node))
        return [each for each in sources if each in body.nodes and not ran(each)]

    fused = reachable([last] if last in body.nodes else [], fused_inputs)
    return next((name for name in fused if body.nodes[name].op in ops.PRODUCTS), None)


def _inlined_call(name: str, body: Body) -> tuple[str, str, str] | None:
    """The call that the name starts with, the function that it inlined, and the name in there."""
    for slash in reversed(list(re.finditer("/", name))):
        if (call := body.nodes.get(name[: slash.start()])) is not None:
            function, rest = _callee(call, name[slash.end() :])
            if function in body.graph.functions:
                return call.name, function, rest
    return None


def _callee(call: NodeDef, rest: str) -> tuple[str, str]:
    if call.op in ops.PLAIN_CALLS:
        return attr_of(call, "f").func.name, rest
    if call.op not in ops.CALLS or not (part := _LOWERED_PART.match(rest)):
        return call.op, rest
    if part[2] is not None:
        branches = [branch.name for branch in attr_of(call, "branches").list.func]
        return dict(enumerate(branches)).get(int(part[2]), ""), rest[part.end() :]
    attribute = part[1] if call.op in ops.LOOPS else f"{part[1]}_branch"
    return attr_of(call, attribute).func.name, rest[part.end() :]
