"""Random graphs that run, with inputs to run them on.

A graph follows from a list of seeds, one for each step, so a shorter list is a smaller graph.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfgraft.testing.literals import random_array
from tfgraft.testing.random_graphs import (
    arithmetic,
    compiled,
    control_flow,
    effects,
    layers,
    lists,
    recurrent,
    shapes,
    text,
    transformers,
    unusual,
)
from tfgraft.testing.random_graphs.script import CHECK_MESSAGE, Scope, Script, Step, Var
from tfgraft.testing.random_graphs.text import pack_strings
from tfgraft.testing.running import Trial
from tfgraft_api import Array

__all__ = ["CHECK_MESSAGE", "FEATURES", "RandomGraph", "pack_strings", "random_graph", "seeds_for"]

_COMPUTING = (*arithmetic.STEPS, *arithmetic.STEPS, *shapes.STEPS, *layers.STEPS)
FEATURES: Mapping[str, Sequence[Step]] = {
    "preserved nodes": effects.PRESERVED,
    "fed nodes": effects.FEEDS * 2,
    "control edges": effects.CONTROL_EDGES,
    "conditionals": control_flow.CONDITIONALS,
    "loops": control_flow.LOOPS,
    "functions": control_flow.FUNCTIONS * 2,
    "strings and tables": text.STEPS * 2,
    "small integers and rank 6": unusual.STEPS * 2,
    "sequences": (*lists.STEPS, *recurrent.STEPS),
    "transformers": transformers.STEPS,
    compiled.XLA_FUNCTIONS: compiled.STEPS * 4,
}
_FREE_SIZES = ((2, 3), (1, 2), (3, 1), (2, 2), (0, 2))
_SPECIAL_FLOATS = (np.nan, np.inf, -np.inf, -0.0, 0.0)


class RandomGraph(NamedTuple):
    text: str
    """In the notation. `pack_strings` completes the graph that is parsed from it."""
    trials: list[Trial]
    marks: Mapping[str, set[str]]
    """What is notable about some of the nodes, by name."""
    is_compiled: bool
    samples: Mapping[str, Array] | None = None
    """A request to give the optimizer."""


def seeds_for(number: int) -> list[int]:
    """The seeds of one graph in an endless, repeatable series."""
    rng = Random(number)
    return [rng.getrandbits(32) for _ in range(rng.randint(3, 14))]


def random_graph(
    seeds: Sequence[int], features: Sequence[str] = tuple(FEATURES), allows_v1: bool = True
) -> RandomGraph:
    extra = [step for feature in features for step in FEATURES[feature]]
    repeats = max(1, len(_COMPUTING) // 2 // max(len(extra), 1))
    script = Script([*_COMPUTING, *extra * repeats], allows_v1=allows_v1)
    main = Scope(script)
    for seed in seeds:
        script.rng.seed(seed)
        main.take_steps(1)
    ends = [var for var in main.pool if var.name not in script.used and main.chance(0.8)]
    fetches = [var.name for var in (*ends, main.pick())]
    fetches += [main.last_effect] if main.last_effect and main.chance(0.3) else []
    if main.resource:
        waits = [main.last_effect]
        fetches.append(main.node("ReadVariableOp", main.resource, dtype="float32", after=waits))
    if script.initializers:
        main.lines += [f"init = NoOp(after=[{', '.join(script.initializers)}])", "keep(init)"]
    main.lines.append(f"fetch({', '.join(dict.fromkeys([*script.fetches, *fetches]))})")
    trials = list(_trials(script))
    if script.is_compiled:  # XLA compiles again for each set of sizes.
        trials = trials[:2]
    lines = [*script.functions, *main.lines]
    return RandomGraph("\n".join(lines), trials, script.marks, script.is_compiled)


def _trials(script: Script) -> Iterator[Trial]:
    rng = np.random.default_rng(script.rng.getrandbits(32))

    def feeds(n: int, m: int, with_optional: bool) -> dict[str, Array]:
        fed = [*script.inputs, *(script.optional_feeds if with_optional else [])]
        return {var.name: _array(rng, var, {"N": n, "M": m}) for var in fed}

    for index, (n, m) in enumerate(_FREE_SIZES):
        yield Trial(f"inputs with the free sizes {n} and {m}", feeds(n, m, index % 2 == 1))
    arrays = feeds(3, 2, with_optional=True)
    for array in arrays.values():
        if array.dtype.kind == "f":
            specials = rng.choice(_SPECIAL_FLOATS, array.shape)
            np.copyto(array, specials, where=rng.random(array.shape) < 0.4)
    yield Trial("inputs with NaN, infinities and signed zeros", arrays, is_for_exact_only=True)
    for _ in range(3):
        if arrays := feeds(2, 2, with_optional=True):
            name = rng.choice(list(arrays))
            arrays[name] = _misshapen(rng, arrays[name])
            yield Trial(f'a "{name}" of another shape', arrays, breaks_declarations=True)


def _array(rng: np.random.Generator, var: Var, free: Mapping[str, int]) -> Array:
    sizes = [size if isinstance(size, int) else free[size] for size in var.shape]
    low, high = (-2, 2) if var.is_float else (0, 3)
    if var.dtype in unusual.SMALL_INTEGERS:
        low, high = np.iinfo(var.dtype).min, np.iinfo(var.dtype).max + 1
    return random_array(rng, tf.as_dtype(var.dtype), sizes, low, high)


def _misshapen(rng: np.random.Generator, array: Array) -> Array:
    sizes = list(array.shape)
    if sizes and rng.random() < 0.8:
        axis = rng.integers(len(sizes))
        sizes[axis] = rng.choice([1, sizes[axis] + 1, sizes[axis] * 2])
    else:
        sizes = sizes[1:] if sizes and rng.random() < 0.5 else [1, *sizes]
    return np.resize(array, sizes)
