from tests.passes.example import but_for, declines, rewrites
from tests.passes.layer_notation import graph
from tfgraft_api import ROUNDING
from tfgraft_passes.transformers import attention_blocks, scores

QUERIES = "q = Reshape(BiasAdd(MatMul(x, {}), {}), [-1, 2, 2]); "
SCORES = "k = Placeholder(float32[2, 2]); s = BatchMatMulV2(q, k); "
SCALED = "y = Softmax(RealDiv(s, 2.0))"
SIDE_BY_SIDE = (
    "p = Split(1, MatMul(x, {}), num_split=2); s = MatMul(p[1], p[0], transpose_b=True); "
)
ATTENTION = "y = BatchMatMulV2(Softmax({}), x)"
PRODUCT = "BatchMatMulV2(x, x, adj_y=True)"


def rows(text):
    return graph("None, 3", text)


def shifted(shift):
    return rows(f"y = Softmax(AddV2(x, {shift}))")


def masked(mask, scores):
    return rows(f"m = Placeholder(bool[3]); y = SelectV2({mask}, {scores}, -1e9)")


def written_out(top="Max", axis=-1):
    odds = f"e = Exp(Sub(x, StopGradient({top}(x, [-1], keep_dims=True)))); "
    return rows(odds + f"y = RealDiv(e, Sum(e, [{axis}], keep_dims=True))")


EXAMPLES = [
    rewrites(scores.join_softmax, written_out(), rows("y = Softmax(x)")),
    declines(scores.join_softmax, written_out(top="Min"), "not the largest"),
    declines(scores.join_softmax, written_out(axis=0), "not along the last"),
    *(
        rewrites(
            scores.mask_without_ones,
            masked("LogicalAnd(Fill(Shape(x), True), m)", each),
            masked("m", each),
        )
        for each in ("x", "Mul(x, 0.5)")
    ),
    rewrites(scores.drop_shift_before_softmax, shifted(1e-9), rows("y = Softmax(x)")),
    declines(scores.drop_shift_before_softmax, shifted(1e9), "no small"),
    declines(scores.drop_shift_before_softmax, shifted("b3"), "no small"),
    rewrites(
        scores.optimize,
        rows(QUERIES.format("w3x4", "b4") + SCORES + SCALED),
        rows(QUERIES.format("float32[3, 4]", "float32[4]") + SCORES + "y = Softmax(s)"),
        accuracy=ROUNDING,
    ),
    rewrites(
        scores.optimize,
        rows(SIDE_BY_SIDE.format("w3x4") + SCALED),
        rows(SIDE_BY_SIDE.format("float32[3, 4]") + "y = Softmax(s)"),
        accuracy=ROUNDING,
    ),
    *(
        declines(
            scores.optimize, rows(QUERIES.format("w3x4", "b4") + text), cause, accuracy=ROUNDING
        )
        for text, cause in (
            (SCORES + SCALED + "; z = Neg(q)", but_for("; z = Neg(q)")),
            (SCORES + SCALED + "; fetch(y, s)", but_for("; fetch(y, s)")),
            (SCORES + "y = Softmax(RealDiv(2.0, s))", but_for("2.0, s", "s, 2.0")),
            (
                "s = BatchMatMulV2(q, q); " + SCALED,
                but_for("q, q", "q, Placeholder(float32[2, 2])"),
            ),
        )
    ),
    *(
        declines(attention_blocks.optimize, graph(shape, text), reason, accuracy=ROUNDING)
        for shape, text, reason in (
            ("None, 2, None, 2", ATTENTION.format(PRODUCT), "the length is unknown"),
            ("None, 2, 512, 2", ATTENTION.format(PRODUCT), "fit the cache"),
            (
                "None, 2, 1024, 2",
                "m = Placeholder(float32[None, 1024]); " + ATTENTION.format(f"AddV2({PRODUCT}, m)"),
                "may or may not broadcast",
            ),
            (
                "None, 2, 1024, 2",
                f"s = {PRODUCT}; z = Neg(s); " + ATTENTION.format("s"),
                but_for("z = Neg(s); "),
            ),
        )
    ),
]
