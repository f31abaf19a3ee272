"""Where a value goes, unchanged: through names, attributes, containers, parameters and results, anywhere in the project."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Function, last_word
from tfmigrate.analysis.program.project import Use, call_of
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers
from tfmigrate.analysis.state.scene import Scene

ANY = ...
_DEEPEST = 4
# Methods that leave their argument in their object.
_KEEPING_AN_ITEM = ("append", "appendleft", "add", "insert", "put")
_KEEPING = ("extend", "update", "assign", "assign_add", "assign_sub", "update_state", "write")


@dataclass(frozen=True)
class Holder:
    """An expression that gives the value, or a container that has it under these keys."""

    module: Module
    node: ast.AST
    keys: tuple[object, ...] = ()

    def at(self, node: ast.AST) -> Holder:
        return Holder(self.module, node, self.keys)

    def inside(self, node: ast.AST, key: object = ANY) -> Holder:
        return Holder(self.module, node, (key, *self.keys)[:_DEEPEST])

    def item(self, node: ast.AST, key: object = ANY) -> Iterator[Holder]:
        """Any item of a tensor counts as the tensor."""
        if not self.keys or ANY in (key, self.keys[0]) or key == self.keys[0]:
            yield Holder(self.module, node, self.keys[1:])


def onward(scene: Scene, held: Holder) -> Iterator[Holder]:
    """The expressions that have the value next. What operators and libraries make of it is the caller's to say."""
    module, node = held.module, held.node
    match parent := module.parent(node):
        case ast.Tuple(items):
            is_fixed = not any(isinstance(item, ast.Starred) for item in items)
            yield held.inside(parent, [*map(id, items)].index(id(node)) if is_fixed else ANY)
        case ast.Dict(keys, items) if node in items:
            key = keys[[*map(id, items)].index(id(node))]
            yield held.inside(parent, _key(key)) if key else held.at(parent)
        case ast.List() | ast.Set() | ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
            yield held.inside(parent)
        case ast.Subscript(whole, index) if whole is node:
            yield from [held.at(parent)] if isinstance(index, ast.Slice) else held.item(parent, _key(index))
        case ast.Attribute():
            yield from _of_attribute(held, parent)
        case ast.IfExp(test) if test is not node:
            yield held.at(parent)
        case ast.BoolOp():
            yield held.at(parent)
        case ast.Starred():
            yield from held.item(parent)
        case ast.Assign(targets):
            yield from (read for target in targets for read in stored(scene, held.at(target)))
        case ast.AnnAssign(target) | ast.NamedExpr(target):
            yield held.at(parent)
            yield from stored(scene, held.at(target))
        case ast.For(target) | ast.comprehension(target):
            yield from (read for item in held.item(target) for read in stored(scene, item))
        case ast.Return() | ast.Lambda():
            yield from (Holder(*call, held.keys) for call in _calls_of(scene, module.scope_of(node).host))
        case ast.Yield():
            calls = _calls_of(scene, module.scope_of(node).host)
            yield from (Holder(other, call, held.keys).inside(call) for other, call in calls)
    if call := taker(module, node):
        yield from _passed(scene, held, call)


def taker(module: Module, node: ast.AST) -> ast.Call | None:
    """The call that has this for an argument."""
    parent = module.parent(node)
    if isinstance(parent, ast.keyword):
        parent = module.parent(parent)
    return parent if isinstance(parent, ast.Call) and parent.func is not node else None


def stored(scene: Scene, target: Holder) -> Iterator[Holder]:
    """The reads that may get what is put in this place."""
    match node := target.node:
        case ast.Name() | ast.arg() | ast.Attribute():
            yield from (Holder(*read, target.keys) for read in reads(scene, target.module, node))
        case ast.Subscript(whole, index):
            yield from stored(scene, target.inside(whole, _key(index)))
        case ast.Starred(rest):
            yield from stored(scene, target.inside(rest))
        case ast.Tuple(parts) | ast.List(parts):
            is_fixed = not any(isinstance(part, ast.Starred) for part in parts)
            for at, part in enumerate(parts):
                for item in target.item(part, at if is_fixed else ANY):
                    yield from stored(scene, item)


def reads(scene: Scene, module: Module, place: ast.Name | ast.arg | ast.Attribute) -> Iterator[Use]:
    """An attribute is matched by its name alone."""
    if isinstance(place, ast.Attribute):
        yield from (use for use in scene.project.attributes(module, place.attr) if _is_read(*use))
        return
    name = place.arg if isinstance(place, ast.arg) else place.id
    owner = _owner(module, place, name)
    if owner is None:
        return
    bindings = owner.bindings.get(name, [])
    is_followed = place in bindings and name not in flow.shared(module, owner.host)
    for other, use in scene.project.global_uses(owner, name):
        is_local = is_followed and isinstance(use, ast.Name) and other.scope_of(use).host is owner
        if _is_read(other, use) and (not is_local or _reaches(module, place, use, bindings)):
            yield other, use


