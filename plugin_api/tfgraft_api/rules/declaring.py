"""`declare_op`: describing a vendor's op as its `REGISTER_OP` does."""

from __future__ import annotations

import ast
import inspect
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpDef

from tfgraft_api import ops
from tfgraft_api.graph import attributes, type_inference
from tfgraft_api.rules.expression import Expr, Replacement, op
from tfgraft_api.status import Code, StatusError

OP_NAME = re.compile(r"_?[A-Z][\w>]*", re.ASCII)
_ATTRIBUTE = re.compile(
    r"\s*(?P<name>[A-Za-z]\w*)\s*:\s*(?P<list>list\()?\s*(?P<kind>\w+|\{[^}]*\})\s*(?(list)\))"
    r"\s*(?:>=\s*(?P<minimum>-?\d+))?\s*(?:=\s*(?P<default>.+))?"
)
_ARGUMENT = re.compile(r"\s*(?P<name>[a-z]\w*)\s*:\s*(?:(?P<count>\w+)\s*\*)?\s*(?P<type>\w+)\s*")
_KINDS = ("string", "int", "float", "bool", "type", "shape", "tensor", "func")
_FAMILIES_OF_TYPES = ("numbertype", "realnumbertype", "quantizedtype")


def declare_op(
    name: str,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    attrs: Sequence[str] = (),
    reference: Callable[..., Replacement] | None = None,
) -> Callable[..., Expr]:
    """Describe an op that computes its outputs from its inputs alone. Use the result like `op.X`.

    `reference` takes the inputs, and any attributes by name, and returns what they equal in stock
    ops. It gives the op's shapes, and stands in for it in verification.

    A later declaration of the name replaces this one. If it differs, this one's result is refused.
    """
    try:
        op_def = _op_def(name, inputs, outputs, attrs)
        if reference is not None:
            _check_reference(reference, op_def)
    except (TypeError, ValueError) as error:
        raise StatusError(Code.FAILED_PRECONDITION, f'declare_op("{name}"): {error}.') from None
    caller = sys._getframe(1)
    place = f"{caller.f_code.co_filename}:{caller.f_lineno}"
    declared = ops.Declaration(op_def, reference, str(caller.f_globals.get("__name__")), place)
    earlier = ops.declaration(name)
    ops.declare(declared)
    if earlier and earlier.module != declared.module and earlier.differs_from(declared):
        warnings.warn(earlier.clash_with(declared), stacklevel=2)
    type_inference.follow_definitions(name)
    return _DeclaredOp(declared)


class _DeclaredOp:
    """Like `op.X`, for as long as the name means what its declaration says."""

    def __init__(self, declared: ops.Declaration) -> None:
        self._declared, self._name = declared, declared.op_def.name

    def __call__(self, *arguments: Any, **attrs: Any) -> Expr:
        current = ops.declaration(self._name)
        if current and self._declared.differs_from(current):
            raise StatusError(Code.FAILED_PRECONDITION, self._declared.clash_with(current))
        return op[self._name](*arguments, **attrs)

    def __repr__(self) -> str:
        return f"op.{self._name}"


def _op_def(
    name: str, inputs: Sequence[str], outputs: Sequence[str], attrs: Sequence[str]
) -> OpDef:
    if not re.fullmatch(OP_NAME, name):
        raise ValueError("an op's name starts with a capital letter, as in AcmeSwish")
    if name in ops.public_names():
        raise ValueError(f"TensorFlow has that op already. Use op.{name}, or choose another name")
    if any(isinstance(specs, str) for specs in (inputs, outputs, attrs)):
        raise TypeError('inputs, outputs and attrs are lists, as in inputs=["x: T"]')
    op_def = OpDef(name=name, attr=map(_attribute, attrs))
    kinds = {attr.name: attr.type for attr in op_def.attr}
    op_def.input_arg.extend(_argument(spec, kinds) for spec in inputs)
    op_def.output_arg.extend(_argument(spec, kinds) for spec in outputs)
    return op_def


def _attribute(spec: str) -> OpDef.AttrDef:
    if (parts := _ATTRIBUTE.fullmatch(spec)) is None:
        raise ValueError(f'"{spec}" is no attribute such as "T: {{float}}" or "alpha: float = 0.2"')
    attr, kind = OpDef.AttrDef(name=parts["name"]), parts["kind"]
    if kind.startswith("{"):
        choices = [choice.strip() for choice in kind[1:-1].split(",")]
        kind = "string" if choices[0].startswith(("'", '"')) else "type"
        if kind == "string":
            attr.allowed_values.list.s.extend(choice[1:-1].encode() for choice in choices)
        else:
            attr.allowed_values.list.type.extend(map(_type_number, choices))
    elif kind in _FAMILIES_OF_TYPES:
        kind = "type"
    elif kind not in _KINDS:
        raise ValueError(f'in "{spec}", {kind} is none of {", ".join(_KINDS)}')
    attr.type = f"list({kind})" if parts["list"] else kind
    if parts["minimum"]:
        attr.has_minimum, attr.minimum = True, int(parts["minimum"])
    if parts["default"]:
        attr.default_value.CopyFrom(attributes.attr_value(attr.type, _default(parts["default"])))
    return attr


def _default(text: str) -> Any:
    quoted = re.sub(r"\bDT_(\w+)", lambda name: repr(name[1].lower()), text.strip())
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(quoted, quoted))
    except (SyntaxError, ValueError):
        raise ValueError(f"{text} is no default such as 1, 'SAME', true or DT_FLOAT") from None


def _argument(spec: str, kinds: dict[str, str]) -> OpDef.ArgDef:
    if (parts := _ARGUMENT.fullmatch(spec)) is None:
        raise ValueError(f'"{spec}" is no input or output such as "x: T" or "xs: N * float"')
    argument, dtype = OpDef.ArgDef(name=parts["name"]), parts["type"]
    if count := parts["count"]:
        if kinds.get(count) != "int":
            raise ValueError(f'in "{spec}", {count} must be among the attrs, as "{count}: int"')
        argument.number_attr = count
    if kinds.get(dtype) == "list(type)":
        argument.type_list_attr = dtype
    elif kinds.get(dtype) == "type":
        argument.type_attr = dtype
    else:
        argument.type = _type_number(dtype)
    return argument


def _type_number(name: str) -> Any:
    try:
        return tf.as_dtype(name).as_datatype_enum
    except TypeError:
        raise ValueError(f'{name} is no type, and attrs has no "{name}: type"') from None


def _check_reference(reference: Callable[..., Replacement], op_def: OpDef) -> None:
    inputs = [argument.name for argument in op_def.input_arg]
    signature = inspect.signature(reference)
    later = list(signature.parameters)[len(inputs) :]
    try:
        signature.bind(*inputs, **{attr.name: None for attr in op_def.attr if attr.name in later})
    except TypeError:
        expected = f"the inputs ({', '.join(inputs)}), then any of the attributes by name"
        raise TypeError(f"its reference must take {expected}, not {signature}") from None
