"""Computing a loop's input sequence for some of its steps only."""

from contextlib import suppress

from tfgraft_api import (
    Decline,
    Expr,
    Node,
    Replacement,
    Rewriter,
    SizeReader,
    Value,
    analysis,
    ancestors,
    op,
    ops,
    rebuild,
)


def release_shapes(loop: Node, rewriter: Rewriter) -> None:
    """Read sizes further upstream, where they would keep the whole sequence alive.

    Keras also runs the cell once ahead of the loop, only to learn the shape of its output.
    """
    above, sizes = ancestors([loop]), SizeReader(anywhere=True)
    for node in loop.graph.find("ZerosLike", "Shape"):
        if node.is_removed or not node.is_pure or node.inputs[0].node not in above:
            continue
        with rewriter.transaction(node) as edit:
            (x,), dtype = node.inputs, node.output.dtype
            if x.shape is None or not (dtype.is_floating or node.op == "Shape"):
                continue
            if node.op == "Shape":
                if (shape := sizes.vector(x.shape, x, dtype)) and x not in shape.reads:
                    edit.replace(node, shape.expression)
            elif len(x.uses) == 1 and (shape := sizes.vector(x.shape, x)):
                edit.replace(node, op.Fill(shape.expression, dtype.as_numpy_dtype(0)))


class StepInputs:
    def __init__(self, loop: Node) -> None:
        self._movable: set[Node] = set()
        """A product is among them only if nothing else needs it. Other work costs like a copy."""
        above, private = ancestors([loop]), {loop}
        for node in reversed([each for each in loop.graph if each in above]):
            if not node.is_preserved and private.issuperset(node.consumers):
                private.add(node)
            is_affordable = node in private or node.op not in ops.PRODUCTS
            if is_affordable and node.is_pure and node.op != "EnsureShape":
                self._movable.add(node)

    def at(self, sequence: Value, axis: int, steps: Value | Expr) -> Expr:
        """`gather(sequence, steps, axis)`, with the gather as far upstream as it can go."""
        if _reverses_only(sequence, axis):
            sequence = sequence.inputs[0]
            steps = op.Sub(op.Sub(self._length(sequence, axis), 1), steps)
        within = self._movable.intersection(ancestors([sequence.node]))
        track = analysis.follow(sequence, axis, within)
        inputs = track.inputs
        if sequence.node in track.nodes and all(each.fills_its_axis for each in inputs.values()):
            cuts = {node.inputs[index]: place.axis for (node, index), place in inputs.items()}
            gathers = {value: op.GatherV2(value, steps, along) for value, along in cuts.items()}
            parts = {(node, index): gathers[node.inputs[index]] for node, index in inputs}
            with suppress(Decline):
                return rebuild(track, parts)[sequence.node][sequence.port]
        return op.GatherV2(sequence, steps, axis)

    def _length(self, sequence: Value, axis: int) -> Replacement:
        shape = sequence.shape
        spelled = shape and SizeReader(anywhere=True).scalar(shape[axis], sequence)
        return spelled.expression if spelled else op.GatherV2(op.Shape(sequence), axis, 0)


def _reverses_only(value: Value, axis: int) -> bool:
    if value.op != "ReverseV2" or value.node.custom_gradient:
        return False
    axes = value.inputs[1].constant
    return axes is not None and axes.array.tolist() == [axis]
