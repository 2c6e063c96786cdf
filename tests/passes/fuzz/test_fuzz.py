"""A slice of the search, and proof that each of its checks can fail."""

import os
import time
from contextlib import closing
from dataclasses import replace
from itertools import count, islice

import pytest
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue

import tfgraft.plugins.schedule
from tests.passes.fuzz import search
from tests.passes.fuzz.judging import examine
from tests.passes.fuzz.op_defs import MalformedError, check_nodes
from tests.passes.fuzz.routes import InMemory, Verified
from tests.passes.fuzz.settings import SETTINGS, SHORTCUTS, case_of, setting_of
from tests.passes.random_graphs import default_passes
from tfgraft.testing import parse_graph
from tfgraft.testing.trials import trials_for
from tfgraft.tools.conformance.cases import Case
from tfgraft_api import EXACT, ROUNDING, RuleSet, decline, op, rule
from tfgraft_passes import PASSES, BuiltinPass

EACH_SETTING = [
    pytest.param(s, id=s.name, marks=[pytest.mark.slow] * isinstance(s.route, Verified))
    for s in SETTINGS
]
SCALED_TANH = "x = Placeholder(float32[None, 2]); y = Tanh(Mul(x, [2.0, 3.0]))"
PLAIN = next(setting for setting in SETTINGS if isinstance(setting.route, InMemory))


def case_from(text):
    graph = parse_graph(text)
    return Case(graph.to_graph_def(), graph.interface, trials_for(graph, ROUNDING, {})[:3])


@pytest.mark.parametrize("setting", EACH_SETTING)
def test_the_first_graphs_of_a_setting_are_clean(setting, tmp_path_factory):
    own = (seed for seed in count() if setting_of(seed) is setting)
    seeds = islice(own, setting.share // 2) if setting.share else range(8)
    verdicts = {
        seed: examine(case_of(seed, setting), setting, tmp_path_factory.mktemp("fuzz"))
        for seed in seeds
    }
    assert not {seed: verdict for seed, verdict in verdicts.items() if verdict.is_failure}
    assert any(verdict.kind == "clean" for verdict in verdicts.values())


@pytest.mark.slow
def test_a_slice_of_the_search_is_clean_and_meets_every_feature(capsys):
    assert search.main(["--graphs", "500"]) == 0
    report = capsys.readouterr().out
    features = ["tables", "strings", "packed strings", "LSTM loops", "GRU loops", "tensor lists"]
    features += [
        "XLA functions",
        "rank 6",
        "small integers",
        "group norms",
        "activations",
        "divisions",
    ]
    for name in [
        *features,
        *(each.name for each in SETTINGS if each.share),
        "oneDNN on",
        "oneDNN off",
    ]:
        assert f"\n{name} " in report


@pytest.mark.slow
def test_models_with_work_to_skip_are_clean_and_get_shortcuts(capsys):
    assert search.main(["--setting", SHORTCUTS.name, "--graphs", "150"]) == 0
    report = capsys.readouterr().out
    assert report.endswith("150 clean, 0 failed, 0 skipped.\n")
    for name in "encoder", "masked loop", "ranker", "segmenter":
        assert f"\n{name} " in report


def test_a_rankers_samples_reach_the_passes(plant, tmp_path):
    case = next(each for seed in count() if (each := case_of(seed, SHORTCUTS)).samples)
    name, seen = min(case.samples), []
    plant(lambda state, graph, item: seen.extend(item.observe([graph[name].output])))
    assert examine(case, SHORTCUTS, tmp_path).kind == "clean"
    assert (seen[0][0] == case.samples[name]).all()


@rule(op.Cast("mask", DstT=tf.float32), accuracy=EXACT)
def takes_masks_for_bits(mask):
    is_given = mask.op == "Placeholder" and mask.dtype.is_integer
    return op.Cast(op.NotEqual(mask, 0), DstT=tf.float32) if is_given else decline("no mask")


@rule(op.Cumsum("mask", 1), accuracy=EXACT)
def takes_padding_for_trailing(mask):
    if not mask.dtype.is_integer:
        return decline("no mask")
    return op.Range(1, op.AddV2(op.GatherV2(op.Shape(mask), 1, 0), 1), 1)


@rule(op.MatMul("x", "w"), accuracy=EXACT)
def takes_rows_for_equal(x, w):
    if x.op != "Placeholder":
        return decline("no input")
    first = op.MatMul(op.StridedSlice(x, [0], [1], [1]), w)
    return op.GatherV2(first, op.Fill(op.Slice(op.Shape(x), [0], [1]), 0), 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "trial"),
    [
        (takes_masks_for_bits, "a mask that holds 2"),
        (takes_padding_for_trailing, "padding at the start"),
        (takes_rows_for_equal, "that differs"),
    ],
)
def test_the_requests_catch_a_shortcut_that_assumes_too_much(wrong, trial, plant, tmp_path):
    def is_caught(case):
        case = replace(case, trials=[each for each in case.trials if trial in each.label])
        return case.trials and examine(case, SHORTCUTS, tmp_path).kind == "results"

    plant(RuleSet(wrong))
    assert any(is_caught(case_of(seed, SHORTCUTS)) for seed in range(200))


