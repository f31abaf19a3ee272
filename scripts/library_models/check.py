"""Hold the models of NumPy, TensorFlow, Keras and TensorFlow Probability against the real functions."""

import contextlib
import inspect
from collections import defaultdict
from pathlib import Path

import tensorflow as tf

from tfmigrate.semantics import models, tables
from tfmigrate.semantics.kinds import Kind
from tfmigrate.semantics.model import EVERY_ARGUMENT, Ambient, Xla

from . import derive, examples, measure, opdefs, public, receivers, samples

_WRITTEN = examples.read(Path(__file__).with_name("written.txt"))
_OURS = ("tensorflow", "keras", "tensorflow_probability")
_TYPES = {Kind.BOOL: bool, Kind.INT: int, Kind.FLOAT: float, Kind.STR: str | bytes, Kind.LIST: list | tuple}
_SETTINGS = {
    Ambient.EPSILON: 1e-3,
    Ambient.FLOAT_TYPE: "float64",
    Ambient.DATA_FORMAT: "channels_first",
    Ambient.DTYPE_POLICY: "mixed_float16",
}
# Of the examples that share a model, a quick check runs this many from each package.
_QUICK = 1


def _implementations(name):
    homes = ("keras.", "tf_keras.", "keras.src.", "tf_keras.src.") if name.startswith("keras.") else ("",)
    names = [home + name.removeprefix("keras.") for home in homes]
    public_ones = [found for found in map(public.find, names[:2]) if found is not None]
    return public_ones or [found for found in map(public.find, names[2:]) if found is not None]


def names_and_positions():
    """Each name exists, and a parameter that a model gives by keyword is given by its position too."""
    written = tables.read(*tables.WRITTEN).functions
    for name, model in tables.everything().functions.items():
        if name.partition(".")[0] not in (*_OURS, "numpy"):
            continue
        found = _implementations(name.removesuffix(".*"))
        if not found and name in written:
            yield f"{name} does not exist"
        if name.endswith("*") or ".raw_ops." in name:  # a raw op takes only keywords
            continue
        for function in found:
            for field in ("writes", "calls", "seed", "in_place_with", "draws_with"):
                keys = getattr(model, field)
                if EVERY_ARGUMENT not in keys and not public.keys_of(function, *keys) <= keys:
                    yield f"{name}: `{field}` lacks a position of {sorted(map(str, keys))}"


def raw_ops():
    for name, _ in public.members("tensorflow.raw_ops"):
        stored = models.of_function(name)
        if stored.is_known and stored != derive.of_raw_op(name.rpartition(".")[2]):
            yield f"{name} differs from its op definition"


def _some(all_examples):
    groups = defaultdict(list)
    for example in all_examples:
        groups[models.of_function(public.as_resolved(example.name))].append(example)
    # The shortest names are the plainest functions, and the quickest to trace.
    chosen = [e for group in groups.values() for e in sorted(group, key=lambda e: len(e.name))[:_QUICK]]
    return list(dict.fromkeys([*chosen, *(e for e in all_examples if e.name.startswith("numpy."))]))


def derived(everything):
    """The stored model allows whatever its example does. Only `everything` compiles with XLA."""
    for example in examples.read() if everything else _some(examples.read()):
        stored = models.of_function(public.as_resolved(example.name))
        if example.function is None or not stored.is_known:
            continue
        found = derive.of_example(example, compiles=everything)
        if found is None:
            if stored.traces:
                yield f"{example.text} does not do in a graph what it does eagerly"
        elif derive.join(stored, found) != stored or found.returns != stored.returns:
            yield f"{example.text} gives {found}, and not {stored}"


def _against_trace(example, model, traced):
    if model.effect == "pure":
        if traced.ops - {"Placeholder", "Identity", "NoOp", "Const", "Square"}:
            yield f"{example.text} is not pure: it adds {sorted(traced.ops)}"
        if not isinstance(traced.result, _TYPES.get(model.returns, object)):
            yield f"{example.text} gives no {model.returns}"
    elif opdefs.effect(traced.ops) != model.effect:
        yield f"{example.text} is no {model.effect}: it adds {sorted(traced.ops)}"
    if not traced.agrees and model.effect != "draw":
        yield f"{example.text} gives another result in a graph"
    missing = opdefs.xla_differences(traced.ops) - model.xla_differences
    if missing and model.xla is not Xla.UNSUPPORTED:
        yield f"{example.text} lacks {sorted(missing)}"


