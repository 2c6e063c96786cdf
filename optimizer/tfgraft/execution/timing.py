"""Time workloads against each other on the default runtime, in rounds of one turn each."""

from __future__ import annotations

import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from tensorflow.core.framework.graph_pb2 import GraphDef

from tfgraft.execution import loaders, stopwatch
from tfgraft.execution.figures import Mix, Timing
from tfgraft.execution.sandbox import LOAD_TIMEOUT_FACTOR, Failure, Sandbox, unload
from tfgraft.execution.workload import Workload
from tfgraft.runtime.progress import counting, lasting
from tfgraft.runtime.worker import Worker, borrowed_worker
from tfgraft_api import Code, StatusError

T = TypeVar("T")
Times: TypeAlias = list[list[float]]
"""For each workload, its mean seconds for a call in every round."""

_MOST_OVERHEAD = 0.75
"""As a share of the shortest call. What is left must stand out from the noise."""


class RunError(StatusError):
    """A workload failed, crashed or did not finish."""

    def __init__(self, position: int, failure: Failure) -> None:
        super().__init__(Code.FAILED_PRECONDITION, f"The model cannot run: {failure.reason}")
        self.position = position
        self.failure = failure


@dataclass(frozen=True)
class Budget:
    """When the rounds end."""

    seconds: float
    fewest_rounds: int = 5
    most_rounds: int = sys.maxsize
    ends_when_clear: bool = False
    """As soon as each workload's ratio to the first is known well enough."""
    threshold: float | None = None
    """A ratio is then not known well enough while it may lie on either side of this."""

    def is_spent(self, times: Times, elapsed: float) -> bool:
        first, *others = times
        if len(first) < self.fewest_rounds:
            return False
        if elapsed >= self.seconds or len(first) >= self.most_rounds:
            return True
        return self.ends_when_clear and all(self._is_clear(Timing.of(first, b)) for b in others)

    def _is_clear(self, timing: Timing) -> bool:
        if (
            self.threshold is not None
            and abs(timing.speedup.median - self.threshold) <= timing.margin
        ):
            return False
        return timing.is_clear


class Runner:
    """Loads several workloads side by side. Its methods raise `RunError`."""

    def __init__(self, workloads: Sequence[Workload], sandboxes: Sequence[Sandbox]) -> None:
        self._workloads = workloads
        self._sandboxes = sandboxes
        self._turns: list[list[list[float]]] = [[] for _ in workloads]
        """For each workload and round, the seconds of each request."""

    def start_ups(self) -> Times:
        """Load each and make its first call. This comes before all else."""
        return self._take_turns(self._start_up, Budget(0, fewest_rounds=1))

    def latencies(
        self, budget: Budget, *, turn_seconds: float = 0.0, clutter_bytes: int = 0
    ) -> Times:
        """Reading `clutter_bytes` before each call does to the caches what other layers would."""

        def turn(position: int) -> float:
            requests = self._workloads[position].requests
            seconds = self._attempt(position, stopwatch.turn, requests, turn_seconds, clutter_bytes)
            self._turns[position].append(seconds)
            return statistics.fmean(seconds)

        return self._take_turns(turn, budget)

    def mix(self) -> Mix | None:
        """Of the first two workloads, after `latencies`. None if they have one request."""
        return Mix.of(*self._turns[:2]) if self._workloads[0].requests[1:] else None

    def call(self, function: Callable[..., T], *args: Any, position: int = 0) -> T:
        """Call `function(source, request, *args)` for that workload's typical request."""
        return self._attempt(position, function, self._workloads[position].request, *args)

    def call_each(
        self, function: Callable[..., T], *args: Any, position: int = 0, most: int = sys.maxsize
    ) -> list[T]:
        """The same for each of its requests, or for the `most` that are evenly spaced."""
        requests = self._workloads[position].requests
        chosen = requests[:: math.ceil(len(requests) / most)]
        return [self._attempt(position, function, request, *args) for request in chosen]

    def _attempt(self, position: int, function: Callable[..., T], *args: Any) -> T:
        workload, sandbox = self._workloads[position], self._sandboxes[position]
        timeout_factor = LOAD_TIMEOUT_FACTOR * workload.timeout_factor
        outcome = sandbox.attempt(function, sandbox.source, *args, timeout_factor=timeout_factor)
        if isinstance(outcome, Failure):
            raise RunError(position, outcome)
        return outcome

    def _start_up(self, position: int) -> float:
        return self.call(stopwatch.start_up, self._workloads[position].loader, position=position)

    def _take_turns(self, measure: Callable[[int], float], budget: Budget) -> Times:
        times: Times = [[] for _ in self._workloads]
        order, started = list(range(len(times))), time.monotonic()

        def take_round() -> None:
            for position in order:
                times[position].append(measure(position))
            order.reverse()

        for _ in counting(range(max(budget.fewest_rounds, 1)), "round"):
            take_round()
        with lasting(budget.seconds - (time.monotonic() - started)):
            while not budget.is_spent(times, time.monotonic() - started):
                take_round()
        return times


@contextmanager
def open_runner(
    workloads: Sequence[Workload],
    threads: int = 1,
    *,
    new_processes: bool = False,
    instrument: Callable[[GraphDef], None] | None = None,
) -> Iterator[Runner]:
    """They share a worker that is kept for later, unless each is to have a new process."""
    with ExitStack() as resources:
        if new_processes:
            workers = [resources.enter_context(closing(Worker())) for _ in workloads]
        elif any(each.spec.libraries for each in workloads):  # Kernels cannot be unloaded.
            workers = [resources.enter_context(closing(Worker()))] * len(workloads)
        else:
            workers = [resources.enter_context(borrowed_worker())] * len(workloads)
            resources.callback(unload, workers[0])
        sandboxes = []
        for workload, worker in zip(workloads, workers, strict=True):
            worker.start()
            sandbox = Sandbox(workload.spec, worker, threads=threads, instrument=instrument)
            sandboxes.append(resources.enter_context(closing(sandbox)))
        # Nothing is timed while another worker still imports TensorFlow.
        for position, sandbox in enumerate(sandboxes):
            failure = sandbox.attempt(loaders.start_threads, timeout_factor=LOAD_TIMEOUT_FACTOR)
            if failure := failure or sandbox.load_libraries():
                raise RunError(position, failure)
        yield Runner(workloads, sandboxes)


def time_in_turn(
    workloads: Sequence[Workload], budget: Budget, *, threads: int = 1, clutter_bytes: int = 0
) -> Times:
    """The latencies alone, less that of an empty call. Raises `RunError`.

    With cold caches, an empty call takes longer than many a layer, and would hide what one gains.
    """

    def latencies(those: Sequence[Workload], within: Budget) -> Times:
        with open_runner(those, threads) as runner:
            runner.start_ups()
            return runner.latencies(within, clutter_bytes=clutter_bytes)

    times, (empty,) = latencies(workloads, budget), latencies([Workload.empty()], Budget(0))
    overhead = min(statistics.median(empty), _MOST_OVERHEAD * min(map(min, times)))
    return [[seconds - overhead for seconds in each] for each in times]
