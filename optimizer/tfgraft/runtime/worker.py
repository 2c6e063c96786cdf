"""A child process that runs functions for us, so that a crash or an endless loop costs only it."""

from __future__ import annotations

import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import chain
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar, cast

from tfgraft.runtime import onednn
from tfgraft.runtime.fork import Fork
from tfgraft.runtime.platforms import is_windows
from tfgraft.runtime.starting import import_tensorflow

T = TypeVar("T")

_START_SECONDS = 600.0
_LOG_TAIL_BYTES = 2000
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGXCPU", "SIGXFSZ")
"""The signals that no crash raises. The first is what the system sends when memory runs out."""
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000
"""Loading a model makes many that live until it is unloaded, which collects them."""
_BOOTSTRAP = (
    f"import sys; sys.path[:] = sys.argv[3:]; import {__name__} as worker; "
    "worker.serve(*map(int, sys.argv[1:3]))"
)


class WorkerLost(Exception):
    """The child crashed or was stopped, and its state is gone. The next call starts another."""

    def __init__(self, cause: str, log: str, timed_out: bool, had_started: bool) -> None:
        super().__init__(cause)
        self.cause = cause
        """Reads on from a subject: "was killed by SIGSEGV"."""
        self.log = log
        """The end of what it printed."""
        self.timed_out = timed_out
        self.is_external = not had_started or cause.endswith(_FROM_OUTSIDE)
        """Whether the machine is at fault, and not the function that it was asked to run."""


class Worker:
    """One child with TensorFlow imported. What a call leaves in it is there for the next."""

    def __init__(self, environment: onednn.Environment = ()) -> None:
        """`environment` has the variables in which it differs from this process."""
        self._environment = dict(environment)
        self._child: _Child | None = None

    def start(self, *, fork: bool = False) -> _Child:
        """Start the child, unless it runs. This does not wait for it."""
        if self._child is None:
            self._child = _Child(fork, self._environment)
        return self._child

    def call(self, function: Callable[..., T], *args: Any, timeout: float) -> T:
        """Run a module-level function in the child. Its start does not count as time spent."""
        try:
            child = self.start()
        except OSError as failure:
            raise WorkerLost(f"could not start ({failure})", "", False, False) from None
        try:
            value, error = child.exchange((function, args), timeout)
        except BaseException:
            self.close()
            raise
        if error is not None:
            raise error
        return cast(T, value)

    def close(self) -> None:
        if self._child is not None:
            self._child.stop()
            self._child = None

    @property
    def is_running(self) -> bool:
        return self._child is not None and self._child.process.poll() is None


