"""Which of the project's files an import means, and which files can end up in one process."""

from __future__ import annotations

import ast
import posixpath
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from tfmigrate.analysis.program.module import Module
from tfmigrate.errors import CannotProceed

_FRAMEWORKS = ("tensorflow", "numpy", "keras", "tf_keras")
_UNINDENTED_LINE = re.compile(r"\n(?=[\w@])")
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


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

    def named(self, name: str) -> str | None:
        """Any file that a dotted name can mean."""
        return next(iter(self._by_suffix.get(name, ())), None)

    def _is_through_root(self, name: str) -> bool:
        return bool(self._package) and name.partition(".")[0] == self._package

    def find(self, name: str, importer: str, level: int = 0) -> str | None:
        """The path of an imported module, if it is the project's."""
        if level:
            return self._relative(name, importer, level)
        if self._is_through_root(name):
            return self.named(name)
        candidates = [
            path for path in self._by_suffix.get(name, ()) if self._is_visible(path, name, importer)
        ]
        return max(candidates, key=lambda path: len(posixpath.commonprefix([path, importer])), default=None)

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
    def _importers(self) -> dict[str, set[str]]:
        graph: dict[str, set[str]] = defaultdict(set)
        for path, imported in self._imported.items():
            for other in imported:
                graph[other].add(path)
        return graph

    def imported_by(self, paths: Iterable[str]) -> set[str]:
        return _closure(paths, self._imported)

    def importing(self, paths: Iterable[str]) -> set[str]:
        return _closure(paths, self._importers)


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
