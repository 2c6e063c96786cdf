"""For each op that has an axis map, nodes to try it on, each with its factors' roles.

A name such as `f3x4` is an array of floats with that shape, `i3x4` one of 0, 1 and 2, `s3x4` one of
strings and `b3x4` one of booleans. The counts are of the factors that are kept apart.
"""

from tfgraft_api import ops

SAME = 'strides=[1, 1, 1, 1], padding="SAME"'
SAME_3D = 'strides=[1, 1, 1, 1, 1], padding="SAME"'
SPARSE = "int64([[0, 1], [2, 0], [2, 2]])"
DENSE = "Tdense=[float32], dense_shapes=[[2]], sparse_types=[]"
RAGGED = "num_sparse=0, ragged_value_types=[], ragged_split_types=[]"


def each(op_types, arguments, apart):
    names = op_types.split() if isinstance(op_types, str) else sorted(op_types)
    return {f"{name}({arguments})": apart for name in names}


_OF_INTEGERS = {"Invert", "PopulationCount", "BitwiseAnd", "BitwiseOr", "BitwiseXor"}
_OF_INTEGERS |= {"LeftShift", "RightShift"}
_OF_BOOLEANS = {"LogicalNot", "LogicalAnd", "LogicalOr"}
_OF_COMPLEX = {"Angle", "ComplexAbs", "Conj", "Imag", "Real"}
_SPECIAL = _OF_INTEGERS | _OF_BOOLEANS | _OF_COMPLEX | {"Cast", "SelectV2"}

