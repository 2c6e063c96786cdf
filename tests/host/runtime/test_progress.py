import io
import time

from rich.console import Console

from tfgraft.cli import meter
from tfgraft.runtime.progress import Task, announce, counting, lasting, watching


def test_the_estimate_follows_the_steps_so_far():
    task = Task("call", total=8, done=2, started=100, advanced=120)
    line = meter.describe("Verifying", [task], started=60, now=125)
    assert line == "[1:05] Verifying, call 3 of 8 (about 0:55 left)"


def test_there_is_no_estimate_before_the_first_step_or_past_the_end():
    tasks = [Task("round", total=3, started=0), Task(seconds=5, started=0)]
    assert meter.describe("Timing", tasks, 0, 2) == "[0:02] Timing, round 1 of 3 (about 0:03 left)"
    assert meter.describe("Timing", tasks, 0, 9) == "[0:09] Timing, round 1 of 3"


def test_a_task_is_listed_only_while_it_runs():
    with watching() as tasks:
        for item in counting("abc", "letter"):
            with lasting(1):
                assert [task.done for task in tasks] == ["abc".index(item), 0]
            if item == "b":
                break
        assert tasks == []


def test_a_log_gets_plain_lines(monkeypatch):
    monkeypatch.setattr(meter, "_LINE_SECONDS", 0.01)
    log, deadline = io.StringIO(), time.monotonic() + 30
    with meter.meter(Console(file=log, force_terminal=False), "dots"), lasting(600):
        announce("Running [bold]\x1b[2J")
        while log.getvalue().count("[bold]") < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
    assert log.getvalue().count("Running [bold]") >= 2
    assert log.getvalue().endswith(" left)\n")
    assert "\x1b" not in log.getvalue()
