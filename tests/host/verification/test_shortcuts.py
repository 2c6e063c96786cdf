"""A shortcut that is wrong for one kind of mask or of repeated row must show."""

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.verification.models import check, graph, reasons, save_v2
from tfgraft.verification import Status, reference
from tfgraft_api import ROUNDING, Rewriter, op
from tfgraft_api.graph.function import SET_ASIDE

IDS = "ids = Placeholder(int32[None, 12]); "
MASKS = {
    "integers": "mask = Placeholder(int32[None, 12]); m = Cast(mask, DstT=float32)",
    "floats": "given = Placeholder(float32[None, 12]); m = Sub(1.0, Sub(1.0, given))",
    "flags": "given = Placeholder(bool[None, 12]); m = Cast(given, DstT=float32)",
    "ids": "m = Cast(NotEqual(ids, 1), DstT=float32)",
    "positive ids": "m = Cast(Greater(ids, 0), DstT=float32)",
    "lengths": """n = Placeholder(int32[None])
m = Cast(Less(Range(0, 12, 1), ExpandDims(n, 1)), DstT=float32)""",
}
POOLED = "\nx = GatherV2(random(float32[500], 1, 2), ids, 0); pooled = Sum(Mul(x, m), 1)\n"
ZEROS = "Equal(m, 0.0)"
WHERE_WRONG = {
    "padding at the start": "Any(Less(GatherV2(m, 0, 1), Max(m, 1)), 0)",
    "an empty row": f"Any(All({ZEROS}, 1), 0)",
    "no padding": "All(Equal(m, 1.0), [0, 1])",
    "odd values": "Any(Greater(m, 1.0), [0, 1])",
}


def can_occur(kind, source):
    if kind == "odd values":
        return source in ("integers", "floats")
    return (kind, source) != ("padding at the start", "lengths")


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        pytest.param(kind, source, marks=[pytest.mark.slow] * (source != "integers"))
        for kind in WHERE_WRONG
        for source in MASKS
        if can_occur(kind, source)
    ],
)
def test_each_kind_of_mask_is_tried(kind, source):
    start = IDS + MASKS[source] + POOLED
    wrong = start + f"y = AddV2(pooled, Cast({WHERE_WRONG[kind]}, DstT=float32))"
    assert check(start + "y = Identity(pooled)", wrong).status is Status.MISMATCH


RANKER = """
user = Placeholder(float32[None, 3]); context = Placeholder(float32[None, 3])
item = Placeholder(float32[None, 3])
"""
SCORES = RANKER + "y = Mul(AddV2(user, context), item)"
FIRST = "Slice({}, [0, 0], [1, -1])".format
IS_REPEATED = {name: f"All(Equal({name}, {FIRST(name)}), [0, 1])" for name in ("user", "context")}
BOTH_REPEATED = "LogicalAnd({user}, {context})".format_map(IS_REPEATED)
ONCE = f"Mul(AddV2({FIRST('u')}, {FIRST('c')}), i)"
EACH = "Mul(AddV2(u, c), i)"


def versioned(test, fast=ONCE, original=EACH):
    forms = "".join(
        f"def {name}(u: float32, c: float32, i: float32):\n    return {body}\n"
        for name, body in (("fast", fast), ("original", original))
    )
    choice = (
        f"y = StatelessIf({test}, [user, context, item], then_branch=fast, else_branch=original)"
    )
    return with_originals(forms + RANKER + choice)


def test_a_right_shortcut_is_verified_on_both_sides():
    found = check(SCORES, versioned(BOTH_REPEATED))
    assert (found.status, found.unchecked) == (Status.VERIFIED, ())


