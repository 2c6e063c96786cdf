"""Graphs, checkpoints and SavedModels as TensorFlow 1 wrote them."""

import numpy as np
import pytest
import tensorflow as tf

from tests.host.model.builders import (
    MODELS,
    X,
    assert_same_answers,
    call_v1,
    checkpoint_keys,
    convert,
    count,
    edit_saved_model,
    run_frozen,
    save_v1,
    v1,
    v1_graph,
    weights,
)
from tfgraft.model.reading import read_model
from tfgraft_api import StatusError

either_kind = pytest.mark.parametrize("resource", [False, True], ids=["reference", "resource"])


@pytest.fixture(autouse=True)
def v1_control_flow():
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


def placeholder():
    return v1.placeholder(tf.float32, [None], name="x")


def regression(resource):
    x = placeholder()
    y = tf.multiply(x, v1.Variable(2.0, name="w", use_resource=resource), name="y")
    v1.train.MomentumOptimizer(0.01, 0.9).minimize(tf.reduce_sum(y * y), name="train")
    return x, y


@pytest.mark.parametrize("name", ["out.pb", "out.pbtxt"])
def test_a_graph_def_keeps_its_nodes_and_its_sinks_are_outputs(tmp_path, name):
    model = convert(MODELS / "tiny_cnn.pb", tmp_path / name)
    assert model.meta_graphs[0].graph.interface.fetches == ("scores",)
    feeds = {"image:0": weights(1, 16, 16, 3)}
    expected = run_frozen(MODELS / "tiny_cnn.pb", "scores:0", feeds)
    np.testing.assert_array_equal(run_frozen(tmp_path / name, "scores:0", feeds), expected)


@either_kind
def test_a_meta_graph_still_trains_or_is_frozen(tmp_path, resource):
    with v1_graph() as session:
        regression(resource)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "in.ckpt"))
    model = convert(tmp_path / "in.ckpt.meta", tmp_path / "out.meta", outputs=["y"])
    assert {"train", "w", "w/Momentum", "save/restore_all"} <= model.meta_graphs[
        0
    ].graph.interface.names
    assert model.meta_graphs[0].graph.interface.feeds == ("save/Const:0", "save/filename", "x")
    with v1_graph() as session:
        v1.train.import_meta_graph(str(tmp_path / "out.meta")).restore(
            session, str(tmp_path / "out")
        )
        session.run("train", {"x:0": [1.0]})
        assert session.run("y:0", {"x:0": [1.0]}) == pytest.approx(1.96)

    convert(tmp_path / "in.ckpt.meta", tmp_path / "out.pb", outputs=["y"])
    np.testing.assert_array_equal(run_frozen(tmp_path / "out.pb", "y:0", {"x:0": X}), X * 2)
    for options, message in [({}, "needs --outputs"), ({"outputs": ["train"]}, "ApplyMomentum")]:
        with pytest.raises(StatusError, match=message):
            convert(tmp_path / "in.ckpt.meta", tmp_path / "no.pb", **options)
    for file in [*tmp_path.glob("in.ckpt.index"), *tmp_path.glob("in.ckpt.data*")]:
        file.unlink()
    with pytest.raises(StatusError, match="no checkpoint gives its value"):
        convert(tmp_path / "in.ckpt.meta", tmp_path / "no.pb", outputs=["y"])


@either_kind
def test_a_saved_model_loses_its_training_ops_and_needs_no_checkpoint(tmp_path, resource):
    with v1_graph() as session:
        x, y = regression(resource)
        original = save_v1(session, tmp_path / "in", {"x": x}, {"y": y})
    assert convert(original, tmp_path / "out").frozen_variables == ["w"]
    stored = read_model(tmp_path / "out")
    assert stored.checkpoint is None
    assert not stored.meta_graphs[0].collection_def
    assert_same_answers(original, tmp_path / "out", x=X)


