"""`tfgraft optimize`."""

from pathlib import Path
from typing import Annotated

import typer

from tfgraft.cli import interrupts
from tfgraft.cli import parameters as shared
from tfgraft.cli.console import check_at_once, collecting_rarely, show_findings, working
from tfgraft.cli.parameters import CHECKS, RUN, SPECIALIZE, flag, names_option
from tfgraft.model.options import Options
from tfgraft.runtime.progress import announce


def optimize(
    model: shared.ModelPath,
    out: Annotated[
        Path,
        typer.Argument(
            metavar="OUT", help="Where to write. A .pb or .pbtxt suffix gives a frozen GraphDef."
        ),
    ],
    inputs: shared.Inputs = None,
    outputs: shared.Outputs = None,
    keep: shared.Keep = None,
    signatures: shared.Signatures = None,
    tags: shared.Tags = None,
    keep_variables: shared.KeepVariables = False,
    device: Annotated[
        str | None,
        flag("--device", "The device type to optimize for; else the model's.", RUN, "TYPE"),
    ] = None,
    plugins: Annotated[
        list[str] | None,
        flag(
            "--plugin",
            "An installed plugin, a module, FILE.py, LIB.so or a built-in pass.",
            RUN,
            "PLUGIN",
        ),
    ] = None,
    plugin_options: shared.PluginOptions = None,
    plugin_timeout: Annotated[
        float, flag("--plugin-timeout", "For each call into a compiled plugin.", RUN, "SECONDS")
    ] = Options.plugin_timeout,
    op_library: shared.OpLibrary = None,
    passes: Annotated[list[str] | None, names_option("Only these built-in passes.", RUN)] = None,
    skip: Annotated[list[str] | None, names_option("Not these passes or plugins.", RUN)] = None,
    exact: Annotated[bool, flag("--exact", "Keep every bit of the results.", RUN)] = False,
    fast_math: Annotated[
        bool, flag("--fast-math", "Allow all that is equal in real arithmetic.", RUN)
    ] = False,
    portable: Annotated[
        bool, flag("--portable", "Stay convertible, as to TFLite or ONNX.", RUN)
    ] = False,
    tensorflow: Annotated[
        str | None,
        flag("--tensorflow", "The oldest release to write for; else the model's.", RUN, "2.15"),
    ] = None,
    tune: Annotated[
        bool, flag("--tune", "Time alternatives on this machine and keep the fastest.", RUN)
    ] = False,
    tune_budget: Annotated[
        float, flag("--tune-budget", "The time that --tune may take.", RUN, "SECONDS")
    ] = Options.tune_budget,
    xla: Annotated[
        bool, flag("--xla", "Tune, and let XLA compile the regions where that is faster.", RUN)
    ] = False,
    threads: Annotated[
        int, flag("--threads", "The threads to time and tune on.", RUN, "N")
    ] = Options.threads,
    set_shape: shared.SetShape = None,
    set_value: shared.SetValue = None,
    cut: shared.Cut = False,
    drop_padding: shared.DropPadding = False,
    strip: Annotated[
        list[str] | None, flag("--strip", "Remove these ops.", SPECIALIZE, "checks,debug")
    ] = None,
    set_device: Annotated[
        str | None, flag("--set-device", 'Pin every node; "" clears.', SPECIALIZE, "DEVICE")
    ] = None,
    rename: shared.Rename = None,
    weights: shared.Weights = None,
    samples: shared.Samples = None,
    tolerance: shared.Tolerance = None,
    verify: Annotated[
        bool, flag("--verify/--no-verify", "Compare the result with the original.", CHECKS)
    ] = True,
    require_verified: Annotated[
        bool, flag("--require-verified", "Fail unless every output is verified.", CHECKS)
    ] = False,
    min_speedup: Annotated[
        float | None, flag("--min-speedup", "Fail unless it is X times as fast.", CHECKS, "X")
    ] = None,
    explain: Annotated[
        list[str] | None, flag("--explain", "Tell what became of a node, and why.", CHECKS, "NODE")
    ] = None,
    dump_passes: Annotated[
        Path | None, flag("--dump-passes", "Write the graph after each pass.", CHECKS, "DIR")
    ] = None,
    html: Annotated[
        Path | None, flag("--html", "Write a report with pictures of the graph.", CHECKS, "FILE")
    ] = None,
    force: Annotated[bool, flag("--force", "Replace OUT and the --html file.", CHECKS)] = False,
    verbose: Annotated[
        bool, flag("--verbose", "Add the ops, passes, errors and variables.", CHECKS)
    ] = False,
    as_json: shared.Json = False,
) -> None:
    """Make a model smaller and faster, with the same answers."""
    options = Options(**shared.keywords(locals()))
    for message in options.misuses():
        raise typer.BadParameter(message)
    check_at_once([model], options, () if force else [out, html])
    with working(verifies=verify), collecting_rarely():
        from tfgraft.driver import optimization
        from tfgraft.model.reading import read_model
        from tfgraft.report.page import render_page
        from tfgraft.report.terminal import render_report

        announce("Reading")
        result = optimization.run(
            read_model(model),
            options,
            out,
            force=force,
            draw=render_page,
            before_publishing=interrupts.commit,
        )
    show_findings(result.report, lambda report: render_report(report, verbose), as_json)
