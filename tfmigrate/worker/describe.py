"""Say what kind of thing a live value is, without running any of the user's code or any op."""

from __future__ import annotations

import collections.abc
import functools
import itertools
import random
import sys
import types
import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from . import internals

_SAMPLED_ITEMS = 12
_PLAIN = {bool: "bool", int: "int", float: "float", str: "str", bytes: "str", type(None): "none"}
_PLAIN.update({range: "range", complex: "float"})
_KERAS_PACKAGES = ("keras.", "tf_keras.", "tensorflow.python.keras.")
_KERAS_KINDS = {
    "Metric": "metric",
    "BaseOptimizer": "optimizer",
    "_BaseOptimizer": "optimizer",
    "OptimizerV2": "optimizer",
    "Layer": "layer",
    "Loss": "loss",
    "Regularizer": "loss",
    "LearningRateSchedule": "loss",
    "Variable": "keras variable",
    "KerasVariable": "keras variable",
    "SeedGenerator": "generator",
}
_KINDS: tuple[tuple[Any, str], ...] = (
    (tf.Variable, "variable"),
    ((tf.Tensor, tf.SparseTensor, tf.RaggedTensor, tf.IndexedSlices), "tensor"),
    (tf.distribute.DistributedValues, "tensor"),
    ((np.ndarray, np.generic), "array"),
    (tf.TensorShape, "shape"),
    ((tf.DType, np.dtype), "dtype"),
    (tf.GradientTape, "tape"),
    (tf.TensorArray, "tensor array"),
    (tf.data.Dataset, "dataset"),
    (tf.random.Generator, "generator"),
    (tf.distribute.Strategy, "strategy"),
    ((np.random.Generator, np.random.RandomState, random.Random), "rng"),
    (type, "class"),
    (types.ModuleType, "library"),
    (
        (types.FunctionType, types.BuiltinFunctionType, types.MethodType, functools.partial, np.ufunc),
        "function",
    ),
    (internals.GraphFunction, "function"),
    (tuple, "tuple"),
    ((list, collections.deque), "list"),
    (dict, "dict"),
    ((set, frozenset), "set"),
    (collections.abc.MappingView, "view"),
    (collections.abc.Iterator, "iterator"),
)


def kind_of(value: Any) -> str:
    cls: Any = type(value)
    return _kind_of_class(cls)


@functools.cache
def _kind_of_class(cls: type) -> str:
    if cls in _PLAIN:
        return _PLAIN[cls]
    for base in cls.__mro__:
        if f"{base.__module__}.".startswith(_KERAS_PACKAGES) and base.__name__ in _KERAS_KINDS:
            return _KERAS_KINDS[base.__name__]
    return next((kind for bases, kind in _KINDS if issubclass(cls, bases)), "object")


class Describer:
    def __init__(self, files: dict[str, str]) -> None:
        self._files = files
        self.met_keras_2_optimizer = self.met_keras_2_layer = False

    def describe(self, value: Any, depth: int = 0) -> tuple[Any, ...]:
        """A hashable `(kind, detail)`. Project code is named by file and line, libraries by dotted name."""
        value = internals.unwrapped(value)
        kind = kind_of(value)
        detail: Any = None
        if kind in ("tensor", "variable", "keras variable", "array"):
            dtype, shape = getattr(value, "dtype", None), _shape(value)
            detail = (getattr(dtype, "name", dtype), None if shape is None else len(shape))
        elif kind in ("list", "tuple", "dict", "set", "view") and depth < 3:
            items = dict.values(value) if kind == "dict" else value
            described = [self.describe(item, depth + 1) for item in itertools.islice(items, _SAMPLED_ITEMS)]
            exact = kind == "tuple" and len(value) <= _SAMPLED_ITEMS
            detail = (exact, tuple(described if exact else dict.fromkeys(described)))
            if kind in ("list", "dict") and not _is_rebuilt_as_it_was(type(value)):
                detail = (*detail, self._class(type(value)))
        elif kind == "function":
            detail = self._function(value)
        elif kind == "library":
            path = self._files.get(vars(value).get("__file__", ""))
            detail = f"{path}::" if path else value.__name__
        elif kind == "class":
            detail = self._class(value)
        elif kind in ("object", "layer", "loss", "metric", "optimizer"):
            detail = self._class(type(value))
            self.met_keras_2_optimizer |= kind == "optimizer" and not hasattr(value, "built")
            self.met_keras_2_layer |= kind == "layer" and not hasattr(type(value), "stateless_call")
        return kind, detail

    def _class(self, cls: type) -> str:
        path = getattr(sys.modules.get(cls.__module__), "__file__", None)
        if path in self._files:
            return f"{self._files[path]}::{cls.__qualname__}"
        return f"{cls.__module__}.{cls.__qualname__}"

    def _function(self, function: Any) -> str:
        if isinstance(function, functools.partial):
            return self._function(function.func)
        if isinstance(function, internals.GraphFunction):
            return self._function(function.python_function)
        owner = getattr(function, "__self__", None)
        if kind_of(owner) == "rng":
            return f"numpy.random.{function.__name__}"
        if hasattr(function, "__wrapped__") and not self._is_ours(function):
            inner = self._function(function.__wrapped__)
            if "::" in inner:
                return inner
        if self._is_ours(function):
            return f"{self._files[function.__code__.co_filename]}::{function.__code__.co_firstlineno}"
        module = "numpy" if isinstance(function, np.ufunc) else getattr(function, "__module__", None)
        return internals.public_name(function) or f"{module}.{getattr(function, '__name__', '?')}"

    def _is_ours(self, function: Any) -> bool:
        return getattr(getattr(function, "__code__", None), "co_filename", None) in self._files


def _is_rebuilt_as_it_was(cls: type) -> bool:
    """By a `tf.function` that is given one. `tf.Module` puts wrappers of its own around lists and dicts."""
    return cls in (list, dict, collections.OrderedDict) or cls.__module__.startswith(
        ("tensorflow.", *_KERAS_PACKAGES)
    )


def trace_key(value: Any, depth: int = 0) -> Any:
    """Equal for two values that `tf.function` would give one trace."""
    value = internals.unwrapped(value)
    kind = kind_of(value)
    if kind in ("tensor", "variable", "keras variable", "array"):
        return _shape(value)
    if type(value) in _PLAIN:
        return value
    if kind == "shape":
        return str(value)
    if kind in ("list", "tuple", "dict", "view") and depth < 3:
        items = dict.values(value) if kind == "dict" else value
        return len(value), *(trace_key(item, depth + 1) for item in itertools.islice(items, _SAMPLED_ITEMS))
    if isinstance(value, types.MethodType):
        return id(value.__self__), id(value.__func__)
    return id(value)


def contents_key(value: Any) -> int | None:
    """A checksum of a small array, to notice one that is changed in place."""
    if type(value) is np.ndarray and value.nbytes <= 1 << 16 and not value.dtype.hasobject:
        return zlib.crc32(value.tobytes())
    return None


def _shape(value: Any) -> tuple[Any, ...] | None:
    try:
        return tuple(value.shape)
    except (AttributeError, ValueError, TypeError):
        return None
