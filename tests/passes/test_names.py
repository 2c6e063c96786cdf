"""A name that survives keeps its value, whether or not anyone asked to preserve it."""

import json
import runpy

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.passes.random_graphs import optimized
from tests.passes.test_examples import FAMILIES
from tfgraft.model.reading import read_model
from tfgraft.testing import parse_graph
from tfgraft.testing.random_graphs import random_graph, seeds_for
from tfgraft.testing.running import Plan, Trial, _is_plain, run_trials
from tfgraft.testing.trials import ORDINARY, trials_for
from tfgraft_api import ROUNDING, Graph, Interface, analysis, ancestors, ops
from tfgraft_api.analysis.frames import Frames


def repeatable(graph):
    """The tensors that can be fetched, and depend neither on chance nor on when they are read."""
    frames = Frames()
    varying = analysis.descendants(graph.find(*ops.RANDOM, *ops.VARIABLES))
    return {
        f"{node.name}:{value.port}"
        for node in ancestors(graph.preserved)
        if node not in varying and not frames.of(node)
        for value in node.outputs
        if _is_plain(value)
    }


def changed_names(before, after, trial):
    """Also gives how many tensors were compared."""
    names = sorted(repeatable(before) & repeatable(after))
    graph_defs = before.to_graph_def(), after.to_graph_def()
    setup = Plan.of(before).setup

    def fetch(names):
        """One tensor that cannot be computed fails a whole run, so halve until it is alone."""
        plan = Plan(tuple(names), (), setup)
        (want,), (got,) = (run_trials(each, plan, [trial]) for each in graph_defs)
        if not isinstance(want, str) and not isinstance(got, str):
            return {name: (want[name], got[name]) for name in want if not is_dead(want[name])}
        half = len(names) // 2
        return fetch(names[:half]) | fetch(names[half:]) if half else {}

    pairs = fetch(names)
    return [name for name, pair in pairs.items() if not are_close(*pair)], len(pairs)


def is_dead(array):
    """This is what a tensor on a v1 branch that is not taken is fetched as."""
    return array.shape == (0,)


def are_close(want, got):
    if (want.shape, want.dtype) != (got.shape, got.dtype):
        return False
    if want.dtype.kind not in "fc":
        return np.array_equal(want, got)
    largest = np.abs(want[np.isfinite(want)]).max(initial=1)
    return np.allclose(want, got, rtol=1e-2, atol=1e-3 * largest, equal_nan=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_examples_of_every_pass(family):
    changed, compared = {}, 0
    for example in FAMILIES[family]:
        (_, text, *_), options = example.check.args, example.check.keywords
        if example.fires and options.get("run", True):
            before = parse_graph(text, options.get("constants"))
            trials = trials_for(before, ROUNDING, options.get("inputs", {}))
            trial = next(each for each in trials if each.label == ORDINARY)
            changed[text], count = changed_names(before, example.check(run=False), trial)
            compared += count
    assert compared
    assert {text: names for text, names in changed.items() if names} == {}


@pytest.mark.slow
@pytest.mark.parametrize("number", range(120))
def test_random_graphs(number):
    made = random_graph(seeds_for(number))
    before = parse_graph(made.text)
    after, _ = optimized(before.to_graph_def(), before.interface, ROUNDING)
    assert changed_names(before, after, made.trials[0])[0] == [], made.text


@pytest.mark.slow
def test_the_published_graphs(real_models):
    load_feeds, changed = runpy.run_path(real_models / "run_model.py")["load_feeds"], {}
    for file in sorted(real_models.glob("*/case.json")):
        case = json.loads(file.read_text())
        if case["format"] == "graphdef" and case["runs"]:
            path, names = file.parent / case["model"], {k: case[k] for k in ("inputs", "outputs")}
            graph_defs = (
                read_model(path).meta_graphs[0].graph_def,
                tfgraft.optimize(path, verify=False, **names).graph_def,
            )
            before, after = map(Graph.from_graph_def, graph_defs)
            before.interface = after.interface = Interface(case["inputs"], case["outputs"])
            trial = Trial("the published inputs", load_feeds(file.parent))
            changed[case["name"]], count = changed_names(before, after, trial)
            assert count > 1
    assert {name: names for name, names in changed.items() if names} == {}


@pytest.mark.parametrize("options", [{"outputs": "b"}, {"rename": {"a": "z"}}])
def test_a_signatures_tensors_when_its_outputs_move(options, tmp_path):
    spec = tf.TensorSpec([2], name="x")
    serve = tf.function(lambda x: {"a": x + 1, "b": x * 2}).get_concrete_function(spec)
    tf.saved_model.save(tf.Module(), tmp_path, signatures=serve)
    result = tfgraft.optimize(tmp_path, **options)
    old, new = (
        each.meta_graphs[0].signature_def["serving_default"].outputs
        for each in (result.original, result.written)
    )
    assert result.report.verification.status == "verified"
    assert new["b"].name not in {info.name for info in old.values()} - {old["b"].name}