CASES = {
    **each(ops.ELEMENTWISE - _SPECIAL, "f3x4", 2),
    **each(ops.ELEMENTWISE & _OF_INTEGERS, "i3x4", 2),
    **each(_OF_COMPLEX, "Complex(f3x4, f4)", 2),
    **each(ops.BROADCASTING - _SPECIAL, "f3x1x4, f2x4", 3),
    **each(ops.BROADCASTING & _OF_INTEGERS, "i3x4, i4", 2),
    **each("LogicalAnd LogicalOr", "b3x4, b3x1", 2),
    "LogicalNot(b3x4)": 2,
    "Cast(f3x4, DstT=int32)": 2,
    "SelectV2(b3x1, f4, f3x4)": 2,
    **each("AsString Identity OnesLike PreventGradient Snapshot StopGradient ZerosLike", "f3x4", 2),
    "FakeQuantWithMinMaxArgs(f3x4)": 2,
    "FakeQuantWithMinMaxVars(f3x4, 0.0, 1.0)": 2,
    "Bucketize(f3x4, boundaries=[0.3, 0.6])": 2,
    **each(
        "EncodeBase64 StringLength StringLower StringStrip StringToNumber StringUpper", "s3x4", 2
    ),
    "DecodeBase64(EncodeBase64(s3x4))": 2,
    **each("StringToHashBucket StringToHashBucketFast", "s3x4, num_buckets=9", 2),
    "StringToHashBucketStrong(s3x4, num_buckets=9, key=[1, 2])": 2,
    'StaticRegexFullMatch(s3x4, pattern="1.*")': 2,
    'StaticRegexReplace(s3x4, pattern="1", rewrite="x")': 2,
    'RegexFullMatch(s3x4, string("1.*"))': 2,
    'RegexReplace(s3x4, string("1"), string("x"))': 2,
    'StringJoin([s3x4, string("-"), StringUpper(s3x4)])': 2,
    "AddN([f3x4, Neg(f3x4), Exp(f3x4)])": 2,
    **each("ApproximateEqual EluGrad LeakyReluGrad ReciprocalGrad Relu6Grad", "f3x4, Neg(f3x4)", 2),
    **each("ReluGrad RsqrtGrad SeluGrad SigmoidGrad SoftplusGrad", "f3x4, Neg(f3x4)", 2),
    **each("SoftsignGrad SqrtGrad TanhGrad", "f3x4, Neg(f3x4)", 2),
    "ClipByValue(f3x4, 0.2, 0.7)": 2,
    "Select(b3, f3x4, Neg(f3x4))": 2,
    "Select(b3x4, f3x4, Neg(f3x4))": 2,
    "Select(True, f3x4, Neg(f3x4))": 2,
    "IdentityN([f3x4, i2])": 3,
    "EnsureShape(f3x4, shape=[None, 4])": 1,
    # Moving elements.
    **each("EuclideanNorm Max Mean Min Prod Sum", "f3x4x2, [-2]", 2),
    "Sum(f3x4x2, [0, 2], keep_dims=True)": 1,
    **each("All Any", "b3x4, 1", 1),
    **each("ArgMax ArgMin Cumprod Cumsum CumulativeLogsumexp", "f3x4x2, 1", 2),
    "ReduceJoin(s3x4, 0)": 1,
    "ReverseV2(f3x4x2, [0, 2])": 1,
    "ConcatV2([f3x4, f3x2], -1)": 1,
    "Concat(0, [f3x4, f2x4])": 1,
    "Split(1, f3x4, num_split=2)": 1,
    "SplitV(f3x4, int64([1, 2]), 0, num_split=2)": 1,
    "Pad(f3x4, [[0, 0], [1, 0]])": 1,
    "PadV2(f3x4, [[0, 2], [0, 0]], 7.0)": 1,
    'MirrorPad(f3x4, [[0, 0], [1, 1]], mode="REFLECT")': 1,
    "Tile(f3x4, [2, 1])": 1,
    **each("ConjugateTranspose Transpose", "f3x4x2, [2, 0, 1]", 3),
    "ExpandDims(f3x4, -2)": 2,
    "OneHot(i3x4, 3, 1.0, 0.0, axis=1)": 2,
    "Pack([f3x4, Neg(f3x4)], axis=-1)": 2,
    "Squeeze(f3x1x4, squeeze_dims=[1])": 2,
    "Squeeze(f3x1x4)": 0,
    "Unpack(f3x2x4, num=2, axis=1)": 2,
    "Gather(f3x4, i2x5)": 3,
    "GatherV2(f2x3x4, i5, 1)": 3,
    "GatherV2(f2x4x3, i2x5, -1, batch_dims=1)": 3,
    "GatherNd(f3x4x2, i5x2)": 2,
    "Slice(f3x4x2, [0, 1, 0], [-1, -1, 2])": 1,
    "StridedSlice(f3x4x2, [0, 1], [0, 2], [1, 1], end_mask=1, shrink_axis_mask=2)": 2,
    "StridedSlice(f3x4x2, [0, 0, 0], [0, 0, 0], [1, 1, -1], new_axis_mask=1, ellipsis_mask=2, "
    "begin_mask=4, end_mask=4)": 2,
    "Reshape(f3x4x2, [-1, 2])": 3,
    "Reshape(f6x4, [2, 1, 6, 2])": 4,
    "Reshape(f2x6x4x3, [2, 4, 6, 3])": 2,
    "BroadcastTo(f3x1, [2, 3, 4])": 1,
    "Range(0, 5, 1)": 0,
    **each("DepthToSpace SpaceToDepth", "f3x2x2x4, block_size=2", 1),
    "MatrixBandPart(f2x3x3, int64(-1), int64(0))": 1,
    **each("TensorScatterAdd TensorScatterMax TensorScatterMin", "f3x4, [[1]], f1x4", 0),
    **each("TensorScatterSub TensorScatterUpdate", "f3x4, [[1]], f1x4", 0),
    "Roll(f3x4, 1, 0)": 0,
    "ReverseSequence(f3x4, int64([1, 2, 3]), seq_dim=1)": 0,
    # Layers.
    "MatMul(f3x4, f4x2)": 2,
    "MatMul(f4x3, f2x4, transpose_a=True, transpose_b=True)": 2,
    "BatchMatMul(f2x3x4, f2x5x4, adj_y=True)": 3,
    "BatchMatMulV2(f2x1x3x4, f3x4x5)": 4,
    "BatchMatMulV3(f2x3x4, f4x5, Tout=float32)": 3,
    'Einsum([f2x3x4, f4x2x5], equation="abc,cde->abde")': 4,
    'Einsum([f2x3x4, f1x5x4], equation="...qd,...kd->...qk")': 3,
    'Einsum([f3x3x2], equation="iij->j")': 1,
    f"Conv2D(f2x4x4x4, f3x3x2x6, {SAME})": 1,
    f"Conv2D(f2x4x4x3, f1x1x3x2, {SAME})": 3,
    'Conv2D(f2x4x4x3, f1x1x3x2, strides=[1, 2, 1, 1], padding="EXPLICIT", '
    "explicit_paddings=[0, 0, 0, 0, 1, 0, 0, 0])": 1,
    f"Conv3D(f2x3x3x3x2, f1x2x2x2x3, {SAME_3D})": 2,
    f"DepthwiseConv2dNative(f2x4x4x3, f3x1x3x2, {SAME})": 3,
    **each("AvgPool MaxPool", f"f2x4x4x3, ksize=[1, 2, 1, 1], {SAME}", 3),
    **each("AvgPool3D MaxPool3D", f"f2x3x3x3x2, ksize=[1, 2, 2, 2, 1], {SAME_3D}", 2),
    f"Conv2DBackpropInput([2, 4, 4, 3], f3x3x3x2, f2x4x4x2, {SAME})": 1,
    f"Conv3DBackpropInputV2([2, 3, 3, 3, 3], f2x2x2x3x2, f2x3x3x3x2, {SAME_3D})": 1,
    f"DepthwiseConv2dNativeBackpropInput([2, 4, 4, 3], f3x3x3x1, f2x4x4x3, {SAME})": 1,
    f"Conv2DBackpropFilter(f2x4x4x3, [3, 3, 3, 2], f2x4x4x2, {SAME})": 0,
    "BiasAdd(f2x3x4, f4)": 3,
    'BiasAdd(f2x3x4, f3, data_format="NCHW")': 3,
    "BiasAddGrad(f2x3x4)": 1,
    **each(ops.FUSED_BATCH_NORMS, "f2x3x3x4, f4, Neg(f4), Sin(f4), Exp(f4), is_training=False", 4),
    "FusedBatchNormV3(f2x3x3x4, f4, Neg(f4), f0, Neg(f0))": 1,
    **each("LogSoftmax Softmax", "f2x3x4", 2),
    "LRN(f2x3x3x4)": 3,
    "SoftmaxCrossEntropyWithLogits(f3x4, Sin(f3x4))": 1,
    "SparseSoftmaxCrossEntropyWithLogits(f3x4, i3)": 1,
    "TopKV2(f2x3x4, 2)": 2,
    **each("LowerBound UpperBound", "Cumsum(f3x4, 1), f3x5", 2),
    **each(
        "BlockLSTM BlockLSTMV2",
        "int64(4), f4x3x2, f3x2, Neg(f3x2), f4x8, f2, Neg(f2), Sin(f2), f8",
        1,
    ),
    # Images and sound.
    **each("ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor", "f2x3x3x4, [5, 2]", 2),
    "CropAndResize(f3x4x4x2, f5x4, i5, [2, 3])": 2,
    **each("FFT IFFT", "Complex(f3x4, f4)", 1),
    "RFFT(f3x4, [4])": 1,
    "IRFFT(Complex(f3x5, f5), [8])": 1,
    "AudioSpectrogram(f16x2, window_size=8, stride=4)": 1,
    "Mfcc(f2x3x129, 16000)": 2,
    "DecodeWav(EncodeWav(f8x2, 16000))": 0,
    "NonMaxSuppressionV2(f5x4, f5, 3, 0.5)": 0,
    "NonMaxSuppressionV3(f5x4, f5, 3, 0.5, 0.1)": 0,
    # Text, sets and sparse tensors.
    f"ParseExampleV2(examples, s0, s0, key, s0, [f2], {DENSE}, {RAGGED})": 1,
    f'ParseExample(examples, s0, [], [string("a")], [f2], Nsparse=0, Ndense=1, {DENSE})': 1,
    **each("StringSplit StringSplitV2", 's3, string("1")', 0),
    "Unique(i5)": 0,
    "Where(b3x4)": 0,
    "DenseBincount(i3x4, 5, float32[0](0))": 1,
    f"SparseReshape({SPARSE}, int64([3, 4]), int64([2, 3, 2]))": 1,
    f"SparseFillEmptyRows({SPARSE}, f3, int64([4, 3]), 0.0)": 0,
    f"SparseReorder({SPARSE}, f3, int64([4, 3]))": 0,
    f"SparseTensorDenseMatMul({SPARSE}, f3, int64([4, 3]), f3x2)": 1,
    **each("SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum", "f3x4, i3, [0, 0, 2]", 1),
    **each("SparseSegmentMeanGrad SparseSegmentSqrtNGrad", "f3x4, i3, [0, 0, 2], 3", 1),
    **{
        f"SparseSegment{how}WithNumSegments(f3x4, i3, [0, 0, 2], 5)": 1
        for how in ("Mean", "SqrtN", "Sum")
    },
    "SparseSegmentSumGrad(f3x4, i3, [0, 0, 2], 3)": 1,
    **each("SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum", "f3x4, [0, 0, 2]", 1),
    **each("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd", "f3x2x4, i3x2, 3", 1),
    "UnsortedSegmentSum(f3x2x4, i3x2, 3)": 1,
    # No axis of a result comes from an operand.
    **each("Rank Shape Size", "f3x4", 0),
    "ShapeN([f3x4, f2])": 0,
    'HistogramSummary(string("a"), f3x4)': 0,
    'ScalarSummary(string("a"), 1.0)': 0,
    'MergeSummary([ScalarSummary(string("a"), 1.0)])': 0,
    'ShardedFilename(string("a"), 0, 2)': 0,
    **each("BroadcastArgs BroadcastGradientArgs", "[3, 1], [4]", 0),
    "ConcatOffset(0, [[3, 4], [2, 4]])": 0,
    "InvertPermutation([1, 2, 0])": 0,
    "Const(f3x4)": 0,
    "DynamicStitch([[1, 0]], [f2x4])": 0,
    "Fill([3, 4], 1.0)": 0,
    "ScatterNd([[1]], f1x4, [3, 4])": 0,
    "SpaceToBatchND(f2x4x3, [2], [[0, 0]])": 0,
    "BatchToSpaceND(f2x4x3, [2], [[0, 0]])": 0,
    f"SparseToDense({SPARSE}, int64([3, 4]), f3, 0.0)": 0,
    "StridedSliceGrad([3, 4], [1], [3], [1], f2x4)": 0,
}
