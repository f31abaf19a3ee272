"""The loops that train, and the gradient tapes that a first run has to get to before it is stopped in one."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Loop, Module, Scope
from tfmigrate.analysis.program.project import Project, Use
from tfmigrate.analysis.state.region import Region
from tfmigrate.worker.messages import TrainingLoop

_TAPE = "tensorflow.GradientTape"
_Line = tuple[str, int]


def of(project: Project, paths: Iterable[str]) -> list[TrainingLoop]:
    analysis = Analysis(project, Observations())
    inside: dict[tuple[Module, Loop], set[_Line]] = defaultdict(set)
    by_function: dict[Scope, list[tuple[ast.AST, _Line]]] = defaultdict(list)
    opened = {site: None for path in paths for site in project.calls_to(project.modules[path], _TAPE)}
    for module, tape in opened:
        for other, node in _ways_to(analysis, module, tape):
            by_function[other.scope_of(node).host].append((node, (module.path, tape.lineno)))
            for loop in (outer for outer in other.enclosing(node) if isinstance(outer, Loop)):
                inside[other, loop].add((module.path, tape.lineno))
    found = []
    for (module, loop), tapes in inside.items():
        later: set[_Line] = set()
        for other, node in _ways_to(analysis, module, loop.iter if isinstance(loop, ast.For) else loop.test):
            following = flow.after(other, [node])
            ways = by_function[other.scope_of(node).host]
            later.update(tape for way, tape in ways if flow.is_among(other, way, following))
        found.append(
            TrainingLoop(place=(module.path, loop.lineno), tapes=sorted(tapes), later=sorted(later - tapes))
        )
    return found


def _ways_to(analysis: Analysis, module: Module, node: ast.AST) -> list[Use]:
    assert isinstance(node, ast.expr)
    return [(module, node), *Region(analysis, module.scope_of(node).host).entrances]
