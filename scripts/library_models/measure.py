"""Run an example eagerly, in a graph and under XLA, and see what it does."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfmigrate.semantics.model import Xla

from . import opdefs, samples

# XLA takes minutes over some graphs beyond this size.
_TOO_LARGE = 100_000


@dataclass(frozen=True)
class Traced:
    result: Any  # the eager one
    ops: frozenset[str]
    agrees: bool  # the graph gave the same
    has_open_shape: bool
    size: int  # of the graph's definition, in bytes


def tensors_in(result):
    leaves = tf.nest.flatten(result, expand_composites=True)
    return [
        leaf for leaf in leaves if isinstance(leaf, tf.Tensor) and leaf.dtype not in (tf.resource, tf.variant)
    ]


def are_close(first, second):
    if len(first) != len(second):
        return False
    for a, b in zip(map(np.asarray, first), map(np.asarray, second), strict=True):
        if a.shape != b.shape or a.dtype != b.dtype:
            return False
        is_inexact = a.dtype.kind in "fc"
        if not (np.allclose(a, b, 1e-3, 1e-4, equal_nan=True) if is_inexact else np.array_equal(a, b)):
            return False
    return True


def as_graph(run, **options):
    return tf.function(lambda values: tensors_in(run(values)), autograph=False, **options)


def trace(run, names, in_graph=None):
    """`run` takes the samples by name. In the graph they are placeholders, so it cannot read their values.

    Where `run` changes some state, `in_graph` is a twin with its own.
    """
    values = samples.tensors(names)
    result = run(values)
    graph = as_graph(in_graph or run).get_concrete_function(values)
    agrees = are_close(tensors_in(result), graph(values))
    is_open = not all(output.shape.is_fully_defined() for output in graph.outputs)
    size = graph.graph.as_graph_def().ByteSize()
    return Traced(result, opdefs.in_graph(graph.graph), agrees, is_open, size)


def xla_differences(run, names, traced):
    """What the ops' definitions say, and whatever more compiling shows."""
    found = opdefs.xla_differences(traced.ops)
    if Xla.UNSUPPORTED in found or Xla.DRAWS_DIFFER in found:
        return found
    if traced.size > _TOO_LARGE:
        return found | {Xla.UNSUPPORTED}
    compiled = as_graph(run, jit_compile=True)
    try:
        result = compiled(samples.tensors(names))
    except Exception:
        return found | {Xla.UNSUPPORTED}
    if not are_close(tensors_in(traced.result), result):
        return found | {Xla.UNSUPPORTED}
    for place in (0, 2):
        values = samples.tensors(names, nan_at=place)
        if not _agrees(run, compiled, values):
            return found | {Xla.DIFFERS_ON_NAN}
    return found


def _agrees(run, compiled, values):
    try:
        return are_close(tensors_in(run(values)), compiled(values))
    except (tf.errors.OpError, ValueError):
        return False


def is_same(a, b):
    """Equality that looks into arrays and containers."""
    if isinstance(a, np.ndarray | np.generic):
        is_float = a.dtype.kind in "fc"
        return np.array_equal(a, b, equal_nan=is_float) and a.dtype == b.dtype
    if isinstance(a, dict):
        return is_same(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    if hasattr(a, "__dict__") and type(a).__eq__ is object.__eq__ and not callable(a):
        return is_same(vars(a), vars(b))
    return a is b or bool(a == b) or a != a


def changed_arguments(function, arguments):
    """Call a function of NumPy or Python. Gives its result and the keys of the arguments that it changed."""
    positional, keywords = arguments
    given = {**dict(enumerate(positional)), **keywords}
    before = {key: copy.deepcopy(value) for key, value in given.items() if not hasattr(value, "__next__")}
    result = function(*positional, **keywords)
    return result, {key for key in before if not is_same(before[key], given[key])}


def runner(example):
    """What to trace. A Keras object is made once, and any other inside the graph."""
    if not example.has_use:
        return example.call
    if not example.name.startswith(("keras.", "tf_keras.")):
        return lambda values: example.use(example.call(values), values)
    instance = example.call(samples.tensors(example.sample_names))
    return lambda values: example.use(instance, values)
