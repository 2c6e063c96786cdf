"""The axis map of each op. `axis_map.mapped` explains the notation."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from tfgraft_api import ops
from tfgraft_api.graph.axes import arrays, layers
from tfgraft_api.graph.axes.axis_map import AxisMap, mapped

if TYPE_CHECKING:
    from tfgraft_api.graph.node import Node

_Mapper: TypeAlias = "Callable[[Node], AxisMap | None]"
MAPPERS: dict[str, _Mapper] = {}


def _row(op_types: str | Iterable[str], how: str | _Mapper, **roles: Any) -> None:
    names = op_types.split() if isinstance(op_types, str) else op_types
    mapper = partial(mapped, text=how, **roles) if isinstance(how, str) else how
    MAPPERS.update(dict.fromkeys(names, mapper))


# Element by element.
SAME_SHAPE = (ops.ELEMENTWISE | ops.IDENTITIES - {"EnsureShape"}).union(
    ("AsString", "Bucketize", "DecodeBase64", "EncodeBase64", "FakeQuantWithMinMaxArgs"),
    ("OnesLike", "StaticRegexFullMatch", "StaticRegexReplace", "StringLength", "StringLower"),
    ("StringStrip", "StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong"),
    ("StringToNumber", "StringUpper", "ZerosLike"),
)
_row(SAME_SHAPE, "...->...")
ALWAYS_BROADCASTING = ops.BROADCASTING - {"Equal", "NotEqual"}
_row(ALWAYS_BROADCASTING, "...->...", broadcasting=".")
_row("Equal NotEqual", layers.compared)
_row("AddN ApproximateEqual EluGrad LeakyReluGrad ReciprocalGrad Relu6Grad ReluGrad", "...->...")
_row("RsqrtGrad SeluGrad SigmoidGrad SoftplusGrad SoftsignGrad SqrtGrad TanhGrad", "...->...")
_row("FakeQuantWithMinMaxVars RegexFullMatch RegexReplace", "...,_->...")
_row("ClipByValue StringJoin", layers.with_scalars)
_row("Select", layers.selected)
_row("IdentityN", layers.each_to_its_own)
_row("EnsureShape", layers.ensured)

# Moving elements.
_row(arrays.AXIS_OPERAND, arrays.along_axes)
_row(arrays.PER_AXIS, arrays.per_axis)
_row("ConjugateTranspose Transpose", arrays.transposed)
_row("ExpandDims OneHot Pack", arrays.with_new_axis)
_row("Squeeze Unpack", arrays.without_axes)
_row("Gather GatherV2", arrays.gathered)
_row("GatherNd", arrays.gathered_nd)
_row("Slice", arrays.sliced)
_row("StridedSlice", arrays.strided)
_row("Reshape", arrays.reshaped)
_row("BroadcastTo", arrays.broadcast_to)
_row("Range", arrays.counted)
_row("DepthToSpace SpaceToDepth", layers.between_pixels_and_channels)
_row("MatrixBandPart", "...ij,_->...ij", whole="ij")
_row("TensorScatterAdd TensorScatterMax TensorScatterMin", "...,_->...", whole=".")
_row("Roll ReverseSequence TensorScatterSub TensorScatterUpdate", "...,_->...", whole=".")

# Layers.
_row(ops.MATRIX_PRODUCTS, layers.matrix_product)
_row("Einsum", layers.einsum)
_row(ops.CONVOLUTIONS | ops.POOLS, layers.windowed)
_row(ops.TRANSPOSED_CONVOLUTIONS, layers.transposed_convolution)
_row("BiasAdd BiasAddGrad", layers.bias)
_row(ops.FUSED_BATCH_NORMS, layers.batch_norm)
_row("LogSoftmax LRN Softmax", "...t->...t", whole="t")
_row("SoftmaxCrossEntropyWithLogits", "...c->...,...c", whole="c", broadcasting=".c")
_row("SparseSoftmaxCrossEntropyWithLogits", "bc,b->b,bc", whole="c")
_row("TopKV2", "...t,_->...k")
_row("LowerBound UpperBound", "bt,bn->bn")
_row("BlockLSTM BlockLSTMV2", "_,tbi,bh,bh,_->tbh", whole="th")

# Images and sound.
_row("ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor", "bhwc,_->bhwc", window="hw")
_row("CropAndResize", "???c,n?,n,_->n??c")
_row("FFT IFFT", "...t->...t", whole="t")
_row("IRFFT RFFT", "...t,_->...f")
_row("AudioSpectrogram", "tc->ctf", window="t")
_row("Mfcc", "ctf,_->ctm")
_row("DecodeWav", "->??,")
_row("NonMaxSuppressionV2 NonMaxSuppressionV3", "n?,n,_->?")

# Text, sets and sparse tensors.
_row("ParseExample ParseExampleV2", layers.parsed)
_row("StringSplit StringSplitV2", "n,_->m?,m,?")
_row("Unique", "n->?,n", whole="n")
_row("Where", "...->??")
_row("SparseReshape", "n?,_->nr,r")
_row("SparseFillEmptyRows", "nr,n,r,->mr,m,?,n", whole="nr")
_row("SparseReorder", "nr,n,r->nr,n", whole="nr")
_row("SparseTensorDenseMatMul", layers.sparse_product)
_row(ops.SEGMENT_LOOKUPS, "?...,n,n->?...")
_row(ops.COUNTED_SEGMENT_LOOKUPS, layers.counted_segments)
_row("SparseSegmentMeanGrad SparseSegmentSqrtNGrad SparseSegmentSumGrad", "?...,n,n,->?...")
_row("SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum", "n...,n->?...")
_row("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd", layers.segments)
_row("UnsortedSegmentSum", layers.segments)

# No axis of a result comes from an operand.
_row("HistogramSummary MergeSummary Rank ScalarSummary ShardedFilename Size", "_->")
_row("BroadcastArgs BroadcastGradientArgs ConcatOffset InvertPermutation Shape ShapeN", "_->?")
_row("Conv2DBackpropFilter", "_->????")
_row("BatchToSpaceND Const DynamicStitch Fill ScatterNd SpaceToBatchND", "_->_")
_row("DenseBincount", layers.bin_counts)
_row("SparseToDense", layers.densified)
_row("StridedSliceGrad", "_->_")
