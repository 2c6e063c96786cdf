"""Replace read-only variables by constants, in the functions where they are read."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import tensorflow as tf

from tfgraft.model.handles import twinned_functions, unchangeable_functions
from tfgraft.model.target import Target
from tfgraft_api import Function, Graph, Library, Node, Tensor, Value, calls, ops
from tfgraft_api.analysis.idioms import recognized_functions
from tfgraft_api.graph.function import ARG_DEF, RESOURCE_ID

_HANDLE_ANNOTATIONS = ("_output_shapes", "_handle_dtypes", "_handle_shapes", "_class")


@dataclass(frozen=True, eq=False)
class Frozen:
    """The value of a variable, or of a constant that functions capture."""

    name: str
    tensor: Tensor
    is_hidden: bool = False
    """Whether to spell it so that TensorFlow's own optimizer does not see a constant."""
    device: str = ""
    """Where the variable was pinned."""


@dataclass(frozen=True)
class _Binding:
    """The arguments that one caller wants built into a function."""

    values: tuple[tuple[int, Frozen], ...] = ()
    closes_loop: bool = False
    keeps_arguments: bool = False
    """Whether the caller goes on passing them, as values in the place of handles."""


def freeze(library: Library, frozen: Mapping[Value, Frozen], target: Target) -> None:
    """Build in the values of nodes of the main graph, and of arguments of entry points.

    Callers that pass the same values go on sharing one function. Others get a copy each.
    """
    order, freezer = calls.callers_first(library), _Freezer(library, frozen, target)
    freezer.rewrite(library.main, freezer.main_values())
    for function in order:
        freezer.specialize(function)


class _Freezer:
    def __init__(self, library: Library, frozen: Mapping[Value, Frozen], target: Target) -> None:
        self._library, self._frozen = library, frozen
        self._unchangeable = unchangeable_functions(library)
        if not target.is_cpu:
            self._unchangeable |= twinned_functions(library)
        self._pinned = library.pinned
        is_portable = library.compatibility.is_portable
        self._recognized = recognized_functions(library) if is_portable else set()
        self._variables = {f: v.node for v, f in frozen.items() if v.node.graph is library.main}
        self._requests: dict[str, dict[_Binding, list[Node]]] = defaultdict(dict)

    def main_values(self) -> dict[Value, Frozen]:
        graph = self._library.main
        values = {
            value: found for value, found in self._frozen.items() if value.node.graph is graph
        }
        for value, found in values.items():
            if value.op != "Const":
                _become(value.node, found)
        return values

    def specialize(self, function: Function) -> None:
        """Call it after all of the function's callers were rewritten."""
        requests = self._requests.pop(function.name, {})
        if function.name in self._pinned:
            arguments = enumerate(argument.output for argument in function.arguments)
            own = _Binding(tuple((i, self._frozen[v]) for i, v in arguments if v in self._frozen))
        else:
            own = _Binding() if _Binding() in requests else next(iter(requests), _Binding())
        for binding, callers in requests.items():
            if binding != own:
                twin = function.copy(function.name)
                for caller in callers:
                    calls.retarget(caller, function.name, twin.name)
                self._bind(twin, binding)
        self._bind(function, own)

    def _bind(self, function: Function, binding: _Binding) -> None:
        body, arguments, results = function.body, function.arguments, function.results
        values, gone = {}, []
        for index, found in binding.values:
            if binding.keeps_arguments:
                ends = [arguments[index], *([results[index]] if binding.closes_loop else [])]
                values[_take_value(ends, found.tensor)] = found
                continue
            constant = _become(body.add("NoOp", name=_node_name(found.name)), found)
            body.replace_uses(arguments[index].output, constant)
            _drop_control_outputs(arguments[index])
            values[constant] = found
            gone += [arguments[index], *([results[index]] if binding.closes_loop else [])]
        if gone:
            function.remove_from_signature(*gone)
            calls.detach_from_twins(function)
        self.rewrite(body, values)
        _remove_unused(values)
        for value, found in values.items():
            is_holder = value.op not in ops.FORWARDERS and not value.node.is_removed
            if is_holder and found in self._variables:
                body.hand_on(self._variables[found], value.node)

    def rewrite(self, graph: Graph, values: dict[Value, Frozen]) -> None:
        """Rewrite the uses of values that were handles, and note what is asked of callees."""
        references = set(self._library.calls_in(graph))
        for node in graph if values else self._library.calls_in(graph):
            if node in references:
                self._rewrite_call(node, values)
            elif node.inputs and node.inputs[0] in values:
                if node.op in ops.FORWARDERS and not node.is_fed:
                    _redefine(node, node.op.removeprefix("Ref"), node.attrs)
                    values.update(dict.fromkeys(node.outputs, values[node.inputs[0]]))
                elif node.op in ops.VARIABLE_READS or node.op in ops.VARIABLE_QUERIES:
                    _rewrite_read(node, values[node.inputs[0]].device)

    def _rewrite_call(self, call: Node, values: Mapping[Value, Frozen]) -> None:
        is_editable = calls.callees(call) and self._unchangeable.isdisjoint(call.functions)
        is_loop = call.op in ops.LOOPS
        first = calls.first_argument(call)
        bound = {
            index: values[value]
            for index, value in enumerate(call.inputs)
            if is_editable and index >= first and value in values
            if not is_loop or call.attrs["T"][index] is tf.resource
        }
        keeps_arguments = not self._recognized.isdisjoint(call.functions)
        if keeps_arguments:
            bound = {index: found for index, found in bound.items() if _takes_handle(call, index)}
        passed = tuple((index - first, found) for index, found in bound.items())
        for name in dict.fromkeys(call.functions):
            closes_loop = bool(bound) and calls.is_loop_body(call, self._library[name])
            binding = _Binding(passed, closes_loop, bool(bound) and keeps_arguments)
            self._requests[name].setdefault(binding, []).append(call)
        for index in bound:
            _keep_in_context(call, call.inputs[index])
            if is_loop:
                call.graph.replace_uses(call.outputs[index], call.inputs[index])
        if bound and keeps_arguments:
            calls.pass_values(call, {index: found.tensor.shape for index, found in bound.items()})
        elif bound:
            calls.change_inputs(call, removed=bound)


