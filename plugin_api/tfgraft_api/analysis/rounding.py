"""Find values that must not turn from variables into constants, or the other way round.

TensorFlow optimizes a graph again when it loads it, and does more with constants: `x / c` becomes
`x * (1 / c)`, and `(x + a) + b` becomes `x + (a + b)`. That changes the last bit, which an edge
such as `Floor` turns into another answer. Where `a + b` swallows the smaller one, it changes more.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeGuard

import numpy as np

from tfgraft_api import ops
from tfgraft_api.analysis.edges import (
    INEXACT,
    QUOTIENTS,
    SUMS,
    ahead_of_edges,
    has_edges,
    is_float,
    is_step,
    keeps_last_bit,
    pole_operands,
)
from tfgraft_api.analysis.flow import Flow
from tfgraft_api.graph.library import Library
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.tensor import Array, Tensor

_FACTORS = QUOTIENTS | {"Mul"}
_FOLDABLE = ops.PURE | ops.VARIABLE_READS | ops.FORWARDERS
_SPECIAL_CASED = {"FloorDiv": (1,), "TruncateDiv": (0, 1), "Pow": (1,), "QuantizeV2": (0,)}
"""With a constant 1 the first two stop rounding, and `x ** 0.5` is unlike a root at -inf.
oneDNN quantizes in its own way, but leaves constants to TensorFlow's kernel."""
_KEEP_SIZES = ops.VIEWS | ops.VARIABLE_READS | ops.FORWARDERS | {"Cast", "Neg"}
_ARITHMETIC = SUMS | _FACTORS | {"Pow", "Log"}
_LARGE = 256
"""As a term or a factor, it takes a float32's last bit to where a comparison of results sees it."""
_EXTREME_FACTOR = 1e18
"""The product of two such float32 numbers can overflow, and that of their inverses underflow."""
_LARGEST_TERM_SIZE = 1 << 16


def rounding_sensitive(
    library: Library, candidates: Collection[Value], *, poles: bool = False
) -> set[Value]:
    """The candidates that TensorFlow would round differently as constants, ahead of a step.

    A step is an op such as `Floor` or a comparison. With `poles`, it is also a root, a logarithm or
    a divisor that may have cancelled to 0.
    """
    if not candidates or not has_edges(library, poles):
        return set()
    flow = Flow(library)
    sites = _arithmetic_among(ahead_of_edges(library, flow, poles))
    if not sites:
        return set()
    rewrites = _Rewrites(flow, candidates)
    return rewrites.behind(value for site in sites for value in rewrites.constants_at(site))


def freezing_sensitive(library: Library, held: Mapping[Value, Tensor]) -> set[Value]:
    """Those handles whose tensors, as constants, TensorFlow would round or cancel differently.

    Beyond `rounding_sensitive`, it would regroup `(1 - p) + tiny` ahead of a `Log`, and
    `(x - huge) + shift` anywhere, so that the smaller constant is lost.
    """
    if not held:
        return set()
    flow = Flow(library)
    rewrites = _Rewrites(flow, held)
    floats = [value for value in flow.values if is_float(value)]

    tensors = ((value, held.get(value) or value.constant) for value in flow.values)
    sizes = {value: _sizes(tensor) for value, tensor in tensors if _is_small(tensor)}

    def made_of(is_risky: Callable[[Array], Any], past: Collection[str] = ()) -> set[Value]:
        def joins(value: Value, _sources: int) -> bool:
            is_passed = not past or value.op in past or flow.is_alternative(value)
            return is_passed and value in rewrites.maybe_constant

        return flow.downstream((v for v, found in sizes.items() if is_risky(found).any()), joins)

    exposed = [v.inputs[index] for v in floats for index in _SPECIAL_CASED.get(v.op, ())]
    before_poles: list[Value] = []
    for pole, operand in ((v.node, each) for v in floats for each in pole_operands(v.node)):
        sums = [node for node in flow.producers(operand) if node.op in SUMS]
        for node in [pole, *sums] if pole.op == "Log" else sums:
            exposed += rewrites.regrouped_at(node)
            before_poles += [] if node.output in rewrites.maybe_constant else node.inputs

    large = made_of(lambda s: s >= _LARGE)
    extreme = made_of(lambda s: (s >= _EXTREME_FACTOR) | (s <= 1 / _EXTREME_FACTOR))
    for family, risky in (SUMS, large), (_FACTORS, extreme):
        for node in (value.node for value in floats if risky and value.op in family):
            if not risky.isdisjoint(terms := rewrites.constants_at(node)):
                exposed += terms

    edged = ahead_of_edges(library, flow, poles=True)
    gains = made_of(lambda s: s >= _LARGE, _KEEP_SIZES)
    fractions = made_of(lambda s: s <= 1 / _LARGE, _KEEP_SIZES)
    magnified = (
        flow.upstream(_magnified(floats, gains, fractions), keeps_last_bit) - rewrites.inexact
    )
    coarse = (value for value in floats if value.dtype.size == 2 and value.op in QUOTIENTS)
    differences = (value for value in floats if _shifts_a_difference(value, rewrites))
    for site in _arithmetic_among({*edged, *magnified, *coarse, *differences, *_centers(floats)}):
        exposed += rewrites.constants_at(site)
    for norm in (v for v in floats if v.op in ops.FUSED_BATCH_NORMS and not v.port):
        is_exact = norm in edged and norm.inputs[0] not in rewrites.inexact
        if not norm.attrs["is_training"] and (is_exact or _is_far_off_center(norm, rewrites, held)):
            exposed += norm.inputs[1:]  # It would become `x * f + (offset - mean * f)`.
    # Dropping `x + 0` keeps the sign of -0.0, which a division turns into that of an infinity.
    zeros = {value for value in rewrites.behind(before_poles) if held[value].is_all(0)}
    return rewrites.behind(exposed) | zeros


