"""Fill the page's template. Whatever comes from the model is escaped by the template engine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from tfgraft.driver.optimization import Optimization
from tfgraft.model.formatting import show_shape
from tfgraft.report.highlights import changed_ops, listings, percent
from tfgraft.report.page.drawing import Drawing
from tfgraft.report.page.savings import NO_PASS, Saving
from tfgraft.report.page.times import Times
from tfgraft.report.profile import FIGURES, setting, tables
from tfgraft.report.speed import skipped_share, speed_lines
from tfgraft.report.text import size
from tfgraft.report.tuning import tuning_lines
from tfgraft.report.verification import error_columns
from tfgraft.report.workload import duration, flop_count
from tfgraft.tools.profiling.records import Profile
from tfgraft_api import StatusError

_PACKAGE = "tfgraft.report.page"
_LAYOUT_LIBRARY = ("dagre.min.js.LEGAL.txt", "dagre.min.js")
_SLOWEST_ROWS = 12
_MINUS = "\N{MINUS SIGN}"
_SCRIPTS = (
    "elements.js",
    "data.js",
    "scopes.js",
    "layout.js",
    "picture.js",
    "pane.js",
    "notes.js",
    "details.js",
    "search.js",
    "address.js",
    "main.js",
)


def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader(_PACKAGE, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": size, "duration": duration, "number": "{:,}".format}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(name)


def _title(path: str | None) -> str:
    """A page gets passed around, so it names the model but not the folders above it."""
    return Path(path).resolve().name if path else "GraphDef"


def render_profile_page(profile: Profile) -> str:
    return _template("profile.html").render(
        title=_title(profile.path),
        profile=profile,
        flops=flop_count(profile.flops),
        fed_inputs=_shapes(profile.inputs),
        setting=setting(profile),
        slowest=tables(profile, _SLOWEST_ROWS),
        everything=tables(profile, len(profile.nodes) + len(profile.scopes)),
        figures=FIGURES,
        style=_assets("page.css"),
    )


def render_page(result: Optimization) -> str:
    """If the two models were timed, this runs them again, to trace them."""
    report, speed, times, why_not_profiled = result.report, result.report.speed, None, ""
    try:
        times = Times.of(result, speed.threads) if speed else None
    except StatusError as error:
        why_not_profiled = error.message.partition("\n")[0]
    tuning = tuning_lines(report.tuning, report.contest) if report.contest else ()
    drawing = Drawing(result.explainers, times)
    savings = {each.name: drawing.savings.get(each.name, Saving()) for each in report.passes}
    return _template("page.html").render(
        title=_title(report.before.path),
        version=version("tfgraft"),
        report=report,
        listings=listings(report),
        notes=[*report.notes, *tuning],
        times=times if times and times.ops else None,
        why_not_profiled=why_not_profiled or "no op of either model did any work.",
        fed_inputs=_shapes(speed.inputs) if speed else [],
        changed_ops=changed_ops(report.before, report.after),
        error_columns=error_columns,
        percent=percent,
        saved=_saved,
        speed_lines=speed_lines(speed) if speed else [],
        skipped=skipped_share(speed) if speed else None,
        passes=sorted(report.passes, key=lambda each: -savings[each.name].seconds),
        savings=savings,
        rest=drawing.savings.get(NO_PASS, Saving()),
        whole=Saving(
            sum(each.seconds for each in drawing.savings.values()),
            sum(each.flops for each in drawing.savings.values()),
        ),
        drawing=drawing.data(report.passes) | {"saved": _saved_by_pass(drawing.savings)},
        style=_assets("page.css"),
        layout_library=_assets(*_LAYOUT_LIBRARY),
        script=_assets(*_SCRIPTS),
    )


def _saved(saving: Saving) -> tuple[str, str]:
    """Its time and its arithmetic. Work that was added has a minus sign."""
    seconds, flops = round(saving.seconds, 7), saving.flops
    return (
        f"{_MINUS * (seconds < 0)}{duration(abs(seconds))}" if seconds else "",
        f"{_MINUS * (flops < 0)}{flop_count(abs(flops))}" if flops else "",
    )


def _saved_by_pass(savings: Mapping[str, Saving]) -> list[tuple[str, str, str]]:
    return [(name, *_saved(saving)) for name, saving in savings.items()]


def _shapes(inputs: Mapping[str, Sequence[int]]) -> list[str]:
    return [f"{key} {show_shape(shape)}" for key, shape in inputs.items()]


def _assets(*names: str) -> Markup:
    folder = files(_PACKAGE) / "assets"
    return Markup("\n".join((folder / name).read_text(encoding="utf-8") for name in names))
