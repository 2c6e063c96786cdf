"""A layer is timed on the ids and the sizes that the samples give it."""

import numpy as np

import tfgraft
from tests.host.commands import graph_def
from tests.host.plugins.fakes import plugin_of
from tfgraft.driver.tuning import microbenchmarks
from tfgraft_api import EXACT, RuleSet, alternatives, op, rule

PACKED = """
    x = Placeholder(float32[None, 3]); mask = Placeholder(int32[None])
    kept = GatherNd(x, Where(Greater(mask, 0))); y = Square(kept)
"""


@rule(op.GatherNd("x", "at"), accuracy=EXACT)
def respell_gather(x, at):
    return alternatives({"negated": op.Neg(op.GatherNd(op.Neg(x), at))})


@rule(op.Square("x"), accuracy=EXACT)
def respell_square(x):
    return alternatives({"product": op.Mul(x, x)})


def test_integers_and_sizes_are_the_real_ones(monkeypatch):
    fed = []

    def time_in_turn(workloads, budget, threads, clutter_bytes):
        fed.append(list(workloads[0].request.feeds.values()))
        return [[1.0] * 12 for _ in workloads]

    monkeypatch.setattr(microbenchmarks, "time_in_turn", time_in_turn)
    samples = {"x": np.ones((5, 3)), "mask": [0, 1, 0, 1, 1]}
    plugins = [plugin_of(RuleSet(respell_gather, respell_square))]
    tfgraft.optimize(
        graph_def(PACKED), plugins=plugins, passes=[], samples=samples, tune=True, verify=False
    )
    square, (_, rows) = sorted(fed, key=len)
    assert (square[0].shape, rows.tolist()) == ((3, 3), [[1], [3], [4]])
