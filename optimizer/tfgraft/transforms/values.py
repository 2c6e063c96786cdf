"""The values and shapes that users give for inputs."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfgraft.model.formatting import show_shape
from tfgraft_api import Code, StatusError

_WORDS = {"true": True, "false": False, "inf": math.inf, "nan": math.nan}


def fits(shape: Sequence[int | None], declared: Sequence[int | None] | None) -> bool:
    if declared is None:
        return True
    return len(shape) == len(declared) and all(
        None in sizes or sizes[0] == sizes[1] for sizes in zip(shape, declared, strict=True)
    )


def narrowed(
    declared: Sequence[int | None] | None, shape: Sequence[int | None], name: str
) -> tuple[int | None, ...]:
    """All that either says. None or a negative number leaves a size as it is declared."""
    try:
        sizes = [None if size is None or size < 0 else operator.index(size) for size in shape]
    except TypeError:
        message = f'The shape of "{name}" must be a list of sizes, not {shape!r:.80}.'
        raise StatusError(Code.INVALID_ARGUMENT, message) from None
    if not fits(sizes, declared) or math.prod(size or 1 for size in sizes) >= 2**63:
        raise StatusError(
            Code.INVALID_ARGUMENT,
            f'"{name}" is declared with the shape {show_shape(declared)}, '
            f"which {show_shape(sizes)} does not fit.",
        )
    return tuple(b if a is None else a for a, b in zip(sizes, declared or sizes, strict=True))


def to_input(
    value: Any, name: str, dtype: np.dtype[Any], shape: Sequence[int | None] | None
) -> NDArray[Any]:
    """The value as an array for that input. Text is read as a number or a list, unless the input
    takes strings. Only a float may lose precision on the way."""
    wanted = f"{'string' if dtype.kind == 'O' else dtype}{show_shape(shape)}"
    try:
        array = _strings(value, shape) if dtype.kind == "O" else _numbers(value, dtype)
    except (ValueError, TypeError, SyntaxError, OverflowError, RuntimeError, MemoryError):
        given = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else f"{value!r:.80}"
        message = f'"{name}" takes {wanted}, which {given} does not fit.'
        raise StatusError(Code.INVALID_ARGUMENT, message) from None
    if not fits(array.shape, shape):
        message = f'"{name}" takes {wanted}, but the value has shape {show_shape(array.shape)}.'
        raise StatusError(Code.INVALID_ARGUMENT, message)
    return array


class _Words(ast.NodeTransformer):
    """Makes literals of the words that Python has none for."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        word = node.id.lower()
        return ast.Constant(_WORDS[word]) if word in _WORDS else node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, float | complex) and not np.isfinite(node.value):
            raise OverflowError  # Python reads 1e999 as infinity.
        return node


def _numbers(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if isinstance(value, str):
        value = ast.literal_eval(_Words().visit(ast.parse(value.strip(), mode="eval")))
    given = np.asarray(value)
    is_complex_for_real = given.dtype.kind == "c" and dtype.kind != "c"
    if given.dtype.kind in "OSUTMm" or is_complex_for_real or np.ma.is_masked(value):
        raise TypeError
    if dtype.kind in "iu" and given.dtype.kind == "f" and isinstance(value, list | tuple):
        given = np.array(value, dtype=object)  # As floats, large integers would be rounded.
    with np.errstate(all="ignore"):
        array = given.astype(dtype, copy=False)
        if _is_inexact(dtype):
            kept = (np.isnan(array) == np.isnan(given)) & (np.isinf(array) == np.isinf(given))
        else:
            kept = array == given
    if not np.all(kept):
        raise ValueError
    return array


def _is_inexact(dtype: np.dtype[Any]) -> bool:
    """NumPy gives bfloat16 and int4 the same kind."""
    return dtype.kind in "fc" or "float" in dtype.name


def _strings(value: Any, shape: Sequence[int | None] | None) -> NDArray[Any]:
    if isinstance(value, str) and shape:
        value = ast.literal_eval(value.strip())
    given = np.array(value, dtype=object)
    if not all(isinstance(each, str | bytes) for each in given.flat):
        raise TypeError
    encoded = [each.encode() if isinstance(each, str) else bytes(each) for each in given.flat]
    return np.array(encoded, dtype=object).reshape(given.shape)
