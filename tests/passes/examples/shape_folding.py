from tests.passes.example import declines, rewrites
from tfgraft_passes import shape_folding as rules


def of_x(expression, shape="None, 2, 3"):
    return f"x = Placeholder(float32[{shape}]); y = {expression}"


def guarded(constant, shape="None, 2, 3", guard=None):
    """The guard runs although nothing reads its value."""
    return of_x(f"Const({constant}, after=[EnsureShape(x, shape=[{guard or shape}])])", shape)


def size(axis):
    return f"StridedSlice(Shape(x), [{axis}], [{axis + 1}], [1], shrink_axis_mask=1)"


def tensordot(flat, target, x="x"):
    product = f"MatMul(Reshape({x}, {flat}), w)"
    return "w = random(float32[3, 4]); " + of_x(f"Reshape({product}, {target})")


EXAMPLES = [
    rewrites(rules.fold_known_sizes, of_x("Shape(x)", "4, 2"), guarded([4, 2], "4, 2")),
    rewrites(rules.fold_known_sizes, of_x(size(2)), guarded(3)),
    rewrites(rules.fold_known_sizes, of_x("GatherV2(Shape(x), [2, 1], 0)"), guarded([3, 2])),
    rewrites(rules.fold_known_sizes, of_x("Prod(Slice(Shape(x), [1], [-1]), 0)"), guarded(6)),
    declines(rules.fold_known_sizes, of_x(size(0)), "not made of known sizes"),
    declines(rules.fold_known_sizes, of_x("GatherV2(Shape(x), 3, 0)"), "not made of known sizes"),
    rewrites(
        rules.fold_known_outputs,
        of_x("Neg(Unpack(Shape(x), num=3)[2])"),
        of_x("Neg(Const(3, after=[EnsureShape(x, shape=[None, 2, 3])]))"),
    ),
    declines(rules.fold_known_outputs, of_x("Neg(Unpack(Shape(x), num=3)[0])"), "not made of"),
    rewrites(
        rules.fold_broadcast_of_equal_shapes,
        of_x("Sum(x, BroadcastGradientArgs(Shape(x), Shape(Neg(x)))[1])", "None, 1"),
        "x = Placeholder(float32[None, 1]); g = EnsureShape(x, shape=[None, 1]);"
        "y = Sum(g, Const(int32([]), after=[g]))",
    ),
    declines(
        rules.fold_broadcast_of_equal_shapes,
        "z = Placeholder(float32[None]); "
        + of_x("Sum(x, BroadcastGradientArgs(Shape(x), Shape(z))[1])", "None"),
        "might differ",
    ),
    rewrites(
        rules.reshape_to_constant,
        of_x("Reshape(x, ConcatV2([ExpandDims(Size(x), 0), [1]], 0))", "None"),
        of_x("Reshape(EnsureShape(x, shape=[None]), [-1, 1])", "None"),
    ),
    rewrites(
        rules.share_shape_with_input,
        of_x("Shape(Mul(2, Fill(Shape(x), 1.0)))", "..."),
        of_x("Shape(x)", "..."),
    ),
    declines(rules.share_shape_with_input, of_x("Shape(Relu(x))"), "no earlier value"),
    declines(
        rules.share_shape_with_input,
        of_x("Pack([Shape(x), Shape(Mul(x, [1, 2]))])", "None"),
        "no earlier value",
    ),
    rewrites(rules.fold_rank, of_x("Rank(x)"), guarded(3, guard="None, None, None")),
    declines(rules.fold_rank, of_x("Rank(x)", "..."), "unknown"),
    rewrites(rules.fold_size, of_x("Size(x)", "4, 2"), guarded(8, "4, 2")),
    declines(rules.fold_size, of_x("Size(x)"), "unknown"),
    rewrites(
        rules.reshape_to_constant,
        of_x(f"Reshape(x, Pack([{size(0)}, 6]))"),
        of_x("Reshape(EnsureShape(x, shape=[None, 2, 3]), [-1, 6])"),
    ),
    rewrites(
        rules.reshape_to_constant,
        of_x("Reshape(x, Shape(x))"),
        of_x("Identity(EnsureShape(x, shape=[None, 2, 3]))"),
    ),
    declines(rules.reshape_to_constant, of_x(f"Reshape(x, Pack([{size(0)}, -1]))"), "cannot stand"),
    declines(rules.reshape_to_constant, of_x(f"Reshape(x, Pack([{size(0)}, 3]))"), "cannot stand"),
    rewrites(
        rules.reshape_to_constant,
        tensordot(f"Pack([Mul({size(0)}, 2), 3])", f"Pack([{size(0)}, 2, 4])"),
        tensordot("[-1, 3]", "[-1, 2, 4]", x="EnsureShape(x, shape=[None, 2, 3])"),
    ),
    declines(
        rules.reshape_to_constant, tensordot("[-1, 3]", f"Pack([{size(0)}, 4])"), "cannot stand"
    ),
]
