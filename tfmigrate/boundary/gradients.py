"""Take a gradient before the checks that follow its tape, so that the two can share a graph."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import footprint, presence
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import naming, order
from tfmigrate.rewrite.code import assign
from tfmigrate.rewrite.edit import Draft, Edit


def before_checks(scene: Scene, blocked: Collection[ast.AST]) -> Iterator[Edit]:
    """A gradient changes nothing, so a step that a check then ends has only lost time."""
    for call in scene.walk.of(facts.Call):
        match call.node:
            case ast.Call(ast.Attribute(ast.Name(tape), "gradient")) if (
                call.name == ".gradient" and not call.via
            ):
                if edit := _moved_up(scene, call, tape, blocked):
                    yield edit


def _moved_up(scene: Scene, call: facts.Call, tape: str, blocked: Collection[ast.AST]) -> Edit | None:
    module, node, holder = scene.module, call.node, call.top
    if module.statement(node) is not holder or order.is_conditional(module, node, holder):
        return None
    earlier = scene.region.body[: scene.region.body.index(holder)]
    block = next((statement for statement in reversed(earlier) if tape in flow.binds(statement)), None)
    if not isinstance(block, ast.With):
        return None
    between = earlier[earlier.index(block) + 1 :]
    stays_in_python = (flow.jumps(s) or any(module.contains(s, part) for part in blocked) for s in between)
    if not any(stays_in_python) or not _can_pass(scene, call, tape, between):
        return None
    draft = Draft(module)
    if _is_only_assignment(scene, holder, node):
        draft.after(block, holder).remove(holder)
    else:
        name = naming.variable(scene, node)
        draft.after(block, assign(name, node)).replace(node, name)
    return draft.edit("took the gradient before the check", serves=block)


def _can_pass(scene: Scene, call: facts.Call, tape: str, between: list[ast.stmt]) -> bool:
    """There is a check, it does not guard against a loss or sources that are not there, and nothing else is in the way."""
    others = [footprint.of_node(scene, statement) for statement in between]
    if not any(other.barrier for other in others) or not call.args or not call.args[0].only(Kind.TENSOR):
        return False
    if any(other is not call for other in scene.found(facts.Call, [call.node])):
        return False
    if any(scene.found(facts.Enter, [call.node, *between])):
        return False
    if any(isinstance(part, ast.Subscript) for part in ast.walk(call.node)):
        return False
    if _may_be_none(scene, call.node) or not presence.is_there(scene, call.node):
        return False
    if not _has_its_names(scene, call.node, between[0]):
        return False
    own = footprint.of_node(scene, call.node)
    own.writes.add(tape)  # it uses the tape up
    return all(own.commutes(replace(other, barrier=False)) for other in others)


def _may_be_none(scene: Scene, gradient: ast.AST) -> bool:
    """Anywhere in the region, since the check has ruled that out where the gradient stands."""
    spellings = {ast.dump(part) for part in ast.walk(gradient) if isinstance(part, ast.Name | ast.Attribute)}
    parts = (part for statement in scene.region.body for part in ast.walk(statement))
    lookups = (part for part in parts if isinstance(part, ast.Name | ast.Attribute))
    return any(scene.value(part).may_be(Kind.NONE) and ast.dump(part) in spellings for part in lookups)


def _has_its_names(scene: Scene, node: ast.AST, first: ast.stmt) -> bool:
    """Those that the region binds are bound on every path, and not only on those that pass the check."""
    return flow.reads(node) & flow.binds(*scene.region.body) <= flow.bound_before(scene.module, first)


def _is_only_assignment(scene: Scene, statement: ast.stmt, node: ast.AST) -> bool:
    """It binds a name that nothing could see too early."""
    region = scene.region
    match statement:
        case ast.Assign([ast.Name(name)], value) if value is node and name not in region.scope.declared:
            later = {part for s in region.body[region.body.index(statement) :] for part in ast.walk(s)}
            mentions = (part for part in ast.walk(region.scope.node) if getattr(part, "id", "") == name)
            return later.issuperset(mentions)
    return False
