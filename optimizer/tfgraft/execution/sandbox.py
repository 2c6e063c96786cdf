"""A sanitized copy of one meta graph, which a worker loads and runs within limits."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import kernels

from tfgraft.execution import loaders
from tfgraft.execution.loaders import Arrays, Loader, ModelFolder, Request, SetupStep
from tfgraft.execution.sanitizing import REFUSED_OP, REFUSED_PATH, empty_functions, sanitize
from tfgraft.execution.sessions import configure_calls, is_wide
from tfgraft.execution.xla_modules import CALL_MODULE, modules_in, only_computes
from tfgraft.model.checkpoint import checkpoint_files
from tfgraft.model.folder import VARIABLES_PREFIX, model_files
from tfgraft.model.graph_defs import bodies
from tfgraft.model.model import Format, StoredModel
from tfgraft.model.shapes import Dims
from tfgraft.plugins.native.library import load_kernels
from tfgraft.plugins.native.op_libraries import OpLibraries, load_op_libraries, op_libraries_in_use
from tfgraft.runtime import onednn
from tfgraft.runtime.scratch import Scratch
from tfgraft.runtime.shortages import WorkerKilledError, check_temporary, writing_to
from tfgraft.runtime.worker import Worker, WorkerLost
from tfgraft_api import Code, StatusError, ops

T = TypeVar("T")

CHECKPOINT = f"./{VARIABLES_PREFIX}"
"""Where the model finds its checkpoint."""
CALL_SECONDS = 10.0
"""For one call of a small model. It grows with the model's bytes and nodes."""
LOAD_TIMEOUT_FACTOR = 6.0
SAMPLE_TIMEOUT_FACTOR = 30.0
"""A user's request is known to be real, so it may take far longer than a guess."""
_MEMORY = 2 * 2**30
_RESULT_BYTES = 128 * 2**20
"""For one call's results, beyond an allowance for the sizes of the model and the samples."""
_MAX_REASON = 300
_JOB = "runs the model"
_NAME_LIBRARY = "; name its library in --op-library"
_FEED_INSTEAD = "; name the tensors to feed in --inputs"


class Cause(Enum):
    REJECTED = auto()
    """Other inputs may do better."""
    TOO_LARGE = auto()
    """Only smaller inputs may do better."""
    LOST = auto()
    REFUSED = auto()
    NO_KERNEL = auto()
    UNINITIALIZED = auto()
    UNREACHABLE = auto()


@dataclass(frozen=True)
class Failure:
    cause: Cause
    reason: str
    op: str | None = None
    """The op that was refused."""


@dataclass(frozen=True)
class LoadSpec:
    model: StoredModel
    """For its checkpoint, its assets and its size."""
    meta_graph: MetaGraphDef
    steps: Sequence[SetupStep]
    sample_bytes: int
    libraries: Sequence[Path] = ()
    trusted: Collection[str] = ()
    """The ops that the libraries bring."""


