"""What each seed stands for: a graph, and a way to optimize and to run it."""

from dataclasses import dataclass
from itertools import count
from random import Random

from tests.passes.fuzz.routes import (
    DroppingPadding,
    InMemory,
    Route,
    SavedGraph,
    SavedObject,
    SavedVariables,
    Verified,
)
from tfgraft.testing import parse_graph
from tfgraft.testing.random_graphs import seeds_for
from tfgraft.testing.random_graphs.columns import columns_graph
from tfgraft.testing.random_graphs.frozen import graph_with_variables
from tfgraft.testing.random_graphs.served import served_graph
from tfgraft.testing.running import fair_trials
from tfgraft.tools.conformance.cases import Case
from tfgraft_api import EXACT, FAST_MATH, ROUNDING, Accuracy


@dataclass(frozen=True)
class Setting:
    name: str
    share: int
    """Of every hundred seeds. The dear settings get few, and one with none runs only by name."""
    route: Route
    accuracy: Accuracy = ROUNDING
    grappler: bool = False
    crosses_runtimes: bool = False
    """Whether it is optimized under the other oneDNN setting than the one that it runs under."""
    is_served: bool = False
    """Whether its graphs are whole models with padding or repeated rows."""


VARIABLES = Setting("variables", 10, SavedVariables(), grappler=True, crosses_runtimes=True)
SHORTCUTS = Setting("shortcuts", 0, InMemory(), grappler=True, is_served=True)
COLUMNS = Setting("feature columns", 0, InMemory(), grappler=True)
SETTINGS = (
    Setting("exact", 22, InMemory(), EXACT),
    Setting("default", 22, InMemory()),
    Setting("fast-math", 13, InMemory(), FAST_MATH),
    Setting("default runtime", 22, InMemory(), grappler=True),
    Setting("SavedModel, v1", 7, SavedGraph(), grappler=True),
    Setting("SavedModel, v2", 2, SavedObject(), grappler=True),
    Setting("verified", 2, Verified()),
    VARIABLES,
    SHORTCUTS,
    Setting("drop-padding", 0, DroppingPadding(), grappler=True, is_served=True),
    COLUMNS,
)
_PARTS = 2
_CHANCES = {
    "preserved nodes": 0.6,
    "fed nodes": 0.5,
    "control edges": 0.6,
    "conditionals": 0.5,
    "loops": 0.5,
    "functions": 0.6,
    "strings and tables": 0.3,
    "small integers and rank 6": 0.35,
    "sequences": 0.35,
    "XLA functions": 0.05,
}


def setting_of(seed):
    shares = [setting.share for setting in SETTINGS]
    return Random(f"setting {seed}").choices(SETTINGS, shares)[0]


def uses_onednn(seed):
    return seed % 2 == 1


def _returns_every_token(graph):
    """Where the mask is on the queries, it is open which of the keys are padding."""
    traits = set().union(*graph.marks.values())
    return {"encoder", "ending: all tokens"} <= traits and "spoiled by masked queries" not in traits


def case_of(seed, setting):
    """Each graph has some of the features, so that those get more of its steps."""
    if setting.name == COLUMNS.name:
        return Case(*columns_graph(seed))
    if isinstance(setting.route, DroppingPadding):
        drawn = (served_graph(1000 * seed + turn) for turn in count())
        return Case.of(next(each for each in drawn if _returns_every_token(each)))
    if setting.is_served:
        return Case.of(served_graph(seed))
    if isinstance(setting.route, SavedVariables):
        text, trials, marks = graph_with_variables(seeds_for(seed)[:_PARTS])
        graph = parse_graph(text)
        return Case(graph.to_graph_def(), graph.interface, fair_trials(graph, trials), marks=marks)
    rng = Random(f"features {seed}")
    chosen = [feature for feature, chance in _CHANCES.items() if rng.random() < chance]
    features = [feature for feature in chosen if feature not in setting.route.cannot_hold]
    return Case.random(seeds_for(seed), features, setting.route.allows_v1)
