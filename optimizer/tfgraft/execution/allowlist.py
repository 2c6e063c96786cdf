"""The ops that a sandbox runs. Whatever is not listed here is taken to do harm."""

import re
from collections.abc import Iterable

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfgraft.execution.graph_index import attr_of
from tfgraft_api import ops


def _any_of(families: str) -> re.Pattern[str]:
    return re.compile("|".join(families.split()))


FILE_READERS = {
    "ReadFile": 0,
    "Restore": 0,
    "RestoreSlice": 0,
    "RestoreV2": 0,
    "InitializeTableFromTextFile": 1,
    "InitializeTableFromTextFileV2": 1,
}
"""Allowed while the input at this index names one of the model's own files."""

RESTORERS = _any_of("Restore(Slice|V2)?")
TABLE_FILLERS = _any_of("InitializeTable(FromTextFile)?(V2)? LookupTableImport(V2)?")
STATE_WRITERS = _any_of(
    rf"""
    Assign(Add|Sub)?(VariableOp)? (Resource)?StridedSliceAssign (Resource)?CountUpTo
    (Resource)?Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update) DestroyResourceOp
    (Resource)?(Sparse)?Apply(Ada\w+|Ftrl\w*|\w*GradientDescent|\w*Momentum|\w*RMSProp|\w+Sign)
    (Resource)?(Sparse)?ApplyProximalAdagrad LookupTable(Insert|Remove)(V2)? {TABLE_FILLERS.pattern}
    Rng(ReadAnd)?Skip Stateful(Uniform\w*|StandardNormalV2|TruncatedNormal|RandomBinomial)
    MakeIterator IteratorGetNext(Sync|AsOptional)?
    """
)
RANDOM = _any_of(
    r"""
    Random(Uniform(Int)?|StandardNormal|Gamma|Poisson(V2)?|Shuffle) (Parameterized)?TruncatedNormal
    Multinomial (All|Uniform|LogUniform|LearnedUnigram)CandidateSampler Timestamp
    SampleDistortedBoundingBox(V2)? Fractional(Avg|Max)Pool NonDeterministicInts
    Shuffle(AndRepeat)?Dataset(V2|V3)? RandomDataset(V2)?
    """
)
_OTHERS = _any_of(
    r"""
    Const NoOp Placeholder(V2|WithDefault)? (Ref)?Identity IdentityN ControlTrigger LoopCond
    (Ref)?(Switch|Merge|Enter|Exit|NextIteration) _SwitchN (Stateless)?(If|While|Case) For
    (Stateful)?PartitionedCall BatchFunction FakeParam Optional(None|FromValue|HasValue|GetValue)
    Assert CheckNumerics(V2)? EnsureShape Print GuaranteeConst Empty
    Variable(V2)? VarHandleOp ReadVariableOp _ReadVariablesOp VarIsInitializedOp VariableShape
    IsVariableInitialized ResourceGather(Nd)? (Destroy)?TemporaryVariable DisableCopyOnRead
    (Anonymous)?(Mutable(Dense)?)?HashTable(OfTensors)?(V2)? LookupTable(Find|Size|Export)(V2)?
    TensorArray\w* TensorList\w+ EmptyTensorList Stack(Push|Pop|Close)?(V2)?
    (Scalar|Histogram|Image|Merge|Tensor|Audio)Summary(V2)?
    Batch Unbatch _Fused(Conv2D|DepthwiseConv2dNative|MatMul|BatchNormEx)
    """
)
_RARER_MATH = _any_of(
    r"""
    Stateless(Random\w+|\w*TruncatedNormal(V2)?|Multinomial|Shuffle) ToBool DeepCopy
    (Uniform)?(Quantize|Requantize|Dequantize)\w* RequantizationRange Bessel\w\d\w? I?R?FFT[3N]D
    Segment(Max|Min|Prod|Sum)V2 SparseSegment\w+ Sparse(MatMul|Softmax|DenseCwise(Add|Div))
    (Dense|Sparse)(CountSparseOutput|ToSparseSetOperation) (Des|S)erialize(Many)?Sparse SetSize
    Ragged(CountSparseOutput|FillEmptyRows|Tensor(From|To)Variant) Unicode(Script|Transcode)
    AccumulateNV2 ParallelDynamicStitch ApproxTopK EditDistance UnsortedSegmentJoin ParseTensor
    Eig Lu MatrixSquareRoot Tridiagonal(MatMul|Solve) DecodeAndCropJpeg ExtractJpegShape
    ExtractGlimpse(V2)? ExtractVolumePatches NonMaxSuppressionWithOverlaps DrawBoundingBoxes(V2)?
    """
)
_DATASETS_IN_MEMORY = _any_of(
    r"""
    (Tensor|(Sparse)?TensorSlice|Range|Zip|Concatenate|Take(While)?|Skip|Repeat|Shard)Dataset
    (Parallel)?(Map|Filter|Interleave|Batch)Dataset(V[234])? PaddedBatchDataset(V2)?
    (FlatMap|MapAndBatch|Unbatch|Window|Scan|Reduce|Prefetch|AssertCardinality)Dataset
    (Options|Optimize|Model|Finalize|MaxIntraOpParallelism)Dataset(V2)?
    DatasetToSingleElement DatasetCardinality (Anonymous|OneShot)?Iterator(V2|V3)? DeleteIterator
    (Anonymous|Dummy|Delete)SeedGenerator Iterator(To|From)StringHandle(V2)?
    """
)
_XLA_MATH = _any_of(
    r"""
    Xla(Dynamic(Update)?Slice|Dot(V2)?|Conv(V2)?|Einsum|Gather|Scatter|Pad|BroadcastHelper|If|While)
    Xla((Variadic)?Reduce(V2|Window|Precision)?|SelectAndScatter|(KeyValue|Variadic)?Sort|Sharding)
    Xla(OptimizationBarrier|RngBitGenerator|Svd|SelfAdjointEig|(Set|Remove)DynamicDimensionSize)
    """
)
_FAMILIES = (STATE_WRITERS, RANDOM, _OTHERS, _RARER_MATH, _DATASETS_IN_MEMORY, _XLA_MATH)
_ALLOWED = _any_of(" ".join(family.pattern for family in _FAMILIES))


def any_in(family: re.Pattern[str], ops: Iterable[str]) -> bool:
    return any(family.fullmatch(op) for op in ops)


def is_allowed(node: NodeDef) -> bool:
    """Whether it touches only memory. The functions that it calls are a question of their own."""
    if ops.definition(node.op) is None:
        return False
    if node.op == "PrintV2":
        return attr_of(node, "output_stream").s in (b"stdout", b"stderr")
    if node.op in ("DebugIdentity", "DebugIdentityV2", "DebugIdentityV3"):
        return not attr_of(node, "debug_urls").list.s
    return node.op in ops.PURE or node.op in FILE_READERS or bool(_ALLOWED.fullmatch(node.op))