@either_kind
def test_variables_freeze_inside_v1_loops_and_branches(tmp_path, resource):
    with v1_graph() as session:
        x = placeholder()
        w = v1.Variable(weights(256, 256), name="w", use_resource=resource)

        def step(i, y):
            return i + 1, tf.cond(i < 1, lambda: y + tf.gather(w, i)[:3], lambda: y * w[0, 0])

        y = tf.while_loop(lambda i, _: i < 3, step, (0, x))[1]
        original = save_v1(session, tmp_path / "in", {"x": x}, {"y": y})
    assert convert(original, tmp_path / "out").frozen_variables == ["w"]
    assert len(checkpoint_keys(tmp_path / "out")) == 1
    np.testing.assert_array_equal(call_v1(tmp_path / "out", x=X)["y"], call_v1(original, x=X)["y"])


@either_kind
def test_state_and_weights_are_restored_and_can_be_saved_again(tmp_path, resource):
    with v1_graph() as session:
        x = placeholder()
        calls = v1.Variable(5.0, use_resource=resource)
        w = v1.Variable(weights(256, 256), use_resource=resource)
        y = w[0, :3] * x + v1.assign_add(calls, 1.0)
        original = save_v1(session, tmp_path / "in", {"x": x}, {"y": y})
    convert(original, tmp_path / "out")
    assert_same_answers(original, tmp_path / "out", times=2, x=X)
    with v1_graph() as session:
        saver_def = v1.saved_model.load(session, ["serve"], str(tmp_path / "out")).saver_def
        assert len(v1.global_variables()) == 2
        v1.train.Saver(saver_def=saver_def).save(session, str(tmp_path / "again"))
    keys = [key for key, _ in tf.train.list_variables(str(tmp_path / "again"))]
    assert keys == checkpoint_keys(tmp_path / "out")


@either_kind
def test_what_the_main_op_assigns_overrides_the_checkpoint(tmp_path, resource):
    with v1_graph() as session:
        x, w = placeholder(), v1.Variable(2.0, use_resource=resource)
        y = tf.multiply(x, w, name="y")
        original = save_v1(
            session, tmp_path / "in", {"x": x}, {"y": y}, main_op=tf.group(w.assign(7.0))
        )
    assert convert(original, tmp_path / "out").frozen_variables == []
    np.testing.assert_array_equal(call_v1(tmp_path / "out", x=X)["y"], X * 7)
    convert(original, tmp_path / "out.pb")
    np.testing.assert_array_equal(run_frozen(tmp_path / "out.pb", "y:0", {"x:0": X}), X * 7)


@pytest.mark.parametrize("is_written", [False, True])
def test_handles_with_one_shared_name_are_one_variable(tmp_path, is_written):
    with v1_graph() as session:
        x, w = placeholder(), v1.Variable(2.0, name="w", use_resource=True)
        alias = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="w")
        writes = [tf.raw_ops.AssignAddVariableOp(resource=alias, value=1.0)] if is_written else []
        with tf.control_dependencies(writes):
            y = x * w + tf.raw_ops.ReadVariableOp(resource=alias, dtype=tf.float32)
        original = save_v1(session, tmp_path / "in", {"x": x}, {"y": y})
    assert convert(original, tmp_path / "out").frozen_variables == ([] if is_written else ["w"])
    expected = (X + 1) * (4 if is_written else 2)
    np.testing.assert_array_equal(call_v1(tmp_path / "out", times=2, x=X)["y"], expected)


def test_a_variable_that_an_unknown_op_sees_stays(tmp_path):
    with v1_graph() as session:
        x, w = placeholder(), v1.Variable(2.0, name="w", use_resource=True)
        y = tf.raw_ops.ReadVariableOp(resource=w.handle, dtype=tf.float32, name="y")
        original = save_v1(session, tmp_path / "in", {"x": x}, {"y": y})

    def make_unknown(meta_graph):
        next(node for node in meta_graph.graph_def.node if node.name == "y").op = "AcmeUpdate"

    edit_saved_model(original, make_unknown)
    assert convert(original, tmp_path / "out").frozen_variables == []
    assert checkpoint_keys(tmp_path / "out") == ["w"]


def test_partitions_in_several_shards_freeze_or_stay_one_by_one(tmp_path):
    config = v1.ConfigProto(device_count={"CPU": 2})
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        x = placeholder()
        table = v1.get_variable("t", [3], partitioner=v1.fixed_size_partitioner(2))
        with tf.device("/cpu:1"):
            bias = v1.Variable(1.0, name="bias")
        with tf.control_dependencies([list(table)[1].assign_add([1.0])]):
            y = x * tf.concat([part.read_value() for part in table], 0) + bias
        original = save_v1(session, tmp_path / "in", {"x": x}, {"y": y}, clear_devices=True)
    assert len(list(original.glob("variables/*.data-*"))) == 2
    assert convert(original, tmp_path / "out").frozen_variables == ["bias", "t/part_0"]
    assert_same_answers(original, tmp_path / "out", times=2, x=X)


