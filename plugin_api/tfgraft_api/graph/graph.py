"""The graph: look-up, and the edits that everything else is built on.

These edits keep the links right and can be undone, but they do as they are told. For rewrites
that must not change results, use rules or a `Rewriter`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import filterfalse
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from tensorflow.core.framework.graph_pb2 import GraphDef

from tfgraft_api import ops
from tfgraft_api.graph import reading, writing
from tfgraft_api.graph.attributes import NO_ATTRIBUTES, Attributes
from tfgraft_api.graph.compatibility import Compatibility, features_in
from tfgraft_api.graph.interface import Interface, derived_name, split_name, suggestion
from tfgraft_api.graph.journal import Action
from tfgraft_api.graph.library import Library
from tfgraft_api.graph.node import DO_NOT_REMOVE, NO_EDGES, Node, Value
from tfgraft_api.graph.order import dependency_order
from tfgraft_api.graph.shape_cache import ShapeCache
from tfgraft_api.graph.signature import Port
from tfgraft_api.graph.tensor import DType, Tensor
from tfgraft_api.graph.type_inference import complete_attributes
from tfgraft_api.status import Code, StatusError

if TYPE_CHECKING:
    from tfgraft_api.graph.function import Function

_BY_AGE = attrgetter("serial")


class Graph:
    """A main graph or a function body, in which `_Arg` and `_Retval` nodes stand for the signature.

    Iterating gives its nodes, producers first, and it is safe to edit meanwhile. `graph["y"]` is a
    node, and `"y" in graph` tests for one. Its own edits keep the links right but not the results:
    for that, use a `Rewriter`.
    """

    def __init__(self, library: Library | None = None) -> None:
        self.library = Library() if library is None else library
        """All the model's functions."""
        self.function: Function | None = None
        """The function whose body this is."""
        self.interface = Interface()
        """Its feeds, fetches and kept names."""
        self.shapes = ShapeCache(self)
        self.version = 0
        """Grows with every edit."""
        self.departed: dict[str, tuple[str, Sequence[str]]] = {}
        """The device and colocation of nodes that are gone, for those colocated with them."""
        self.touched: set[Node] = set()
        """The nodes edited since the host last checked the graph."""
        self._marked: set[Node] = set()
        self._nodes: dict[str, Node] = {}
        self._by_op: dict[str, dict[Node, None]] = {}
        self._serial = 0
        self._suffixes: dict[str, int] = {}
        self._order: tuple[int, list[Node]] = (-1, [])
        if library is None:
            self.library.main = self

    @classmethod
    def from_graph_def(cls, graph_def: GraphDef) -> Graph:
        """Refuses a malformed graph. Constants stay in `graph_def`, which must not change."""
        graph = cls()
        reading.read_graph_def(graph, graph_def)
        library = graph.library
        library.compatibility = Compatibility(features_in(library), graph_def.versions.producer)
        return graph

    def to_graph_def(self) -> GraphDef:
        """The graph and its library. A function body has `_Arg` and `_Retval` nodes."""
        return writing.graph_def(self)

    def assign(self, graph_def: GraphDef) -> None:
        """Take the nodes of `graph_def` in place of the present ones, and its functions too."""
        reading.reread_graph_def(self, graph_def)

    def __iter__(self) -> Iterator[Node]:
        """Safe while editing: removed nodes are skipped, and new ones are not visited."""
        if self._order[0] != self.version:
            self._order = (self.version, dependency_order(self._nodes.values()))
        return filterfalse(attrgetter("is_removed"), self._order[1])

    def __len__(self) -> int:
        return len(self._nodes)

    def __contains__(self, name: str) -> bool:
        return name in self._nodes

    def __getitem__(self, name: str) -> Node:
        """The node of a node name or a tensor name. An error suggests the nearest names."""
        if name in self._nodes:
            return self._nodes[name]
        node_name, port = split_name(name)
        if node_name not in self._nodes:
            hint = suggestion(node_name, self._nodes)
            raise StatusError(Code.NOT_FOUND, f'the graph has no node "{node_name}". {hint}')
        return self._nodes[node_name] if port is None else self.value(name).node

    def value(self, name: str) -> Value:
        """The value of a tensor name, such as "y" or "y:1"."""
        node_name, port = split_name(name)
        return reading.output_of(self[node_name], port or 0)

    @property
    def nodes(self) -> Collection[Node]:
        """A live view in no useful order, for when sorting would be a waste."""
        return self._nodes.values()

    @property
    def function_name(self) -> str | None:
        """None for the main graph."""
        return self.function.name if self.function else None

    @property
    def op_types(self) -> list[str]:
        """The op types in use."""
        return [op for op, nodes in self._by_op.items() if nodes]

    @property
    def preserved(self) -> list[Node]:
        """The nodes that must keep their names and outputs, oldest first."""
        named = [self._nodes[name] for name in self.interface.names if name in self._nodes]
        impure = self.find(*(op for op in self._by_op if op not in ops.PURE))
        found = {node for node in (*named, *impure, *self._marked) if node.is_preserved}
        return sorted((node for node in found if not node.is_removed), key=_BY_AGE)

    @property
    def always_run(self) -> list[Node]:
        """The nodes that run whether or not another needs them. All else is their `ancestors`."""
        calls = self.library.calls_in(self) if self.function else ()
        effects = [call for call in calls if call.has_side_effects and ops.is_stateful(call.op)]
        return [*self.preserved, *effects]

    def find(self, *op_types: str) -> list[Node]:
        """The nodes of those types, oldest first."""
        found = [node for op in op_types for node in self._by_op.get(op, ())]
        return sorted(found, key=_BY_AGE)

    def count(self, op: str) -> int:
        """How many nodes have that type."""
        return len(self._by_op.get(op, ()))

    def unique_name(self, wanted: str) -> str:
        """A name like `wanted` that no node has."""
        name = wanted
        while name in self._nodes or name in self.departed:
            self._suffixes[wanted] = self._suffixes.get(wanted, 0) + 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        return name

    def add(
        self,
        op: str,
        inputs: Sequence[Value | Sequence[Value]] = (),
        attrs: Mapping[str, Any] = NO_ATTRIBUTES,
        *,
        name: str | None = None,
        device: str = "",
        control_inputs: Iterable[Node] = (),
        annotations: Mapping[str, Any] = NO_ATTRIBUTES,
    ) -> Node:
        """Add a node, under a name like `name`. Types and counts follow from the inputs.

        Like `redefine`, it raises `TooNewError` for what the model's own TensorFlow lacks.
        """
        node = self._create(self.unique_name(name or op))
        node.device, node.annotations = device, Attributes.of("", annotations)
        self._define(node, op, inputs, attrs)
        self._insert(node)
        for source in control_inputs:
            self.add_control_edge(source, node)
        self._note_added(node)
        return node

    def add_constant(self, value: Any, *, name: str = "Const", device: str = "") -> Value:
        """Add a `Const` that holds a `Tensor`, an array or Python numbers."""
        return self.add("Const", (), {"value": value}, name=name, device=device).output

    def add_copy(self, node: Node, name: str, device: str | None = None) -> Node:
        """Add a twin of a node of any graph, without its edges."""
        twin = self._create(self.unique_name(name))
        twin._copy_definition(node)
        twin.device = node.device if device is None else device
        self._insert(twin)
        if node.graph.library is self.library:
            twin.provenance.copy_of = (node.provenance,)
            self.library.journal.note("added", self.function_name, twin.name, twin.op, "")
            node.graph.note("copied", node, twin.place, twin)
        else:
            self._note_added(twin)
        return twin

    def redefine(
        self,
        node: Node,
        op: str,
        inputs: Sequence[Value | Sequence[Value]] = (),
        attrs: Mapping[str, Any] = NO_ATTRIBUTES,
    ) -> None:
        """Change what a node computes. Its name, consumers, control edges and device stay."""
        self.note("rewritten", node, op)
        self._define(node, op, inputs, attrs)

    def update_attrs(self, node: Node, **attrs: Any) -> None:
        """Set some attributes, and keep the others."""
        old = node.attrs if node.tensor is None else {"value": node.tensor}
        new = old.updated(attrs) if isinstance(old, Attributes) else {**old, **attrs}
        self.redefine(node, node.op, list(node.inputs), new)

    def set_annotations(self, node: Node, annotations: Mapping[str, Any]) -> None:
        """Replace all of a node's annotations."""
        self._set(node, "annotations", Attributes.of("", annotations))
        if DO_NOT_REMOVE in annotations:
            self._marked.add(node)

    def annotate(
        self, node: Node, values: Mapping[str, Any] = NO_ATTRIBUTES, without: tuple[str, ...] = ()
    ) -> None:
        """Set or remove some annotations, and keep the others."""
        self.set_annotations(node, node.annotations.updated(values, without))

    def set_device(self, node: Node, device: str) -> None:
        """Change where a node runs."""
        self._set(node, "device", device)

    def set_input(self, node: Node, index: int, value: Value) -> None:
        """Move one data edge."""
        old = node._inputs[index]
        self._set_input(node, index, value)
        if not old._uses:
            self.hand_on(old.node, value)

    def _set_input(self, node: Node, index: int, value: Value) -> None:
        old = node._inputs[index]
        index %= len(node._inputs)
        del old._uses[node, index]
        node._inputs[index] = value
        value._uses[node, index] = None
        self._edited(node, Graph._set_input, self, node, index, old)

    def set_inputs(self, node: Node, values: Sequence[Value]) -> None:
        """Replace all of a node's data edges."""
        old, node._inputs = node._inputs, list(values)
        for index, value in enumerate(old):
            del value._uses[node, index]
        for index, value in enumerate(values):
            value._uses[node, index] = None
        self._edited(node, Graph.set_inputs, self, node, old)

    def add_control_edge(self, source: Node, target: Node) -> None:
        """Make `target` wait for `source`."""
        if source not in target._control_inputs:
            if target._control_inputs is NO_EDGES:
                target._control_inputs = {}
            if source._control_outputs is NO_EDGES:
                source._control_outputs = {}
            target._control_inputs[source] = source._control_outputs[target] = None
            self._edited(target, Graph.remove_control_edge, self, source, target)

    def remove_control_edge(self, source: Node, target: Node) -> None:
        """Undo `add_control_edge`."""
        del target._control_inputs[source], source._control_outputs[target]
        self._edited(target, Graph.add_control_edge, self, source, target)

    def replace_uses(self, old: Value, new: Value) -> None:
        """Point every consumer of `old` at `new`, except `new`'s own node."""
        for node, index in list(old._uses):
            if node is not new.node:
                self._set_input(node, index, new)
        self.hand_on(old.node, new)

    def hand_on(self, node: Node, successor: Node | Value) -> None:
        """Record what takes the place of a node, in any graph, where no moved edge shows it."""
        other = successor.node if isinstance(successor, Value) else successor
        if other is not node:
            name = successor.name if other.graph is node.graph else other.place
            node.graph.note("replaced", node, name, other)
            self.library.journal.append(other.provenance.replaces, node.provenance)

    def rename(self, node: Node, name: str) -> None:
        """Change a node's name. Its edges stay."""
        if name in self._nodes:
            raise StatusError(Code.ALREADY_EXISTS, f'the graph already has a node "{name}".')
        self.note("renamed", node, name)
        self.departed[node.name] = (node.device, [f"loc:@{name}"])
        self._withdraw(node)
        self._set(node, "name", name)
        self._insert(node)

    def retire_name(self, node: Node, change: str) -> None:
        """For a node whose value changes: `logits` becomes `logits_scaled`, say.

        Whoever fetches the old name then gets an error, and not another value.
        """
        self.rename(node, self.unique_name(derived_name(node.name, change)))

    def remove(self, *nodes: Node) -> None:
        """Remove nodes that nothing else consumes."""
        for node in nodes:
            if node._inputs:
                self.set_inputs(node, ())
            for source in list(node._control_inputs) if node._control_inputs else ():
                self.remove_control_edge(source, node)
        for node in nodes:
            if node.is_used:
                user = node.consumers[0].name
                message = f'cannot remove the node "{node.name}": "{user}" still uses it.'
                raise StatusError(Code.FAILED_PRECONDITION, message)
            groups = node.annotations.get("_class", ()) if node.annotations.written else ()
            self.departed[node.name] = (node.device, groups)
            self._withdraw(node)
            self.note("removed", node)
            if node.tensor and node.tensor.size > 256:  # Free weights without waiting for the GC.
                self._set(node, "tensor", None)

    def note(
        self,
        action: Action,
        node: Node,
        detail: str = "",
        successor: Node | None = None,
        matched: int = 0,
    ) -> None:
        """Add to the history that `--explain` and the report draw on."""
        journal, function = self.library.journal, self.function.name if self.function else None
        event = journal.note(action, function, node.name, node.op, detail, matched)
        other = successor and successor.provenance
        journal.append(node.provenance.history, (event, other, len(other.history) if other else 0))

    def _note_added(self, node: Node) -> None:
        node.provenance.made_for = self.library.journal.rewriting
        self.note("added", node)

    def _create(self, name: str) -> Node:
        self._serial += 1
        return Node(self, name, self._serial)

    def _define(
        self,
        node: Node,
        op: str,
        inputs: Sequence[Value | Sequence[Value]],
        attrs: Mapping[str, Any],
    ) -> None:
        values, attributes, tensor = complete_attributes(op, inputs, attrs)
        attributes = self.library.compatibility.adapted(attributes)
        ports = self.library.output_ports(attributes)
        if ports is None:  # An unregistered op has the outputs that are asked of it.
            ports = [Port(v.dtype, v.is_ref, v.label) for v in node.outputs] or [Port(None)]
        if any(value._uses for value in node.outputs[len(ports) :]):
            message = f'"{node.name}" cannot become {op}: more of its outputs are in use.'
            raise StatusError(Code.FAILED_PRECONDITION, message)
        outputs = list(node.outputs[: len(ports)])
        outputs += [Value(node, port, ports[port]) for port in range(len(outputs), len(ports))]
        if values or node._inputs:
            self.set_inputs(node, values)
        self._become(node, attributes, tensor, b"", outputs, ports)

    def _become(
        self,
        node: Node,
        attrs: Attributes,
        tensor: Tensor | None,
        extras: bytes,
        outputs: Sequence[Value],
        ports: Sequence[tuple[DType | None, bool, str]],
    ) -> None:
        old_ports = [(v.dtype, v.is_ref, v.label) for v in node.outputs]
        old = (node.attrs, node.tensor, node.extras, node.outputs, old_ports)
        self._edited(node, Graph._become, self, node, *old)
        self._give_up(node)
        if not node.is_removed:
            del self._by_op[node.op][node]
            self._by_op.setdefault(attrs.op, {})[node] = None
        node.op, node.attrs, node.tensor = attrs.op, attrs, tensor
        node.extras, node.outputs = extras, outputs
        for value, port in zip(outputs, ports, strict=True):
            value.dtype, value.is_ref, value.label = port

    def _insert(self, node: Node) -> None:
        self._nodes[node.name], node.is_removed = node, False
        self._by_op.setdefault(node.op, {})[node] = None
        if node.annotations.written and DO_NOT_REMOVE in node.annotations:
            self._marked.add(node)
        self._edited(node, Graph._withdraw, self, node)

    def _withdraw(self, node: Node) -> None:
        del self._nodes[node.name], self._by_op[node.op][node]
        node.is_removed = True
        self._edited(node, Graph._insert, self, node)
        self._give_up(node)

    def _give_up(self, node: Node) -> None:
        if node in self.library.journal.watched_ops:
            self.library.journal.watched_edits += 1

    def _set(self, node: Node, field: str, value: object) -> None:
        self._edited(node, Graph._set, self, node, field, getattr(node, field))
        setattr(node, field, value)

    def _edited(self, node: Node, *undo: object) -> None:
        self.version += 1
        self.touched.add(node)
        journal = self.library.journal
        if node in journal.watched:
            journal.watched_edits += 1
        journal.edited(*undo)
