"""Choose the hoists that part tensor work from the Python that shares a statement with it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.program.nodes import end_position, position
from tfmigrate.analysis.state import footprint
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import gradients
from tfmigrate.rewrite import hoist, order
from tfmigrate.rewrite.edit import Edit


def separations(scene: Scene, blocked: set[ast.AST]) -> Iterator[Edit]:
    """Edits that get Python code and tensor work out of one statement, in the order in which they run."""
    own = [node for node in blocked if node in scene.module.index.homes]
    nodes = sorted(own, key=lambda node: (end_position(node), position(node)))
    yield from gradients.before_checks(scene, nodes)
    for node in nodes:
        yield from filter(None, _python_out(scene, node, blocked))
    homes = [statement for node in nodes for statement in _statements_around(scene, node)]
    for home in dict.fromkeys([*homes, *_stranded_return(scene, homes)]):
        yield from filter(None, _work_out(scene, home, blocked))


def can_leave(scene: Scene, node: ast.AST, blocked: set[ast.AST]) -> bool:
    """It stands apart from tensor work already, or one hoist would see to that."""
    promised, home = dict(scene.promised), scene.home(node)
    is_free = home is scene.module.statement(node) or any(_python_out(scene, node, blocked))
    scene.promised = promised
    return is_free


def _python_out(scene: Scene, node: ast.AST, blocked: set[ast.AST]) -> Iterator[Edit | None]:
    home = scene.home(node)
    if home in blocked or not scene.weight(home):
        return
    yield hoist.out_of_tape(scene, node)
    extent = _extent(scene, node)
    if _moves_with_another(scene, extent, home, blocked):
        return
    if scene.weight(home) > scene.weight(extent) and _feeds_work(scene, extent, home):
        yield hoist.hoisted(scene, extent)


def _work_out(scene: Scene, home: ast.stmt, blocked: set[ast.AST]) -> Iterator[Edit | None]:
    if scene.is_rare(home):
        return
    for part in hoist.tensor_parts(scene, home, blocked):
        if _deserves_a_statement(scene, part, home):
            yield hoist.hoisted(scene, part, into_graph=True)


def _deserves_a_statement(scene: Scene, part: ast.expr, home: ast.stmt) -> bool:
    region = scene.region
    is_call_in_loop = bool(region.loop) and order.runs_code(scene, part)
    if scene.setting.aim.one_call:
        return is_call_in_loop and home in region.body
    return not is_call_in_loop and scene.weight(part) >= (2 if region.loop else 1)


def _moves_with_another(scene: Scene, node: ast.AST, home: ast.stmt, blocked: set[ast.AST]) -> bool:
    """More Python stands around it, with no tensor work in between."""
    for outer in scene.module.enclosing(node):
        if outer in blocked and scene.module.contains(home, outer):
            return True
        adds_work = isinstance(outer, ast.Call) and scene.weight(outer) > scene.weight(node)
        if adds_work and scene.value(outer).has_tensor:
            return any(isinstance(s, ast.stmt) and s in blocked for s in scene.module.enclosing(outer))
    return False


def _stranded_return(scene: Scene, homes: list[ast.stmt]) -> list[ast.stmt]:
    """A last `return` whose work could join the graph above the Python statements before it."""
    *earlier, last = scene.region.body
    working = [index for index, s in enumerate(earlier) if scene.weight(s) and s not in homes]
    if not isinstance(last, ast.Return) or not last.value or not working:
        return []
    between = [statement for statement in earlier[working[0] :] if statement in homes]
    own = footprint.of_node(scene, last.value)
    if between and all(own.commutes(footprint.of_node(scene, statement)) for statement in between):
        return [last]
    return []


def _statements_around(scene: Scene, node: ast.AST) -> list[ast.stmt]:
    """Outermost first."""
    home = scene.home(node)
    branches = [outer for outer in scene.module.enclosing(home) if isinstance(outer, ast.If)]
    return [*reversed([branch for branch in branches if scene.within(branch)]), home]


def _extent(scene: Scene, node: ast.AST) -> ast.AST:
    """What has to move with a node. A bare name takes along the op that needs its Python value."""
    extent = hoist.python_extent(scene, node)
    if not isinstance(extent, ast.Name):
        return extent
    users = (outer for outer in scene.module.enclosing(extent) if isinstance(outer, ast.Call | ast.Subscript))
    return next(users, extent)


def _feeds_work(scene: Scene, node: ast.AST, home: ast.stmt) -> bool:
    if not isinstance(home, ast.Assign | ast.AugAssign | ast.Expr | ast.Return):
        return True
    outers = set(scene.module.enclosing(node))
    return any(work.anchor in outers for work in scene.found(facts.Work, outers))
