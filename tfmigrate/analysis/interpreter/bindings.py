"""The value of a variable, from every place in the project that binds it or adds to it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from tfmigrate.analysis.interpreter import operators, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Surroundings, grown
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project, call_of
from tfmigrate.analysis.program.scopes import Scope

Site = tuple[Module, ast.AST]
_ADD_ONE = ("append", "appendleft", "add", "insert", "setdefault")
_ADD_SEVERAL = ("extend", "extendleft", "update")
_SET_BY_NAME = ("globals", "exec", "vars")


def at_read(analysis: Surroundings, module: Module, node: ast.Name, owner: Scope) -> Value:
    reaching = owner.bindings[node.id]
    if owner is module.scope_of(node).host:
        reaching = flow.reaching(module, node, reaching)
    seen = analysis.observations.at(module, node)
    value = of_variable(analysis, owner, node.id, reaching, seen)
    if seen or not value.holds(Kind.UNKNOWN) or len(owner.bindings[node.id]) > 1:
        return value
    # This read did not run, but others of the same binding may have.
    uses = analysis.project.global_uses(owner, node.id) if analysis.observations else []
    elsewhere = values.join_all(analysis.observations.at(*use) or values.NOTHING for use in uses)
    return values.widened(elsewhere, value) if elsewhere.kinds else value


def of_variable(
    analysis: Surroundings, owner: Scope, name: str, bindings: Sequence[ast.AST], seen: Value | None
) -> Value:
    sites: list[Site] = [(owner.module, binding) for binding in bindings]
    sites += analysis.set_elsewhere(owner, name)
    derived = values.join_all(_given_by(analysis, owner, site, seen) for site in sites)
    value = values.widened(seen, derived) if seen else derived
    if value.may_be(Kind.LIST, Kind.DICT, Kind.SET) and analysis.observations:
        value = with_additions(analysis, value, _uses(analysis.project, owner, name))
    value = values.detached(value)
    is_literal = derived.is_constant and len(sites) == 1 and _is_bound_once(analysis.project, owner, name)
    return value.but(constant=derived.constant) if is_literal else value


def _given_by(analysis: Surroundings, owner: Scope, site: Site, seen: Value | None) -> Value:
    module, binding = site
    if isinstance(binding, ast.arg):
        return analysis.value_of_parameter(owner, binding)
    value = analysis.value_of_binding(module, binding)
    return values.unvarying(value) if seen and analysis.observations.ran(module, binding) else value


def _uses(project: Project, owner: Scope, name: str) -> list[Site]:
    spellings = [(owner, name), *project.copies(owner, name)]
    return [use for scope, spelling in spellings for use in project.global_uses(scope, spelling)]


def _is_bound_once(project: Project, owner: Scope, name: str) -> bool:
    module = owner.module
    if len(owner.bindings.get(name, ())) != 1:
        return False
    if any(builtin in module.index.names for builtin in _SET_BY_NAME):
        return False
    if owner.kind != "module":
        return True
    calls = project.calls_to(module, "builtins.setattr", "builtins.vars")
    return not any(call.args and project.resolve(other, call.args[0]) == owner.ref for other, call in calls)


def set_elsewhere(project: Project, owner: Scope, name: str) -> list[tuple[Module, ast.expr]]:
    """Stores to `module.name`. Whoever makes one has to name the module, or a package that exports it."""
    if owner.kind != "module":
        return []
    parts = owner.module.path.removesuffix(".py").split("/")
    words = [part for part in parts if part != "__init__"][-2:]
    found: list[tuple[Module, ast.expr]] = []
    for module in project.storing(owner.module, name):
        is_in_reach = not words or module is owner.module or any(map(module.mentions, words))
        if not is_in_reach or not project.parses(module):
            continue
        for node in module.index.attributes.get(name, ()):
            if not isinstance(node.ctx, ast.Load) and project.resolve(module, node.value) == owner.ref:
                found.append((module, node))
    return found


def assigned(analysis: Surroundings, module: Module, target: ast.AST) -> Value:
    match module.parent(target):
        case ast.Assign(_, source) | ast.NamedExpr(_, source) | ast.withitem(source):
            return analysis.value_of(module, source)
        case ast.AnnAssign(_, _, source):
            return analysis.value_of(module, source) if source else values.NOTHING
        case ast.For(_, source) | ast.comprehension(_, source):
            item = analysis.value_of_item(module, source)
            return item.but(varies=not isinstance(source, ast.Tuple | ast.List))
        case ast.AugAssign(_, _, source):
            increment = analysis.value_of(module, source)
            return values.detached(increment).but(varies=not increment.is_tensor)
        case ast.Tuple(parts) | ast.List(parts) as group:
            whole = assigned(analysis, module, group)
            return next(item for part, item in operators.unpacked(whole, parts) if part is target)
        case ast.Starred() as starred:
            return values.detached(values.container(Kind.LIST, assigned(analysis, module, starred)))
        case ast.ImportFrom() as statement if isinstance(target, ast.alias):
            if origin := analysis.project.origin(module, statement):
                return analysis.value_of_global(origin, target.name, None)
        case ast.Delete():
            return values.NOTHING
    return values.UNKNOWN


def with_additions(analysis: Surroundings, container: Value, uses: Iterable[Site]) -> Value:
    """A container with what is put into it under these names, by `append` and its kin or by an index."""
    for module, node in uses:
        key, item = _addition(analysis, module, node)
        item = values.unvarying(values.detached(item))
        item = values.unseen(item) if item.kinds and analysis.is_unrun(module, node) else item
        item = values.widened(container.item or values.NOTHING, item) if item.kinds else item
        if not item.kinds:
            continue
        if key.is_constant:
            stored = analysis.value_of_binding(module, module.parent(node) or node)
            container = values.with_entries(container, [(key.constant, stored)])
        container = grown(container.but(item=None), item)
    return container


def _addition(analysis: Surroundings, module: Module, node: ast.AST) -> tuple[Value, Value]:
    """The key and the item that one use of a container adds to it."""
    parent = module.parent(node)
    if isinstance(parent, ast.Subscript) and parent.value is node and isinstance(parent.ctx, ast.Store):
        item = assigned(analysis, module, parent)
        if isinstance(parent.slice, ast.Slice):
            return values.NOTHING, operators.element(item)
        return analysis.value_of(module, parent.slice), item
    if not isinstance(parent, ast.Attribute) or parent.attr not in (*_ADD_ONE, *_ADD_SEVERAL):
        return values.NOTHING, values.NOTHING
    call = call_of(module, parent)
    if call is None:
        return values.NOTHING, values.NOTHING
    items = [analysis.value_of(module, keyword.value) for keyword in call.keywords]
    if call.args:
        last = analysis.value_of(module, call.args[-1])
        items.append(last if parent.attr in _ADD_ONE else operators.element(last))
    return values.NOTHING, values.join_all(items)
