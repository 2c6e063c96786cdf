"""Nodes and the values that flow between them. Only their `Graph` edits them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from tfgraft_api import ops
from tfgraft_api.graph.attributes import NO_ATTRIBUTES, Attributes
from tfgraft_api.graph.provenance import Provenance
from tfgraft_api.graph.shape import Shape
from tfgraft_api.graph.tensor import Array, DType, Tensor

if TYPE_CHECKING:
    from tfgraft_api.graph.graph import Graph

CUSTOM_GRADIENT = "_gradient_op_type"
DO_NOT_REMOVE = "_grappler_do_not_remove"
GUARD_SUFFIX = "/shape_guard"
_LAST_VERSION_WITH_SCALAR_AS_UNKNOWN = 21
NO_EDGES: dict[Node, None] = {}
"""Shared by the many nodes that have no control edges, and never written to."""


class Node:
    """One operation in a `graph`, with a `name`, `op`, `device` and `attrs` as in a `NodeDef`.

    Its `inputs` and `outputs` are values. Its `control_inputs` and `control_outputs` are nodes.
    """

    __slots__ = (
        "_control_inputs",
        "_control_outputs",
        "_inputs",
        "annotations",
        "attrs",
        "device",
        "extras",
        "graph",
        "is_removed",
        "name",
        "op",
        "outputs",
        "provenance",
        "serial",
        "tensor",
    )

    def __init__(self, graph: Graph, name: str, serial: int) -> None:
        self.graph = graph
        self.name = name
        self.serial = serial
        """Grows with each node made, which gives nodes a repeatable order."""
        self.is_removed = True
        """Whether it has left the graph."""
        self.op = ""
        self.device = ""
        self.attrs: Attributes = NO_ATTRIBUTES
        self.annotations: Attributes = NO_ATTRIBUTES
        """The attributes whose names start with an underscore, such as `_class`."""
        self.tensor: Tensor | None = None
        """A `Const`'s `value` attribute. Passes read `Value.constant`, which minds feeds."""
        self.extras = b""
        """The `NodeDef`'s other fields, serialized."""
        self.outputs: Sequence[Value] = ()
        self.provenance = Provenance()
        """Passes read `analysis.origins(node)`."""
        self._inputs: list[Value] = []
        self._control_inputs = NO_EDGES
        self._control_outputs = NO_EDGES

    @property
    def inputs(self) -> Sequence[Value]:
        return self._inputs

    @property
    def control_inputs(self) -> Collection[Node]:
        return self._control_inputs.keys()

    @property
    def control_outputs(self) -> Collection[Node]:
        return self._control_outputs.keys()

    @property
    def output(self) -> Value:
        """The first output."""
        return self.outputs[0]

    @property
    def producers(self) -> list[Node]:
        """The nodes that this one waits for, by data or control edges, with repeats."""
        found = [value.node for value in self._inputs]
        return [*found, *self._control_inputs] if self._control_inputs else found

    @property
    def consumers(self) -> list[Node]:
        """The nodes that wait for this one, by data or control edges, with repeats."""
        return [*[use[0] for out in self.outputs for use in out._uses], *self._control_outputs]

    @property
    def awaited_inputs(self) -> Sequence[Value]:
        """The inputs that it is sure to wait for before it has any effect.

        The runtime inlines a call or a loop, whose effects then wait only for what they take.
        """
        if self.op in ops.PURE:
            return self._inputs
        has_state = self.is_call and not self.graph.library.is_pure(self)
        return () if has_state or self.op in ops.WAIT_FOR_ANY else self._inputs

    @property
    def place(self) -> str:
        """Its name, as NODE@FUNCTION if it is in a function."""
        function = self.graph.function
        return f"{self.name}@{function.name}" if function else self.name

    @property
    def is_used(self) -> bool:
        """Whether another node waits for it."""
        for value in self.outputs:
            if value._uses:
                return True
        return bool(self._control_outputs)

    @property
    def is_fed(self) -> bool:
        """Whether a caller may supply this node's outputs, so that nothing is known of them."""
        return self.op in ops.INPUTS or self.name in self.graph.interface.fed_names

    @property
    def is_preserved(self) -> bool:
        """Whether the node must keep its name and outputs."""
        if self.name in self.graph.interface.names or self.op in ops.FUNCTION_ENDS:
            return True
        if self.annotations.written and self.annotations.get(DO_NOT_REMOVE):
            return True
        # A function runs its stateful ops whether or not its results need them.
        is_an_effect = self.graph.function is not None and ops.has_side_effects(self.op)
        return is_an_effect and ops.is_stateful(self.op) and not self.functions

    @property
    def is_guard(self) -> bool:
        """Whether it checks a declared shape on which a rewrite has relied."""
        return self.op == "EnsureShape" and GUARD_SUFFIX in self.name

    @property
    def custom_gradient(self) -> str:
        """The name of the gradient that replaces its op's, or "". Rewrites must not skip it."""
        if not self.annotations.written or self.op in ops.PLAIN_CALLS:  # Every call names one.
            return ""
        return str(self.annotations.get(CUSTOM_GRADIENT, ""))

    @property
    def is_pure(self) -> bool:
        """Whether the outputs follow from the inputs alone, whenever the node runs."""
        if self.op not in ops.PURE or self.name in self.graph.interface.fed_names:
            return False
        for value in self._inputs:  # noqa: SIM110 - the hottest loop there is
            if value.is_ref:
                return False
        return True

    @property
    def is_call(self) -> bool:
        """Whether it does nothing but run functions: as one of `ops.CALLS`, or as its op."""
        return self.op in ops.CALLS or self.op in self.graph.library

    @property
    def has_side_effects(self) -> bool:
        """Like `ops.has_side_effects`, but looking into the functions that the node runs."""
        if self.is_call:
            return any(map(ops.has_side_effects, self.graph.library.ops_run_by(self.functions)))
        return ops.has_side_effects(self.op)

    @property
    def functions(self) -> tuple[str, ...]:
        """The names of the functions that the node refers to."""
        named = self.attrs.functions + self.annotations.functions
        return (self.op, *named) if self.op in self.graph.library else named

    @property
    def placement(self) -> tuple[str, tuple[str, ...]]:
        """The device and colocation groups. A group's node that is gone hands on its own."""
        device, kept = self.device, []
        groups = list(self.annotations.get("_class", ()))
        for group in groups:
            name = group.removeprefix("loc:@")
            if name == group or name in self.graph:
                kept.append(group)
            elif name in self.graph.departed:
                former_device, inherited = self.graph.departed[name]
                device = device or former_device
                groups += [other for other in inherited if other not in groups]
        return device, tuple(kept)

    @property
    def declared_shape(self) -> Shape | None:
        """The shape that an input says it has. Nothing makes a caller keep to it."""
        if self.op == "_Arg":
            shapes: Sequence[Shape | None] = self.annotations.get("_output_shapes", ())
            return shapes[0] if shapes else None
        shape: Shape | None = self.attrs.get("shape") if self.op in ops.INPUTS else None
        is_old = self.graph.library.versions.producer <= _LAST_VERSION_WITH_SCALAR_AS_UNKNOWN
        return None if self.op == "Placeholder" and is_old and not shape else shape

    def _copy_definition(self, other: Node) -> None:
        self.op, self.attrs, self.annotations = other.op, other.attrs, other.annotations
        self.device, self.tensor, self.extras = other.device, other.tensor, other.extras
        self.outputs = [Value(self, v.port, (v.dtype, v.is_ref, v.label)) for v in other.outputs]

    def __repr__(self) -> str:
        return f"{self.name} = {self.op}({', '.join(value.name for value in self._inputs)})"


