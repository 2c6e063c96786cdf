"""A node's attributes, as Python values outside and as `AttrValue` bytes inside."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue, NameAttrList
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.op_def_pb2 import OpDef

from tfgraft_api import ops
from tfgraft_api.graph.shape import Shape, shape_proto
from tfgraft_api.graph.tensor import Tensor

T = TypeVar("T")
Encoded: TypeAlias = tuple[tuple[str, bytes], ...]

_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}
_LIST_FIELDS = ("s", "i", "f", "b", "type", "shape", "tensor", "func")
_BYTES = bytes | bytearray | memoryview

GIVEN_AS_BYTES = "_given_as_bytes"
"""It is written with a vendor's attributes, and names some: TensorFlow has one type for strings."""

_provisional: dict[str, OpDef | None] = {}
"""The definitions that cached attributes rest on, for ops that a library may yet register."""


class Attributes(Mapping[str, Any]):
    """An immutable mapping that also holds the op's defaults. Equal ones are shared.

    Values are `str`, `int`, `float`, `bool`, `tf.DType`, `Shape` (None for unknown rank),
    `Tensor`, `FunctionRef`, or tuples of those. A string of a vendor's op is `bytes` if it was
    given as bytes, or is no text.
    """

    def __init__(self, op: str, written: Encoded) -> None:
        self.op = op
        self.written = written
        self._decoded: dict[str, Any] = {}
        self._derived: dict[str, Any] = {}

    @staticmethod
    def of(op: str, values: Mapping[str, Any]) -> Attributes:
        """From Python values or `AttrValue`s. The op's definition says what type each has."""
        if type(values) is Attributes:
            return interned(op, values.written)
        encoded = {name: encode(op, name, values[name]) for name in values}
        binary = [name for name in values if _is_bytes(values[name])] if _is_vendors(op) else ()
        return _marked(op, encoded, binary)

    def updated(self, values: Mapping[str, Any], without: tuple[str, ...] = ()) -> Attributes:
        """A copy with those values, and without those names."""
        new = Attributes.of(self.op, values)
        merged = dict(self.written) | dict(new.written)
        kept = {name: merged[name] for name in merged.keys() - {GIVEN_AS_BYTES, *without}}
        binary = self._given_as_bytes.difference(dict(new.written)) | new._given_as_bytes
        return _marked(self.op, kept, binary.intersection(kept))

    @cached_property
    def _given_as_bytes(self) -> frozenset[str]:
        data = dict(self.written).get(GIVEN_AS_BYTES)
        names = AttrValue.FromString(data).list.s if data and _is_vendors(self.op) else ()
        return frozenset(name.decode(errors="surrogateescape") for name in names)

    def derived(self, name: str, compute: Callable[[], T]) -> T:
        """What follows from the op and its attributes, computed once for all such nodes."""
        if name not in self._derived:
            self._derived[name] = compute()
        found: T = self._derived[name]
        return found

    @cached_property
    def encoded(self) -> dict[str, bytes]:
        """Each attribute, defaults included, as a serialized `AttrValue`."""
        op_def = ops.definition(self.op)
        defaults = {
            attr.name: attr.default_value.SerializeToString(deterministic=True)
            for attr in (op_def.attr if op_def else ())
            if attr.HasField("default_value")
        }
        return defaults | {name: data for name, data in self.written if name != GIVEN_AS_BYTES}

    @cached_property
    def key(self) -> frozenset[tuple[str, bytes]]:
        """Equal for attributes that mean the same, whether or not defaults are written out."""
        return frozenset(self.encoded.items())

    @cached_property
    def node_def_bytes(self) -> bytes:
        """A serialized `NodeDef` that holds the written attributes and nothing else."""
        attr = {name: AttrValue.FromString(data) for name, data in self.written}
        return bytes(NodeDef(attr=attr).SerializeToString(deterministic=True))

    @cached_property
    def functions(self) -> tuple[str, ...]:
        """The names of the functions that these attributes refer to."""
        found: list[str] = []
        for _, data in self.written:
            value = AttrValue.FromString(data)
            for proto in [value.func] if value.HasField("func") else value.list.func:
                found += [proto.name, *Attributes.of("", proto.attr).functions]
        return tuple(found)

    def __getitem__(self, name: str) -> Any:
        if name not in self._decoded:
            value = AttrValue.FromString(self.encoded[name])
            is_binary = not all(map(_is_text, (value.s, *value.list.s))) and _is_vendors(self.op)
            self._decoded[name] = _decode(value, is_binary or name in self._given_as_bytes)
        return self._decoded[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.encoded else default

    def __contains__(self, name: object) -> bool:
        return name in self.encoded

    def __iter__(self) -> Iterator[str]:
        return iter(self.encoded)

    def __len__(self) -> int:
        return len(self.encoded)

    def __eq__(self, other: object) -> bool:
        return self.key == other.key if type(other) is Attributes else dict(self) == other

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return repr(dict(self))


@lru_cache(maxsize=8192)
def interned(op: str, written: Encoded) -> Attributes:
    if op and op not in _provisional and not ops.is_registered(op):
        _provisional[op] = ops.definition(op)
    return Attributes(op, written)


NO_ATTRIBUTES = interned("", ())


def _marked(op: str, encoded: dict[str, bytes], binary: Collection[str]) -> Attributes:
    if binary:
        encoded[GIVEN_AS_BYTES] = encode("", "", sorted(binary))
    return interned(op, tuple(sorted(encoded.items())))


def forget_outdated(op: str | None = None) -> bool:
    """Empty the caches if that op, or any, has been declared or registered since. True if so."""
    names = list(_provisional) if op is None else [op] if op in _provisional else []
    if all(ops.definition(name) is _provisional[name] for name in names):
        return False
    _provisional.clear()
    interned.cache_clear()
    _declared_kinds.cache_clear()
    return True


@dataclass(frozen=True)
class FunctionRef:
    """An attribute that refers to a function by its `name`, with any `attrs` for it."""

    name: str
    attrs: Attributes = field(default=NO_ATTRIBUTES)


def encode(op: str, name: str, value: Any) -> bytes:
    """The serialized `AttrValue` for one attribute."""
    if not isinstance(value, AttrValue):
        kind = _declared_kinds(op).get(name) or _kind_of(value)
        try:
            if isinstance(value, int | str | tf.DType):
                return _encoded_scalar(kind, value)
            value = attr_value(kind, value)
        except (TypeError, ValueError, AttributeError):
            given = reprlib.repr(value)
            raise TypeError(f"attribute {name!r} of {op} takes a {kind}, not {given}") from None
    return bytes(value.SerializeToString(deterministic=True))


def _is_bytes(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, list | tuple) and value else value, _BYTES)


