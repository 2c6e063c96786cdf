"""Freezing, specializing and writing are passes like any other."""

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.model.builders import MODELS, X, call_v1, count, save_v1, v1, v1_graph
from tests.host.plugins.fakes import plugin_of
from tfgraft.transforms.freezing import variables
from tfgraft_api import Stage, StatusError


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"keep_variables": True},
        {"weights": "int8", "passes": []},
        {"inputs": "tiny_cnn/re_lu/Relu", "cut": True},
        {"outputs": "scores"},
    ],
)
def test_the_rows_add_up_to_the_change_in_nodes(options):
    report = tfgraft.optimize(MODELS / "tiny_cnn", verify=False, **options).report
    rows = {row.name: row for row in report.passes}
    assert {"preparing", "freezing", "specializing", "writing"} <= rows.keys()
    assert ("flattening" in rows) == ("cut" in options)
    assert ("choosing-outputs" in rows) == ("outputs" in options)
    assert all(row.added >= 0 and row.removed >= 0 for row in rows.values())
    growth = sum(row.added - row.removed for row in rows.values())
    assert growth == report.after.nodes - report.before.nodes != 0
    assert bool(rows["freezing"].removed) != ("keep_variables" in options)


def counts_while_training(path, use_resource=True):
    with v1_graph() as session:
        x = v1.placeholder(tf.float32, [3], name="x")
        training = v1.placeholder(tf.bool, [], name="training")
        mean = v1.get_variable("mean", initializer=X * 2, use_resource=use_resource)
        y = tf.cond(training, lambda: x - v1.assign_add(mean, x), lambda: x - mean)
        return save_v1(session, path, {"x": x, "training": training}, {"y": y})


@pytest.fixture(params=["resource", "reference"])
def trainable(request, tmp_path):
    if request.param == "resource":
        return counts_while_training(tmp_path / "model")
    v1.disable_control_flow_v2()
    try:
        return counts_while_training(tmp_path / "model", use_resource=False)
    finally:
        v1.enable_control_flow_v2()


def test_a_variable_freezes_once_its_last_writer_is_gone(trainable, tmp_path):
    result = tfgraft.optimize(trainable, set_value={"training": False})
    assert result.report.frozen_variables == ["mean"]
    assert result.report.verification.status == "verified"
    result.save(tmp_path / "out")
    np.testing.assert_array_equal(call_v1(tmp_path / "out", x=X)["y"], -X)
    result.save(tmp_path / "out.pb")
    assert count(tmp_path / "out.pb", "VarHandleOp") + count(tmp_path / "out.pb", "VariableV2") == 0


def test_a_variable_whose_writer_stays_does_not_freeze(trainable, tmp_path):
    result = tfgraft.optimize(trainable, set_value={"training": True}, verify=False)
    assert result.report.frozen_variables == []
    result.save(tmp_path / "out")
    np.testing.assert_array_equal(call_v1(tmp_path / "out", times=2, x=X)["y"], -3 * X)
    with pytest.raises(StatusError, match='"mean" cannot be frozen'):
        result.save(tmp_path / "out.pb")


def test_a_saved_function_captures_no_variable_that_froze_late(tmp_path):
    root = tf.Module()
    root.mean = tf.Variable(X * 2, name="mean")

    @tf.function(input_signature=[tf.TensorSpec([3]), tf.TensorSpec([], tf.bool)])
    def serve(x, training):
        return {"y": tf.cond(training, lambda: x - root.mean.assign_add(x), lambda: x - root.mean)}

    tf.saved_model.save(root, str(tmp_path / "model"), signatures=serve)
    result = tfgraft.optimize(tmp_path / "model", set_value={"training": False})
    assert result.report.frozen_variables == ["mean"]
    assert result.report.verification.status == "verified"
    result.save(tmp_path / "out")
    signature = tf.saved_model.load(str(tmp_path / "out")).signatures["serving_default"]
    assert not signature.captured_inputs
    np.testing.assert_array_equal(signature(x=tf.constant(X))["y"], -X)


def test_state_survives_a_plugin_that_replaces_every_node(tmp_path):
    def early(params):
        def add_a_node(state, graph, item):
            graph_def = graph.to_graph_def()
            graph_def.node.add(name="spare", op="NoOp")
            return graph_def if graph.function is None else None

        plugin_of(add_a_node)(params)
        params.stage = Stage.FIRST

    model = counts_while_training(tmp_path / "model")
    tfgraft.optimize(model, plugins=[early], verify=False).save(tmp_path / "out")
    np.testing.assert_array_equal(call_v1(tmp_path / "out", x=X, training=True)["y"], -2 * X)


def test_wrong_freezing_is_blamed_and_left_out(monkeypatch, tmp_path):
    def doubled(name, tensor, is_hidden):
        return right(name, type(tensor).of(tensor.array * 2), is_hidden)

    right = variables.Frozen
    monkeypatch.setattr(variables, "Frozen", doubled)
    with v1_graph() as session:
        x = v1.placeholder(tf.float32, [3], name="x")
        model = save_v1(session, tmp_path / "plain", {"x": x}, {"y": x * tf.Variable(X)})
    with pytest.warns(tfgraft.LeftOutWarning):
        report = tfgraft.optimize(model, passes=[]).report
    assert (report.left_out, report.frozen_variables) == (["freezing"], [])
    assert report.verification.status == "verified"
