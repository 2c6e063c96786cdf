import json
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

import tfgraft
from tests.host.commands import run, without_progress
from tests.host.plugins.fakes import traced
from tfgraft_api import EXACT, RuleSet, StatusError, op, rule
from tfgraft_passes import PASSES, BuiltinPass

MODELS = Path(__file__).parents[2] / "fixtures" / "models"
FROZEN = MODELS / "tiny_cnn.pb"


def test_optimize_ends_with_tables_and_a_verdict_when_verbose(tmp_path):
    result = run("optimize", FROZEN, tmp_path / "out.pbtxt", "--outputs", " scores, ", "--verbose")
    assert result.exit_code == 0
    for expected in (
        "before",
        "after",
        "nodes",
        "size",
        "pass scale-and-shift",
        "Verified",
        "largest error",
    ):
        assert expected in result.stdout
    assert 'name: "scores"' in (tmp_path / "out.pbtxt").read_text()


def test_json_is_the_only_thing_on_stdout(tmp_path):
    plugin = tmp_path / "chatty.py"
    plugin.write_text(
        "def init_graph(params):\n"
        "    params.device_type = 'CPU'\n"
        "    params.optimizer.optimize_func = lambda *_: print('hello')\n"
    )
    result = run("optimize", FROZEN, tmp_path / "out.pb", "--json", "--plugin", plugin)
    report = json.loads(result.stdout)
    assert report["after"]["nodes"] < report["before"]["nodes"]
    assert report["after"]["bytes"] == (tmp_path / "out.pb").stat().st_size
    assert report["verification"]["status"] == "verified"


def test_an_existing_output_needs_force(tmp_path):
    out = tmp_path / "out.pb"
    out.write_text("precious")
    refused = run("optimize", FROZEN, out, "--no-verify")
    assert (refused.exit_code, out.read_text()) == (1, "precious")
    assert "--force" in refused.stderr
    assert run("optimize", FROZEN, out, "--no-verify", "--force").exit_code == 0
    assert out.read_bytes() != b"precious"


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--outputs", "score"], 1, 'Did you mean "scores"'),
        (["--outputs", "scores:3"], 1, "only output 0"),
        (["--plugin", "nowhere.py"], 1, "no plugin file"),
        (["--device", "/device:CPU:0"], 1, "device type such as 'CPU'"),
        (["--exact", "--fast-math"], 2, "exclude each other"),
        (["--set-shape", "image=a,b"], 2, "not a list of sizes"),
        (["--set-value", "image"], 2, "NAME=VALUE"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing(tmp_path, flags, status, message):
    result = run("optimize", FROZEN, tmp_path / "out.pb", *flags)
    assert result.exit_code == status
    assert message in " ".join(result.stderr.replace("│", "").split())
    assert list(tmp_path.iterdir()) == []


def test_names_from_the_user_stay_text(tmp_path):
    result = run("optimize", FROZEN, tmp_path / "out.pb", "--outputs", "[red]a\x1b[2J")
    assert '"[red]a\\x1b[2J"' in result.stderr


@rule(op.Tanh("x"), accuracy=EXACT)
def wrong(x):
    return op.Sin(x)


def tanh_model():
    return traced(lambda: tf.tanh(tf.identity(tf.compat.v1.placeholder("float32", [3])), name="y"))


def test_a_wrong_built_in_pass_is_named_and_left_out(monkeypatch):
    planted = BuiltinPass("planted", RuleSet(wrong), "arithmetic_optimization")
    monkeypatch.setattr("tfgraft.plugins.schedule.PASSES", (*PASSES[:3], planted, *PASSES[3:]))
    with pytest.warns(tfgraft.LeftOutWarning, match="changed results: planted"):
        result = tfgraft.optimize(tanh_model())
    assert result.report.left_out == ["planted"]
    assert result.report.verification.status == "verified"
    assert [node.op for node in result.graph_def.node] == ["Placeholder", "Tanh"]


def test_a_wrong_plugin_is_named_and_fails_the_run():
    def acme(params):
        params.device_type = "CPU"
        params.optimizer.optimize_func = RuleSet(wrong)

    with pytest.raises(StatusError, match=r'plugin "acme" .* changes the model\'s results'):
        tfgraft.optimize(tanh_model(), plugins=[acme])


def test_a_result_can_be_saved_in_its_own_format_and_frozen(tmp_path):
    result = tfgraft.optimize(MODELS / "tiny_cnn", verify=False)
    result.save(tmp_path / "saved")
    result.save(tmp_path / "frozen.pb")
    assert "serving_default" in tf.saved_model.load(str(tmp_path / "saved")).signatures
    frozen = tf.compat.v1.GraphDef.FromString((tmp_path / "frozen.pb").read_bytes())
    assert "Conv2D" in {node.op for node in frozen.node}


@pytest.mark.parametrize(
    "arguments", [["--help"], ["--version"], ["optimize", "--help"], ["optimize", "a"]]
)
def test_help_version_and_usage_errors_do_not_import_tensorflow(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "tfgraft", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "typer" in done.stderr
    assert "tensorflow" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["optimize", "absent", "out"], "absent does not exist"),
        (["optimize", MODELS / "tiny_cnn", MODELS / "tiny_cnn.pb"], "add --force"),
        (["optimize", MODELS / "tiny_cnn", "out", "--plugin", "absent.py"], "no plugin file"),
        (["optimize", MODELS / "tiny_cnn", "out", "--min-speedup", "0"], "ratio above 0"),
        (["verify", MODELS / "tiny_cnn", MODELS], "is not a SavedModel"),
        (["profile", MODELS / "tiny_cnn", "--samples", "absent.csv"], "absent.csv"),
        (["inspect", MODELS / "tiny_cnn", "--op-library", "absent"], "no module absent"),
    ],
)
def test_a_wrong_path_or_flag_fails_before_tensorflow_is_imported(tmp_path, arguments, words):
    command = [sys.executable, "-X", "importtime", "-m", "tfgraft", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=tmp_path)
    assert done.returncode == 1
    assert words in done.stderr
    assert "tensorflow" not in done.stderr


@pytest.mark.slow
def test_tensorflows_noise_stays_out_of_the_terminal(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    command = [sys.executable, "-m", "tfgraft", "optimize", MODELS / "tiny_cnn", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert without_progress(done.stderr) == ""


def test_a_missing_argument_is_a_usage_error():
    result = run("optimize", FROZEN)
    assert result.exit_code == 2
    assert "Missing argument" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("closed", [">&-", "<&- >&- 2>&-"])
def test_it_works_with_closed_standard_streams(tmp_path, closed):
    command = [sys.executable, "-m", "tfgraft", "optimize", FROZEN, tmp_path / "out.pb"]
    subprocess.run(["sh", "-c", f'exec "$@" {closed}', "sh", *command], check=True, timeout=120)
    assert (tmp_path / "out.pb").exists()
