"""A copy of a graph that TensorFlow's shape inference accepts, and cannot be misled by.

Whatever inference must not look behind becomes one `Placeholder` for each output: fed nodes,
unregistered ops, calls, and large constants, which would only slow it down.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfgraft_api import Attributes, DType, Function, Node, Shape, Value, ops
from tfgraft_api.graph.type_inference import expected_type
from tfgraft_api.rules.references import reference_of

Declared = Callable[[Value], Shape | None]

_LARGEST_CONSTANT = 1024
_PREFIX = "tfgraft.stand_in/"


class StandIn:
    def __init__(
        self,
        nodes: Iterable[Node],
        declared: Declared,
        held: Mapping[Value, DType],
        *,
        with_all_values: bool,
        hidden: Collection[Value] = (),
    ) -> None:
        """`declared` gives the shape to assume for each value that is not looked behind.

        A value in `held` is the handle of a variable with that type, and with the declared shape.
        Those in `hidden` are not looked behind either.
        """
        self.graph_def = GraphDef()
        self.graph_def.versions.producer = tf.version.GRAPH_DEF_VERSION
        self.placeholders: dict[Value, str] = {}
        self.copied: dict[Node, str] = {}
        self._declared, self._held = declared, held
        self._largest = _LARGEST_CONSTANT * (64 if with_all_values else 1)
        self._add_contradiction()
        opaque = dict.fromkeys([*filter(self._is_opaque, nodes), *(v.node for v in hidden)])
        for node in opaque:
            for value in node.outputs:
                self.placeholders[value] = self._source_for(value)
        for node in nodes:
            if node not in opaque:
                self._copy(node)

    def _is_opaque(self, node: Node) -> bool:
        if node.tensor is not None and node.tensor.size > self._largest:
            return True
        if _may_give_a_scalar(node):
            return True
        if node.is_pure or _reference(node):
            return False
        is_unknown = not ops.is_registered(node.op) or node.op.startswith("_")
        return is_unknown or node.is_fed or bool(node.functions) or _may_be_resized(node)

    def _source_for(self, value: Value) -> str:
        node = value.node
        name = f"{_PREFIX}{len(self.graph_def.node)}"
        dtype = expected_type(value) or tf.float32
        if node.tensor is not None and not node.is_fed:
            # Unlike a placeholder, a variable keeps its shape when feeds are not trusted.
            self._add(name, "VariableV2", [], _source_attrs(dtype, node.tensor.shape))
        elif value in self._held:
            self._add(name, "VarHandleOp", [], _source_attrs(self._held[value], self._sizes(value)))
        elif shapes := node.op == "_Arg" and node.annotations.get("_handle_shapes"):
            # Live, TensorFlow notes the real shape of the variable behind an argument.
            held = node.annotations["_handle_dtypes"][0]
            self._add(name, "VarHandleOp", [], _source_attrs(held, shapes[0]))
        else:
            self._add(name, "Placeholder", [], _source_attrs(dtype, self._sizes(value)))
        return name

    def _sizes(self, value: Value) -> tuple[int | None, ...] | None:
        shape = self._declared(value)
        return None if shape is None else tuple(shape.as_list())

    def _copy(self, node: Node) -> None:
        inputs = [self.placeholders.get(v) or f"n{v.node.serial}:{v.port}" for v in node.inputs]
        self.copied[node] = f"n{node.serial}"
        self._add_twin(node, self.copied[node], inputs)

    def _add_reference(self, function: Function, name: str, inputs: list[str]) -> None:
        """A vendor's op has the shapes of the stock ops that it equals."""
        names = {n.output: text for n, text in zip(function.arguments, inputs, strict=True)}
        for node in function.body:
            if node.op in ops.FUNCTION_ENDS or not node.outputs:
                continue
            own = f"{name}/n{node.serial}"
            if self._is_opaque(node):
                names.update((value, self._source_for(value)) for value in node.outputs)
            else:
                self._add_twin(node, own, [names[value] for value in node.inputs])
                names.update((value, f"{own}:{value.port}") for value in node.outputs)
        results = function.results
        attrs = Attributes.of("IdentityN", {"T": [result.attrs["T"] for result in results]})
        self._add(name, "IdentityN", [names[result.inputs[0]] for result in results], attrs)

    def _add_twin(self, node: Node, name: str, inputs: list[str]) -> None:
        if function := None if node.is_pure else _reference(node):
            self._add_reference(function, name, inputs)
            return
        proto = self.graph_def.node.add(name=name, op=node.op, input=inputs)
        proto.MergeFromString(node.attrs.node_def_bytes)
        if node.tensor is not None:
            node.tensor.write_to(proto.attr["value"].tensor)

    def _add(self, name: str, op: str, inputs: list[str], attrs: Attributes) -> None:
        self.graph_def.node.add(name=name, op=op, input=inputs).MergeFromString(
            attrs.node_def_bytes
        )

    def _add_contradiction(self) -> None:
        """Keep inference to the forward direction.

        TensorFlow ends by unifying every size that some op requires to be equal. That tells a
        tensor's other consumers what only holds if that op runs, which in another branch or
        signature it may not. It skips the step when it meets a contradiction, so plant one.
        """
        attrs = Attributes.of("AddN", {"T": tf.float32, "N": 2})
        for name, size in ("any", None), ("two", 2), ("three", 3):
            self._add(_PREFIX + name, "VariableV2", [], _source_attrs(tf.float32, (size,)))
        for name in "two", "three":
            self._add(f"{_PREFIX}any_is_{name}", "AddN", [_PREFIX + "any", _PREFIX + name], attrs)


@lru_cache(maxsize=1024)
def _source_attrs(dtype: DType, sizes: tuple[int | None, ...] | None) -> Attributes:
    return Attributes.of("Placeholder", {"dtype": dtype, "shape": sizes})


def _reference(node: Node) -> Function | None:
    is_open = node.outputs and not node.is_fed
    return reference_of(node, may_read_shapes=False) if is_open else None


def _may_give_a_scalar(node: Node) -> bool:
    """Python's `==` does for sizes that do not broadcast. Inference assumes unknown ones do."""
    if node.op not in ("Equal", "NotEqual") or node.attrs["incompatible_shape_error"]:
        return False
    return not any(value.constant and value.constant.size == 1 for value in node.inputs)


def _may_be_resized(node: Node) -> bool:
    """Whether it is a variable that an assignment may give another shape than it declares."""
    users = node.output.consumers if node.op in ("Variable", "VariableV2") else ()
    return any(user.op == "Assign" and not user.attrs["validate_shape"] for user in users)
