"""The duties that the engine takes on for every rule."""

import numpy as np
import pytest

from tfgraft.testing import assert_declines, assert_rewrites
from tfgraft_api import (
    EXACT,
    FAST_MATH,
    Accuracy,
    RuleSet,
    StatusError,
    any_of,
    const,
    decline,
    many,
    op,
    rule,
)

X = "x = Placeholder(float32[2])\n"


@rule(op.Neg(op.Neg("x")), accuracy=EXACT)
def cancel(x):
    return x


@rule(op.Square("x", T="float32"), accuracy=EXACT)
def square_as_product(x):
    return op.Mul(x, x)


@rule(op.Neg("x"), accuracy=EXACT)
def negate_by_product(x):
    return op.Mul(x, -1)


@rule(op.Size("x"), accuracy=EXACT)
def fold_size(x):
    return x.shape.size if x.shape and x.shape.size else decline("unknown")


@rule(op.Rank("x"), accuracy=EXACT)
def fold_rank(x):
    return x.rank


def test_a_preserved_node_keeps_its_name():
    assert_rewrites(cancel, X + "y = Neg(Neg(x))", X + "y = Identity(x)")


def test_a_value_with_other_consumers_stays():
    assert_rewrites(
        cancel,
        X + "n = Neg(x); y = Exp(Neg(n)); z = Abs(n)",
        X + "y = Exp(x); z = Abs(Neg(x))",
    )


def test_a_pattern_does_not_look_through_a_fed_tensor():
    assert_declines(cancel, X + "n = Neg(x); y = Exp(Neg(n)); feed(x, n)", "is fed")


def test_a_fed_constant_is_no_constant():
    @rule(op.Mul("x", 1), accuracy=EXACT)
    def drop_one(x):
        return x

    assert_rewrites(drop_one, X + "y = Exp(Mul(1.0, x))", X + "y = Exp(x)")
    assert_declines(drop_one, X + "c = Const(1.0); y = Exp(Mul(c, x)); feed(x, c)", "is fed")


def test_attributes_in_a_pattern_must_match():
    assert_declines(square_as_product, "x = Placeholder(int32[2]); y = Square(x)", "has T=int32")


def test_control_inputs_of_matched_nodes_carry_over():
    check = X + 'check = CheckNumerics(x, message="bad")\n'
    assert_rewrites(
        cancel,
        check + "y = Exp(Neg(Neg(x, after=[check])))",
        check + "y = Exp(Identity(x, after=[check]))",
    )


def test_control_outputs_carry_over():
    assert_rewrites(
        cancel,
        X + "a = Abs(x); n = Neg(Neg(a)); y = Exp(x, after=[n])",
        X + "a = Abs(x); y = Exp(x, after=[a])",
    )


def test_a_check_still_runs_when_its_value_is_no_longer_needed():
    check = X + 'check = CheckNumerics(Reshape(x, [2]), message="bad")\n'
    assert_rewrites(fold_size, check + "y = Size(check)", check + "y = Const(2, after=[check])")


def test_a_constant_stays_in_its_branch():
    start = X + "p = Placeholder(bool[()]); s = Switch(Reshape(x, [2]), p)\n"
    assert_rewrites(
        fold_size,
        start + "y = Merge([Size(s[1]), Rank(s[0])])",
        start + "y = Merge([Const(2, after=[Identity(s[1])]), Rank(s[0])])",
    )


def test_a_new_constant_is_put_in_the_loop_that_uses_it():
    loop = """
x = Placeholder(float32[()])
merged = Merge([Enter(Abs(x), frame_name="loop"), back])
sides = Switch(merged, LoopCond(Greater(merged, Const(0.0, after=[merged]))))
back = NextIteration({})
y = Exit(sides[0])
"""
    graph = assert_rewrites(
        negate_by_product,
        loop.format("Neg(sides[1])"),
        loop.format("Mul(sides[1], Const(-1.0, after=[Identity(sides[1])]))"),
    )
    assert not graph.find("Neg")


def test_devices_carry_over_and_nodes_on_different_ones_do_not_combine():
    assert_rewrites(
        negate_by_product,
        X + 'y = Neg(x, device="/cpu:0")',
        X + 'y = Mul(x, Const(-1.0, device="/cpu:0"), device="/cpu:0")',
    )
    assert_declines(cancel, X + 'y = Neg(Neg(x, device="/cpu:0"))', reason="different devices")


