"""Edits with several roots or steps, their accuracy, and the shapes that led to them."""

import numpy as np
import pytest

import tfgraft
from tfgraft.testing import assert_declines, assert_rewrites, parse_graph
from tfgraft_api import (
    EXACT,
    FAST_MATH,
    ROUNDING,
    Lossy,
    Rewriter,
    StatusError,
    const,
    decline,
    op,
    rule,
)

X = "x = Placeholder(float32[2, 3])\n"
WEIGHTS = {"v": np.ones((3, 2), "f"), "w": np.full((3, 2), 2, "f")}
WEIGHTS["both"] = np.concatenate(list(WEIGHTS.values()), 1)
PRODUCTS = X + "a = MatMul(x, v); b = MatMul(x, w)\n"
HALVES = X + "halves = Split(1, MatMul(x, both), num_split=2)\n"


def plugin(optimize, accuracy=None):
    def init_graph(params):
        params.device_type = "CPU"
        params.optimizer.optimize_func = optimize
        params.accuracy = accuracy

    return init_graph


def optimized(text, *plugins, **options):
    graph_def = parse_graph(text).to_graph_def()
    return tfgraft.optimize(graph_def, plugins=plugins, passes=[], verify=False, **options)


def halves_of(x, v, w):
    return op.Split(1, op.MatMul(x, np.concatenate([v.array, w.array], 1)), num_split=2)


def merge_at_once(state, graph, item):
    a, b = graph.find("MatMul")
    halves = halves_of(*a.inputs, b.inputs[1])
    Rewriter(item).replace_all({a: halves[0], b: halves[1]})


def merge_in_turn(state, graph, item):
    a, b = graph.find("MatMul")
    halves, rewriter = halves_of(*a.inputs, b.inputs[1]), Rewriter(item)
    rewriter.replace(a, halves[0])
    rewriter.replace(b, halves[1])


@rule(op.MatMul("x", const("v")), op.MatMul("x", const("w")), accuracy=ROUNDING)
def merge_by_rule(x, v, w):
    halves = halves_of(x, v, w)
    return [halves[0], halves[1]]


@pytest.mark.parametrize("merge", [merge_at_once, merge_in_turn, merge_by_rule])
def test_a_shared_expression_is_built_once(merge):
    after = HALVES + "y = Sub(halves[0], halves[1])"
    assert_rewrites(merge, PRODUCTS + "y = Sub(a, b)", after, constants=WEIGHTS, accuracy=ROUNDING)


def test_several_preserved_roots_keep_their_names():
    after = HALVES + "a = Identity(halves[0]); b = Identity(halves[1])"
    assert_rewrites(merge_by_rule, PRODUCTS, after, constants=WEIGHTS)


def test_large_weights_merge_because_all_roots_pay_for_them():
    weights = {"v": np.ones((3, 9000), "f").cumsum(1), "w": np.ones((3, 9000), "f").cumsum(0)}
    weights["both"] = np.concatenate(list(weights.values()), 1)
    after = HALVES + "y = Sub(halves[0], halves[1])"
    assert_rewrites(merge_by_rule, PRODUCTS + "y = Sub(a, b)", after, constants=weights)


def test_roots_that_share_work_share_their_checks():
    check = 'check = CheckNumerics(x, message="bad")\n'
    assert_rewrites(
        merge_by_rule,
        X + check + "y = Sub(MatMul(x, v, after=[check]), MatMul(x, w))",
        X
        + check
        + "h = Split(1, MatMul(x, both, after=[check]), num_split=2); y = Sub(h[0], h[1])",
        constants=WEIGHTS,
    )


def negate_together(state, graph, item):
    a, b = graph.find("Neg")
    both = op.Unpack(op.Neg(op.Pack([a.inputs[0], b.inputs[0]])), num=2)
    Rewriter(item).replace_all({a: both[0], b: both[1]})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("y = Neg(Exp(Neg(x)))", "wait for itself"),
        ("z = Placeholder(float32[2, 3]); a = Neg(x); b = Neg(z)", "when the others do not"),
        (
            "s = Switch(x, Placeholder(bool[()])); y = Merge([Neg(s[0]), Neg(s[1])])",
            "branch that may not be taken",
        ),
        ('y = AddV2(Neg(x, device="/cpu:0"), Neg(Exp(x)))', "different devices"),
        ("n = Neg(x); y = AddV2(n, Neg(Exp(x))); feed(x, n)", "fed"),
    ],
)
def test_roots_that_cannot_run_as_one_are_all_left_alone(text, reason):
    assert_declines(negate_together, X + text, reason)


def test_roots_with_different_inputs_merge_if_they_always_run_together():
    start = X + "z = Placeholder(float32[2, 3])\n"
    after = "both = Unpack(Neg(Pack([x, z])), num=2); y = Sub(both[0], both[1])"
    assert_rewrites(negate_together, start + "y = Sub(Neg(x), Neg(z))", start + after)


