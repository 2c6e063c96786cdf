"""Declared shapes are not enforced, so a rewrite that relies on one puts a check behind it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from tfgraft_api import ops
from tfgraft_api.graph.node import GUARD_SUFFIX, Node, Value
from tfgraft_api.graph.shape import Shape
from tfgraft_api.rules.references import reference_of

_FIXED_RANK = frozenset(
    {
        *("Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "Conv3D", "MatMul"),
        *("AvgPool", "MaxPool", "ResizeBilinear", "ResizeNearestNeighbor"),
        *ops.SHAPE_QUERIES,
        *("Range", "Where", "BlockLSTM", "BlockLSTMV2"),
    }
)
_FIXED_SHAPE = frozenset({"DecodeWav"})
_RANK_FROM_A_LENGTH = {
    **dict.fromkeys(("Fill", "Empty", "TensorListReserve", "EmptyTensorList", *ops.RANDOM), 0),
    **dict.fromkeys(("Reshape", "BroadcastTo", "SparseToDense", "GatherNd", "StridedSlice"), 1),
    **dict.fromkeys(("Tile", "Transpose", "Slice", "Pad", "PadV2", "MirrorPad"), 1),
    **dict.fromkeys(ops.REDUCTIONS, 1),
    "ScatterNd": 2,
}
"""For each op whose rank may follow from the length of an input, which input that is."""


class Guards:
    def __init__(self) -> None:
        self._settled: dict[Node, bool] = {}
        self._guards: dict[Value, Value] = {}
        self._relied_on: set[Node] = set()

    def forget(self) -> None:
        self._settled.clear()
        self._relied_on.clear()

    def enforce(self, reads: Mapping[Value, bool]) -> bool:
        """Guard the inputs behind those shapes. True if any guard is new, or is another's."""
        if any(guard.is_removed for guard in self._relied_on):  # Another's roll-back took it.
            self.forget()
        known = len(self._relied_on)
        for value, sizes in [*reads.items(), *_former_inputs(reads)]:
            for source, for_sizes in self._inputs_behind(value, sizes):
                if guard := self._guard(source, for_sizes):
                    self._relied_on.add(guard)
        return len(self._relied_on) != known

    def guarded(self, value: Value) -> Value:
        """What to use in place of an input that has been guarded here."""
        guard = self._guards.get(value)
        return value if guard is None or guard.node.is_removed else guard

    def _inputs_behind(self, start: Value, sizes: bool) -> Iterator[tuple[Node, bool]]:
        stack = [(start, sizes)]
        while stack:
            value, sizes = stack.pop()
            node = value.node
            is_settled = node in self._settled and self._settled[node] >= sizes
            if is_settled or (not node.is_removed and _sets_its_own_shape(value, sizes)):
                continue
            self._settled[node] = sizes
            if node.is_removed:  # By hand, since the read. Any input may have led to it.
                stack += [(each.output, True) for each in node.graph.find(*ops.INPUTS)]
            elif passed := node.graph.shapes.passed.get(value):
                stack.append((passed, sizes))
            elif node.op in ops.INPUTS:
                yield node, sizes
            elif not node.is_fed:
                stack += _sources_of_shape(node, sizes)

    def _guard(self, source: Node, sizes: bool) -> Node | None:
        declared, value = source.declared_shape, source.output
        if declared is None or value.inferred_shape is None or not value.dtype.is_numpy_compatible:
            return None
        wanted = declared if sizes else Shape.of([None] * len(declared))
        if guard := guard_of(value):
            enforced = guard.attrs["shape"]
            if enforced is not None and enforced.satisfies(wanted):
                return guard
        name = source.name + GUARD_SUFFIX
        guard = source.graph.add(
            "EnsureShape", [value], {"shape": wanted}, name=name, device=source.device
        )
        source.graph.shapes.inherit(guard.output, value)
        for node, index in list(value.uses):
            if node is not guard and node.op != "_Retval":
                source.graph.set_input(node, index, guard.output)
        self._guards[value] = guard.output
        return guard


def guard_of(value: Value) -> Node | None:
    """The `EnsureShape` through which every use of an input goes, if there is one."""
    users = (node for node, _ in value.uses if node.op != "_Retval")
    first = next(users, None)
    is_only = first is not None and first.op == "EnsureShape" and next(users, None) is None
    return first if is_only and first is not None and not first.is_fed else None


def _former_inputs(reads: Iterable[Value]) -> Iterator[tuple[Value, bool]]:
    """Those of the nodes that have been redefined by hand since their shapes were read."""
    for value in reads:
        shapes = value.node.graph.shapes
        before = shapes.inputs_when_read.get(value, value.inputs)
        if before != value.inputs and value.node not in shapes.inferred_calls:
            yield from ((each, True) for each in before)


def _sources_of_shape(node: Node, sizes: bool) -> list[tuple[Value, bool]]:
    """The values that the node's shape follows from, and whether from their sizes or rank alone."""
    if _is_seen_through(node):
        return [(value, True) for value in node.inputs]
    drops_every_one = node.op == "Squeeze" and not node.attrs["squeeze_dims"]
    may_be_a_scalar = (
        node.op in ("Equal", "NotEqual") and not node.attrs["incompatible_shape_error"]
    )
    needs_sizes = sizes or drops_every_one or may_be_a_scalar
    inputs = node.inputs[:1] if node.op in ops.SWITCHES else node.inputs
    found = [(value, needs_sizes and node.op != "Rank") for value in inputs]
    if not sizes and node.op in _RANK_FROM_A_LENGTH:
        vector = node.inputs[_RANK_FROM_A_LENGTH[node.op]]
        is_from_ranks = vector.op in ("Shape", "ShapeN", "Pack")
        found += [(value, False) for value in vector.inputs] if is_from_ranks else [(vector, True)]
    return found


def _is_seen_through(node: Node) -> bool:
    """Whether the node has the shapes of its reference, or of what it replaced."""
    if node.op in ops.PURE:
        return False
    if node.functions and node not in node.graph.shapes.inferred_calls:
        return True
    return node.graph.library.is_foreign(node.op) or reference_of(node) is not None


def _sets_its_own_shape(value: Value, sizes: bool) -> bool:
    """Whether what is known of the shape holds whatever shapes the node's inputs have."""
    node = value.node
    # Inference tells a function nothing about what it is passed.
    if node.functions and not _is_seen_through(node):
        return True
    if node.op in _FIXED_SHAPE or (not sizes and node.op in _FIXED_RANK):
        return True
    if node.op == "Transpose" and not sizes:
        return node.inputs[1].constant is not None
    if node.op == "Reshape" and (target := node.inputs[1].constant) is not None:
        return not sizes or bool((target.array >= 0).all())
    return False
