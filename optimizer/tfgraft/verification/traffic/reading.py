"""From what `samples=` and `--samples` give to the calls that a run makes."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfgraft.execution.graph_index import GraphIndex
from tfgraft.model.formatting import counted, some
from tfgraft.model.model import Format, StoredModel
from tfgraft.model.opening import choose_meta_graphs
from tfgraft.model.options import Options, with_home
from tfgraft.model.samples import Place, Sample, Samples
from tfgraft.model.warmup import WARMUP_FILE
from tfgraft.verification.entry_points import declared_entries
from tfgraft.verification.samples import by_tensor, with_assumptions
from tfgraft.verification.traffic import arrays, records, rest, tables, text
from tfgraft.verification.traffic.callees import Callee
from tfgraft.verification.traffic.grouping import affordable, grouped
from tfgraft.verification.traffic.items import (
    MOST_CALLS,
    Item,
    Misfit,
    Reading,
    Unrelated,
    drawn_from,
    unreadable,
)
from tfgraft_api import Code, Graph, StatusError

Reader = Callable[[Path, Reading], Iterable[Item]]

_MEDIA = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".wav")
_SPREADSHEETS = (".xlsx", ".xlsm", ".ods")
_READERS: dict[str, Reader] = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".txt": text.read_lines,
    **dict.fromkeys((".csv", ".tsv"), tables.read_table),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), rest.read_json),
    **dict.fromkeys(_MEDIA, text.read_media),
}
_MOST_WARM_UPS = 8
_MOST_DECODED_REQUESTS = 4 * MOST_CALLS
"""With room for those that are for other signatures."""
_ABOUT_THE_DATA = ("readme", "license", "licence")


def with_samples_read(model: StoredModel, options: Options) -> Options:
    """So that all that follows has the same calls, and reads nothing again."""
    samples = read_samples(model, options)
    return replace(options, samples=samples or None)


def read_samples(model: StoredModel, options: Options) -> Samples:
    """Nothing of the model is run. Raises `StatusError`."""
    if isinstance(options.samples, Samples):
        return options.samples
    if not (sources := _sources(options.samples)):
        return Samples()
    callees = _callees(model, options)
    if not callees:
        raise StatusError(
            Code.INVALID_ARGUMENT,
            "The model has no output, so no input for samples. Name some in --outputs.",
        )
    by_name: dict[str | None, Callee] = {each.entry.name: each for each in reversed(callees)}
    calls: list[Sample] = []
    notes: dict[str, None] = {}
    given = 0
    for source in sources:
        reading = Reading(callees, takes_all=options.metric is not None)
        name = source if isinstance(source, Path) else "given in Python"
        with _naming_files(name):
            items, count = reading.draw(_items(source, reading))
            decoded = _decode_all(name, items, reading)
        own = grouped(decoded, by_name)
        calls += own if reading.takes_all else affordable(own, by_name, len(sources))
        given, notes = given + count, notes | reading.notes
    paths = tuple(each.absolute() for each in sources if isinstance(each, Path))
    return Samples(tuple(calls), given, paths, tuple(notes))


def read_warm_up(model: StoredModel, options: Options) -> list[Sample]:
    """The first few of a SavedModel's own requests. Those that cannot be used are left out."""
    path = model.path / WARMUP_FILE if model.format is Format.SAVED_MODEL and model.path else None
    samples: list[Sample] = []
    if path and path.is_file():
        with suppress(StatusError, OSError):
            reading = Reading(_callees(model, options), takes_all=False)
            for item in islice(records.read_records(path, reading), _MOST_WARM_UPS):
                with suppress(StatusError):
                    samples += filter(None, [_decode(item, reading.callees)])
    return [each for each in samples if not each.are_rows]


def _callees(model: StoredModel, options: Options) -> list[Callee]:
    """The graph that is served comes first."""
    chosen = sorted(
        choose_meta_graphs(model, options), key=lambda each: "serve" not in each.meta_info_def.tags
    )
    return [callee for each in chosen for callee in _callees_in(model, each, options)]


def _callees_in(model: StoredModel, meta_graph: MetaGraphDef, options: Options) -> list[Callee]:
    @cache
    def graph() -> Graph:
        with suppress(StatusError):  # TensorFlow may load what we find malformed.
            return Graph.from_graph_def(meta_graph.graph_def)
        return Graph()

    options = by_tensor(options, meta_graph)
    entries = declared_entries(model, meta_graph, GraphIndex(meta_graph.graph_def), options)
    return [Callee(with_assumptions(entry, options), graph) for entry in entries]


