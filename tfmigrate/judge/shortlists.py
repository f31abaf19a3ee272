"""Plan the regions of the next round: those that do not run inside one another, and whose edits do not clash."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tfmigrate.analysis.program.nodes import Loop
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import Region, RegionKey
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.judge import large_ops, sites
from tfmigrate.judge.measure import Shortlist
from tfmigrate.judge.standing import Standing, setting_after
from tfmigrate.judge.verdicts import forced_eager, verdict
from tfmigrate.levers.base import Lever
from tfmigrate.options import Choice
from tfmigrate.plan import existing, repair, selection, variants
from tfmigrate.results import Conversion, Finding
from tfmigrate.rewrite import apply
from tfmigrate.rewrite.plans import Plan

_MINOR = 0.3  # a plan for less of a region than this waits for the plans for its parts


@dataclass(frozen=True)
class Brief:
    """`chosen` holds earlier results to reproduce: those regions alone, the same way, without timing them again."""

    choice: Choice
    targets: Sequence[str]
    levers: Sequence[Lever]
    chosen: Mapping[str, Conversion] | None
    beyond_repair: frozenset[str]

    def needs_timing(self, standing: Standing, region: Region) -> bool:
        return self.choice.min_speedup > 0 and self.chosen is None and not standing.is_repair(region)


def of_next_round(standing: Standing, brief: Brief) -> tuple[list[Shortlist], int]:
    """And how many regions are left for later ones."""
    return _Round(standing, brief).planned()


class _Round:
    def __init__(self, standing: Standing, brief: Brief) -> None:
        self._standing, self._brief = standing, brief

    def planned(self) -> tuple[list[Shortlist], int]:
        standing, runner = self._standing, self._standing.runner
        shortlists: list[Shortlist] = []
        inside: set[RegionKey] = set()
        postponed: set[RegionKey] = set()
        analysis = standing.analysis()
        faulty = existing.run_by(analysis, standing.unrepaired | self._brief.beyond_repair)
        standing.setting = replace(standing.setting, in_faulty_graphs=faulty)
        merge, setting = apply.Merge(standing.project), standing.setting
        # What runs once gains nothing, so it goes last, and only if nothing in it is converted.
        hot = selection.hot_regions(analysis, self._brief.targets)
        queue = sorted(hot, key=lambda region: region.activity.runs < 2)
        for region in queue:
            if region.key in inside or not self._can_join(region, [own.region for own in shortlists]):
                continue
            runner.launcher.deadline.check()
            runner.dialogue.progress(f"Planning {region.name}", is_minor=True)
            plans = self._variants(region, setting)
            if not plans and not region.loop:
                setting = self._around(region, setting, queue)
            if plans and max(plan.coverage for plan in plans) < _MINOR and region.key not in postponed:
                postponed.add(region.key)
                queue.append(region)
            elif not any(merge.clashes_with(plan.project) for plan in plans):
                standing.settled.add(region.key)
                if plans:
                    shortlists.append(Shortlist(plans))
                    inside |= selection.reach(region)
                    setting = setting_after(setting, plans)
                for plan in plans:
                    merge.add(plan.project)
        taken = standing.settled.union(*(own.variants[0].covered for own in shortlists))
        return shortlists, sum(region.key not in taken and self._is_wanted(region) for region in hot)

    def _can_join(self, region: Region, listed: list[Region]) -> bool:
        keys = {own.key for own in listed}
        if region.key in keys | self._standing.settled or not self._is_wanted(region):
            return False
        # The calls of other threads are compared in another way, and so in rounds of their own.
        is_alike = not listed or listed[0].activity.is_threaded == region.activity.is_threaded
        return is_alike and keys.isdisjoint(selection.reach(region))

    def _around(self, function: Region, setting: Setting, queue: list[Region]) -> Setting:
        """A function that cannot take its own arguments may still go into a graph of the loop that calls it."""
        if function.scope.ref in setting.undecorated or function.activity.runs < 2:
            return setting
        for module, call in function.analysis.call_sites(function.scope):
            loop = next((outer for outer in module.enclosing(call) if isinstance(outer, Loop)), None)
            for caller in [region for region in queue if loop and region.loop is loop][:1]:
                if caller.key not in self._standing.agenda.converted:
                    self._standing.settled.discard(caller.key)
                    queue.append(caller)
        return replace(setting, undecorated=setting.undecorated | {function.scope.ref})

    def _is_wanted(self, region: Region) -> bool:
        standing = self._standing
        if region.key in standing.switched_on:
            return False
        if self._brief.chosen is not None:
            return sites.name_of(region) in self._brief.chosen
        if not standing.agenda.is_asked_for(region):
            return False
        if standing.is_repair(region):
            return True
        is_faulty = region.scope.ref in standing.setting.in_faulty_graphs
        return not is_faulty and standing.agenda.is_worth_planning(region)

    def _variants(self, region: Region, setting: Setting) -> list[Plan]:
        standing, brief = self._standing, self._brief
        if region.activity.is_forced_eager:
            standing.findings[region.key] = [forced_eager(region)] if region.activity.runs > 1 else []
            return []
        is_timed = brief.needs_timing(standing, region)
        if is_timed and not graphs.of(region) and (why := large_ops.why_no_gain(region)):
            standing.findings[region.key] = [verdict(region, "not-faster", why)]
            return []
        if standing.is_sound_graph(region):
            plans = variants.for_graph(region, setting, brief.levers)
        elif standing.is_repair(region):
            plans = repair.plans(region, setting, brief.targets)
            standing.refusals |= dict.fromkeys(standing.repaired_by(region), repair.refusal(plans[0]))
            standing.findings[region.key] = _reasons(plans[0])
        else:
            has_choice = brief.choice.min_speedup > 0
            plans = (
                variants.timed(region, setting, brief.levers)
                if has_choice
                else variants.untimed(region, setting)
            )
            standing.findings[region.key] = _reasons(plans[0])
        if brief.chosen is not None:
            wanted = set(brief.chosen[sites.name_of(region)].levers)
            plans = [plan for plan in plans if plan.levers == wanted]
        return [plan for plan in plans if plan.modules and self._is_worth(plan)]

    def _is_worth(self, plan: Plan) -> bool:
        standing, region = self._standing, plan.region
        if region.activity.runs < 2 and not standing.is_repair(region):
            return not plan.functions
        return not self._brief.needs_timing(standing, region) or standing.agenda.is_worth_timing(plan)


def _reasons(plan: Plan) -> list[Finding]:
    """A loop or a function that only drives others is not what stays eager."""
    region = plan.region
    if region.activity.runs < 2 or not plan.own_weight_left:
        return []
    if plan.edited or plan.findings or region.loop:
        return list(plan.findings) if plan.own_weight_left > 1 else []
    return [verdict(region, "not-faster", "It has too few ops to repay a call into a graph.")]
