"""Importing TensorFlow in a process of our own, which is most of a short command's time."""

import gc
import sys
from importlib import import_module
from types import ModuleType

_EAGER_KERAS = "keras.src.optimizers"
"""TensorFlow imports this if it can, and so all of Keras, which no SavedModel's loader needs."""


def import_tensorflow() -> ModuleType:
    gc.disable()  # The import makes a million objects and no garbage.
    sys.modules[_EAGER_KERAS] = None  # type: ignore[assignment]
    try:
        return import_module("tensorflow")
    finally:
        del sys.modules[_EAGER_KERAS]
        gc.freeze()
        gc.enable()


def may_fork_after_import() -> bool:
    """An installed device plugin starts the runtime early, and macOS's libraries forbid a fork."""
    context = import_module("tensorflow.python.eager.context")
    return sys.platform == "linux" and context.context_safe() is None
