"""The named parts of the records that a graph parses: tf.Example, SequenceExample and CSV."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from tfgraft.verification.tracing import Use, VariableReader
from tfgraft_api import DType, Node
from tfgraft_api.graph.signature import input_ports

EXAMPLE_PARSERS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")
SEQUENCE_PARSERS = ("ParseSequenceExample", "ParseSequenceExampleV2", "ParseSingleSequenceExample")
PARSERS = (*EXAMPLE_PARSERS, *SEQUENCE_PARSERS, "DecodeCSV")
_LENGTHS = {"sparse": 1, "ragged": 2}


@dataclass(frozen=True)
class Feature:
    key: bytes
    dtype: DType
    length: int
    port: int
    """The output of the parser that holds its values."""
    is_sequence: bool = False
    is_list: bool = False
    """Whether a record may have several values of it."""


def features_of(use: Use, read_variable: VariableReader) -> list[Feature]:
    """`use` is that of a parser. A CSV column's key is its number."""
    node = use.node
    if node.op != "DecodeCSV":
        return list(_protobuf_features(use, read_variable))
    types = node.attrs["OUT_TYPE"]
    columns = node.attrs["select_cols"] or range(len(types))
    return [
        Feature(b"%d" % column, dtype, 1, port)
        for port, (column, dtype) in enumerate(zip(columns, types, strict=False))
    ]


def _protobuf_features(use: Use, read_variable: VariableReader) -> Iterator[Feature]:
    """Each parser has the keys as inputs or as an attribute, but they all name them alike."""
    node = use.node
    inputs = [port.label.partition(":")[0] for port in input_ports(node.attrs) or ()]
    for part, kind in product(("", "context_", "feature_list_"), ("sparse", "dense", "ragged")):
        name = f"{part}{kind}_keys"
        operands = (use.operand(at, read_variable) for at, n in enumerate(inputs) if n == name)
        keys = [key for operand in operands if operand is not None for key in operand.flat]
        shapes = node.attrs.get(f"{part}dense_shapes", ()) if kind == "dense" else ()
        lengths = [math.prod(n or 1 for n in shape.as_list()) if shape else 1 for shape in shapes]
        values = [
            value for value in node.outputs if value.label.startswith(f"{part}{kind}_values:")
        ]
        for at, (key, value) in enumerate(zip(keys or _listed(node, name), values, strict=False)):
            length = lengths[at] if at < len(lengths) else _LENGTHS.get(kind, 1)
            is_sequence = part == "feature_list_"
            is_single = at < len(shapes) and shapes[at] is not None and shapes[at].size == 1
            is_list = is_sequence or not is_single
            yield Feature(key, value.dtype, length, value.port, is_sequence, is_list)


def _listed(node: Node, attribute: str) -> list[bytes]:
    return [key.encode(errors="surrogateescape") for key in node.attrs.get(attribute, ())]
