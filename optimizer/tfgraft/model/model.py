"""A model as it is stored, and as the passes see it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorflow.core.framework.graph_pb2 import GraphDef
    from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef

    from tfgraft.runtime.scratch import Scratch
    from tfgraft_api import Graph, Library


class Format(StrEnum):
    GRAPH_DEF = "GraphDef"
    GRAPH_DEF_TEXT = "text GraphDef"
    META_GRAPH = "MetaGraphDef"
    SAVED_MODEL = "SavedModel"

    @property
    def is_graph_def(self) -> bool:
        return self in (Format.GRAPH_DEF, Format.GRAPH_DEF_TEXT)


@dataclass(frozen=True)
class KerasSignature:
    """Which of a Keras model's inputs and outputs have which keys in its default signature."""

    arguments: tuple[Any, ...]
    """Specs, in the model's own lists and dictionaries."""
    input_keys: tuple[str, ...]
    output_keys: tuple[str, ...]
    """Both are in the order of `tf.nest.flatten`."""


@dataclass(frozen=True)
class Export:
    """A temporary SavedModel that stands for a Keras file or a Python object."""

    storage: Scratch
    file: Path | None
    keras: KerasSignature | None = None
    """Set if the original is a Keras model's `predict`."""
    model: Any = field(default=None, repr=False)
    """That model, if it was given in memory."""

    def __getstate__(self) -> dict[str, Any]:
        """Not every model can be pickled, and a finished run has no need of it."""
        return vars(self) | {"model": None}

    @property
    def folder(self) -> Path:
        return self.storage.path / "model"


@dataclass(frozen=True)
class StoredModel:
    """The protobufs of a model as they were read. Nothing modifies them."""

    format: Format
    path: Path | None
    """The file, or a SavedModel's folder. None for a GraphDef given in memory."""
    meta_graphs: tuple[MetaGraphDef, ...]
    """A plain GraphDef is wrapped in an otherwise empty MetaGraphDef."""
    checkpoint: Path | None
    """The prefix of its checkpoint, if it has one."""
    size: int
    """Bytes in all its files."""
    export: Export | None = None
    """Holds the files at `path`, if they were made from what the user gave."""
    has_fewer_outputs: bool = False
    """Whether `--outputs` took keys out of its signatures, which their functions still return."""
    offloaded: Mapping[int, GraphDef] = field(default_factory=dict, repr=False)
    """By meta graph, as functions, the regions that its vendor ops replaced. No file has them."""

    @property
    def given_path(self) -> Path | None:
        """The path that the user knows it by."""
        return self.export.file if self.export else self.path

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An export that is unpickled has its files in a new place."""
        vars(self).update(state)
        if self.export and self.path and self.checkpoint:
            checkpoint = self.export.folder / self.checkpoint.relative_to(self.path)
            vars(self).update(path=self.export.folder, checkpoint=checkpoint)


@dataclass
class MetaGraph:
    """One meta graph, open for editing."""

    tags: tuple[str, ...]
    graph: Graph
    """Its `interface` says what is fed, fetched and kept."""
    signatures: dict[str, SignatureDef]


@dataclass
class Model(ABC):
    """A model between reading and writing."""

    format: Format
    """The format that `write` produces."""
    meta_graphs: list[MetaGraph]
    frozen_variables: list[str] = field(default_factory=list)
    dropped_functions: list[str] = field(default_factory=list)
    compressed_weights: list[str] = field(default_factory=list)
    """Each by the name of its first constant."""
    notes: list[str] = field(default_factory=list)

    @property
    def libraries(self) -> list[Library]:
        return [meta_graph.graph.library for meta_graph in self.meta_graphs]

    @property
    def graphs(self) -> list[Graph]:
        """The main graphs and the bodies of their functions."""
        return [graph for library in self.libraries for graph in library.graphs]

    @abstractmethod
    def write(self, path: Path) -> None:
        """Write the model at `path`, in a staging folder."""
