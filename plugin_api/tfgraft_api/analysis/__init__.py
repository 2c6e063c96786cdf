"""Questions about a graph, each answered in one place. None of these edits anything."""

from tfgraft_api.analysis.axes import Crossing, Position, Track, across, axis_map, follow, unguarded
from tfgraft_api.analysis.branches import Branch, Branches
from tfgraft_api.analysis.compilation import (
    compiled_functions,
    compiled_with_random_ops,
    is_marked_for_a_compiler,
    must_stay_a_call,
)
from tfgraft_api.analysis.edges import feeds_an_edge, has_chosen_weights
from tfgraft_api.analysis.effects import free_of_effects
from tfgraft_api.analysis.flow import invariant_positions, passed_to, unchecked
from tfgraft_api.analysis.intervals import Range
from tfgraft_api.analysis.parts.attention import Attention, attention_nodes
from tfgraft_api.analysis.parts.gelu import Gelu
from tfgraft_api.analysis.parts.layer import Layer
from tfgraft_api.analysis.parts.norm import Norm
from tfgraft_api.analysis.provenance import Origin, origins
from tfgraft_api.analysis.ranges import Ranges
from tfgraft_api.analysis.rounding import rounding_sensitive
from tfgraft_api.analysis.usual_sizes import UsualSizes
from tfgraft_api.analysis.v1_loops import V1Loop, entry_of, v1_loops_in
from tfgraft_api.graph.axes.axis_map import AxisMap, Factor, Role
from tfgraft_api.graph.axes.elements import SIZE_ARITHMETIC, cannot_fail, known_sizes, sizes_in
from tfgraft_api.graph.flags import is_channels_first, transpose_flags, transposes
from tfgraft_api.graph.order import descendants
from tfgraft_api.graph.size import factorize, quotient

__all__ = [
    "SIZE_ARITHMETIC",
    "Attention",
    "AxisMap",
    "Branch",
    "Branches",
    "Crossing",
    "Factor",
    "Gelu",
    "Layer",
    "Norm",
    "Origin",
    "Position",
    "Range",
    "Ranges",
    "Role",
    "Track",
    "UsualSizes",
    "V1Loop",
    "across",
    "attention_nodes",
    "axis_map",
    "cannot_fail",
    "compiled_functions",
    "compiled_with_random_ops",
    "descendants",
    "entry_of",
    "factorize",
    "feeds_an_edge",
    "follow",
    "free_of_effects",
    "has_chosen_weights",
    "invariant_positions",
    "is_channels_first",
    "is_marked_for_a_compiler",
    "known_sizes",
    "must_stay_a_call",
    "origins",
    "passed_to",
    "quotient",
    "rounding_sensitive",
    "sizes_in",
    "transpose_flags",
    "transposes",
    "unchecked",
    "unguarded",
    "v1_loops_in",
]
