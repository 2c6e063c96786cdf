"""Run the nodes whose inputs are all constant, with TensorFlow's own kernels."""

from tfgraft_api import EXACT, GROWTH_ALLOWANCE, Graph, GrapplerItem, Node, Rewriter, Tensor, ops
from tfgraft_passes.compilation import may_differ_from_cpu

_SCRATCH_BYTES = 1 << 20
"""How far a result may outgrow its inputs in memory. One repeated value is stored in less."""
# Folding one of these would bake in a choice that is made when the model is converted or trained.
_LEFT_TO_RUN = ("FakeQuant", "QuantizeAndDequantize")


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    rewriter = Rewriter(item, EXACT)
    for node in graph:
        if node.inputs and node.inputs[0].node.tensor is not None:
            inputs = [tensor for value in node.inputs if (tensor := value.constant) is not None]
            if len(inputs) == len(node.inputs) and node.is_pure:
                _fold(node, inputs, item, rewriter)


def _fold(node: Node, inputs: list[Tensor], item: GrapplerItem, rewriter: Rewriter) -> None:
    if node.op.startswith(_LEFT_TO_RUN):
        rewriter.decline(node, "converters need to see where values are quantized")
        return
    if may_differ_from_cpu(node, inputs, item):
        rewriter.decline(node, "XLA compiles it, and may compute another result than the CPU")
        return
    if item.settings.accuracy is EXACT and _may_be_fused(node):
        rewriter.decline(node, "the runtime may fuse it, and then round in another way")
        return
    is_alias = node.op == "Identity"
    if is_alias and node.annotations.get("_grappler_do_not_remove"):
        rewriter.decline(node, "it is there to hide the constant from the runtime's optimizer")
        return
    limit = sum(tensor.nbytes for tensor in inputs) + _SCRATCH_BYTES
    results = inputs if is_alias else item.evaluate(node, inputs, limit)
    if results is None:
        rewriter.decline(node, "its kernel is missing, fails, or would make too large a tensor")
        return
    needed = [
        tensor if value.uses or node.is_preserved or value.port == 0 else None
        for value, tensor in zip(node.outputs, results, strict=True)
    ]
    if (growth := _growth(node, [tensor for tensor in needed if tensor])) > GROWTH_ALLOWANCE:
        rewriter.decline(node, f"the result would add {growth:,} bytes to the model")
    elif not (node.op == "IdentityN" and node.is_preserved):
        rewriter.replace(node, tuple(needed))


def _may_be_fused(node: Node) -> bool:
    layers = node.consumers if node.op == "Pad" else [node]
    return any(each.op in ops.PRODUCTS and each.output.dtype.is_floating for each in layers)


def _growth(node: Node, results: list[Tensor]) -> int:
    if sum(tensor.nbytes for tensor in results) <= GROWTH_ALLOWANCE:
        return 0
    freed = {value.node.tensor for value in node.inputs if not value.has_other_consumers}
    return sum(t.stored_bytes for t in results) - sum(t.stored_bytes for t in freed if t)
