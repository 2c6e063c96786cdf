"""`--op-library`: a child loads each library, and this process learns only its ops' definitions."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path

from tensorflow.core.framework.op_def_pb2 import OpDef, OpList
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

from tfgraft.model.formatting import headline
from tfgraft.model.options import PathLike, library_source
from tfgraft.model.target import CPU
from tfgraft.plugins.native.library import load_kernels
from tfgraft.runtime.progress import announce
from tfgraft.runtime.shortages import WorkerKilledError
from tfgraft.runtime.worker import WorkerLost, borrowed_worker, using_up_workers
from tfgraft_api import Code, StatusError
from tfgraft_api.graph import type_inference
from tfgraft_api.ops import loaded

_LOAD_SECONDS = 300.0


@dataclass(frozen=True)
class OpLibraries:
    sources: tuple[Path | str, ...] = ()
    """Files, and the names of modules."""
    search_path: tuple[str, ...] = ()
    """For the modules: a worker that was kept from an earlier run has an older one."""
    ops: frozenset[str] = field(default=frozenset(), compare=False)
    """Those that they register."""
    runnable: frozenset[str] = field(default=frozenset(), compare=False)
    """Those of them with a CPU kernel, which a sandbox trusts. No reference stands in for these."""


_in_use: ContextVar[OpLibraries | None] = ContextVar("op_libraries", default=None)


def op_libraries_in_use() -> OpLibraries:
    """Those of the enclosing `using_op_libraries`."""
    return _in_use.get() or OpLibraries()


@contextmanager
def using_op_libraries(given: Sequence[PathLike]) -> Iterator[None]:
    """In the block, `ops.definition` knows their ops, and every sandbox loads and trusts them."""
    search_path = tuple(str(Path(entry).absolute()) for entry in sys.path)
    libraries = OpLibraries(tuple(map(library_source, given)), search_path)
    if not given or libraries.sources == op_libraries_in_use().sources:
        yield
        return
    with using_up_workers():  # Kernels cannot be unloaded, and the next run may have others.
        definitions, runnable = _ask_a_worker(libraries)
        token = _in_use.set(replace(libraries, ops=frozenset(definitions), runnable=runnable))
        loaded.definitions.maps.insert(0, definitions)
        type_inference.follow_definitions()
        try:
            yield
        finally:
            _in_use.reset(token)
            loaded.definitions.maps.remove(definitions)
            type_inference.follow_definitions()


def _ask_a_worker(libraries: OpLibraries) -> tuple[dict[str, OpDef], frozenset[str]]:
    announce("Loading the op libraries")
    try:
        with borrowed_worker() as worker:
            return worker.call(_describe, libraries, timeout=_LOAD_SECONDS)
    except WorkerLost as lost:
        if lost.is_external:
            raise WorkerKilledError("loads the op libraries", lost) from None
        names = ", ".join(map(str, libraries.sources))
        log = f"\nThe end of what it printed:\n{lost.log}" if lost.log else ""
        message = f"--op-library: the process that loaded {names} {lost.cause}.{log}"
        raise StatusError(Code.FAILED_PRECONDITION, message) from None


def _describe(libraries: OpLibraries) -> tuple[dict[str, OpDef], frozenset[str]]:
    definitions = load_op_libraries(libraries)
    found = (each for op in definitions for each in get_registered_kernels_for_op(op).kernel)
    return definitions, frozenset(each.op for each in found if each.device_type == CPU)


@functools.cache
def load_op_libraries(libraries: OpLibraries) -> dict[str, OpDef]:
    """In a worker: load them, once, and return the ops that they registered."""
    stock = _registered_ops()
    for source in libraries.sources:
        if isinstance(source, Path):
            load_kernels(source)
        else:
            sys.path[:] = libraries.search_path
            _import(source)
    return {name: op for name, op in _registered_ops().items() if name not in stock}


def _import(module: str) -> None:
    try:
        import_module(module)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {headline(str(error))}"
        message = f"--op-library: {module} cannot be imported: {cause}."
        raise StatusError(Code.FAILED_PRECONDITION, message) from None


def _registered_ops() -> dict[str, OpDef]:
    buffer = pywrap_tf_session.TF_GetAllOpList()
    try:
        return {op.name: op for op in OpList.FromString(pywrap_tf_session.TF_GetBuffer(buffer)).op}
    finally:
        pywrap_tf_session.TF_DeleteBuffer(buffer)
