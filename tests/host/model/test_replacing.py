import os
import sys
from pathlib import Path

import numpy as np
import pytest

import tfgraft
from tests.host.commands import run, write_graph
from tests.host.model.builders import MODELS, contents
from tfgraft.model.reading import read_model
from tfgraft.model.staging import publish_copy
from tfgraft_api import StatusError

PLUGIN = """
import replacing_helper
def init_graph(params):
    params.device_type = "CPU"
    params.optimizer.optimize_func = lambda *_: None
"""


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("precious")


def replace(out, model=MODELS / "tiny_cnn"):
    stored = read_model(model)
    publish_copy(stored, out, source=stored, force=True)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["1/saved_model.pb", "9/saved_model.pb"], r"Serving base folder.*out/10\."),
        (["notes.txt"], "holds notes.txt and is no model"),
        (["assets/logo.png"], "is no model"),
        (["saved_model.pb/notes.txt"], "is no model"),
        (["saved_model.pb", "train.py"], "holds train.py, which is no part"),
        (["saved_model.pb", ".git/HEAD"], "holds .git/HEAD"),
        (["saved_model.pb", "2/saved_model.pb"], "holds 2/saved_model.pb"),
        (["saved_model.pb", "debug/notes.txt"], "holds debug/notes.txt"),
        (["saved_model.pb", "variables/best.index"], "holds variables/best.index"),
    ],
)
def test_a_folder_with_more_than_a_model_stays(tmp_path, files, cause):
    make(tmp_path / "out", *files)
    before = contents(tmp_path)
    with pytest.raises(StatusError, match=cause):
        replace(tmp_path / "out")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "files",
    [[], ["saved_model.pbtxt", "assets.extra/a/b", "variables/variables.data-00001-of-00002"]],
)
def test_a_model_or_an_empty_folder_is_replaced(tmp_path, files):
    (tmp_path / "out").mkdir()
    make(tmp_path / "out", *files)
    replace(tmp_path / "out")
    replace(tmp_path / "fresh")
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")


@pytest.mark.parametrize(("model", "name"), [("tiny_cnn", "out"), ("tiny_cnn.pb", "out.pb")])
@pytest.mark.parametrize(
    ("create", "cause"),
    [
        (os.mkfifo, "a pipe"),
        (lambda path: path.symlink_to("file"), "is a link to file"),
        (lambda path: path.symlink_to("nowhere"), "is a link to nowhere"),
    ],
)
def test_links_and_special_files_stay(tmp_path, model, name, create, cause):
    make(tmp_path, "file")
    create(tmp_path / name)
    before = (tmp_path / name).lstat().st_ino, contents(tmp_path)
    with pytest.raises(StatusError, match=cause):
        replace(tmp_path / name, MODELS / model)
    assert ((tmp_path / name).lstat().st_ino, contents(tmp_path)) == before


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    write_graph(tmp_path / "m.pb", "x = Placeholder(float32[2]); y = Abs(x)")
    np.savez("samples.npz", x=np.ones(2))
    Path("acme.py").write_text(PLUGIN)
    Path("replacing_helper.py").touch()
    yield tmp_path
    sys.modules.pop("replacing_helper", None)


@pytest.mark.parametrize("name", ["samples.npz", "acme.py", "replacing_helper.py"])
@pytest.mark.parametrize("before", [[], ["out.pb", "--html"]])
def test_what_the_run_reads_stays(work, before, name):
    files = contents(work)
    flags = ["--force", "--no-verify", "--samples", "samples.npz", "--plugin", "acme.py"]
    result = run("optimize", "m.pb", *before, name, *flags)
    assert result.exit_code == 1
    assert "which this run reads" in result.stderr
    assert contents(work) == files


def test_a_folder_of_samples_stays(tmp_path):
    make(tmp_path, "saved_model.pb", "assets.extra/requests.txt")
    flags = ["--force", "--no-verify", "--samples", tmp_path / "assets.extra"]
    assert "which this run reads" in run("optimize", MODELS / "tiny_cnn", tmp_path, *flags).stderr


@pytest.mark.parametrize("name", ["m.pb", "samples.npz"])
def test_a_result_remembers_what_it_read_in_another_folder(work, name):
    result = tfgraft.optimize("m.pb", samples="samples.npz", verify=False)
    os.chdir(work.parent)
    for save in (result.save, result.save_html):
        with pytest.raises(StatusError, match=r"the input|this run reads"):
            save(work / name, force=True)
