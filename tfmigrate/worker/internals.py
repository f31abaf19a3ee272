"""Every use of a private TensorFlow or Keras name, so that an upgrade has one place to look."""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib.util
import os
import sys
import tempfile
import threading
import time
import traceback
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.autograph.pyct import loader
from tensorflow.python.eager import context, record
from tensorflow.python.eager.polymorphic_function import concrete_function
from tensorflow.python.framework import func_graph, op_def_registry, random_seed
from tensorflow.python.ops import (
    gen_random_ops,
    gen_stateless_random_ops_v2,
    resource_variable_ops,
    script_ops,
)
from tensorflow.python.trackable import data_structures
from tensorflow.python.util import nest_util

OWN_VARIABLE = "tfmigrate"
STATEFUL_RANDOM_OPS = gen_random_ops
STATELESS_RANDOM_OPS = gen_stateless_random_ops_v2
EagerTensor = tf.__internal__.EagerTensor
GraphFunction = tf.__internal__.function.Function
# What Keras keeps under a private name although it shapes a graph, and what it keeps under a public one although it does not.
_KERAS_STRUCTURE = {"_layers", "_operations_by_depth", "_nodes_by_depth"}
_KERAS_SETTINGS = {
    "_trainable",
    "_functional",
    "_learning_rate",
    "_dtype_policy",
    "_compile_loss",
    *_KERAS_STRUCTURE,
}
_KERAS_BOOKKEEPING = {"built", "name", "input_spec", "inputs", "outputs", "input_names", "output_names"}


class Tally:
    count = 0


class OpTally(Tally):
    # An eager op of any size takes up to this long. What it takes beyond that is arithmetic.
    DISPATCH_SECONDS = 100e-6
    began = 0.0  # of the op that is running
    beyond_dispatch = 0.0  # in the ops that have ended

    def __init__(self) -> None:
        self.by_thread: collections.Counter[int] = collections.Counter()

    @property
    def seconds_computing(self) -> float:
        ended, began = self.beyond_dispatch, self.began
        return ended + (max(time.perf_counter() - began - self.DISPATCH_SECONDS, 0) if began else 0)


def count_ops() -> OpTally:
    """Count the ops and graph calls that Python hands to the runtime from now on."""
    tally, clock = OpTally(), time.perf_counter

    def counting(execute: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*args: Any) -> Any:
            tally.count += 1
            tally.by_thread[threading.get_ident()] += 1
            tally.began = began = clock()
            try:
                return execute(*args)
            finally:
                tally.began = 0.0
                if (beyond := clock() - began - tally.DISPATCH_SECONDS) > 0:
                    tally.beyond_dispatch += beyond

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
        shapes = (str(getattr(leaf, "shape", "")) for leaf in tf.nest.flatten((args, kwargs)))
        key, before = (id(self), *shapes), tally.count
        result = call(self, *args, **kwargs)
        tally.count += key not in seen and tally.count == before
        seen.add(key)
        return result

    GraphFunction.__call__ = counted