def test_a_decline_undoes_every_step_and_the_pass_goes_on():
    def hesitate(state, graph, item):
        (node,) = graph.find("Neg")
        with Rewriter(item).transaction(node) as edit:
            graph.add("Abs", [node.inputs[0]])
            edit.replace(node, op.Mul(node.inputs[0], -1))
            raise decline("second thoughts")
        assert not edit.is_committed

    assert_declines(hesitate, X + "y = Exp(Neg(x))", "second thoughts")


def test_a_root_that_loses_an_input_still_waits_for_its_check():
    def drop_second_term(state, graph, item):
        (node,) = graph.find("Maximum")
        with Rewriter(item).transaction(node):
            graph.redefine(node, "Identity", node.inputs[:1])

    check = X + 'check = CheckNumerics(x, message="bad")\n'
    assert_rewrites(
        drop_second_term, check + "y = Maximum(x, check)", check + "y = Identity(x, after=[check])"
    )


SIZES = "u = Placeholder(float32[None]); x = Placeholder(float32[2])\n"


def test_declining_one_node_keeps_the_guard_for_another():
    def fold_sizes(state, graph, item):
        rewriter = Rewriter(item)
        sizes = {node: node.inputs[0].shape.size for node in graph.find("Size")}
        for node, size in sizes.items():
            rewriter.decline(node, "unknown") if size is None else rewriter.replace(node, size)

    graph = parse_graph(SIZES + "y = AddV2(Size(u), Size(x))")
    result = tfgraft.optimize(graph.to_graph_def(), plugins=[plugin(fold_sizes)], passes=[])
    assert "x" in result.report.guarded_inputs


def test_shapes_read_in_a_declined_transaction_set_no_guard():
    def fold_sizes(state, graph, item):
        rewriter = Rewriter(item)
        for node in graph.find("Size"):
            with rewriter.transaction(node) as edit:
                if (size := node.inputs[0].shape.size) is None:
                    raise decline("unknown")
                edit.replace(node, size)

    after = "y = AddV2(Size(u), Const(2, after=[EnsureShape(x, shape=[2])]))"
    assert_rewrites(fold_sizes, SIZES + "y = AddV2(Size(u), Size(x))", SIZES + after)


def by_rewriter(accuracy):
    def optimize(state, graph, item):
        (node,) = graph.find("Square")
        Rewriter(item, accuracy).replace(node, op.Mul(*node.inputs, *node.inputs))

    return optimize


def by_hand(state, graph, item):
    (node,) = graph.find("Square")
    graph.redefine(node, "Mul", [*node.inputs, *node.inputs])


@pytest.mark.parametrize(
    ("init_graph", "options", "is_applied"),
    [
        (plugin(by_rewriter(None)), {}, True),
        (plugin(by_rewriter(None)), {"exact": True}, False),
        (plugin(by_rewriter(EXACT)), {"exact": True}, True),
        (plugin(by_rewriter(None), EXACT), {"exact": True}, True),
        (plugin(by_rewriter(ROUNDING)), {"exact": True}, False),
        (plugin(by_rewriter(FAST_MATH)), {}, False),
        (plugin(by_rewriter(FAST_MATH)), {"fast_math": True}, True),
        (plugin(by_rewriter(Lossy(0.01))), {}, True),
        (plugin(by_rewriter(Lossy(0.01))), {"exact": True}, False),
        (plugin(by_hand), {}, True),
        (plugin(by_hand), {"exact": True}, False),
        (plugin(by_hand, EXACT), {"exact": True}, True),
        (plugin(by_hand, FAST_MATH), {}, False),
    ],
)
def test_an_edit_runs_only_where_its_accuracy_is_allowed(init_graph, options, is_applied):
    result = optimized(X + "y = Square(x)", init_graph, **options)
    assert result.graph_def.node[-1].op == ("Mul" if is_applied else "Square")


def test_the_report_says_why_a_plugin_was_left_out():
    (note,) = optimized(X + "y = Square(x)", plugin(by_hand), exact=True).report.notes
    assert "states no accuracy" in note


def test_a_tolerance_must_be_a_relative_error():
    with pytest.raises(StatusError, match="between 0 and 1"):
        Lossy(5)


def test_a_new_product_is_named_after_the_old_one_and_stands_for_it():
    text = X + "dense = MatMul(x, random(float32[3, 2])); y = Mul(BiasAdd(dense, [1.0, 2.0]), 3.0)"
    result = tfgraft.optimize(parse_graph(text).to_graph_def(), verify=False)
    (explanation,) = result.explain("dense")
    assert [(place.node, place.op) for place in explanation.now] == [("dense_folded", "MatMul")]
