"""The nodes that XLA computes as the CPU's kernels do, up to rounding, and with the same errors.

So not `Gather` and its kin, whose indices it clamps; checks, which it drops; random ops; casts to
integers, which it saturates; or 16-bit floats, which it keeps at a higher precision.
"""

from tfgraft_api import FAST_MATH, Accuracy, Graph, Node, Value, analysis, ops

LARGEST_INLINE_BYTES = 1 << 10
"""A larger constant reaches a region as an argument, or XLA would copy it for each shape."""
_DTYPES = ("float32", "float64", "int32", "int64", "bool")
_EXACT = frozenset(
    {
        *("Identity", "StopGradient", "Shape", "ZerosLike", "OnesLike", "SelectV2", "Neg", "Abs"),
        *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"),
        *("LogicalAnd", "LogicalOr", "LogicalNot"),
    }
)
_ON_INTEGERS = frozenset({"Add", "AddV2", "Sub", "Mul", "Prod", "Maximum", "Minimum"})
_PRODUCTS = ops.MATRIX_PRODUCTS | {"Einsum", "Conv2D", "DepthwiseConv2dNative"}
# Not `Relu6`: the XLA of TensorFlow 2.20 turns its NaN into 0.
_ARITHMETIC = frozenset(
    {
        *("Add", "AddV2", "AddN", "BiasAdd", "Sub", "Mul", "RealDiv", "Square"),
        *("SquaredDifference", "Sqrt", "Rsqrt", "Reciprocal", "Exp", "Tanh", "Sigmoid", "Erf"),
        *("Erfc", "Relu", "LeakyRelu", "Softmax", "LogSoftmax", "Mean", "Sum"),
    }
)


def supported_nodes(graph: Graph, accuracy: Accuracy) -> set[Node]:
    fixed = _fixed_by_shapes(graph)
    rounded = set(graph.nodes) if accuracy >= FAST_MATH else _within_layers(graph)
    return {node for node in graph.nodes if _is_supported(node, fixed, rounded)}


def _is_supported(node: Node, fixed: set[Node], rounded: set[Node]) -> bool:
    values = (*node.inputs, *node.outputs)
    if not all(value.dtype is not None and value.dtype.name in _DTYPES for value in values):
        return False
    if analysis.is_marked_for_a_compiler(node) or not node.outputs:
        return False
    if node.op == "Const":
        return node.tensor is not None and node.tensor.nbytes <= LARGEST_INLINE_BYTES
    if node.op in _EXACT:
        return True
    if node.op == "Cast":
        is_to_integer = _is_float(node.inputs[0]) and not _is_float(node.output)
        return not is_to_integer and not node.attrs["Truncate"]
    # XLA compiles again for each new value of an axis, a shape or a bound.
    if not all(value.node in fixed for value in node.inputs if not _is_float(value)):
        return False
    if node.op in ops.REARRANGING:
        return True
    if not _is_float(node.output):
        return node.op in _ON_INTEGERS
    return node.op in _PRODUCTS or (node.op in _ARITHMETIC and node in rounded)


def _is_float(value: Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating


def _fixed_by_shapes(graph: Graph) -> set[Node]:
    fixed: set[Node] = set()
    for node in graph:
        if node.is_pure and (
            node.op in ops.SHAPE_QUERIES or all(value.node in fixed for value in node.inputs)
        ):
            fixed.add(node)
    return fixed


def _within_layers(graph: Graph) -> set[Node]:
    """The nodes that follow a product, or that only products follow: their last bits are open.

    Not those of `floor(x / width)`, say, which XLA would compute by way of the reciprocal.
    """
    products = graph.find(*ops.PRODUCTS)
    before = set(products)
    for node in reversed(list(graph)):
        users = [user for user in node.consumers if user.op not in ops.SHAPE_QUERIES]
        is_smooth = node.is_pure and node.op not in ops.DISCONTINUOUS and not node.is_preserved
        if is_smooth and before.issuperset(users):
            before.add(node)
    return before.union(analysis.descendants(products))
