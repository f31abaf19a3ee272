"""Note the Python values that one trace reads, and make a guard for each."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import inspect
import os
import sys
import threading
import types
from collections.abc import Callable, Container, Hashable, Iterator
from typing import Any

import numpy as np

from . import internals
from .describe import kind_of
from .guards import MISSING, ContentsGuard, Guard, contents_of_cell, has_contents
from .syntax import PROBE_NAME

_Read = Callable[[], Any]
_HAS_SETTINGS = (
    "object",
    "class",
    "function",
    "layer",
    "loss",
    "metric",
    "optimizer",
    "dict",
    "list",
    "tuple",
)
_SHAPE_OF_AN_ARRAY = ("shape", "dtype", "ndim", "size")
_KERAS_SETTINGS = ("epsilon", "floatx", "image_data_format")


class _Notes:
    """What one trace has read so far. Each place is kept with its holder, whose address is part of its key."""

    def __init__(self) -> None:
        self.places: dict[Hashable, tuple[type[Guard], str, _Read]] = {}
        self.written: dict[Hashable, Any] = {}
        self.reconfigured: dict[int, Any] = {}
        self.wholes: dict[int, tuple[str, Any]] = {}
        self.whole_uses: collections.Counter[int] = collections.Counter()
        self.cells: dict[str, dict[int, Any]] = collections.defaultdict(dict)
        self.pending: list[Any] = []  # holders and keys that wait for their other half
        self.inherited: list[Guard] = []

    def add(self, key: Hashable, label: str, read: _Read, kind: type[Guard] = Guard) -> None:
        if key not in self.written:
            self.places.setdefault(key, (kind, label, read))

    def use_whole(self, value: Any, label: str) -> None:
        self.wholes.setdefault(id(value), (label, value))
        self.whole_uses[id(value)] += 1

    def guards(self) -> list[Guard]:
        """Values are taken as the trace leaves them, so that one which it fills in on first use is no change."""
        found = [kind(label, read) for kind, label, read in self.places.values()]
        for address, (label, value) in self.wholes.items():
            if self.whole_uses[address]:
                found.append(ContentsGuard(label, functools.partial(_itself, value)))
        return [guard for guard in found if not guard.is_symbolic] + list(dict.fromkeys(self.inherited))


class _OfThread(threading.local):
    notes: _Notes | None = None


class Reads:
    """The probes of `read_probes.py` call these methods. Outside `noting`, each only hands its value back."""

    def __init__(self, files: Container[str]) -> None:
        self._files = files
        self._of_thread = _OfThread()
        self._keras_settings: dict[str, _Read] = {}

    @property
    def _notes(self) -> _Notes | None:
        return self._of_thread.notes

    @_notes.setter
    def _notes(self, notes: _Notes | None) -> None:
        self._of_thread.notes = notes

    @contextlib.contextmanager
    def noting(self, function: Any, guards: list[Guard]) -> Iterator[None]:
        """Adds to `guards` those for a trace of `function`."""
        notes, outer = _Notes(), self._notes
        self._meet(notes, function)
        with contextlib.ExitStack() as hooks:
            hooks.enter_context(internals.keras_reads_reported(self._keras_attribute))
            hooks.enter_context(self._environment_watched())
            hooks.enter_context(self._keras_settings_watched())
            self._notes = notes
            try:
                yield
            finally:
                self._notes = outer
        guards += notes.guards()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        outer, self._notes = self._notes, None
        try:
            yield
        finally:
            self._notes = outer

    def inherit(self, guards: list[Guard]) -> None:
        """The trace at hand calls a graph that has these."""
        if self._notes:
            self._notes.inherited += guards

    def _for_caller(self) -> _Notes | None:
        """AutoGraph rewrites libraries too, and what those keep for themselves is not the program's state."""
        is_ours = sys._getframe(2).f_globals.get("__file__") in self._files
        return self._notes if is_ours else None

    def name(self, value: Any, name: str) -> Any:
        if self._notes and (notes := self._for_caller()):
            frame = sys._getframe(1)
            code, names = frame.f_code, frame.f_globals
            if name in code.co_freevars:
                for cell in notes.cells[name].values():
                    if contents_of_cell(cell) is value:
                        notes.add(id(cell), name, functools.partial(contents_of_cell, cell))
            elif name not in code.co_varnames + code.co_cellvars and names.get(name, MISSING) is value:
                notes.add((id(names), name), name, functools.partial(names.get, name, MISSING))
            self._meet(notes, value)
        return value

    def attribute(self, holder: Any, name: str, label: str) -> Any:
        if self._notes and (notes := self._for_caller()):
            self._note_attribute(notes, holder, name, label)
        return holder

    def holder(self, holder: Any) -> Any:
        if self._notes and (notes := self._for_caller()):
            notes.pending.append(holder)
        return holder

    sought = holder

    def attribute_name(self, name: Any, label: str) -> Any:
        if self._notes and (notes := self._for_caller()) and notes.pending:
            holder = notes.pending.pop()
            if isinstance(name, str):
                self._note_attribute(notes, holder, name, label)
        return name

    def key(self, key: Any, label: str) -> Any:
        if self._notes and (notes := self._for_caller()) and notes.pending:
            _note_item(notes, internals.unwrapped(notes.pending.pop()), key, label)
        return key

    def searched(self, label: str, container: Any) -> Any:
        if self._notes and (notes := self._for_caller()) and notes.pending:
            key, inner = notes.pending.pop(), internals.unwrapped(container)
            if isinstance(inner, dict) and _is_plain_key(key):
                read = functools.partial(dict.__contains__, inner, key)
                notes.add((id(inner), "has", key), f"{key!r} in {label}", read)
            elif has_contents(inner):
                notes.use_whole(inner, label)
        return container

    def sized(self, value: Any, label: str) -> Any:
        if self._notes and (notes := self._for_caller()):
            if has_contents(value) and not isinstance(value, np.ndarray):
                notes.add((id(value), len), f"len({label})", functools.partial(len, value))
        return value

    def whole(self, value: Any, label: str) -> Any:
        if self._notes and (notes := self._for_caller()):
            if has_contents(value):
                notes.use_whole(internals.unwrapped(value), label)
            self._meet(notes, value)
        return value

    def received(self, *values: Any) -> None:
        """What is passed to the project's own function is not yet read: its probes will show which part is."""
        if self._notes and (notes := self._for_caller()):
            for value in values:
                address = id(internals.unwrapped(value))
                if notes.whole_uses[address]:
                    notes.whole_uses[address] -= 1

    def written(self, holder: Any, name: str) -> Any:
        if self._notes and (notes := self._for_caller()):
            notes.written[id(_own_attributes(holder)), name] = holder
            if kind_of(holder) == "layer" and name == "trainable":
                notes.reconfigured[id(holder)] = holder
        return holder

    def written_key(self, key: Any) -> Any:
        if self._notes and (notes := self._for_caller()) and notes.pending:
            holder = internals.unwrapped(notes.pending.pop())
            if _is_plain_key(key):
                notes.written[id(holder), key] = holder
        return key

    def _note_attribute(self, notes: _Notes, holder: Any, name: str, label: str) -> None:
        holder = internals.unwrapped(holder)
        if isinstance(holder, types.ModuleType):
            has_settings = vars(holder).get("__file__") in self._files
        else:
            has_settings = kind_of(holder) in _HAS_SETTINGS
        own = _own_attributes(holder) if has_settings else {}
        shared = inspect.getattr_static(holder, name, MISSING) if has_settings and name not in own else None
        key, full = (id(own), name), f"{label}.{name}"
        if name in own:
            notes.add(key, full, functools.partial(own.get, name, MISSING))
        elif isinstance(holder, dict) and shared is MISSING:
            _note_item(notes, holder, name, full)  # a dict that answers to attributes
        elif isinstance(shared, types.MemberDescriptorType):
            notes.add((id(holder), name), full, functools.partial(getattr, holder, name, MISSING))
        elif has_settings and not _is_computed(shared):
            notes.add(
                (id(holder), name), full, functools.partial(inspect.getattr_static, holder, name, MISSING)
            )
        elif has_contents(holder) and name not in _SHAPE_OF_AN_ARRAY and not self._is_ours(shared):
            notes.use_whole(holder, label)  # by a method such as `items` or `mean`
        self._meet(notes, shared)

    def _is_ours(self, member: Any) -> bool:
        code = getattr(getattr(member, "fget", member), "__code__", None)
        return code is not None and code.co_filename in self._files

    def _meet(self, notes: _Notes, value: Any) -> None:
        """A frame does not give away its cells, so they are taken from each function that comes by."""
        if isinstance(value, (types.MethodType, staticmethod, classmethod)):
            value = value.__func__
        elif isinstance(value, functools.partial):
            value = value.func
        elif isinstance(value, property):
            value = value.fget
        elif kind_of(value) in ("object", "layer"):
            for name in ("__call__", "call"):
                self._meet_function(notes, getattr(type(value), name, None))
        self._meet_function(notes, value)

    def _meet_function(self, notes: _Notes, function: Any) -> None:
        if not isinstance(function, types.FunctionType):
            return
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            notes.cells[name][id(cell)] = cell
        self._meet_function(notes, vars(function).get("__wrapped__"))

    def _keras_attribute(self, holder: Any, own: dict[str, Any], name: str) -> None:
        notes = self._notes
        if notes is None:
            return
        setting = name.lstrip("_")
        # Setting it on one layer sets it on all that the layer holds.
        if setting == "trainable" and notes.reconfigured:
            return
        label = f"{own.get('name') or own.get('_name') or type(holder).__name__}.{setting}"
        kind = ContentsGuard if internals.is_keras_structure(name) else Guard
        notes.add(
            (id(own), name), label, functools.partial(internals.keras_setting, own, name, MISSING), kind
        )

    @contextlib.contextmanager
    def _environment_watched(self) -> Iterator[None]:
        mapping = type(os.environ)
        fetch = mapping.__getitem__

        def read(name: str) -> Any:
            with contextlib.suppress(KeyError):
                return fetch(os.environ, name)
            return MISSING

        def watched(environment: Any, name: Any) -> Any:
            if self._notes and environment is os.environ and isinstance(name, str):
                self._notes.add(("environment", name), f"os.environ[{name!r}]", functools.partial(read, name))
            return fetch(environment, name)

        mapping.__getitem__ = watched  # type: ignore[method-assign]
        try:
            yield
        finally:
            mapping.__getitem__ = fetch  # type: ignore[method-assign]

    @contextlib.contextmanager
    def _keras_settings_watched(self) -> Iterator[None]:
        """Keras's modules import these getters by name, so only a swap of their code reaches every caller."""
        with contextlib.ExitStack() as undo:
            for package in internals.loaded_keras_packages():
                for name in _KERAS_SETTINGS:
                    getter, label = getattr(package.backend, name), f"{package.__name__}.backend.{name}()"
                    getter = inspect.unwrap(getter)
                    if getter.__closure__ or PROBE_NAME in getter.__code__.co_names:
                        continue
                    self._keras_settings[label] = types.FunctionType(getter.__code__, getter.__globals__)
                    undo.callback(setattr, getter, "__code__", getter.__code__)
                    getter.__code__ = eval(f"lambda: {PROBE_NAME}.reads.keras_setting({label!r})").__code__
            yield

    def keras_setting(self, label: str) -> Any:
        read = self._keras_settings[label]
        if self._notes:
            self._notes.add(label, label, read)
        return read()


