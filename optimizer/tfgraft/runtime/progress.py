"""Steps and long loops say here how far they are, for whoever is watching. Usually nobody is."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")


@dataclass(eq=False)
class Task:
    """Work that takes a number of steps, or a given time."""

    unit: str = ""
    total: int = 0
    seconds: float | None = None
    done: int = 0
    started: float = field(default_factory=time.monotonic)
    advanced: float = 0.0
    """When the last step ended."""

    def seconds_left(self, now: float) -> float | None:
        """None until there is something to go by, and once it is overdue."""
        if self.seconds is not None:
            end = self.started + self.seconds
        elif self.done:
            end = self.started + (self.advanced - self.started) * self.total / self.done
        else:
            return None
        return end - now if end > now else None


_watched: ContextVar[list[Task] | None] = ContextVar("tasks", default=None)
_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


@contextmanager
def watching(listener: Callable[[str], None] | None = None) -> Iterator[list[Task]]:
    """A list of this thread's running tasks, the outermost first. `listener` hears each step."""
    tasks: list[Task] = []
    tokens = _watched.set(tasks), _listener.set(listener)
    try:
        yield tasks
    finally:
        _watched.reset(tokens[0])
        _listener.reset(tokens[1])


def announce(step: str) -> None:
    """Name the step that begins, as in "Verifying"."""
    if listener := _listener.get():
        listener(step)


def counting(items: Collection[T], unit: str) -> Iterator[T]:
    """Go through items that take about equally long. `unit` names one, as in "graph"."""
    with _running(Task(unit, len(items))) as task:
        for item in items:
            yield item
            task.advanced = time.monotonic()
            task.done += 1


@contextmanager
def lasting(seconds: float) -> Iterator[None]:
    """For work that goes on until its time is up."""
    with _running(Task(seconds=seconds)):
        yield


@contextmanager
def _running(task: Task) -> Iterator[Task]:
    tasks = _watched.get()
    tasks = [] if tasks is None else tasks
    tasks.append(task)
    try:
        yield task
    finally:
        tasks.remove(task)
