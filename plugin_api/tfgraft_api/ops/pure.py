"""The ops known to be pure functions of their inputs.

TensorFlow's `is_stateful` flag is no guide: `ReadFile`, `PyFuncStateless` and `InplaceAdd` are
all "stateless". An op that is not listed here is never folded or merged.
"""


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ELEMENTWISE = names("""
    Abs Acos Acosh Angle Asin Asinh Atan Atanh BesselI0e BesselI1e Cast Ceil ComplexAbs Conj Cos
    Cosh Digamma Elu Erf Erfc Erfinv Exp Expm1 Floor Imag Inv Invert IsFinite IsInf IsNan LeakyRelu
    Lgamma Log Log1p LogicalNot Ndtri Neg PopulationCount Real Reciprocal Relu Relu6 Rint Round
    Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh
""")
"""One input, and an output of its shape in which each element depends on its twin alone."""

COMMUTATIVE = names("""
    Add AddV2 BitwiseAnd BitwiseOr BitwiseXor Equal LogicalAnd LogicalOr Mul NotEqual
    SquaredDifference
""")
"""Bit for bit, except on strings. Maximum and Minimum are not: they tell 0.0 from -0.0 by order."""

BROADCASTING = COMMUTATIVE | names("""
    Atan2 Complex Div DivNoNan FloorDiv FloorMod Greater GreaterEqual Igamma Igammac LeftShift Less
    LessEqual Maximum Minimum Mod MulNoNan NextAfter Polygamma Pow RealDiv RightShift SelectV2 Sub
    TruncateDiv TruncateMod Xdivy Xlog1py Xlogy Zeta
""")
"""Element by element, on several inputs that broadcast."""

