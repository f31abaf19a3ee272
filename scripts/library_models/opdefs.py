"""What TensorFlow's ops do, from their definitions and kernels."""

import functools

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

from tfmigrate.semantics.model import Xla


def _words(text):
    return frozenset(text.split())


# Stateful, but a graph runs them in the program's order and on the same state.
_VARIABLE_OPS = _words("""
    ReadVariableOp AssignVariableOp AssignAddVariableOp AssignSubVariableOp ResourceGather ResourceGatherNd
    VariableShape VarIsInitializedOp DisableCopyOnRead RngReadAndSkip RngSkip ResourceScatterAdd ResourceScatterSub
    ResourceScatterMul ResourceScatterDiv ResourceScatterMax ResourceScatterMin ResourceScatterUpdate
    ResourceScatterNdAdd ResourceScatterNdSub ResourceScatterNdMax ResourceScatterNdMin ResourceScatterNdUpdate
    ResourceStridedSliceAssign LookupTableFindV2 LookupTableSizeV2 LookupTableExportV2
    LookupTableInsertV2 LookupTableRemoveV2 PrintV2
""")
# Stateful only so that the graph optimiser leaves them alone.
_HARMLESS = _words("GuaranteeConst Empty StatelessRandomGetAlg")
_CHECKS = _words("Assert CheckNumerics CheckNumericsV2")
_STRUCTURE = _words("""
    Placeholder If While Case StatelessIf StatelessWhile StatelessCase PartitionedCall StatefulPartitionedCall
""")
# Eagerly these skip NaN or order it in their own way, and their gradients follow.
_ORDERING = _words("""
    Max Min ArgMax ArgMin TopKV2 ApproxTopK InTopKV2 MaxPool MaxPoolV2 MaxPool3D UnsortedSegmentMax
    UnsortedSegmentMin SegmentMaxV2 SegmentMinV2 TensorScatterMax TensorScatterMin LowerBound UpperBound Bucketize
    ResourceScatterMax ResourceScatterMin
""")
# Eagerly these raise on an index that is out of range, and XLA clamps or skips it.
_INDEXING = _words("""
    Gather GatherV2 GatherNd ResourceGather ResourceGatherNd ScatterNd TensorScatterAdd TensorScatterSub
    TensorScatterUpdate TensorScatterMax TensorScatterMin SparseSoftmaxCrossEntropyWithLogits SparseToDense
    UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin SegmentSumV2 SegmentProdV2
    SegmentMaxV2 SegmentMinV2 DynamicPartition DynamicStitch ParallelDynamicStitch InvertPermutation
    ReverseSequence UnravelIndex Bincount DenseBincount TensorStridedSliceUpdate
    ResourceScatterAdd ResourceScatterSub ResourceScatterMul ResourceScatterDiv ResourceScatterMax
    ResourceScatterMin ResourceScatterUpdate ResourceScatterNdAdd ResourceScatterNdSub ResourceScatterNdUpdate
""")
# Eagerly these raise on a singular matrix.
_SOLVERS = _words("MatrixInverse MatrixSolve MatrixTriangularSolve")
_DATA_SHAPED = _words("""
    Where Unique UniqueV2 ListDiff DynamicPartition Bincount DenseBincount NonMaxSuppressionV3 NonMaxSuppressionV4
""")
# By how their names start. They touch files or the process, or draw, and their definitions do not say so.
_SECRETLY_STATEFUL = (
    "ReadFile",
    "MatchingFiles",
    "ImmutableConst",
    "Debug",
    "GetSession",
    "Load",
    "Fractional",
)
# These accept any values, once the shapes are right.
_TOTAL = _words("""
    Placeholder Const Identity IdentityN StopGradient Cast Shape Size Rank ZerosLike OnesLike Pack Unpack Squeeze
    Abs Neg Sign Add AddV2 AddN BiasAdd Sub Mul RealDiv DivNoNan MulNoNan Reciprocal Square SquaredDifference
    Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh Sigmoid Softplus Softsign Erf
    Erfc Lgamma Floor Ceil Round Rint Relu Relu6 LeakyRelu Elu Selu Softmax LogSoftmax Maximum Minimum ClipByValue
    Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot IsNan IsInf IsFinite Select
    SelectV2 Sum Mean Max Min Prod All Any L2Loss Cumsum Cumprod MatMul BatchMatMulV2 BatchMatMulV3
""")


