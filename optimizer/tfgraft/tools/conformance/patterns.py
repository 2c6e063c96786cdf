"""Graphs made from a rule's own pattern, which random graphs might never hold.

Each node's kernel is run as the node is added. That gives the sizes which the next one's weights
and parameters must fit, and shows at once whether the guesses made a valid graph.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfgraft.plugins.contract import check_input
from tfgraft.runtime import kernels
from tfgraft.testing.literals import random_array
from tfgraft.testing.trials import trials_for
from tfgraft.tools.conformance import operands
from tfgraft.tools.conformance.cases import Case
from tfgraft.tools.conformance.operands import Chooser, Kind
from tfgraft_api import Expr, Graph, Interface, Node, Rule, StatusError, Tensor, Value, ops
from tfgraft_api.rules.expression import Choice, Constant, Many, Operation
from tfgraft_api.rules.patterns import name_of, parts_of

_USUAL_TYPES = (*[tf.float32] * 4, tf.int32, tf.bool)
_OTHER_TYPES = (tf.float16, tf.bfloat16, tf.float64, tf.int64, tf.string)
_USUAL_ATTEMPTS = 60
"""A rule that has declined so many graphs may want another type, or the numbers that it names."""
_SPECIAL_NUMBERS = (0, 1, 41, -1, 2, 0.5)
_PRODUCERS = (None, None, None, "Relu", "Relu6", "Sigmoid")
"""Or it may want an input that is proved to be in some range."""
_LARGEST_SIZE = 256
_LARGEST_TENSOR = 1 << 20


class _InvalidError(Exception):
    """The guesses do not fit together."""


def cases_from_pattern(rule: Rule, attempts: int) -> Iterator[Case]:
    """The same ones every time. An attempt that gives no valid graph yields nothing."""
    choose, numbers = Chooser(), _numbers_in(rule)
    for attempt in range(attempts):
        is_late = attempt >= _USUAL_ATTEMPTS
        types = _OTHER_TYPES if is_late and attempt % 3 == 0 else _USUAL_TYPES
        dtype = choose(types, types)
        sizes = [int(n) for n in numbers if n == int(n) and 4 < n <= _LARGEST_SIZE]
        choose.sizes = (1, *(sizes * 3 or (4, 8, 16, 32))) if is_late else (1, 2, 3, 4, 4)
        choose.numbers = (numbers if is_late else ()) or _SPECIAL_NUMBERS
        try:
            graph = _Instance(rule, choose, is_late).graph(
                Kind(dtype, choose("rank", (1, 2, 2, 3, 4)))
            )
            check_input(graph.library)
        except (_InvalidError, StatusError, TypeError, ValueError, LookupError):
            continue
        yield Case(graph.to_graph_def(), graph.interface, trials_for(graph, rule.accuracy, {}))


def _numbers_in(rule: Rule) -> list[float]:
    """Those in its function's source, which may compare a constant or a size with them."""
    literals = getattr(getattr(rule.rewrite, "__code__", None), "co_consts", ())
    return [each for each in literals if type(each) in (int, float) and abs(each) < 1e6]


