"""Recognize what people pass in place of a model, to say how to get one."""

import os
import re
import zipfile
from pathlib import Path

KERAS_FOLDER_FILES = ("config.json", "metadata.json", "model.weights.h5", "assets")

_HDF5 = b"\x89HDF\r\n"
_ZIP = b"PK\x03\x04"
_KERAS = "is truncated or damaged, or is no Keras model. Copy or save it again."
_WEIGHTS = (
    "holds weights but no TensorFlow graph. Load it with the library that wrote it, and pass a "
    "TensorFlow model or its SavedModel."
)
_TFLITE = (
    "is a TFLite model, which cannot be turned back into a TensorFlow graph. Optimize the "
    "SavedModel that it was converted from, with --portable, and convert the result."
)
_ONNX = (
    "is an ONNX model. Pass the SavedModel that it was exported from, or make one with a "
    "converter such as onnx2tf."
)
_LFS = "is a Git LFS pointer, not the file itself. Fetch it with `git lfs pull`."
_ARCHIVE = "is an archive. Unpack it, and pass the model inside."
_CHECKPOINT = "only lists checkpoints. Pass the .meta file of one, or a SavedModel's folder."
_TF2_CHECKPOINT = (
    "checkpoint with no .meta file, so it has weights but no graph. Build the model in Python, "
    "restore the checkpoint, and pass the model to tfgraft.optimize, or export a SavedModel."
)
_HUGGING_FACE = (
    "is a Hugging Face checkpoint, which has weights but no graph. Export it with "
    "model.save_pretrained(OUT, saved_model=True), and pass OUT/saved_model/1."
)
_TENSORFLOW_JS = (
    "is a TensorFlow.js model. Pass the model that it was converted from, or make an .h5 file with "
    "tensorflowjs_converter --input_format tfjs_layers_model --output_format keras."
)
_WEB_PAGE = "is a web page, not a model. Download the raw file."
_WIDE_TEXT = "is UTF-16 or UTF-32 text. Save it as UTF-8."

_BY_PREFIX = {
    b"version https://git-lfs": _LFS,
    _ZIP: _ARCHIVE,
    b"\x1f\x8b": _ARCHIVE,
    b"BZh": _ARCHIVE,
    b"\xfd7zXZ": _ARCHIVE,
    b"\x28\xb5\x2f\xfd": _ARCHIVE,  # Zstandard.
    b"7z\xbc\xaf": _ARCHIVE,
    b"Rar!": _ARCHIVE,
    b"<!doctype html": _WEB_PAGE,
    b"<html": _WEB_PAGE,
    b"\xff\xfe": _WIDE_TEXT,
    b"\xfe\xff": _WIDE_TEXT,
    b"model_checkpoint_path": _CHECKPOINT,
}
_BY_SUFFIX = {
    ".keras": _KERAS,
    ".h5": _KERAS,
    ".hdf5": _KERAS,
    ".tflite": _TFLITE,
    ".onnx": _ONNX,
    ".safetensors": _WEIGHTS,
}
_MODEL_SUFFIXES = (".pb", ".pbtxt", ".meta", ".keras", ".h5", ".tflite", ".onnx")
_MOST_SUGGESTIONS = 5
_WEIGHTS_ENDINGS = (".h5", ".weights.h5", "_weights.h5", ".hdf5")
_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')


def is_hdf5(path: Path) -> bool:
    return _head(path).startswith(_HDF5)


def is_architecture(path: Path) -> bool:
    """Whether it is what a Keras model's `to_json` gives."""
    if not (path.is_file() and _JSON_OBJECT.match(_head(path))):
        return False
    return b'"class_name"' in _head(path) and describe_foreign(path) is None


def weights_beside(architecture: Path) -> Path:
    """Only one file of the same name counts: other weights may fit too, and be wrong."""
    from tfgraft_api import Code, StatusError  # It loads TensorFlow, and `paths` must not.

    named = [architecture.with_name(architecture.stem + ending) for ending in _WEIGHTS_ENDINGS]
    found = [path for path in named if path.is_file()]
    if len(found) == 1:
        return found[0]
    way_out = (
        f"Both {found[0]} and {found[1]} could hold its weights. Move the wrong one away."
        if found
        else f"Put its weights beside it as {named[0]}, and pass it again."
    )
    message = f"{architecture} is the architecture of a Keras model. {way_out}"
    raise StatusError(Code.FAILED_PRECONDITION, message)


