"""`tfgraft inspect`."""

from tfgraft.cli import parameters as shared
from tfgraft.cli.console import check_at_once, show, show_findings, working
from tfgraft.model.options import Options
from tfgraft.report.text import plain
from tfgraft.runtime.progress import announce


def inspect(
    model: shared.ModelPath,
    samples: shared.WorkloadSamples = None,
    set_shape: shared.WorkloadShapes = None,
    op_library: shared.OpLibrary = None,
    as_json: shared.Json = False,
) -> None:
    """Show a model's inputs, outputs, ops and weights, and how to optimize it."""
    keywords = shared.keywords(locals())
    check_at_once([model], Options(**keywords))
    with working():
        from tfgraft.report.inspection import render_inspection
        from tfgraft.tools.inspection import survey

        announce("Inspecting")
        found = survey.inspect(model, **keywords)
    show_findings(found, render_inspection, as_json)
    if not as_json:
        show(plain("To optimize it", "bold"))
        print(plain(f"  {found.command}"))  # On one line, so that it can be pasted.
