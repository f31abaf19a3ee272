"""How ops treat dtypes and shapes. An op is named by its last word, and has to have a model to count at all."""

from __future__ import annotations

import re

from tfmigrate.semantics import models
from tfmigrate.semantics.kinds import Effect, Kind
from tfmigrate.semantics.model import Ambient


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


DTYPES = {name: name for name in _words("""
    float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool string complex64 complex128
""")} | {"half": "float16", "double": "float64", "bool_": "bool"}  # fmt: skip
FLOATS = _words("float16 bfloat16 float32 float64")

# Keras decides how these methods run, often inside a graph of its own.
KERAS_HOOKS = _words("""
    call build train_step test_step predict_step update_state result reset_state update_step compute_loss
""")  # fmt: skip

GRADIENTS = ("gradient", "jacobian", "batch_jacobian")  # a tape's methods
SEEDERS = models.setters(Ambient.GLOBAL_SEED)

# After these, a layer makes its constants anew. A checkpoint's `restore` only assigns to variables.
LOADS = ("load_weights", "load_own_variables", "load_assets")
LOADS_OF_KERAS_2 = ("set_weights",)
_WITH_CONSTANTS = _words("""
    Normalization Discretization IndexLookup IntegerLookup StringLookup TextVectorization FeatureSpace
    load_model model_from_json
""")  # fmt: skip


def has_constants(name: str) -> bool:
    """What this class or function makes may keep what it has learnt as plain tensors or tables."""
    return name.rpartition(".")[2] in _WITH_CONSTANTS or name.startswith("keras.applications.EfficientNet")


SYMBOLIC = "symbolic"
# By how the names start. The first that fits counts.
_FORMS = {
    **dict.fromkeys(("tensorflow.sparse.to_dense", "tensorflow.sparse.sparse_dense_matmul", ".to_tensor"), None),
    **dict.fromkeys(("tensorflow.RaggedTensor.", "tensorflow.ragged.", "tensorflow.strings.split"), "ragged"),
    **dict.fromkeys(("tensorflow.SparseTensor", "tensorflow.sparse.", ".to_sparse"), "sparse"),
    **dict.fromkeys(("keras.Input", "keras.layers.Input"), SYMBOLIC),
}  # fmt: skip


def forms_after(name: str, given: frozenset[str]) -> frozenset[str]:
    """What the result of a call may be other than a dense tensor, if its arguments may be these."""
    if name.endswith(("InputLayer", "InputSpec")):
        return frozenset()
    for start, form in _FORMS.items():
        if name.startswith(start):
            return frozenset({form} if form else ())
    return given


def effect_of(name: str) -> Effect:
    return models.of_function(name).effect


def kind_made_by(name: str) -> Kind | None:
    """What a library function returns, or what an instance of a library class is."""
    return models.of_function(name).returns


