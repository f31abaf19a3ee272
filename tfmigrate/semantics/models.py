"""Look up what a library's function or method does. A name that has no model gets the worst case."""

from __future__ import annotations

from functools import cache

from tfmigrate.semantics import catalog
from tfmigrate.semantics.kinds import Kind
from tfmigrate.semantics.model import ARGUMENTS, EVERYTHING, RECEIVER, UNKNOWN, Key, Model, Xla

_RECEIVER: frozenset[Key] = frozenset({RECEIVER})
_FIRST: frozenset[Key] = frozenset({0})
_NO_XLA = frozenset({Xla.UNSUPPORTED})
_CONTAINERS = (Kind.LIST, Kind.TUPLE, Kind.DICT, Kind.SET, Kind.VIEW, Kind.ARRAY)
_IMMUTABLE = (Kind.STR, Kind.INT, Kind.FLOAT, Kind.BOOL, Kind.SHAPE, Kind.DTYPE)
_SCALAR_BUILTINS = (
    "abs all any bool callable float format hasattr int isinstance len print range repr round str type"
)
_COPYING_BUILTINS = "dict frozenset list max min set sorted sum tuple"


@cache
def of_function(name: str) -> Model:
    """The model of a function or class, by the dotted name that `Project.resolve` gives."""
    effect = catalog.effect_of(name)
    returns = catalog.kind_made_by(name)
    package, _, last = name.rpartition(".")
    if effect == "unknown":
        return UNKNOWN
    if effect == "draw":
        return Model(effect, returns=returns, xla_differences=frozenset({Xla.DRAWS_DIFFER}))
    if effect == "op":
        return Model(effect, xla_differences=_NO_XLA if catalog.NOT_FOR_XLA.fullmatch(name) else frozenset())
    if effect == "mutate" or last in ("shuffle", "setitem", "delitem"):
        return Model(effect, writes=_FIRST, stores=ARGUMENTS - _FIRST)
    if package == "math" or (package == "builtins" and last in _SCALAR_BUILTINS.split()):
        return Model(effect, returns=returns)
    if package == "builtins" and last in _COPYING_BUILTINS.split():
        return Model(effect, shares_items=ARGUMENTS)
    return Model(effect, writes=frozenset({"out"}), aliases=ARGUMENTS, returns=returns)


@cache
def of_method(kind: Kind, name: str) -> Model:
    """The model of a method of any value of this kind. Calling the value itself is `__call__`."""
    if name in catalog.OP_METHODS.get(kind, ()):
        return Model("op")
    if name == "__call__" and kind in (Kind.LAYER, Kind.LOSS, Kind.METRIC):
        return Model("op")
    if name == "numpy" and kind in (Kind.TENSOR, Kind.VARIABLE, Kind.KERAS_VARIABLE):
        return Model("leave", returns=Kind.ARRAY)
    if kind in _CONTAINERS and name in catalog.MUTATING_METHODS:
        return Model("mutate", writes=_RECEIVER, stores=ARGUMENTS, shares_items=EVERYTHING)
    if kind in _CONTAINERS:
        return Model("pure", aliases=EVERYTHING)
    if kind in _IMMUTABLE:
        return Model("pure")
    return UNKNOWN
