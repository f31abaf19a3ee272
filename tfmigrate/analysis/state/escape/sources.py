"""Where the value of an expression came from. Whatever held it on the way still has it."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import signatures, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Function
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, lifetime
from tfmigrate.analysis.state.escape import callees, passing, uses, variables
from tfmigrate.analysis.state.escape.callees import LibraryCall
from tfmigrate.analysis.state.escape.path import Path, reverse
from tfmigrate.analysis.state.escape.trail import Trail
from tfmigrate.semantics.model import RECEIVER


def back(trail: Trail, module: Module, node: ast.AST, path: Path) -> None:
    if isinstance(node, ast.Constant) or not _may_be_wanted(trail, module, node, path):
        return
    if variable := variables.owner_of(trail.project, module, node):
        of_variable(trail, *variable, path)
        return
    match node:
        case ast.Attribute():
            _attribute(trail, module, node, path)
        case ast.Subscript(container):
            route = uses.item_route(trail, module, node)
            if route is not None:
                trail.follow("back", module, container, trail.moved(path, reverse(route), is_back=True))
        case ast.Call():
            _call(trail, module, node, path)
        case ast.expr():
            _operands(trail, module, node, path)


def _may_be_wanted(trail: Trail, module: Module, node: ast.AST, path: Path) -> bool:
    """An empty container says nothing of what it will hold, so only the object itself is judged by its type."""
    return not path.is_object or trail.may_matter(module, node, path)


def _operands(trail: Trail, module: Module, node: ast.expr, path: Path) -> None:
    for child in ast.iter_child_nodes(node):
        operand, parent = (child.value, child) if isinstance(child, ast.Starred) else (child, node)
        if isinstance(operand, ast.expr) and (route := uses.route_to(trail, module, operand, parent)):
            trail.follow("back", module, operand, trail.moved(path, reverse(route[1]), is_back=True))
    if isinstance(node, ast.NamedExpr):
        trail.follow("bind", module, node.target, path)


def of_variable(trail: Trail, owner: Scope, name: str, path: Path) -> None:
    if not trail.is_new("sources", owner, name, path):
        return
    variables.into_variable(trail, owner, name, path)
    for binding in owner.bindings.get(name, ()):
        if isinstance(binding, ast.arg):
            _parameter(trail, owner, binding, path)
        else:
            trail.follow("source", owner.module, binding, path)
    for module, store in trail.analysis.set_elsewhere(owner, name) if owner.kind == "module" else ():
        trail.follow("source", module, store, path)


def source(trail: Trail, module: Module, target: ast.AST, path: Path) -> None:
    """What a target is given."""
    parent = module.parent(target)
    if isinstance(parent, ast.Assign):
        for other in parent.targets:
            trail.follow("bind", module, other, path if other is not target else None)
    if value := lifetime.assigned(module, target):
        trail.follow("back", module, value, path)
        return
    match parent:
        case ast.NamedExpr(_, value) | ast.withitem(value):
            trail.follow("back", module, value, path)
        case ast.For(_, iterable) | ast.AsyncFor(_, iterable) | ast.comprehension(_, iterable):
            trail.follow("back", module, iterable, path.wrapped(None))
        case ast.Tuple(parts) | ast.List(parts):
            is_exact = not any(isinstance(part, ast.Starred) for part in parts)
            index = next(index for index, part in enumerate(parts) if part is target)
            trail.follow("source", module, parent, path.wrapped(index if is_exact else None))
        case ast.Starred():
            trail.follow("source", module, parent, trail.taken(path, None, is_back=True))
        case ast.ImportFrom() if isinstance(target, ast.alias):
            if origin := variables.imported_from(trail.project, module, target):
                of_variable(trail, origin, target.name, path)
        case ast.pattern() | ast.match_case():
            statement = module.statement(target)
            assert isinstance(statement, ast.Match)
            trail.follow("back", module, statement.subject, path.vague())


def _parameter(trail: Trail, function: Scope, parameter: ast.arg, path: Path) -> None:
    if function.owner_class and parameter.arg == function.receiver:
        of_instances(trail, [function.owner_class, *trail.project.subclasses(function.owner_class)], path)
        return
    if default := signatures.default_of(function, parameter):
        trail.follow("back", function.module, default, path)
    if not trail.analysis.can_seek(function.module, function.called_as):
        return
    found = callers.of(trail.analysis, function)
    for module, node in found.called:
        for match in callers.matches(trail.analysis, function, module, node):
            if match.parameter is not parameter:
                continue
            item = trail.taken(path, None, is_back=True) if match.is_packed else path
            if item:
                trail.follow(
                    "back", module, match.argument, item.wrapped(None) if match.is_unpacked else item
                )
    if path.named_from:
        return
    if found.passed:
        trail.found.lost.append(found.passed[0])
    elif callers.is_hook(function) and function.name not in callers.CONSTRUCTORS:
        trail.found.lost.append((function.module, parameter))


def of_instances(trail: Trail, classes: list[Scope], path: Path) -> None:
    """Any instance may be the one: each that is made, and each method's own."""
    if not trail.is_new("instances", *classes, path):
        return
    for method in callers.methods_of(trail.project, classes):
        if method.receiver:
            variables.into_variable(trail, method, method.receiver, path)
    for cls in classes:
        makers = callers.of_class(trail.project, cls)
        for module, node in makers.called:
            call = module.parent(node) or node
            trail.follow("onward", module, call, path)
            trail.follow("back", module, call, path)
        if trail.is_shallow and not path.named_from:
            trail.found.lost += makers.passed


