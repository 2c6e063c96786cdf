"""Record each kernel that a call runs, once the runtime has inlined, optimized and fused."""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.step_stats_pb2 import NodeExecStats
from tensorflow.core.framework.tensor_description_pb2 import TensorDescription
from tensorflow.core.protobuf.config_pb2 import RunMetadata, RunOptions

from tfgraft.execution import loaders
from tfgraft.execution.graph_index import GraphIndex, TensorName, attr_of, data_inputs
from tfgraft.execution.loaders import ModelFolder, Request
from tfgraft.model.graph_defs import names_called
from tfgraft_api import Cost, op_cost, ops

_NO_WORK = frozenset({"Const", "NoOp", "_Arg", "_Retval"})
"""The runtime spends time on these only while it traces."""
_FEWEST_TRACES, _MOST_TRACES = 3, 25
_STATEFUL_CALLS = frozenset({"While", "If", "Case", "StatefulPartitionedCall"})
_INTERFACE, _PREFERRED = "api_implements", "api_preferred_device"
"""Keras 2 marks its recurrent layers so, and the runtime inlines no function with the mark."""


@dataclass
class Kernel:
    """One node of the graph that the runtime made."""

    name: str
    op: str
    fused_ops: list[str]
    input_shapes: list[list[int] | None]
    output_shapes: list[list[int] | None]
    """In its first run."""
    seconds: float
    runs: int = 0
    cost: Cost = field(default_factory=Cost)
    """Like `seconds`, for all its runs in one call of the model."""


def expose_functions(graph_def: GraphDef) -> None:
    """Have the runtime inline every call, branch and loop, or a trace would not see inside."""
    graph = GraphIndex(graph_def)
    nodes = [node for body in graph.bodies() for node in body.node_defs]
    compiled = graph.functions_run_by(node for node in nodes if _is_compiled(node))
    # A call of a function for another device needs its twin for the CPU to keep its mark.
    called = (graph.functions[name] for name in graph.functions_run_by(graph.main.node_defs))
    swapped = {_text(f, _INTERFACE) for f in called if _text(f, _PREFERRED) not in (b"", b"CPU")}
    for body in graph.bodies():
        if body.function is not None:
            if body.function.signature.name in compiled or _is_compiled(body.function):
                continue
            body.function.attr.pop("_noinline", None)
            if _text(body.function, _INTERFACE) not in swapped:
                body.function.attr.pop(_INTERFACE, None)
                body.function.attr.pop(_PREFERRED, None)
        for node in body.node_defs:
            if not _is_compiled(node):
                node.attr.pop("_noinline", None)
                if node.op in ops.LOOPS | ops.CONDITIONALS:
                    node.attr["_lower_using_switch_merge"].b = True
                if body.function is not None and node.op in _STATEFUL_CALLS:
                    _return_control(body.function, node.name)


def _return_control(function: FunctionDef, name: str) -> None:
    """The runtime inlines no function with a stateful node that is not a control output."""
    if name not in function.control_ret.values() and name not in function.control_ret:
        function.signature.control_output.append(name)
        function.control_ret[name] = name


def _text(holder: Any, name: str) -> bytes:
    return bytes(holder.attr[name].s) if name in holder.attr else b""


def _is_compiled(holder: Any) -> bool:
    return "_XlaMustCompile" in holder.attr and holder.attr["_XlaMustCompile"].b


def trace(source: ModelFolder, request: Request, seconds: float) -> list[Kernel]:
    """In the worker: each kernel with its best time, over the calls that fit in `seconds`.

    A trace has only wall time, and other programs can only add to that.
    """
    with loaders.plain_errors():
        first = _traced_call(source, request, with_graphs=True)
        totals: list[Counter[str]] = []
        deadline = time.monotonic() + seconds
        while len(totals) < (_MOST_TRACES if time.monotonic() < deadline else _FEWEST_TRACES):
            totals.append(Counter())
            for event in _events(_traced_call(source, request, with_graphs=False)):
                totals[-1][event.node_name] += event.op_end_rel_nanos - event.op_start_rel_nanos

    kernels: dict[str, Kernel] = {}
    for node, inputs, outputs in _runs(first):
        if node.name not in kernels:
            best = min(total[node.name] for total in totals) / 1e9
            shapes = _shapes(inputs), _shapes(outputs)
            kernels[node.name] = Kernel(node.name, node.op, _fused_ops(node), *shapes, best)
        kernels[node.name].runs += 1
        kernels[node.name].cost += _cost(node, inputs, outputs)
    return list(kernels.values())


