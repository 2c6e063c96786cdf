import functools
import json
import shlex

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.commands import graph_def, run, write_graph
from tests.host.verification.models import save_v2
from tfgraft.driver.speed import Speed, advice, skipped_arithmetic
from tfgraft.execution.figures import Timing
from tfgraft.execution.timing import open_runner
from tfgraft.execution.tracing import flops_of_call
from tfgraft.execution.workload import Workload
from tfgraft.model.options import Options
from tfgraft.model.reading import read_model
from tfgraft.report.speed import speed_lines
from tfgraft.verification.workloads import find_workloads
from tfgraft_api import StatusError

X = "x = Placeholder(float32[None, 3]); "
DENSE = X + "y = MatMul(Identity(x), random(float32[3, 4]))"


def test_the_summary_leads_with_the_latency_at_the_sizes_of_the_samples(tmp_path):
    model, samples = write_graph(tmp_path / "dense.pb", DENSE), tmp_path / "samples.npz"
    np.savez(samples, x=np.ones((7, 3), np.float32))
    flags = ["--samples", samples, "--threads", 2]
    lines = run("optimize", model, tmp_path / "a.pb", *flags).stdout.splitlines()
    lines = [line for line in lines if not line.startswith("Slower")]  # By chance, it may be.
    assert [line.split()[0] for line in lines[:2]] == ["Latency", "Start-up"]
    assert lines[2] == "Fed x:0 [7, 3] to the graph, on 2 threads."


def test_timing_comes_with_verification_and_changes_no_byte(tmp_path):
    model, timed, untimed = write_graph(tmp_path / "dense.pb", DENSE), "a.pb", "b.pb"
    data = json.loads(run("optimize", model, tmp_path / timed, "--json").stdout)
    assert data["speedup"] == data["speed"]["latency"]["speedup"]["median"] > 0
    assert data["speed"]["sizes_are_guessed"]
    data = json.loads(run("optimize", model, tmp_path / untimed, "--json", "--no-verify").stdout)
    assert (data["speedup"], data["speed"]) == (None, None)
    assert (tmp_path / timed).read_bytes() == (tmp_path / untimed).read_bytes()


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (DENSE, {"device": "GPU"}, "device GPU"),
        ('y = MatchingFiles("*")', {}, "no call"),
        (X + 'y = Abs(x); z = MatchingFiles("*")', {}, "MatchingFiles"),
    ],
)
def test_what_cannot_be_timed_is_still_optimized(text, options, words):
    report = tfgraft.optimize(graph_def(text), **options).report
    assert report.speedup is None
    assert words in report.why_not_timed


@pytest.mark.parametrize("threads", [0, 10**6, 1.5])
def test_a_bad_number_of_threads_is_refused(threads):
    with pytest.raises(StatusError, match="threads"):
        tfgraft.optimize(graph_def(DENSE), threads=threads, verify=False)


@pytest.mark.parametrize(
    ("before", "words"),
    [
        ([0.02] * 8, "20.0 ms -> 10.0 ms: 2.00 times as fast"),
        ([0.008] * 8, "slower, at 0.80"),
        ([0.009, 0.013] * 4, "too noisy to tell, at 0.90 to 1.30"),
        ([0.0099, 0.0102] * 4, "no measurable change"),
    ],
)
def test_the_verdict_follows_the_spread_of_the_rounds(before, words):
    latency, start_up = Timing.of(before, [0.01] * 8), Timing.of([0.03], [0.01])
    lines = speed_lines(Speed(latency, start_up, None, {}, False, 1, "CPU time", None))
    assert words in lines[0]
    assert lines[1].endswith("about the same")


WIDE = "x = Placeholder(float32[8, 64]); w = random(float32[64, 64])\n"
BY_ROWS = """
def first(a: float32[8, 64], b: float32[64, 64]):
    return MatMul(Slice(a, [0, 0], [2, -1]), b)
def every(a: float32[8, 64], b: float32[64, 64]):
    return MatMul(a, b)
"""
CHOICE = "y = StatelessIf({}(Max(x, [0, 1]), 99.0), [x, w], then_branch=first, else_branch=every{})"
LOWERED = ", _lower_using_switch_merge=True"


