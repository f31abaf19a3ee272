"""The distinct ways to convert one region, from the smallest diff up."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Lever, Setting
from tfmigrate.plan import planner, selection
from tfmigrate.plan.planner import Plan
from tfmigrate.rewrite import buffers, loops, rolling, vectorize

Levers = frozenset[Lever]
_PLAIN: Levers = frozenset({"vectorize"})
_XLA: Levers = _PLAIN | {"xla"}
_LOOPS: Levers = _PLAIN | {"graph loops"}
# Without timing, a second variant is only a fallback for one that does not verify.
UNTIMED: tuple[Levers, ...] = (_PLAIN, frozenset())
TIMED: tuple[Levers, ...] = (
    _PLAIN,
    _LOOPS | _XLA,
    _LOOPS,
    _XLA,
    frozenset({"xla", "graph loops"}),
    _PLAIN | {"no graph"},
    frozenset(),
)
# XLA takes up to half a minute over an unrolled loop.
_MAX_OPS_FOR_XLA = 300
_MAX_SHAPES_UNROLLED = 24
_COMPACT = frozenset({rolling.STEP, buffers.STEP, vectorize.STEP})


def plans(region: Region, setting: Setting, levers: Sequence[Levers]) -> list[Plan]:
    """The first is there even if it converts nothing, for its findings."""
    found = [planner.plan(region, replace(setting, levers=levers[0]))]
    has_loops = any(not isinstance(key, str) for key in selection.reach(region))
    for others in levers[1:] if found[0].texts or has_loops else ():
        plan = planner.plan(region, replace(setting, levers=others))
        if plan.texts and all(plan.texts != other.texts for other in found):
            found.append(plan)
    if _has_unseen_callers(region):
        found = [plan for plan in found if not (plan.is_xla and loops.OPEN_STEP in plan.steps)]
    buffered = _buffered(region, setting) if _XLA in levers and has_loops else []
    if _XLA in levers and any(loops.GROWING_STEP in plan.steps for plan in found):
        return [plan for plan in found if not plan.is_xla] + (buffered or _through_its_loop(region, setting))
    found += buffered
    if _LOOPS in levers and found[0].shapes and found[0].texts and has_loops:
        found += _unrolled_for_each_shape(region, setting, found)
    compact = [plan for plan in found if plan.is_xla and not _COMPACT.isdisjoint(plan.steps)]
    is_long = region.activity.ops > _MAX_OPS_FOR_XLA * region.activity.runs
    return [plan for plan in found if plan in compact or not (compact and is_long and plan.is_xla)]


def _has_unseen_callers(region: Region) -> bool:
    """They may pass other ranks, and under XLA a value of a loop cannot change its shape."""
    observations = region.analysis.observations
    return not all(observations.ran(*use) for use in region.entrances)


def _unrolled_for_each_shape(region: Region, setting: Setting, found: list[Plan]) -> list[Plan]:
    """A graph loop shares one trace among all lengths, but each of its turns costs more."""
    plan = planner.plan(region, replace(setting, levers=_PLAIN | {"fixed shapes"}))
    is_new = plan.texts and all(plan.texts != other.texts for other in found)
    return [plan] if is_new and plan.shapes <= _MAX_SHAPES_UNROLLED and rolling.STEP not in plan.steps else []


def _buffered(region: Region, setting: Setting) -> list[Plan]:
    plan = planner.plan(region, replace(setting, levers=_XLA | {"buffer"}))
    return [plan] if plan.is_xla and buffers.STEP in plan.steps else []


def _through_its_loop(region: Region, setting: Setting) -> list[Plan]:
    """XLA cannot compile a loop whose shapes grow, but it can compile the loop's body for each shape."""
    inner = [
        Region(region.analysis, region.scope, s) for s in region.body if isinstance(s, ast.For | ast.While)
    ]
    found = [planner.plan(loop, replace(setting, levers=_XLA)) for loop in inner[:1]]
    return [
        replace(plan, region=region, covered_loops=frozenset({plan.region.key}))
        for plan in found
        if plan.is_xla
    ]
