"""What can run before or after a node, within one run of its scope."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable

from tfmigrate.analysis.program.flow import graph
from tfmigrate.analysis.program.flow.graph import Point
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Comprehension, position


def after(module: Module, nodes: Collection[ast.AST], until: Iterable[ast.AST] = ()) -> set[ast.AST]:
    """The simple statements and headers that can run after any of `nodes`, short of those that hold `until`.

    One that holds a node is among them only if a loop leads back to it.
    """
    return _reached(module, nodes, until, lambda _, point: [*point.successors, point.on_error])


def before(module: Module, nodes: Collection[ast.AST], until: Iterable[ast.AST] = ()) -> set[ast.AST]:
    """Like `after`, against the flow."""
    return _reached(module, nodes, until, lambda flow, point: flow.predecessors.get(point, ()))


def _reached(
    module: Module,
    nodes: Collection[ast.AST],
    until: Iterable[ast.AST],
    neighbours: Callable[[graph.Graph, Point], Iterable[Point | None]],
) -> set[ast.AST]:
    if not nodes:
        return set()
    flow = graph.of_scope(module.scope_of(next(iter(nodes))).host)
    stops = {point for node in until for point in flow.points_of(module, node)}
    pending = [point for node in nodes for point in flow.points_of(module, node)]
    reached: set[Point] = set()
    while pending:
        for point in neighbours(flow, pending.pop()):
            if point and point not in reached and point not in stops:
                reached.add(point)
                pending.append(point)
    return {part for point in reached for part in point.code}


def part_of(module: Module, node: ast.AST) -> ast.AST:
    """The simple statement, or the part of a header, that holds a node."""
    for outer in module.enclosing(node):
        if isinstance(node, ast.stmt) or isinstance(getattr(outer, "body", None), list):
            return outer if isinstance(outer, ast.FunctionDef | ast.ClassDef) else node
        node = outer
    return node


def is_among(module: Module, node: ast.AST, parts: set[ast.AST]) -> bool:
    if isinstance(node, ast.For | ast.While):
        node = node.iter if isinstance(node, ast.For) else node.test
    return part_of(module, node) in parts


def is_repeated(module: Module, node: ast.AST) -> bool:
    """Within one run of its statement."""
    return any(isinstance(outer, Comprehension) for outer in module.enclosing(node))


def dominates(module: Module, first: ast.AST, node: ast.AST) -> bool:
    """`first` is in a statement that stands before `node`, in its block or in one around it."""
    statement = module.statement(first)
    if isinstance(statement, ast.If | ast.For | ast.While | ast.With) and module.contains(statement, node):
        return part_of(module, first) is not part_of(module, node) and position(first) < position(node)
    block = module.block(statement)
    return any(outer in block[block.index(statement) + 1 :] for outer in (node, *module.enclosing(node)))
