from tests.passes.example import declines, rewrites
from tests.passes.layer_notation import SAME, explicit, graph
from tfgraft_passes.layers.batch_norm import (
    RULES,
    fold_batch_norm,
    fold_scale_or_shift,
    keep_grouped_bias_apart,
)

IMAGE, GROUPED, ROWS = "None, 5, 5, 2", "None, 5, 5, 4", "None, 3"
CONV = f"Conv2D(x, w3x3x2x4, {SAME})"
FOLDED_CONV = f"BiasAdd(Conv2D(x, float32[3, 3, 2, 4], {SAME}), float32[4])"
DENSE = "MatMul(x, w3x4)"
FOLDED_DENSE = "BiasAdd(MatMul(x, float32[3, 4]), float32[4])"
VOLUME = 'strides=[1, 1, 1, 1, 1], padding="SAME"'
UPWARDS = 'strides=[1, 2, 2, 1], padding="SAME"'


def normalized(layer, op="FusedBatchNormV3", mean="m4", attrs="is_training=False, epsilon=0.3"):
    return f"n = {op}({layer}, g4, b4, {mean}, v4, {attrs}); y = Identity(n)"


def folds(shape, before, after, rule=fold_scale_or_shift, **options):
    return rewrites(rule, graph(shape, f"y = {before}"), graph(shape, f"y = {after}"), **options)


def stays(shape, text, reason, dtype="float32"):
    return declines(fold_scale_or_shift, graph(shape, text, dtype), reason)


def folds_norm(shape, before, after):
    return rewrites(fold_batch_norm, graph(shape, before), graph(shape, f"y = Identity({after})"))


