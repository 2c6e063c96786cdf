"""What an entry of the model takes, and making its calls out of named or bare values."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensorflow.core.example.example_pb2 import Example, SequenceExample

from tfgraft.model.formatting import show_shape, some
from tfgraft.model.samples import Sample
from tfgraft.model.shapes import Dims
from tfgraft.transforms.values import fits
from tfgraft.verification.encoded import fill_feature
from tfgraft.verification.entry_points import EntryPoint, Input, numpy_type
from tfgraft.verification.features import EXAMPLE_PARSERS, SEQUENCE_PARSERS, Feature, features_of
from tfgraft.verification.hints import hints_for
from tfgraft.verification.tracing import Traced, uses_of
from tfgraft.verification.traffic.footprint import Footprint, footprint_of
from tfgraft.verification.traffic.items import Misfit, Unrelated
from tfgraft.verification.traffic.values import as_array, is_missing
from tfgraft_api import Graph

_RECORD_PARSERS = (*EXAMPLE_PARSERS, *SEQUENCE_PARSERS)


def loosely(name: str) -> str:
    """Equal for the spellings that people take for one name."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


class Callee:
    """The samples that it makes have no place yet. Its methods raise `Misfit`."""

    def __init__(self, entry: EntryPoint, graph: Callable[[], Graph]) -> None:
        """The graph is opened only if the signature does not say enough."""
        self.entry, self._graph = entry, graph
        self.inputs = [each for each in entry.inputs if not each.pinned]
        self._required = [each for each in self.inputs if not each.optional]
        self._footprint: Footprint | None = None
        self.absent_features: set[str] | None = None
        """Those that no row has had a column for."""

    def input_named(self, name: str) -> Input | None:
        """A key counts before a tensor's name."""
        named = (each for each in self.entry.inputs if each.is_named(name))
        return min(named, key=lambda each: each.key != name, default=None)

    @property
    def only_input(self) -> Input:
        """The one that a value without a name is for."""
        inputs = self._required or self.inputs
        if len(inputs) != 1:
            names = some([each.key for each in inputs], 12) or "none"
            raise Unrelated(f"it does not say what input it is for. The inputs are: {names}.")
        return inputs[0]

    @property
    def parses_examples(self) -> bool:
        takes_text = [each.dtype.kind for each in self._required or self.inputs] == ["O"]
        return takes_text and not self.entry.ops.isdisjoint(_RECORD_PARSERS)

    @cached_property
    def features(self) -> dict[str, Feature]:
        """Of the `tf.Example`s in its only input."""
        if not self.parses_examples or self.only_input.tensor.node not in (graph := self._graph()):
            return {}
        uses = uses_of(Traced(graph.value(str(self.only_input.tensor))))
        parsers = (
            u for u in uses if u.same_values and not u.index and u.node.op in _RECORD_PARSERS
        )
        found = (each for use in parsers for each in features_of(use, lambda name: None))
        return {each.key.decode(errors="replace"): each for each in found}

    @cached_property
    def columns(self) -> dict[str, np.dtype[Any]]:
        """The names that a table's header may have."""
        names = {name: each.dtype for each in self.inputs for name in _names_of(each)}
        return names | {name: numpy_type(each.dtype) for name, each in self.features.items()}

    def footprint(self, shapes: Mapping[str, tuple[int, ...]]) -> Footprint:
        """Of a call with those shapes. It is worked out once, and then scaled."""
        elements = sum(map(math.prod, shapes.values()))
        if self._footprint is None:
            inputs = {name: each for name in shapes if (each := self.input_named(name))}
            fed = {str(each.tensor): shapes[name] for name, each in inputs.items()}
            self._footprint = footprint_of(self._graph(), fed, self.entry.outputs.values())
        return self._footprint.scaled_to(elements)

    def sample(self, feeds: Mapping[str, Any], **fields: Any) -> Sample:
        inputs = {name: each for name in feeds if (each := self.input_named(name))}
        tensors = {name: str(each.tensor) for name, each in inputs.items()}
        return Sample(feeds, (), self.entry.name, tensors, **fields)

    def request(self, named: Mapping[str, Any]) -> Sample:
        """The values are those of a whole call. Other names are ignored."""
        feeds = {}
        for each, value in self._by_input(named):
            feeds[each.key] = array = as_array(value, each.key, each.dtype)
            if not fits(array.shape, each.shape):
                raise _wrong_shape(each, array, "")
        return self.sample(feeds, batched=self.divisible({k: a.shape for k, a in feeds.items()}))

    def divisible(self, shapes: Mapping[str, tuple[int, ...]]) -> tuple[str, ...]:
        """The names that count a request's rows, if it would still be one with fewer."""
        several = {name: shape[0] for name, shape in shapes.items() if shape[:1] > (1,)}
        inputs = [self.input_named(name) for name in several]
        is_free = all(each and (each.shape is None or each.shape[:1] == (None,)) for each in inputs)
        is_batch = is_free and len(set(several.values())) == 1
        return tuple(several) if is_batch and not any("#" in name for name in shapes) else ()

    def row(self, named: Mapping[str, Any]) -> Sample:
        """The values are those of one row: of each input, or of the features that it parses."""
        try:
            values = self._by_input(named)
        except Unrelated:
            if not any(_column(named, [name], self.features) for name in self.features):
                raise
            values = [(self.only_input, self._example(named))]
        feeds, batched, sizes = {}, [], set()
        for each, value in values:
            shape = self._shape_of(each)
            array = as_array(value, each.key, each.dtype, _row_size(shape))
            if (row := _as_row(array, shape)) is not None:
                feeds[each.key] = row[np.newaxis]
                batched.append(each.key)
                sizes.add(shape[0] if shape else None)
            elif fits(array.shape, shape):
                feeds[each.key] = array
            else:
                raise _wrong_shape(replace(each, shape=shape), array, "one row's ")
        fixed = max(filter(None, sizes), default=None)
        return self.sample(feeds, are_rows=True, batched=tuple(batched), fixed_batch=fixed)

    def bare_row(self, value: Any) -> Sample:
        return self.row({self.only_input.key: value})

    def row_or_request(self, named: Mapping[str, Any], *, is_likely_row: bool) -> Sample:
        ways = (self.row, self.request) if is_likely_row else (self.request, self.row)
        try:
            return ways[0](named)
        except Misfit as first:
            try:
                return ways[1](named)
            except Misfit as second:
                raise second if isinstance(first, Unrelated) else first from None

    def request_of(self, rows: Sequence[Sample]) -> Sample:
        """The one call that a client made of those rows."""
        if not rows:
            raise Misfit("the request is empty.")
        feeds = {}
        for name in rows[0].feeds:
            arrays = [each.feeds[name] for each in rows if name in each.feeds]
            if len(arrays) < len(rows) or len({each.shape for each in arrays}) > 1:
                raise Misfit(f'"{name}" differs in shape between the instances of one request.')
            if len(rows) > 1 and name not in rows[0].batched:
                raise Misfit(f'"{name}" has no batch axis, so it takes one instance.')
            feeds[name] = np.concatenate(arrays) if len(rows) > 1 else arrays[0]
        return self.request(feeds)

    def _shape_of(self, wanted: Input) -> Dims:
        return self._hinted[wanted.key] if wanted.shape is None else wanted.shape

    @cached_property
    def _hinted(self) -> dict[str, Dims]:
        """The shapes that the ops after the inputs of unknown rank need."""
        unknown = (each for each in self.inputs if each.shape is None)
        return {i.key: hints_for(self._graph(), i.tensor, lambda name: None).shape for i in unknown}

    def _by_input(self, named: Mapping[str, Any]) -> list[tuple[Input, Any]]:
        taken = {name for each in self.inputs for name in _names_of(each)}
        found = [(each, _column(named, _names_of(each), taken)) for each in self.inputs]
        values = [(each, named[column]) for each, column in found if column is not None]
        missing = [each.key for each, column in found if column is None and not each.optional]
        if missing or not values:
            has = some([f'"{name}"' for name in named], 12) or "nothing"
            wanted = some([f'"{key}"' for key in missing or [i.key for i in self.inputs]], 12)
            features = f", or the features {some(list(self.features), 12)}" if self.features else ""
            kind = Misfit if values else Unrelated
            raise kind(f"it lacks the input {wanted}{features}. It has {has}.")
        return values

    def _example(self, named: Mapping[str, Any]) -> bytes:
        """An empty cell is a feature that is missing."""
        is_sequence = not self.entry.ops.isdisjoint(SEQUENCE_PARSERS)
        example, absent = SequenceExample() if is_sequence else Example(), set()
        for name, feature in self.features.items():
            if (column := _column(named, [name], self.features)) is None:
                absent.add(name)
            elif not is_missing(value := named[column]):
                size = None if feature.is_list and feature.length == 1 else feature.length
                array = as_array(value, name, numpy_type(feature.dtype), size)
                if feature.is_sequence:
                    for step in np.atleast_1d(array):
                        proto = example.feature_lists.feature_list[name].feature.add()
                        fill_feature(proto, feature, np.array(step, array.dtype).ravel().tolist())
                else:
                    features = example.context if is_sequence else example.features
                    fill_feature(features.feature[name], feature, array.ravel().tolist())
        self.note_absent(absent)
        return bytes(example.SerializeToString(deterministic=True))

    def note_absent(self, names: set[str]) -> None:
        known = self.absent_features
        self.absent_features = names if known is None else names & known


