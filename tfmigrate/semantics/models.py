"""Look up what a library's function or method does. A name that has no model gets the worst case."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from tfmigrate.semantics import declarations, tables
from tfmigrate.semantics.declarations import Declared
from tfmigrate.semantics.kinds import Kind
from tfmigrate.semantics.model import EVERYTHING, NOTHING, RECEIVER, UNKNOWN, Ambient, Model

# Modules that hold the same objects as another. A live function names the one that defines it.
_SAME_MODULES = {
    "tensorflow.losses": "keras.losses",
    "tensorflow.metrics": "keras.metrics",
    "tensorflow.optimizers": "keras.optimizers",
    "tensorflow.initializers": "keras.initializers",
    "_operator": "operator",
    "_functools": "functools",
    "_bisect": "bisect",
    "_heapq": "heapq",
    "posixpath": "os.path",
    "genericpath": "os.path",
}
# These define each class in a private module below the one that exports it.
_EXPORTERS = ("keras", "tensorflow_probability")
_SETTINGS = frozenset({
    Ambient.ENVIRONMENT, Ambient.EPSILON, Ambient.FLOAT_TYPE, Ambient.DATA_FORMAT, Ambient.DTYPE_POLICY,
    Ambient.LEARNING_PHASE,
})  # fmt: skip


@cache
def of_function(name: str, declared: Declared = ()) -> Model:
    """The model of a function or class, by the dotted name that `Project.resolve` or a run gives."""
    if model := declarations.of_function(declared, name):
        return model
    functions = tables.everything().functions
    return next((functions[entry] for entry in _entries(name) if entry in functions), UNKNOWN)


@cache
def of_method(kind: Kind, name: str, cls: str = "", declared: Declared = ()) -> Model:
    """The model of a method of a value of this kind and, if known, this class. Calling the value is `__call__`."""
    if model := declarations.of_method(declared, cls, name):
        return model
    methods, of_class = tables.everything().methods, of_function(cls)
    holder = of_class.family if of_class.family and kind is Kind.OBJECT else kind
    model = methods.get(f"{holder}.{name}") or methods.get(f"{holder}.{tables.REST}", UNKNOWN)
    if model.traces and of_class.is_known:
        return replace(model, xla_differences=model.xla_differences | of_class.xla_differences)
    return model


@cache
def of_trace(gives: str, draws: bool) -> Model:
    """For a call that has no model, and that a trial traced. An object that it gives may hold anything that it was given."""
    return replace(
        declarations.WORDS["draw" if draws else "op"],
        aliases=EVERYTHING if gives == "object" else NOTHING,
        reads=_SETTINGS,
        is_from_a_trace=True,
    )


@cache
def setters(ambient: Ambient) -> tuple[str, ...]:
    """The functions that change a piece of ambient state."""
    return tuple(name for name, model in tables.everything().functions.items() if ambient in model.sets)


@cache
def methods_that_write(kind: Kind) -> tuple[str, ...]:
    """Those of a kind's methods that are known to change their receiver."""
    methods = ((*name.rpartition(".")[::2], model) for name, model in tables.everything().methods.items())
    return tuple(
        word
        for holder, word, model in methods
        if holder == kind and word != tables.REST and model.may_write(RECEIVER)
    )


def _entries(name: str) -> Iterator[str]:
    """The entries that may describe a name, the most exact first."""
    for module, same in _SAME_MODULES.items():
        if name.startswith(f"{module}."):
            name = same + name.removeprefix(module)
    yield name
    *path, last = name.split(".")
    if path and path[0] in _EXPORTERS and last[:1].isupper():
        path = [part for part in path if part not in ("src", "python")]
        yield from (".".join([*path[:length], last]) for length in range(len(path), 1, -1))
    yield from (".".join([*path[:length], tables.REST]) for length in range(len(path), 0, -1))
