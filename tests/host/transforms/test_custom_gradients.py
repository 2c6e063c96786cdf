"""A custom gradient is kept, or raises. It never gives way to the default one."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.function import Defun
from tensorflow.python.framework.ops import _gradient_registry

import tfgraft
from tests.host.model.builders import (
    X,
    count,
    module,
    run_frozen,
    save_module,
    save_v1,
    v1,
    v1_graph,
    weights,
)
from tfgraft.model.reading import read_model

DEFAULT = "serving_default"


def optimized(original, name="out", **options):
    result = tfgraft.optimize(original, verify=False, **options)
    assert not result.report.left_out
    result.save(original.parent / name)
    return original.parent / name


def gradient(function, x=X):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)["y"]
    return tape.gradient(y, x).numpy()


def assert_same_gradients(original, out, x=X):
    before, after = (tf.saved_model.load(str(path)) for path in (original, out))
    expected = gradient(before.serve, x)
    for function in (after.serve, after.signatures[DEFAULT]):
        np.testing.assert_allclose(gradient(function, x), expected, rtol=1e-4, atol=1e-6)


@tf.custom_gradient
def reverse(x):
    return tf.identity(x), lambda upstream: -upstream


@tf.custom_gradient
def surrogate(x):
    inner = tf.exp(x * 1.0)
    return inner + 1.0, lambda upstream: upstream * tf.tanh(inner) * x


@tf.custom_gradient
def guided_swish(x):
    def backward(upstream):
        gate = tf.sigmoid(x)
        return tf.nn.relu(upstream) * gate * (1.0 + x * (1.0 - gate))

    return x * tf.sigmoid(x), backward


def scaled_by(x, w):
    return tf.custom_gradient(lambda y: (y + 1.0, lambda upstream: upstream * w))(x)


def overridden(x, w):
    with v1.get_default_graph().gradient_override_map({"Neg": "Identity", "Identity": "Neg"}):
        inner = tf.identity(-(x * w)) + -x
    return -inner * 3.0


def twice(x, w):
    shared = tf.function(lambda y, factor: surrogate(y * factor))
    return shared(x, w) + shared(-x, w)


def repeated(step, x):
    return tf.while_loop(lambda i, _: i < tf.size(x) - 1, lambda i, y: (i + 1, step(y)), (0, x))[1]


def around_a_loop(x, w):
    outer = tf.exp(x * w)
    return repeated(lambda y: scaled_by(y, outer), x)


def by_its_own_result(x, w):
    later = tf.exp(tf.custom_gradient(lambda y: (y + 1.0, lambda up: up * later))(x * w))
    return later


MODELS = {
    "loop": lambda x, w: repeated(lambda y: reverse(y * w) * 3.0, x),
    "call in a loop": lambda x, w: repeated(tf.function(lambda y: surrogate(y * w)), x),
    "captures around a loop": around_a_loop,
    "captures its own result": by_its_own_result,
    "no captures": lambda x, w: reverse(x * w) * 3.0,
    "captures": lambda x, w: surrogate(x * w) * 3.0,
    "captures a variable": scaled_by,
    "looks like swish": lambda x, w: -guided_swish(x * w) * x,
    "overridden": overridden,
    "nested": lambda x, w: tf.function(lambda y: surrogate(y * w))(x + 1.0),
    "called twice": twice,
    "branch": lambda x, w: tf.cond(x[0] > 0, lambda: reverse(x) * w, lambda: x),
    "on a constant": lambda x, w: x * surrogate(w * 1.0),
}


@pytest.mark.parametrize("keep_variables", [False, True])
@pytest.mark.parametrize("kind", MODELS)
def test_a_saved_model_keeps_its_custom_gradients(tmp_path, kind, keep_variables):
    root = module(w=tf.Variable(0.5))
    original = save_module(tmp_path / "in", root, lambda x: MODELS[kind](x, root.w))
    assert_same_gradients(original, optimized(original, keep_variables=keep_variables))


def test_a_gradient_follows_its_node_into_copies_and_a_second_run(tmp_path):
    root = module(a=tf.Variable(weights(256, 256)), b=tf.Variable(weights(256, 256, seed=1)))
    layer = tf.function(lambda y, w: surrogate(y @ w))
    serve = lambda x: layer(x, root.a) * layer(x, root.b)  # noqa: E731
    original = save_module(tmp_path / "in", root, serve, tf.TensorSpec([None, 256], name="x"))
    once = optimized(original, set_shape={"x": [2, 256]})
    for out in (once, optimized(once, "twice")):
        assert_same_gradients(original, out, weights(2, 256))


def test_swish_gets_the_default_gradient_which_is_the_same(tmp_path):
    root = module(w=tf.Variable(0.5))
    original = save_module(tmp_path / "in", root, lambda x: tf.nn.silu(x * root.w, beta=1.5))
    out = optimized(original)
    assert (count(out, "IdentityN"), count(out, "Sigmoid")) == (0, 1)
    assert_same_gradients(original, out)


def test_in_a_frozen_graph_a_custom_gradient_raises(tmp_path):
    original = save_module(tmp_path / "in", tf.Module(), lambda x: reverse(x) * 3.0)
    signature = read_model(original).meta_graphs[0].signature_def[DEFAULT]
    x, y = signature.inputs["x"].name, signature.outputs["y"].name
    out = optimized(original, "out.pb")
    np.testing.assert_array_equal(run_frozen(out, y, {x: X}), X * 3)
    with tf.Graph().as_default():
        graph_def = read_model(out).meta_graphs[0].graph_def
        ends = tf.import_graph_def(graph_def, return_elements=[y, x])
        with pytest.raises(LookupError):
            tf.gradients(*ends)


def test_after_a_cut_a_custom_gradient_raises_and_the_report_says_so(tmp_path):
    original = save_module(tmp_path / "in", tf.Module(), lambda x: reverse(tf.exp(x)) * 3.0)
    result = tfgraft.optimize(original, verify=False, inputs=["Exp"], cut=True)
    result.save(tmp_path / "out")
    assert any("Custom gradients were dropped" in note for note in result.report.notes)
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    with pytest.raises(LookupError):
        gradient(loaded.signatures[DEFAULT])


@pytest.mark.parametrize("overridden_op", ["Conv2D", "Mul", "BiasAdd", "Transpose", "Identity"])
def test_no_rewrite_absorbs_an_op_whose_gradient_is_overridden(overridden_op):
    def slope(graph_def):
        with v1_graph() as session:
            y, x = tf.import_graph_def(graph_def, return_elements=["y:0", "x:0"])
            return session.run(tf.gradients(y, x)[0], {x: weights(1, 4, 4, 2)})

    with tf.Graph().as_default() as graph:
        with graph.gradient_override_map({overridden_op: "SevenTimesTheDefault"}):
            x = v1.placeholder(tf.float32, [1, 4, 4, 2], name="x")
            y = tf.identity(tf.nn.conv2d(x, weights(1, 1, 2, 3), 1, "SAME"))
            y = tf.nn.bias_add(y * weights(3), weights(3)) + weights(3)
            y = tf.transpose(tf.transpose(y, [0, 3, 1, 2]), [0, 2, 3, 1])
        tf.tanh(y, name="y")
    result = tfgraft.optimize(graph.as_graph_def(), verify=False)
    assert result.report.after.nodes < result.report.before.nodes
    np.testing.assert_allclose(slope(result.graph_def), slope(graph.as_graph_def()), rtol=1e-4)


@tf.RegisterGradient("SevenTimesTheDefault")
def seven_times_the_default(operation, upstream):
    return _gradient_registry.lookup(operation.type)(operation, upstream * 7.0)


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_a_function_of_a_v1_graph_keeps_the_gradient_that_it_names(tmp_path, is_partitioned):
    with v1_graph() as session:
        backward = Defun(*[tf.float32] * 3, func_name="Backward")(lambda y, w, up: (up * 7.0, w))
        forward = Defun(*[tf.float32] * 2, grad_func=backward, func_name="Forward")(
            lambda y, w: y + w
        )
        x = v1.placeholder(tf.float32, [3], name="x")
        w = v1.get_variable("w", initializer=2.0, use_resource=False)
        y = forward(x * 2.0, w)
        if is_partitioned:
            [y] = tf.raw_ops.PartitionedCall(args=[x * 2.0, w._ref()], Tout=[tf.float32], f=forward)
        original = save_v1(session, tmp_path / "in", {"x": x}, {"y": tf.identity(y, name="y")})
    for path in (original, optimized(original)):
        with v1_graph() as session:
            v1.saved_model.load(session, ["serve"], str(path))
            y, x = map(session.graph.get_tensor_by_name, ("y:0", "x:0"))
            assert session.run(tf.gradients(y, x)[0], {x: X}).tolist() == [14, 14, 14]
