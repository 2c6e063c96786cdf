"""A convolution or matrix product with constant weights, and the bias that follows it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from tfgraft_api import ops
from tfgraft_api.graph.flags import is_channels_first, transposes
from tfgraft_api.graph.graph import Graph
from tfgraft_api.graph.node import Node, Value

_PRODUCTS = ops.CONVOLUTIONS | ops.MATRIX_PRODUCTS | ops.TRANSPOSED_CONVOLUTIONS
_PRODUCTS -= {"DepthwiseConv2dNativeBackpropInput"}
_BIAS_ADDS = ops.ADDS | {"BiasAdd"}


@dataclass(frozen=True)
class Layer:
    """`product(x, weights) + bias`, with one number of the bias for each channel."""

    product: Value
    """Its `op` and `attrs` say what kind of layer this is."""
    biased: Value | None
    """The node that adds the bias, if there is one."""

    @classmethod
    def find(cls, graph: Graph) -> Iterator[Self]:
        """Each layer, with its bias unless the product is also needed without."""
        for node in graph.find(*_PRODUCTS):
            if not node.is_removed and node.output.uses and not node.output.has_other_consumers:
                (user,) = node.output.consumers
                if user.op in _BIAS_ADDS and (layer := cls.of(node.output, user.output)):
                    yield layer
                    continue
            if not node.is_removed and (layer := cls.of(node.output)):
                yield layer

    @classmethod
    def at(cls, output: Value) -> Self | None:
        """The layer that gives this value, if one does."""
        if output.op not in _BIAS_ADDS:
            return cls.of(output)
        return next(filter(None, (cls.of(value, output) for value in output.inputs)), None)

    @classmethod
    def of(cls, product: Value, biased: Value | None = None) -> Self | None:
        """The layer of that product and that addition, if they make one."""
        if product.op not in _PRODUCTS or not product.node.is_pure:
            return None
        layer = cls(product, biased)
        weights = layer.weights.constant
        if weights is None or not weights.size or len(weights.shape) != layer._weights_rank:
            return None
        if biased is None:
            return layer
        if biased.op not in _BIAS_ADDS or is_channels_first(biased) != is_channels_first(product):
            return None
        bias = layer.bias and layer.bias.constant
        return layer if bias and bias.shape == (layer.channels,) else None

    @property
    def x(self) -> Value:
        """The input."""
        return self.product.inputs[2 if self.product.op in ops.TRANSPOSED_CONVOLUTIONS else 0]

    @property
    def weights(self) -> Value:
        """A constant."""
        return self.product.inputs[1]

    @property
    def bias(self) -> Value | None:
        """A constant vector."""
        return self.biased and self.biased.inputs[self.biased.inputs[0] is self.product]

    @property
    def output(self) -> Value:
        """The result."""
        return self.biased or self.product

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Those that compute it."""
        return tuple(value.node for value in (self.product, self.biased) if value)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The shape of the weights."""
        return tuple(size for size in self.weights.shape or () if isinstance(size, int))

    @property
    def is_depthwise(self) -> bool:
        """Whether each input channel is convolved by itself."""
        return self.product.op == "DepthwiseConv2dNative"

    @property
    def channel_axes(self) -> tuple[int, int]:
        """The axes of the weights that hold the input and the output channels."""
        is_swapped = self.product.op in ops.TRANSPOSED_CONVOLUTIONS or transposes(self.product)[1]
        return (-1, -2) if is_swapped else (-2, -1)

    @cached_property
    def channels(self) -> int:
        """How many output channels there are."""
        return math.prod(self.sizes[-2:]) if self.is_depthwise else self.sizes[self.channel_axes[1]]

    @property
    def input_channels(self) -> int:
        """How many input channels the weights tell apart."""
        return self.sizes[self.channel_axes[0]]

    @property
    def rank(self) -> int | None:
        """The rank of the input and of the output."""
        return self.product.rank if self.product.op in ops.BATCHED_PRODUCTS else self._weights_rank

    @property
    def _weights_rank(self) -> int:
        return 2 if self.product.op in ops.MATRIX_PRODUCTS else 5 if "3D" in self.product.op else 4
