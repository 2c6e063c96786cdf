"""Write a SavedModel."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from tensorflow.core.protobuf.fingerprint_pb2 import FingerprintDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.saved_model.pywrap_saved_model import fingerprinting

from tfgraft.model.checkpoint import Checkpoint, write_checkpoint
from tfgraft.model.folder import (
    ASSET_FOLDERS,
    SERVING_FILES,
    TFLITE_FILE,
    VARIABLES_PREFIX,
    copy_files,
    files_left_behind,
)
from tfgraft.model.loadable import LoadableMetaGraph
from tfgraft.model.model import Model
from tfgraft.model.warmup import Warmup
from tfgraft_api import Tensor


@dataclass(kw_only=True)
class SavedModelFolder(Model):
    source: Path
    warmup: Warmup
    checkpoint: Checkpoint | None = None
    """The original's, if a graph keeps its variables and so needs all of it."""
    tensors: dict[str, Tensor] = field(default_factory=dict)
    """What the new checkpoint holds besides that."""

    def write(self, path: Path) -> None:
        path.mkdir()
        if self.tensors or self.checkpoint:
            write_checkpoint(path / VARIABLES_PREFIX, self.tensors, self.checkpoint)
        # Keras 2's metadata describes the layers' variables, so it goes when they do.
        copied = (
            *ASSET_FOLDERS,
            *SERVING_FILES,
            *(["keras_metadata.pb"] if self.checkpoint else []),
        )
        copy_files(self.source, path, copied)
        if (path / TFLITE_FILE).exists():
            self.notes.append(f"{TFLITE_FILE}, which Serving may prefer, was copied as it is.")
        if left := files_left_behind(self.source, copied):
            self.notes.append(f"Dropped from the model's folder: {', '.join(left)}.")
        self.notes += self.warmup.update(path)
        saved_model = SavedModel(saved_model_schema_version=1)
        for meta_graph in self.meta_graphs:
            assert isinstance(meta_graph, LoadableMetaGraph)
            meta_graph.write_to(saved_model.meta_graphs.add())
            self.notes += _lost_aliases(meta_graph.metadata, saved_model.meta_graphs[-1])
        (path / "saved_model.pb").write_bytes(saved_model.SerializeToString(deterministic=True))
        del saved_model
        _write_fingerprint(path)


def _lost_aliases(before: MetaGraphDef, after: MetaGraphDef) -> list[str]:
    old, new = (set(each.meta_info_def.function_aliases.values()) for each in (before, after))
    lost = ", ".join(sorted(old - new))
    return (
        [f"Dropped the aliases of functions that were inlined or removed: {lost}."] if lost else []
    )


def _write_fingerprint(folder: Path) -> None:
    fingerprint = FingerprintDef.FromString(fingerprinting.CreateFingerprintDef(str(folder)))
    if fingerprint.uuid:  # TensorFlow draws it at random.
        fingerprint.ClearField("uuid")
        digest = hashlib.sha256(fingerprint.SerializeToString(deterministic=True)).digest()
        fingerprint.uuid = str(int.from_bytes(digest[:16]))
    (folder / "fingerprint.pb").write_bytes(fingerprint.SerializeToString(deterministic=True))