def test_a_frozen_graph_keeps_the_init_op_of_its_tables(tmp_path):
    with v1_graph() as session:
        x = v1.placeholder(tf.string, [None], name="x")
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [4.0]), 0.0)
        y = tf.multiply(table.lookup(x), v1.Variable(2.0), name="y")
        original = save_v1(
            session, tmp_path / "in", {"x": x}, {"y": y}, main_op=v1.tables_initializer()
        )
    assert "run init_all_tables" in convert(original, tmp_path / "out.pb").notes[-1]
    actual = run_frozen(tmp_path / "out.pb", "y:0", {"x:0": ["a", "b"]}, ["init_all_tables"])
    assert actual.tolist() == [8, 0]


def test_meta_graphs_share_a_checkpoint_and_one_without_signatures_still_trains(tmp_path):
    original = tmp_path / "in"
    with v1_graph() as session:
        x, y = regression(resource=True)
        y = y * tf.constant(weights(256, 256))[0, :3]
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(original))
        builder.add_meta_graph_and_variables(session, ["train"])
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
        builder.add_meta_graph(["serve"], {"serving_default": signature})
        builder.save()
    convert(original, tmp_path / "out")
    assert_same_answers(original, tmp_path / "out", x=X)
    with v1_graph() as session:
        v1.saved_model.load(session, ["train"], str(tmp_path / "out"))
        session.run("train", {"x:0": [1.0]})
        assert session.run("y:0", {"x:0": [1.0]}) == pytest.approx(1.96)

    convert(original, tmp_path / "serve", tags=["serve"])
    assert len(read_model(tmp_path / "serve").meta_graphs) == 1
    assert count(tmp_path / "serve", "ResourceApplyMomentum") == 0
    with pytest.raises(StatusError, match=r'--tags\. The model has: "train", "serve"'):
        convert(original, tmp_path / "out.pb")


def test_without_a_saver_the_global_variables_are_restored_by_name(tmp_path):
    with v1_graph() as session:
        x = placeholder()
        table = v1.get_variable("t", [3], partitioner=v1.fixed_size_partitioner(2))
        y = x * table * v1.Variable(2.0, name="w")
        original = save_v1(session, tmp_path / "in", {"x": x}, {"y": y})
    edit_saved_model(original, lambda meta_graph: meta_graph.ClearField("saver_def"))
    assert convert(original, tmp_path / "out").frozen_variables == ["t/part_0", "t/part_1", "w"]
    assert_same_answers(original, tmp_path / "out", x=X)


@pytest.mark.parametrize("first", [1.0, -1.0], ids=["loops run", "loops are dead"])
def test_a_large_constant_inside_v1_loops_goes_to_the_checkpoint(tmp_path, first):
    def loop(step, start):
        return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, step(y)), (0, start))[1]

    def step(y):
        called = tf.function(lambda z: z * tf.constant(weights(256, 256, seed=1))[0, :3])(y)
        return called + tf.constant(weights(256, 256))[0, :3]

    with v1_graph() as session:
        x = v1.placeholder(tf.float32, [3])
        y = tf.cond(x[0] > 0, lambda: loop(lambda y: loop(step, y), x), lambda: -x)
        original = save_v1(session, tmp_path / "in", {"x": x}, {"y": y})
    convert(original, tmp_path / "out")
    assert len(checkpoint_keys(tmp_path / "out")) == 2
    expected = call_v1(original, x=X * first)["y"]
    np.testing.assert_allclose(call_v1(tmp_path / "out", x=X * first)["y"], expected, rtol=1e-6)


def test_a_graph_def_with_variables_says_how_to_freeze_them(tmp_path):
    with v1_graph() as session:
        regression(resource=True)
    model = convert(session.graph.as_graph_def(), tmp_path / "out.pb", outputs=["y"])
    assert model.frozen_variables == []
    assert "pass the .meta file" in model.notes[0]
