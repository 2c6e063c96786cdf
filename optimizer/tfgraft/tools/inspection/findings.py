"""What `tfgraft inspect` finds, as plain data."""

from __future__ import annotations

from dataclasses import dataclass

from tfgraft.model.formatting import PlainData
from tfgraft.model.shapes import Dims
from tfgraft.tools.inspection.flops import Flops


@dataclass(frozen=True)
class TensorSummary:
    name: str
    """In a signature, the key."""
    tensor: str
    dtype: str | None
    """None for the output of an unregistered op."""
    shape: Dims


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: list[TensorSummary]
    outputs: list[TensorSummary]
    flops: Flops


@dataclass(frozen=True)
class Weight:
    """A constant or a variable."""

    name: str
    function: str | None
    dtype: str
    shape: Dims
    bytes: int | None


@dataclass(frozen=True)
class LookupTable:
    name: str
    function: str | None
    op: str
    key_dtype: str
    value_dtype: str


@dataclass(frozen=True)
class GraphSummary:
    """One meta graph, with its functions."""

    tags: list[str]
    signatures: list[Signature]
    inputs: list[TensorSummary]
    """Those of the default signature, or else the likely ones. So too `outputs` and `flops`."""
    outputs: list[TensorSummary]
    flops: Flops
    parameters: int
    """The elements of the variables and weight constants that any output depends on."""
    largest_constants: list[Weight]
    variables: list[Weight]
    tables: list[LookupTable]
    assets: list[str]
    devices: dict[str, int]
    """How many nodes are pinned to each."""
    unregistered_ops: dict[str, int]


@dataclass(frozen=True)
class Inspection(PlainData):
    """A model's `path`, `format`, `bytes`, and counts of `nodes`, `functions` and `ops`."""

    path: str | None
    format: str
    bytes: int
    nodes: int
    functions: int
    ops: dict[str, int]
    graphs: list[GraphSummary]
    """One for each set of `tags`, with its `signatures`, `inputs`, `outputs`, `parameters`,
    `flops`, `largest_constants`, `variables`, `tables`, `assets`, `devices` and
    `unregistered_ops`."""
    command: str | None
    """An `optimize` command, quoted for a POSIX shell. None for a GraphDef in memory."""
