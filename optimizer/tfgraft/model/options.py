"""What the user asked for. The fields follow the flags of `tfgraft optimize`."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tfgraft.model.samples import Samples

if TYPE_CHECKING:
    from tfgraft_api import InitGraph

PathLike: TypeAlias = str | os.PathLike[str]
SampleSource: TypeAlias = PathLike | Mapping[str, Any] | Iterable[Any] | Samples
"""A file or folder, a request by its inputs' names, a `tf.data.Dataset`, or a list of those."""
PluginSource: TypeAlias = "InitGraph | PathLike"
Metric: TypeAlias = Callable[[Mapping[str, Any], Mapping[str, Any]], float]
"""A score of the result's outputs, given the original's first."""

_NAMES_IN_THE_MODEL = ("inputs", "outputs", "keep", "signatures", "tags")
_MOST_THREADS = 1024
_LONGEST_TUNING = 24 * 3600


@dataclass(frozen=True, kw_only=True)
class VerifyOptions:
    """How a result is called and judged. `tfgraft verify` takes just these."""

    # What to keep. A name is a node ("y") or a tensor ("y:0").
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    keep: Sequence[str] = ()
    signatures: Sequence[str] = ()
    tags: Sequence[str] = ()

    # Specializing.
    set_shape: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    set_value: Mapping[str, Any] = field(default_factory=dict)
    cut: bool = False
    drop_padding: bool = False
    rename: Mapping[str, str] = field(default_factory=dict)
    weights: Literal["float16", "int8"] | None = None

    # Checking.
    samples: SampleSource | None = None
    tolerance: float | None = None
    metric: Metric | None = None
    exact: bool = False
    fast_math: bool = False
    op_library: Sequence[PathLike] = ()


@dataclass(frozen=True, kw_only=True)
class Options(VerifyOptions):
    # What runs. `passes=None` is the default set of built-in passes. For `device`, see `target`.
    keep_variables: bool = False
    device: str | None = None
    plugins: Sequence[PluginSource] = ()
    plugin_options: Mapping[str, str] = field(default_factory=dict)
    plugin_timeout: float = 300.0
    passes: Sequence[str] | None = None
    skip: Sequence[str] = ()
    portable: bool = False
    tensorflow: str | None = None
    tune: bool = False
    tune_budget: float = 60.0
    xla: bool = False
    threads: int = 1

    # Specializing. `set_device=""` clears every device.
    strip: Sequence[Literal["checks", "debug"]] = ()
    set_device: str | None = None

    # Checking and explaining.
    verify: bool = True
    require_verified: bool = False
    min_speedup: float | None = None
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

    def check(self) -> None:
        """Refuse what is wrong whatever the model. Each command does so before any work."""
        from tfgraft_api import Code, StatusError  # It loads TensorFlow, and `--help` must not.

        for message in self.faults():
            raise StatusError(Code.INVALID_ARGUMENT, message)

    def faults(self) -> Iterator[str]:
        yield from self.misuses()
        yield from self._bad_values()

    def misuses(self) -> Iterator[str]:
        """The faults that `tfgraft optimize` answers with its usage."""
        if self.exact and self.fast_math:
            yield "--exact and --fast-math exclude each other."
        if self.cut and not self.inputs:
            yield "--cut needs --inputs, to say where to cut."
        if not self.verify and (self.require_verified or self.min_speedup is not None):
            yield "--require-verified and --min-speedup run the result, which --no-verify forbids."
        for kind in sorted(set(self.strip) - {"checks", "debug"}):
            yield f"--strip: {kind!r} is neither 'checks' nor 'debug'."

    def _bad_values(self) -> Iterator[str]:
        if not (isinstance(self.threads, int) and 1 <= self.threads <= _MOST_THREADS):
            yield f"the number of threads is 1 to {_MOST_THREADS}, so not {self.threads!r}."
        for name in ("set_shape", "set_value", "rename"):
            if not isinstance(given := getattr(self, name), Mapping):
                yield f"{name} is a dictionary with names as its keys, not {given!r:.80}."
        if self.xla and self.exact:
            yield "--xla and --exact exclude each other: XLA rounds in its own way."
        if self.xla and self.portable:
            yield "--xla and --portable exclude each other: XLA regions do not convert to TFLite."
        if not 0 < self.tune_budget <= _LONGEST_TUNING:
            yield f"the tuning budget is in seconds, up to a day, so not {self.tune_budget}."
        if not self.plugin_timeout > 0:
            yield f"the plugin timeout is in seconds, above 0, so not {self.plugin_timeout}."
        if self.weights not in (None, "float16", "int8"):
            yield f"weights can be 'float16' or 'int8', not {self.weights!r}."
        if self.tolerance is not None and not 0 <= self.tolerance < float("inf"):
            yield f"The tolerance is {self.tolerance}. Give a relative error, such as 1e-3."
        if self.min_speedup is not None and not (
            isinstance(self.min_speedup, Real) and 0 < self.min_speedup < float("inf")
        ):
            yield f"--min-speedup is a ratio above 0, such as 1.1, so not {self.min_speedup!r}."
        if not (self.metric is None or callable(self.metric)):
            yield f"metric is a function of two models' outputs, not {self.metric!r:.80}."
        if self.metric is not None and not self.verify:
            yield "metric is a part of verification, so it excludes verify=False."
        yield from filter(None, map(_library_fault, self.op_library))

    @property
    def cut_at(self) -> Sequence[str]:
        """The tensors that become placeholders."""
        return self.inputs if self.cut else ()

    def files(self) -> list[Path]:
        """The samples, plugins and op libraries that are given as files or folders."""
        samples = self.samples.paths if isinstance(self.samples, Samples) else self.samples
        given = [
            *(samples if isinstance(samples, list | tuple) else [samples]),
            *self.plugins,
            *self.op_library,
        ]
        paths = [
            with_home(each).absolute() for each in given if isinstance(each, str | os.PathLike)
        ]
        return [path for path in paths if os.path.exists(path)]  # noqa: PTH110


def library_source(given: PathLike) -> Path | str:
    """An op library's file, or the name of its module."""
    is_name = isinstance(given, str) and all(map(str.isidentifier, given.split(".")))
    if is_name and not re.search(r"\.(so|dylib|py)$", str(given)):
        return str(given)
    return with_home(given).absolute()


def _library_fault(given: object) -> str | None:
    if not isinstance(given, str | os.PathLike):
        return f"an op library is a path or a module's name, not {given!r:.80}."
    source = library_source(given)
    if isinstance(source, Path):
        return None if os.path.isfile(source) else f"--op-library: there is no file {given}."  # noqa: PTH113
    if find_spec(source.partition(".")[0]) is None:  # A longer name would import its package.
        return f"--op-library: there is no module {source}. Install it, or give a FILE.so."
    return None


def show_keywords(function: Callable[..., object], options: Callable[..., object]) -> None:
    """For `help` and notebooks, which would otherwise show `*args, **keywords`."""
    own = inspect.signature(function)
    models = list(own.parameters.values())[:-2]
    parameters = [*models, *inspect.signature(options).parameters.values()]
    vars(function)["__signature__"] = own.replace(parameters=parameters)
    function.__qualname__ = function.__name__


def _all(value: object) -> tuple[object, ...]:
    """`outputs="y"` is one name, not a sequence of letters."""
    is_one = isinstance(value, str) or callable(value)
    return tuple(value) if isinstance(value, Iterable) and not is_one else (value,)


def with_home(path: PathLike) -> Path:
    """Expand `~`. Unlike `Path.expanduser`, this leaves a file called `~old.pb` alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