def time_graphs(note: Callable[[float], None]) -> None:
    """Give `note` the seconds of each run of a graph, without the binding of its arguments."""
    call_flat = concrete_function.ConcreteFunction._call_flat

    def timed(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = call_flat(*args, **kwargs)
        note(time.perf_counter() - start)
        return result

    concrete_function.ConcreteFunction._call_flat = timed


def watch_callbacks(note: Callable[[float], None]) -> None:
    """Give `note` the seconds of each `tf.py_function` or `tf.numpy_function` that a graph runs."""
    call = script_ops.FuncRegistry.__call__

    def timed(*args: Any) -> Any:
        start = time.perf_counter()
        result = call(*args)
        note(time.perf_counter() - start)
        return result

    script_ops.FuncRegistry.__call__ = timed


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
        if type(self).__name__ != "_UnreadVariable" and not _is_making_a_batch_counter():
            created(self)

    base.__init__ = watched


def _is_making_a_batch_counter() -> bool:
    """Keras 2 counts batches in variables, which a direct call of the model leaves alone."""
    return any(frame.f_code.co_name == "_create_counter_variable" for frame, _ in traceback.walk_stack(None))


def public_name(function: Any) -> str | None:
    """The name under which TensorFlow or Keras exports a function."""
    if names := getattr(function, "_tf_api_names", None):
        return f"tensorflow.{names[0]}"
    names = getattr(function, "_api_export_path", None) or getattr(function, "_keras_api_names", None)
    return names if isinstance(names, str) else names[0] if names else _name_in_keras_2(function)


def _name_in_keras_2(function: Any) -> str | None:
    """Its packages keep no record of their exports, so the function is sought where it would be."""
    package, _, rest = str(getattr(function, "__module__", "")).partition(".src.")
    family, name = rest.partition(".")[0], getattr(function, "__name__", "")
    home = sys.modules.get(f"{package}.{family}") if package in ("keras", "tf_keras") else None
    home = home or sys.modules.get(f"{package}.api._v2.keras.{family}")
    return f"keras.{family}.{name}" if getattr(home, name, None) is function else None


def caller_of_tensorflow() -> types.FrameType | None:
    """The innermost frame that is neither TensorFlow's nor the worker's."""
    frame: types.FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("tensorflow", __package__):
        frame = frame.f_back
    return frame


def watch_op_seeds(asked: Callable[[Any], None]) -> None:
    """Each random op asks for its seeds just before it is made. `asked` gets the op's own seed, or None."""
    get_seed = random_seed.get_seed

    def watched(op_seed: Any) -> Any:
        asked(op_seed)
        return get_seed(op_seed)

    random_seed.get_seed = watched


def watch_graphs(
    function_called: Callable[[Any], contextlib.AbstractContextManager[None]],
    traced: Callable[[Callable[[], Any]], Any],
    graph_called: Callable[[Any], None],
) -> None:
    """The three stages of a call: of a `tf.function` with its Python function, perhaps a trace, and of the graph."""
    concrete = concrete_function.ConcreteFunction
    build, call_flat = func_graph.func_graph_from_py_func, concrete._call_flat

    def watched(method: Callable[..., Any]) -> Callable[..., Any]:
        def watched_method(self: Any, *args: Any, **kwargs: Any) -> Any:
            with function_called(self.python_function):
                return method(self, *args, **kwargs)

        return watched_method

    def watched_build(*args: Any, **kwargs: Any) -> Any:
        return traced(lambda: build(*args, **kwargs))

    def watched_call_flat(self: Any, *args: Any, **kwargs: Any) -> Any:
        graph_called(self.graph)
        return call_flat(self, *args, **kwargs)

    GraphFunction.__call__ = watched(GraphFunction.__call__)
    GraphFunction.get_concrete_function = watched(GraphFunction.get_concrete_function)
    func_graph.func_graph_from_py_func = watched_build
    concrete._call_flat = watched_call_flat


def is_from_tracing(error: BaseException) -> bool:
    """TensorFlow takes its own frames out of a traceback, and leaves only its wording to go by."""
    said = str(error)
    return not isinstance(error, tf.errors.OpError) and any(
        words in said for words in ("in user code:", "TraceType", "tf.function")
    )


def is_input_pipeline(module: str) -> bool:
    return module.startswith("tensorflow.python.data.") or ".data_adapters." in module


def is_tracing_for_a_dataset() -> bool:
    frames = () if tf.executing_eagerly() else traceback.walk_stack(sys._getframe())
    return any(
        frame.f_globals.get("__name__", "").endswith(".data.ops.structured_function") for frame, _ in frames
    )


def is_generated_code(path: str) -> bool:
    return os.path.basename(path).startswith("__autograph_generated_file")


def is_stateful(op: str) -> bool:
    """A call of one of the graph's own functions is not, since their ops are looked at too."""
    return bool(getattr(op_def_registry.get(op), "is_stateful", False))


def map_children(function: Callable[[Any], Any], structure: Any) -> Any:
    """In the order of `tf.nest.flatten`."""
    children = [function(child) for child in nest_util.yield_value(nest_util.Modality.CORE, structure)]
    return tf.__internal__.nest.sequence_like(structure, children)


def unwrapped(value: Any) -> Any:
    """A `tf.Module` keeps each dict and tuple that it is given behind a proxy."""
    is_proxy = type(value) in (data_structures._DictWrapper, data_structures._TupleWrapper)
    return value.__wrapped__ if is_proxy else value


def loaded_keras_packages() -> list[Any]:
    return [sys.modules[name] for name in ("keras", "tf_keras") if hasattr(sys.modules.get(name), "layers")]


def _keras_models() -> list[Any]:
    return [
        importlib.import_module(name).Model
        for name in ("keras", "tf_keras")
        if importlib.util.find_spec(name)
    ]


def run_keras_eagerly() -> None:
    for model in _keras_models():
        model.run_eagerly = property(lambda _: True, lambda *_: None)


def wrap_keras_steps(decorator: Callable[[Any, Any, set[tuple[str, int]]], Any]) -> None:
    """`fit`, `evaluate` and `predict` each keep a function on the model, and call it for every batch.

    `decorator` is given that, the model, and the files and lines that were running when it was last compiled.
    """
    compiled_at: weakref.WeakKeyDictionary[Any, set[tuple[str, int]]] = weakref.WeakKeyDictionary()

    def noting(compile_model: Any) -> Any:
        @functools.wraps(compile_model)
        def compiled(self: Any, *args: Any, **kwargs: Any) -> Any:
            compiled_at[self] = {
                (frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())
            }
            return compile_model(self, *args, **kwargs)

        return compiled

    def decorated(model: Any, function: Any) -> Any:
        step = decorator(lambda batches: function(batches), model, compiled_at.get(model, set()))
        step.tfmigrate_probed = True
        return step

    def wrapping(make: Any, attribute: str) -> Any:
        def made(self: Any, *args: Any, **kwargs: Any) -> Any:
            make(self, *args, **kwargs)
            if not hasattr(getattr(self, attribute), "tfmigrate_probed"):
                object.__setattr__(self, attribute, decorated(self, getattr(self, attribute)))
            return getattr(self, attribute)

        return made

    for model in _keras_models():
        model.compile = noting(model.compile)
        for attribute in ("train_function", "test_function", "predict_function"):
            setattr(model, f"make_{attribute}", wrapping(getattr(model, f"make_{attribute}"), attribute))


def is_keras_structure(name: str) -> bool:
    return name in _KERAS_STRUCTURE


def keras_setting(own: dict[str, Any], name: str, missing: Any) -> Any:
    """For an input of another shape, a `Sequential` of Keras 2 makes new nodes of the same layers."""
    value = own.get(name, missing)
    if name != "_nodes_by_depth" or value is missing:
        return value
    nodes = (node for level in value.values() for node in level if not node.is_input)
    return [node.operation if hasattr(node, "operation") else node.layer for node in nodes]


@contextlib.contextmanager
def keras_reads_reported(report: Callable[[Any, dict[str, Any], str], None]) -> Iterator[None]:
    """`report` gets the object, its attributes and the name, for each read of a Keras object's setting."""
    fetch = object.__getattribute__

    def watched(self: Any, name: str) -> Any:
        if name in _KERAS_SETTINGS or not (name.startswith("_") or name in _KERAS_BOOKKEEPING):
            own = fetch(self, "__dict__")
            if name in own:
                report(self, own, name)
        return fetch(self, name)

    with contextlib.ExitStack() as undo:
        for keras in loaded_keras_packages():
            bases = [
                keras.layers.Layer,
                keras.metrics.Metric,
                keras.losses.Loss,
                keras.regularizers.Regularizer,
            ]
            bases += [keras.optimizers.Optimizer, keras.optimizers.schedules.LearningRateSchedule]
            if hasattr(keras, "Variable"):
                bases.append(keras.Variable)
            for base in bases:
                if base.__getattribute__ is fetch:
                    base.__getattribute__ = watched
                    undo.callback(delattr, base, "__getattribute__")
        yield
