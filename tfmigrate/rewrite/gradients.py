"""Take a gradient before the checks that follow its tape, so that the two can share a graph."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import footprint
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import hoist, naming, text
from tfmigrate.rewrite.edit import Draft, Edit

_STEP = "took the gradient before the check"


def before_checks(scene: Scene, blocked: Collection[ast.AST]) -> Iterator[Edit]:
    """A gradient changes nothing, so a step that a check then ends has only lost time."""
    module, body = scene.module, scene.region.body
    for call in scene.walk.of(facts.Call):
        node, holder = call.node, call.top
        if call.name != ".gradient" or call.via or not isinstance(node, ast.Call):
            continue
        tape = getattr(getattr(node.func, "value", None), "id", "")
        earlier = body[: body.index(holder)]
        block = next((s for s in reversed(earlier) if tape in flow.binds(s)), None)
        if not isinstance(block, ast.With) or module.statement(node) is not holder:
            continue
        between = earlier[earlier.index(block) + 1 :]
        stays = (flow.jumps(s) or any(module.contains(s, part) for part in blocked) for s in between)
        if not any(stays) or hoist.is_conditional(module, node, holder):
            continue
        if not all(text.owns_lines(module, s) for s in (block, holder)) or not _can_pass(
            scene, call, between
        ):
            continue
        draft = Draft()
        if _is_only_assignment(scene, holder, node):
            line = text.last_line(block)
            draft.lines(module, line + 1, line, text.shifted(module, holder, text.indent_of(module, block)))
            draft.remove(module, holder)
        else:
            name = naming.variable(scene, node)
            draft.after(module, block, f"{name} = {text.standalone(module, node)}").replace(
                module, node, name
            )
        yield draft.edit(_STEP, serves=block)


def _can_pass(scene: Scene, call: facts.Call, between: list[ast.stmt]) -> bool:
    """There is a check, it does not guard against a loss that is no tensor, and nothing else is in the way."""
    others = [footprint.of_node(scene, statement) for statement in between]
    if not any(other.barrier for other in others) or not call.args or not call.args[0].only(Kind.TENSOR):
        return False
    calls = scene.found(facts.Call, [call.node])
    if any(other is not call for other in calls) or any(scene.found(facts.Enter, [call.node, *between])):
        return False
    if any(isinstance(part, ast.Subscript) for part in ast.walk(call.node)):
        return False
    own = footprint.of_node(scene, call.node)
    own.writes.add(ast.unparse(call.node).partition(".")[0])  # it uses the tape up
    return all(own.commutes(replace(other, barrier=False)) for other in others)


def _is_only_assignment(scene: Scene, statement: ast.stmt, node: ast.Call) -> bool:
    """It binds a name that nothing could see too early."""
    if not isinstance(statement, ast.Assign) or statement.value is not node:
        return False
    target, module = statement.targets[0], scene.module
    if len(statement.targets) > 1 or not isinstance(target, ast.Name):
        return False
    later = scene.region.body[scene.region.body.index(statement) :]
    mentions = (n for n in ast.walk(scene.region.scope.node) if getattr(n, "id", "") == target.id)
    return target.id not in scene.region.scope.declared and all(
        any(module.contains(s, mention) for s in later) for mention in mentions
    )
