"""`tfgraft plugins check`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tfgraft.cli import parameters as shared
from tfgraft.cli.console import check_at_once, show_findings, working
from tfgraft.model.options import Options


def check(
    plugin: Annotated[
        str,
        typer.Argument(
            metavar="PLUGIN",
            help="An installed plugin, a module, FILE.py, LIB.so or a built-in pass.",
        ),
    ],
    model: Annotated[
        list[Path] | None,
        typer.Option(help="Also try it on this model. May be repeated.", show_default=False),
    ] = None,
    graphs: Annotated[int, typer.Option(min=1, help="Random graphs for each check.")] = 40,
    out: Annotated[Path, typer.Option(help="The folder for a failing graph.")] = Path(),
    plugin_timeout: Annotated[
        float, typer.Option(min=0, help="Seconds for each call into a compiled plugin.")
    ] = Options.plugin_timeout,
    plugin_options: shared.PluginOptions = None,
    inputs: shared.Inputs = None,
    outputs: shared.Outputs = None,
    samples: shared.Samples = None,
    op_library: shared.OpLibrary = None,
    as_json: shared.Json = False,
) -> None:
    """Try a plugin on random graphs and on your models, and shrink a graph that it gets wrong."""
    options = Options(**shared.keywords(locals()))
    check_at_once(model or (), replace(options, plugins=[plugin]))
    with working():
        from tfgraft.report.conformance import render_conformance
        from tfgraft.tools.conformance import check_plugin

        result = check_plugin(plugin, model or (), graphs=graphs, folder=out, options=options)
    show_findings(result, render_conformance, as_json)
    if result.failure:
        raise typer.Exit(1)