def _is_vendors(op: str) -> bool:
    return op[:1].isupper() and op not in ops.public_names()


def _is_text(data: bytes) -> bool:
    return b"\0" not in data and data.decode(errors="ignore").encode() == data


@lru_cache(maxsize=1024, typed=True)
def _encoded_scalar(kind: str, value: int | str | tf.DType) -> bytes:
    return encode("", "", attr_value(kind, value))


@lru_cache(maxsize=1024)
def _declared_kinds(op: str) -> dict[str, str]:
    op_def = ops.definition(op)
    return {attr.name: attr.type for attr in op_def.attr} if op_def else {}


def _kind_of(value: Any) -> str:
    if value is None or isinstance(value, Shape):
        return "shape"
    if isinstance(value, list | tuple):
        return f"list({_kind_of(value[0]) if value else 'int'})"
    kinds: list[tuple[Any, str]] = [
        (bool | np.bool_, "bool"),
        (int | np.integer, "int"),
        (float | np.floating, "float"),
        (str | _BYTES, "string"),
        (tf.DType, "type"),
        (FunctionRef, "func"),
    ]
    return next((kind for types, kind in kinds if isinstance(value, types)), "tensor")


def attr_value(kind: str, value: Any) -> AttrValue:
    if kind.startswith("list("):
        element = kind[5:-1]
        items = [_to_field(element, item) for item in value]
        return AttrValue(list=AttrValue.ListValue(**{_FIELDS.get(element, element): items}))
    return AttrValue(**{_FIELDS.get(kind, kind): _to_field(kind, value)})


def _to_field(kind: str, value: Any) -> Any:
    match kind:
        case "string":
            is_binary = isinstance(value, _BYTES)
            return bytes(value) if is_binary else value.encode(errors="surrogateescape")
        case "type":
            return tf.as_dtype(value).as_datatype_enum
        case "shape":
            return shape_proto(value)
        case "tensor":
            proto = AttrValue().tensor
            (value if isinstance(value, Tensor) else Tensor.of(value)).write_to(proto)
            return proto
        case "func":
            ref = FunctionRef(value) if isinstance(value, str) else value
            attr = {name: AttrValue.FromString(data) for name, data in ref.attrs.written}
            return NameAttrList(name=ref.name, attr=attr)
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: AttrValue, as_bytes: bool) -> Any:
    kind = value.WhichOneof("value") or "list"
    if as_bytes and (kind == "s" or value.list.s):
        return value.s if kind == "s" else tuple(value.list.s)
    if kind != "list":
        return _from_field(kind, getattr(value, kind))
    return tuple(
        _from_field(element, item)
        for element in _LIST_FIELDS
        for item in getattr(value.list, element)
    )


def _from_field(kind: str, value: Any) -> Any:
    match kind:
        case "s":
            return value.decode(errors="surrogateescape")
        case "type":
            return tf.as_dtype(value)
        case "shape":
            return Shape.from_proto(value)
        case "tensor":
            return Tensor.from_proto(value)
        case "func":
            return FunctionRef(value.name, Attributes.of("", value.attr))
    return value
