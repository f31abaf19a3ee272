"""The project's modules together: what a dotted name means, and who refers to a function."""

from __future__ import annotations

import ast
import builtins
import itertools
import re
from collections.abc import Iterable, Iterator, Set

from tfmigrate.analysis.program.imports import Imports, is_library
from tfmigrate.analysis.program.loaders import Load
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import position
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.errors import CannotProceed
from tfmigrate.semantics.declarations import Declared

Use = tuple[Module, ast.expr]

_MAX_ALIASES = 30  # in a chain; what a longer one means is not known
_ALIASES = {
    "tensorflow.compat.v1.keras": "keras",
    "tensorflow.compat.v2.keras": "keras",
    "tensorflow.compat.v2": "tensorflow",
    "tensorflow.python.eager.context.executing_eagerly": "tensorflow.executing_eagerly",
    "tensorflow.python.keras": "keras",
    "tensorflow.keras": "keras",
    "tf_keras": "keras",
    "keras.src": "keras",
    "keras.api": "keras",
    **{f"six.moves.{name}": f"builtins.{name}" for name in ("range", "zip", "map", "filter")},
}


def canonical(name: str) -> str:
    """One spelling for every way to reach Keras and TensorFlow 2."""
    for alias, meaning in _ALIASES.items():
        if f"{name}.".startswith(f"{alias}."):
            return meaning + name.removeprefix(alias)
    return name


