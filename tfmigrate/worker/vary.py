"""Inputs that the workload did not give a function, made from those that it did."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from . import internals
from .describe import kind_of
from .messages import ProbeSite, Variation
from .snapshot import Variables

_MAX_BYTES = 1 << 26


def variations(
    function: Any, bound: inspect.BoundArguments, site: ProbeSite, variables: Variables, of_shapes: bool
) -> Iterator[tuple[Variation, Any, inspect.BoundArguments]]:
    """Either those with other shapes, or those with other values."""
    allowed = site["variations"]
    arrays = {
        name: np.asarray(value)
        for name, value in bound.arguments.items()
        if name in site["inputs"] and (isinstance(value, internals.EagerTensor) or type(value) is np.ndarray)
    }
    if sum(array.nbytes for array in arrays.values()) > _MAX_BYTES:
        return

    def varied(change: Callable[[Any], Any], names: list[str]) -> inspect.BoundArguments:
        arguments = bound.arguments.copy()
        for name in names:
            array = np.asarray(change(arrays[name]), arrays[name].dtype)
            arguments[name] = array if type(arguments[name]) is np.ndarray else tf.constant(array)
        return inspect.BoundArguments(bound.signature, arguments)

    if allowed["taped"] and not of_shapes:
        yield "a gradient taken from outside", _differentiated(function, variables), varied(np.copy, [])
    # Scaling the input of a loop that runs until it converges could keep it running for ever.
    floats = [name for name, array in arrays.items() if array.dtype.kind == "f"]
    if floats and allowed["bounded"] and not of_shapes:
        yield "negated inputs", function, varied(np.negative, floats)
        yield "inputs of zero", function, varied(np.zeros_like, floats)
        yield "inputs 100 times as large", function, varied(lambda array: 100 * array, floats)
    rows = next((len(array) for array in arrays.values() if array.ndim), 0)
    batched = [name for name, array in arrays.items() if array.ndim and len(array) == rows]
    if rows and allowed["bounded"] and of_shapes:
        if rows > 1:
            yield "one row", function, varied(lambda array: array[:1], batched)
        yield "one more row", function, varied(lambda array: np.concatenate([array, array[:1]]), batched)
        # Some convolution and pooling kernels abort the process on an empty batch.
        if not allowed["has_layers"]:
            yield "no rows", function, varied(lambda array: array[:0], batched)


def _differentiated(function: Any, variables: Variables) -> Any:
    @functools.wraps(function)
    def gradients(*args: Any, **kwargs: Any) -> Any:
        sources = {
            f"argument {i + 1}": value
            for i, value in enumerate([*args, *kwargs.values()])
            if _is_float(value)
        }
        with tf.GradientTape() as tape:
            tape.watch(list(sources.values()))
            results = [value for value in tf.nest.flatten(function(*args, **kwargs)) if _is_float(value)]
        sources.update(
            {name: v for name, v in variables.named().items() if v.trainable and v.dtype.is_floating}
        )
        found = tape.gradient(results, list(sources.values())) if results else []
        # Which unrelated variables are still alive depends on when the collector last ran.
        return {name: gradient for name, gradient in zip(sources, found) if gradient is not None}

    return gradients


def _is_float(value: Any) -> bool:
    return isinstance(value, internals.EagerTensor) and value.dtype.is_floating


def is_mutable(value: Any) -> bool:
    return kind_of(value) in ("list", "dict", "object") or type(value) is np.ndarray


def surroundings(function: Any) -> Callable[[str], Any]:
    """Look a global up as `function` would."""
    names = getattr(inspect.unwrap(function), "__globals__", {})
    return lambda name: names.get(name)
