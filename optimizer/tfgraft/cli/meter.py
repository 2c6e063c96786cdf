"""Show which step a command is at, and how long that may still take."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console

from tfgraft.report.text import plain
from tfgraft.runtime.progress import Task, watching

_REDRAW_SECONDS = 0.2
_LINE_SECONDS = 10.0


@contextmanager
def meter(console: Console, spinner: str) -> Iterator[None]:
    """A terminal gets a spinner, and a log gets lines."""
    step, started, finished = "Working", time.monotonic(), threading.Event()

    def set_step(name: str) -> None:
        nonlocal step
        step = name

    def keep_showing() -> None:
        while not finished.wait(_REDRAW_SECONDS if console.is_interactive else _LINE_SECONDS):
            text = plain(describe(step, list(tasks), started, time.monotonic()))
            if console.is_interactive:
                status.update(text)
            else:
                console.print(text, soft_wrap=True)

    with watching(set_step) as tasks, console.status(step, spinner=spinner) as status:
        thread = threading.Thread(target=keep_showing, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()


def describe(step: str, tasks: Sequence[Task], started: float, now: float) -> str:
    """As in "[0:42] Verifying, call 3 of 8 (about 1:10 left)"."""
    line = f"[{_clock(now - started)}] {step}"
    for task in tasks:
        line += f", {task.unit} {task.done + 1} of {task.total}" if task.total > 1 else ""
        if (left := task.seconds_left(now)) and left >= 1:
            line += f" (about {_clock(math.ceil(left))} left)"
    return line


def _clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"
