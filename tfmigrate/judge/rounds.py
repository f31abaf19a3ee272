"""Convert in rounds. Each times regions that do not run inside one another, against the last round's result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tfmigrate.analysis.state.region import KerasSteps, RegionKey
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.judge import measure, proofs, prospects, sequels, shortlists, sites
from tfmigrate.judge.agenda import Agenda
from tfmigrate.judge.ledger import Ledger
from tfmigrate.judge.measure import Shortlist
from tfmigrate.judge.pace import Pace, Stage
from tfmigrate.judge.runner import Runner
from tfmigrate.judge.shortlists import Brief
from tfmigrate.judge.standing import Accepted, Standing, setting_after
from tfmigrate.judge.verdicts import reasons, verdict
from tfmigrate.options import Choice
from tfmigrate.plan import switched_off, variants
from tfmigrate.results import Conversion, Coverage
from tfmigrate.rewrite.plans import Plan
from tfmigrate.trial.deadline import OutOfTime

_MAX_ROUNDS = 8
_MAX_LESSONS = 3  # for one region


@dataclass(frozen=True)
class _Unverified:
    """A round whose winners the later ones build on, with the standing from before they were accepted."""

    before: Standing
    winners: list[Shortlist]


class Rounds:
    def __init__(
        self,
        runner: Runner,
        choice: Choice,
        targets: Sequence[str],
        setting: Setting,
        suspects: frozenset[str],
        chosen: Mapping[str, Conversion] | None,
    ) -> None:
        self._runner = runner
        levers = variants.allowed_levers(choice.levers_off)
        self._brief = Brief(choice, targets, levers, chosen, setting.in_faulty_graphs)
        agenda, ledger = Agenda(runner, choice), Ledger(runner, choice.horizon)
        self.standing = Standing(runner, runner.original, setting, suspects, agenda, ledger)
        self._unverified: list[_Unverified] = []
        self._has_gone_back = False
        self._lessons: Counter[RegionKey] = Counter()
        self.pace = Pace(runner, is_timed=choice.min_speedup > 0)
        self.ran_out = False

    def run(self) -> None:
        """At the deadline, what has been verified by then stands."""
        try:
            self._switches()
            self._rounds()
            self.pace.regions_waiting = 0
            for number, item in enumerate(self.standing.accepted):
                self.standing.accepted[number] = self._with_sequel(item)
            self._beyond_regions()
        except OutOfTime:
            self._runner.launcher.stop_all()
            self.ran_out = True
            self.standing = self._unverified[0].before if self._unverified else self.standing
        findings = self.standing.findings.items()
        self.standing.findings = {
            key: found for key, found in findings if found and self.standing.is_news(key)
        }

    def _switches(self) -> None:
        """A line that turns graphs off hides everything under it, so it goes first."""
        standing = self.standing
        while waiting := [plan for plan in self._switch_plans() if plan.region.key not in standing.settled]:
            plan = max(waiting, key=lambda own: own.region.activity.seconds)
            standing.settled.add(plan.region.key)
            share = min(self._runner.share(plan.region), 1.0)
            standing.findings[plan.region.key] = [replace(found, share=share) for found in plan.findings]
            if plan.edited:
                self._verify(self._timed([Shortlist([plan])]))

    def _switch_plans(self) -> list[Plan]:
        standing, chosen = self.standing, self._brief.chosen
        found = switched_off.plans(standing.analysis(), self._brief.targets, standing.setting)
        if chosen is not None:
            return [plan for plan in found if sites.name_of(plan.region) in chosen]
        return [plan for plan in found if standing.agenda.is_asked_for(plan.region)]

    def _beyond_regions(self) -> None:
        """Each of these plans is timed and verified at a region that waits for its code, and has no change yet."""
        tried: set[frozenset[RegionKey]] = set()
        while plan := next((own for own in self._project_plans() if own.covered not in tried), None):
            tried.add(plan.covered)
            self._verify(self._timed([Shortlist([plan])]))

    def _project_plans(self) -> Iterator[Plan]:
        standing, brief = self.standing, self._brief
        for lever in () if standing.unrepaired else brief.levers:
            for plan in lever.for_project(standing.analysis(), brief.targets, standing.setting):
                is_chosen = brief.chosen is None or sites.name_of(plan.region) in brief.chosen
                is_free = plan.region.key not in standing.agenda.converted
                if is_chosen and is_free and standing.agenda.is_asked_for(plan.region):
                    yield plan

    def _rounds(self) -> None:
        for _ in range(_MAX_ROUNDS):
            if self.pace.is_short:
                self._catch_up()
            planned, self.pace.regions_waiting = shortlists.of_next_round(self.standing, self._brief)
            if planned:
                self._play(planned)
            elif self._catch_up():
                return
        self._catch_up()

    def _play(self, planned: list[Shortlist]) -> None:
        """Most changes verify, so while there is time to go back, that waits until all can be verified at once."""
        standing, timed = self.standing, self._needing_timing(planned)
        if timed == planned:
            planned = timed = prospects.soon_met(standing, planned)
        dropped = prospects.not_worth_timing(standing, timed, self.pace.is_short)
        winners = self._timed([own for own in planned if own not in dropped])
        if not winners:
            return
        if self._has_gone_back or not self._can_wait(winners):
            if self._catch_up():
                self._verify(winners)
            return
        self._unverified.append(_Unverified(standing.copy(), winners))
        standing.accept([self._accepted(own, Coverage()) for own in winners])

    def _can_wait(self, winners: list[Shortlist]) -> bool:
        """Repairs, Keras's steps and the calls of other threads are each compared in a way of their own."""
        regions = [own.region for own in winners]
        is_special = any(own.activity.is_threaded or isinstance(own, KerasSteps) for own in regions)
        return not is_special and not self.standing.unrepaired and self._needing_timing(winners) == winners

    def _catch_up(self) -> bool:
        """Verify the rounds that have waited. False if one did not hold as it was, and those after it are undone."""
        waiting, reached = self._unverified, self.standing
        coverage = dict(proofs.of_rounds(waiting[0].before, reached, self.pace)) if len(waiting) > 1 else {}
        self._unverified = []
        for own in () if coverage else waiting:
            self.standing, plans = (
                own.before.with_coverage(coverage),
                [each.variants[0] for each in own.winners],
            )
            accepted = self._verify(own.winners)
            if [id(item.plan) for item in accepted] != list(map(id, plans)):
                self._has_gone_back = True
                return False
            coverage |= {sites.name_of(item.plan.region): item.coverage for item in accepted}
        self.standing = reached.with_coverage(coverage)
        return True

    def _needing_timing(self, planned: list[Shortlist]) -> list[Shortlist]:
        return [own for own in planned if self._brief.needs_timing(self.standing, own.region)]

    def _timed(self, planned: list[Shortlist]) -> list[Shortlist]:
        """Those that have a variant which pays."""
        standing = self.standing
        if timed := self._needing_timing(planned):
            ways = max(len(own.variants) for own in timed)
            names = ", ".join(own.region.name for own in timed)
            with self.pace.during(Stage.TIMING, f"Timing {names}" + f" in {ways} ways" * (ways > 1)):
                measure.rank(
                    standing.ledger, self._brief.choice, timed, standing.change, self.pace.spare_seconds
                )
            for own in timed:
                prospects.look_ahead(standing, own, self._brief.levers)
            prospects.drop_slight_gains(standing, [own for own in timed if own.variants])
        self._note_losers(planned)
        return [own for own in planned if own.variants]

    def _verify(self, winners: list[Shortlist]) -> list[Accepted]:
        accepted = [self._accepted(own, coverage) for own, coverage in self._proofs(winners).items()]
        self.standing.accept(accepted)
        self._note_losers(winners)
        return accepted

    def _proofs(self, winners: list[Shortlist]) -> dict[Shortlist, Coverage]:
        return proofs.of_round(self.standing, self.pace, winners)

    def _accepted(self, shortlist: Shortlist, coverage: Coverage) -> Accepted:
        chosen, plan = self._brief.chosen, shortlist.variants[0]
        timing = chosen[shortlist.name].timing if chosen is not None else shortlist.timings.get(0)
        return Accepted(plan, timing, coverage, repairs_bug=self.standing.is_repair(plan.region))

    def _note_losers(self, planned: list[Shortlist]) -> None:
        standing = self.standing
        for own in planned:
            # A graph that is left as it was has not stayed eager.
            if own.variants or not own.objection or standing.is_sound_graph(own.region):
                continue
            finding = verdict(own.region, *own.objection, own.place)
            standing.findings[own.region.key] = reasons(finding, standing.findings.get(own.region.key, ()))
            standing.refusals |= dict.fromkeys(standing.repaired_by(own.region), finding)
            known = standing.setting.untraceable
            is_new = finding.rule == "untraceable" and all(place != finding.place for place, _ in known)
            if is_new and own.place and self._lessons[own.region.key] < _MAX_LESSONS:
                # The region is planned again, around the line at which it could not be traced.
                self._lessons[own.region.key] += 1
                lessons = known | {(finding.place, finding.message)}
                standing.setting = replace(standing.setting, untraceable=lessons)
                standing.settled.discard(own.region.key)

    def _with_sequel(self, item: Accepted) -> Accepted:
        runner, standing, brief = self._runner, self.standing, self._brief
        start = standing.start_of_a_sequel(item.plan, item.timing, standing.analysis())
        if start is None:
            return item
        sequel, timing = None, start.timing
        if brief.chosen is None:
            found = sequels.fastest(runner, start, standing.setting, brief.levers, self.pace)
            sequel, timing = found or (None, timing)
        elif names := brief.chosen[sites.name_of(start.region)].sequel_levers:
            sequel = sequels.again(runner, start, standing.setting, brief.levers, frozenset(names))
        if sequel is None:
            return item
        standing.project, standing.setting = sequel.project, setting_after(standing.setting, [sequel])
        standing.ledger.entries[item.plan.region] = timing
        return replace(item, timing=timing, sequel=sequel)
