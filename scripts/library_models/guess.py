"""Find an example for a function that has none, from the names of its parameters."""

import inspect
import itertools

from . import measure, public, samples
from .examples import Example

_TRIES = 150
_ANYTHING = ("x", "v", "x4", "image", "i", "b", "c", "t", "x3", "x5", "sparse", "ragged", "[x, y]", "picture")
_SUGGESTED = {
    "axis dim axis1 source k_diag seq_axis": ("0", "[0]"),
    "axis2 destination axes batch_axis": ("1", "[0]", "(1, 0)"),
    "shape newshape dims size target_shape output_shape target_size": ("(4, 4)", "4", "(16,)"),
    "dtype type out_type": ("'float32'", "tf.float32"),
    "seed": ("seed",),
    "padding": ("'SAME'", "'same'"),
    "strides stride dilations dilation_rate shift rate_": ("1", "[1, 1, 1, 1]", "(1, 1)"),
    "n N k num num_rows num_samples depth num_classes num_segments units output_dim input_dim num_heads key_dim "
    "filters_ num_tokens M decay_steps first_decay_steps total_count df dimension n_fft length": ("4", "4.0"),
    "ksize pool_size kernel_size block_size repeats reps height width target_height target_width frame_length "
    "frame_step window_length sequence_length sequence_stride fft_length stop groups": ("2", "(2, 2)", "4"),
    "offset_height offset_width start minval low": ("0", "0.0"),
    "rate factor delta max_delta stddev lower alpha q initial_learning_rate decay_rate epsilon threshold "
    "clip_value_min x_min a_min min_value height_factor width_factor": ("0.25", "x"),
    "upper high maxval clip_value_max x_max a_max max_value clip_norm scale_": ("1.0", "2"),
    "indices segment_ids ids labels_ targets lengths": ("i", "i2"),
    "condition mask": ("b",),
    "filters kernel filter": ("x4", "x3", "x5", "4"),
    "y_pred output predictions logits x2 y b": ("y", *_ANYTHING),
    "activation": ("'relu'",),
    "data_format": ("None", "'NHWC'"),
    "sp_input sp_a": ("sparse",),
    "images image img": ("image", "picture"),
    "bijector": ("tfb.Exp()",),
    "distribution": ("tfd.Normal(v, w)",),
}
_BY_NAME = {name: choices for names, choices in _SUGGESTED.items() for name in names.split()}
_INPUTS = ("x", "x3", "image", "x5", "[x, y]", "[x3, x3]", "x3, x3", "i", "t")


def _argument_lists(function):
    """Likely ones first: those that give every parameter of unknown meaning the same sample."""
    required = [
        p for p in public.parameters(function) if p.default is p.empty and p.kind is not p.VAR_KEYWORD
    ]
    required = [p for p in required if p.name not in ("self", "args")]
    options = [_BY_NAME.get(parameter.name) for parameter in required]
    alike = (itertools.product(*(found or [sample] for found in options)) for sample in _ANYTHING)
    mixed = itertools.product(*(found or _ANYTHING for found in options))
    for chosen in itertools.chain(*(itertools.islice(some, 8) for some in alike), mixed):
        pairs = zip(required, chosen, strict=True)
        yield ", ".join(f"{p.name}={text}" if p.kind is p.KEYWORD_ONLY else text for p, text in pairs)
    yield from ("x", "x, y", "i", "i, j")


def _uses(cls):
    bases = {base.__name__ for base in cls.__mro__}
    if "Distribution" in bases:
        return [f".log_prob({sample})" for sample in ("v", "x", "i", "s")]
    if "Bijector" in bases:
        return [".forward(x)", ".forward(x4)"]
    if "LinearOperator" in bases:
        return [".matmul(x)"]
    if "Layer" in bases and "Metric" not in bases:
        training = ", training=True"
        return [f"({sample}{mode})" for mode in (training, "") for sample in _INPUTS]
    if bases & {"Loss", "Metric", "Regularizer", "LearningRateSchedule"}:
        return ["(x, y)", "(i, y)", "(x)", "(s)"]
    return []


def _candidates(name):
    function = public.find(name)
    uses = _uses(function) if inspect.isclass(function) else [""]
    lists = dict.fromkeys(itertools.islice(_argument_lists(function), 4 * _TRIES))
    texts = (f"{name}({arguments}){use}" for arguments in lists for use in uses)
    return itertools.islice(map(Example, texts), _TRIES)


def _works(example):
    if example.name.startswith("numpy."):
        return example.call(samples.arrays(example.sample_names)) is not None
    return measure.trace(measure.runner(example), example.sample_names) is not None


def example_of(name):
    for example in _candidates(name):
        try:
            if _works(example):
                return example
        except Exception:
            continue
    return None
