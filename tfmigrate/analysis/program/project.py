"""The project's modules together: imports, what a dotted name means, and who refers to a function."""

from __future__ import annotations

import ast
import builtins
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from tfmigrate.analysis.program.module import Module, Scope
from tfmigrate.errors import CannotProceed

_ALIASES = re.compile(r"^(?:tensorflow(?:\.compat\.v2|\.python)?\.keras|tf_keras|keras\.src|keras\.api)\b")
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t]+(\([^)]*\)|.*)|import[ \t]+(.*))", re.M)
Use = tuple[Module, ast.expr]


def canonical(name: str) -> str:
    """One spelling for every way to reach Keras and TensorFlow 2."""
    name = re.sub(r"^six\.moves\.(range|zip|map|filter)$", r"builtins.\1", name)
    return _ALIASES.sub("keras", name).replace("tensorflow.compat.v2", "tensorflow")


class Project:
    """A name resolves to a dotted library name, or to a reference `path::qualname` into the project."""

    def __init__(self, modules: Iterable[Module], base: Project | None = None, package: str = "") -> None:
        """`package` is the root folder's name, where the root is itself a package."""
        self._package: str = base._package if base else package
        # For a quick look at a large project: callers and writers are sought only in the same file.
        self.is_local: bool = bool(base and base.is_local)
        self.modules = {module.path: module for module in modules}
        self._base = base
        self._resolved: dict[ast.AST, str | None] = {}
        self._references: dict[Scope, list[Use]] = {}
        self._related: dict[str, list[Module]] = {}
        self._mentioning: dict[tuple[int, str], list[Module]] = {}
        self.unparsable: dict[str, str] = base.unparsable if base else {}

    def edited(self, texts: Mapping[str, str]) -> Project:
        modules = (Module(m.source, texts[p]) if p in texts else m for p, m in self.modules.items())
        return Project(modules, self._base or self)

    def parses(self, module: Module) -> bool:
        if module.path not in self.unparsable:
            try:
                return bool(module.tree)
            except CannotProceed as error:
                self.unparsable[module.path] = str(error)
        return False

    def scope(self, ref: str) -> Scope | None:
        path, separator, qualname = ref.partition("::")
        module = self.modules.get(path) if separator else None
        return module.index.scopes.get(qualname) if module and self.parses(module) else None

    @cached_property
    def _by_suffix(self) -> dict[str, list[str]]:
        if self._base:
            return self._base._by_suffix
        paths: dict[str, list[str]] = defaultdict(list)
        for path in self.modules:
            parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
            for start in range(len(parts) if path.endswith(".py") else 0):
                paths[".".join(parts[start:])].append(path)
            if self._package and path.endswith(".py"):
                paths[".".join([self._package, *parts]).removesuffix(".__init__")].append(path)
        return paths

    def find_module(self, name: str, importer: str, level: int = 0) -> str | None:
        """The path of an imported module, if it is the project's. Any folder may be on `sys.path`."""
        folder = posixpath.dirname(importer)
        if level:
            base = posixpath.normpath(posixpath.join(folder, *[".."] * (level - 1), *name.split(".")))
            options = (posixpath.normpath(f"{base}/__init__.py"), f"{base}.py")
            return next((path for path in options if path in self.modules), None)
        if self._package and name.partition(".")[0] == self._package:
            return None if self.is_local else next(iter(self._by_suffix.get(name, ())), None)
        candidates = []
        for path in self._by_suffix.get(name, ()):
            home = path.removesuffix(".py").removesuffix("/__init__")[: -len(name)]
            # Inside a package, `import math` does not mean a sibling called math.py.
            in_package = f"{home}__init__.py" in self.modules
            if path != importer and not (in_package and (home.rstrip("/") != folder or _is_library(name))):
                candidates.append(path)
        return max(candidates, key=lambda path: len(posixpath.commonprefix([path, importer])), default=None)

    @cached_property
    def _imports(self) -> dict[str, set[str]]:
        """Read from the text, so that files with no bearing on the work are never parsed."""
        if self._base:
            return self._base._imports
        graph: dict[str, set[str]] = {}
        for path, module in self.modules.items():
            names = []
            for origin, members, plain in _IMPORT.findall(module.text):
                words = re.findall(r"[\w.]+", re.sub(r"#.*", "", members or plain))
                prefix = f"{origin}." if origin.strip(".") else origin
                names += [origin, *(prefix + word for word in words)]
            found = {self.find_module(n.lstrip("."), path, len(n) - len(n.lstrip("."))) for n in set(names)}
            graph[path] = {name for name in found if name}
        return graph

    @cached_property
    def _importers(self) -> dict[str, set[str]]:
        graph: dict[str, set[str]] = defaultdict(set)
        for path, imported in self._imports.items():
            for other in imported:
                graph[other].add(path)
        return graph

    def imported_by(self, paths: Iterable[str]) -> set[str]:
        return _closure(paths, self._imports)

    def related(self, module: Module) -> list[Module]:
        """Every module that can be in one process with this one. Separate scripts do not affect each other."""
        if self.is_local:
            return self._related.setdefault(module.path, [module])
        if module.path not in self._related:
            paths = self.imported_by(_closure([module.path], (self._base or self)._importers))
            modules = [self.modules[path] for path in sorted(paths)]
            same = next((known for known in self._related.values() if known == modules), modules)
            self._related[module.path] = same
        return self._related[module.path]

    def mentioning(self, module: Module, word: str) -> list[Module]:
        related = self.related(module)
        if (id(related), word) not in self._mentioning:
            self._mentioning[id(related), word] = [
                m for m in related if word in m.text and m.mentions(word) and self.parses(m)
            ]
        return self._mentioning[id(related), word]

    def attributes(
        self, module: Module, name: str, maybe_stored: bool = False
    ) -> Iterator[tuple[Module, ast.Attribute]]:
        """With `maybe_stored`, modules that can only read the attribute may be left out, and so go unparsed."""
        others = self.storing(module, name) if maybe_stored else self.mentioning(module, name)
        for other in filter(self.parses, others):
            for node in other.index.attributes.get(name, ()):
                yield other, node

    def storing(self, module: Module, name: str) -> list[Module]:
        return [
            other for other in self.related(module) if f".{name}" in other.text and name in other.maybe_stored
        ]

    def calls_to(self, module: Module, *names: str) -> Iterator[tuple[Module, ast.Call]]:
        """Calls of library functions, by dotted name, anywhere that can share a process with `module`."""
        for last in dict.fromkeys(name.rpartition(".")[2] for name in names):
            for other in self.mentioning(module, last):
                for node in self._spellings(other, last):
                    call = other.parent(node)
                    if (
                        isinstance(call, ast.Call)
                        and call.func is node
                        and self.resolve(other, node) in names
                    ):
                        yield other, call

    def _spellings(self, module: Module, name: str) -> Iterator[ast.expr]:
        renamed = [a.asname for i in module.index.imports for a in i.names if a.name == name and a.asname]
        for spelling in (name, *renamed):
            yield from module.index.names.get(spelling, ())
        yield from module.index.attributes.get(name, ())

    def resolve(self, module: Module, node: ast.AST) -> str | None:
        """What a name or dotted name always means, through imports and aliases; None if it can vary."""
        if node not in self._resolved:
            self._resolved[node] = None
            if isinstance(node, ast.Name):
                self._resolved[node] = self.resolve_name(module.scope_of(node), node.id)
            elif isinstance(node, ast.Attribute) and (base := self.resolve(module, node.value)):
                self._resolved[node] = self._member(base, node.attr)
        return self._resolved[node]

    def resolve_name(self, scope: Scope, name: str, seen: frozenset[str] = frozenset()) -> str | None:
        owner = scope.lookup(name)
        if owner is None:
            starred = self._starred(scope.module, name, seen)
            return starred or (f"builtins.{name}" if hasattr(builtins, name) else None)
        meanings = {self._binding(owner.module, binding, seen) for binding in owner.bindings[name]}
        return meanings.pop() if len(meanings) == 1 else None

    def _starred(self, module: Module, name: str, seen: frozenset[str]) -> str | None:
        for alias in module.scope.bindings.get("*", ())[::-1]:
            statement = module.parent(alias)
            assert isinstance(statement, ast.ImportFrom)
            path = self.find_module(statement.module or "", module.path, statement.level)
            if path is None and not hasattr(builtins, name):
                only = len(module.scope.bindings["*"]) == 1
                return canonical(f"{statement.module}.{name}") if only else None
            found = self._member(f"{path}::", name, seen) if path else None
            if found and not found.startswith("builtins."):
                return found
        return None

    def _binding(self, module: Module, binding: ast.AST, seen: frozenset[str]) -> str | None:
        parent = module.parent(binding)
        if isinstance(binding, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return module.index.opened_by[binding].ref
        if isinstance(binding, ast.alias) and isinstance(parent, ast.Import):
            return self._module_named(
                binding.name if binding.asname else binding.name.partition(".")[0], module
            )
        if isinstance(binding, ast.alias) and isinstance(parent, ast.ImportFrom):
            origin = parent.module or ""
            submodule = self.find_module(f"{origin}.{binding.name}".lstrip("."), module.path, parent.level)
            path = self.find_module(origin, module.path, parent.level)
            found = self._member(f"{path}::", binding.name, seen) if path else None
            if found or submodule or path or parent.level:
                return found or (submodule and f"{submodule}::")
            return canonical(f"{origin}.{binding.name}")
        if isinstance(parent, ast.Assign) and binding in parent.targets:
            if isinstance(parent.value, ast.Lambda):
                return module.index.opened_by[parent.value].ref
            if module.text_of(parent.value) == "sys.modules[__name__]":
                return module.scope.ref
            return self.resolve(module, parent.value)
        return None

    def _module_named(self, name: str, importer: Module) -> str:
        path = self.find_module(name, importer.path)
        return f"{path}::" if path else canonical(name)

    def _member(self, base: str, name: str, seen: frozenset[str] = frozenset()) -> str | None:
        if "::" not in base:
            # A package without `__init__.py` has no file of its own, but its modules do.
            paths = (
                self._by_suffix.get(f"{base}.{name}") if not (_is_library(base) or self.is_local) else None
            )
            return f"{paths[0]}::" if paths else canonical(f"{base}.{name}")
        scope = self.scope(base)
        if scope is None or scope.kind != "module" or f"{base}{name}" in seen:
            return None
        if name in scope.bindings or "*" in scope.bindings:
            found = self.resolve_name(scope, name, seen | {f"{base}{name}"})
            if found or name in scope.bindings:
                return found
        path = self.find_module(name, scope.module.path, 1) if base.endswith("__init__.py::") else None
        return path and f"{path}::"

    def global_uses(self, owner: Scope, name: str) -> list[Use]:
        """Every read and write of a variable, including `module.name` elsewhere."""
        module = owner.module
        uses: list[Use] = [
            (module, node)
            for node in module.index.names.get(name, ())
            if module.scope_of(node).lookup(name) is owner
        ]
        if owner.kind == "module":
            uses += [
                (m, n) for m, n in self.attributes(module, name) if self.resolve(m, n.value) == owner.ref
            ]
        return uses

    def copies(self, owner: Scope, name: str) -> list[tuple[Scope, str]]:
        """Names that `from module import name` binds elsewhere."""
        found = []
        for other in self.mentioning(owner.module, name) if owner.kind == "module" else ():
            for statement in other.index.imports:
                if not isinstance(statement, ast.ImportFrom):
                    continue
                aliases = [alias for alias in statement.names if alias.name in (name, "*")]
                if (
                    aliases
                    and self.find_module(statement.module or "", other.path, statement.level)
                    == owner.module.path
                ):
                    found += [(other.scope_of(statement), alias.asname or name) for alias in aliases]
        return found

    def references(self, function: Scope) -> list[Use]:
        """Every expression that may mean this function or class. A method is matched by its name alone."""
        if function not in self._references:
            module, name = function.module, function.name
            found: list[Use] = []
            if function.owner_class:
                found += self.attributes(module, name)
            elif function.parent:
                found += self.global_uses(function.parent, name)
                found += [
                    (other, node)
                    for other in self.mentioning(module, name)
                    if other is not module and function.parent.kind == "module"
                    for node in self._spellings(other, name)
                    if self.resolve(other, node) == function.ref
                ]
            loads = [use for use in found if isinstance(getattr(use[1], "ctx", None), ast.Load)]
            self._references[function] = list(dict.fromkeys(loads))
        return self._references[function]

    def bases(self, cls: Scope) -> list[Scope | str]:
        """The class and its ancestors, nearest first; a library class ends a line as its dotted name."""
        order: list[Scope | str] = [cls]
        for current in order:
            for base in getattr(current.node, "bases", ()) if isinstance(current, Scope) else ():
                name = self.resolve(current.module, base) or "?"  # type: ignore[union-attr]
                if (parent := self.scope(name) or name) not in order:
                    order.append(parent)
        return order

    def member(self, cls: Scope, name: str) -> tuple[Scope, ast.AST] | None:
        """The class that defines a method or class attribute, and the binding."""
        for base in self.bases(cls):
            if isinstance(base, Scope) and name in base.bindings:
                plain = [b for b in base.bindings[name] if not _is_accessor(b)]
                return base, (plain or base.bindings[name])[-1]
        return None

    def subclasses(self, cls: Scope) -> list[Scope]:
        found = [cls]
        for current in found:
            for module, node in self.references(current):
                parent = module.parent(node)
                if isinstance(parent, ast.ClassDef) and module.index.opened_by[parent] not in found:
                    found.append(module.index.opened_by[parent])
        return found[1:]


def _is_accessor(binding: ast.AST) -> bool:
    return any(
        getattr(d, "attr", "") in ("setter", "deleter") for d in getattr(binding, "decorator_list", ())
    )


def _is_library(name: str) -> bool:
    first = name.partition(".")[0]
    return first in sys.stdlib_module_names or first in ("tensorflow", "numpy", "keras", "tf_keras")


def _closure(start: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    seen = set(start)
    pending = list(seen)
    while pending:
        fresh = edges.get(pending.pop(), set()) - seen
        seen |= fresh
        pending += fresh
    return seen
