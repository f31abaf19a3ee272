"""What library functions do. Anything that is not listed here is unknown, and so a reason to stay eager."""

from __future__ import annotations

import re
from functools import cache

from tfmigrate.semantics.kinds import Effect, Kind


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


DTYPES = {name: name for name in _words("""
    float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool string complex64 complex128
""")} | {"half": "float16", "double": "float64", "bool_": "bool"}  # fmt: skip

# Keras decides how these methods run, often inside a graph of its own.
KERAS_HOOKS = _words("""
    call build train_step test_step predict_step update_state result reset_state update_step compute_loss
""")  # fmt: skip

SEEDERS = (
    "tensorflow.random.set_seed",
    "keras.utils.set_random_seed",
    "tensorflow.compat.v1.set_random_seed",
)

# Checked in order against a dotted name.
_EFFECTS: tuple[tuple[str, Effect], ...] = (
    (r"builtins\.print|pprint\.pp\w*|sys\.std(out|err)\.write", "print"),
    (r"builtins\.next", "next"),
    (r"builtins\.(open|input)|(logging|warnings|absl\.logging|matplotlib|tqdm|wandb|os|shutil|pickle)\..*", "io"),
    (r"sys\.std\w+\.\w+|json\.(dump|load)|numpy\.(save|load)\w*|time\.sleep", "io"),
    (r"numpy\.random\.(default_rng|RandomState|Generator)|random\.Random", "random"),
    (r"(numpy\.random|random|secrets|uuid)\..*|scipy\.stats\..*\.rvs", "random"),
    (r"time\.\w+|timeit\.default_timer|datetime\.(datetime|date)\.(now|today|utcnow)", "clock"),
    (r"numpy\.(copyto|put\w*|place|fill_diagonal|\w+\.at)|builtins\.(setattr|delattr)", "mutate"),
    (r"(numpy|math|cmath|operator|itertools|string|re|statistics)\..*|functools\.(partial|reduce)", "pure"),
    (r"collections\.(OrderedDict|defaultdict|namedtuple)|copy\.copy|contextlib\.nullcontext|typing\.cast", "pure"),
    (r"tensorflow\.(Variable|Module|function|random\.Generator.*|lookup\..*)|keras\.(Variable|backend\.variable)", "create"),
    (r"keras\.losses\.[A-Z]\w*|keras\.regularizers\.\w+", "pure"),
    (r"keras\.(Model|Sequential|Input|(layers|models|optimizers|metrics|applications)\.(\w+\.)*[A-Z]\w*)", "create"),
    (r"tensorflow\.(optimizers|metrics)\.(\w+\.)*[A-Z]\w*", "create"),
    (r"tensorflow\.losses\.[A-Z]\w*", "pure"),
    (r"tensorflow\.(executing_eagerly|inside_function|get_static_value|make_ndarray|make_tensor_proto)", "eager"),
    (r"tensorflow\.(py_function|numpy_function|init_scope|timestamp|get_logger|random\.set_\w+|gradients)", "eager"),
    (r"tensorflow\.autograph\.experimental\.set_loop_options", "pure"),
    (r"tensorflow\.(data|summary|config|train|saved_model|profiler|test|lite|autograph|io\.gfile)\..*", "eager"),
    (r"keras\.(backend\.(eval|get_value|set_\w+|clear_session|function)|utils\.set_random_seed)", "eager"),
    (r"keras\.ops\.convert_to_numpy", "leave"),
    (r"tensorflow\.(random\.|image\.|nn\.experimental\.)stateless_\w+", "op"),
    (r"tensorflow\.(random\.\w+|image\.(random_\w+|sample_distorted_bounding_box)|nn\.dropout)", "draw"),
    (r"tensorflow\.nn\.(nce_loss|sampled_softmax_loss)|keras\.backend\.(random_\w+|dropout)", "draw"),
    (r"keras\.random\.[a-z]\w*|tensorflow\.python\.ops\.(gen_)?(array|math|nn|linalg|sparse|clip)[\w.]*", "op"),
    (r"tensorflow\.(TensorShape|TensorSpec|as_dtype|is_tensor|name_scope|device|control_dependencies)", "pure"),
    (r"tensorflow\.(nest\.\w+|compat\.(dimension_value|dimension_at_index|as_\w+|v1\.name_scope))", "pure"),
    (r"six\.iter\w+|dataclasses\.(replace|asdict|astuple)", "pure"),
    (r"keras\.(backend|config)\.(epsilon|floatx|image_data_format|backend|int_shape|ndim|is_sparse|dtype)", "pure"),
    (r"tensorflow\.(GradientTape|TensorArray|SparseTensor|IndexedSlices|Assert|RaggedTensor\.from_\w+)", "op"),
    (r"tensorflow\.distribute\.(get_replica_context|get_strategy)", "pure"),
    (r"tensorflow\.([a-z]\w*|(math|nn|linalg|image|signal|strings|sparse|bitwise|dtypes|ragged|sets)\.[\w.]+)", "op"),
    (r"tensorflow\.((losses|metrics|debugging|experimental\.numpy)\.[a-z]\w*|io\.(decode|parse)_\w+)", "op"),
    (r"keras\.(ops\.[\w.]+|(backend|activations|losses|metrics)\.[a-z]\w*|(losses|metrics)\.(MSE|MAE|KLD))", "op"),
)  # fmt: skip
_COMPILED = [(re.compile(pattern), effect) for pattern, effect in _EFFECTS]
_LOSS_FUNCTIONS = re.compile(r"(keras|tensorflow)\.(losses|metrics)\.(MSE|MAE|MAPE|MSLE|KLD)")

