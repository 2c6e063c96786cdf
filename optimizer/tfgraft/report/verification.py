"""What verification found, for the terminal."""

from collections.abc import Callable

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from tfgraft.model.formatting import some
from tfgraft.report.text import plain
from tfgraft.verification.result import Measure, OutputCheck, Status, Verification

_MOST_ROWS = 12
_STYLES = {Status.VERIFIED: "green", Status.MISMATCH: "red", Status.NOT_VERIFIED: "yellow"}


def render_verification(verification: Verification, with_errors: bool = True) -> RenderableType:
    title = verification.status.capitalize()
    if verification.status is Status.VERIFIED and verification.unchecked:
        title += " in part"
    style = f"bold {_STYLES[verification.status]}"
    lines: list[RenderableType] = [
        Text.assemble((f"{title}: ", style), plain(verification.summary))
    ]
    lines += map(plain, verification.problems[1:_MOST_ROWS])
    lines += map(plain, verification.samples.lines if verification.samples else ())
    if with_errors and verification.outputs:
        lines.append(_error_table(verification))
    if with_errors and _only_the_runtime_differs(verification):
        lines.append(plain("With Grappler off every bit agrees. The default runtime re-rounds."))
    lines += map(plain, _gaps(verification))
    return Group(*lines, *([plain(verification.advice)] if verification.advice else []))


def _only_the_runtime_differs(verification: Verification) -> bool:
    is_exact = verification.status is Status.VERIFIED and not verification.tolerance
    return is_exact and any(output.absolute_error for output in verification.outputs)


def error_columns(verification: Verification) -> dict[str, Callable[[OutputCheck], str]]:
    """Each heading, and the text under it for an output."""
    allowed = f"{verification.tolerance:g} allowed" if verification.tolerance else "exact"

    def heading(measure: Measure, text: str) -> str:
        if measure is not verification.measure:
            return text
        is_an_agreement = measure in (Measure.COSINE, Measure.TOP1)
        needed = format(1 - verification.tolerance, ".5f" if measure is Measure.COSINE else ".1%")
        return f"{text} ({needed} needed)" if is_an_agreement else f"{text} ({allowed})"

    columns: dict[str, Callable[[OutputCheck], str]] = {
        "largest error": lambda output: _figure(output.absolute_error),
        heading(Measure.LARGEST, "relative"): lambda o: _figure(o.relative_error),
    }
    if any(output.rms_error is not None for output in verification.outputs):
        columns |= {
            heading(Measure.RMS, "RMS"): lambda o: _optional(o.rms_error, ".2g"),
            heading(Measure.COSINE, "cosine"): lambda output: _optional(output.cosine, ".5f"),
            heading(Measure.TOP1, "same top-1"): lambda output: _optional(
                output.top1_agreement, ".1%"
            ),
        }
    return columns


def _error_table(verification: Verification) -> Table:
    columns = error_columns(verification)
    table = Table(Column("output", overflow="fold"), box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in columns:
        table.add_column(heading, justify="right")
    outputs = sorted(verification.outputs, key=_worst_first)
    for output in outputs[:_MOST_ROWS]:
        cells = (cell(output) for cell in columns.values())
        table.add_row(plain(output.name), *cells, style="" if output.matches else "red")
    if len(outputs) > _MOST_ROWS:
        table.add_row(f"{len(outputs) - _MOST_ROWS:,} more, none worse")
    return table


def _optional(figure: float | None, style: str) -> str:
    return "" if figure is None else format(figure, style)


def _worst_first(output: OutputCheck) -> tuple[bool, bool, float]:
    error = output.rms_error or output.relative_error or 0
    return output.matches, output.relative_error is not None, -error


def _figure(error: float | None) -> str:
    return "differs" if error is None else f"{error:.2g}"


def _gaps(verification: Verification) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for gap in verification.unchecked:
        by_reason.setdefault(gap.reason.removesuffix("."), []).append(gap.name)
    if verification.status is Status.NOT_VERIFIED and len(verification.unchecked) == 1:
        return []  # The summary has said it.
    gaps = [f"Not checked: {some(names)}: {reason}." for reason, names in by_reason.items()]
    return gaps[:_MOST_ROWS] + (["--json lists the rest."] if len(gaps) > _MOST_ROWS else [])
