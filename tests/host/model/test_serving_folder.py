"""What a server needs besides the right answers."""

import tracemalloc

import pytest
import tensorflow as tf

import tfgraft
from tests.host.model.builders import module, save_module, weights


@pytest.mark.parametrize(
    "name", ["batching_params.pbtxt", "model.tflite", "assets.extra/saved_model_config.pb"]
)
def test_a_file_that_serving_reads_is_kept(tmp_path, name):
    file = save_module(tmp_path / "in", tf.Module(), tf.exp) / name
    file.parent.mkdir(exist_ok=True)
    file.write_text("text")
    result = tfgraft.optimize(tmp_path / "in", verify=False)
    result.save(tmp_path / "out")
    assert (tmp_path / "out" / name).read_text() == "text"
    assert not any("Dropped" in note for note in result.report.notes)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"weights": "int8"}])
def test_signatures_share_the_memory_of_their_weights(tmp_path, options):
    w, scale = tf.Variable(weights(1024, 1024)), tf.Variable(weights(1024))
    net = tf.function(lambda x: tf.nn.relu(x @ w * scale))

    def peak(count):
        specs = {f"batch_{n}": tf.TensorSpec([n + 1, 1024]) for n in range(count)}
        signatures = {key: net.get_concrete_function(spec) for key, spec in specs.items()}
        tf.saved_model.save(module(held=[w, scale]), tmp_path / str(count), signatures)
        tracemalloc.start()
        try:
            result = tfgraft.optimize(tmp_path / str(count), verify=False, **options)
            assert "Mul" not in result.report.after.ops or options
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak(2)
    assert peak(10) - few < 2 * w.numpy().nbytes
