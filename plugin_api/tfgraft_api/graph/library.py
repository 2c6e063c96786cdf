"""What a main graph and its function bodies share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import networkx as nx
from tensorflow.core.framework.function_pb2 import FunctionDef, FunctionDefLibrary
from tensorflow.core.framework.versions_pb2 import VersionDef

from tfgraft_api import ops
from tfgraft_api.graph.attributes import Attributes
from tfgraft_api.graph.compatibility import Compatibility
from tfgraft_api.graph.journal import Journal
from tfgraft_api.graph.order import reachable
from tfgraft_api.graph.signature import Port, expand, output_ports
from tfgraft_api.graph.type_inference import follow_definitions
from tfgraft_api.status import Code, StatusError

if TYPE_CHECKING:
    from tfgraft_api.graph.function import Function
    from tfgraft_api.graph.graph import Graph
    from tfgraft_api.graph.node import Node
    from tfgraft_api.graph.shape_cache import Inference

_INTERFACE = "api_implements"
_STRUCTURE = {"_Arg", "_Retval", "NoOp"}


class Library:
    """The functions of a model, by name. Iterating gives them in the order they were added."""

    def __init__(self) -> None:
        follow_definitions()
        self.main: Graph
        """The main graph."""
        self.journal = Journal()
        self.versions = VersionDef()
        self.compatibility = Compatibility()
        self.entry_points: set[str] = set()
        """Functions that something outside the graph calls. They keep their name and signature."""
        self.templates: dict[str, FunctionDef] = {}
        """Functions with type parameters, which pass through untouched."""
        self.gradients = FunctionDefLibrary()
        self.offloaded: dict[str, Function] = {}
        """The regions that vendors' ops have replaced, by those nodes' marks. None is written."""
        self.inference: Inference | None = None
        """Set by the host."""
        self._functions: dict[str, Function] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._functions or name in self.templates

    def __getitem__(self, name: str) -> Function:
        return self._functions[name]

    def __iter__(self) -> Iterator[Function]:
        return iter(list(self._functions.values()))

    def __len__(self) -> int:
        return len(self._functions)

    def get(self, name: str) -> Function | None:
        """None for an unknown name or a template."""
        return self._functions.get(name)

    @property
    def graphs(self) -> list[Graph]:
        """The main graph, then every function body."""
        return [self.main, *(function.body for function in self._functions.values())]

    @property
    def pinned(self) -> set[str]:
        """Entry points, and functions named by what no pass can edit: templates and gradients."""
        names = set(self.entry_points)
        for gradient in self.gradients.gradient:
            if gradient.function_name in self:
                names |= {gradient.function_name, gradient.gradient_func}
        for template in self.templates.values():
            for node in template.node_def:
                names |= {node.op, *Attributes.of("", node.attr).functions}
        return {name for name in names if name in self}

    def unique_name(self, wanted: str) -> str:
        """A name like `wanted` that no function has."""
        name, suffix = wanted, 0
        while name in self or ops.definition(name):
            suffix += 1
            name = f"{wanted}_{suffix}"
        return name

    def add(self, function: Function) -> None:
        """Add a function whose name is free."""
        if function.name in self:
            message = f'the library already has a function "{function.name}".'
            raise StatusError(Code.ALREADY_EXISTS, message)
        self._functions[function.name] = function
        self.journal.edited(self.remove, function)

    def remove(self, function: Function) -> None:
        """Remove a function. Its callers are yours to change."""
        del self._functions[function.name]
        self.journal.edited(self.add, function)
        entry = self.journal.note("dropped", function.name, "", "", ""), None, 0
        for node in function.body.nodes:
            self.journal.append(node.provenance.history, entry)

    def rename(self, function: Function, name: str) -> None:
        """Give a function a free name. Its callers are yours to change."""
        self.journal.edited(self.rename, function, function.name)
        self._functions[name] = self._functions.pop(function.name)
        function.name = name

    def remove_unreachable(self) -> None:
        """Remove the functions that neither the main graph nor a pinned function leads to."""
        called = [name for node in self.calls_in(self.main) for name in node.functions]
        needed = set(self.reachable([*called, *self.pinned]))
        # The runtime may swap a function for another that implements the same, on a GPU say.
        offered = {f.attrs.get(_INTERFACE) for f in self if f.name in needed} - {None}
        needed.update(self.reachable(f.name for f in self if f.attrs.get(_INTERFACE) in offered))
        for function in self:
            if function.name not in needed:
                self.remove(function)

    def calls_in(self, graph: Graph) -> list[Node]:
        """The nodes of one graph that refer to functions."""
        candidates = graph.find(*(op for op in graph.op_types if op not in ops.PURE))
        return [node for node in candidates if node.functions]

    def callers(self) -> dict[str, list[Node]]:
        """For each function in use, the nodes that refer to it."""
        found: dict[str, list[Node]] = {}
        for graph in self.graphs:
            for node in self.calls_in(graph):
                for name in dict.fromkeys(node.functions):
                    found.setdefault(name, []).append(node)
        return found

    def call_graph(self) -> nx.DiGraph[str]:
        """A `networkx` graph, with an edge from each function to those that it refers to. The
        main graph is ""."""
        calls: nx.DiGraph[str] = nx.DiGraph()
        calls.add_nodes_from(["", *self._functions])
        for name, nodes in self.callers().items():
            for node in nodes:
                calls.add_edge(node.graph.function_name or "", name)
        return calls

    def reachable(self, names: Iterable[str]) -> list[str]:
        """Those names, and the functions that they refer to, directly or not."""
        return list(reachable(names, self._referred_to_by))

    def _referred_to_by(self, name: str) -> list[str]:
        function = self.get(name)
        calls = self.calls_in(function.body) if function else ()
        return [callee for node in calls for callee in node.functions]

    def ops_run_by(self, names: Iterable[str]) -> set[str]:
        """The ops that calling those functions may run. A function with no body counts as an op."""
        found: set[str] = set()
        for name in self.reachable(names):
            function = self.get(name)
            found.update(function.body.op_types if function else [name])
        return {op for op in found - ops.CALLS if op not in self._functions}

    def is_pure(self, call: Node) -> bool:
        """Whether a call, `If`, `Case` or `While` runs only pure ops."""
        return call.is_call and self.ops_run_by(call.functions) <= ops.PURE | _STRUCTURE

    def is_skippable(self, call: Node) -> bool:
        """Whether a call is pure and checks no shape, so that only its results matter."""
        return self.is_pure(call) and "EnsureShape" not in self.ops_run_by(call.functions)

    def is_unknown(self, op: str) -> bool:
        """Whether it is neither a registered or declared op, nor one of these functions."""
        return ops.definition(op) is None and op not in self

    def is_foreign(self, op: str) -> bool:
        """Whether stock TensorFlow cannot run it: it is unknown, or declared by a plugin."""
        return (not ops.is_registered(op) or ops.declaration(op) is not None) and op not in self

    def output_ports(self, attrs: Attributes) -> Sequence[Port] | None:
        """The outputs of a node with those attributes, or None if its op is unknown."""
        if function := self.get(attrs.op):
            return expand(function.signature.output_arg, attrs)
        if template := self.templates.get(attrs.op):
            return expand(template.signature.output_arg, attrs)
        return output_ports(attrs)