class Sandbox:
    def __init__(
        self,
        spec: LoadSpec,
        worker: Worker,
        *,
        instrument: Callable[[GraphDef], None] | None = None,
        threads: int | None = None,
        unused: Collection[str] = (),
    ) -> None:
        """`instrument` edits the copy once it is sanitized, so the nodes that it adds may run.

        `threads` makes it a copy to time: it stays loaded beside others, and Grappler also sees the
        functions that are not inlined. The `unused` functions lose their bodies.
        """
        model = spec.model
        self._worker = worker
        self._libraries = spec.libraries
        self._op_libraries = op_libraries_in_use()
        self._scratch = Scratch(prefix="tfgraft-verify-")
        folder = self._scratch.path
        saved = SavedModel(saved_model_schema_version=1, meta_graphs=[spec.meta_graph])
        graph_def = saved.meta_graphs[0].graph_def
        empty_functions(graph_def, unused)
        configure_calls(graph_def, grappler=threads is not None)
        nodes = sum(map(len, bodies(graph_def)))
        self._seconds = CALL_SECONDS + nodes / 200 + (model.size + spec.sample_bytes) / 2**20
        harmless = set(filter(self._only_computes, modules_in(graph_def)))
        trusted = self._op_libraries.runnable.union(spec.trusted)
        sanitize(graph_def, _link_files(model, folder), trusted, harmless)
        if instrument is not None:
            instrument(graph_def)
        with writing_to():
            (folder / "saved_model.pb").write_bytes(saved.SerializeToString())

        self._result_bytes = _RESULT_BYTES + model.size + 64 * spec.sample_bytes
        memory = _MEMORY + 16 * model.size + 512 * spec.sample_bytes + 2**15 * nodes
        tags = tuple(spec.meta_graph.meta_info_def.tags)
        has_checkpoint = model.checkpoint is not None
        self.source = ModelFolder(
            folder, tags, has_checkpoint, tuple(spec.steps), memory, threads, is_wide(graph_def)
        )
        self._mode = (Loader.SESSION, False)
        self._running = False

    def _only_computes(self, xla_module: bytes) -> bool:
        return self.attempt(only_computes, xla_module, timeout_factor=LOAD_TIMEOUT_FACTOR) is True

    def close(self) -> None:
        self._scratch.close()

    def move_to(self, worker: Worker) -> None:
        """From now on, that process runs it."""
        self._worker, self._running = worker, False

    def start(self, loader: Loader, *, grappler: bool, fresh: bool) -> Failure | None:
        """Load it. Unless it is to be timed, it takes the place of the worker's other models."""
        self._mode = (loader, grappler)
        if failure := self.load_libraries():
            return failure
        arguments = (self.source, loader, grappler, fresh, self.source.threads is None)
        failure = self.attempt(loaders.start, *arguments, timeout_factor=LOAD_TIMEOUT_FACTOR)
        self._running = failure is None
        return failure

    def load_libraries(self) -> Failure | None:
        if not (self._op_libraries.sources or self._libraries):
            return None
        plugins = [library.absolute() for library in self._libraries]
        return self.attempt(_load, self._op_libraries, plugins, timeout_factor=LOAD_TIMEOUT_FACTOR)

    def run(self, request: Request, timeout_factor: float = 1.0) -> Arrays | Failure:
        """`timeout_factor` multiplies the time that it may take."""
        return self.call(loaders.run, request, self._result_bytes, timeout_factor=timeout_factor)

    def describe(self, tensors: Sequence[str]) -> dict[str, tuple[int, Dims]]:
        described = self.call(loaders.describe, tensors)
        return {} if isinstance(described, Failure) else described

    def read_variable(self, name: str) -> NDArray[Any] | None:
        if self._mode[0] is not Loader.SESSION:
            return None
        value = self.call(loaders.read_variable, name)
        return None if isinstance(value, Failure) else value

    def call(
        self, function: Callable[..., T], *args: Any, timeout_factor: float = 1.0
    ) -> T | Failure:
        """Call `function(source, *args)` in the worker, which loads the model after a crash."""
        loader, grappler = self._mode
        if not self._running and (failure := self.start(loader, grappler=grappler, fresh=True)):
            return failure
        return self.attempt(function, self.source, *args, timeout_factor=timeout_factor)

    def attempt(self, function: Callable[..., T], *args: Any, timeout_factor: float) -> T | Failure:
        """Call a function in the worker, in whatever state that is. Raises `MachineError`."""
        try:
            return self._worker.call(function, *args, timeout=timeout_factor * self._seconds)
        except StatusError as error:
            check_temporary(error)
            return _explain(error)
        except WorkerLost as lost:
            self._running = False
            if lost.is_external:
                raise WorkerKilledError(_JOB, lost) from None
            last_words = "" if lost.timed_out else lost.log.rpartition("\n")[2][:_MAX_REASON]
            return Failure(Cause.LOST, f"it {lost.cause}{': ' if last_words else ''}{last_words}")


