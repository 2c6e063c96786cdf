"""`tfgraft.inspect`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, TensorInfo

from tfgraft.driver.summary import ModelStatistics
from tfgraft.execution.workload import typical
from tfgraft.model import interfaces
from tfgraft.model.folder import asset_files
from tfgraft.model.model import StoredModel
from tfgraft.model.opening import open_graph
from tfgraft.model.options import Options, PathLike, SampleSource
from tfgraft.model.reading import Source, read_model
from tfgraft.model.shapes import Dims, Known, Tracer, filled, sizes_of
from tfgraft.model.signature_defs import DEFAULT_SIGNATURE, dense_tensors, signature_names
from tfgraft.plugins.contract import check_input
from tfgraft.plugins.native.op_libraries import using_op_libraries
from tfgraft.tools.inspection import contents, endpoints, flops
from tfgraft.tools.inspection.command import optimize_command
from tfgraft.tools.inspection.findings import GraphSummary, Inspection, Signature, TensorSummary
from tfgraft.transforms.values import narrowed
from tfgraft.verification.traffic import read_samples
from tfgraft_api import Code, Graph, Interface, Node, StatusError, Value, ops, reachable


def inspect(
    model: Source,
    *,
    samples: SampleSource | None = None,
    set_shape: Mapping[str, Sequence[int | None]] | None = None,
    op_library: Sequence[PathLike] = (),
) -> Inspection:
    """Describe a model, in memory or at a path. Nothing in it is run.

    FLOPs are counted at the sizes that `samples` and `set_shape` give to inputs.
    """
    options = Options(op_library=op_library, samples=samples)
    options.check()
    stored = read_model(model)
    with using_op_libraries(options.op_library):
        calls = read_samples(stored, options).calls
        feeds = calls[typical([each.arrays for each in calls])].feeds if calls else {}
        sampled = {name: np.shape(value) for name, value in feeds.items()}
        return _inspect(stored, {**sampled, **(set_shape or {})}, options.op_library)


def _inspect(
    stored: StoredModel, shapes: Mapping[str, Sequence[int | None]], op_library: Sequence[PathLike]
) -> Inspection:
    summaries, input_names = [], set()
    for meta_graph in stored.meta_graphs:
        graph = open_graph(stored, meta_graph)
        check_input(graph.library)
        survey = _Survey(graph, meta_graph, shapes)
        summaries.append(survey.summary())
        input_names |= survey.input_names
    if unknown := shapes.keys() - input_names:
        known = ", ".join(sorted({each.name for summary in summaries for each in summary.inputs}))
        raise StatusError(Code.NOT_FOUND, f'"{min(unknown)}" is no input. The inputs are: {known}.')
    last = summaries[-1]
    inputs, outputs = (
        [graph.value(each.tensor) for each in side] for side in (last.inputs, last.outputs)
    )
    statistics = ModelStatistics.of(stored)
    return Inspection(
        path=statistics.path,
        format=statistics.format,
        bytes=statistics.bytes,
        nodes=statistics.nodes,
        functions=statistics.functions,
        ops=statistics.ops,
        graphs=summaries,
        command=optimize_command(stored, graph, inputs, outputs, op_library),
    )


class _Survey:
    def __init__(
        self, graph: Graph, meta_graph: MetaGraphDef, shapes: Mapping[str, Sequence[int | None]]
    ) -> None:
        self._graph, self._meta_graph = graph, meta_graph
        self._signatures = {k: meta_graph.signature_def[k] for k in signature_names(meta_graph)}
        interfaces.preserve_signatures(graph, self._signatures)  # Refuses a missing tensor.
        graph.interface = Interface()
        inputs = {n.output: sizes_of(n.declared_shape) for n in graph.find(*ops.INPUTS)}
        for signature in self._signatures.values():
            for value, sizes in self._declared(signature.inputs).items():
                if value in inputs:
                    inputs[value] = filled(inputs[value], sizes)
        tracer = Tracer()
        self._as_declared = tracer.trace(graph, {v: Known(sizes) for v, sizes in inputs.items()})
        named = list(self._names_of(inputs))
        self.input_names = {name for name, _ in named}
        self._given = {v: narrowed(inputs[v], shapes[n], n) for n, v in named if n in shapes}
        fed = {value: _batch_of_one(sizes) for value, sizes in (inputs | self._given).items()}
        self._one_call = (Tracer(evaluates=True) if self._given else tracer).trace(graph, fed)
        self._needed: set[Node] = set()

    def _names_of(self, inputs: Collection[Value]) -> Iterator[tuple[str, Value]]:
        """An input goes by its node, its tensor and its keys in signatures."""
        for value in inputs:
            yield from ((value.node.name, value), (f"{value.node.name}:0", value))
        for signature in self._signatures.values():
            yield from ((k, v) for k, v in self._values(signature.inputs).items() if v in inputs)

    def summary(self) -> GraphSummary:
        signatures = {key: self._signature(key) for key in self._signatures}
        first = next(iter(signatures.values()), None)
        main = signatures.get(DEFAULT_SIGNATURE, first) or self._likely_signature()
        library = self._graph.library
        return GraphSummary(
            tags=list(self._meta_graph.meta_info_def.tags),
            signatures=list(signatures.values()),
            inputs=main.inputs,
            outputs=main.outputs,
            flops=main.flops,
            parameters=contents.count_parameters(library, self._needed),
            largest_constants=contents.largest_constants(library),
            variables=contents.variables(library),
            tables=contents.tables(library),
            assets=sorted({asset.filename for asset in asset_files(self._meta_graph)}),
            devices=contents.devices(library),
            unregistered_ops=contents.unregistered_ops(library),
        )

    def _signature(self, key: str) -> Signature:
        signature = self._signatures[key]
        declared = self._declared(signature.inputs) | self._declared(signature.outputs)
        inputs, outputs = map(self._values, (signature.inputs, signature.outputs))
        return self._describe(key, inputs, outputs, declared)

    def _likely_signature(self) -> Signature:
        outputs = endpoints.likely_outputs(self._graph)
        inputs = endpoints.likely_inputs(self._graph, outputs)
        return self._describe("", {v.name: v for v in inputs}, {v.name: v for v in outputs}, {})

    def _describe(
        self,
        name: str,
        inputs: Mapping[str, Value],
        outputs: Mapping[str, Value],
        declared: Mapping[Value, Dims],
    ) -> Signature:
        def tensor(key: str, value: Value) -> TensorSummary:
            sizes = filled(self._as_declared.sizes(value), declared.get(value))
            dtype = value.dtype and value.dtype.name
            return TensorSummary(key, f"{value.node.name}:{value.port}", dtype, sizes)

        needed = _between(list(inputs.values()), list(outputs.values()))
        self._needed |= needed
        given = {key: self._given[value] for key, value in inputs.items() if value in self._given}
        return Signature(
            name,
            [tensor(key, value) for key, value in inputs.items()],
            [tensor(key, value) for key, value in outputs.items()],
            replace(flops.estimate(self._one_call, needed, free_batch=not given), at_shapes=given),
        )

    def _values(self, infos: Mapping[str, TensorInfo]) -> dict[str, Value]:
        """A signature may also name a node that has no outputs, to have it run."""
        names = dense_tensors(infos).items()
        graph = self._graph
        return {key: graph.value(name) for key, name in names if name and graph[name].outputs}

    def _declared(self, infos: Mapping[str, TensorInfo]) -> dict[Value, Dims]:
        dense = {key: value for key, value in self._values(infos).items() if key in infos}
        # Old exporters leave the shape out, which reads as a scalar's.
        return {value: sizes_of(infos[key].tensor_shape) or None for key, value in dense.items()}


def _batch_of_one(sizes: Dims) -> Known:
    return Known((1, *sizes[1:]) if sizes and sizes[0] is None else sizes)


def _between(inputs: Sequence[Value], outputs: Sequence[Value]) -> set[Node]:
    """The nodes that run when those inputs are fed and those outputs are fetched."""
    fed = set(inputs)

    def sources(node: Node) -> list[Node]:
        return [*(value.node for value in node.inputs if value not in fed), *node.control_inputs]

    return set(reachable((value.node for value in outputs if value not in fed), sources))
