"""Load a SavedModel with a stock loader, and call it. Only a worker runs these functions.

They change the process's folder, memory limit and TensorFlow settings, and hold its models.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from operator import length_hint
from pathlib import Path
from typing import Any, TypeAlias

import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.core.protobuf.struct_pb2 import StructuredValue
from tensorflow.python.eager import context
from tensorflow.python.saved_model import loader_impl, nested_structure_coder

from tfgraft.execution.sessions import as_array, session_config
from tfgraft.model.shapes import Dims
from tfgraft.model.signature_defs import SPARSE_PARTS
from tfgraft.runtime.memory import limit_memory, release_memory
from tfgraft_api import Code, StatusError

Arrays: TypeAlias = dict[str, NDArray[Any]]

_STACK_BYTES = 8 * 2**20
_TRACE_LINE = re.compile(r"\s*(Graph execution error|Detected at|File \"|<stack|Node: '|\[\[)")


class Loader(StrEnum):
    SESSION = "a Session"
    OBJECTS = "tf.saved_model.load"


@dataclass(frozen=True)
class SetupStep:
    """An op to run after loading, such as a table's initializer."""

    target: str
    feeds: Mapping[str, str]


@dataclass(frozen=True)
class ModelFolder:
    folder: Path
    tags: tuple[str, ...]
    has_checkpoint: bool
    steps: tuple[SetupStep, ...]
    memory: int
    """The bytes that loading and running it may take."""
    threads: int | None = None
    """Within an op, and between ops. None leaves that to TensorFlow."""
    is_wide: bool = False
    """It runs without Grappler's MLIR stage."""


@dataclass(frozen=True)
class SavedFunction:
    """One trace of a function among a SavedModel's objects."""

    path: tuple[str, ...]
    arguments: StructuredValue | None
    """None for a function that takes its tensors by keyword, as signatures do."""


@dataclass(frozen=True)
class Request:
    """Names are those of tensors for a session, and of arguments and results for a function."""

    feeds: Arrays
    fetches: Sequence[str]
    targets: Sequence[str] = ()
    function: SavedFunction | None = None


class SessionModel:
    def __init__(self, source: ModelFolder) -> None:
        self.source = source
        self.graph = tf.Graph()
        self._loader = loader_impl.SavedModelLoader(".")
        self._saver, _ = self._loader.load_graph(self.graph, source.tags)
        self._session: Any = None
        self._grappler = False

    def start(self, grappler: bool, fresh: bool) -> None:
        if self._session is not None and grappler == self._grappler and not fresh:
            return
        self._session = None
        config = session_config(grappler, self.source.threads)
        config.graph_options.rewrite_options.disable_tfg_optimizer = self.source.is_wide
        session = tf.compat.v1.Session(graph=self.graph, config=config)
        if self.source.has_checkpoint and self._saver is not None:
            self._loader.restore_variables(session, self._saver)
        self._loader.run_init_ops(session, self.source.tags)
        meta_graph = self._loader.get_meta_graph_def_from_tags(self.source.tags)
        assets = loader_impl.get_asset_tensors(".", meta_graph)
        for step in self.source.steps:
            with suppress(tf.errors.OpError):  # The calls that need it fail, and the others run.
                session.run(step.target, {**assets, **step.feeds})
        self._session, self._grappler = session, grappler

    def bind(self, request: Request, **options: Any) -> Callable[[], Mapping[str, Any]]:
        fetches = [{name: name for name in request.fetches}, list(request.targets)]
        return lambda: self._session.run(fetches, request.feeds, **options)[0]

    def run(self, request: Request) -> Mapping[str, Any]:
        return self.bind(request)()


class ObjectModel:
    def __init__(self, source: ModelFolder) -> None:
        self.source = source
        self._root: Any = None
        self._called = False

    def start(self, grappler: bool, fresh: bool) -> None:
        _use_eager_threads(self.source.threads or 0)
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not grappler})
        if self.source.is_wide:
            config = context.context().config
            config.graph_options.rewrite_options.disable_tfg_optimizer = True
            context.context().function_call_options = context.FunctionCallOptions(None, config)
        if self._root is None or (fresh and self._called):
            if self._root is not None:
                self._root = None
                release_memory()
            self._root, self._called = tf.saved_model.load(".", self.source.tags), False

    def bind(self, request: Request) -> Callable[[], Any]:
        assert request.function is not None
        self._called = True
        function = functools.reduce(_child_object, request.function.path, self._root)
        tensors = {name: tf.constant(array) for name, array in request.feeds.items()}
        if request.function.arguments is None:
            return functools.partial(function, **tensors)
        args, kwargs = _fill(request.function.arguments, iter(tensors.values()))
        return functools.partial(function, *args, **kwargs)

    def run(self, request: Request) -> Mapping[str, Any]:
        results = named_tensors(self.bind(request)())
        if missing := [name for name in request.fetches if name not in results]:
            raise StatusError(Code.NOT_FOUND, f'it returns nothing named "{missing[0]}"')
        return {name: results[name].numpy() for name in request.fetches}


def _use_eager_threads(count: int) -> None:
    """A context keeps the threads that it began with, so another count takes a new one."""
    if tf.config.threading.get_intra_op_parallelism_threads() != count:
        context._reset_context()
        tf.config.set_visible_devices([], "GPU")
        tf.config.threading.set_intra_op_parallelism_threads(count)
        tf.config.threading.set_inter_op_parallelism_threads(count)


