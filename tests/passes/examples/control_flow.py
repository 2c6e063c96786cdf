from tests.passes.example import but_for, declines, rewrites
from tfgraft_passes import dependencies, pruning
from tfgraft_passes.control_flow import conditions, dead_branches, gated_constants, v1_loops

CONDITIONS = [conditions.optimize, pruning.optimize]
DEAD = [dead_branches.optimize, dependencies.optimize, pruning.optimize]
GATED = [gated_constants.optimize, pruning.optimize]
LOOPS = [v1_loops.optimize, pruning.optimize]

INVARIANT = 'frame_name="f", is_constant=True'
NEGATE = """
    def negate(a: float32):
        return Neg(a)
"""
GROW = """
    def grow(a: float32):
        return Exp(a)
"""
X = """
    x = Placeholder(float32[2])
"""
P = """
    p = Placeholder(bool[()])
"""
CHECK = """
    check = CheckNumerics(x, message="bad")
"""
FAIL = """
    def fail(ok: bool):
        check = Assert(ok, ["too large"]); keep(check)
"""
PASS = """
    def succeed(ok: bool):
        nothing = NoOp(); keep(nothing)
"""
OK = """
    ok = All(Less(x, 0.5), 0)
"""


def choose(selector):
    return NEGATE + GROW + X + f"    y = If({selector}, [x], then_branch=negate, else_branch=grow)"


def called(function, name):
    return function + X + f"    y = StatefulPartitionedCall([x], f={name})"


def while_loop(start, test="Less(i, 3)"):
    return f"""
    def test(i: int32, a: float32):
        return {test}
    def step(i: int32, a: float32):
        return AddV2(i, 1), Exp(a)
    {X}
    y = While([{start}, x], cond=test, body=step)
    """


def v1_loop(start, scale=f"Enter(2.0, {INVARIANT})", limit="Const(3, after=[i])"):
    return f"""{X}
    i = Merge([Enter({start}, frame_name="f"), next_i])
    a = Merge([Enter(x, frame_name="f"), next_a])
    go = LoopCond(Less(i, {limit}))
    si = Switch(i, go); sa = Switch(a, go)
    next_i = NextIteration(AddV2(si[1], Const(1, after=[i])))
    next_a = NextIteration(Mul(sa[1], {scale}))
    y = Exit(sa)
    """


