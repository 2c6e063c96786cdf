"""What XLA compiles is not folded with a CPU kernel that computes something else."""

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.running import run_graph
from tfgraft.testing import assert_declines, assert_rewrites
from tfgraft_passes import constant_folding

DIFFERENT = {
    "saturated": "Cast([1e20, nan], DstT=int32{})",
    "shifted": "LeftShift([1, 1], [1, 40]{})",
    "approximated": "Tanh([0.5, 1.5]{})",
}


def called(body, function_marks="", call_marks=""):
    return f"""
    @attrs({function_marks})
    def f():
        return {body}
    y = PartitionedCall([], f=f, {call_marks})
    """


@pytest.mark.parametrize("node", DIFFERENT.values(), ids=DIFFERENT)
@pytest.mark.parametrize("mark", ["_XlaMustCompile=True", "_XlaCompile=True"])
def test_kernel_that_may_differ_is_left_to_xla(node, mark):
    plain, marked = node.format(""), node.format(f", {mark}")
    for text in (called(plain, mark), called(plain, "", mark), f"y = {marked}"):
        assert_declines(constant_folding.optimize, text, "XLA compiles it")


def test_seeded_op_that_is_marked_by_itself_is_left_to_xla():
    text = "y = StatelessRandomNormal([2], [1, 2], dtype=float32, _XlaCompile=True)"
    assert_declines(constant_folding.optimize, text, "XLA compiles it")


def test_plain_arithmetic_still_folds():
    bodies = ("Mul(Cast(Reshape([1, 2], [2, 1]), DstT=float32), 0.5)", "[[0.5], [1.0]]")
    assert_rewrites(constant_folding.optimize, *(called(b, "_XlaMustCompile=True") for b in bodies))


def test_compiled_function_draws_the_same_numbers():
    noisy = tf.function(lambda x: x + tf.random.stateless_normal([3], [1, 2]), jit_compile=True)
    with tf.Graph().as_default() as graph:
        tf.identity(noisy(tf.compat.v1.placeholder(tf.float32, [3], "x")), "y")
    before = graph.as_graph_def()
    after = tfgraft.optimize(before, verify=False).graph_def
    want, got = (run_graph(each, {"x:0": np.zeros(3)}, ["y:0"]) for each in (before, after))
    np.testing.assert_array_equal(got, want)


def test_a_constant_loop_beside_a_seeded_op_keeps_the_numbers():
    """The loop keeps TensorFlow from folding the random op on the CPU, until it loses its list."""

    @tf.function(jit_compile=True, autograph=False)
    def noisy():
        def step(i, y, steps):
            return i + 1, y * 2, steps.write(i, y)

        start = (0, tf.ones(3), tf.TensorArray(tf.float32, 2, element_shape=[3]))
        _, y, _ = tf.while_loop(lambda i, *_: i < 2, step, start)
        return y + tf.raw_ops.StatelessRandomNormal(shape=[3], seed=[1, 0])

    with tf.Graph().as_default() as graph:
        tf.identity(noisy(), "y")
    before = graph.as_graph_def()
    after = tfgraft.optimize(before, outputs=["y"], verify=False).graph_def
    want, got = (run_graph(each, {}, ["y:0"]) for each in (before, after))
    np.testing.assert_array_equal(got, want)
    assert len(after.library.function) == len(before.library.function)
    assert "TensorListReserve" in {n.op for f in after.library.function for n in f.node_def}


def test_a_seed_that_xla_reads_stays_a_variable(tmp_path):
    root = tf.Module()
    root.seed, root.scale = tf.Variable([1, 2]), tf.Variable(2.0)
    noise = tf.function(
        lambda: tf.raw_ops.StatelessRandomNormal(shape=[3], seed=root.seed), jit_compile=True
    )
    root.serve = tf.function(lambda x: x * root.scale + noise(), [tf.TensorSpec([3])])
    tf.saved_model.save(root, tmp_path / "in", signatures=root.serve)
    result = tfgraft.optimize(tmp_path / "in", verify=False)
    result.save(tmp_path / "out")
    assert len(result.report.frozen_variables) == 1
    loaded, x = tf.saved_model.load(tmp_path / "out"), tf.ones(3)
    np.testing.assert_array_equal(loaded.serve(x), root.serve(x))
