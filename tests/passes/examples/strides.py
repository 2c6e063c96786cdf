from tests.passes.example import declines, rewrites
from tests.passes.layer_notation import SAME, VALID, explicit, graph
from tfgraft_api import ROUNDING
from tfgraft_passes import common_subexpressions, pruning
from tfgraft_passes.layers.strides import stride_earlier

IMAGE = "None, None, None, 2"
SKIPPING = 'strides=[1, 2, 2, 1], padding="VALID"'
PICKED = f"AvgPool(s, ksize=[1, 1, 1, 1], {SKIPPING})"


def block(middle=SAME, shortcut="s", after=SKIPPING, more=""):
    """The end of a ResNet stage, and the start of the next."""
    return graph(
        IMAGE,
        f"s = Conv2D(x, u1x1x2x2, {SAME}); m = Relu(BiasAdd(Conv2D(s, w3x3x2x2, {middle}), b2)); "
        f"e = Relu(AddV2(Conv2D(m, w1x1x2x2, {SAME}), {shortcut})); "
        f"y = Conv2D(e, w1x1x2x4, {after}){more}",
    )


def second(attrs, weights="u1x1x2x4"):
    return f"; z = Conv2D(e, {weights}, {attrs})"


THINNED = {"middle": explicit("1, 1", "1, 1", "2, 2"), "shortcut": PICKED, "after": VALID}

EXAMPLES = [
    rewrites(stride_earlier, block(), block(**THINNED)),
    rewrites(stride_earlier, block(after=SKIPPING.replace("VALID", "SAME")), block(**THINNED)),
    rewrites(
        [stride_earlier, common_subexpressions.optimize, pruning.optimize],
        block(more=second(SKIPPING)),
        block(**THINNED, more=second(VALID)),
        accuracy=ROUNDING,
    ),
    declines(stride_earlier, block(more=second(VALID)), "needed elsewhere"),
    declines(stride_earlier, block(more=second(SKIPPING, "u3x3x2x4")), "needed elsewhere"),
    declines(
        stride_earlier,
        graph(IMAGE, f"y = Conv2D(Conv2D(x, w3x3x2x2, {VALID}), w1x1x2x4, {SKIPPING})"),
        "too little is saved",
    ),
    declines(stride_earlier, block(more="; keep(e)"), "needed elsewhere"),
    declines(stride_earlier, block(shortcut="c5x1"), "too little is saved"),
    declines(
        stride_earlier, graph(IMAGE, f"y = Conv2D(Relu(x), w1x1x2x4, {SKIPPING})"), "too little"
    ),
]
