import pytest
import tensorflow as tf

from tfgraft.model import exporting


class _ThisProcess:
    def call(self, function, *args, timeout):
        return function(*args)

    def close(self):
        pass


@pytest.fixture
def keras_in_this_process(monkeypatch):
    """Keras files load as they do in a worker, without the seconds that one takes to start."""
    monkeypatch.setattr(exporting, "Worker", _ThisProcess)
    monkeypatch.setattr(exporting, "_confine", lambda memory: None)
    monkeypatch.setattr(tf.compat.v2, "keras", tf.compat.v2.keras)  # Loading sets it.