class _Instance:
    def __init__(self, rule: Rule, choose: Chooser, is_late: bool) -> None:
        self._rule, self._choose = rule, choose
        self._producers = _PRODUCERS if is_late else (None,)
        self._graph = Graph()
        self._graph.library.versions.producer = tf.version.GRAPH_DEF_VERSION
        self._tensors: dict[Value, Tensor] = {}
        self._captured: dict[tuple[str, tuple[int, ...]], Value] = {}
        self._item: tuple[int, ...] = ()
        """Which input of each `many` around it is being built."""
        parts = [part for pattern in rule.patterns for part, _ in parts_of(pattern)]
        self._defined = {p.capture: p for p in parts if isinstance(p, Expr | Constant | Choice)}
        self._has_a_batch = choose("batch", (False, True))

    def graph(self, kind: Kind) -> Graph:
        roots = [self._value(pattern, kind) for pattern in self._rule.patterns]
        if self._choose("is the root an output", (False, True)):
            roots = [self._graph.add("Identity", [root], name="output").output for root in roots]
        feeds = tuple(node.name for node in self._graph.find("Placeholder"))
        self._graph.interface = Interface(feeds, tuple(dict.fromkeys(v.name for v in roots)))
        return self._graph

    def _value(self, pattern: Any, kind: Kind) -> Value:
        name = name_of(pattern)
        if name is not None and (name, self._item) in self._captured:
            return self._captured[name, self._item]
        if isinstance(pattern, str):
            defined = self._defined.pop(pattern, None)  # A later part may say what it is.
            value = self._value(defined, kind) if defined else self._leaf(pattern, kind)
        elif isinstance(pattern, Choice):
            value = self._value(self._choose(pattern, pattern.patterns), kind)
        elif isinstance(pattern, Constant):
            value = self._constant(pattern, kind)
        else:
            value = self._node(pattern.operation, kind).outputs[pattern.port]
        if name is not None:
            self._captured[name, self._item] = value
        return value

    def _leaf(self, name: str, kind: Kind) -> Value:
        """Weights are constants in most models, and parameters in nearly all."""
        if kind.given is not None or (kind.is_weights and self._choose(name, (1, 1, 1, 0))):
            return self._constant(Constant(capture=name), kind)
        sizes = kind.sizes(self._choose)
        is_batched = self._has_a_batch and sizes and not kind.is_weights
        declared = [None, *sizes[1:]] if is_batched else sizes
        attrs = {"dtype": kind.dtype, "shape": declared}
        value = self._graph.add("Placeholder", [], attrs, name=_node_name(name)).output
        array = random_array(self._choose.rng, kind.dtype, sizes, 0, 2)
        self._tensors[value] = Tensor.of(array, kind.dtype)
        producer = self._choose("producer", self._producers)
        return self._add(producer, [value], {}).output if producer else value

    def _constant(self, pattern: Constant, kind: Kind) -> Value:
        array = pattern.literal
        if array is None:
            array = operands.constant(kind, self._choose, pattern.capture)
        tensor = Tensor.of(np.asarray(array).astype(kind.dtype.as_numpy_dtype), kind.dtype)
        value = self._graph.add_constant(tensor, name=_node_name(pattern.capture or "constant"))
        self._tensors[value] = tensor
        return value

    def _node(self, operation: Operation, kind: Kind) -> Node:
        op_type = self._choose(operation, operation.op_types)
        if (op_def := ops.definition(op_type)) is None:
            raise _InvalidError
        attrs = operands.required_attributes(op_def, operation, self._choose)
        slots = operands.slots(op_def, operation.arguments, self._choose)
        built: dict[int, Value] = {}
        outer = self._item
        for index in sorted(range(len(slots)), key=lambda at: operands.turn(slots[at][0])):
            argument, pattern, item = slots[index]
            earlier = [self._tensors[value] for value in built.values()]
            wanted = operands.kind_of(op_def, argument, attrs, kind, earlier, self._choose)
            self._item = outer if item is None else (*outer, item)
            built[index] = self._value(
                pattern.pattern if isinstance(pattern, Many) else pattern, wanted
            )
        self._item = outer
        inputs = [built[index] for index in sorted(built)]
        first = self._tensors[next(iter(built.values()))] if built else None
        attrs = operands.with_other_attributes(op_def, operation, attrs, first, self._choose)
        return self._add(op_type, inputs, attrs)

    def _add(self, op_type: str, inputs: list[Value], attrs: dict[str, Any]) -> Node:
        node = self._graph.add(op_type, inputs, attrs)
        tensors = [self._tensors[value] for value in inputs]
        first = next(iter(tensors), None)
        if node.is_pure and op_type not in ops.FUSED_BATCH_NORMS:
            results = kernels.evaluate(node, tensors, _LARGEST_TENSOR)
        else:  # A vendor's op most often keeps the shape. A batch norm's spare outputs have none.
            fits = first and (len(first.shape) == 4 or not node.is_pure)
            results = [first] * len(node.outputs) if first and fits else None
        if not results or not all(result.size for result in results[:1]):
            raise _InvalidError
        self._tensors.update(zip(node.outputs, results, strict=True))
        return node


def _node_name(capture: str) -> str:
    return (
        capture if capture.isascii() and capture.isidentifier() and capture[0] != "_" else "input"
    )