def _sources(given: object) -> list[object]:
    """Each gets its share of the calls: a path, a dataset, or the requests of a list."""
    if given is None or isinstance(given, Mapping):
        return [given] if given else []
    if isinstance(given, str | os.PathLike):
        return [with_home(given)]
    if isinstance(given, tf.data.Dataset):
        return [given]
    if isinstance(given, Iterable) and not (isinstance(given, bytes) or hasattr(given, "shape")):
        listed = list(given)
        requests = [each for each in listed if isinstance(each, Mapping)]
        others = [each for each in listed if not isinstance(each, Mapping)]
        misfits = [
            each for each in others if not isinstance(each, str | os.PathLike | tf.data.Dataset)
        ]
        if not misfits:
            return [
                *(s for each in others for s in _sources(each)),
                *([requests] if requests else ()),
            ]
        what = f"holds a value of the type {type(misfits[0]).__name__}"
    else:
        what = f"is of the type {type(given).__name__}"
    raise StatusError(
        Code.INVALID_ARGUMENT,
        f"samples {what}, which does not say what input it is for. Give a dictionary such as "
        '{"x": array}, a path, a tf.data.Dataset, or a list of those.',
    )


@contextmanager
def _naming_files(source: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(
            error.filename or source, f"{error.strerror or error}.", Code.NOT_FOUND
        ) from None


def _items(source: object, reading: Reading) -> Iterator[Item]:
    if isinstance(source, Mapping):
        yield from arrays.read_mapping("samples", source, reading, is_listed=False)
    elif isinstance(source, list):
        for number, each in enumerate(source, start=1):
            yield from arrays.read_mapping(f"request {number}", each, reading, is_listed=True)
    elif not isinstance(source, Path):
        yield from arrays.read_dataset(source, reading)
    elif source.is_dir():
        yield from _in_folder(source, reading)
    elif source.stat().st_size or not source.is_file():
        yield from (_reader_of(source) or records.read_records)(source, reading)


def _reader_of(path: Path) -> Reader | None:
    """The shards of a TFRecord often have no suffix."""
    if reader := _READERS.get(Path(path.name.lower().removesuffix(".gz")).suffix):
        return reader
    if records.compression_of(path) is not None:
        return records.read_records
    is_archive = path.suffix.lower() not in _SPREADSHEETS and zipfile.is_zipfile(path)
    return arrays.read_npz if is_archive else None


def _in_folder(folder: Path, reading: Reading) -> Iterator[Item]:
    """Beside pictures or sounds, other files are their labels or their licence."""
    found = (each for each in folder.rglob("*") if each.is_file())
    files = sorted(
        f for f in found if not any(p.startswith(".") for p in f.relative_to(folder).parts)
    )
    has_media = any(each.suffix.lower() in _MEDIA for each in files)
    ignored = []
    for file in files:
        is_media = file.suffix.lower() in _MEDIA
        is_aside = not is_media and (has_media or file.stem.lower() in _ABOUT_THE_DATA)
        if not is_aside and (reader := _reader_of(file)):
            yield from reader(file, reading)
        else:
            ignored.append(str(file.relative_to(folder)))
    if ignored:
        reading.notes[f"Ignored in {folder}: {some(ignored)}."] = None


def _decode_all(source: object, items: Sequence[Item], reading: Reading) -> list[Sample]:
    if not items:
        raise unreadable(source, " ".join(["there is no row or request in it.", *reading.notes]))
    first = _decode(items[0], reading.callees)
    if first and not (first.are_rows or reading.takes_all):  # Each is a call, so few are needed.
        items = [items[0], *drawn_from(items[1:], _MOST_DECODED_REQUESTS)[0]]
    decoded = [first, *(_decode(item, reading.callees) for item in items[1:])]
    strays = [item for item, sample in zip(items, decoded, strict=True) if sample is None]
    if strays:
        known = ", ".join(filter(None, (each.entry.name for each in reading.callees))) or "none"
        cause = f'{strays[0].place} is for the signature "{strays[0].signature}"'
        if len(strays) == len(items):
            raise unreadable(source, f"{cause}. The signatures in use are: {known}.")
        reading.notes[
            f"Left out {counted(len(strays), 'request')} for other signatures: {cause}."
        ] = None
    for callee in reading.callees:
        absent, callee.absent_features = callee.absent_features, None
        if absent and absent == callee.features.keys():
            raise unreadable(
                source,
                f"it has none of the features that the model parses: {some(sorted(absent), 12)}.",
            )
        if absent:
            reading.notes[f"No row of {source} has the features {some(sorted(absent), 12)}."] = None
    return list(filter(None, decoded))


def _decode(item: Item, callees: Sequence[Callee]) -> Sample | None:
    """For the first entry that takes it. None if it names a signature that is not in use."""
    has_signatures = any(each.entry.is_signature for each in callees)
    misfits: list[Misfit] = []
    for callee in callees:
        if item.signature in (None, callee.entry.name) or not has_signatures:
            try:
                sample = item.decode(callee)
            except Misfit as misfit:
                misfits.append(misfit)
            else:
                is_addressed = has_signatures and item.signature is not None
                return replace(sample, places=(Place(item.place),), is_addressed=is_addressed)
    if not misfits:
        return None
    cause = min(misfits, key=lambda each: isinstance(each, Unrelated))
    raise StatusError(
        Code.INVALID_ARGUMENT, f"The samples do not fit the model. {item.place}: {cause}"
    )