PURE_BUILTINS = _words("""
    abs all any bool callable dict divmod enumerate filter float format frozenset getattr hasattr int isinstance
    issubclass iter len list map max min pow range repr reversed round set slice sorted str sum super tuple type zip
""")  # fmt: skip


@cache
def effect_of(name: str) -> Effect:
    if _LOSS_FUNCTIONS.fullmatch(name):
        return "op"
    builtin = name.removeprefix("builtins.")
    if builtin != name and (builtin in PURE_BUILTINS or builtin.endswith(("Error", "Exception"))):
        return "pure"
    return next((effect for pattern, effect in _COMPILED if pattern.fullmatch(name)), "unknown")


_MAKES: tuple[tuple[str, Kind], ...] = (
    (r"tensorflow\.Variable", Kind.VARIABLE),
    (r"keras\.Variable", Kind.KERAS_VARIABLE),
    (r"tensorflow\.GradientTape", Kind.TAPE),
    (r"tensorflow\.TensorArray", Kind.TENSOR_ARRAY),
    (r"tensorflow\.TensorShape|keras\.backend\.int_shape", Kind.SHAPE),
    (r"tensorflow\.random\.Generator.*|keras\.random\.SeedGenerator", Kind.GENERATOR),
    (r"tensorflow\.data\..*", Kind.DATASET),
    (r"tensorflow\.distribute\.(\w+Strategy|get_strategy|get_replica_context)", Kind.STRATEGY),
    (r"numpy\.random\.(default_rng|RandomState|Generator)|random\.Random", Kind.RNG),
    (
        r"(keras|tensorflow)\.(losses\.[A-Z]\w*|optimizers\.schedules\.\w+)|keras\.regularizers\.\w+",
        Kind.LOSS,
    ),
    (r"(keras|tensorflow)\.optimizers\..*", Kind.OPTIMIZER),
    (r"(keras|tensorflow)\.metrics\.[A-Z]\w*", Kind.METRIC),
    (r"keras\.(Model|Layer|Sequential|(layers|applications)\.(\w+\.)*[A-Z]\w*|models\.\w+)", Kind.LAYER),
    (r"(math|time)\..*|random\.(random|uniform|gauss|\w+variate)|keras\.\w+\.epsilon", Kind.FLOAT),
    (r"random\.(randint|randrange)|keras\.backend\.ndim|tensorflow\.compat\.dimension_value", Kind.INT),
    (r"numpy\..*", Kind.ARRAY),
    (r"tensorflow\.is_tensor|keras\.backend\.is_sparse", Kind.BOOL),
    (r"keras\.(backend|config)\.(floatx|image_data_format|backend|dtype)", Kind.STR),
    (r"collections\.(OrderedDict|defaultdict)", Kind.DICT),
)
_COMPILED_MAKES = [(re.compile(pattern), kind) for pattern, kind in _MAKES]


@cache
def kind_made_by(name: str) -> Kind | None:
    """What a library function returns, or what an instance of a library class is."""
    if name in ("math.floor", "math.ceil", "math.prod", "math.factorial"):
        return Kind.INT
    return next((kind for pattern, kind in _COMPILED_MAKES if pattern.fullmatch(name)), None)


