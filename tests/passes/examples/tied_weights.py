from tests.passes.example import declines, rewrites
from tests.passes.layer_notation import graph
from tfgraft_api import ROUNDING
from tfgraft_passes.layers import batch_norm, input_scaling, matrix_products
from tfgraft_passes.transformers import tied_weights

IDS = "i = Placeholder(int32[None, None]); "
ROWS = IDS + "e = GatherV2(t1100x4, i, 0); "
COLUMNS = (
    IDS + "t = Const(float32[4, 1100]); "
    "e = Transpose(GatherV2(t, EnsureShape(i, shape=[None, None]), 1), [1, 2, 0]); "
)
FLAGGED = "MatMul(x, t1100x4, transpose_b=True)"
GUARD = "c = EnsureShape(x, shape=[None, {}4]); "


def pair(subject, shape, before, after):
    return rewrites(subject, graph(shape, before), graph(shape, after), accuracy=ROUNDING)


EXAMPLES = [
    *(
        pair(tied_weights.optimize, "None, 4", f"{ROWS}y = {product}", COLUMNS + "y = MatMul(x, t)")
        for product in (FLAGGED, "MatMul(x, Transpose(t1100x4, [1, 0]))")
    ),
    pair(
        tied_weights.optimize,
        "None, 2, 4",
        ROWS + "y = BatchMatMulV2(x, Pack([t1100x4]), adj_y=True)",
        COLUMNS
        + GUARD.format("2, ")
        + "y = Reshape(MatMul(Reshape(c, [-1, 4]), t), [-1, 2, 1100])",
    ),
    pair(
        [matrix_products.flatten_einsum, tied_weights.optimize],
        "None, 4",
        ROWS + 'y = Einsum([x, t1100x4], equation="ac,vc->av")',
        COLUMNS + GUARD.format("") + "y = Reshape(MatMul(Reshape(c, [-1, 4]), t), [-1, 1100])",
    ),
    *(
        declines(tied_weights.optimize, graph("None, 4", ROWS + text), reason, accuracy=ROUNDING)
        for text, reason in (
            (f"y = MatMul({FLAGGED}, t1100x4)", "as they are"),
            (f"y = {FLAGGED}; z = Tanh(t1100x4)", "as they are"),
            (f"y = {FLAGGED}; fetch(y, e, t1100x4)", "preserved"),
            ("y = BatchMatMulV2(x, Pack([t1100x4]), adj_y=True)", "its rank"),
        )
    ),
    declines(
        batch_norm.RULES, graph("None, 4", f"{ROWS}y = Mul({FLAGGED}, 0.5)"), "safe to rewrite"
    ),
    declines(
        input_scaling.RULES,
        graph("None, 4", ROWS + "y = " + FLAGGED.replace("(x", "(Mul(x, v4)")),
        "safe to rewrite",
    ),
]
