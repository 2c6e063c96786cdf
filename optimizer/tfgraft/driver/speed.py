"""What a run gained, measured, and what might gain more."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfgraft.execution import tracing
from tfgraft.execution.figures import Mix, Timing
from tfgraft.execution.graph_index import GraphIndex
from tfgraft.execution.loaders import Loader
from tfgraft.execution.stopwatch import clock_name
from tfgraft.execution.timing import Budget, RunError, Runner, open_runner
from tfgraft.execution.workload import Workload
from tfgraft.model.options import Options
from tfgraft.model.signature_defs import dense_tensors, signature_names
from tfgraft_api import ops

_MOST_SECONDS = 4.0
_MOST_ROUNDS = 25
_MOST_COUNTED = 16
_GATE_SECONDS = 20.0
"""For `--min-speedup`, while the answer is open."""
_WORTH_DROPPING_NODES = 300
_TURN_SECONDS = 0.0015
_WORTH_TUNING_SECONDS = 1e-3
"""A shorter call is mostly the runtime's own work for each node, and not arithmetic."""
_PRODUCTS, _ATTENTION = (r"MatMul|Conv[23]D|Einsum", 0.5), (r"BatchMatMul|Softmax", 0.15)
"""The runtime's ops that a flag speeds up, and the share of a call from which that shows."""


@dataclass(frozen=True)
class Speed:
    """The original is A, and the result is B."""

    latency: Timing
    start_up: Timing
    """Loading and the first call, once."""
    signature: str | None
    inputs: dict[str, list[int]]
    sizes_are_guessed: bool
    threads: int
    clock: str
    advice: str | None
    """Flags that are likely to help."""
    skipped_arithmetic: float | None = None
    """The share of the original's floating-point operations that the result did not perform.

    None for a call too short for them to matter, or if a trace cannot count them.
    """
    mix: Mix | None = None
    """If several requests were timed. `latency` is then that of the mean call."""


def measure(workloads: Sequence[Workload], options: Options) -> Speed:
    """The workloads are the original's and the result's. Raises `RunError`."""
    with open_runner(workloads, options.threads) as runner:
        start_up = Timing.of(*runner.start_ups())
        latency = Timing.of(
            *runner.latencies(_budget(start_up, options.min_speedup), turn_seconds=_TURN_SECONDS)
        )
        result, seconds = workloads[1], latency.b_seconds.median
        shares = {}
        if seconds >= _WORTH_TUNING_SECONDS and result.loader is Loader.SESSION:
            with suppress(RunError):  # It only decides on a hint.
                shares = runner.call(tracing.shares_of_ops, position=1)
        is_counted = latency.a_seconds.median >= _WORTH_TUNING_SECONDS
        is_counted &= all(each.loader is Loader.SESSION for each in workloads)
        flops = [_flops(runner, position) for position in (0, 1)] if is_counted else []
    skipped = skipped_arithmetic(workloads, flops) if is_counted else None
    hints = (advice(result, seconds, options, shares), signature_advice(result, options))
    return Speed(
        latency=latency,
        start_up=start_up,
        signature=result.signature,
        inputs=dict(result.inputs),
        sizes_are_guessed=bool(result.free_inputs) and options.samples is None,
        threads=options.threads,
        clock=clock_name(options.threads),
        advice=" ".join(filter(None, hints)) or None,
        skipped_arithmetic=skipped,
        mix=runner.mix(),
    )


def skipped_arithmetic(workloads: Sequence[Workload], flops: Sequence[int | None]) -> float | None:
    """`flops` is what a trace showed of the original and the result, as they were timed.

    One that hid some of its work is loaded again, with its functions inlined.
    """
    before, after = (
        _exposed_flops(workload) if known is None else known
        for workload, known in zip(workloads, flops, strict=True)
    )
    return 1 - after / before if before and after is not None else None


def _exposed_flops(workload: Workload) -> int | None:
    with suppress(RunError), open_runner([workload], instrument=tracing.expose_functions) as runner:
        runner.start_ups()
        return _flops(runner, 0)
    return None


