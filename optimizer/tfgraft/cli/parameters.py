"""Arguments and flags that several commands take."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from tfgraft.model.options import Options

_PATHS = ("plugins", "op_library", "samples")
"""These may hold a comma."""


class WeightType(StrEnum):
    FLOAT16 = "float16"
    INT8 = "int8"


def flag(name: str, help_text: str, panel: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=help_text, rich_help_panel=panel, metavar=metavar)


def names_option(help_text: str, panel: str | None = None) -> Any:
    """A comma list, which may also be given several times."""
    return typer.Option(help=help_text, metavar="A,B", show_default=False, rich_help_panel=panel)


def keywords(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a command's parameters that are named like fields of `Options`, as their values."""
    found = {}
    for name in (each.name for each in fields(Options) if each.name in flags):
        given, hint = flags[name], f"--{name.replace('_', '-')}"
        if name == "set_shape":
            given = {key: _sizes(text) for key, text in assignments(hint, given).items()}
        elif name in ("set_value", "rename", "plugin_options"):
            given = assignments(hint.removesuffix("s"), given)
        elif isinstance(given, list) and name not in _PATHS:
            given = _names(given)
        found[name] = given.value if isinstance(given, WeightType) else given
    return found


def _names(lists: Iterable[str]) -> tuple[str, ...]:
    found = (name.strip() for text in lists for name in text.split(","))
    return tuple(dict.fromkeys(name for name in found if name))


def assignments(flag: str, texts: list[str] | None) -> dict[str, str]:
    found = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not name or not equals:
            raise typer.BadParameter(f"{text!r} is not of the form NAME=VALUE.", param_hint=flag)
        if name in found:
            raise typer.BadParameter(f"{name!r} is given twice.", param_hint=flag)
        found[name] = value
    return found


def _sizes(text: str) -> list[int | None]:
    parts = [part.strip() for part in text.strip("[]()").split(",") if part.strip()]
    if not all(part.isdecimal() or part in ("-1", "?", "None") for part in parts):
        message = f"{text!r} is not a list of sizes such as 1,224,224,3."
        raise typer.BadParameter(message, param_hint="--set-shape")
    return [int(part) if part.isdecimal() else None for part in parts]


def model_argument(metavar: str) -> Any:
    return typer.Argument(
        metavar=metavar, help="A SavedModel folder, or a .keras, .h5, .pb, .pbtxt or .meta file."
    )


_KEEP = "What to keep"
RUN = "What runs"
SPECIALIZE = "Specializing"
CHECKS = "Checks and output"

ModelPath = Annotated[Path, model_argument("MODEL")]
Inputs = Annotated[list[str] | None, names_option("Nodes or tensors that callers feed.", _KEEP)]
Outputs = Annotated[
    list[str] | None,
    names_option("Nodes or tensors that callers fetch. Default: all that nothing consumes.", _KEEP),
]
Keep = Annotated[list[str] | None, names_option("Further nodes that must survive.", _KEEP)]
Signatures = Annotated[list[str] | None, names_option("Only these signatures.", _KEEP)]
Tags = Annotated[list[str] | None, names_option("Only the meta graph with these tags.", _KEEP)]
KeepVariables = Annotated[
    bool, flag("--keep-variables", "Freeze nothing, to train further.", _KEEP)
]
PluginOptions = Annotated[
    list[str] | None,
    flag(
        "--plugin-option", "An option for the plugins; NAME.KEY is for one alone.", RUN, "KEY=VALUE"
    ),
]
OpLibrary = Annotated[
    list[str] | None,
    flag(
        "--op-library", "Load and trust these ops, such as tensorflow_text.", RUN, "FILE.so|MODULE"
    ),
]
SetShape = Annotated[
    list[str] | None,
    flag("--set-shape", "Fix an input's shape; -1 leaves a size free.", SPECIALIZE, "X=1,8"),
]
SetValue = Annotated[
    list[str] | None, flag("--set-value", "Pin an input to a constant.", SPECIALIZE, "X=1.0")
]
Cut = Annotated[
    bool, flag("--cut", "Make the --inputs placeholders; drop what fed them.", SPECIALIZE)
]
DropPadding = Annotated[
    bool, flag("--drop-padding", "Make outputs zero at padded positions.", SPECIALIZE)
]
Rename = Annotated[
    list[str] | None, flag("--rename", "Rename an input or output.", SPECIALIZE, "OLD=NEW")
]
Weights = Annotated[
    WeightType | None, flag("--weights", "Store large weights compactly (lossy).", SPECIALIZE)
]
_REQUESTS = "Your requests: TFRecord, JSON, CSV, NumPy, text, or a folder. May be repeated."
Samples = Annotated[list[Path] | None, flag("--samples", _REQUESTS, CHECKS, "PATH")]
WorkloadSamples = Annotated[
    list[Path] | None, typer.Option("--samples", metavar="PATH", help=_REQUESTS)
]
WorkloadShapes = Annotated[
    list[str] | None,
    typer.Option("--set-shape", metavar="X=1,8", help="An input's shape.", show_default=False),
]
Signature = Annotated[
    str | None, typer.Option(help="The signature to call. Default: serving_default.")
]
Threads = Annotated[
    int, typer.Option(min=1, help="The threads to time on, within an op and between ops.")
]
Tolerance = Annotated[
    float | None,
    typer.Option(
        min=0,
        help="The error to accept, relative to each output's largest value; with --weights, RMS.",
        rich_help_panel=CHECKS,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print data instead.", rich_help_panel=CHECKS)]
