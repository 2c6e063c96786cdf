"""Whole small models with work to skip, and with requests that tempt a shortcut to skip too much.

In some of them the padding or the repeated rows do matter, in a way that is easy to overlook.
"""

from __future__ import annotations

from random import Random

from tfgraft.testing.random_graphs import RandomGraph
from tfgraft.testing.random_graphs.script import Scope, Script
from tfgraft.testing.random_graphs.served.encoders import encoder
from tfgraft.testing.random_graphs.served.loops import masked_loop
from tfgraft.testing.random_graphs.served.rankers import ranker
from tfgraft.testing.random_graphs.served.segmenters import segmenter
from tfgraft.testing.random_graphs.served.selectors import selector

__all__ = ["served_graph"]

_SHARES = {encoder: 10, masked_loop: 4, ranker: 5, segmenter: 1, selector: 3}


def served_graph(seed: int) -> RandomGraph:
    scope = Scope(script := Script((), Random(seed)))
    (family,) = script.rng.choices(list(_SHARES), list(_SHARES.values()))
    outputs, trials, samples = family(scope)
    text = "\n".join([*script.functions, *scope.lines, f"fetch({', '.join(outputs)})"])
    traits = {family.__name__.replace("_", " "), *script.traits}
    return RandomGraph(text, trials, {outputs[0]: traits}, is_compiled=False, samples=samples)
