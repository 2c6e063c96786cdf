"""What the conformance suite found."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from tfgraft.model.formatting import PlainData


class Check(StrEnum):
    REGISTRATION = "registration"
    LIFECYCLE = "lifecycle"
    WELL_FORMED = "well-formed graphs"
    DETERMINISM = "determinism"
    RESULTS = "equal results"
    PRESERVED = "preserved nodes"
    FEEDS = "fed nodes"
    CONTROL_EDGES = "control edges"
    CONDITIONALS = "conditionals"
    LOOPS = "loops"
    FUNCTIONS = "functions"
    STRINGS = "strings and tables"
    UNUSUAL = "small integers and rank 6"
    SEQUENCES = "sequences"
    TRANSFORMERS = "transformers"
    COMPILED = "XLA functions"
    MODELS = "your models"
    RULES = "every rule fires"


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_EXERCISED = "not exercised"
    """The plugin changed none of the graphs."""
    NOT_COMPARED = "not compared"
    """Nothing that the plugin changed could be run."""


@dataclass
class Row:
    check: Check
    status: Status = Status.PASSED
    graphs: int = 0
    changed: int = 0
    compared: int = 0


@dataclass
class RuleRow:
    rule: str
    status: Status = Status.NOT_EXERCISED
    fired: int = 0
    """In how many graphs."""
    compared: int = 0
    reason: str = ""
    """Why it last declined, if it never fired."""


@dataclass(frozen=True)
class Failure:
    check: Check
    message: str
    graph: str | None = None
    """The smallest failing graph that was found, as text for people."""
    file: str | None = None
    """That graph as a .pbtxt."""
    flags: tuple[str, ...] = ()
    """What tells `tfgraft optimize` how that graph is used."""


@dataclass
class Conformance(PlainData):
    plugin: str
    rows: list[Row] = field(default_factory=list)
    """The checks that ran. The suite stops at the first failure."""
    rules: list[RuleRow] = field(default_factory=list)
    failure: Failure | None = None
    notes: list[str] = field(default_factory=list)
