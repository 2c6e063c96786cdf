"""Where an entry's inputs and outputs are in one model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfgraft.execution.graph_index import GraphIndex, TensorName, node_of
from tfgraft.execution.loaders import Arrays, Loader, Request
from tfgraft.execution.sandbox import Failure, Sandbox
from tfgraft.model.options import Options
from tfgraft.model.signature_defs import dense_tensors
from tfgraft.verification.entry_points import EntryPoint, Input
from tfgraft.verification.search import Call


class Missing(Exception):
    """The optimized model lacks something that callers of the original use."""


@dataclass(frozen=True)
class Binding:
    """The name that a loader knows for each key. An input without one is not fed."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    targets: Sequence[str] = ()

    def request(self, call: Call) -> Request:
        feeds = {self.inputs[key]: value for key, value in call.feeds.items() if key in self.inputs}
        fetches = [self.outputs[key] for key in call.outputs]
        return Request(feeds, fetches, self.targets, call.entry.function)

    def run(self, call: Call, sandbox: Sandbox, timeout_factor: float) -> Arrays | Failure:
        results = sandbox.run(self.request(call), timeout_factor)
        if isinstance(results, Failure):
            return results
        return {key: results[self.outputs[key]] for key in call.outputs}


def in_original(entry: EntryPoint, loader: Loader) -> Binding:
    if loader is Loader.OBJECTS:
        return Binding({i.key: i.key for i in entry.inputs}, {key: key for key in entry.outputs})
    return Binding({i.key: str(i.tensor) for i in entry.inputs}, entry.outputs, entry.targets)


def renamed_tensor(name: str, rename: Mapping[str, str]) -> str:
    """A node is renamed with all its outputs. One output of several gets a node of its own."""
    tensor = TensorName.parse(name)
    if new := rename.get(str(tensor)):
        return f"{new}:0"
    return str(tensor._replace(node=rename.get(tensor.node, tensor.node)))


@dataclass(frozen=True)
class Counterpart:
    """The optimized model, in which specializing may have renamed or removed things."""

    meta_graph: MetaGraphDef
    graph: GraphIndex
    options: Options

    def bind(self, entry: EntryPoint, loader: Loader) -> Binding:
        if entry.body is not None:
            return in_original(entry, loader)
        if entry.is_signature and self.meta_graph.signature_def:
            return self._by_signature(entry, loader)
        inputs = {each.key: self._fed_tensor(each) for each in entry.inputs if not each.pinned}
        return Binding(
            {key: name for key, name in inputs.items() if name is not None},
            {key: self._required(key, name) for key, name in entry.outputs.items()},
            [node_of(self._required(name, name)) for name in entry.targets],
        )

    def _by_signature(self, entry: EntryPoint, loader: Loader) -> Binding:
        if entry.name not in self.meta_graph.signature_def:
            raise Missing(f'The signature "{entry.name}" is gone.')
        signature = self.meta_graph.signature_def[entry.name]
        fed, fetched = dense_tensors(signature.inputs), dense_tensors(signature.outputs)
        inputs, outputs = {}, {}
        for each in entry.inputs:
            if (key := self._renamed_key(each.key)) in fed and not each.pinned:
                inputs[each.key] = key if loader is Loader.OBJECTS else fed[key]
            elif not each.pinned and not self.options.cut:
                raise Missing(f'The input "{key}" of the signature "{entry.name}" is gone.')
            elif not each.pinned:  # Renaming a cut tensor's key leaves its node's name alone.
                old = str(each.tensor)
                if (name := old if old in fed.values() else self._tensor(old)) in fed.values():
                    inputs[each.key] = name
        for output in entry.outputs:
            if (key := self._renamed_key(output)) not in fetched:
                raise Missing(f'The output "{key}" of the signature "{entry.name}" is gone.')
            outputs[output] = key if loader is Loader.OBJECTS else fetched[key]
        return Binding(inputs, outputs)

    def _fed_tensor(self, wanted: Input) -> str | None:
        """An input that nobody named may go once nothing needs it."""
        if any(map(wanted.is_named, self.options.inputs)):
            return self._required(wanted.key, str(wanted.tensor))
        return self._find(wanted.key, str(wanted.tensor))

    def _required(self, key: str, name: str) -> str:
        if (found := self._find(key, name)) is None:
            raise Missing(f'The node "{node_of(name)}" is gone.')
        return found

    def _find(self, key: str, name: str) -> str | None:
        tensor = (
            f"{self.options.rename[key]}:0" if key in self.options.rename else self._tensor(name)
        )
        return tensor if node_of(tensor) in self.graph.main.nodes else None

    def _tensor(self, name: str) -> str:
        return renamed_tensor(name, self.options.rename)

    def _renamed_key(self, key: str) -> str:
        whole, separator, part = key.partition("#")
        return self.options.rename.get(whole, whole) + separator + part
