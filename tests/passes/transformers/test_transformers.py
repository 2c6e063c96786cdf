"""Tiny transformers, in the spellings of several libraries, through all the default passes."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

from tests.passes.gradients import assert_same_gradients
from tests.passes.random_graphs import optimized
from tfgraft.testing import parse_graph
from tfgraft.testing.running import Plan, Trial, disagreement, run_trials
from tfgraft_api import EXACT, ROUNDING, Interface

WIDTH, HEADS, SIZE = 6, 2, 3


class Parts:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def weights(self, *sizes):
        return self.rng.uniform(-0.7, 0.7, sizes).astype("f")

    def dense(self, x, units=WIDTH):
        y = tf.tensordot(x, self.weights(x.shape[-1], units), [[2], [0]])
        return tf.nn.bias_add(y, self.weights(units))

    def norm(self, x, moments=tf.nn.moments):
        mean, variance = moments(x, [2], keepdims=True)
        beta, gamma = self.weights(WIDTH), 1 + self.weights(WIDTH)
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-5)

    def feed_forward(self, x, approximate=False):
        return self.dense(tf.nn.gelu(self.dense(x, 2 * WIDTH), approximate))


def older_moments(x, axes, keepdims):
    """As TensorFlow 2.19 writes them."""
    mean = tf.reduce_mean(x, axes, keepdims)
    squares = tf.math.squared_difference(x, tf.stop_gradient(mean))
    return mean, tf.reduce_mean(squares, axes, keepdims)


def like_bert(parts, x, mask):
    batch = tf.shape(x)[0]
    q, k, v = (
        tf.transpose(tf.reshape(parts.dense(x), [batch, -1, HEADS, SIZE]), [0, 2, 1, 3])
        for _ in "qkv"
    )
    scores = tf.matmul(q, k, transpose_b=True) / SIZE**0.5 + (1 - mask[:, None, None, :]) * -1e4
    mixed = tf.transpose(tf.nn.softmax(scores + 1e-9) @ v, [0, 2, 1, 3])
    x = parts.norm(x + parts.dense(tf.reshape(mixed, [batch, -1, WIDTH])), older_moments)
    return parts.norm(x + parts.feed_forward(x))


def like_gpt(parts, x, mask):
    q, k, v = (
        tf.transpose(tf.reshape(t, [tf.shape(t)[0], tf.shape(t)[1], HEADS, SIZE]), [0, 2, 1, 3])
        for t in tf.split(parts.dense(parts.norm(x), 3 * WIDTH), 3, 2)
    )
    scores = tf.matmul(q, k, transpose_b=True) / SIZE**0.5
    is_past = tf.range(tf.shape(scores)[2])[:, None] >= tf.range(tf.shape(scores)[3])
    scores += tf.cast(is_past, tf.float32) * 1e4 - 1e4
    mixed = tf.transpose(tf.nn.softmax(scores) @ v, [0, 2, 1, 3])
    merged = tf.reshape(mixed, [tf.shape(mixed)[0], tf.shape(mixed)[1], WIDTH])
    same_shape = tf.reduce_all(tf.equal(tf.shape(merged), tf.shape(x)))
    with tf.control_dependencies([tf.raw_ops.Assert(condition=same_shape, data=[tf.shape(x)])]):
        x = x + parts.dense(merged)
    return x + parts.feed_forward(parts.norm(x), approximate=True)


def like_keras(parts, x, mask):
    q, k, v = (tf.einsum("abc,cde->abde", x, parts.weights(WIDTH, HEADS, SIZE)) for _ in "qkv")
    scores = tf.einsum("aecd,abcd->acbe", k, q) * SIZE**-0.5
    mixed = tf.einsum("acbe,aecd->abcd", tf.nn.softmax(scores), v)
    x = parts.norm(x + tf.einsum("abcd,cde->abe", mixed, parts.weights(HEADS, SIZE, WIDTH)))
    return parts.norm(x + parts.feed_forward(x))


LAYERS = [like_bert, like_gpt, like_keras]


def before_and_after(layer, count=2, length=None):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, length, WIDTH], "x")
        mask, parts = tf.compat.v1.placeholder(tf.float32, [None, length], "mask"), Parts()
        for _ in range(count):
            x = layer(parts, x, mask)
        tf.identity(x, "y")
    before = graph.as_graph_def()
    after, is_settled = optimized(before, Interface(feeds=("x", "mask"), fetches=("y",)), ROUNDING)
    assert is_settled
    return before, after


def trial(batch, length, masks=None):
    rng = np.random.default_rng(1)
    mask = rng.integers(0, 2, (batch if masks is None else masks, length)).astype("f")
    mask[:, :1] = 1
    feeds = {"x": rng.normal(size=(batch, length, WIDTH)).astype("f"), "mask": mask}
    return Trial(f"{batch} sequences of {length} with {len(mask)} masks", feeds)


def assert_agree(before, after, trials):
    plan = Plan(("y:0",), (), ())
    expected = run_trials(before, plan, trials)
    assert not isinstance(expected[0], str)
    actual = run_trials(after.to_graph_def(), plan, trials, grappler=True)
    for each, want, got in zip(trials, expected, actual, strict=True):
        assert disagreement(each, want, got, ROUNDING) is None


@pytest.mark.parametrize("layer", LAYERS)
def test_layers_are_short_and_give_the_same_results(layer):
    before, after = before_and_after(layer)
    sizes = [(2, 5), (1, 1), (0, 3), (2, 0), (0, 0), (3, 2, 1), (1, 1, 3), (1, 2, 3)]
    assert_agree(before, after, [trial(*each) for each in sizes])
    counts = Counter(node.op for node in after)
    assert not {"StopGradient", "SquaredDifference", "RealDiv", "Pow", "Assert"} & set(counts)
    assert counts["Range"] <= 1
    assert not any(node.inputs[0].inputs[0].op == "Reshape" for node in after.find("Transpose"))
    assert all(gate.inputs[0].op == "BiasAdd" for gate in after.find("Erfc"))


@pytest.mark.parametrize("layer", LAYERS)
def test_gradient_is_the_same(layer):
    before, after = before_and_after(lambda parts, x, _: layer(parts, x, tf.ones([1, 3])), count=1)
    assert_same_gradients(before, after.to_graph_def(), {"x:0": trial(2, 3).feeds["x"]})


@pytest.mark.parametrize("layer", LAYERS)
def test_long_attention_runs_in_parts(layer):
    before, after = before_and_after(layer, count=1, length=1025)
    assert after.count("Softmax") == HEADS * 4
    assert_agree(before, after, [trial(1, 1025), trial(0, 1025)])


def test_gelu_stays_accurate_in_the_negative_tail():
    graph = parse_graph("""
        x = Placeholder(float32[None])
        y = Mul(Mul(0.5, x), Erfc(Mul(x, -0.70710678)))
    """)
    after = optimized(graph.to_graph_def(), graph.interface, ROUNDING)[0].to_graph_def()
    trials = [Trial("the tail", {"x": np.linspace(-11, -3, 50, dtype="f")})]
    (want,), (got,) = (run_trials(g, Plan.of(graph), trials) for g in (graph.to_graph_def(), after))
    np.testing.assert_allclose(got["y:0"], want["y:0"], rtol=1e-4)


def test_onednn_does_not_change_the_epsilon_of_a_layer_norm_that_is_left_as_it_was():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, None, WIDTH], "x")
        tf.negative(Parts().norm(tf.tanh(tf.identity(x) * 0.01), older_moments), "y")
    before = graph.as_graph_def()
    after = optimized(before, Interface(feeds=("x",), fetches=("y",)), EXACT)[0]
    assert after.find("Rsqrt")[0].inputs[0].node.is_preserved
    assert_agree(before, after, [Trial("a small spread", {"x": trial(2, 3).feeds["x"]})])
