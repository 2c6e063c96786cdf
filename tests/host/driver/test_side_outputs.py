import shutil
from itertools import pairwise

import pytest

import tfgraft
from tests.host.commands import graph_def, run, write_graph
from tests.host.model.builders import MODELS, contents

FOLDS = "x = Placeholder(float32[2]); y = Mul(Identity(x), AddV2(1.0, 2.0))"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_graph(tmp_path / "m.pb", FOLDS)
    return tmp_path


def optimize(*arguments, model="m.pb", out="out.pb"):
    return run("optimize", model, out, "--no-verify", *arguments)


def test_one_graph_for_each_pass_that_changed_it(folder):
    assert optimize("--dump-passes", "a/b").exit_code == 0
    dumps = sorted((folder / "a" / "b").iterdir())
    assert [path.stem for path in dumps] == [
        "000-start",
        "001-dependencies",
        "002-constant-folding",
    ]
    assert tfgraft.diff("m.pb", dumps[0]).same
    assert tfgraft.diff("out.pb", dumps[-1]).same
    assert not any(tfgraft.diff(*pair).same for pair in pairwise(dumps))


def test_the_page_may_lie_among_the_dumps_of_an_empty_folder(folder):
    (folder / "debug").mkdir()
    assert optimize("--dump-passes", "debug", "--html", "debug/report.html").exit_code == 0
    assert {"000-start.pb", "report.html"} < contents(folder / "debug").keys()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--html", "mine/notes.txt"], "already exists"),
        (["--html", "mine", "--force"], "is a folder"),
        (["--html", "model/report.html", "--force"], "would change the input"),
        (["--html", "model/saved_model.pb", "--force"], "would change the input"),
        (["--html", "out", "--force"], "overlaps the output"),
        (["--html", "out/report.html"], "overlaps the output"),
        (["--html", "mine/notes.txt/report.html"], "cannot be written"),
        (["--dump-passes", "mine", "--force"], "not an empty folder"),
        (["--dump-passes", "mine/notes.txt", "--force"], "not an empty folder"),
        (["--dump-passes", ".", "--force"], "overlaps the output"),
        (["--dump-passes", "model/passes"], "would change the input"),
        (["--dump-passes", "same", "--html", "same"], "in the way"),
    ],
)
def test_a_bad_path_is_refused_and_nothing_is_written(folder, arguments, cause):
    shutil.copytree(MODELS / "tiny_cnn", folder / "model")
    (folder / "mine").mkdir()
    (folder / "mine" / "notes.txt").write_text("precious")
    before = contents(folder)
    result = optimize(*arguments, model="model", out="out")
    assert result.exit_code == 1
    assert cause in result.stderr
    assert contents(folder) == before


def test_a_failed_run_leaves_neither(folder):
    result = optimize("--dump-passes", "passes", "--html", "report.html", "--outputs", "missing")
    assert (result.exit_code, list(contents(folder))) == (1, ["m.pb"])


def test_force_replaces_the_page(folder):
    (page := folder / "report.html").write_text("old")
    assert optimize("--html", page, "--force").exit_code == 0
    assert page.read_text(encoding="utf-8").strip().startswith("<!DOCTYPE html>")
    assert str(folder) not in page.read_text(encoding="utf-8")


def test_from_python_each_is_written_once(folder):
    result = tfgraft.optimize(graph_def(FOLDS), verify=False, html="a.html", dump_passes="passes")
    written = contents(folder)
    result.save("other.pbtxt")  # Another format, so the passes run again.
    result.save_html("b.html")
    assert contents(folder).items() >= written.items()
    assert contents(folder).keys() - written.keys() == {"other.pbtxt", "b.html"}
    assert (folder / "b.html").read_bytes() == written["a.html"]
