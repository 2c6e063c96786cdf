import json

import numpy as np
import pytest
import tensorflow as tf
from rich.console import Console

import tfgraft
from tests.host.commands import run
from tfgraft.driver.tuning import (
    Decision,
    FinalComparison,
    TimedModel,
    Tuner,
    final_comparison,
    microbenchmarks,
)
from tfgraft.driver.tuning.sizes import WorkloadSizes
from tfgraft.driver.tuning.tuner import Plan
from tfgraft.execution.sandbox import Cause, Failure
from tfgraft.execution.timing import RunError, Runner
from tfgraft.plugins.pipeline import Pipeline
from tfgraft.plugins.registry import Registry
from tfgraft.report.tuning import render_tuning
from tfgraft.testing import parse_graph
from tfgraft_api import (
    EXACT,
    Graph,
    RuleSet,
    Settings,
    StatusError,
    alternatives,
    const,
    embedded,
    op,
    rule,
)
from tfgraft_passes.transformers import attention_blocks
from tfgraft_passes.xla import regions

SQUARE = "x = Placeholder(float32[None, 3]); y = Square(x)"
PRODUCT = "x = Placeholder(float32[None, 256]); y = MatMul(x, random(float32[256, 256]))"


@rule(op.Square("x"), accuracy=EXACT)
def respell_square(x):
    return alternatives({"product": op.Mul(x, x), "again": op.Square(op.Neg(x))})


@rule(op.MatMul("x", const("w")), accuracy=EXACT)
def embed_weights(x, w):
    return alternatives({"embedded": op.MatMul(x, embedded(w.array))})


@pytest.fixture
def scripted(monkeypatch):
    """Dictates the outcome of each race, in turn. Gives the graphs that each was run on."""

    def install(*outcomes):
        seen = []

        def time_in_turn(workloads, budget, threads, clutter_bytes):
            outcome = outcomes[min(len(seen), len(outcomes) - 1)]
            seen.append([Graph.from_graph_def(w.spec.meta_graph.graph_def) for w in workloads])
            if isinstance(outcome, Failure):
                raise RunError(1, outcome)
            return outcome

        monkeypatch.setattr(microbenchmarks, "time_in_turn", time_in_turn)
        return seen

    return install


def plugin_of(optimize):
    def init_graph(params):
        params.device_type = "CPU"
        params.optimizer.optimize_func = optimize

    return init_graph


def tune(text, tuner, *rules, device="CPU", optimize=None):
    plugin = Registry().register(plugin_of(optimize or RuleSet(*rules or [respell_square])))

    def run_once():
        graph = parse_graph(text)
        with tuner.running():
            Pipeline(graph, Settings(device=device, tune=True, xla=True), tuner).run_plugin(plugin)
        return graph

    run_once()
    tuner.time_offers()
    tuner.plan = Plan("tuned", replaces=True, edits=True)
    return run_once()


def steady(*seconds):
    return [[each] * 12 for each in seconds]


def fed_shapes(graph):
    return [node.declared_shape for node in graph.find("Placeholder")]


def test_the_fastest_alternative_is_kept(scripted):
    scripted(steady(4, 2, 3))
    tuner = Tuner(60)
    assert tune(SQUARE, tuner)["y"].op == "Mul"
    times = {"as it is": 4, "product": 2, "again": 3}
    assert tuner.decisions == [Decision("y", "respell_square", "product", 2.0, times)]


@pytest.mark.parametrize("product", [[0.99] * 12, [0.5] * 7 + [1.5] * 5], ids=["small", "unsteady"])
def test_a_gain_within_the_noise_is_not_kept(scripted, product):
    scripted([[1] * 12, product, [1] * 12])
    tuner = Tuner(60)
    assert tune(SQUARE, tuner)["y"].op == "Square"
    assert [decision.label for decision in tuner.decisions] == [None]


