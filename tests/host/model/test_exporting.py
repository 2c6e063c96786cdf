import gc
import pickle
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.commands import run
from tests.host.model.builders import VECTOR, X, call_v1, call_v2, contents, module
from tfgraft.model.reading import read_model
from tfgraft_api import StatusError

BATCH = np.stack([X, -X])


def network(*layers):
    model = keras.Sequential([keras.Input((3,), name="x"), keras.layers.Dense(4), *layers])
    random = np.random.default_rng(0)
    model.set_weights([random.uniform(0.5, 1.5, each.shape) for each in model.get_weights()])
    return model


def saved_answer(result, path, x):
    result.save(path)
    [first], [second] = call_v1(path, x=x).values(), call_v2(path, x=x).values()
    np.testing.assert_array_equal(first, second)
    return first


def test_a_keras_model_is_optimized_and_left_as_it_was(tmp_path):
    model = network(keras.layers.BatchNormalization())
    expected, attributes = model(BATCH), set(vars(model))
    result = tfgraft.optimize(model, verify=False)
    assert len(result.report.frozen_variables) == 6
    assert result.report.before.path is None
    np.testing.assert_allclose(saved_answer(result, tmp_path / "out", BATCH), expected, 1e-5)
    np.testing.assert_array_equal(model(BATCH), expected)
    assert set(vars(model)) == attributes


@pytest.mark.parametrize("kind", ["module", "loaded", "function", "called", "concrete"])
def test_a_tensorflow_object_is_optimized_with_what_it_captures(tmp_path, kind):
    scale = tf.Variable(2.0)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [10.0]), 0.0)
    function = tf.function(
        lambda x: x * scale + table.lookup(tf.cast(x, tf.int32)),
        input_signature=None if kind in ("called", "concrete") else [VECTOR],
        autograph=False,
    )
    model = function
    if kind == "called":
        function(tf.constant(X))
    elif kind == "concrete":
        model = function.get_concrete_function(VECTOR)
    elif kind != "function":
        model = module(scale=scale, table=table, serve=function)
    if kind == "loaded":
        tf.saved_model.save(model, str(tmp_path / "saved"))
        model = tf.saved_model.load(str(tmp_path / "saved"))
    result = tfgraft.optimize(model, verify=False)
    assert len(result.report.frozen_variables) == 1
    assert saved_answer(result, tmp_path / "out", X).tolist() == [12, -4, 6]
    assert tf.saved_model.load(str(tmp_path / "out")).serve(X).numpy().tolist() == [12, -4, 6]
    assert kind == "loaded" or not hasattr(model, "signatures")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: np.ones(3), "not a ndarray"),
        (lambda: lambda x: x, "not a function"),
        (lambda: tf.function(lambda x: x), "never called.*get_concrete_function"),
        (lambda: module(weight=tf.Variable(1.0)), "no traced tf.function"),
        (lambda: keras.Sequential([keras.layers.Dense(1)]), "Keras cannot export.*built"),
    ],
)
def test_an_object_with_nothing_to_run_is_refused(make, message):
    with pytest.raises(StatusError, match=message):
        read_model(make())


def test_a_pickled_result_holds_the_export(tmp_path):
    model = network()
    result = tfgraft.optimize(model, verify=False)
    pickled, folder = pickle.dumps(result), result.original.path
    del result
    gc.collect()
    assert not folder.exists()
    copy = pickle.loads(pickled)
    copy.save(tmp_path / "frozen.pb")  # This goes back to the original.
    assert tfgraft.inspect(tmp_path / "frozen.pb").ops["Const"] == 2
    np.testing.assert_allclose(saved_answer(copy, tmp_path / "out", BATCH), model(BATCH), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_a_keras_file_is_optimized_and_verified(tmp_path, monkeypatch, name):
    model = network(keras.layers.BatchNormalization(), keras.layers.Dropout(0.5))
    model.save(tmp_path / name)
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    result = tfgraft.optimize(tmp_path / name)
    assert result.report.verification.status == "verified"
    assert result.report.before.path == str(tmp_path / name)
    np.testing.assert_allclose(saved_answer(result, tmp_path / "out", BATCH), model(BATCH), 1e-5)
    with pytest.raises(StatusError, match="would change the input"):
        result.save_html(tmp_path / name, force=True)


@pytest.mark.slow
def test_a_keras_file_gives_the_same_bytes_under_any_name(tmp_path):
    network(keras.layers.Dropout(0.5)).save(tmp_path / "m.keras")
    shutil.copy(tmp_path / "m.keras", tmp_path / "download")
    shutil.unpack_archive(tmp_path / "m.keras", tmp_path / "unpacked", "zip")
    for name in ("download", "unpacked"):
        out = tmp_path / f"{name}.out"
        done = run("optimize", tmp_path / name, out, "--no-verify")
        assert done.exit_code == 0, done.output
    assert contents(tmp_path / "download.out") == contents(tmp_path / "unpacked.out")


class Doubling(keras.layers.Layer):
    def call(self, x):
        return 2 * x


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
@pytest.mark.parametrize("layer", [Doubling, lambda: keras.layers.Lambda(lambda x: 2 * x)])
def test_a_file_that_needs_custom_code_is_refused_with_the_way_out(tmp_path, name, layer):
    network(layer()).save(tmp_path / name)
    with pytest.raises(StatusError, match=r"(?s)needs custom code.*tfgraft\.optimize") as raised:
        read_model(tmp_path / name)
    assert len(raised.value.message) < 800


@pytest.mark.slow
def test_a_file_of_weights_alone_is_named(tmp_path):
    network().save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(StatusError, match="holds weights but no model"):
        read_model(tmp_path / "m.weights.h5")
