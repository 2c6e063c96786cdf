"""Edit the function behind a TF2 signature, with its description and its calls."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tensorflow.core.function.polymorphism.function_type import sanitize_arg_name
from tensorflow.core.protobuf.struct_pb2 import StructuredValue

from tfgraft.model.objects import ObjectGraph
from tfgraft_api import (
    Code,
    Function,
    Graph,
    Node,
    Shape,
    StatusError,
    Tensor,
    Value,
    calls,
    ops,
    reachable,
)
from tfgraft_api.graph.shape import shape_proto


class Wrapper:
    """It takes and returns dictionaries of tensors, as arguments and results in key order."""

    def __init__(self, objects: ObjectGraph, name: str, main: Graph) -> None:
        self._function, self._trace = main.library[name], objects.traces[name]
        self._descriptions = [
            node.bare_concrete_function
            for node in objects.nodes
            if node.bare_concrete_function.concrete_function_name == name
        ]
        self.calls = main.library.callers().get(name, [])
        positional, keywords = self._trace.canonicalized_input_signature.tuple_value.values
        self._inputs = keywords.dict_value.fields
        self._keys = sorted(self._inputs)
        arguments = len(self._function.arguments) - len(self._trace.bound_inputs)
        is_flat = all(spec.HasField("tensor_spec_value") for spec in self._inputs.values())
        if positional.tuple_value.values or not is_flat or len(self._keys) != arguments:
            raise StatusError(
                Code.UNIMPLEMENTED,
                f'The signature behind "{name}" takes more than named dense tensors, so it cannot '
                "be changed. Export the model again with the signature that you want.",
            )

    def narrow(self, position: int, shape: Shape) -> None:
        argument = self._function.arguments[position]
        if not shape.satisfies(argument.declared_shape):
            raise StatusError(
                Code.INVALID_ARGUMENT,
                f'The input "{self._keys[position]}" was traced for the shape '
                f"{argument.declared_shape}, which {shape} does not fit. Export the model again.",
            )
        self._inputs[self._keys[position]].tensor_spec_value.shape.CopyFrom(shape_proto(shape))
        for value in reachable([argument.output], _own_callee_arguments):
            value.node.graph.annotate(value.node, {"_output_shapes": [shape]})

    def pin(self, position: int, tensor: Tensor) -> None:
        body, argument = self._function.body, self._function.arguments[position]
        constant = body.add_constant(tensor, name=f"{argument.name}/value")
        body.replace_uses(argument.output, constant)
        for follower in list(argument.control_outputs):
            body.remove_control_edge(argument, follower)
        self._function.remove_from_signature(argument)
        # Passes can build the constant only into functions that no other caller shares.
        reachable([constant], _own_callee_arguments)
        for call in self.calls:
            calls.change_inputs(call, removed=[position])
        del self._inputs[self._keys[position]]
        self._describe_inputs()

    def rename_input(self, old: str, new: str) -> None:
        if old not in self._inputs:
            return
        order = _rename_field(
            self._trace.canonicalized_input_signature.tuple_value.values[1], old, new
        )
        arguments = self._function.arguments
        renamed = arguments[self._keys.index(old)]
        self._function.body.annotate(renamed, {"_user_specified_name": new})
        _reorder(self._function, arguments, order)
        for call in self.calls:
            inputs = [*(call.inputs[index] for index in order), *call.inputs[len(order) :]]
            call.graph.redefine(call, call.op, inputs, call.attrs)
        self._describe_inputs()

    def rename_output(self, old: str, new: str) -> dict[str, str]:
        """Returns the new name of each tensor of the main graph that has moved."""
        if old not in self._trace.output_signature.dict_value.fields:
            return {}
        order = _rename_field(self._trace.output_signature, old, new)
        if len(order) != len(self._function.results):
            raise StatusError(
                Code.UNIMPLEMENTED, f'"{old}" cannot be renamed beside sparse outputs.'
            )
        _reorder(self._function, self._function.results, order)
        return {
            old: new for call in self.calls for old, new in _reorder_outputs(call, order).items()
        }

    def _describe_inputs(self) -> None:
        keys = self._keys = sorted(self._inputs)
        for description in self._descriptions:
            description.argument_keywords[:] = keys
            description.allowed_positional_arguments = int(len(keys) == 1)
            for pair in description.function_spec.fullargspec.named_tuple_value.values:
                if pair.key == "kwonlyargs" and pair.value.list_value.values:
                    del pair.value.list_value.values[:]
                    names = (StructuredValue(string_value=sanitize_arg_name(key)) for key in keys)
                    pair.value.list_value.values.extend(names)
                elif pair.key == "kwonlydefaults":
                    for key in set(pair.value.dict_value.fields).difference(keys):
                        del pair.value.dict_value.fields[key]


def keep_outputs(
    objects: ObjectGraph, name: str, main: Graph, keys: Collection[str]
) -> dict[str, str]:
    """Drop a wrapper's other outputs. Returns the new name of each tensor that has moved."""
    function, fields = main.library[name], objects.traces[name].output_signature.dict_value.fields
    owners = [
        key
        for key in sorted(fields)
        for _ in range(fields[key].type_spec_value.num_flat_components or 1)
    ]
    gone = [port for port, key in enumerate(owners) if key not in keys]
    if not gone:
        return {}
    callers, named = main.library.callers().get(name, []), main.interface
    for value in (call.outputs[port] for call in callers for port in gone):
        if value.uses or f"{value.node.name}:{value.port}" in (*named.fetches, *named.keep):
            message = (
                f'--outputs: "{owners[value.port]}" cannot be dropped, as {value.name} is kept.'
            )
            raise StatusError(Code.INVALID_ARGUMENT, message)
    results = function.results
    function.remove_from_signature(*(results[port] for port in gone))
    for key in set(fields).difference(keys):
        del fields[key]
    kept = [port for port, key in enumerate(owners) if key in keys]
    moved: dict[str, str] = {}
    for call in callers:
        before = call.name
        calls.remove_outputs(call, gone)
        moved |= _moved_tensors(call, before, kept) if call.graph is main else {}
    return moved


