"""The expressions that may have made an object, found by going back through names, calls and attributes."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import fields, signatures
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, lifetime
from tfmigrate.analysis.state.answers import Site

_SET_BY_NAME = ("setattr", "__dict__", "globals", "exec")
# These give back the very tensor that they are given.
_GIVE_BACK = ("tensorflow.convert_to_tensor", "tensorflow.cast")


@dataclass(frozen=True)
class Source:
    """`route` holds each place that the object passes, from where it is used back to `node`."""

    module: Module
    node: ast.AST
    route: tuple[Site, ...]


def sources(
    analysis: Analysis, module: Module, node: ast.AST, in_containers: bool = False
) -> Iterator[Source]:
    """Where a way cannot be followed, its last place counts as a source.

    With `in_containers`, a container stands for all that is seen to be put into it, which may not be all it holds.
    """
    pending: list[tuple[Site, ...]] = [((module, node),)]
    seen = {node}
    for route in pending:
        earlier = _in_container(analysis, *route[-1]) if in_containers else []
        earlier += _earlier(analysis, *route[-1])
        if not earlier or route[-1] in earlier:
            yield Source(*route[-1], route)
        for site in earlier:
            if site[1] not in seen:
                seen.add(site[1])
                pending.append((*route, site))


def _earlier(analysis: Analysis, module: Module, node: ast.AST) -> list[Site]:
    """The node itself is among these if they may not be all."""
    match node:
        case ast.IfExp(_, first, second):
            return [(module, first), (module, second)]
        case ast.BoolOp(_, parts):
            return [(module, part) for part in parts]
        case ast.Name(ctx=ast.Load()):
            return _bindings(analysis, module, node)
        case ast.Attribute(ctx=ast.Load()):
            return _stores(analysis, module, node)
        case ast.Name() | ast.Attribute():
            value = lifetime.assigned(module, node)
            return [(module, value)] if value else []
        case ast.arg():
            return _arguments(analysis, module, node)
        case ast.Call():
            return _results(analysis, module, node)
    return []


def _bindings(analysis: Analysis, module: Module, node: ast.Name) -> list[Site]:
    owner = module.scope_of(node).lookup(node.id)
    if owner is None:
        return []
    bindings = owner.bindings[node.id]
    if owner is module.scope_of(node).host:
        bindings = flow.reaching(module, node, bindings)
    found: list[Site] = [(module, binding) for binding in bindings]
    found += analysis.set_elsewhere(owner, node.id)
    return [*found, (module, node)] if owner.kind == "module" and _sets_by_name(analysis, module) else found


def _sets_by_name(analysis: Analysis, module: Module) -> bool:
    return any(analysis.project.mentioning(module, word) for word in _SET_BY_NAME)


def _stores(analysis: Analysis, module: Module, node: ast.Attribute) -> list[Site]:
    found = fields.stores(analysis, module, analysis.value_of(module, node.value).refs, node.attr)
    has_default = any(isinstance(target, ast.Name) for _, target in found)  # a dataclass's caller may set it
    return [*found, (module, node)] if has_default or _sets_by_name(analysis, module) else found


def _arguments(analysis: Analysis, module: Module, parameter: ast.arg) -> list[Site]:
    function = module.index.opened_by[
        next(n for n in module.ancestors(parameter) if n in module.index.opened_by)
    ]
    is_open = not callers.of(analysis, function).are_known or signatures.is_starred(function, parameter)
    found: list[Site] = [(module, parameter)] if is_open else []
    default = signatures.default_of(function, parameter)
    for home, call in analysis.call_sites(function):
        if argument := signatures.argument_for(function, parameter, call):
            found.append((home, argument))
        else:
            found.append((module, default if default and not lifetime.is_unpacking(call) else parameter))
    return found


def _results(analysis: Analysis, module: Module, call: ast.Call) -> list[Site]:
    if call.args and analysis.project.resolve(module, call.func) in _GIVE_BACK:
        return [(module, call.args[0]), (module, call)]
    found: list[Site] = [(module, call)]
    for function in _callees(analysis, module, call):
        if isinstance(function.node, ast.Lambda):
            found.append((function.module, function.node.body))
            continue
        jumps = (jump for statement in function.body for jump in flow.jumps(statement))
        found += [
            (function.module, jump.value) for jump in jumps if isinstance(jump, ast.Return) and jump.value
        ]
    return found


def _callees(analysis: Analysis, module: Module, call: ast.Call) -> list[Scope]:
    project = analysis.project
    refs = sorted(analysis.value_of(module, call.func).refs)
    found = [scope for scope in map(project.scope, refs) if scope and scope.kind == "function"]
    members = (project.member(cls, name) for cls in project.classes(refs) for name in ("call", "__call__"))
    return found + [
        cls.module.index.opened_by[node]
        for cls, node in filter(None, members)
        if isinstance(node, ast.FunctionDef)
    ]


def _in_container(analysis: Analysis, module: Module, node: ast.AST) -> list[Site]:
    match node, module.parent(node):
        case ast.Tuple(parts, ast.Load()) | ast.List(parts, ast.Load()) | ast.Dict(_, parts), _:
            return [(module, part) for part in parts]
        case ast.Subscript(part, _, ast.Load()) | ast.ListComp(part) | ast.DictComp(_, part), _:
            return [(module, part)]
        case ast.Call(ast.Name("zip" | "enumerate" | "list" | "tuple" | "reversed"), parts), _:
            return [(module, part) for part in parts]
        case _, ast.For(target, over) | ast.comprehension(target, over) if target is node:
            return [(module, over)]
        case _, ast.Assign(_, value) if isinstance(node, ast.Tuple):
            return [(module, value)]
        case _, ast.Tuple(ctx=ast.Store()) as whole if lifetime.assigned(module, node) is None:
            return [(module, whole)]
        case ast.Name(name, ast.Load()), _:
            owner = module.scope_of(node).lookup(name)
            uses = (use for use in module.index.names[name] if module.scope_of(use).lookup(name) is owner)
            return [site for use in uses for site in _added(module, use)]
        case ast.Attribute(_, name, ast.Load()), _:
            return [site for use in analysis.project.attributes(module, name) for site in _added(*use)]
    return []


def _added(module: Module, container: ast.AST) -> list[Site]:
    match parent := module.parent(container):
        case ast.Attribute(_, "append" | "extend") if call := callers.call_of(module, parent):
            return [(module, item) for item in call.args]
        case ast.Subscript(holder, _, ast.Store()) if holder is container:
            item = lifetime.assigned(module, parent)
            return [(module, item)] if item else []
    return []
