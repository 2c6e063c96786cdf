"""Checkpoints: an index, and the shards that hold the tensors."""

from __future__ import annotations

import errno
import math
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from tfgraft.model.foreign import is_lfs_pointer
from tfgraft_api import Array, Code, StatusError, Tensor
from tfgraft_api.graph.tensor import is_plain

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
"""The entry that lists the objects of a TF2 model. It holds generated names, and no weights."""

# TensorFlow's reader turns a bad status into any of these, depending on its text.
_READ_ERRORS = (tf.errors.OpError, RuntimeError, ValueError, IndexError)


def checkpoint_prefix(graph_file: Path) -> Path:
    """Where the checkpoint that belongs to a graph's file would be."""
    if graph_file.suffix.lower() in (".meta", ".pb", ".pbtxt"):
        return graph_file.with_suffix("")
    return graph_file


def checkpoint_files(prefix: Path) -> list[Path]:
    """The index and the shards that exist."""
    if not prefix.parent.is_dir():
        return []
    pattern = re.compile(re.escape(prefix.name) + r"\.(index|data-\d{5}-of-\d{5})")
    return sorted(path for path in prefix.parent.iterdir() if pattern.fullmatch(path.name))


def check_checkpoint_path(path: Path) -> None:
    """TensorFlow takes the path as a pattern, and as UTF-8."""
    if found := re.search(r"[\[\\\ud800-\udfff]", path.absolute().as_posix()):
        raise StatusError(
            Code.INVALID_ARGUMENT,
            f"TensorFlow cannot open a checkpoint under {path.absolute()}, because that path holds "
            f"{found[0]!a}. Rename the folder or file, or use another.",
        )


class Checkpoint:
    """An open checkpoint, whose files are all there. Tensors are read on demand."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        check_checkpoint_path(prefix)
        shards = _complete_shards(prefix)
        try:
            self._reader = tf.compat.v1.train.NewCheckpointReader(str(prefix.absolute()))
            self.shapes: dict[str, list[int]] = self._reader.get_variable_to_shape_map()
            self.dtypes: dict[str, tf.DType] = {
                key: tf.as_dtype(dtype.as_datatype_enum)
                for key, dtype in self._reader.get_variable_to_dtype_map().items()
            }
        except _READ_ERRORS as error:
            raise self._damaged(f"its index cannot be read ({error})") from None
        declared = sum(map(self._least_bytes, self.shapes))
        if declared > (stored := sum(shard.stat().st_size for shard in shards)):
            raise self._damaged(f"its index lists {declared:,} bytes, its shards hold {stored:,}")

    def __contains__(self, key: str) -> bool:
        return key in self.shapes

    def tensor(self, key: str, slice_spec: str = "") -> Tensor:
        """A tensor, or the part of one that a spec such as "8 4 0,2:-" names, read when needed."""
        if key not in self:
            raise StatusError(
                Code.NOT_FOUND,
                f'The checkpoint {self.prefix} has no "{key}", which the graph restores. '
                "It belongs to another model.",
            )
        shape = self.shapes[key]
        if slice_spec:
            extents = zip(slice_spec.split()[-1].split(":"), shape, strict=True)
            shape = [
                size if extent == "-" else int(extent.split(",")[1]) for extent, size in extents
            ]
        return Tensor.lazy(self.dtypes[key], shape, lambda: self._load(key, slice_spec))

    def copy_to(self, prefix: Path) -> None:
        for key in filter(lambda key: is_plain(self.dtypes[key]), self.shapes):
            self._load(key, "")  # Reading checks the checksum.
        prefix.parent.mkdir(exist_ok=True)
        for file in checkpoint_files(self.prefix):
            shutil.copyfile(file, f"{prefix}{file.suffix}")

    def _load(self, key: str, slice_spec: str) -> Array:
        dtype = self.dtypes[key]
        try:
            if slice_spec:
                with context.eager_mode(), tf.device("CPU"):
                    [value] = tf.raw_ops.RestoreV2(
                        prefix=str(self.prefix.absolute()),
                        tensor_names=[key],
                        shape_and_slices=[slice_spec],
                        dtypes=[dtype],
                    )
            else:
                value = self._reader.get_tensor(key)
        except tf.errors.ResourceExhaustedError:
            raise MemoryError from None
        except _READ_ERRORS as error:
            raise self._damaged(f'"{key}" cannot be read ({error})') from None
        return np.asarray(value, dtype=dtype.as_numpy_dtype)

    def _least_bytes(self, key: str) -> int:
        dtype = self.dtypes[key]
        return math.prod(self.shapes[key]) * (
            1 if dtype in (tf.string, tf.variant) else int(dtype.size)
        )

    def _damaged(self, cause: str) -> StatusError:
        return StatusError(
            Code.DATA_LOSS,
            f"The checkpoint {self.prefix} is truncated or damaged: {cause}. Copy it again.",
        )


def _complete_shards(prefix: Path) -> list[Path]:
    files = checkpoint_files(prefix)
    shards = [path for path in files if path.suffix != ".index"]
    count = max((int(shard.name[-5:]) for shard in shards), default=1)
    needed = [f"{prefix}.index", *(f"{prefix}.data-{i:05}-of-{count:05}" for i in range(count))]
    if missing := [name for name in needed if not Path(name).is_file()]:
        what = "index" if missing[0].endswith(".index") else "shard"
        raise StatusError(
            Code.NOT_FOUND,
            f"The checkpoint {what} {missing[0]} is missing. Copy all of the model's files.",
        )
    for path in filter(is_lfs_pointer, files):
        raise StatusError(
            Code.DATA_LOSS, f"{path} is a Git LFS pointer. Fetch the file with `git lfs pull`."
        )
    return shards


def write_checkpoint(prefix: Path, tensors: Mapping[str, Tensor], base: Checkpoint | None) -> None:
    """Write the tensors, together with all of `base`, whose own entries take precedence."""
    added = {key: tensors[key] for key in sorted(tensors) if base is None or key not in base}
    if base is None:
        _save(prefix, added)
    elif not added:
        base.copy_to(prefix)
    else:
        halves = [prefix.absolute().with_name(name) for name in ("old", "new")]
        base.copy_to(halves[0])
        _save(halves[1], added)
        with _writing():
            tf.raw_ops.MergeV2Checkpoints(
                checkpoint_prefixes=list(map(str, halves)),
                destination_prefix=str(prefix.absolute()),
                delete_old_dirs=False,
            )


def _save(prefix: Path, tensors: Mapping[str, Tensor]) -> None:
    prefix.parent.mkdir(exist_ok=True)
    with _writing():
        tf.raw_ops.SaveV2(
            prefix=str(prefix.absolute()),
            tensor_names=list(tensors),
            shape_and_slices=[""] * len(tensors),
            tensors=[tf.constant(tensor.array, tensor.dtype) for tensor in tensors.values()],
        )


@contextmanager
def _writing() -> Iterator[None]:
    try:
        with context.eager_mode(), tf.device("CPU"):
            yield
    except tf.errors.OpError as error:
        is_full = isinstance(error, tf.errors.ResourceExhaustedError)
        cause = error.message.rpartition("; ")[2].partition(" [Op:")[0]
        raise OSError(errno.ENOSPC if is_full else errno.EIO, cause) from None