def is_keras(path: Path) -> bool:
    """Whether it is for Keras to load: its zip file, the same unpacked, HDF5 or an architecture."""
    if path.is_dir():
        return (path / "config.json").is_file() and (path / "metadata.json").is_file()
    if not path.is_file():
        return False
    if not _head(path).startswith(_ZIP):
        return is_hdf5(path) or is_architecture(path)
    try:
        with zipfile.ZipFile(path) as archive:
            return {"config.json", "metadata.json"}.issubset(archive.namelist())
    except zipfile.BadZipFile:
        return False


def describe_missing(path: Path) -> str:
    """The rest of a sentence about a path that is not there, but may be a checkpoint's prefix."""
    if (meta_graph := Path(f"{path}.meta")).is_file():
        return f"does not exist. For that checkpoint, pass {meta_graph}."
    if Path(f"{path}.index").is_file():
        return _describe_checkpoint(path, "is the prefix of a")
    return "does not exist."


def describe_folder(folder: Path) -> str:
    """The rest of a sentence about a folder that is no model."""
    entries = sorted(folder.iterdir())
    models = [each for each in entries if _is_saved_model(each)]
    if versions := [each for each in models if each.name.isdecimal()]:
        newest = max(versions, key=lambda each: int(each.name))
        return f"is a Serving base folder. Pass one version, such as the newest, {newest}."
    weights = {"tf_model.h5", "model.safetensors", "pytorch_model.bin"}
    if (folder / "config.json").is_file() and weights & {each.name for each in entries}:
        return _HUGGING_FACE
    models += (each for each in entries if each.suffix.lower() in _MODEL_SUFFIXES)
    indices = [each for each in entries if each.suffix == ".index"]
    if indices and not models:
        return _describe_checkpoint(indices[0].with_suffix(""), "holds a")
    names = " or ".join(map(str, models[:_MOST_SUGGESTIONS]))
    return (
        f"is not a SavedModel: it has no saved_model.pb.{f' Did you mean {names}?' * bool(names)}"
    )


def _describe_checkpoint(prefix: Path, verb: str) -> str:
    if _is_saved_model(owner := prefix.absolute().parent.parent) and prefix.name == "variables":
        return f"{verb} SavedModel's checkpoint. Pass the model's folder, {owner}."
    return f"{verb} {_TF2_CHECKPOINT}"


def _is_saved_model(folder: Path) -> bool:
    # Unlike `Path.exists`, this does not mind a folder that may not be entered.
    return os.path.exists(folder / "saved_model.pb")  # noqa: PTH110


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def is_lfs_pointer(path: Path) -> bool:
    return describe_foreign(path) == _LFS


def describe_foreign(path: Path) -> str | None:
    """The rest of a sentence that starts with the file's name, or None if it is not recognized."""
    head = _head(path)
    start = head.lstrip().lower()
    by_content = next(
        (text for key, text in _BY_PREFIX.items() if start.startswith(key.lower())), None
    )
    if head.startswith(_ZIP) and path.suffix.lower() == ".keras":
        return _KERAS
    if head[257:262] == b"ustar":
        return _ARCHIVE
    if by_content:
        return by_content
    if _JSON_OBJECT.match(head) and re.search(rb'"(modelTopology|weightsManifest)"', head):
        return _TENSORFLOW_JS
    if head[4:8] == b"TFL3":
        return _TFLITE
    if path.suffix == ".index" or path.suffix.startswith(".data-"):
        if Path(f"{path.with_suffix('')}.meta").is_file():
            return (
                f"is part of a checkpoint. Pass {path.with_suffix('')}.meta, which has the graph."
            )
        return _describe_checkpoint(path.with_suffix(""), "is part of a")
    # ONNX opens with its IR version, 3 or more, where a SavedModel has its schema version, 1.
    if len(head) > 2 and head[0] == 0x08 and 3 <= head[1] < 32 and head[2] in b"\x12\x3a":
        return _ONNX
    return _BY_SUFFIX.get(path.suffix.lower())
