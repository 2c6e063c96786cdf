"""Files of lines, and of pictures or sounds."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tfgraft.model.samples import Sample
from tfgraft.verification.traffic.callees import Callee
from tfgraft.verification.traffic.items import Item, Reading, Unrelated, unreadable
from tfgraft.verification.traffic.values import Cell


def lines_of(path: Path) -> Iterator[str]:
    """With their ends."""
    number, open_file = 0, gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig", newline="") as file:
            for line in file:
                number += 1
                yield line
    except UnicodeDecodeError as error:
        number += 1 + error.object[: error.start].count(b"\n")
        raise unreadable(path, f"line {number} is not UTF-8. Save the file as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise unreadable(path, f"it is no whole gzip file ({error}).") from None


def read_lines(path: Path, reading: Reading) -> Iterator[Item]:
    """Each that is not blank is a row of the only input."""
    for number, line in enumerate(lines_of(path), start=1):
        if line.strip():
            yield Item(f"{path}, line {number}", len(line), partial(_line, line))


def _line(line: str, callee: Callee) -> Sample:
    text = line.rstrip("\r\n")
    return callee.bare_row(text if callee.only_input.dtype.kind == "O" else Cell(text))


def read_media(path: Path, reading: Reading) -> list[Item]:
    return [Item(str(path), path.stat().st_size, partial(_contents, path))]


def _contents(path: Path, callee: Callee) -> Sample:
    if (wanted := callee.only_input).dtype.kind != "O":
        raise Unrelated(
            f'the model does not decode files: "{wanted.key}" takes {wanted.dtype}. '
            "Prepare them as your server's clients do, and save that with numpy.save."
        )
    if callee.parses_examples:
        raise Unrelated("the model takes tf.Examples. Write the files into those, in a TFRecord.")
    return callee.bare_row(path.read_bytes())