def test_a_stateful_op_is_never_matched():
    @rule(op.RandomUniform("shape"), accuracy=EXACT)
    def freeze_randomness(shape):
        return op.Fill(shape, 0.5)

    assert_declines(freeze_randomness, "y = RandomUniform([2], dtype=float32)", "has state")


def test_a_snapshot_of_a_reference_variable_is_not_bypassed():
    graph = "v = VariableV2(float32[2]); y = Exp(Neg(Neg(Identity(v))))"
    assert_declines(cancel, graph, reason="reference variable")


def test_relying_on_a_declared_size_guards_the_input():
    assert_rewrites(
        fold_size,
        X + "y = Size(Exp(x))",
        X + "y = Const(2, after=[EnsureShape(x, shape=[2])])",
    )


def test_relying_on_the_rank_leaves_the_sizes_free():
    assert_rewrites(
        fold_rank, X + "y = Rank(x)", X + "y = Const(1, after=[EnsureShape(x, shape=[None])])"
    )


def test_a_rewrite_may_not_blow_up_the_file():
    @rule(op.Range(const("start"), const("end"), const("step")), accuracy=EXACT)
    def fold_range(start, end, step):
        return np.arange(start.array, end.array, step.array)

    assert_rewrites(fold_range, "y = Range(0, 3, 1)", "y = Const([0, 1, 2])")
    assert_declines(fold_range, "y = Range(0, 100000, 1)", reason="bytes of constants")


def test_a_rule_runs_only_where_its_accuracy_is_allowed():
    @rule(op.Sub("x", "x"), accuracy=FAST_MATH)
    def subtract_itself(x):
        return op.ZerosLike(x)

    assert_declines(subtract_itself, X + "y = Sub(x, x)", "FAST_MATH", accuracy=Accuracy.ROUNDING)


def test_portable_refuses_an_op_that_tflite_may_lack():
    @rule(op.Abs("x"), accuracy=EXACT)
    def lower(x):
        return op.Snapshot(op.Abs(x))

    assert_declines(lower, X + "y = Abs(x)", reason="TFLite", portable=True)


def test_choices_lists_and_rule_sets_combine():
    @rule(op.Pack(many("parts"), axis=0), accuracy=EXACT)
    def pack_as_concat(parts):
        return op.ConcatV2([op.ExpandDims(part, 0) for part in parts], 0)

    @rule(op.Abs(any_of(op.Neg("x"), op.Abs("x"))), accuracy=EXACT)
    def ignore_sign(x):
        return op.Abs(x)

    assert_rewrites(
        RuleSet(pack_as_concat) + RuleSet(ignore_sign),
        X + "y = Pack([x, Abs(Neg(Abs(x)))])",
        X + "y = ConcatV2([ExpandDims(x, 0), ExpandDims(Abs(x), 0)], 0)",
    )


def test_rules_work_inside_functions():
    model = "def f(a: float32[2]):\n    return {}\n" + X + "y = PartitionedCall([x], f=f)"
    assert_rewrites(square_as_product, model.format("Square(a)"), model.format("Mul(a, a)"))


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda x: 1 / 0, 'failed on the Abs node "y": ZeroDivisionError'),
        (lambda x: None, "returned None"),
        (lambda x: op.Cast(x, DstT="int32"), "is int32, but must be float32"),
        (lambda x: op.Mul(x), r"Mul takes the inputs \(x, y\), but was given 1"),
        (lambda x: x.array, "not a constant"),
        (lambda x: op.Abs(x), "do not settle"),
    ],
)
def test_a_faulty_rule_is_named_with_its_node(rewrite, message):
    with pytest.raises(StatusError, match=message):
        assert_declines(rule(op.Abs("x"), accuracy=EXACT)(rewrite), X + "y = Abs(x)")


def test_a_parameter_that_is_no_capture_is_refused_at_once():
    with pytest.raises(StatusError, match=r"parameter 'y' is no capture \(they are: x\)"):
        rule(op.Abs("x"), accuracy=EXACT)(lambda y: y)
