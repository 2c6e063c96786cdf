"""Time two models in turn, each in a process of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from tfgraft.execution.figures import Timing
from tfgraft.execution.stopwatch import clock_name
from tfgraft.execution.timing import Budget, RunError, open_runner
from tfgraft.model.model import StoredModel
from tfgraft.model.options import Options, PathLike, SampleSource
from tfgraft.model.reading import Source, read_model
from tfgraft.plugins.native.op_libraries import using_op_libraries
from tfgraft.runtime.progress import announce, counting
from tfgraft.tools.benchmarking.figures import Benchmark
from tfgraft.verification.workloads import find_workloads
from tfgraft_api import Code, StatusError

_START_UPS = 3
_FEWEST_ROUNDS = 9
_TURN_SECONDS = 0.02


def bench(
    a: Source,
    b: Source,
    /,
    *,
    batch: int = 1,
    threads: int = 1,
    seconds: float = 3.0,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    signature: str | None = None,
    tags: Sequence[str] = (),
    op_library: Sequence[PathLike] = (),
    samples: SampleSource | None = None,
    progress: Callable[[str], None] = announce,
) -> Benchmark:
    """Time both models on the default runtime. `seconds` is spent on latency."""
    if batch < 1 or not 0 <= seconds < float("inf"):
        message = "batch must be positive, and seconds 0 or more."
        raise StatusError(Code.INVALID_ARGUMENT, message)
    signatures = [signature] if signature else []
    options = Options(
        inputs=inputs,
        outputs=outputs,
        signatures=signatures,
        tags=tags,
        op_library=op_library,
        samples=samples,
        threads=threads,
    )
    options.check()
    progress("Reading")
    first, second = read_model(a), read_model(b)
    with using_op_libraries(options.op_library):
        return _time_both(first, second, options, batch, seconds, progress)


def _time_both(
    first: StoredModel,
    second: StoredModel,
    options: Options,
    batch: int,
    seconds: float,
    progress: Callable[[str], None],
) -> Benchmark:
    threads = options.threads
    progress("Finding inputs")
    workloads = find_workloads(first, [second], options, batch=batch, prefers_objects=True)

    start_ups = []
    try:
        with ExitStack() as processes:
            progress("Timing start-up")
            for _ in counting(range(_START_UPS), "round"):
                processes.close()
                runner = processes.enter_context(
                    open_runner(workloads, threads, new_processes=True)
                )
                start_ups.append([once for [once] in runner.start_ups()])
            progress("Timing calls")
            budget = Budget(seconds, _FEWEST_ROUNDS)
            latencies = runner.latencies(budget, turn_seconds=_TURN_SECONDS)
    except RunError as error:
        message = f"{'AB'[error.position]} cannot run: {error.failure.reason}"
        raise StatusError(error.code, message) from None
    return Benchmark(
        latency=Timing.of(*latencies),
        start_up=Timing.of(*zip(*start_ups, strict=True)),
        a_bytes=first.size,
        b_bytes=second.size,
        signature=workloads[0].signature,
        inputs=dict(workloads[0].inputs),
        threads=threads,
        clock=clock_name(threads),
        loader=str(workloads[0].loader),
        mix=runner.mix(),
        samples=workloads[0].samples,
    )
