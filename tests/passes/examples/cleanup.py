"""The whole-graph passes that remove, merge and fold."""

from tests.passes.example import but_for, declines, rewrites
from tfgraft_api import EXACT
from tfgraft_passes import (
    common_subexpressions,
    constant_folding,
    dependencies,
    pruning,
    recorded_shapes,
)

X = "x = Placeholder(float32[None, 2]);"
CHECKED = X + "check = Assert(Less(Size(x), 5), [x]);"
BRANCHED = X + "p = Placeholder(bool[()]); s = Switch(x, p);"
VARIABLE = """v = VarHandleOp(float32[()], shared_name="v"); init = AssignVariableOp(v, 1.0);"""
COUNTS = """
    def count(v: resource, a: float32):
        bump = AssignAddVariableOp(v, a)
        {}
        return a
    {}
    y = ReadVariableOp(v, dtype=float32, after=[StatefulPartitionedCall([v, 2.0], f=count)])
"""

PRUNING = [
    rewrites(pruning.optimize, X + "y = Neg(x); unused = Abs(y); fetch(y)", X + "y = Neg(x)"),
    rewrites(
        pruning.optimize,
        "def f(a: float32): return a\n" + X + "y = Neg(x); z = PartitionedCall([x], f=f); fetch(y)",
        X + "y = Neg(x)",
    ),
    rewrites(
        pruning.optimize, COUNTS.format("unused = Neg(a)", VARIABLE), COUNTS.format("", VARIABLE)
    ),
    declines(
        pruning.optimize,
        CHECKED + "y = Neg(x, after=[check])",
        but_for(", after=[check])", "); fetch(y)"),
    ),
    declines(
        pruning.optimize, X + "y = Neg(x); z = Abs(x); keep(z)", but_for("keep(z)", "fetch(y)")
    ),
    declines(
        pruning.optimize,
        X + "y = Neg(x); z = Abs(x, _grappler_do_not_remove=True); fetch(y)",
        but_for(", _grappler_do_not_remove=True"),
    ),
    declines(pruning.optimize, "def f(a: float32): return a\nkeep(f); y = 1", but_for("keep(f); ")),
]

RECORDED_SHAPES = [
    rewrites(
        recorded_shapes.optimize,
        X + "y = Abs(Neg(x, _output_shapes=[None]))",
        X + "y = Abs(Neg(x))",
    ),
    declines(
        recorded_shapes.optimize,
        X + "y = Neg(x, _output_shapes=[None])",
        but_for("[None])", "[None]); z = Abs(y)"),
    ),
]

DEPENDENCIES = [
    rewrites(dependencies.optimize, X + "y = Neg(Identity(Identity(x)))", X + "y = Neg(x)"),
    declines(
        dependencies.optimize,
        """
        def bump(v: resource, a: float32):
            keep(AssignAddVariableOp(v, 1.0))
            return a
        v = VarHandleOp(float32[()], shared_name="v")
        start = CheckNumerics(Const(2.0), message="bad", after=[AssignVariableOp(v, 1.0)])
        y = StatefulPartitionedCall([v, start], f=bump, after=[start])
        """,
        but_for("StatefulPartitionedCall([v, start], f=bump,", "AssignVariableOp(v, start,"),
    ),
    rewrites(dependencies.optimize, X + "y = Neg(IdentityN([1.0, x])[1])", X + "y = Neg(x)"),
    rewrites(
        dependencies.optimize,
        CHECKED + "y = Neg(Identity(x, after=[NoOp(after=[check])]))",
        CHECKED + "y = Neg(x, after=[check])",
    ),
    rewrites(
        dependencies.optimize,
        CHECKED + "y = Mul(x, Const(2.0, after=[check]))",
        CHECKED + "y = Mul(x, 2, after=[check])",
    ),
    rewrites(
        dependencies.optimize,
        CHECKED + "y = Abs(Neg(x, after=[check]), after=[check])",
        CHECKED + "y = Abs(Neg(x, after=[check]))",
    ),
    declines(
        dependencies.optimize, X + "t = Identity(x); y = Neg(t); keep(t)", but_for("; keep(t)")
    ),
    declines(
        dependencies.optimize, X + "t = Identity(x); y = Neg(t); feed(t)", but_for("; feed(t)")
    ),
    declines(
        dependencies.optimize,
        X + "y = Neg(Identity(Neg(x, device='/cpu:0'), device='/gpu:0'))",
        but_for("gpu", "cpu"),
    ),
    declines(
        dependencies.optimize,
        "y = Neg(Identity(VariableV2(float32[2])))",
        but_for("VariableV2", "Placeholder"),
    ),
    declines(
        dependencies.optimize,
        BRANCHED + "y = Merge([s, Const([[1.0, 2.0]], after=[Identity(s[1])])])",
        but_for("Identity(s[1])", "Identity(x)"),
    ),
]

