"""Which variables of a TF2 SavedModel become constants, and that the answers stay."""

import numpy as np
import pytest
import tensorflow as tf

from tests.host.model.builders import (
    VECTOR,
    X,
    assert_same_answers,
    call_v1,
    call_v2,
    checkpoint_keys,
    convert,
    module,
    run_frozen,
    save_module,
    weights,
)
from tfgraft.model.reading import read_model


def variables(**values):
    return module(**{name: tf.Variable(value, name=name) for name, value in values.items()})


def loop(step, x, times=3):
    return tf.while_loop(lambda i, _: i < times, lambda i, y: (i + 1, step(y)), (0, x))[1]


@pytest.mark.parametrize(
    "serve",
    [
        lambda m, x: tf.function(lambda y: y * m.a)(x) + m.b,
        lambda m, x: tf.cond(x[0] > 0, lambda: x * m.a, lambda: x + m.b),
        lambda m, x: tf.switch_case(tf.size(x) - 2, [lambda: x * m.a, lambda: x + m.b]),
        lambda m, x: loop(lambda y: loop(lambda z: z * m.a, y) + m.b, x),
        lambda m, x: tf.while_loop(lambda y: y[0] < m.b[2], lambda y: (tf.abs(y) * m.a,), (x,))[0],
        lambda m, x: tf.gather(m.b, [2, 0, 1]) * m.b.gather_nd([[1]]) * x * m.a,
        lambda m, x: x[: tf.raw_ops.VariableShape(input=m.b.handle)[0] - 1] * m.a,
        lambda m, x: tf.where(m.a.is_initialized(), x, m.b),
    ],
    ids=["call", "if", "case", "nested loops", "loop test", "gathers", "shape", "initialized"],
)
def test_reads_become_constants_wherever_they_are(tmp_path, serve):
    root = variables(a=2.0, b=[1.0, 5.0, 9.0])
    original = save_module(tmp_path / "in", root, lambda x: serve(root, x))
    model = convert(original, tmp_path / "out")
    assert model.frozen_variables == ["a", "b"]
    graphs = model.meta_graphs[0].graph.library.graphs
    assert not [
        v for g in graphs for node in g.nodes for v in node.outputs if v.dtype is tf.resource
    ]
    assert checkpoint_keys(tmp_path / "out") == []
    assert_same_answers(original, tmp_path / "out", x=X)


def test_a_function_given_different_variables_is_copied_for_each(tmp_path):
    root = variables(a=2.0, b=3.0, state=0.0)
    scale = tf.function(lambda x, v: x * v)

    def serve(x):
        root.state.assign_add(1.0)
        return scale(x, root.a) + scale(x, root.b) * scale(x, root.state) + scale(-x, root.a)

    original = save_module(tmp_path / "in", root, serve)
    assert convert(original, tmp_path / "out").frozen_variables == ["a", "b"]
    assert_same_answers(original, tmp_path / "out", times=2, x=X)


def test_a_variable_written_in_a_loop_stays_beside_one_that_is_frozen(tmp_path):
    root = variables(a=2.0, state=0.0)
    step = lambda y: y * root.a + root.state.assign_add(1.0)  # noqa: E731
    original = save_module(tmp_path / "in", root, lambda x: loop(step, x))
    assert convert(original, tmp_path / "out").frozen_variables == ["a"]
    assert_same_answers(original, tmp_path / "out", times=2, x=X)


def test_a_variable_that_only_a_saved_function_writes_stays(tmp_path):
    root = variables(gain=2.0, bias=1.0)
    root.set_gain = tf.function(root.gain.assign, input_signature=[tf.TensorSpec([])])
    original = save_module(tmp_path / "in", root, lambda x: x * root.gain + root.bias)
    assert convert(original, tmp_path / "out").frozen_variables == ["bias"]
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    loaded.set_gain(10.0)
    np.testing.assert_array_equal(loaded.signatures["serving_default"](x=X)["y"], X * 10 + 1)

    narrowed = convert(original, tmp_path / "narrow", signatures=["serving_default"])
    assert narrowed.frozen_variables == ["bias", "gain"]
    assert sorted(narrowed.dropped_functions) == ["serve", "set_gain"]
    assert_same_answers(original, tmp_path / "narrow", x=X)


def test_a_variable_whose_handle_a_function_returns_stays(tmp_path):
    root = variables(a=2.0)
    handle = tf.function(lambda: tf.identity(root.a.handle))

    def serve(x):
        tf.raw_ops.AssignAddVariableOp(resource=handle(), value=1.0)
        return x * root.a

    assert (
        convert(save_module(tmp_path / "in", root, serve), tmp_path / "out").frozen_variables == []
    )


