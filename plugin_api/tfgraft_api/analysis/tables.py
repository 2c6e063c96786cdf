"""What an immutable lookup table holds, as far as the ops that fill it show."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

from tfgraft_api import ops
from tfgraft_api.analysis.intervals import ANYTHING, Range
from tfgraft_api.graph.calls import callees, first_argument
from tfgraft_api.graph.library import Library
from tfgraft_api.graph.node import Node, Value
from tfgraft_api.graph.order import reachable

MOST_ENTRIES = 2**40
"""No table in memory has more."""
_FILLERS = ("InitializeTable", "LookupTableImport")
_LINE_NUMBER = -1


@dataclass(frozen=True)
class Table:
    """A lookup table once it is filled. Before that, a lookup fails and its size is 0."""

    values: Range = ANYTHING
    size: int | None = None
    entries: Hashable = None
    """Equal for tables that give the same answers. None if the graph does not hold them."""

    def __or__(self, other: Table) -> Table:
        size = self.size if self.size == other.size else None
        entries = self.entries if self.entries == other.entries else None
        return Table(self.values | other.values, size, entries)


class Tables:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._callers = library.callers()

    def of(self, handle: Value) -> Table:
        """What holds for every table that the handle may be."""
        names = map(_name_of, self._origins(handle))
        found = [table for name in names for table in self._filled.get(name) or [Table()]]
        return reduce(operator.or_, found) if found else Table()

    @cached_property
    def _filled(self) -> dict[Hashable, list[Table]]:
        """By name, what each op that fills a table would leave in it."""
        found: dict[Hashable, list[Table]] = defaultdict(list)
        for graph in self._library.graphs:
            kinds = [t for t in graph.op_types if t.startswith(_FILLERS) or self._is_foreign(t)]
            for node in graph.find(*kinds):
                handles = [v for v in node.inputs if v.is_ref or v.dtype == "resource"]
                for origin in (each for handle in handles for each in self._origins(handle)):
                    if origin.op in ops.INPUTS or origin.op in ops.CALLS | ops.V1_CONTROL_FLOW:
                        return {}  # It may fill any table.
                    if (name := _name_of(origin)) is not None:
                        found[name].append(self._left_by(node))
        return found

    def _is_foreign(self, op: str) -> bool:
        return self._library.is_foreign(op) or self._library.get(op) is not None

    def _left_by(self, filler: Node) -> Table:
        if filler.op.startswith("InitializeTableFromTextFile"):
            count, first = filler.attrs["vocab_size"], filler.attrs["offset"]
            lines = Range(first, first + (count if count > 0 else MOST_ENTRIES) - 1)
            is_numbered = filler.attrs["value_index"] == _LINE_NUMBER
            return Table(lines, count if count > 0 else None) if is_numbered else Table()
        if not filler.op.startswith(_FILLERS) or len(filler.inputs) != 3:
            return Table()
        keys, values = ([v.constant for v in self._origins(each)] for each in filler.inputs[1:])
        tables = [
            Table(Range.of(v), len(set(k.array.flat)), (k.key, v.key)) if k and v else Table()
            for k in keys
            for v in values
        ]
        return reduce(operator.or_, tables) if tables else Table()

    def _origins(self, value: Value) -> list[Value]:
        """The values that it may be, past the ops and calls that only hand one on."""
        return [each for each in reachable([value], self._earlier) if not self._earlier(each)]

    def _earlier(self, value: Value) -> Sequence[Value]:
        node, direct = value.node, ops.CALLS - ops.LOOPS
        if value.op in ops.FORWARDERS:
            return value.inputs[:1]
        if value.op in direct:
            return [function.results[value.port].inputs[0] for function in callees(node)]
        if node.op == "_Arg":
            calls = self._callers.get(node.graph.function_name or "", [])
            if all(call.op in direct for call in calls):
                return [call.inputs[first_argument(call) + node.attrs["index"]] for call in calls]
        return ()


def _name_of(handle: Value) -> Hashable:
    """Equal for the nodes that open one immutable table, and None for anything else."""
    if handle.op not in ("HashTable", "HashTableV2"):
        return None
    node, attrs = handle.node, handle.attrs
    name = attrs["shared_name"] or (node.name if attrs["use_node_name_sharing"] else None)
    return name or node