def callees(scene: Scene, module: Module, call: ast.Call) -> list[Scope]:
    """The project's functions that a call may run."""
    entered = [enter.function for enter in scene.walk.of(facts.Enter) if enter.node is call]
    if entered or call in scene.walk.values:
        return list(dict.fromkeys(entered))
    name = scene.project.resolve(module, call.func)
    refs = [name] if name else sorted(scene.region.analysis.value_of(module, call.func).refs)
    scopes = filter(None, map(scene.project.scope, refs))
    members = (
        [scene.project.method(scope, word) for word in ("__init__", "__call__")]
        if scope.kind == "class"
        else [scope]
        for scope in scopes
    )
    return [scope for found in members for scope in found if scope and isinstance(scope.node, Function)]


def is_keeping(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Attribute) and call.func.attr in (*_KEEPING, *_KEEPING_AN_ITEM)


def _of_attribute(held: Holder, attribute: ast.Attribute) -> Iterator[Holder]:
    call = call_of(held.module, attribute)
    if call and attribute.attr in ("get", "pop", "popleft"):
        yield from held.item(call, _key(call.args[0]) if call.args else ANY)
    elif call and attribute.attr == "items":
        yield from (item.inside(call, 1).inside(call) for item in held.item(call))
    elif not call and held.keys:  # a record's field
        yield from held.item(attribute, attribute.attr if isinstance(held.keys[0], str) else ANY)


def _passed(scene: Scene, held: Holder, call: ast.Call) -> Iterator[Holder]:
    module = held.module
    functions = callees(scene, module, call)
    for function in functions:
        if isinstance(function.node, ast.Lambda):
            parameters = function.parameters
        else:
            matches = callers.matches(scene.region.analysis, function, module, call.func)
            parameters = [m.parameter for m in matches if module.contains(held.node, m.argument)]
        for parameter in parameters:
            yield from stored(scene, Holder(function.module, parameter, held.keys))
    if isinstance(call.func, ast.Attribute) and is_keeping(call) and not functions:
        holder = call.func.value
        yield from stored(
            scene, held.inside(holder) if call.func.attr in _KEEPING_AN_ITEM else held.at(holder)
        )
    elif last_word(call.func) in ("zip", "enumerate") and held.node in call.args:
        at = 1 if last_word(call.func) == "enumerate" else [*map(id, call.args)].index(id(held.node))
        yield from (item.inside(call, at).inside(call) for item in held.item(call))


def _calls_of(scene: Scene, function: Scope) -> Iterator[tuple[Module, ast.AST]]:
    """A function that is handed to a call, such as `map`, is taken to give that call's result."""
    yield from (
        (enter.module, enter.node) for enter in scene.walk.of(facts.Enter) if enter.function is function
    )
    if function.name == "__call__" or function.name == "call":
        yield from _calls_of_instances(scene, function)
    found = callers.of(scene.region.analysis, function)
    yield from ((module, call_of(module, node) or node) for module, node in found.called)
    for module, node in found.passed:
        pending, seen = [Holder(module, taker(module, node) or node)], set()
        yield module, pending[0].node
        while pending:  # under another name
            held = pending.pop()
            if call := call_of(held.module, held.node):
                yield held.module, call
            elif held not in seen and isinstance(held.module.parent(held.node), ast.Assign):
                seen.add(held)
                pending += onward(scene, held)


def _calls_of_instances(scene: Scene, method: Scope) -> Iterator[Use]:
    made = callers.of_class(scene.project, method.owner_class).called if method.owner_class else []
    for module, node in made:
        maker = call_of(module, node)
        for held in onward(scene, Holder(module, maker)) if maker else ():
            if call := call_of(held.module, held.node):
                yield held.module, call


def _owner(module: Module, place: ast.AST, name: str) -> Scope | None:
    if not isinstance(place, ast.arg):
        return module.scope_of(place).lookup(name)
    return next((scope for scope in module.index.opened_by.values() if place in scope.parameters), None)


def _reaches(module: Module, binding: ast.AST, read: ast.expr, bindings: list[ast.AST]) -> bool:
    return not isinstance(read, ast.Name) or binding in flow.reaching(module, read, bindings)


def _is_read(module: Module, node: ast.expr) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Load) or isinstance(module.parent(node), ast.AugAssign)


def _key(node: ast.expr) -> object:
    return node.value if isinstance(node, ast.Constant) else ANY
