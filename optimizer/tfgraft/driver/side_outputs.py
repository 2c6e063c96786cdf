"""Where `--html` and `--dump-passes` write. Both paths are checked before any work is done."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tfgraft.model.model import Format, StoredModel
from tfgraft.model.options import Options, PathLike, with_home
from tfgraft.model.staging import Staging
from tfgraft.plugins.dumps import PassDumps
from tfgraft_api import Code, StatusError


def check_page(
    original: StoredModel, options: Options, out: Path | None, force: bool, reads: Sequence[Path]
) -> None:
    if options.html is not None:
        with _stage_page(original, options.html, force, reads):
            _check_apart("--html", options.html, out)


def write_page(
    page: str, original: StoredModel, path: PathLike, force: bool, reads: Sequence[Path]
) -> None:
    with _stage_page(original, path, force, reads) as staging:
        staging.path.write_text(page, encoding="utf-8", errors="backslashreplace")
        staging.publish()


@contextmanager
def stage_dumps(
    original: StoredModel, options: Options, out: Path | None
) -> Iterator[PassDumps | None]:
    """The folder appears if it is published before the block ends."""
    if options.dump_passes is None:
        yield None
        return
    folder = _resolved(options.dump_passes)
    _check_apart("--dump-passes", folder, out)
    if options.html is not None and folder.is_relative_to(_resolved(options.html)):
        message = f"--dump-passes: {folder} is in the way of --html. Choose another folder."
        raise StatusError(Code.INVALID_ARGUMENT, message)
    dumps = PassDumps(original, folder)
    with dumps.staging:
        yield dumps


def _stage_page(
    original: StoredModel, path: PathLike, force: bool, reads: Sequence[Path]
) -> Staging:
    page = with_home(path)
    if page.is_dir():
        message = f"--html: {page} is a folder. Name the file, as in {page / 'report.html'}."
        raise StatusError(Code.INVALID_ARGUMENT, message)
    any_one_file = Format.GRAPH_DEF_TEXT
    return Staging(original, any_one_file, page, force=force, reads=reads)


def _check_apart(flag: str, path: PathLike, out: Path | None) -> None:
    if out is None:
        return
    ours, theirs = _resolved(path), _resolved(out)
    if ours.is_relative_to(theirs) or theirs.is_relative_to(ours):
        message = f"{flag}: {path} overlaps the output, {out}. Choose a path beside it."
        raise StatusError(Code.INVALID_ARGUMENT, message)


def _resolved(path: PathLike) -> Path:
    return with_home(path).resolve()
