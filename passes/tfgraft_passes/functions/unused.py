"""Remove the arguments, results and loop variables that nothing needs."""

from collections.abc import Sequence
from itertools import takewhile

from tfgraft_api import (
    EXACT,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    ops,
    reachable,
)
from tfgraft_passes.functions.facts import carries_gradients
from tfgraft_passes.functions.family import Family, editable_families


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if graph.function is not None or not len(graph.library):
        return
    rewriter = Rewriter(item, EXACT)
    for family in editable_families(graph.library):
        if any(call.is_removed for call in family.calls):
            continue  # The next round sees the callers that are left.
        for call in family.calls:
            _release_waiting_nodes(call, rewriter)
        arguments, results = _unused_positions(family)
        if arguments or results:
            with rewriter.transaction(*family.calls):
                family.drop(arguments, results)


def _release_waiting_nodes(call: Node, rewriter: Rewriter) -> None:
    """A control edge from a call without effects stands only for what the call waits for."""
    graph, anchors = call.graph, rewriter.anchors
    if not call.control_outputs or not graph.library.is_skippable(call):
        return
    with rewriter.transaction(call) as edit:
        for target in list(call.control_outputs):
            graph.remove_control_edge(call, target)
            edit.wait_for(target, anchors.above(call))
    anchors.forget()


def _unused_positions(family: Family) -> tuple[set[int], set[int]]:
    """The positions of the arguments, and of the results, that can go."""
    every_argument = set(range(len(family.functions[0].arguments)))
    every_result = set(range(len(family.calls[0].outputs)))
    used = {value.port for call in family.calls for value in call.outputs if value.uses}
    if family.has_fixed_outputs:
        used = every_result
    if not family.is_loop:
        return every_argument - _arguments_for(used, family), every_result - used
    used |= _arguments_for(used, family)
    if counters := _kept_for_the_gradient(family.calls[0], used) - used:
        used |= counters | _arguments_for(counters, family)
    # TensorFlow cannot lower a loop that has no variable, or only resources.
    is_a_loop_still = any(family.calls[0].outputs[index].dtype != "resource" for index in used)
    unused = every_argument - used if is_a_loop_still else set()
    return unused, unused


def _arguments_for(positions: set[int], family: Family) -> set[int]:
    """Those that are needed by the results at these positions, or by what always runs."""
    results = list(zip(*(body.results for body in family.bodies), strict=True))

    def needed_by(node: Node) -> Sequence[Node]:
        is_carried = family.is_loop and node.op == "_Arg"
        return results[node.attrs["index"]] if is_carried else node.producers

    starts = [result for index in positions for result in results[index]]
    for function in family.functions:
        starts += [node for node in function.body.always_run if node.op not in ops.FUNCTION_ENDS]
        starts += [] if function in family.bodies else function.results
    return {node.attrs["index"] for node in reachable(starts, needed_by) if node.op == "_Arg"}


def _kept_for_the_gradient(loop: Node, used: set[int]) -> set[int]:
    """TensorFlow takes a loop's first variable for its count of steps, and the next for a limit."""
    if not carries_gradients(loop.outputs[index] for index in used):
        return set()
    return {value.port for value in takewhile(lambda v: v.dtype.is_integer, loop.outputs[:2])}
