from tests.passes.example import declines, rewrites
from tfgraft_passes.shortcuts.ranking import rank_before_rising_step, take_top_before_rising_step

X = "x = Placeholder(float32[2, 3, 4]); "
GUARDED = "x = Placeholder(float32[2, 3, 4]); g = EnsureShape(x, shape=[2, 3, 4]); "
SPELLED_OUT = (
    "e = Exp(Sub(x, Max(x, [1], keep_dims=True))); p = RealDiv(e, Sum(e, [1], keep_dims=True))"
)


def ranks(before, after):
    return rewrites(rank_before_rising_step, X + before, after)


def nudged(test, number):
    """As `keras.ops.argmax` is spelled."""
    is_zero = f"LogicalAnd({test}(p, 0.0), Less(Bitcast(p, type=int32), 0))"
    return f"p = Softmax(x); y = ArgMax(SelectV2({is_zero}, float32({number}), p), 2)"


def stays(text):
    return declines(rank_before_rising_step, X + text, "keeps the order")


EXAMPLES = [
    ranks("y = ArgMax(Softmax(x), -1)", X + "y = ArgMax(x, -1)"),
    ranks("y = ArgMin(Tanh(Sigmoid(x)), 0)", X + "y = ArgMin(x, 0)"),
    ranks(f"{SPELLED_OUT}; y = ArgMax(p, 1)", GUARDED + "y = ArgMax(g, 1)"),
    ranks(
        "y = ArgMax(Transpose(LogSoftmax(x), [2, 0, 1]), 0)",
        X + "y = ArgMax(Transpose(x, [2, 0, 1]), 0)",
    ),
    ranks("y = ArgMax(Mul(x, 0.5), 2)", GUARDED + "y = ArgMax(g, 2)"),
    ranks(nudged("Equal", "-1e-38"), GUARDED + "y = ArgMax(g, 2)"),
    stays(nudged("Equal", "-1.0")),
    stays(nudged("Greater", "-1e-38")),
    stays("y = ArgMax(Softmax(x), 1)"),
    stays("y = ArgMax(Reshape(Softmax(x), [2, 12]), 1)"),
    stays("p = Softmax(x); y = ArgMax(p, 2); z = Max(p, 2)"),
    stays("y = ArgMax(Mul(x, -0.5), 2)"),
    stays("y = ArgMax(AddV2(x, random(float32[4])), 2)"),
    stays("y = ArgMax(Log(x), 2)"),
    stays("y = ArgMax(Relu(x), 2)"),
    rewrites(
        take_top_before_rising_step,
        X + "top, at = TopKV2(Sigmoid(x), 2); y = Neg(top); z = Neg(at)",
        X + "top, at = TopKV2(x, 2); y = Neg(Sigmoid(top)); z = Neg(at)",
    ),
    rewrites(
        take_top_before_rising_step,
        X + "top, at = TopKV2(Softmax(x), 2); z = Neg(at)",
        X + "top, at = TopKV2(x, 2); z = Neg(at)",
    ),
    declines(
        take_top_before_rising_step,
        X + "top, at = TopKV2(Softmax(x), 2); y = Neg(top)",
        "keeps the order",
    ),
]
