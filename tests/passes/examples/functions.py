from tests.passes.example import but_for, declines, rewrites
from tfgraft_passes import pruning
from tfgraft_passes.control_flow import invariants
from tfgraft_passes.functions import arguments, duplicates, interfaces, unused

KNOWN, UNUSED, DUPLICATES = arguments.optimize, unused.optimize, duplicates.optimize
BOTH = [KNOWN, UNUSED, pruning.optimize]

INPUTS = """
    x = Placeholder(float32[2]); p = Placeholder(bool[()])
"""
TWINS = """
    def one(a: float32):
        return Sub(Exp(a), Abs(Neg(a)))
    def other(b: float32):
        right = Abs(Neg(b))
        return Sub(Exp(b), right)
"""


def loop(step, test="Less(i, 3)", start="0.5", rest="y = Neg(w[1])"):
    return f"""
    def test(i: int32, a: float32, b: float32):
        return {test}
    def step(i: int32, a: float32, b: float32):
        {step}
    x = Placeholder(float32[2]); z = Placeholder(float32[2])
    w = While([0, x, {start}], cond=test, body=step)
    {rest}
    """


def short_loop(step, rest="y = Neg(w[1])"):
    return f"""
    def test(i: int32, a: float32):
        return Less(i, 3)
    def step(i: int32, a: float32):
        {step}
    x = Placeholder(float32[2]); z = Placeholder(float32[2])
    w = While([0, x], cond=test, body=step)
    {rest}
    """


