"""How large a layer's values can get. A penalty silences only scores that are much smaller.

Element by element, a BERT's scores are bounded by millions. But a query is a normalized vector
times a matrix, so its length is bounded by that matrix's spectral norm, and so is a key's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tfgraft_api import Array, Graph, Shape, Value, analysis, bottom_up, ops
from tfgraft_passes.layers.layer import is_precise
from tfgraft_passes.shortcuts.padding.grid import Work

LARGEST_INPUT = 256.0
"""Of a float input nothing is known. The run-time test holds it to this."""
_LARGEST_PROVED = 1e6
"""Below this, a proved bound serves as it is."""
_LARGEST = 1e18
"""Its square fits a float32."""
_ROUNDING = 1.01
_MULTIPLYING = ops.MATRIX_PRODUCTS | {"Einsum"}
_COPYING = (ops.REARRANGING | ops.IDENTITIES | ops.GATHERS) - {"ConcatV2", "Fill", "Pack", "Pad"}


class Bounds:
    def __init__(self, graph: Graph, work: Work) -> None:
        self.assumed: list[Value] = []
        """The light values that the bounds so far take to be at most `LARGEST_INPUT`."""
        self._work = work
        self._norms = {norm.output: norm for norm in analysis.Norm.find(graph)}
        self._ranges = analysis.Ranges()
        self._seen: dict[Value, None] = {}

    def of(self, value: Value) -> float:
        """No element is farther from 0. Infinite where one may be NaN, or too large to square."""
        bottom_up(value, self._operands, self._narrow, self._seen)
        return _size(self._ranges.of(value))

    def trust(self, softmax: Value) -> None:
        """For one whose mask is tested at run time."""
        self._limit(softmax, 1)
        self._seen[softmax] = None

    def _operands(self, value: Value) -> Sequence[Value]:
        if norm := self._norms.get(value):
            return [each for each in (norm.x, norm.gamma, norm.beta) if each]
        return value.inputs if value.node in self._work.varying and value.dtype.is_floating else ()

    def _narrow(self, value: Value) -> None:
        if not value.dtype.is_floating or value.node not in self._work.varying:
            return
        if norm := self._norms.get(value):
            gamma, beta = (self._ranges.of(v) if v else None for v in (norm.gamma, norm.beta))
            scale = self._radius(norm) * (_size(gamma) if gamma else 1)
            self._limit(value, scale + (_size(beta) if beta else 0))
        elif value.op in _MULTIPLYING and len(value.inputs) == 2:
            self._limit(value, self._product(value))
        is_entry = self._work.may_mask(value) and not self._work.heavy.keys().isdisjoint(
            value.consumers
        )
        if is_entry and _size(self._ranges.of(value)) > _LARGEST_PROVED:
            self.assumed.append(value)
            self._limit(value, LARGEST_INPUT)

    def _limit(self, value: Value, size: float) -> None:
        if size <= _LARGEST:
            self._ranges.assume(value, analysis.Range(-size * _ROUNDING, size * _ROUNDING))

    def _radius(self, norm: analysis.Norm) -> float:
        """How long the normalized elements can be together, whatever the input is."""
        shape = norm.x.shape or ()
        count = Shape(shape[axis] for axis in norm.axes).size if shape else None
        is_safe = norm.variance is None or norm.variance.op in ("Mean", "Maximum")
        if not (count and is_safe and norm.epsilon > 0 and is_precise(norm.x)):
            return math.inf
        is_finite = _size(self._ranges.of(norm.x)) * math.sqrt(count) < _LARGEST
        return math.sqrt(count) if is_finite else math.inf

    def _normalized(self, norm: analysis.Norm) -> tuple[Array, Array] | None:
        """`scales, center`: each vector is `unit * scales + center`, for a unit of length <= 1."""
        width = _width(norm.output)
        if norm.axes != (-1,) or not width or width != _width(norm.x):
            return None
        gamma = np.ones(width) if norm.gamma is None else _per_channel(norm.gamma, width)
        beta = np.zeros(width) if norm.beta is None else _per_channel(norm.beta, width)
        radius = self._radius(norm)
        return (
            None if gamma is None or beta is None or radius == math.inf else (gamma * radius, beta)
        )

    def _product(self, product: Value) -> float:
        """Of two computed operands, summed along one axis of each."""
        found = None if any(v.constant for v in product.inputs) else analysis.axis_map(product.node)
        summed = [
            [at for at, axis in enumerate(axes or ()) if axis[0].role is not analysis.Role.APART]
            for axes in (found.operands if found else ())
        ]
        if list(map(len, summed)) != [1, 1]:
            return math.inf
        assert found
        (left,), (right,) = summed
        if (found.operands[0] or ())[left] != (found.operands[1] or ())[right]:
            return math.inf
        sides = list(zip(product.inputs, (left, right), strict=True))
        for (weights, axis), (other, _) in (sides, sides[::-1]):
            if axis + 1 == weights.rank and self._sums_to_at_most_1(weights):
                return _size(self._ranges.of(other))
        first, second = (axes or () for axes in found.operands)
        shared = [axis for axis in first if axis in second and axis != first[left]]
        heads = [axes.index(shared[-1]) if shared else None for axes in (first, second)]
        queries, keys = (self._longest(*side, at) for side, at in zip(sides, heads, strict=True))
        return float(
            (queries * keys).max() if len(queries) == len(keys) else queries.max() * keys.max()
        )

    def _sums_to_at_most_1(self, value: Value) -> bool:
        if value.op in ops.SELECTS and (rest := value.inputs[2].constant) and rest.is_all(0):
            value = value.inputs[1] if value.inputs[1].shape == value.shape else value
        return value.op == "Softmax" and self._ranges.of(value).is_finite

    def _longest(self, value: Value, axis: int, heads: int | None) -> Array:
        """A bound on the vectors along that axis: for each position along `heads`, or for all."""
        run = (value.shape or ())[axis]
        if not isinstance(run, int) or not run:
            return np.array([math.inf])
        crude, scale = np.array([math.sqrt(run) * _size(self._ranges.of(value))]), 1.0
        count = None if heads is None else (value.shape or ())[heads]
        # Runs along the last axis stay together when a reshape joins the heads again.
        while True:
            width = _width(value.inputs[0]) if value.op in ops.RESHAPES else 0
            if axis + 1 == value.rank and width and width % run == 0:
                is_joined = heads == axis - 1 and _width(value) == run
                stays = (
                    width == _width(value) if heads == axis else is_joined and count == width // run
                )
                value, axis = value.inputs[0], len(value.inputs[0].shape or ()) - 1
                heads = axis if stays else None
            elif source := _copied_from(value, axis):
                with_heads = None if heads is None else _copied_from(value, heads)
                (value, axis), heads = source, with_heads and with_heads[1]
            elif (step := _affine(value, 1)) and not step[2].any():
                value, scale = step[0], scale * abs(step[1].item())
            else:
                break
        if axis + 1 != value.rank or not np.isfinite(crude).all():
            return crude
        matrix, center = self._ball(value)
        if not (np.isfinite(matrix).all() and np.isfinite(center).all()):
            return crude
        if matrix.ndim == 1:
            radii = abs(matrix).reshape(-1, run).max(1)
        else:
            parts = np.ascontiguousarray(matrix.T).reshape(-1, run, len(matrix))
            radii = np.sqrt(abs(np.linalg.eigvalsh(parts @ parts.transpose(0, 2, 1))[:, -1]))
        lengths = scale * (radii + np.linalg.norm(center.reshape(-1, run), axis=1))
        return np.asarray(np.minimum(crude, lengths if heads == axis else lengths.max()))

    def _ball(self, value: Value) -> tuple[Array, Array]:
        """`matrix, center`: each vector is `unit @ matrix + center`. A diagonal is a vector."""
        steps: list[tuple[str, Array, Array]] = []
        while True:
            width = _width(value)
            if (norm := self._norms.get(value)) and (ball := self._normalized(norm)):
                matrix, center = ball
                break
            has_layer = any(kind == "layer" for kind, _, _ in steps)
            layer = analysis.Layer.of(value) if value.op in ops.MATRIX_PRODUCTS else None
            if source := _copied_from(value, len(value.shape or ()) - 1):
                if source[1] + 1 == source[0].rank:
                    value = source[0]
                    continue
            elif step := _affine(value, width):
                value = step[0]
                steps.append(("affine", *step[1:]))
                continue
            elif layer and not has_layer and not analysis.transposes(value)[0] and _width(layer.x):
                weights = layer.weights.array.astype(np.float64)
                steps.append(("layer", weights.transpose(layer.channel_axes), np.zeros(0)))
                value = layer.x
                continue
            elif value.op == "Split" and _width(value.inputs[1]) > width:
                steps.append(("part", np.arange(width) + value.port * width, np.zeros(0)))
                value = value.inputs[1]
                continue
            radius = math.sqrt(width) * _size(self._ranges.of(value))
            matrix, center = np.full(width, radius), np.zeros(width)
            break
        with np.errstate(all="ignore"):
            for kind, first, second in reversed(steps):
                if kind == "affine":
                    matrix, center = matrix * first, center * first + second
                elif kind == "layer":
                    matrix, center = matrix[:, None] * first, center @ first
                else:
                    matrix, center = matrix[..., first], center[first]
        return matrix, center


def _size(found: analysis.Range) -> float:
    return abs(found).high if found.is_within(-_LARGEST, _LARGEST) else math.inf


def _width(value: Value) -> int:
    """0 if it is unknown."""
    size = (value.shape or [0])[-1]
    return size if isinstance(size, int) else 0


def _per_channel(value: Value, width: int) -> Array | None:
    tensor = value.constant
    if tensor is None or (tensor.size != 1 and not tensor.size == tensor.shape[-1] == width):
        return None
    return np.broadcast_to(tensor.array.astype(np.float64).ravel(), [width])


def _affine(value: Value, width: int) -> tuple[Value, Array, Array] | None:
    """`x, scale, shift`, each with that many channels."""
    if value.op not in ("Mul", "RealDiv", "BiasAdd", *ops.ADDS) or analysis.is_channels_first(
        value
    ):
        return None
    x, other = value.inputs
    if x.constant and value.op != "RealDiv":
        x, other = other, x
    numbers = _per_channel(other, width)
    if numbers is None or x.shape != value.shape or (value.op == "RealDiv" and not numbers.all()):
        return None
    if value.op in ("Mul", "RealDiv"):
        return x, numbers if value.op == "Mul" else 1 / numbers, np.zeros(width)
    return x, np.ones(width), numbers


def _copied_from(value: Value, axis: int) -> tuple[Value, int] | None:
    """The operand, and its axis, that has every vector which the value has along this one."""
    if value.op not in _COPYING:
        return None
    data, size = int(value.op == "Split"), (value.shape or ())[axis]
    index = len(value.inputs) + value.port
    found = analysis.across(value.node, index, analysis.Position(axis), size)
    place = found.places.get(data) if found and found.role is analysis.Role.APART else None
    has_own_indices = found and value.op in ops.GATHERS and 1 in found.places
    if place is None or not place.fills_its_axis or has_own_indices:
        return None
    return value.inputs[data], place.axis
