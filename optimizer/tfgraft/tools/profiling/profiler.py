"""Run a model, and time each node."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable

from tfgraft.execution import stopwatch, tracing
from tfgraft.execution.graph_index import GraphIndex, TensorName
from tfgraft.execution.loaders import Loader
from tfgraft.execution.timing import open_runner
from tfgraft.execution.workload import Workload
from tfgraft.model.model import StoredModel
from tfgraft.model.options import Options
from tfgraft.runtime.progress import lasting
from tfgraft.tools.profiling import totals
from tfgraft.tools.profiling.records import Profile
from tfgraft.verification.workloads import find_workloads
from tfgraft_api import Code, StatusError

_LATENCY_SECONDS = 0.05
_TRACE_SECONDS = 2.0


def profile_model(
    stored: StoredModel, options: Options, progress: Callable[[str], None]
) -> Profile:
    progress("Finding inputs")
    [workload] = find_workloads(stored, [], options)
    _check_shaped(workload, options.set_shape)
    progress("Tracing")
    return profile_workload(workload, options.threads)


def profile_workload(workload: Workload, threads: int) -> Profile:
    if workload.loader is not Loader.SESSION:
        message = "Only a session can be traced, and it cannot keep this model's anonymous tables."
        raise StatusError(Code.UNIMPLEMENTED, f"{message} Time the whole with tfgraft bench.")
    with open_runner([workload], threads, instrument=tracing.expose_functions) as runner:
        runner.start_ups()
        calls = len(workload.requests)
        latencies = runner.call_each(stopwatch.best_wall_time, _LATENCY_SECONDS / calls)
        with lasting(_TRACE_SECONDS):
            kernels = tracing.averaged(runner.call_each(tracing.trace, _TRACE_SECONDS / calls))
    nodes = totals.by_node(kernels, GraphIndex(workload.spec.meta_graph.graph_def))
    path = workload.spec.model.given_path
    return Profile(
        path=None if path is None else str(path),
        signature=workload.signature,
        inputs=dict(workload.inputs),
        threads=threads,
        latency_seconds=statistics.fmean(latencies),
        op_seconds=sum(node.seconds for node in nodes),
        flops=sum(node.flops for node in nodes),
        ops=totals.by_op(nodes),
        scopes=totals.by_scope(nodes),
        nodes=nodes,
        calls=calls,
        samples=workload.samples,
    )


def _check_shaped(workload: Workload, shaped: Iterable[str]) -> None:
    for name in shaped:
        if (
            name not in workload.inputs
            and str(TensorName.parse(name)) not in workload.request.feeds
        ):
            known = ", ".join(workload.inputs) or "none"
            message = f'--set-shape: "{name}" is no input. The inputs are: {known}.'
            raise StatusError(Code.NOT_FOUND, message)
