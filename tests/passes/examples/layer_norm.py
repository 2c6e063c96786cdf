from tests.passes.example import declines, rewrites
from tests.passes.layer_notation import graph
from tfgraft_passes.transformers import layer_norm as rules

MEAN = "m = Mean(x, [-1], keep_dims=True); "
SPREAD = MEAN + "r = Rsqrt(AddV2(Mean(Square(x), [-1], keep_dims=True), 1e-3)); "
MOMENTS = "f = Mul(r, g4); s = Mul(x, f); y = AddV2(s, Sub(b4, Mul(m, f)))"
CENTERED = MEAN + "c = Sub(x, m); z = Neg(c); "
DEVIATION = "d = Sub(x, StopGradient(m)); "
SQUARES = MEAN + DEVIATION + "v = Mean(Square(d), [-1], keep_dims=True); "
EXCESS = "Square(Mean(d, [-1], keep_dims=True))"
CORRECTED = SQUARES + f"y = AddV2(Maximum(Sub(v, {EXCESS}), 0.0), 1e-5)"


def rows(text, dtype="float32"):
    return graph("None, 4", text, dtype)


def pair(rule, before, after):
    return rewrites(rule, rows(before), rows(after))


def after_a_layer(text, weights="w4x4"):
    return rows(f"h = AddV2(x, MatMul(x, {weights})); " + text.replace("(x,", "(h,"))


def variance(squares):
    return f"y = Mean({squares}, [-1], keep_dims=True)"


EXAMPLES = [
    pair(
        rules.center_before_scaling,
        SPREAD + MOMENTS,
        "c = EnsureShape(x, shape=[None, None]); "
        + (SPREAD + "y = BiasAdd(Mul(Mul(Sub(x, m), r), g4), b4)").replace("(x", "(c"),
    ),
    pair(
        rules.center_before_scaling,
        SPREAD + "y = AddV2(Mul(x, r), Mul(Neg(m), r))",
        SPREAD + "y = Mul(Sub(x, m), r)",
    ),
    pair(
        rules.center_before_scaling,
        SPREAD + "y = AddV2(Mul(x, r), AddV2(Mul(Neg(m), r), b1))",
        SPREAD + "y = AddV2(Mul(Sub(x, m), r), b1)",
    ),
    declines(rules.center_before_scaling, rows(SPREAD + MOMENTS + "; z = Neg(s)"), "needed too"),
    declines(rules.center_before_scaling, rows(SPREAD + MOMENTS, "float16"), "no float32"),
    declines(
        rules.center_before_scaling, rows(SPREAD.replace("-1", "0") + MOMENTS), "the last axis"
    ),
    *(
        pair(
            rules.square_the_centered_input,
            CENTERED + variance(squares),
            CENTERED + variance("Square(Sub(x, m))"),
        )
        for squares in (
            "SquaredDifference(x, StopGradient(m))",
            "SquaredDifference(m, x)",
            "Square(Sub(x, StopGradient(m)))",
        )
    ),
    declines(
        rules.square_the_centered_input,
        rows(MEAN + variance("SquaredDifference(x, m)")),
        "not computed anyway",
    ),
    declines(
        rules.square_the_centered_input,
        rows(CENTERED + variance("SquaredDifference(x, StopGradient(m))").replace("-1", "0")),
        "the last axis",
    ),
    rewrites(
        rules.drop_variance_correction,
        after_a_layer(CORRECTED),
        after_a_layer(SQUARES + "y = AddV2(v, 1e-5)"),
    ),
    *(
        declines(rules.drop_variance_correction, text, "must stay 0")
        for text in (
            rows(CORRECTED),
            after_a_layer(CORRECTED, "float32[4, 4](1)"),
            after_a_layer(CORRECTED.replace("1e-5", "0.0")),
        )
    ),
    pair(
        rules.correct_with_the_centered_input,
        CENTERED + DEVIATION + f"y = AddV2(x, {EXCESS})",
        CENTERED + f"d = Sub(x, m); y = AddV2(x, {EXCESS})",
    ),
    declines(
        rules.correct_with_the_centered_input,
        rows(MEAN + DEVIATION + f"y = {EXCESS}"),
        "not computed anyway",
    ),
    declines(rules.drop_variance_correction, rows(CORRECTED, "float16"), "no float32"),
]
