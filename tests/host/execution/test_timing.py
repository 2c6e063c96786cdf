import sys
from pathlib import Path

import numpy as np
import pytest

from tests.host.verification.models import graph
from tfgraft.execution.figures import Spread, Timing
from tfgraft.execution.timing import Budget, RunError, Runner, open_runner, time_in_turn
from tfgraft.execution.workload import Workload
from tfgraft.model.options import Options
from tfgraft.model.reading import read_model
from tfgraft.verification.workloads import find_workloads

X = "x = Placeholder(float32[2, 4]); "


def workload(text):
    return Workload.of_graph(graph(text), ["y:0"])


def test_the_speedup_is_the_median_of_each_round_s_ratio():
    timing = Timing.of([2, 20, 9, 4, 3], [1, 10, 1, 2, 3])
    assert timing.a_seconds == Spread(median=4, low=3, high=9)
    assert timing.speedup == Spread(median=2, low=2, high=2)


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ([1.1] * 9, [1] * 9, (True, False)),
        ([1] * 9, [1.1] * 9, (False, True)),
        ([1.02] * 9, [1] * 9, (False, False)),
        ([1.5] * 5 + [0.9] * 4, [1] * 9, (False, False)),
        ([1.5] * 4 + [0.9], [1] * 5, (False, False)),
        ([1.5] * 18 + [0.9] * 7, [1] * 25, (True, False)),
        ([1.1], [1], (False, False)),
        ([2], [1], (True, False)),
        ([60e-6] * 9, [50e-6] * 9, (False, False)),
    ],
)
def test_a_change_counts_only_beyond_the_noise(a, b, verdict):
    timing = Timing.of(a, b)
    assert (timing.is_faster, timing.is_slower) == verdict


def test_the_rounds_end_early_only_when_the_answer_is_clear():
    budget = Budget(10, most_rounds=20, ends_when_clear=True)
    assert budget.is_spent([[2] * 5, [1] * 5], elapsed=0)
    assert not budget.is_spent([[2] * 4, [1] * 4], elapsed=99)
    assert not budget.is_spent([[1, 2] * 5, [1] * 10], elapsed=0)
    assert budget.is_spent([[1, 2] * 5, [1] * 10], elapsed=10)
    assert budget.is_spent([[1, 2] * 10, [1] * 20], elapsed=0)


def test_every_workload_has_a_turn_in_every_round():
    workloads = [workload(X + f"y = {op}(x)") for op in ("Abs", "Exp", "Tanh")]
    times = time_in_turn(workloads, Budget(0, fewest_rounds=4), clutter_bytes=1000)
    assert np.shape(times) == (3, 4)
    assert np.min(times) > 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y = Reshape(x, Cast(Sum(x, 1), DstT=int32))", "reshape"),
        ('y = MatchingFiles("*")', "harm"),
    ],
)
def test_a_failure_names_its_workload(text, words):
    with pytest.raises(RunError, match=words) as raised:
        time_in_turn([workload(X + "y = Abs(x)"), workload(X + text)], Budget(0))
    assert raised.value.position == 1


def threads_alive(source, request):
    return len(list(Path("/proc/self/task").iterdir()))


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
@pytest.mark.parametrize("prefers_objects", [False, True])
def test_one_worker_serves_any_number_of_threads(prefers_objects):
    model = read_model("fixtures/models/tiny_cnn")
    workloads = find_workloads(model, [], Options(), prefers_objects=prefers_objects)
    alive = {}
    for threads in (1, 11):
        with open_runner(workloads, threads) as runner:
            runner.start_ups()
            alive[threads] = runner.call(threads_alive)
    assert alive[11] - alive[1] > 15  # Ten more within an op, and ten more between ops.


@pytest.mark.parametrize(("empty", "expected"), [(1, [[3], [7]]), (5, [[1], [5]])])
def test_an_empty_call_is_taken_off_but_never_the_whole_time(monkeypatch, empty, expected):
    times = iter([[[4], [8]], [[empty]]])
    monkeypatch.setattr(Runner, "latencies", lambda *_, **__: next(times))
    assert time_in_turn([workload(X + "y = Abs(x)")] * 2, Budget(0)) == expected
