import os
from pathlib import Path

import pytest

# TensorFlow reads these once, on import. The traps' expected values assume no oneDNN.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

_LEFT_OUT_IS_AN_ERROR = "error:Left out"


def pytest_configure(config):
    """A pass that is left out fails the test, here or in a process that the test starts.

    A test that expects it says so with `pytest.warns(tfgraft.LeftOutWarning)`.
    """
    config.addinivalue_line("filterwarnings", _LEFT_OUT_IS_AN_ERROR)
    filters = (os.environ.get("PYTHONWARNINGS"), _LEFT_OUT_IS_AN_ERROR)
    os.environ["PYTHONWARNINGS"] = ",".join(filter(None, filters))


@pytest.fixture(scope="session")
def real_models():
    """The folder of published models, which is no part of the project."""
    if "TFGRAFT_MODELS" not in os.environ:
        pytest.skip("set TFGRAFT_MODELS to the folder of real models")
    return Path(os.environ["TFGRAFT_MODELS"])


@pytest.fixture(scope="session")
def pretrained():
    """The folder into which `benchmarks/export_pretrained.py` has written MiniLM."""
    if "TFGRAFT_PRETRAINED" not in os.environ:
        pytest.skip("set TFGRAFT_PRETRAINED to the folder of exported models")
    return Path(os.environ["TFGRAFT_PRETRAINED"])


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """An empty temporary folder, for this process and those that it starts."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return folder
