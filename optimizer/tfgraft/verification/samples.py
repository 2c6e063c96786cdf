"""What the user says about the inputs: samples, pinned values and fixed shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfgraft.model.options import Options
from tfgraft.model.samples import Sample
from tfgraft.model.signature_defs import SPARSE_PARTS
from tfgraft.transforms.values import narrowed, to_input
from tfgraft.verification.entry_points import EntryPoint, Input
from tfgraft_api import StatusError

_FOR_OTHER_ENTRIES = 4
"""The samples that an entry gets of those that were read for another."""

Unused = dict[tuple[Sample, str], str]
"""For a name in a sample, why no input takes it."""


def by_tensor(options: Options, meta_graph: MetaGraphDef) -> Options:
    """Shapes and values are given to tensors, which other signatures may know by other keys."""
    chosen = options.signatures or list(meta_graph.signature_def)
    inputs = [meta_graph.signature_def[n].inputs for n in chosen if n in meta_graph.signature_def]

    def resolved(given: Mapping[str, Any]) -> dict[str, Any]:
        return {
            tensor: value
            for name, value in given.items()
            for tensor in [each[name].name for each in inputs if name in each] or [name]
        }

    shapes, values = resolved(options.set_shape), resolved(options.set_value)
    return replace(options, set_shape=shapes, set_value=values)


def with_assumptions(entry: EntryPoint, options: Options) -> EntryPoint:
    """The original is called as the specialized model will be."""
    if entry.body is not None:
        return entry
    return replace(entry, inputs=tuple(_assumed(each, options) for each in entry.inputs))


def _assumed(wanted: Input, options: Options) -> Input:
    for name, shape in options.set_shape.items():
        if wanted.is_named(name):
            wanted = replace(wanted, shape=narrowed(wanted.shape, shape, name))
    for name, value in options.set_value.items():
        if wanted.is_named(name):
            array = to_input(value, name, wanted.dtype, wanted.shape)
            wanted = replace(wanted, value=array, pinned=True)
    return wanted


def with_samples(
    entries: Sequence[EntryPoint], samples: Sequence[Sample], warm_ups: Sequence[Sample] = ()
) -> tuple[list[EntryPoint], Unused]:
    """Give each sample to the inputs that it names and fits. Also say why any found none."""
    keys = sorted({each.key for entry in entries for each in entry.inputs})
    known = ", ".join(keys)
    unused: Unused = {}
    taken: dict[EntryPoint, list[Sample]] = {entry: [] for entry in entries}
    for sample in samples:
        reasons = {
            name: f'The samples hold "{name}", which is no input. The inputs are: {known}.'
            for name in _with_sparse_parts(sample.feeds, keys)
        }
        for entry, own in taken.items():
            fitted = fitted_to(entry, sample, reasons)
            if fitted and (sample.entry in (None, entry.name) or len(own) < _FOR_OTHER_ENTRIES):
                own.append(fitted)
        unused |= {(sample, name): reason for name, reason in reasons.items()}
    named = [_given(entry, own, warm_ups) for entry, own in taken.items()]
    return [_with_lookalikes(entry, named) for entry in named], unused


def fitted_to(
    entry: EntryPoint, sample: Sample, unused: dict[str, str] | None = None
) -> Sample | None:
    """With the entry's keys and types. A name that fits is taken out of `unused`."""
    if sample.is_addressed and sample.entry != entry.name:
        return None
    unused, feeds, batched = {} if unused is None else unused, {}, []
    named = _with_sparse_parts(sample.feeds, [each.key for each in entry.inputs])
    for wanted in entry.inputs:
        tensor = None if entry.body else str(wanted.tensor)
        for name, value in named.items():
            if not (wanted.is_named(name) or sample.tensors.get(name, "") == tensor):
                continue
            try:
                array = to_input(value, name, wanted.dtype, wanted.shape)
            except StatusError as error:
                unused.update({name: f"A sample does not fit: {error}"} if name in unused else {})
                continue
            unused.pop(name, None)
            if not wanted.pinned:
                feeds[wanted.key] = array
                batched += [wanted.key] if name in sample.batched else []
            break
    return replace(sample, feeds=feeds, batched=tuple(batched)) if feeds else None


def _given(entry: EntryPoint, samples: Sequence[Sample], warm_ups: Sequence[Sample]) -> EntryPoint:
    first = samples[0].feeds if samples else {}
    return replace(
        entry,
        inputs=tuple(replace(each, value=first.get(each.key, each.value)) for each in entry.inputs),
        samples=tuple(samples),
        warm_ups=tuple(filter(None, (fitted_to(entry, each) for each in warm_ups))),
    )


def _with_sparse_parts(samples: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    parts = {}
    for name, value in samples.items():
        if f"{name}#indices" not in keys:
            parts[name] = value
            continue
        by_position = (
            dict(zip(SPARSE_PARTS, value, strict=False)) if isinstance(value, tuple) else {}
        )
        parts |= {f"{name}#{p}": getattr(value, p, by_position.get(p)) for p in SPARSE_PARTS}
    return parts


def _with_lookalikes(entry: EntryPoint, entries: Sequence[EntryPoint]) -> EntryPoint:
    """A saved function names its arguments its own way, so it borrows a signature's samples."""
    if entry.body is None or entry.samples:
        return entry
    for other in entries:
        if _specs(other) == _specs(entry) and other.samples:
            keys = {b.key: a.key for a, b in zip(entry.inputs, other.inputs, strict=True)}
            borrowed = [
                replace(
                    each,
                    feeds={keys[key]: array for key, array in each.feeds.items()},
                    batched=tuple(keys[key] for key in each.batched),
                )
                for each in other.samples[:_FOR_OTHER_ENTRIES]
            ]
            return _given(entry, borrowed, ())
    return entry


def _specs(entry: EntryPoint) -> list[object]:
    return [(each.dtype, each.shape) for each in entry.inputs]
