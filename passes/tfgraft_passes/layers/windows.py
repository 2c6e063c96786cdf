"""How a 2-D convolution's window moves over its input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfgraft_api import Array, Decline, Expr, GrapplerItem, Value, analysis, decline, op
from tfgraft_passes.layers.layer import is_precise


@dataclass(frozen=True)
class Window:
    """Each array has a row for the height and one for the width."""

    axes: list[int]
    size: Array
    strides: Array
    dilations: Array
    padding: Array | None
    """Zeros before and after. None where that depends on the input's size."""
    is_depthwise: bool

    @classmethod
    def of(cls, conv: Value) -> Window | None:
        attrs, weights = conv.attrs, conv.inputs[1].constant
        if weights is None or not weights.size or len(weights.shape) != 4:
            return None
        if len(attrs["strides"]) != 4 or len(attrs["dilations"]) != 4:
            return None
        axes = [2, 3] if analysis.is_channels_first(conv) else [1, 2]
        size = np.array(weights.shape[:2])
        strides, dilations = (np.array(attrs[name])[axes] for name in ("strides", "dilations"))
        is_depthwise = conv.op == "DepthwiseConv2dNative"
        if is_depthwise and (dilations != 1).any():
            return None  # Its kernels disagree on what that means.
        if attrs["padding"] == "SAME":
            padding = _same_padding(size, strides, dilations)
        else:
            padding = np.resize(attrs["explicit_paddings"] or 0, (4, 2))[axes]
        return cls(axes, size, strides, dilations, padding, is_depthwise)

    @property
    def is_padded(self) -> bool:
        return self.padding is None or bool(self.padding.any())

    @property
    def is_pointwise(self) -> bool:
        return bool((self.size == 1).all()) and not self.is_padded

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes that say this, with EXPLICIT padding only where no other kind does."""
        same = _same_padding(self.size, self.strides, self.dilations)
        attrs: dict[str, Any] = {"padding": "VALID", "explicit_paddings": []}
        if self.padding is None or (self.is_padded and self._pads_by(same)):
            attrs["padding"] = "SAME"
        elif self.is_padded:
            attrs = {"padding": "EXPLICIT", "explicit_paddings": self._on_all_axes(self.padding, 0)}
        strides, dilations = (self._on_all_axes(rows, 1) for rows in (self.strides, self.dilations))
        return {**attrs, "strides": strides, "dilations": dilations}

    def padding_for(self, height: int, width: int) -> Array:
        """The zeros around an image of that size."""
        return self._same_padding_for(height, width) if self.padding is None else self.padding

    def is_same_for(self, height: int, width: int) -> bool:
        """Whether SAME would pad an image of that size alike."""
        return self._pads_by(self._same_padding_for(height, width))

    def output_size(self, height: int, width: int) -> list[int]:
        padded = self.padding_for(height, width).sum(axis=1) + np.array([height, width])
        return [int(size) for size in (padded - self._extent) // self.strides + 1]

    def convolve(self, x: Value | Expr, conv: Value, item: GrapplerItem) -> Expr | Decline:
        """`conv` on another input, with this window."""
        weights = conv.inputs[1]
        if not is_precise(conv) or not np.isfinite(weights.array).all():
            return decline("the weights are not finite float32 or float64, so padding may not be 0")
        if not self.is_allowed(item):
            return decline(
                "it needs EXPLICIT padding, which TFLite, oneDNN or the model's own TensorFlow "
                "may not take here"
            )
        return op[conv.op](x, weights, **{**conv.attrs, **self.attrs})

    def is_allowed(self, item: GrapplerItem) -> bool:
        """Whether whatever runs the model is sure to take this padding."""
        if self.padding is None or self.attrs["padding"] != "EXPLICIT":
            return True
        # With oneDNN on, the process aborts on fusing such a depthwise convolution with its bias.
        if self.is_depthwise or item.settings.portable:
            return False
        if (self.padding >= self._extent[:, None]).any():  # A window is all padding.
            return False
        return item.may_introduce("Conv2D", padding="EXPLICIT")

    @property
    def _extent(self) -> Array:
        return np.asarray((self.size - 1) * self.dilations + 1)

    def _same_padding_for(self, height: int, width: int) -> Array:
        rest = (np.array([height, width]) - 1) % self.strides
        return _halves(np.maximum(self._extent - 1 - rest, 0))

    def _pads_by(self, zeros: Array | None) -> bool:
        return (
            self.padding is not None and zeros is not None and np.array_equal(self.padding, zeros)
        )

    def _on_all_axes(self, rows: Array, others: int) -> list[int]:
        full = np.full((4, *rows.shape[1:]), others)
        full[self.axes] = rows
        return [int(number) for number in full.flat]


def _same_padding(size: Array, strides: Array, dilations: Array) -> Array | None:
    total = (size - 1) * dilations
    if ((strides != 1) & (total != 0)).any():
        return None
    return _halves(total)


def _halves(total: Array) -> Array:
    return np.stack([total // 2, total - total // 2], axis=1)
