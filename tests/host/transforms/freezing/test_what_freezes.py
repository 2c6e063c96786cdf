"""Everyday models whose variables are constants, however they look at first."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.model.builders import (
    X,
    call_v1,
    call_v2,
    convert,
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
from tfgraft_api import StatusError

BATCH = weights(2, 3)
ROWS = tf.TensorSpec([None, 3], name="x")


def network():
    layers = [keras.layers.Dense(4), keras.layers.BatchNormalization()]
    return keras.Sequential([keras.Input((3,), name="x"), *layers])


def frozen_answer(frozen, original, x):
    signature = read_model(original).meta_graphs[0].signature_def["serving_default"]
    [fed], [fetched] = signature.inputs.values(), signature.outputs.values()
    return run_frozen(frozen, fetched.name, {fed.name: x})


def assert_freezes(folder, expected, variables):
    frozen = convert(folder / "in", folder / "out").frozen_variables
    assert len(frozen) in (variables, 2 * variables)  # Keras 3.13 exports each twice.
    [key] = read_model(folder / "in").meta_graphs[0].signature_def["serving_default"].inputs
    for call in (call_v1, call_v2):
        [actual] = call(folder / "out", **{key: BATCH}).values()
        np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert count(folder / "out", "VarHandleOp") == 0
    convert(folder / "in", folder / "out.pb")
    actual = frozen_answer(folder / "out.pb", folder / "in", BATCH)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_a_keras_model_that_tf_saved_model_saved(tmp_path):
    model = network()
    tf.saved_model.save(model, str(tmp_path / "in"))
    assert_freezes(tmp_path, model(BATCH), 6)


@pytest.mark.parametrize("exports", [True, False])
def test_a_keras_model_built_under_a_strategy(tmp_path, exports):
    with tf.distribute.MirroredStrategy(["CPU"]).scope():
        model = network()
    if exports:
        model.export(str(tmp_path / "in"), verbose=False)
    else:
        tf.saved_model.save(model, str(tmp_path / "in"))
    assert_freezes(tmp_path, model(BATCH), 6)


def test_a_variable_that_is_restored_to_two_values_is_left_alone(tmp_path):
    with v1_graph() as session:
        x, a, b = v1.placeholder(tf.float32, [3]), v1.Variable(1.0, name="a"), v1.Variable(2.0)
        saver = v1.train.Saver({"a": a, "b": b})
        prefix = saver.saver_def.filename_tensor_name
        loaded = tf.raw_ops.RestoreV2(
            prefix=prefix, tensor_names=["b"], shape_and_slices=[""], dtypes=[tf.float32]
        )
        restore = session.graph.get_operation_by_name(saver.saver_def.restore_op_name)
        saver.saver_def.restore_op_name = tf.group(restore, a.assign(loaded[0])).name
        save_v1(session, tmp_path / "in", {"x": x}, {"y": x * a}, saver=saver)
    assert convert(tmp_path / "in", tmp_path / "out").frozen_variables == []


def mapped(x):
    return tf.map_fn(tf.sin, x)


def recurrent(x):
    start = 0, tf.zeros([2, 3])
    return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(h + x)), start)[1]


def branched(x):
    return tf.cond(x[0, 0] > 0, lambda: tf.ones([2, 3]), lambda: x)


@pytest.mark.parametrize("front", [mapped, recurrent, branched])
def test_weights_behind_control_flow_ahead_of_a_step(tmp_path, front):
    root = module(kernel=tf.Variable(weights(3, 3), name="kernel"))
    root.divisor = tf.Variable(3.0, name="divisor")

    def serve(x):
        scores = tf.exp(front(x) @ root.kernel)
        label = tf.argmax(scores / tf.reduce_sum(scores, 1, keepdims=True), 1)
        return tf.cast(label, tf.float32) + tf.floor(front(x)[:, 0] / root.divisor)

    model = convert(save_module(tmp_path / "in", root, serve, ROWS), tmp_path / "out")
    assert model.frozen_variables == ["kernel"]
    assert '"divisor" stays a variable' in model.notes[0]
    assert "Floor" in model.notes[0]


def test_a_divisor_that_passes_through_a_loop_that_never_runs_stays(tmp_path):
    root = module(divisor=tf.Variable(3.0))

    def serve(x):
        start = 0, root.divisor.read_value()
        _, divisor = tf.while_loop(lambda i, _: i < 0, lambda i, d: (i + 1, d + x[0]), start)
        return tf.floor(x / divisor)

    assert not convert(save_module(tmp_path / "in", root, serve), tmp_path / "out").frozen_variables


def test_the_reason_for_staying_names_no_step_where_there_is_none(tmp_path):
    root = module(tiny=tf.Variable(1e-10))
    save_module(tmp_path / "in", root, lambda x: tf.math.log((1 - x) + root.tiny))
    note = convert(tmp_path / "in", tmp_path / "out").notes[0]
    assert "regroup" in note
    assert "Floor" not in note


def test_a_frozen_graph_drops_a_seed_that_no_output_reads(tmp_path):
    model = keras.Sequential([keras.Input((2, 3)), keras.layers.LSTM(2, dropout=0.5)])
    model.export(str(tmp_path / "in"), verbose=False)
    notes = convert(tmp_path / "in", tmp_path / "out.pb").notes
    assert any("no output reads" in note and "seed" in note for note in notes)
    actual = frozen_answer(tmp_path / "out.pb", tmp_path / "in", BATCH[None])
    np.testing.assert_allclose(actual, model(BATCH[None]), rtol=1e-5)


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_frozen_graph_drops_a_metric_that_has_no_saved_value(tmp_path, use_resource):
    with v1_graph() as session:
        x = v1.placeholder(tf.float32, [None])
        with v1.variable_scope("metric", use_resource=use_resource):
            _, update = v1.metrics.mean(x)
        with tf.control_dependencies([update]):
            y = x * v1.Variable(2.0)
        save_v1(
            session, tmp_path / "in", {"x": x}, {"y": y}, main_op=v1.local_variables_initializer()
        )
    result = tfgraft.optimize(tmp_path / "in", verify=False)
    result.save(tmp_path / "out.pb")
    np.testing.assert_array_equal(frozen_answer(tmp_path / "out.pb", tmp_path / "in", X), X * 2)


def counted(root, x, use):
    root.calls.assign_add(1.0)
    root.copy.assign(root.calls)
    return use(x, root.copy)


def checked(x, state):
    tf.debugging.assert_less(state.read_value(), 3.0)
    return x


@pytest.mark.parametrize(
    "use",
    [
        lambda x, state: x * state,
        lambda x, state: tf.cond(state > 1, lambda: x, lambda: -x),
        lambda x, state: tf.while_loop(lambda y: y[0] < state, lambda y: [y + 1], [x])[0],
        checked,
    ],
)
def test_state_that_an_output_depends_on_is_not_dropped(tmp_path, use):
    root = module(calls=tf.Variable(0.0), copy=tf.Variable(0.0))
    save_module(tmp_path / "in", root, lambda x: counted(root, x, use))
    with pytest.raises(StatusError, match="cannot be frozen") as raised:
        convert(tmp_path / "in", tmp_path / "out.pb")
    assert "--signatures" not in raised.value.message
    assert "--outputs" not in raised.value.message


def test_state_that_only_a_dropped_output_reads_goes(tmp_path):
    root = module(calls=tf.Variable(0.0))
    serve = tf.function(lambda x: {"y": -x, "n": root.calls.assign_add(1.0)}, autograph=False)
    tf.saved_model.save(root, str(tmp_path / "in"), serve.get_concrete_function(ROWS))
    with pytest.raises(StatusError, match="leave it out with --outputs"):
        convert(tmp_path / "in", tmp_path / "out.pb")
    result = tfgraft.optimize(tmp_path / "in", outputs=["y"])
    result.save(tmp_path / "out.pb")
    assert count(tmp_path / "out.pb", "VarHandleOp") == 0
    assert count(tmp_path / "out.pb", "Neg") == 1


def test_a_table_that_the_cut_removes_is_no_obstacle(tmp_path):
    with v1_graph() as session:
        x = v1.placeholder(tf.float32, [None], name="x")
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, -1.0)
        session.run(table.insert(tf.constant([1], tf.int64), [5.0]))
        with tf.control_dependencies([table.insert(tf.cast(x, tf.int64), x)]):
            found = tf.add(table.lookup(tf.cast(x, tf.int64)), x, name="found")
        save_v1(session, tmp_path / "in", {"x": x}, {"y": tf.negative(found, name="y")})
    with pytest.raises(StatusError, match="cannot be frozen"):
        convert(tmp_path / "in", tmp_path / "out.pb")
    tfgraft.optimize(tmp_path / "in", inputs=["found"], cut=True).save(tmp_path / "out.pb")
    np.testing.assert_array_equal(run_frozen(tmp_path / "out.pb", "y:0", {"found:0": X}), -X)
    assert count(tmp_path / "out.pb", "MutableHashTableV2") == 0


def test_a_graph_def_keeps_what_fills_the_tables_of_its_outputs(tmp_path):
    keys = np.array([3, 4])
    with v1_graph() as session:
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
        x = v1.placeholder(tf.int64, [None], name="x")
        tf.identity(table.lookup(x), name="y")
        tf.negative(x, name="other")
        session.run(table.insert(x, x * 2), {x: keys})
        prefix = v1.train.Saver().save(session, str(tmp_path / "model"))
        graph_def = session.graph.as_graph_def()
    result = tfgraft.optimize(graph_def, outputs=["y"], verify=False)
    with v1_graph() as session:
        tf.import_graph_def(result.graph_def, name="")
        session.run("save/restore_all", {"save/Const:0": prefix})
        assert session.run("y:0", {"x:0": keys}).tolist() == [6, 8]
    assert {"Neg", "LookupTableInsertV2"}.isdisjoint(result.report.after.ops)
    assert tfgraft.optimize(graph_def, outputs=["other"], verify=False).report.after.nodes == 2


def test_a_variable_that_is_quantized_stays_one(tmp_path):
    """oneDNN's kernel gives other integers than TensorFlow's, which gets all constants."""
    net = tf.Module()
    net.table, net.scale = tf.Variable(weights(3), name="table"), tf.Variable(3.0, name="scale")

    @tf.function(input_signature=[ROWS])
    def serve(x):
        levels, _, _ = tf.quantization.quantize(net.table, -2.0, 2.0, tf.quint8, mode="MIN_FIRST")
        return x * net.scale, levels

    tf.saved_model.save(net, tmp_path / "in", signatures=serve)
    assert convert(tmp_path / "in", tmp_path / "out").frozen_variables == ["scale"]
