"""Convert in rounds. Each tries regions that do not run inside one another, against the last round's result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.module import Loop
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import KerasSteps, Region, RegionKey
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.analysis.witness import throwaway
from tfmigrate.judge import cost, large_ops, measure, sequels, sites, verify
from tfmigrate.judge.agenda import Agenda
from tfmigrate.judge.change import Change
from tfmigrate.judge.ledger import Ledger
from tfmigrate.judge.measure import Shortlist
from tfmigrate.judge.pace import Pace, Stage
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.judge.verdicts import forced_eager, objection, verdict
from tfmigrate.options import Choice
from tfmigrate.plan import existing, repair, selection, switched_off, variants
from tfmigrate.results import Conversion, Coverage, Finding, Timing
from tfmigrate.rewrite import apply
from tfmigrate.rewrite.plans import Plan
from tfmigrate.trial.deadline import OutOfTime

_MINOR = 0.3  # a plan for less of a region than this waits for the plans for its parts
_MAX_ROUNDS = 8
_MAX_LESSONS = 3  # for one region
_LATE_SECONDS = 2.5  # as far as either side gets in a race


@dataclass(frozen=True)
class Accepted:
    plan: Plan
    timing: Timing | None
    coverage: Coverage
    sequel: Plan | None = None  # a later change that builds on this one
    repairs_bug: bool = False


class Rounds:
    """`chosen` holds earlier results to reproduce: those regions alone, the same way, without timing them again."""

    def __init__(
        self,
        runner: Runner,
        choice: Choice,
        targets: Sequence[str],
        setting: Setting,
        suspects: frozenset[str],
        chosen: Mapping[str, Conversion] | None,
    ) -> None:
        self._runner, self._targets, self._chosen = runner, targets, chosen
        self._setting = setting
        self.project: Project = runner.original
        self.accepted: list[Accepted] = []
        self.findings: dict[RegionKey, list[Finding]] = {}
        self._settled: set[RegionKey] = set()
        self._choice, self._levers = choice, variants.allowed_levers(choice.levers_off)
        self._agenda = Agenda(runner, choice)
        self.unrepaired = suspects
        self.refusals: dict[str, Finding] = {}  # by function, why its faulty graph has no repair
        self._beyond_repair = setting.in_faulty_graphs
        self.ledger = Ledger(runner, choice.horizon)
        self._slight: set[RegionKey] = set()  # not worth timing, unless other changes shorten the run
        self._measured: dict[RegionKey, Timing] = {}  # of those of them that have been timed
        self._unblocked: set[RegionKey] = set()  # inside a graph that was planned, and saved too little
        self._lessons: Counter[RegionKey] = Counter()
        self.pace = Pace(runner, is_timed=choice.min_speedup > 0)
        self.ran_out = False

    def run(self) -> None:
        """At the deadline, what has been verified by then stands."""
        try:
            self._switches()
            self._rounds()
            self.pace.regions_waiting = 0
            for number, item in enumerate(self.accepted):
                self.accepted[number] = self._with_sequel(item)
            self._beyond_regions()
        except OutOfTime:
            self._runner.launcher.stop_all()
            self.ran_out = True
        self.findings = {key: found for key, found in self.findings.items() if found and self._is_news(key)}

    def _switches(self) -> None:
        """A line that turns graphs off hides everything under it, so it goes first."""
        while waiting := [plan for plan in self._switch_plans() if plan.region.key not in self._settled]:
            plan = max(waiting, key=lambda own: own.region.activity.seconds)
            self._settled.add(plan.region.key)
            share = min(self._runner.share(plan.region), 1.0)
            self.findings[plan.region.key] = [replace(found, share=share) for found in plan.findings]
            if plan.edited:
                self._play([Shortlist([plan])])

    def _switch_plans(self) -> list[Plan]:
        found = switched_off.plans(self._analysis(), self._targets, self._setting)
        if self._chosen is not None:
            return [plan for plan in found if sites.name_of(plan.region) in self._chosen]
        return [plan for plan in found if self._agenda.is_asked_for(plan.region)]

    def _beyond_regions(self) -> None:
        """Each of these plans is timed and verified at a region that waits for its code, and has no change yet."""
        tried: set[frozenset[RegionKey]] = set()
        while plan := next((own for own in self._project_plans() if own.covered not in tried), None):
            tried.add(plan.covered)
            self._play([Shortlist([plan])])

    def _project_plans(self) -> Iterator[Plan]:
        for lever in () if self.unrepaired else self._levers:
            for plan in lever.for_project(self._analysis(), self._targets, self._setting):
                is_chosen = self._chosen is None or sites.name_of(plan.region) in self._chosen
                is_free = plan.region.key not in self._agenda.converted
                if is_chosen and is_free and self._agenda.is_asked_for(plan.region):
                    yield plan

    def _rounds(self) -> None:
        for _ in range(_MAX_ROUNDS):
            shortlists = self._next_shortlists()
            if not shortlists:
                break
            self._play(self._worth_timing(self._soon_met(shortlists)))

    def _play(self, shortlists: list[Shortlist]) -> None:
        regions = {shortlist: shortlist.variants[0].region for shortlist in shortlists}
        if timed := [shortlist for shortlist in shortlists if self._needs_timing(regions[shortlist])]:
            ways = max(len(shortlist.variants) for shortlist in timed)
            names = ", ".join(regions[shortlist].name for shortlist in timed)
            with self.pace.during(Stage.TIMING, f"Timing {names}" + f" in {ways} ways" * (ways > 1)):
                measure.rank(self.ledger, self._choice, timed, self._change, self.pace.spare_seconds)
            for shortlist in timed:
                self._look_ahead(shortlist)
            self._drop_slight_gains([shortlist for shortlist in timed if shortlist.variants])
        self._accept(self._verified([shortlist for shortlist in shortlists if shortlist.variants]))
        for shortlist, region in regions.items():
            # A graph that is left as it was has not stayed eager.
            if not shortlist.variants and shortlist.objection and not self._is_sound_graph(region):
                self.findings[region.key] = [verdict(region, *shortlist.objection, shortlist.place)]
                self.refusals |= dict.fromkeys(self._repaired_by(region), self.findings[region.key][0])
                self._learn_from(region, self.findings[region.key][0], shortlist)

    def _learn_from(self, region: Region, finding: Finding, shortlist: Shortlist) -> None:
        """The region is planned again, around the line at which it could not be traced."""
        known = self._setting.untraceable
        is_new = finding.rule == "untraceable" and all(place != finding.place for place, _ in known)
        if is_new and shortlist.place and self._lessons[region.key] < _MAX_LESSONS:
            self._lessons[region.key] += 1
            self._setting = replace(self._setting, untraceable=known | {(finding.place, finding.message)})
            self._settled.discard(region.key)

    def _look_ahead(self, shortlist: Shortlist) -> None:
        """Where the call into a graph is most of a step, what a sequel can make of each variant counts for more."""
        if len(shortlist.variants) < 2 or self.unrepaired:
            return
        parts = [self.ledger.whole(shortlist.variants[0].region, own) for own in shortlist.timings.values()]
        close = [number for number, part in enumerate(parts) if not cost.is_far_behind(part, parts[0])]

        def prospects(number: int) -> tuple[bool, bool]:
            plan = shortlist.variants[number]
            start = self._start(plan, parts[number].timing, plan.analysis())
            return (
                sequels.prospects(start, _after(self._setting, [plan]), self._levers)
                if start
                else (False, False)
            )

        if len(close) > 1 and prospects(0) != (True, True):
            best = max(close, key=prospects)
            shortlist.keep([best, *(number for number in range(len(parts)) if number != best)])

    def _drop_slight_gains(self, shortlists: list[Shortlist]) -> None:
        by_region = {shortlist.variants[0].region: shortlist for shortlist in shortlists}
        timings = {region: own.timings[0] for region, own in by_region.items()}
        for region, share in self.ledger.slight(timings).items():
            own = by_region[region]
            message = f"It measured {own.timings[0].speedup:.1f}x, but that saves only {share:.0%} of what is left of the run."
            self._unblocked |= own.variants[0].covered - {region.key}
            own.variants, own.objection = [], ("not-faster", message)
            self._slight.add(region.key)
            self._measured[region.key] = timings[region]

    def _worth_timing(self, shortlists: list[Shortlist]) -> list[Shortlist]:
        """Even at best, a region may save too little. If time is short, the one that may save most goes alone."""
        timed = {
            own.variants[0].region: own for own in shortlists if self._needs_timing(own.variants[0].region)
        }
        best = {region: self._at_best(own.variants) for region, own in timed.items()}
        slight = self.ledger.slight(best)
        self._slight |= {region.key for region in slight}
        hopeful = [region for region in timed if region not in slight]
        waiting = (
            sorted(hopeful, key=lambda own: -self.ledger.whole(own, best[own]).saved)[1:] * self.pace.is_short
        )
        self._settled -= {region.key for region in waiting}
        return [own for own in shortlists if own.variants[0].region not in (*slight, *waiting)]

    def _soon_met(self, shortlists: list[Shortlist]) -> list[Shortlist]:
        """Every trial has to run up to each region, so a late one waits until the largest has been converted."""
        regions = [own.variants[0].region for own in shortlists]
        if not regions or not all(map(self._needs_timing, regions)):
            return shortlists
        largest = max(regions, key=lambda region: region.activity.seconds)
        latest = largest.activity.met_after + _LATE_SECONDS / self.ledger.part_left
        late = {region.key for region in regions if region.activity.met_after > latest}
        self._settled -= late
        return [own for own in shortlists if own.variants[0].region.key not in late]

    def _at_best(self, plans: Sequence[Plan]) -> Timing:
        region, coverage = plans[0].region, max(plan.coverage for plan in plans)
        is_a_graph = not any(plan.needs.is_plain_python for plan in plans) and not graphs.of(region)
        return self._measured.get(region.key) or self.ledger.at_best(region, coverage, is_a_graph)

    def _is_news(self, key: RegionKey) -> bool:
        """Not so a region whose work was converted through its caller, or mostly through its parts."""
        region = Region.find(Analysis(self._runner.original, self._runner.observations), key)
        if region is None or key in self._agenda.covered | self._unblocked:
            return False
        reach = selection.reach(region)
        converted = [item.plan.region for item in self.accepted if item.plan.region.key in reach]
        return 2 * sum(part.activity.ops for part in converted) < region.activity.ops

    def _is_repair(self, region: Region) -> bool:
        return bool(self._repaired_by(region))

    def _repaired_by(self, region: Region) -> frozenset[str]:
        """A graph that is made for one call is repaired through the code that makes it."""
        if not self.unrepaired:
            return frozenset()
        own = [graph for graph in graphs.of(region) if not throwaway.is_for_one_call(region.analysis, graph)]
        return self.unrepaired & {graph.function.ref for graph in (*own, *throwaway.within(region))}

    def _is_sound_graph(self, region: Region) -> bool:
        return not self._is_repair(region) and bool(graphs.of(region)) and not region.activity.is_forced_eager

    def _needs_timing(self, region: Region) -> bool:
        return self._choice.min_speedup > 0 and self._chosen is None and not self._is_repair(region)

    def _analysis(self) -> Analysis:
        retyped = (name for item in self.accepted for name in item.plan.retyped)
        return Analysis(self.project, self._runner.observations.without(retyped))

    def _next_shortlists(self) -> list[Shortlist]:
        shortlists: list[Shortlist] = []
        inside: set[RegionKey] = set()
        postponed: set[RegionKey] = set()
        faulty = existing.run_by(self._analysis(), self.unrepaired | self._beyond_repair)
        self._setting = replace(self._setting, in_faulty_graphs=faulty)
        merge, setting = apply.Merge(self.project), self._setting
        # What runs once gains nothing, so it goes last, and only if nothing in it is converted.
        hot = selection.hot_regions(self._analysis(), self._targets)
        queue = sorted(hot, key=lambda region: region.activity.runs < 2)
        for region in queue:
            is_listed = any(shortlist.variants[0].region.key == region.key for shortlist in shortlists)
            if (
                is_listed
                or region.key in self._settled
                or region.key in inside
                or not self._is_wanted(region)
            ):
                continue
            reach = selection.reach(region)
            if any(shortlist.variants[0].region.key in reach for shortlist in shortlists):
                continue
            # The calls of other threads are compared in another way, and so in rounds of their own.
            if (
                shortlists
                and shortlists[0].variants[0].region.activity.is_threaded != region.activity.is_threaded
            ):
                continue
            self._runner.launcher.deadline.check()
            self._runner.dialogue.progress(f"Planning {region.name}", is_minor=True)
            plans = self._variants(region, setting)
            if not plans and not region.loop:
                setting = self._around(region, setting, queue)
            if plans and max(plan.coverage for plan in plans) < _MINOR and region.key not in postponed:
                postponed.add(region.key)
                queue.append(region)
            elif not any(merge.clashes_with(plan.project) for plan in plans):
                self._settled.add(region.key)
                if plans:
                    shortlists.append(Shortlist(plans))
                    inside |= reach
                    setting = _after(setting, plans)
                for plan in plans:
                    merge.add(plan.project)
        taken = self._settled.union(*(own.variants[0].covered for own in shortlists))
        self.pace.regions_waiting = sum(region.key not in taken and self._is_wanted(region) for region in hot)
        return shortlists

    def _around(self, function: Region, setting: Setting, queue: list[Region]) -> Setting:
        """A function that cannot take its own arguments may still go into a graph of the loop that calls it."""
        if function.scope.ref in setting.undecorated or function.activity.runs < 2:
            return setting
        for module, call in function.analysis.call_sites(function.scope):
            loop = next((outer for outer in module.enclosing(call) if isinstance(outer, Loop)), None)
            for caller in [region for region in queue if loop and region.loop is loop][:1]:
                if caller.key not in self._agenda.converted:
                    self._settled.discard(caller.key)
                    queue.append(caller)
        return replace(setting, undecorated=setting.undecorated | {function.scope.ref})

    @property
    def switched_on(self) -> set[str]:
        """The graphs that now run as such, and have been repaired for it."""
        return {ref for item in self.accepted for ref in item.plan.was_eager}

    def _is_wanted(self, region: Region) -> bool:
        if region.key in self.switched_on:
            return False
        if self._chosen is not None:
            return sites.name_of(region) in self._chosen
        if not self._agenda.is_asked_for(region):
            return False
        if self._is_repair(region):
            return True
        return region.scope.ref not in self._setting.in_faulty_graphs and self._agenda.is_worth_planning(
            region
        )

    def _variants(self, region: Region, setting: Setting) -> list[Plan]:
        if region.activity.is_forced_eager:
            self.findings[region.key] = [forced_eager(region)] if region.activity.runs > 1 else []
            return []
        if self._needs_timing(region) and not graphs.of(region) and (why := large_ops.why_no_gain(region)):
            self.findings[region.key] = [verdict(region, "not-faster", why)]
            return []
        if self._is_sound_graph(region):
            plans = variants.for_graph(region, setting, self._levers)
        elif self._is_repair(region):
            plans = repair.plans(region, setting, self._targets)
            self.refusals |= dict.fromkeys(self._repaired_by(region), repair.refusal(plans[0]))
            self.findings[region.key] = _reasons(plans[0])
        else:
            is_timed = self._choice.min_speedup > 0
            plans = (
                variants.timed(region, setting, self._levers)
                if is_timed
                else variants.untimed(region, setting)
            )
            self.findings[region.key] = _reasons(plans[0])
        if self._chosen is not None:
            wanted = set(self._chosen[sites.name_of(region)].levers)
            plans = [plan for plan in plans if plan.levers == wanted]
        return [plan for plan in plans if plan.modules and self._is_worth(plan)]

    def _is_worth(self, plan: Plan) -> bool:
        region = plan.region
        if region.activity.runs < 2 and not self._is_repair(region):
            return not plan.functions
        return not self._needs_timing(region) or self._agenda.is_worth_timing(plan)

    def _start(self, plan: Plan, timing: Timing | None, analysis: Analysis) -> sequels.Start | None:
        region = Region.find(analysis, plan.region.key)
        is_of_a_switch = bool(plan.compared) or isinstance(region, KerasSteps)
        if timing is None or region is None or self.unrepaired or is_of_a_switch:
            return None
        return sequels.Start(plan, region, timing, self.ledger.calls(plan.region))

    def _with_sequel(self, item: Accepted) -> Accepted:
        runner, start = self._runner, self._start(item.plan, item.timing, self._analysis())
        if start is None:
            return item
        sequel, timing = None, start.timing
        if self._chosen is None:
            found = sequels.fastest(runner, start, self._setting, self._levers, self.pace)
            sequel, timing = found or (None, timing)
        elif names := self._chosen[sites.name_of(start.region)].sequel_levers:
            sequel = sequels.again(runner, start, self._setting, self._levers, frozenset(names))
        if sequel is None:
            return item
        self.project, self._setting = sequel.project, _after(self._setting, [sequel])
        self.ledger.entries[item.plan.region] = timing
        return replace(item, timing=timing, sequel=sequel)

    def _change(self, plans: Sequence[Plan]) -> Change:
        return self._as_planned(plans).as_written(self._runner)

    def _as_planned(self, plans: Sequence[Plan]) -> Change:
        regions = [region for plan in plans for region in plan.compared or [plan.region]]
        was_eager = frozenset(ref for plan in plans for ref in plan.was_eager)
        # A graph with a bug is compared with its eager self. Until it is repaired, it stays eager on both sides.
        repaired = {ref for region in regions for ref in self._repaired_by(region)}
        old = Version(self.project, self.unrepaired | was_eager)
        new = Version(
            apply.merged(self.project, [plan.project for plan in plans]), self.unrepaired - repaired
        )
        compiles, draws = any(plan.needs.compiles for plan in plans), any(plan.draws for plan in plans)
        return Change(old, new, regions, compiles, draws)

    def _verified(self, shortlists: list[Shortlist]) -> list[Accepted]:
        """The largest set that agrees with the original. A region that differs falls back on its next variant."""
        while shortlists:
            plans = [shortlist.variants[0] for shortlist in shortlists]
            change = self._change(plans)
            with self.pace.during(Stage.VERIFYING, f"Verifying {', '.join(p.region.name for p in plans)}"):
                evidence = verify.compare(self._runner, change)
            if not evidence.differences:
                for shortlist in (
                    shortlist for shortlist in shortlists if not evidence.calls.get(shortlist.name)
                ):
                    shortlist.variants, shortlist.objection = (
                        [],
                        ("differs", "No call of it could be compared within the budget."),
                    )
                if all(shortlist.variants for shortlist in shortlists):
                    return [self._accepted(c, evidence.coverage[c.name]) for c in shortlists]
            elif len(shortlists) > 1 and evidence.differences[0].region is None:
                passed = [
                    a.plan for half in (shortlists[::2], shortlists[1::2]) for a in self._verified(half)
                ]
                if passed == [] or all(any(plan is other for other in passed) for plan in plans):
                    shortlists[-1].drop(
                        ("differs", f"Together with the other changes, {evidence.differences[0].message}.")
                    )
            else:
                # Later differences may only follow from the first.
                first = evidence.differences[0]
                shortlist = next((c for c in shortlists if c.name == first.region), shortlists[0])
                shortlist.drop(objection(first), change.place(first))
            shortlists = [shortlist for shortlist in shortlists if shortlist.variants]
        return []

    def _accepted(self, shortlist: Shortlist, coverage: Coverage) -> Accepted:
        timing = self._chosen[shortlist.name].timing if self._chosen is not None else shortlist.timings.get(0)
        plan = shortlist.variants[0]
        return Accepted(plan, timing, coverage, repairs_bug=self._is_repair(plan.region))

    def _accept(self, accepted: list[Accepted]) -> None:
        if not accepted:
            return
        plans = [item.plan for item in accepted]
        change = self._as_planned(plans)
        self.project, self.unrepaired = change.new.project, change.new.eager
        self.accepted += accepted
        self._setting = _after(self._setting, plans)
        self._agenda.note(plans)
        for item in accepted:
            if item.timing:
                self.ledger.entries[item.plan.region] = item.timing
        self._settled -= self._slight
        self._slight = set()
        for plan in plans:
            self.findings[plan.region.key] = list(plan.findings) if plan.own_weight_left >= 3 else []


def _reasons(plan: Plan) -> list[Finding]:
    """A loop or a function that only drives others is not what stays eager."""
    region = plan.region
    if region.activity.runs < 2 or not plan.own_weight_left:
        return []
    if plan.edited or plan.findings or region.loop:
        return list(plan.findings) if plan.own_weight_left > 1 else []
    return [verdict(region, "not-faster", "It has too few ops to repay a call into a graph.")]


def _after(setting: Setting, plans: Sequence[Plan]) -> Setting:
    taken = setting.taken | {(plan.region.module.path, name) for plan in plans for name in plan.functions}
    inside = {key for plan in plans for key in plan.covered if isinstance(key, str)}
    return replace(setting, taken=taken, undecorated=setting.undecorated | inside)
