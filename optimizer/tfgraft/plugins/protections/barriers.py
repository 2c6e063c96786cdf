"""`Identity` nodes that keep the runtime from wrong rewrites of its own.

A model may be safe from them only by accident: by an `Identity` that we remove, by a variable
that we turn into a constant, or by a spelling that we change.
"""

from tfgraft.plugins.protections.spellings import operands, plain, scaling
from tfgraft.transforms.barrier import add_barrier
from tfgraft_api import Graph, Node, Value, analysis, ancestors, ops
from tfgraft_api.graph.node import DO_NOT_REMOVE

_SUMS = ("Add", "AddV2", "AddN")
_INVOLUTIONS = ("Neg", "Reciprocal", "Conj", "Invert", "LogicalNot")
_KEEP_THE_ELEMENTS = ops.VIEWS | {
    *("Snapshot", "Transpose", "Reverse", "ReverseV2", "Roll", "DepthToSpace", "SpaceToDepth"),
    *("BatchToSpace", "BatchToSpaceND", "SpaceToBatch", "SpaceToBatchND"),
}
_REGROUPED = (*_SUMS, *_INVOLUTIONS, "BiasAdd", "Sub", "Mul", "Div", "RealDiv")


def add_barriers(graph: Graph) -> None:
    _shield_switch_ports(graph)
    _shield_snapshots(graph)
    _shield_padded_channels(graph)
    _shield_unsigned_differences(graph)
    _shield_biases(graph)
    _shield_unequal_terms(graph)
    _shield_fetched_involutions(graph)
    _shield_inferred_sizes(graph)


def _shield_switch_ports(graph: Graph) -> None:
    """Grappler ties the 2 of `x + x` to port 0 of a `Switch`, whichever port `x` is."""
    for switch in graph.find(*ops.SWITCHES):
        for value in switch.outputs[1:]:
            add_barrier(value, [use for use in value.uses if _is_a_multiple(use[0])])


def _is_a_multiple(node: Node) -> bool:
    return node.op in _SUMS and len(node.inputs) > 1 and len(set(node.inputs)) == 1


def _shield_snapshots(graph: Graph) -> None:
    """Grappler makes `v * 4` of `(v * 2) * 2`, which reads `v` after a write that came between."""
    variables = [node for node in graph.find(*ops.VARIABLES) if node.output.is_ref]
    writers = [user for node in variables for user in node.consumers if user.has_side_effects]
    earlier = ancestors(writers)
    for node in graph.find(*_REGROUPED) if writers else ():
        reads_a_variable = any(value.behind(*ops.FORWARDERS).is_ref for value in node.inputs)
        if reads_a_variable and node in earlier:
            uses = node.output.uses
            add_barrier(node.output, [use for use in uses if use[0].op in _REGROUPED])


def _shield_unsigned_differences(graph: Graph) -> None:
    """Once it knows the shapes, Grappler makes `Neg(x)` of `0 - x`, which has no unsigned form."""
    for node in graph.find("Sub"):
        if node.output.dtype.is_unsigned and _involution(node.output):
            add_barrier(node.inputs[0], [(node, 0)])


def _shield_biases(graph: Graph) -> None:
    """Grappler moves a constant into the sum before it, blind to a bias's length and axis."""
    for inner in graph.find("BiasAdd", *_SUMS):
        uses = inner.output.uses
        add_barrier(inner.output, [use for use in uses if _may_misfit(inner, use[0])])


def _may_misfit(inner: Node, outer: Node) -> bool:
    if outer.op not in ("BiasAdd", *_SUMS) or "BiasAdd" not in (inner.op, outer.op):
        return False
    sizes = next((value.constant.shape for value in outer.inputs if value.constant), ())
    if not sizes:
        return False
    is_other_axis = len(sizes) == 1 and _bias_axis(inner) != _bias_axis(outer)
    if inner.op == "BiasAdd":
        length = sizes[_bias_axis(inner)] if len(sizes) > 1 else sizes[0]
        return is_other_axis or inner.inputs[1].shape != (length,)
    shapes = (value.shape for value in inner.inputs if value.constant is None)
    return any(is_other_axis or shape != sizes for shape in shapes if len(shape or ()) == 1)


def _bias_axis(node: Node) -> int:
    return 1 if analysis.is_channels_first(node) else -1


def _shield_unequal_terms(graph: Graph) -> None:
    """oneDNN fuses a layer with an `AddN`, and then a term of another size kills the process."""
    for node in graph.find("AddN"):
        layers = [at for at, term in enumerate(operands(node.output)) if _is_layer(term)]
        if len(node.inputs) == 2 and layers:
            first, second = (term.shape for term in node.inputs)
            for at in layers if first is None or first != second else ():
                add_barrier(node.inputs[at], [(node, at)])


def _is_layer(value: Value) -> bool:
    is_biased = value.op in ("BiasAdd", *ops.ADDS)
    return is_biased and any(each.op in ops.PRODUCTS for each in operands(value))


def _shield_fetched_involutions(graph: Graph) -> None:
    """In `Neg(Reshape(Neg(x)))`, Grappler drops the inner one even if the outer must stay."""
    for node in graph.find("Sub", *_INVOLUTIONS):
        if node.is_preserved and (kind := _involution(node.output)):
            operand = source = node.inputs[-1]
            while source.op in _KEEP_THE_ELEMENTS and not source.node.is_preserved:
                source = source.inputs[0]
            if source is not operand and _involution(source) == kind:
                add_barrier(operand, [(node, len(node.inputs) - 1)])


def _involution(value: Value) -> str | None:
    """The op that undoes itself which Grappler may take the value's node for."""
    if value.op != "Sub":
        return value.op if value.op in _INVOLUTIONS else None
    first = value.inputs[0]
    is_zero = first.constant.is_all(0) if first.constant else first.op in ("ZerosLike", "Fill")
    return "Neg" if is_zero else None


def _shield_inferred_sizes(graph: Graph) -> None:
    """Grappler merges two reshapes. But beside an empty batch, -1 depends on the shape between."""
    for outer in graph.find("Reshape"):
        source, target = outer.inputs
        if target.op in ("Pack", "ConcatV2") and _is_reshaped(source):
            sizes = target.inputs[: -1 if target.op == "ConcatV2" else None]
            known = [size.constant.array for size in sizes if size.constant]
            if len(known) < len(sizes) and any((each == -1).any() for each in known):
                add_barrier(source, [(outer, 0)])


def _is_reshaped(value: Value) -> bool:
    while value.op == "Identity" and DO_NOT_REMOVE not in value.node.annotations:
        value = value.inputs[0]
    return value.op == "Reshape"


def _shield_padded_channels(graph: Graph) -> None:
    """oneDNN merges a `Pad` into a VALID convolution, and forgets all axes but the spatial ones."""
    for conv in graph.find("Conv2D", "Conv3D"):
        padded = plain(conv.inputs[0])
        while step := scaling(padded):  # Grappler moves a constant scale into the weights.
            padded = step[0]
        if padded.op != "Pad" or conv.attrs["padding"] != "VALID":
            continue
        amounts = padded.inputs[1].constant
        if amounts is None or len(amounts.shape) != 2 or amounts.size < 4:
            continue
        channels = 1 if analysis.is_channels_first(conv) else -1
        if amounts.array[[0, channels]].any():
            add_barrier(conv.inputs[0], [(conv, 0)])
