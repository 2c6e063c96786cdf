"""`metric=`: the user's function decides whether a lossy result is good enough."""

import json

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from tests.host.verification.models import graph, save_v1, v1, weights
from tfgraft_api import StatusError

DENSE = "x = Placeholder(float32[None, 64]); y = MatMul(x, w)"
W, SAMPLES = weights(64, 64), {"x": weights(40, 64, seed=1)}


def recall(original, result):
    return np.mean(original["y"].argmax(-1) == result["y"].argmax(-1))


def largest_error(original, result):
    return np.abs(original["y"] - result["y"]).max()


def against(w, metric, **options):
    models = graph(DENSE, w=W), graph(DENSE, w=w)
    return tfgraft.verify(*models, samples=SAMPLES, metric=metric, **options)


@pytest.mark.parametrize(
    ("w", "metric", "status"),
    [
        (2 * W, recall, "verified"),
        (W[::-1], recall, "mismatch"),
        (2 * W, largest_error, "mismatch"),
        (W[::-1], lambda *outputs: recall(*outputs) > 0.9, "mismatch"),
        (2 * W, lambda a, b: 0 if largest_error(a, b) == 0 else np.nan, "mismatch"),
    ],
)
def test_the_metric_alone_decides(w, metric, status):
    found = against(w, metric)
    assert found.status == status
    assert "The metric went from" in found.summary
    json.dumps(found.as_dict(), allow_nan=False)


def test_it_gets_the_rows_of_the_samples_in_order_so_that_labels_fit():
    labels = (SAMPLES["x"] @ W).argmax(-1)
    changed = W + weights(64, 64, seed=2) / 2
    found = against(changed, lambda _, got: np.mean(got["y"].argmax(-1) == labels), tolerance=0.9)
    accuracy = np.mean((SAMPLES["x"] @ changed).argmax(-1) == labels)
    assert (found.status, found.metric.original, found.metric.result) == ("verified", 1, accuracy)


@pytest.mark.parametrize("batch", ["None", 16])
def test_it_gets_every_row_of_a_file_once(tmp_path, batch):
    rows, seen = weights(1000, 64, seed=3), []
    np.save(tmp_path / "rows.npy", rows)
    model = graph(DENSE.replace("None", str(batch)), w=W)
    tfgraft.verify(
        model, model, samples=tmp_path / "rows.npy", metric=lambda a, _: seen.append(a["y"]) or 0
    )
    assert seen
    for outputs in seen:
        np.testing.assert_allclose(outputs, rows @ W, atol=1e-4)


def test_a_lossy_run_is_held_to_it():
    options = {"weights": "int8", "samples": SAMPLES, "metric": largest_error, "passes": []}
    report = tfgraft.optimize(graph(DENSE, w=W), tolerance=5, **options).report
    assert 0.01 < report.verification.metric.result < 5
    with pytest.raises(StatusError, match=r"(?s)loses too much.*change in the metric was"):
        tfgraft.optimize(graph(DENSE, w=W), **options)


def test_a_signature_that_it_does_not_see_is_not_called_verified(tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [None, 64])
        return {"x": x}, {"y": x @ W}, {"x": x}, {"z": tf.tanh(x)}

    model = save_v1(tmp_path / "model", build)
    found = tfgraft.verify(model, model, samples=SAMPLES, metric=recall)
    assert [gap.name for gap in found.unchecked] == ["second/z"]


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        (0.9, "is a function"),
        (lambda a, b: a["scores"], "outputs: y:0"),
        (lambda a, b: None, "number"),
    ],
)
def test_a_bad_metric_is_named(metric, words):
    with pytest.raises(StatusError, match=words):
        against(W, metric)
