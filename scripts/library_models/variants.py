"""Other calls than an example's own: with each option, and with the values at which kernels part ways."""

import ast

import numpy as np
import tensorflow as tf

from . import public, samples
from .examples import Example

_ACTIVATIONS = """
    celu elu exponential gelu hard_shrink hard_sigmoid hard_silu hard_swish hard_tanh leaky_relu linear log_sigmoid
    log_softmax mish relu relu6 selu sigmoid silu soft_shrink softmax softplus softsign sparse_plus sparsemax
    squareplus swish tanh tanh_shrink
"""
_RESIZES = "bilinear nearest bicubic area lanczos3 lanczos5 gaussian mitchellcubic"
# What a parameter of this name may be set to. A function is tried with those that it accepts eagerly.
_CHOICES = {
    name: [*words.split(), *others]
    for name, (words, *others) in {
        "activation": (_ACTIVATIONS, None),
        "padding": ("SAME VALID same valid causal",),
        "data_format": ("channels_last channels_first NWC NCW NHWC NCHW NDHWC NCDHW",),
        "interpolation": (_RESIZES,),
        "method": (f"{_RESIZES} linear lower higher midpoint",),
        "mode": ("CONSTANT REFLECT SYMMETRIC constant reflect symmetric full same valid complete horizontal vertical",),
        "fill_mode": ("constant reflect wrap nearest",),
        "reduction": ("sum_over_batch_size sum mean none mean_with_sample_weight", None),
        "pooling_type": ("AVG MAX",),
        "pool_mode": ("avg max",),
        "score_mode": ("dot concat",),
        "output_mode": ("int one_hot multi_hot count",),
        "curve": ("ROC PR",),
        "summation_method": ("interpolation minoring majoring",),
        "average": ("micro macro weighted", None),
        "indexing": ("xy ij",),
        "side": ("left right",),
        "direction": ("ASCENDING DESCENDING",),
        "norm": ("ortho", None),
        "ord": ("euclidean fro nuc", 1, 2, np.inf, None),
    }.items()
}  # fmt: skip
# These name a thing, or act only when a layer is built.
_NO_OPTIONS = ("name", "dtype", "initializer", "equation")


def options(example):
    """The parameters that choose between kinds of work, each with the values to try."""
    found = {}
    for parameter in public.parameters(example.function):
        name, default = parameter.name, parameter.default
        own = [default] if default is None or isinstance(default, str) else []
        if isinstance(default, bool) or (name == "keepdims" and default is None):
            found[name] = [False, True]
        elif name in _CHOICES or (isinstance(default, str) and not name.endswith(_NO_OPTIONS)):
            found[name] = list(dict.fromkeys([*own, *_CHOICES.get(name, ())]))
    return found


def with_option(example, name, value):
    tree = ast.parse(example.text, mode="eval")
    call = next(
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == example.name
    )
    keys, given = public.keys_of(example.function, name), ast.Constant(value)
    call.keywords = [keyword for keyword in call.keywords if keyword.arg != name]
    if position := next((key for key in keys if isinstance(key, int) and key < len(call.args)), None):
        call.args[position] = given
    else:
        call.keywords.append(ast.keyword(name, given))
    return Example(ast.unparse(tree))


def _with(*values):
    """The values in every few places, which are not the same places in two samples."""

    def change(array, turn):
        for offset, value in enumerate(values):
            array.flat[(turn + 2 * offset) % array.size :: 7] = value
        return array

    return change


# These keep shapes and dtypes, so one compiled graph serves them all.
EDGES = {
    "nan": _with(np.nan),
    "inf": _with(np.inf, -np.inf),
    "zero": _with(0),
    "zeros": lambda array, turn: np.zeros_like(array),
    "negative": lambda array, turn: (
        array * np.resize(np.roll([-3, 3, 3], turn), array.shape).astype(array.dtype)
    ),
    "ties": lambda array, turn: np.round(array * 2) / 2 if array.dtype.kind == "f" else np.ones_like(array),
    "large": lambda array, turn: array * 200,
}
WHOLE_EDGES = ("zero", "negative", "ties")
# Each of these needs a graph of its own.
FORMS = {
    "empty": lambda array: array[:0] if array.ndim else array,
    "integers": lambda array: np.array(array * 8 + 1, "int32") if array.dtype.kind == "f" else array,
    "float64": lambda array: array.astype("float64") if array.dtype.kind == "f" else array,
}


def tensors(names, form=None, edge=None):
    """Indices and seeds keep their values: a bad index is a difference that an op's definition already tells of."""
    found = samples.tensors(names)
    for turn, (name, array) in enumerate(sorted(samples.arrays(names).items())):
        is_data = array.dtype.kind == "f"
        array = FORMS[form](array) if form and name != "seed" else array
        found[name] = tf.constant(EDGES[edge](array, turn) if edge and is_data else array)
    return found
