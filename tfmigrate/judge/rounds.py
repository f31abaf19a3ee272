"""Convert in rounds. Each tries regions that do not run inside one another, against the last round's result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region, RegionKey, graph_decorator
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.judge import boundaries, chunking, measure, verify
from tfmigrate.judge.lab import Lab
from tfmigrate.judge.measure import Contest
from tfmigrate.judge.verdicts import verdict
from tfmigrate.judge.verify import Pair
from tfmigrate.plan import planner, selection, variants
from tfmigrate.plan.planner import Plan
from tfmigrate.results import Conversion, Finding, Timing
from tfmigrate.rewrite import merge
from tfmigrate.rewrite.edit import Splice

_MIN_SHARE = 0.01
_MINOR = 0.3  # a plan for less of a region than this waits for the plans for its parts
_MAX_ROUNDS = 8


@dataclass(frozen=True)
class Accepted:
    plan: Plan
    timing: Timing | None
    calls: int
    varied: int
    sequel: Plan | None = None  # a later change that builds on this one


class Rounds:
    """`chosen` holds earlier results to reproduce: those regions alone, the same way, without timing them again."""

    def __init__(
        self, lab: Lab, targets: Sequence[str], setting: Setting, chosen: Mapping[str, Conversion] | None
    ) -> None:
        self._lab, self._targets, self._setting, self._chosen = lab, targets, setting, chosen
        self.project: Project = lab.original
        self.accepted: list[Accepted] = []
        self.findings: dict[RegionKey, list[Finding]] = {}
        self._settled: set[RegionKey] = set()
        self._covered: set[RegionKey] = set()
        self._unrepaired = lab.undecorated

    def run(self) -> None:
        for _ in range(_MAX_ROUNDS):
            contests = self._next_contests()
            if not contests:
                break
            timed = [contest for contest in contests if self._needs_timing(contest.variants[0].region)]
            regions = [contest.variants[0].region for contest in contests]
            if timed:
                measure.rank(self._lab, timed, self._pair)
            self._accept(self._verified([contest for contest in contests if contest.variants]))
            for region, contest in zip(regions, contests, strict=True):
                # A graph that keeps its decorator has not stayed eager.
                is_eager = self._is_repair(region) or not region.graph_decorator
                if is_eager and not contest.variants and contest.objection:
                    self.findings[region.key] = [verdict(region, *contest.objection, contest.place)]
        self.accepted = [self._chunk(item) for item in self.accepted]
        self.findings = {key: found for key, found in self.findings.items() if found and self._is_news(key)}

    def _is_news(self, key: RegionKey) -> bool:
        """Not so a region whose work was converted through its caller, or mostly through its parts."""
        region = Region.find(Analysis(self._lab.original, self._lab.observations), key)
        if region is None or key in self._covered:
            return False
        reach = selection.reach(region)
        converted = [item.plan.region for item in self.accepted if item.plan.region.key in reach]
        return 2 * sum(part.activity.ops for part in converted) < region.activity.ops

    def _is_repair(self, region: Region) -> bool:
        return region.key in self._unrepaired

    def _needs_timing(self, region: Region) -> bool:
        return self._lab.options.min_speedup > 0 and self._chosen is None and not self._is_repair(region)

    def _next_contests(self) -> list[Contest]:
        lab = self._lab
        retyped = (name for accepted in self.accepted for _, name in accepted.plan.variables)
        analysis = Analysis(self.project, lab.observations.without(retyped))
        contests: list[Contest] = []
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
            if any(contest.variants[0].region.key in reach for contest in contests):
                continue
            lab.options.progress(f"Planning {region.name}")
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
                contests.append(Contest(plans))
                inside |= reach
                splices += own
                setting = _after(setting, plans)
        return contests

    def _is_wanted(self, region: Region) -> bool:
        options, activity = self._lab.options, region.activity
        if self._chosen is not None:
            return boundaries.name_of(region) in self._chosen
        if options.only and not any(_is_named(region, name) for name in options.only):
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
                options.min_speedup > 0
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
        if options.min_speedup > 0:
            # A run that was stopped may have got no further than the second call of a slow function.
            is_whole = all(self._lab.sightings[index].is_whole for index in self._lab.reaching(region))
            is_repeated = activity.runs > (2 if is_whole else 1)
            return is_repeated and activity.seconds >= _MIN_SHARE * self._seconds(region)
        is_spent = (
            any(accepted.plan.region.key in selection.reach(region) for accepted in self.accepted)
            if activity.runs < 2
            else False
        )
        return activity.runs > 1 or (not region.loop and bool(region.scope.parameters) and not is_spent)

    def _seconds(self, region: Region) -> float:
        return min(self._lab.sightings[index].seconds for index in self._lab.reaching(region))

    def _also_runs_eagerly(self, region: Region) -> bool:
        """A good part of its calls still comes from outside every graph."""
        eager = 0
        for module, call in () if region.loop else region.analysis.call_sites(region.scope):
            caller = module.scope_of(call).host
            if caller.ref not in self._covered and not graph_decorator(self.project, caller):
                eager += self._lab.observations.times_run(module, call)
        return 3 * eager > region.activity.runs

    def _variants(self, region: Region, setting: Setting) -> list[Plan]:
        if region.graph_decorator and not self._is_repair(region):
            return [planner.without_graph(region)]
        is_timed = self._lab.options.min_speedup > 0 and not self._is_repair(region)
        levers = [
            found
            for found in (variants.TIMED if is_timed else variants.UNTIMED)
            if self._lab.options.xla or "xla" not in found
        ]
        plans = variants.plans(region, setting, levers)
        self.findings[region.key] = self._reasons(region, plans[0])
        if self._chosen is not None:
            wanted = set(self._chosen[boundaries.name_of(region)].levers) - {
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
        levers = self._chosen[boundaries.name_of(item.plan.region)].levers if self._chosen else ()
        if item.timing is None or (self._chosen and chunking.CHUNKS not in levers) or self._unrepaired:
            return item
        chunked = chunking.attempt(self._lab, self.project, item.plan, item.timing, self._setting, levers)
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
        return plan.coverage * region.activity.seconds >= _MIN_SHARE * self._seconds(region)

    def _reasons(self, region: Region, plan: Plan) -> list[Finding]:
        """A loop or a function that only drives others is not what stays eager."""
        if region.activity.runs < 2 or plan.own_weight_left < (2 if region.loop else 1):
            return []
        if plan.texts or plan.findings or region.loop:
            return list(plan.findings) if plan.own_weight_left > 1 else []
        return [verdict(region, "not-faster", "It has too few ops to repay a call into a graph.")]

    def _pair(self, plans: Sequence[Plan]) -> Pair:
        texts = merge.merged(
            self.project, (merge.splices_between(self.project, plan.texts) for plan in plans)
        )
        regions = [plan.region for plan in plans]
        # A graph with a bug is compared with its eager self. Until it is repaired, it stays eager on both sides.
        eager = (
            self._unrepaired,
            self._unrepaired - {region.scope.ref for region in regions if not region.loop},
        )
        return Pair(
            self.project, self.project.edited(texts), regions, eager, any(plan.is_xla for plan in plans)
        )

    def _verified(self, contests: list[Contest]) -> list[Accepted]:
        """The largest set that agrees with the original. A region that differs falls back on its next variant."""
        while contests:
            plans = [contest.variants[0] for contest in contests]
            self._lab.options.progress(f"Verifying {', '.join(plan.region.name for plan in plans)}")
            pair = self._pair(plans)
            evidence = verify.compare(self._lab, pair)
            if not evidence.differences:
                for contest in (contest for contest in contests if not evidence.calls.get(contest.name)):
                    contest.variants, contest.objection = (
                        [],
                        ("differs", "No call of it could be compared within the budget."),
                    )
                if all(contest.variants for contest in contests):
                    return [
                        self._accepted(c, evidence.calls[c.name], evidence.varied[c.name]) for c in contests
                    ]
            elif len(contests) > 1 and evidence.differences[0].region is None:
                passed = [a.plan for half in (contests[::2], contests[1::2]) for a in self._verified(half)]
                if passed == [] or all(any(plan is other for other in passed) for plan in plans):
                    contests[-1].drop(
                        ("differs", f"Together with the other changes, {evidence.differences[0].message}.")
                    )
            else:
                # Later differences may only follow from the first.
                first = evidence.differences[0]
                contest = next((c for c in contests if c.name == first.region), contests[0])
                objection = ("unrepeatable", f"{evidence.unrepeatable}.") if evidence.unrepeatable else None
                contest.drop(
                    objection or ("differs", f"Converted, it differed: {first.message}."), pair.place(first)
                )
            contests = [contest for contest in contests if contest.variants]
        return []

    def _accepted(self, contest: Contest, calls: int, varied: int) -> Accepted:
        timing = self._chosen[contest.name].timing if self._chosen is not None else contest.timings.get(0)
        return Accepted(contest.variants[0], timing, calls, varied)

    def _accept(self, accepted: list[Accepted]) -> None:
        if not accepted:
            return
        plans = [item.plan for item in accepted]
        pair = self._pair(plans)
        self.project, self._unrepaired = pair.new, pair.eager[1]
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
