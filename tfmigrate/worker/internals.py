"""Every use of a private TensorFlow or Keras name, so that an upgrade has one place to look."""

from __future__ import annotations

import contextlib
import functools
import tempfile
import types
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.autograph.pyct import loader
from tensorflow.python.eager import context, record
from tensorflow.python.framework import func_graph
from tensorflow.python.ops import gen_random_ops, gen_stateless_random_ops_v2, resource_variable_ops

OWN_VARIABLE = "tfmigrate"
STATEFUL_RANDOM_OPS = gen_random_ops
STATELESS_RANDOM_OPS = gen_stateless_random_ops_v2
EagerTensor = tf.__internal__.EagerTensor
GraphFunction = tf.__internal__.function.Function


class Tally:
    count = 0


def count_ops() -> Tally:
    """Count the ops and graph calls that Python hands to the runtime from now on."""
    tally = Tally()

    def counting(execute: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*args: Any) -> Any:
            tally.count += 1
            return execute(*args)

        return counted

    pywrap_tfe.TFE_Py_FastPathExecute = counting(pywrap_tfe.TFE_Py_FastPathExecute)
    pywrap_tfe.TFE_Py_Execute = counting(pywrap_tfe.TFE_Py_Execute)
    return tally


def count_traces() -> Tally:
    """Count outermost traces of `tf.function`s from now on."""
    tally = Tally()
    build = func_graph.func_graph_from_py_func

    def counted(*args: Any, **kwargs: Any) -> Any:
        tally.count += tf.executing_eagerly()
        return build(*args, **kwargs)

    func_graph.func_graph_from_py_func = counted
    return tally


def count_compilations(tally: Tally) -> None:
    """XLA compiles again for each new shape, without a new trace."""
    call, seen = GraphFunction.__call__, set()

    def counted(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._jit_compile or not self._reduce_retracing:
            return call(self, *args, **kwargs)
        key, before = (id(self), *(tuple(getattr(arg, "shape", ())) for arg in args)), tally.count
        result = call(self, *args, **kwargs)
        tally.count += key not in seen and tally.count == before
        seen.add(key)
        return result

    GraphFunction.__call__ = counted


def tape_is_recording() -> bool:
    return bool(record.could_possibly_record())


def wait_for_device() -> None:
    if tf.config.list_logical_devices("GPU"):
        tf.test.experimental.sync_devices()


@contextlib.contextmanager
def seed_sequence_kept() -> Iterator[None]:
    """An eager random op takes its seed from a sequence that `Dataset.shuffle` shares; a graph op does not."""
    sequence = getattr(context.context(), "_rng", None)
    state = sequence.getstate() if sequence else None
    try:
        yield
    finally:
        if sequence:
            sequence.setstate(state)


def call_while_tracing(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a function as AutoGraph would have, had a probe not been in its way."""
    autograph = tf.__internal__.autograph
    return autograph.tf_convert(function, autograph.control_status_ctx(), convert_by_default=False)(
        *args, **kwargs
    )


def keep_generated_code_in(folder: str) -> None:
    """AutoGraph leaves its copies of the user's code in the temporary folder until an exit that no trial makes."""
    loader.tempfile = types.SimpleNamespace(
        NamedTemporaryFile=functools.partial(tempfile.NamedTemporaryFile, dir=folder)
    )


def hide_from_autograph(function: Any) -> None:
    function.autograph_info__ = None


def keras_marks(tensor: Any) -> str:
    """Those that a graph would drop, and that a loss outside it would miss. Logits matter to gradients."""
    if getattr(tensor, "_keras_mask", None) is not None:
        return "mask"
    return "logits" if hasattr(tensor, "_keras_logits") and tape_is_recording() else ""


def carry_keras_marks(old: Any, new: Any) -> None:
    """Keras hangs masks and logits on tensors, and losses read them."""
    for name in ("_keras_logits", "_keras_mask"):
        if hasattr(old, name):
            setattr(new, name, getattr(old, name))


def unwatched_variable(value: Any) -> Any:
    """A variable that no creator scope sees, so that making it during a trace does not count against the trace."""
    return resource_variable_ops.ResourceVariable(value, trainable=False, name=OWN_VARIABLE)


def watch_variables(created: Callable[[Any], None]) -> None:
    """A creator scope would miss the variables that are made during a trace."""
    base = resource_variable_ops.BaseResourceVariable
    initialise = base.__init__

    def watched(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        if type(self).__name__ != "_UnreadVariable":
            created(self)

    base.__init__ = watched


def public_name(function: Any) -> str | None:
    """The name under which TensorFlow or Keras exports a function."""
    if names := getattr(function, "_tf_api_names", None):
        return f"tensorflow.{names[0]}"
    names = getattr(function, "_api_export_path", None) or getattr(function, "_keras_api_names", None)
    return names if isinstance(names, str) else names[0] if names else None
