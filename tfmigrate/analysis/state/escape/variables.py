"""Follow an object into a variable or an attribute, to everything that reads or sets the same one."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project, Use
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, entrances
from tfmigrate.analysis.state.escape.path import Path
from tfmigrate.analysis.state.escape.trail import Trail

_FIND_MODULES = ("importlib.import_module", "builtins.__import__")
_NAMESPACES: WeakKeyDictionary[Project, dict[tuple[Scope, bool], list[Use]]] = WeakKeyDictionary()


def may_be_same(analysis: Analysis, a: Value, b: Value) -> bool:
    if not a.kinds or not b.kinds or a.may_be(Kind.UNKNOWN) or b.may_be(Kind.UNKNOWN):
        return True
    classes = analysis.project.classes(a.refs)
    if classes and any("::" in ref for ref in b.refs):
        return any(analysis.may_be_instance(b, cls) for cls in classes)
    return bool(a.kinds & b.kinds)


def is_read(module: Module, node: ast.AST) -> bool:
    """The target of `+=` is read too, and may be changed in place."""
    is_loaded = isinstance(getattr(node, "ctx", None), ast.Load)
    return is_loaded or isinstance(module.parent(node), ast.AugAssign)


def owner_of(project: Project, module: Module, node: ast.AST) -> tuple[Scope, str] | None:
    """The variable that a name, or `module.name`, means."""
    if isinstance(node, ast.Attribute):
        owner = project.scope(project.resolve(module, node.value) or "")
        return (owner, node.attr) if owner and owner.kind == "module" else None
    if not isinstance(node, ast.Name):
        return None
    if owner := module.scope_of(node).lookup(node.id):
        return owner, node.id
    for alias in module.scope.bindings.get("*", ()):
        origin = imported_from(project, module, alias)
        if origin and origin.lookup(node.id):
            return origin, node.id
    return None


def imported_from(project: Project, module: Module, alias: ast.AST) -> Scope | None:
    statement = module.parent(alias)
    return project.origin(module, statement) if isinstance(statement, ast.ImportFrom) else None


def into_variable(trail: Trail, owner: Scope, name: str, path: Path) -> None:
    if not trail.wants(path) or not trail.is_new("variable", owner, name, path):
        return
    project = trail.project
    for module, node in project.global_uses(owner, name):
        if is_read(module, node):
            trail.follow("onward", module, node, path)
    if owner.kind == "class":
        instance = values.of(Kind.OBJECT, Kind.CLASS, *values.KERAS, refs=frozenset({owner.ref}))
        into_attribute(trail, owner.module, instance, name, path)
    if owner.kind != "module":
        return
    for scope, spelling in project.copies(owner, name):
        into_variable(trail, scope, spelling, path)
    if name not in owner.bindings:  # it came in with a `*`
        for node in owner.module.index.names.get(name, ()):
            if owner.module.scope_of(node).lookup(name) is None:
                trail.follow("onward", owner.module, node, path)
    for module, node in namespaces(trail, owner):
        trail.follow("onward", module, node, path.wrapped(name))


def same_attributes(trail: Trail, module: Module, holder: Value, name: str) -> Iterator[tuple[Use, bool]]:
    """Each use of an attribute on an object that may be `holder`, and whether their types agree."""
    nearby = [(module, node) for node in module.index.attributes.get(name, ())]
    for other, node in (
        trail.project.attributes(module, name) if trail.analysis.can_seek(module, name) else nearby
    ):
        value = trail.value(other, node.value)
        if may_be_same(trail.analysis, holder, value):
            yield (other, node), all(v.kinds and not v.may_be(Kind.UNKNOWN) for v in (holder, value))


def into_attribute(trail: Trail, module: Module, holder: Value, name: str, path: Path) -> None:
    if not trail.wants(path) or not trail.is_new("attribute", holder.kinds, holder.refs, name, path):
        return
    for (other, node), is_sure in same_attributes(trail, module, holder, name):
        if is_read(other, node):
            trail.follow("onward", other, node, path if is_sure else path.guessed())


def namespaces(trail: Trail, owner: Scope) -> list[Use]:
    """Expressions for a module itself or for its globals, other than to name one of its members."""
    known = _NAMESPACES.setdefault(trail.project, {})
    if (owner, trail.wants_proof) not in known:
        elsewhere = _given_to_setattr if trail.wants_proof else _in_other_modules
        known[owner, trail.wants_proof] = [*_own_globals(owner), *elsewhere(trail.project, owner)]
    return known[owner, trail.wants_proof]


def only_gives_members(project: Project, module: Module, node: ast.expr) -> bool:
    """A module that is loaded by name, of which the code only calls or reads what it has."""
    if not isinstance(node, ast.Call) or project.resolve(module, node.func) not in _FIND_MODULES:
        return False
    match module.parent(node):
        case ast.Assign([ast.Name(name) as target]) if owner := module.scope_of(target).lookup(name):
            uses = [use for use in project.global_uses(owner, name) if use[1] is not target]
            return not project.copies(owner, name) and all(_is_looked_into(*use) for use in uses)
    return _is_looked_into(module, node)


def _is_looked_into(module: Module, node: ast.expr) -> bool:
    match module.parent(node):
        case ast.Attribute(_, name, ast.Load()):
            return not name.startswith("__")
        case ast.Call(ast.Name("getattr" | "hasattr"), [holder, *_]):
            return holder is node
    return False


def _own_globals(owner: Scope) -> Iterator[Use]:
    module = owner.module
    for name in ("globals", "vars", "locals"):
        for node in module.index.names.get(name, ()):
            call = callers.call_of(module, node)
            if call and not call.args and (name == "globals" or module.scope_of(call) is owner):
                yield module, call


def _given_to_setattr(project: Project, owner: Scope) -> Iterator[Use]:
    for module, call in project.calls_to(owner.module, "builtins.setattr"):
        if call.args and project.resolve(module, call.args[0]) == owner.ref:
            yield module, call.args[0]


def _in_other_modules(project: Project, owner: Scope) -> Iterator[Use]:
    module = owner.module
    yield from _looked_up(project, module)
    for loader in dict.fromkeys(load.module for load in project.loads_of(module)):
        made = project.calls_to(module, "importlib.util.module_from_spec")
        yield from ((other, call) for other, call in made if other is loader)
    importers = {other: None for other, _ in entrances.imports(project, module)}
    for other in importers:
        for node in _imported_names(other):
            outermost = _naming_module(project, other, node, owner)
            if outermost and getattr(other.parent(outermost), "attr", "__dict__") == "__dict__":
                yield other, outermost


def _looked_up(project: Project, module: Module) -> Iterator[Use]:
    """`sys.modules[…]` and `import_module(…)`, unless they name another module."""
    found: list[tuple[Module, ast.expr, ast.expr]] = []
    for other, node in project.attributes(module, "modules"):
        lookup = other.parent(node)
        if isinstance(lookup, ast.Subscript) and project.resolve(other, node) == "sys.modules":
            found.append((other, lookup, lookup.slice))
    found += [
        (other, call, call.args[0]) for other, call in project.calls_to(module, *_FIND_MODULES) if call.args
    ]
    for other, lookup, name in found:
        match name:
            case ast.Name("__name__"):
                is_meant = other is module
            case ast.Constant(str(dotted)):
                is_meant = dotted == "__main__" or project.find_module(dotted, other.path) == module.path
            case _:
                is_meant = True
        if is_meant:
            yield other, lookup


def _imported_names(module: Module) -> Iterator[ast.Name]:
    spellings = {(a.asname or a.name).partition(".")[0]: None for s in module.index.imports for a in s.names}
    for spelling in spellings:
        yield from module.index.names.get(spelling, ())


def _naming_module(project: Project, module: Module, node: ast.expr, owner: Scope) -> ast.expr | None:
    while project.resolve(module, node) != owner.ref:
        parent = module.parent(node)
        if not isinstance(parent, ast.Attribute):
            return None
        node = parent
    return node
