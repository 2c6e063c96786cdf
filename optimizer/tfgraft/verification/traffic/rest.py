"""The JSON of Serving's REST API, and rows as JSON: one document, a list, or one in each line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from tfgraft.model.samples import Sample
from tfgraft.verification.traffic.callees import Callee
from tfgraft.verification.traffic.items import Item, Misfit, Reading, unreadable
from tfgraft.verification.traffic.text import lines_of

_BODIES = ("instances", "inputs", "examples")
_SPACE = re.compile(r"\s*")


def read_json(path: Path, reading: Reading) -> Iterator[Item]:
    for place, size, document, is_alone in _documents(path):
        is_collection = is_alone and isinstance(document, list)
        if is_collection and all(isinstance(each, dict | list | str) for each in document):
            for number, each in enumerate(document, start=1):
                yield _item(f"{path}, item {number}", size // len(document), each)
        else:
            yield _item(place, size, document)


def _documents(path: Path) -> Iterator[tuple[str, int, Any, bool]]:
    """Each with its place, its size, and whether it is the only one."""
    lines = lines_of(path)
    filled = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
    if (first := next(filled, None)) is None:
        return
    if _goes_on(first[1].strip()):  # So all lines are read at once.
        first = first[0], "".join([first[1], *lines])
    second = next(filled, None)
    for number, text in chain([first], [second] if second else (), filled):
        documents = list(_parsed(path, text.rstrip(), number))
        yield from ((*each, second is None and len(documents) == 1) for each in documents)


def _goes_on(line: str) -> bool:
    """Whether it ends inside a document. One that is broken is no reason to load a whole log."""
    with suppress(ValueError, RecursionError):
        try:
            while line:
                line = line[_DECODER.raw_decode(line)[1] :].lstrip()
        except json.JSONDecodeError as error:
            return error.pos == len(line)
    return False


def _parsed(path: Path, text: str, line: int) -> Iterator[tuple[str, int, Any]]:
    """`line` is the number of the text's first."""
    start = counted_to = 0
    first_line = line
    while (start := _SPACE.match(text, start).end()) < len(text):  # type: ignore[union-attr]
        line, counted_to = line + text.count("\n", counted_to, start), start
        try:
            document, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = f"line {first_line + error.lineno - 1}, column {error.colno}"
            raise unreadable(path, f"{where} is no JSON: {error.msg}.") from None
        except (ValueError, RecursionError) as error:
            raise unreadable(path, f"in the JSON at line {line}, {error}.") from None
        yield f"{path}, line {line}", end - start, document
        start = end


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    named = dict(pairs)
    if len(named) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f'an object has "{max(names, key=names.count)}" twice')
    return named


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _item(place: str, size: int, document: Any) -> Item:
    signature = document.get("signature_name") if isinstance(document, dict) else None
    return Item(place, size, partial(_decode, document), str(signature) if signature else None)


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and list(value) != ["b64"]


def _decode(document: Any, callee: Callee) -> Sample:
    if not _is_named(document):
        return callee.row_or_request({callee.only_input.key: document}, is_likely_row=True)
    bodies = [key for key in _BODIES if key in document]
    is_row = any(callee.input_named(key) for key in document if key not in _BODIES)
    if is_row or not bodies:  # An input may be called "inputs" too.
        return callee.row_or_request(document, is_likely_row=True)
    if len(bodies) > 1:
        raise Misfit(f'a request has "{bodies[0]}" or "{bodies[1]}", and not both.')
    kind, body = bodies[0], document[bodies[0]]
    if kind == "inputs" or (callee.input_named(kind) and not isinstance(body, list)):
        named = body if _is_named(body) else {callee.only_input.key: body}
        return callee.row_or_request(named, is_likely_row=False)
    context = document.get("context", {}) if kind == "examples" else {}
    if not (isinstance(body, list) and isinstance(context, dict)):
        raise Misfit(f'"{kind}" is to be a list, and "context" an object.')
    rows = []
    for number, each in enumerate(body, start=1):
        try:
            rows.append(callee.row(context | each) if _is_named(each) else callee.bare_row(each))
        except Misfit as misfit:
            raise type(misfit)(f'in number {number} of its "{kind}", {misfit}') from None
    return callee.request_of(rows)
