"""Functions that must keep one signature, with every node that runs them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import networkx as nx

from tfgraft_api import Function, Library, Node, analysis, calls, ops
from tfgraft_passes.functions.facts import is_sealed


@dataclass
class Family:
    """The branches of an `If`, say, and any other node that runs one of them."""

    calls: list[Node]
    functions: list[Function]

    @property
    def is_loop(self) -> bool:
        return self.calls[0].op in ops.LOOPS

    @cached_property
    def bodies(self) -> list[Function]:
        """The functions whose results are the calls' outputs: all but a loop's condition."""
        tests = {call.attrs["cond"].name for call in self.calls if call.op in ops.LOOPS}
        return [function for function in self.functions if function.name not in tests]

    @property
    def has_fixed_outputs(self) -> bool:
        return any(call.is_preserved for call in self.calls)

    def drop(self, arguments: Collection[int], results: Collection[int]) -> None:
        """Remove results that no caller uses, and arguments that only those results use."""
        for function in self.functions:
            gone = _only(function.results, results) if function in self.bodies else []
            unused = _only(function.arguments, arguments)
            function.remove_from_signature(*analysis.descendants([*unused, *gone]))
        for call in self.calls:
            if not self.is_loop:
                calls.remove_outputs(call, results)
            first = calls.first_argument(call)
            calls.change_inputs(call, removed={first + index for index in arguments})


def editable_families(library: Library) -> list[Family]:
    """The families whose signature nothing else relies on, callers before their callees."""
    links: nx.Graph[Node | str] = nx.Graph()
    for name, nodes in library.callers().items():
        links.add_edges_from((call, name) for call in nodes)
    position = {member: index for index, member in enumerate(links)}
    pinned, families = library.pinned | analysis.compiled_with_random_ops(library), []
    for component in nx.connected_components(links):
        members = sorted(component, key=position.__getitem__)
        names = [member for member in members if isinstance(member, str)]
        functions = [function for name in names if (function := library.get(name))]
        family = Family([member for member in members if isinstance(member, Node)], functions)
        if len(functions) == len(names) and pinned.isdisjoint(names) and _is_editable(family):
            families.append(family)
    depths = nx.single_source_shortest_path_length(library.call_graph(), "")
    return sorted(families, key=lambda family: depths.get(family.functions[0].name, 0))


def _is_editable(family: Family) -> bool:
    for call in family.calls:
        if not call.is_call or call.is_fed or call.annotations.functions:
            return False
        if (call.op in ops.LOOPS) != family.is_loop:
            return False
    loop_bodies = {call.attrs["body"].name for call in family.calls if call.op in ops.LOOPS}
    has_one_role = loop_bodies <= {function.name for function in family.bodies}
    return has_one_role and not any(map(is_sealed, family.functions))


def _only(nodes: Sequence[Node], indices: Collection[int]) -> list[Node]:
    return [node for index, node in enumerate(nodes) if index in indices]
