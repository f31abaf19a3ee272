"""Work out the model of a function or a class from its signature and from running its example."""

import inspect
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfmigrate.semantics.kinds import Kind
from tfmigrate.semantics.model import ARGUMENTS, Ambient, Model, Xla

from . import measure, opdefs, public, samples

# Keras's functions consult these on one path or another, which a single example would not show.
_KERAS_SETTINGS = frozenset({Ambient.EPSILON, Ambient.FLOAT_TYPE, Ambient.DATA_FORMAT})
_KERAS_KINDS = {
    "Metric": Kind.METRIC,
    "BaseOptimizer": Kind.OPTIMIZER,
    "_BaseOptimizer": Kind.OPTIMIZER,
    "OptimizerV2": Kind.OPTIMIZER,
    "Layer": Kind.LAYER,
    "Loss": Kind.LOSS,
    "Regularizer": Kind.LOSS,
    "LearningRateSchedule": Kind.LOSS,
}
_FAMILIES = {"Distribution": "distribution", "Bijector": "bijector", "LinearOperator": "linear operator"}
# The result has the dtype of a later argument.
_LABELS = (
    "labels",
    "y_true",
    "target",
    "targets",
    "condition",
    "indices",
    "images",
    "image",
    "shape",
    "dims",
)
_PYTHON_KINDS = {bool: Kind.BOOL, int: Kind.INT, float: Kind.FLOAT, str: Kind.STR}
# These NumPy functions copy, whatever they are given. Any other may give back a view on some input.
_COPYING = frozenset(
    """
    all allclose amax amin any append arange argmax argmin argpartition argsort argwhere array_equal average bincount
    choose clip column_stack concat concatenate convolve copy corrcoef count_nonzero cov cross cumprod cumsum delete
    digitize dot dstack eye flatnonzero full full_like hstack identity inner insert interp isclose isin
    isscalar kron linspace logspace max mean median min nanmax nanmean nanmedian nanmin nanstd nansum ndim nonzero
    norm ones ones_like outer pad percentile prod ptp quantile repeat roll searchsorted shape size sort stack std sum
    take take_along_axis tensordot tile trace tril triu unique var vstack where zeros zeros_like det inv solve
    """.split()  # noqa: SIM905
)


def keras_kind(cls):
    bases = cls.__mro__ if inspect.isclass(cls) else ()
    names = [base.__name__ for base in bases if base.__module__.startswith(("keras", "tf_keras"))]
    return next((_KERAS_KINDS[name] for name in names if name in _KERAS_KINDS), None)


def of_example(example, compiles=True):
    """None for a call that does not do in a graph what it does eagerly. Without `compiles`, only op definitions speak of XLA."""
    if example.name.startswith("numpy."):
        return _of_numpy(example)
    run, names = measure.runner(example), example.sample_names
    # A metric's result depends on its earlier calls.
    is_metric = keras_kind(example.function) is Kind.METRIC
    traced = measure.trace(run, names, in_graph=measure.runner(example) if is_metric else None)
    effect = opdefs.effect(traced.ops)
    differences = opdefs.xla_differences(traced.ops)
    if effect is None or not (traced.agrees or Xla.DRAWS_DIFFER in differences):
        return None
    if compiles and not is_metric:
        differences = measure.xla_differences(run, names, traced)
    # Many functions slice a shape on the way. Only these are told where by their caller.
    if example.name.endswith(".slice"):
        differences |= {Xla.DIFFERS_ON_BAD_INDEX}
    if example.has_use:
        return _of_class(example.function, effect, differences)
    return _of_op(example, Model(effect, xla_differences=differences), traced)


def _of_op(example, model, traced):
    function, result = example.function, traced.result
    is_keras = example.name.startswith(("keras.", "tf_keras."))
    reads = set(_KERAS_SETTINGS) if is_keras else set()
    if is_keras and ".layers." in example.name:
        reads.add(Ambient.DTYPE_POLICY)
    if model.effect == "draw":
        reads.add(Ambient.GLOBAL_SEED)
    if example.name.startswith("keras.random."):
        reads.add(Ambient.KERAS_SEED)
    if not measure.tensors_in(result) and result is not None:
        is_inert = traced.ops <= {"Placeholder", "Const", "NoOp"} and type(result) in _PYTHON_KINDS
        return (
            Model("pure", returns=_PYTHON_KINDS[type(result)], reads=frozenset(reads)) if is_inert else None
        )
    if result is None:
        # Eagerly, a check that passes gives nothing, and one that is known to pass leaves no op.
        if not example.name.rpartition(".")[2].lower().startswith("assert"):
            return None
        return replace(
            model, returns=Kind.NONE, xla_differences=model.xla_differences | {Xla.DROPS_ASSERTION}
        )
    return replace(
        model,
        returns=Kind.LIST if isinstance(result, list | tuple) else None,
        reads=frozenset(reads),
        seed=public.keys_of(function, "seed") if model.draws else frozenset(),
        never_fails=opdefs.never_fails(traced.ops),
        changes_dtype=_changes_dtype(example, result),
        has_open_shape=traced.has_open_shape,
    )


