"""Arrays, in NumPy's files or in memory: one request if that fits, or else rows."""

from __future__ import annotations

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfgraft.model.samples import Sample
from tfgraft.transforms.values import fits, to_input
from tfgraft.verification.traffic.callees import Callee
from tfgraft.verification.traffic.items import (
    MOST_BYTES,
    MOST_ROWS_IN_A_CALL,
    Item,
    Misfit,
    Reading,
    unreadable,
)
from tfgraft_api import StatusError

_LARGEST_VALUE_BYTES = 512 * 2**20
_MOST_ROWS = 2**16
"""More make a data set, however small each is. A lone vector may be one long sound, though."""
_MOST_ELEMENTS, _MOST_DATASET_BYTES = 20_000, 2**30
"""A dataset can only be read from its start, and may have no end."""

Shapes = Mapping[str, tuple[int, ...]]


class _Stored:
    """An array in NumPy's format, of which only what is asked for is read."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        is_first = np.lib.format.read_magic(file) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
        )
        self.shape, self._is_transposed, self.dtype = read(file)
        if self.dtype.hasobject or self.dtype.names:
            raise ValueError("it holds Python objects or records")
        self._start = file.tell()
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize

    def whole(self) -> NDArray[Any]:
        self._file.seek(0)
        return np.lib.format.read_array(self._file, allow_pickle=False)

    def rows(self, indices: Sequence[int]) -> NDArray[Any]:
        if self._is_transposed:
            return self.whole()[indices]
        size, parts = self.nbytes // self.shape[0], []
        for index in indices:
            self._file.seek(self._start + index * size)
            parts.append(self._file.read(size))
        return np.frombuffer(b"".join(parts), self.dtype).reshape(len(indices), *self.shape[1:])


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        ValueError,
        EOFError,
        MemoryError,
        RuntimeError,
        SyntaxError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        way_out = "Write them with numpy.savez(path, NAME=array), with no arrays of Python objects."
        raise unreadable(path, f"{error}. {way_out}") from None


def read_npy(path: Path, reading: Reading) -> list[Item]:
    with _reading(path), path.open("rb") as file:
        array, misfits = _Stored(file), []
        for callee in reading.callees:
            try:
                wanted = callee.only_input
            except Misfit as misfit:
                misfits.append(misfit)
                continue
            if (wanted.dtype.kind == "O") == (array.dtype.kind in "SU"):
                return _items(str(path), {wanted.key: array}, reading)
            misfits.append(Misfit(f'it holds {array.dtype}, which does not fit "{wanted.key}".'))
    raise unreadable(path, f"{misfits[0]} An .npz file can name its arrays.")


def read_npz(path: Path, reading: Reading) -> list[Item]:
    with _reading(path), zipfile.ZipFile(path) as archive, ExitStack() as files:
        names = archive.namelist()
        if not names or not all(name.endswith(".npy") for name in names):
            raise ValueError("it is not an archive of arrays")
        arrays = {name[:-4]: _Stored(files.enter_context(archive.open(name))) for name in names}
        return _items(str(path), _with_strings_decoded(arrays), reading)


def _with_strings_decoded(arrays: dict[str, Any]) -> dict[str, Any]:
    """NAME#bytes holds all of a tensor's strings, and NAME#lengths has the tensor's shape."""
    for name in [key.removesuffix("#bytes") for key in arrays if key.endswith("#bytes")]:
        data = _whole(arrays.pop(f"{name}#bytes")).tobytes()
        lengths = _whole(arrays.pop(f"{name}#lengths", None))
        if lengths is None or lengths.dtype.kind not in "iu" or lengths.sum() != len(data):
            raise ValueError(f'"{name}#lengths" must add up to the size of "{name}#bytes"')
        ends = np.cumsum(lengths).tolist()
        strings = [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        arrays[name] = np.array(strings, dtype=object).reshape(lengths.shape)
    return arrays


def read_mapping(
    place: str, named: Mapping[Any, Any], reading: Reading, is_listed: bool
) -> list[Item]:
    """One of a list may also be a lone row."""
    if not all(isinstance(name, str) for name in named):
        raise unreadable(place, "its keys are to be the names of inputs, as strings.")
    arrays = {name: _as_array(value) for name, value in named.items()}
    callee = _likeliest(arrays, reading.callees)
    if is_listed and callee and not _fit(callee, _shapes(arrays)):
        with suppress(Misfit):
            row = callee.row(arrays)
            return [Item(place, _size(arrays), partial(_same, row))]
    return _items(place, arrays, reading)


def read_dataset(dataset: tf.data.Dataset, reading: Reading) -> Iterator[Item]:
    """An element is a batch or a row: a tensor, a dictionary, or a pair of that and a label."""
    total = 0
    try:
        for number, element in enumerate(dataset, start=1):
            if not reading.takes_all and (number > _MOST_ELEMENTS or total > _MOST_DATASET_BYTES):
                reading.notes[f"Only the dataset's first {number - 1:,} elements were read."] = None
                return
            inputs = element[0] if isinstance(element, tuple) and element else element
            values = dict(inputs) if isinstance(inputs, Mapping) else {"": inputs}
            arrays = {str(name): _as_array(value) for name, value in values.items()}
            total += (size := _size(arrays))
            yield Item(f"the dataset's element {number}", size, partial(_element, arrays))
    except tf.errors.OpError as error:
        raise unreadable("in the dataset", error.message) from None


def _element(arrays: Mapping[str, Any], callee: Callee) -> Sample:
    named = {callee.only_input.key: arrays[""]} if "" in arrays else arrays
    return callee.row_or_request(named, is_likely_row=False)


def _as_array(value: Any) -> Any:
    """What is no dense array, such as a sparse tensor, stays as it is."""
    if isinstance(value, tf.Tensor | tf.Variable) and tf.executing_eagerly():
        return np.asarray(value.numpy(), object if value.dtype == tf.string else None)
    if hasattr(value, "to_numpy"):  # A column of a table.
        return value.to_numpy()
    if isinstance(value, list):
        with suppress(ValueError):
            array = np.asarray(value)
            # NumPy would round large integers beside floats, and drop a string's last zero bytes.
            is_exact = array.dtype.kind in "biu" or (
                array.dtype.kind == "f" and not (abs(array) >= 2**53).any()
            )
            return (
                array
                if is_exact
                else np.array(value, object)
                if array.dtype.kind in "SU"
                else value
            )
    return value


def _whole(value: Any) -> Any:
    return value.whole() if isinstance(value, _Stored) else value


def _shapes(arrays: Mapping[str, Any]) -> Shapes:
    return {
        name: each.shape for name, each in arrays.items() if isinstance(each, np.ndarray | _Stored)
    }


def _size(arrays: Mapping[str, Any]) -> int:
    return sum(arrays[name].nbytes for name in _shapes(arrays))


def _likeliest(arrays: Mapping[str, Any], callees: Sequence[Callee]) -> Callee | None:
    def score(callee: Callee) -> tuple[int, bool]:
        named = [
            name
            for name in arrays
            if callee.input_named(name) or callee.input_named(f"{name}#indices")
        ]
        return len(named), _fit(callee, _shapes({name: arrays[name] for name in named}))

    best = max(callees, key=score, default=None)
    return best if best and score(best)[0] else None


def _fit(callee: Callee, shapes: Shapes) -> bool:
    return all(
        (each := callee.input_named(name)) and fits(shape, each.shape)
        for name, shape in shapes.items()
    )


def _same(sample: Sample, callee: Callee) -> Sample:
    return sample


def _items(place: str, arrays: Mapping[str, Any], reading: Reading) -> list[Item]:
    """A request keeps its names and values, since other signatures may take some of them too."""
    callee, shapes = _likeliest(arrays, reading.callees), _shapes(arrays)
    if callee and (names := _to_divide(callee, arrays)):
        return _rows(place, arrays, names, callee, reading)
    feeds = {name: _whole(each) for name, each in arrays.items()}
    sample = callee.sample(feeds, batched=callee.divisible(shapes)) if callee else Sample(feeds, ())
    return [Item(place, _size(arrays), partial(_same, sample))]


def _to_divide(callee: Callee, arrays: Mapping[str, Any]) -> Sequence[str]:
    """The names whose first axis counts rows, if the arrays cannot be one call."""
    shapes = _shapes(arrays)
    inputs = {name: each for name in arrays if (each := callee.input_named(name))}
    if len(inputs) < len(arrays):
        return ()
    if not _fit(callee, shapes):  # The model's batch is fixed, or it has none.
        count = max(shape[0] for shape in [(0,), *shapes.values()] if shape)
        names = tuple(name for name, shape in shapes.items() if shape[:1] == (count,))
        others = {name: shape for name, shape in shapes.items() if name not in names}
        declared = [(shapes[name][1:], inputs[name].shape) for name in names]
        in_batches = all(whole != () and fits(row, whole and whole[1:]) for row, whole in declared)
        one_by_one = count > 1 and all(fits(row, whole) for row, whole in declared)
        return names if count and (in_batches or one_by_one) and _fit(callee, others) else ()
    names = callee.divisible(shapes)
    if not names or (count := shapes[names[0]][0]) <= MOST_ROWS_IN_A_CALL:
        return ()
    may_be_sound = len(names) == len(shapes[names[0]]) == 1 and inputs[names[0]].dtype.kind != "O"
    is_large = _size(arrays) > MOST_BYTES or (count > _MOST_ROWS and not may_be_sound)
    return names if is_large or callee.footprint(shapes).largest > _LARGEST_VALUE_BYTES else ()


def _rows(
    place: str, arrays: Mapping[str, Any], names: Sequence[str], callee: Callee, reading: Reading
) -> list[Item]:
    count = arrays[names[0]].shape[0]
    size = _size({name: arrays[name] for name in names}) // count
    kept = min(count, reading.room_for(size) or count)
    indices = sorted(np.random.default_rng(0).choice(count, kept, replace=False).tolist())
    reading.passed_over += count - kept

    def typed(name: str, value: Any) -> NDArray[Any]:
        wanted = callee.input_named(name)
        assert wanted
        try:
            return to_input(value, name, wanted.dtype, None)
        except StatusError as error:
            raise unreadable(place, error.message) from None

    def taken(array: Any) -> Any:
        return array.rows(indices) if isinstance(array, _Stored) else array[indices]

    feeds = {n: typed(n, taken(each) if n in names else _whole(each)) for n, each in arrays.items()}
    declared = {name: each.shape for name in names if (each := callee.input_named(name))}
    has_batch = all(shape is None or len(shape) == feeds[n].ndim for n, shape in declared.items())
    fixed = next(
        (shape[0] for shape in declared.values() if shape and shape[0] and has_batch), None
    )
    batched = tuple(names) if has_batch else ()
    rows = callee.sample(feeds, are_rows=True, batched=batched, fixed_batch=fixed)

    def row(at: int, _: Callee) -> Sample:
        index = slice(at, at + 1) if has_batch else (at, ...)
        return replace(rows, feeds=feeds | {name: feeds[name][index] for name in names})

    return [
        Item(f"{place}, row {index + 1}", size, partial(row, at))
        for at, index in enumerate(indices)
    ]
