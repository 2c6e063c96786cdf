"""Every stock layer of both Kerases, saved in both formats, comes out as `predict` has it."""

import gc

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfgraft
from tests.host.model.builders import call_v1
from tests.host.model.keras_layers import layer_classes, small_model
from tfgraft_api import StatusError

WITHOUT_A_MODEL = {
    "Layer": "It is a base class.",
    "Wrapper": "It is a base class.",
    "AbstractRNNCell": "It is a base class.",
    "FlaxLayer": "It holds the user's Python code, for JAX.",
    "JaxLayer": "It holds the user's Python code, for JAX.",
    "TorchModuleWrapper": "It holds a pickle, for PyTorch.",
}
CASES = [
    pytest.param(package, name, id=f"{package.__name__}-{name}")
    for package in (keras, tf_keras)
    for name in sorted(layer_classes(package).keys() - WITHOUT_A_MODEL.keys())
]
NOT_SAVED = {
    f"keras {name}.h5": "cannot pickle 'module'"
    for name in (
        "RandomBrightness",
        "RandomColorDegeneration",
        "RandomPosterization",
        "RandomSaturation",
        "RandomSharpness",
        "Solarization",
    )
}
"""Keras itself raises this."""
REFUSED = {
    f"{layer}{suffix}": reason
    for layer, reason in {
        "keras TFSMLayer": "loads an external SavedModel",
        # Keras 2 cannot read the configuration that it writes for these two.
        "tf_keras DynamicEmbedding": "specify the initial vocabulary",
        "tf_keras DynamicLookup": "specify the initial vocabulary",
        "tf_keras Lambda": "holds Python code",
    }.items()
    for suffix in (".h5", ".keras")
}
"""tfgraft says this."""


@pytest.fixture(scope="module", autouse=True)
def _fewer_collections():
    """Each full collection would otherwise visit all of TensorFlow and both Kerases."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.slow
@pytest.mark.usefixtures("keras_in_this_process")
@pytest.mark.parametrize(("package", "name"), CASES)
def test_a_stock_layer_gives_what_predict_does(tmp_path, monkeypatch, package, name):
    monkeypatch.setattr(tf.compat.v2, "keras", package)  # As TF_USE_LEGACY_KERAS would.
    model, feeds = small_model(name, package)
    inputs = tf.nest.pack_sequence_as(model.input, list(map(tf.constant, feeds.values())))
    expected = tf.nest.flatten(model.predict(inputs, verbose=0))
    for suffix in (".h5", ".keras"):
        path, case = str(tmp_path / f"m{suffix}"), f"{package.__name__} {name}{suffix}"
        if case in NOT_SAVED:
            with pytest.raises(Exception, match=NOT_SAVED[case]):
                model.save(path)
            continue
        model.save(path)
        if case in REFUSED:
            with pytest.raises(StatusError, match=REFUSED[case]):
                tfgraft.optimize(path, verify=False)
            continue
        tfgraft.optimize(path, verify=False).save(out := tmp_path / f"out{suffix}.d")
        results = call_v1(out, **feeds)
        for want, key in zip(expected, sorted(results), strict=True):
            assert (results[key].dtype, results[key].shape) == (want.dtype, want.shape), case
            np.testing.assert_allclose(results[key], want, 1e-4, 1e-5 * abs(want).max(), True, case)
