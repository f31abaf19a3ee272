"""Convert in rounds. Each tries regions that do not run inside one another, against the last round's result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region, RegionKey, graph_decorator
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.judge import chunking, measure, sites, verify
from tfmigrate.judge.change import Change
from tfmigrate.judge.measure import Shortlist
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.judge.verdicts import objection, verdict
from tfmigrate.options import Choice
from tfmigrate.plan import planner, selection, variants
from tfmigrate.plan.planner import Plan
from tfmigrate.results import Conversion, Coverage, Finding, Timing
from tfmigrate.rewrite import merge
from tfmigrate.rewrite.edit import Splice

_MIN_SHARE = 0.01
_MINOR = 0.3  # a plan for less of a region than this waits for the plans for its parts
_MAX_ROUNDS = 8


@dataclass(frozen=True)
class Accepted:
    plan: Plan
    timing: Timing | None
    coverage: Coverage
    sequel: Plan | None = None  # a later change that builds on this one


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
        self._runner, self._targets, self._setting, self._chosen = runner, targets, setting, chosen
        self.project: Project = runner.original
        self.accepted: list[Accepted] = []
        self.findings: dict[RegionKey, list[Finding]] = {}
        self._settled: set[RegionKey] = set()
        self._covered: set[RegionKey] = set()
        self._choice = choice
        self._unrepaired = suspects

    def run(self) -> None:
        for _ in range(_MAX_ROUNDS):
            shortlists = self._next_shortlists()
            if not shortlists:
                break
            timed = [
                shortlist for shortlist in shortlists if self._needs_timing(shortlist.variants[0].region)
            ]
            regions = [shortlist.variants[0].region for shortlist in shortlists]
            if timed:
                measure.rank(self._runner, self._choice, timed, self._change)
            self._accept(self._verified([shortlist for shortlist in shortlists if shortlist.variants]))
            for region, shortlist in zip(regions, shortlists, strict=True):
                # A graph that keeps its decorator has not stayed eager.
                is_eager = self._is_repair(region) or not region.graph_decorator
                if is_eager and not shortlist.variants and shortlist.objection:
                    self.findings[region.key] = [verdict(region, *shortlist.objection, shortlist.place)]
        self.accepted = [self._chunk(item) for item in self.accepted]
        self.findings = {key: found for key, found in self.findings.items() if found and self._is_news(key)}

    def _is_news(self, key: RegionKey) -> bool:
        """Not so a region whose work was converted through its caller, or mostly through its parts."""
        region = Region.find(Analysis(self._runner.original, self._runner.observations), key)
        if region is None or key in self._covered:
            return False
        reach = selection.reach(region)
        converted = [item.plan.region for item in self.accepted if item.plan.region.key in reach]
        return 2 * sum(part.activity.ops for part in converted) < region.activity.ops

    def _is_repair(self, region: Region) -> bool:
        return region.key in self._unrepaired

    def _needs_timing(self, region: Region) -> bool:
        return self._choice.min_speedup > 0 and self._chosen is None and not self._is_repair(region)

    def _next_shortlists(self) -> list[Shortlist]:
        runner = self._runner
        retyped = (name for accepted in self.accepted for _, name in accepted.plan.variables)
        analysis = Analysis(self.project, runner.observations.without(retyped))
        shortlists: list[Shortlist] = []
        inside: set[RegionKey] = set()
        splices: list[Splice] = []
        setting = self._setting
        # What runs once gains nothing, so it goes last, and only if nothing in it is converted.
        queue = sorted(
            selection.hot_regions(analysis, self._targets), key=lambda region: region.activity.runs < 2
        )
        postponed: set[RegionKey] = set()
        for region in queue:
            if region.key in self._settled or region.key in inside or not self._is_wanted(region):
                continue
            reach = selection.reach(region)
            if any(shortlist.variants[0].region.key in reach for shortlist in shortlists):
                continue
            runner.dialogue.progress(f"Planning {region.name}", is_minor=True)
            plans = self._variants(region, setting)
            if plans and max(plan.coverage for plan in plans) < _MINOR and region.key not in postponed:
                postponed.add(region.key)
                queue.append(region)
                continue
            own = [splice for plan in plans for splice in merge.splices_between(self.project, plan.texts)]
            if merge.conflict(own, splices):
                continue
            self._settled.add(region.key)
            if plans:
                shortlists.append(Shortlist(plans))
                inside |= reach
                splices += own
                setting = _after(setting, plans)
        return shortlists

    def _is_wanted(self, region: Region) -> bool:
        choice, activity = self._choice, region.activity
        if self._chosen is not None:
            return sites.name_of(region) in self._chosen
        if choice.only and not any(_is_named(region, name) for name in choice.only):
            return False
        if self._is_repair(region):
            return True
        if region.graph_decorator:
            takes_tensors = all(
                region.analysis.value_of_parameter(region.scope, p).only(Kind.TENSOR)
                for p in region.scope.parameters
            )
            is_ours = any(item.plan.region.key == region.key for item in self.accepted)
            return (
                choice.min_speedup > 0
                and takes_tensors
                and activity.runs > 2
                and not is_ours
                and region.key not in self._covered
            )
        host = Region(region.analysis, region.scope)
        is_covered = region.key in self._covered or host.key in self._covered
        if _is_in_graph(region) or (
            is_covered and not (host.key in self._covered and self._also_runs_eagerly(host))
        ):
            return False
        if choice.min_speedup > 0:
            # A run that was stopped may have got no further than the second call of a slow function.
            is_whole = all(self._runner.baselines[index].is_whole for index in self._runner.reaching(region))
            is_repeated = activity.runs > (2 if is_whole else 1)
            return is_repeated and activity.seconds >= _MIN_SHARE * self._runner.seconds_around(region)
        is_spent = (
            any(accepted.plan.region.key in selection.reach(region) for accepted in self.accepted)
            if activity.runs < 2
            else False
        )
        return activity.runs > 1 or (not region.loop and bool(region.scope.parameters) and not is_spent)

    def _also_runs_eagerly(self, region: Region) -> bool:
        """A good part of its calls still comes from outside every graph."""
        eager = 0
        for module, call in () if region.loop else region.analysis.call_sites(region.scope):
            caller = module.scope_of(call).host
            if caller.ref not in self._covered and not graph_decorator(self.project, caller):
                eager += self._runner.observations.times_run(module, call)
        return 3 * eager > region.activity.runs

    def _variants(self, region: Region, setting: Setting) -> list[Plan]:
        if region.graph_decorator and not self._is_repair(region):
            return [planner.without_graph(region)]
        is_timed = self._choice.min_speedup > 0 and not self._is_repair(region)
        levers = [
            found
            for found in (variants.TIMED if is_timed else variants.UNTIMED)
            if self._choice.xla or "xla" not in found
        ]
        plans = variants.plans(region, setting, levers)
        self.findings[region.key] = self._reasons(region, plans[0])
        if self._chosen is not None:
            wanted = set(self._chosen[sites.name_of(region)].levers) - {
                chunking.CHUNKS,
                chunking.XLA_CHUNKS,
            }
            plans = [plan for plan in plans if plan.levers == wanted]
        changing = [
            plan
            for plan in plans
            if any(self.project.modules[path].text != new for path, new in plan.texts.items())
        ]
        return [plan for plan in changing if self._is_worth(plan)]

    def _chunk(self, item: Accepted) -> Accepted:
        levers = self._chosen[sites.name_of(item.plan.region)].levers if self._chosen else ()
        if item.timing is None or (self._chosen and chunking.CHUNKS not in levers) or self._unrepaired:
            return item
        chunked = chunking.attempt(
            self._runner, self._choice, self.project, item.plan, item.timing, self._setting, levers
        )
        if chunked is None:
            return item
        self.project, self._setting = chunked.project, _after(self._setting, [chunked.plan])
        return replace(item, timing=chunked.timing, sequel=chunked.plan)

    def _is_worth(self, plan: Plan) -> bool:
        region = plan.region
        if region.activity.runs < 2 and not self._is_repair(region):
            return not plan.functions
        if not self._needs_timing(region):
            return True
        return plan.coverage * region.activity.seconds >= _MIN_SHARE * self._runner.seconds_around(region)

    def _reasons(self, region: Region, plan: Plan) -> list[Finding]:
        """A loop or a function that only drives others is not what stays eager."""
        if region.activity.runs < 2 or plan.own_weight_left < (2 if region.loop else 1):
            return []
        if plan.texts or plan.findings or region.loop:
            return list(plan.findings) if plan.own_weight_left > 1 else []
        return [verdict(region, "not-faster", "It has too few ops to repay a call into a graph.")]

    def _change(self, plans: Sequence[Plan]) -> Change:
        texts = merge.merged(
            self.project, (merge.splices_between(self.project, plan.texts) for plan in plans)
        )
        regions = [plan.region for plan in plans]
        # A graph with a bug is compared with its eager self. Until it is repaired, it stays eager on both sides.
        repaired = {region.scope.ref for region in regions if not region.loop}
        old = Version(self.project, self._unrepaired)
        new = Version(self.project.edited(texts), self._unrepaired - repaired)
        return Change(old, new, regions, any(plan.is_xla for plan in plans))

    def _verified(self, shortlists: list[Shortlist]) -> list[Accepted]:
        """The largest set that agrees with the original. A region that differs falls back on its next variant."""
        while shortlists:
            plans = [shortlist.variants[0] for shortlist in shortlists]
            self._runner.dialogue.progress(f"Verifying {', '.join(plan.region.name for plan in plans)}")
            change = self._change(plans)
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
        return Accepted(shortlist.variants[0], timing, coverage)

    def _accept(self, accepted: list[Accepted]) -> None:
        if not accepted:
            return
        plans = [item.plan for item in accepted]
        change = self._change(plans)
        self.project, self._unrepaired = change.new.project, change.new.eager
        self.accepted += accepted
        self._setting = _after(self._setting, plans)
        for plan in plans:
            self._covered |= plan.covered | plan.covered_loops
            self.findings[plan.region.key] = list(plan.findings) if plan.own_weight_left >= 3 else []


def _after(setting: Setting, plans: Sequence[Plan]) -> Setting:
    taken = setting.taken | {name for plan in plans for name in plan.functions}
    return replace(
        setting,
        taken=taken,
        has_seeded_graph=setting.has_seeded_graph or any(p.draws_under_a_seed for p in plans),
    )


def _is_in_graph(region: Region) -> bool:
    scope = region.scope
    while scope.parent:
        if graph_decorator(region.project, scope):
            return True
        scope = scope.parent
    return False


def _is_named(region: Region, name: str) -> bool:
    """By its function's name, or by `file:line`."""
    place = region.place
    spellings = (
        region.scope.name,
        region.scope.qualname,
        f"{place.path}:{place.line}",
        region.name.strip("`"),
    )
    return name in spellings
