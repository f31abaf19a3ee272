"""A `tf.function` that is made, called once and dropped."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Comprehension, Loop
from tfmigrate.analysis.program.project import Use
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.graphs import Graph, Maker
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.witness import routes
from tfmigrate.analysis.witness.runs import Runs, Witness


def is_for_one_call(analysis: Analysis, graph: Graph) -> bool:
    module, made = graph.module, graph.function.node if graph.is_decorated else graph.written
    host, loop = module.scope_of(made).host, _loop_around(module, made)
    if graph.maker is not Maker.FUNCTION or host.kind == "class" or (host.kind == "module" and loop is None):
        return False
    uses = _uses(analysis, graph)
    is_here = all(
        other.scope_of(node).host is host and _loop_around(other, node) is loop for other, node in uses
    )
    return len(uses) == 1 and is_here and routes.is_called(*uses[0])


def _uses(analysis: Analysis, graph: Graph) -> list[Use]:
    if graph.is_decorated:
        return analysis.project.references(graph.function)
    handles = routes.handles(analysis, graph.module, graph.written)
    parent = graph.module.parent(graph.written)
    is_named = isinstance(parent, ast.Assign) and all(isinstance(t, ast.Name) for t in parent.targets)
    return handles[1:] if is_named else handles


def _loop_around(module: Module, node: ast.AST) -> ast.AST | None:
    return next((outer for outer in module.enclosing(node) if isinstance(outer, Loop | Comprehension)), None)


def region_around(analysis: Analysis, graph: Graph) -> Region:
    """The loop or the function that makes it."""
    module, made = graph.module, graph.function.node if graph.is_decorated else graph.written
    loop = _loop_around(module, made)
    return Region(analysis, module.scope_of(made).host, loop if isinstance(loop, Loop) else None)


def within(region: Region) -> list[Graph]:
    """Those that the region's own code makes."""
    found = graphs.existing(region.project, [region.module.path])
    inside = [graph for graph in found if region.module.contains(region.node, graph.written)]
    own = [graph for graph in inside if graph.function is not region.scope]
    return [
        g
        for g in own
        if is_for_one_call(region.analysis, g) and region_around(region.analysis, g).key == region.key
    ]


def made_again(runs: Runs) -> Witness | None:
    """A loop that leads to the making, and is not itself part of a graph."""
    analysis = runs.analysis
    for make in runs.makes.steps:
        if any(graphs.of(Region(analysis, step.scope)) or step.module.is_test for step in make.trail):
            continue
        is_looped = flow.is_among(make.module, make.node, flow.after(make.module, [make.node]))
        if is_looped or flow.is_repeated(make.module, make.node):
            return Witness.of((make.module, _loop_around(make.module, make.node) or make.node), make)
    return None
