"""What works on which system. Nothing here imports TensorFlow."""

import sys

NOT_ON_WINDOWS = "tfgraft does not run on Windows itself, so install it in WSL 2."


class PlatformWarning(UserWarning):
    """A part of the work was left out, because this system or this TensorFlow cannot do it."""


class LeftOutWarning(UserWarning):
    """A built-in pass was at fault, so the result was made without it."""


def is_windows() -> bool:
    return sys.platform == "win32"


def is_macos() -> bool:
    return sys.platform == "darwin"


def library_name() -> str:
    """The file in TensorFlow's package that has the C API."""
    return "libtensorflow_cc.2.dylib" if is_macos() else "libtensorflow_cc.so.2"
