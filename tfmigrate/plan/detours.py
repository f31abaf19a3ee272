"""Code that the workload never ran is no obstacle, if the graph's caller can tell when a call would run it."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import outside
from tfmigrate.boundary.carriers import building
from tfmigrate.boundary.cores import Core
from tfmigrate.boundary.spans import Span
from tfmigrate.rewrite.edit import EagerWhen
from tfmigrate.rules.base import Detour, Hazard

_WHY = "Such a call runs code that a graph cannot hold."


def offered(scene: Scene, hazard: Hazard) -> Hazard:
    """With a detour as its repair, where it keeps work that did run out of a graph."""
    fact = hazard.fact
    if (
        hazard.repair is not None
        or not scene.is_observed
        or scene.region.is_graph
        or scene.setting.aim.any_work
    ):
        return hazard
    own = scene.module.statement(fact.anchor)
    if not fact.taped and not (fact.via and scene.has_run(own) and scene.weight(own)):
        return hazard
    guards = _guards_that_kept_it_out(scene, fact)
    return (
        replace(hazard, repair=Detour(guards)) if guards and not _may_run_more_often(scene, fact) else hazard
    )


def _may_run_more_often(scene: Scene, fact: facts.Fact) -> bool:
    """The pass that builds a layer ends where Python asks for a tensor's value, which an edit may no longer do."""
    span = Span(scene, [fact.top])
    calls = (own for own in span.frame_of(fact).chain if own.function.name == "call")
    inside = (
        other
        for own in calls
        if own.call and building.may_run_twice(span, own)
        for other in span.at(own.call)
    )
    return any(other is not fact and _ends_that_pass(other) for other in inside)


def _ends_that_pass(fact: facts.Fact) -> bool:
    is_edited = isinstance(fact, facts.Call) and fact.module.origin(fact.node) is None
    is_staged = isinstance(fact, facts.Branch) or (isinstance(fact, facts.Iteration) and fact.is_staged)
    return is_edited or is_staged


def _guards_that_kept_it_out(scene: Scene, fact: facts.Fact) -> tuple[facts.Guard, ...]:
    """All that lead to the first step on its way that never ran, if a Python `if` stands before that step."""
    observations, span = scene.region.analysis.observations, Span(scene, [fact.top])
    functions = [frame.function for frame in (span.root, *span.frame_of(fact).chain)]
    for depth, (function, node) in enumerate(zip(functions, (*fact.via, fact.node), strict=True)):
        if observations.times_run(function.module, node):
            continue
        guards = [
            g
            for g in fact.guards
            if any(own.module.contains(own.node, g.node) for own in functions[: depth + 1])
        ]
        here = (guard for guard in guards if function.module.contains(function.node, guard.node))
        is_chosen = any(isinstance(guard.node, ast.If) and not guard.staged for guard in here)
        return tuple(guards) if is_chosen and not any(guard.staged for guard in guards) else ()
    return ()


def eager_when(scene: Scene, core: Core, fact: facts.Fact, detour: Detour) -> EagerWhen | None:
    """None if the caller has no words for one of the conditions."""
    conditions = outside.conditions(scene, core, replace(fact, guards=detour.guards))
    return EagerWhen(outside.all_of(conditions), _WHY) if conditions else None