class _Channel:
    """Unlike a `multiprocessing` pipe, it streams arrays, and makes no copy of them on the way."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._socket.setblocking(True)
        self._stream = end.makefile("rwb")

    def send(self, message: object) -> None:
        pickle.dump(message, self._stream, protocol=5)
        self._stream.flush()

    def set_timeout(self, seconds: float) -> None:
        """How long the other side may stall, also within a message, before a `TimeoutError`."""
        self._socket.settimeout(seconds)

    def receive(self) -> Any:
        try:
            return pickle.load(self._stream)
        except pickle.UnpicklingError as error:  # The other side ended within a message.
            raise EOFError from error

    def close(self) -> None:
        with self._socket, suppress(OSError):
            self._stream.close()


class _Child:
    def __init__(self, fork: bool, environment: Mapping[str, str]) -> None:
        ours, theirs = socket.socketpair()
        our_lifeline, their_lifeline = socket.socketpair()
        self._channel = _Channel(ours)
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._ready = False
        descriptors = (theirs.fileno(), their_lifeline.fileno())

        def serve_in_fork() -> None:
            self._channel.close()
            our_lifeline.close()
            serve(*descriptors)

        with theirs, their_lifeline:
            self.process = (
                Fork(serve_in_fork, self._log.fileno())
                if fork
                else _spawn(descriptors, self._log, environment)
            )
        self.stop = weakref.finalize(
            self, _stop, os.getpid(), self.process, self._channel, our_lifeline, self._log
        )

    def exchange(self, request: object, timeout: float) -> Any:
        try:
            if not self._ready:
                self._channel.set_timeout(_START_SECONDS)
                self._ready = self._channel.receive()
            self._log.truncate(0)
            self._channel.set_timeout(timeout)
            self._channel.send(request)
            return self._channel.receive()
        except TimeoutError:
            cause = f"did not finish in {timeout:.3g} s" if self._ready else "did not start"
            raise WorkerLost(cause, self._log_tail(), True, self._ready) from None
        except (EOFError, ConnectionError):
            cause = _describe_exit(self.process.wait())
            raise WorkerLost(cause, self._log_tail(), False, self._ready) from None

    def _log_tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace").strip()


def _spawn(
    descriptors: tuple[int, int], log: IO[bytes], environment: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    search_path = [str(Path(entry).absolute()) for entry in sys.path]
    return subprocess.Popen(
        [sys.executable, "-c", _BOOTSTRAP, *map(str, descriptors), *search_path],
        env={**os.environ, **environment},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=descriptors,
        start_new_session=True,  # Ctrl-C is for the parent, which then stops the child.
    )


def _stop(
    parent: int,
    process: subprocess.Popen[bytes] | Fork,
    *files: _Channel | socket.socket | IO[bytes],
) -> None:
    if os.getpid() == parent:
        process.kill()
        process.wait()
    for file in files:
        file.close()


def _describe_exit(status: int) -> str:
    if -status in set(signal.Signals):
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"


_Pool: TypeAlias = defaultdict[onednn.Environment, list[Worker]]
_idle: _Pool = defaultdict(list)
_set_apart: ContextVar[_Pool] = ContextVar("workers", default=_idle)
if not is_windows():
    os.register_at_fork(after_in_child=_idle.clear)


@contextmanager
def borrowed_worker(environment: onednn.Environment = ()) -> Iterator[Worker]:
    """A worker to oneself for a while. It is kept afterwards: importing TensorFlow is slow."""
    pool = _set_apart.get()
    try:
        worker = (pool[environment] or _idle[environment]).pop()
    except IndexError:
        worker = Worker(environment)
    if not worker.is_running:
        worker.close()
    try:
        yield worker
    finally:
        pool[environment].append(worker)


@contextmanager
def using_up_workers() -> Iterator[None]:
    """The workers that the block borrows serve nobody else, and end with it."""
    pool: _Pool = defaultdict(list)
    token = _set_apart.set(pool)
    try:
        yield
    finally:
        _set_apart.reset(token)
        for worker in chain(*pool.values()):
            worker.close()


def warm_up(*, fork: bool = False) -> None:
    """Let a worker start while this process does something else.

    With `fork` it is a copy of this process, in which TensorFlow must not have run yet.
    """
    with borrowed_worker() as worker, suppress(OSError):  # Its first call says what is wrong.
        worker.start(fork=fork)


def warm_up_other_setting() -> None:
    """The same for the worker with the other oneDNN setting, which cannot be a copy."""
    other = onednn.OFF if onednn.is_likely_on() else onednn.ON_AND_CACHING
    with borrowed_worker(other) as worker, suppress(OSError):
        worker.start()


def serve(requests: int, lifeline: int) -> None:
    """The child's main function. Its parent holds the other ends of these two sockets."""
    import resource  # Windows lacks it, and `--help` imports this module.

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_exit_with_parent, args=[lifeline], daemon=True).start()
    # Otherwise the first session sizes one pool of threads for all that follow.
    os.environ["TF_OVERRIDE_GLOBAL_THREADPOOL"] = "1"
    os.environ["KERAS_BACKEND"] = "tensorflow"  # Whichever the user trains with.
    import_tensorflow()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    channel = _Channel(socket.socket(fileno=requests))
    channel.send(True)
    with suppress(EOFError):
        while True:
            channel.send(_answer(*channel.receive()))


def _answer(function: Callable[..., object], args: tuple[Any, ...]) -> tuple[object, object]:
    from tfgraft.runtime.shortages import shortage_behind  # These import TensorFlow.
    from tfgraft_api import StatusError

    try:
        return function(*args), None
    except Exception as error:  # Not every exception survives pickling.
        if shortage := shortage_behind(error):
            return None, shortage
        if isinstance(error, StatusError):
            return None, StatusError(error.code, error.message)
        return None, RuntimeError(traceback.format_exc())


def _exit_with_parent(lifeline: int) -> None:
    os.set_blocking(lifeline, True)
    os.read(lifeline, 1)
    os._exit(1)
