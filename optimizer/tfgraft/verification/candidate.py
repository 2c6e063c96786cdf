"""One meta graph of an optimized model, seen from its original."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfgraft.execution.graph_index import GraphIndex, TensorName, node_of
from tfgraft.execution.loaders import Arrays, Loader
from tfgraft.execution.sandbox import Cause, Failure, LoadSpec, Sandbox
from tfgraft.model.model import Format, StoredModel
from tfgraft.runtime.shortages import NO_MEMORY, MachineError, can_allocate
from tfgraft.verification.binding import Counterpart, Missing
from tfgraft.verification.entry_points import EntryPoint
from tfgraft.verification.initializers import frozen_steps, setup_steps
from tfgraft.verification.reference import Outcomes, Reference, replay
from tfgraft.verification.search import Call
from tfgraft.verification.sides import Side, sides_not_taken, size_limits
from tfgraft_api import Code, ops

_TIMEOUT_FACTOR = 3.0
"""How much longer than the original it may take."""


class Candidate:
    """Raises `Missing` if the model has no meta graph with the original's tags."""

    def __init__(
        self, reference: Reference, model: StoredModel, libraries: Sequence[Path] = ()
    ) -> None:
        self._reference = reference
        self._model = model
        self._options = reference.options
        self.is_saved_model = model.format is Format.SAVED_MODEL
        meta_graph = _same_tags(reference.tags, model)
        self._graph = GraphIndex(meta_graph.graph_def)
        self.bind = Counterpart(meta_graph, self._graph, self._options).bind
        self.spec = self._load_spec(meta_graph, libraries)
        self.size_limits = size_limits(self._graph)

    def _load_spec(self, meta_graph: MetaGraphDef, libraries: Sequence[Path]) -> LoadSpec:
        theirs, model = self._reference.spec, self._model
        size = max(model.size, theirs.model.size)
        if model.format.is_graph_def and not theirs.model.format.is_graph_def:
            model = replace(theirs.model, checkpoint=None)  # For the sake of its assets.
            steps = frozen_steps(theirs.meta_graph, self._graph)
        else:
            if model.checkpoint is None and model.format is not Format.SAVED_MODEL:
                model = replace(model, checkpoint=theirs.model.checkpoint)
            steps = setup_steps(model, meta_graph, self._graph, self._options)
        # Whoever names a compiled plugin trusts it, and so the ops that it puts in.
        added = self._graph.ops - self._reference.graph.ops if libraries else frozenset()
        trusted = {op for op in added if op.startswith("_") or not ops.definition(op)}
        model = replace(model, size=size)
        return LoadSpec(model, meta_graph, steps, theirs.sample_bytes, libraries, trusted)

    def entries(self, loader: Loader) -> list[EntryPoint]:
        """Those of the original that this model must serve through that loader."""
        entries = [entry for entry in self._reference.entries if loader in entry.loaders]
        if self.is_saved_model:  # A cut drops the saved functions.
            return [entry for entry in entries if entry.body is None or not self._options.cut]
        if loader is Loader.OBJECTS:
            return []
        if self._options.signatures:
            return entries
        if self._options.outputs:
            return [entry for entry in entries if not entry.is_signature]
        # A frozen graph need not hold a second signature with the same inputs and outputs.
        present = [entry for entry in entries if self._has_outputs_of(entry)]
        keys = [_keys(entry) for entry in present if entry.is_signature]
        return [entry for entry in entries if entry in present or _keys(entry) not in keys]

    def outcomes(
        self, calls: Mapping[int, Call], sandbox: Sandbox, loader: Loader, *, grappler: bool
    ) -> dict[int, Arrays | Failure]:
        """A crash, a timeout or a lack of memory is the model's fault only if it happens twice."""
        bindings = {call.entry: self.bind(call.entry, loader) for call in calls.values()}
        timeout_factor = _TIMEOUT_FACTOR * self._reference.timeout_factor

        def run(fresh: bool) -> Outcomes:
            failure = sandbox.start(loader, grappler=grappler, fresh=fresh)
            return replay(list(calls.values()), bindings, sandbox, failure, timeout_factor)

        outcomes = run(fresh=self._reference.has_state)
        if _gave_out(outcomes):
            outcomes = run(fresh=True)
        if _gave_out(outcomes) and not can_allocate(sandbox.source.memory):
            raise MachineError(Code.RESOURCE_EXHAUSTED, NO_MEMORY)  # Not our limit stopped it.
        return dict(zip(calls, outcomes, strict=True))

    def sides_not_taken(self, entries: Iterable[EntryPoint], sandbox: Sandbox) -> list[Side]:
        """Of the run-time tests in those entries, in all the calls that the sandbox has watched."""
        nodes: list[NodeDef] = []
        for entry in entries if self.size_limits is not None else ():
            if entry.body:
                nodes.append(NodeDef(op=entry.body))
            else:
                binding = self.bind(entry, Loader.SESSION)
                ends = [*binding.outputs.values(), *(f"^{name}" for name in binding.targets)]
                nodes += self._graph.needed_by(
                    ends, set(map(TensorName.parse, binding.inputs.values()))
                )
        return sides_not_taken(self._graph, nodes, sandbox.source.folder)

    def _has_outputs_of(self, entry: EntryPoint) -> bool:
        try:
            self.bind(entry, Loader.SESSION)
        except Missing:
            return False
        return True

    @property
    def lost_initializers(self) -> list[str]:
        """The ops that gave the original's state its values, which nobody asked to keep."""
        kept = {node_of(name) for name in (*self._options.outputs, *self._options.keep)}
        targets = [step.target for step in self._reference.spec.steps]
        return [name for name in targets if name not in kept and name not in self._graph.main.nodes]


def _gave_out(outcomes: Outcomes) -> bool:
    failures = (each for each in outcomes if isinstance(each, Failure))
    return any(failure.cause in (Cause.LOST, Cause.TOO_LARGE) for failure in failures)


def _keys(entry: EntryPoint) -> object:
    return [(each.key, each.dtype, each.shape) for each in entry.inputs], list(entry.outputs)


def _same_tags(tags: Sequence[str], model: StoredModel) -> MetaGraphDef:
    if model.format is not Format.SAVED_MODEL or not tags:
        return model.meta_graphs[0]
    for meta_graph in model.meta_graphs:
        if set(meta_graph.meta_info_def.tags) == set(tags):
            return meta_graph
    raise Missing(f"The meta graph with the tags {','.join(tags)} is gone.")
