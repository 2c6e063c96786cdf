"""What a release pipeline relies on: exit codes, nothing written after a miss, and a clear log."""

from dataclasses import replace

import pytest
import tensorflow as tf
from rich.console import Console
from typer.testing import CliRunner

import tfgraft
from tests.host.commands import graph_def, run, write_graph
from tests.host.model.builders import MODELS
from tests.host.verification.models import save_v2
from tfgraft.cli.commands import app
from tfgraft.execution.figures import Timing
from tfgraft.execution.timing import Budget
from tfgraft.report.terminal import render_report

X = "x = Placeholder(float32[None, 3]); "
PLAIN, HARMFUL = X + "y = Abs(Identity(x))", 'z = MatchingFiles("*")'


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        (HARMFUL, ["--require-verified"], "is not verified"),
        (f"{PLAIN}; {HARMFUL}", ["--require-verified"], "Not checked: z:0"),
        (HARMFUL, ["--min-speedup", 0.01], "could not be timed"),
        (PLAIN, ["--min-speedup", 1000], "--min-speedup 1000: the speed-up is"),
    ],
)
def test_a_missed_gate_writes_nothing(tmp_path, text, flags, words):
    model = write_graph(tmp_path / "model.pb", text)
    result = run("optimize", model, tmp_path / "out.pb", "--html", tmp_path / "page.html", *flags)
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [model])
    assert words in result.stderr


def test_a_result_that_meets_the_gates_is_written(tmp_path):
    model, out = write_graph(tmp_path / "model.pb", PLAIN), tmp_path / "out.pb"
    assert run("optimize", model, out, "--require-verified", "--no-verify").exit_code == 2
    assert run("optimize", model, out, "--require-verified", "--min-speedup", 0.001).exit_code == 0
    assert out.exists()


@pytest.mark.parametrize(("threshold", "ends"), [(None, True), (1.5, True), (2.0, False)])
def test_timing_goes_on_while_the_gate_is_in_doubt(threshold, ends):
    times = [[1.99, 2.01] * 4, [1.0] * 8]
    assert Budget(20, ends_when_clear=True, threshold=threshold).is_spent(times, 1) == ends


def test_a_slower_result_says_so_first():
    report = tfgraft.optimize(graph_def(PLAIN)).report
    speed = replace(report.speed, latency=Timing.of([0.008] * 8, [0.01] * 8))
    with (console := Console(width=200)).capture() as output:
        console.print(render_report(replace(report, speed=speed)))
    assert output.get().startswith("Slower: a call of the result takes 25% longer")


def test_a_loops_variables_are_not_listed_as_inputs(tmp_path):
    def step(count, state, fixed):
        return count + 1, tf.tanh(state) * tf.cast(tf.shape(fixed)[1], tf.float32), fixed

    def loop(x):
        return tf.while_loop(lambda count, *_: count < tf.size(x), step, [0, x, x])[1]

    report = tfgraft.optimize(save_v2(tmp_path, loop), verify=False).report
    assert set(report.guarded_inputs) <= {"x"}
    assert "check added in a loop" in " ".join(report.notes)


def test_a_log_has_whole_names_and_no_list_of_variables(tmp_path):
    name = "a_long_scope/" * 8 + "y"
    model = write_graph(tmp_path / "model.pb", PLAIN, y=name)
    piped = CliRunner().invoke(app, ["verify", str(model), str(model)], env={"COLUMNS": None})
    assert name in piped.stdout
    command = ["optimize", MODELS / "tiny_cnn", tmp_path / "out", "--no-verify", "--force"]
    assert "Variables frozen" not in run(*command).stdout
    assert "Variables frozen" in run(*command, "--verbose").stdout
