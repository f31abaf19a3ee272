"""The Python state that a call of a library can reach from what it is given."""

from __future__ import annotations

import collections
import functools
import inspect
import types
import zlib
from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from . import internals, library_code
from .describe import kind_of
from .guards import contents_of_cell

_PLAIN = ("bool", "int", "float", "str", "none", "range", "shape", "dtype")
# A graph sees these change, or analysis has a model of them.
_NOT_ENTERED = ("tensor", "variable", "keras variable", "library", "tape", "generator", "strategy", "dataset")
_OF_KERAS = ("layer", "optimizer", "metric")
_MOST_PLACES = 100_000


class Reachable:
    """`contents` maps each object's address to a name for it and to what it holds."""

    def __init__(self, roots: Iterable[Any], project: Container[str]) -> None:
        self._project = project
        self.contents: dict[int, tuple[str, Any]] = {}
        self.classes: set[type] = set()
        self.fields: set[str] = set()
        self.packages: set[str] = set()
        self.project_functions: list[types.CodeType] = []
        self.problem = ""
        self._kept: list[Any] = []  # so that no address is used again
        waiting = collections.deque((root, "what it is given") for root in roots)
        while waiting and not self.problem:
            value, label = waiting.popleft()
            value = internals.unwrapped(value)
            if kind_of(value) not in (*_PLAIN, *_NOT_ENTERED) and id(value) not in self.contents:
                parts = self._parts(value, label)
                self._kept.append((value, parts))
                self.contents[id(value)] = (label, [_mark(part) for part, _ in parts])
                waiting += parts
            if len(self.contents) + len(waiting) > _MOST_PLACES:
                self.problem = "it is given too much Python state to watch"

    def changed_since(self, earlier: Reachable) -> str:
        """The name of something that holds other things now."""
        common = (address for address in earlier.contents if address in self.contents)
        return next(
            (earlier.contents[at][0] for at in common if earlier.contents[at][1] != self.contents[at][1]), ""
        )

    def _parts(self, value: Any, label: str) -> list[tuple[Any, str]]:
        kind = kind_of(value)
        if kind == "rng":
            self.problem = "it holds a generator that draws outside TensorFlow"
        elif kind == "iterator":
            self.problem = "it holds an iterator, which only a trace would advance"
        elif kind == "array":
            return [(item, label) for item in _items_of_array(value)]
        elif kind == "dict":
            return [(part, label) for item in dict.items(value) for part in item]
        elif kind in ("list", "tuple", "set", "view"):
            return [(item, label) for item in value]
        elif kind == "function":
            return [(part, label) for part in self._parts_of_function(value)]
        elif kind not in _OF_KERAS or self._is_of_a_library(type(value)):
            return self._attributes(value)
        return []

    def _is_of_a_library(self, cls: type) -> bool:
        """It has code that neither analysis reads nor a model describes."""
        functions = (own for base in cls.__mro__ for own in vars(base).values() if inspect.isfunction(own))
        return any(
            own.__code__.co_filename not in self._project
            and library_code.is_foreign(library_code.package_of(own))
            for own in functions
        )

    def _parts_of_function(self, function: Any) -> list[Any]:
        if isinstance(function, functools.partial):
            return [function.func, function.args, function.keywords]
        if isinstance(function, internals.GraphFunction):
            return []  # it runs as a graph already
        if inspect.ismethod(function):
            return [function.__func__, function.__self__]
        if not inspect.isfunction(function):
            return [getattr(function, "__self__", None)]
        if function.__code__.co_filename in self._project:
            self.project_functions.append(function.__code__)
            return []
        package = library_code.package_of(function)
        self.packages.add(package)
        cells = function.__closure__ or ()
        held = [function.__defaults__, *map(contents_of_cell, cells)]
        return held if library_code.is_foreign(package) else [own for own in held if inspect.isfunction(own)]

    def _attributes(self, value: Any) -> list[tuple[Any, str]]:
        cls = value if isinstance(value, type) else type(value)
        package = library_code.package_of(cls)
        if cls is value and not library_code.is_foreign(package):
            return []
        self.packages.update(map(library_code.package_of, cls.__mro__))
        if cls is value:
            own = {name: part for name, part in vars(cls).items() if _is_class_data(name, part)}
        else:
            own = {name: getattr(value, name, None) for name in _slots(cls)}
            own.update(getattr(value, "__dict__", {}) if cls.__dictoffset__ else {})
            self.classes.add(cls)
        if kind_of(value) in _OF_KERAS:  # the rest is Keras's bookkeeping
            own = {name: part for name, part in own.items() if not name.startswith("_")}
        self.fields.update(own)
        return [(part, f"{cls.__name__}.{name}") for name, part in own.items()]


def _is_class_data(name: str, value: Any) -> bool:
    return not name.startswith(("__", "_abc")) and not hasattr(type(value), "__get__")


def _slots(cls: type) -> list[str]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return [
        name
        for name, member in members
        if isinstance(member, types.MemberDescriptorType) and name[:2] != "__"
    ]


def _items_of_array(array: Any) -> list[Any]:
    return list(array.flat) if array.dtype.hasobject else [zlib.crc32(np.asarray(array).tobytes())]


def _mark(value: Any) -> Any:
    return repr(value) if kind_of(value) in _PLAIN else id(internals.unwrapped(value))
