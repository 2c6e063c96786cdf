"""Make a SavedModel of a Keras file or of a Python object."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import tensorflow as tf

from tfgraft.model.folder import model_files
from tfgraft.model.foreign import KERAS_FOLDER_FILES, is_architecture, weights_beside
from tfgraft.model.keras_files import gist, load_keras_file
from tfgraft.model.keras_models import (
    Arrays,
    captured_by,
    export_predict,
    keras_of,
    predictions,
    save_keras_2,
)
from tfgraft.model.model import Export, KerasSignature
from tfgraft.runtime.memory import limit_memory
from tfgraft.runtime.scratch import Scratch
from tfgraft.runtime.shortages import MachineError, WorkerKilledError, check_temporary
from tfgraft.runtime.worker import Worker, WorkerLost
from tfgraft_api import Code, StatusError

T = TypeVar("T")

_SECONDS = 600.0
_MEMORY = 8 * 2**30
_TRACE_IT = "Pass function.get_concrete_function(tf.TensorSpec(SHAPE, DTYPE), ...)."


def export_keras_file(path: Path) -> Export:
    export = Export(Scratch(), path)
    return replace(export, keras=_with_keras_file(path, _export_loaded, export.folder))


def keras_predictions(export: Export, requests: Sequence[Arrays]) -> list[Arrays | str]:
    """What the Keras model behind an export predicts for each request, or why it fails."""
    assert export.keras
    if export.file:
        return _with_keras_file(export.file, predictions, export.keras, requests)
    return predictions(export.model, export.keras, requests)


def _with_keras_file(path: Path, function: Callable[..., T], *args: Any) -> T:
    """Call `function(model, *args)` in a new process, which has none of our Keras's state."""
    files = list(model_files(path, KERAS_FOLDER_FILES)) if path.is_dir() else [path]
    if is_architecture(path):
        files.append(weights_beside(path))
    size = sum(file.stat().st_size for file in files)
    try:
        with closing(Worker()) as worker:
            arguments = (path.absolute(), _MEMORY + 16 * size, function, args)
            result: T = worker.call(_load_and_call, *arguments, timeout=_SECONDS + size / 2**20)
            return result
    except WorkerLost as lost:
        if lost.is_external:
            raise WorkerKilledError("runs Keras", lost) from None
        raise StatusError(Code.ABORTED, f"{path} cannot be run: Keras {lost.cause}.") from None
    except MachineError:
        raise
    except StatusError as error:
        raise StatusError(error.code, f"{path} {error.message}") from None


def _load_and_call(file: Path, memory: int, function: Callable[..., T], args: Sequence[Any]) -> T:
    """In the child. An error is the rest of a sentence that starts with the file's name."""
    _confine(memory)
    return function(load_keras_file(file), *args)


def _confine(memory: int) -> None:
    tf.config.set_visible_devices([], "GPU")
    limit_memory(memory)


def _export_loaded(model: Any, folder: Path) -> KerasSignature:
    try:
        return export_predict(model, folder)
    except Exception as error:
        check_temporary(error)
        raise StatusError(
            Code.FAILED_PRECONDITION,
            f"cannot be exported by Keras: {gist(error)}\nLoad it in Python, call it once on "
            "an input, and pass the model to tfgraft.optimize.",
        ) from None


def export_object(model: Any) -> Export:
    """The model is traced and read, and nothing is set on it."""
    kind, keras = type(model).__name__, keras_of(model)
    is_function = isinstance(model, tf.types.experimental.Callable)
    is_loaded = isinstance(model, tf.__internal__.tracking.Trackable) and hasattr(
        model, "signatures"
    )
    if not (is_function or is_loaded or keras or isinstance(model, tf.Module)):
        raise StatusError(
            Code.INVALID_ARGUMENT,
            "A model is a path, a GraphDef, a Keras model, a tf.Module or a tf.function, "
            f"not a {kind}.",
        )
    export = Export(Scratch(), None)
    folder = str(export.folder)
    try:
        if keras and (keras.__name__ == "keras" or not is_loaded):
            save = export_predict if keras.__name__ == "keras" else save_keras_2
            return replace(export, keras=save(model, export.folder), model=model)
        if is_function:
            _save_function(model, folder)
        else:
            tf.saved_model.save(model, folder, dict(model.signatures) if is_loaded else None)
    except StatusError:
        raise
    except Exception as error:  # Tracing runs the caller's code, which may raise anything.
        check_temporary(error)
        message = f"{'Keras' if keras else 'TensorFlow'} cannot export this {kind}: {gist(error)}"
        raise StatusError(Code.INVALID_ARGUMENT, message) from error
    return export


def _save_function(function: Any, folder: str) -> None:
    """It becomes `serve`, and the default signature, of an object that holds what it captures."""
    is_concrete = isinstance(function, tf.types.experimental.ConcreteFunction)
    traces = (
        [function] if is_concrete else function._list_all_concrete_functions_for_serialization()
    )
    if len(traces) != 1:
        state = f"{len(traces)} traces" if traces else "no input_signature, and was never called"
        raise StatusError(Code.INVALID_ARGUMENT, f"This tf.function has {state}. {_TRACE_IT}")
    [trace] = traces
    root = tf.Module()
    root.serve = function
    root._captured = captured_by(trace)
    tf.saved_model.save(root, folder, signatures=trace)
