"""What is plainly wrong with a command's paths. This needs no TensorFlow, so it is said at once."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfgraft.model.foreign import describe_folder, describe_missing, is_keras
from tfgraft.model.options import Options, with_home


def path_faults(
    models: Sequence[Path], options: Options, replaced: Sequence[Path | None] = ()
) -> Iterator[str]:
    """`replaced` are the paths to write, without `--force`. Subtler faults are found later."""
    models = list(map(with_home, models))
    for model in models:
        if not model.exists():
            yield f"{model} {describe_missing(model)}"
        elif model.is_dir() and not (_has_a_graph(model) or is_keras(model)):
            yield f"{model} {describe_folder(model)}"
    samples = options.samples if isinstance(options.samples, list | tuple) else [options.samples]
    for each in samples:
        if isinstance(each, str | os.PathLike) and not with_home(each).exists():
            yield f"--samples: there is no file or folder {each}."
    for plugin in options.plugins:
        if isinstance(plugin, str) and is_plugin_file(plugin) and not with_home(plugin).is_file():
            yield f"there is no plugin file {with_home(plugin)}."
    reads = [path.resolve() for path in (*models, *options.files())]
    for path in (with_home(each).absolute() for each in replaced if each):
        real = path.resolve()
        is_read = any(real.is_relative_to(each) or each.is_relative_to(real) for each in reads)
        is_replaceable = path.is_file() or (
            path.is_dir() and not path.suffix and _has_a_graph(path)
        )
        if is_replaceable and not is_read and not path.is_symlink():
            yield already_exists(path)


def is_plugin_file(source: str) -> bool:
    """Whether `--plugin` names a file, and not a module or an installed plugin."""
    return is_compiled(Path(source)) or source.lower().endswith(".py") or "/" in source


def is_compiled(path: Path) -> bool:
    return any(suffix.lower() in (".so", ".dylib") for suffix in path.suffixes)


def already_exists(path: Path) -> str:
    what = "it, and delete all that it holds" if path.is_dir() else "it"
    return f"{path} already exists. Choose another path, or add --force to replace {what}."


def _has_a_graph(folder: Path) -> bool:
    names = ("saved_model.pb", "saved_model.pbtxt")
    return any(each.name.lower() in names for each in folder.iterdir())
