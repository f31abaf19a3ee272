"""Read the Python of another library, for what it could do on the paths that a trace did not take.

It reads bytecode, which every function has. TensorFlow's own packages are written to be traced, and are not read.
"""

from __future__ import annotations

import dis
import functools
import inspect
import os
import sys
import sysconfig
import types
from collections.abc import Container, Iterator
from typing import Any

from .describe import kind_of
from .messages import OF_TENSORFLOW

_TRUSTED = (*OF_TENSORFLOW, "numpy", __name__.partition(".")[0])
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_CHANCE = ("random", "_random", "numpy.random", "secrets", "uuid")
_CLOCKS = ("time", "datetime")
_FILES = ("builtins.open", "builtins.input", "io.open", "_io.open")
_OUTPUT = ("builtins.print", "logging", "absl.logging")
_MAKERS = ("__init__", "__new__", "__post_init__", "build")
_GROWERS = ("append", "extend", "insert", "update", "pop", "clear")
_MOST_FUNCTIONS = 1_000


def package_of(value: Any) -> str:
    """Of a function or a class, and otherwise of the value's class."""
    owner = value if inspect.isroutine(value) or isinstance(value, type) else type(value)
    return str(getattr(owner, "__module__", None) or "builtins").partition(".")[0]


@functools.cache
def is_standard(package: str) -> bool:
    module = sys.modules.get(package)
    path = getattr(module, "__file__", None)
    if path is None:
        return package in sys.builtin_module_names
    return bool(path.startswith(_STANDARD)) and "-packages" not in path[len(_STANDARD) :]


def is_foreign(package: str) -> bool:
    return package not in _TRUSTED and not is_standard(package)


