"""A forked worker needs a parent in which TensorFlow has not run, so each test has its own."""

import os
import select
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="no fork")]

START = """
import os, signal
from tfgraft.cli import interrupts
from tfgraft.runtime.starting import import_tensorflow, may_fork_after_import
from tfgraft.runtime.worker import Worker, WorkerLost

def double(number):
    return int(tf.add(number, number))

def crash():
    os.write(2, b"last words")
    signal.raise_signal(signal.SIGTERM)

interrupts.install()
tf = import_tensorflow()
assert may_fork_after_import()
worker = Worker()
worker.start(fork=True)
"""


def lines_of(program):
    command = [sys.executable, "-c", START + program]
    return subprocess.check_output(command, text=True, timeout=120).splitlines()


def test_both_sides_run_tensorflow_and_no_fork_may_follow():
    program = "print(double(1), worker.call(double, 2, timeout=60), may_fork_after_import())"
    assert lines_of(program) == ["2 4 False"]


def test_its_crash_is_reported_and_a_new_worker_takes_over():
    program = """
try:
    worker.call(crash, timeout=60)
except WorkerLost as lost:
    print(lost.cause, lost.log, worker.call(abs, -3, timeout=60), sep="\\n")
"""
    assert lines_of(program) == ["was killed by SIGTERM", "last words", "3"]


def test_it_ends_with_its_parent_even_while_it_is_busy():
    program = """
import threading, time
threading.Timer(1, os._exit, [0]).start()
worker.call(time.sleep, 600, timeout=600)
"""
    reader, writer = os.pipe()  # It closes once neither process holds it.
    subprocess.check_call([sys.executable, "-c", START + program], pass_fds=[writer], timeout=120)
    os.close(writer)
    assert select.select([reader], [], [], 30)[0]
    os.close(reader)
