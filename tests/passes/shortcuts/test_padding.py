"""Every kind of mask and of ending: the original's answers, and no work on the padding."""

import numpy as np
import pytest

import tfgraft
from tfgraft.plugins.pipeline import Pipeline
from tfgraft.plugins.registry import Registry
from tfgraft.testing import parse_graph, render_graph
from tfgraft.testing.running import Plan, Trial, disagreement, run_trials
from tfgraft.verification import Status
from tfgraft_api import EXACT, ROUNDING, Settings, analysis
from tfgraft_passes import PASSES
from tfgraft_passes.shortcuts import worth
from tfgraft_passes.shortcuts.padding import skipping
from tfgraft_passes.shortcuts.padding.bounds import Bounds
from tfgraft_passes.shortcuts.padding.grid import Work

WORDS = 9
START = """
ids = Placeholder(int32[None, None]); mask = Placeholder(float32[None, None]); keep(ids, mask)
s = Shape(ids); b = GatherV2(s, 0, 0); t = GatherV2(s, 1, 0); order = int32([0, 2, 1, 3])
steps = Range(0, t, 1); keys = ExpandDims(ExpandDims(mask, 1), 1)
weights = StopGradient(mask); real = ExpandDims(weights, 2)
places = GatherV2(random(float32[12, 4]), steps, 0)
x0 = AddV2(GatherV2(random(float32[9, 4]), ids, 0), places)
"""
LAYER = """
c@ = Sub(x@, Mean(x@, [2], keep_dims=True))
n@ = Mul(c@, Rsqrt(AddV2(Mean(Square(c@), [2], keep_dims=True), 1e-3)))
rows@ = Reshape(n@, [-1, 4]); heads@ = Pack([b, -1, 2, 2])
q@ = Transpose(Reshape(MatMul(rows@, random(float32[4, 4])), heads@), order)
k@ = Transpose(Reshape(MatMul(rows@, random(float32[4, 4])), heads@), order)
scores@ = BatchMatMulV2(q@, k@, adj_y=True)
odds@ = Softmax({masked})
mixed@ = Reshape(Transpose(BatchMatMulV2(odds@, k@), order), [-1, 4])
x# = AddV2(x@, Reshape(Tanh(MatMul(mixed@, random(float32[4, 4]))), Pack([b, t, 4])))
"""
CAUSAL = "GreaterEqual(ExpandDims(steps, 1), steps)"
BOTH = "Mul(keys, ExpandDims(real, 1))"
MASKS = {
    "ten thousand": "AddV2(scores@, Mul(Sub(1.0, keys), -10000.0))",
    "subtracted": "Sub(scores@, Mul(1e30, Sub(1.0, keys)))",
    "scaled afterwards": "RealDiv(AddV2(scores@, Sub(Mul(keys, 1e9), 1e9)), 2.0)",
    "select": "SelectV2(NotEqual(keys, 0.0), scores@, -1e9)",
    "inverted select": "SelectV2(Equal(keys, 0.0), -inf, scores@)",
    "queries too": f"AddV2(scores@, Mul(Sub(1.0, {BOTH}), -1e9))",
    "queries too, by -inf": f"SelectV2(Greater({BOTH}, 0.0), scores@, -inf)",
    "causal": f"AddV2(SelectV2({CAUSAL}, scores@, -1e4), Mul(Sub(1.0, keys), -1e4))",
    "with a bias": """AddV2(scores@, AddV2(GatherV2(random(float32[12]),
        Abs(Sub(ExpandDims(steps, 1), steps)), 0), Mul(Sub(1.0, keys), -1e9)))""",
}
ENDS = {
    "first": """y = StridedSlice(x2, [0, 0], [0, 1], [1, 1], begin_mask=1, end_mask=1,
        shrink_axis_mask=2)""",
    "mean": "y = RealDiv(Sum(Mul(x2, real), 1), Maximum(Sum(real, 1), 1e-9))",
    "ratio of means": "y = RealDiv(Mean(SelectV2(NotEqual(real, 0.0), x2, 0.0), 1), Mean(real, 1))",
    "product": "y = BatchMatMulV2(ExpandDims(weights, 1), x2)",
    "maximum": "y = Max(AddV2(x2, Mul(Sub(1.0, real), -1e9)), 1)",
    "last real": """y = GatherV2(x2, ArgMax(Mul(mask, Cast(steps, DstT=float32)), 1), 1,
        batch_dims=1)""",
    "masked": "y = Mul(x2, real)",
}
SCORE = "Squeeze(BatchMatMulV2(Tanh(x2), random(float32[4, 1])), squeeze_dims=[2])"
POOLED = """y = Sum(Mul(x2, StridedSlice(share, [0, 0], [0, 0], [1, 1], ellipsis_mask=1,
    new_axis_mask=2)), 1)"""
