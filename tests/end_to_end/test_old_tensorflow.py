"""Models that an old TensorFlow exported give the same answers there once they are optimized."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tfgraft
from tfgraft.model.reading import read_model

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).with_name("old_tensorflow.py")
NETWORKS = ("constant", "dense", "convolutional", "lstm", "gru", "features")
VARIANTS = {
    "pb": ("pb", {"outputs": ["y"]}),
    "v1": ("v1", {}),
    "v2": ("v2", {}),
    "trainable.v1": ("v1", {"keep_variables": True, "fast_math": True}),
    "trainable.v2": ("v2", {"keep_variables": True}),
    "frozen.pb": ("v1", {}),
}
"""For the ending of each result's name, that of its source, and the options."""
COMPACT = {"v1": "float16", "v2": "int8"}


@pytest.fixture(scope="module", params=["1.15", "2.4"])
def folder(request, tmp_path_factory):
    """It holds the originals and the results, each with the answers of the old TensorFlow."""
    variable = f"TFGRAFT_PYTHON_TF_{request.param.replace('.', '_')}"
    if variable not in os.environ:
        pytest.skip(f"set {variable} to a Python that has TensorFlow {request.param}")
    folder = tmp_path_factory.mktemp(request.param)
    subprocess.run([os.environ[variable], SCRIPT, "export", folder], check=True)
    for network in NETWORKS:
        for ending, (source, options) in VARIANTS.items():
            out = folder / f"{network}.result.{ending}"
            tfgraft.optimize(folder / f"{network}.{source}", verify=False, **options).save(out)
        for ending, weights in COMPACT.items():
            compact = tfgraft.optimize(
                folder / f"{network}.{ending}", verify=False, weights=weights
            )
            compact.save(folder / f"{network}.compact.{ending}")
    subprocess.run([os.environ[variable], SCRIPT, "run", folder], check=True)
    return folder


def answers(path):
    error = Path(f"{path}.error")
    assert not error.exists(), error.read_text()
    return np.load(f"{path}.npy")


def ops_in(path):
    graph_def = read_model(path).meta_graphs[0].graph_def
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    return [node.op for body in bodies for node in body]


@pytest.mark.parametrize("ending", VARIANTS)
@pytest.mark.parametrize("network", NETWORKS)
def test_the_answers_are_the_same(folder, network, ending):
    source, result = (folder / f"{network}.{e}" for e in (VARIANTS[ending][0], f"result.{ending}"))
    expected = answers(source)[0]
    for found in answers(result):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5 * abs(expected).max())
    assert len(ops_in(result)) < len(ops_in(source))


@pytest.mark.parametrize(("ending", "error"), [("v1", 0.01), ("v2", 0.05)])
@pytest.mark.parametrize("network", NETWORKS)
def test_compressed_weights_load(folder, network, ending, error):
    expected = answers(folder / f"{network}.{ending}")
    found = answers(folder / f"{network}.compact.{ending}")
    np.testing.assert_allclose(found, expected, atol=error * abs(expected).max())


@pytest.mark.parametrize("ending", ["pb", "v1", "v2"])
def test_the_rewrites_that_the_release_can_run_are_made(folder, ending):
    convolutional = ops_in(folder / f"convolutional.result.{ending}")
    assert not {"FusedBatchNormV3", "Pad"}.intersection(convolutional)
    assert ("VarHandleOp" in convolutional) == (ending != "pb")
    assert "BlockLSTM" in ops_in(folder / f"lstm.result.{ending}")
    assert "Unique" not in ops_in(folder / f"features.result.{ending}")
