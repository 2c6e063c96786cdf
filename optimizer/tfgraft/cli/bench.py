"""`tfgraft bench`."""

from pathlib import Path
from typing import Annotated

import typer

from tfgraft.cli import parameters as shared
from tfgraft.cli.console import check_at_once, show_findings, working
from tfgraft.cli.parameters import model_argument
from tfgraft.model.options import Options


def bench(
    a: Annotated[Path, model_argument("A")],
    b: Annotated[Path, model_argument("B")],
    batch: Annotated[int, typer.Option(min=1, help="The size of an unknown first dimension.")] = 1,
    threads: shared.Threads = 1,
    seconds: Annotated[float, typer.Option(min=0, help="The time to spend on latency.")] = 3.0,
    signature: shared.Signature = None,
    samples: shared.WorkloadSamples = None,
    inputs: shared.Inputs = None,
    outputs: shared.Outputs = None,
    tags: shared.Tags = None,
    op_library: shared.OpLibrary = None,
    as_json: shared.Json = False,
) -> None:
    """Compare the latency, start-up time and size of two models."""
    keywords = shared.keywords(locals())
    check_at_once([a, b], Options(**keywords))
    with working(runs_models=True):
        from tfgraft.report.benchmark import render_benchmark
        from tfgraft.tools.benchmarking import comparison

        benchmark = comparison.bench(
            a, b, batch=batch, seconds=seconds, signature=signature, **keywords
        )
    show_findings(benchmark, render_benchmark, as_json)