KERAS_ENDS = {
    "attention pooling": f"""on = NotEqual(mask, 0.0)
share = SelectV2(on, Softmax(SelectV2(on, {SCORE}, -1e9)), 0.0)
{POOLED}""",
    "masked exponentials": f"""e = Mul(Exp({SCORE}), Cast(NotEqual(mask, 0.0), DstT=float32))
share = RealDiv(e, AddV2(Sum(e, [1], keep_dims=True), 1e-7))
{POOLED}""",
    "take_along_axis": """
last = Reshape(ArgMax(Mul(mask, Cast(steps, DstT=float32)), 1), [-1, 1, 1])
both = Maximum(GatherV2(Shape(x2), 0, 0), GatherV2(Shape(last), 0, 0))
columns = Transpose(BroadcastTo(x2, Pack([both, t, 4])), [0, 2, 1])
each = Reshape(BroadcastTo(last, Pack([both, 4, 1])), [-1, 1])
y = GatherV2(Reshape(columns, Pack([-1, t])), each, 1, batch_dims=1)""",
}
READERS = {
    "float weights": ("y = Sum(Mul(x2, ExpandDims(mask, 2)), 1)", "whose gradient needs the"),
    "no mask": ("y = Mean(x2, 1)", '"y" (Mean), which sums over all positions'),
    "an output": ("y = Tanh(x2)", 'the output "y". --drop-padding'),
    "a convolution": (
        """near = Conv2D(ExpandDims(x2, 1), random(float32[1, 3, 4, 4]), strides=[1, 1, 1, 1],
            padding="SAME")
        y = Sum(Mul(Squeeze(near, squeeze_dims=[1]), real), 1)""".replace("\n        y", "\ny"),
        '"near" (Conv2D), which reads neighbouring',
    ),
    "all but the first": (
        "rest = StridedSlice(x2, [0, 1], [0, 0], [1, 1], begin_mask=1, end_mask=3)\n"
        "y = Sum(rest, 1)",
        '"rest" (StridedSlice), which takes most',
    ),
}
ROWS = {
    "behind": [[1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 0, 0]],
    "ahead": [[0, 0, 0, 1, 1, 1], [0, 0, 0, 0, 1, 1]],
    "holes": [[1, 0, 1, 0, 0, 1], [1, 0, 0, 1, 0, 0]],
    "none": [[1] * 6] * 2,
    "an empty row": [[1, 1, 0, 0, 0, 0], [0] * 6],
    "all empty": [[0] * 6] * 2,
    "one row for all": [[1, 1, 1, 0, 0, 0]],
    "one column for all": [[1], [0]],
    **{str(odd): [[1, odd, 1, 0, 0, 0], [odd, 1, 0, 0, 0, 0]] for odd in (2, -1, 0.9999, np.nan)},
}


@pytest.fixture(autouse=True)
def any_saving_pays(monkeypatch):
    monkeypatch.setattr(worth, "SCALE", 0)


def encoder(masked, end):
    layer = LAYER.format(masked=masked)
    layers = (layer.replace("@", str(n)).replace("#", str(n + 1)) for n in range(2))
    return "\n".join([START, *layers, end, "fetch(y)"])


