import json

import numpy as np
import pytest
import tensorflow as tf

from tests.host.verification.models import check
from tfgraft.model.reading import read_model
from tfgraft.verification import Status

pytestmark = pytest.mark.slow


def flags(case):
    restore = [case["restore"]["op"]] if "restore" in case else []
    keep = case.get("targets", []) + restore
    return {"inputs": case.get("inputs", []), "outputs": case.get("outputs", []), "keep": keep}


def cases(folder):
    for path in sorted(folder.glob("*/case.json")):
        case = json.loads(path.read_text())
        yield case, path.parent / case["model"]


def test_one_percent_in_the_largest_weight_is_caught(real_models):
    frozen = [(case, path) for case, path in cases(real_models) if case["format"] == "graphdef"]
    assert frozen
    for case, path in frozen:
        changed = read_model(path).meta_graphs[0].graph_def
        constants = [node.attr["value"].tensor for node in changed.node if node.op == "Const"]
        weight = max(constants, key=lambda tensor: tensor.ByteSize())
        weight.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(weight) * np.float32(1.01)))
        assert check(path, changed, **flags(case)).status == Status.MISMATCH, case["name"]


def test_encoded_samples_are_read(real_models):
    folder = real_models / "taxi-transform"
    verification = check(folder / "saved_model", samples=next(folder.glob("feeds.*.npz")))
    assert verification.status == Status.VERIFIED
    assert len(verification.outputs) == 13
