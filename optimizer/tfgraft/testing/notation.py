"""Graphs as text. It has Python's syntax, but is only parsed: see docs/reference/testing.md."""

from __future__ import annotations

import ast
import operator
import textwrap
import zlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfgraft.testing.literals import NAMES, AnyConstant, Spec, filled, random_array
from tfgraft_api import (
    Code,
    Function,
    FunctionRef,
    Graph,
    Interface,
    Node,
    StatusError,
    Tensor,
    Value,
    ops,
    suggestion,
)
from tfgraft_api.graph.reading import output_of
from tfgraft_api.rules.building import Builder, as_tensor
from tfgraft_api.rules.expression import Operation, is_operand_list

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.USub: operator.neg,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_RESULTS_FROM = ("f", "then_branch", "branches")


def parse_graph(text: str, constants: Mapping[str, Any] | None = None) -> Graph:
    """The graph that `text` describes, with its `interface`. `constants` adds names for arrays."""
    graph = Graph()
    graph.library.versions.producer = tf.version.GRAPH_DEF_VERSION
    source = textwrap.dedent(text).strip()
    try:
        statements = ast.parse(source).body
    except SyntaxError as error:
        raise _refusal(error.lineno, (error.text or "").strip(), error.msg) from None
    scope = _Scope(graph, ChainMap({}, dict(constants or {}), NAMES))
    scope.read(statements)
    graph.interface = scope.interface()
    return graph