_ARRAYS = names("""
    BatchToSpace BatchToSpaceND Bitcast BroadcastArgs BroadcastGradientArgs BroadcastTo Concat
    ConcatOffset ConcatV2 ConjugateTranspose Const DataFormatDimMap DataFormatVecPermute
    DepthToSpace Diag DiagPart DynamicPartition DynamicStitch EnsureShape ExpandDims
    ExtractImagePatches Fill Gather GatherNd GatherV2 Identity IdentityN InvertPermutation LinSpace
    ListDiff LowerBound MatrixBandPart MatrixDiag MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3
    MatrixDiagV2 MatrixDiagV3 MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3 MirrorPad MirrorPadGrad
    OneHot OnesLike Pack Pad PadV2 PreventGradient Range Rank Reshape Reverse ReverseSequence
    ReverseV2 Roll ScatterNd Select Shape ShapeN Size Slice Snapshot SpaceToBatch SpaceToBatchND
    SpaceToDepth Split SplitV Squeeze StopGradient StridedSlice StridedSliceGrad TensorScatterAdd
    TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate TensorStridedSliceUpdate
    Tile Transpose Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2 Unpack UnravelIndex
    ParallelDynamicStitch UpperBound Where ZerosLike
""")
_MATH = names("""
    AddN All Any ApproximateEqual ArgMax ArgMin BatchMatMul BatchMatMulV2 BatchMatMulV3 Betainc
    Bincount Bucketize Cholesky ClipByValue Cross Cumprod Cumsum CumulativeLogsumexp DenseBincount
    Einsum EuclideanNorm FFT FFT2D FFT3D HistogramFixedWidth IFFT IFFT2D IFFT3D IRFFT IRFFT2D
    LogMatrixDeterminant MatMul MatrixDeterminant MatrixInverse MatrixSolve MatrixSolveLs
    MatrixTriangularSolve Max Mean Min Prod Qr RFFT RFFT2D ReciprocalGrad RsqrtGrad SegmentMax
    SegmentMean SegmentMin SegmentProd SegmentSum SelfAdjointEigV2 SigmoidGrad SqrtGrad Sum Svd
    TanhGrad UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum
""")
_LAYERS = names("""
    AvgPool AvgPool3D AvgPool3DGrad AvgPoolGrad BatchNormWithGlobalNormalization BiasAdd BiasAddGrad
    BiasAddV1 BlockLSTM BlockLSTMV2 CTCBeamSearchDecoder CTCGreedyDecoder CTCLoss Conv Conv2D
    Conv2DBackpropFilter Conv2DBackpropInput Conv3D Conv3DBackpropFilterV2 Conv3DBackpropInputV2
    DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput
    Dequantize Dilation2D EluGrad FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars
    FakeQuantWithMinMaxVarsPerChannel FusedBatchNorm FusedBatchNormGrad FusedBatchNormGradV2
    FusedBatchNormGradV3 FusedBatchNormV2 FusedBatchNormV3 FusedPadConv2D FusedResizeAndPadConv2D
    GRUBlockCell InTopK InTopKV2 L2Loss LRN LRNGrad LSTMBlockCell LeakyReluGrad LogSoftmax MaxPool
    MaxPool3D MaxPool3DGrad MaxPoolGrad MaxPoolV2 MaxPoolWithArgmax NthElement
    QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 QuantizeV2 Relu6Grad
    ReluGrad SeluGrad Softmax SoftmaxCrossEntropyWithLogits SoftplusGrad SoftsignGrad
    SparseSoftmaxCrossEntropyWithLogits TopK TopKV2
""")
_MEDIA = names("""
    AdjustContrastv2 AdjustHue AdjustSaturation AudioSpectrogram CombinedNonMaxSuppression
    CropAndResize DecodeBmp DecodeGif DecodeImage DecodeJpeg DecodePng DecodeWav EncodeJpeg
    EncodePng EncodeWav HSVToRGB ImageProjectiveTransformV2 ImageProjectiveTransformV3 Mfcc
    NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4
    NonMaxSuppressionV5 RGBToHSV ResizeArea ResizeBicubic ResizeBilinear ResizeBilinearGrad
    ResizeNearestNeighbor ResizeNearestNeighborGrad ScaleAndTranslate
""")
_TEXT = names("""
    AsString DecodeBase64 DecodeCSV DecodePaddedRaw DecodeRaw EncodeBase64 Fingerprint
    HistogramSummary MergeSummary ParseExample ParseExampleV2 ParseSequenceExample
    ParseSequenceExampleV2 ParseSingleExample ParseSingleSequenceExample ReduceJoin RegexFullMatch
    RegexReplace ScalarSummary SerializeTensor ShardedFilename StaticRegexFullMatch
    StaticRegexReplace StringFormat StringJoin StringLength StringLower StringNGrams StringSplit
    StringSplitV2 StringStrip StringToHashBucket StringToHashBucketFast StringToHashBucketStrong
    StringToNumber StringUpper Substr UnicodeDecode UnicodeDecodeWithOffsets UnicodeEncode
""")
_SPARSE = names("""
    DenseToDenseSetOperation RaggedBincount RaggedCross RaggedGather RaggedRange
    RaggedTensorToSparse RaggedTensorToTensor SparseAdd SparseBincount SparseConcat SparseCross
    SparseCrossHashed SparseCrossV2 SparseDenseCwiseMul SparseFillEmptyRows SparseFillEmptyRowsGrad
    SparseReduceMax SparseReduceSum SparseReorder SparseReshape SparseSegmentMean
    SparseSegmentMeanGrad SparseSegmentSqrtN SparseSegmentSqrtNGrad SparseSegmentSum
    SparseSegmentSumGrad SparseSlice SparseSplit SparseTensorDenseAdd SparseTensorDenseMatMul
    SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments
    SparseSegmentSumWithNumSegments SparseToDense
""")
_CONTAINERS = names("""
    EmptyTensorList OptionalFromValue OptionalGetValue OptionalHasValue OptionalNone
    TensorListConcatV2 TensorListElementShape TensorListFromTensor TensorListGather
    TensorListGetItem TensorListLength TensorListPopBack TensorListPushBack TensorListReserve
    TensorListResize TensorListScatterIntoExistingList TensorListScatterV2 TensorListSetItem
    TensorListSplit TensorListStack
""")
_SEEDED = names("""
    StatelessRandomGetKeyCounter StatelessRandomNormal StatelessRandomNormalV2
    StatelessRandomUniform StatelessRandomUniformInt StatelessRandomUniformIntV2
    StatelessRandomUniformV2 StatelessTruncatedNormal StatelessTruncatedNormalV2
""")

PURE = ELEMENTWISE.union(
    BROADCASTING, _ARRAYS, _MATH, _LAYERS, _MEDIA, _TEXT, _SPARSE, _CONTAINERS, _SEEDED
)
"""The outputs follow from the inputs alone."""
