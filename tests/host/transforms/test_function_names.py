import numpy as np
import tensorflow as tf

import tfgraft
from tfgraft.testing import parse_graph
from tfgraft_api import ROUNDING, Rewriter, op


def init_graph(params):
    def skip_zeros(state, graph, item):
        for node in graph.find("Tanh", "Sin"):
            (x,) = node.inputs
            with Rewriter(item, ROUNDING).transaction(node) as edit:
                is_zero = op.All(op.Equal(x, 0.0), 0)
                edit.replace(node, edit.versioned(is_zero, [x], [node.output]))

    params.device_type = "CPU"
    params.optimizer.optimize_func = skip_zeros


def optimized(name):
    graph_def = parse_graph(f"x = Placeholder(float32[2]); y = {name}(x)").to_graph_def()
    return tfgraft.optimize(graph_def, plugins=[init_graph], verify=False).graph_def


def test_one_process_can_import_two_results():
    x = tf.constant([0.5, 2.0])
    for name, function in ("Tanh", np.tanh), ("Sin", np.sin):
        graph_def = optimized(name)
        assert len(graph_def.library.function) == 2

        def run(x, graph_def=graph_def):
            return tf.graph_util.import_graph_def(graph_def, {"x": x}, ["y:0"])[0]

        imported = tf.compat.v1.wrap_function(run, [tf.TensorSpec([2])])
        np.testing.assert_allclose(imported(x), function(x), rtol=1e-6)


def test_the_names_follow_from_the_model_alone():
    def names(op_type):
        return {function.signature.name for function in optimized(op_type).library.function}

    assert names("Tanh") == names("Tanh")
    assert names("Tanh").isdisjoint(names("Sin"))
