"""What patterns can say, and what their authors are told when they go wrong."""

import numpy as np
import pytest

from tfgraft.testing import assert_declines, assert_rewrites, parse_graph
from tfgraft_api import (
    EXACT,
    ROUNDING,
    StatusError,
    alternatives,
    any_of,
    approx,
    const,
    many,
    op,
    optional,
    rule,
)
from tfgraft_api.rules.matching import matches
from tools import write_op_stub

X = "x = Placeholder(float32[2])\n"


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (op.Sqaure("x"), 'no op "Sqaure". Did you mean "Square"?'),
        (op.Relu(op.Conv2d("x", "w")), 'Did you mean "Conv2D"?'),
        (op["Add", "Addv2"]("x", "y"), 'Did you mean "AddV2"?'),
        (op.Square("x", "y"), r"Square takes the inputs \(x\), but was given 2"),
        (op.Mul("x"), r"Mul takes the inputs \(x, y\), but was given 1"),
        (op.Neg("x", "y", many("rest")), "but was given 2"),
        (op.MatMul("x", "y", transpose_c=True), 'no attribute "transpose_c". Did you mean'),
        (op.MatMul("x", "y", transpose_a="yes"), "takes a bool"),
    ],
)
def test_a_pattern_that_cannot_match_is_refused_at_once(pattern, message):
    with pytest.raises(StatusError, match=message):
        rule(pattern, accuracy=EXACT)(lambda x: x)


@pytest.mark.parametrize("name", ["AcmeTanh", "MyMatMul", "Gelu", "Swish", "_ZenConv2D"])
def test_a_name_that_is_no_slip_is_a_vendors_op(name):
    assert rule(op[name]("x"), accuracy=EXACT)(lambda x: x).op_types == [name]


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda x: op.Mull(x, x), 'no op "Mull". Did you mean "Mul"?'),
        (lambda x: op.Mul(x, x, dtype="float32"), 'Mul has no attribute "dtype"'),
    ],
)
def test_a_replacement_is_checked_too(rewrite, message):
    with pytest.raises(StatusError, match=message):
        assert_declines(rule(op.Square("x"), accuracy=EXACT)(rewrite), X + "y = Square(x)")


def test_roots_must_be_connected():
    with pytest.raises(StatusError, match="pattern 2 shares no capture"):
        rule(op.Neg("x"), op.Neg("y"), accuracy=EXACT)(lambda x, y: [x, y])


def test_editors_are_offered_the_ops():
    assert write_op_stub.STUB.read_text() == write_op_stub.stub(), "run tools/write_op_stub.py"
    assert {"MatMul", "ReadVariableOp"} <= set(dir(op))


@rule(op.Mul("x", approx(0.5**0.5, 1e-4)), accuracy=ROUNDING)
def divide_by_root(x):
    return op.RealDiv(x, 2**0.5)


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 0.7071), ("float16", 0.707)])
def test_an_approximate_constant_matches_as_far_as_the_type_can_tell(dtype, factor):
    start = f"x = Placeholder({dtype}[2])\n"
    constants = {"root": np.array(2**0.5, dtype)}
    before, after = f"y = Mul(x, {factor})", "y = RealDiv(x, root)"
    assert_rewrites(divide_by_root, start + before, start + after, constants=constants, run=False)


@rule(op.Abs(op.Neg("x").single_use()), accuracy=EXACT)
def ignore_sign(x):
    return op.Abs(x)


def test_a_single_use_is_one_inside_the_match():
    assert_rewrites(ignore_sign, X + "y = Abs(Neg(x))", X + "y = Abs(x)")


@rule(op.Mul("x", op.Sigmoid("x", T="float32")), accuracy=ROUNDING)
def swish(x):
    return op.AcmeSwish(x)


@rule(op.Reshape("x", const("target")), accuracy=EXACT)
def reshape(x):
    return x


@pytest.mark.parametrize(
    ("subject", "text", "reason"),
    [
        (
            swish,
            "t = Tanh(x); y = Mul(x, t)",
            'the Mul "y", but "t" comes from Tanh, not from',
        ),
        (
            swish,
            "e = Exp(x); s = Sigmoid(e); y = Mul(x, s)",
            '\'x\' would have to be both "x" and "e"',
        ),
        (swish, "h = Cast(x, DstT=float16); y = Mul(h, Sigmoid(h))", "has T=float16, not float32"),
        (swish, "s = Sigmoid(x); y = Mul(x, s); feed(x, s)", 'the Sigmoid "s" is fed'),
        (reshape, "s = Shape(x); y = Reshape(x, s)", '"s" comes from Shape, not a constant'),
        (divide_by_root, "y = Mul(x, 0.75)", "is the constant 0.75, not a scalar near 0.707107"),
        (ignore_sign, "n = Neg(x); y = Abs(n); z = Exp(n)", '"n" is also needed elsewhere'),
    ],
)
def test_a_failed_assertion_says_how_far_the_pattern_matched(subject, text, reason):
    with pytest.raises(AssertionError) as failure:
        assert_rewrites(subject, X + text, X + text)
    assert reason in str(failure.value)


