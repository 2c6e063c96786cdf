"""Agreeing on an output that never varied shows nothing."""

import numpy as np
import pytest
import tensorflow as tf

from tests.host.plugins.fakes import traced
from tests.host.verification.models import check, graph, reasons, save_v2, v1, weights
from tfgraft.verification import Status, reference

X = "x = Placeholder(float32[None, 4]); "
NEVER = "Greater(Tanh(x), 2.0)"


def detector(threshold):
    x = v1.placeholder(tf.float32, [None, 4], name="x")
    scores = tf.sigmoid(tf.tanh(x) @ weights(4, 4))[..., None]
    boxes = tf.broadcast_to(np.abs(weights(4, 1, 4)), [tf.shape(x)[0], 4, 1, 4])
    found = tf.image.combined_non_max_suppression(boxes, scores, 3, 3, score_threshold=threshold)
    for name, tensor in zip(("boxes", "scores", "classes", "count"), found, strict=True):
        tf.identity(tensor, name)


@pytest.mark.parametrize(
    "text",
    [
        X + f"y = {NEVER}",
        X + f"y = SelectV2({NEVER}, x, [-1.0, 0.0, 1.0, nan])",
        X + f"found = SelectV2({NEVER}, x, -1.0); row = Cumsum(OnesLike(x), 0, exclusive=True); "
        "y = ConcatV2([row, found], 1)",
        X + f"y = Size(Where({NEVER}))",
        X + f'y = SelectV2({NEVER}, "cat", "unknown")',
        X + "y = Softmax(AddV2(Tanh(x), [40.0, 0.0, 0.0, 0.0]))",
        X + f"y = {NEVER}; size = Shape(x); version = Neg(3); fetch(y, size, version)",
        "x = Placeholder(float32[None, None]); y = Relu(Neg(Abs(x)))",
    ],
)
def test_padding_and_saturation_are_not_verified(text):
    verification = check(text)
    assert verification.status == Status.NOT_VERIFIED
    assert reasons(verification) == {"y:0": "it was the same for every input that was tried"}
    assert "--samples" in verification.advice


def test_a_detector_must_find_something():
    assert check(traced(lambda: detector(1.5))).status == Status.NOT_VERIFIED
    assert set(reasons(check(traced(lambda: detector(0.7))))) == {"classes:0"}


def test_an_output_that_never_varied_can_still_differ():
    verification = check(X + f"y = {NEVER}", X + f"y = LogicalNot({NEVER})")
    assert verification.status == Status.MISMATCH
    assert [output.matches for output in verification.outputs] == [False]


def test_scores_that_vary_verify_a_classifier_whose_class_does_not():
    text = X + "p = Softmax(AddV2(Tanh(x), [3.0, 0.0, 0.0, 0.0])); y = ArgMax(p, 1); fetch(p, y)"
    verification = check(text, outputs=["p", "y"])
    assert verification.status == Status.VERIFIED
    assert [output.name for output in verification.outputs] == ["p:0"]
    assert set(reasons(verification)) == {"y:0"}


def test_what_the_values_of_no_input_reach_needs_no_variety(tmp_path):
    def outputs(x):
        return {"y": x * 2, "version": tf.constant(3), "labels": tf.fill(tf.shape(x), "cat")}

    module = tf.Module()
    module.serve = tf.function(outputs, [tf.TensorSpec([None, 2])], autograph=False)
    tf.saved_model.save(module, str(tmp_path), module.serve)
    verification = check(tmp_path)
    assert (len(verification.outputs), verification.unchecked) == (6, ())
    assert check("y = Neg([0.0, 0.0])").status == Status.VERIFIED


def test_an_input_reaches_the_constants_that_it_chooses_between(tmp_path):
    def choice(x):
        is_found = tf.reduce_max(tf.tanh(x)) > 2
        return tf.cond(is_found, lambda: tf.constant(1.0), lambda: tf.constant(2.0))

    assert check(save_v2(tmp_path, choice)).status == Status.NOT_VERIFIED
    by_switch = X + f"s = Switch(True, Any({NEVER}, [0, 1])); a = Identity(s); b = Identity(s[1]); "
    graph_def = graph(by_switch + "one = Const(1.0); two = Const(2.0); y = Merge([one, two])")
    nodes = {node.name: node for node in graph_def.node}
    nodes["one"].input.append("^a")
    nodes["two"].input.append("^b")
    assert check(graph_def, outputs=["y"]).status == Status.NOT_VERIFIED


@pytest.mark.parametrize(
    "text",
    [
        X + "y = Mul(Relu(Sub(Abs(Neg(x)), 1000.0)), {})",
        """
        x = Placeholder(float32[1, 64, 64, 1])
        p = AvgPool(Sin(x), ksize=[1, 16, 16, 1], strides=[1, 16, 16, 1], padding="VALID")
        y = Mul(Relu(Sub(Abs(p), 0.8)), {})""",
    ],
    ids=["large values", "patches"],
)
def test_harder_inputs_are_tried_before_giving_up(text):
    assert check(text.format(1.0)).status == Status.VERIFIED
    assert check(text.format(1.0), text.format(1.01)).status == Status.MISMATCH


def test_a_further_trace_of_a_large_model_does_not_pass_on_one_call(tmp_path, monkeypatch):
    def saturated(x):
        return tf.nn.softmax(tf.tanh(x) + np.float32([40, 0]))

    monkeypatch.setattr(reference, "LARGE_MODEL_BYTES", 0)
    assert check(save_v2(tmp_path, saturated, serve=saturated)).status == Status.NOT_VERIFIED
