"""What goes wrong, without any error, in a `tf.function` that the user wrote."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import replace

from tfmigrate.analysis.interpreter.facts import Fact
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.module import last_word, own_expressions
from tfmigrate.analysis.state.graphs import Graph
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.plan import hazards
from tfmigrate.results import Finding, Place
from tfmigrate.rewrite.partition import partition

_OF_TRACING = ("tracing", "trace_count")


def in_graphs(analysis: Analysis, graphs: Iterable[Graph], setting: Setting) -> tuple[Finding, ...]:
    return tuple(dict.fromkeys(bug for graph in graphs for bug in in_graph(analysis, graph, setting)))


def in_graph(analysis: Analysis, graph: Graph, setting: Setting) -> list[Finding]:
    region = Region(analysis, graph.function, is_graph=True)
    if hazards.is_ignored(region) or not region.body:
        return []
    scene = Scene.of(region, setting)
    found = hazards.in_code(scene)
    for core in partition(scene, (), ()).cores:
        found += hazards.at_boundary(scene, core)
    by_line: dict[Place, Finding] = {}
    for item in found:
        if item.hazard.silent and not _is_deliberate(item.hazard.fact):
            finding = item.finding(region)
            by_line.setdefault(replace(finding.place, column=1), finding)
    return list(by_line.values())


def _is_deliberate(fact: Fact) -> bool:
    """Code that speaks of tracing, or asks whether it runs eagerly, knows where it is."""
    module = fact.module
    tests = [test for guard in fact.guards if (test := getattr(guard.node, "test", None))]
    if any("eager" in _word(node) for test in tests for node in ast.walk(test)):
        return True
    managers = [
        item.context_expr for outer in module.enclosing(fact.node) for item in getattr(outer, "items", ())
    ]
    if any(last_word(getattr(manager, "func", None)) == "init_scope" for manager in managers):
        return True
    words = [_word(node) for node in own_expressions(module.statement(fact.node))]
    return any(telling in word for word in words for telling in _OF_TRACING)


def _word(node: ast.AST) -> str:
    """What a name is called, or what a string says."""
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return (getattr(node, "value", "") if is_text else last_word(node)).lower()
