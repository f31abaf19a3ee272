"""What the rounds have decided so far. A copy of it is a point to go back to."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import KerasSteps, Region, RegionKey
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.analysis.witness import throwaway
from tfmigrate.judge import sequels, sites
from tfmigrate.judge.agenda import Agenda
from tfmigrate.judge.change import Change
from tfmigrate.judge.ledger import Ledger
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.plan import measures, selection
from tfmigrate.results import Coverage, Finding, Timing
from tfmigrate.rewrite import apply
from tfmigrate.rewrite.plans import Plan


@dataclass(frozen=True)
class Accepted:
    plan: Plan
    timing: Timing | None
    coverage: Coverage
    sequel: Plan | None = None  # a later change that builds on this one
    repairs_bug: bool = False


@dataclass
class Standing:
    runner: Runner
    project: Project
    setting: Setting
    unrepaired: frozenset[str]
    agenda: Agenda
    ledger: Ledger
    accepted: list[Accepted] = field(default_factory=list)
    findings: dict[RegionKey, list[Finding]] = field(default_factory=dict)
    refusals: dict[str, Finding] = field(default_factory=dict)  # why each faulty graph has no repair
    settled: set[RegionKey] = field(default_factory=set)
    slight: set[RegionKey] = field(
        default_factory=set
    )  # not worth timing, unless other changes shorten the run
    measured: dict[RegionKey, Timing] = field(default_factory=dict)  # of those of them that have been timed
    unblocked: set[RegionKey] = field(default_factory=set)  # inside a planned graph that saved too little

    def copy(self) -> Standing:
        agenda = replace(self.agenda, converted=set(self.agenda.converted), covered=set(self.agenda.covered))
        ledger = replace(self.ledger, entries=dict(self.ledger.entries))
        own = {
            name: copy.copy(value) for name, value in vars(self).items() if type(value) in (list, dict, set)
        }
        return replace(self, agenda=agenda, ledger=ledger, **own)

    def with_coverage(self, by_name: Mapping[str, Coverage]) -> Standing:
        accepted = [
            replace(item, coverage=by_name.get(sites.name_of(item.plan.region), item.coverage))
            for item in self.accepted
        ]
        return replace(self, accepted=accepted)

    def analysis(self) -> Analysis:
        retyped = (name for item in self.accepted for name in item.plan.retyped)
        return Analysis(self.project, self.runner.observations.without(retyped))

    @property
    def switched_on(self) -> set[str]:
        """The graphs that now run as such, and have been repaired for it."""
        return {ref for item in self.accepted for ref in item.plan.was_eager}

    def repaired_by(self, region: Region) -> frozenset[str]:
        """A graph that is made for one call is repaired through the code that makes it."""
        if not self.unrepaired:
            return frozenset()
        own = [graph for graph in graphs.of(region) if not throwaway.is_for_one_call(region.analysis, graph)]
        return self.unrepaired & {graph.function.ref for graph in (*own, *throwaway.within(region))}

    def is_repair(self, region: Region) -> bool:
        return bool(self.repaired_by(region))

    def is_sound_graph(self, region: Region) -> bool:
        return not self.is_repair(region) and bool(graphs.of(region)) and not region.activity.is_forced_eager

    def change(self, plans: Sequence[Plan]) -> Change:
        return self._as_planned(plans).as_written(self.runner)

    def _as_planned(self, plans: Sequence[Plan]) -> Change:
        regions = [region for plan in plans for region in plan.compared or [plan.region]]
        was_eager = frozenset(ref for plan in plans for ref in plan.was_eager)
        # A graph with a bug is compared with its eager self. Until it is repaired, it stays eager on both sides.
        repaired = {ref for region in regions for ref in self.repaired_by(region)}
        old = Version(self.project, self.unrepaired | was_eager)
        new = Version(
            apply.merged(self.project, [plan.project for plan in plans]), self.unrepaired - repaired
        )
        compiles, draws = any(plan.needs.compiles for plan in plans), any(plan.draws for plan in plans)
        return Change(old, new, regions, compiles, draws)

    def start_of_a_sequel(
        self, plan: Plan, timing: Timing | None, analysis: Analysis
    ) -> sequels.Start | None:
        region = Region.find(analysis, plan.region.key)
        is_of_a_switch = bool(plan.compared) or isinstance(region, KerasSteps)
        if timing is None or region is None or self.unrepaired or is_of_a_switch:
            return None
        return sequels.Start(plan, region, timing, self.ledger.calls(plan.region))

    def accept(self, accepted: Sequence[Accepted]) -> None:
        if not accepted:
            return
        plans = [item.plan for item in accepted]
        change = self._as_planned(plans)
        self.project, self.unrepaired = change.new.project, change.new.eager
        self.accepted += accepted
        self.setting = setting_after(self.setting, plans)
        self.agenda.note(plans)
        self.ledger.entries |= {item.plan.region: item.timing for item in accepted if item.timing}
        self.settled -= self.slight
        self.slight = set()
        for plan in plans:
            is_notable = plan.own_weight_left >= measures.NOTABLE_WEIGHT
            self.findings[plan.region.key] = list(plan.findings) if is_notable else []

    def is_news(self, key: RegionKey) -> bool:
        """Not so a region whose work was converted through its caller, or mostly through its parts."""
        region = Region.find(Analysis(self.runner.original, self.runner.observations), key)
        if region is None or key in self.agenda.covered | self.unblocked:
            return False
        reach = selection.reach(region)
        converted = [item.plan.region for item in self.accepted if item.plan.region.key in reach]
        return 2 * sum(part.activity.ops for part in converted) < region.activity.ops


def setting_after(setting: Setting, plans: Sequence[Plan]) -> Setting:
    taken = setting.taken | {(plan.region.module.path, name) for plan in plans for name in plan.functions}
    inside = {key for plan in plans for key in plan.covered if isinstance(key, str)}
    return replace(setting, taken=taken, undecorated=setting.undecorated | inside)
