"""Ids that a lossy pass changes are a loss, and a tie excuses no more than itself."""

import numpy as np
import pytest

import tfgraft
from tests.host.verification.models import check, graph, reasons, weights
from tfgraft.verification import Status
from tfgraft_api import StatusError

X = "x = Placeholder(float32[None, 16]); "
SCORES = X + "s = MatMul(x, w); "
TOP = SCORES + "t = TopKV2(s, 20); "


@pytest.mark.parametrize("samples", [None, {"x": weights(8, 16, seed=1)}])
@pytest.mark.parametrize("text", [TOP + "y = Identity(t[1])", TOP + "y = AsString(t[1])"])
def test_changed_ids_are_held_to_the_tolerance(text, samples):
    model, options = graph(text, w=weights(16, 2000)), {"samples": samples, "weights": "int8"}
    with pytest.raises(StatusError, match=r'too much:\s+"y:0" differs in [\d.]+% of its'):
        tfgraft.optimize(model, outputs=["y"], passes=[], tolerance=0.01, **options)
    report = tfgraft.optimize(model, outputs=["y"], passes=[], tolerance=0.6, **options).report
    assert (report.verification.status, report.verification.unchecked) == (Status.VERIFIED, ())
    assert 0.01 < report.verification.outputs[0].relative_error < 0.6


@pytest.mark.parametrize(("noise", "status"), [(0.05, Status.VERIFIED), (0.6, Status.MISMATCH)])
def test_the_share_is_taken_over_many_calls_of_one_row(noise, status):
    text = "x = Placeholder(float32[1, 16]); y = ArgMax(MatMul(x, w), 1)"
    w = weights(16, 10)
    changed = w + np.float32(noise) * weights(16, 10, seed=1)
    verification = check(graph(text, w=w), graph(text, w=changed), weights="int8", tolerance=0.2)
    assert verification.status == status
    assert verification.outputs[0].comparisons > 16


def with_a_tie(factor, rest):
    """The first element tells which of two nearly equal columns wins."""
    w = np.repeat(weights(16, 1), 2, axis=1) * np.float32([1, 1 + 2e-7])
    tie = f"tie = Cast(ArgMax(Mul(MatMul(x, w), {1 / factor}), 1), DstT=float32); "
    joined = f"y = ConcatV2([ExpandDims(tie, 1), Mul(Tile(Tanh(x), [1, 8]), {rest})], 1)"
    return graph(X + tie + joined, w=w * np.float32(factor))


def test_a_tie_hides_no_error_in_the_other_elements():
    assert check(with_a_tie(1.0, 1.0), with_a_tie(1.7, 1.01)).status == Status.MISMATCH


def test_a_difference_that_is_excused_is_reported():
    verification = check(with_a_tie(1.0, 1.0), with_a_tie(1.7, 1.0))
    assert verification.problems == ()
    assert "re-rounded" in reasons(verification)["y:0"]
