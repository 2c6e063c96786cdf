"""Follow a resource's handle, through calls, branches and loops, to whatever might write it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

from tfgraft_api import DType, Library, Node, Value, analysis, calls, ops, reachable
from tfgraft_api.graph.signature import input_ports

_TABLE_READS = ("LookupTableFindV2", "LookupTableSizeV2", "LookupTableExportV2")


def resource_name(node: Node) -> tuple[bool, str, str]:
    """Variable nodes with the same name here are one variable."""
    return node.op == "VarHandleOp", node.attrs["container"], node.attrs["shared_name"] or node.name


def unchangeable_functions(library: Library) -> set[str]:
    """Those that cannot lose a handle: they call themselves, or have a gradient or a twin."""
    with_gradient = (entry.function_name for entry in library.gradients.gradient)
    with_twin = (
        name
        for name in twinned_functions(library)
        if any(argument.output.dtype == "resource" for argument in library[name].arguments)
    )
    return calls.recursive_functions(library).union(with_gradient, with_twin)


def twinned_functions(library: Library) -> set[str]:
    """Those that the runtime may swap for one with the same arguments, such as cuDNN's LSTM."""
    marks = {f.name: f.attrs["api_implements"] for f in library if "api_implements" in f.attrs}
    counts = Counter(marks.values())
    return {name for name, mark in marks.items() if counts[mark] > 1}


class HandleFlow:
    """Holds for as long as the library is not edited."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._callers = library.callers()
        self._passed_to = cache(analysis.passed_to)
        self._invariants = cache(analysis.invariant_positions)
        self._unchangeable = unchangeable_functions(library)

    def possible_writers(self, handles: Iterable[Value], dtype: DType) -> list[Node]:
        """The nodes that do anything with the resource but read it, or that let it out of sight."""
        writers = []

        def aliases_of(handle: Value) -> Iterator[Value]:
            for user, index in handle.uses:
                aliases = self._aliases(user, index, dtype)
                if aliases is None or (aliases and user.is_preserved and _passes_on(user)):
                    writers.append(user)
                else:
                    yield from aliases

        reachable(handles, aliases_of)
        return writers

    def _aliases(self, user: Node, index: int, dtype: DType) -> list[Value] | None:
        """Where the handle goes from this use. None if the use is not known to be harmless."""
        if user.inputs[index].is_ref:
            ports = input_ports(user.attrs)
            if ports is not None and not ports[index].is_ref:
                return []
        if user.op in ops.VARIABLE_READS:
            is_plain = user.attrs["dtype"] is dtype and user.attrs.get("batch_dims", 0) >= 0
            return [] if is_plain else None
        if user.op in ops.VARIABLE_QUERIES or user.op in _TABLE_READS:
            return []
        if user.op in ops.FORWARDERS:
            return list(user.outputs)
        if user.op == "_Retval":
            return [] if self._only_closes_loops(user) else None
        return self._passed_on(user, index) if user.op in ops.CALLS else None

    def _passed_on(self, call: Node, index: int) -> list[Value] | None:
        arguments = self._passed_to(call)[index]
        if not arguments or not self._unchangeable.isdisjoint(call.attrs.functions):
            return None
        if call.op not in ops.LOOPS:
            return arguments
        body = self._library[call.attrs["body"].name]
        return [*arguments, call.outputs[index]] if index in self._invariants(body) else None

    def _only_closes_loops(self, result: Node) -> bool:
        function = result.graph.function
        assert function
        return (
            function.name not in self._library.entry_points
            and all(calls.is_loop_body(call, function) for call in self._callers[function.name])
            and result.attrs["index"] in self._invariants(function)
        )


def _passes_on(node: Node) -> bool:
    """Whether the handle is among the node's outputs, which freezing would change."""
    return node.op in ops.FORWARDERS or node.op in ops.LOOPS
