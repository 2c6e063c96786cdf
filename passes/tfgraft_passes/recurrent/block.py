"""One LSTM cell over a whole sequence, as `BlockLSTM`.

Not `BlockLSTMV2`: TensorFlow differentiates that op as if its gates were in this one's order.
"""

import numpy as np

from tfgraft_api import Array, Dim, Expr, Symbol, Transaction, Value, analysis, decline, op
from tfgraft_passes.recurrent import batches
from tfgraft_passes.recurrent.cells import Cell
from tfgraft_passes.recurrent.timeline import Sequence, Timeline, tail_of

_STATES, _OUTPUTS = 1, 6
_GATES = [0, 2, 1, 3]
"""The kernel takes the candidate before the forget gate."""


def run_cell(
    cell: Cell, inputs: Sequence, timeline: Timeline, edit: Transaction
) -> tuple[Sequence, Sequence]:
    """The cell's outputs and its states."""
    width, _, units = cell.kernel.shape
    x, h, c, batch = _with_one_batch_size(cell, inputs, timeline)
    # The kernel logs a warning at every call if a step's matrices have an odd number of elements.
    is_even = isinstance(batch, int) and batch % 2 == 0
    more_inputs, more_units = (0, 0) if is_even else (width % 2, units % 2)
    if more_inputs:
        x = op.Pad(x, [[0, 0], [0, 0], [0, 1]])
    if more_units:
        h, c = (op.Pad(start, [[0, 0], [0, 1]]) for start in (h, c))
    weights, bias = _weights(cell, more_inputs, more_units)
    operands = [x, h, c, op.Const(value=weights), op.Const(value=bias)]
    largest, padded_units = batches.largest_fused_batch(weights.size), units + more_units
    if isinstance(batch, int) and batch > largest:
        raise decline(f"at a batch of {batch}, the loop is faster than the fused kernel")
    results = _fused(padded_units, timeline.steps, *operands)
    if not isinstance(batch, int) and largest < batches.ANY_USUAL_BATCH:
        library = cell.input.node.graph.library
        chosen = edit.versioned(
            op.LessEqual(op.GatherV2(op.Shape(h), 0, 0), largest),
            [*results, *map(tail_of, results)],
            batches.stepwise(library, width + more_inputs, padded_units, *operands),
            shapes=[[None, None, padded_units]] * 4,
        )
        steps = timeline.known_steps  # Shape inference looks into no branch.
        lengths = [steps, steps, *[steps and 1] * 2]
        results = [
            op.EnsureShape(value, shape=[length, None, padded_units])
            for value, length in zip(chosen, lengths, strict=True)
        ]
    if more_units:
        results = [op.Slice(value, [0, 0, 0], [-1, -1, units]) for value in results]
    outputs, states, *tails = results
    last_output, last_state = tails or (None, None)
    return Sequence(outputs, batch, units, last_output), Sequence(states, batch, units, last_state)


def _fused(units: int, steps: Expr | int, *operands: Value | Expr) -> list[Expr]:
    x, h, c, weights, bias = operands
    count = np.int64(steps) if isinstance(steps, int) else op.Cast(steps, DstT="int64")
    no_peepholes = [np.zeros(units, np.float32)] * 3
    arguments = (count, x, c, h, weights, *no_peepholes, bias)
    block = op.BlockLSTM(*arguments, forget_bias=0.0, cell_clip=0.0, use_peephole=False)
    return [block[_OUTPUTS], block[_STATES]]


def _weights(cell: Cell, more_inputs: int, more_units: int) -> tuple[Array, Array]:
    """An added unit copies the last one, so it is NaN only if that one is. Nothing reads it."""
    kernel = np.pad(cell.kernel, [(0, more_inputs), (0, 0), (0, 0)])
    recurrent = np.pad(cell.recurrent_kernel, [(0, more_units), (0, 0), (0, 0)])
    rows = np.concatenate([kernel, recurrent, cell.bias[np.newaxis]])[:, _GATES]
    rows = np.pad(rows, [(0, 0), (0, 0), (0, more_units)], mode="edge").reshape(len(rows), -1)
    return rows[:-1], rows[-1]


def _with_one_batch_size(
    cell: Cell, inputs: Sequence, timeline: Timeline
) -> tuple[Value | Expr, Value | Expr, Value | Expr, Dim]:
    """The loop broadcasts a batch of one against the others. The fused kernel does not."""
    x = inputs.value
    h: Value | Expr = cell.output.start
    c: Value | Expr = cell.state.start
    units = cell.bias.shape[1]
    if _sizes_of(cell.output.start) == _sizes_of(cell.state.start) == [inputs.batch, units]:
        return x, h, c, inputs.batch

    def batch_of(shape: Expr, axis: int) -> Expr:
        return op.GatherV2(shape, axis, 0)

    def sequence_shape(shape: Expr) -> Expr | list[Expr | int]:
        return timeline.vector(timeline.steps, batch_of(shape, 0), inputs.width)

    if cell.joins_its_inputs:  # Like the loop, the Reshape fails only if there is a step to run.
        shape = op.Shape(h)
        return op.Reshape(x, sequence_shape(shape)), h, op.BroadcastTo(c, shape), Symbol()
    if isinstance(inputs.batch, int) and (inputs.batch > 1 or inputs.batch == cell.checked_batch):
        h, c = (op.BroadcastTo(start, [inputs.batch, units]) for start in (h, c))
        return x, h, c, inputs.batch
    h = op.EnsureShape(h, shape=[None, units])
    of_states = op.BroadcastArgs(op.Shape(h), op.Shape(c))
    shape = op.BroadcastArgs(of_states, timeline.vector(batch_of(op.Shape(x), 1), units))
    x = op.BroadcastTo(x, sequence_shape(shape))
    return x, op.BroadcastTo(h, shape), op.BroadcastTo(c, shape), Symbol()


def _sizes_of(start: Value) -> list[Dim | None] | None:
    """Shape inference does not follow an unknown batch size into a state of zeros."""
    if start.op == "Fill" and (sizes := analysis.sizes_in(start.inputs[0])) is not None:
        return list(sizes.flat)
    return None if (shape := start.shape) is None else list(shape)