# The remaining tables name TensorFlow ops by their last word.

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
CONVERSIONS = _words("constant convert_to_tensor")
# The result's shape depends on values.
DATA_SHAPED = _words("""
    boolean_mask unique unique_with_counts dynamic_partition bincount non_max_suppression segment_sum segment_mean
    segment_max segment_min segment_prod
""")  # fmt: skip
# The result's shape depends on these arguments, which may be tensors.
SHAPE_ARGUMENTS = {
    **dict.fromkeys(_words("zeros ones fill normal uniform truncated_normal"), (0, "shape", "dims")),
    **dict.fromkeys(_words("reshape tile broadcast_to pad top_k resize one_hot"), (1, "shape", "multiples", "k", "size")),
    "range": (0, 1, 2, "start", "limit"), "eye": (0, 1), "linspace": (2, "num"), "slice": (2, "size"),
    "repeat": (1, "repeats"), "sequence_mask": (0,), "unsorted_segment_sum": (2,), "split": (1,),
}  # fmt: skip
# These arguments are whole numbers of either width, and a list of them is read as one tensor.
INDEX_ARGUMENTS = {
    **dict.fromkeys(_words("gather embedding_lookup"), (1, "indices", "ids")),
    **dict.fromkeys(_words("one_hot sparse_softmax_cross_entropy_with_logits"), (0, "indices", "labels")),
}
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
SEVERAL_RESULTS = _words("""
    moments weighted_moments top_k unique unique_with_counts split unstack meshgrid svd qr eigh eig lu slogdet
    clip_by_global_norm dynamic_partition while_loop normalize
""")  # fmt: skip
RESULT_DTYPES = {
    **dict.fromkeys(_words("argmax argmin count_nonzero categorical"), "int64"),
    **dict.fromkeys(_words("shape size rank argsort"), "int32"),
    **dict.fromkeys(_words("""
        equal not_equal less less_equal greater greater_equal is_nan is_inf is_finite reduce_any reduce_all in_top_k
    """), "bool"),
    **dict.fromkeys(_words("zeros ones eye one_hot normal uniform truncated_normal hann_window"), "float32"),
}  # fmt: skip
# The result need not have the dtype of the first tensor argument.
OTHER_DTYPE = re.compile(
    r".*(crossentropy|cross_entropy|fft|accuracy|stft|string|resize|complex|real$|imag$|angle).*"
)
# Eagerly, each of these is about four ops.
SEVERAL_OPS = re.compile(r".*(norm(?!al$)|entropy).*|moments|boolean_mask")
# XLA has no kernel for these, or one that gives other results.
NOT_FOR_XLA = re.compile(
    r"tensorflow\.(print|Assert|ensure_shape|(strings|debugging|io|sparse|ragged|RaggedTensor)\..*|assert_\w+)"
)

MUTATING_METHODS = _words("""
    append extend insert pop remove clear sort reverse update setdefault popitem add discard fill put resize
    appendleft popleft itemset partition
""")  # fmt: skip

# Methods that trace as they run, with roughly how many eager ops each costs.
OP_METHODS: dict[Kind, dict[str, int]] = {
    Kind.VARIABLE: dict.fromkeys(_words("""
        assign assign_add assign_sub read_value value scatter_add scatter_sub scatter_update scatter_nd_add
        scatter_nd_sub scatter_nd_update sparse_read gather_nd
    """), 1),
    Kind.KERAS_VARIABLE: dict.fromkeys(_words("assign assign_add assign_sub"), 1),
    Kind.TAPE: {"gradient": 10, "jacobian": 10, "batch_jacobian": 10, "watch": 0, "stop_recording": 0, "watched_variables": 0},
    Kind.OPTIMIZER: dict.fromkeys(_words("apply_gradients apply minimize"), 20)
    | dict.fromkeys(_words("scale_loss get_scaled_loss get_unscaled_gradients"), 1),
    Kind.METRIC: {"update_state": 8, "result": 2, "reset_state": 1, "reset_states": 1},
    Kind.LAYER: {"call": 10, "compute_loss": 10, "compiled_loss": 10, "get_layer": 0, "compute_mask": 1},
    Kind.LOSS: {"call": 5},
    Kind.GENERATOR: dict.fromkeys(_words("normal uniform truncated_normal binomial uniform_full_int make_seeds"), 3),
    Kind.TENSOR: dict.fromkeys(_words("""
        to_tensor to_sparse to_sparse_tensor with_values with_flat_values row_lengths row_starts row_limits
        value_rowids nrows bounding_shape merge_dims
    """), 1),
    Kind.TENSOR_ARRAY: dict.fromkeys(_words("write read stack concat gather scatter unstack size"), 1),
    Kind.STRATEGY: {"run": 0, "reduce": 2, "gather": 2, "experimental_local_results": 0, "all_reduce": 2},
}  # fmt: skip
