"""The table of op traits: each general fact about ops, as the set of those that it holds for.

`pure.py` has the longest rows, and `releases.json` says when each op first appeared.
"""

from tfgraft_api.ops.pure import PURE, names

# A graph's ends, control flow and state.
PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
"""They must be fed."""
INPUTS = PLACEHOLDERS | {"PlaceholderWithDefault", "_Arg"}
"""Placeholders, with or without a default, and a function's arguments."""
FUNCTION_ENDS = frozenset({"_Arg", "_Retval"})
"""In a function's body, the nodes that stand for its arguments and results."""
SWITCHES = frozenset({"Switch", "RefSwitch", "_SwitchN"})
"""They start the branches of v1 control flow."""
MERGES = frozenset({"Merge", "RefMerge"})
"""They join v1 branches."""
ENTERS = frozenset({"Enter", "RefEnter"})
"""They bring a value into a v1 loop."""
EXITS = frozenset({"Exit", "RefExit"})
"""They take a value out of a v1 loop."""
BACK_EDGES = frozenset({"NextIteration", "RefNextIteration"})
"""They hand a value to a v1 loop's next step."""
WAIT_FOR_ANY = MERGES | {"ControlTrigger"}
"""Ops that may run although something that they wait for is on a branch that was not taken."""
V1_CONTROL_FLOW = SWITCHES | WAIT_FOR_ANY | ENTERS | EXITS | BACK_EDGES | {"LoopCond"}
"""All the ops of v1 branches and loops."""
PLAIN_CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
"""They run one function once."""
CONDITIONALS = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
"""They run one of several functions."""
LOOPS = frozenset({"While", "StatelessWhile"})
"""They run a body while a condition holds."""
CALLS = PLAIN_CALLS | CONDITIONALS | LOOPS
"""Ops that do nothing but run the functions that they name."""
VARIABLES = frozenset({"VarHandleOp", "Variable", "VariableV2"})
"""Resource and reference variables."""
VARIABLE_READS = frozenset({"ReadVariableOp", "ResourceGather", "ResourceGatherNd"})
"""They read a resource variable, or some of it."""
VARIABLE_QUERIES = frozenset({"VariableShape", "VarIsInitializedOp", "IsVariableInitialized"})
"""They give a variable's shape, or whether it is initialized."""
RANDOM = frozenset(
    {
        *("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal"),
        *("RandomShuffle", "RandomGamma", "RandomPoissonV2", "Multinomial"),
        "ParameterizedTruncatedNormal",
    }
)
"""They draw random numbers."""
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
"""They fail on NaN or an infinity, and else hand on their input."""
CHECKS = NUMERIC_CHECKS | {"Assert"}
"""Ops that do nothing but fail on bad values."""
DEBUG_IDENTITIES = names("DebugIdentity DebugIdentityV2 DebugIdentityV3")
"""They report their input to a debugger, and hand it on."""
VIEWS = (IDENTITIES - {"Snapshot"}) | RESHAPES | NUMERIC_CHECKS | DEBUG_IDENTITIES | {"Print"}
"""The output shares the first input's memory."""
REARRANGING = RESHAPES | names("""
    BroadcastTo ConcatV2 Fill Pack Pad Slice Split SplitV StridedSlice Tile Transpose Unpack
""")
"""They copy elements, or pad with zeros, to places that shapes and small vectors decide."""
GATHERS = names("Gather GatherV2")
"""They take a tensor's slices by index."""
SEGMENT_LOOKUPS = names("SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum")
"""They combine some entries of a table into each row, up to the last row that gets one."""
COUNTED_SEGMENT_LOOKUPS = frozenset(f"{op}WithNumSegments" for op in SEGMENT_LOOKUPS)
"""Like `SEGMENT_LOOKUPS`, for a given number of rows."""
LOOKUPS = GATHERS | SEGMENT_LOOKUPS | COUNTED_SEGMENT_LOOKUPS | {"ResourceGather"}
"""They take a table, and then the indices of its entries."""
SELECTS = names("Select SelectV2")
"""They choose between two operands by a condition."""
TABLE_FINDS = names("LookupTableFind LookupTableFindV2")
"""They look up keys in a hash table."""
TABLE_SIZES = names("LookupTableSize LookupTableSizeV2")
"""They count a hash table's entries."""
SHAPE_QUERIES = names("Shape ShapeN Size Rank")
"""They give their inputs' shape, size or rank."""
FROM_SHAPES = SHAPE_QUERIES | {"ZerosLike", "OnesLike"}
"""The outputs follow from the inputs' shapes alone."""

# Layers.
ADDS = names("Add AddV2")
"""The sum of two operands."""
HASH_BUCKETS = names("StringToHashBucket StringToHashBucketFast StringToHashBucketStrong")
"""They hash strings into a number of buckets."""
MATRIX_PRODUCTS = names("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
"""Products of two matrices, batched or not."""
BATCHED_PRODUCTS = MATRIX_PRODUCTS - {"MatMul"}
"""Matrix products with batch axes."""
CONVOLUTIONS = names("Conv2D Conv3D DepthwiseConv2dNative")
"""They take an image and then a filter."""
TRANSPOSED_CONVOLUTIONS = names(
    "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput"
)
"""They take the result's sizes, a filter and then an image."""
RECURRENT_CELLS = names("BlockLSTM BlockLSTMV2 LSTMBlockCell GRUBlockCell")
"""Fused LSTM and GRU cells."""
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
"""Each version of `FusedBatchNorm`."""
ACTIVATIONS = names("Elu Erf Erfc Relu Relu6 Selu Sigmoid Softplus Tanh")
"""Common activation functions, with the error functions of GELU."""
FUSED_ACTIVATIONS = names("Elu LeakyRelu Relu Relu6")
"""The runtime fuses them with a layer whose `BiasAdd` comes right before."""
CORRECTLY_ROUNDED = names("""
    Abs Add AddV2 Cast Ceil Floor LeakyRelu Maximum Minimum Mul Neg RealDiv Square
    SquaredDifference Sub
""")
"""Element by element, with a result that is the same number wherever in a tensor it lies."""
PADS = names("MirrorPad Pad PadV2")
"""They pad with a constant or a mirror image."""
POOLS = names("AvgPool AvgPool3D MaxPool MaxPool3D")
"""Average and maximum pooling."""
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
