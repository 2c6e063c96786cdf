import numpy as np

from tests.passes.example import declines, rewrites
from tests.passes.layer_notation import graph
from tfgraft_passes.layers.embeddings import (
    merge_concatenated_lookups,
    merge_stacked_lookups,
    transpose_the_ids,
)

ROWS = [3, 4, 5, 3, 4, 5]
OFFSETS = [0, 3, 7, 12, 15, 19]
TABLE = "x = Placeholder(int32[2, 3]); table = random(float32[5, 4])"


def inputs(shape):
    return "; ".join(f"id_{i} = Placeholder(int32[{shape}])" for i in range(6))


def checked(shape):
    return "[" + ", ".join(f"EnsureShape(id_{i}, shape=[{shape}])" for i in range(6)) + "]"


def lookup(i, wraps=False, axis=0):
    ids = f"SelectV2(Less(id_{i}, 0), AddV2(id_{i}, {ROWS[i]}), id_{i})" if wraps else f"id_{i}"
    return f"GatherV2({'abcdef'[i]}{ROWS[i]}x2, {ids}, {axis})"


def joined(parts, shape="None", axis=1, more=""):
    return graph("None, 1", f"{inputs(shape)}; y = ConcatV2([{', '.join(parts)}], {axis}){more}")


def stacked(axis):
    parts = ", ".join(lookup(i, wraps=True) for i in range(6))
    return graph("None, 1", f"{inputs('None')}; y = Pack([{parts}], axis={axis})")


def merged(ids, target, shape="None", wraps=False, end="y = m"):
    lowest, row = ([-n for n in ROWS], f"FloorMod(ids, {ROWS})") if wraps else (0, "ids")
    valid = f"LogicalAnd(GreaterEqual(ids, {lowest}), Less(ids, {ROWS}))"
    rows = f"GatherV2(float32[24, 2], SelectV2({valid}, AddV2({row}, {OFFSETS}), -1), 0)"
    name = "y" if end == "y = m" else "m"
    tail = "" if name == "y" else f"; {end}"
    return graph(
        "None, 1", f"{inputs(shape)}; ids = {ids}; {name} = Reshape({rows}, {target}){tail}"
    )


def flattened(wraps=False):
    return [f"Reshape({lookup(i, wraps)}, [-1, 2])" for i in range(6)]


def feeds(first):
    others = {f"id_{i}": np.int32([[ROWS[i] - 1], [0]]) for i in range(1, 6)}
    return {"id_0": np.int32(first), "x": np.float32([[1], [2]]), **others}


COLUMNS = f"ConcatV2({checked('None, 1')}, 1)"

EXAMPLES = [
    *(
        rewrites(
            merge_concatenated_lookups,
            joined(flattened(wraps), "None, 1"),
            merged(COLUMNS, [-1, 12], "None, 1", wraps),
            inputs=feeds(first),
        )
        for wraps, first in [(False, [[2], [0]]), (True, [[-3], [-1]])]
    ),
    rewrites(
        merge_concatenated_lookups,
        joined([*flattened()[:2], "x", *flattened()[2:]], "None, 1", axis=-1),
        merged(
            COLUMNS,
            [-1, 12],
            "None, 1",
            end="s = SplitV(m, [4, 8], 1, num_split=2); y = ConcatV2([s[0], x, s[1]], 1)",
        ),
        inputs=feeds([[1], [2]]),
    ),
    rewrites(
        merge_concatenated_lookups,
        joined([f"ExpandDims({lookup(i)}, 1)" for i in range(6)]),
        merged(f"Pack({checked('None')}, axis=1)", [-1, 6, 2]),
        inputs={f"id_{i}": np.int32([2, 0]) for i in range(6)},
    ),
    declines(merge_concatenated_lookups, joined(flattened(), "None, 1", axis=0), "along the batch"),
    declines(merge_concatenated_lookups, joined(flattened()[:3], "None, 1"), "too few"),
    declines(merge_concatenated_lookups, joined(flattened(), "None, 2"), "no lookups"),
    declines(merge_concatenated_lookups, joined(flattened(), "None, None"), "no lookups"),
    declines(
        merge_concatenated_lookups,
        joined(flattened(), "None, 1", more="; keep(a3x2, b4x2)"),
        "too few",
    ),
    declines(
        merge_concatenated_lookups,
        joined([f"Reshape({lookup(i, axis=1)}, [-1, 2])" for i in range(6)], "None, 1"),
        "no lookups",
    ),
    rewrites(
        merge_stacked_lookups,
        stacked(axis=1),
        merged(f"Pack({checked('None')}, axis=1)", [-1, 6, 2], wraps=True),
        inputs={f"id_{i}": np.int32([2, -3]) for i in range(6)},
    ),
    declines(merge_stacked_lookups, stacked(axis=2), "right after the batch"),
    rewrites(
        transpose_the_ids,
        f"{TABLE}; y = Transpose(GatherV2(table, x, 0), [1, 0, 2])",
        f"{TABLE}; y = GatherV2(table, Transpose(x, [1, 0]), 0)",
        inputs={"x": np.int32([[0, 1, 2], [3, 4, 0]])},
    ),
    declines(
        transpose_the_ids,
        f"{TABLE}; y = Transpose(GatherV2(table, x, 0), [0, 2, 1])",
        "the table's rows",
    ),
]
