"""Run one of the project's `tf.function`s eagerly, and leave those of libraries as they are."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np
import tensorflow as tf

from .describe import kind_of


def stand_in(function: Any, args: tuple[Any, ...], options: dict[str, Any], graph_types: bool) -> Any:
    """With `graph_types`, arguments and results become tensors as they would at a graph's boundary."""
    graph = tf.function(function, *args, **options)
    signature = options.get("input_signature") or next(iter(args), None) or ()

    @functools.wraps(function)
    def eager(*given: Any, **named: Any) -> Any:
        if not graph_types or not tf.executing_eagerly():
            return function(*given, **named)
        lead = max(len(given) - len(signature), 0)
        typed = [_to_spec(value, spec) for value, spec in zip(given[lead:], signature)]
        arguments = [*map(_arrays_to_tensors, given[:lead]), *typed]
        return giving_tensors(function)(
            *arguments, **{name: _arrays_to_tensors(value) for name, value in named.items()}
        )

    vars(eager).update(python_function=eager, get_concrete_function=graph.get_concrete_function)
    # Keras asks `getfullargspec` what a `call` takes, and that does not look behind a wrapper.
    vars(eager).update(experimental_get_tracing_count=lambda: 1, __signature__=inspect.signature(function))
    return eager


def giving_tensors(function: Any) -> Any:
    return lambda *given, **named: tf.nest.map_structure(_to_tensor, function(*given, **named))


def _to_spec(value: Any, spec: Any) -> Any:
    return tf.convert_to_tensor(value, spec.dtype) if isinstance(spec, tf.TensorSpec) else value


def _arrays_to_tensors(value: Any) -> Any:
    return tf.constant(value) if isinstance(value, (np.ndarray, np.generic)) else value


def _to_tensor(value: Any) -> Any:
    is_plain = isinstance(value, (bool, int, float, str, np.ndarray, np.generic, tf.Variable))
    return tf.convert_to_tensor(value) if is_plain or kind_of(value) == "keras variable" else value