def _changes_dtype(example, result):
    parameters = public.parameters(example.function)
    if parameters and parameters[0].name in _LABELS:
        return True
    positional, _ = example.arguments(samples.tensors(example.sample_names))
    given = [leaf for leaf in tf.nest.flatten(positional[:1]) if hasattr(leaf, "dtype")]
    results = [leaf for leaf in tf.nest.flatten(result) if hasattr(leaf, "dtype")]
    return bool(given) and any(leaf.dtype != given[0].dtype for leaf in results)


def _of_class(cls, effect, differences):
    if keras_kind(cls):
        rates = [p.name for p in public.parameters(cls) if p.name.endswith("dropout")]
        draws_with = public.keys_of(cls, *rates)
        differences = differences | {Xla.DRAWS_DIFFER} if draws_with else differences
        return replace(of_keras_class(cls), xla_differences=differences, draws_with=draws_with)
    family = next((_FAMILIES[base.__name__] for base in cls.__mro__ if base.__name__ in _FAMILIES), None)
    if family is None or effect != "op":
        return None
    return Model("op", aliases=ARGUMENTS, returns=Kind.OBJECT, family=family, xla_differences=differences)


def of_keras_class(cls):
    """With no example, nothing is known of what XLA makes of an instance."""
    kind = keras_kind(cls)
    differences = frozenset() if kind is Kind.OPTIMIZER else frozenset({Xla.UNSUPPORTED})
    effect = "pure" if kind is Kind.LOSS else "create"
    return Model(effect, aliases=ARGUMENTS, returns=kind, xla_differences=differences)


def of_raw_op(op):
    effect = opdefs.of_raw_op(op)
    if effect is None:
        return None
    draws = effect == "draw"
    differences = opdefs.xla_differences(frozenset({"CastToInt" if op == "Cast" else op}))
    differences |= opdefs.of_raw_op_alone(op)
    if op == "Slice":
        differences |= {Xla.DIFFERS_ON_BAD_INDEX}
    return Model(
        effect,
        reads=frozenset({Ambient.GLOBAL_SEED} if draws else ()),
        seed=frozenset({"seed", "seed2"} if draws else ()),
        xla_differences=differences,
        has_open_shape=not differences.isdisjoint({Xla.SHAPE_FROM_DATA, Xla.UNSUPPORTED}),
        never_fails=opdefs.never_fails({op}),
        changes_dtype=True,
    )


def _of_numpy(example):
    function, names = example.function, example.sample_names
    arguments = example.arguments(samples.arrays(names))
    result, changed = measure.changed_arguments(function, arguments)
    if changed or not measure.is_same(result, example.call(samples.arrays(names))):
        return None
    if isinstance(function, np.ufunc):
        return _writing({"out", *range(function.nin, function.nin + function.nout)})
    model = _writing(public.keys_of(function, "out"))
    if example.name.rpartition(".")[2] not in _COPYING:
        model = replace(model, aliases=ARGUMENTS)
    switches = ["overwrite_input", "copy"] if example.name == "numpy.nan_to_num" else ["overwrite_input"]
    if in_place_with := public.keys_of(function, *switches):
        model = replace(model, writes=model.writes | {0}, in_place_with=in_place_with)
    return replace(model, returns=_PYTHON_KINDS.get(type(result), Kind.ARRAY))


def _writing(outputs):
    return Model("pure", writes=frozenset(outputs), aliases=frozenset(outputs), returns=Kind.ARRAY)


def of_ufunc_methods(ufunc):
    if ufunc.nin != 2 or ufunc.nout != 1 or ufunc.signature:
        return {}
    return {
        "at": Model("mutate", writes=frozenset({0})),
        "reduce": _writing({3, "out"}),
        "accumulate": _writing({3, "out"}),
        "reduceat": _writing({4, "out"}),
        "outer": _writing({"out"}),
    }


def join(a, b):
    """One model for a name that Keras 3 and Keras 2 both have."""
    sets = ("writes", "stores", "aliases", "reads", "seed", "xla_differences", "draws_with")
    return replace(
        a,
        effect="draw" if "draw" in (a.effect, b.effect) else a.effect,
        never_fails=a.never_fails and b.never_fails,
        has_open_shape=a.has_open_shape or b.has_open_shape,
        changes_dtype=a.changes_dtype or b.changes_dtype,
        **{field: getattr(a, field) | getattr(b, field) for field in sets},
    )
