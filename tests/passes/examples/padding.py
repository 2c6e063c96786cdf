from tests.passes.example import declines, rewrites
from tests.passes.layer_notation import SAME, VALID, explicit, graph
from tfgraft_passes.layers.padding import fold_padding

DEPTHWISE = "DepthwiseConv2dNative"
CHECKED = "EnsureShape(x, shape=[None, 6, 6, 2])"
ANY_SIZE = "None, None, None, 2"
STRIDED = 'strides=[1, 2, 2, 1], padding="VALID"'
AT_THE_END = "Pad(x, [[0, 0], [0, 1], [0, 1], [0, 0]])"
ALL_AROUND = "[[0, 0], [1, 1], [1, 1], [0, 0]]"


def conv(x, attrs=VALID, op="Conv2D", weights="w3x3x2x2", shape="None, 6, 6, 2"):
    return graph(shape, f"y = {op}({x}, {weights}, {attrs})")


EXAMPLES = [
    rewrites(fold_padding, conv(f"Pad(x, {ALL_AROUND})"), conv("x", SAME), portable=True),
    rewrites(fold_padding, conv(f"PadV2(x, {ALL_AROUND}, 0)"), conv("x", SAME)),
    rewrites(fold_padding, conv(AT_THE_END, STRIDED), conv("x", explicit("0, 1", "0, 1", "2, 2"))),
    rewrites(fold_padding, conv(f"Pad(x, {ALL_AROUND})", op=DEPTHWISE), conv("x", SAME, DEPTHWISE)),
    declines(fold_padding, conv(AT_THE_END, STRIDED, DEPTHWISE, shape=ANY_SIZE), "oneDNN"),
    rewrites(
        fold_padding,
        conv(AT_THE_END, STRIDED, DEPTHWISE),
        conv(CHECKED, STRIDED.replace("VALID", "SAME"), DEPTHWISE),
    ),
    declines(fold_padding, conv(f"Pad({CHECKED}, {ALL_AROUND})", STRIDED, DEPTHWISE), "oneDNN"),
    rewrites(fold_padding, conv(AT_THE_END, SAME), conv("x", explicit("1, 2", "1, 2"))),
    declines(fold_padding, conv(AT_THE_END, STRIDED, shape=ANY_SIZE), "TFLite", portable=True),
    declines(fold_padding, conv(AT_THE_END, STRIDED.replace("VALID", "SAME")), "not known"),
    declines(fold_padding, conv(AT_THE_END, weights="w1x1x2x2"), "may not take"),
    declines(fold_padding, conv(AT_THE_END, weights="float32[3, 3, 2, 2](inf)"), "not finite"),
    declines(fold_padding, conv(f"PadV2(x, {ALL_AROUND}, 1)"), "not the scalar 0.0"),
    declines(
        fold_padding, conv(f'MirrorPad(x, {ALL_AROUND}, mode="REFLECT")'), "comes from MirrorPad"
    ),
    declines(
        fold_padding,
        conv("Pad(x, [[0, 0], [1, 1], [1, 1], [1, 0]])", weights="w3x3x3x2"),
        "more than height and width",
    ),
    declines(
        fold_padding,
        conv(AT_THE_END, f"{VALID}, dilations=[1, 2, 2, 1]", DEPTHWISE),
        "not known",
    ),
    declines(
        fold_padding,
        graph("1, 6, 6, 2", f"p = {AT_THE_END}; y = Conv2D(p, w3x3x2x2, {VALID}); keep(p)"),
        "needed anyway",
    ),
]