def _function_runner(example):
    weights = {"weights": tf.Variable(samples.ARRAYS["y"])}

    def run(values):
        result = measure.runner(example)(values | weights)
        return tf.convert_to_tensor(result) if isinstance(result, tf.Variable) else result

    return run


def _method_runner(example):
    receiver, _, word = example.name.partition(".")
    make = receivers.maker(receiver)

    def run(values):
        instance, values = make(values)
        positional, keywords = example.arguments(values)
        result = getattr(instance, word)(*positional, **keywords)
        if isinstance(result, tf.TensorArray):
            return result.stack()
        is_stateful = isinstance(result, tf.Variable) or not isinstance(result, tf.Tensor | list | tuple)
        return result if not is_stateful or isinstance(result, int) else None

    return run


def _model_of(example):
    receiver, _, word = example.name.partition(".")
    if receiver not in receivers.ALL:
        return models.of_function(public.as_resolved(example.name))
    return tables.everything().methods[f"{receivers.ALL[receiver][0]}.{word}"]


def written():
    for example in _WRITTEN:
        is_method = example.name.partition(".")[0] in receivers.ALL
        runner = _method_runner if is_method else _function_runner
        names = example.sample_names | receivers.NEEDED if is_method else example.sample_names
        try:
            traced = measure.trace(runner(example), names, in_graph=runner(example))
        except Exception as error:
            yield f"{example.text} raises {error!r}"
        else:
            yield from _against_trace(example, _model_of(example), traced)


def written_have_examples():
    called = {id(example.function) for example in _WRITTEN}
    for name, model in tables.read(*tables.WRITTEN).functions.items():
        found = _implementations(name) if name.partition(".")[0] in _OURS and model.traces else []
        is_base = any(inspect.isclass(cls) and derive.keras_kind(cls) for cls in found)
        if found and not is_base and called.isdisjoint(map(id, found)):
            yield f"written.txt has no call of {name}"


def methods_exist():
    by_table = defaultdict(list)
    for name, (table, _) in receivers.ALL.items():
        by_table[table].append(receivers.maker(name)(samples.tensors(receivers.NEEDED))[0])
    called = {
        f"{receivers.ALL[receiver][0]}.{word}"
        for receiver, _, word in (example.name.partition(".") for example in _WRITTEN)
        if receiver in receivers.ALL
    }
    for name, model in tables.everything().methods.items():
        table, _, word = name.partition(".")
        if table not in by_table or word == tables.REST:
            continue
        if not any(hasattr(instance, word) for instance in by_table[table]):
            yield f"no {table} has a method {word}"
        if model.traces and name not in called:
            yield f"written.txt has no call of {name}"


def settings():
    """Each function that sets one of Keras's settings changes what the functions that read it give."""
    config = public.find("keras.config")
    getters = dict(zip(_SETTINGS, ("epsilon", "floatx", "image_data_format", "dtype_policy"), strict=True))
    for ambient, value in _SETTINGS.items():
        if ambient not in models.of_function(f"keras.config.{getters[ambient]}").reads:
            yield f"keras.config.{getters[ambient]} reads the {ambient}"
        get = getattr(config, getters[ambient])
        for name in models.setters(ambient):
            setter = public.find(name)
            if setter is None or name.endswith("clear_session"):
                continue
            with contextlib.ExitStack() as stack:
                before = get()
                stack.callback(setter, before)
                setter(value)
                if get() == before:
                    yield f"{name} does not set the {ambient}"


def problems(everything):
    yield from names_and_positions()
    yield from raw_ops()
    yield from written_have_examples()
    yield from methods_exist()
    yield from written()
    yield from settings()
    yield from derived(everything)
