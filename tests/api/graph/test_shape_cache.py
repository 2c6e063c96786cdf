"""When TensorFlow's inference runs, and how its answers join those of the axis maps."""

import pytest

from tests.api.analysis.test_axes import TOKENS, guards, opened
from tfgraft.runtime import inference
from tfgraft_api import EXACT, Decline, Rewriter, op

CONVOLVED = """
x = Placeholder(float32[None, 8, 8, 3]); y = Neg(x); z = Abs(y)
conv = Conv2D(y, random(float32[3, 3, 3, 5]), strides=[1, 1, 1, 1], padding="VALID")
"""


def test_tensorflow_is_not_asked_what_the_maps_settle(monkeypatch):
    monkeypatch.setattr(inference, "infer_statically", lambda *_, **__: pytest.fail("it was"))
    graph, _ = opened(TOKENS)
    assert all(value.shape is not None for node in graph for value in node.outputs)


def test_a_late_answer_is_in_the_sizes_that_are_already_known():
    graph, _ = opened(CONVOLVED)
    batch = graph["y"].output.shape[0]
    assert graph["conv"].output.shape == [batch, 6, 6, 5]


def test_an_input_is_guarded_even_if_tensorflow_then_fails(monkeypatch):
    monkeypatch.setattr(inference, "shapes_given", lambda *_: {})
    graph, item = opened(CONVOLVED)
    y = graph["y"].output
    assert y.shape[1] == 8 != graph["conv"].output.shape[1]
    assert Rewriter(item, EXACT).replace(graph["z"], op.Abs(graph["x"].output))
    assert guards(graph) == {"x": [None, 8, 8, 3]}


def test_an_answer_goes_with_the_edits_that_it_rested_on():
    graph, item = opened(CONVOLVED)
    y, conv = graph["y"].output, graph["conv"]
    assert y.shape[1] == 8
    with Rewriter(item, EXACT).transaction():
        graph.update_attrs(conv, padding="SAME")
        assert conv.output.shape[1] == 8
        raise Decline("only trying")
    assert conv.output.shape[1] == 6
