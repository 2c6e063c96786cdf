"""Failures of the machine, for which no pass, plugin or model is to blame."""

from __future__ import annotations

import errno
import mmap
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from tfgraft.runtime.worker import WorkerLost
from tfgraft_api import Code, StatusError

_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
NO_MEMORY = "there is not enough memory."


class MachineError(StatusError):
    """Memory or disk space ran out, or a child process was taken away."""


class WorkerKilledError(MachineError):
    """Something outside ended the process, or kept it from starting."""

    def __init__(self, job: str, lost: WorkerLost) -> None:
        last_words = "" if "killed" in lost.cause else lost.log.rpartition("\n")[2][:300]
        message = (
            f"the process that {job} {lost.cause}{': ' if last_words else ''}{last_words}.\n"
            "  The usual cause is a lack of memory. Free some, and try again."
        )
        super().__init__(Code.UNAVAILABLE, message)


def can_allocate(size: int) -> bool:
    """Whether the system, and the limits that the user set, would grant that many bytes."""
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE).close()
    except OSError:
        return False
    return True


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, then the one that it was raised from, and so on."""
    while error is not None:
        yield error
        error = error.__cause__


def shortage_behind(error: BaseException) -> MachineError | None:
    """What to raise instead, if the machine is at fault, however the error was wrapped."""
    for cause in causes(error):
        if isinstance(cause, MachineError):
            return MachineError(cause.code, cause.message)
        number = cause.errno if isinstance(cause, OSError) else None
        if (
            isinstance(cause, MemoryError | tf.errors.ResourceExhaustedError)
            or number == errno.ENOMEM
        ):
            return MachineError(Code.RESOURCE_EXHAUSTED, NO_MEMORY)
        if number in _FULL_DISK:
            return MachineError(Code.RESOURCE_EXHAUSTED, f"a disk is full: {cause}.")
    return None


def unwritable(place: object, error: OSError) -> MachineError:
    """`place` is None for the temporary folder."""
    if error.errno == errno.ENOMEM:  # No process could be started, say.
        return MachineError(Code.RESOURCE_EXHAUSTED, NO_MEMORY)
    is_full = error.errno in _FULL_DISK
    way_out = " Free some disk space." if is_full else ""
    if place is None:
        place = f"The temporary folder {tempfile.tempdir or ''}".strip()
        way_out += " To use another folder, set TMPDIR."
    return MachineError(
        Code.RESOURCE_EXHAUSTED if is_full else Code.UNAVAILABLE,
        f"{place} cannot be written: {error.strerror or error}. Nothing was changed.{way_out}",
    )


def check_temporary(error: BaseException) -> None:
    """Raise the shortage behind an error, if any, from work that writes only temporary files."""
    full = os.strerror(errno.ENOSPC)
    if any(full in str(cause) for cause in causes(error)):  # TensorFlow gives only the words.
        raise unwritable(None, OSError(errno.ENOSPC, full)) from None
    if shortage := shortage_behind(error):
        raise shortage from None


@contextmanager
def writing_to(place: object = None) -> Iterator[None]:
    """Says where a write failed, which the system does not. By default, the temporary folder."""
    try:
        yield
    except OSError as error:
        raise unwritable(place, error) from None