def _names_of(wanted: Input) -> list[str]:
    return [wanted.key, wanted.key.removesuffix(":0"), str(wanted.tensor)]


def _column(named: Collection[str], names: Sequence[str], taken: Collection[str]) -> str | None:
    """The one with one of those names, or else the one that is spelled alike and not `taken`."""
    if exact := [name for name in names if name in named]:
        return exact[0]
    wanted = set(map(loosely, names))
    alike = [each for each in named if each not in taken and loosely(each) in wanted]
    if len(alike) > 1:
        raise Misfit(f'both "{alike[0]}" and "{alike[1]}" may be "{names[0]}". Rename one.')
    return next(iter(alike), None)


def _row_size(shape: Dims) -> int | None:
    is_free = shape is None or None in shape[1:]
    return None if is_free else math.prod(size or 0 for size in (shape or ())[1:])


def _as_row(array: NDArray[Any], shape: Dims) -> NDArray[Any] | None:
    """In the shape of one row of the input. A table has a matrix flat, and a lone value bare."""
    if shape is None:
        return array
    if not shape or fits(array.shape, shape[1:]):
        return array if shape else None
    sizes = [-1 if size is None else size for size in shape[1:]]
    if array.ndim > 1 or array.ndim == len(shape) or sizes.count(-1) > 1:
        return None
    known = abs(math.prod(sizes))
    is_whole = array.size == known or (-1 in sizes and known and array.size % known == 0)
    return array.reshape(sizes) if is_whole else None


def _wrong_shape(wanted: Input, array: NDArray[Any], whose: str) -> Misfit:
    shapes = f"{show_shape(wanted.shape)}, but {whose or 'its '}value has {show_shape(array.shape)}"
    return Misfit(f'"{wanted.key}" takes the shape {shapes}.')
