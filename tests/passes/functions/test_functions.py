"""What the passes over functions do to attributes, which the examples do not compare."""

import pytest
import tensorflow as tf

import tfgraft
from tests.host.verification.models import save_v2
from tests.passes.random_graphs import run_default_passes
from tfgraft.testing import parse_graph


def optimized(text, **settings):
    graph = parse_graph(text)
    run_default_passes(graph, **settings)
    return graph


KERAS_2 = """
    @attrs(api_implements="gru_1", api_preferred_device="CPU", backward_function_name="gone")
    def standard(a: float32):
        return Exp(Neg(a))
    @attrs(api_implements="gru_1", api_preferred_device="GPU")
    def cudnn(a: float32):
        return Reciprocal(Exp(a))
    y = PartitionedCall([Placeholder(float32[2])], f=standard)
"""


def test_function_with_a_gpu_twin_is_inlined_for_a_cpu():
    assert len(optimized(KERAS_2).library) == 0


def test_twins_stay_for_a_gpu():
    library = optimized(KERAS_2, device="GPU").library
    assert [function.name for function in library] == ["standard", "cudnn"]
    assert {"api_implements", "api_preferred_device"} < set(library["standard"].attrs)


def test_inlined_call_keeps_its_recorded_shapes_and_its_body_its_colocation():
    graph = optimized("""
        def f(a: float32):
            first = Exp(a)
            return Neg(first, _class=["loc:@first"])
        first = Placeholder(float32[...])
        y = PartitionedCall([first], f=f, _output_shapes=[None])
    """)
    assert "_output_shapes" in graph["y"].annotations
    (negation,) = graph.find("Neg")
    assert negation.annotations["_class"] == (f"loc:@{graph.find('Exp')[0].name}",)


def test_what_counts_a_loops_variables_follows_their_removal():
    graph = optimized("""
        def test(i: int32, unused: float32, v: resource, a: float32):
            return Less(i, 3)
        def step(i: int32, unused: float32, v: resource, a: float32):
            return AddV2(i, 1), unused, v, Mul(a, ReadVariableOp(v, dtype=float32))
        x = Placeholder(float32[2])
        w = While(
            [0, Exp(x), VarHandleOp(float32[()], shared_name="v"), x],
            cond=test,
            body=step,
            output_shapes=[[], [2], [], [None]],
            _read_only_resource_inputs=[2],
        )
        y = Neg(w[3])
    """)
    assert [len(shape) for shape in graph["w_trimmed"].attrs["output_shapes"]] == [0, 0, 1]
    assert graph["w_trimmed"].annotations["_read_only_resource_inputs"] == (1,)


def test_exported_function_that_repeats_another_only_calls_it():
    body = "return Exp(Sin(Cos(Abs(a))))"
    library = optimized(f"""
        def one(a: float32[2]):
            {body}
        def other(a: float32[2]):
            {body}
        keep(one, other)
    """).library
    (call,) = (node for function in library for node in library.calls_in(function.body))
    assert {call.graph.function.name, *call.functions} == {"one", "other"}
    assert call.annotations["_output_shapes"] == ([2],)


@pytest.mark.slow
def test_custom_gradient_survives_where_the_model_still_trains(tmp_path):
    @tf.custom_gradient
    def doubled(x):
        return x * 2.0, lambda upstream: upstream * 7.0

    module = tf.Module()
    module.weight = tf.Variable([1.0, 2.0])
    layer = tf.function(lambda x: doubled(x) * module.weight)
    module.serve = tf.function(lambda x: layer(x) + 1.0, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(module, tmp_path / "model")
    tfgraft.optimize(tmp_path / "model", keep_variables=True, verify=False).save(tmp_path / "out")
    loaded, x = tf.saved_model.load(tmp_path / "out"), tf.ones(2)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = loaded.serve(x)
    assert tape.gradient(y, x).numpy().tolist() == [7.0, 14.0]


@pytest.mark.parametrize(("message", "bodies"), [("too large", 1), ("much too large", 2)])
def test_traces_share_a_body_unless_their_assertions_say_other_things(tmp_path, message, bodies):
    def trace(name, message):
        def network(x):
            tf.debugging.assert_less(tf.reduce_max(x, name=name), 1e6, message=message)
            return {"y": tf.tanh(tf.exp(tf.sin(x)) * x)}

        spec = tf.TensorSpec([None, 2], name="x")
        return tf.function(network, input_signature=[spec], autograph=False)

    module = tf.Module()
    module.serve, module.other = trace("first", "too large"), trace("second", message)
    tf.saved_model.save(module, str(tmp_path), module.serve)
    functions = tfgraft.optimize(tmp_path, verify=False).graph_def.library.function
    assert sum(node.op == "Tanh" for each in functions for node in each.node_def) == bodies


def test_a_network_that_is_exported_twice_is_optimized_once(tmp_path):
    def network(x):
        for _ in range(40):
            x = tf.sin(-(-x))  # noqa: B002
        return x

    report = tfgraft.optimize(save_v2(tmp_path, tf.abs, one=network, other=network)).report
    passes = {each.name: each for each in report.passes}
    assert passes["duplicate-traces"].removed >= 120
    assert sum(passes["arithmetic"].rules.values()) == 40
    assert (report.verification.status, report.left_out) == ("verified", [])
