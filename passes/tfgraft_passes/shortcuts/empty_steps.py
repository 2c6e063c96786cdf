"""Run a masked recurrent loop only at the steps that have a real token in some row.

The first step of each run of empty ones is run too. The others would only repeat it, so it gives
their outputs, and a batch that is all padding needs no case of its own.
"""

from typing import NamedTuple

import numpy as np

from tfgraft_api import (
    ROUNDING,
    Expr,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    Transaction,
    Value,
    again,
    decline,
    node_cost,
    op,
)
from tfgraft_passes.control_flow.editing import condition_and_body, editable_loops, pass_in
from tfgraft_passes.recurrent.loops import Loop, Variable, plain, while_loop
from tfgraft_passes.recurrent.timeline import Timeline, read_of
from tfgraft_passes.shortcuts.permission import check_values_may_decide
from tfgraft_passes.shortcuts.step_inputs import StepInputs, release_shapes
from tfgraft_passes.shortcuts.step_masks import StepMasks
from tfgraft_passes.shortcuts.worth import FLOPS_OF_AN_OP, pays

_LEAST_OPS = 500
"""In the whole loop. Finding the steps takes about 15, which is then 3% with nothing to skip."""
_USUAL_STEPS = 64


class _Schedule(NamedTuple):
    steps: Value
    """The numbers of the steps that are run."""
    turns: Value
    """How many they are."""
    stand_ins: Value
    """For every step, which of those that are run gives its output."""


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    if graph.function is not None:
        return
    rewriter = Rewriter(item, ROUNDING)
    for node in editable_loops(graph.library):
        if (loop := while_loop(node)) and StepMasks(loop).when_empty:
            with rewriter.transaction(node) as edit:
                check_values_may_decide(item.for_graph(node.graph), node)
                _check(loop)
                release_shapes(node, rewriter)
                _skip_empty_steps(while_loop(node) or loop, edit)


def _check(loop: Loop) -> None:
    if loop.has_effects or any(value.is_ref for value in loop.node.inputs):
        raise decline("the loop also has effects, or checks")
    limits = loop.limits()
    if any(isinstance(limit, Value) and _counts_flags(limit) for limit in limits):
        raise decline("a mask decides the number of its steps already")
    if any(each.finals for each in loop.variables if each.current in loop.counters):
        raise decline("the number of its steps is used")
    StepMasks(loop).check_empty_steps_repeat({v: w.inputs[2] for v, w in _writes(loop).items()})
    body = condition_and_body(loop.node)[1].body
    work = (node for node in body.nodes if node.inputs and node.outputs)
    step = sum(1 + (node_cost(node).flops or 0) / FLOPS_OF_AN_OP for node in work)
    steps = Timeline(limits).known_steps
    if not pays(step * (_USUAL_STEPS if steps is None else steps), _LEAST_OPS):
        raise decline("the loop is too small for it to pay")


def _counts_flags(limit: Value) -> bool:
    flags = limit.inputs[0].behind("Cast") if limit.op == "Sum" else limit
    return bool(flags.dtype == "bool")


def _writes(loop: Loop) -> dict[Variable, Value]:
    """The lists that the body only writes to: at the step's number, or always in one place."""
    found = {}
    for variable in loop.variables:
        write = plain(variable.next)
        if write.op != "TensorListSetItem" or [*variable.current.uses] != [(write.node, 0)]:
            continue
        is_stacked = not loop.node.is_preserved and all(
            user.op == "TensorListStack" for final in variable.finals for user in final.consumers
        )
        grows = write.attrs["resize_if_index_out_of_bounds"]  # Its length would count the turns.
        is_in_order = loop.is_counter(write.inputs[1]) and is_stacked and not grows
        if len(write.uses) == 1 and (is_in_order or loop.constant(write.inputs[1])):
            found[variable] = write
    return found


def _schedule(real: Expr, edit: Transaction) -> _Schedule:
    follows_real = op.ConcatV2([True], op.StridedSlice(real, [0], [-1], [1]), 0)
    # With no steps, the one element broadcasts to none.
    is_run = edit.build(op.LogicalOr(real, follows_real))
    ones = op.Cast(is_run, DstT="int32")
    steps = op.Cast(op.Reshape(op.Where(is_run), [-1]), DstT="int32")
    return _Schedule(*map(edit.build, (steps, op.Sum(ones, 0), op.Sub(op.Cumsum(ones, 0), 1))))