def _arithmetic_among(values: Iterable[Value]) -> list[Node]:
    return [value.node for value in values if value.op in _ARITHMETIC and is_float(value)]


def _magnified(floats: list[Value], large: set[Value], small: set[Value]) -> Iterator[Value]:
    """The sums in `x / v - 1e5` and `(x / v - 1) * 1e6`, whose errors outgrow what is left."""
    for value in floats:
        if value.op in SUMS and not large.isdisjoint(value.inputs):
            yield value
        elif (value.op == "Mul" and not large.isdisjoint(value.inputs)) or (
            value.op in QUOTIENTS and value.inputs[1] in small
        ):
            yield from (operand for operand in value.inputs if operand.op in SUMS)


def _centers(floats: list[Value]) -> Iterator[Value]:
    """The mean in `x - sum(x) / n`. A small epsilon does not hide its error in a flat row."""
    for value in floats:
        if value.op in ("Sub", "SquaredDifference"):
            yield from (v for v in value.inputs if v.op in QUOTIENTS and v.inputs[0].op == "Sum")


def _shifts_a_difference(value: Value, rewrites: _Rewrites) -> bool:
    """`(end - start) + c` would become `end + (c - start)`, and a large `start` swallow `c`."""
    if value.op not in SUMS or rewrites.maybe_constant.isdisjoint(value.inputs):
        return False
    return any(
        child.op == "Sub" and rewrites.maybe_constant.isdisjoint(child.inputs)
        for child in rewrites.regrouped_with(value.node)
    )


def _is_far_off_center(norm: Value, rewrites: _Rewrites, held: Mapping[Value, Tensor]) -> bool:
    def sizes(value: Value) -> Array | None:
        tensors = [held[handle] for handle in rewrites.behind([value])]
        tensors = tensors or list(filter(None, [value.behind(*ops.IDENTITIES).constant]))
        is_known = len(tensors) == 1 and _is_small(tensors[0])
        return np.abs(tensors[0].array.astype(np.float64)).reshape(-1) if is_known else None

    scale, mean, variance = (sizes(norm.inputs[index]) for index in (1, 3, 4))
    if scale is None or mean is None or variance is None:
        return False
    if not scale.size == mean.size == variance.size:
        return False
    return bool((mean * scale > _LARGE * np.sqrt(variance + norm.attrs["epsilon"])).any())


def inputs_with_sensitive_shapes(library: Library) -> set[Node]:
    """The inputs whose sizes, if they were known, would be such constants."""
    reads = [node for graph in library.graphs for node in graph.find("Shape", "ShapeN", "Size")]
    sensitive = rounding_sensitive(
        library, {value for node in reads for value in node.outputs}, poles=True
    )
    behind = Flow(library).upstream(sensitive, lambda value: True) if sensitive else ()
    return {value.node for value in behind if value.node.op in ops.INPUTS}


