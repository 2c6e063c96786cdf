"""What patterns can say, and what their authors are told when they go wrong."""

import numpy as np
import pytest

from tfgraft.testing import assert_declines, assert_rewrites
from tfgraft_api import EXACT, ROUNDING, StatusError, approx, const, many, op, rule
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
