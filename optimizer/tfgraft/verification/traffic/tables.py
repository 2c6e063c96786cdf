"""CSV, with a column for each input or parsed feature. The model's names find the header."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path

from tfgraft.model.formatting import counted, some
from tfgraft.model.samples import Sample
from tfgraft.verification.traffic.callees import Callee, loosely
from tfgraft.verification.traffic.items import Item, Reading, unreadable
from tfgraft.verification.traffic.text import lines_of
from tfgraft.verification.traffic.values import Cell, decimal_mark_in

_DELIMITERS = ",;\t|"
_LINES_OF_TITLES = 20
_ROWS_FOR_MARK = 1000
_NUMBERED = re.compile(r"(.+?)[_.\[-]?\d+\]?")
_ONE_CELL = "A vector goes in one cell, as [1, 2], and not in several columns."

Rows = Iterator[tuple[int, list[str]]]


def read_table(path: Path, reading: Reading) -> Iterator[Item]:
    types = {
        loosely(name): dtype for each in reading.callees for name, dtype in each.columns.items()
    }
    lines = lines_of(path)
    top = list(islice(lines, _LINES_OF_TITLES))
    if not "".join(top).strip():
        return
    if (found := _find_header(top, types, "\t" if ".tsv" in path.suffixes else ",")) is None:
        raise _no_header(path, top, reading.callees[0])
    start, delimiter = found
    rows = _rows(path, chain(top[start:], lines), delimiter, start, f"{delimiter} " in top[start])
    _, header = next(rows)
    names = [name.strip() for name in header]
    for name, count in Counter(names).items():
        if count > 1 and loosely(name) in types:
            raise unreadable(path, f'{count} columns are named "{name}". Rename all but one.')
    if spread := _spread_over_columns(names, types):
        raise unreadable(path, f'"{spread}" is spread over numbered columns. {_ONE_CELL}')
    first = list(islice(rows, _ROWS_FOR_MARK))
    numeric = [
        at
        for at, name in enumerate(names)
        if loosely(name) in types and types[loosely(name)].kind != "O"
    ]
    mark = _decimal_mark(
        [row[at] for _, row in first for at in numeric if at < len(row)], delimiter
    )
    width = max(at for at, name in enumerate(names) if name) + 1
    for number, row in chain(first, rows):
        # A further cell may be empty because a stray delimiter has moved the others.
        is_shifted = len(row) != len(first[0][1]) and max(len(row), len(first[0][1])) > len(names)
        if row == header:  # As where files were joined.
            continue
        if len(row) < width or is_shifted or any(cell.strip() for cell in row[len(names) :]):
            cause = f"has {counted(len(row), 'cell')}, and the header {len(names)}"
            cause += f"; row {first[0][0]} has {len(first[0][1])}" if is_shifted else ""
            way_out = f"Give each column a cell, and quote a cell that holds {delimiter!r}."
            raise unreadable(path, f"row {number} {cause}. {way_out}")
        yield Item(f"{path}, row {number}", sum(map(len, row)), partial(_row, names, row, mark))


def _find_header(
    lines: Sequence[str], known: Collection[str], usual: str
) -> tuple[int, str] | None:
    """The line and the delimiter that give the most of the model's names."""
    best, found = (0, 0), None
    for at, line in enumerate(lines):
        for delimiter in usual + _DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                score = (len({loosely(cell) for cell in cells}.intersection(known)), -at)
                if score[0] and score > best:
                    best, found = score, (at, delimiter)
    return found


def _no_header(path: Path, lines: Sequence[str], callee: Callee) -> Exception:
    names = list(callee.features) or [each.key.removesuffix(":0") for each in callee.inputs]
    first = next(line.strip() for line in lines if line.strip())
    return unreadable(
        path,
        f"no header names an input. It begins with {first!r:.80}.\n  Give it the columns "
        f"{some(names, 12)}. {_ONE_CELL} To feed whole lines, name it .txt.",
    )


def _spread_over_columns(names: Sequence[str], known: Collection[str]) -> str | None:
    """A name of the model's that has no column, but several such as x_0 and x_1."""
    present = dict.fromkeys(map(loosely, names))
    numbered = filter(None, (_NUMBERED.fullmatch(name) for name in present if name not in known))
    stems = Counter(match[1] for match in numbered)
    spread = (stem for stem, count in stems.items() if count > 1 and stem in known)
    return next((stem for stem in spread if stem not in present), None)


def _rows(path: Path, lines: Iterator[str], delimiter: str, number: int, is_spaced: bool) -> Rows:
    """Those that are not blank, numbered as in a spreadsheet."""
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True):
            number += 1
            if "".join(row).strip():
                yield number, row
    except csv.Error as error:
        way_out = 'Close each quote, and write a quote inside one as "". JSON takes any length.'
        raise unreadable(path, f"row {number + 1} is no CSV ({error}). {way_out}") from None


def _decimal_mark(cells: Sequence[str], delimiter: str) -> str | None:
    """Semicolons come from places where 1.500 may well be a whole number."""
    marks = set(filter(None, map(decimal_mark_in, cells)))
    if not marks and delimiter != ";":
        return "."
    return marks.pop() if len(marks) == 1 else None


def _row(names: Sequence[str], row: Sequence[str], mark: str | None, callee: Callee) -> Sample:
    return callee.row(
        {name: Cell(text, mark) for name, text in zip(names, row, strict=False) if name}
    )
