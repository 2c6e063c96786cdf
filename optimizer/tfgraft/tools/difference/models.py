"""`tfgraft.diff`."""

from __future__ import annotations

import filecmp
from collections.abc import Iterator, Sequence
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfgraft.driver.summary import ModelStatistics
from tfgraft.model.checkpoint import OBJECT_GRAPH_KEY, Checkpoint
from tfgraft.model.folder import ASSET_FOLDERS, model_files
from tfgraft.model.formatting import attribute
from tfgraft.model.model import Format, StoredModel
from tfgraft.model.opening import open_graph
from tfgraft.model.options import Options, PathLike
from tfgraft.model.reading import Source, read_model
from tfgraft.plugins.native.op_libraries import using_op_libraries
from tfgraft.tools.difference.changes import Change, Diff, on_both_sides, one_sided, transition
from tfgraft.tools.difference.meta_graphs import Side, compare_meta_graphs
from tfgraft_api import Tensor


def diff(a: Source, b: Source, *, op_library: Sequence[PathLike] = ()) -> Diff:
    """Compare two models by their structure and weights. Neither is run."""
    options = Options(op_library=op_library)
    options.check()
    old, new = read_model(a), read_model(b)
    with using_op_libraries(options.op_library):
        changes = [*_compare_graphs(old, new)]
    changes += [*_compare_weights(old, new), *_compare_assets(old, new)]
    return Diff(not changes, ModelStatistics.of(old), ModelStatistics.of(new), changes)


def _compare_graphs(old: StoredModel, new: StoredModel) -> Iterator[Change]:
    tagged = _by_tags(old), _by_tags(new)
    if len(old.meta_graphs) == len(new.meta_graphs) == 1:
        [old_tags], [new_tags] = tagged
        if old_tags != new_tags:
            yield Change("changed", "graph", "", details=[transition("tags", old_tags, new_tags)])
        pairs = [(old.meta_graphs[0], new.meta_graphs[0])]
    else:
        yield from one_sided("graph", *tagged)
        pairs = [(before, after) for _, before, after in on_both_sides(*tagged)]
    for before, after in pairs:
        yield from compare_meta_graphs(
            Side(before, open_graph(old, before)),
            Side(after, open_graph(new, after)),
        )


def _by_tags(model: StoredModel) -> dict[str, MetaGraphDef]:
    return {",".join(sorted(m.meta_info_def.tags)) or "none": m for m in model.meta_graphs}


def _compare_weights(old: StoredModel, new: StoredModel) -> Iterator[Change]:
    weights = _weights(old), _weights(new)
    yield from one_sided("checkpoint entry", *weights)
    for key, before, after in on_both_sides(*weights):
        is_opaque = before.dtype is after.dtype is tf.variant  # Such as an iterator's state.
        if not is_opaque and before.key != after.key:
            detail = transition("value", attribute(before), attribute(after))
            yield Change("changed", "checkpoint entry", key, details=[detail])


def _weights(model: StoredModel) -> dict[str, Tensor]:
    if model.checkpoint is None:
        return {}
    checkpoint = Checkpoint(model.checkpoint)
    return {key: checkpoint.tensor(key) for key in checkpoint.shapes if key != OBJECT_GRAPH_KEY}


def _compare_assets(old: StoredModel, new: StoredModel) -> Iterator[Change]:
    assets = _assets(old), _assets(new)
    yield from one_sided("asset", *assets)
    for name, before, after in on_both_sides(*assets):
        if not filecmp.cmp(before, after, shallow=False):
            yield Change("changed", "asset", name)


def _assets(model: StoredModel) -> dict[str, Path]:
    if model.path is None or model.format != Format.SAVED_MODEL:
        return {}
    files = model_files(model.path, ASSET_FOLDERS)
    return {file.relative_to(model.path).as_posix(): file for file in files}
