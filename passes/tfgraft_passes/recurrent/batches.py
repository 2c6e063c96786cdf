"""`BlockLSTM` for the batches at which it wins, and a loop over the same weights for the others.

For more than one row, the fused kernel packs its weights again at every step, and soon also hands
each step's product to the thread pool and waits for it. A loop's two products run side by side.
"""

from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfgraft_api import Expr, Library, Value, define_function, op

Operand: TypeAlias = Value | Expr

ANY_USUAL_BATCH = 256
_MOST_WEIGHTS_TO_PACK = 1 << 15
"""A cell with more is fused only at a batch of 1."""
_MOST_PRODUCTS_IN_A_STEP = 1 << 18
"""A smaller cell is fused while the batch size times its number of weights is at most this."""
_VARIABLES = {
    **dict.fromkeys(("step", "steps"), tf.int32),
    **dict.fromkeys(("outputs", "states", "inputs"), tf.variant),
    **dict.fromkeys(("h", "c", "kernel", "recurrent_kernel", "bias"), tf.float32),
}
_ANY_MATRIX = [-1, -1]


def largest_fused_batch(weight_count: int) -> int:
    return 1 if weight_count > _MOST_WEIGHTS_TO_PACK else _MOST_PRODUCTS_IN_A_STEP // weight_count


def stepwise(library: Library, width: int, units: int, *operands: Operand) -> list[Expr]:
    """From x, h, c, the weights and the bias: the outputs, the states, and the tail of each."""
    x, h, c, weights, bias = operands
    steps, shape = op.GatherV2(op.Shape(x), 0, 0), op.Shape(h)
    empty = op.TensorListReserve(shape, steps, element_dtype=tf.float32)
    # Views, and no copies. No SplitV: TensorFlow's freezer may hide its axis, and then fails.
    kernels = op.Slice(weights, [0, 0], [width, -1]), op.Slice(weights, [width, 0], [units, -1])
    lists = [empty, empty, op.TensorListFromTensor(x, _ANY_MATRIX)]
    matrices = [[None, units], [None, units], [width, 4 * units], [units, 4 * units]]
    loop = op.StatelessWhile(
        [op.Const(value=np.int32(0)), steps, *lists, h, c, *kernels, bias],
        cond=define_function(library, "lstm_test", _VARIABLES, _test).name,
        body=define_function(library, "lstm_step", _VARIABLES, _step).name,
        output_shapes=[*[[]] * 5, *matrices, [4 * units]],
        parallel_iterations=32,
        _lower_using_switch_merge=True,  # Only in a loop that the runtime inlines do steps overlap.
    )
    stacks = [op.TensorListStack(loop[n], shape, element_dtype=tf.float32) for n in (2, 3)]
    one_or_none = op.Pack(op.Minimum(steps, 1), -1, -1)
    return stacks + [op.Slice(op.ExpandDims(loop[n], 0), [0, 0, 0], one_or_none) for n in (5, 6)]


def _test(step: Value, steps: Value, *_: Value) -> list[Expr]:
    return [op.Less(step, steps)]


def _step(step: Value, steps: Value, outputs: Value, states: Value, *rest: Value) -> list[Operand]:
    inputs, h, c, kernel, recurrent_kernel, bias = rest
    x = op.TensorListGetItem(inputs, step, _ANY_MATRIX, element_dtype=tf.float32)
    sums = op.BiasAdd(op.AddV2(op.MatMul(x, kernel), op.MatMul(h, recurrent_kernel)), bias)
    admit, candidate, forget, reveal = op.Split(1, sums, num_split=4).outputs(4)
    state = op.AddV2(op.Mul(op.Sigmoid(forget), c), op.Mul(op.Sigmoid(admit), op.Tanh(candidate)))
    output = op.Mul(op.Sigmoid(reveal), op.Tanh(state))
    lists = [op.TensorListSetItem(outputs, step, output), op.TensorListSetItem(states, step, state)]
    return [op.AddV2(step, 1), steps, *lists, inputs, output, state, kernel, recurrent_kernel, bias]
