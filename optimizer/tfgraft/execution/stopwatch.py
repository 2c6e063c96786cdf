"""Time a model in the worker that has loaded it. Only a worker runs these functions."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfgraft.execution import loaders
from tfgraft.execution.loaders import Loader, ModelFolder, Request

_CALLS_PER_TURN = 3
_LONG_TURN_SECONDS = 0.1


def clock_name(threads: int) -> str:
    return "CPU time" if threads == 1 else "wall time"


def _clock(source: ModelFolder) -> Callable[[], float]:
    """CPU time is not disturbed by other programs, but it adds up the threads."""
    return time.process_time if source.threads == 1 else time.perf_counter


def start_up(source: ModelFolder, request: Request, loader: Loader) -> float:
    """The seconds for loading the model and calling it once."""
    loaders.unload(source)
    loaders.start_threads()
    clock = _clock(source)
    started = clock()
    loaders.start(source, loader, grappler=True, fresh=True, alone=False)
    with loaders.plain_errors():
        loaders.loaded(source).bind(request)()
    return clock() - started


def turn(
    source: ModelFolder, requests: Sequence[Request], at_least: float, clutter_bytes: int
) -> list[float]:
    """For each request, the median seconds of a few calls, or of one if they are slow or many."""
    clock, clutter = _clock(source), _clutter(clutter_bytes)
    seconds: list[float] = []
    with loaders.plain_errors():
        calls = list(map(loaders.loaded(source).bind, requests))
        began = time.monotonic()
        while not seconds or not _is_enough(len(seconds), time.monotonic() - began, at_least):
            for call in calls:
                clutter.max()
                started = clock()
                call()
                seconds.append(clock() - started)
    return [statistics.median(seconds[at :: len(calls)]) for at in range(len(calls))]


def best_wall_time(source: ModelFolder, request: Request, at_least: float) -> float:
    """The seconds of a call as a trace takes those of a kernel, so that the two can be compared."""
    seconds: list[float] = []
    with loaders.plain_errors():
        call = loaders.loaded(source).bind(request)
        while len(seconds) < _CALLS_PER_TURN or sum(seconds) < at_least:
            started = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - started)
    return min(seconds)


def _is_enough(calls: int, elapsed: float, at_least: float) -> bool:
    return elapsed >= at_least and (calls >= _CALLS_PER_TURN or elapsed >= _LONG_TURN_SECONDS)


@functools.lru_cache(maxsize=1)
def _clutter(size: int) -> NDArray[Any]:
    return np.ones(size // 8 + 1)