def rewritten(text, passes="-padding", **settings):
    graph = parse_graph(text)
    graph.library.journal.records_declines = True
    pipeline = Pipeline(graph, Settings(**{"accuracy": ROUNDING, **settings}))
    for builtin in (each for each in PASSES if each.name.endswith(passes)):
        pipeline.run_plugin(Registry().register(builtin.init_graph, builtin.name))
    return graph


def reasons(graph):
    return " ".join(e.detail for e in graph.library.journal.events if e.action == "declined")


def request(label, rows, shape=(2, 6)):
    ids = np.random.default_rng(0).integers(0, WORDS, shape, "int32")
    return Trial(label, {"ids": ids, "mask": np.array(rows, "float32")})


def answers(graph, original, trials):
    return run_trials(graph.to_graph_def(), Plan.of(original), trials)


def assert_same_answers(text, graph):
    trials = [request(*each) for each in ROWS.items()]
    trials += [request("empty", np.ones(shape), shape) for shape in [(0, 6), (2, 0)]]
    original = parse_graph(text)
    expected, actual = (answers(each, original, trials) for each in (original, graph))
    assert not isinstance(expected[0], str), expected[0]
    for trial, want, got in zip(trials, expected, actual, strict=True):
        assert isinstance(want, str) == isinstance(got, str), (trial.label, want, got)
        assert not disagreement(trial, want, got, ROUNDING), (trial.label, render_graph(graph))


def skips(graph, text, rows, at):
    """A word that the table lacks fails the lookup, unless its position is never computed."""
    trial = request("poisoned", rows)
    trial.feeds["ids"][at] = WORDS
    return not isinstance(answers(graph, parse_graph(text), [trial])[0], str)


def pairs():
    for number, mask in enumerate(MASKS):
        for other, end in enumerate(ENDS):
            is_quick = number % len(ENDS) == other
            yield pytest.param(mask, end, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("mask", "end"), list(pairs()))
def test_the_answers_stay_and_the_padding_is_skipped(mask, end):
    text = encoder(MASKS[mask], ENDS[end])
    graph = rewritten(text)
    assert graph.count("StatelessIf") == 2, reasons(graph)
    assert_same_answers(text, graph)
    # A padded query with no key is NaN there, and so are all the original's answers.
    makes_nan = mask == "queries too, by -inf"
    assert skips(graph, text, ROWS["behind"], (1, 2)) != makes_nan


@pytest.mark.parametrize("end", KERAS_ENDS)
def test_poolings_as_keras_spells_them(end):
    text = encoder(MASKS["select"], KERAS_ENDS[end])
    graph = rewritten(text)
    assert_same_answers(text, graph)
    assert skips(graph, text, ROWS["behind"], (1, 2)), reasons(graph)


@pytest.mark.parametrize(
    "start",
    [
        "noise = Placeholder(dtype=float32)\nwide = AddV2(dense, noise)",
        """noise = Placeholder(float32[2, 6, 4]); sides = Switch(noise, Greater(t, 3))
wide = Merge([AddV2(Switch(dense, Greater(t, 3))[0], sides[0]),
    Sub(Switch(dense, Greater(t, 3))[1], sides[1])])[0]""",
    ],
    ids=["of unknown rank", "in a v1 branch"],
)
def test_the_size_of_a_float_input_can_be_tested(start):
    dense = "dense = BatchMatMulV2(words, random(float32[4, 4]))"
    text = encoder(MASKS["select"], ENDS["mean"]).replace("x0 = AddV2(", "words = AddV2(")
    text = text.replace("c0 = ", f"{dense}\n{start}\nx0 = Reshape(wide, Pack([b, t, 4]))\nc0 = ")
    original, trial = parse_graph(text), request("", ROWS["behind"])
    trial.feeds["noise"] = np.ones((2, 6, 4), "float32")
    (want,), (got,) = (answers(each, original, [trial]) for each in (original, rewritten(text)))
    assert not isinstance(want, str), want
    assert not isinstance(got, str), got
    assert not disagreement(trial, want, got, ROUNDING)


