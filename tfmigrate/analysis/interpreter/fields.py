"""The value of an attribute, from every place in the project that stores it or adds to it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import bindings, values
from tfmigrate.analysis.interpreter.bindings import Site
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Surroundings
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project, call_of
from tfmigrate.analysis.program.scopes import Scope

_CONTAINERS = {
    "builtins.list": Kind.LIST,
    "builtins.dict": Kind.DICT,
    "builtins.set": Kind.SET,
    "collections.deque": Kind.LIST,
}


def may_be_instance(project: Project, value: Value, cls: Scope) -> bool:
    others = project.classes(value.refs)
    return any(cls in project.bases(other) or other in project.bases(cls) for other in others)


def stored(analysis: Surroundings, module: Module, refs: frozenset[str], name: str) -> Value:
    """`refs` are the classes that the holder may have, and `module` is where it is read."""
    project, sites = analysis.project, stores(analysis, module, refs, name)
    if not sites:
        return values.NOTHING
    options = [_default(analysis, *site) or analysis.value_of_binding(*site) for site in sites]
    for cls in _family(project, refs):
        options += _constructor_arguments(analysis, cls, name)
    value = values.detached(values.join_all(options)).but(varies=False)
    if value.may_be(Kind.LIST, Kind.DICT, Kind.SET) and analysis.observations:
        uses = [
            (m, node) for m, node in project.attributes(module, name) if _may_hold(analysis, m, node, refs)
        ]
        value = bindings.with_additions(analysis, value, uses)
    if values.known(value).kinds:
        return values.known(value)
    # Even so, this shows that the attribute is data and no method.
    return values.EXTERNAL if value.external or value.guessed or not value.kinds else values.UNKNOWN


def _default(analysis: Surroundings, module: Module, target: ast.AST) -> Value | None:
    """What an instance gets from `dataclasses.field`, which is not the `Field` itself."""
    call = getattr(module.parent(target), "value", None)
    if not isinstance(call, ast.Call) or analysis.project.resolve(module, call.func) != "dataclasses.field":
        return None
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    if "default" in given:
        return analysis.value_of(module, given["default"])
    match given.get("default_factory"):
        case None:
            return values.UNKNOWN
        case ast.Lambda(_, made):
            return analysis.value_of(module, made)
        case factory if kind := _CONTAINERS.get(analysis.project.resolve(module, factory) or ""):
            return values.of(kind)
    return values.UNKNOWN


def stores(analysis: Surroundings, module: Module, refs: frozenset[str], name: str) -> list[Site]:
    sites = [site for cls in _family(analysis.project, refs) for site in _own_stores(cls, name)]
    if analysis.observations:
        found = analysis.project.attributes(module, name, maybe_stored=True)
        others = [
            (m, node) for m, node in found if isinstance(node.ctx, ast.Store) and (m, node) not in sites
        ]
        sites += [(m, node) for m, node in others if _may_hold(analysis, m, node, refs)]
    return sites


def _family(project: Project, refs: frozenset[str]) -> list[Scope]:
    bases = (base for cls in project.classes(refs) for base in project.bases(cls))
    return sorted({base for base in bases if isinstance(base, Scope)}, key=lambda scope: scope.ref)


def _own_stores(cls: Scope, name: str) -> Iterator[Site]:
    module = cls.module
    for binding in cls.bindings.get(name, ()):
        if binding not in module.index.opened_by:
            yield module, binding
    for node in module.index.attributes.get(name, ()):
        if isinstance(node.ctx, ast.Store) and module.scope_of(node).host.owner_class is cls:
            yield module, node


def _may_hold(analysis: Surroundings, module: Module, node: ast.Attribute, refs: frozenset[str]) -> bool:
    """Whether `node` may be an attribute of an object of one of these classes."""
    project = analysis.project
    holder = analysis.value_of(module, node.value)
    if classes := project.classes(refs):
        return any(may_be_instance(project, holder, cls) for cls in classes)
    return holder.may_be(Kind.OBJECT) and not refs.isdisjoint(holder.refs)


def _constructor_arguments(analysis: Surroundings, cls: Scope, name: str) -> list[Value]:
    """What the calls of a dataclass, or of a class like one, give to one of its fields."""
    project = analysis.project
    if not analysis.can_seek(cls.module, cls.name) or name not in _declared_fields(project, cls):
        return []
    found = []
    for made in (cls, *project.subclasses(cls)):
        if project.member(made, "__init__"):
            continue
        for module, node in project.references(made):
            call = call_of(module, node)
            argument = call and _argument(call, _declared_fields(project, made), name)
            if argument:
                value = analysis.value_of(module, argument)
                found.append(values.unseen(value) if analysis.is_unrun(module, argument) else value)
    return found


def _declared_fields(project: Project, cls: Scope) -> list[str]:
    names = []
    for base in reversed(project.bases(cls)):
        if isinstance(base, Scope):
            annotated = [statement.target for statement in base.body if isinstance(statement, ast.AnnAssign)]
            names += [target.id for target in annotated if isinstance(target, ast.Name)]
    return list(dict.fromkeys(names))


def _argument(call: ast.Call, declared: list[str], name: str) -> ast.expr | None:
    for keyword in call.keywords:
        if keyword.arg == name:
            return keyword.value
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return None
    return dict(zip(declared, call.args, strict=False)).get(name)