class Project:
    """A name resolves to a dotted library name, or to a reference `path::qualname` into the project."""

    def __init__(
        self,
        modules: Iterable[Module],
        base: Project | None = None,
        package: str = "",
        declared: Declared = (),
    ) -> None:
        """`package` is the root folder's name, where the root is itself a package."""
        self.declared: Declared = (
            base.declared if base else declared
        )  # the project's own models of library calls
        self.modules = {module.path: module for module in modules}
        # No edit adds an import of one of the project's files.
        self._imports: Imports = base._imports if base else Imports(self.modules, package)
        self.unparsable: dict[str, str] = base.unparsable if base else {}
        self._base = base
        self._aliases_open = 0
        self._loads: list[Load] | None = None
        self._resolved: dict[ast.AST, str | None] = {}
        self._references: dict[Scope, list[Use]] = {}
        self._related: dict[str, list[Module]] = {}
        self._mentioning: dict[tuple[int, str], list[Module]] = {}
        self._rare: dict[tuple[int, str, int], bool] = {}
        self._storing: dict[tuple[int, str], list[Module]] = {}

    def edited(self, modules: Iterable[Module]) -> Project:
        """With these in the place of the modules of the same paths."""
        new = {module.path: module for module in modules}
        return Project((self.modules | new).values(), self._base or self)

    def parses(self, module: Module) -> bool:
        if module.path in self.unparsable:
            return False
        try:
            return bool(module.tree)
        except CannotProceed as error:
            self.unparsable[module.path] = str(error)
            return False

    def scope(self, ref: str) -> Scope | None:
        path, separator, qualname = ref.partition("::")
        if not separator or path not in self.modules:
            return None
        module = self.modules[path]
        return module.index.scopes.get(qualname) if self.parses(module) else None

    def classes(self, refs: Iterable[str]) -> list[Scope]:
        """Those of the references that are the project's classes."""
        scopes = filter(None, map(self.scope, sorted(refs)))
        return [scope for scope in scopes if scope.kind == "class"]

    def find_module(self, name: str, importer: str, level: int = 0) -> str | None:
        """The path of an imported module, if it is the project's."""
        return self._imports.find(name, importer, level)

    def origin(self, module: Module, statement: ast.ImportFrom) -> Scope | None:
        """The project's module that `from … import` takes its names from."""
        path = self.find_module(statement.module or "", module.path, statement.level)
        return self.scope(f"{path}::") if path else None

    def imported_by(self, paths: Iterable[str]) -> set[str]:
        return self._imports.imported_by(paths)

    def related(self, module: Module) -> list[Module]:
        """Every module that can be in one process with this one. Separate scripts do not affect each other."""
        if module.path not in self._related:
            modules = self.related_to_any([module.path])
            # Modules of one program share a list, and so the searches that are made in it.
            same = next((known for known in self._related.values() if known == modules), modules)
            self._related[module.path] = same
        return self._related[module.path]

    def related_to_any(self, paths: Iterable[str]) -> list[Module]:
        return [self.modules[path] for path in sorted(self._imports.in_a_process_with(paths))]

    def loads_of(self, module: Module) -> list[Load]:
        """The calls that may bring a module in without an `import`."""
        if self._loads is None:
            loading = dict.fromkeys(load.module.path for load in self._imports.loads)
            self._loads = [load for path in loading for load in self._imports.loads_in(self.modules[path])]
        return [load for load in self._loads if module.path in load.paths]

    def rests_on_a_guess(self, paths: Set[str]) -> bool:
        """One of these files is only taken to be the one that another of them imports."""
        return any(not paths.isdisjoint(self._imports.guesses(path)) for path in paths)

    def mentioning(self, module: Module, word: str) -> list[Module]:
        """The related modules in which a search of the tree for this word can find anything."""
        related = self.related(module)
        key = (id(related), word)
        if key not in self._mentioning:
            self._mentioning[key] = [
                other for other in related if other.mentions(word) and self.parses(other)
            ]
        return self._mentioning[key]

    def is_rare(self, module: Module, word: str, most: int) -> bool:
        """A search for this word would have to parse no more files than this."""
        related = self.related(module)
        key = (id(related), word, most)
        if key not in self._rare:
            having = (other for other in related if other.mentions(word))
            self._rare[key] = next(itertools.islice(having, most, None), None) is None
        return self._rare[key]

    def storing(self, module: Module, name: str) -> list[Module]:
        """The related modules, less most of those that can only read this attribute."""
        related = self.related(module)
        key = (id(related), name)
        if key not in self._storing:
            self._storing[key] = [other for other in related if _may_store(other.text, name)]
        return self._storing[key]

    def attributes(
        self, module: Module, name: str, maybe_stored: bool = False
    ) -> Iterator[tuple[Module, ast.Attribute]]:
        """With `maybe_stored`, modules that can only read the attribute may be left out, and so go unparsed."""
        others = self.storing(module, name) if maybe_stored else self.mentioning(module, name)
        for other in filter(self.parses, others):
            for node in other.index.attributes.get(name, ()):
                yield other, node

    def calls_to(self, module: Module, *names: str) -> Iterator[tuple[Module, ast.Call]]:
        """Calls of library functions, by dotted name, anywhere that can share a process with `module`."""
        for last in dict.fromkeys(name.rpartition(".")[2] for name in names):
            for other in self.mentioning(module, last):
                for node in _spellings(other, last):
                    call = call_of(other, node)
                    if call and self.resolve(other, node) in names:
                        yield other, call

    def resolve(self, module: Module, node: ast.AST) -> str | None:
        """What a name or dotted name always means, through imports and aliases; None if it can vary."""
        if node not in self._resolved:
            self._resolved[node] = None
            if isinstance(node, ast.Name):
                found = self.resolve_name(module.scope_of(node), node.id)
                self._resolved[node] = found or self._imported_last(module, node)
            elif isinstance(node, ast.Attribute) and (base := self.resolve(module, node.value)):
                self._resolved[node] = (
                    self._member(base, node.attr)
                    if "::" in base
                    else self._library_member(module, base, node.attr)
                )
        return self._resolved[node]

    def resolve_name(self, scope: Scope, name: str, seen: frozenset[str] = frozenset()) -> str | None:
        owner = scope.lookup(name)
        if owner is None:
            builtin = f"builtins.{name}" if hasattr(builtins, name) else None
            return self._starred(scope.module, name, seen) or builtin
        meanings = {self.resolve_binding(owner.module, binding, seen) for binding in owner.bindings[name]}
        return meanings.pop() if len(meanings) == 1 else None

    def _imported_last(self, module: Module, name: ast.Name) -> str | None:
        """Where a file imports or aliases two things under one name. Its functions see the last, if none can run before."""
        if module.scope_of(name).lookup(name.id) is not module.scope:
            return None
        bindings = module.scope.bindings[name.id]
        if not all(
            _is_an_alias(module, own) and module.statement(own) in module.tree.body for own in bindings
        ):
            return None
        last = max(bindings, key=position)
        if module.scope_of(name).host is module.scope:
            earlier = [own for own in bindings if position(own) < position(name)]
            return self.resolve_binding(module, max(earlier, key=position)) if earlier else None
        before = (own for own in module.tree.body if position(own) < position(module.statement(last)))
        return None if any(map(_may_run_own_code, before)) else self.resolve_binding(module, last)

    def _starred(self, module: Module, name: str, seen: frozenset[str]) -> str | None:
        stars = module.scope.bindings.get("*", [])
        for alias in reversed(stars):
            statement = module.parent(alias)
            assert isinstance(statement, ast.ImportFrom)
            path = self.find_module(statement.module or "", module.path, statement.level)
            if path:
                found = self._member(f"{path}::", name, seen)
                if found and not found.startswith("builtins."):
                    return found
            elif not hasattr(builtins, name):
                return canonical(f"{statement.module}.{name}") if len(stars) == 1 else None
        return None

    def resolve_binding(
        self, module: Module, binding: ast.AST, seen: frozenset[str] = frozenset()
    ) -> str | None:
        match binding, module.parent(binding):
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef(), _:
                return module.index.opened_by[binding].ref
            case ast.alias(name, alias), ast.Import():
                return self._module_named(name if alias else name.partition(".")[0], module)
            case ast.alias(name), ast.ImportFrom() as statement:
                return self._imported(module, statement, name, seen)
            case _, ast.Assign(targets, value) if binding in targets:
                return self._assigned(module, value)
        return None

    def _imported(
        self, module: Module, statement: ast.ImportFrom, name: str, seen: frozenset[str]
    ) -> str | None:
        origin, level = statement.module or "", statement.level
        path = self.find_module(origin, module.path, level)
        if path and (found := self._member(f"{path}::", name, seen)):
            return found
        if submodule := self.find_module(f"{origin}.{name}".lstrip("."), module.path, level):
            return f"{submodule}::"
        return None if path or level else canonical(f"{origin}.{name}")

    def _assigned(self, module: Module, value: ast.expr) -> str | None:
        match value:
            case ast.Lambda():
                return module.index.opened_by[value].ref
            case ast.Subscript(table, ast.Name("__name__")) if self.resolve(module, table) == "sys.modules":
                return module.scope.ref
        if self._aliases_open == _MAX_ALIASES:
            return None
        self._aliases_open += 1
        try:
            return self.resolve(module, value)
        finally:
            self._aliases_open -= 1

    def _module_named(self, name: str, importer: Module) -> str:
        path = self.find_module(name, importer.path)
        return f"{path}::" if path else canonical(name)

    def _member(self, base: str, name: str, seen: frozenset[str] = frozenset()) -> str | None:
        scope, ref = self.scope(base), f"{base}{name}"
        if scope is None or scope.kind != "module" or ref in seen:
            return None
        if name in scope.bindings:
            return self.resolve_name(scope, name, seen | {ref})
        if "*" in scope.bindings and (found := self.resolve_name(scope, name, seen | {ref})):
            return found
        if not base.endswith("__init__.py::"):
            return None
        path = self.find_module(name, scope.module.path, 1)
        return path and f"{path}::"

    def _library_member(self, importer: Module, base: str, name: str) -> str:
        dotted = f"{base}.{name}"
        if is_library(base):
            return canonical(dotted)
        # A package without `__init__.py` has no file of its own, but its modules do.
        path = self._imports.named(dotted, importer.path)
        return f"{path}::" if path else canonical(dotted)

    def global_uses(self, owner: Scope, name: str) -> list[Use]:
        """Every read and write of a variable, including `module.name` elsewhere."""
        module = owner.module
        uses: list[Use] = []
        for node in module.index.names.get(name, ()):
            if module.scope_of(node).lookup(name) is owner:
                uses.append((module, node))
        if owner.kind == "module":
            for other, attribute in self.attributes(module, name):
                if self.resolve(other, attribute.value) == owner.ref:
                    uses.append((other, attribute))
        return uses

    def copies(self, owner: Scope, name: str) -> list[tuple[Scope, str]]:
        """Names that `from module import name` binds elsewhere."""
        if owner.kind != "module":
            return []
        found = []
        for other in self.mentioning(owner.module, name):
            for statement in other.index.imports:
                aliases = [alias for alias in statement.names if alias.name in (name, "*")]
                if not aliases or not isinstance(statement, ast.ImportFrom):
                    continue
                if self.origin(other, statement) is owner:
                    found += [(other.scope_of(statement), alias.asname or name) for alias in aliases]
        return found

    def references(self, function: Scope) -> list[Use]:
        """Every expression that may mean this function or class. A method is matched by its name alone."""
        if function not in self._references:
            loads = [use for use in self._mentions(function) if _is_load(use[1])]
            self._references[function] = list(dict.fromkeys(loads))
        return self._references[function]

    def _mentions(self, function: Scope) -> Iterator[Use]:
        module, name = function.module, function.name
        if function.owner_class:
            uses = self.attributes(module, name)
            yield from (use for use in uses if not self._is_sought_above(*use, function.owner_class))
            return
        if function.parent is None:
            return
        yield from self.global_uses(function.parent, name)
        if function.parent.kind != "module":
            return
        for other in self.mentioning(module, name):
            if other is not module:
                nodes = _spellings(other, name)
                yield from ((other, node) for node in nodes if self.resolve(other, node) == function.ref)

    def _is_sought_above(self, module: Module, node: ast.Attribute, cls: Scope) -> bool:
        """`super().name` and `Base.name` never mean the method of a class further down."""
        if start := self.class_of_super(module, node.value):
            return start in self.bases(cls)
        named = self.scope(self.resolve(module, node.value) or "")
        return named is not None and named in self.bases(cls)[1:]

    def class_of_super(self, module: Module, node: ast.expr) -> Scope | None:
        """The class after which `super()` or `super(Class, self)` starts to look."""
        match node:
            case ast.Call(ast.Name("super"), []):
                return module.scope_of(node).host.owner_class
            case ast.Call(ast.Name("super"), [cls, _]):
                return self.scope(self.resolve(module, cls) or "")
        return None

    def bases(self, cls: Scope) -> list[Scope | str]:
        """The class and its ancestors, nearest first; a library class ends a line as its dotted name."""
        order: list[Scope | str] = [cls]
        for current in order:
            if isinstance(current, str):
                continue
            for base in getattr(current.node, "bases", ()):
                name = self.resolve(current.module, base) or "?"
                parent = self.scope(name) or name
                if parent not in order:
                    order.append(parent)
        return order

    def member(self, cls: Scope, name: str) -> tuple[Scope, ast.AST] | None:
        """The class that defines a method or class attribute, and the binding."""
        for base in self.bases(cls):
            if isinstance(base, Scope) and name in base.bindings:
                plain = [binding for binding in base.bindings[name] if not _is_accessor(binding)]
                return base, (plain or base.bindings[name])[-1]
        return None

    def method(self, cls: Scope, name: str) -> Scope | None:
        member = self.member(cls, name)
        return member[0].module.index.opened_by.get(member[1]) if member else None

    def subclasses(self, cls: Scope) -> list[Scope]:
        found = [cls]
        for current in found:
            for module, node in self.references(current):
                parent = module.parent(node)
                if isinstance(parent, ast.ClassDef) and module.index.opened_by[parent] not in found:
                    found.append(module.index.opened_by[parent])
        return found[1:]


