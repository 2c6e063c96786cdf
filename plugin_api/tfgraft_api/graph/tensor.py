"""Constant tensors: immutable, shared between nodes, and decoded only on demand."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Hashable, Iterable
from functools import cache, lru_cache
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.framework.types_pb2 import DT_STRING

from tfgraft_api.graph.shape import Shape, shape_proto
from tfgraft_api.graph.tensor_proto import decode, write_repeated
from tfgraft_api.status import Code, StatusError

Array: TypeAlias = NDArray[Any]
"""A NumPy array of any type."""
DType: TypeAlias = tf.DType
"""The same as `tf.DType`."""

_MAX_INFLATION = 16 << 20
_SMALL = 256
_FEW = 8
_WORTH_SHARING = 1 << 14
_large: WeakValueDictionary[Hashable, Tensor] = WeakValueDictionary()


class Tensor:
    """The value of a `Const`. Its `dtype`, `shape` and `size` are known without reading it."""

    __slots__ = (
        *("_array", "_is_plain", "_key", "_load", "_proto", "_stored_bytes"),
        *("dtype", "nbytes", "shape", "size", "__weakref__"),
    )

    def __init__(
        self, dtype: DType, shape: Iterable[int], load: Callable[[], Array] | None = None
    ) -> None:
        sizes = tuple(shape)
        self.dtype = dtype
        self.shape = Shape(sizes)
        self.size = math.prod(sizes)
        item_size, self._is_plain = _layout(dtype)
        self.nbytes = self.size * item_size
        """The size in memory, counting a string as a pointer."""
        self._load = load
        self._array: Array | None = None
        self._proto: TensorProto | None = None
        self._key: Hashable = None
        self._stored_bytes: int | None = None

    @classmethod
    def of(cls, value: Any, dtype: DType | None = None) -> Tensor:
        """From an array, which must not change afterwards, or from Python numbers or strings.

        Without `dtype`, Python numbers become int32 or float32, as in TensorFlow.
        """
        dtype = None if dtype is None else tf.as_dtype(dtype)
        array = _as_array(value, dtype)
        tensor = cls(dtype or tf.as_dtype(array.dtype), array.shape)
        tensor._array = _read_only(array)
        # Each signature of a model folds the same weights again. A broadcast view takes no room.
        if tensor.nbytes < _WORTH_SHARING or not array.flags.forc:
            return tensor
        return _large.setdefault(tensor.key, tensor)

    @classmethod
    def from_proto(cls, proto: TensorProto) -> Tensor:
        sizes = [dim.size for dim in proto.tensor_shape.dim]
        if min(sizes, default=0) < 0:
            raise ValueError(f"its value has the shape {sizes}")
        if len(sizes) <= 1 and math.prod(sizes) <= _FEW and proto.dtype != DT_STRING:
            return _common_tensor(proto.SerializeToString())
        return cls._backed_by(proto, sizes)

    @classmethod
    def _backed_by(cls, proto: TensorProto, sizes: list[int]) -> Tensor:
        tensor = cls(tf.as_dtype(proto.dtype), sizes)
        tensor._proto = proto
        return tensor

    @classmethod
    def lazy(cls, dtype: DType, shape: Iterable[int], load: Callable[[], Array]) -> Tensor:
        """A tensor that `load` reads, from a checkpoint say, whenever it is needed."""
        tensor = cls(dtype, shape, load)
        tensor._stored_bytes = tensor.nbytes
        return tensor

    @property
    def array(self) -> Array:
        """The elements, read-only. Strings are `bytes` in an object array."""
        if self._array is not None:
            return self._array
        array = _read_only(np.asarray(self._load() if self._load else _decode(self._proto)))
        if self.nbytes <= 1 << 16:  # Caching weights would hold them in memory twice.
            self._array = array
        return array

    @property
    def stored_bytes(self) -> int:
        """Roughly the size in a file, where a tensor of one repeated element takes no room."""
        if self._stored_bytes is None:
            if self._proto is not None:
                self._stored_bytes = self._proto.ByteSize()
            elif self.dtype is tf.string:
                self._stored_bytes = sum(map(len, self.array.flat)) + self.size
            else:
                self._stored_bytes = self.dtype.size if self._is_splat() else self.nbytes
        return self._stored_bytes

    @property
    def is_readable(self) -> bool:
        """False where `array` cannot be had, or would be far larger than the file it came from."""
        if not self._is_plain:
            return False
        return self.nbytes <= _MAX_INFLATION or self.nbytes <= _MAX_INFLATION + self.stored_bytes

    @property
    def key(self) -> Hashable:
        """Equal for tensors of the same type, shape and bits, and only for those."""
        if self._key is None:
            self._key = (self.dtype.as_datatype_enum, tuple(self.shape), self._digest())
        return self._key

    def is_all(self, number: float) -> bool:
        """Whether every element is `number`. It tells 0.0 from -0.0."""
        if self.dtype is tf.string or not self.is_readable:
            return False
        array = self.array
        if self.size and array.flat[0] != number:
            return False
        wanted = np.asarray(number).astype(array.dtype)
        return bool(wanted == number and (_bits(array) == _bits(wanted)).all())

    def write_to(self, proto: TensorProto, *, lists_vectors: bool = False) -> None:
        """`lists_vectors` is for OpenCV, which does not repeat one number to fill a bias."""
        if self._proto is not None:
            proto.CopyFrom(self._proto)
            return
        proto.Clear()
        proto.dtype = self.dtype.as_datatype_enum
        proto.tensor_shape.CopyFrom(shape_proto(self.shape))
        if self.dtype is tf.string:
            proto.string_val.extend(self.array.flat)
        elif self.size == 1 or (self._is_splat() and not (lists_vectors and len(self.shape) == 1)):
            write_repeated(proto, self.array.flat[:1])
        else:
            proto.tensor_content = self.array.tobytes()

    def _is_splat(self) -> bool:
        if not _SMALL < self.nbytes <= _MAX_INFLATION or not self._is_plain:
            return False
        bits = _bits(self.array)
        return bool((bits[0] == bits[-1]).all() and (bits == bits[0]).all())

    def _digest(self) -> Hashable:
        if not self.is_readable and self._proto is not None:
            return hashlib.sha256(self._proto.SerializeToString(deterministic=True)).hexdigest()
        if self.dtype is tf.string:
            return tuple(self.array.flat)
        if self.nbytes <= _SMALL:
            return self.array.tobytes()
        return hashlib.sha256(_bits(self.array).data).digest()

    def __repr__(self) -> str:
        return f"Tensor({self.dtype.name}{self.shape})"


@cache
def is_plain(dtype: DType) -> bool:
    """Whether tensors of this type are ordinary arrays."""
    return dtype not in (tf.variant, tf.resource) and not dtype.is_quantized


@cache
def _layout(dtype: DType) -> tuple[int, bool]:
    return int(dtype.size or 8), is_plain(dtype)


@lru_cache(maxsize=4096)
def _common_tensor(serialized: bytes) -> Tensor:
    """Axes, sizes and scalars recur by the thousand, and are decoded once."""
    proto = TensorProto.FromString(serialized)
    return Tensor._backed_by(proto, [dim.size for dim in proto.tensor_shape.dim])


def _as_array(value: Any, dtype: DType | None) -> Array:
    array = np.asarray(value)
    if array.dtype.kind in "SUO":
        strings = np.array(value, dtype=object)  # Through "S", trailing zero bytes would be lost.
        encoded = [text.encode() if isinstance(text, str) else text for text in strings.flat]
        return np.array(encoded, dtype=object).reshape(strings.shape)
    if dtype is not None:
        return array.astype(dtype.as_numpy_dtype, copy=False)
    if isinstance(value, np.ndarray | np.generic) or array.dtype.kind not in "if":
        return array
    if array.dtype.kind == "f" and array.size:
        return array.astype(np.float32)
    narrow = array.astype(np.int32)
    return narrow if (narrow == array).all() else array


def _decode(proto: TensorProto) -> Array:
    dtype, sizes = tf.as_dtype(proto.dtype), [dim.size for dim in proto.tensor_shape.dim]
    try:
        return decode(proto, sizes)
    except ValueError as error:
        raise StatusError(
            Code.DATA_LOSS,
            f"a {dtype.name} constant of shape {sizes} holds data that does not fit it ({error}). "
            "The model is damaged; export it again.",
        ) from None


def _bits(array: Array) -> Array:
    """One row of unsigned integers for each element, so that NaN equals NaN."""
    word = min(array.itemsize, 8)
    flat = np.ascontiguousarray(array).reshape(-1)
    return flat.view(f"u{word}").reshape(flat.size, array.itemsize // word)


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