def test_a_winner_that_matches_its_rule_again_is_not_offered_again(scripted):
    scripted(steady(4, 4, 1))
    tuner = Tuner(60)
    assert len(tune(SQUARE, tuner).find("Neg")) == 1
    assert [decision.label for decision in tuner.decisions] == ["again"]


def test_of_two_rules_for_one_node_the_faster_wins(scripted):
    @rule(op.Square("x"), accuracy=EXACT)
    def as_power(x):
        return alternatives({"power": op.Pow(x, 2)})

    scripted(steady(4, 2, 3), steady(4, 1))
    assert tune(SQUARE, Tuner(60), respell_square, as_power)["y"].op == "Pow"


def test_each_structure_is_timed_once(scripted):
    seen, tuner = scripted(steady(4, 2, 3)), Tuner(60)
    text = f"{SQUARE}; a = Placeholder(float32[None, 3]); b = Square(a); "
    text += "c = Placeholder(float32[None, 5]); d = Square(c)"
    assert len(tune(text, tuner).find("Mul")) == len(tuner.decisions) == 3
    assert len(seen) == 2


def test_a_variant_has_the_real_sizes_and_the_steps_that_may_fuse(scripted):
    seen = scripted(steady(1, 1, 1))
    flat = "Reshape(Tanh(x), [-1, 3])"
    tune(f"x = Placeholder(float32[None, 7, 3]); y = Softmax(Relu(Square({flat})))", Tuner(60))
    own, product, _ = seen[0]
    assert fed_shapes(own) == [(7, 3)]
    assert set(own.op_types) == {"Placeholder", "EnsureShape", "Square", "Relu", "Identity"}
    assert product.find("Relu")[0].inputs[0].op == "Mul"


def test_a_variant_leaves_out_what_lies_between_its_own_operands(scripted):
    @rule(op.Sub("a", "b"), accuracy=EXACT)
    def add_the_negative(a, b):
        return alternatives({"sum": op.AddV2(a, op.Neg(b))})

    seen = scripted(steady(1, 1))
    tune("m = Placeholder(float32[3]); y = Sub(Exp(Tanh(m)), m)", Tuner(60), add_the_negative)
    assert set(seen[0][0].op_types) == {"Placeholder", "EnsureShape", "Sub", "Identity"}


TWO_FUNCTIONS = """
def served(a: float32):
    return Square(Reshape(a, [-1, 256]))
def other(a: float32):
    return Square(Reshape(a, [-1, 256]))
x = Placeholder(float32[None, None, 256])
y = PartitionedCall(x, f=served)
z = PartitionedCall(x, f=other)
"""


def test_the_workloads_sizes_reach_functions_and_copies_of_a_layer_follow(scripted):
    seen, tuner = scripted(steady(4, 2, 3)), Tuner(60)
    tuner.feeds, tuner.fetches = {"x:0": (2, 9, 256)}, ["y:0"]
    library = tune(TWO_FUNCTIONS, tuner).library
    assert [fed_shapes(graphs[0]) for graphs in seen] == [[(18, 256)]]
    assert len(tuner.decisions) == 1
    assert library["served"].body.find("Mul")
    assert library["other"].body.find("Mul")


def test_a_size_that_a_pass_has_made_plain_is_found():
    graph = parse_graph(f"{SQUARE}; z = Neg(Reshape(y, Placeholder(int32[2])))")
    sizes = WorkloadSizes({"x:0": (5, 3)}, ["z:0"])
    assert sizes.exact(graph["z"].output) is None
    graph.set_input(graph["z"], 0, graph["y"].output)
    assert sizes.exact(graph["z"].output) == [5, 3]


def test_the_budget_goes_to_the_costliest_first(scripted):
    seen, tuner = scripted(steady(4, 2, 3)), Tuner(1e-9)
    graph = tune(f"{SQUARE}; c = Placeholder(float32[5000]); d = Square(c)", tuner)
    assert len(seen) == 1
    assert (graph["y"].op, graph["d"].op) == ("Square", "Mul")
    assert tuner.decisions[0].obstacle == "the time budget was spent"


