"""Each op's axis map, against its kernel."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tests.api.graph.axes.axis_cases import CASES
from tfgraft.execution.sessions import as_array, session_config
from tfgraft.model.graph_defs import bodies
from tfgraft.model.reading import read_model
from tfgraft.runtime.item import HostItem
from tfgraft.testing import parse_graph
from tfgraft_api import Settings, analysis, ops
from tfgraft_api.analysis import Role
from tfgraft_api.graph.axes.elements import SPELLED_BY
from tfgraft_api.graph.axes.table import MAPPERS


def example(*numbers):
    feature = {"a": tf.train.Feature(float_list={"value": numbers})} if numbers else {}
    return tf.train.Example(features={"feature": feature}).SerializeToString()


def arrays_in(text):
    rng = np.random.default_rng(0)
    makers = {
        "f": lambda shape: rng.uniform(0.1, 0.9, shape).astype("float32"),
        "i": lambda shape: rng.integers(0, 3, shape, "int32"),
        "b": lambda shape: rng.random(shape) < 0.5,
        "s": lambda shape: rng.integers(0, 200, shape).astype("S").astype(object),
    }
    found = re.findall(r"\b(([fibs])(\d+(?:x\d+)*))\b", text)
    return {
        "examples": np.array([example(1, 2), example(), example(3, 4)], object),
        "key": np.array([b"a"], object),
        **{name: makers[kind](tuple(map(int, sizes.split("x")))) for name, kind, sizes in found},
    }


def run(node, arrays):
    if node.tensor:
        return [node.tensor.array]
    with tf.Graph().as_default() as graph:
        definition = NodeDef(name="y", op=node.op)
        definition.MergeFromString(node.attrs.node_def_bytes)
        operands = [tf.constant(a, v.dtype) for a, v in zip(arrays, node.inputs, strict=True)]
        outputs = tf.Operation.from_node_def(definition, graph, operands).outputs
    with tf.compat.v1.Session(graph=graph, config=session_config(grappler=False)) as session:
        return list(map(as_array, session.run(outputs)))


def computed(value):
    return run(value.node, list(map(computed, value.inputs)))[value.port]


def part(array, axes, factor, sizes, positions):
    """Those positions of the factor, wherever the tensor has it."""
    for axis, factors in enumerate(axes or ()):
        if factor in factors and not (factor.broadcasts and array.shape[axis] == 1):
            before, after = array.shape[:axis], array.shape[axis + 1 :]
            inner = [array.shape[axis]] if len(factors) == 1 else [sizes[f] for f in factors]
            index = (*[slice(None)] * (axis + factors.index(factor)), positions)
            array = array.reshape(*before, *inner, *after)[index].reshape(*before, -1, *after)
    return array


def assert_same(actual, expected):
    assert actual.shape == expected.shape
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
    else:
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("text", "apart"), CASES.items())
def test_the_map_says_what_the_kernel_does(text, apart):
    graph = parse_graph(f"y = {text}", arrays_in(text))
    HostItem(graph, Settings())
    node = graph["y"]
    found, inputs = analysis.axis_map(node), list(map(computed, node.inputs))
    outputs = run(node, inputs)
    tensors = list(zip([*inputs, *outputs], [*found.operands, *found.results], strict=True))
    assert all(axes is None or len(axes) == array.ndim for array, axes in tensors)
    for array, derived in zip(outputs, found.result_sizes(node), strict=True):
        assert all(
            size in (None, real) for size, real in zip(derived or (), array.shape, strict=False)
        )

    axes = [
        (size, axis) for a, each in tensors for size, axis in zip(a.shape, each or (), strict=False)
    ]
    sizes = {f: found.sizes.get(f.name) for _, axis in axes for f in axis}
    sizes |= {axis[0]: size for size, axis in axes if len(axis) == 1}
    assert sum(factor.role is Role.APART for factor in sizes) == apart, found

    def on(factor, positions):
        operands, wanted = (
            [part(array, each, factor, sizes, positions) for array, each in side]
            for side in (tensors[: len(inputs)], tensors[len(inputs) :])
        )
        if node.op in SPELLED_BY:
            operands[SPELLED_BY[node.op]] = wanted[0].shape
        return run(node, operands), wanted

    for factor in sizes:
        if factor.role is Role.APART:
            for actual, wanted, each in zip(
                *on(factor, slice(1, None)), found.results, strict=True
            ):
                if each is not None:
                    assert_same(actual, wanted)
        elif factor.role is Role.SUMMED:
            first, rest = (on(factor, each)[0][0] for each in (slice(1), slice(1, None)))
            assert_same(first + rest, outputs[0])


def test_every_map_is_tried():
    assert set(MAPPERS) == {text.partition("(")[0] for text in CASES}


@pytest.mark.slow
def test_every_op_that_computes_on_tensors_in_real_models_has_a_map(real_models, pretrained):
    cases = real_models.glob("*/case.json")
    paths = [case.parent / json.loads(case.read_text())["model"] for case in cases]
    paths += [path for path in pretrained.iterdir() if path.is_dir()]
    graphs = (each.graph_def for path in paths for each in read_model(path).meta_graphs)
    used = {node.op for graph in graphs for body in bodies(graph) for node in body} & ops.PURE
    assert len(used) > 120
    assert {
        op for op in used - set(MAPPERS) if not op.startswith(("TensorList", "Optional"))
    } == set()
