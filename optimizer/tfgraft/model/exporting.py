"""Make a SavedModel of a Keras file or of a Python object, with the stock exporters."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfgraft.model.folder import model_files
from tfgraft.model.foreign import KERAS_FOLDER_FILES, is_hdf5
from tfgraft.model.model import Export
from tfgraft.runtime.memory import limit_memory
from tfgraft.runtime.scratch import Scratch
from tfgraft.runtime.worker import Worker, WorkerLost
from tfgraft_api import Code, StatusError

_SECONDS = 600.0
_MEMORY = 8 * 2**30
_SIGNS_OF_CUSTOM_CODE = ("safe_mode", "Could not locate", "custom_object", "cannot be imported")
_IN_PYTHON = (
    "If you trust it, load it yourself, and pass the model in Python:\n"
    "  model = keras.saving.load_model(PATH, custom_objects={...}, safe_mode=False)\n"
    "  tfgraft.optimize(model).save(OUT)"
)
_TRACE_IT = "Pass function.get_concrete_function(tf.TensorSpec(SHAPE, DTYPE), ...)."


def export_keras_file(path: Path) -> Export:
    """A new process does it, so that its Keras state is not the caller's, nor its names."""
    files = list(model_files(path, KERAS_FOLDER_FILES)) if path.is_dir() else [path]
    size = sum(file.stat().st_size for file in files)
    export = Export(Scratch(), path, "Keras")
    suffix = "" if path.is_dir() else ".h5" if is_hdf5(path) else ".keras"  # Keras goes by that.
    link = export.storage.path / f"given{suffix}"
    link.symlink_to(path.absolute())
    try:
        with closing(Worker()) as worker:
            arguments = (link, export.folder, _MEMORY + 16 * size)
            worker.call(_load_and_export, *arguments, timeout=_SECONDS + size / 2**20)
    except WorkerLost as lost:
        message = f"{path} cannot be loaded: Keras {lost.cause}."
        raise StatusError(Code.ABORTED, message) from None
    except StatusError as error:
        message = f"{path} {error.message}".replace(str(link), str(path))
        raise StatusError(error.code, message) from None
    finally:
        link.unlink()
    return export


def _load_and_export(file: Path, folder: Path, memory: int) -> None:
    """In the child. An error is the rest of a sentence that starts with the file's name."""
    import keras

    limit_memory(memory)
    keras.utils.set_random_seed(0)  # Layers draw seeds, which the export then holds.
    try:
        model = keras.saving.load_model(file, compile=False, safe_mode=True)
    except Exception as error:
        raise _why_not_loaded(error) from None
    try:
        model.export(str(folder), verbose=False)
    except Exception as error:
        raise StatusError(
            Code.FAILED_PRECONDITION,
            f"cannot be exported by Keras: {_gist(error)}\nLoad it in Python, call it once on "
            "an input, and pass the model to tfgraft.optimize.",
        ) from None


def _why_not_loaded(error: Exception) -> StatusError:
    causes = list(_causes(error))
    for cause in reversed(causes):
        if any(sign in _without_config(cause) for sign in _SIGNS_OF_CUSTOM_CODE):
            message = f"needs custom code, which tfgraft does not run. {_first_sentence(cause)}"
            return StatusError(Code.FAILED_PRECONDITION, f"{message}\n{_IN_PYTHON}")
    if "No model config" in str(error):
        return StatusError(
            Code.INVALID_ARGUMENT,
            "holds weights but no model. Build the model in Python, load these weights into it, "
            "and pass the model to tfgraft.optimize.",
        )
    return StatusError(
        Code.DATA_LOSS,
        f"cannot be loaded by Keras: {_gist(causes[-1])}\nIf it is damaged, copy it again. If "
        "Keras 2 wrote it, load it with tf_keras, and pass the model to tfgraft.optimize.",
    )


def export_object(model: Any) -> Export:
    """The model is traced and read, and nothing is set on it."""
    import keras

    kind = type(model).__name__
    is_function = isinstance(model, tf.types.experimental.Callable)
    is_loaded = isinstance(model, tf.__internal__.tracking.Trackable) and hasattr(
        model, "signatures"
    )
    if not (is_function or is_loaded or isinstance(model, keras.Model | tf.Module)):
        raise StatusError(
            Code.INVALID_ARGUMENT,
            "A model is a path, a GraphDef, a Keras model, a tf.Module or a tf.function, "
            f"not a {kind}.",
        )
    export = Export(Scratch(), None, "Keras" if isinstance(model, keras.Model) else "TensorFlow")
    folder = str(export.folder)
    try:
        if isinstance(model, keras.Model):
            model.export(folder, verbose=False)
        elif is_function:
            _save_function(model, folder)
        else:
            tf.saved_model.save(model, folder, dict(model.signatures) if is_loaded else None)
    except StatusError:
        raise
    except Exception as error:  # Tracing runs the caller's code, which may raise anything.
        message = f"{export.exporter} cannot export this {kind}: {_gist(error)}"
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
    # The handle of a table knows the table only through this weak reference.
    owners = (getattr(handle, "_parent_trackable", None) for handle in trace.captured_inputs)
    root = tf.Module()
    root.serve = function
    root._captured = [*trace.variables, *(owner() for owner in owners if owner)]
    tf.saved_model.save(root, folder, signatures=trace)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _without_config(error: BaseException) -> str:
    """Keras quotes whole configurations."""
    return str(error).partition("config=")[0].partition("Full object config")[0]


def _first_sentence(error: BaseException) -> str:
    return f"Keras says: {_gist(error).partition('. ')[0].rstrip('.')}."


def _gist(error: BaseException) -> str:
    text = " ".join(_without_config(error).split()) or type(error).__name__
    return text if len(text) <= 400 else f"{text[:200]} ... {text[-200:]}"
