"""What converting each region would take, as far as one look at its hazards shows. No edit is carried out."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.state.region import Region, RegionKey
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.levers import all_levers
from tfmigrate.levers.base import Tried
from tfmigrate.plan import fitting, hazards, measures, selection
from tfmigrate.results import Candidate, Finding
from tfmigrate.rewrite.edit import Edit


@dataclass(frozen=True)
class _Outlook:
    region: Region
    steps: tuple[str, ...]  # none, if too little of it can go into a graph
    findings: tuple[Finding, ...]
    covered: frozenset[RegionKey]


def of(regions: Iterable[Region], setting: Setting) -> tuple[tuple[Candidate, ...], tuple[Finding, ...]]:
    """The outermost regions that can be converted, and what blocks the rest."""
    outlooks = [_of_region(region, setting) for region in regions]
    covered = {key for own in outlooks if own.steps for key in own.covered - {own.region.key}}
    outer = [own for own in outlooks if own.region.key not in covered]
    candidates = tuple(Candidate(own.region.place, own.region.name, own.steps) for own in outer if own.steps)
    by_place = {finding.place: finding for own in reversed(outer) for finding in own.findings}
    return candidates, tuple(by_place[place] for place in sorted(by_place))


def _of_region(region: Region, setting: Setting) -> _Outlook:
    scene = Scene.of(region, replace(setting, entry_scripts=(region.module.path,)))
    if scene.walk.weight() < 2:
        return _Outlook(region, (), (), frozenset())
    found = hazards.in_code(scene)
    blocking = [item for item in found if item.hazard.repair is None and not item.hazard.optional]
    blocked = {*(item.hazard.fact.anchor for item in blocking), *hazards.marked_statements(scene)}
    pinned = {outer for node in blocked for outer in (node, *region.module.ancestors(node))}
    in_graph = list(_free(region.body, pinned))
    if scene.weight(*in_graph) < selection.LEAST_WEIGHT:
        in_graph = []
    findings = measures.findings(scene, blocking, in_graph)
    if measures.own_weight_left(scene, in_graph) < 2:
        findings = ()
    if not in_graph:
        return _Outlook(region, (), findings, frozenset())
    edits = [*_lever_edits(scene), *fitting.repairs(found)]
    steps = [edit.label for edit in edits if edit.label]
    if region.loop or in_graph != region.body:
        steps.append("extract a step" if region.loop else "split off a graph")
    called = frozenset(enter.function.ref for enter in scene.found(facts.Enter, in_graph))
    return _Outlook(region, (*dict.fromkeys(steps), "@tf.function"), findings, called)


def _free(block: list[ast.stmt], pinned: set[ast.AST]) -> Iterator[ast.stmt]:
    """Either side of an `if` can have a graph of its own."""
    for statement in block:
        if statement not in pinned:
            yield statement
        elif isinstance(statement, ast.If):
            yield from _free([*statement.body, *statement.orelse], pinned)


def _lever_edits(scene: Scene) -> list[Edit]:
    usual = [lever for lever in all_levers() if lever.tried is Tried.ALWAYS]
    return [
        edit
        for lever in usual
        for fact, edit in lever.edits(scene)
        if isinstance(edit, Edit) and not fact.in_graph
    ]
