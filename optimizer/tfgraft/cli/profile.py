"""`tfgraft profile`."""

from pathlib import Path
from typing import Annotated

import typer

from tfgraft.cli import parameters as shared
from tfgraft.cli.console import check_at_once, show_findings, working
from tfgraft.model.options import Options


def profile(
    model: shared.ModelPath,
    samples: shared.WorkloadSamples = None,
    set_shape: shared.WorkloadShapes = None,
    threads: shared.Threads = 1,
    signature: shared.Signature = None,
    inputs: shared.Inputs = None,
    outputs: shared.Outputs = None,
    tags: shared.Tags = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the tables as a page.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the --html file.")] = False,
    op_library: shared.OpLibrary = None,
    as_json: shared.Json = False,
) -> None:
    """Show where a model's time goes, by op, by name scope and by node."""
    keywords = shared.keywords(locals())
    check_at_once([model], Options(**keywords), () if force else [html])
    with working(runs_models=True):
        from tfgraft.report import api
        from tfgraft.report.profile import render_profile

        found = api.profile(model, signature=signature, force=force, **keywords)
    show_findings(found, render_profile, as_json)
