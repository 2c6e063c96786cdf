"""`--dump-passes`: the graph as the passes get it, and after each pass that changes it."""

from __future__ import annotations

import re
from pathlib import Path

from tfgraft.model.limits import check_size
from tfgraft.model.model import Format, Model, StoredModel
from tfgraft.model.staging import Staging
from tfgraft.runtime.shortages import writing_to
from tfgraft_api import Code, Graph, StatusError


class PassDumps:
    """Staged like the model, so that the folder holds one whole attempt or does not appear."""

    def __init__(self, original: StoredModel, folder: Path) -> None:
        self._folder = folder
        self._check_is_free()
        self.staging = Staging(original, Format.SAVED_MODEL, folder, force=True)  # Any folder.
        self._count = 0

    def start_over(self, model: Model) -> None:
        self.staging.clear()
        self.staging.path.mkdir()
        self._count = 0
        for meta_graph in model.meta_graphs:
            self.add("-".join(["start", *meta_graph.tags]), meta_graph.graph)

    def add(self, label: str, graph: Graph) -> None:
        check_size(graph)
        name = re.sub(r"[^\w-]+", "_", label)[:80]
        data = graph.to_graph_def().SerializeToString(deterministic=True)
        with writing_to(self._folder):
            (self.staging.path / f"{self._count:03}-{name}.pb").write_bytes(data)
        self._count += 1

    def publish(self) -> None:
        self._check_is_free()
        self.staging.publish()

    def _check_is_free(self) -> None:
        folder = self._folder
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise StatusError(
                Code.ALREADY_EXISTS,
                f"--dump-passes: {folder} is not an empty folder, and nothing in it is replaced, "
                "even with --force. Choose a new folder.",
            )