def _moved_tensors(call: Node, before: str, order: Sequence[int]) -> dict[str, str]:
    """For a call that had the name `before`, and whose outputs were those at `order`."""
    if call.name == before and list(order) != list(range(len(order))):
        call.graph.retire_name(call, "reordered")
    ports = {f"{before}:{old}": f"{call.name}:{new}" for new, old in enumerate(order)}
    return {before: call.name, **ports}


def _own_callee_arguments(value: Value) -> list[Value]:
    """The arguments that `value` becomes, in functions that from now on nothing else calls."""
    library, arguments = value.node.graph.library, []
    for call, index in list(value.uses):
        if call.op in ops.PLAIN_CALLS and calls.callees(call):
            [function] = calls.callees(call)
            if function.name in library.pinned or len(library.callers()[function.name]) > 1:
                shared, function = function, function.copy(function.name)
                calls.retarget(call, shared.name, function.name)
            arguments.append(function.arguments[index].output)
    return arguments


def _rename_field(structure: StructuredValue, old: str, new: str) -> list[int]:
    """Returns, for each position in the new key order, the position that it had."""
    fields = structure.dict_value.fields
    before = [new if key == old else key for key in sorted(fields)]
    fields[new].CopyFrom(fields[old])
    del fields[old]
    if fields[new].HasField("tensor_spec_value"):
        fields[new].tensor_spec_value.name = new
    return [before.index(key) for key in sorted(fields)]


def _reorder(function: Function, nodes: Sequence[Node], order: Sequence[int]) -> None:
    for index, old in enumerate(order):
        function.body.update_attrs(nodes[old], index=index)


def _reorder_outputs(call: Node, order: Sequence[int]) -> dict[str, str]:
    graph = call.graph
    uses = [list(call.outputs[old].uses) for old in order]
    graph.update_attrs(call, Tout=[call.attrs["Tout"][old] for old in order])
    if shapes := call.annotations.get("_output_shapes"):
        reordered = {"_output_shapes": [shapes[old] for old in order]}
        graph.annotate(call, reordered)
    for value, users in zip(call.outputs, uses, strict=True):
        for user, index in users:
            graph.set_input(user, index, value)
    return _moved_tensors(call, call.name, order)
