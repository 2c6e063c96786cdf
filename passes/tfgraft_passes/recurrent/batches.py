"""`BlockLSTM` for the batches at which it wins, and a loop over the same weights for the others.

For more than one row, the fused kernel packs its weights again at every step, and soon also hands
each step's product to the thread pool and waits for it. A loop's two products run side by side.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfgraft_api import Expr, Function, Library, Node, Value, define_function, op
from tfgraft_passes.recurrent.timeline import tail_of

Operand: TypeAlias = Value | Expr
Fused: TypeAlias = Callable[..., list[Expr]]
"""From x, h, c, the weights and the bias to the outputs and the states."""

ANY_USUAL_BATCH = 256
_MOST_WEIGHTS_TO_PACK = 1 << 15
_MOST_PRODUCTS_IN_A_STEP = 1 << 18
_FALLBACK = "_tfgraft_for_large_batches"
_INLINED: dict[str, Any] = {"_lower_using_switch_merge": True}
"""Only in a loop that the runtime inlines do the steps overlap."""
_OPERANDS = dict.fromkeys(("x", "h", "c", "weights", "bias"), tf.float32)
_VARIABLES = {
    **dict.fromkeys(("step", "steps"), tf.int32),
    **dict.fromkeys(("outputs", "states", "inputs"), tf.variant),
    **dict.fromkeys(("h", "c", "kernel", "recurrent_kernel", "bias"), tf.float32),
}
_ANY_MATRIX = [-1, -1]


def largest_fused_batch(weight_count: int) -> int:
    return 1 if weight_count > _MOST_WEIGHTS_TO_PACK else _MOST_PRODUCTS_IN_A_STEP // weight_count


def is_fallback(loop: Node) -> bool:
    """Whether `by_batch_size` made this loop, which fusing again would only nest."""
    return _FALLBACK in loop.annotations


def by_batch_size(
    library: Library, fused: Fused, operands: list[Operand], width: int, units: int
) -> list[Expr]:
    """What `fused` gives, and then their tails, from the spelling that suits the batch."""

    def with_tails(*given: Value) -> list[Expr]:
        sequences = fused(*given)
        return [*sequences, *map(tail_of, sequences)]

    batch = op.GatherV2(op.Shape(operands[1]), 0, 0)
    is_small = op.LessEqual(batch, largest_fused_batch((width + units) * 4 * units))
    chosen = op.StatelessIf(
        is_small,
        operands,
        then_branch=define_function(library, "lstm_fused", _OPERANDS, with_tails).name,
        else_branch=_stepwise(library, width, units).name,
        Tout=[tf.float32] * 4,
        output_shapes=[[None, None, units]] * 4,
        **_INLINED,
    )
    return list(chosen.outputs(4))


def _stepwise(library: Library, width: int, units: int) -> Function:
    test = define_function(library, "lstm_test", _VARIABLES, lambda t, n, *_: [op.Less(t, n)])
    body = define_function(library, "lstm_step", _VARIABLES, _step)

    def run(x: Value, h: Value, c: Value, weights: Value, bias: Value) -> list[Expr]:
        steps, shape = op.GatherV2(op.Shape(x), 0, 0), op.Shape(h)
        empty = op.TensorListReserve(shape, steps, element_dtype=tf.float32)
        # Views, and no copies. No SplitV: TensorFlow's freezer may hide its axis, and then fails.
        kernels = op.Slice(weights, [0, 0], [width, -1]), op.Slice(weights, [width, 0], [units, -1])
        lists = [empty, empty, op.TensorListFromTensor(x, _ANY_MATRIX)]
        matrices = [[None, units], [None, units], [width, 4 * units], [units, 4 * units]]
        loop = op.StatelessWhile(
            [op.Const(value=np.int32(0)), steps, *lists, h, c, *kernels, bias],
            cond=test.name,
            body=body.name,
            output_shapes=[*[[]] * 5, *matrices, [4 * units]],
            parallel_iterations=32,
            **{**_INLINED, _FALLBACK: True},
        )
        stacks = [op.TensorListStack(loop[n], shape, element_dtype=tf.float32) for n in (2, 3)]
        one_or_none = op.Pack(op.Minimum(steps, 1), -1, -1)
        tails = [op.Slice(op.ExpandDims(loop[n], 0), [0, 0, 0], one_or_none) for n in (5, 6)]
        return [*stacks, *tails]

    return define_function(library, "lstm_stepwise", _OPERANDS, run)


def _step(step: Value, steps: Value, outputs: Value, states: Value, *rest: Value) -> list[Operand]:
    inputs, h, c, kernel, recurrent_kernel, bias = rest
    x = op.TensorListGetItem(inputs, step, _ANY_MATRIX, element_dtype=tf.float32)
    sums = op.BiasAdd(op.AddV2(op.MatMul(x, kernel), op.MatMul(h, recurrent_kernel)), bias)
    admit, candidate, forget, reveal = op.Split(1, sums, num_split=4).outputs(4)
    state = op.AddV2(op.Mul(op.Sigmoid(forget), c), op.Mul(op.Sigmoid(admit), op.Tanh(candidate)))
    output = op.Mul(op.Sigmoid(reveal), op.Tanh(state))
    lists = [op.TensorListSetItem(outputs, step, output), op.TensorListSetItem(states, step, state)]
    return [op.AddV2(step, 1), steps, *lists, inputs, output, state, kernel, recurrent_kernel, bias]
