"""What the host tells a plugin about the graph in hand, and what it can do for the plugin."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorflow.core.framework.op_def_pb2 import OpDef

from tfgraft_api import ops
from tfgraft_api.accuracy import Accuracy
from tfgraft_api.analysis.target import PortableTarget, Target
from tfgraft_api.graph.function import Function
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.interface import suggestion
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.tensor import Array, Tensor
from tfgraft_api.properties import GraphProperties
from tfgraft_api.status import Code, StatusError

if TYPE_CHECKING:
    from tfgraft_api.rules.expression import Replacement
    from tfgraft_api.rules.region import Region

RegionEdit: TypeAlias = "Callable[[Region, GrapplerItem], None]"
"""A function `edit(region, item)`, for `choose_edit`."""


@dataclass(frozen=True)
class Settings:
    """What the user asked of this run. The rewriter obeys it by itself.

    `device` is the type that the result is for, and `accuracy` the loosest that is allowed.
    `portable`, `drop_padding`, `tune` and `xla` are the flags of those names.
    """

    device: str = "CPU"
    accuracy: Accuracy = Accuracy.ROUNDING
    portable: bool = False
    tune: bool = False
    xla: bool = False
    drop_padding: bool = False


class GrapplerItem(ABC):
    """The twin of `TF_GrapplerItem`. The main graph and each function body get their own."""

    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.graph = graph
        """The graph in hand."""
        self.settings = settings
        """The run's `Settings`."""
        self._target = (PortableTarget if settings.portable else Target)(graph)

    def for_graph(self, graph: Graph) -> GrapplerItem:
        """The item of another graph of the model, for a pass that works across functions."""
        other = copy.copy(self)
        other.graph, other._target = graph, type(self._target)(graph)
        return other

    @property
    def nodes_to_preserve(self) -> frozenset[str]:
        """Node names, without ports: fetches, feeds, kept nodes and a function's side effects."""
        return frozenset(node.name for node in self.graph.preserved)

    @property
    def fetch_nodes(self) -> list[str]:
        """The outputs, in the order and spelling in which they were given."""
        if function := self.graph.function:
            return [node.name for node in function.results]
        return list(self.graph.interface.fetches)

    @property
    def feed_nodes(self) -> list[str]:
        """The inputs, likewise. In a function, the two are its `_Retval` and `_Arg` nodes."""
        if function := self.graph.function:
            return [node.name for node in function.arguments]
        return list(self.graph.interface.feeds)

    def look_up_op_def(self, name: str) -> OpDef:
        """The definition of an op, or the signature of a function."""
        library = self.graph.library
        if function := library.get(name):
            return function.signature
        template = library.templates.get(name)
        found = template.signature if template else ops.definition(name)
        if found is None:
            raise StatusError(Code.NOT_FOUND, f"Op type not registered '{name}'.")
        return OpDef.FromString(found.SerializeToString())

    def look_up_function(self, name: str) -> Function:
        """The `Function` of that name."""
        library = self.graph.library
        if function := library.get(name):
            return function
        hint = suggestion(name, (function.name for function in library))
        raise StatusError(Code.NOT_FOUND, f'the library has no function "{name}". {hint}')

    def may_introduce(self, op: str, **attrs: Any) -> bool:
        """Whether whatever runs the model takes that op, with those attributes."""
        return self.objection_to(op, **attrs) is None

    def objection_to(self, op: str, **attrs: Any) -> str | None:
        """Why a converter under `--portable`, XLA, or the model's own TensorFlow may refuse it."""
        return self._target.objection_to(op, attrs)

    def suggest(self, sentence: str) -> None:
        """Tell the user in the summary, once, what would let the plugin do more."""
        self.graph.library.journal.suggestions[sentence] = None

    @property
    def is_compiled(self) -> bool:
        """Whether XLA compiles this graph."""
        return self._target.is_compiled

    @abstractmethod
    def infer_statically(
        self,
        assume_valid_feeds: bool = False,
        aggressive_shape_inference: bool = False,
        include_input_tensor_values: bool = False,
        include_output_tensor_values: bool = False,
    ) -> GraphProperties:
        """Run `TF_InferStatically` on the graph as it is now, for its `GraphProperties`.

        Unlike `value.shape`, it sets no guard: what you assume of the feeds is your promise.
        Without `assume_valid_feeds`, the shapes of fed tensors and of calls are unknown. The output
        of an unregistered op always is, and so is a fed tensor's value.
        """

    @abstractmethod
    def evaluate(self, node: Node, inputs: Sequence[Tensor], max_bytes: int) -> list[Tensor] | None:
        """Run a pure node's CPU kernel on those inputs.

        None if it has no kernel, fails, or might produce more than `max_bytes`.
        """

    @abstractmethod
    def observe(self, values: Iterable[Value]) -> Iterator[tuple[Array, ...]]:
        """The arrays of those values of this graph, for each of the user's requests in order.

        A loop's body gives them in each step. Without samples, or where they do not run, there
        are none. The graph is read at once, and runs in a sandbox unless the values are inputs,
        so ask for all values together. Samples may choose a rewrite, and never prove one.
        Raises `StatusError` if the values cannot be computed, and in a live plugin.
        """

    @abstractmethod
    def choose(self, node: Node, options: Mapping[str, Replacement]) -> str | None:
        """With `--tune`, the label of the replacement that runs fastest, if one beats the node."""

    @abstractmethod
    def choose_edit(self, region: Region, edits: Mapping[str, RegionEdit]) -> str | None:
        """With `--tune`, the label of the edit that makes a copy of the region fastest, if any.

        The caller then makes that edit to the region itself. An edit labelled "as it is" is what
        the caller does otherwise, and so the one to beat.
        """

    @abstractmethod
    def tries(self, label: str, nodes: Sequence[Node]) -> bool:
        """Whether to make an edit to those nodes that only the whole model's time can judge.

        With `--tune`, one version of the model gets all the edits of each label, and competes.
        """