EXAMPLES = [
    # A constant moves into both branches, a repeated argument is passed once, and one is unused.
    rewrites(
        BOTH,
        """
    def yes(a: float32, b: float32, c: float32, d: bool):
        return Mul(a, b), Neg(c)
    def no(a: float32, b: float32, c: float32, d: bool):
        return Sub(c, b), Exp(a)"""
        + INPUTS
        + "    y = Abs(If(p, [x, 2.0, x, p], then_branch=yes, else_branch=no)[1])",
        """
    def yes(a: float32):
        return Neg(a)
    def no(a: float32):
        return Exp(a)"""
        + INPUTS
        + "    y = Abs(If(p, [x], then_branch=yes, else_branch=no))",
    ),
    # Results that are an argument, a constant, or another result.
    rewrites(
        BOTH,
        """
    def f(a: float32, b: float32):
        e = Exp(a)
        return b, 3.0, e, e
    x = Placeholder(float32[2])
    c = PartitionedCall([x, Neg(x)], f=f)
    y = Mul(Sub(c, c[1]), Sub(c[3], c[2]))
        """,
        """
    def f(a: float32):
        return Exp(a)
    x = Placeholder(float32[2])
    c = PartitionedCall([x], f=f)
    y = Mul(Sub(Neg(x), 3.0), Sub(c, c))
        """,
    ),
    # The check behind an argument outlives it.
    rewrites(
        UNUSED,
        """
    def f(a: float32, b: float32):
        return Exp(b)
    x = Placeholder(float32[2])
    y = f(CheckNumerics(x, message="bad"), x)
        """,
        """
    def f(b: float32):
        return Exp(b)
    x = Placeholder(float32[2])
    y = f(x, after=[CheckNumerics(x, message="bad")])
        """,
    ),
    rewrites(
        BOTH,
        loop("return AddV2(i, 1), Mul(a, b), b"),
        short_loop("return AddV2(i, 1), Mul(a, 0.5)"),
    ),
    # A variable that feeds only itself goes, and the use of an invariant skips the loop.
    rewrites(
        BOTH,
        loop("return AddV2(i, 1), Exp(a), Sub(b, a)", start="z"),
        short_loop("return AddV2(i, 1), Exp(a)"),
    ),
    rewrites(
        BOTH,
        loop("return AddV2(i, 1), Exp(a), b", start="z", rest="y = Sub(w[1], w[2])"),
        short_loop("return AddV2(i, 1), Exp(a)", rest="y = Sub(w[1], z)"),
    ),
    rewrites(
        BOTH,
        """
    def test(i: int32, j: int32, a: int32):
        return Less(j, 3)
    def step(i: int32, j: int32, a: int32):
        return AddV2(i, 1), AddV2(j, 1), Sub(a, i)
    zero = 0
    y = Neg(While([zero, zero, Placeholder(int32[2])], cond=test, body=step)[2])
        """,
        """
    def test(i: int32, a: int32):
        return Less(i, 3)
    def step(i: int32, a: int32):
        return AddV2(i, 1), Sub(a, i)
    y = Neg(While([0, Placeholder(int32[2])], cond=test, body=step)[1])
        """,
    ),
    # Variables that trade places are neither constant nor unused.
    declines(
        BOTH,
        loop("return AddV2(i, 1), b, a", start="[1.0, 2.0]", rest="y = Sub(w[1], z)"),
        but_for("1), b, a", "1), a, b"),
    ),
    declines(
        UNUSED,
        loop('check = CheckNumerics(b, message="bad"); return AddV2(i, 1), a, Exp(b)', start="z"),
        but_for('check = CheckNumerics(b, message="bad"); '),
    ),
    declines(
        UNUSED,
        loop("return AddV2(i, 1), a, Exp(b)", start="z", rest="fetch(w[1])"),
        but_for("fetch(w[1])", "y = Neg(w[1])"),
    ),
    # As a constant, the divisor would let the runtime multiply by its reciprocal.
    declines(
        KNOWN,
        loop("return AddV2(i, 1), Floor(RealDiv(a, b)), b", start="41.0"),
        but_for("Floor", "Neg"),
    ),
    declines(
        BOTH,
        """
    def f(a: float32, b: float32):
        return Mul(a, b)
    x = Placeholder(float32[2])
    y = Sub(f(x, 2.0), f(x, 3.0))
        """,
        but_for("3.0", "2.0"),
    ),
    declines(
        BOTH,
        """
    def f(a: float32, b: float32, c: float32):
        return Mul(a, b)
    x = Placeholder(float32[2])
    y = f(x, 2.0, x); keep(f)
        """,
        but_for("; keep(f)"),
    ),
    # Weights are not copied into two branches.
    declines(
        KNOWN,
        """
    def yes(a: float32, w: float32):
        return Mul(a, w)
    def no(a: float32, w: float32):
        return Sub(a, w)"""
        + INPUTS
        + "    y = If(p, [x, random(float32[4096, 2])], then_branch=yes, else_branch=no)",
        but_for("4096", "4"),
    ),
    rewrites(
        invariants.optimize,
        loop("return AddV2(i, 1), Mul(a, Exp(Sum(b, 0))), b", start="z"),
        """
    def test(i: int32, a: float32, b: float32, e: float32):
        return Less(i, 3)
    def step(i: int32, a: float32, b: float32, e: float32):
        left = Exp(Sum(b, 0))
        return AddV2(i, 1), Mul(a, e), b, e
    x = Placeholder(float32[2]); z = Placeholder(float32[2])
    y = Neg(While([0, x, z, Exp(Sum(z, 0))], cond=test, body=step)[1])
        """,
    ),
    # Out of a loop that may run no step, the lookup could fail where it never did.
    declines(
        invariants.optimize,
        loop("return AddV2(i, 1), Mul(a, GatherV2(b, 5, 0)), b", "Less(Sum(a, 0), 0.0)", "z"),
        but_for("Less(Sum(a, 0), 0.0)", "Less(i, 3)"),
    ),
    declines(
        invariants.optimize,
        loop("return AddV2(i, 1), Exp(b), Neg(b)", start="z"),
        but_for("Neg(b)", "b"),
    ),
    rewrites(
        DUPLICATES,
        TWINS + INPUTS + "    y = If(p, [x], then_branch=one, else_branch=other); keep(other)",
        """
    def other(a: float32):
        return Sub(Exp(a), Abs(Neg(a)))"""
        + INPUTS
        + "    y = If(p, [x], then_branch=other, else_branch=other)",
    ),
    declines(
        DUPLICATES,
        TWINS.replace("Sub(Exp(b), right)", "Sub(right, Exp(b))")
        + INPUTS
        + "    y = If(p, [x], then_branch=one, else_branch=other)",
        but_for("Sub(right, Exp(b))", "Sub(Exp(b), right)"),
    ),
    declines(
        DUPLICATES,
        """
    def one():
        return RandomUniform([2], dtype=float32, seed=1)
    def other():
        return RandomUniform([2], dtype=float32, seed=1)
    y = Sub(StatefulPartitionedCall([], f=one), StatefulPartitionedCall([], f=other))
        """,
        but_for("RandomUniform([2], dtype=float32, seed=1)", "Fill([2], 1.0)"),
    ),
    declines(
        interfaces.optimize,
        """
    @attrs(api_implements="lstm_1", api_preferred_device="CPU")
    def f(a: float32):
        return Neg(a)
    y = f(Placeholder(float32[2]))
        """,
        but_for(portable=False),
        portable=True,
    ),
]
