"""Replace loops over LSTM cells by `BlockLSTM`, which runs a whole sequence in one kernel."""

from tfgraft_api import (
    ROUNDING,
    Anchors,
    Expr,
    Graph,
    GrapplerItem,
    Node,
    Replacement,
    Rewriter,
    Shape,
    Transaction,
    Value,
    analysis,
    decline,
    op,
    ops,
    reachable,
)
from tfgraft_passes.constants import is_scalar
from tfgraft_passes.recurrent.block import run_cell
from tfgraft_passes.recurrent.cells import Cell, cells_in, declared_batch
from tfgraft_passes.recurrent.loops import Loop, Variable, loops_in, plain
from tfgraft_passes.recurrent.timeline import Sequence, Timeline, check_read, read_of

_ARRAY_INPUTS = ("TensorArrayV3", "TensorArrayScatterV3")
_MOST_WEIGHT_BYTES = 2 << 20
"""The fused kernel reads them all at every step, on one thread, which hurts outside the cache."""


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    rewriter = Rewriter(item, ROUNDING)
    for loop in loops_in(graph):
        with rewriter.transaction(loop.node) as edit:
            _check_surroundings(loop, rewriter.anchors)
            _replace(loop, item, edit)


def _check_surroundings(loop: Loop, anchors: Anchors) -> None:
    entries = [node for node in loop.parts if node.op in ops.LOOPS | ops.ENTERS]
    inputs = [value for node in entries for value in node.inputs]
    if any(value.is_ref for value in inputs):
        raise decline("the loop takes a reference variable")
    if loop.node.op not in ops.LOOPS and any(anchors.is_in_loop(value.node) for value in inputs):
        raise decline("the loop is inside another v1 loop")


def _replace(loop: Loop, item: GrapplerItem, edit: Transaction) -> None:
    if (function := loop.node.graph.function) and function.set_aside_by == "lstm":
        raise decline("it runs only for batches at which the fused kernel is slower")
    if not (cells := cells_in(loop)):
        raise decline("the loop has no plain LSTM cell: masks and other activations stay")
    if objection := item.objection_to("BlockLSTM"):
        raise decline(objection)
    if analysis.is_marked_for_a_compiler(loop.node):
        raise decline("BlockLSTM does not convert to TFLite or compile with XLA")
    if item.settings.device != "CPU":
        raise decline("BlockLSTM is known to pay only on a CPU")
    if loop.has_effects:
        raise decline("the loop also has effects, or checks")
    if not any(variable.finals for variable in loop.variables):
        raise decline("nothing uses the loop's results")
    timeline = Timeline(loop.limits())
    if any(
        cell.kernel.nbytes + cell.recurrent_kernel.nbytes > _MOST_WEIGHT_BYTES for cell in cells
    ):
        raise decline("with weights this large, the loop is faster than the fused kernel")
    fused = _FusedLoop(loop, cells, timeline, edit)
    finals = {
        final: fused.final_value(variable)
        for variable in loop.variables
        for final in variable.finals
    }
    if loop.node.op in ops.LOOPS:
        edit.replace(loop.node, tuple(map(finals.get, loop.node.outputs)))
    else:
        exits = {final.node: value for final, value in finals.items()}
        edit.replace_all(exits, absorbed=_with_private_arrays(loop))


class _FusedLoop:
    def __init__(
        self, loop: Loop, cells: list[Cell], timeline: Timeline, edit: Transaction
    ) -> None:
        self._loop, self._timeline = loop, timeline
        self._sequences: dict[Value, Sequence] = {}
        """For values in the loop's body, what they are at each step."""
        stacked_on: dict[Value, list[Cell]] = {}
        for cell in cells:
            stacked_on.setdefault(cell.input, []).append(cell)
        ready = [cell for cell in cells if read_of(cell.input, loop)]
        for cell in ready:
            results = plain(cell.output.next), plain(cell.state.next)
            sequences = run_cell(cell, self._inputs_of(cell), timeline, edit)
            self._sequences.update(zip(results, sequences, strict=True))
            ready += [above for value in results for above in stacked_on.pop(value, ())]
        if len(ready) < len(cells):
            raise decline("a cell's input is not simply the next element of a sequence")

    def _inputs_of(self, cell: Cell) -> Sequence:
        if (read := read_of(cell.input, self._loop)) is None:
            return self._sequences[cell.input]
        check_read(read, len(cell.kernel))
        return self._timeline.read(read, len(cell.kernel))

    def final_value(self, variable: Variable) -> Replacement:
        step = plain(variable.next)
        if step in self._sequences:
            return self._last(self._sequences[step], variable)
        if self._loop.counts_steps(variable):
            return self._timeline.steps
        if step is variable.current:
            return variable.start
        if step.op == "TensorListSetItem" and plain(step.inputs[0]) is variable.current:
            return self._filled_list(variable, step.inputs[1], self._written(step.inputs[2]))
        if step.op == "TensorArrayWriteV3" and plain(step.inputs[3]) is variable.current:
            handle, written = self._loop.outside(step.inputs[0]), self._written(step.inputs[2])
            if handle is not None and self._loop.is_counter(step.inputs[1]):
                positions = op.Range(0, self._timeline.steps, 1)
                arguments = (handle, positions, written.value, variable.start)
                return op.TensorArrayScatterV3(*arguments)
        raise decline("the loop computes more than its cells do")

    def _last(self, sequence: Sequence, variable: Variable) -> Expr:
        if not self._timeline.known_steps:
            shape = variable.start.shape
            if shape is None or not shape.satisfies(Shape.of([None, sequence.width])):
                raise decline("the shape of the initial state is not known")
        return self._timeline.last(sequence, variable.start)

    def _written(self, value: Value) -> Sequence:
        if (sequence := self._sequences.get(plain(value))) is None:
            raise decline("the loop computes more than its cells do")
        return sequence

    def _filled_list(self, variable: Variable, index: Value, written: Sequence) -> Expr:
        timeline, empty = self._timeline, variable.start
        if self._loop.is_counter(index):
            items, count = written.value, timeline.steps
        elif is_scalar(self._loop.constant(index), 0):  # Keras keeps only the last output.
            items, count = timeline.tail(written), timeline.steps_up_to(1)
        else:
            raise decline("the loop does not write its outputs in order")
        if (batch := declared_batch(empty)) is not None and batch != written.batch:
            # Each write checked its matrix. This too fails only if there is one to check.
            items = op.Reshape(items, timeline.vector(count, batch, written.width))
        reserved = empty.inputs[1].constant if empty.op == "TensorListReserve" else None
        if isinstance(count, int) and count and is_scalar(reserved, count):
            return op.TensorListFromTensor(items, empty.inputs[0])
        return op.TensorListScatterIntoExistingList(empty, items, op.Range(0, count, 1))


def _with_private_arrays(loop: Loop) -> list[Node]:
    """Making and filling a v1 loop's `TensorArray` is no effect that anything has to wait for."""
    return list(reachable(loop.parts, lambda node: filter(_is_private_array, node.producers)))


def _is_private_array(node: Node) -> bool:
    if node.op not in _ARRAY_INPUTS or node.is_fed or node.control_outputs:
        return False
    return node.op == "TensorArrayV3" or all(
        user.op in ("Enter", "TensorArrayScatterV3") for user in node.inputs[0].consumers
    )
