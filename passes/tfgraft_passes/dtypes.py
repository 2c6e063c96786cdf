"""Which types a rewrite may give to an op that did not have them."""

from tfgraft_api import DType

_COMMON = frozenset(
    {
        *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
        *("bfloat16", "float16", "float32", "float64", "complex64", "complex128", "string"),
    }
)


def is_common(dtype: DType | None) -> bool:
    """Quantized, 8-bit float and 4-bit types have kernels for only a few ops and casts."""
    return dtype is not None and dtype.name in _COMMON
