"""From JSON's values and a table's cells to arrays. What could mean two things is refused."""

from __future__ import annotations

import ast
import base64
import binascii
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfgraft.transforms.values import to_input
from tfgraft.verification.traffic.items import Misfit
from tfgraft_api import StatusError

_NUMBER = re.compile(r"[+-]?(?:\d+([.,])?\d*|([.,])\d+)(?:e[+-]?\d{1,4})?", re.ASCII)
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([\s.,'\u2019])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)")
_FLAGS = {"true": True, "false": False}
_FIRST_ROUNDED = 10**11
"""From here on, a spreadsheet shows an integer as 1.23457E+11, and saves what it shows."""
_FIRST_INEXACT = 2**53
_NEED_NO_READING: dict[str, set[type]] = {"f": {int, float}, "i": {int}, "u": {int}}
_PLAIN_NUMBERS = "Write plain numbers, such as 1234.5 or nan, and a list as [1, 2]."


@dataclass(frozen=True)
class Cell:
    """Text whose type only the model knows."""

    text: str
    decimal_mark: str | None = "."
    """That of its file, if anything shows it."""


def decimal_mark_in(text: str) -> str | None:
    """The mark of a number in which it cannot be one of thousands."""
    match = _NUMBER.fullmatch(text := text.strip().lower())
    return match[1] or match[2] if match and not _MAY_BE_THOUSANDS.fullmatch(text) else None


def is_missing(value: object) -> bool:
    return value is None or (isinstance(value, Cell) and not value.text.strip())


def as_array(value: Any, name: str, dtype: np.dtype[Any], size: int | None = None) -> NDArray[Any]:
    """`size` is the number of values that a cell is to hold, if that is fixed. Raises `Misfit`."""
    try:
        if isinstance(value, Cell):
            value = _in_cell(value, dtype, size)
        if isinstance(value, list | str | int | float | Mapping | None):
            value = _with_leaves_read(value, dtype)
        return to_input(value.encode() if isinstance(value, str) else value, name, dtype, None)
    except Misfit as misfit:
        kind = "string" if dtype.kind == "O" else dtype
        raise Misfit(f'"{name}" takes {kind}, but {misfit}') from None
    except StatusError as error:
        raise Misfit(error.message) from None
    except (RecursionError, UnicodeError):
        raise Misfit(f'"{name}" is nested too deeply, or is no valid text.') from None


def _in_cell(cell: Cell, dtype: np.dtype[Any], size: int | None) -> Any:
    text, is_list = cell.text.strip(), size != 1
    is_bracketed = text.startswith("[") and text.endswith("]")
    if is_bracketed and (is_list or dtype.kind != "O"):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError):
            listed = ast.literal_eval(text)
            # Python reads NumPy's ['a' 'b'] as one string.
            if dtype.kind == "O" and re.search(r"['\"]\s+['\"]", text) and len(listed) == 1:
                raise Misfit(f"the list {text!r:.60} lacks commas between its strings.")
            if dtype.kind != "O" or all(isinstance(each, str | bytes | list) for each in listed):
                return listed
    if dtype.kind == "O":
        return cell.text
    if not text:
        raise Misfit("its cell is empty. Fill it in, or write nan if that is meant.")
    if is_bracketed:
        inner = text[1:-1]
        return inner.split(",") if "," in inner else inner.split()
    grouped = _GROUPED.fullmatch(text)
    # `_number` tells 1.234 by the file's decimal mark, and 101 202 may be the list that is needed.
    if grouped and not (_NUMBER.fullmatch(text) or (is_list and size and grouped[1] == " ")):
        raise Misfit(f"{text!r:.60} seems to have a thousands separator. {_PLAIN_NUMBERS}")
    if is_list and "," in text and not (cell.decimal_mark == "," and dtype.kind == "f"):
        raise Misfit(f"{text!r:.60} may be one number or several. {_PLAIN_NUMBERS}")
    numbers = [
        _number(each, dtype, cell.decimal_mark) for each in (text.split() if is_list else [text])
    ]
    return numbers if len(numbers) > 1 else numbers[0]


def _with_leaves_read(value: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(value, list):
        if set(map(type, value)) <= _NEED_NO_READING.get(dtype.kind, set()):  # The bulk of a log.
            return value
        leaves = [_with_leaves_read(each, dtype) for each in value]
        if len({len(each) if isinstance(each, list) else None for each in leaves}) > 1:
            raise Misfit("its lists differ in length. Pad them, as a client would.")
        return leaves
    if value is None:
        raise Misfit("it is null.")
    if isinstance(value, Mapping):
        return _decoded(value)
    if dtype.kind == "O" and not isinstance(value, str | bytes):
        raise Misfit(f"{value!r:.60} is none. Put it in quotes.")
    if dtype.kind in "iu" and isinstance(value, float) and abs(value) >= _FIRST_INEXACT:
        raise Misfit(f"{value!r} has lost digits as a float. Write all of its digits.")
    if dtype.kind == "O" or not isinstance(value, str):
        return value
    if "," in value:
        raise Misfit(f"{value!r:.60} is no number. {_PLAIN_NUMBERS}")
    return _number(value, dtype, ".")


def _decoded(value: Mapping[str, Any]) -> bytes:
    if list(value) != ["b64"] or not isinstance(text := value["b64"], str):
        raise Misfit(f'{value!r:.60} is an object, and not {{"b64": "..."}}.')
    try:  # Serving takes both alphabets, with or without padding.
        padded = "".join(text.split()).rstrip("=")
        return base64.b64decode(padded + "=" * (-len(padded) % 4), b"-_", validate=True)
    except (binascii.Error, ValueError):
        raise Misfit(f"{text!r:.60} is not base64.") from None


def _number(given: str, dtype: np.dtype[Any], decimal_mark: str | None) -> float:
    text = given.strip().lower()
    if text in _FLAGS:
        return _FLAGS[text]
    if _NOT_FINITE.fullmatch(text):
        return float(text)
    if not (match := _NUMBER.fullmatch(text)):
        raise Misfit(f"{given!r:.60} is no number. {_PLAIN_NUMBERS}")
    if _MAY_BE_THOUSANDS.fullmatch(text) and match[1] != decimal_mark:
        whole, fraction = text.split(match[1])
        readings = f"{whole}{fraction} or {whole}.{fraction}"
        raise Misfit(f"{given!r} may mean {readings}. Write the first, or {whole}.{fraction}0.")
    number = Decimal(text.replace(",", "."))
    if not math.isfinite(number):
        raise Misfit(f"{given!r:.60} is too large.")
    if dtype.kind not in "iu":
        return float(number)
    if number != number.to_integral_value():
        raise Misfit(f"{given!r:.60} is no whole number.")
    if abs(number) >= _FIRST_ROUNDED and int(number.as_tuple().exponent) > 0:
        raise Misfit(f"{given!r:.60} has lost digits. Save that column as text.")
    return int(number)
