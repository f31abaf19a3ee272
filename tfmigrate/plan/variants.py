"""The distinct ways to convert one region, from the smallest diff up."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.levers import all_levers
from tfmigrate.levers.base import Lever, Sequel, Tried
from tfmigrate.plan import hazards, planner
from tfmigrate.rewrite.plans import Plan


@dataclass
class _Search:
    region: Region
    setting: Setting
    levers: Sequence[Lever]
    found: list[Plan] = field(default_factory=list)

    @property
    def usual(self) -> list[Lever]:
        return [lever for lever in self.levers if lever.tried is Tried.ALWAYS]

    def allows(self, lever: Lever) -> bool:
        return lever in self.levers

    def plan(self, *levers: Lever, region: Region | None = None, improve: bool = True) -> Plan:
        def again_with(extra: Lever) -> Plan:
            return replace(planner.plan(best.region, self.setting, [*levers, extra]), levers=best.levers)

        best = planner.plan(region or self.region, self.setting, levers)
        for lever in self.levers if improve else ():
            best = lever.improve(best, again_with) or best
        return best

    def add(self, plan: Plan) -> None:
        if plan.edited and all(plan.texts != other.texts for other in self.found):
            self.found.append(plan)

    def in_order(self) -> list[Plan]:
        first = {lever.name for lever in self.levers if lever.goes_first}
        return sorted(self.found, key=lambda plan: first.isdisjoint(plan.pulled))

    def is_worth_going_on(self) -> bool:
        """Where the plainest plan converts nothing, only a lever for loops may do better."""
        return bool(self.found[0].edited) or any(self.region.walk.of(facts.Iteration))


def allowed_levers(without: Collection[str] = ()) -> list[Lever]:
    """All but those that the user has turned off."""
    return [lever for lever in all_levers() if lever.name not in without]


def plainest(region: Region, setting: Setting) -> Plan:
    search = _Search(region, setting, all_levers())
    return search.plan(*search.usual)


def untimed(region: Region, setting: Setting) -> list[Plan]:
    """The first is there even if it converts nothing, for its findings. A second is for when it does not verify."""
    search = _Search(region, setting, all_levers(), [plainest(region, setting)])
    if search.found[0].pulled or not search.found[0].edited and search.is_worth_going_on():
        search.add(search.plan())
    for lever in search.levers:
        for plan in lever.variants(search) if lever.goes_first else ():
            search.add(plan)
    return search.in_order()


def timed(region: Region, setting: Setting, levers: Sequence[Lever]) -> list[Plan]:
    """The first is there even if it converts nothing, for its findings."""
    search = _Search(region, setting, levers)
    search.found.append(search.plan(*search.usual))
    if not search.is_worth_going_on():
        return search.found
    for combination in _combinations(search):
        search.add(search.plan(*combination))
    for lever in levers:
        for plan in lever.variants(search):
            search.add(plan)
    return [plan for plan in search.in_order() if all(lever.admits(plan, search.found) for lever in levers)]


def _combinations(search: _Search) -> Iterator[tuple[Lever, ...]]:
    """Most levers first, since a clear winner ends the later races early."""
    combined = [lever for lever in search.levers if lever.tried is Tried.COMBINED]
    for count in range(len(combined), 0, -1):
        yield from ((*search.usual, *chosen) for chosen in itertools.combinations(combined, count))
    if any(lever.name in plan.pulled for lever in search.usual if lever.has_edits for plan in search.found):
        yield tuple(combined)
        yield ()


def for_graph(region: Region, setting: Setting, levers: Sequence[Lever]) -> list[Plan]:
    """Ways to speed up a `tf.function` that has no bug. Its options stay as the user chose them."""
    own = graphs.of(region)
    if not own or hazards.is_ignored(region) or not all(graph.is_written_out for graph in own):
        return []
    search = _Search(region, setting, levers)
    if any(edit for lever in search.usual for _, edit in lever.edits(Scene.of(region, setting))):
        rewritten = search.plan(*search.usual, improve=False)
        if rewritten.pulled and not rewritten.functions:
            search.add(rewritten)
    for lever in levers:
        search.add(lever.for_graph(region, own[0]) or Plan(region))
    return search.found


def sequels(
    step: Plan, converted: Region, setting: Setting, levers: Sequence[Lever], lever: Lever
) -> Iterator[Sequel]:
    """What a lever can build on an accepted plan. `converted` is the plan's region in the project as it now is."""
    yield from lever.sequels(_Search(converted, setting, levers), step)
