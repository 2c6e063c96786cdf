"""A transformer's layer norms and attention blocks as two ops, in whatever way it spells them."""

from tfgraft_api import ROUNDING, Rewriter, analysis, declare_op, op


def normalized(x, gamma, beta, epsilon):
    centered = op.Sub(x, op.Mean(x, [-1], keep_dims=True))
    spread = op.Rsqrt(op.AddV2(op.Mean(op.Square(centered), [-1], keep_dims=True), epsilon))
    return op.AddV2(op.Mul(op.Mul(centered, spread), gamma), beta)


def attended(query, key, value, bias, scale):
    scores = op.AddV2(op.Mul(op.BatchMatMulV2(query, key, adj_y=True), scale), bias)
    return op.BatchMatMulV2(op.Softmax(scores), value)


layer_norm = declare_op(
    "AcmeLayerNorm",
    inputs=["x: T", "gamma: T", "beta: T"],
    outputs=["y: T"],
    attrs=["T: type", "epsilon: float"],
    reference=normalized,
)
attention = declare_op(
    "AcmeAttention",
    inputs=["query: T", "key: T", "value: T", "bias: T"],
    outputs=["y: T"],
    attrs=["T: type", "scale: float"],
    reference=attended,
)


def fuse(state, graph, item):
    replace = Rewriter(item, ROUNDING).replace
    for n in analysis.Norm.find(graph):
        if n.axes == (-1,) and n.is_centered:
            fused = layer_norm(n.x, n.gamma or 1.0, n.beta or 0.0, epsilon=n.epsilon)
            replace(n.output.node, fused)
    for a in analysis.Attention.find(graph):
        if a.mask is None and len(a.biases) <= 1:
            q, k, v = map(op.Transpose, (a.query, a.key, a.value), a.orders)
            fused = attention(q, k, v, *a.biases or [0.0], scale=a.scale)
            replace(a.output.node, op.Transpose(fused, a.orders[3]))


def init_graph(params):
    params.device_type, params.followed_by = "ACME", ["transposes"]
    params.optimizer.optimize_func = fuse