@functools.cache
def _compilable():
    # XLA registers its kernels on its first use.
    tf.function(tf.square, jit_compile=True, autograph=False)(1.0)
    return {k.op for k in kernels.get_all_registered_kernels().kernel if k.device_type == "XLA_CPU_JIT"}


def _nodes(graph):
    definition = graph.as_graph_def()
    # Keras 2 puts a second form of a recurrent layer into the graph, for a GPU.
    functions = [function for function in definition.library.function if not _is_for_gpu(function)]
    return [*definition.node, *(node for function in functions for node in function.node_def)]


def signatures(graph):
    """Each op with the attributes that choose its kernel."""
    return {
        (node.op, *sorted((name, str(value)) for name, value in node.attr.items() if _chooses(name, value)))
        for node in _nodes(graph)
    }


def _chooses(name, value):
    return not name.startswith("_") and value.WhichOneof("value") in ("s", "b", "type")


def in_graph(graph):
    """The names of a graph's ops, those of its branches and loops included."""
    nodes = _nodes(graph)
    names = {node.op for node in nodes}
    if any(_casts_float_to_int(node) for node in nodes):
        names.add("CastToInt")
    return frozenset(names)


def _is_for_gpu(function):
    return any(node.op.startswith("Cudnn") for node in function.node_def)


def _casts_float_to_int(node):
    if node.op != "Cast":
        return False
    return tf.as_dtype(node.attr["SrcT"].type).is_floating and tf.as_dtype(node.attr["DstT"].type).is_integer


def uses_global_seed(op):
    definition = op_def_registry.get(op)
    return bool(definition and definition.is_stateful and any(a.name == "seed2" for a in definition.attr))


def _draws(op):
    is_keyed = op.startswith(
        ("StatelessRandom", "StatelessTruncated", "StatelessParameterized", "StatefulRandom")
    )
    return is_keyed or op in ("StatelessMultinomial", "StatelessShuffle") or uses_global_seed(op)


def _has_other_state(op):
    definition = op_def_registry.get(op)
    is_explained = op in _VARIABLE_OPS | _HARMLESS | _CHECKS | _STRUCTURE or _draws(op)
    return bool(definition and definition.is_stateful and not is_explained) or op.endswith("PyFuncStateless")


def effect(ops):
    """None where an op has state that no model describes."""
    if any(map(_has_other_state, ops)):
        return None
    return "draw" if any(map(uses_global_seed, ops)) else "op"


def never_fails(ops):
    return ops <= _TOTAL | {"CastToInt"}


def of_raw_op_alone(op):
    """How XLA differs on an op whose arguments may be any. Inside a function, the survey shows whether they are."""
    if op in ("Maximum", "Minimum", "ClipByValue"):
        return frozenset({Xla.DIFFERS_ON_NAN})
    is_dividing = op in ("Div", "FloorDiv", "TruncateDiv", "Mod", "FloorMod", "TruncateMod", "Pow")
    return frozenset({Xla.DIFFERS_ON_SOME_VALUES} if is_dividing else ())


def xla_differences(ops):
    applies = {
        Xla.DIFFERS_ON_NAN: ops & (_ORDERING | {"CastToInt"}),
        Xla.DIFFERS_ON_BAD_INDEX: ops & _INDEXING,
        Xla.SHAPE_FROM_DATA: ops & _DATA_SHAPED,
        Xla.DRAWS_DIFFER: any(map(_draws, ops)),
        Xla.DROPS_ASSERTION: ops & (_CHECKS | _SOLVERS),
        Xla.UNSUPPORTED: ops - _compilable() - _STRUCTURE - {"CastToInt"},
    }
    return frozenset(difference for difference, found in applies.items() if found)


def of_raw_op(op):
    """The effect of `tf.raw_ops.<op>`. One that takes a function or a resource needs more than its definition."""
    definition = op_def_registry.get(op)
    if definition is None or op in _STRUCTURE or op.startswith(("Placeholder", "Xla", "TPU")):
        return None
    takes_function = any("func" in attribute.type for attribute in definition.attr)
    ports = (*definition.input_arg, *definition.output_arg)
    has_handle = any(port.is_ref or port.type in (tf.resource, tf.variant) for port in ports)
    is_control = op.removeprefix("Ref") in ("Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond")
    if takes_function or is_control or not definition.output_arg or (has_handle and op not in _VARIABLE_OPS):
        return None
    if op.startswith(_SECRETLY_STATEFUL):
        return None
    return effect({op})