def _load(op_libraries: OpLibraries, plugins: Sequence[Path]) -> None:
    load_op_libraries(op_libraries)
    for plugin in plugins:
        load_kernels(plugin)


def bytes_in(arrays: Arrays) -> int:
    return sum(map(loaders.size_of, arrays.values()))


def uses_onednn(worker: Worker) -> bool:
    try:
        return worker.call(onednn.is_on, timeout=LOAD_TIMEOUT_FACTOR * CALL_SECONDS)
    except WorkerLost as lost:
        raise WorkerKilledError(_JOB, lost) from None


def unload(worker: Worker) -> None:
    """Free the memory of a worker that is kept for later."""
    if worker.is_running:
        with suppress(WorkerLost):
            worker.call(loaders.unload, timeout=LOAD_TIMEOUT_FACTOR * CALL_SECONDS)


def _link_files(model: StoredModel, folder: Path) -> list[str]:
    """Put the checkpoint and the assets where a loader looks, and return their paths there."""
    files = checkpoint_files(model.checkpoint) if model.checkpoint else []
    links = {Path(VARIABLES_PREFIX).with_suffix(file.suffix): file for file in files}
    assets = {}
    if model.format is Format.SAVED_MODEL and model.path is not None:
        for asset in model_files(model.path, ("assets",)):
            assets[Path("assets", *asset.relative_to(model.path).parts[1:])] = asset
    with writing_to():
        (folder / VARIABLES_PREFIX).parent.mkdir()
        for inside, file in (links | assets).items():
            (folder / inside).parent.mkdir(parents=True, exist_ok=True)
            (folder / inside).symlink_to(file.absolute())
    return [CHECKPOINT, *(f"./{inside}" for inside in assets)]


def _why_refused(op: str) -> str:
    if op in op_libraries_in_use().ops:
        return "has no CPU kernel in its library"
    if not ops.is_registered(op):
        return "is not registered here"
    if op == CALL_MODULE:
        return "holds a program that is damaged or calls out"
    has_kernel = kernels.get_registered_kernels_for_op(op).kernel
    return "is not known to be harmless" if has_kernel else "has no kernel here"


def _explain(error: StatusError) -> Failure:
    if refused := REFUSED_OP.search(error.message):
        op = refused[1]
        is_input = any(word in op for word in ("Dataset", "Iterator", "Queue"))
        is_stock = op in ops.public_names() or op.startswith(("_", "Xla"))
        lacks_library = not is_stock and op not in op_libraries_in_use().ops
        way_out = _NAME_LIBRARY if lacks_library else _FEED_INSTEAD if is_input else ""
        return Failure(
            Cause.REFUSED, f"it needs the op {op}, which {_why_refused(op)}{way_out}", op
        )
    if REFUSED_PATH in error.message:
        return Failure(Cause.REFUSED, "it reads a file that is not among the model's assets")
    reason = error.message[:_MAX_REASON]
    if "OpKernel" in error.message or "no supported kernel" in error.message:
        kernel = reason.partition(" used by ")[0].partition(" compatible with node")[0]
        return Failure(Cause.NO_KERNEL, f"a kernel is missing: {kernel}")
    if "iterator has not been initialized" in error.message:
        return Failure(Cause.UNINITIALIZED, f"its tf.data iterator has no data{_FEED_INSTEAD}")
    lacks_resource = error.code is Code.NOT_FOUND and "resource" in error.message.lower()
    if lacks_resource or error.code is Code.FAILED_PRECONDITION:
        return Failure(Cause.UNINITIALIZED, f"a variable or table has no value: {reason}")
    if error.code is Code.RESOURCE_EXHAUSTED:
        return Failure(Cause.TOO_LARGE, f"it needs too much memory: {reason}")
    if "not fetchable" in error.message or "You must feed a value" in error.message:
        return Failure(Cause.UNREACHABLE, reason)
    return Failure(Cause.REJECTED, reason)
