"""The original of a Keras model is its `predict`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfgraft
from tests.host.model.builders import call_v1
from tests.host.model.keras_layers import IMAGE, VECTOR
from tfgraft.model import exporting
from tfgraft.model.options import Options
from tfgraft.model.reading import read_model
from tfgraft.verification.predictions import compare_with_predict
from tfgraft_api import StatusError

pytestmark = pytest.mark.slow
EACH_KERAS = pytest.mark.parametrize("package", [keras, tf_keras], ids=["keras3", "keras2"])


def compared(model, **options):
    return compare_with_predict(read_model(model), Options(**options))


def with_predict(change, *layers):
    """A model whose `predict` returns `change(inputs, outputs)`."""

    class Changed(keras.Sequential):
        def predict(self, data, **options):
            return change(next(iter(data)).numpy(), super().predict(data, **options))

    return Changed([keras.Input((4,), name="x"), *(layers or [keras.layers.Dense(2)])])


def test_augmentation_is_off_and_predict_is_compared_in_a_child(tmp_path):
    augment = keras.Sequential([keras.layers.RandomFlip(), keras.layers.RandomRotation(0.2)])
    model = keras.Sequential([keras.Input((8, 8, 3), name="x"), augment, keras.layers.Dense(2)])
    model.save(tmp_path / "m.keras")
    result = tfgraft.optimize(tmp_path / "m.keras")
    assert result.report.verification.status == "verified"
    assert "agrees with predict" in result.report.verification.summary
    result.save(tmp_path / "out")
    [got] = call_v1(tmp_path / "out", x=IMAGE).values()
    np.testing.assert_allclose(got, model.predict(IMAGE, verbose=0), 1e-4, 1e-3)


def test_an_export_that_differs_is_never_verified(tmp_path):
    model = with_predict(lambda x, y: y + 0.01)
    with pytest.raises(StatusError, match=r"(?s)predict differs from.*Nothing was written"):
        tfgraft.optimize(model)
    tfgraft.optimize(model, verify=False).save(tmp_path / "out")
    for pair in [(model, tmp_path / "out"), (tmp_path / "out", model)]:
        found = tfgraft.verify(*pair)
        assert (found.status, "predict differs" in found.summary) == ("mismatch", True)


def test_predict_sees_padded_ids_and_the_samples():
    def is_padded(x):
        return not x[:, 2:].any()

    masks = with_predict(lambda x, y: y + is_padded(x), keras.layers.Embedding(50_000, 1))
    assert compared(masks).status == "mismatch"
    rare = with_predict(lambda x, y: y + np.array_equal(x, VECTOR))
    assert compared(rare).status == "verified"
    assert compared(rare, samples={"x": VECTOR}).status == "mismatch"


def test_a_predict_that_fails_is_named_and_verifies_nothing():
    found = tfgraft.optimize(with_predict(lambda x, y: 1 / 0)).report.verification
    assert found.status == "not verified"
    assert "not compared with Keras's predict" in found.summary
    assert "division by zero" in found.summary


def test_predict_is_not_called_without_verification():
    calls = []
    tfgraft.optimize(with_predict(lambda x, y: calls.append(x)), verify=False)
    assert not calls


@EACH_KERAS
@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize("in_dictionary", [False, True])
@pytest.mark.usefixtures("keras_in_this_process")
def test_each_input_and_output_meets_its_own(tmp_path, package, is_file, in_dictionary):
    layers = package.layers
    z, a = (package.Input((2,), name=name) for name in ("z-1", "a"))
    text = package.Input((1,), dtype="string", name="Text")
    ids = layers.StringLookup(vocabulary=["cat", "dog"], name="ids")(text)
    inputs, outputs = [z, text, a], [layers.Subtract(name="y")([z, a]), ids]
    if in_dictionary:
        inputs, outputs = {"z-1": z, "Text": text, "a": a}, dict(zip("yb", outputs, strict=True))
    (model := package.Model(inputs, outputs)).save(path := f"{tmp_path}/m.keras")
    found = compared(path if is_file else model)
    assert (found.status, len(found.outputs), found.unchecked) == ("verified", 2, ())


@EACH_KERAS
def test_a_model_with_state_is_compared_and_left_as_it_was(package):
    layer = package.layers.SimpleRNN(2, stateful=True)
    model = package.Sequential([package.Input((3, 2), batch_size=2), layer])
    model(np.ones((2, 3, 2), "float32"))
    stored = read_model(model)
    before, attributes = layer.states[0].numpy(), dict(vars(model))
    assert compare_with_predict(stored, Options()).status == "verified"
    np.testing.assert_array_equal(layer.states[0].numpy(), before)
    assert vars(model).keys() == attributes.keys()
    assert model.predict_function is None


@EACH_KERAS
def test_a_subclass_is_compared(package):
    class Both(package.Model):
        def call(self, x, training=True):
            return {"z": x + float(training), "a": tf.sin(x)}

    (model := Both())(VECTOR)
    found = compared(model)
    assert (found.status, len(found.outputs)) == ("verified", 2)


def test_a_lost_child_verifies_nothing(tmp_path, monkeypatch):
    keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)]).save(tmp_path / "m.keras")
    stored = read_model(tmp_path / "m.keras")
    monkeypatch.setattr(exporting, "_SECONDS", 0.0)
    found = compare_with_predict(stored, Options())
    assert (found.status, "did not finish" in found.summary) == ("not verified", True)