def test_a_slice_that_moved_past_a_sum_which_may_broadcast_still_lets_the_padding_go():
    end = f"x3 = Tanh(BatchMatMulV2(Mul(x2, real), random(float32[4, 4])))\n{ENDS['first']}"
    text = encoder(MASKS["ten thousand"], end.replace("Slice(x2", "Slice(x3"))
    text = text.replace("Pack([b, t, 4])", "Pack([b, -1, 4])")
    assert rewritten(text, "unread-rows").count("BroadcastArgs")
    graph = rewritten(text, ("unread-rows", "-padding"))
    assert_same_answers(text, graph)
    assert skips(graph, text, ROWS["behind"], (1, 2)), reasons(graph)


@pytest.mark.parametrize("reader", READERS)
def test_it_says_what_keeps_the_padding_alive(reader):
    end, reason = READERS[reader]
    graph = rewritten(encoder(MASKS["select"], end))
    assert not graph.count("StatelessIf")
    assert reason in reasons(graph)


def test_a_padded_position_that_is_0_by_0_gives_the_originals_nan():
    end = "y = Sum(RealDiv(Mul(x2, real), Mul(Tanh(x1), real)), 1)"
    text = encoder(MASKS["select"], end)
    assert_same_answers(text, rewritten(text))


def test_a_weak_penalty_silences_nothing(monkeypatch):
    monkeypatch.setattr(worth, "SCALE", 1)  # Or the last product alone would count.
    monkeypatch.setattr(skipping, "_LEAST_FLOPS", 0)
    graph = rewritten(
        encoder("AddV2(Mul(scores@, 1e3), Mul(Sub(1.0, keys), -600.0))", ENDS["mean"])
    )
    assert not graph.count("StatelessIf")
    assert "has a penalty of -600, and scores up to" in reasons(graph)


def test_a_norm_across_the_batch_keeps_every_column_that_a_row_uses():
    end = "y = Sum(SelectV2(Greater(real, 0.0), Sub(x2, Mean(x2, [0], keep_dims=True)), 0.0), 1)"
    text = encoder(MASKS["select"], end)
    graph = rewritten(text)
    assert_same_answers(text, graph)
    assert skips(graph, text, ROWS["behind"], (1, 5)), reasons(graph)
    assert not skips(graph, text, ROWS["behind"], (1, 2))


def test_a_float_input_that_is_not_finite_at_the_padding_gives_the_originals_nan():
    text = encoder(MASKS["select"], ENDS["mean"]).replace(
        "x0 = AddV2(", "noise = Placeholder(float32[None, None, 4]); x0 = AddV2(noise, AddV2("
    )
    text = text.replace("0), places)", "0), places))")
    graph, original, trial = rewritten(text), parse_graph(text), request("", ROWS["behind"])
    assert graph.count("StatelessIf") == 2
    trial.feeds["noise"] = np.zeros((2, 6, 4), "float32")
    trial.feeds["noise"][1, 5] = np.inf
    (want,), (got,) = (answers(each, original, [trial]) for each in (original, graph))
    assert np.isnan(want["y:0"][1]).all()
    assert not disagreement(trial, want, got, ROUNDING)


@pytest.mark.parametrize("settings", [{"portable": True}, {"accuracy": EXACT}, {"device": "GPU"}])
def test_values_decide_only_on_a_cpu_and_by_default(settings):
    assert not rewritten(encoder(MASKS["select"], ENDS["mean"]), **settings).count("StatelessIf")


def test_layers_on_several_devices_stay_as_they_are():
    text = encoder(MASKS["select"], ENDS["mean"])
    text = text.replace("adj_y=True", 'adj_y=True, device="/device:CPU:1"')
    assert "several devices" in reasons(rewritten(text))


def test_a_small_model_gets_no_shortcut(monkeypatch):
    monkeypatch.setattr(worth, "SCALE", 1)
    assert "so small" in reasons(rewritten(encoder(MASKS["select"], ENDS["mean"])))


