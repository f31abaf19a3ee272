"""Code that the workload never ran is no obstacle, if the graph's caller can tell when a call would run it,
or if no run can."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import lifetime, modes, reachability
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import outside
from tfmigrate.boundary.carriers import building
from tfmigrate.boundary.cores import Core
from tfmigrate.boundary.spans import Span
from tfmigrate.rewrite.edit import EagerWhen
from tfmigrate.rules.base import Detour, Hazard, Note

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
    guards = () if guards and _may_run_more_often(scene, fact) else guards
    barrier = modes.barrier(scene, fact) or _barrier(scene, fact)
    return replace(hazard, repair=Detour(guards, barrier)) if guards or barrier else hazard


def _steps(scene: Scene, fact: facts.Fact) -> list[tuple[Scope, ast.AST]]:
    """The calls that lead to it, and itself, each with the function that it stands in."""
    span = Span(scene, [fact.top])
    functions = [frame.function for frame in (span.root, *span.frame_of(fact).chain)]
    return list(zip(functions, (*fact.via, fact.node), strict=True))


def _barrier(scene: Scene, fact: facts.Fact) -> Site | None:
    """Callers outside the project may bring objects with other settings."""
    analysis = scene.region.analysis
    if lifetime.is_public(analysis, scene.region.scope):
        return None
    steps = ((function.module, node) for function, node in _steps(scene, fact))
    unrun = (step for step in steps if not analysis.observations.times_run(*step))
    return next(filter(None, (reachability.barrier(analysis, *step) for step in unrun)), None)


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
    observations, steps = scene.region.analysis.observations, _steps(scene, fact)
    functions = [function for function, _ in steps]
    for depth, (function, node) in enumerate(steps):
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


def taken(scene: Scene, core: Core, fact: facts.Fact, detour: Detour) -> EagerWhen | Note | None:
    """None if the caller has no words for one of the conditions, and some run may meet them."""
    if conditions := detour.guards and outside.conditions(scene, core, replace(fact, guards=detour.guards)):
        return EagerWhen(outside.all_of(conditions), _WHY)
    if detour.barrier is None:
        return None
    module, test = detour.barrier
    return Note(
        f"`{module.as_written(test)}` at {module.place(test)} comes out the same for every call that leads there from here. "
        "A graph could not hold the code that its other result leads to, so convert again if you change that."
    )
