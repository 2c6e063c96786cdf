"""Tell functions what their callers know, and callers what their functions know."""

from collections.abc import Hashable, Iterable

from tfgraft_api import (
    EXACT,
    GROWTH_ALLOWANCE,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    Tensor,
    Value,
    analysis,
    ops,
    passed_arguments,
)
from tfgraft_passes.functions.family import Family, editable_families

_SMALL_RESULT_BYTES = 256


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if graph.function is not None or not len(graph.library):
        return
    rewriter = Rewriter(item, EXACT)
    families = editable_families(graph.library)
    passed = (value for family in families for call in family.calls for value in call.inputs)
    # TensorFlow's own optimizer would round differently if it saw that these are constants.
    held_back = analysis.rounding_sensitive(
        graph.library, [value for value in passed if value.constant], poles=True
    )
    for family in families:
        with rewriter.transaction():
            _forward_results(family, rewriter)
            _specialize_arguments(family, held_back)
            if family.is_loop:
                _merge_counters(family)


def _steady_positions(family: Family) -> list[int]:
    """The arguments that keep the value that the call passes."""
    if not family.is_loop:
        return list(range(len(family.functions[0].arguments)))
    return sorted(set.intersection(*map(analysis.invariant_positions, family.bodies)))


def _specialize_arguments(family: Family, held_back: set[Value]) -> None:
    """Use a constant for an argument that always is one, and one argument for two equal ones."""
    passed = list(zip(*map(passed_arguments, family.calls), strict=True))
    received = list(zip(*(function.arguments for function in family.functions), strict=True))
    first_passed_at: dict[tuple[Value, ...], int] = {}
    for index in _steady_positions(family):
        first = first_passed_at.setdefault(passed[index], index)
        tensor = _common_constant(passed[index]) if held_back.isdisjoint(passed[index]) else None
        read = [argument for argument in received[index] if _readers(argument, family)]
        if tensor is not None and _is_worth_copying(tensor, passed[index], len(read)):
            for argument in read:
                constant = argument.graph.add_constant(tensor, name=f"{argument.name}/constant")
                _redirect(argument, constant, family)
        # A call may have marked one of two equal handles as only read.
        elif first != index and passed[index][0].dtype != "resource":
            for argument, twin in zip(received[index], received[first], strict=True):
                _redirect(argument, twin.output, family)


def _merge_counters(family: Family) -> None:
    """`tf.while_loop` counts the steps itself, whether or not its caller does too."""
    received = list(zip(*(function.arguments for function in family.functions), strict=True))
    steps = [list(map(_increment, body.arguments, body.results)) for body in family.bodies]
    first_alike: dict[Hashable, int] = {}
    for index, arguments in enumerate(received):
        increments = tuple(each[index] for each in steps)
        if None in increments:
            continue
        starts = tuple(call.inputs[index] for call in family.calls)
        if (first := first_alike.setdefault((starts, increments), index)) != index:
            for argument, twin in zip(arguments, received[first], strict=True):
                _redirect(argument, twin.output, family)


def _increment(argument: Node, result: Node) -> Hashable:
    """What each step adds to a loop variable, if that is a constant."""
    total = result.inputs[0]
    if total.op not in ops.ADDS or total.inputs[0] is not argument.output:
        return None
    # A control input may order what the counter's readers do in the next step.
    tensor = None if total.node.control_inputs else total.inputs[1].constant
    return tensor and tensor.key


def _readers(argument: Node, family: Family) -> list[tuple[Node, int]]:
    """An argument's uses, but for a loop's handing it on to the next step."""
    own = argument.attrs["index"] if family.is_loop else None
    is_body = argument.graph.function in family.bodies
    return [
        (user, index)
        for user, index in argument.output.uses
        if not (is_body and user.op == "_Retval" and user.attrs["index"] == own)
    ]


def _redirect(argument: Node, value: Value, family: Family) -> None:
    for user, index in _readers(argument, family):
        argument.graph.set_input(user, index, value)


def _common_constant(values: Iterable[Value]) -> Tensor | None:
    first, *others = (value.constant for value in values)
    is_common = first is not None and all(t is not None and t.key == first.key for t in others)
    return first if is_common else None


def _is_worth_copying(tensor: Tensor, passed: tuple[Value, ...], copies: int) -> bool:
    """Weights may move, but not multiply."""
    if tensor.nbytes * copies <= GROWTH_ALLOWANCE:
        return True
    freed = {value for value in passed if len(value.uses) == passed.count(value)}
    return copies <= sum(not value.node.is_preserved for value in freed)


def _forward_results(family: Family, rewriter: Rewriter) -> None:
    """Let callers use what they passed, a constant or another output, where a result is that."""
    if family.is_loop:
        for index in _steady_positions(family):
            for call in family.calls:
                _forward(call.outputs[index], call.inputs[index], rewriter)
        return
    returned = zip(*([r.inputs[0] for r in body.results] for body in family.bodies), strict=True)
    first_returned_at: dict[Hashable, int] = {}
    for index, values in enumerate(returned):
        first = first_returned_at.setdefault(values, index)
        for call in family.calls:
            output = call.outputs[index]
            if first != index and output.uses:
                call.graph.replace_uses(output, call.outputs[first])
            elif (known := _known_result(values, call)) is not None:
                _forward(output, known, rewriter)


def _known_result(values: tuple[Value, ...], call: Node) -> Value | Tensor | None:
    positions = {v.attrs["index"] if v.op == "_Arg" else None for v in values}
    if len(positions) == 1 and (position := positions.pop()) is not None:
        return passed_arguments(call)[int(position)]
    tensor = _common_constant(values)
    return tensor if tensor is not None and tensor.nbytes <= _SMALL_RESULT_BYTES else None


def _forward(output: Value, known: Value | Tensor, rewriter: Rewriter) -> None:
    # What comes after a call with effects must go on waiting for it, so nothing would be saved.
    if output.uses and output.node not in rewriter.anchors.of(output):
        rewriter.replace(output, known)
