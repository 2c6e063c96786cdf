"""Offer tuning two ways to compile: all that XLA can take, or what lies between the layers."""

from collections.abc import Collection

from tfgraft_api import (
    ROUNDING,
    Graph,
    GrapplerItem,
    Node,
    Region,
    Rewriter,
    node_cost,
    ops,
    partition,
)
from tfgraft_passes.xla.support import supported_nodes

COMPILED, THROUGHOUT = "XLA", "XLA throughout"
_FEWEST_STEPS = 3
_COSTLY_STEPS = ("Erf", "Erfc", "Exp", "Sigmoid", "Tanh")
"""Each counts twice, so that a gated activation such as GELU is a region by itself."""
_USUAL_SIZE = 64


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if not item.settings.xla or item.is_compiled or item.settings.accuracy < ROUNDING:
        return
    supported = supported_nodes(graph, item.settings.accuracy)
    # All are chosen before any is compiled: a shape that comes out of a call cannot be followed.
    for region in [each for each in _regions(graph, supported) if item.tries(THROUGHOUT, each)]:
        compile_region(region, item)
    # The runtime's own kernels are as good as XLA's for a layer with weights, and often better.
    between = {node for node in supported if not node.is_removed and not _is_layer(node)}
    offered = sorted(_regions(graph, between), key=_cost, reverse=True)
    for region in [each for each in offered if item.choose_edit(each, {COMPILED: compile_region})]:
        compile_region(region, item)


def compile_region(region: Region, item: GrapplerItem) -> None:
    with Rewriter(item, ROUNDING).transaction(region[-1]) as edit:
        call = edit.outline(region)
        function = call.graph.library[call.attrs["f"].name]
        function.set_attrs({**function.attrs, "_XlaMustCompile": True, "_noinline": True})
        call.graph.annotate(call, {"_XlaMustCompile": True})


def _regions(graph: Graph, supported: Collection[Node]) -> list[Region]:
    """Those with enough arithmetic to pay for a call."""
    return [
        region
        for region in partition(graph, supported.__contains__, min_size=2)
        if sum(map(_steps, region)) >= _FEWEST_STEPS
    ]


def _steps(node: Node) -> int:
    dtype = node.output.dtype
    if not node.inputs or node.op in ops.VIEWS or not (dtype and dtype.is_floating):
        return 0
    return 2 if node.op in _COSTLY_STEPS else 1


def _is_layer(node: Node) -> bool:
    """Whether it is a product with weights, or a step that the runtime fuses with one."""
    if node.op in ops.PRODUCTS:
        return any(value.constant is not None for value in node.inputs)
    is_fused = node.op == "BiasAdd" or node.op in ops.FUSED_ACTIVATIONS
    return is_fused and _is_layer(node.inputs[0].node)


def _cost(region: Region) -> int:
    return sum(node_cost(node, _USUAL_SIZE).bytes or 0 for node in region)
