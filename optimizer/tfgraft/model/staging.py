"""Write a model somewhere else first, so that OUT is either complete or as it was."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Self

from tfgraft.model.checkpoint import check_checkpoint_path, checkpoint_files, checkpoint_prefix
from tfgraft.model.folder import copy_files
from tfgraft.model.model import Format, StoredModel
from tfgraft.model.paths import already_exists
from tfgraft.model.replacing import absolute, check_replaceable, check_unused
from tfgraft.runtime.scratch import Scratch
from tfgraft.runtime.shortages import unwritable
from tfgraft_api import Code, StatusError

SUFFIXES = {
    Format.GRAPH_DEF: ".pb",
    Format.GRAPH_DEF_TEXT: ".pbtxt",
    Format.META_GRAPH: ".meta",
    Format.SAVED_MODEL: "",
}
_FOREIGN_SUFFIXES = (".keras", ".h5", ".tflite", ".onnx")


def output_format(stored: StoredModel, out: Path | None) -> Format:
    """The input's format, unless the suffix of `out` asks for a frozen GraphDef."""
    suffix = out.suffix.lower() if out else ""
    if out and out.name.lower() in ("saved_model.pb", "saved_model.pbtxt"):
        raise StatusError(
            Code.INVALID_ARGUMENT,
            f"{out} would be a frozen GraphDef under a SavedModel's name, which no loader accepts. "
            "For a SavedModel, name its folder; for a GraphDef, choose another file name.",
        )
    if suffix == ".pb":
        return Format.GRAPH_DEF
    if suffix == ".pbtxt":
        return Format.GRAPH_DEF_TEXT
    if suffix in _FOREIGN_SUFFIXES or (suffix == ".meta" and stored.format != Format.META_GRAPH):
        raise StatusError(
            Code.INVALID_ARGUMENT,
            f"A {stored.format} cannot be written as a {suffix} file. End the output's name in .pb "
            f"or .pbtxt for a frozen GraphDef; any other name gives a {stored.format}.",
        )
    return stored.format


class Staging:
    """A place to write a model, and the step that moves it to `out`.

    It lasts until its `with` block ends or, without one, until it is garbage. An `out` that may
    not be written is refused at once. `reads` are the files that the run reads besides `source`.
    """

    def __init__(
        self,
        source: StoredModel,
        target: Format,
        out: Path | None = None,
        *,
        force: bool = False,
        reads: Sequence[Path] = (),
    ) -> None:
        self._source, self._force, self._reads = source, force, reads
        self.format = target
        self._out = absolute(out) if out else None
        try:
            beside = None
            if self._out:
                self._check(self._out)
                beside = next(folder for folder in self._out.parents if folder.exists())
            self._folder = Scratch(beside)
        except OSError as error:
            raise unwritable(self._out, error) from None
        self._root = self._folder.path
        self.path = self._root / "new" / f"model{SUFFIXES[target]}"
        """Where to write. Its folder exists, and it does not."""
        self.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._folder.close()
        if isinstance(error, OSError):
            raise unwritable(self._out, error) from None

    def clear(self) -> None:
        """Discard what was written, for another attempt."""
        shutil.rmtree(self.path.parent, ignore_errors=True)
        self.path.parent.mkdir()

    def publish(self) -> None:
        """Move what was written to `out`. If that is interrupted, every move is undone."""
        out = self._out
        assert out, "there is nowhere to publish to"
        replaced = self._check(out)
        with ExitStack() as undo:
            for folder in reversed([folder for folder in out.parents if not folder.exists()]):
                folder.mkdir()
                undo.callback(folder.rmdir)
            if self.format.is_graph_def:
                self.path.replace(out)
            else:
                for index, old in enumerate(replaced):
                    _move(old, self._root / f"old-{index}", undo)
                for staged, destination in _pair_files(self.path, out, self.format):
                    _move(staged, destination, undo)
            undo.pop_all()

    def _check(self, out: Path) -> list[Path]:
        """Refuse an `out` that may not be written. Returns what writing it would replace."""
        paths = [out]
        if self.format in (Format.META_GRAPH, Format.SAVED_MODEL):
            check_checkpoint_path(out)
        if self.format == Format.META_GRAPH:
            paths += checkpoint_files(checkpoint_prefix(out))
        for path in paths:
            check_unused(path, self._source, self._reads)
        existing = [path for path in paths if os.path.lexists(path)]
        if out.is_dir() and self.format != Format.SAVED_MODEL:
            raise StatusError(
                Code.INVALID_ARGUMENT,
                f"{out} is a folder, and a {self.format} is a file. "
                f"Name the file, as in {out / 'model'}{SUFFIXES[self.format]}.",
            )
        for path in existing:
            check_replaceable(path)
        if existing and not self._force:
            raise StatusError(Code.ALREADY_EXISTS, already_exists(existing[0]))
        return existing


def publish_copy(
    written: StoredModel,
    out: Path,
    *,
    source: StoredModel,
    force: bool = False,
    reads: Sequence[Path] = (),
) -> None:
    """Copy a model that was written before to `out`, as `Staging` would have published it."""
    assert written.path, "only a model on disk can be copied"
    with Staging(source, written.format, out, force=force, reads=reads) as staging:
        if written.format == Format.SAVED_MODEL:
            copy_files(written.path, staging.path)
        else:
            for file, copy in _pair_files(written.path, staging.path, written.format):
                shutil.copyfile(file, copy)
        staging.publish()


def _pair_files(old: Path, new: Path, kind: Format) -> list[tuple[Path, Path]]:
    """Each path of a model with its new name. The graph comes last, to appear only when whole."""
    if kind != Format.META_GRAPH:
        return [(old, new)]
    weights = checkpoint_files(checkpoint_prefix(old))
    return [
        *((file, Path(f"{checkpoint_prefix(new)}{file.suffix}")) for file in weights),
        (old, new),
    ]


def _move(source: Path, destination: Path, undo: ExitStack) -> None:
    def move_back() -> None:
        if not os.path.lexists(source):
            with suppress(FileNotFoundError):
                destination.rename(source)

    undo.callback(move_back)  # First, since Ctrl-C may arrive right after the move.
    source.rename(destination)
