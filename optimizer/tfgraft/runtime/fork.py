"""A copy of this process as a child, which spares it the import of TensorFlow."""

from __future__ import annotations

import os
import signal
import traceback
from collections.abc import Callable

_STDIN, _STDOUT, _STDERR = 0, 1, 2


class Fork:
    """Runs `main` in a session of its own, with its output in `log`. It is used like a `Popen`.

    Only the calling thread is copied, so no other may be at work.
    """

    def __init__(self, main: Callable[[], None], log: int) -> None:
        self._status: int | None = None
        parent, status = os.getpid(), 1
        try:
            self.pid = os.fork()
            if self.pid == 0:
                _detach(log)
                main()
                status = 0
        except Exception:
            if os.getpid() == parent:
                raise
            traceback.print_exc()
        finally:
            if os.getpid() != parent:  # The child must never go on with its parent's work.
                os._exit(status)

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int:
        status = self._reap(0)
        assert status is not None
        return status

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)

    def _reap(self, flags: int) -> int | None:
        if self._status is None:
            try:
                pid, status = os.waitpid(self.pid, flags)
            except ChildProcessError:  # Where SIGCHLD is ignored, the system keeps no status.
                pid, status = self.pid, 0
            if pid:
                self._status = os.waitstatus_to_exitcode(status)
        return self._status


def _detach(log: int) -> None:
    os.setsid()
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
    os.dup2(log, _STDOUT)
    os.dup2(log, _STDERR)
