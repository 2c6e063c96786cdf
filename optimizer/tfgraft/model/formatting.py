"""How lists, types, shapes, attributes, places and findings are written for people and tools."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from tfgraft_api import DType, FunctionRef, Shape, Tensor

_MOST_ELEMENTS = 8
_MOST_CHARACTERS = 100


class PlainData:
    """A dataclass that a command can print as JSON."""

    def as_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self)  # type: ignore[call-overload, no-any-return]


def headline(message: str) -> str:
    """Its first line, to go inside another sentence."""
    return message.partition("\n")[0].removesuffix(".")


def place(node: str, function: str | None) -> str:
    """A node's name, with its function if it is in one. `--explain` reads this form."""
    return f"{node}@{function}" if function else node


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int = 4) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def show_shape(sizes: Sequence[int | None] | None) -> str:
    """Such as `[?, 3]`, or `[...]` for an unknown rank."""
    shown = ["..."] if sizes is None else ["?" if size is None else str(size) for size in sizes]
    return f"[{', '.join(shown)}]"


def spec(dtype: str | None, sizes: Sequence[int | None] | None) -> str:
    return (dtype or "unknown") + show_shape(sizes)


def attribute(value: Any) -> str:
    """A short form of an attribute's value."""
    if isinstance(value, Tensor):
        text = spec(value.dtype.name, value.shape.as_list())
        if value.size <= _MOST_ELEMENTS and value.is_readable:
            elements = ", ".join(map(str, value.array.flat))
            text += f"({elements})"
    elif isinstance(value, tuple) and not isinstance(value, Shape):
        text = f"[{', '.join(map(attribute, value))}]"
    elif isinstance(value, DType | FunctionRef):
        text = value.name
    elif isinstance(value, float):
        text = f"{value:.8g}"
    else:
        text = "unknown" if value is None else repr(value)
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