@pytest.mark.parametrize(
    ("result", "share"),
    [
        ("y = MatMul(x, w)", 0),
        ("y = MatMul(Slice(x, [0, 0], [2, -1]), w)", 0.75),
        (CHOICE.format("Less", LOWERED), 0.75),
        (CHOICE.format("Greater", LOWERED), 0),
        (CHOICE.format("Less", ""), 0.75),
    ],
)
def test_the_skipped_share_counts_what_ran_even_inside_a_function(result, share):
    texts = (WIDE + "y = MatMul(x, w)", BY_ROWS + WIDE + result)
    workloads = [Workload.of_graph(graph_def(text), ["y:0"]) for text in texts]
    with open_runner(workloads) as runner:
        runner.start_ups()
        flops = [runner.call(flops_of_call, position=each) for each in (0, 1)]
    assert skipped_arithmetic(workloads, flops) == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(("share", "shown"), [(None, []), (0.03, []), (0.79, ["79%"])])
def test_the_skipped_share_gets_a_line_only_if_it_is_large(share, shown):
    timing = Timing.of([0.03], [0.01])
    lines = speed_lines(Speed(timing, timing, None, {}, False, 1, "CPU time", None, share))
    assert [line.split()[1] for line in lines if line.startswith("Skipped")] == shown


@pytest.mark.parametrize(
    ("text", "seconds", "options", "flag"),
    [
        (DENSE, 0.01, {}, "--tune"),
        (DENSE, 0.0001, {}, None),
        (DENSE, 0.01, {"exact": True}, None),
        (
            X + "y = Reshape(x, Shape(x))",
            0.01,
            {"samples": [{"x": [[1] * 3] * n} for n in (1, 2)]},
            None,
        ),
        (X + "y = Tanh(x)", 0.01, {}, None),
        (X + "y = Reshape(x, Shape(x))", 0.01, {}, "--set-shape x:0=1,3"),
        (X + "y = Reshape(x, Shape(x))", 0.01, {"set_shape": {"x": [2, 3]}}, None),
    ],
)
def test_advice_names_only_a_flag_that_has_something_to_work_on(text, seconds, options, flag):
    [workload] = find_workloads(read_model(graph_def(text)), [], Options(**options))
    given = advice(workload, seconds, Options(**options))
    assert given is None if flag is None else flag in given


def test_tuning_is_advised_only_where_products_take_most_of_the_time():
    start = "x = Placeholder(float32[256, 256]); m = MatMul(x, random(float32[256, {}]))\n"
    products = start.format(1024) + "y = Relu(m)"
    others = start.format(2) + "y = Lgamma(Tile(Abs(m), [1, 1024]))"
    for text, is_advised in ((products, True), (others, False)):
        speed = tfgraft.optimize(graph_def(text), passes=[]).report.speed
        assert ("--tune" in (speed.advice or "")) == is_advised


def test_the_advised_shape_can_be_pasted_and_removes_the_shape_ops(tmp_path):
    text = X + "y = Add(x, Cast(GatherV2(Shape(x), 0, 0), DstT=float32))"
    model = write_graph(tmp_path / "sized.pb", text)
    words = shlex.split(tfgraft.optimize(model).report.speed.advice)
    flag = words[words.index("--set-shape") :][:2]
    data = json.loads(run("optimize", model, tmp_path / "out.pb", "--json", *flag).stdout)
    assert "Shape" not in data["after"]["ops"]
    assert data["speed"]["advice"] is None


@pytest.mark.parametrize(("depth", "is_advised"), [(3, False), (300, True)])
def test_signatures_are_advised_where_other_traces_are_much_of_the_model(
    tmp_path, depth, is_advised
):
    def other(x):
        return functools.reduce(lambda x, _: tf.sin(x), range(depth), x)

    given = tfgraft.optimize(save_v2(tmp_path, tf.negative, other=other)).report.speed.advice
    assert ("--signatures serving_default" in (given or "")) == is_advised
