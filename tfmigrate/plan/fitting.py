"""Lay a region out in cores and a shell, and fit each core's call into the shell."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import separate
from tfmigrate.boundary.cores import Convert, Core, Key, Layout, Restore
from tfmigrate.boundary.partition import partition
from tfmigrate.plan import detours, hazards
from tfmigrate.plan.hazards import Found
from tfmigrate.rewrite.edit import EagerWhen, Edit
from tfmigrate.rewrite.refusal import Refusal
from tfmigrate.rules.base import Detour, Note, Pass, Repair


@dataclass(frozen=True)
class Fitted:
    layout: Layout
    blocking: list[Found]  # what keeps code in Python
    notes: list[Note]


def repairs(found: Iterable[Found]) -> list[Edit]:
    """The edits that hazards ask for, each with the code that it serves."""
    return [
        replace(item.hazard.repair, serves=item.hazard.repair.serves or item.hazard.fact.anchor)
        for item in found
        if isinstance(item.hazard.repair, Edit)
    ]


def separation(scene: Scene, blocked: set[ast.AST], is_allowed: Callable[[Edit], bool]) -> list[Edit]:
    return list(itertools.islice(filter(is_allowed, separate.separations(scene, blocked)), 1))


def lay_out(
    scene: Scene, found: list[Found], is_allowed: Callable[[Edit], bool], eager: Iterable[ast.stmt]
) -> Fitted | list[Edit]:
    """Each hazard at a boundary moves that boundary, until none is left or an edit can do better."""
    # What could not be carried out of its span is left to a detour too.
    found = [item.with_detour(scene) for item in found]
    passed = {item.hazard.repair.name for item in found if isinstance(item.hazard.repair, Pass)}
    blocking = [item for item in found if blocks(item)]
    marked = {*hazards.marked_statements(scene), *eager}
    while True:
        blocked = {item.hazard.fact.anchor for item in blocking} | marked
        if edits := separation(scene, blocked, is_allowed):
            return edits
        layout = partition(scene, blocked, passed)
        at_boundaries = _fit_cores(scene, layout, found)
        if edits := list(filter(is_allowed, repairs(at_boundaries))):
            return edits
        more = [item for item in at_boundaries if blocks(item)]
        if not more:
            notes = [item.hazard.repair for item in at_boundaries if isinstance(item.hazard.repair, Note)]
            return Fitted(layout, blocking, notes)
        more = [item for item in more if not item.hazard.last_resort and _is_new(item, blocked)] or more
        blocking += more
        if all(item.hazard.fact.anchor in blocked for item in more):
            return Fitted(Layout(), blocking, [])


def _is_new(item: Found, blocked: set[ast.AST]) -> bool:
    return item.hazard.fact.anchor not in blocked


def blocks(item: Found) -> bool:
    """An edit that is still on offer here was not allowed, and so repairs nothing."""
    repair = item.hazard.repair
    return not item.hazard.optional and (repair is None or isinstance(repair, Edit))


def _fit_cores(scene: Scene, layout: Layout, found: list[Found]) -> list[Found]:
    """Each hazard that concerns a core, less its repair if the core could not take that."""
    unsteady = {item.hazard.fact.node for item in found if item.hazard.unsteady}
    carried = [item for item in found if isinstance(item.hazard.repair, Key | Note | Detour)]
    fitted: list[Found] = []
    for core in layout.cores:
        core.unsteady = unsteady
        inside = [item for item in carried if _is_in(scene, core, item)]
        for item in inside + hazards.at_boundary(scene, core):
            repair = item.hazard.repair
            if isinstance(repair, Detour):
                repair = detours.taken(scene, core, item.hazard.fact, repair)
            repair = repair if _take(scene, core, repair) else None
            fitted.append(replace(item, hazard=replace(item.hazard, repair=repair)))
    return fitted


def _is_in(scene: Scene, core: Core, item: Found) -> bool:
    return any(scene.module.contains(statement, item.hazard.fact.anchor) for statement in core.statements)


def _take(scene: Scene, core: Core, repair: Repair | Refusal | None) -> bool:
    """Record a repair in the core, if it can have it."""
    if isinstance(repair, Convert):
        core.arguments.setdefault(repair.name, repair)
    elif isinstance(repair, Note):
        core.has_own_seed |= repair.own_seed
    elif isinstance(repair, Restore):
        core.restores[repair.name] = repair.kind
    elif isinstance(repair, EagerWhen) and repair not in core.eager_when:
        core.eager_when.append(repair)
    elif isinstance(repair, Key):
        if repair.root in core.rebound_before and repair.root not in scene.region.scope.declared:
            return False
        nodes = (node for statement in core.statements for node in ast.walk(statement))
        is_used = any(isinstance(node, ast.Name) and node.id == repair.name for node in nodes)
        core.keys[f"current_{repair.name}" if is_used else repair.name] = repair.expression
    return True