class _Scope:
    """Reads the statements of the main graph, or of one function."""

    def __init__(self, graph: Graph, names: ChainMap[str, Any]) -> None:
        self._graph = graph
        self._names = names
        self._listed: dict[str, list[str]] = {"feed": [], "fetch": [], "keep": []}
        self._back_edges: list[tuple[Node, int, ast.Name]] = []
        self._target = ""
        self._draws = 0

    def read(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            with _located(statement):
                self._statement(statement)
        for merge, index, name in self._back_edges:
            with _located(name):
                self._graph.set_input(merge, index, self._value(self._evaluate(name)))

    def interface(self) -> Interface:
        nodes = self._graph.nodes
        inputs = [node.name for node in nodes if node.op in ops.INPUTS]
        feeds = tuple(dict.fromkeys([*inputs, *self._listed["feed"]]))
        keep = tuple(self._listed["keep"])
        sinks = [n.name for n in nodes if not n.is_used and n.name not in (*feeds, *keep)]
        return Interface(feeds, tuple(self._listed["fetch"] or sinks), keep)

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Name(name)], expression):
                self._assign(name, expression)
            case ast.Assign([ast.Tuple(targets)], ast.Call() as call):
                self._unpack(list(map(ast.unparse, targets)), call)
            case ast.Expr(ast.Call(ast.Name(role), arguments)) if role in self._listed:
                self._list(role, [self._evaluate(argument) for argument in arguments])
            case ast.FunctionDef():
                self._define(statement)
            case ast.Return(expression) if (function := self._graph.function) and expression:
                results = expression.elts if isinstance(expression, ast.Tuple) else [expression]
                for index, result in enumerate(results):
                    self._target = f"result{index}"
                    function.add_result(self._target, self._value(self._evaluate(result)))
            case _:
                raise ValueError("expected `name = ...`, `def`, feed(), fetch() or keep()")

    def _assign(self, name: str, expression: ast.expr) -> None:
        if name in self._graph:
            raise ValueError(f"{name} is defined twice")
        self._target, self._draws = name, 0
        result = self._evaluate(expression, name)
        if not isinstance(result, Node | Value):
            result = self._graph.add_constant(_tensor(result), name=name).node
        self._names[name] = result

    def _unpack(self, names: list[str], call: ast.Call) -> None:
        """`a, b = X(...)` makes the node `a_b`, and names its outputs."""
        self._assign("_".join(names), call)
        node = self._graph["_".join(names)]
        if len(node.outputs) != len(names) and not self._graph.library.is_unknown(node.op):
            raise ValueError(f"{node.op} has {len(node.outputs)} outputs, not {len(names)}")
        self._names.update({name: output_of(node, port) for port, name in enumerate(names)})

    def _list(self, role: str, items: Sequence[Node | Value | Function]) -> None:
        function = self._graph.function
        for item in items:
            if isinstance(item, Function):
                self._graph.library.entry_points.add(item.name)
            elif function:
                self._graph.add_control_edge(_node(item), function.effects)
            else:
                self._listed[role].append(item.name)

    def _define(self, definition: ast.FunctionDef) -> None:
        attrs: dict[str, Any] = {}
        for decorator in definition.decorator_list:
            if not isinstance(decorator, ast.Call) or ast.unparse(decorator.func) != "attrs":
                raise ValueError("the only decorator is @attrs(name=value)")
            attrs |= self._keywords(decorator)
        function = Function(self._graph.library, definition.name, attrs)
        self._graph.library.add(function)
        self._names[definition.name] = function
        names = self._names.new_child()
        for argument in definition.args.args:
            if argument.annotation is None:
                raise ValueError(f"{argument.arg} needs a type, as in `{argument.arg}: float32`")
            kind = self._evaluate(argument.annotation)
            spec = kind if isinstance(kind, Spec) else Spec(kind, None)
            names[argument.arg] = function.add_argument(argument.arg, spec.dtype, spec.shape).node
        _Scope(function.body, names).read(definition.body)

    def _evaluate(self, expression: ast.expr, name: str | None = None) -> Any:
        match expression:
            case ast.Constant(value):
                return value
            case ast.Name(identifier) if identifier in self._names:
                return self._names[identifier]
            case ast.Name(identifier):
                hint = suggestion(identifier, self._names)
                raise ValueError(f"{identifier} is not defined. {hint}")
            case ast.List(items):
                return [self._evaluate(item) for item in items]
            case ast.Tuple(items):
                return tuple(self._evaluate(item) for item in items)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](self._evaluate(operand))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](self._evaluate(left), self._evaluate(right))
            case ast.Subscript(subject, index):
                base, key = self._evaluate(subject, name), self._evaluate(index)
                return output_of(base, key) if isinstance(base, Node) else Spec.of(base, key)
            case ast.Call():
                return self._call(expression, name)
        raise ValueError(f"`{ast.unparse(expression)}` is no part of the notation")

    def _call(self, call: ast.Call, name: str | None) -> Any:
        callee = call.func.id if isinstance(call.func, ast.Name) else None
        if callee in ops.MERGES:
            return self._merge(callee, call, name)
        arguments = [self._evaluate(argument) for argument in call.args]
        keywords = self._keywords(call)
        if callee == "random":
            return self._random(*arguments, **keywords)
        if callee is not None and callee not in NAMES:
            return self._add(callee, arguments, keywords, name)
        kind = self._evaluate(call.func)
        return filled(kind, *arguments) if isinstance(kind, Spec) else as_tensor(arguments[0], kind)

    def _keywords(self, call: ast.Call) -> dict[str, Any]:
        return {str(keyword.arg): self._evaluate(keyword.value) for keyword in call.keywords}

    def _random(self, spec: Spec, low: float = -1, high: float = 1) -> Tensor:
        """Seeded by the name being assigned, so that two texts can hold the same weights."""
        self._draws += 1
        rng = np.random.default_rng([zlib.crc32(self._target.encode()), self._draws])
        return Tensor.of(random_array(rng, spec.dtype, spec.sizes, low, high), spec.dtype)

    def _merge(self, op: str, call: ast.Call, name: str | None) -> Node:
        """Only here may a name be used before its line: that closes a v1 loop."""
        given = [e for a in call.args for e in (a.elts if isinstance(a, ast.List) else [a])]
        later = {
            index: item
            for index, item in enumerate(given)
            if index and isinstance(item, ast.Name) and item.id not in self._names
        }
        inputs: list[Any] = []
        for index, item in enumerate(given):
            inputs.append(inputs[0] if index in later else self._evaluate(item))
        node = self._add(op, inputs, self._keywords(call), name)
        self._back_edges += [(node, index, item) for index, item in later.items()]
        return node

    def _add(self, op: str, arguments: list[Any], attrs: dict[str, Any], name: str | None) -> Node:
        device, waits = attrs.pop("device", ""), attrs.pop("after", [])
        annotations = {key: attrs.pop(key) for key in list(attrs) if key.startswith("_")}
        sources = map(_node, waits if isinstance(waits, list) else [waits])
        add = partial(self._graph.add, name=name or f"{self._target}/{op}", device=device)
        if op == "Const":
            attrs = {"value": _tensor(*arguments)}
            return add(op, (), attrs, control_inputs=sources, annotations=annotations)
        if arguments and isinstance(arguments[-1], Spec) and _declares_a_tensor(op):
            spec = arguments.pop()
            attrs = {"dtype": spec.dtype, "shape": spec.shape, **attrs}
        operands = self._operands(op, arguments)
        runs_a_region = isinstance(attrs.get("f"), Function) and self._graph.library.is_foreign(op)
        if runs_a_region:
            attrs = {**_region_types(op, attrs["f"]), **attrs}
        operation = Operation((op,), operands, _with_function_refs(op, attrs))
        node = add("NoOp", control_inputs=sources)
        Builder(node).redefine_root(operation)  # It types literals, as it does for a rule.
        for port, dtype in enumerate(attrs.get("Tout", ()) if runs_a_region else ()):
            output_of(node, port).dtype = dtype
        if annotations:
            self._graph.set_annotations(node, annotations)
        return node

    def _operands(self, op: str, arguments: list[Any]) -> tuple[Any, ...]:
        """Where the op takes a list of tensors, a list is that, even an empty one."""
        op_def = ops.definition(op)
        formal = op_def.input_arg if op_def and len(op_def.input_arg) == len(arguments) else ()
        takes_list = {i for i, arg in enumerate(formal) if arg.number_attr or arg.type_list_attr}
        operands = []
        for index, argument in enumerate(map(_operand, arguments)):
            is_plain_list = isinstance(argument, list) and not is_operand_list(argument)
            if index not in takes_list or not is_plain_list:
                operands.append(argument)
            elif argument:
                operands.append([self._value(item) for item in argument])
        return tuple(operands)

    def _value(self, item: Any) -> Value:
        if isinstance(item, Node | Value):
            return output_of(item, 0) if isinstance(item, Node) else item
        return self._graph.add_constant(_tensor(item), name=f"{self._target}/Const")


