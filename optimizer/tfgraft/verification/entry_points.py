"""The ways in which a model is called: its signatures, saved functions and named outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef

from tfgraft.execution.allowlist import RANDOM, RESTORERS, STATE_WRITERS, any_in
from tfgraft.execution.graph_index import GraphIndex, TensorName, attr_of, dims_of
from tfgraft.execution.loaders import Loader, SavedFunction
from tfgraft.model.model import Format, StoredModel
from tfgraft.model.options import Options
from tfgraft.model.samples import Sample
from tfgraft.model.shapes import Dims
from tfgraft.model.signature_defs import DEFAULT_SIGNATURE, dense_tensors, signature_names
from tfgraft_api import ops

Describer: TypeAlias = Callable[[Sequence[str]], Mapping[str, tuple[int, Dims]]]

_HANDLES = (tf.resource, tf.variant)
_LAST_WITHOUT_SCALARS = 21
"""Up to this GraphDef version, a placeholder's empty shape meant an unknown one."""


@dataclass(frozen=True)
class Input:
    key: str
    tensor: TensorName
    """In the main graph, or the argument of `EntryPoint.body`."""
    dtype: np.dtype[Any]
    shape: Dims
    optional: bool = False
    """It has a default, so some calls leave it out."""
    value: NDArray[Any] | None = None
    """The first sample, or what it is pinned to."""
    pinned: bool = False
    """The optimized model has `value` built in."""
    dense_shape: Dims = None
    """Of the sparse tensor whose indices these are."""

    @property
    def is_sampled(self) -> bool:
        return self.value is not None and not self.pinned

    def is_named(self, name: str) -> bool:
        return name == self.key or TensorName.parse(name) == self.tensor


@dataclass(frozen=True, eq=False)
class EntryPoint:
    name: str
    """Empty for the outputs of a plain graph."""
    inputs: tuple[Input, ...]
    outputs: Mapping[str, str]
    """The tensor, or the function's result, behind each key."""
    ops: frozenset[str]
    loaders: tuple[Loader, ...] = (Loader.SESSION,)
    targets: tuple[str, ...] = ()
    is_signature: bool = False
    function: SavedFunction | None = None
    body: str | None = None
    """The name of that function's trace in the library."""
    samples: tuple[Sample, ...] = ()
    """The user's, by its keys."""
    warm_ups: tuple[Sample, ...] = ()
    """The requests that the model brings along."""

    @property
    def writes_state(self) -> bool:
        return any_in(STATE_WRITERS, self.ops)

    @property
    def is_random(self) -> bool:
        return any_in(RANDOM, self.ops)

    def label(self, output: str) -> str:
        return "/".join(filter(None, (self.name, output)))


def numpy_type(dtype: int) -> np.dtype[Any]:
    base = tf.as_dtype(dtype).base_dtype
    return np.dtype(base.as_numpy_dtype if base.is_numpy_compatible else object)