def test_captured_constants_are_built_in(tmp_path):
    scale = tf.constant(weights(300))
    original = save_module(tmp_path / "in", tf.Module(), lambda x: x * scale[:3])
    convert(original, tmp_path / "out")
    meta_graph = read_model(tmp_path / "out").meta_graphs[0]
    assert not any(f.bound_inputs for f in meta_graph.object_graph_def.concrete_functions.values())
    constants = [node.name for node in meta_graph.graph_def.node if node.op == "Const"]
    assert all(name.startswith("saver/") for name in constants)
    assert_same_answers(original, tmp_path / "out", x=X)


MULTIPLES = np.arange(1000, dtype=np.float32) * 41


@pytest.mark.parametrize(
    "serve",
    [
        lambda m, x: tf.floor(x / m.v),
        lambda m, x: tf.cast(tf.function(tf.divide)(x, m.v * 1.0), tf.int32),
        lambda m, x: tf.function(tf.floor)(tf.function(lambda y: y / m.v)(x)),
        lambda m, x: tf.floor(loop(lambda y: y / m.v, x, times=1)),
        lambda m, x: x * m.v * 0.1 > x * 4.1,
        lambda m, x: tf.round(x * 0.1 + 1e7 + m.v),
        lambda m, x: tf.floor(tf.matmul(x[:, None], [[1.0]])[:, 0] / m.v),
    ],
    ids=["floor", "cast", "calls", "loop", "factors", "terms", "after a product"],
)
def test_a_variable_stays_where_the_runtime_would_round_a_constant_differently(tmp_path, serve):
    root = variables(v=41.0)
    original = save_module(tmp_path / "in", root, lambda x: serve(root, x))
    model = convert(original, tmp_path / "out")
    assert model.frozen_variables == []
    assert '"v" stays a variable' in model.notes[0]
    expected = call_v2(original, x=MULTIPLES)["y"]
    np.testing.assert_array_equal(call_v2(tmp_path / "out", x=MULTIPLES)["y"], expected)


@pytest.mark.parametrize(
    ("value", "serve", "x"),
    [
        (1e-10, lambda v, x: tf.math.log((1 - x) + v), 1.0),
        (1e-10, lambda v, x: 1 / ((1 - tf.sigmoid(tf.matmul([x], [[1.0]]))) + v), 50.0),
        (1.0, lambda v, x: tf.math.log(x + v), 1e-10),
        (30.0, lambda v, x: (x - 1.7e9) + v, 1.7e9),
        (1.7e9, lambda v, x: (x - v) + v / 1e8, 1.7e9),
        (1.0, lambda v, x: tf.truncatediv(x, v), 2.5),
        (0.0, lambda v, x: 1 / (x + v), -0.0),
        (0.5, lambda v, x: x**v, -np.inf),
        (1e30, lambda v, x: (x * v) * v, 0.0),
    ],
    ids=[
        "logarithm",
        "divisor",
        "log1p",
        "large constant",
        "large variable",
        "whole quotient",
        "sign of zero",
        "exponent",
        "overflow",
    ],
)
def test_a_variable_stays_where_the_runtime_would_lose_a_constant(tmp_path, value, serve, x):
    root, x = variables(v=value), np.float32([x])
    original = save_module(tmp_path / "in", root, lambda x: serve(root.v, x))
    assert convert(original, tmp_path / "out").frozen_variables == []
    np.testing.assert_array_equal(call_v2(tmp_path / "out", x=x)["y"], call_v2(original, x=x)["y"])


def test_ordinary_shifts_freeze_ahead_of_a_layer_norm(tmp_path):
    root = variables(bias=weights(3), mean=weights(3), variance=[1e6] * 3)

    def serve(x):
        x = ((x + root.bias) - root.mean) * tf.math.rsqrt(root.variance + 1e-3)
        return x * tf.math.rsqrt(tf.reduce_mean(x * x) + 1e-6)

    model = convert(save_module(tmp_path / "in", root, serve), tmp_path / "out")
    assert model.frozen_variables == ["bias", "mean", "variance"]


def test_a_frozen_graph_hides_such_a_constant_from_the_runtime(tmp_path):
    root = variables(v=41.0)
    original = save_module(tmp_path / "in", root, lambda x: tf.floor(x / root.v))
    signature = convert(original, tmp_path / "out.pb").meta_graphs[0].signatures["serving_default"]
    feeds = {signature.inputs["x"].name: MULTIPLES}
    actual = run_frozen(tmp_path / "out.pb", signature.outputs["y"].name, feeds)
    np.testing.assert_array_equal(actual, np.arange(1000))