def _attribute(trail: Trail, module: Module, node: ast.Attribute, path: Path) -> None:
    holder = trail.value(module, node.value)
    if node.attr == "__dict__" or (node.attr in uses.ARRAY_VIEWS and holder.may_be(Kind.ARRAY)):
        trail.follow("back", module, node.value, path)
        return
    if name := trail.project.resolve(module, node):
        for other, same in trail.project.attributes(module, node.attr):
            if trail.project.resolve(other, same) == name:
                trail.follow("onward", other, same, path)
        return
    variables.into_attribute(trail, module, holder, node.attr, path)
    for (other, store), is_sure in variables.same_attributes(trail, module, holder, node.attr):
        if isinstance(getattr(store, "ctx", None), ast.Store):
            trail.follow("source", other, store, path if is_sure else path.guessed())
    _class_members(trail, holder, node.attr, path)
    if not holder.only(values.KERAS):
        trail.follow("back", module, node.value, path.in_attribute(node.attr))


def _class_members(trail: Trail, holder: Value, name: str, path: Path) -> None:
    for cls in trail.project.classes(holder.refs):
        member = trail.project.member(cls, name)
        if member is None:
            continue
        owner, binding = member
        if isinstance(binding, Function):
            _results(trail, owner.module.index.opened_by[binding], path)
        else:
            of_variable(trail, owner, name, path)


def _call(trail: Trail, module: Module, call: ast.Call, path: Path) -> None:
    found = callees.of(trail, module, call)
    for function in found.functions:
        if function.name == "__init__" and function.owner_class:
            _constructed(trail, module, call, path)
        else:
            _results(trail, function, path)
    for function in found.namesakes:
        _results(trail, function, path.guessed())
    for library in found.library:
        if library.name == "<record>":
            _constructed(trail, module, call, path)
        _library(trail, module, library, path)


def _constructed(trail: Trail, module: Module, call: ast.Call, path: Path) -> None:
    """Its own methods have the new object too."""
    classes = trail.project.classes(trail.value(module, call.func).refs)
    for method in callers.methods_of(trail.project, classes):
        if method.receiver:
            variables.into_variable(trail, method, method.receiver, path)


def _results(trail: Trail, function: Scope, path: Path) -> None:
    """A function may give the same object to its other callers, which is seen where it returns it."""
    module, node = function.module, function.node
    if isinstance(node, ast.Lambda):
        trail.follow("back", module, node.body, path)
        return
    for inner in (inner for statement in function.body for inner in flow.walk_own(statement)):
        if isinstance(inner, ast.Return | ast.YieldFrom) and inner.value:
            trail.follow("back", module, inner.value, path)
            if function.has_decorator("cache", "lru_cache", "cached_property"):
                passing.out_of_function(trail, module, inner.value, path)
        elif isinstance(inner, ast.Yield) and inner.value:
            item = path.vague() if function.decorators else trail.taken(path, None, is_back=True)
            trail.follow("back", module, inner.value, item)


def _library(trail: Trail, module: Module, call: LibraryCall, path: Path) -> None:
    if not call.model.is_known and not call.name.startswith((".", "(")):
        # A library may give each caller the same object.
        for other, same in trail.project.calls_to(module, call.name):
            trail.follow("onward", other, same, path.guessed() if same is not call.node else None)
    if not call.model.is_known and (trail.is_shallow or path.named_from):
        trail.lose(module, call.node, call.node, path)
        return
    for key, given, is_unpacked in call.operands():
        if path.is_object and passing.is_copied_array(trail, module, call, given):
            continue
        found: list[Path | None] = []
        route = call.route(key)
        if route is not None:
            found = [trail.moved(path, reverse(route), is_back=True)]
        elif call.model.may_alias(key) and passing.is_view(trail, module, call, given):
            found = [path]
        elif call.model.may_alias(key):
            found = (
                [path.vague()] if call.model.is_known or key != RECEIVER else [path.wrapped(None).guessed()]
            )
        elif call.model.may_share_items(key):
            item = trail.taken(path, None, is_back=True)
            found = [path.wrapped(None).guessed(), item.wrapped(None) if item else None]
        for earlier in filter(None, found):
            trail.follow("back", module, given, earlier.wrapped(None) if is_unpacked else earlier)
