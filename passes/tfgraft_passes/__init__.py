"""The built-in passes, in the order in which each round runs them."""

from tfgraft_api import Stage
from tfgraft_passes import (
    arithmetic,
    casts,
    common_subexpressions,
    constant_folding,
    dependencies,
    dropout,
    pruning,
    recorded_shapes,
    reshapes,
    shape_folding,
    stripping,
)
from tfgraft_passes.builtin import BuiltinPass
from tfgraft_passes.control_flow import (
    conditions,
    dead_branches,
    gated_constants,
    invariants,
    v1_loops,
)
from tfgraft_passes.features import one_hots, safe_lookups, siblings
from tfgraft_passes.functions import arguments, duplicates, inlining, interfaces, unused
from tfgraft_passes.layers import (
    batch_norm,
    dilation,
    embeddings,
    input_scaling,
    matrix_products,
    padding,
    strides,
    transposes,
    tuned,
    upsampling,
)
from tfgraft_passes.recurrent import gates, lists, lstm, projection
from tfgraft_passes.shortcuts import empty_steps, ranking, repeated_rows, unread_rows
from tfgraft_passes.shortcuts.padding import dropping, skipping
from tfgraft_passes.transformers import (
    assertions,
    attention_blocks,
    gelu,
    layer_norm,
    rows,
    scores,
    shape_sharing,
    tied_weights,
    tuned_attention,
)
from tfgraft_passes.xla import regions

__all__ = ["PASSES", "BuiltinPass"]

# Cheap passes that need no shapes come first, so that inference sees a smaller graph.
PASSES = (
    BuiltinPass("strip-checks", stripping.strip_checks, "debug_stripper", is_default=False),
    BuiltinPass("strip-debug", stripping.strip_debugging, "debug_stripper", is_default=False),
    BuiltinPass("pruning", pruning.optimize, "disable_model_pruning"),
    BuiltinPass("function-marks", interfaces.optimize, "implementation_selector"),
    BuiltinPass("constant-conditions", conditions.optimize, "loop_optimization"),
    BuiltinPass("inlining", inlining.optimize, "function_optimization"),
    BuiltinPass("recorded-shapes", recorded_shapes.optimize, "shape_optimization"),
    BuiltinPass("dependencies", dependencies.optimize, "dependency_optimization"),
    BuiltinPass(
        "common-subexpressions", common_subexpressions.optimize, "common_subgraph_elimination"
    ),
    BuiltinPass("duplicate-traces", duplicates.share_traces, "function_optimization"),
    BuiltinPass("known-arguments", arguments.optimize, "function_optimization"),
    BuiltinPass("unused-arguments", unused.optimize, "function_optimization"),
    BuiltinPass("dead-branches", dead_branches.optimize, "loop_optimization"),
    BuiltinPass("branch-constants", gated_constants.optimize, "constant_folding"),
    BuiltinPass("v1-loops", v1_loops.optimize, "loop_optimization"),
    BuiltinPass("constant-folding", constant_folding.optimize, "constant_folding"),
    BuiltinPass("casts", casts.RULES, "arithmetic_optimization"),
    BuiltinPass("arithmetic", arithmetic.RULES, "arithmetic_optimization"),
    BuiltinPass("dropout", dropout.RULES, "arithmetic_optimization"),
    BuiltinPass("ranking", ranking.RULES, "arithmetic_optimization"),
    BuiltinPass("shape-folding", shape_folding.RULES, "shape_optimization"),
    BuiltinPass("reshapes", reshapes.RULES, "arithmetic_optimization"),
    BuiltinPass("transposes", transposes.RULES, "layout_optimizer"),
    BuiltinPass("padding", padding.RULES, "remapping"),
    BuiltinPass("dilation", dilation.RULES, "remapping"),
    BuiltinPass("scale-and-shift", batch_norm.RULES, "remapping"),
    BuiltinPass("tied-weights", tied_weights.optimize, "layout_optimizer", stage=Stage.FUSE),
    BuiltinPass("matrix-products", matrix_products.RULES, "remapping", stage=Stage.FUSE),
    BuiltinPass("input-scaling", input_scaling.RULES, "remapping", stage=Stage.FUSE),
    BuiltinPass("strides", strides.RULES, "remapping", stage=Stage.FUSE),
    BuiltinPass("upsampling", upsampling.optimize, "remapping", stage=Stage.FUSE, is_for_cpu=True),
    BuiltinPass("embeddings", embeddings.RULES, "arithmetic_optimization", stage=Stage.FUSE),
    BuiltinPass("sparse-lookups", safe_lookups.optimize, "remapping", stage=Stage.FUSE),
    BuiltinPass("loop-invariants", invariants.optimize, "loop_optimization", stage=Stage.FUSE),
    BuiltinPass("gates", gates.RULES, "arithmetic_optimization", stage=Stage.FUSE),
    BuiltinPass("lstm", lstm.optimize, "remapping", stage=Stage.FUSE),
    BuiltinPass("tensor-lists", lists.RULES, "loop_optimization", stage=Stage.FUSE),
    BuiltinPass("shape-sharing", shape_sharing.optimize, "shape_optimization", stage=Stage.FUSE),
    BuiltinPass("assertions", assertions.optimize, "dependency_optimization", stage=Stage.FUSE),
    BuiltinPass("layer-norm", layer_norm.optimize, "remapping", stage=Stage.FUSE),
    BuiltinPass("gelu", gelu.RULES, "remapping", stage=Stage.FUSE, is_for_cpu=True),
    BuiltinPass("rows", rows.optimize, "remapping", stage=Stage.FUSE, is_for_cpu=True),
    BuiltinPass("attention-scores", scores.optimize, "remapping", stage=Stage.FUSE),
    BuiltinPass("unread-rows", unread_rows.optimize, "remapping", stage=Stage.FUSE),
    BuiltinPass("repeated-rows", repeated_rows.optimize, "remapping", stage=Stage.FALLBACK),
    BuiltinPass("drop-padding", dropping.optimize, "remapping", stage=Stage.FALLBACK),
    BuiltinPass(skipping.NAME, skipping.optimize, "remapping", Stage.FALLBACK, is_for_cpu=True),
    BuiltinPass("gathered-rows", unread_rows.behind_a_test, "remapping", stage=Stage.FALLBACK),
    BuiltinPass("attention-blocks", attention_blocks.optimize, "remapping", stage=Stage.FALLBACK),
    BuiltinPass("empty-steps", empty_steps.optimize, "loop_optimization", stage=Stage.FALLBACK),
    BuiltinPass("one-hots", one_hots.optimize, "remapping", stage=Stage.FALLBACK),
    BuiltinPass("sibling-features", siblings.optimize, "remapping", stage=Stage.DEDUPLICATE),
    BuiltinPass("input-projection", projection.optimize, "loop_optimization", stage=Stage.FALLBACK),
    BuiltinPass(
        "duplicate-functions", duplicates.optimize, "function_optimization", stage=Stage.DEDUPLICATE
    ),
    BuiltinPass("tuned-layers", tuned.optimize, "remapping", stage=Stage.FALLBACK),
    BuiltinPass("tuned-attention", tuned_attention.optimize, "remapping", stage=Stage.FALLBACK),
    BuiltinPass("xla", regions.optimize, "remapping", stage=Stage.DEDUPLICATE),
)