@rule(op.Tanh("x"), accuracy=EXACT)
def tanh_as_sine(x):
    return op.Sin(x)


def raising(state, graph, item):
    raise IndexError("a planted bug")


@pytest.fixture
def plant(monkeypatch):
    def add(optimize):
        planted = BuiltinPass("planted", optimize, "arithmetic_optimization")
        monkeypatch.setattr(tfgraft.plugins.schedule, "PASSES", (*PASSES, planted))
        default_passes.cache_clear()

    yield add
    default_passes.cache_clear()


@pytest.mark.parametrize("setting", EACH_SETTING)
def test_each_setting_catches_a_wrong_pass(setting, plant, tmp_path):
    plant(RuleSet(tanh_as_sine))
    verdict = examine(case_from(SCALED_TANH), setting, tmp_path)
    assert verdict.kind == ("left out" if isinstance(setting.route, Verified) else "results")


@pytest.mark.parametrize("setting", EACH_SETTING)
def test_each_setting_catches_a_pass_that_raises(setting, plant, tmp_path):
    plant(raising)
    verdict = examine(case_from(SCALED_TANH), setting, tmp_path)
    assert verdict.is_failure
    assert "a planted bug" in verdict.detail


def test_a_graph_that_never_runs_is_not_clean(tmp_path):
    case = case_from("x = Placeholder(float32[2]); y = GatherV2(x, 5, 0)")
    assert examine(case, PLAIN, tmp_path).kind == "skipped"


def set_attr(name, **value):
    return lambda node: node.attr[name].CopyFrom(AttrValue(**value))


@pytest.mark.parametrize("is_in_function", [False, True])
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (set_attr("grad_x", b=True), "attributes that its op lacks"),
        (lambda node: node.attr.pop("T"), "lacks the attribute T"),
        (set_attr("T", i=1), "has no type for T"),
        (set_attr("T", type=tf.string.as_datatype_enum), "not allowed"),
        (set_attr("T", type=tf.float64.as_datatype_enum), "a DT_FLOAT, for a DT_DOUBLE"),
        (lambda node: node.input.append(node.input[0]), "2 inputs for 1"),
        (lambda node: node.input.append("^nowhere"), "does not exist"),
        (lambda node: setattr(node, "op", "Negate"), "is no op"),
    ],
)
def test_a_node_that_does_not_fit_its_op_is_found(damage, words, is_in_function):
    graph_def = parse_graph("""
        def f(a: float32[2]):
            return Neg(a)
        x = Placeholder(float32[2])
        y = Neg(PartitionedCall([x], f=f))
    """).to_graph_def()
    check_nodes(graph_def)
    nodes = graph_def.library.function[0].node_def if is_in_function else graph_def.node
    damage(next(node for node in nodes if node.op == "Neg"))
    with pytest.raises(MalformedError, match=words):
        check_nodes(graph_def)


def crash(*arguments):
    os.abort()


def hang(*arguments):
    time.sleep(600)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "accident", "kind"),
    [("_judge", crash, "crash"), ("_judge", hang, "hang"), ("_observe", crash, "skipped")],
)
def test_the_search_survives_an_accident(step, accident, kind, monkeypatch):
    with closing(search.Workers(timeout=15)) as workers:
        with monkeypatch.context() as patched:
            patched.setattr(search, step, accident)
            assert workers.examine(0).kind == kind
        assert workers.examine(0).kind == "clean"
