"""The `tfgraft` command. Nothing here imports TensorFlow until there is work to do."""

import io
import os
import sys

from tfgraft.cli import interrupts

_STDERR = 2


def main() -> None:
    try:
        interrupts.install()
        _fill_standard_descriptors()
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        # Only now, so that Ctrl-C is handled while Typer and Rich load.
        from tfgraft.cli.commands import app

        app()
    except (Exception, KeyboardInterrupt) as error:
        if not interrupts.is_behind(error):
            raise
        sys.exit(f"error: {interrupts.MESSAGE}")
    finally:
        interrupts.ignore()


def _fill_standard_descriptors() -> None:
    """If one is closed, the next file gets its number, and is lost when output is redirected."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        pass
    os.close(descriptor)
