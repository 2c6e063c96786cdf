import tensorflow as tf

from tests.passes.example import declines, rewrites
from tests.passes.layer_notation import SAME, graph
from tfgraft_passes.layers import transposes as rules

FIRST, LAST = "[0, 3, 1, 2]", "[0, 2, 3, 1]"
T = f"Transpose(x, {FIRST})"
OTHER = "z = Placeholder(float32[None, 3, 3, 3]); "
RANK_CHECKED = "EnsureShape(x, shape=[None, None, None, None])"


def cube(text):
    """Equal sizes, so that only the values can tell a wrong order."""
    return graph("None, 3, 3, 3", text)


def sinks(rule, before, inner, prefix=""):
    return rewrites(
        rule, cube(f"{prefix}y = {before}"), cube(f"{prefix}y = Transpose({inner}, {FIRST})")
    )


def stays(rule, text, reason):
    return declines(rule, cube(text), reason)


def shared(rule, before):
    return stays(rule, f"t = {T}; y = {before}; keep(t)", "needed anyway")


def norm(x, data_format):
    return f'FusedBatchNormV3({x}, g3, b3, m3, v3, is_training=False, data_format="{data_format}")'


EXAMPLES = [
    rewrites(
        rules.drop_identity_transpose,
        cube("y = Transpose(x, [0, 1, 2, 3])"),
        cube(f"y = Identity({RANK_CHECKED})"),
    ),
    stays(rules.drop_identity_transpose, f"y = {T}", "moves axes"),
    declines(rules.drop_identity_transpose, graph("...", "y = Transpose(x, [0, 1])"), "unknown"),
    rewrites(
        rules.merge_transposes,
        cube(f"y = Transpose({T}, [1, 0, 3, 2])"),
        cube("y = Transpose(x, [3, 0, 2, 1])"),
    ),
    stays(rules.merge_transposes, f"y = Transpose({T}, [0, 1, 1, 2])", "not two orders"),
    sinks(rules.sink_exactly, f"LeakyRelu({T}, alpha=0.3)", "LeakyRelu(x, alpha=0.3)"),
    sinks(rules.sink_exactly, f"Cast({T}, DstT=float64)", "Cast(x, DstT=float64)"),
    shared(rules.sink_exactly, "Abs(t)"),
    sinks(rules.sink_with_rounding, f"Relu6({T})", "Relu6(x)"),
    stays(rules.sink_exactly, f"y = Maximum({T}, 0)", "0.0 and -0.0"),
    sinks(rules.sink_with_rounding, f"Tanh({T})", "Tanh(x)"),
    shared(rules.sink_with_rounding, "Tanh(t)"),
    sinks(rules.sink_exactly, f"Sub(c3x1x1, {T})", "Sub(float32[1, 1, 1, 3], x)"),
    sinks(rules.sink_exactly, f"Mul({T}, c3)", "Mul(x, float32[1, 1, 3, 1])"),
    sinks(rules.sink_exactly, f"Sub({T}, Transpose(z, {FIRST}))", "Sub(x, z)", OTHER),
    stays(rules.sink_exactly, f"{OTHER}y = Sub({T}, Transpose(z, {LAST}))", "do not fit"),
    stays(rules.sink_exactly, f"{OTHER}y = Sub({T}, z)", "do not fit"),
    stays(rules.sink_exactly, f"y = Mul({T}, c2x1x1x1x1)", "broadcasting"),
    sinks(
        rules.sink_through_concat,
        f"ConcatV2([{T}, Transpose(z, {FIRST})], -3)",
        "ConcatV2([x, z], 3)",
        OTHER,
    ),
    stays(rules.sink_through_concat, f"{OTHER}y = ConcatV2([{T}, z], 1)", "do not fit"),
    sinks(
        rules.sink_exactly,
        f"PadV2({T}, [[0, 0], [0, 1], [2, 0], [1, 1]], 7)",
        "PadV2(x, [[0, 0], [2, 0], [1, 1], [0, 1]], 7)",
    ),
    shared(rules.sink_exactly, "Pad(t, int32[4, 2](1))"),
    stays(
        rules.sink_exactly,
        f"p = Pad({T}, [[0, 0], [1, 1], [2, 1], [0, 0]]); "
        f"y = Conv2D(p, random(float32[2, 2, 3, 1]), {SAME})",
        "rounds differently",
    ),
    stays(
        rules.sink_exactly,
        f"p = Identity(Pad({T}, [[0, 0], [1, 1], [2, 1], [0, 0]])); "
        f"y = Conv2D(p, random(float32[2, 2, 3, 1]), {SAME})",
        "rounds differently",
    ),
    sinks(rules.sink_exactly, f'BiasAdd({T}, b3, data_format="NCHW")', "BiasAdd(x, b3)"),
    stays(rules.sink_exactly, f"y = BiasAdd({T}, b3)", "do not fit"),
    rewrites(
        rules.sink_with_rounding,
        cube(f"y = Identity({norm(T, 'NCHW')})"),
        cube(f"y = Identity(Transpose({norm('x', 'NHWC')}, {FIRST}))"),
    ),
    stays(rules.sink_with_rounding, f"y = Identity({norm(T, 'NHWC')})", "do not fit"),
    sinks(
        rules.sink_through_pooling,
        f"Mean({T}, [-1, 2], keep_dims=True)",
        "Mean(x, [1, 2], keep_dims=True)",
    ),
    rewrites(
        rules.sink_through_pooling, cube(f"y = Mean({T}, [2, 3])"), cube("y = Mean(x, [1, 2])")
    ),
    stays(rules.sink_through_pooling, f"y = Mean({T}, [1, 2])", "height and width"),
    rewrites(  # A residual block with swish, as converters from ONNX spell it.
        rules.RULES,
        cube(
            f"t = {T}; s = Mul(t, Sigmoid(t)); "
            f"c = Transpose(Conv2D(Transpose(s, {LAST}), w1x1x3x3, {SAME}), {FIRST}); "
            "y = Relu(AddV2(c, s))"
        ),
        cube(
            f"g = {RANK_CHECKED}; s = Mul(g, Sigmoid(g)); c = Conv2D(s, w1x1x3x3, {SAME}); "
            f"y = Transpose(Relu(AddV2(c, s)), {FIRST})"
        ),
    ),
    declines(
        rules.sink_exactly,
        graph("2, 2, 2, 2, 2, 2", "y = AddV2(Transpose(x, [0, 2, 4, 1, 3, 5]), c2x2x2)"),
        "too many",
    ),
    declines(
        rules.sink_exactly,
        cube(f"y = Cast({T}, DstT=float8)"),
        "no kernel",
        constants={"float8": tf.dtypes.experimental.float8_e5m2},
    ),
]