EXAMPLES = [
    rewrites(CONDITIONS, choose("True"), called(NEGATE, "negate")),
    rewrites(CONDITIONS, choose("0.0"), called(GROW, "grow")),
    # Anything but a scalar is true unless it is empty.
    rewrites(CONDITIONS, choose("[False]"), called(NEGATE, "negate")),
    *(
        rewrites(
            CONDITIONS,
            NEGATE + GROW + X + f"    y = Case({index}, [x], branches=[negate, grow])",
            called(function, name),
        )
        for index, function, name in [(0, NEGATE, "negate"), (-1, GROW, "grow"), (9, GROW, "grow")]
    ),
    rewrites(
        CONDITIONS,
        NEGATE + X + CHECK + "    y = If(check, [x], then_branch=negate, else_branch=negate)",
        NEGATE + X + CHECK + "    y = StatefulPartitionedCall([x], f=negate, after=[check])",
    ),
    rewrites(
        CONDITIONS,
        FAIL
        + PASS
        + X
        + OK
        + "    y = Neg(x, after=[If(ok, [ok], then_branch=succeed, else_branch=fail)])",
        FAIL
        + X
        + """
    checked = EnsureShape(x, shape=[None])
    ok = All(Less(checked, 0.5), 0)
    y = Neg(checked, after=[StatefulPartitionedCall([ok], f=fail)])
        """,
    ),
    declines(
        CONDITIONS,
        FAIL + PASS + X + OK + P + "    y = If(p, [ok], then_branch=succeed, else_branch=fail)",
        but_for("If(p", "If(ok"),
    ),
    declines(
        CONDITIONS,
        choose("PlaceholderWithDefault(True, shape=[])"),
        but_for("PlaceholderWithDefault(True, shape=[])", "True"),
    ),
    rewrites(CONDITIONS, while_loop(3), X + "    y = IdentityN([3, x])"),
    declines(CONDITIONS, while_loop(2), but_for("[2, x]", "[3, x]")),
    declines(
        CONDITIONS,
        while_loop(3, 'Less(i, 3, after=[CheckNumerics(a, message="bad")])'),
        but_for(', after=[CheckNumerics(a, message="bad")]'),
    ),
    rewrites(
        DEAD,
        X + "    s = Switch(x, True); y = Abs(Merge([Exp(s), Neg(s[1])]))",
        X + "    y = Abs(Neg(x))",
    ),
    # The Merge says which input it took, and a check on the predicate still runs.
    rewrites(
        DEAD,
        X
        + CHECK
        + """
    s = Switch(x, Const(False, after=[check]))
    m = Merge([Neg(s[1]), Exp(s)])
    y = Abs(m); z = Neg(m[1])
        """,
        X
        + CHECK
        + """
    e = Exp(x, after=[check])
    y = Abs(e); z = Neg(1, after=[e])
        """,
    ),
    # A check that only leads to the dead branch has always run, so it still does.
    rewrites(
        DEAD,
        X + CHECK + "    y = Abs(Merge([Switch(check, True), Neg(Switch(x, True)[1])]))",
        X + CHECK + "    y = Abs(Merge([Neg(x)], after=[check]))",
    ),
    rewrites(
        DEAD,
        X + CHECK + "    y = Abs(Merge([Exp(Switch(check, True)), Neg(Switch(x, True)[1])]))",
        X + CHECK + "    y = Abs(Merge([Neg(x)], after=[check]))",
    ),
    # A whole loop is dead with its branch.
    rewrites(
        DEAD,
        X
        + """
    s = Switch(x, False)
    a = Merge([Enter(s[1], frame_name="f"), back])
    sa = Switch(a, LoopCond(All(Less(a, Const(0.0, after=[a])), Const(0, after=[a]))))
    back = NextIteration(Exp(sa[1]))
    y = Abs(Merge([s, Exit(sa)]))
        """,
        X + "    y = Abs(x)",
    ),
    declines(DEAD, X + "    s = Switch(x, True); y = Exp(s); z = Neg(s[1])", "must be kept"),
    declines(
        DEAD,
        X + "    s = Switch(x, True); t = Exp(s); y = Merge([Neg(t), s[1]]); feed(t)",
        "must be kept",
    ),
    declines(
        DEAD,
        X + "    s = Switch(x, True); y = Neg(s[1], after=[ControlTrigger(after=[Exp(s)])])",
        "even after a dead node",
    ),
    rewrites(
        GATED,
        X + P + "    s = Switch(x, p); y = Merge([s, Mul(s[1], Switch(2.0, p)[1])])",
        X + P + "    s = Switch(x, p); y = Merge([s, Mul(s[1], 2.0)])",
    ),
    # Nothing else keeps this node on its branch.
    rewrites(
        GATED,
        X + P + "    y = Merge([Switch(x, p), Mul(x, Switch(2.0, p)[1])])",
        X + P + "    y = Merge([Switch(x, p), Mul(x, 2.0, after=[Identity(Switch(p, p)[1])])])",
    ),
    declines(
        GATED,
        P + "    y = Merge([Switch(1.0, p), Switch(2.0, p)[1]])",
        but_for("Switch(1.0, p)", "Neg(Switch(1.0, p))"),
    ),
    declines(
        GATED,
        X + P + "    s = Switch(x, p); y = Merge([s, Floor(RealDiv(s[1], Switch(41.0, p)[1]))])",
        but_for("Floor", "Neg"),
    ),
    # After a Merge, a value no longer tells which branch was taken.
    declines(
        GATED,
        X
        + P
        + """
    s = Switch(x, p)
    y = Merge([s, Neg(Merge([s, s[1]]), after=[Identity(Switch(p, p)[1])])])
        """,
        but_for("Merge([s, s[1]])", "s[1]"),
    ),
    rewrites(LOOPS, v1_loop(0), v1_loop(0, scale="Const(2.0, after=[Identity(si[1])])")),
    rewrites(LOOPS, v1_loop(0, "sa[1]", f"Enter(3, {INVARIANT})"), v1_loop(0, "sa[1]")),
    declines(
        LOOPS, v1_loop(3, f'Enter(CheckNumerics(x, message="a"), {INVARIANT})'), "effects lead"
    ),
    # A variable that feeds only itself is a cycle that nothing needs.
    rewrites(
        pruning.optimize,
        v1_loop(0)
        + """
    idle = Merge([Enter(x, frame_name="f"), next_idle])
    next_idle = NextIteration(Exp(Switch(idle, go)[1]))
        """,
        v1_loop(0),
    ),
    rewrites(LOOPS, v1_loop(3), X + "    y = Identity(x)"),
    declines(
        LOOPS,
        v1_loop(
            0,
            scale=f'Enter(2.0, {INVARIANT}, after=[CheckNumerics(x, message="a")])',
        ),
        "waits for something",
    ),
]
