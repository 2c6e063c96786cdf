"""Load a Keras file with the Keras that wrote it. Only a worker does this.

Keras reads a copy, which has the configuration that we checked. An error is the rest of a sentence
that starts with the file's name.
"""

from __future__ import annotations

import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import tensorflow as tf

from tfgraft.model.folder import copy_files
from tfgraft.model.foreign import KERAS_FOLDER_FILES, is_architecture, is_hdf5, weights_beside
from tfgraft.model.keras_configs import Config, NotStock, prepare_config, update_early_config
from tfgraft.runtime.scratch import Scratch
from tfgraft.runtime.shortages import check_temporary
from tfgraft_api import Code, StatusError

_CONFIG, _METADATA, _WEIGHTS, _ASSETS = KERAS_FOLDER_FILES
_MOST_EXPANSION = 100
_FREE_EXPANSION_BYTES = 2**28
_SIGNS_OF_CUSTOM_CODE = ("safe_mode", "Could not locate", "custom_object", "cannot be imported")
_IN_PYTHON = (
    "If you trust it, load it yourself, and pass the model in Python:\n"
    "  model = {}.saving.load_model(PATH, custom_objects={{...}}, safe_mode=False)\n"
    "  tfgraft.optimize(model).save(OUT)"
)


def load_keras_file(path: Path) -> Any:
    """`path` is a zip file, the same unpacked, HDF5, or an architecture beside its weights."""
    with _explaining("keras"), closing(Scratch()) as scratch:
        if path.is_dir():
            return _load_archive(path, scratch.path)
        if is_hdf5(path):
            return _load_hdf5(path, scratch.path)
        load = _load_architecture if is_architecture(path) else _load_archive
        return load(path, scratch.path)


@contextmanager
def _explaining(package: str) -> Iterator[None]:
    try:
        yield
    except StatusError:
        raise
    except Exception as error:  # Keras raises nearly every kind on a bad file.
        check_temporary(error)
        raise _why_not_loaded(error, package) from None


def _load_archive(path: Path, scratch: Path) -> Any:
    folder = scratch / "model"
    if path.is_dir():
        copy_files(path, folder, KERAS_FOLDER_FILES)
    else:
        _unpack(path, folder)
    config = json.loads((folder / _CONFIG).read_bytes())
    writer = _Writer(config, json.loads((folder / _METADATA).read_bytes()).get("keras_version"))
    (folder / _CONFIG).write_text(json.dumps(config))
    with h5py.File(folder / _WEIGHTS, "r+") as weights:
        _check_links(weights)
        if writer.is_keras_2:
            _update_paths(weights)
    if not writer.is_keras_2:
        return writer.load(folder)
    with zipfile.ZipFile(copy := scratch / "model.keras", "w") as archive:
        for file in filter(Path.is_file, folder.rglob("*")):
            archive.write(file, file.relative_to(folder))
    return writer.load(copy)


