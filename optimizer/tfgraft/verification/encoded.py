"""Strings that a parsing op accepts: records, base64, WAV, images and numbers."""

from __future__ import annotations

import base64
import csv
import io
import wave
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from numpy.random import Generator
from numpy.typing import NDArray
from tensorflow.core.example import example_pb2, feature_pb2
from tensorflow.python.eager import context

from tfgraft.verification.features import PARSERS, SEQUENCE_PARSERS, Feature, features_of
from tfgraft.verification.tracing import Traced, Use, VariableReader, uses_of

_SAMPLE_RATE = 16_000
_MAX_ELEMENTS = 2**22
_MAX_COLUMNS = 2**16
_MAX_NESTING = 3
_IMAGE_SHAPE = (48, 64, 3)
_RAW_BYTES = 48
_STEPS = 3


@dataclass(frozen=True)
class Material:
    """What one string is made of."""

    random: Generator
    words: Sequence[bytes]
    """Some that the model knows."""
    keys: Callable[[bytes, int, np.dtype[Any]], NDArray[Any] | None] = lambda *_: None
    """For a feature, a count and a type: values that the graph singles out, if there are any."""


Encoder: TypeAlias = Callable[[Material], bytes]
Features: TypeAlias = Mapping[Feature, Encoder]


def encoder_for(use: Use, read_variable: VariableReader, nesting: int = 0) -> Encoder | None:
    node, op = use.node, use.node.op
    if use.index != 0 or nesting > _MAX_NESTING:
        return None
    inner = partial(_encoder_of, read_variable, nesting + 1)
    if op in PARSERS:
        found = features_of(use, read_variable)
        features = {f: inner(use.result(f.port)) if f.dtype == tf.string else _word for f in found}
        if op == "DecodeCSV":
            delimiter = node.attrs["field_delim"].encode(errors="surrogateescape")
            return partial(_csv_line, features, delimiter[:1] or b",")
        return partial(_sequence_example if op in SEQUENCE_PARSERS else _example, features)
    if op == "DecodeBase64":
        content = inner(use.result())
        return lambda material: base64.urlsafe_b64encode(content(material))
    if op == "DecodeWav":
        channels, samples = (node.attrs[f"desired_{n}"] for n in ("channels", "samples"))
        return partial(_wav, max(channels, 1), samples if samples > 0 else _SAMPLE_RATE)
    if op in ("DecodeImage", "DecodeJpeg", "DecodeAndCropJpeg", "DecodePng"):
        return partial(_image, tf.io.encode_png if op == "DecodePng" else tf.io.encode_jpeg)
    if op == "StringToNumber":
        return lambda material: str(material.random.integers(100)).encode()
    if op == "DecodeRaw":
        return lambda material: material.random.integers(64, size=_RAW_BYTES, dtype="u1").tobytes()
    return None


def _encoder_of(read_variable: VariableReader, nesting: int, start: Traced) -> Encoder:
    uses = (use for use in uses_of(start) if use.same_values)
    return next(filter(None, (encoder_for(use, read_variable, nesting) for use in uses)), _word)


def _word(material: Material) -> bytes:
    return material.words[int(material.random.integers(len(material.words)))]


def _values(feature: Feature, encode: Encoder, material: Material) -> list[Any]:
    size, dtype = min(feature.length, _MAX_ELEMENTS), feature.dtype
    keys = material.keys(feature.key, size, np.dtype(dtype.as_numpy_dtype))
    if keys is not None and encode is _word:
        return list(keys.tolist())
    if dtype == tf.string:
        return [encode(material) for _ in range(size)]
    if dtype.is_integer:
        return list(material.random.integers(2, size=size).tolist())
    return list(material.random.standard_normal(size).tolist())


def fill_feature(proto: feature_pb2.Feature, feature: Feature, values: list[Any]) -> None:
    lists = {tf.string: proto.bytes_list, tf.int64: proto.int64_list}
    lists.get(feature.dtype, proto.float_list).value.extend(values)


def _example(features: Features, material: Material) -> bytes:
    example = example_pb2.Example()
    for feature, encode in features.items():
        proto = example.features.feature[feature.key.decode(errors="replace")]
        fill_feature(proto, feature, _values(feature, encode, material))
    return bytes(example.SerializeToString(deterministic=True))


def _sequence_example(features: Features, material: Material) -> bytes:
    example = example_pb2.SequenceExample()
    for feature, encode in features.items():
        key = feature.key.decode(errors="replace")
        if feature.is_sequence:
            protos = [example.feature_lists.feature_list[key].feature.add() for _ in range(_STEPS)]
        else:
            protos = [example.context.feature[key]]
        for proto in protos:
            fill_feature(proto, feature, _values(feature, encode, material))
    return bytes(example.SerializeToString(deterministic=True))


def _csv_line(features: Features, delimiter: bytes, material: Material) -> bytes:
    values = {int(f.key): _values(f, encode, material)[0] for f, encode in features.items()}
    cells = (values.get(n, 0) for n in range(min(max(values, default=0) + 1, _MAX_COLUMNS)))
    # Latin-1 gives each byte a character.
    writer = csv.writer(line := io.StringIO(), delimiter=delimiter.decode("latin-1"))
    writer.writerow(c.decode("latin-1") if isinstance(c, bytes) else c for c in cells)
    return line.getvalue().removesuffix("\r\n").encode("latin-1")


def _wav(channels: int, samples: int, material: Material) -> bytes:
    """A tone in noise."""
    random = material.random
    seconds = np.arange(min(samples * channels, _MAX_ELEMENTS)) / _SAMPLE_RATE
    sound = np.sin(2 * np.pi * random.uniform(100, 2000) * seconds) + random.random(seconds.size)
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((channels, 2, _SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes((sound * random.uniform(500, 8000)).astype("<i2").tobytes())
    return file.getvalue()


def _image(encode: Callable[..., tf.Tensor], material: Material) -> bytes:
    pixels = material.random.integers(256, size=_IMAGE_SHAPE, dtype=np.uint8)
    with context.eager_mode(), tf.device("CPU"):
        return bytes(encode(pixels).numpy())
