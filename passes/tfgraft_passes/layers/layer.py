"""Rewriting the weights and the bias of a layer."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from tfgraft_api import Array, Expr, Value, analysis, any_of, const, op, ops

PRODUCT = any_of(
    op[ops.CONVOLUTIONS | ops.MATRIX_PRODUCTS]("x", const("weights")).named("product"),
    op[ops.TRANSPOSED_CONVOLUTIONS]("sizes", const("weights"), "x").named("product"),
)
LAYER = any_of(op["BiasAdd", "AddV2"](PRODUCT, const("bias")).named("biased"), PRODUCT)
"""Captures `product` and `biased`, which `Layer.of` takes."""

NOT_A_LAYER = "it is no float32 or float64 layer of a kind that is safe to rewrite"


class Layer(analysis.Layer):
    @classmethod
    def of(cls, product: Value, biased: Value | None = None) -> Self | None:
        """None where rewriting the weights is unsafe. In 16 bits, one more rounding shows."""
        if (layer := super().of(product, biased)) is None:
            return None
        if not is_precise(product) or layer.x.dtype is not product.dtype:
            return None
        if layer.weights.dtype is not product.dtype:
            return None
        if any(user.op in ops.GATHERS for user, _ in layer.weights.uses):
            return None  # They are an embedding table too, which must not be stored twice.
        if layer.is_depthwise and product.attrs["padding"] == "EXPLICIT":
            return None  # With oneDNN on, a bias right after it aborts the process.
        if analysis.has_chosen_weights(product) and analysis.feeds_an_edge(product):
            return None  # Its sums may be exact, and something may depend on that.
        return layer

    @property
    def biases(self) -> Array:
        return self.bias.array.astype(np.float64) if self.bias else np.zeros(self.channels)

    def per_channel(self, constant: Array, channels: int) -> Array | None:
        """What an operand of the input or output holds for each channel, if it holds no more."""
        if not constant.ndim:
            return np.full(channels, constant)
        if constant.size not in (1, channels):
            return None
        if constant.ndim > 2 and constant.ndim > (self.rank or 0):
            return None
        from_end = len(self.sizes) - 1 if analysis.is_channels_first(self.product) else 1
        if constant.size > 1 and constant.shape[-from_end:][:1] != (channels,):
            return None
        if constant.size > 1 and constant.ndim < from_end:
            return None
        return constant.reshape(-1).repeat(channels // constant.size)

    def scaled_outputs(self, factors: Array) -> Array | None:
        """The weights that multiply each output channel by its factor, if they are in range."""
        if self.is_depthwise:
            return self._scaled(factors.reshape(self.sizes[-2:]))
        return self._scaled(factors if self.channel_axes[1] == -1 else factors[:, None])

    def scaled_inputs(self, factors: Array) -> Array | None:
        """The weights that multiply each input channel by its factor, if they are in range."""
        return self._scaled(factors if self.channel_axes[0] == -1 else factors[:, None])

    def response(self, weights: Array, level: Array) -> Array:
        """Each output channel, away from any padding, for an input that is `level` throughout."""
        matrix = weights.reshape(-1, *self.sizes[-2:]).sum(axis=0, dtype=np.float64)
        if self.is_depthwise:
            return np.asarray(matrix * level[:, None]).reshape(-1)
        return np.asarray(matrix @ level if self.channel_axes[0] == -1 else level @ matrix)

    def product_with(self, x: Value | Expr, weights: Value | Expr | Array, **attrs: Any) -> Expr:
        inputs: list[Any] = list(self.product.inputs)
        inputs[2 if self.product.op in ops.TRANSPOSED_CONVOLUTIONS else 0], inputs[1] = x, weights
        return op[self.product.op](*inputs, **{**self.product.attrs, **attrs})

    def with_bias(self, product: Value | Expr, bias: Value | Array) -> Expr:
        if analysis.is_channels_first(self.product):
            return op.BiasAdd(product, bias, data_format="NCHW")
        # The runtime fuses a BiasAdd, into a kernel that fails on a grouped convolution.
        was_fused = self.biased is not None and self.biased.op == "BiasAdd"
        return op["BiasAdd" if was_fused or groups(self.product) == 1 else "AddV2"](product, bias)

    def _scaled(self, factors: Array) -> Array | None:
        weights = self.weights.array
        with np.errstate(all="ignore"):
            scaled = np.asarray(weights * factors.astype(weights.dtype))
            is_in_range = np.isfinite(scaled).all() and not _underflows(weights, factors)
        return scaled if is_in_range else None


def _underflows(weights: Array, factors: Array) -> bool:
    """Whether a factor, or a scaled weight that matters, would be flushed to zero at run time.

    Trained layers hold weights so far below the others that they are lost in rounding anyway.
    """
    info, sizes = np.finfo(weights.dtype), np.abs(factors)
    negligible = float(max(weights.max(), -weights.min())) * float(info.eps)
    smallest = float(sizes.min(where=sizes > 0, initial=np.inf))
    if smallest < float(info.tiny):
        return True
    if smallest * negligible >= float(info.tiny):
        return False
    matters = (np.abs(weights) > negligible) & (sizes > 0)
    return bool((matters & (np.abs(weights) * sizes < info.tiny)).any())


def groups(product: Value) -> int | None:
    """How many groups of channels a channels-last `Conv2D` convolves apart. 1 for anything else."""
    if product.op != "Conv2D" or analysis.is_channels_first(product):
        return 1
    x, weights = (value.likely_shape or () for value in product.inputs)
    if not x or len(weights) != 4 or not isinstance(x[-1], int) or not isinstance(weights[2], int):
        return None
    return x[-1] // max(weights[2], 1)


def is_precise(value: Value) -> bool:
    return value.dtype is not None and value.dtype.name in ("float32", "float64")


def is_shared(*values: Value | None) -> bool:
    """Whether any of these would still have to be computed after a rewrite of its consumer."""
    return any(value is not None and value.has_other_consumers for value in values)
