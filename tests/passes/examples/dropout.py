from tests.passes.example import declines, rewrites
from tfgraft_passes.dropout import (
    RULES,
    drop_full_mask,
    keep_with_certainty,
    select_by_full_mask,
)

X = "x = Placeholder(float32[None, 4]); "
UNIFORM = "RandomUniform(Shape(x), dtype=float32)"
RESCALED = f"AddV2(Mul({UNIFORM}, 1.0), 0.0)"
NORMAL = "RandomStandardNormal(Shape(x), dtype=float32)"
UNCHANGED = X + "y = Identity(x)"
OTHER = X + "z = Placeholder(float32[None, 4]); "

EXAMPLES = [
    *(
        rewrites(
            keep_with_certainty, X + f"y = Floor(Add(1.0, {noise}))", X + "y = Fill(Shape(x), 1.0)"
        )
        for noise in (UNIFORM, RESCALED)
    ),
    declines(keep_with_certainty, X + f"y = Floor(AddV2({NORMAL}, 1.0))", "drawn uniformly"),
    declines(
        keep_with_certainty, X + f"y = Floor(AddV2(Mul({UNIFORM}, 2.0), 1.0))", "not sure to be 1"
    ),
    rewrites(
        keep_with_certainty,
        X + f"y = GreaterEqual({RESCALED}, 0.0)",
        X + "y = Fill(Shape(x), True)",
    ),
    declines(
        keep_with_certainty, X + f"y = GreaterEqual(Add({UNIFORM}, -0.5), 0.0)", "not sure to be 1"
    ),
    declines(keep_with_certainty, X + f"y = Floor(AddV2({UNIFORM}, 0.9))", "not sure to be 1"),
    rewrites(drop_full_mask, X + "y = Mul(Fill(Shape(x), 1.0), x)", UNCHANGED),
    rewrites(drop_full_mask, X + "y = Mul(x, Cast(Fill(Shape(x), True), DstT=float32))", UNCHANGED),
    declines(drop_full_mask, X + "y = Mul(x, Fill(Shape(x), 2.0))", "every element"),
    declines(drop_full_mask, OTHER + "y = Mul(x, Fill(Shape(z), 1.0))", "might broadcast"),
    rewrites(select_by_full_mask, X + "y = SelectV2(Fill(Shape(x), True), x, 0.0)", UNCHANGED),
    rewrites(
        select_by_full_mask,
        X + "y = SelectV2(bool[4](True), x, 0.0)",
        X + "y = Identity(EnsureShape(x, shape=[None, 4]))",
    ),
    declines(select_by_full_mask, X + "y = SelectV2(Fill(Shape(x), False), x, 0.0)", "every"),
    declines(
        select_by_full_mask, OTHER + "y = SelectV2(Fill(Shape(z), True), x, 0.0)", "broadcast"
    ),
    rewrites(RULES, X + f"y = Mul(x, Floor(Add(1.0, {RESCALED})))", UNCHANGED),
]
