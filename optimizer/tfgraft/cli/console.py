"""What every command shares: a quiet start, progress, output, and errors without a traceback."""

from __future__ import annotations

import gc
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import typer
from rich.console import Console, RenderableType

from tfgraft.cli import interrupts
from tfgraft.cli.meter import meter
from tfgraft.model.options import Options
from tfgraft.model.paths import path_faults
from tfgraft.report.text import plain
from tfgraft.runtime.platforms import NOT_ON_WINDOWS, LeftOutWarning, PlatformWarning, is_windows
from tfgraft.runtime.starting import import_tensorflow, may_fork_after_import
from tfgraft.runtime.worker import warm_up, warm_up_other_setting

_STDOUT, _STDERR = 1, 2
_PIPE_WIDTH = 10_000


def show(renderable: RenderableType) -> None:
    """A pipe has no width, so nothing is cut or wrapped there, unless `COLUMNS` gives one."""
    console = Console(highlight=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = _PIPE_WIDTH
    console.print(renderable)


def show_findings(found: Any, render: Callable[[Any], RenderableType], as_json: bool) -> None:
    if as_json:
        show_json(found.as_dict())
    else:
        show(render(found))


def show_json(data: object) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))


def check_at_once(
    models: Sequence[Path], options: Options, replaced: Sequence[Path | None] = ()
) -> None:
    """Refuse a wrong path or flag before TensorFlow is imported."""
    with suppress(OSError, ValueError):  # Reading or writing such a path says more.
        for fault in (
            () if is_windows() else chain(options.faults(), path_faults(models, options, replaced))
        ):
            _fail(Console(stderr=True, highlight=False), fault)


@contextmanager
def working(*, runs_models: bool = False, verifies: bool = False) -> Iterator[None]:
    """Wraps a command's work, and shows which step it is at.

    Import whatever needs TensorFlow inside the block, and show the result after it.
    """
    errors = Console(stderr=True, highlight=False)
    spinner = "line" if errors.options.ascii_only else "dots"
    if is_windows():
        _fail(errors, NOT_ON_WINDOWS)
    try:
        if verifies:
            warm_up_other_setting()
        if is_first_import := "tensorflow" not in sys.modules:
            with errors.status("Loading TensorFlow", spinner=spinner):
                _import_tensorflow_quietly()
        interrupts.check()
        if runs_models or verifies:
            warm_up(fork=is_first_import and may_fork_after_import())
        with (
            _reporting_errors(errors),
            _reporting_warnings(errors),
            # What a plugin, or a tool that it starts, prints must not end up inside `--json`.
            _redirected(_STDOUT, _STDERR),
            redirect_stdout(sys.stderr),
            meter(errors, spinner),
        ):
            yield
    except KeyboardInterrupt:
        errors.show_cursor()  # It may have hit a spinner that was only starting.
        _fail(errors, interrupts.MESSAGE)


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """A graph is a great many long-lived objects, which the collector would scan over and over."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def _reporting_errors(errors: Console) -> Iterator[None]:
    from tfgraft_api import StatusError

    try:
        yield
    except MemoryError:
        _fail(errors, "there is not enough memory.")
    except (StatusError, OSError) as error:
        interrupts.check()
        _fail(errors, ": ".join([*getattr(error, "__notes__", ()), str(error)]))


@contextmanager
def _reporting_warnings(errors: Console) -> Iterator[None]:
    """Ours are shown once, as one sentence, without the line of code that Python adds."""
    usual, shown = warnings.showwarning, set()

    def show_warning(message: Warning | str, category: type[Warning], *where: Any) -> None:
        if category is LeftOutWarning:
            return  # The summary says it.
        if category is not PlatformWarning:
            usual(message, category, *where)
        elif str(message) not in shown:
            shown.add(str(message))
            errors.print(plain("warning: ", "bold yellow") + plain(str(message)), soft_wrap=True)

    warnings.showwarning = show_warning  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.showwarning = usual


def _fail(errors: Console, message: str) -> NoReturn:
    errors.print(plain("error: ", "bold red") + plain(message), soft_wrap=True)
    raise typer.Exit(1) from None


@contextmanager
def _redirected(descriptor: int, target: int) -> Iterator[None]:
    saved = os.dup(descriptor)
    try:
        os.dup2(target, descriptor)
        yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)


def _import_tensorflow_quietly() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Some start-up lines ignore that setting, and are written straight to the descriptor.
    with Path(os.devnull).open("w") as nowhere, _redirected(_STDERR, nowhere.fileno()):
        import_tensorflow().get_logger().setLevel("ERROR")
