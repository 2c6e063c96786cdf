"""Which of XLA's kernels are sure to agree with the CPU's."""

from collections.abc import Sequence

from tfgraft_api import ROUNDING, GrapplerItem, Node, Tensor, analysis, ops

_MOVING = (ops.IDENTITIES | ops.REARRANGING | ops.FROM_SHAPES | ops.GATHERS).union(
    ("IdentityN", "ReverseV2", "Concat", "PadV2", "Select", "SelectV2", "GatherNd", "ListDiff"),
    ("BroadcastArgs", "BroadcastGradientArgs", "InvertPermutation", "ConcatOffset"),
)
"""Gathers too, as the CPU's kernel refuses what XLA would clamp."""
_IEEE = frozenset(
    {
        *("Add", "AddV2", "Sub", "Mul", "Neg", "Abs", "Square", "Floor", "Ceil"),
        *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"),
    }
)
_ROUNDED = frozenset({"RealDiv", "Reciprocal", "Sqrt", "Rsqrt"})
"""Those of a batch norm that is spelled out. Their last bit may differ."""
_ON_INTEGERS = _IEEE | {
    *("FloorDiv", "FloorMod", "Maximum", "Minimum", "Range", "Sum", "Prod", "Max", "Min"),
    *("LogicalAnd", "LogicalOr", "LogicalNot", "All", "Any"),
}


def is_compiled(node: Node, item: GrapplerItem) -> bool:
    """Whether XLA runs the node, for its own mark or for its function's."""
    own = item if node.graph is item.graph else item.for_graph(node.graph)
    return analysis.is_marked_for_a_compiler(node) or own.is_compiled


def may_differ_from_cpu(node: Node, inputs: Sequence[Tensor], item: GrapplerItem) -> bool:
    """XLA draws other seeded numbers, saturates casts, and approximates in its own way."""
    return not _computes_alike(node, inputs, item) and is_compiled(node, item)


def _computes_alike(node: Node, inputs: Sequence[Tensor], item: GrapplerItem) -> bool:
    if node.op in _MOVING:
        return True
    if node.op == "Cast":
        return _cast_keeps_range(inputs[0], node)
    if all(tensor.dtype.is_integer or tensor.dtype.is_bool for tensor in inputs):
        return node.op in _ON_INTEGERS
    is_precise = all(tensor.dtype.name in ("float32", "float64") for tensor in inputs)
    may_round = node.op in _ROUNDED and item.settings.accuracy >= ROUNDING
    return is_precise and (node.op in _IEEE or may_round)


def _cast_keeps_range(tensor: Tensor, cast: Node) -> bool:
    wanted = cast.output.dtype
    if not (tensor.dtype.is_floating and wanted.is_integer):
        return not cast.attrs["Truncate"]
    return analysis.Range.of(tensor).is_within(wanted.min, wanted.max)