def test_ordinary_weights_freeze_ahead_of_an_argmax(tmp_path):
    root = variables(std=2.0, w=weights(3, 4), b=weights(4), mean=weights(4), variance=[2.0] * 4)

    def serve(x):
        logits = tf.matmul(x[None] / root.std, root.w) + root.b
        return tf.argmax((logits - root.mean) / tf.sqrt(root.variance + 1e-3), axis=1)

    model = convert(save_module(tmp_path / "in", root, serve), tmp_path / "out")
    assert model.frozen_variables == ["b", "mean", "std", "variance", "w"]


def test_keep_variables_leaves_a_model_that_trains(tmp_path):
    root = variables(a=2.0)
    original = save_module(tmp_path / "in", root, lambda x: x * root.a)
    assert convert(original, tmp_path / "out", keep_variables=True).frozen_variables == []
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(loaded.serve(X)["y"])
    assert tape.gradient(total, loaded.a) == X.sum()
    assert_same_answers(original, tmp_path / "out", x=X)


def test_tables_keep_their_contents_and_assets(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    root = variables(a=2.0)
    lines = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    root.words = tf.lookup.StaticHashTable(lines, -1)
    root.scores = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
    root.scores.insert(np.array([1]), [7.0])
    serve = lambda x: root.scores.lookup(root.words.lookup(x)) * root.a  # noqa: E731
    original = save_module(tmp_path / "in", root, serve, tf.TensorSpec([None], tf.string, "x"))
    (tmp_path / "words.txt").unlink()
    assert convert(original, tmp_path / "out").frozen_variables == ["a"]
    for call in (call_v1, call_v2):
        assert call(tmp_path / "out", x=["b", "z"])["y"].tolist() == [14, 0]


def test_state_saved_in_a_way_of_its_own_leaves_all_variables_as_they_are(tmp_path):
    class Custom(tf.Module):
        def _serialize_to_tensors(self):
            return {"value": tf.constant(6.0)}

        def _restore_from_tensors(self, tensors):
            return tf.debugging.check_numerics(tensors["value"], "")

    state = tf.Variable(3.0)
    root = module(state=state, saver=Custom())
    original = save_module(tmp_path / "in", root, lambda x: x * state)
    model = convert(original, tmp_path / "out")
    assert "Nothing was frozen" in model.notes[0]
    assert_same_answers(original, tmp_path / "out", x=X)


def test_variables_that_only_callers_read_stay_attributes(tmp_path):
    root = variables(a=2.0, labels=["cat", "dog"])
    root._scratch = tf.Variable(1.0)
    root.pair = [root.a, tf.Variable(16000)]
    convert(save_module(tmp_path / "in", root, lambda x: x * root.a), tmp_path / "out")
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    assert loaded.labels.numpy().tolist() == [b"cat", b"dog"]
    assert loaded.pair[1].numpy() == 16000
    assert not hasattr(loaded, "a")
    assert not hasattr(loaded, "_scratch")


class Keras2Layer(tf.__internal__.tracking.AutoTrackable):
    """Saves the way Keras 2 did: under its identifier, with a trace for each mode."""

    def __init__(self, identifier, call):
        self._identifier, self.keras_api = identifier, tf.Module()
        self.__call__ = tf.function(lambda x, training=False: call(x, training))
        for training in (True, False):
            self.__call__.get_concrete_function(VECTOR, training)

    @property
    def _object_identifier(self):
        return self._identifier


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_keras_2_loses_its_layers_and_training_traces(tmp_path, is_saved_again):
    mean = tf.Variable(1.0, name="mean")
    layer = Keras2Layer("_tf_keras_layer", lambda x, t: x - (mean.assign_add(1.0) if t else mean))
    root = Keras2Layer("_tf_keras_model", layer.__call__)
    layer.mean, root.norm = mean, layer
    original = save_module(tmp_path / "in", root, root.__call__)
    if is_saved_again:
        loaded = tf.saved_model.load(str(original))
        tf.saved_model.save(loaded, str(original), signatures=loaded.signatures)
    (original / "keras_metadata.pb").write_bytes(b"layers")
    model = convert(original, tmp_path / "out")
    assert model.frozen_variables == ["mean"]
    assert model.dropped_functions == ["__call__(training=True)", "norm.__call__"]
    assert not (tmp_path / "out/keras_metadata.pb").exists()
    np.testing.assert_array_equal(tf.saved_model.load(str(tmp_path / "out"))(X), X - 1)