def test_the_bound_on_scores_is_reached_by_the_worst_query_and_key():
    graph = parse_graph(encoder(MASKS["select"], ENDS["mean"]))
    Pipeline(graph, Settings()).run_plugin(Registry().register(PASSES[2].init_graph, "pruning"))
    with analysis.UsualSizes(graph):
        bound = Bounds(graph, Work(graph)).of(graph["scores0"].output)
    queries, keys = (graph[n].inputs[0].inputs[0].inputs[1].array for n in ("q0", "k0"))
    heads = [(queries[:, at : at + 2], keys[:, at : at + 2]) for at in (0, 2)]
    reached = max(4 * np.linalg.norm(q @ k.T, 2) for q, k in heads)
    most = max(4 * np.linalg.norm(q, 2) * np.linalg.norm(k, 2) for q, k in heads)
    assert reached <= bound <= 1.02 * most


def test_the_bound_holds_for_rows_of_zeros_that_a_pad_adds():
    """The weights cancel the bias for every row but those."""
    graph = parse_graph("""
        x = Placeholder(int32[3, 2]); w = float32([[1, 0], [0, 1]])
        rows = Pad(AddV2(Tanh(MatMul(Cast(x, DstT=float32), w)), 100.0), [[1, 0], [0, 0]])
        q = BiasAdd(MatMul(rows, w), float32([-100, -100]))
        scores = MatMul(q, q, transpose_b=True); fetch(scores)
    """)
    Pipeline(graph, Settings()).run_plugin(Registry().register(PASSES[2].init_graph, "pruning"))
    assert Bounds(graph, Work(graph)).of(graph["scores"].output) >= 2 * 100**2


@pytest.mark.slow
def test_the_summary_and_an_inputs_name_lead_to_what_keeps_the_padding_alive(monkeypatch):
    monkeypatch.setattr(worth, "SCALE", 1)
    monkeypatch.setattr(skipping, "_LEAST_FLOPS", 0)
    model = parse_graph(encoder(MASKS["select"], "y = Mean(x2, 1)")).to_graph_def()
    samples = request("", ROWS["behind"]).feeds
    result = tfgraft.optimize(
        model, outputs=["y"], samples=samples, verify=False, drop_padding=True
    )
    notes = " ".join(result.report.notes)
    assert 'kept alive by "y" (Mean)' in notes
    assert "--drop-padding changed nothing" in notes
    assert 'kept alive by "y" (Mean)' in str(result.explain("mask")[0].declined)


class TestDropping:
    text = encoder(MASKS["ten thousand"], "y = Tanh(x2)")

    def test_padded_positions_are_zeros_whichever_way_a_request_goes(self):
        original, graph = parse_graph(self.text), rewritten(self.text, drop_padding=True)
        trials = [request(name, ROWS[name]) for name in list(ROWS)[:7]]
        expected, actual = (answers(each, original, trials) for each in (original, graph))
        for trial, want, got in zip(trials, expected, actual, strict=True):
            masked = want["y:0"] * trial.feeds["mask"][..., None]
            np.testing.assert_allclose(got["y:0"], masked, rtol=0, atol=1e-5)
        assert skips(graph, self.text, ROWS["behind"], (1, 2))

    def test_text_is_left_alone(self):
        text = encoder(MASKS["ten thousand"], "y = AsString(x2)")
        assert "it is text" in reasons(rewritten(text, drop_padding=True))

    @pytest.mark.slow
    def test_it_is_suggested_for_padded_samples_and_verified(self):
        model = parse_graph(self.text).to_graph_def()

        def report(rows, **options):
            samples = request("", ROWS[rows]).feeds
            return tfgraft.optimize(model, outputs=["y"], samples=samples, **options).report

        assert "--drop-padding" in " ".join(report("behind", verify=False).notes)
        assert "--drop-padding" not in " ".join(report("none", verify=False).notes)
        dropped = report("behind", drop_padding=True)
        assert (dropped.verification.status, dropped.left_out) == (Status.VERIFIED, [])
        assert "changed nothing" not in " ".join(dropped.notes)
        assert 'are now zeros, as where "mask:0" is 0' in dropped.verification.summary
