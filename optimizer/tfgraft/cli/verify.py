"""`tfgraft verify`."""

from pathlib import Path
from typing import Annotated

import typer

from tfgraft.cli import parameters as shared
from tfgraft.cli.console import check_at_once, show_findings, working
from tfgraft.cli.parameters import CHECKS, flag, model_argument
from tfgraft.model.options import Options
from tfgraft.runtime.progress import announce


def verify(
    original: Annotated[Path, model_argument("A")],
    optimized: Annotated[Path, model_argument("B")],
    inputs: shared.Inputs = None,
    outputs: shared.Outputs = None,
    keep: shared.Keep = None,
    signatures: shared.Signatures = None,
    tags: shared.Tags = None,
    set_shape: shared.SetShape = None,
    set_value: shared.SetValue = None,
    cut: shared.Cut = False,
    drop_padding: shared.DropPadding = False,
    rename: shared.Rename = None,
    weights: shared.Weights = None,
    samples: shared.Samples = None,
    tolerance: shared.Tolerance = None,
    exact: Annotated[bool, flag("--exact", "Demand the same bits.", CHECKS)] = False,
    fast_math: Annotated[
        bool, flag("--fast-math", "Allow for re-rounding in all arithmetic.", CHECKS)
    ] = False,
    op_library: shared.OpLibrary = None,
    as_json: shared.Json = False,
) -> None:
    """Check that B gives the answers of A. Exits with 1 unless it is seen to.

    If B is specialized, repeat the flags that made it.
    """
    keywords = shared.keywords(locals())
    check_at_once([original, optimized], Options(**keywords))
    with working(verifies=True):
        from tfgraft.report.verification import render_verification
        from tfgraft.tools import verifying
        from tfgraft.verification import Status

        announce("Verifying")
        verification = verifying.verify(original, optimized, **keywords)
    show_findings(verification, render_verification, as_json)
    if verification.status is not Status.VERIFIED:
        raise typer.Exit(1)