def _operand(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_operand(item) for item in argument]
    if isinstance(argument, Spec):
        return AnyConstant(argument)
    return output_of(argument, 0) if isinstance(argument, Node) else argument


def _tensor(literal: Any) -> Tensor:
    return as_tensor(_operand(literal), None)


def _node(item: Node | Value) -> Node:
    return item if isinstance(item, Node) else item.node


def _declares_a_tensor(op: str) -> bool:
    op_def = ops.definition(op)
    return op_def is not None and {"dtype", "shape"} <= {attr.name for attr in op_def.attr}


def _region_types(op: str, function: Function) -> dict[str, Any]:
    """The attributes that `outline` gives a vendor's op, as far as the op has them."""
    sides = {"Tin": function.arguments, "Tout": function.results}
    op_def = ops.definition(op)
    known = [attr.name for attr in op_def.attr] if op_def else sides
    return {key: [node.attrs["T"] for node in sides[key]] for key in sides if key in known}


def _with_function_refs(op: str, attrs: dict[str, Any]) -> dict[str, Any]:
    """A call's output types follow from its function."""

    def spelled(value: Any) -> Any:
        if isinstance(value, list):
            return [spelled(item) for item in value]
        return FunctionRef(value.name) if isinstance(value, Function) else value

    for key in _RESULTS_FROM:
        if op in ops.CALLS and key in attrs:
            function = attrs[key][0] if isinstance(attrs[key], list) else attrs[key]
            attrs = {"Tout": [result.attrs["T"] for result in function.results], **attrs}
    return {key: spelled(value) for key, value in attrs.items()}


@contextmanager
def _located(syntax: ast.stmt | ast.expr) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, KeyError, IndexError, AttributeError) as error:
        raise _refusal(syntax.lineno, ast.unparse(syntax).splitlines()[0], str(error)) from error


def _refusal(line: int | None, text: str, reason: str) -> StatusError:
    return StatusError(Code.INVALID_ARGUMENT, f"line {line} of the graph, `{text}`: {reason}")