class Value:
    """The output `port` of a `node`, with a tensor `name`. `attrs` and `inputs` are its node's.

    It has a `dtype`, and `is_ref` if it is a v1 reference variable.
    """

    __slots__ = ("_uses", "dtype", "inferred_shape", "is_ref", "label", "node", "port")

    def __init__(self, node: Node, port: int, kind: tuple[DType | None, bool, str]) -> None:
        self.node = node
        self.port = port
        self.dtype: DType
        """None for the output of an unregistered op."""
        self.dtype, self.is_ref, self.label = kind
        self.inferred_shape: Shape | None = None
        """What the last inference found. Passes read `shape`."""
        self._uses: dict[tuple[Node, int], None] = {}

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.port}" if self.port else self.node.name

    @property
    def op(self) -> str:
        """The op that computes this value, or "Placeholder" if a caller may feed it instead."""
        node = self.node
        return "Placeholder" if node.name in node.graph.interface.fed_names else node.op

    @property
    def attrs(self) -> Attributes:
        return self.node.attrs

    @property
    def inputs(self) -> Sequence[Value]:
        return self.node._inputs

    @property
    def uses(self) -> Collection[tuple[Node, int]]:
        """Each consumer, with the index of the input that takes this value."""
        return self._uses.keys()

    @property
    def consumers(self) -> list[Node]:
        """The nodes that take it."""
        return list(dict.fromkeys(node for node, _ in self._uses))

    @property
    def has_other_consumers(self) -> bool:
        """Whether its node would still run if one consumer of this value went away."""
        node = self.node
        first = next(iter(self._uses), (None,))[0]
        return (
            node.is_preserved
            or bool(node._control_outputs)
            or any(user is not first for value in node.outputs for user, _ in value._uses)
        )

    @property
    def constant(self) -> Tensor | None:
        """The tensor, if this is a readable `Const` that nobody feeds."""
        tensor = self.node.tensor
        if tensor is None or self.node.name in self.node.graph.interface.fed_names:
            return None
        return tensor if tensor.is_readable else None

    @property
    def array(self) -> Array:
        """The elements of a constant."""
        if (tensor := self.constant) is None:
            raise TypeError(f'"{self.name}" is not a constant: capture it with const(...)')
        return tensor.array

    @property
    def shape(self) -> Shape | None:
        """The static shape, or None if even the rank is unknown.

        If a rewrite follows, the inputs whose declared shapes this came from get a guard.
        """
        return self.node.graph.shapes.read(self, sizes=True)

    @property
    def rank(self) -> int | None:
        """Like `len(shape)`, but a rewrite that reads only this leaves the inputs' sizes free."""
        shape = self.node.graph.shapes.read(self, sizes=False)
        return None if shape is None else len(shape)

    @property
    def likely_shape(self) -> Shape | None:
        """Like `shape`, but it sets no guard. For a choice that affects speed alone."""
        return self.node.graph.shapes.peek(self)

    def behind(self, *op_types: str) -> Value:
        """Where this value comes from, past any ops of those types, which hand on an input."""
        value = self
        while value.op in op_types and not value.node.custom_gradient:
            value = value.inputs[0]
        return value

    def __repr__(self) -> str:
        return f"<{self.name}: {self.node.op}>"
