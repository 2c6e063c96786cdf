"""The table of op traits: each general fact about ops, as the set of those that it holds for.

`pure.py` has the longest rows, and `releases.json` says when each op first appeared.
"""

from tfgraft_api.ops.pure import PURE, names

# A graph's ends, control flow and state.
PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
INPUTS = PLACEHOLDERS | {"PlaceholderWithDefault", "_Arg"}
FUNCTION_ENDS = frozenset({"_Arg", "_Retval"})
"""In a function's body, the nodes that stand for its arguments and results."""
SWITCHES = frozenset({"Switch", "RefSwitch", "_SwitchN"})
MERGES = frozenset({"Merge", "RefMerge"})
ENTERS = frozenset({"Enter", "RefEnter"})
EXITS = frozenset({"Exit", "RefExit"})
BACK_EDGES = frozenset({"NextIteration", "RefNextIteration"})
WAIT_FOR_ANY = MERGES | {"ControlTrigger"}
"""Ops that may run although something that they wait for is on a branch that was not taken."""
V1_CONTROL_FLOW = SWITCHES | WAIT_FOR_ANY | ENTERS | EXITS | BACK_EDGES | {"LoopCond"}
PLAIN_CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
CONDITIONALS = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
LOOPS = frozenset({"While", "StatelessWhile"})
CALLS = PLAIN_CALLS | CONDITIONALS | LOOPS
"""Ops that do nothing but run the functions that they name."""
VARIABLES = frozenset({"VarHandleOp", "Variable", "VariableV2"})
VARIABLE_READS = frozenset({"ReadVariableOp", "ResourceGather", "ResourceGatherNd"})
VARIABLE_QUERIES = frozenset({"VariableShape", "VarIsInitializedOp", "IsVariableInitialized"})
RANDOM = frozenset(
    {
        *("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal"),
        *("RandomShuffle", "RandomGamma", "RandomPoissonV2", "Multinomial"),
        "ParameterizedTruncatedNormal",
    }
)
UNIFORM = names("RandomUniform StatelessRandomUniform StatelessRandomUniformV2")
"""They draw from [0, 1), in the shape that their first input holds."""
IN_PLACE = names("InplaceAdd InplaceSub InplaceUpdate")
"""They write into their first input's memory."""

# Ops that hand on what they get.
FORWARDERS = names("Identity Switch Enter RefIdentity RefSwitch RefEnter")
"""Each output is the first input, be that a tensor, a handle or a reference."""
IDENTITIES = names("Identity Snapshot StopGradient PreventGradient EnsureShape")
"""Pure, and the one output equals the one input."""
RESHAPES = names("Reshape Squeeze ExpandDims")
"""The output has the first input's elements, in their order."""
NUMERIC_CHECKS = names("CheckNumerics CheckNumericsV2")
CHECKS = NUMERIC_CHECKS | {"Assert"}
"""Ops that do nothing but fail on bad values."""
DEBUG_IDENTITIES = names("DebugIdentity DebugIdentityV2 DebugIdentityV3")
VIEWS = (IDENTITIES - {"Snapshot"}) | RESHAPES | NUMERIC_CHECKS | DEBUG_IDENTITIES | {"Print"}
"""The output shares the first input's memory."""
REARRANGING = RESHAPES | names("""
    BroadcastTo ConcatV2 Fill Pack Pad Slice Split SplitV StridedSlice Tile Transpose Unpack
""")
"""They copy elements, or pad with zeros, to places that shapes and small vectors decide."""
GATHERS = names("Gather GatherV2")
SEGMENT_LOOKUPS = names("SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum")
"""They combine some entries of a table into each row, up to the last row that gets one."""
COUNTED_SEGMENT_LOOKUPS = frozenset(f"{op}WithNumSegments" for op in SEGMENT_LOOKUPS)
"""The same, for a given number of rows."""
LOOKUPS = GATHERS | SEGMENT_LOOKUPS | COUNTED_SEGMENT_LOOKUPS | {"ResourceGather"}
"""They take a table, and then the indices of its entries."""
SELECTS = names("Select SelectV2")
TABLE_FINDS = names("LookupTableFind LookupTableFindV2")
TABLE_SIZES = names("LookupTableSize LookupTableSizeV2")
SHAPE_QUERIES = names("Shape ShapeN Size Rank")
FROM_SHAPES = SHAPE_QUERIES | {"ZerosLike", "OnesLike"}
"""The outputs follow from the inputs' shapes alone."""

# Layers.
ADDS = names("Add AddV2")
HASH_BUCKETS = names("StringToHashBucket StringToHashBucketFast StringToHashBucketStrong")
MATRIX_PRODUCTS = names("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
BATCHED_PRODUCTS = MATRIX_PRODUCTS - {"MatMul"}
CONVOLUTIONS = names("Conv2D Conv3D DepthwiseConv2dNative")
"""They take an image and then a filter."""
TRANSPOSED_CONVOLUTIONS = names(
    "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput"
)
"""They take the result's sizes, a filter and then an image."""
RECURRENT_CELLS = names("BlockLSTM BlockLSTMV2 LSTMBlockCell GRUBlockCell")
PRODUCTS = (
    MATRIX_PRODUCTS
    | CONVOLUTIONS
    | TRANSPOSED_CONVOLUTIONS
    | RECURRENT_CELLS
    | names("Conv Einsum SparseTensorDenseMatMul")
    | names("Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter")
)
"""Sums of products, whose order TensorFlow leaves open."""
FUSED_BATCH_NORMS = names("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
ACTIVATIONS = names("Elu Erf Erfc Relu Relu6 Selu Sigmoid Softplus Tanh")
FUSED_ACTIVATIONS = names("Elu LeakyRelu Relu Relu6")
"""The runtime fuses them with a layer whose `BiasAdd` comes right before."""
CORRECTLY_ROUNDED = names("""
    Abs Add AddV2 Cast Ceil Floor LeakyRelu Maximum Minimum Mul Neg RealDiv Square
    SquaredDifference Sub
""")
"""Element by element, with a result that is the same number wherever in a tensor it lies."""
PADS = names("MirrorPad Pad PadV2")
POOLS = names("AvgPool AvgPool3D MaxPool MaxPool3D")
REFUSE_EMPTY = (CONVOLUTIONS | TRANSPOSED_CONVOLUTIONS | POOLS) | names("""
    GatherNd MirrorPad ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor
""")
"""They refuse an axis of size 0 that they keep apart, or with oneDNN get the shape wrong."""
REDUCTIONS = names("All Any Max Mean Min Prod Sum")
"""They take a tensor and then the axes to reduce."""

DISCONTINUOUS = names("""
    ApproximateEqual ArgMax ArgMin AsString Bitcast BoostedTreesBucketize Bucketize Cast Ceil
    CombinedNonMaxSuppression Equal Floor FloorDiv FloorMod Greater GreaterEqual HistogramFixedWidth
    InTopK InTopKV2 IsFinite IsInf IsNan Less LessEqual LowerBound Mod NotEqual Range Rint Round
    Sign TopK TopKV2 TruncateDiv TruncateMod Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2
    UpperBound Where QuantizeAndDequantize
""") | {op for op in PURE if op.startswith(("FakeQuant", "Quantize", "NonMaxSuppression"))}
"""The last bit of an input can change the answer by much more."""

WITHOUT_EFFECTS = PURE.union(
    INPUTS,
    V1_CONTROL_FLOW,
    RANDOM,
    VARIABLES,
    VARIABLE_READS,
    VARIABLE_QUERIES,
    {"NoOp", "_Retval"},
)
"""Running them does not matter unless something uses their outputs."""
