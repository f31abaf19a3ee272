"""What can run before or after a node, within one run of its scope."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable

from tfmigrate.analysis.program.flow import graph
from tfmigrate.analysis.program.flow.graph import Point
from tfmigrate.analysis.program.module import Module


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
