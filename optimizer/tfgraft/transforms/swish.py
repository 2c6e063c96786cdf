"""`tf.nn.silu` has a custom gradient only to save memory, so the default one can take over."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction

from tfgraft.model.objects import ObjectGraph
from tfgraft_api import Library, Node, Value, bottom_up, split_name
from tfgraft_api.graph.node import CUSTOM_GRADIENT

# Both formulas are polynomials in these, so we compare them exactly, at a point with no pattern.
_X, _BETA, _SIGMOID, _UPSTREAM = map(Fraction, (math.pi, math.e, math.sin(1), math.log(7)))


def unmark_swishes(library: Library, objects: ObjectGraph) -> None:
    registered = library.gradients.registered_gradients
    gradients = {each.registered_op_type: each.gradient_func for each in registered}
    for function in library:
        for node in function.body.find("IdentityN"):
            name = gradients.get(node.custom_gradient, "")
            if name in objects.traces and library.get(name) and _is_swish(node, name, objects):
                function.body.annotate(node, without=(CUSTOM_GRADIENT,))


def _is_swish(node: Node, gradient_name: str, objects: ObjectGraph) -> bool:
    """The node takes the result, x and, in later versions, a factor of x inside the sigmoid."""
    if len(node.inputs) not in (2, 3) or any(value.uses for value in node.outputs[1:]):
        return False
    result, x, *factors = node.inputs
    if any(_scalar(factor.behind("Cast")) is None for factor in factors):
        return False
    logits = _X * _BETA if factors else _X
    known = {x: _X, **dict.fromkeys(factors, _BETA)}
    gradient, trace = node.graph.library[gradient_name], objects.traces[gradient_name]
    returned = [each.HasField("none_value") for each in trace.output_signature.list_value.values]
    arguments = [argument.output for argument in gradient.arguments]
    if returned[:2] != [True, False] or not gradient.results or not arguments:
        return False
    given = {arguments[0]: _UPSTREAM}
    for argument, index in zip(arguments[len(node.inputs) :], trace.bound_inputs, strict=False):
        if value := _captured_beside(node, index, objects):
            given |= {argument: known[value]} if value in known else {}
    slope = _SIGMOID * (1 + logits * (1 - _SIGMOID))
    return (
        _evaluate(result, known, logits) == _X * _SIGMOID
        and _evaluate(gradient.results[0].inputs[0], given, logits) == _UPSTREAM * slope
    )


def _captured_beside(node: Node, index: int, objects: ObjectGraph) -> Value | None:
    if not 0 <= index < len(objects.nodes):
        return None
    captured, graph = objects.nodes[index].captured_tensor, node.graph
    is_here = captured.concrete_function == graph.function_name
    return graph.value(captured.name) if is_here and split_name(captured.name)[0] in graph else None


def _scalar(value: Value) -> Fraction | None:
    tensor = value.constant
    if tensor is None or tensor.shape or not tensor.dtype.is_floating:
        return None
    number = float(tensor.array)
    return Fraction(number) if math.isfinite(number) else None


def _evaluate(start: Value, known: Mapping[Value, Fraction], logits: Fraction) -> Fraction | None:
    found: dict[Value, Fraction | None] = dict(known)
    return bottom_up(start, lambda v: v.inputs[:2], lambda v: _step(v, found, logits), found)


def _step(
    value: Value, found: Mapping[Value, Fraction | None], logits: Fraction
) -> Fraction | None:
    if value.op == "Const" or value.node.custom_gradient:
        return _scalar(value)
    match value.op, *map(found.get, value.inputs[:2]):
        case "Identity", Fraction() as a:
            return a
        case "Sigmoid", Fraction() as a if a == logits:
            return _SIGMOID
        case "Mul", Fraction() as a, Fraction() as b:
            return a * b
        case "Add" | "AddV2", Fraction() as a, Fraction() as b:
            return a + b
        case "Sub", Fraction() as a, Fraction() as b:
            return a - b
    return None
