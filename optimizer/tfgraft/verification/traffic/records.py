"""TFRecords: of `tf.Example`s, or of the requests that Serving logs and warms up with."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.example.example_pb2 import Example, SequenceExample
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.python.lib.io._pywrap_record_io import RecordIterator

from tfgraft.execution.graph_index import value_of
from tfgraft.model.samples import Sample
from tfgraft.model.serving_logs import PredictionLog
from tfgraft.model.signature_defs import DEFAULT_SIGNATURE
from tfgraft.verification.features import SEQUENCE_PARSERS
from tfgraft.verification.traffic.callees import Callee
from tfgraft.verification.traffic.items import Item, Misfit, Reading, unreadable

_MOST_REPEATED = 2**22
"""A tensor may repeat one element to fill its shape, so a few bytes could ask for terabytes."""


def _records(path: Path, compression: str) -> Iterator[bytes]:
    return cast("Iterator[bytes]", RecordIterator(os.fsencode(path.absolute()), compression))


def compression_of(path: Path) -> str | None:
    """None if it is no TFRecord. Each record has checksums, so there is no mistaking one."""
    for compression in ("", "GZIP", "ZLIB"):
        with suppress(tf.errors.OpError, StopIteration):
            next(_records(path, compression))
            return compression
    return None


def read_records(path: Path, reading: Reading) -> Iterator[Item]:
    if (compression := compression_of(path)) is None:
        kinds = ".csv, .tsv, .json, .jsonl, .txt, .npy, .npz, or that of a picture or a sound"
        cause = f"it is no TFRecord, and its suffix is none of {kinds}."
        raise unreadable(path, f"{cause} Save a spreadsheet as CSV.")
    # Byte for byte, the log of a classification is a `SequenceExample` too.
    may_classify = all(each.entry.ops.isdisjoint(SEQUENCE_PARSERS) for each in reading.callees)
    number, is_log = 0, None
    try:
        for number, record in enumerate(_records(path, compression), start=1):
            place = f"{path}, record {number}"
            is_log = _is_log(record, may_classify) if is_log is None else is_log
            if is_log:
                yield from _logged(place, record)
            else:
                yield Item(place, len(record), partial(_record, record))
    except tf.errors.OpError:
        raise unreadable(path, f"record {number + 1} is damaged or cut short.") from None
    except DecodeError:
        raise unreadable(path, f"record {number} is no PredictionLog, as the first is.") from None


def _is_log(record: bytes, may_classify: bool) -> bool:
    with suppress(DecodeError):
        logs = PredictionLog.FromString(record).ListFields()
        return any(log.requests and (may_classify or kind.name != "classify") for kind, log in logs)
    return False


def _logged(place: str, record: bytes) -> Iterator[Item]:
    for kind, log in PredictionLog.FromString(record).ListFields():
        for request in log.requests:
            named = (
                request.tasks[0] if kind.name == "multi_inference" and request.tasks else request
            )
            name = named.model_spec.signature_name if hasattr(named, "model_spec") else ""
            if hasattr(request, "input"):
                yield Item(
                    place, len(record), partial(_examples, request.input), name or DEFAULT_SIGNATURE
                )
            else:
                by_tensor = kind.name == "session_run" and not request.names_are_keys
                signature = None if by_tensor else name or DEFAULT_SIGNATURE
                yield Item(place, len(record), partial(_tensors, request.feeds), signature)


def _examples(given: Any, callee: Callee) -> Sample:
    """Two messages in a row parse as one, so each example gets the context's features."""
    shared = [given.with_context.context + each for each in given.with_context.examples]
    return callee.request({callee.only_input.key: [*given.plain.examples, *shared]})


def _tensors(feeds: Sequence[Any], callee: Callee) -> Sample:
    arrays = {}
    for feed in feeds:
        with suppress(DecodeError):
            proto = TensorProto.FromString(feed.tensor)
            elements = math.prod(dim.size for dim in proto.tensor_shape.dim)
            if elements <= max(len(feed.tensor), _MOST_REPEATED):
                arrays[feed.name] = value_of(proto)
        if arrays.get(feed.name) is None:
            raise Misfit(f'the tensor "{feed.name}" is damaged.')
    return callee.request(arrays)


def _record(record: bytes, callee: Callee) -> Sample:
    """A model that does not parse an example takes its features as inputs."""
    try:
        features = Example.FromString(record).features.feature
    except DecodeError:
        return callee.bare_row(record)
    if not callee.parses_examples and features:
        return callee.row({name: _values(features[name]) for name in sorted(features)})
    if callee.features and features:
        lists = set()
        with suppress(DecodeError):
            lists.update(SequenceExample.FromString(record).feature_lists.feature_list)
        absent = callee.features.keys() - {*features, *lists}
        callee.note_absent(absent)
    return callee.bare_row(record)


def _values(feature: Any) -> Any:
    kind = feature.WhichOneof("kind")
    values = list(getattr(feature, kind).value) if kind else []
    return values[0] if len(values) == 1 else values
