"""Find the code, run or not, that can change something after a region has been traced."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.facts import Read
from tfmigrate.analysis.interpreter.interpret import argument_for
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module, Scope, last_word, root_name
from tfmigrate.analysis.state.region import Region
from tfmigrate.semantics import catalog

Site = tuple[Module, ast.AST]
_CONSTRUCTORS = ("__init__", "__post_init__", "__new__", "build")
_CHANGES_FIRST_ARGUMENT = (
    "shuffle",
    "copyto",
    "put",
    "putmask",
    "place",
    "fill_diagonal",
    "heappush",
    "heappop",
    "at",
)
_MAX_ALIASES = 4


def changer(region: Region, read: Read) -> Site | None:
    """Some code that can make this read give another value later."""
    if read.owner:
        name = last_word(read.node)
        rebound = rebindings(region, read.owner, name) or set_by_name(region, read.owner)
        uses: Iterable[Site] = _uses_with_copies(region, read.owner, name)
    else:
        assert read.holder and isinstance(read.node, ast.Attribute)
        # What Keras computes on each read cannot be stored to.
        rebound = [] if read.value.fresh else list(_attribute_stores(region, read.holder, read.node.attr))
        uses = region.project.attributes(region.module, read.node.attr)
    if rebound:
        return rebound[0]
    if read.value.holds(values.MUTABLE) and not read.value.fresh:
        return next(
            (site for use in uses for site in _mutations(region, *use) if not _is_early(region, *site)), None
        )
    return None


def rebindings(region: Region, owner: Scope, name: str) -> list[Site]:
    """Bindings of a variable that can run after the region has. The first of all cannot."""
    sites: list[Site] = [(owner.module, binding) for binding in owner.bindings.get(name, ())]
    sites += [
        (module, node)
        for module, node in region.analysis.set_elsewhere(owner, name)
        if owner.kind == "module"
    ]
    if owner.kind == "function" and not _encloses(owner, region.scope):
        # A closure made elsewhere: only code that keeps running after it was made can rebind its cells.
        return sites[1:] or [site for site in sites if _in_loop(*site)]
    late = [site for site in sites if not isinstance(site[1], ast.arg) and not region.precedes(*site)]
    if len(sites) == 1 and not _in_loop(*sites[0]) and sites[0][0].scope_of(sites[0][1]).host is owner:
        return []
    return late


def _encloses(outer: Scope, scope: Scope | None) -> bool:
    return scope is not None and (scope is outer or _encloses(outer, scope.parent))


def _in_loop(module: Module, node: ast.AST) -> bool:
    return any(isinstance(outer, ast.For | ast.While) for outer in module.enclosing(node))


def set_by_name(region: Region, owner: Scope) -> list[Site]:
    """`globals()[…] = …`, `exec` and `setattr(module, …)` can rebind any global."""
    if owner.kind != "module":
        return []
    found: list[Site] = []
    for module, call in region.project.calls_to(
        owner.module, "builtins.globals", "builtins.exec", "builtins.setattr", "builtins.vars"
    ):
        name = getattr(call.func, "id", "")
        if name in ("setattr", "vars") and call.args:
            target = call.args[0]
            if region.project.resolve(module, target) != owner.ref and "sys.modules" not in module.text_of(
                target
            ):
                continue
        elif module is not owner.module:
            continue
        if name in ("exec", "setattr") or any(_mutations(region, module, call)):
            found.append((module, call))
    return [site for site in found if not region.precedes(*site)]


def _uses_with_copies(region: Region, owner: Scope, name: str) -> Iterator[Site]:
    project = region.project
    for binding in owner.bindings.get(name, ()):
        statement = owner.module.parent(binding)
        if isinstance(binding, ast.alias) and isinstance(statement, ast.ImportFrom):
            path = project.find_module(statement.module or "", owner.module.path, statement.level)
            if path and (origin := project.scope(f"{path}::")):
                owner, name = origin, binding.name
                break
    for scope, spelling in [(owner, name), *project.copies(owner, name)]:
        yield from project.global_uses(scope, spelling)


def _attribute_stores(region: Region, holder: Value, name: str) -> Iterator[Site]:
    sites: list[tuple[Module, ast.AST, ast.expr]] = [
        (module, node, node.value)
        for module, node in region.project.attributes(region.module, name, maybe_stored=True)
        if not isinstance(node.ctx, ast.Load)
    ]
    for module, call in region.project.calls_to(region.module, "builtins.setattr"):
        is_named = len(call.args) == 3 and getattr(call.args[1], "value", None) == name
        if is_named or (_is_computed(call) and _may_reach(region, holder, module, call.args[0])):
            sites.append((module, call, call.args[0]))
    for module, node in region.project.attributes(region.module, "__dict__"):
        sites += [(module, node, node.value) for _ in _mutations(region, module, node)][:1]
    for module, site, target in sites:
        if not _is_early(region, module, site) and may_be_same(
            region, holder, region.analysis.value_of(module, target)
        ):
            yield module, site


def _may_reach(region: Region, holder: Value, module: Module, target: ast.expr) -> bool:
    """A class that sets its own attributes by name does not set those of a library's objects."""
    is_own = getattr(target, "id", None) == module.scope_of(target).host.receiver
    return not is_own or not holder.refs or any("::" in ref for ref in holder.refs)


def _is_computed(call: ast.Call) -> bool:
    return len(call.args) == 3 and not isinstance(call.args[1], ast.Constant)


