"""The libraries' public names, and the objects behind them."""

import builtins
import functools
import importlib
import inspect
import types
from collections import defaultdict

# Whatever these hold only computes, apart from what has a written model, so it is safe to call.
COMPUTING = """
    numpy numpy.linalg numpy.fft numpy.emath numpy.lib.stride_tricks
    tensorflow.math tensorflow.math.special tensorflow.nn tensorflow.nn.experimental tensorflow.linalg
    tensorflow.image tensorflow.signal tensorflow.strings tensorflow.sparse tensorflow.bitwise tensorflow.dtypes
    tensorflow.ragged tensorflow.sets tensorflow.random tensorflow.random.experimental tensorflow.debugging
    tensorflow.quantization tensorflow.audio tensorflow.io tensorflow tensorflow.RaggedTensor
    tensorflow.experimental.numpy tensorflow.experimental.numpy.random
    keras.ops keras.ops.image keras.ops.linalg keras.ops.nn keras.ops.numpy keras.random keras.activations
    keras.losses keras.metrics keras.layers keras.regularizers keras.optimizers.schedules keras.backend
    tf_keras.activations tf_keras.losses tf_keras.metrics tf_keras.layers tf_keras.regularizers
    tf_keras.optimizers.schedules tf_keras.backend
    tensorflow_probability.distributions tensorflow_probability.bijectors tensorflow_probability.math
    tensorflow_probability.stats tensorflow_probability.random
""".split()  # noqa: SIM905
# These hold classes whose instances have state, and other names for what the modules above hold.
OTHERS = """
    keras keras.models keras.optimizers tf_keras tf_keras.models tf_keras.optimizers tf_keras.optimizers.legacy
    tf_keras.optimizers.experimental tensorflow_probability.layers
    tensorflow.compat.v1 tensorflow.compat.v1.math tensorflow.compat.v1.nn tensorflow.compat.v1.linalg
    tensorflow.compat.v1.image tensorflow.compat.v1.random
    tensorflow.python.ops.array_ops tensorflow.python.ops.array_ops_stack tensorflow.python.ops.math_ops
    tensorflow.python.ops.nn tensorflow.python.ops.nn_ops tensorflow.python.ops.nn_impl
    tensorflow.python.ops.linalg_ops tensorflow.python.ops.sparse_ops tensorflow.python.ops.clip_ops
""".split()  # noqa: SIM905
# Another release of a library may lack any name of these.
VERSIONED = ("numpy", "tensorflow", "keras", "tf_keras", "tensorflow_probability")


@functools.cache
def find(name):
    """The object with a dotted name, or None. Keras 3 is reached through TensorFlow, which shows more of it."""
    package, _, last = name.rpartition(".")
    if name == "keras":
        return importlib.import_module("tensorflow").keras
    if name == "builtins":
        return builtins
    if package and (found := getattr(find(package), last, None)) is not None:
        return found
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def members(namespace):
    holder = find(namespace)
    for word in dir(holder) if holder else ():
        member = getattr(holder, word, None)
        is_private = word.startswith("_") or word == "test"  # NumPy's `test` runs its test suite
        if is_private or not callable(member) or isinstance(member, types.ModuleType):
            continue
        if not inspect.isclass(holder) or inspect.ismethod(member):
            yield f"{namespace}.{word}", member


def modules_under(name):
    """Less TensorFlow 1's names, and the modules that repeat Keras's."""
    yield name
    for word in dir(find(name)):
        is_module = isinstance(getattr(find(name), word, None), types.ModuleType)
        is_repeat = name == "tensorflow" and word in (
            "keras",
            "initializers",
            "losses",
            "metrics",
            "optimizers",
        )
        if (
            is_module
            and not is_repeat
            and not word.startswith("_")
            and word not in ("v1", "v2", "python", "src")
        ):
            yield from modules_under(f"{name}.{word}")


@functools.cache
def spellings():
    """Every name of each public object, by the object's first name."""
    by_object = defaultdict(list)
    for namespace in (*COMPUTING, *OTHERS):
        for name, member in members(namespace):
            by_object[member].append(name)
    return {names[0]: names for names in by_object.values()}


def as_resolved(name):
    """Analysis has one name for both releases of Keras."""
    return name.removeprefix("tf_") if name.startswith("tf_keras") else name


def parameters(function):
    """Nothing for a function of C that does not say."""
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def keys_of(function, *names):
    """The keywords and the positions by which a call can give these parameters."""
    keys = set()
    for position, parameter in enumerate(parameters(function)):
        if parameter.name in names:
            keys.add(parameter.name)
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                keys.add(position)
    return frozenset(keys)
