"""Layer norm as `c = x - mean(x)`, then `c * rsqrt(mean(c * c) + epsilon) * gamma + beta`.

That takes fewer passes over `x` than what libraries write, and is no less accurate.
"""

from collections.abc import Sequence

from tfgraft_api import (
    ROUNDING,
    Expr,
    Graph,
    GrapplerItem,
    Node,
    Rewriter,
    Value,
    analysis,
    decline,
    op,
    ops,
    reachable,
)
from tfgraft_passes.layers.layer import is_precise, is_shared

_MOST_TERMS = 64
_DETOURS = ("StopGradient", "SquaredDifference")


def optimize(state: object, graph: Graph, item: GrapplerItem) -> None:
    with analysis.unguarded(graph):
        norms = list(analysis.Norm.find(graph))
    rewriter = Rewriter(item, ROUNDING)
    for found in norms if item.settings.device != "CPU" else ():
        if found.output.op in ops.FUSED_BATCH_NORMS:
            with rewriter.transaction(found.output.node) as edit:
                edit.replace(*_on_the_results_axes(found), absorbed=found.nodes)
    for found in filter(_may_be_long, norms):
        # The variance comes first, since the other step may replace the output's node.
        for shorten in (_variance_of_the_centered, _center_before_scaling):
            with rewriter.transaction(found.output.node) as edit:
                norm = analysis.Norm.at(found.output)
                if not norm or norm.axes != (-1,) or not is_precise(norm.x):
                    raise decline("it is no float32 or float64 normalization over the last axis")
                if change := shorten(norm):
                    old, new = change
                    edit.replace(old, new, absorbed=norm.nodes[: norm.nodes.index(old)])


def _may_be_long(norm: analysis.Norm) -> bool:
    """A quick test, since each round meets every norm again."""
    is_roundabout = any(node.op in (*_DETOURS, "Maximum") for node in norm.nodes)
    return bool(norm.mean and (is_roundabout or _scaled_uncentered(norm)))


def _scaled_uncentered(norm: analysis.Norm) -> Value | None:
    products = (node for node in norm.nodes if node.op == "Mul" and len(set(node.inputs)) > 1)
    return next((node.output for node in products if norm.x in node.inputs), None)


def _on_the_results_axes(fused: analysis.Norm) -> tuple[Node, Expr]:
    """Keras 2's form, once the reshape of its input has merged with one before it."""
    view, *others = fused.output.consumers or [fused.output.node]
    is_regrouped = view.op == "Reshape" and not others and not is_shared(fused.output)
    row = (*(view.output.shape or ())[-1:], 1) if is_regrouped else None
    if not is_precise(fused.x) or tuple(fused.x.shape or ())[2:] != row:
        raise decline("it is no float32 or float64 normalization over the last axis")
    x = op.Reshape(fused.x, view.inputs[1])
    centered = op.Sub(x, op.Mean(x, [-1], keep_dims=True))
    variance = op.Mean(op.Square(centered), [-1], keep_dims=True)
    return view, op.Mul(centered, op.Rsqrt(op.AddV2(variance, fused.epsilon)))


def _variance_of_the_centered(norm: analysis.Norm) -> tuple[Node, Expr] | None:
    """`tf.nn.moments` takes off the square of the mean deviation, which is a rounding error."""
    assert norm.mean, "the caller checks this"
    assert norm.variance, "it is there if the mean is"
    inner = norm.nodes[: norm.nodes.index(norm.variance.node)]
    means = [node for node in inner if node.op == "Mean"]
    is_corrected = norm.variance.op != "Mean"
    if is_corrected and (norm.variance.op != "Maximum" or len(means) < 3):
        return None  # A difference of two moments has errors of its own, which would change.
    keeps_correction = is_corrected and not _needs_no_correction(norm)
    is_long = any(node.op in _DETOURS for node in inner)
    if not is_long and is_corrected == keeps_correction:
        return None
    if is_shared(
        *(mean.inputs[0] for mean in (*means, norm.variance.node) if _is_of_squares(mean))
    ):
        raise decline("a part of it is needed too")
    centered, axes = op.Sub(norm.x, norm.mean), norm.mean.inputs[1]
    variance = op.Mean(op.Square(centered), axes, keep_dims=True)
    if keeps_correction:
        error = op.Mean(centered, axes, keep_dims=True)
        variance = op.Maximum(op.Sub(variance, op.Square(error)), 0)
    return norm.variance.node, variance


def _center_before_scaling(norm: analysis.Norm) -> tuple[Node, Expr] | None:
    """x * f + (beta - mean * f), where f = spread * gamma is as large as x."""
    scaled = _scaled_uncentered(norm)
    spread = next((node.output for node in norm.nodes if node.op == "Rsqrt"), None)
    if scaled is None or spread is None:
        return None
    if is_shared(scaled, *(value for value in norm.output.inputs if value.node in norm.nodes)):
        raise decline("a part of it is needed too")
    result = op.Mul(op.Sub(norm.x, norm.mean), spread)
    result = op.Mul(result, norm.gamma) if norm.gamma else result
    return norm.output.node, _shifted(result, norm) if norm.beta else result


def _is_of_squares(mean: Node) -> bool:
    return mean.op == "Mean" and mean.inputs[0].op in ("Square", "SquaredDifference")


def _needs_no_correction(norm: analysis.Norm) -> bool:
    """It is all of a flat row's variance. A row that learned weights have just made is not flat."""
    if not norm.epsilon or is_shared(norm.variance):
        return False
    terms = reachable([norm.x], _terms_of, _MOST_TERMS)
    return any(term.op in ops.PRODUCTS and not analysis.has_chosen_weights(term) for term in terms)


def _terms_of(value: Value) -> Sequence[Value]:
    if value.op in (*ops.ADDS, "BiasAdd", "Mul"):
        return value.inputs
    return [value.behind(*ops.IDENTITIES, *ops.RESHAPES, "Transpose")]


def _shifted(normalized: Expr, norm: analysis.Norm) -> Expr:
    """`BiasAdd` is the faster one, but does not broadcast."""
    scale, shift = (value and value.constant for value in (norm.gamma, norm.beta))
    fits = scale and shift and scale.shape == shift.shape == (shift.size,) and shift.size > 1
    return op["BiasAdd" if fits and (norm.x.rank or 0) > 1 else "AddV2"](normalized, norm.beta)
