"""`--op-library`: a model's own ops run in a child, and only when the user names their library."""

import json

import numpy as np
import pytest
from tensorflow.core.framework.types_pb2 import DT_FLOAT

import tfgraft
from tests.host.commands import graph_def, run
from tests.host.plugins.native.compiling import compile_plugin
from tfgraft.verification import Status
from tfgraft_api import StatusError, ops

pytestmark = pytest.mark.slow
TEXT = "x = Placeholder(dtype=float32, shape=[2, 3])\nown = Neg(Identity(x))\ny = Abs(own)"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("op_libraries")
    for name, factor in (("libgen.so", "-1"), ("libzero.so", "0")):
        compile_plugin("fixtures/plugins/own_kernel.c", folder / name, FACTOR=factor)
    model = graph_def(TEXT)
    (folder / "stock.pb").write_bytes(model.SerializeToString())
    [own] = (node for node in model.node if node.name == "own")
    own.op, own.attr["T"].type = "Gen", DT_FLOAT
    (folder / "model.pb").write_bytes(model.SerializeToString())
    return folder


def test_each_run_has_the_kernels_that_it_names_and_no_others(folder):
    models = folder / "stock.pb", folder / "model.pb"
    assert tfgraft.verify(*models, op_library=folder / "libgen.so").status == Status.VERIFIED
    assert tfgraft.verify(*models, op_library=folder / "libzero.so").status == Status.MISMATCH
    assert ops.definition("Gen") is None
    unnamed = tfgraft.optimize(folder / "model.pb").report.verification
    assert unnamed.status == Status.NOT_VERIFIED
    assert "the op Gen" in unnamed.summary
    assert "--op-library" in unnamed.summary


def test_a_module_is_imported_only_in_the_child(folder, tmp_path, monkeypatch):
    loading = f"import ctypes\nctypes.CDLL({str(folder / 'libgen.so')!r}).TF_InitKernel()"
    (tmp_path / "gen_ops.py").write_text(loading)
    monkeypatch.syspath_prepend(tmp_path)
    samples = {"x": np.arange(6, dtype=np.float32).reshape(2, 3)}
    report = tfgraft.optimize(folder / "model.pb", op_library="gen_ops", samples=samples).report
    assert report.verification.status == Status.VERIFIED
    assert report.speedup
    assert not ops.is_registered("Gen")


def test_the_other_commands_take_it(folder):
    def data(*words):
        result = run(*words, "--op-library", folder / "libgen.so", "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    model = folder / "model.pb"
    inspection = data("inspect", model)
    assert inspection["graphs"][0]["unregistered_ops"] == {}
    assert "--op-library" in inspection["command"]
    assert "Gen" in [each["op"] for each in data("profile", model)["ops"]]
    assert data("diff", model, model)["same"]
    assert data("bench", folder / "stock.pb", model, "--seconds", 0)["latency"]["rounds"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("absent.so", None, "there is no file"),
        ("absent_module", None, "there is no module absent_module"),
        ("text.so", "no library", "cannot load"),
        ("failing", "raise ImportError('wrong TensorFlow')", "failing cannot be imported: .*wrong"),
        ("crashing", "import os; os.abort()", "loaded crashing was killed by SIGABRT"),
    ],
)
def test_a_library_that_does_not_load_is_named(folder, tmp_path, monkeypatch, name, content, words):
    if content:
        (tmp_path / (name if "." in name else f"{name}.py")).write_text(content)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StatusError, match=words):
        tfgraft.inspect(folder / "model.pb", op_library=[name])