@pytest.mark.parametrize(("seconds", "label"), [(0.96, None), (0.5, "embedded")])
def test_weights_that_will_be_variables_are_timed_as_no_constants(scripted, seconds, label):
    seen, tuner = scripted(steady(1, seconds)), Tuner(60, has_checkpoint=True)
    tune(PRODUCT, tuner, embed_weights)
    assert [each.find("MatMul")[0].inputs[1].op for each in seen[0]] == ["Switch", "Const"]
    assert tuner.decisions[0].label == label


def test_embedding_is_not_timed_for_a_frozen_graph(scripted):
    seen = scripted(steady(2, 1))
    tune(PRODUCT, Tuner(60), embed_weights)
    assert not seen


@pytest.mark.parametrize(("copies", "obstacle"), [(4, None), (40, "would grow too large")])
def test_a_winner_may_grow_the_model_within_a_limit(scripted, copies, obstacle):
    @rule(op.MatMul("x", const("w")), accuracy=EXACT)
    def widen(x, w):
        wide = op.MatMul(x, np.tile(w.array, copies))
        return alternatives({"wide": op.Slice(wide, [0, 0], [-1, 256])})

    scripted(steady(2, 1))
    tuner = Tuner(60)
    assert tune(PRODUCT, tuner, widen)["y"].op == ("MatMul" if obstacle else "Slice")
    assert (obstacle or "None") in str(tuner.decisions[0].obstacle)


@pytest.mark.parametrize(
    ("text", "outcome", "device", "obstacle"),
    [
        (SQUARE, Failure(Cause.REJECTED, "bad"), "CPU", "fails on made-up inputs"),
        (SQUARE, Failure(Cause.LOST, "it was killed by SIGSEGV"), "CPU", "killed by SIGSEGV"),
        (SQUARE, steady(4, 2, 3), "GPU", "CPU kernels"),
        ("x = Placeholder(float32[...]); y = Square(x)", steady(4, 2, 3), "CPU", "unknown rank"),
    ],
)
def test_what_cannot_be_timed_stays(scripted, text, outcome, device, obstacle):
    scripted(outcome)
    tuner = Tuner(60)
    assert tune(text, tuner, device=device)["y"].op == "Square"
    assert obstacle in tuner.decisions[0].obstacle


def test_an_op_that_may_do_harm_is_never_run(scripted):
    @rule(op.Square("x"), accuracy=EXACT)
    def read_a_file(x):
        return alternatives({"file": op.DecodeRaw(op.ReadFile(b"weights"), out_type="float32")})

    seen, tuner = scripted(steady(2, 1)), Tuner(60)
    tune(SQUARE, tuner, read_a_file)
    assert not seen
    assert "ReadFile is not known to be harmless" in tuner.decisions[0].obstacle


@pytest.mark.parametrize(
    ("rows", "is_compiled"), [("x", True), ("GatherNd(x, Where(keep))", False)]
)
def test_a_region_is_compiled_only_if_the_inputs_sizes_fix_its_own(scripted, rows, is_compiled):
    scripted(steady(2, 1))
    tuner = Tuner(60)
    tuner.feeds = {"x:0": (5, 4), "keep:0": (5,)}
    text = "x = Placeholder(float32[None, 4]); keep = Placeholder(bool[None]); "
    text += f"y = Softmax(Exp(Tanh(MatMul({rows}, random(float32[4, 4])))))"
    graph = tune(text, tuner, optimize=regions.optimize)
    assert bool(graph.find("PartitionedCall")) == is_compiled