def captures(pattern, text, accuracy=EXACT):
    """Those of each match, by name, in the order in which they are offered."""
    graph = parse_graph(X + "z = Placeholder(float32[2]); i = Placeholder(int32[2])\n" + text)
    found = sorted(matches(rule(pattern, accuracy=accuracy)(lambda: 0), graph["y"]), key=longest)
    return [{name: names_of(value) for name, value in m.captures.items()} for m in found]


def longest(match):
    return -match.length


def names_of(captured):
    return (
        list(map(names_of, captured)) if isinstance(captured, list) else captured and captured.name
    )


CONCAT = "a = Relu(x); b = Relu(z); y = ConcatV2([a, b], 0)"
LEAKY = "y = LeakyRelu(x, alpha=0.25)"


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (op.Neg(optional(op.Relu("v").named("r"))), "y = Neg(x)", [{"v": "x"}]),
        (
            op.Neg(optional(op.Relu("v")).named("r")),
            "a = Relu(x); y = Neg(a)",
            [{"r": "a", "v": "x"}, {"r": "a", "v": "a"}],
        ),
        (optional(op.Neg(op.Relu("v"))).named("out"), "y = Relu(x)", [{"v": "x", "out": "y"}]),
        (op.Reshape("v", [2, -1]), "y = Reshape(x, [2, -1])", [{"v": "x"}]),
        (op.Reshape("v", [2, -1]), "y = Reshape(x, [2, 1])", []),
        (op.Reshape("v", [2]), "y = Reshape(x, [2, 1])", []),
        (op.Mul("v", [0.1, 0.0]), "y = Mul([0.1, 0.0], x)", [{"v": "x"}]),
        (op.Mul("v", [0.1, 0.0]), "y = Mul(x, [0.1, -0.0])", []),
        (op.Mul("v", approx([0.1, 1], 0.01)), "y = Mul(x, [0.1, 1.005])", [{"v": "x"}]),
        (op.Pad("v", np.array([[0, 1]])), "y = Pad(x, [[0, 1]])", [{"v": "x"}]),
        (op.ConcatV2(["p", op.Relu("q")], 0), CONCAT, [{"p": "a", "q": "z"}]),
        (op.LeakyRelu("v", alpha=any_of(0.1, 0.25)), LEAKY, [{"v": "x"}]),
        (op.LeakyRelu("v", alpha=any_of(0.1, 0.2)), LEAKY, []),
        (op.LeakyRelu("v", alpha=lambda alpha: alpha < 1, T=np.float32), LEAKY, [{"v": "x"}]),
        (op.LeakyRelu("v", alpha=lambda alpha: alpha > 1), LEAKY, []),
        (
            op.ConcatV2(many(op.Relu("v").single_use()).named("all"), 0),
            CONCAT,
            [{"all": ["a", "b"], "v": ["x", "z"]}],
        ),
        (op.ConcatV2(many(op.Relu("v")), 0), "y = ConcatV2([Relu(x), z], 0)", []),
        (
            op.ConcatV2(many(optional(op.Relu("v").named("r"))), 0),
            "a = Relu(x); y = ConcatV2([a, z], 0)",
            [{"v": ["x", "z"], "r": ["a", None]}],
        ),
        (op.ConcatV2(many("v").single_use(), 0), CONCAT + "; n = Neg(b)", []),
        (
            op.Mul("v", approx(2).named("c")),
            "c = Const(2.0); y = Mul(x, c)",
            [{"v": "x", "c": "c"}],
        ),
        (op.Mul("v", const().single_use()), "c = Const(2.0); y = Mul(x, c); n = Neg(c)", []),
        (op.Neg(any_of(op.Exp("v")).single_use()), "a = Exp(x); y = Neg(a); n = Sin(a)", []),
        (op.Maximum("v", 0), "y = Maximum(0, i)", [{"v": "i"}]),
        (op.AddN(op.Neg("v"), "w"), "y = AddN([z, Neg(x)])", [{"v": "x", "w": "z"}]),
    ],
)
def test_what_a_pattern_captures(pattern, text, expected):
    assert captures(pattern, text) == expected


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (op.Maximum("v", 0), "y = Maximum(0.0, x)", {"v": "x"}),
        (op.Minimum(op.Neg("v"), "w"), "y = Minimum(z, Neg(x))", {"v": "x", "w": "z"}),
        (op.AddN("v", op.Neg("v"), "w"), "y = AddN([z, x, Neg(x)])", {"v": "x", "w": "z"}),
        (op.AddN(op.Neg("v"), many("w")), "y = AddN([z, x, Neg(x)])", {"v": "x", "w": ["z", "x"]}),
    ],
)
def test_some_ops_commute_only_where_the_rule_is_not_exact(pattern, text, expected):
    assert captures(pattern, text, ROUNDING) == [expected]
    assert captures(pattern, text, EXACT) == []


