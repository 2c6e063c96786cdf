"""The measures of `Lossy`, and which edits a missed tolerance is blamed on."""

import re

import numpy as np
import pytest

import tfgraft
from tests.host.commands import graph_def
from tests.host.plugins.fakes import plugin_of
from tfgraft.testing import assert_rewrites
from tfgraft.verification import Measure
from tfgraft_api import Lossy, Rewriter, RuleSet, StatusError, op, rule
from tfgraft_api.accuracy import loss_of

X = "x = Placeholder(float32[None, 4])\n"
ROWS = np.float32([[0.1, 0.2, 0.3, 0.9], [0.9, 0.1, 0.2, 0.3]])


def distorting(factors, accuracy):
    return rule(op.Neg("x"), accuracy=accuracy)(lambda x: op.Mul(x, [-each for each in factors]))


@pytest.mark.parametrize(
    ("measure", "allowed", "refused"),
    [
        ("rms", [1, 1.2, 1, 1], [1.1] * 4),
        ("cosine", [2.0] * 4, [1, 1, 1, 0.1]),
        ("top1", [1, 1, 1, 2], [9, 1, 1, 1]),
    ],
)
def test_a_tolerance_holds_in_its_own_measure(measure, allowed, refused):
    def verification(factors):
        plugin = plugin_of(RuleSet(distorting(factors, Lossy(0.035, measure))))
        model, samples = graph_def(X + "y = Neg(x)"), {"x": -ROWS}
        return tfgraft.optimize(
            model, plugins=[plugin], passes=[], samples=samples
        ).report.verification

    found = verification(allowed)
    assert (found.status, found.measure) == ("verified", Measure[measure.upper()])
    assert found.loss <= 0.035 < found.outputs[0].relative_error
    with pytest.raises(StatusError, match=f"(?s)loses too much.* the {found.measure} was"):
        verification(refused)


def test_an_output_without_rows_is_still_held_to_something():
    plugin = plugin_of(RuleSet(distorting([2.0], Lossy(0.1, "top1"))))
    with pytest.raises(StatusError, match="relative RMS error of 1 "):
        tfgraft.optimize(graph_def("y = Neg(Placeholder(float32[None, 1]))"), plugins=[plugin])


def test_the_assertions_use_the_measure():
    texts = X + "y = Neg(x)", X + "y = Mul(x, [-2.0, -2.0, -2.0, -2.0])"
    inputs = {"x": ROWS}
    assert_rewrites(
        distorting([2.0] * 4, Lossy(0.01, "cosine")), *texts, inputs=inputs, gradients=False
    )
    with pytest.raises(AssertionError, match="relative RMS error of 1"):
        assert_rewrites(distorting([2.0] * 4, Lossy(0.01, "rms")), *texts, inputs=inputs)


def test_promises_combine_in_the_most_lenient_measure():
    assert loss_of([Lossy(0.1), Lossy(0.01, "rms"), None]) == Lossy(0.1, "rms")
    assert loss_of([Lossy(0.5), Lossy(0.001, "cosine")]) == Lossy(0.125, "cosine")
    with pytest.raises(StatusError, match="one of 'largest', 'rms', 'cosine', 'top1', not 'l2'"):
        Lossy(0.1, "l2")


@pytest.mark.parametrize("is_stated_by_the_plugin", [False, True])
def test_a_missed_tolerance_names_the_costliest_edits(is_stated_by_the_plugin):
    factors = {"a": 1.001, "b": 1.2, "c": 1.002, "d": 1.05}
    accuracy = Lossy(0.01, "rms")

    def optimize(state, graph, item):
        rewriter = Rewriter(item, None if is_stated_by_the_plugin else accuracy)
        for node in graph.find("Neg"):
            rewriter.replace(node, op.Mul(node.inputs[0], -factors[node.name]))

    def init_graph(params):
        plugin_of(optimize)(params)
        params.accuracy = accuracy if is_stated_by_the_plugin else None

    model = graph_def(X + "a = Neg(x); b = Neg(a); c = Neg(b); d = Neg(c)")
    with pytest.raises(StatusError, match="Of its 4 lossy edits") as error:
        tfgraft.optimize(model, plugins=[init_graph], passes=[], samples={"x": ROWS})
    ranking = re.findall(r"([\d.]+) at \W?(\w)", error.value.message)
    assert ranking == [("0.2", "b"), ("0.05", "d"), ("0.002", "c")]
