"""Turning a replacement's operations into nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpDef

from tfgraft_api import ops
from tfgraft_api.analysis.compilation import PLACEMENT_MARKS
from tfgraft_api.graph.attributes import NO_ATTRIBUTES, Attributes
from tfgraft_api.graph.interface import derived_name
from tfgraft_api.graph.node import DO_NOT_REMOVE, Node, Value
from tfgraft_api.graph.reading import output_of
from tfgraft_api.graph.tensor import DType, Tensor
from tfgraft_api.graph.type_inference import arrange
from tfgraft_api.rules.checking import check_attribute_names, check_name
from tfgraft_api.rules.expression import Expr, Operation, is_operand_list

_Attrs = Mapping[str, Any]
_FEW = 8
_PLACEMENT = ("_class", *PLACEMENT_MARKS)


def placement_of(node: Node) -> tuple[str, Attributes]:
    """The device, and the annotations that say with what the node runs or is compiled."""
    marks = node.annotations
    if not marks.written:
        return node.device, NO_ATTRIBUTES
    return node.device, marks.updated({}, without=tuple(k for k in marks if k not in _PLACEMENT))


class Builder:
    """Makes nodes that are named after `root` and placed like it."""

    def __init__(
        self,
        root: Node,
        current: Callable[[Value], Value] = lambda value: value,
        namesakes: Iterable[Node] = (),
        prefix: str | None = None,
    ) -> None:
        """`current` gives the value to use for an operand. A new product is named after the old
        one of its op among `namesakes`, so that a folded convolution stays in its own scope."""
        self.root = root
        self.built: dict[Operation, Node] = {}
        self.nodes: list[Node] = []
        self._graph = root.graph
        self._current = current
        self._prefix = prefix
        self._names = {
            node.op: derived_name(node.name, "folded")
            for node in namesakes
            if node.op in ops.PRODUCTS
        }
        self._device, self._marks = placement_of(root)

    def add(self, operation: Operation) -> None:
        self.built[operation] = self._add(*self._definition(operation))

    def has_a_better_name(self, operation: Operation) -> bool:
        """Than the root's, which says nothing of a product."""
        return operation.op_types[0] in self._names and self.root.op not in ops.PRODUCTS

    def redefine_root(self, operation: Operation) -> None:
        root, count = self.root, len(self.root.outputs)
        op_type, inputs, attrs, own_marks = self._definition(operation)
        self._graph.redefine(root, op_type, inputs, attrs)
        self.built[operation] = root
        self.nodes.append(root)
        if marks := root.annotations:  # The others describe the old op.
            is_recorded = root.op not in ops.PURE and len(root.outputs) == count
            kept = (*_PLACEMENT, DO_NOT_REMOVE, *(["_output_shapes"] if is_recorded else []))
            self._graph.annotate(root, without=tuple(k for k in marks if k not in kept))
        if own_marks:
            self._graph.annotate(root, own_marks)

    def value(self, operand: Any, dtype: DType | None) -> Value:
        if isinstance(operand, Value):
            return self._current(operand)
        if isinstance(operand, Expr):
            return output_of(self.built[operand.operation], operand.port)
        return self._add("Const", [], {"value": as_tensor(operand, dtype)}, {}).output

    def _add(self, op_type: str, inputs: list[list[Value]], attrs: _Attrs, marks: _Attrs) -> Node:
        prefix = f"{self.root.name}/" if self._prefix is None else self._prefix
        name = self._names.get(op_type, prefix + op_type)
        node = self._graph.add(
            op_type, inputs, attrs, name=name, device=self._device, annotations=self._marks
        )
        if marks:
            self._graph.annotate(node, marks)
        self.nodes.append(node)
        return node

    def _definition(self, operation: Operation) -> tuple[str, list[list[Value]], _Attrs, _Attrs]:
        """Its op, inputs, attributes and annotations."""
        if len(operation.op_types) != 1:
            raise TypeError(f"a replacement needs one op, not the choice {operation.op_types}")
        (op_type,) = operation.op_types
        check_name(op_type, self._graph.library)
        check_attribute_names(op_type, operation, self._graph.library)
        attrs, marks = _without_annotations(operation.attrs)
        groups = [a if is_operand_list(a) else [a] for a in operation.arguments]
        if op_type == "Const" or ops.definition(op_type) is None:
            inputs = [[self.value(operand, None) for operand in group] for group in groups]
            return op_type, inputs, attrs, marks
        given = Attributes.of(op_type, attrs)
        return op_type, self._inputs(given, groups), given, marks

    def _inputs(self, attrs: Attributes, groups: list[list[Any]]) -> list[list[Value]]:
        flat = [operand for group in groups for operand in group]
        spans = arrange(attrs.op, attrs.written, tuple(map(len, groups)))
        arranged = [(argument, flat[span]) for argument, span in spans]
        # Literals take the type that the op's other inputs have settled.
        types = {
            argument.type_attr: self.value(operand, None).dtype
            for argument, group in arranged
            for operand in group
            if argument.type_attr and isinstance(operand, Value | Expr)
        }
        return [
            [self.value(operand, _literal_type(argument, operand, types)) for operand in group]
            for argument, group in arranged
        ]


def _without_annotations(attrs: _Attrs) -> tuple[_Attrs, _Attrs]:
    marks = {name: attrs[name] for name in attrs if name.startswith("_")}
    return ({k: v for k, v in attrs.items() if k not in marks} if marks else attrs), marks


def as_tensor(literal: Any, dtype: DType | None) -> Tensor:
    if isinstance(literal, Tensor):
        return literal
    numbers = literal if type(literal) in (list, tuple) else [literal]
    if len(numbers) <= _FEW and all(type(number) is int for number in numbers):
        return _integers(tuple(literal) if numbers is literal else literal, dtype)
    return _new_tensor(literal, dtype)


def _new_tensor(literal: Any, dtype: DType | None) -> Tensor:
    array = np.asarray(literal)
    if array.dtype.kind == "O" and not all(isinstance(item, bytes | str) for item in array.flat):
        raise TypeError(f"{literal!r} is no value, expression or constant")
    tensor = Tensor.of(literal, dtype)
    if (
        tensor.dtype.is_integer
        and tensor.array.dtype != array.dtype
        and not np.array_equal(tensor.array, array)
    ):
        raise ValueError(f"{literal!r} does not fit {tensor.dtype.name}")
    return tensor


_integers = lru_cache(maxsize=1024)(_new_tensor)
"""Axes, bounds and sizes recur by the thousand."""


def _literal_type(argument: OpDef.ArgDef, operand: Any, types: dict[str, DType]) -> DType | None:
    if argument.type:
        return tf.as_dtype(argument.type)
    if argument.type_attr and argument.type_attr not in types:
        types[argument.type_attr] = as_tensor(operand, None).dtype
    return types.get(argument.type_attr)