# Converts these arguments to one common dtype.
SAME_DTYPE = {
    **dict.fromkeys(_words("""
        add subtract multiply divide truediv pow maximum minimum squared_difference equal not_equal less less_equal
        greater greater_equal matmul matvec divide_no_nan multiply_no_nan floordiv floormod mod scalar_mul atan2 bias_add
    """), (0, 1, "x", "y", "a", "b")),
    "clip_by_value": (0, 1, 2, "clip_value_min", "clip_value_max"),
    "clip_by_norm": (0, 1, "clip_norm"),
    "where": (1, 2, "x", "y"),
}  # fmt: skip
# For whole numbers, these raise an error at some values of their second argument.
DIVIDING = _words("floordiv floor_divide floormod mod remainder divmod truncatediv truncatemod pow power")
CONVERSIONS = _words("constant convert_to_tensor")
# The result's shape depends on values.
DATA_SHAPED = _words("""
    boolean_mask unique unique_with_counts dynamic_partition bincount non_max_suppression segment_sum segment_mean
    segment_max segment_min segment_prod
""")  # fmt: skip
# Without this argument, the result's shape depends on values.
LENGTH_ARGUMENTS = {"sequence_mask": (1, "maxlen"), "confusion_matrix": (2, "num_classes")}
# The result's shape depends on these arguments, which may be tensors.
SHAPE_ARGUMENTS = {
    **dict.fromkeys(_words("zeros ones fill normal uniform truncated_normal"), (0, "shape", "dims")),
    **dict.fromkeys(_words("reshape tile broadcast_to pad top_k resize one_hot"), (1, "shape", "multiples", "k", "size")),
    "range": (0, 1, 2, "start", "limit"), "eye": (0, 1), "linspace": (2, "num"), "slice": (2, "size"),
    "repeat": (1, "repeats"), "split": (1,),
    **LENGTH_ARGUMENTS,
    **{f"unsorted_segment_{name}": (2, "num_segments") for name in _words("sum mean max min prod sqrt_n")},
}  # fmt: skip
# These arguments are whole numbers of either width, and a list of them is read as one tensor.
INDEX_ARGUMENTS = {
    **dict.fromkeys(_words("gather embedding_lookup"), (1, "indices", "ids")),
    **dict.fromkeys(_words("one_hot sparse_softmax_cross_entropy_with_logits"), (0, "indices", "labels")),
}
_STATELESS_LAYERS = re.compile(
    r"\w*(Pooling|Pool|Padding|Cropping|UpSampling)\dD|Flatten|Reshape|Permute|RepeatVector|Rescaling|Identity|Lambda"
    r"|Activation|ReLU|LeakyReLU|ELU|Softmax|Add|Subtract|Multiply|Average|Maximum|Minimum|Dot|Concatenate"
    r"|Resizing|CenterCrop|UnitNormalization|ThresholdedReLU"
)
_RANDOM_LAYERS = re.compile(r"\w*Dropout(\dD)?|GaussianNoise|Random(Flip|Rotation|Zoom|Crop|Translation)")
SET_BY_COMPILE = _words("optimizer loss metrics compute_loss compiled_loss compiled_metrics")
# These make their variables when they are first updated.
LAZY_METRICS = _words("AUC F1Score FBetaScore R2Score MeanTensor")
# These need an axis of at least some size, which tracing checks.
CALLBACK = "tensorflow.py_function"
# Given finite numbers, none of these raises an error.
TOTAL_ON_NUMBERS = frozenset(
    {f"builtins.{word}" for word in _words("min max abs float int bool round len")}
    | {f"{library}.{word}" for library in ("math", "numpy") for word in _words("sin cos tanh floor ceil")}
    | {f"numpy.{word}" for word in _words("exp log sqrt clip minimum maximum float32 float64")}
)
NEED_A_SIZE = _words("top_k in_top_k split unstack squeeze reshape slice broadcast_to ensure_shape")
SHAPE_OPS = _words("shape size rank")
REDUCTIONS = _words("""
    reduce_sum reduce_mean reduce_max reduce_min reduce_prod reduce_any reduce_all reduce_std reduce_variance
    reduce_logsumexp norm count_nonzero l2_loss reduce_euclidean_norm
""")  # fmt: skip
ELEMENTWISE = _words("""
    abs negative sign square sqrt rsqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh sigmoid
    log_sigmoid softplus softsign relu relu6 elu selu gelu silu swish leaky_relu erf erfc lgamma floor ceil round
    reciprocal is_nan is_inf is_finite logical_not identity stop_gradient zeros_like ones_like cast
""")  # fmt: skip
RESULT_DTYPES = {
    **dict.fromkeys(_words("argmax argmin count_nonzero categorical"), "int64"),
    **dict.fromkeys(_words("shape size rank argsort"), "int32"),
    **dict.fromkeys(_words("""
        equal not_equal less less_equal greater greater_equal is_nan is_inf is_finite reduce_any reduce_all in_top_k
    """), "bool"),
    **dict.fromkeys(_words("zeros ones eye one_hot normal uniform truncated_normal hann_window"), "float32"),
}  # fmt: skip
# Eagerly, each of these is about four ops.
SEVERAL_OPS = _words("""
    norm global_norm clip_by_norm clip_by_global_norm reduce_euclidean_norm normalize l2_normalize normalize_moments
    batch_normalization batch_norm_with_global_normalization layer_normalization rms_normalization
    local_response_normalization moments boolean_mask binary_crossentropy binary_focal_crossentropy
    categorical_crossentropy categorical_focal_crossentropy sparse_categorical_crossentropy
    sigmoid_cross_entropy_with_logits softmax_cross_entropy_with_logits sparse_softmax_cross_entropy_with_logits
    weighted_cross_entropy_with_logits
""")  # fmt: skip
MUTATING_METHODS = _words("""
    append extend insert pop remove clear sort reverse update setdefault popitem add discard fill put resize
    appendleft popleft itemset partition
""")  # fmt: skip


def is_stateless_layer(name: str) -> bool:
    """It is one of Keras's own, and has no weights and no seed, so a new one does what an old one does."""
    return name.startswith("keras.") and bool(_STATELESS_LAYERS.fullmatch(name.rpartition(".")[2]))


def is_random_layer(name: str) -> bool:
    """It is one of Keras's own, and has a seed but no weights."""
    return name.startswith("keras.") and bool(_RANDOM_LAYERS.fullmatch(name.rpartition(".")[2]))
