"""The functions of the Python API that can also write a page: `optimize` and `profile`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import ParamSpec, Protocol

from tensorflow.core.framework.graph_pb2 import GraphDef

from tfgraft.driver.optimization import Optimization, run
from tfgraft.driver.side_outputs import check_page, write_page
from tfgraft.model.options import Options, PathLike, SampleSource, show_keywords
from tfgraft.model.reading import Source, read_model
from tfgraft.model.staging import output_format, publish_copy
from tfgraft.plugins.native.op_libraries import using_op_libraries
from tfgraft.report.page import render_page, render_profile_page
from tfgraft.runtime.progress import announce
from tfgraft.tools.profiling.profiler import profile_model
from tfgraft.tools.profiling.records import Profile
from tfgraft_api import Code, StatusError

P = ParamSpec("P")


@dataclass(frozen=True)
class Result(Optimization):
    """An optimized model, with its report.

    Its `original` and `written` are the two models as stored, each with its `meta_graphs`. It keeps
    the model in a temporary folder, with one file open, for as long as it lives. It survives a fork
    and can be pickled, so a `multiprocessing` pool can return it.
    """

    @property
    def graph_def(self) -> GraphDef:
        """The optimized graph. Of a SavedModel, that of its first meta graph."""
        return self.written.meta_graphs[0].graph_def

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write the model. A `.pb` or `.pbtxt` suffix asks for a frozen GraphDef."""
        out = Path(path)
        if output_format(self.original, out) == self.written.format:
            publish_copy(self.written, out, source=self.original, force=force, reads=self._reads)
        elif self._options is None:
            raise StatusError(
                Code.FAILED_PRECONDITION,
                f"Saving {out} runs the passes again, but this result's plugins or samples could "
                f"not be pickled with it. Save it as a {self.written.format}, or give the plugins "
                "by name or path.",
            )
        else:  # Freezing changes what the passes can do, so they run again.
            options = replace(self._options, explain=(), dump_passes=None, html=None)
            run(self.original, options, out, force=force)

    def save_html(self, path: PathLike, force: bool = False) -> None:
        """Write the report, with pictures of the graphs, as one page that works offline."""
        check_page(self.original, Options(html=path), None, force, self._reads)
        with using_op_libraries(self._options.op_library if self._options else ()):
            write_page(render_page(self), self.original, path, force, self._reads)


class _Optimize(Protocol[P]):
    def __call__(self, model: Source, *args: P.args, **keywords: P.kwargs) -> Result: ...


def _taking(options: Callable[P, Options]) -> _Optimize[P]:
    """Gives `optimize` the keywords of `Options`, for type checkers too."""

    def optimize(model: Source, *args: P.args, **keywords: P.kwargs) -> Result:
        """Optimize a model, in memory or at a path. The keywords follow the command's flags.

        The model is a path, a `GraphDef`, a Keras model, a `tf.Module` or a function, and is not
        modified. Several threads may call this at once. It changes no setting of the process, but
        it runs TensorFlow ops, so set TensorFlow's threads and visible devices first.
        """
        done = run(read_model(model), options(*args, **keywords), draw=render_page)
        return Result(**{each.name: getattr(done, each.name) for each in fields(done)})

    show_keywords(optimize, options)
    return optimize


optimize = _taking(Options)


def profile(
    model: Source,
    *,
    samples: SampleSource | None = None,
    set_shape: Mapping[str, Sequence[int | None]] | None = None,
    threads: int = 1,
    signature: str | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    tags: Sequence[str] = (),
    op_library: Sequence[PathLike] = (),
    html: PathLike | None = None,
    force: bool = False,
    progress: Callable[[str], None] = announce,
) -> Profile:
    """Run a model, in memory or at a path, and time each node. Keywords follow the flags."""
    options = Options(
        samples=samples,
        set_shape=set_shape or {},
        signatures=[signature] if signature else [],
        inputs=inputs,
        outputs=outputs,
        tags=tags,
        op_library=op_library,
        html=html,
        threads=threads,
    )
    options.check()
    stored = read_model(model)
    check_page(stored, options, None, force, options.files())
    with using_op_libraries(options.op_library):
        found = profile_model(stored, options, progress)
    if html is not None:
        write_page(render_profile_page(found), stored, html, force, options.files())
    return found
