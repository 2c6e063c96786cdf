from tests.passes.example import but_for, declines, rewrites
from tests.passes.layer_notation import graph
from tfgraft_passes.transformers.layer_norm import optimize

MEAN = "m = Mean(x, [-1], keep_dims=True); c = Sub(x, m); d = Sub(x, StopGradient(m)); "
SHORT = "Mean(Square(c), [-1], keep_dims=True)"
CENTERED = "y = Mul(c, r)"
MOMENTS = "f = Mul(r, g4); s = Mul(x, f); y = AddV2(s, Sub(b4, Mul(m, f)))"


def norm(variance=SHORT, rest=CENTERED, epsilon=1e-3, dtype="float32", weights=""):
    text = f"{MEAN}v = {variance}; r = Rsqrt(AddV2(v, {epsilon})); {rest}"
    if "(d" not in variance:
        text = text.replace("d = Sub(x, StopGradient(m)); ", "")
    if weights:
        text = f"h = AddV2(x, MatMul(x, {weights})); " + text.replace("(x,", "(h,")
    return graph("None, 4", text, dtype)


def twice_centered(text):
    """Merging the two differences is another pass's job."""
    return text.replace("Square(c)", "Square(e)").replace("; v =", "; e = Sub(x, m); v =")


def corrected(deviation):
    squares, error = (f"Mean({each}, [-1], keep_dims=True)" for each in ("Square(@)", "@"))
    return f"Maximum(Sub({squares}, Square({error})), 0.0)".replace("@", deviation)


EXAMPLES = [
    rewrites(
        optimize,
        norm(rest=MOMENTS),
        norm(rest="y = BiasAdd(Mul(Mul(Sub(x, m), r), g4), b4)")
        .replace("(x", "(u")
        .replace("m = Mean", "u = EnsureShape(x, shape=[None, None]); m = Mean"),
    ),
    rewrites(
        optimize,
        norm(rest="y = AddV2(Mul(x, r), Mul(Neg(m), r))"),
        norm(rest="y = Mul(Sub(x, m), r)"),
    ),
    rewrites(
        optimize,
        norm(rest="y = AddV2(Mul(x, r), AddV2(Mul(Neg(m), r), b1))"),
        norm(rest="y = AddV2(Mul(Sub(x, m), r), b1)"),
    ),
    declines(optimize, norm(rest=MOMENTS + "; z = Neg(s)"), "needed too"),
    declines(optimize, norm(rest=MOMENTS, dtype="float16"), "no float32"),
    declines(optimize, norm(rest=MOMENTS).replace("[-1]", "[0]"), "the last axis"),
    *(
        rewrites(optimize, norm(f"Mean({squares}, [-1], keep_dims=True)"), twice_centered(norm()))
        for squares in (
            "SquaredDifference(x, StopGradient(m))",
            "SquaredDifference(m, x)",
            "Square(Sub(x, StopGradient(m)))",
        )
    ),
    rewrites(
        optimize,
        norm(corrected("d"), weights="w4x4"),
        twice_centered(norm(weights="w4x4")).replace("e = Sub(x", "e = Sub(h"),
    ),
    rewrites(
        optimize,
        norm(corrected("d")),
        norm(corrected("e")).replace("; v =", "; e = Sub(x, m); v ="),
    ),
    declines(
        optimize,
        norm(corrected("c"), weights="float32[4, 4](1)"),
        but_for("float32[4, 4](1)", "random(float32[4, 4])"),
    ),
    declines(
        optimize,
        norm(corrected("c"), weights="w4x4").replace("AddV2(v, 0.001)", "v"),
        but_for("Rsqrt(v)", "Rsqrt(AddV2(v, 0.001))"),
    ),
    declines(
        optimize,
        norm("Sub(Mean(Square(x), [-1], keep_dims=True), Square(StopGradient(m)))"),
        but_for(CENTERED, "y = Sub(Mul(x, r), Mul(m, r))"),
    ),
]
