"""Versioned edits: a run-time test, a fast form and the original."""

import numpy as np
import pytest

from tfgraft.plugins.pipeline import run_plugin
from tfgraft.plugins.registry import Plugin
from tfgraft.testing import assert_declines, assert_rewrites, parse_graph
from tfgraft_api import (
    EXACT,
    ROUNDING,
    Optimizer,
    OptimizerRegistrationParams,
    Rewriter,
    Settings,
    StatusError,
    op,
)

INPUTS = "x = Placeholder(float32[None, 8]); w = Const(weights); "
LAYER = "m = MatMul(Relu(x), w); "
WEIGHTS = {"weights": np.linspace(-1, 1, 8 * 4096, dtype=np.float32).reshape(8, -1)}


def shortcut(fast=op.MatMul, accuracy=ROUNDING):
    """Skips the `Relu` ahead of each product, where no input is negative."""

    def optimize(state, graph, item):
        rewriter = Rewriter(item, accuracy)
        for node in graph.find("MatMul"):
            rectified, weights = node.inputs
            if rectified.op == "Relu":
                x = rectified.inputs[0]
                test = op.All(op.Greater(x, 0), [0, 1])
                with rewriter.transaction(node) as edit:
                    edit.replace(node, edit.versioned(test, [fast(x, weights)], [node.output]))

    return optimize


def applied(graph, optimize, **settings):
    params = OptimizerRegistrationParams(optimizer=Optimizer(optimize_func=optimize))
    graph.library.journal.records_declines = True
    return run_plugin(Plugin("shortcut", "", params), graph, Settings(**settings))


VERSIONED = f"""
def fast(b: float32, a: float32): return MatMul(a, b)
def original(b: float32, a: float32): return MatMul(Relu(a), b)
{INPUTS}g = EnsureShape(x, shape=[None, 8])
m = StatelessIf(All(Greater(g, 0.0), [0, 1]), w, g, then_branch=fast, else_branch=original,
    output_shapes=[[None, 4096]], _lower_using_switch_merge=True)
"""


@pytest.mark.parametrize("sign", [1, -1], ids=["fast", "original"])
def test_what_only_the_original_needs_moves_and_the_weights_are_shared(sign):
    inputs = {"x": sign * np.ones((2, 8), np.float32)}
    after = VERSIONED + "y = Neg(m)"
    before = f"{INPUTS}{LAYER}y = Neg(m)"
    assert_rewrites(shortcut(), before, after, constants=WEIGHTS, inputs=inputs)


def test_what_others_need_stays_outside():
    before = INPUTS + "r = Relu(x); m = MatMul(r, w); z = Neg(r); y = Neg(m)"
    graph = parse_graph(before, WEIGHTS)
    assert applied(graph, shortcut())
    assert [body.count("Relu") for body in graph.library.graphs] == [1, 0, 0]
    assert graph["r"].output in graph["m"].inputs


def test_the_choice_waits_for_what_the_moved_nodes_did():
    before = "check = Assert(Less(Size(x), 9), [x]); y = MatMul(Relu(x, after=[check]), w)"
    graph = parse_graph(INPUTS + before, WEIGHTS)
    assert applied(graph, shortcut())
    (test,) = graph.find("Greater")
    assert graph["check"] in test.control_inputs


def test_a_second_run_nests_nothing():
    graph = parse_graph(INPUTS + LAYER, WEIGHTS)
    assert applied(graph, shortcut())
    saved = type(graph).from_graph_def(graph.to_graph_def())
    assert not applied(saved, shortcut())
    assert "behind a run-time test" in saved.library.journal.events[-1].detail


@pytest.mark.parametrize(
    ("optimize", "layer", "options", "reason"),
    [
        (shortcut(), LAYER, {"portable": True}, "--portable"),
        (shortcut(accuracy=EXACT), LAYER, {}, "--exact"),
        (shortcut(), "m = MatMul(Relu(x), w, _XlaCompile=True)", {}, "XLA"),
        (shortcut(), "m = MatMul(Relu(x, _gradient_op_type='Own'), w)", {}, "custom gradient"),
        (shortcut(lambda x, w: op.MatMul(x, w.array * 1)), LAYER, {}, "bytes of constants"),
        (shortcut(lambda x, w: w.consumers[0].output), LAYER, {}, "read by the test or the fast"),
        (shortcut(lambda x, w: op.RandomShuffle(op.MatMul(x, w))), LAYER, {}, "has state"),
    ],
)
def test_declined(optimize, layer, options, reason):
    assert_declines(optimize, INPUTS + layer, reason, constants=WEIGHTS, **options)


def test_only_for_a_cpu_and_not_in_a_compiled_function():
    assert not applied(parse_graph(INPUTS + LAYER, WEIGHTS), shortcut(), device="GPU")
    text = f"def f(x: float32, w: float32): return MatMul(Relu(x), w)\n{INPUTS}"
    for is_compiled in (True, False):
        call = f"y = PartitionedCall(x, w, f=f, _XlaMustCompile={is_compiled})"
        assert applied(parse_graph(text + call, WEIGHTS), shortcut()) != is_compiled


def test_forms_of_different_types_are_the_plugins_error():
    wrong = shortcut(lambda x, w: op.Shape(x))
    with pytest.raises(StatusError, match="of the original's types"):
        applied(parse_graph(INPUTS + LAYER, WEIGHTS), wrong)
