"""`MatMul`, bias, an optional addition and an optional activation as one op, by one rule."""

from tfgraft_api import ROUNDING, RuleSet, declare_op, op, optional, rule


def reference(x, w, bias, addends, transpose_b, activation):
    y = op.BiasAdd(op.MatMul(x, w, transpose_b=transpose_b), bias)
    return op[activation](op.AddV2(y, *addends) if addends else y)


dense = declare_op(
    "AcmeDense",
    inputs=["x: T", "w: T", "bias: T", "addends: count * T"],
    outputs=["y: T"],
    attrs=["T: {float}", "count: int >= 0", "transpose_b: bool", "activation: string"],
    reference=reference,
)

PRODUCT = op.MatMul("x", "w", T="float32", transpose_a=False).named("product")
BIASED = op.BiasAdd(PRODUCT.single_use(), "bias")
ADDED = optional(op["Add", "AddV2"](BIASED.single_use(), "addend"))
ACTIVATED = optional(op["Relu", "Relu6", "Elu", "Tanh"](ADDED.single_use()).named("activated"))


@rule(ACTIVATED, accuracy=ROUNDING)
def fuse_dense(x, w, bias, addend, product, activated):
    attrs = {
        "transpose_b": product.attrs["transpose_b"],
        "activation": activated.op if activated else "Identity",
    }
    return dense(x, w, bias, addend, **attrs) if addend else dense(x, w, bias, **attrs)


def init_graph(params):
    params.device_type = "CPU"
    params.optimizer.optimize_func = RuleSet(fuse_dense)