def _flops(runner: Runner, position: int) -> int | None:
    with suppress(RunError):
        counts = runner.call_each(tracing.flops_of_call, position=position, most=_MOST_COUNTED)
        return None if None in counts else sum(filter(None, counts))
    return None


def _budget(start_up: Timing, min_speedup: float | None) -> Budget:
    """In proportion to the model, so that a small one is not kept waiting."""
    if min_speedup is not None:
        return Budget(_GATE_SECONDS, 7, ends_when_clear=True, threshold=min_speedup)
    seconds = 3 * (start_up.a_seconds.median + start_up.b_seconds.median)
    fewest = 7 if seconds < _MOST_SECONDS else 2
    return Budget(min(seconds, _MOST_SECONDS), fewest, _MOST_ROUNDS, ends_when_clear=True)


def advice(
    result: Workload, seconds: float, options: Options, shares: Mapping[str, float] | None = None
) -> str | None:
    """Judged by the ops that the result's timed call still has, and their `shares` of its time."""

    def is_much(kind: tuple[str, float]) -> bool:
        pattern, least = kind
        return (
            shares is None or sum(s for op, s in shares.items() if re.search(pattern, op)) >= least
        )

    graph = GraphIndex(result.spec.meta_graph.graph_def)
    left = graph.ops_run_by(graph.needed_by(result.request.fetches))
    if options.keep_variables and left & ops.VARIABLES:
        return "Without --keep-variables, the weights become constants that passes can fold."
    if options.exact and left & ops.FUSED_BATCH_NORMS and left & ops.PRODUCTS:
        return "Without --exact, batch norms can be folded into the weights."
    has_products = left & ops.PRODUCTS and is_much(_PRODUCTS)
    if seconds >= _WORTH_TUNING_SECONDS and has_products and not (options.tune or options.exact):
        return "--tune may gain more: it times other ways to compute the largest layers."
    may_compile = not (options.xla or options.exact or options.portable)
    if (
        options.tune
        and may_compile
        and {"Softmax", "BatchMatMulV2"} <= left
        and is_much(_ATTENTION)
    ):
        return "--xla may gain more: it also tries compiling attention and the steps around it."
    dense = [key for key in result.free_inputs if "#" not in key]  # Not a sparse tensor's parts.
    shapes = {tuple(array.shape for array in each.feeds.values()) for each in result.requests}
    is_our_batch = result.samples is not None and "rows" in result.samples.unit
    if dense and len(shapes) == 1 and not is_our_batch and left & ops.SHAPE_QUERIES:
        sizes = (f"{key}={','.join(map(str, result.inputs[key]))}" for key in dense)
        flags = " ".join(f"--set-shape {shlex.quote(each)}" for each in sizes)
        return f"If the sizes never change, {flags} removes the work on shapes."
    if "Assert" in left and "checks" not in options.strip:
        return "If the inputs are always valid, --strip checks removes the assertions."
    return None


def signature_advice(result: Workload, options: Options) -> str | None:
    """Where a third of the result's nodes serve only its other signatures and saved functions."""
    meta_graph = result.spec.meta_graph
    if options.signatures or result.signature not in set(meta_graph.signature_def):
        return None
    graph = GraphIndex(meta_graph.graph_def)

    def size(signatures: Iterable[str], traces: Iterable[str] = ()) -> int:
        outputs = (dense_tensors(meta_graph.signature_def[name].outputs) for name in signatures)
        nodes = graph.needed_by(tensor for each in outputs for tensor in each.values())
        called = graph.functions_run_by([*nodes, *(NodeDef(op=name) for name in traces)])
        return len(nodes) + sum(len(graph.functions[name].node_def) for name in called)

    assert result.signature is not None
    total = size(signature_names(meta_graph), meta_graph.object_graph_def.concrete_functions)
    others = total - size([result.signature])
    if others < max(_WORTH_DROPPING_NODES, total / 3):
        return None
    return (
        f"If you call nothing else, --signatures {shlex.quote(result.signature)} leaves out the "
        "other traces, so that optimizing and loading take less time."
    )
