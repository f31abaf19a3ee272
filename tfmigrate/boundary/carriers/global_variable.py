"""Keep a changing global in a `tf.Variable`, which a graph reads anew on each call."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import position
from tfmigrate.analysis.program.project import Project, Use
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import exposure, mutation
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite.code import Keyword, code, library
from tfmigrate.rewrite.edit import Draft, Edit


def to_variable(scene: Scene, owner: Scope, name: str) -> Edit | None:
    """Only where every read meets tensors of one dtype, so that no Python code misses the plain number."""
    project, module = scene.project, owner.module
    if owner.kind != "module" or project.copies(owner, name) or mutation.set_by_name(scene.region, owner):
        return None
    uses = project.global_uses(owner, name)
    reads = {node for _, node in uses if isinstance(getattr(node, "ctx", None), ast.Load)}
    is_read_by_a_callee = not all(scene.module.contains(scene.region.node, node) for node in reads)
    if is_read_by_a_callee and exposure.unrun_export(scene.region):
        return None  # a SavedModel cannot use a variable that none of its objects tracks
    dtype = _common_dtype(scene, reads)
    assignments = _assignments([use for use in uses if use[1] not in reads])
    if dtype is None or not assignments or not all(isinstance(b, ast.Name) for b in owner.bindings[name]):
        return None
    allowed = values.NUMBERS if "float" in dtype else frozenset({Kind.INT})
    if not all(scene.region.analysis.value_of(other, s.value).only(allowed) for other, s in assignments):
        return None
    (_, first), *later = assignments
    if first not in module.tree.body or (module.source.is_notebook and not later):
        return None

    draft = Draft(module)
    draft.wrap(first.value, "tf.Variable({inner}, dtype={dtype}, trainable=False)", dtype=library(dtype))
    for other, statement in later:
        assignment = code("{variable}.assign({value})", variable=statement.targets[0], value=statement.value)
        draft.in_module(other).replace(statement, assignment)
    _drop_declarations(draft, name)
    function = scene.region.node
    # A concrete function has to be given every tensor parameter, whatever its default.
    is_open = not exposure.has_exports(scene.region)
    if isinstance(function, ast.FunctionDef) and is_open and _can_be_a_default(scene, first, name, reads):
        draft.add_parameter(function, Keyword(name, name))
    return replace(draft.edit(f"made `{name}` a tf.Variable"), retypes=name)


def _common_dtype(scene: Scene, reads: set[ast.expr]) -> str | None:
    consumed = scene.uses_of(reads)
    if not all(any(node is use.node or node in use.value.origins for use in consumed) for node in reads):
        return None
    dtypes = {use.partner.dtype if use.role == "operand" and use.partner else None for use in consumed}
    return dtypes.pop() if len(dtypes) == 1 else None


def _assignments(stores: list[Use]) -> list[tuple[Module, ast.Assign]]:
    """Empty unless each store is a plain assignment."""
    found = []
    for module, node in stores:
        statement = module.parent(node)
        if not isinstance(statement, ast.Assign) or len(statement.targets) != 1:
            return []
        found.append((module, statement))
    return found


def _can_be_a_default(scene: Scene, first: ast.Assign, name: str, reads: set[ast.expr]) -> bool:
    function, module = scene.region.scope, scene.module
    if (
        first not in module.tree.body
        or position(function.node) < position(first)
        or name in function.declared
        # A default would keep the old variable when the cell that makes it runs again.
        or module.place(first).cell != module.place(function.node).cell
    ):
        return False
    return any(module.contains(function.node, node) for node in reads)


def _drop_declarations(draft: Draft, name: str) -> None:
    for node in draft.module.index.homes:
        if not isinstance(node, ast.Global) or name not in node.names:
            continue
        others = [other for other in node.names if other != name]
        if others:
            draft.replace(node, code("global {names}", names=others))
        elif len(draft.module.block(node)) > 1:
            draft.remove(node)


def lines_added(project: Project, module: Module) -> list[int]:
    """Those that make a variable which the user's own program does not have."""
    if module.original is module:
        return []
    calls = (call for other, call in project.calls_to(module, "tensorflow.Variable") if other is module)
    return [call.lineno for call in calls if module.origin(call.func) is None]
