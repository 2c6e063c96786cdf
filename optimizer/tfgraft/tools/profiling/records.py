"""A profile, as plain data. Times, FLOPs and bytes are for one call of the model."""

from __future__ import annotations

from dataclasses import dataclass

from tfgraft.model.formatting import PlainData
from tfgraft.model.samples import SampleUse


@dataclass(frozen=True, kw_only=True)
class Work:
    seconds: float
    share: float
    """Of the time in all ops."""
    runs: int
    """A node in a loop runs many times."""
    flops: int
    bytes: int
    """Read and written."""
    gflops_per_second: float | None
    """None if no arithmetic was counted."""


@dataclass(frozen=True, kw_only=True)
class OpTime(Work):
    op: str
    nodes: int


@dataclass(frozen=True, kw_only=True)
class ScopeTime(Work):
    scope: str
    nodes: int
    """With those of the scopes inside it."""


@dataclass(frozen=True, kw_only=True)
class NodeTime(Work):
    node: str
    """As the model names it. Fused nodes go by the last of them. The runtime also adds nodes."""
    function: str | None
    """None for the main graph."""
    product: str | None
    """Of a fused kernel, the product or convolution in it, which takes most of its time."""
    scope: str
    """That of its `product`, if it has one."""
    callers: list[str]
    """The calls, loops and branches that lead to it, outermost first, each as NODE@FUNCTION."""
    op: str
    fused_ops: list[str]
    input_shapes: list[list[int] | None]
    output_shapes: list[list[int] | None]


@dataclass(frozen=True)
class Profile(PlainData):
    """Where the time of one call goes.

    It names the model's `path`, the `signature`, the `threads` and the `samples` that were used.
    `op_seconds` and `flops` are sums over all ops.
    """

    path: str | None
    signature: str | None
    inputs: dict[str, list[int]]
    """The shape that each was fed with."""
    threads: int
    latency_seconds: float
    """Of a call that is not traced. Like every time here, it is the best wall time of several."""
    op_seconds: float
    flops: int
    ops: list[OpTime]
    """The slowest first, like `nodes`."""
    scopes: list[ScopeTime]
    """Each is followed by the scopes inside it, the slowest first."""
    nodes: list[NodeTime]
    """Each has its `node` name, `function`, `op`, `seconds`, `share`, `input_shapes`,
    `output_shapes` and `gflops_per_second`."""
    calls: int = 1
    """The figures are the mean of so many."""
    samples: SampleUse | None = None
