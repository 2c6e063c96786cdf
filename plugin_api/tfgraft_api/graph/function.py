"""Functions. A body is a `Graph` in which `_Arg` and `_Retval` nodes stand for the signature."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tensorflow.core.framework.op_def_pb2 import OpDef

from tfgraft_api.graph.attributes import NO_ATTRIBUTES, Attributes
from tfgraft_api.graph.interface import Interface
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.shape import Shape
from tfgraft_api.graph.size import Dim
from tfgraft_api.graph.tensor import DType

if TYPE_CHECKING:
    from tfgraft_api.graph.library import Library

EFFECTS = "control_returns"
ARG_DEF = "_arg_def"
"""An annotation of `_Arg` and `_Retval` nodes: the serialized `ArgDef` from the signature."""
OUTLINED = "An outlined region."
"""The summary in such a function's signature. `tf.saved_model.load` refuses a new attribute."""
SET_ASIDE = "The original of a versioned edit by "
SPED_UP = "The fast form of a versioned edit by "
RESOURCE_ID = "_resource_arg_unique_id"


class Function:
    """A function: its `name`, its `attrs`, and its `body`, which is a `Graph`.

    `Function(library, name)` has no arguments or results, and is not yet in the library. Changing
    the signature leaves the callers as they are: edit them to match.
    """

    def __init__(self, library: Library, name: str, attrs: Mapping[str, Any] = NO_ATTRIBUTES):
        self.name = name
        self.attrs = Attributes.of("", attrs)
        self.header = OpDef()
        """The fields of the signature that do not follow from the body."""
        self.body = type(library.main)(library)
        self.body.function = self
        self.body.interface = Interface(keep=(EFFECTS,))
        self.body._insert(self._effects_node())

    def _effects_node(self) -> Node:
        node = self.body._create(EFFECTS)
        node.op, node.attrs = "NoOp", Attributes.of("NoOp", {})
        return node

    @property
    def effects(self) -> Node:
        """A `NoOp` whose control inputs are the control returns. It is not written out."""
        return self.body[EFFECTS]

    @property
    def is_outlined(self) -> bool:
        """Whether `outline` made it. Whichever op a vendor has run it then computes just this."""
        return bool(self.header.summary == OUTLINED)

    @property
    def set_aside_by(self) -> str:
        """The plugin whose versioned edit has this as its original, or ""."""
        return str(self.header.summary.partition(SET_ASIDE)[2])

    @property
    def sped_up_by(self) -> str:
        """The plugin whose versioned edit has this as its fast form, or ""."""
        return str(self.header.summary.partition(SPED_UP)[2])

    @property
    def has_own_gradient(self) -> bool:
        """Whether the library names another function as its gradient, which relies on its form."""
        gradients = self.body.library.gradients.gradient
        return any(entry.function_name == self.name for entry in gradients)

    @property
    def arguments(self) -> list[Node]:
        """The `_Arg` nodes, in order."""
        return sorted(self.body.find("_Arg"), key=_index)

    @property
    def results(self) -> list[Node]:
        """The `_Retval` nodes. Each one's input is the value returned."""
        return sorted(self.body.find("_Retval"), key=_index)

    @property
    def signature(self) -> OpDef:
        """Its `OpDef`."""
        signature = OpDef()
        signature.CopyFrom(self.header)
        signature.name = self.name
        taken: set[str] = set()
        for node in (*self.arguments, *self.results):
            stored = node.annotations.get(ARG_DEF, "").encode(errors="surrogateescape")
            is_input = node.op == "_Arg"
            argument = (signature.input_arg if is_input else signature.output_arg).add()
            argument.MergeFromString(stored)
            argument.type = node.attrs["T"].as_datatype_enum
            argument.name = node.name if is_input else argument.name or _argument_name(node.name)
            while argument.name in taken:
                argument.name += "_0"
            taken.add(argument.name)
        return signature

    def set_attrs(self, attrs: Mapping[str, Any]) -> None:
        """Replace its attributes."""
        self.body.library.journal.edited(self.set_attrs, self.attrs)
        self.attrs = Attributes.of("", attrs)

    def add_argument(
        self, name: str, dtype: DType, shape: Iterable[Dim | None] | None = None
    ) -> Value:
        """Append an argument, which may declare a shape."""
        attrs = {"T": dtype, "index": self.body.count("_Arg")}
        declared = {} if shape is None else {"_output_shapes": [Shape.of(shape)]}
        return self.body.add(
            "_Arg", (), attrs, name=_argument_name(name), annotations=declared
        ).output

    def add_result(self, name: str, value: Value) -> Node:
        """Append a result that returns the value."""
        return self.body.add(
            "_Retval", [value], {"index": self.body.count("_Retval")}, name=f"{name}_RetVal"
        )

    def remove_from_signature(self, *nodes: Node) -> None:
        """Remove results, and arguments that nothing else uses. The rest move up."""
        self.body.remove(*nodes)
        for group in (self.arguments, self.results):
            for index, node in enumerate(group):
                if _index(node) != index:
                    self.body.update_attrs(node, index=index)

    def copy(self, name: str) -> Function:
        """Add a twin to the library, under a name like `name`."""
        library = self.body.library
        twin = Function(library, library.unique_name(name), self.attrs)
        twin.header = self.header
        twin.body.departed.update(self.body.departed)
        twins = {
            node: twin.effects if node.name == EFFECTS else twin.body.add_copy(node, node.name)
            for node in self.body
        }
        for node, new in twins.items():
            twin.body.set_inputs(new, [twins[v.node].outputs[v.port] for v in node.inputs])
            for source in node.control_inputs:
                twin.body.add_control_edge(twins[source], new)
        library.add(twin)
        return twin

    def __repr__(self) -> str:
        return f"<function {self.name}>"


def _index(node: Node) -> int:
    return int(node.attrs["index"])


def _argument_name(name: str) -> str:
    """TensorFlow wants `[a-z][a-z0-9_]*`."""
    plain = re.sub(r"[^a-z0-9_]", "_", name.lower())
    return plain if plain[:1].isalpha() else f"arg_{plain}"
