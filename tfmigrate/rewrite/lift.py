"""Bring a Python value that a callee computes up to its caller, or keep a changing global in a variable."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.interpret import argument_for
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module, Scope, last_word, position
from tfmigrate.analysis.state import mutation
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import hoist, naming, signature, text
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.substitute import substituted


def to_caller(scene: Scene, fact: facts.Fact) -> Edit | None:
    """The callee gains an optional parameter, so that its other calls go on working."""
    function, module, call = fact.scope, fact.module, fact.via[-1] if fact.via else None
    if not isinstance(call, ast.Call) or not isinstance(function.node, ast.FunctionDef):
        return None
    if call not in module.index.homes or last_word(call.func) != function.name:
        return None
    if (
        function.name == "call"
        or (scene.weight(fact.anchor) < 3 and "chunks" not in scene.setting.levers)
        or function.node.args.kwarg
    ):
        return None
    if function.owner_class and any(
        function.name in c.bindings for c in scene.project.subclasses(function.owner_class)
    ):
        return None
    node = _with_conversions(scene, module, fact.node)
    statement = module.statement(node)
    top = next(s for s in function.body if module.contains(s, node))
    earlier = function.body[: function.body.index(top)]
    if (
        hoist.is_conditional(module, node, top)
        or not text.owns_lines(module, top)
        or any(map(flow.jumps, earlier))
    ):
        return None
    if not _comes_first(scene, fact) or flow.reads(node) & flow.binds(*earlier):
        return None
    argument = _as_caller_writes_it(module, function, node, call)
    if argument is None:
        return None
    draft, step = Draft(), text.indent_step(module)
    target = statement.targets[0] if isinstance(statement, ast.Assign) and statement.value is node else None
    if isinstance(target, ast.Name) and statement is top and len(function.bindings.get(target.id, ())) == 1:
        name = target.id
        first, indent = text.comments_start(module, top), text.indent_of(module, top)
        lines = [f"{indent}if {name} is None:", *text.shifted(module, top, indent + step)]
        draft.lines(module, first, text.last_line(top), lines)
    else:
        name = naming.variable(scene, node, scope=function)
        draft.before(module, top, f"if {name} is None:", f"{step}{name} = {text.standalone(module, node)}")
        draft.replace(module, node, name)
    signature.add_parameter(draft, function, name, "None")
    signature.add_argument(draft, module, call, f"{name}={argument}")
    return draft.edit(f"passed `{name}` into {function.name}")


def _with_conversions(scene: Scene, module: Module, node: ast.AST) -> ast.AST:
    """`rng.normal(…).astype(…)` moves as one."""
    while isinstance(parent := module.parent(node), ast.Attribute):
        call = module.parent(parent)
        if (
            not isinstance(call, ast.Call)
            or call.func is not parent
            or not scene.value(node).only(Kind.ARRAY)
        ):
            break
        node = call
    return node


def _comes_first(scene: Scene, fact: facts.Fact) -> bool:
    """Nothing that the callee does before it can change its value, or draws before it."""
    for other in scene.within(fact.top):
        if other is fact:
            return True
        if other.via[: len(fact.via)] == fact.via and (
            isinstance(other, facts.Write)
            or isinstance(other, facts.Call)
            and other.effect not in ("op", "pure")
        ):
            return False
    return False


def _as_caller_writes_it(module: Module, function: Scope, node: ast.AST, call: ast.Call) -> str | None:
    spelled: dict[ast.AST, str] = {}
    for name in (n for n in ast.walk(node) if isinstance(n, ast.Name)):
        owner = module.scope_of(name).lookup(name.id)
        parameter = next((p for p in function.parameters if p.arg == name.id), None)
        if owner is not function:
            if module.scope_of(call).lookup(name.id) is not owner:
                return None
            continue
        given = parameter and argument_for(function, parameter, call)
        if name.id == function.receiver and isinstance(call.func, ast.Attribute):
            given = call.func.value
        if given is None or any(isinstance(part, ast.Call) for part in ast.walk(given)):
            return None
        spelled[name] = text.operand(module, given)
    return substituted(module, node, spelled.get)


def to_variable(scene: Scene, owner: Scope, name: str) -> Edit | None:
    """Only where every read meets tensors of one dtype, so that no Python code misses the plain number."""
    project, module = scene.project, owner.module
    if mutation.set_by_name(scene.region, owner):
        return None
    uses = project.global_uses(owner, name)
    reads = {node for _, node in uses if isinstance(getattr(node, "ctx", None), ast.Load)}
    consumed = scene.uses_of(reads)
    dtypes = {use.partner.dtype if use.role == "operand" and use.partner else None for use in consumed}
    if owner.kind != "module" or project.copies(owner, name) or len(dtypes) != 1 or None in dtypes:
        return None
    if not all(any(node is use.node or node in use.value.origins for use in consumed) for node in reads):
        return None
    dtype = str(dtypes.pop())
    stores = [(other, other.parent(node)) for other, node in uses if node not in reads]
    assignments = [(m, s) for m, s in stores if isinstance(s, ast.Assign) and len(s.targets) == 1]
    if len(assignments) != len(stores) or any(not isinstance(b, ast.Name) for b in owner.bindings[name]):
        return None
    allowed = values.NUMBERS if "float" in dtype else frozenset({Kind.INT})
    if not all(scene.region.analysis.value_of(m, s.value).only(allowed) for m, s in assignments):
        return None
    first = assignments[0][1]
    if first not in module.tree.body or module.source.is_notebook and len(assignments) < 2:
        return None
    draft = Draft()
    tf, initial = draft.library(module, first), module.text_of(first.value)
    draft.replace(module, first.value, f"{tf}.Variable({initial}, dtype={tf}.{dtype}, trainable=False)")
    for other, statement in assignments[1:]:
        draft.replace(
            other,
            statement,
            f"{other.text_of(statement.targets[0])}.assign({other.text_of(statement.value)})",
        )
    _drop_declarations(draft, module, name)
    function = scene.region.scope
    defined_first = function.module is module and position(first) < position(function.node)
    own = any(function.module.contains(function.node, node) for node in reads if node in module.index.homes)
    if not scene.region.loop and own and defined_first and name not in function.declared:
        signature.add_parameter(draft, function, name, name)
    return replace(draft.edit(f"made `{name}` a tf.Variable"), variables=((module.path, name),))


def _drop_declarations(draft: Draft, module: Module, name: str) -> None:
    for node in module.index.homes:
        if isinstance(node, ast.Global) and name in node.names and text.owns_lines(module, node):
            if others := [other for other in node.names if other != name]:
                draft.replace(module, node, f"global {', '.join(others)}")
            elif len(module.block(node)) > 1:
                draft.lines(module, node.lineno, text.last_line(node), [])