def _unpack(path: Path, folder: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        wanted = [each for each in entries if each.filename.split("/")[0] in KERAS_FOLDER_FILES]
        size = sum(each.file_size for each in wanted)
        if size > _FREE_EXPANSION_BYTES + _MOST_EXPANSION * path.stat().st_size:
            message = f"unpacks to {size:,} bytes. If that is right, unpack it and pass the folder."
            raise StatusError(Code.RESOURCE_EXHAUSTED, message)
        archive.extractall(folder, wanted)


def _update_paths(weights: h5py.Group) -> None:
    """Keras 2.12 and 2.13 call a model's layers otherwise, and Windows writes backslashes."""
    groups: list[str] = []
    weights.visit(lambda name: groups.append(name) if re.search(r"(^|/)vars$", name) else None)
    for old in groups:
        new = old.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers")
        if new not in weights:
            weights[new] = weights[old]


def _load_hdf5(path: Path, scratch: Path) -> Any:
    copy = shutil.copyfile(path, scratch / "model.h5")
    with h5py.File(copy, "r+") as file:
        _check_links(file)
        if "model_config" not in file.attrs:
            raise StatusError(
                Code.INVALID_ARGUMENT,
                "holds weights but no model. If you have its architecture, name the two files "
                "NAME.json and NAME.h5, and pass the first. Otherwise build the model in Python, "
                "load these weights into it, and pass the model to tfgraft.optimize.",
            )
        config = json.loads(file.attrs["model_config"])
        writer = _Writer(config, file.attrs.get("keras_version"))
        _check_hdf5_suffices(config, file, writer)
        file.attrs["model_config"] = json.dumps(config)
    return writer.load(copy)


def _load_architecture(path: Path, scratch: Path) -> Any:
    config, weights = json.loads(path.read_bytes()), weights_beside(path)
    writer = _Writer(config, config.get("keras_version"))
    with h5py.File(weights, "r") as file:
        _check_links(file)
        _check_hdf5_suffices(config, file, writer)
        is_by_layer = "model_weights" in file or any("layer_names" in key for key in file.attrs)
    link = scratch / ("model.h5" if is_by_layer else _WEIGHTS)  # Keras goes by the name.
    link.symlink_to(weights.absolute())
    model = writer.keras.models.model_from_json(json.dumps(config))
    model.load_weights(str(link))
    return writer.finish(model)


class _Writer:
    """The Keras that wrote a file, as nearly as the installed ones can be it."""

    def __init__(self, config: Config, version: object) -> None:
        """This checks the configuration, and edits it."""
        release = tuple(map(int, re.findall(r"\d+", _text(version))[:2]))
        self.is_keras_2 = (1,) <= release < (3,) if release else "batch_input_shape" in str(config)
        self._is_early = not self.is_keras_2 and release < (3, 16)
        self.keras = import_module("tf_keras" if self.is_keras_2 else "keras")
        tf.compat.v2.keras = self.keras  # SpectralNormalization reaches its package by this name.
        self.keras.utils.set_random_seed(0)  # Layers draw seeds, which the export then holds.
        try:
            prepare_config(config, self.keras)
        except NotStock as error:
            raise _needs_custom_code(f"It names {error}.", self.keras.__name__) from None
        if self._is_early:
            update_early_config(config, release)

    def load(self, path: Path) -> Any:
        known, layers = {}, self.keras.layers
        if self.is_keras_2:  # It writes these stock layers, but does not look for them.
            more = (layers.SpectralNormalization, *vars(layers.experimental).values())
            known = {each.__name__: each for each in more if isinstance(each, type)}
        with _explaining(self.keras.__name__):
            model = self.keras.saving.load_model(str(path), known, compile=False, safe_mode=True)
        return self.finish(model)

    def finish(self, model: Any) -> Any:
        """Before Keras 3.16, these layers handed their mask on to the next one."""
        layers = self.keras.layers
        for layer in model._flatten_layers() if self._is_early else ():
            if isinstance(layer, layers.RNN | layers.Bidirectional | layers.TimeDistributed):
                layer.supports_masking = True
        return model


def _check_links(file: h5py.File) -> None:
    """HDF5 can take a value from any other file, and the result would then hold it."""
    pending, seen = [file], {file.id}
    while pending:
        group = pending.pop()
        for name in group:
            is_inside = isinstance(group.get(name, getlink=True), h5py.HardLink)
            child = group[name] if is_inside else None
            if isinstance(child, h5py.Dataset):
                is_inside = not (child.external or child.is_virtual)
            if not is_inside:
                raise StatusError(
                    Code.PERMISSION_DENIED,
                    f'has a link for "{name}" in place of its value. If you trust it, load it '
                    "yourself, and save it again.",
                )
            if isinstance(child, h5py.Group) and child.id not in seen:
                seen.add(child.id)
                pending.append(child)


def _check_hdf5_suffices(config: Config, file: h5py.File, writer: _Writer) -> None:
    text = json.dumps(config)
    if not writer.is_keras_2 and '"vocabulary": null' in text:
        raise StatusError(
            Code.DATA_LOSS,
            "lacks the vocabulary that a layer learned, which Keras 3 does not write to HDF5. "
            "Save the model as a .keras file.",
        )
    convolves = re.search(r'"class_name": "\w*Conv', text)
    if convolves and _text(file.attrs.get("backend")) == "theano":
        raise StatusError(
            Code.FAILED_PRECONDITION,
            "was trained with Theano, which flips the kernels of convolutions. Load it with "
            "Keras 2.2 on TensorFlow 1, which converts them, and save it again.",
        )


def _text(attribute: object) -> str:
    return attribute.decode() if isinstance(attribute, bytes) else str(attribute or "")


def _needs_custom_code(evidence: str, package: str) -> StatusError:
    message = f"needs custom code, which tfgraft does not run. {evidence}"
    return StatusError(Code.FAILED_PRECONDITION, f"{message}\n{_IN_PYTHON.format(package)}")


def _why_not_loaded(error: Exception, package: str) -> StatusError:
    causes = list(_causes(error))
    for cause in reversed(causes):
        if any(sign in _without_config(cause) for sign in _SIGNS_OF_CUSTOM_CODE):
            sentence = gist(cause).partition(". ")[0].rstrip(".")
            return _needs_custom_code(f"Keras says: {sentence}.", package)
    return StatusError(
        Code.DATA_LOSS,
        f"cannot be loaded by Keras: {gist(causes[-1])}\nIf it is damaged, copy it again. "
        "Otherwise export a SavedModel with the release of Keras that wrote it, and pass that.",
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _without_config(error: BaseException) -> str:
    """Keras quotes whole configurations."""
    return str(error).partition("config=")[0].partition("Full object config")[0]


def gist(error: BaseException) -> str:
    """What Keras said, on one line."""
    text = " ".join(_without_config(error).split()) or type(error).__name__
    return text if len(text) <= 400 else f"{text[:200]} ... {text[-200:]}"
