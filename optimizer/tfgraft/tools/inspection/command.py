"""An `optimize` command that runs as it is printed."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from tfgraft.model.checkpoint import checkpoint_files, checkpoint_prefix
from tfgraft.model.model import StoredModel
from tfgraft.model.options import PathLike
from tfgraft.model.staging import SUFFIXES
from tfgraft_api import Graph, Value, ancestors

_MOST_NAMES = 8


def optimize_command(
    model: StoredModel,
    graph: Graph,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    op_library: Sequence[PathLike],
) -> str | None:
    if model.given_path is None:
        return None
    words = ["tfgraft", "optimize", _argument(model.given_path), _argument(_free_path(model))]
    if model.format.is_graph_def and _is_all_that_matters(graph, outputs):
        for flag, values in (("--inputs", inputs), ("--outputs", outputs)):
            names = [value.name for value in values]
            if 0 < len(names) <= _MOST_NAMES and all(map(_fits_a_list, names)):
                words += [flag, ",".join(names)]
    words += (word for each in op_library for word in ("--op-library", os.fspath(each)))
    return shlex.join(words)


def _is_all_that_matters(graph: Graph, outputs: Sequence[Value]) -> bool:
    """Whether naming those outputs would lose no initializer, saver, training step or check."""
    needed = ancestors(value.node for value in outputs)
    return not any(node.has_side_effects for node in graph.nodes if node not in needed)


def _fits_a_list(name: str) -> bool:
    return name.isprintable() and "," not in name and name == name.strip()


def _free_path(model: StoredModel) -> Path:
    """In the current folder, unless that is a part of the model."""
    assert model.given_path
    source = model.given_path.resolve()
    folder = source.parent if Path.cwd().is_relative_to(source) else Path()
    stem = source.name if source.is_dir() else source.stem
    if stem.isdecimal() and source.parent.name:  # One version of a model, as Serving keeps them.
        stem = f"{source.parent.name}_{stem}"
    numbers = (f"_{number}" if number > 1 else "" for number in count(1))
    paths = (folder / f"{stem}_optimized{number}{SUFFIXES[model.format]}" for number in numbers)
    return next(
        path
        for path in paths
        if not os.path.lexists(path) and not checkpoint_files(checkpoint_prefix(path))
    )


def _argument(path: Path) -> str:
    """Spelled so that it is taken neither for a flag nor for a home folder."""
    return str(path.absolute() if str(path).startswith(("-", "~")) else path)