class Reader:
    """`note_call` is a profiler. It collects the functions of `packages` that run, and those that they call."""

    def __init__(self, packages: set[str], project: Container[str]) -> None:
        self.packages, self._project = packages, project
        self.problem = ""
        self.may_print = False
        self.data: list[Any] = []  # the globals that the code names, and its classes
        self.ran_in_project: set[types.CodeType] = set()
        self._found: dict[types.CodeType, dict[str, Any]] = {}
        self._classes: dict[type, None] = {}
        self._words: set[str] = set()

    def note_call(self, frame: types.FrameType, event: str, called: Any) -> None:
        code = frame.f_code
        if event == "c_call" and code in self._found:
            self._meet(called, _dotted(called), code, has_run=True)
        elif event == "call" and code.co_filename in self._project:
            self.ran_in_project.add(code)
        elif event == "call" and code.co_flags & inspect.CO_NEWLOCALS:
            module = str(frame.f_globals.get("__name__"))
            package, caller = module.partition(".")[0], frame.f_back
            if caller and caller.f_code in self._found:
                self._check(f"{module}.{code.co_name}", caller.f_code, has_run=True)
            elif package not in self.packages:
                return
            if is_foreign(package):
                self._found.setdefault(code, frame.f_globals)
                self._add_class(type(frame.f_locals.get("self")))

    def read(self) -> None:
        """All that ran, and all that it names."""
        done: set[types.CodeType] = set()
        while waiting := [code for code in self._found if code not in done]:
            if len(self._found) > _MOST_FUNCTIONS:
                self._refuse("it reaches too much code to read")
                return
            for code in waiting:
                done.add(code)
                self._read(code, self._found[code])
            for cls in list(self._classes):
                for word in self._words & vars(cls).keys():
                    self._add_function(vars(cls)[word])

    def _read(self, code: types.CodeType, names: dict[str, Any]) -> None:
        self.packages.add(str(names.get("__name__")).partition(".")[0])
        self._words.update(code.co_names)
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                self._found.setdefault(inner, names)
        is_maker = code.co_name in _MAKERS
        for step in dis.get_instructions(code):
            if step.opname == "STORE_GLOBAL" or (step.opname == "STORE_ATTR" and not is_maker):
                self._refuse(f"its `{code.co_name}` sets `{step.argval}`")
            elif step.opname == "IMPORT_NAME":
                self._check(step.argval, code)
        for is_global, (first, *rest) in _chains(code):
            is_kept = first in names if is_global else first == "self" and len(rest) > 1
            if is_kept and rest and rest[-1] in _GROWERS and not is_maker:
                if not isinstance(names.get(first), types.ModuleType):
                    self._refuse(f"its `{code.co_name}` changes `{'.'.join([first, *rest[:-1]])}`")
            if is_global:
                self._follow(names.get(first, vars(sys.modules["builtins"]).get(first)), rest, code)

    def _follow(self, value: Any, attributes: list[str], user: types.CodeType) -> None:
        name = ""
        for attribute in attributes:
            if not isinstance(value, types.ModuleType):
                break
            name, value = f"{value.__name__}.{attribute}", vars(value).get(attribute)
        self._meet(value, name or _dotted(value), user)

    def _meet(self, value: Any, name: str, user: types.CodeType, has_run: bool = False) -> None:
        is_generator = "rng" in (kind_of(value), kind_of(_receiver(value)))
        self._check("random" if is_generator else name, user, has_run)
        if isinstance(value, type):
            self._add_class(value)
            self._words.update(_MAKERS, ["__call__"])
        elif inspect.isbuiltin(value) and value.__module__ and is_foreign(package_of(value)):
            if not has_run or _receiver(value) is None:
                self._refuse(f"its `{user.co_name}` calls `{name}`, which is not Python")
        elif inspect.isroutine(value) or hasattr(type(value), "cache_info"):
            self._add_function(value)
        elif not isinstance(value, types.ModuleType):
            self.data.append(value)

    def _check(self, name: str, user: types.CodeType, has_run: bool = False) -> None:
        if _is_in(name, _CHANCE):
            self._refuse(f"its `{user.co_name}` draws outside TensorFlow")
        elif _is_in(name, _CLOCKS):
            self._refuse(f"its `{user.co_name}` reads the clock")
        elif _is_in(name, _FILES):
            self._refuse(f"its `{user.co_name}` reads or writes outside the program")
        elif _is_in(name, _OUTPUT):
            self.may_print = True
            if has_run:
                self._refuse(f"its `{user.co_name}` prints or logs")

    def _add_class(self, cls: type) -> None:
        for base in cls.__mro__:
            path = getattr(sys.modules.get(base.__module__), "__file__", None)
            if base not in self._classes and is_foreign(package_of(base)) and path not in self._project:
                self._classes[base] = None
                self.data.append(base)

    def _add_function(self, function: Any) -> None:
        for way in ("__func__", "fget", "__wrapped__"):
            if inner := inspect.getattr_static(function, way, None) and getattr(function, way):
                self._add_function(inner)
        if inspect.isfunction(function) and function.__code__.co_filename not in self._project:
            if is_foreign(str(function.__globals__.get("__name__")).partition(".")[0]):
                self._found.setdefault(function.__code__, function.__globals__)

    def _refuse(self, problem: str) -> None:
        self.problem = self.problem or problem


def _receiver(value: Any) -> Any:
    owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
    return None if isinstance(owner, types.ModuleType) else owner


def _dotted(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    has_name = inspect.isroutine(value) or isinstance(value, type)
    owner = value if has_name else type(value)
    return f"{getattr(owner, '__module__', None)}.{getattr(owner, '__name__', '')}"


def _is_in(name: str, prefixes: tuple[str, ...]) -> bool:
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)


def _chains(code: types.CodeType) -> Iterator[tuple[bool, list[str]]]:
    """Each dotted name that is loaded, and whether it starts at a global."""
    chain: list[str] = []
    is_global = False
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and chain:
            chain.append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            if chain:
                yield is_global, chain
            is_global = step.opname == "LOAD_GLOBAL"
            # From Python 3.13, one step may load two locals.
            name = step.argval[-1] if isinstance(step.argval, tuple) and step.argval else step.argval
            chain = [name] if is_global or "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF" else []
