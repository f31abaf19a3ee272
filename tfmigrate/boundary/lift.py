"""Bring a Python value that a callee computes up to its caller."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.interpret import argument_for
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module, Scope, last_word
from tfmigrate.analysis.state import callers, presence
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import signature
from tfmigrate.rewrite import code as templates
from tfmigrate.rewrite import naming, order
from tfmigrate.rewrite.code import Keyword, Part, assign, code, swapped
from tfmigrate.rewrite.edit import Draft, Edit

_UNLESS_GIVEN = "if {name} is None:\n    {computation}"
_WORTH_A_PARAMETER = 3  # ops in the call


def to_caller(scene: Scene, fact: facts.Fact) -> Edit | None:
    """The callee gains an optional parameter, so that its other calls go on working."""
    function, module, call = fact.scope, fact.module, fact.via[-1] if fact.via else None
    if not isinstance(call, ast.Call) or not isinstance(function.node, ast.FunctionDef):
        return None
    if scene.weight(fact.anchor) < (1 if scene.setting.aim.one_call else _WORTH_A_PARAMETER):
        return None
    if call not in module.index.homes or not _takes_a_keyword(scene, function, call):
        return None
    node = _with_conversions(scene, module, fact.node)
    top = next(statement for statement in function.body if module.contains(statement, node))
    if not _always_comes_first(scene, fact, node, top):
        return None
    argument = _as_caller_writes_it(module, function, node, call, module)
    if argument is None:
        return None

    draft = Draft(module)
    if name := _own_name(function, top, node):
        draft.replace(top, code(_UNLESS_GIVEN, name=name, computation=top))
    else:
        name = naming.variable(scene, node, scope=function)
        draft.before(top, code(_UNLESS_GIVEN, name=name, computation=assign(name, node))).replace(node, name)
    draft.add_parameter(function.node, Keyword(name, code("None")))
    return draft.add_argument(call, Keyword(name, argument)).edit(f"passed `{name}` into {function.name}")


def attribute(scene: Scene, read: facts.Read) -> Edit | None:
    """As `to_caller`, for every read of one attribute in the callee. Reading it early does no harm."""
    function, module, call = read.scope, read.module, read.via[-1] if read.via else None
    if (
        not isinstance(call, ast.Call)
        or not isinstance(function.node, ast.FunctionDef)
        or not read.value.path
    ):
        return None
    targets = [enter for enter in scene.found(facts.Enter, [read.anchor]) if enter.node is call]
    if {enter.function for enter in targets} != {function} or not _takes_a_keyword(scene, function, call):
        return None
    if presence.gaps(scene, read.value.path):
        return None
    if not _is_steady_in_its_call(scene, read) or flow.reads(read.node) & flow.binds(*function.body):
        return None
    argument = _as_caller_writes_it(module, function, read.node, call, targets[0].module)
    if argument is None:
        return None
    name, draft = (
        naming.variable(scene, read.node, last_word(read.node).strip("_"), scope=function),
        Draft(module),
    )
    nodes = (node for statement in function.body for node in ast.walk(statement))
    for same in (node for node in nodes if ast.dump(node) == ast.dump(read.node)):
        draft.replace(same, name)
    first = next(statement for statement in function.body if not flow.is_inert(statement))
    draft.before(first, code(_UNLESS_GIVEN, name=name, computation=assign(name, read.node)))
    draft.add_parameter(function.node, Keyword(name, code("None")))
    draft.in_module(targets[0].module).add_argument(call, Keyword(name, argument))
    return draft.edit(f"passed `{name}` into {function.name}")


def _takes_a_keyword(scene: Scene, function: Scope, call: ast.Call) -> bool:
    """By its own name, so that the receiver is what stands before the dot."""
    is_named = last_word(call.func) == function.name
    return is_named and signature.takes_another_keyword(scene.project, function, call)


def _is_steady_in_its_call(scene: Scene, read: facts.Read) -> bool:
    """It is there before the call, and nothing that the call does can set it."""
    word, depth = last_word(read.node), len(read.via)
    stores = [
        site for site in scene.project.attributes(read.module, word) if isinstance(site[1].ctx, ast.Store)
    ]
    is_set_up = any(module.scope_of(node).host.name in callers.CONSTRUCTORS for module, node in stores)
    top = next(statement for statement in read.scope.body if read.module.contains(statement, read.node))
    if not is_set_up and order.is_conditional(read.module, read.node, top):
        return False
    for fact in (fact for fact in scene.within(read.top) if fact.via[:depth] == read.via):
        if isinstance(fact, facts.Write) and not (fact.holder and fact.holder.fresh):
            return False
        if isinstance(fact, facts.Call) and fact.effect == "unknown":
            return False
    return True


def _own_name(function: Scope, statement: ast.stmt, node: ast.AST) -> str | None:
    """The name that the statement gives the value, if that is all that either is for."""
    match statement:
        case ast.Assign([ast.Name(name)], value) if (
            value is node and len(function.bindings.get(name, ())) == 1
        ):
            return name
    return None


def _with_conversions(scene: Scene, module: Module, node: ast.AST) -> ast.AST:
    """`rng.normal(…).astype(…)` moves as one."""
    while scene.value(node).only(Kind.ARRAY):
        method = module.parent(node)
        call = method and module.parent(method)
        if not isinstance(method, ast.Attribute) or not isinstance(call, ast.Call) or call.func is not method:
            break
        node = call
    return node


def _always_comes_first(scene: Scene, fact: facts.Fact, node: ast.AST, top: ast.stmt) -> bool:
    """Nothing that the callee does before it can skip it, change its value, or draw before it."""
    earlier = fact.scope.body[: fact.scope.body.index(top)]
    if order.is_conditional(fact.module, node, top) or any(map(flow.jumps, earlier)):
        return False
    if flow.reads(node) & flow.binds(*earlier):
        return False
    for other in scene.within(fact.top):
        if other is fact:
            return True
        if other.via[: len(fact.via)] == fact.via and _has_effect(other):
            return False
    return False


def _has_effect(fact: facts.Fact) -> bool:
    if isinstance(fact, facts.Call):
        return fact.effect not in ("op", "pure")
    return isinstance(fact, facts.Write)


def _as_caller_writes_it(
    module: Module, function: Scope, node: ast.AST, call: ast.Call, caller: Module
) -> Part | None:
    spelled: dict[ast.AST, Part] = {}
    for name in (part for part in ast.walk(node) if isinstance(part, ast.Name)):
        owner = module.scope_of(name).lookup(name.id)
        if owner is not function:
            if caller.scope_of(call).lookup(name.id) is not owner:
                return None
            continue
        given = _given(function, name.id, call)
        if given is None or any(isinstance(part, ast.Call) for part in ast.walk(given)):
            return None
        spelled[name] = given
    if caller is module:
        return swapped(node, spelled.get)
    # An edit can quote only the nodes of its own file.
    words: list[str] = []
    while isinstance(node, ast.Attribute):
        words.insert(0, node.attr)
        node = node.value
    return templates.attribute(spelled[node], *words) if node in spelled else None


def _given(function: Scope, name: str, call: ast.Call) -> ast.expr | None:
    if name == function.receiver and isinstance(call.func, ast.Attribute):
        return call.func.value
    parameter = next((parameter for parameter in function.parameters if parameter.arg == name), None)
    return argument_for(function, parameter, call) if parameter else None
