"""Finding a plugin's `init_graph`: in a file, a compiled library, an entry point or a module."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType

from tfgraft.model.options import PluginSource, with_home
from tfgraft.model.paths import is_compiled, is_plugin_file
from tfgraft.plugins import native
from tfgraft_api import Code, StatusError, suggestion

ENTRY_POINT_GROUP = "tfgraft.plugins"


@dataclass(frozen=True)
class Located:
    """A plugin that has been found, none of whose code has run."""

    name: str
    origin: str
    load: Callable[[], object]
    """Gives its `init_graph`."""
    library: Path | None = None


def installed() -> list[Located]:
    """Every plugin that a package offers by entry point."""
    found = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name)
    return [_from_entry_point(entry) for entry in found]


def locate(source: PluginSource | ModuleType, timeout: float) -> Located:
    """`timeout` bounds each call into a compiled plugin."""
    if isinstance(source, ModuleType):
        return Located(source.__name__, f"module {source.__name__}", lambda: _init_graph(source))
    if not isinstance(source, str | os.PathLike):
        return _from_callable(source)
    path = with_home(source)
    if isinstance(source, str) and not is_plugin_file(source):
        return _from_name(source)
    if not path.is_file():
        raise StatusError(Code.NOT_FOUND, f"there is no plugin file {path}.")
    name = path.name.partition(".")[0]
    if is_compiled(path):
        return Located(name, str(path), lambda: native.load_library(path, timeout), path.absolute())
    return Located(name, str(path), lambda: _init_graph(_import_file(path)))


def _from_callable(init_graph: object) -> Located:
    module = getattr(init_graph, "__module__", None) or "plugin"
    name = getattr(init_graph, "__name__", type(init_graph).__name__)
    short = module.rpartition(".")[2] if name == "init_graph" and module != "__main__" else name
    return Located(short, f"{module}.{name}", lambda: init_graph)


def _from_entry_point(entry: EntryPoint) -> Located:
    package = f" of {entry.dist.name} {entry.dist.version}" if entry.dist else ""
    return Located(entry.name, f"{entry.value}{package}", lambda: _init_graph(entry.load()))


def _from_name(name: str) -> Located:
    offered = installed()
    matching = [plugin for plugin in offered if plugin.name == name]
    if len(matching) > 1:
        origins = " and ".join(plugin.origin for plugin in matching)
        raise StatusError(
            Code.FAILED_PRECONDITION,
            f'two installed plugins are named "{name}": {origins}. Give the module of one instead.',
        )
    if matching:
        return matching[0]
    top_level = name.partition(".")[0]
    if top_level.isidentifier() and importlib.util.find_spec(top_level):
        return Located(name, f"module {name}", lambda: _init_graph(importlib.import_module(name)))
    if Path(f"{name}.py").is_file():
        hint = f"For the file of that name, give {name}.py."
    else:
        hint = suggestion(name, (plugin.name for plugin in offered)) if offered else ""
    message = f'there is no installed plugin or module "{name}". {hint}'
    raise StatusError(Code.NOT_FOUND, message.strip())


class _NeighborFinder:
    """Lets a plugin file import the modules beside it, which the rest of the process cannot see."""

    def __init__(self) -> None:
        self.folders: dict[str, str] = {}
        """For each plugin file's module, and each module that was found for it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None:
            return None
        for frame, _ in traceback.walk_stack(sys._getframe()):
            folder = self.folders.get(str(frame.f_globals.get("__name__")).partition(".")[0])
            if folder and (spec := PathFinder.find_spec(name, [folder])):
                self.folders[name] = folder
                return spec
        return None


_NEIGHBORS = _NeighborFinder()


def _import_file(path: Path) -> ModuleType:
    # Under its own name, a file called json.py would replace the real module.
    name = f"tfgraft_plugin_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    _NEIGHBORS.folders[name] = str(path.resolve().parent)
    if _NEIGHBORS not in sys.meta_path:
        sys.meta_path.append(_NEIGHBORS)  # Last, to shadow nothing.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _init_graph(loaded: object) -> object:
    if not isinstance(loaded, ModuleType):
        return loaded
    if not hasattr(loaded, "init_graph"):
        raise StatusError(
            Code.FAILED_PRECONDITION,
            "it has no init_graph. A plugin defines `def init_graph(params): ...`.",
        )
    return loaded.init_graph