class _Rewrites:
    """Where TensorFlow would rewrite arithmetic, if all the candidates were constants."""

    def __init__(self, flow: Flow, candidates: Collection[Value]) -> None:
        self._flow, self._candidates = flow, candidates
        constants = [*candidates, *(value for value in flow.values if value.op == "Const")]
        from_shapes = [value for value in flow.values if value.op in ops.FROM_SHAPES]
        self._constant = flow.downstream(constants, self._is_folded)
        self.maybe_constant = self._maybe_constant([*constants, *from_shapes])
        self.inexact = flow.downstream(
            (v for v in flow.values if v.op in INEXACT and v not in self._constant),
            lambda value, _: value.op not in ops.FROM_SHAPES and not is_step(value.node),
        )

    def _maybe_constant(self, constants: list[Value]) -> set[Value]:
        """One constant source may be enough, unless the choice among them is made at run time."""
        flow, varying = self._flow, set[Value]()

        def joins(value: Value, count: int) -> bool:
            is_possible = flow.is_alternative(value) or self._is_folded(value, count)
            return is_possible and value not in varying

        while True:
            found = flow.downstream(constants, joins)
            more = {
                value
                for value, deciders in flow.deciders.items()
                if value in found and found.isdisjoint(deciders)
            }
            # A loop that never runs is dropped, and then gives the candidates that it started with.
            held = flow.downstream(self._candidates, partial(_is_among, found)) if more else ()
            more -= {v for v in more if v.op in ops.LOOPS and v.inputs[v.port] in held}
            if not more:
                return found
            varying |= more

    def _is_folded(self, value: Value, constant_sources: int) -> bool:
        is_foldable = value.op in _FOLDABLE
        is_complete = constant_sources == len(self._flow.sources(value))
        return is_complete and (is_foldable or self._flow.is_alternative(value))

    def constants_at(self, node: Node) -> list[Value]:
        """The constant operands that would take part in a rewrite of this node."""
        if node.output in self._constant:
            return []
        is_inexact = node.output in self.inexact
        found = []
        if node.op in QUOTIENTS or node.op == "Pow":
            is_normalization = is_inexact and node.inputs[1].op == "Sqrt"
            found += [] if is_normalization else [node.inputs[1]]
        if not is_inexact:
            found += self.regrouped_at(node)
            found += node.inputs[:1] if node.op in QUOTIENTS else []  # 1 / x is approximated.
        return [value for value in found if value in self.maybe_constant]

    def regrouped_at(self, node: Node) -> list[Value]:
        """The constant operands that would be combined with each other at this node."""
        others = [] if node.output in self._constant else self.regrouped_with(node)
        return [value for other in others for value in other.inputs if value in self.maybe_constant]

    def behind(self, operands: Iterable[Value]) -> set[Value]:
        """The candidates that those operands are made of, as far as they are constant."""
        found = self._flow.upstream(
            operands, lambda value: value in self.maybe_constant and value.op not in ops.FROM_SHAPES
        )
        return found.intersection(self._candidates)

    def regrouped_with(self, node: Node) -> list[Node]:
        children = [
            child
            for value in node.inputs
            for child in self._flow.producers(value)
            if child.output not in self._constant
        ]
        if node.op == "Log":  # log(x + 1) becomes log1p(x).
            return [child for child in children if child.op in SUMS]
        family = SUMS if node.op in SUMS else _FACTORS
        found = []
        if any(value in self.maybe_constant for value in node.inputs):
            chained = [child for child in children if child.op in family or child.op == "Exp"]
            found += [node, *chained] if chained or node.op == "AddN" else []
        terms = [child for child in children if child.op in _FACTORS]
        if node.op in SUMS and len(terms) > 1:  # c * x + c * y becomes c * (x + y).
            found += terms
        return found


def _is_among(values: Collection[Value], value: Value, _sources: int) -> bool:
    return value in values


def _is_small(tensor: Tensor | None) -> TypeGuard[Tensor]:
    return tensor is not None and tensor.dtype.is_floating and tensor.size <= _LARGEST_TERM_SIZE


def _sizes(tensor: Tensor) -> Array:
    """Of the elements that are not 0."""
    sizes = np.abs(tensor.array.astype(np.float64))
    return np.asarray(sizes[sizes > 0])
