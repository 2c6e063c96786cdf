"""The result also runs under the oneDNN setting that this process does not have."""

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.plugins.fakes import plugin_of, traced
from tests.host.verification.models import check, save_v1, weights
from tfgraft.runtime import onednn
from tfgraft.runtime.worker import Worker, borrowed_worker
from tfgraft_api import StatusError

v1 = tf.compat.v1
SETTING = r"With oneDNN on \(TF_ENABLE_ONEDNN_OPTS=1\)"


@pytest.fixture(autouse=True)
def unprotected(monkeypatch):
    monkeypatch.setattr("tfgraft.plugins.manager.PROTECTIONS", ())
    with borrowed_worker(onednn.ON_AND_CACHING) as worker:
        if onednn.is_on() or not worker.call(onednn.is_on, timeout=60):
            pytest.skip("needs oneDNN to be available, and off")


def group_norm(hold):
    """Where `hold` makes constants, oneDNN takes this for an instance norm, and gets it wrong."""
    x = v1.placeholder(tf.float32, [None, 8, 5, 5], name="x")
    groups = tf.reshape(x, [-1, 2, 4, 5, 5])
    mean = tf.reduce_mean(groups, [2, 3, 4], keepdims=True)
    variance = tf.reduce_mean(tf.math.squared_difference(groups, mean), [2, 3, 4], keepdims=True)
    shift, scale = (hold(weights(1, 2, 4, 1, 1, seed=seed)) for seed in (1, 2))
    y = tf.nn.batch_normalization(groups, mean, variance, shift, scale, 1e-3)
    return {"x": x}, {"y": tf.reshape(y, [-1, 8, 5, 5], name="y")}


def checked(array):
    return tf.debugging.check_numerics(array, "a weight")


def fused(hold=tf.constant):
    return traced(lambda: group_norm(hold))


def test_verify_says_which_setting_shows_a_mismatch():
    found = tfgraft.verify(fused(checked), fused())
    assert found.status == "mismatch"
    assert found.summary.startswith('With oneDNN on (TF_ENABLE_ONEDNN_OPTS=1): "y:0" has ')
    assert [output.matches for output in found.outputs] == [False]


def test_the_result_is_not_to_blame_where_the_original_changes_too():
    assert check(fused()).status == "verified"


def test_weights_that_differ_from_call_to_call_are_no_mismatch():
    def model(hold):
        x, w = (v1.placeholder(tf.float32, shape) for shape in ([1, 6, 6, 8], [3, 3, 8, 8]))
        product = tf.nn.conv2d(hold(x), hold(w), 1, "SAME")
        tf.cast(product, tf.float32) + 1.0

    in_doubles = traced(lambda: model(lambda value: tf.cast(value, tf.float64)))
    assert check(in_doubles, traced(lambda: model(tf.identity))).status == "verified"


def test_freezing_is_left_out_if_it_lets_onednn_go_wrong(tmp_path):
    model = save_v1(tmp_path / "model", lambda: group_norm(tf.Variable))
    with pytest.warns(tfgraft.LeftOutWarning, match=f"freezing. {SETTING}"):
        report = tfgraft.optimize(model, passes=[]).report
    assert (report.left_out, report.verification.status) == (["freezing"], "verified")


def test_a_plugin_is_found_that_is_wrong_only_there():
    def unchecking(params):
        plugin_of(lambda state, graph, item: fused())(params)

    with pytest.raises(StatusError, match=rf'(?s)plugin "unchecking".* results:\s+{SETTING}'):
        tfgraft.optimize(fused(checked), passes=["pruning"], plugins=[unchecking])


def test_one_setting_is_enough_where_tensorflow_has_no_other(monkeypatch):
    call = Worker.call

    def without_onednn(self, function, *args, timeout):
        return False if function is onednn.is_on else call(self, function, *args, timeout=timeout)

    monkeypatch.setattr(Worker, "call", without_onednn)
    assert check(fused(checked), fused()).status == "verified"


def test_the_other_worker_holds_no_model_while_the_result_is_timed(monkeypatch):
    def measure(workloads, options):
        with borrowed_worker(onednn.ON_AND_CACHING) as worker:
            code = "len(__import__('tfgraft.execution.loaders', fromlist=['_'])._models)"
            held.append(worker.call(eval, code, timeout=60))
        return "it was not wanted"

    held = []
    monkeypatch.setattr("tfgraft.driver.optimization.measure", measure)
    tfgraft.optimize(traced(lambda: v1.placeholder(tf.float32, [3]) + np.float32(1)))
    assert held == [0]