def _child_object(parent: Any, name: str) -> Any:
    if isinstance(parent, Mapping):
        return parent[name]
    return parent[int(name)] if isinstance(parent, Sequence) else getattr(parent, name)


def _fill(arguments: StructuredValue, tensors: Iterator[Any]) -> Any:
    structure = nested_structure_coder.decode_proto(arguments)
    leaves = tf.nest.flatten(structure, expand_composites=True)
    filled = [next(tensors) if isinstance(leaf, tf.TensorSpec) else leaf for leaf in leaves]
    return tf.nest.pack_sequence_as(structure, filled, expand_composites=True)


def named_tensors(structure: Any) -> dict[str, Any]:
    """The dense tensors, or their specs, in what a function returns."""
    found: dict[str, Any] = {}
    paths = tf.__internal__.nest.yield_flat_paths(structure)
    for path, leaf in zip(paths, tf.nest.flatten(structure), strict=True):
        name = "/".join(map(str, path))
        parts = tf.nest.flatten(leaf, expand_composites=True)
        if isinstance(leaf, tf.SparseTensor | tf.SparseTensorSpec):
            found |= {f"{name}#{key}": part for key, part in zip(SPARSE_PARTS, parts, strict=True)}
        elif isinstance(leaf, tf.Tensor | tf.TensorSpec):
            found[name] = leaf
        elif isinstance(leaf, tf.TypeSpec | tf.__internal__.CompositeTensor):
            found |= {f"{name}#{index}": part for index, part in enumerate(parts)}
    return found


_models: dict[Path, SessionModel | ObjectModel] = {}
"""By their folders."""


def start(source: ModelFolder, loader: Loader, grappler: bool, fresh: bool, alone: bool) -> None:
    """Load the model, unless it is loaded. `fresh` undoes what calls did to its state."""
    kind = SessionModel if loader is Loader.SESSION else ObjectModel
    with plain_errors():
        if not isinstance(_models.get(source.folder), kind):
            unload(None if alone else source)
            start_threads()
            stacks = 2 * _STACK_BYTES * (source.threads or os.cpu_count() or 1)
            limit_memory(source.memory + stacks)
            os.chdir(source.folder)
            _models[source.folder] = kind(source)
        loaded(source).start(grappler, fresh)


def loaded(source: ModelFolder) -> SessionModel | ObjectModel:
    os.chdir(source.folder)  # So all models see the same paths of their assets.
    return _models[source.folder]


def loaded_session(source: ModelFolder) -> SessionModel:
    model = loaded(source)
    assert isinstance(model, SessionModel)
    return model


def unload(source: ModelFolder | None = None) -> None:
    """That model, or else all."""
    if folders := [folder for folder in _models if source is None or folder == source.folder]:
        for folder in folders:
            del _models[folder]
        os.chdir(os.sep)
        release_memory()


def run(source: ModelFolder, request: Request, max_bytes: int) -> Arrays:
    with plain_errors():
        results = {name: as_array(value) for name, value in loaded(source).run(request).items()}
    if (size := sum(map(size_of, results.values()))) > max_bytes:
        raise StatusError(Code.RESOURCE_EXHAUSTED, f"{size:,} bytes are too many to compare")
    return results


def size_of(array: NDArray[Any]) -> int:
    return array.nbytes + (sum(map(length_hint, array.flat)) if array.dtype == object else 0)


def describe(source: ModelFolder, names: Sequence[str]) -> dict[str, tuple[int, Dims]]:
    """The type and the inferred shape of each tensor that the session's graph has."""
    model = loaded_session(source)
    described = {}
    for name in names:
        with suppress(KeyError, ValueError):
            tensor = model.graph.get_tensor_by_name(name)
            dims = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
            described[name] = (tensor.dtype.base_dtype.as_datatype_enum, dims)
    return described


def read_variable(source: ModelFolder, name: str) -> NDArray[Any]:
    model = loaded_session(source)
    with plain_errors(), model.graph.as_default():
        variable = model.graph.get_operation_by_name(name)
        value = variable.outputs[0]
        if value.dtype == tf.resource:
            value = tf.raw_ops.ReadVariableOp(resource=value, dtype=variable.get_attr("dtype"))
        return as_array(model.run(Request({}, [value.name]))[value.name])


@functools.cache
def start_threads() -> None:
    """Their stacks count as memory, so they must exist before its limit is set."""
    tf.config.set_visible_devices([], "GPU")
    tf.add(1, 1)
    with tf.Graph().as_default(), tf.compat.v1.Session(config=session_config(False)) as session:
        session.run(tf.no_op())


@contextmanager
def plain_errors() -> Iterator[None]:
    """Loaders raise nearly every kind of exception on a bad model."""
    try:
        yield
    except StatusError:
        raise
    except tf.errors.OpError as error:
        raise StatusError(Code(error.error_code), _without_traces(error.message)) from None
    except MemoryError:
        raise StatusError(Code.RESOURCE_EXHAUSTED, "out of memory") from None
    except Exception as error:
        message = f"{type(error).__name__}: {_without_traces(str(error))}"
        raise StatusError(Code.UNKNOWN, message) from None


def _without_traces(message: str) -> str:
    message = re.sub(r"\{\{function_node [^}]*\}\}", "", message)
    lines = message.partition("Original stack trace")[0].splitlines()
    return " ".join(" ".join(line for line in lines if not _TRACE_LINE.match(line)).split())
