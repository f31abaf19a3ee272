"""The keys of a dict that a graph hands back, where its code spells them out."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.cores import Core


def of(scene: Scene, core: Core, name: str) -> tuple[str, ...]:
    """Of a dict that the graph's last mention of it takes from a literal. None are given for any other."""
    mentions = (own for own in reversed(core.statements) if name in flow.binds(own) | flow.reads(own))
    match next(mentions, None):
        case ast.Assign([ast.Name(target)], value) if target == name:
            return _literal_keys(scene, scene.module, value)
    return ()


def _literal_keys(scene: Scene, module: Module, node: ast.expr | None, depth: int = 3) -> tuple[str, ...]:
    if isinstance(node, ast.Dict):
        keys = [
            key.value for key in node.keys if isinstance(key, ast.Constant) and isinstance(key.value, str)
        ]
        return tuple(keys) if len(set(keys)) == len(node.keys) else ()
    if not isinstance(node, ast.Call) or not depth:
        return ()
    callee, found = scene.region.analysis.value_of(module, node.func), set()
    for scope in map(scene.region.project.scope, callee.refs):
        if scope is None or not callee.only(Kind.FUNCTION):
            return ()
        inside = (own for part in ast.iter_child_nodes(scope.node) for own in flow.walk_own(part))
        returns = (own for own in inside if isinstance(own, ast.Return))
        found |= {_literal_keys(scene, scope.module, own.value, depth - 1) for own in returns}
    return found.pop() if len(found) == 1 else ()