def averaged(traces: Sequence[Sequence[Kernel]]) -> list[Kernel]:
    """Each kernel in the mean call of several. It keeps the shapes that it had first."""
    by_name = defaultdict(list)
    for kernel in chain(*traces):
        by_name[kernel.name].append(kernel)

    def mean(figures: Iterable[float | None]) -> float:
        return sum(filter(None, figures)) / len(traces)

    return [
        replace(
            runs[0],
            seconds=mean(each.seconds for each in runs),
            runs=math.ceil(mean(each.runs for each in runs)),
            cost=Cost(
                round(mean(each.cost.flops for each in runs)),
                round(mean(each.cost.bytes for each in runs)),
            ),
        )
        for runs in by_name.values()
    ]


def flops_of_call(source: ModelFolder, request: Request) -> int | None:
    """In the worker: the arithmetic of one call, by the shapes that its kernels really got.

    None if some of it is hidden, as in a function that the runtime compiles or does not inline.
    """
    with loaders.plain_errors():
        metadata = _traced_call(source, request, with_graphs=True)
    total = Cost()
    for node, inputs, outputs in _runs(metadata):
        is_opaque = node.op.startswith(("Xla", "_Xla")) or not ops.is_registered(node.op)
        if is_opaque or set(names_called([node])) - {node.op}:
            return None
        total += _cost(node, inputs, outputs)
    return total.flops


def _runs(
    metadata: RunMetadata,
) -> Iterator[tuple[NodeDef, list[TensorDescription | None], list[TensorDescription]]]:
    """Each run of a kernel that does some work, with its inputs and outputs."""
    nodes = {node.name: node for graph in metadata.partition_graphs for node in graph.node}
    latest: dict[TensorName, TensorDescription] = {}
    for event in sorted(_events(metadata), key=lambda event: event.all_start_nanos):
        if (node := nodes.get(event.node_name)) is None:
            continue
        inputs = [latest.get(TensorName.parse(name)) for name in data_inputs(node)]
        produced = {output.slot: output.tensor_description for output in event.output}
        latest |= {TensorName(node.name, port): tensor for port, tensor in produced.items()}
        if node.op not in _NO_WORK:
            yield node, inputs, [produced[port] for port in sorted(produced)]


def shares_of_ops(source: ModelFolder, request: Request) -> dict[str, float]:
    """In the worker: how the time of one call divides among the runtime's ops."""
    with loaders.plain_errors():
        metadata = _traced_call(source, request, with_graphs=True)
    op_of = {node.name: node.op for graph in metadata.partition_graphs for node in graph.node}
    nanos: Counter[str] = Counter()
    for event in _events(metadata):
        if (op := op_of.get(event.node_name, "NoOp")) not in _NO_WORK:
            nanos[op] += event.op_end_rel_nanos - event.op_start_rel_nanos
    return {op: each / max(nanos.total(), 1) for op, each in nanos.items()}


def _traced_call(source: ModelFolder, request: Request, with_graphs: bool) -> RunMetadata:
    metadata = RunMetadata()
    options = RunOptions(trace_level=RunOptions.SOFTWARE_TRACE, output_partition_graphs=with_graphs)
    loaders.loaded_session(source).bind(request, options=options, run_metadata=metadata)()
    return metadata


def _events(metadata: RunMetadata) -> Iterator[NodeExecStats]:
    return (event for device in metadata.step_stats.dev_stats for event in device.node_stats)


def _shapes(tensors: Iterable[TensorDescription | None]) -> list[list[int] | None]:
    return [None if each is None else [dim.size for dim in each.shape.dim] for each in tensors]


def _fused_ops(node: NodeDef) -> list[str]:
    return [name.decode(errors="replace") for name in attr_of(node, "fused_ops").list.s]


def _cost(
    node: NodeDef, inputs: list[TensorDescription | None], outputs: list[TensorDescription]
) -> Cost:
    widths = [tf.as_dtype(each.dtype).size if each else 0 for each in (*inputs, *outputs)]
    cost = op_cost(node.op, _cost_attrs(node), _shapes(inputs), _shapes(outputs), widths)
    is_floating = bool(outputs) and tf.as_dtype(outputs[0].dtype).is_floating
    return cost if is_floating else Cost(0, cost.bytes)


def _cost_attrs(node: NodeDef) -> Mapping[str, Any]:
    return {
        "transpose_b": attr_of(node, "transpose_b").b,
        "adj_y": attr_of(node, "adj_y").b,
        "ksize": attr_of(node, "ksize").list.i,
        "equation": attr_of(node, "equation").s,
        "fused_ops": _fused_ops(node),
    }