def _skip_empty_steps(loop: Loop, edit: Transaction) -> None:
    node, (test, body) = loop.node, condition_and_body(loop.node)
    all_steps = Timeline(loop.limits()).steps
    schedule = _schedule(StepMasks(loop).real_steps(all_steps), edit)
    in_order = {v: w for v, w in _writes(loop).items() if loop.is_counter(w.inputs[1])}
    counters = [each for each in loop.variables if each.current in loop.counters]
    turn = counters[0].current

    by_turn = {write.node for write in in_order.values()} | _shorten_reads(loop, schedule, edit)
    for variable in in_order:
        for stack in [user for final in variable.finals for user in final.consumers]:
            edit.replace(stack, _spread(stack, variable.start, schedule.stand_ins, all_steps))

    # The counters now count turns. All else that read them gets the step's own number.
    _, steps = pass_in(node, schedule.steps, "steps")
    turns = _pass_limit(loop, schedule.turns)
    for user in by_turn:  # Past any `Identity`, which gets the step's number.
        body.body.set_input(user, 1, turn)
    uses = [use for each in counters for use in each.current.uses if use[0] not in by_turn]
    zero, one = (body.body.add_constant(np.int32(number)) for number in (0, 1))
    step = body.body.add("GatherV2", [steps, turn, zero], name="step").output
    for user, index in uses:
        body.body.set_input(user, index, step)
    next_turn = body.body.add("AddV2", [turn, one], name="next_turn").output
    for each in counters:
        body.body.set_input(body.results[each.current.attrs["index"]], 0, next_turn)
    goes_on = test.body.add("Less", [counters[0].tested, turns], name="has_turns").output
    test.body.set_input(test.results[0], 0, goes_on)
    node.graph.retire_name(node, "shortened")


def _pass_limit(loop: Loop, limit: Value) -> Value:
    """As the condition sees it. One more variable would slow a small cell down by 3%."""
    for index, each in enumerate(loop.variables):
        is_spare = loop.outside(each.current) and len(each.current.uses) == 1 and not each.finals
        if is_spare and each.start.dtype == "int32" and each.start.likely_shape == ():
            loop.node.graph.set_input(loop.node, index, limit)
            return each.tested
    return pass_in(loop.node, limit, "turns")[0]


def _shorten_reads(loop: Loop, schedule: _Schedule, edit: Transaction) -> set[Node]:
    """Give the loop sequences of just the steps that it runs. Returns the nodes that read them."""
    inputs, body = StepInputs(loop.node), condition_and_body(loop.node)[1].body
    reads = {n: read for n in body if n.outputs and (read := read_of(n.output, loop))}
    shorter = {r: inputs.at(r.source, r.time_axis, schedule.steps) for r in reads.values()}
    found = set()
    for index, variable in enumerate(loop.variables):
        users = [user for user in variable.current.consumers if user.op != "_Retval"]
        is_only_read = users and all(user in reads for user in users)
        if not is_only_read or variable.finals or variable.tested.uses:
            continue
        if variable.start.op == "TensorListFromTensor":
            items = again(variable.start.node, shorter[reads[users[0]]], variable.start.inputs[1])
            loop.node.graph.set_input(loop.node, index, edit.build(items))
            found.update(users)
            continue
        for user in users:
            read = reads[user]
            _, sequence = pass_in(loop.node, edit.build(shorter[read]), "sequence")
            turn = next(each.current for each in loop.variables if each.current in loop.counters)
            axis = body.add_constant(np.int32(read.time_axis))
            body.redefine(user, "GatherV2", [sequence, turn, axis], {})
            found.add(user)
    return found


def _spread(stack: Node, empty: Value, stand_ins: Value, all_steps: Expr | int) -> Expr:
    """The loop has filled the front of the list. Places beyond its last step stay what they are."""
    stacked = again(stack, *stack.inputs)
    is_reserved = empty.op == "TensorListReserve"
    length = empty.inputs[1] if is_reserved else op.GatherV2(op.Shape(stacked), 0, 0)
    places = op.ConcatV2(stand_ins, op.Range(all_steps, length, 1), 0)
    return op.GatherV2(stacked, op.Reshape(places, op.Pack(length)), 0)  # For shape inference.
