import os
import time

import numpy as np
import pytest

from tfgraft.runtime.worker import Worker, WorkerLost, borrowed_worker
from tfgraft_api import StatusError

HALF_AN_ANSWER = """[
    bytes(10**6), type("Exit", (), {"__reduce__": lambda _: __import__("os")._exit(7)})()
]"""


def test_a_worker_is_another_process_and_is_kept():
    pids = []
    for _ in range(2):
        with borrowed_worker() as worker:
            pids.append(worker.call(os.getpid, timeout=60))
    assert pids[0] == pids[1] != os.getpid()


def test_an_exception_comes_back_and_the_worker_lives_on():
    with borrowed_worker() as worker:
        with pytest.raises(RuntimeError, match="ValueError: invalid literal"):
            worker.call(int, "one", timeout=60)
        assert worker.is_running


@pytest.mark.slow
def test_a_crash_or_a_timeout_costs_only_the_child():
    worker = Worker()
    with pytest.raises(WorkerLost, match="was killed by SIGABRT"):
        worker.call(os.abort, timeout=60)
    pid = worker.call(os.getpid, timeout=60)
    with pytest.raises(WorkerLost, match="did not finish") as lost:
        worker.call(time.sleep, 60, timeout=0.1)
    assert lost.value.timed_out
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_large_array_comes_back_whole_and_writable():
    with borrowed_worker() as worker:
        array = worker.call(np.negative, np.arange(3_000_000), timeout=60)
    np.testing.assert_array_equal(array, -np.arange(3_000_000))
    assert array.flags.writeable


@pytest.mark.slow
def test_a_child_that_ends_within_its_answer_is_lost():
    with borrowed_worker() as worker, pytest.raises(WorkerLost, match="exited with status 7"):
        worker.call(eval, HALF_AN_ANSWER, timeout=60)


@pytest.mark.slow
def test_the_timeout_covers_the_whole_answer():
    stalling = HALF_AN_ANSWER.replace('"os")._exit(7)', '"time").sleep(600)')
    with borrowed_worker() as worker, pytest.raises(WorkerLost, match="did not finish") as lost:
        worker.call(eval, stalling, timeout=1)
    assert not lost.value.is_external


def test_a_child_without_memory_says_so():
    with borrowed_worker() as worker, pytest.raises(StatusError, match="not enough memory"):
        worker.call(bytearray, 2**60, timeout=60)


def test_a_child_that_cannot_start_is_no_fault_of_the_call(monkeypatch):
    monkeypatch.setattr("sys.executable", "/no/such/python")
    with pytest.raises(WorkerLost, match="could not start") as lost:
        Worker().call(os.getpid, timeout=60)
    assert lost.value.is_external