@pytest.mark.parametrize(
    "wrong",
    [
        {"test": IS_REPEATED["user"]},
        {"test": BOTH_REPEATED, "fast": f"Mul(AddV2(u, c), {FIRST('i')})"},
        {"test": "LessEqual(GatherV2(Shape(user), 0, 0), 200)", "fast": EACH, "original": ONCE},
    ],
    ids=["it tests too few inputs", "it repeats too many", "it is wrong for large batches"],
)
def test_a_wrong_shortcut_is_a_mismatch(wrong):
    assert check(SCORES, versioned(**wrong)).status is Status.MISMATCH


@pytest.mark.parametrize("side", ["fast", "original"])
def test_a_side_that_no_input_took_is_unchecked(side):
    is_fast = side == "fast"
    test = f"{'Any' if is_fast else 'All'}({'' if is_fast else 'Not'}Equal(user, 1234.5), [0, 1])"
    result = versioned(test, **{"fast": EACH, "original": EACH, side: f"Neg({EACH})"})
    found = check(SCORES, result)
    assert found.status is Status.VERIFIED
    name = f'the {side} side of "y", a run-time test by acme'
    assert reasons(found) == {name: "no input that was tried took it"}
    assert "--samples" in found.advice
    samples = {"user": np.full((1, 3), 1234.5, np.float32)}
    assert check(SCORES, result, samples=samples).status is Status.MISMATCH


def with_originals(text):
    graph_def = graph(text)
    for function in graph_def.library.function:
        if function.signature.name.startswith("original"):
            function.signature.summary = SET_ASIDE + "acme"
    return graph_def


@pytest.mark.parametrize(("otherwise", "gaps"), [(False, 0), (True, 1)])
def test_a_test_that_only_stops_another_early_is_part_of_that(otherwise, gaps):
    result = with_originals(f"""
        def compare(a: float32):
            return Less(Min(a, [0, 1]), 0.0)
        def original_answer(a: float32):
            return Const({otherwise})
        def fast(a: float32):
            return Neg(a)
        def original(a: float32):
            return Neg(a)
        x = Placeholder(float32[None, 3])
        usual = NotEqual(Size(x), 1)
        test = StatelessIf(usual, [x], then_branch=compare, else_branch=original_answer)
        y = StatelessIf(test, [x], then_branch=fast, else_branch=original)
    """)
    found = check("x = Placeholder(float32[None, 3]); y = Neg(x)", result)
    assert (found.status, len(found.unchecked)) == (Status.VERIFIED, gaps)


def test_a_mask_that_broadcasts_is_tried():
    start = IDS + MASKS["integers"] + POOLED
    result = with_originals(f"""
def fast(a: float32):
    return Identity(a)
def original(a: float32):
    return Neg(a)
{start}
y = StatelessIf(Equal(Size(ids), Size(mask)), [pooled], then_branch=fast, else_branch=original)
""")
    assert check(start + "y = Identity(pooled)", result).status is Status.MISMATCH


def with_test(limit):
    def optimize(state, body, item):
        rewriter = Rewriter(item, ROUNDING)
        for node in body.find("Tanh"):
            (x,) = node.inputs
            with rewriter.transaction(node) as edit:
                is_small = op.LessEqual(op.GatherV2(op.Shape(x), 0, 0), limit)
                edit.replace(node, edit.versioned(is_small, [op.Tanh(x)], [node.output]))

    def init_graph(params):
        params.device_type = "CPU"
        params.optimizer.optimize_func = optimize

    return init_graph


@pytest.mark.slow
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(("limit", "gaps"), [(100, 0), (10**6, 2)])
def test_the_tests_of_every_trace_are_watched(limit, gaps, is_large, tmp_path, monkeypatch):
    if is_large:
        monkeypatch.setattr(reference, "LARGE_MODEL_BYTES", 0)
    model = save_v2(tmp_path / "model", lambda x: tf.tanh(x * 2), other=lambda x: tf.tanh(x * 3))
    found = tfgraft.optimize(model, plugins=[with_test(limit)]).report.verification
    assert found.status is Status.VERIFIED
    assert [gap.name.partition(" of ")[0] for gap in found.unchecked] == [
        "the original side"
    ] * gaps
