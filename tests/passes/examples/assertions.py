from tests.passes.example import declines, rewrites
from tfgraft_passes.transformers.assertions import optimize

IDS = "w = Placeholder(string[2]); ids = StringToHashBucketFast(w, num_buckets=8); "
CHECKED = IDS + "y = Neg(ids, after=[Assert(All(Less(ids, {}), 0), [w])])"

EXAMPLES = [
    rewrites(
        optimize,
        CHECKED.format(8),
        IDS.replace("ids = ", "g = EnsureShape(w, shape=[None]); ids = ").replace(
            "Fast(w", "Fast(g"
        )
        + "y = Neg(ids, after=[NoOp(after=[g])])",
    ),
    declines(optimize, CHECKED.format(7), "may be false"),
]
