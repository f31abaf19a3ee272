"""Which of the project's files an import means, and which files can end up in one process."""

from __future__ import annotations

import ast
import posixpath
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from tfmigrate.analysis.program import loaders
from tfmigrate.analysis.program.loaders import Load
from tfmigrate.analysis.program.module import Module
from tfmigrate.errors import CannotProceed

_FRAMEWORKS = ("tensorflow", "numpy", "keras", "tf_keras")
_UNINDENTED_LINE = re.compile(r"\n(?=[\w@])")
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_CHANGE_OF_PATH = re.compile(r"sys\.path\.(?:insert|append|extend)\(.*")


class _Nearness(NamedTuple):
    """How likely a folder is to be first on an importer's `sys.path`, with the weightiest sign first."""

    is_beside: bool
    is_put_on_the_path: bool
    shared_folders: int
    is_above: bool
    has_no_twin: bool  # a file of the importer's own name marks a copy of the same program


def is_library(name: str) -> bool:
    first = name.partition(".")[0]
    return first in sys.stdlib_module_names or first in _FRAMEWORKS


class Imports:
    """Any folder may be on `sys.path`. `package` is the root folder's name, where the root is itself a package."""

    def __init__(self, modules: Mapping[str, Module], package: str) -> None:
        self._modules, self._package = modules, package

    @cached_property
    def _by_suffix(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = defaultdict(list)
        for path in self._modules:
            if not path.endswith(".py"):
                continue
            parts = _stem(path).split("/")
            for start in range(len(parts)):
                paths[".".join(parts[start:])].append(path)
            if self._package:
                paths[".".join([self._package, *parts]).removesuffix(".__init__")].append(path)
        return paths

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        """By its last name. One that has no `__init__.py` can be imported all the same."""
        found: dict[str, set[str]] = defaultdict(set)
        for folder in {posixpath.dirname(path) for path in self._modules}:
            while folder:
                found[posixpath.basename(folder)].add(folder)
                folder = posixpath.dirname(folder)
        return found

    def named(self, name: str, importer: str) -> str | None:
        """The nearest of the files that a dotted name can mean."""
        return self._nearest(self._by_suffix.get(name, []), name, importer)

    def _nearest(self, paths: list[str], name: str, importer: str) -> str | None:
        if len(paths) < 2:
            return next(iter(paths), None)
        return max(paths, key=lambda path: self._nearness(_home(path, name), importer))

    def _nearness(self, home: str, importer: str) -> _Nearness:
        folder, file = posixpath.split(importer)
        shared = posixpath.commonpath([home, folder])
        return _Nearness(
            is_beside=home == folder,
            is_put_on_the_path=posixpath.basename(home) in self._added_folders(importer),
            shared_folders=len(shared.split("/")) if shared else 0,
            is_above=shared == home,
            has_no_twin=file == "__init__.py" or posixpath.join(home, file) not in self._modules,
        )

    def _added_folders(self, importer: str) -> list[str]:
        """The words in the strings of its lines that change `sys.path`."""
        text = self._modules[importer].text if importer in self._modules else ""
        lines = " ".join(_CHANGE_OF_PATH.findall(text)) if "sys.path" in text else ""
        return re.findall(r"""(?<=["'/])[\w-]+(?=["'/])""", lines)

    def guesses(self, importer: str) -> set[str]:
        """The files that its imports are taken to mean, though a namesake or a library may as well be meant."""
        found = set()
        for name, level in _names_imported(self._modules[importer]):
            path = None if level or self._is_through_root(name) else self.find(name, importer)
            near = self._nearness(_home(path, name), importer) if path else None
            if path and near and not near.is_above and not near.is_put_on_the_path:
                others = (other for other in self._candidates(name, importer) if other != path)
                is_tied = any(self._nearness(_home(other, name), importer) == near for other in others)
                found |= {path} if is_tied or not near.has_no_twin else set()
        return found

    def _is_through_root(self, name: str) -> bool:
        return bool(self._package) and name.partition(".")[0] == self._package

    def find(self, name: str, importer: str, level: int = 0) -> str | None:
        """The path of an imported module, if it is the project's."""
        if level:
            return self._relative(name, importer, level)
        if self._is_through_root(name):
            return self.named(name, importer)
        path = self._nearest(self._candidates(name, importer), name, importer)
        return None if path is None or self._is_behind_a_folder(path, name, importer) else path

    def _candidates(self, name: str, importer: str) -> list[str]:
        return [path for path in self._by_suffix.get(name, ()) if self._is_visible(path, name, importer)]

    def _is_behind_a_folder(self, path: str, name: str, importer: str) -> bool:
        """The importer has a package of that name, without `__init__.py`, in its own folder or one above."""
        if importer.startswith(posixpath.join(_home(path, name), "")):
            return False
        homes = (
            folder.removesuffix(name)
            for folder in self._folders.get(name, ())
            if f"{folder}/__init__.py" not in self._modules and not importer.startswith(f"{folder}/")
        )
        near = self._nearness(_home(path, name), importer)
        return any(
            importer.startswith(home) and self._nearness(home.rstrip("/"), importer) > near for home in homes
        )

    def _relative(self, name: str, importer: str, level: int) -> str | None:
        upwards = [".."] * (level - 1)
        base = posixpath.normpath(posixpath.join(posixpath.dirname(importer), *upwards, *name.split(".")))
        for path in (posixpath.normpath(f"{base}/__init__.py"), f"{base}.py"):
            if path in self._modules:
                return path
        return None

    def _is_visible(self, path: str, name: str, importer: str) -> bool:
        if path == importer:
            return False
        home = _stem(path)[: -len(name)]
        if f"{home}__init__.py" not in self._modules:
            # Only a folder that is surely on `sys.path` hides an installed library.
            return not is_library(name) or importer.startswith(home)
        # Inside a package, `import math` does not mean a sibling called math.py.
        is_sibling = home.rstrip("/") == posixpath.dirname(importer)
        return is_sibling and not is_library(name)

    @cached_property
    def _imported(self) -> dict[str, set[str]]:
        graph: dict[str, set[str]] = {}
        for path, module in self._modules.items():
            found = {self.find(name, path, level) for name, level in _names_imported(module)}
            graph[path] = set(filter(None, found))
        return graph

    @cached_property
    def loads(self) -> list[Load]:
        return [load for module in self._modules.values() for load in self.loads_in(module)]

    def loads_in(self, module: Module) -> Iterator[Load]:
        """Under a computed name, only the files count that it could affect: itself, or by a module that both import."""
        for load in loaders.in_module(module, self._modules):
            if not load.is_named and not load.changes_what_it_loads:
                shared = _closure([module.path], self._imported)
                load = replace(load, paths=load.paths & _closure(shared, self._imported_by))
            yield load

    @cached_property
    def _imported_by(self) -> dict[str, set[str]]:
        return _reversed(self._imported)

    def _with_loads(self, loads: Iterable[Load]) -> dict[str, set[str]]:
        graph = dict(self._imported)
        for load in loads:
            graph[load.module.path] = graph[load.module.path] | load.paths
        return graph

    @cached_property
    def _surely_loaded(self) -> dict[str, set[str]]:
        return self._with_loads(load for load in self.loads if load.is_named)

    @cached_property
    def _perhaps_loaded(self) -> dict[str, set[str]]:
        return self._with_loads(self.loads)

    @cached_property
    def _surely_loaded_by(self) -> dict[str, set[str]]:
        return _reversed(self._surely_loaded)

    @cached_property
    def _perhaps_loaded_by(self) -> dict[str, set[str]]:
        return _reversed(self._perhaps_loaded)

    def imported_by(self, paths: Iterable[str]) -> set[str]:
        return _closure(paths, self._surely_loaded)

    def in_a_process_with(self, paths: Iterable[str]) -> set[str]:
        """One computed name could load any file, so two files are not joined merely because it could load either."""
        own = list(paths)
        below = _closure(_closure(own, self._surely_loaded_by), self._perhaps_loaded)
        return below | _closure(_closure(own, self._perhaps_loaded_by), self._surely_loaded)


def _reversed(graph: Mapping[str, set[str]]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = defaultdict(set)
    for path, loaded in graph.items():
        for other in loaded:
            found[other].add(path)
    return found


def _home(path: str, name: str) -> str:
    """The folder that has to be on `sys.path` for the name to mean this file."""
    return _stem(path)[: -len(name)].rstrip("/")


def _stem(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__")


def _names_imported(module: Module) -> Iterator[tuple[str, int]]:
    """Each dotted name that may be a module, with the number of dots before it."""
    pending: list[ast.AST] = list(_opening_statements(module))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = node.module or ""
            yield origin, node.level
            yield from ((f"{origin}.{alias.name}".lstrip("."), node.level) for alias in node.names)
        else:
            for block in _BLOCKS:
                pending += getattr(node, block, ())


def _opening_statements(module: Module) -> list[ast.stmt]:
    """Enough of a file to hold all its imports, which is mostly a few lines.

    A beginning that parses has ended outside every string and bracket, so it means what it does in the whole file.
    """
    last = module.text.rfind("import")
    if last < 0:
        return []
    if end := _UNINDENTED_LINE.search(module.text, last):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(module.text[: end.end()]).body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            pass
    try:
        return module.tree.body
    except CannotProceed:
        return []


def _closure(start: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    seen = set(start)
    pending = list(seen)
    while pending:
        fresh = edges.get(pending.pop(), set()) - seen
        seen |= fresh
        pending += fresh
    return seen
