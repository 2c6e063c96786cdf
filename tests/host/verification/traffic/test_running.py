"""Every command runs on the one mix, and counts what the original rejects."""

import json

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.commands import run, write_graph
from tests.host.plugins.fakes import plugin_of
from tests.host.verification.models import check, graph, save_v1
from tests.host.verification.traffic.test_reading import logged, write_records
from tfgraft.execution.figures import Mix
from tfgraft.execution.sandbox import Cause, Failure
from tfgraft.model.samples import Place, Sample
from tfgraft.model.warmup import WARMUP_FILE
from tfgraft.verification import Status
from tfgraft.verification.screening import Screening

LOOKUP = "x = Placeholder(int32[None]); y = GatherV2([1.0, 2.0, 4.0], x, 0)"
SUMS = "x = Placeholder(float32[None, None]); y = Sum(Abs(x), 1)"
MIX = [{"x": np.ones((1, length), np.float32)} for length in (3, 9, 5)]


def test_a_fault_that_only_a_later_request_shows():
    x = "x = Placeholder(float32[None]); "
    wrong = x + "y = SelectV2(Equal(x, 77.0), 0.0, Abs(x))"
    requests = [{"x": [float(n)]} for n in range(70, 80)]
    assert check(x + "y = Abs(x)", wrong, samples=requests).status == Status.MISMATCH


def test_rejected_rows_are_counted_and_the_others_used(tmp_path):
    model = write_graph(tmp_path / "m.pb", LOOKUP)
    (tmp_path / "a.csv").write_text("x\n0\n7\n2\n9\n")
    (tmp_path / "b,c.txt").write_text("1\n")
    flags = ["--samples", tmp_path / "a.csv", "--samples", tmp_path / "b,c.txt"]
    shown = run("optimize", model, tmp_path / "out.pb", *flags).stdout
    assert "Samples: used 3 of 5 rows." in shown
    assert f"The original rejects 2, such as {tmp_path}/a.csv, row 3: indices[0] = 7" in shown
    assert "Requests  median" in shown
    assert "a mix of 2 calls" in shown


@pytest.mark.parametrize("command", ["optimize", "verify", "bench"])
def test_samples_that_are_all_rejected_are_an_error(tmp_path, command):
    model, out = write_graph(tmp_path / "m.pb", LOOKUP), tmp_path / "out.pb"
    (tmp_path / "a.json").write_text(json.dumps([{"x": 7}, {"x": 9}]))
    second = out if command == "optimize" else model
    done = run(command, model, second, "--samples", tmp_path / "a.json")
    assert (done.exit_code, out.exists()) == (1, False)
    assert "The original rejects all 2 rows that were tried." in done.stderr


def test_a_call_that_needs_too_much_memory_is_shortened():
    def attempt(sample):
        return Failure(Cause.TOO_LARGE, "") if len(sample.feeds["x"]) > 10 else None

    screening, place = Screening(), Place("a.npz")
    request = Sample({"x": np.ones(100)}, (place,), batched=("x",))
    assert screening.admit(request, attempt, attempt) is None
    assert (screening.used, screening.shortened) == ({place}, {place: 6})


def test_plugins_and_timing_see_the_requests_that_were_read_once():
    seen = []

    def optimize(state, graph, item):
        seen.extend(array.tolist() for (array,) in item.observe([graph["y"].output]))

    report = tfgraft.optimize(graph(SUMS), plugins=[plugin_of(optimize)], samples=iter(MIX)).report
    assert seen == [[3], [9], [5]]
    assert (report.speed.mix.calls, report.speed.inputs) == (3, {"x:0": [1, 5]})
    assert (report.verification.samples.used, report.verification.samples.unit) == (3, "requests")


def test_percentiles_are_over_requests_and_not_over_rounds():
    steady = [float(n) for n in range(101)]
    mix = Mix.of([steady, steady, [1000.0] * 101], [[each / 2 for each in steady]])
    assert mix == Mix(101, 50, 95, 25, 47.5)


def test_a_profile_is_that_of_the_mean_call():
    model = graph("x = Placeholder(float32[None, None]); y = MatMul(x, x, transpose_b=True)")
    profile = tfgraft.profile(model, samples=MIX)
    assert (profile.calls, profile.flops) == (3, round(2 * (3 + 9 + 5) / 3))
    assert tfgraft.inspect(model, samples=MIX).graphs[0].flops.count == 2 * 5


def test_warm_up_requests_join_the_guesses(tmp_path):
    def fussy(name, scale):
        def build():
            x = tf.compat.v1.placeholder(tf.float32, [None])
            return {"x": x}, {"y": tf.reshape(x, [70, 150]) * scale}

        return save_v1(tmp_path / name, build)

    original, wrong = fussy("a", 2.0), fussy("b", 3.0)
    (original / WARMUP_FILE).parent.mkdir()
    requests = [logged("gone", x=[1.0]), logged(x=[1.0]), logged(x=np.arange(10_500, dtype="f"))]
    write_records(original / WARMUP_FILE, requests)
    assert check(original, wrong).status == Status.MISMATCH
    assert tfgraft.profile(original).inputs == {"x": [10_500]}