def _note_item(notes: _Notes, holder: Any, key: Any, label: str) -> None:
    if not has_contents(holder):
        return
    if not _is_plain_key(key) and not isinstance(key, slice):
        notes.use_whole(holder, label)
        return
    place = (id(holder), repr(key) if isinstance(key, slice) else key)
    if isinstance(holder, dict):
        notes.add(place, label, functools.partial(dict.get, holder, key, MISSING))
    elif type(holder) is np.ndarray or isinstance(key, slice):
        notes.add(place, label, functools.partial(_item, holder, key), ContentsGuard)
    else:
        notes.add(place, label, functools.partial(_item, holder, key))


def _item(holder: Any, key: Any) -> Any:
    try:
        return holder[key]
    except (LookupError, TypeError):
        return MISSING


def _itself(value: Any) -> Any:
    return value


def _is_plain_key(key: Any) -> bool:
    if isinstance(key, tuple):
        return all(map(_is_plain_key, key))
    return key is None or isinstance(key, (str, bytes, int, float, np.integer, enum.Enum))


def _own_attributes(holder: Any) -> dict[str, Any]:
    try:
        own = object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}
    return own if isinstance(own, dict) else {}


def _is_computed(member: Any) -> bool:
    """A method or a property. The project's own have probes inside."""
    return hasattr(type(member), "__get__")