def _is_an_alias(module: Module, binding: ast.AST) -> bool:
    match binding, module.parent(binding):
        case ast.Name(), ast.Assign(_, ast.Attribute() | ast.Name()):
            return True
    return isinstance(binding, ast.alias)


def _may_run_own_code(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ClassDef):
        return any(map(_may_run_own_code, statement.body))
    is_definition = isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef)
    return not is_definition and any(isinstance(node, ast.Call) for node in ast.walk(statement))


def call_of(module: Module, node: ast.AST) -> ast.Call | None:
    """The call in which `node` is what is called."""
    parent = module.parent(node)
    return parent if isinstance(parent, ast.Call) and parent.func is node else None


def _may_store(text: str, name: str) -> bool:
    """False only for text that cannot assign to the attribute, however it is laid out.

    An attribute comes after a dot, or first on a continued line. A target is not called, indexed or looked into.
    """
    if name not in text:
        return False
    for found in re.finditer(rf"{re.escape(name)}\b(?![(.\[])", text):
        start = text.rfind("\n", 0, found.start()) + 1
        before = text[start : found.start()].rstrip()
        if before.endswith(".") or (not before and _may_continue(text, start)):
            return True
    return False


def _may_continue(text: str, start: int) -> bool:
    """Whether the line before the one at `start` may leave a dot open."""
    line = text[text.rfind("\n", 0, max(start - 1, 0)) + 1 : start].strip()
    return not line or "#" in line or line.endswith((".", "\\"))


def _spellings(module: Module, name: str) -> Iterator[ast.expr]:
    yield from module.index.names.get(name, ())
    for statement in module.index.imports:
        for alias in statement.names:
            if alias.name == name and alias.asname:
                yield from module.index.names.get(alias.asname, ())
    yield from module.index.attributes.get(name, ())


def _is_load(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Load)


def _is_accessor(binding: ast.AST) -> bool:
    decorators = getattr(binding, "decorator_list", ())
    return any(getattr(decorator, "attr", "") in ("setter", "deleter") for decorator in decorators)