EXAMPLES = [
    folds_norm(IMAGE, normalized(CONV, "FusedBatchNorm"), FOLDED_CONV),
    folds_norm(IMAGE, normalized(f"BiasAdd({CONV}, c4)"), FOLDED_CONV),
    folds_norm(
        IMAGE,
        normalized(f"DepthwiseConv2dNative(x, w3x3x2x2, {SAME})", "FusedBatchNormV2"),
        f"BiasAdd(DepthwiseConv2dNative(x, float32[3, 3, 2, 2], {SAME}), float32[4])",
    ),
    folds_norm(
        "None, 3, 3, 3, 2",
        normalized(
            f"Conv3D(x, w2x2x2x2x4, {VOLUME})", attrs='is_training=False, data_format="NDHWC"'
        ),
        f"BiasAdd(Conv3D(x, float32[2, 2, 2, 2, 4], {VOLUME}), float32[4])",
    ),
    folds_norm(
        "1, 3, 3, 2",
        normalized(f"Conv2DBackpropInput([1,6,6,4], w3x3x4x2, x, {UPWARDS})"),
        f"BiasAdd(Conv2DBackpropInput([1,6,6,4], float32[3, 3, 4, 2], x, {UPWARDS}), float32[4])",
    ),
    folds_norm(
        ROWS,
        normalized(f"Reshape({DENSE}, [-1, 1, 1, 4])"),
        f"Reshape({FOLDED_DENSE}, [-1, 1, 1, 4])",
    ),
    declines(fold_batch_norm, graph(IMAGE, normalized(CONV, attrs="is_training=True")), "training"),
    declines(
        fold_batch_norm,
        graph("1, 4, 4, 2", normalized(CONV, attrs='is_training=False, data_format="NCHW"')),
        "one number for each",
    ),
    declines(fold_batch_norm, graph(IMAGE, normalized(CONV, mean="float32[4](1e6)")), "may cancel"),
    declines(fold_batch_norm, graph(IMAGE, f"{normalized(CONV)}; fetch(y, n[1])"), "needed too"),
    declines(fold_batch_norm, graph(IMAGE, f"c = {CONV}; {normalized('c')}; keep(c)"), "twice"),
    folds(IMAGE, f"AddV2(Mul({CONV}, s1x1x1x4), t4)", FOLDED_CONV),
    folds(ROWS, f"Add(t4, RealDiv(Sub(BiasAdd({DENSE}, b4), m4), v4))", FOLDED_DENSE),
    folds(ROWS, f"Sub(1, {DENSE})", FOLDED_DENSE),
    folds(ROWS, f"Mul(2, {DENSE})", "MatMul(x, float32[3, 4])"),
    folds(ROWS, f"AddV2({DENSE}, float32[4](1e9))", f"BiasAdd({DENSE}, float32[4](1e9))"),
    folds(
        "None, 4",
        "Mul(MatMul(x, w4x4, transpose_b=True), s4)",
        "MatMul(x, float32[4, 4], transpose_b=True)",
    ),
    folds(
        "None, 2, 3",
        "AddV2(Reshape(BatchMatMulV2(x, w3x4), [-1, 2, 2, 2]), t2x2)",
        "Reshape(BiasAdd(BatchMatMulV2(x, w3x4), float32[4]), [-1, 2, 2, 2])",
    ),
    folds(
        ROWS,
        f"AddV2(Mul(Reshape({DENSE}, [-1, 2, 2]), s2x1), t2)",
        f"Reshape({FOLDED_DENSE}, [-1, 2, 2])",
    ),
    folds(
        "None, 1, 5, 2",
        f"Mul(BiasAdd(Squeeze({CONV}, squeeze_dims=[-3]), b4), s4)",
        f"Squeeze({FOLDED_CONV}, squeeze_dims=[-3])",
    ),
    folds(
        "4, 5, 5, 2",
        f"AddV2(Mul(BatchToSpaceND({CONV}, [2, 2], [[0, 1], [0, 1]]), s4), t4)",
        f"BatchToSpaceND({FOLDED_CONV}, [2, 2], [[0, 1], [0, 1]])",
    ),
    folds(
        "4, 1, 5, 2",
        f"AddV2(Mul(BatchToSpaceND(Squeeze({CONV}, squeeze_dims=[1]), [2], [[0, 1]]), s4), t4)",
        f"BatchToSpaceND(Squeeze({FOLDED_CONV}, squeeze_dims=[1]), [2], [[0, 1]])",
    ),
    folds(  # Plain CPU kernels cannot run channels first.
        "1, 2, 4, 4",
        f'AddV2(Conv2D(x, w3x3x2x4, {SAME}, data_format="NCHW"), t4x1x1)',
        f'BiasAdd(Conv2D(x, w3x3x2x4, {SAME}, data_format="NCHW"), float32[4], data_format="NCHW")',
        run=False,
    ),
    stays(
        "1, 2, 4, 4", f'y = Mul(Conv2D(x, w3x3x2x4, {SAME}, data_format="NCHW"), s4)', "for each"
    ),
    stays(
        IMAGE,
        f"y = Mul(DepthwiseConv2dNative(x, w3x3x2x2, {explicit('0, 1', '0, 1')}), s4)",
        "safe to rewrite",
    ),
    stays(ROWS, f"y = BiasAdd({DENSE}, b4)", "bias already"),
    stays("4, 3", f"y = AddV2({DENSE}, t4x1)", "one number for each"),
    stays(ROWS, f"y = AddV2({DENSE}, t1x1x4)", "one number for each"),
    stays(ROWS, "y = Mul(MatMul(x, w3x1), s4)", "one number for each"),
    stays("2, 3", f"y = Mul(Reshape({DENSE}, [8]), s8)", "one number for each"),
    stays("2, 3", f"y = Mul(Reshape({DENSE}, [4, 2]), s4x1)", "one number for each"),
    stays(ROWS, f"y = Mul({DENSE}, inf)", "not finite"),
    stays(ROWS, "y = Mul(MatMul(x, float32[3, 4](1e30)), 1e30)", "not finite in float32"),
    stays(ROWS, f"y = Mul({DENSE}, s4)", "no float32 or float64", dtype="float16"),
    stays(ROWS, f"y = AddV2(Mul({DENSE}, 0.001), -1.7e6)", "may cancel"),
    *(
        folds(shape, f"Mul(Sub({CONV}, m4), s4)", FOLDED_CONV.replace("BiasAdd", "AddV2"))
        for shape in (GROUPED, "None, 5, 5, None")
    ),
    rewrites(
        keep_grouped_bias_apart,
        graph(GROUPED, f"y = BiasAdd({CONV}, b4)"),
        graph(GROUPED, f"y = AddV2({CONV}, b4)"),
    ),
    declines(keep_grouped_bias_apart, graph(IMAGE, f"y = BiasAdd({CONV}, b4)"), "no grouped"),
    declines(RULES, graph(ROWS, f"y = RealDiv(s4, {DENSE})"), '"s4" is the constant'),
    declines(RULES, graph(ROWS, f"c = {DENSE}; y = Mul(c, s4); feed(c)"), '"c" is fed'),
    stays(ROWS, f"y = Mul({DENSE}, [1, 1, 1, 2e-38])", "underflow"),
    stays(ROWS, "y = RealDiv(MatMul(x, float32[3, 4](1e30)), 3e38)", "underflow"),
    folds(  # A dead channel's weights are lost in rounding anyway.
        ROWS,
        "Mul(MatMul(x, [[1, 1e-35], [2, 1e-35], [3, 0]]), [2, 1e-9])",
        "MatMul(x, float32[3, 2])",
    ),
]
