"""A SavedModel's folder: which files belong to it, and that none of them leads out of it."""

from __future__ import annotations

import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path, PureWindowsPath

from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef, MetaGraphDef

from tfgraft.model.checkpoint import checkpoint_files
from tfgraft_api import Code, StatusError

GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
VARIABLES_PREFIX = Path("variables/variables")
ASSET_FOLDERS = ("assets", "assets.extra")
TFLITE_FILE = "model.tflite"
SERVING_FILES = ("batching_params.pbtxt", TFLITE_FILE)
"""Besides these, TensorFlow Serving reads only the model itself and `assets.extra`."""
ASSETS_COLLECTION = "saved_model_assets"
_ENTRIES = (
    *GRAPH_FILES,
    *ASSET_FOLDERS,
    *SERVING_FILES,
    "variables",
    "fingerprint.pb",
    "keras_metadata.pb",
    "debug",
)
_HASH = re.compile(r"[0-9a-f]{30}")


def model_files(folder: Path, entries: tuple[str, ...] = _ENTRIES) -> Iterator[Path]:
    """The model's files. Raises on anything but files and folders inside it or its store."""
    root, store = folder.resolve(), _store_of(folder)
    found = sorted(path for path in folder.iterdir() if path.name.lower() in entries)
    pending: list[tuple[Path, tuple[Path, ...]]] = [(path, (root,)) for path in found]
    while pending:
        path, ancestors = pending.pop()
        target = _resolve_inside(path, root, store)
        if target.is_file():
            yield path
        elif target.is_dir() and target not in ancestors:
            pending.extend((child, (*ancestors, target)) for child in path.iterdir())
        else:
            raise StatusError(
                Code.INVALID_ARGUMENT,
                f"{path} is a broken or circular link, or a special file. Remove or replace it.",
            )


def files_left_behind(folder: Path, copied: Collection[str]) -> list[str]:
    """What a result lacks that has the graph, the weights and the `copied` entries."""
    weights = folder / VARIABLES_PREFIX.parent
    entries = {path for path in folder.iterdir() if path.name.lower() not in copied}
    if weights.is_dir():
        entries = entries.union(weights.iterdir()) - {weights}
    graphs = [
        path for path in entries if path.parent == folder and path.name.lower() in GRAPH_FILES
    ]
    entries -= {*sorted(graphs)[:1], folder / "fingerprint.pb"}
    entries -= set(checkpoint_files(folder / VARIABLES_PREFIX))
    return sorted(
        path.relative_to(folder).as_posix()
        for path in entries
        if not (path.name.lower() in _ENTRIES and path.is_dir()) or any(path.iterdir())
    )


def _store_of(folder: Path) -> Path | None:
    """The folder that a cache keeps its files in: the one that the graph's own link leads to.

    One that contains the model, as a home folder may, holds the user's other files too.
    """
    graphs = (folder / name for name in (*GRAPH_FILES, "config.json"))
    graph = next(filter(Path.is_file, graphs), None)
    if graph is None or not graph.is_symlink():
        return None
    blob = graph.resolve()
    store = blob.parent
    # Some stores spread their files over folders that are named after a hash, or a bit of one.
    while _HASH.search(blob.name) and (len(store.name) == 2 or store.name == blob.name):
        store = store.parent
    return None if folder.resolve().is_relative_to(store) else store


def _resolve_inside(path: Path, root: Path, store: Path | None) -> Path:
    if not path.exists():
        return path
    target = path.resolve()
    is_stored = store is not None and target.is_relative_to(store) and target.is_file()
    if not (target.is_relative_to(root) or is_stored):
        raise StatusError(
            Code.PERMISSION_DENIED,
            f"{path} is a link to {target}, outside the model's folder. If you trust it, copy the "
            "model with its links followed (cp -RL), and pass the copy.",
        )
    return target


def asset_files(meta_graph: MetaGraphDef) -> list[AssetFileDef]:
    """The assets that a loader feeds, from the field or from the collection that preceded it."""
    if meta_graph.asset_file_def or ASSETS_COLLECTION not in meta_graph.collection_def:
        return list(meta_graph.asset_file_def)
    packed = meta_graph.collection_def[ASSETS_COLLECTION].any_list.value
    try:
        return [AssetFileDef.FromString(asset.value) for asset in packed]
    except DecodeError:
        raise StatusError(Code.DATA_LOSS, "The model's list of assets is damaged.") from None


def check_asset_paths(meta_graph: MetaGraphDef, source: Path) -> None:
    for asset in asset_files(meta_graph):
        path = PureWindowsPath(asset.filename)  # Splits at either kind of slash.
        if path.anchor or ".." in path.parts or "://" in asset.filename:
            raise StatusError(
                Code.PERMISSION_DENIED,
                f'{source} names the asset "{asset.filename}", which is outside its assets folder. '
                "Export the model again with the file among its assets.",
            )


def copy_files(source: Path, destination: Path, entries: tuple[str, ...] = _ENTRIES) -> None:
    for path in model_files(source, entries):
        copy = destination / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