class EntryPointFinder:
    """Finds the entries that a session can call. `describe` gives tensors' types and shapes."""

    def __init__(self, graph: GraphIndex, describe: Describer, options: Options) -> None:
        self._graph = graph
        self._describe_tensors = describe
        self._options = options
        self._named = [TensorName.parse(name) for name in options.inputs]
        self._pinned = [TensorName.parse(name) for name in options.set_value]

    def entries(
        self, model: StoredModel, meta_graph: MetaGraphDef, loaders: tuple[Loader, ...]
    ) -> Iterator[EntryPoint]:
        """The chosen signatures, the default one first, and then the named outputs."""
        names = sorted(signature_names(meta_graph), key=lambda name: name != DEFAULT_SIGNATURE)
        for name in names:
            if name in self._options.signatures or not self._options.signatures:
                yield self._signature(name, meta_graph.signature_def[name], loaders)
        if Loader.SESSION in loaders:
            is_saved_model = model.format is Format.SAVED_MODEL
            yield from self._named_outputs(or_else_sinks=not names and not is_saved_model)

    def _signature(
        self, name: str, signature: SignatureDef, loaders: tuple[Loader, ...]
    ) -> EntryPoint:
        outputs = dense_tensors(signature.outputs)
        declared = {key: TensorName.parse(t) for key, t in dense_tensors(signature.inputs).items()}
        assumed = [*self._pinned, *(self._named if self._options.cut else ())]
        assumed = [tensor for tensor in assumed if tensor not in declared.values()]
        needed = self._graph.needed_by(outputs.values(), {*declared.values(), *assumed})
        read = _tensors_read(needed, outputs.values())
        extra = {str(tensor): tensor for tensor in assumed if tensor in read}
        if Loader.SESSION in loaders:
            described = self._describe(declared | extra)
        else:
            described = list(_declared_inputs(signature))
        inputs = [_as_declared(each, signature) for each in described]
        function = SavedFunction(("signatures", name), None)
        ops = self._graph.ops_run_by(needed)
        loaders = (Loader.SESSION,) if extra else loaders
        return EntryPoint(name, tuple(inputs), outputs, ops, loaders, (), True, function)

    def _named_outputs(self, *, or_else_sinks: bool) -> Iterator[EntryPoint]:
        """What only reads is one entry. Whatever writes state runs alone, to avoid races."""
        readers = []
        for reference in self._references(or_else_sinks):
            ops = self._ops_behind(reference)
            if any_in(RESTORERS, ops):
                continue
            if any_in(STATE_WRITERS, ops):
                entry = self._graph_entry([reference])
                if entry.inputs or not entry.is_random:  # Else it draws new weights.
                    yield entry
            elif not reference.startswith("^"):
                readers.append(reference)
        if readers:
            yield self._graph_entry(readers)

    def _ops_behind(self, reference: str) -> frozenset[str]:
        graph = self._graph
        if not any_in(STATE_WRITERS, graph.ops):  # Spares one walk for each of many outputs.
            return frozenset()
        return graph.ops_run_by(graph.needed_by([reference], {*self._named, *self._pinned}))

    def _references(self, or_else_sinks: bool) -> list[str]:
        nodes, references = self._graph.main.nodes, []
        for name in (*self._options.outputs, *self._options.keep):
            tensor = TensorName.parse(name)
            is_input = tensor in self._named or nodes[tensor.node].op in ops.PLACEHOLDERS
            if name in self._options.outputs or not is_input:
                references += self._fetchable(nodes[tensor.node], [tensor.port])
        if or_else_sinks and not self._options.outputs:
            for node in self._graph.sinks:
                # A batch norm's other outputs hold whatever was in memory.
                only_first = node.op.startswith("FusedBatchNorm")
                count = 1 if only_first else len(self._graph.output_types(node))
                is_input = node.op in ops.PLACEHOLDERS
                references += [] if is_input else self._fetchable(node, range(max(count, 1)))
        return list(dict.fromkeys(references))

    def _fetchable(self, node: NodeDef, ports: Sequence[int]) -> list[str]:
        types = dict(enumerate(self._graph.output_types(node)))
        if not types and self._graph.op_def(node) is not None:
            return [f"^{node.name}"]
        return [f"{node.name}:{port}" for port in ports if types.get(port) not in _HANDLES]

    def _graph_entry(self, references: list[str]) -> EntryPoint:
        given = dict.fromkeys([*self._named, *self._pinned])
        needed = self._graph.needed_by(references, given)
        read = _tensors_read(needed, references)
        required = [tensor for tensor in given if tensor in read]
        required += sorted(
            TensorName(node.name, 0) for node in needed if node.op in ops.PLACEHOLDERS
        )
        optional = sorted(TensorName(n.name, 0) for n in needed if n.op == "PlaceholderWithDefault")
        described = self._describe({str(tensor): tensor for tensor in (*required, *optional)})
        inputs = tuple(replace(each, optional=each.tensor in optional) for each in described)
        outputs = {name: name for name in references if not name.startswith("^")}
        targets = tuple(name[1:] for name in references if name.startswith("^"))
        return EntryPoint("", inputs, outputs, self._graph.ops_run_by(needed), targets=targets)

    def _describe(self, tensors: Mapping[str, TensorName]) -> list[Input]:
        present = [str(t) for t in tensors.values() if t.node in self._graph.main.nodes]
        described = self._describe_tensors(present)
        return [
            Input(key, tensor, numpy_type(described[str(tensor)][0]), described[str(tensor)][1])
            for key, tensor in tensors.items()
            if str(tensor) in described
        ]


def declared_entries(
    model: StoredModel, meta_graph: MetaGraphDef, graph: GraphIndex, options: Options
) -> list[EntryPoint]:
    """Without loading the model, so only a placeholder has a shape. The likeliest comes first."""
    has_scalars = meta_graph.graph_def.versions.producer > _LAST_WITHOUT_SCALARS

    def describe(names: Sequence[str]) -> dict[str, tuple[int, Dims]]:
        described = {}
        for name, (node_name, port) in zip(names, map(TensorName.parse, names), strict=True):
            node = graph.main.nodes[node_name]
            shape = dims_of(attr_of(node, "shape").shape) if node.op in ops.INPUTS else None
            for dtype in filter(None, graph.output_types(node)[port : port + 1]):
                described[name] = (dtype, shape if shape or has_scalars else None)
        return described

    named = map(TensorName.parse, (*options.outputs, *options.keep))
    if not all(tensor.node in graph.main.nodes for tensor in named):  # Signatures' keys, or wrong.
        options = replace(options, outputs=(), keep=())
    entries = EntryPointFinder(graph, describe, options).entries(
        model, meta_graph, (Loader.SESSION,)
    )
    return sorted(entries, key=lambda entry: entry.is_signature == bool(options.outputs))


def _tensors_read(nodes: Sequence[NodeDef], fetches: Iterable[str]) -> set[TensorName]:
    references = [*fetches, *(reference for node in nodes for reference in node.input)]
    return {TensorName.parse(reference.removeprefix("^")) for reference in references}


def _declared_inputs(signature: SignatureDef) -> Iterator[Input]:
    for key, info in sorted(signature.inputs.items()):
        shape = dims_of(info.tensor_shape)
        yield Input(key, TensorName.parse(info.name), numpy_type(info.dtype), shape)


def _as_declared(found: Input, signature: SignatureDef) -> Input:
    """Add what only the signature knows."""
    key, _, part = found.key.rpartition("#")
    if part == "indices" and key in signature.inputs:
        dense = dims_of(signature.inputs[key].tensor_shape)
        return replace(found, dense_shape=dense or (None, None))
    if found.shape is None and found.key in signature.inputs:
        return replace(found, shape=dims_of(signature.inputs[found.key].tensor_shape) or None)
    return found
