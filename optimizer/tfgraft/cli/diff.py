"""`tfgraft diff`."""

from pathlib import Path
from typing import Annotated

import typer

from tfgraft.cli import parameters as shared
from tfgraft.cli.console import show_findings, working
from tfgraft.runtime.progress import announce


def diff(
    a: Annotated[Path, shared.model_argument("A")],
    b: Annotated[Path, shared.model_argument("B")],
    op_library: shared.OpLibrary = None,
    as_json: shared.Json = False,
) -> None:
    """List how two models differ in structure and weights. Exits 1 if they do."""
    with working():
        from tfgraft.report.difference import render_diff
        from tfgraft.tools.difference import models

        announce("Comparing")
        found = models.diff(a, b, op_library=op_library or ())
    show_findings(found, render_diff, as_json)
    raise typer.Exit(0 if found.same else 1)