merge = common_subexpressions.optimize
COMMON_SUBEXPRESSIONS = [
    rewrites(
        merge,
        X + "y = Sub(Neg(Mul(x, 2)), Neg(Mul(2, x)))",
        X + "n = Neg(Mul(x, 2)); y = Sub(n, n)",
    ),
    rewrites(merge, X + "y = Abs(Neg(x)); z = Neg(x)", X + "z = Neg(x); y = Abs(z)"),
    declines(merge, X + "y = Neg(x); z = Neg(x)", but_for("z = Neg(x)", "z = Abs(Neg(x))")),
    declines(
        merge, X + "c = 0.0; y = Sub(Maximum(x, c), Maximum(c, x))", but_for("Maximum", "Mul")
    ),
    declines(merge, X + "y = Sub(Mul(x, 0.0), Mul(x, -0.0))", but_for("-0.0", "0.0")),
    declines(
        merge,
        X + "y = Sub(LeakyRelu(x, alpha=0.1), LeakyRelu(x, alpha=0.2))",
        but_for("0.2", "0.1"),
    ),
    declines(merge, X + "t = Neg(x); y = Sub(t, Neg(x)); feed(t)", but_for("; feed(t)")),
    declines(merge, CHECKED + "y = Sub(Neg(x), Neg(x, after=[check]))", but_for(", after=[check]")),
    declines(
        merge,
        "n = [2]; y = Sub(RandomUniform(n, dtype=float32), RandomUniform(n, dtype=float32))",
        but_for("RandomUniform(n, dtype=float32)", "Neg(n)"),
    ),
    declines(
        merge,
        "s = Placeholder(string[2]); t = 'a'; y = Add(Add(s, t), Add(t, s))",
        but_for("Add(t, s)", "Add(s, t)"),
    ),
]

fold = constant_folding.optimize
CONSTANT_FOLDING = [
    rewrites(fold, X + "y = Mul(x, Sqrt(AddV2([1.0, 6.0], 3)))", X + "y = Mul(x, [2, 3])"),
    rewrites([fold, pruning.optimize], "y = Neg(Unpack([1, 2], num=2)[1])", "y = -2"),
    rewrites(fold, "y = Add('a', 'b')", "y = 'ab'"),
    rewrites(fold, "y = AddV2(2**31 - 1, 1)", "y = -2**31"),
    rewrites(
        fold, CHECKED + "y = Neg(Const(2, after=[check]))", CHECKED + "y = Const(-2, after=[check])"
    ),
    declines(fold, "c = 2; y = Neg(c); feed(c)", but_for("; feed(c)")),
    declines(
        fold,
        "y = Neg(PlaceholderWithDefault(2, shape=[]))",
        but_for("PlaceholderWithDefault(2, shape=[])", "2"),
    ),
    declines(fold, "y = MatMul([[1.0]], [[2.0]])", "may fuse", accuracy=EXACT),
    declines(fold, "y = FloorDiv(1, 0)", "fails"),
    declines(fold, "y = Fill([2**20, 2**20], 1.0)", "too large"),
    declines(fold, "y = Range(0, 50000, 1)", "would add"),
    declines(
        fold,
        "y = RandomUniform([2], dtype=float32)",
        but_for("RandomUniform([2],", "StatelessRandomUniform([2], [1, 2],"),
    ),
    declines(fold, "y = ReadFile('absent.txt')", but_for("ReadFile", "StringLength")),
    declines(fold, "y = FakeQuantWithMinMaxArgs([1.0])", "converters"),
]

EXAMPLES = [*PRUNING, *RECORDED_SHAPES, *DEPENDENCIES, *COMMON_SUBEXPRESSIONS, *CONSTANT_FOLDING]
