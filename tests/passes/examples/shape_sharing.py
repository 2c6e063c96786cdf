from tests.passes.example import but_for, declines, rewrites
from tests.passes.layer_notation import graph
from tfgraft_api import ROUNDING
from tfgraft_passes.transformers import assertions, rows, shape_sharing

CHECKED = "c = EnsureShape(x, shape=[None, None, 4]); "
DENSE = "s = Shape(x); f = MatMul(Reshape(x, [-1, 4]), w4x4); d = Reshape(f, s); "
CONDITION = "p = Placeholder(bool[()]); first = Assert(p, [x]); "


def sequences(text):
    return graph("None, None, 4", text)


def pair(subject, before, after, **options):
    guarded = CHECKED + after.replace("(x", "(c")
    return rewrites(subject, sequences(before), sequences(guarded), **options)


EXAMPLES = [
    pair(
        shape_sharing.optimize,
        DENSE + "y = Fill(Shape(Tanh(d)), 1.0); fetch(y, d)",
        DENSE + "y = Fill(Shape(x), 1.0)",
    ),
    pair(
        shape_sharing.optimize,
        DENSE + "y = Neg(Reshape(d, [-1, 4]))",
        "y = Neg(Reshape(MatMul(Reshape(x, [-1, 4]), w4x4), [-1, 4]))",
    ),
    pair(
        shape_sharing.optimize,
        DENSE + "y = Equal(Shape(d), s); fetch(y, d)",
        DENSE + "y = Const([True, True, True], after=[c])",
    ),
    # In a batch of no sequences of no steps, the -1 is 1.
    declines(
        shape_sharing.optimize,
        sequences(
            "s = Shape(x); b = StridedSlice(s, [0], [1], [1], shrink_axis_mask=1); "
            "y = Equal(Shape(Reshape(x, Pack([b, -1, 4]))), s)"
        ),
        but_for("Pack([b, -1, 4])", "s"),
    ),
    # The other input may broadcast `x`.
    declines(
        shape_sharing.optimize,
        sequences("z = Placeholder(float32[None, 1, 4]); y = Equal(Shape(AddV2(x, z)), Shape(x))"),
        but_for("[None, 1, 4]", "[4]"),
    ),
    # The first reshape fails unless the two inputs are of one size.
    declines(
        shape_sharing.optimize,
        sequences("z = Placeholder(float32[None, 4]); y = Reshape(Reshape(x, Shape(z)), [-1])"),
        but_for("Shape(z)", "Shape(x)"),
    ),
    pair(
        rows.optimize,
        DENSE + "a = Sub(d, Max(d, [2], keep_dims=True)); y = MatMul(Reshape(a, [-1, 4]), w4x2)",
        "f = MatMul(Reshape(x, [-1, 4]), w4x4); "
        "y = MatMul(Sub(f, Max(f, [1], keep_dims=True)), w4x2)",
        accuracy=ROUNDING,
    ),
    *(
        declines(rows.optimize, sequences(DENSE + text), reason, accuracy=ROUNDING)
        for text, reason in (
            ("y = Tanh(d)", "as many reshapes"),
            ("y = Reshape(Max(d, [2]), [-1, 1])", but_for("[2])", "[2], keep_dims=True)")),
            ("y = Reshape(Max(d, [1], keep_dims=True), [-1, 4])", but_for("(d, [1]", "(d, [2]")),
            (
                "y = Reshape(AddV2(d, w1x2x4), [-1, 4])",
                but_for("AddV2(d, w1x2x4)", "AddV2(d, 1.0)"),
            ),
        )
    ),
    rewrites(
        assertions.optimize,
        sequences("y = Neg(x, after=[Assert(True, [x])])"),
        sequences("y = Neg(x, after=[NoOp()])"),
    ),
    rewrites(
        assertions.optimize,
        sequences(CONDITION + "y = Neg(x, after=[Assert(p, [x], after=[first])])"),
        sequences(CONDITION + "y = Neg(x, after=[NoOp(after=[first])])"),
    ),
    declines(
        assertions.optimize, sequences("y = Neg(x, after=[Assert(False, [x])])"), "may be false"
    ),
    declines(
        assertions.optimize,
        sequences(CONDITION + "y = Neg(x, after=[Assert(p, [x])])"),
        "may be false",
    ),
]