def _takes_handle(call: Node, index: int) -> bool:
    argument = calls.callees(call)[0].arguments[index - calls.first_argument(call)]
    return argument.attrs["T"] is tf.resource


def _take_value(ends: list[Node], tensor: Tensor) -> Value:
    """Make a handle's argument, and the result that closes its loop, fit the variable's value."""
    for node in ends:
        node.graph.update_attrs(node, T=tensor.dtype)
        node.graph.annotate(node, without=(*_HANDLE_ANNOTATIONS, ARG_DEF, RESOURCE_ID))
    ends[0].graph.annotate(ends[0], {"_output_shapes": [tensor.shape]})
    return ends[0].output


def _become(node: Node, found: Frozen) -> Value:
    graph = node.graph
    if found.is_hidden:
        default = graph.add_constant(found.tensor, name=f"{node.name}/value")
        graph.set_device(default.node, found.device)
        graph.redefine(node, "PlaceholderWithDefault", [default], {"shape": found.tensor.shape})
    else:
        graph.redefine(node, "Const", (), {"value": found.tensor})
    graph.set_device(node, found.device)
    graph.annotate(node, without=_HANDLE_ANNOTATIONS)
    return node.output


def _rewrite_read(node: Node, device: str) -> None:
    graph, value = node.graph, node.inputs[0]
    if device:  # It ran where its variable was. Anywhere else, the whole table would travel.
        graph.set_device(node, device)
    if node.op == "ReadVariableOp":
        _redefine(node, "Identity", {})
        if value.op == "Const" and not node.control_inputs and not node.is_preserved:
            graph.replace_uses(node.output, value)
            _drop_control_outputs(node)
            graph.remove(node)
    elif node.op == "ResourceGather":
        batch_dims = node.attrs["batch_dims"]
        axis = graph.add_constant(batch_dims, name=f"{node.name}/axis")
        _keep_in_context(axis.node, value)
        _redefine(node, "GatherV2", {"batch_dims": batch_dims}, axis)
    elif node.op == "ResourceGatherNd":
        _redefine(node, "GatherNd", {})
    elif node.op == "VariableShape":
        _redefine(node, "Shape", {"out_type": node.attrs["out_type"]})
    else:
        _keep_in_context(node, value)
        graph.set_inputs(node, ())
        _redefine(node, "Const", {"value": True})


def _redefine(node: Node, op: str, attrs: Mapping[str, object], *more_inputs: Value) -> None:
    node.graph.redefine(node, op, [*node.inputs, *more_inputs], attrs)
    node.graph.annotate(node, without=_HANDLE_ANNOTATIONS)


def _keep_in_context(node: Node, value: Value) -> None:
    """Tie a node to the v1 loop or branch that `value` is in, for want of a data edge."""
    if value.node.op in ops.FORWARDERS:
        pivot = node.graph.add("Identity", [value]) if value.op == "Switch" else value.node
        node.graph.add_control_edge(pivot, node)


def _drop_control_outputs(node: Node) -> None:
    for follower in list(node.control_outputs):
        node.graph.remove_control_edge(node, follower)


def _remove_unused(values: Mapping[Value, Frozen]) -> None:
    for node in reversed(dict.fromkeys(value.node for value in values)):
        if not node.is_used and not node.is_preserved:
            node.graph.remove(node)


def _node_name(name: str) -> str:
    """A saved variable's name is free text."""
    return re.sub(r"[^A-Za-z0-9_./-]", "_", name).lstrip("_/-") or "Const"
