"""What the user asked for. The fields follow the flags of `tfgraft optimize`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

if TYPE_CHECKING:
    from tfgraft_api import InitGraph

PathLike: TypeAlias = str | os.PathLike[str]
PluginSource: TypeAlias = "InitGraph | PathLike"

_NAMES_IN_THE_MODEL = ("inputs", "outputs", "keep", "signatures", "tags")


@dataclass(frozen=True, kw_only=True)
class Options:
    # What to keep. A name is a node ("y") or a tensor ("y:0").
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    keep: Sequence[str] = ()
    signatures: Sequence[str] = ()
    tags: Sequence[str] = ()
    keep_variables: bool = False

    # What runs. `passes=None` is the default set of built-in passes. For `device`, see `target`.
    device: str | None = None
    plugins: Sequence[PluginSource] = ()
    plugin_options: Mapping[str, str] = field(default_factory=dict)
    plugin_timeout: float = 300.0
    passes: Sequence[str] | None = None
    skip: Sequence[str] = ()
    exact: bool = False
    fast_math: bool = False
    portable: bool = False
    tensorflow: str | None = None
    tune: bool = False
    tune_budget: float = 60.0
    xla: bool = False
    threads: int = 1

    # Specializing. `set_device=""` clears every device.
    set_shape: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    set_value: Mapping[str, Any] = field(default_factory=dict)
    cut: bool = False
    strip: Sequence[Literal["checks", "debug"]] = ()
    set_device: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    weights: Literal["float16", "int8"] | None = None

    # Checking and explaining.
    verify: bool = True
    samples: PathLike | Mapping[str, Any] | None = None
    tolerance: float | None = None
    explain: Sequence[str] = ()
    dump_passes: PathLike | None = None
    html: PathLike | None = None

    def __post_init__(self) -> None:
        for each in fields(self):
            value, kind = getattr(self, each.name), str(each.type)
            if kind.startswith("Sequence"):
                object.__setattr__(self, each.name, each.default if value is None else _all(value))
            elif kind.startswith("Mapping") and value is None:
                object.__setattr__(self, each.name, {})
        object.__setattr__(self, "tune", self.tune or self.xla)
        for name in _NAMES_IN_THE_MODEL:
            stripped = (text.strip() for text in getattr(self, name))
            object.__setattr__(self, name, tuple(filter(None, stripped)))

    @property
    def cut_at(self) -> Sequence[str]:
        """The tensors that become placeholders."""
        return self.inputs if self.cut else ()

    def files(self) -> list[Path]:
        """The samples and the plugins that are given as files."""
        given = [self.samples, *self.plugins]
        paths = [
            with_home(each).absolute() for each in given if isinstance(each, str | os.PathLike)
        ]
        return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113


def _all(value: object) -> tuple[object, ...]:
    """`outputs="y"` is one name, not a sequence of letters."""
    is_one = isinstance(value, str) or callable(value)
    return tuple(value) if isinstance(value, Iterable) and not is_one else (value,)


def with_home(path: PathLike) -> Path:
    """Expand `~`. Unlike `Path.expanduser`, this leaves a file called `~old.pb` alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
