"""`tfgraft diff`."""

from pathlib import Path
from typing import Annotated

import typer

from tfgraft.cli import parameters as shared
from tfgraft.cli.console import check_at_once, show_findings, working
from tfgraft.model.options import Options
from tfgraft.runtime.progress import announce


def diff(
    a: Annotated[Path, shared.model_argument("A")],
    b: Annotated[Path, shared.model_argument("B")],
    op_library: shared.OpLibrary = None,
    as_json: shared.Json = False,
) -> None:
    """List how two models differ in structure and weights. Exits 1 if they do."""
    check_at_once([a, b], Options(op_library=op_library or ()))
    with working():
        from tfgraft.report.difference import render_diff
        from tfgraft.tools.difference import models

        announce("Comparing")
        found = models.diff(a, b, op_library=op_library or ())
    show_findings(found, render_diff, as_json)
    raise typer.Exit(0 if found.same else 1)
