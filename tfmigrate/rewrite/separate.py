"""Choose the hoists that part tensor work from the Python that shares a statement with it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.state import footprint
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import gradients, hoist
from tfmigrate.rewrite.edit import Edit


def separations(scene: Scene, blocked: set[ast.AST]) -> Iterator[Edit]:
    """Edits that get Python code and tensor work out of one statement, in the order in which they run."""
    module = scene.module
    nodes = sorted(
        (node for node in blocked if node in module.index.homes), key=lambda node: module.span(node)[::-1]
    )
    yield from gradients.before_checks(scene, nodes)
    for node in nodes:
        home = scene.home(node)
        if home in blocked or not scene.weight(home):
            continue
        if moved := hoist.out_of_tape(scene, node):
            yield moved
        extent = _extent(scene, node)
        if (
            not _moves_with_another(scene, extent, home, blocked)
            and scene.weight(home) > scene.weight(extent)
            and _feeds_work(scene, extent, home)
        ):
            if moved := hoist.hoisted(scene, extent):
                yield moved
    homes = [statement for node in nodes for statement in _statements_around(scene, node)]
    for home in dict.fromkeys([*homes, *_stranded_return(scene, homes)]):
        for part in () if scene.is_rare(home) else hoist.tensor_parts(scene, home, blocked):
            is_call = any(scene.found(facts.Enter, [part])) and scene.region.loop
            is_enough = not is_call and scene.weight(part) >= (2 if scene.region.loop else 1)
            # Chunks need the call of the step, and nothing else, in a statement of its own.
            if (is_call and home in scene.region.body) if "chunks" in scene.setting.levers else is_enough:
                if moved := hoist.hoisted(scene, part, into_graph=True):
                    yield moved


def _moves_with_another(scene: Scene, node: ast.AST, home: ast.stmt, blocked: set[ast.AST]) -> bool:
    """More Python stands around it, with no tensor work in between."""
    for outer in scene.module.enclosing(node):
        if outer in blocked and scene.module.contains(home, outer):
            return True
        if (
            isinstance(outer, ast.Call)
            and scene.weight(outer) > scene.weight(node)
            and scene.value(outer).has_tensor
        ):
            return any(isinstance(s, ast.stmt) and s in blocked for s in scene.module.enclosing(outer))
    return False


def _stranded_return(scene: Scene, homes: list[ast.stmt]) -> list[ast.stmt]:
    """A last `return` whose work could join the graph above the Python statements before it."""
    *earlier, last = scene.region.body
    first_work = next(
        (index for index, s in enumerate(earlier) if scene.weight(s) and s not in homes), len(earlier)
    )
    between = [statement for statement in earlier[first_work:] if statement in homes]
    if not isinstance(last, ast.Return) or not last.value or not between:
        return []
    own = footprint.of_node(scene, last.value)
    return [last] if all(own.commutes(footprint.of_node(scene, statement)) for statement in between) else []


def _statements_around(scene: Scene, node: ast.AST) -> list[ast.stmt]:
    home = scene.home(node)
    return [
        outer for outer in scene.module.enclosing(home) if isinstance(outer, ast.If) and scene.within(outer)
    ][::-1] + [home]


def _extent(scene: Scene, node: ast.AST) -> ast.AST:
    """What has to move with a node. A bare name takes along the op that needs its Python value."""
    extent = hoist.python_extent(scene, node)
    if isinstance(extent, ast.Name):
        parents = (
            outer for outer in scene.module.enclosing(extent) if isinstance(outer, ast.Call | ast.Subscript)
        )
        return next(parents, extent)
    return extent


def _feeds_work(scene: Scene, node: ast.AST, home: ast.stmt) -> bool:
    if not isinstance(home, ast.Assign | ast.AugAssign | ast.Expr | ast.Return):
        return True
    return any(
        work.anchor is outer
        for outer in scene.module.enclosing(node)
        for work in scene.found(facts.Work, [outer])
    )
