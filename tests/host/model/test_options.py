"""Options are checked in one place, so `optimize` and `verify` refuse the same ones."""

import inspect

import pytest

import tfgraft
from tests.host.model.builders import MODELS
from tfgraft_api import StatusError

MODEL = MODELS / "tiny_cnn.pb"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tolerance": float("nan")}, "The tolerance is nan"),
        ({"weights": "int4"}, "'float16' or 'int8', not 'int4'"),
        ({"cut": True}, "--cut needs --inputs"),
        ({"exact": True, "fast_math": True}, "exclude each other"),
        ({"rename": ["image=x"]}, "rename is a dictionary"),
    ],
)
def test_both_functions_refuse(options, words):
    with pytest.raises(StatusError, match=words):
        tfgraft.optimize(MODEL, **options)
    with pytest.raises(StatusError, match=words):
        tfgraft.verify(MODEL, MODEL, **options)


def test_verify_takes_only_the_keywords_that_it_heeds():
    shown = list(inspect.signature(tfgraft.verify).parameters)
    assert shown[:3] == ["original", "optimized", "inputs"]
    assert "tolerance" in shown
    with pytest.raises(TypeError, match="tune"):
        tfgraft.verify(MODEL, MODEL, tune=True)
