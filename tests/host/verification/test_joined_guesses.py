"""Samples show what real requests are like, and guesses show what the samples leave out."""

import numpy as np
import pytest

from tests.host.verification.models import check, graph, reasons, weights
from tfgraft.execution.sandbox import Sandbox
from tfgraft.verification import Status, reference
from tfgraft_api import StatusError

# No guess has 70 * 150 elements, so only variations of the samples are accepted.
FUSSY = "x = Placeholder(float32[None, None]); s = Slice(Reshape(x, [70, 150]), [0, 0], [1, 6]); "
REAL = {"x": weights(1, 10_500)}
KEPT = "Cast(m, DstT=float32)"


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    ("declared", "masked"),
    [
        ("int32[None, 6]", f"AddV2(s, Mul(Sub(1.0, {KEPT}), -1e4))"),
        ("float32[None, 6]", "Mul(s, m)"),
        ("bool[1, 6]", "SelectV2(m, s, -1e4)"),
    ],
)
def test_a_dropped_mask_shows_beside_an_unpadded_sample(declared, masked, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(reference, "LARGE_MODEL_BYTES", 0)
    inputs = f"{FUSSY}m = Placeholder({declared}); "
    original, dropped = f"{inputs}y = Softmax({masked})", f"{inputs}y = Softmax(s)"
    options = {
        "outputs": ["y"],
        "samples": REAL | {"m": np.ones((1, 6), bool if "bool" in declared else int)},
    }
    assert check(original, dropped, **options).status == Status.MISMATCH
    verification = check(original, **options)
    assert (verification.status, verification.unchecked) == (Status.VERIFIED, ())


def test_a_mask_with_holes_is_no_length():
    inputs = f"{FUSSY}m = Placeholder(int32[None, 6]); "
    prefix = "Cast(Less([0, 1, 2, 3, 4, 5], Sum(m, 1, keep_dims=True)), DstT=float32)"
    models = (f"{inputs}y = Mul(s, {kept})" for kept in (KEPT, prefix))
    samples = REAL | {"m": [[1, 1, 1, 1, 0, 0]]}
    assert check(*models, samples=samples).status == Status.MISMATCH


@pytest.mark.parametrize("padding", [0.0, -1.0])
def test_padded_time_steps_are_tried_without_samples_too(padding):
    x = "x = Placeholder(float32[None, 5, 8]); "
    masked = x + f"y = SelectV2(Any(NotEqual(x, {padding}), 2, keep_dims=True), Cos(x), 0.0)"
    assert check(masked, x + "y = Cos(x)").status == Status.MISMATCH


def test_ids_are_padded_with_the_one_that_they_are_compared_with():
    scores = "ids = Placeholder(int32[1, 6]); s = GatherV2(random(float32[9000]), ids, 0); "
    models = (f"{scores}y = Softmax({s})" for s in ("SelectV2(Equal(ids, 7), -1e4, s)", "s"))
    assert check(*models, samples={"ids": [[5, 60, 700, 8000, 9, 10]]}).status == Status.MISMATCH


X = "x = Placeholder(float32[None, None]); "
ONE = {"x": np.abs(weights(1, 7))}


@pytest.mark.parametrize(
    "fitted", ["Relu(x)", "Reshape(Abs(x), [1, -1])", "Reshape(Abs(x), [-1, 7])"]
)
def test_a_result_that_suits_only_the_samples_is_a_mismatch(fitted):
    assert check(X + "y = Abs(x)", f"{X}y = {fitted}", samples=ONE).status == Status.MISMATCH


def test_guesses_do_not_stand_in_for_samples_that_the_original_rejects():
    with pytest.raises(StatusError, match=r"original rejects the samples.\n.*reshape"):
        check(X + "y = Reshape(x, [-1, 2])", samples=ONE)


def test_guesses_beside_samples_are_improved_until_they_show_something():
    inputs = X + "limit = Placeholder(float32[()]); s = Sigmoid(Sub(Mul(x, 0.001), 9.0)); "
    found = "y = GatherNd({}, Where(Greater(s, limit)))"
    samples = {"x": ONE["x"] + 10_000, "limit": 0.5}
    one_row = "SelectV2(Greater(Size(x), 7), Neg(x), x)"
    models = (inputs + found.format(each) for each in ("x", one_row))
    assert check(*models, samples=samples).status == Status.MISMATCH


def test_samples_may_hold_a_named_input_that_no_output_reads():
    text = X + "label = Placeholder(int32[None]); y = Abs(x)"
    options = {"inputs": ["x", "label"], "outputs": ["y"]}
    assert check(text, samples=ONE | {"label:0": [1]}, **options).status == Status.VERIFIED
    with pytest.raises(StatusError, match="does not fit"):
        check(text, samples={"x": [1.0]}, **options)


def test_a_loss_is_measured_on_the_samples_alone():
    options = {"samples": ONE, "weights": "int8"}
    verification = check(X + "y = Abs(x)", X + "y = Relu(x)", **options)
    assert (verification.status, verification.outputs[0].rms_error) == (Status.VERIFIED, 0)
    assert 'On guessed inputs, "y:0" exceeds the tolerance' in verification.summary
    assert "guessed" not in check(X + "y = Abs(x)", **options).summary
    one_row = X + "y = Reshape(Abs(x), [1, 7])"
    assert "fails where the original runs" in check(X + "y = Abs(x)", one_row, **options).summary


@pytest.mark.parametrize("blank", ["Relu", "Sqrt"])
def test_a_loss_cannot_be_measured_on_samples_that_give_padding(blank):
    verification = check(X + f"y = {blank}(Neg(x))", samples=ONE, weights="int8")
    assert verification.status == Status.NOT_VERIFIED
    assert "for the samples" in reasons(verification)["y:0"]


def test_only_a_few_rows_of_many_samples_are_varied(monkeypatch):
    rows, run = [], Sandbox.run

    def counting(sandbox, request, timeout_factor):
        rows.append(len(request.feeds["x:0"]))
        return run(sandbox, request, timeout_factor)

    monkeypatch.setattr(Sandbox, "run", counting)
    check(graph(X + "y = Abs(x)"), samples={"x": weights(5000, 3)})
    assert sum(rows) < 1.1 * 5000 * rows.count(5000) <= 1.1 * 5000 * 5