@pytest.mark.parametrize(("seconds", "softmaxes"), [((2, 1), 0), ((1, 2), 8)])
def test_long_attention_is_compiled_whole_or_else_runs_in_blocks(scripted, seconds, softmaxes):
    seen = scripted(steady(*seconds))
    text = "x = Placeholder(float32[1, 2, 1025, 2]); "
    text += "y = BatchMatMulV2(Softmax(BatchMatMulV2(x, x, adj_y=True)), x)"
    graph = tune(text, Tuner(60), optimize=attention_blocks.optimize)
    assert [each.count("Softmax") for each in seen[0]] == [8, 0]
    assert graph.count("Softmax") == softmaxes
    assert graph.count("PartitionedCall") == (not softmaxes)


def test_a_shape_from_one_compiled_region_still_sizes_the_next(scripted):
    scripted(steady(2, 1))
    text = """
        x = Placeholder(float32[None, 64])
        h = Sigmoid(Exp(Tanh(MatMul(x, random(float32[64, 64])))))
        p = Reshape(MatMul(h, random(float32[64, 2])), AddV2(Mul(Shape(h), [2, 0]), [0, 1]))
        y = Sigmoid(Exp(Tanh(p)))
    """
    graph = tune(text, Tuner(60), optimize=regions.optimize)
    assert len(graph.find("PartitionedCall")) == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *(({"tune_budget": n}, "tuning budget") for n in (0, -1, float("nan"), float("inf"))),
        ({"samples": "missing.npz", "verify": False}, "missing.npz"),
        ({"xla": True, "exact": True}, "--xla and --exact"),
        ({"xla": True, "portable": True}, "--xla and --portable"),
    ],
)
def test_senseless_options_are_refused(options, words):
    with pytest.raises(StatusError, match=words):
        tfgraft.optimize(parse_graph(SQUARE).to_graph_def(), tune=True, **options)


def test_the_report_shows_choices_sizes_and_what_xla_costs_as_plain_text():
    console = Console(record=True, width=120)
    times = {"as it is": 3, "blocks of 192": 2}
    decisions = [
        *(Decision(name, "split", "blocks of 192", 1.5, times) for name in ("[bold]dense", "next")),
        Decision("logits", "split", times=times),
        Decision("late", "split", obstacle="the time budget was spent"),
    ]
    finishers = [TimedModel("untuned", 0.004, 1, 0.5), TimedModel("tuned", 0.002, 2, 2.5)]
    ending = FinalComparison(
        "serve", {"ids": [1, 135]}, 2, "tuned", finishers, [], compiled_regions=3
    )
    console.print(render_tuning(decisions, ending))
    text = console.export_text()
    for words in (
        *("[bold]dense and 1 like it", "1.50x", "2 of the 3", "1 left alone: the time budget"),
        *("ids [1, 135]", "2 threads", "Kept: tuned", "3 regions", "each new input shape"),
        *("2.50 s, against 500 ms", "--xla_cpu_compilation_enabled"),
    ):
        assert words in text


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "kept"), [(0.5, "tuned"), (1.0, "untuned"), (2.0, "untuned")])
def test_the_whole_model_has_the_last_word(scripted, monkeypatch, seconds, kept):
    seen = scripted(steady(4, 2, 3))
    monkeypatch.setattr(Runner, "latencies", lambda *_: steady(1, seconds))
    result = tfgraft.optimize(
        parse_graph(SQUARE).to_graph_def(),
        plugins=[plugin_of(RuleSet(respell_square))],
        samples={"x": np.ones((11, 3), np.float32)},
        tune=True,
        verify=False,
    )
    assert fed_shapes(seen[0][0]) == [(11, 3)]
    assert (result.report.contest.kept, result.report.contest.inputs) == (
        kept,
        {"x:0": [11, 3]},
    )
    assert [(each.label is not None, len(each.times)) for each in result.report.tuning] == [
        (kept == "tuned", 3)
    ]
    assert ("Mul" in result.report.after.ops) == (kept == "tuned")