def may_be_same(region: Region, a: Value, b: Value) -> bool:
    if not a.kinds or not b.kinds or a.may_be(Kind.UNKNOWN) or b.may_be(Kind.UNKNOWN):
        return True
    classes = [scope for scope in map(region.project.scope, a.refs) if scope and scope.kind == "class"]
    if classes and any("::" in ref for ref in b.refs):
        return any(region.analysis.may_be_instance(b, cls) for cls in classes)
    return bool(a.kinds & b.kinds)


def _is_early(region: Region, module: Module, node: ast.AST) -> bool:
    """It runs while an object is being made, or before the region first runs."""
    function = module.scope_of(node).host
    if function.receiver and _changed_name(node) == function.receiver and _constructs(region, function):
        return True
    return region.precedes(module, node)


def _changed_name(node: ast.AST) -> str:
    match node:
        case ast.Call(ast.Name("setattr"), [target, *_]):
            return root_name(target)
    return root_name(node)


def _constructs(region: Region, method: Scope, depth: int = 0) -> bool:
    if method.name in _CONSTRUCTORS:
        return True
    callers = [module.scope_of(node).host for module, node in region.project.references(method)]
    return (
        bool(callers) and depth < 3 and all(c.receiver and _constructs(region, c, depth + 1) for c in callers)
    )


def _mutations(region: Region, module: Module, node: ast.AST, depth: int = 0) -> Iterator[Site]:
    """Where the container that `node` names is changed in place, also through another name."""
    parent = module.parent(node)
    stored = not isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    if (
        isinstance(parent, ast.AugAssign)
        and parent.target is node
        or stored
        and isinstance(node, ast.Subscript)
    ):
        yield module, node
    elif stored:
        # `self.table = table`: whoever passed it in can still change it.
        source = getattr(parent, "value", None)
        if isinstance(source, ast.Name) and isinstance(parent, ast.Assign) and depth < _MAX_ALIASES:
            yield from _through_sources(region, module, source, depth + 1)
    elif isinstance(parent, ast.Subscript) and parent.value is node:
        yield from _mutations(region, module, parent, depth)
    elif isinstance(parent, ast.Attribute) and parent.attr in catalog.MUTATING_METHODS:
        yield module, parent
    elif isinstance(parent, ast.keyword) and parent.arg == "out":
        yield module, node
    elif depth < _MAX_ALIASES:
        yield from _through_aliases(region, module, node, depth + 1)


def _through_sources(region: Region, module: Module, source: ast.Name, depth: int) -> Iterator[Site]:
    owner = module.scope_of(source).lookup(source.id)
    for other, use in region.project.global_uses(owner, source.id) if owner else ():
        if use is not source:
            yield from _mutations(region, other, use, depth)
    parameter = next((p for p in owner.parameters if p.arg == source.id), None) if owner else None
    for caller, call in region.analysis.call_sites(owner) if owner and parameter else ():
        argument = argument_for(owner, parameter, call)  # type: ignore[arg-type]
        if isinstance(argument, ast.Name) and depth < _MAX_ALIASES:
            yield from _through_sources(region, caller, argument, depth + 1)


def _through_aliases(region: Region, module: Module, node: ast.AST, depth: int) -> Iterator[Site]:
    parent, project = module.parent(node), region.project
    aliases: list[Site] = []
    if isinstance(parent, ast.Assign | ast.For) and node in (
        getattr(parent, "value", None),
        getattr(parent, "iter", None),
    ):
        for target in parent.targets if isinstance(parent, ast.Assign) else [parent.target]:
            if isinstance(target, ast.Name) and (owner := module.scope_of(target).lookup(target.id)):
                if region.analysis.value_of(module, target).may_be(values.MUTABLE, Kind.UNKNOWN):
                    aliases += project.global_uses(owner, target.id)
            elif isinstance(target, ast.Attribute):
                aliases += project.attributes(module, target.attr)
    call = module.parent(parent) if isinstance(parent, ast.keyword) else parent
    if isinstance(call, ast.Call) and call.func is not node:
        if last_word(call.func) in _CHANGES_FIRST_ARGUMENT and call.args[:1] == [node]:
            yield module, call
        for function in filter(None, map(project.scope, region.analysis.value_of(module, call.func).refs)):
            for parameter in function.parameters if function.kind == "function" else ():
                if argument_for(function, parameter, call) is node:
                    aliases += project.global_uses(function, parameter.arg)
    for other, use in aliases:
        if use is not node and (
            isinstance(getattr(use, "ctx", None), ast.Load) or isinstance(other.parent(use), ast.AugAssign)
        ):
            yield from _mutations(region, other, use, depth)


def late_settings(region: Region) -> Iterator[tuple[Module, ast.Attribute, Value]]:
    """Stores to attributes of Keras objects that can run after the region has."""
    for module in region.project.related(region.module):
        for node in module.index.stored_attributes if region.project.parses(module) else ():
            function = module.scope_of(node).host
            if (
                _changed_name(node) == function.receiver
                and isinstance(node.value, ast.Name)
                and node.attr != "trainable"
            ):
                continue  # a class's own attribute, which is followed where it is read
            if not _is_early(region, module, node):
                holder = region.analysis.value_of(module, node.value)
                if holder.may_be(values.KERAS) or node.attr == "trainable":
                    yield module, node, holder
