from tests.passes.example import declines, rewrites
from tests.passes.layer_notation import SAME, explicit, graph
from tfgraft_passes.layers.tuned import (
    group_pixels,
    respell_large_layer,
    split_wide_weights,
    swish_through_tanh,
    winograd_convolution,
)

ROWS, IMAGE = "None, 3", "None, 8, 8, 3"
WIDE = "BiasAdd(MatMul(x, w3x512), b512)"
DENSE = "h = BiasAdd(MatMul(x, w3x4), b4)"
CHECKED = f"EnsureShape(x, shape=[{IMAGE}])"
SWAPPED = "Transpose(MatMul(float32[260, 256], Transpose({}, [1, 0])), [1, 0])"


def blocks(block):
    return f"y = ConcatV2([{block.format(384)}, {block.format(128)}], -1)"


def stem(attrs, size=3, shape=IMAGE):
    return graph(shape, f"y = Relu(BiasAdd(Conv2D(x, w{size}x{size}x3x2, {attrs}), b2))")


def grouped(columns, weights, attrs, size):
    x = f"Reshape({CHECKED}, [-1, 8, {columns}, {24 // columns}])"
    layer = f"Relu(BiasAdd(Conv2D({x}, float32[{weights}], {attrs}), float32[4]))"
    return graph(IMAGE, f"y = Reshape({layer}, [-1, {size}, {size}, 2])")


def tiled(attrs, zeros, columns, size):
    shape, tiles = "None, 7, 5, 32", 2 * columns
    steps = f"""
        p = Pad(EnsureShape(x, shape=[{shape}]), [[0, 0], {zeros}, [0, 0]])
        g = GatherV2(Reshape(p, [-1, {10 * (4 * columns + 2)}, 32]), int32[{36 * tiles}], 1)
        s = BatchMatMulV2(float32[36, 36], Reshape(g, [-1, 36, {32 * tiles}]))
        m = BatchMatMulV2(Reshape(s, [-1, 36, {tiles}, 32]), float32[36, 32, 33])
        r = BatchMatMulV2(float32[16, 36], Reshape(m, [-1, 36, {33 * tiles}]))
        y = GatherV2(Reshape(r, [-1, {16 * tiles}, 33]), int32[{size}], 1)
    """
    before = graph(shape, f"y = Conv2D(x, w3x3x32x33, {attrs})")
    after = graph(shape, "; ".join(map(str.strip, steps.strip().splitlines())))
    return rewrites(winograd_convolution, before, after, choose="Winograd")


EXAMPLES = [
    rewrites(
        split_wide_weights,
        graph(ROWS, f"y = Relu({WIDE})"),
        graph(ROWS, blocks("Relu(BiasAdd(MatMul(x, float32[3, {0}]), float32[{0}]))")),
        choose="blocks of 384",
    ),
    rewrites(
        split_wide_weights,
        graph("1, 3, 3, 2", f"y = Conv2D(x, w3x3x2x512, {SAME})"),
        graph(
            "1, 3, 3, 2",
            "c = EnsureShape(x, shape=[None, None, None, 2]); "
            + blocks(f"Conv2D(c, float32[3, 3, 2, {{0}}], {SAME})"),
        ),
        choose="blocks of 384",
    ),
    declines(split_wide_weights, graph(ROWS, f"y = {WIDE}"), "only --tune"),
    declines(split_wide_weights, graph(ROWS, "y = MatMul(x, w3x384)"), "narrow"),
    declines(
        split_wide_weights, graph("1, 3, 3, 4", f"y = Conv2D(x, w1x1x2x512, {SAME})"), "no plain"
    ),
    rewrites(
        respell_large_layer,
        graph("None, 256", "y = Relu(BiasAdd(MatMul(x, w256x260), b260))"),
        graph("None, 256", f"y = Relu(BiasAdd({SWAPPED.format('x')}, b260))"),
        choose="swapped",
    ),
    rewrites(
        respell_large_layer,
        graph("None, 2, None, 256", f"y = Conv2D(x, w1x1x256x260, {SAME})"),
        graph(
            "None, 2, None, 256",
            "c = EnsureShape(x, shape=[None, None, None, 256]); "
            f"p = {SWAPPED.format('Reshape(c, [-1, 256])')}; "
            "y = Reshape(p, ConcatV2([Slice(Shape(c), [0], [3]), [260]], 0))",
        ),
        choose="swapped",
    ),
    rewrites(
        respell_large_layer,
        graph("None, 256", "y = BiasAdd(MatMul(x, w256x320), b320)"),
        graph(
            "None, 256",
            "r = ExpandDims(EnsureShape(x, shape=[None, None]), 0); "
            "p = Transpose(BatchMatMulV2(r, float32[5, 256, 64]), [1, 0, 2]); "
            "y = BiasAdd(Reshape(p, [-1, 320]), b320)",
        ),
        choose="panels",
    ),
    declines(respell_large_layer, graph(ROWS, f"y = {WIDE}"), "small"),
    tiled(SAME, "[1, 2], [1, 4]", columns=2, size="7, 5"),
    tiled('strides=[1, 1, 1, 1], padding="VALID"', "[0, 3], [0, 1]", columns=1, size="5, 3"),
    declines(winograd_convolution, stem(SAME), "too few channels"),
    declines(
        winograd_convolution,
        graph("1, None, 8, 32", f"y = Conv2D(x, w3x3x32x32, {SAME})"),
        "size is unknown",
    ),
    rewrites(
        group_pixels,
        stem('strides=[1, 2, 2, 1], padding="SAME"'),
        grouped(2, "3, 2, 12, 4", explicit("0, 1", "0, 1", "2, 1"), 4),
        choose="2 pixels at once",
    ),
    rewrites(
        group_pixels,
        stem(explicit("3, 3", "3, 3", "2, 2"), size=7),
        grouped(2, "7, 3, 12, 4", explicit("3, 3", "1, 1", "2, 1"), 4),
        choose="2 pixels at once",
    ),
    rewrites(
        group_pixels, stem(SAME), grouped(4, "3, 3, 6, 4", SAME, 8), choose="2 pixels at once"
    ),
    declines(group_pixels, stem(SAME, shape="None, 8, None, 3"), "size is unknown"),
    declines(group_pixels, stem(SAME, shape="None, 7, 7, 3"), "no multiple"),
    rewrites(
        swish_through_tanh,
        graph(ROWS, f"{DENSE}; y = Mul(h, Sigmoid(h))"),
        graph(
            ROWS, "h = BiasAdd(MatMul(x, float32[3, 4]), float32[4]); y = Mul(h, AddV2(Tanh(h), 1))"
        ),
        choose="tanh",
    ),
    declines(swish_through_tanh, graph(ROWS, f"{DENSE}; y = Mul(h, Sigmoid(Neg(h)))"), "no swish"),
    declines(
        swish_through_tanh, graph(ROWS, f"{DENSE}; y = Mul(h, Sigmoid(h)); keep(h)"), "needed"
    ),
]