def small_network(path):
    rng, module = np.random.default_rng(0), tf.Module()
    module.table = tf.Variable(rng.normal(size=(10, 256)).astype(np.float32))
    module.weights = tf.Variable(rng.normal(0, 0.05, (256, 256)).astype(np.float32))

    def serve(ids, x):
        h = tf.nn.softmax(tf.tanh((tf.gather(module.table, ids) + x) @ module.weights) * 3)
        return {"y": tf.exp(tf.tanh(tf.debugging.check_numerics(h, "hidden") - 1))}

    specs = [tf.TensorSpec([None], tf.int32, "ids"), tf.TensorSpec([None, 256], name="x")]
    module.serve = tf.function(serve, input_signature=specs)
    tf.saved_model.save(module, path, signatures=module.serve)
    return module


@pytest.mark.slow
@pytest.mark.parametrize("winner", ["tuned", regions.THROUGHOUT])
def test_a_compiled_model_keeps_its_results_gradients_and_errors(tmp_path, monkeypatch, winner):
    def judge(race, variants, times):
        race.winner = next((k for k in ("XLA", "weights in the graph") if k in variants), None)

    def compete(original, models, options, obstacles):
        return {}, next(plan for plan in models if plan.name == winner)

    monkeypatch.setattr(microbenchmarks, "_judge", judge)
    monkeypatch.setattr(final_comparison, "_compete", compete)
    module, x = small_network(tmp_path / "model"), tf.random.stateless_normal((3, 256), (0, 0))
    result = tfgraft.optimize(tmp_path / "model", xla=True)
    report = result.report
    assert (report.verification.status, report.left_out) == ("verified", [])
    assert report.contest.compiled_regions == 2
    is_embedded = result.graph_def.ByteSize() > 256 * 256 * 4
    assert is_embedded == (winner == "tuned")
    result.save(tmp_path / "out")
    loaded = tf.saved_model.load(tmp_path / "out")

    def with_gradient(serve):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = serve([1, 2, 9], x)["y"]
            loss = y[:, :5]
        return y, tape.gradient(loss, x)

    for want, got in zip(with_gradient(module.serve), with_gradient(loaded.serve), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-7)
    with pytest.raises(tf.errors.InvalidArgumentError, match="not in"):
        loaded.serve([1, 2, 10], x)
    with pytest.raises(tf.errors.InvalidArgumentError, match="hidden"):
        loaded.serve([1, 2, 3], x * np.nan)


PLUGIN = """
from tfgraft_api import EXACT, RuleSet, alternatives, op, rule

@rule(op.Sum(op.MatMul("x", "w"), 1), accuracy=EXACT)
def sum_first(x, w):
    product = op.MatMul(x, w)
    return alternatives({
        "wasteful": op.Sum(op.Maximum(product, op.MatMul(op.Neg(x), op.Neg(w))), 1),
        "thrifty": op.Sum(op.Mul(x, op.Sum(w, 1)), 1),
    })

def init_graph(params):
    params.device_type = "CPU"
    params.optimizer.optimize_func = RuleSet(sum_first)
"""


@pytest.mark.slow
def test_the_command_really_times_a_plugins_alternatives(tmp_path):
    """The thrifty one does a thousandth of the arithmetic, which no noise can hide."""
    inputs = "x = Placeholder(float32[1000, 500]); w = Placeholder(float32[500, 1000])"
    model, plugin = tmp_path / "model.pb", tmp_path / "sums.py"
    graph = parse_graph(f"{inputs}; y = Sum(MatMul(x, w), 1)")
    model.write_bytes(graph.to_graph_def().SerializeToString())
    plugin.write_text(PLUGIN)
    arguments = [model, tmp_path / "out.pb", "--plugin", plugin, "--tune", "--no-verify", "--json"]
    result = run("optimize", *arguments)
    report = json.loads(result.stdout)
    assert [choice["label"] for choice in report["tuning"]] == ["thrifty"]
    assert "MatMul" not in report["after"]["ops"]