def test_a_rule_may_say_that_it_grows_the_file():
    def pad(x, w):
        return op.Slice(op.MatMul(x, np.pad(w.array, [(0, 0), (0, 4094)])), [0, 0], [-1, 2])

    pattern, start = (
        op.MatMul("x", const("w"), transpose_b=True),
        "x = Placeholder(float32[2, 2]); ",
    )
    before = start + "y = MatMul(x, float32[2, 2](1), transpose_b=True)"
    after = start + "y = Slice(MatMul(x, float32[2, 4096]), [0, 0], [-1, 2])"
    assert_declines(rule(pattern, accuracy=ROUNDING)(pad), before, "bytes of constants")
    assert_rewrites(rule(pattern, accuracy=ROUNDING, grows=True)(pad), before, after)


def defined(pattern, rewrite=lambda: 0):
    return rule(pattern, accuracy=EXACT)(rewrite)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: rule(names_of), "@rule takes a pattern"),
        (lambda: rule(op.Neg("x"))(lambda x: x), "accuracy must be"),
        (lambda: defined(op.Neg("x"), defined(op.Neg("x"))), "goes on a function, once"),
        (lambda: defined(op.Neg("x"), lambda *x: 0), "captures come by name"),
        (lambda: defined(op.Neg("x"), lambda y=None: 0), "'y' is no capture"),
        (lambda: op.Neg("x") | op.Abs("x"), "no operators"),
        (lambda: 2 * const("c"), "no operators"),
        (lambda: swish + reshape, r"write RuleSet\(swish"),
        (lambda: op[3], "names of ops"),
        (lambda: op[[]], "names of ops"),
        (lambda: op.Split(0, "x")[-1], "numbered from 0"),
        (lambda: op.Split(0, "x")["values"], "numbered from 0"),
        (lambda: defined(op.Neg("x")[1]), "Neg has no output 1"),
        (lambda: defined(op.Neg(const(3))), "name is a string"),
        (lambda: defined(op.Neg(approx("pi"))), "is no pattern"),
        (lambda: approx(1, "tight"), "a number and a tolerance"),
        (lambda: defined(op.Neg(None)), "is no pattern"),
        (lambda: defined(op.Neg(op.Relu)), "is no pattern"),
        (lambda: defined(op.Neg([[1], [2, 3]])), "is no pattern"),
        (lambda: defined(op.Neg(any_of())), "at least one"),
        (lambda: defined(any_of()), "at least one"),
        (lambda: defined(op.Neg(any_of(["x", op.Neg("x")]))), "is no pattern"),
        (lambda: defined(op.AddN(many("a"), many("b"))), "two many"),
        (lambda: defined(op.AddN(any_of(many("a")))), "goes right in an op"),
        (lambda: defined(op.AddN("a", many(op.Neg("a")))), "is a list under many"),
        (lambda: optional("x"), "takes an op around a pattern"),
        (lambda: defined(optional(op.Neg("x"))), r"start with an op.*any_of\(op.Neg.*'x'\)"),
        (lambda: defined(op.LeakyRelu("x", alpha=const("a"))), "takes a value"),
        (lambda: defined(op.LeakyRelu("x", alpha=any_of(0.1, "big"))), "takes a float"),
        (lambda: defined(op.LeakyRelu("x", alpha=lambda: True)), r"takes \(alpha\)"),
        (lambda: alternatives([op.Neg("x")]), "labels and replacements"),
        (
            lambda: assert_declines(defined(op.LeakyRelu("x", alpha=len)), X + LEAKY),
            'failed on the LeakyRelu node "y"',
        ),
    ],
)
def test_no_misuse_ends_in_a_raw_error(misuse, message):
    with pytest.raises(StatusError, match=message):
        misuse()
