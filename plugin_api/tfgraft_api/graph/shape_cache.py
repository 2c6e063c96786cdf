"""Shapes on demand, and a note of which ones a pass has looked at.

Sizes go from operands to results by the ops' axis maps. TensorFlow's own inference gives those of
the inputs, and whatever a map leaves open. Where it knows a number, that number holds.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfgraft_api import ops
from tfgraft_api.graph.axes import bodies, elements
from tfgraft_api.graph.axes.elements import SizeArray
from tfgraft_api.graph.axes.table import ALWAYS_BROADCASTING, MAPPERS, SAME_SHAPE
from tfgraft_api.graph.order import bottom_up
from tfgraft_api.graph.shape import Shape
from tfgraft_api.graph.size import Dim, Symbol, broadcast
from tfgraft_api.status import Code, StatusError

if TYPE_CHECKING:
    from tfgraft_api.graph.function import Function
    from tfgraft_api.graph.graph import Graph
    from tfgraft_api.graph.node import Node, Value

_SHAPES_ALONE = ops.MATRIX_PRODUCTS | ops.BROADCASTING | {"BiasAdd", "Softmax"}
_AXIS_NAMES = {
    2: ("batch", "length"),
    3: ("batch", "length", "channels"),
    4: ("batch", "height", "width", "channels"),
}


class Inference(NamedTuple):
    """What the host knows of shapes."""

    infer_inputs: Callable[[Graph], Callable[[], Mapping[Value, Shape | None]]]
    """Sets the inputs' `inferred_shape`. What it gives runs TensorFlow's inference from those."""
    infer_node: Callable[[Node], Sequence[Shape | None]]
    reference_of: Callable[[Node], Function | None]


class ShapeCache:
    """TensorFlow's inference runs when a map first leaves a size open. A later node goes alone."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._inferred_at: int | None = None
        self._doubted_at: int | None = None
        self._last_inferred = 0
        self._inference: Inference | None = None
        self._put_off: Callable[[], Mapping[Value, Shape | None]] | None = None
        self._is_noting = True
        self._shapes: dict[Value, Shape | None] = {}
        self._elements: dict[Value, SizeArray | None] = {}
        self._own_names: dict[Dim, Dim] = {}
        """What each of TensorFlow's symbols is in our terms."""
        self._returned: dict[Hashable, Sequence[Sequence[Dim | None] | None]] = {}
        self.view: Callable[[Dim], Dim] | None = None
        """While it is set, reads give what it makes of each size."""
        self.nesting = 0
        """How many calls are being looked into, to get here."""
        self.assumed: dict[Value, Shape | None] = {}
        """For outputs of unknown ops, the shapes of the values that they replaced."""
        self.passed: dict[Value, Value] = {}
        """For each argument of an outlined region, what its one call passes."""
        self.inferred_calls: set[Node] = set()
        """The calls that inference saw. The shapes of any other follow from its operands'."""
        self.inputs_when_read: dict[Value, list[Value]] = {}
        """For each shape that was read, the inputs that its node had then."""

    def read(self, value: Value, *, sizes: bool) -> Shape | None:
        shape = self.peek(value)
        if self._is_noting and shape is not None and value.node.tensor is None:
            self._note(value, sizes)
        return Shape(map(self.view, shape)) if self.view and shape else shape

    def read_elements(self, value: Value) -> SizeArray | None:
        if (tensor := value.constant) is not None:
            return elements.of_constant(tensor)
        if not elements.may_hold_sizes(value):
            return None
        self.peek(value)
        sizes = self._elements.get(value)
        if self._is_noting and sizes is not None:
            self._note(value, True)
        if self.view and sizes is not None:
            seen = [self.view(size) if isinstance(size, Symbol) else size for size in sizes.flat]
            return np.array(seen, object).reshape(sizes.shape)
        return sizes

    def peek(self, value: Value) -> Shape | None:
        """The shape, for a choice that is right whatever the shape really is. It sets no guard."""
        if (tensor := value.node.tensor) is not None:
            return None if value.node.is_fed else tensor.shape
        self._graph.library.journal.shape_peeks += 1
        if value not in self._shapes:
            view, self.view = self.view, None
            try:
                if self._inferred_at is None:
                    self._infer()
                self._graph.library.journal.on_roll_back(self._forget_since, len(self._shapes))
                with self.unguarded():
                    bottom_up(value, self._operands, self._derive, self._shapes)
            finally:
                self.view = view
        return self._shapes[value]

    @contextmanager
    def unguarded(self) -> Iterator[None]:
        """Within the block, every read is like `likely_shape`."""
        before, self._is_noting = self._is_noting, False
        try:
            yield
        finally:
            self._is_noting = before

    @contextmanager
    def as_called(self, caller: Node, shapes: Mapping[Value, Shape | None]) -> Iterator[None]:
        """Within the block, the shapes in this body follow from those alone, and set no guard."""
        inner = self._graph.shapes = ShapeCache(self._graph)
        inner._inferred_at, inner._is_noting, inner._shapes = -1, False, dict(shapes)
        outer = caller.graph.shapes
        inner._inference, inner._returned = outer.inference, outer._returned
        inner.nesting = outer.nesting + 1
        try:
            yield
        finally:
            self._graph.shapes = self

    @property
    def inference(self) -> Inference:
        if (inference := self._inference or self._graph.library.inference) is None:
            message = "shapes are known only while a plugin runs."
            raise StatusError(Code.FAILED_PRECONDITION, message)
        return inference

    def inherit(self, new: Value, old: Value) -> None:
        """For a new value that takes the place of an equal one."""
        new.inferred_shape = old.inferred_shape
        if old in self._shapes:
            self._shapes[new], self._elements[new] = self._shapes[old], self._elements.get(old)

    def adopt(self, outer: ShapeCache, twins: Mapping[Value, Value]) -> None:
        """For a copy of some of `outer`'s nodes: each twin keeps the shape of its original."""
        self._inference, self._inferred_at = outer.inference, self._graph.version
        for twin, value in twins.items():
            self._shapes[twin] = twin.inferred_shape = value.shape
            self._elements[twin] = outer._elements.get(value)

    def assume(self, value: Value, shape: Shape | None) -> None:
        self.assumed[value] = value.inferred_shape = self._shapes[value] = shape

    @property
    def is_stale(self) -> bool:
        """Whether the graph has changed since the last inference, so a new one may find more."""
        return self._inferred_at not in (None, self._graph.version)

    def depend_on_other_graphs(self) -> None:
        """Note that more may be known once a caller or a callee has changed."""
        self._doubted_at = self._graph.library.journal.edits

    def refresh(self) -> None:
        if self._doubted_at not in (None, self._graph.library.journal.edits):
            self._graph.version += 1  # So that passes look at it again.
        if self.is_stale:
            self.invalidate()

    def invalidate(self) -> None:
        self._inferred_at = self._doubted_at = None
        self._shapes, self._elements, self._own_names, self._returned = {}, {}, {}, {}

    def _infer(self) -> None:
        graph, inference = self._graph, self.inference
        self.invalidate()
        self._inferred_at = graph.version
        self._last_inferred = max((node.serial for node in graph.nodes), default=0)
        self.inferred_calls = set(graph.library.calls_in(graph))
        for value in (value for node in graph.nodes for value in node.outputs):
            value.inferred_shape = None
        self._put_off = inference.infer_inputs(graph)
        if self.inferred_calls or not all(map(_is_mapped, graph.op_types)):
            self._ask_tensorflow()

    def _ask_tensorflow(self) -> None:
        infer, self._put_off = self._put_off, None
        self._graph.library.journal.on_roll_back(lambda _: self.invalidate(), 0)
        for value, shape in infer().items() if infer else ():
            if value.node.op not in ops.INPUTS:
                value.inferred_shape = shape
            known = self._shapes.get(value) or value.inferred_shape
            if shape and known and known is not shape:
                for theirs, ours in zip(shape, known, strict=False):
                    self._own_names.setdefault(theirs, ours)

    def _note(self, value: Value, sizes: bool) -> None:
        journal = self._graph.library.journal
        if value not in journal.shape_reads:
            self.inputs_when_read[value] = list(value.inputs)
        journal.read_shape(value, sizes)

    def _forget_since(self, count: int) -> None:
        """They may follow from edits that are being undone."""
        while len(self._shapes) > count:
            self._elements.pop(self._shapes.popitem()[0], None)

    def _operands(self, value: Value) -> Sequence[Value]:
        given = None if self.nesting else value.inferred_shape
        if given is not None and value.dtype.is_floating and given.static is not None:
            return ()
        return [v for v in value.inputs if v.node.tensor is None and v.op not in ops.BACK_EDGES]

    def _derive(self, value: Value) -> Shape | None:
        node = value.node
        if value in self.passed:
            source = self.passed[value]
            return source.node.graph.shapes.peek(source)
        if elements.may_hold_sizes(value):
            sizes = self._elements[value] = elements.evaluate(value)
            if sizes is not None:
                return Shape(sizes.shape)
        given = None if self.nesting else value.inferred_shape
        if given is not None and given.static is not None:
            return given
        if node.op in ops.TABLE_FINDS:
            own = _looked_up(value)
        else:
            own = self._by_known_map(value) if node.is_pure else self._by_body(value)
        if given is None and (own is None or None in own):
            if node.serial > self._last_inferred:
                given = self.inference.infer_node(node)[value.port]
            elif self._put_off:
                self._ask_tensorflow()
                given = value.inferred_shape
        if given is None:
            return None if own is None else self._named(value, Shape.of(own))
        if own is None or len(own) != len(given):
            own = [None] * len(given)
        return self._named(value, Shape(map(self._best, own, given)))

    def _by_known_map(self, value: Value) -> Sequence[Dim | None] | None:
        """Every layer asks the same of the maps that read nothing but attributes and shapes."""
        if value.node.op not in _SHAPES_ALONE:
            return _by_axis_map(value)
        shapes = [None if (s := self.peek(v)) is None else tuple(s) for v in value.inputs]
        if (key := (value.node.op, value.attrs, *shapes)) not in self._returned:
            self._returned[key] = [_by_axis_map(value)]
        return self._returned[key][0]

    def _by_body(self, value: Value) -> Sequence[Dim | None] | None:
        """A check inside would not run for a caller that, having the shape, skips the call."""
        call = value.node
        if call.op not in ops.CALLS and not ops.declaration(call.op) and not call.functions:
            return None
        functions = bodies.functions_of(call)
        if not functions or "EnsureShape" in call.graph.library.ops_run_by(call.functions):
            return None
        key = call.attrs, *((f, f.body.version) for f in functions), *bodies.passed_shapes(call)
        if key not in self._returned:
            self._returned[key] = bodies.returned_sizes(call, functions)
        if (sizes := self._returned[key][value.port]) is not None:
            self.inferred_calls.discard(call)
        return sizes

    def _best(self, own: Dim | None, given: Dim) -> Dim:
        """Operands come first, so TensorFlow's symbol gets its name where it arises."""
        if isinstance(given, int):
            return given
        known = self._own_names.setdefault(given, given if own is None else own)
        return known if own is None else own

    def _named(self, value: Value, shape: Shape) -> Shape:
        for axis, size in enumerate(shape):
            if isinstance(size, Symbol) and not size.name:
                size.name = _name_of(value, axis, len(shape))
        return shape


