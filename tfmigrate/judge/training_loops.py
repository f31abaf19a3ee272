"""The loops that train, and the gradient tapes that a first run has to get to before it is stopped in one."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Loop
from tfmigrate.analysis.program.project import Project, Use
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state.region import Region
from tfmigrate.worker.messages import TrainingLoop

_TAPE = "tensorflow.GradientTape"
_Line = tuple[str, int]


def of(project: Project, paths: Iterable[str]) -> list[TrainingLoop]:
    analysis = Analysis(project, Observations())
    inside: dict[tuple[Module, Loop], set[_Line]] = defaultdict(set)
    reached_from: dict[ast.AST, set[_Line]] = defaultdict(set)

    @cache
    def entrances(function: Scope) -> set[Use]:
        return set(Region(analysis, function).entrances)

    @cache
    def tapes_after(module: Module, node: ast.AST) -> set[_Line]:
        return set().union(*(reached_from.get(part, ()) for part in flow.after(module, [node])))

    @cache
    def tapes_after_calls(function: Scope) -> set[_Line]:
        return set().union(*(tapes_after(*use) for use in entrances(function)))

    for module, tape in {site for path in paths for site in project.calls_to(project.modules[path], _TAPE)}:
        for other, node in ((module, tape), *entrances(module.scope_of(tape).host)):
            reached_from[flow.part_of(other, node)].add((module.path, tape.lineno))
            for loop in (outer for outer in other.enclosing(node) if isinstance(outer, Loop)):
                inside[other, loop].add((module.path, tape.lineno))
    found = []
    for (module, loop), tapes in inside.items():
        header = loop.iter if isinstance(loop, ast.For) else loop.test
        later = tapes_after(module, header) | tapes_after_calls(module.scope_of(header).host)
        found.append(
            TrainingLoop(place=(module.path, loop.lineno), tapes=sorted(tapes), later=sorted(later - tapes))
        )
    return found
