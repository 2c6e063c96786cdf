from tests.passes.example import declines, rewrites
from tfgraft_passes.recurrent.gates import idle_dropout_mask, repeated_test, split_into_gates
from tfgraft_passes.recurrent.lists import restack_list


def restacked(shape, element_shape):
    return f"""
    x = Placeholder(float32[{shape}])
    items = TensorListFromTensor(Neg(x), {element_shape})
    y = Exp(TensorListStack(items, {element_shape}, element_dtype=float32))
    """


def sliced(*bounds, shape="None, 6"):
    parts = (
        f"y{n} = Neg(StridedSlice(x, [0, {a}], [0, {b}], [1, 1], begin_mask=1, end_mask=1))"
        for n, (a, b) in enumerate(bounds)
    )
    return "; ".join([f"given = Placeholder(float32[{shape}]); x = Neg(given)", *parts])


THIRDS = [(0, 2), (2, 4), (-2, 6)]
SPLIT = "given = Placeholder(float32[None, 6]); x = Neg(EnsureShape(given, shape=[None, 6]))"

EXAMPLES = [
    rewrites(
        restack_list,
        restacked("2, None, 3", [-1, 3]),
        "x = Placeholder(float32[2, None, 3]); y = Exp(Neg(EnsureShape(x, shape=[2, None, 3])))",
    ),
    declines(restack_list, restacked("None, None, 3", [-1, 3]), "may be empty"),
    declines(restack_list, restacked("2, None, 3", [1, 3]), "checks the shape"),
    rewrites(
        split_into_gates,
        sliced(*THIRDS),
        SPLIT + "".join(f"; y{n} = Neg(Split(1, x, num_split=3)[{n}])" for n in range(3)),
    ),
    declines(split_into_gates, sliced((0, 2), (2, 4), (1, 3)), "not all the parts"),
    declines(split_into_gates, sliced(*THIRDS, shape="2, None"), "certain width"),
    declines(split_into_gates, sliced((0, 3), (3, 6)), "too few"),
    rewrites(
        repeated_test,
        "p = Placeholder(bool[3]); y = LogicalNot(LogicalAnd(p, p))",
        "p = Placeholder(bool[3]); y = LogicalNot(p)",
    ),
    declines(
        repeated_test,
        "p = Placeholder(bool[3]); y = LogicalAnd(p, LogicalNot(p))",
        "would have to be both",
    ),
    rewrites(
        idle_dropout_mask,
        "x = Placeholder(float32[None, 3]); y = Neg(Mul(OnesLike(x), x))",
        "x = Placeholder(float32[None, 3]); y = Neg(x)",
    ),
    declines(idle_dropout_mask, "x = Placeholder(complex64[3]); y = Mul(x, OnesLike(x))", "NaN"),
]
