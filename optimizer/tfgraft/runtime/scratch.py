"""Temporary folders that go away even if their process is killed, and never while it lives.

A folder's users hold a lock on a file in it. The system drops that lock when the last of them
ends, however it ends, so a folder whose lock is free is abandoned.
"""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
import weakref
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Literal, get_args
from urllib.parse import quote

from tfgraft.runtime.platforms import NOT_ON_WINDOWS, is_windows
from tfgraft.runtime.shortages import writing_to

if is_windows():
    raise ImportError(NOT_ON_WINDOWS)

import fcntl

Prefix = Literal[".tfgraft-", "tfgraft-verify-"]
_FILES = "files"
# Some network drives keep each machine's locks apart, so only our own machine's are trusted.
_LOCK = f"lock-{quote(os.uname().nodename, safe='')}"


class Scratch:
    """A folder that lasts until `close`, or until it is garbage here and in every forked child."""

    def __init__(self, parent: Path | None = None, prefix: Prefix = ".tfgraft-") -> None:
        """`parent` defaults to the temporary folder. What killed runs left in either is cleared."""
        with suppress(FileNotFoundError):  # There may be no temporary folder.
            _clear_abandoned(Path(tempfile.gettempdir()))
        if parent is not None:
            _clear_abandoned(parent)
        with writing_to() if parent is None else nullcontext():
            self._create(parent, prefix)

    def _create(self, parent: Path | None, prefix: Prefix) -> None:
        self._root = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
        self._creator = os.getpid()
        self.path = self._root / _FILES
        try:
            lock = _lock(self._root)
            self._release = weakref.finalize(self, _release, self._root, lock, self._creator)
            self.path.mkdir()
        except BaseException:
            _remove(self._root)
            raise

    def close(self) -> None:
        try:
            if os.getpid() == self._creator:
                _remove(self._root)
        finally:
            self._release()  # This also completes a removal that Ctrl-C cut short.

    def __getstate__(self) -> dict[str, dict[Path, bytes]]:
        """A pickle holds the files, since the folder may soon be gone."""
        files = filter(Path.is_file, self.path.rglob("*"))
        return {"files": {file.relative_to(self.path): file.read_bytes() for file in files}}

    def __setstate__(self, state: dict[str, dict[Path, bytes]]) -> None:
        Scratch.__init__(self)
        for name, data in state["files"].items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(data)


def _lock(root: Path) -> int | None:
    """The file gets its name once it is locked, so that no other run finds it free."""
    descriptor, name = tempfile.mkstemp(dir=root)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError:  # Without locks, only the folder's creator removes it.
        os.close(descriptor)
        return None
    Path(name).rename(root / _LOCK)
    return descriptor


def _release(root: Path, lock: int | None, creator: int) -> None:
    if lock is not None:
        os.close(lock)
        _clear_abandoned(root.parent)  # With ours, those of a pool's workers that were ended.
        with suppress(OSError):  # NFS keeps a deleted file, and so its folder, until it is closed.
            root.rmdir()
    elif os.getpid() == creator:
        _remove(root)


def _clear_abandoned(parent: Path) -> None:
    with suppress(OSError), os.scandir(parent) as entries:
        for entry in entries:
            if entry.name.startswith(get_args(Prefix)) and not entry.is_symlink():
                _remove_if_abandoned(Path(entry.path))


def _remove_if_abandoned(root: Path) -> None:
    with suppress(OSError):
        with (root / _LOCK).open("r+b", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _remove(root)


def _remove(root: Path) -> None:
    """The lock goes last, so that a removal that is cut short can be taken up again."""
    shutil.rmtree(root / _FILES, ignore_errors=True)
    for folder, children, _ in os.walk(root):  # A model that was replaced may be read-only.
        for child in (Path(folder, name) for name in children):
            if not child.is_symlink():
                with suppress(OSError):
                    child.chmod(stat.S_IRWXU)
    shutil.rmtree(root, ignore_errors=True)
