"""The ops that plugins have described with `declare_op`. Like TensorFlow's, they are global."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType
from typing import Any

from tensorflow.core.framework.op_def_pb2 import OpDef

from tfgraft_api.status import Code, StatusError


@dataclass(frozen=True)
class Declaration:
    op_def: OpDef
    reference: Callable[..., Any] | None
    module: str
    """The name of the module that made it. All of a notebook's cells share one."""
    place: str
    """Its file and line."""

    def differs_from(self, other: Declaration) -> bool:
        if self is other:
            return False
        return self.op_def != other.op_def or _content(self.reference) != _content(other.reference)

    def clash_with(self, later: Declaration) -> str:
        return (
            f'the op "{self.op_def.name}" was declared at {self.place}, and then differently at '
            f"{later.place}. An op has one meaning: share one declaration, or rename one of them."
        )


_DECLARED: dict[str, Declaration] = {}
_used_together: ContextVar[dict[str, Declaration] | None] = ContextVar("declared", default=None)


def declare(declared: Declaration) -> None:
    name = declared.op_def.name
    if (together := _used_together.get()) is not None:
        first = together.setdefault(name, declared)
        if first.differs_from(declared):
            raise StatusError(Code.FAILED_PRECONDITION, first.clash_with(declared))
    _DECLARED[name] = declared


def declaration(op: str) -> Declaration | None:
    return _DECLARED.get(op)


@contextmanager
def declaring_together() -> Iterator[None]:
    """The block loads the plugins of one run, which must agree on what each op means."""
    token = _used_together.set({})
    try:
        yield
    finally:
        _used_together.reset(token)


def _content(value: object, enclosing: tuple[object, ...] = ()) -> object:
    """What a function does, as opposed to where it stands: its code, and the values it uses."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [_content(each) for each in value.co_consts]
    if not inspect.isfunction(value):
        return repr(value)
    if any(value is each for each in enclosing):
        return "itself"
    used = inspect.getclosurevars(value)
    values = [*used.nonlocals.items(), *sorted(used.globals.items())]
    inner = [_content(each, (*enclosing, value)) for _, each in values]
    return _content(value.__code__), repr((value.__defaults__, value.__kwdefaults__)), inner
