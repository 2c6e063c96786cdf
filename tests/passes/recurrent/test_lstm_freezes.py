"""TensorFlow's own freezer takes what we write, though it copies the nodes in any order."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tfgraft
from tests.host.model.builders import count, save_v1, v1, v1_graph

pytestmark = pytest.mark.slow


def assert_freezes(path, expected, x):
    loaded = tf.saved_model.load(path)
    for lowers in (False, *[True] * 4):
        frozen = convert_variables_to_constants_v2(loaded.signatures["serving_default"], lowers)
        np.testing.assert_allclose(frozen(x)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "units", "options", "ops"),
    [
        ((None, 5, 4), 64, {}, ("BlockLSTM", "StatelessIf")),
        ((None, None, 7), 97, {"return_sequences": True}, ("BlockLSTM", "StatelessIf", "Pad")),
        ((None, None, 4), 4, {"go_backwards": True}, ("BlockLSTM",)),
        ((2, 5, 4), 32, {"return_sequences": True}, ("BlockLSTM",)),
    ],
)
def test_a_fused_lstm_freezes(tmp_path, shape, units, options, ops):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.LSTM(units, return_sequences=True), keras.layers.LSTM(units, **options)]
    net = keras.Sequential([keras.Input(batch_shape=shape), *layers])
    net.export(tmp_path / "in", verbose=False)
    tfgraft.optimize(tmp_path / "in", verify=False).save(tmp_path / "out")
    assert all(count(tmp_path / "out", op) for op in ops)
    x = tf.constant(np.random.default_rng(0).normal(size=(2, 5, shape[2])), tf.float32)
    assert_freezes(tmp_path / "out", net(x), x)


def test_merged_lookups_ahead_of_a_loop_freeze(tmp_path):
    rng = np.random.default_rng(0)
    tables = [rng.normal(size=(9, 4)).astype("float32") for _ in range(16)]

    def serve(x):
        rows = [tf.expand_dims(tf.gather(table, x[:, i]), 1) for i, table in enumerate(tables)]
        joined = tf.concat([*rows[:8], tf.cast(x[:, None, :4], tf.float32), *rows[8:]], 1)
        return tf.while_loop(
            lambda _: True, lambda y: [tf.tanh(y)], [joined], maximum_iterations=3
        )[0]

    with v1_graph() as session:
        ids = v1.placeholder(tf.int32, [None, 16], "x")
        save_v1(session, tmp_path / "in", {"x": ids}, {"y": serve(ids)})
    tfgraft.optimize(tmp_path / "in", verify=False).save(tmp_path / "out")
    assert count(tmp_path / "out", "GatherV2") == 1
    x = tf.constant(rng.integers(9, size=(2, 16)), tf.int32)
    assert_freezes(tmp_path / "out", serve(x), x)
