"""Which regions are worth trying, given what has been converted so far."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import Region, RegionKey, graph_decorator
from tfmigrate.judge import cost
from tfmigrate.judge.runner import Runner
from tfmigrate.options import Choice
from tfmigrate.plan import selection
from tfmigrate.rewrite.plans import Plan

_MANY = 10


@dataclass
class Agenda:
    runner: Runner
    choice: Choice
    converted: set[RegionKey] = field(default_factory=set)
    covered: set[RegionKey] = field(default_factory=set)  # in a graph through some other region

    def note(self, plans: Collection[Plan]) -> None:
        for plan in plans:
            self.converted.add(plan.region.key)
            self.covered |= plan.covered

    def is_asked_for(self, region: Region) -> bool:
        """`--only` names a function, a loop's header, or `file:line`."""
        place, scope = region.place, region.scope
        spellings = {scope.name, scope.qualname, f"{place.path}:{place.line}", region.name.strip("`")}
        return not self.choice.only or not spellings.isdisjoint(self.choice.only)

    def is_worth_planning(self, region: Region) -> bool:
        if graphs.of(region):
            is_free = region.key not in self.converted | self.covered
            return self.choice.min_speedup > 0 and is_free and region.activity.runs > 2
        if _is_defined_in_a_graph(region) or self._runs_in_graphs(region):
            return False
        if self.choice.min_speedup > 0:
            is_hot = self._is_repeated(region) and self.runner.share(region) >= cost.LEAST_SHARE
            return is_hot and not self._only_drives_steps(region)
        if region.activity.runs > 1:
            return True
        # What ran once may be called again elsewhere, if it takes arguments and has work left.
        takes_arguments = not region.loop and bool(region.scope.parameters)
        return takes_arguments and self.converted.isdisjoint(selection.reach(region))

    def is_worth_timing(self, plan: Plan) -> bool:
        return plan.coverage * self.runner.share(plan.region) >= cost.LEAST_SHARE

    def _is_repeated(self, region: Region) -> bool:
        # A run that was stopped may have got no further than the second call of a slow function.
        is_whole = all(
            self.runner.baselines[index].trial.ending == "finished" for index in self.runner.reaching(region)
        )
        return region.activity.runs > (2 if is_whole else 1)

    def _only_drives_steps(self, region: Region) -> bool:
        """As an epoch does. It is the slowest to plan, and has too few calls to be timed."""
        if region.activity.runs >= _MANY:
            return False
        calls = (call for call in region.walk.of(facts.Call) if call.result.only(Kind.TAPE))
        counts = [self.runner.observations.times_run(call.module, call.node) for call in calls]
        return any(counts) and all(count >= _MANY * region.activity.runs for count in counts if count)

    def _runs_in_graphs(self, region: Region) -> bool:
        host = Region(region.analysis, region.scope)
        if host.key in self.covered:
            return not self._also_runs_eagerly(host)
        return region.key in self.covered

    def _also_runs_eagerly(self, function: Region) -> bool:
        """A good part of its calls still comes from outside every graph."""
        eager = 0
        for module, call in function.analysis.call_sites(function.scope):
            caller = module.scope_of(call).host
            if caller.ref not in self.covered and not graph_decorator(function.project, caller):
                eager += self.runner.observations.times_run(module, call)
        return 3 * eager > function.activity.runs


def _is_defined_in_a_graph(region: Region) -> bool:
    scope = region.scope
    while scope.parent:
        if graph_decorator(region.project, scope):
            return True
        scope = scope.parent
    return False
