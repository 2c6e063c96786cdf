from tests.passes.example import declines, rewrites
from tfgraft_passes import arithmetic as rules


def of_x(expression, dtype="float32", shape="None, 3"):
    return f"x = Placeholder({dtype}[{shape}]); y = {expression}"


def of_two(expression):
    return f"x = Placeholder(float32[None, 3]); z = Placeholder(float32[None, 3]); y = {expression}"


X = of_x("Identity(x)")
X_OF_ITS_SIZES = of_x("Identity(EnsureShape(x, shape=[None, 3]))")
X_OF_ITS_RANK = of_x("Identity(EnsureShape(x, shape=[None, None]))")
SHARED = "x = Placeholder(float32[3]); n = Neg(x); y = {}(x, n); keep(n)"

EXAMPLES = [
    rewrites(rules.drop_factor_of_one, of_x("Mul(1, x)"), X),
    rewrites(rules.drop_factor_of_one, of_x("RealDiv(x, 1)"), X),
    rewrites(rules.drop_factor_of_one, of_x("Mul(x, [[1]])"), X_OF_ITS_RANK),
    rewrites(rules.drop_factor_of_one, of_x("Mul(x, [1, 1, 1])"), X_OF_ITS_SIZES),
    rewrites(rules.drop_factor_of_one, of_x("Div(x, 1)", "int32"), of_x("Identity(x)", "int32")),
    declines(rules.drop_factor_of_one, of_x("Mul(x, [1, 1, 2])"), "not a real 1"),
    declines(rules.drop_factor_of_one, of_x("Mul(x, 1)", "complex64"), "not a real 1"),
    declines(rules.drop_factor_of_one, of_x("Mul(x, float32[2, 3](1))"), "broadcast"),
    declines(rules.drop_factor_of_one, of_x("Mul(x, [1])", shape="..."), "broadcast"),
    declines(rules.drop_factor_of_one, of_x("RealDiv(1, x)"), '"x" is fed, not a constant'),
    rewrites(rules.drop_zero_term, of_x("Sub(x, 0)"), X),
    rewrites(rules.drop_zero_term, of_x("AddV2(x, -0.0)"), X),
    rewrites(rules.drop_zero_term, of_x("Add(0, x)", "int64"), of_x("Identity(x)", "int64")),
    declines(rules.drop_zero_term, of_x("AddV2(x, 0.0)"), "not a real -0.0"),
    declines(rules.drop_zero_term, of_x("Sub(x, -0.0)"), "not a real 0"),
    declines(rules.drop_zero_term, of_x("Sub(x, [[[0]]])"), "broadcast"),
    rewrites(
        rules.drop_neutral_flag, of_x("LogicalAnd(True, x)", "bool"), of_x("Identity(x)", "bool")
    ),
    rewrites(
        rules.drop_neutral_flag, of_x("LogicalOr(x, False)", "bool"), of_x("Identity(x)", "bool")
    ),
    declines(rules.drop_neutral_flag, of_x("LogicalOr(x, True)", "bool"), "can decide"),
    *(
        rewrites(rules.cancel_involution, of_x(f"{op}({op}(x))", dtype), of_x("Identity(x)", dtype))
        for op, dtype in [
            ("Neg", "float32"),
            ("Neg", "int32"),
            ("LogicalNot", "bool"),
            ("Invert", "int8"),
            ("Conj", "complex64"),
        ]
    ),
    *(
        rewrites(rules.drop_repeated_idempotent, of_x(f"Neg({op}({op}(x)))"), of_x(f"Neg({op}(x))"))
        for op in ("Abs", "Relu", "Relu6", "Floor", "Ceil", "Rint", "Round")
    ),
    rewrites(rules.add_negation_as_subtraction, of_two("AddV2(Neg(z), x)"), of_two("Sub(x, z)")),
    declines(rules.add_negation_as_subtraction, SHARED.format("AddV2"), "needed anyway"),
    rewrites(rules.subtract_negation_as_addition, of_two("Sub(x, Neg(z))"), of_two("AddV2(x, z)")),
    declines(rules.subtract_negation_as_addition, SHARED.format("Sub"), "needed anyway"),
    rewrites(rules.negate_equality, of_two("LogicalNot(Equal(x, z))"), of_two("NotEqual(x, z)")),
    rewrites(rules.negate_equality, of_two("LogicalNot(NotEqual(x, z))"), of_two("Equal(x, z)")),
    declines(rules.negate_equality, of_two("Equal(x, z); n = LogicalNot(y); keep(y)"), "needed"),
    declines(rules.negate_equality, of_two("LogicalNot(Less(x, z))"), "comes from Less"),
    *(
        rewrites(rules.drop_reduction_over_no_axes, of_x(f"{name}(x, int32([]))"), X)
        for name in ("Sum", "Mean", "Prod", "Max", "Min")
    ),
    declines(rules.drop_reduction_over_no_axes, of_x("Sum(x, [0])"), "axes to reduce"),
    rewrites(rules.drop_sum_of_one, of_x("AddN([x])"), X),
    rewrites(
        rules.select_by_constant,
        of_x("Select(False, Neg(x), x)"),
        X_OF_ITS_SIZES,
    ),
    declines(rules.select_by_constant, of_two("Select(False, x, z)"), "not sure to be equal"),
    rewrites(rules.select_by_constant, of_x("SelectV2(True, x, 0)"), X),
    declines(rules.select_by_constant, of_x("SelectV2(False, x, 0)"), "broadcast"),
    declines(rules.select_by_constant, of_two("SelectV2([True], x, z)"), "no scalar"),
    rewrites(rules.divide_by_multiplying, of_x("RealDiv(x, 41)"), of_x("Mul(x, 1 / 41)")),
    declines(rules.divide_by_multiplying, of_x("RealDiv(x, 0)"), "out of range"),
    declines(rules.divide_by_multiplying, of_x("RealDiv(x, 2)", "complex64"), "real numbers"),
    rewrites(rules.drop_positive_zero_term, of_x("AddV2(x, 0)"), X),
    rewrites(rules.drop_positive_zero_term, of_x("BiasAdd(x, [0, 0, 0])"), X_OF_ITS_SIZES),
    declines(rules.drop_positive_zero_term, of_x("AddV2(x, 1e-30)"), "not 0"),
    rewrites(
        rules.negate_the_factor, of_x("Mul(Neg(x), [0.7, 0, 1])"), of_x("Mul(x, [-0.7, -0.0, -1])")
    ),
    declines(rules.negate_the_factor, of_x("Mul(Neg(x), 2)", "int32"), "not of real numbers"),
    declines(rules.divide_by_multiplying, of_x("RealDiv(x, 3e38)"), "out of range"),
]