def _looked_up(found: Value) -> Sequence[Dim | None] | None:
    """A scalar default means one value for each key, and only a dense table's keys are vectors."""
    _, keys, default = found.inputs
    tables = {
        op
        for graph in found.node.graph.library.graphs
        for op in graph.op_types
        if "HashTable" in op
    }
    is_plain = tables and not any("Dense" in op for op in tables)
    return keys.shape if is_plain and default.shape == () else None


def _is_mapped(op: str) -> bool:
    return op in MAPPERS or op in ops.INPUTS


def _by_axis_map(value: Value) -> Sequence[Dim | None] | None:
    node = value.node
    if node.op in SAME_SHAPE:  # This and the next are what their maps give, only faster.
        return node.inputs[0].shape
    if node.op in ALWAYS_BROADCASTING:
        shapes = [shape[::-1] for operand in node.inputs if (shape := operand.shape) is not None]
        sizes = list(map(broadcast, zip_longest(*shapes, fillvalue=1)))
        return sizes[::-1] if len(shapes) == len(node.inputs) else None
    if node.op in elements.SPELLED_BY:
        return elements.spelled_shape(value)
    found = MAPPERS[node.op](node) if node.op in MAPPERS else None
    return list(found.result_sizes(node))[value.port] if found else None


def _name_of(value: Value, axis: int, rank: int) -> str:
    """An input's axes are called what they usually are."""
    graph = value.node.graph
    names = _AXIS_NAMES.get(rank, ("batch",))
    if value.node.op not in ops.INPUTS or axis >= len(names):
        return f"{value.name}[{axis}]"
    is_alone = sum(map(graph.count, ops.INPUTS)) == 1
    return names[axis] if is_alone else f"{value.name}.{names[axis]}"
