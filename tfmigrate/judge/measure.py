"""Time each way of converting a region, and put the ways that pay in order."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tfmigrate.analysis.state.region import Region
from tfmigrate.judge import cost, sites
from tfmigrate.judge.change import Change
from tfmigrate.judge.cost import Part
from tfmigrate.judge.ledger import Ledger
from tfmigrate.judge.runner import Runner
from tfmigrate.options import Choice
from tfmigrate.results import Place, Timing
from tfmigrate.rewrite.edit import Outcome
from tfmigrate.rewrite.plans import Plan
from tfmigrate.trial import race
from tfmigrate.trial.deadline import Deadline
from tfmigrate.trial.launch import Failure

RACE_SECONDS = 5.0
COMPILE_SECONDS = 25.0
_WITHOUT_XLA = 1.5  # the most that a variant is then taken to gain over the plainest
_COMPILING = 2  # XLA takes at least this many times as long as the same trace without it
_CALLS_THAT_REPAY_XLA = 2000  # as a rule
_ENOUGH_SAMPLES = 10
_COMPACT = frozenset({Outcome.ROLLS, Outcome.BATCHES})


@dataclass(eq=False)
class Shortlist:
    """One region's variants, from the smallest diff up. `objection` says why the last to fall did."""

    variants: list[Plan]
    timings: dict[int, Timing] = field(default_factory=dict)
    objection: tuple[str, str] | None = None  # a rule name and a message
    place: Place | None = None
    region: Region = field(init=False)

    def __post_init__(self) -> None:
        self.region = self.variants[0].region

    def keep(self, numbers: Sequence[int]) -> None:
        """Only these variants, in this order."""
        self.variants = [self.variants[number] for number in numbers]
        self.timings = {place: self.timings[own] for place, own in enumerate(numbers) if own in self.timings}

    def drop(self, objection: tuple[str, str], place: Place | None = None) -> None:
        """Give up the first variant. What differed without XLA would differ with it."""
        fallen, *others = self.variants
        is_plain = objection[0] == "differs" and not fallen.needs.compiles
        twins = [own for own in others if is_plain and own.needs.compiles and own.outcomes == fallen.outcomes]
        self.keep([number for number, own in enumerate(others, 1) if own not in twins])
        self.objection, self.place = objection, place

    @property
    def name(self) -> str:
        return sites.name_of(self.region)


def rank(
    ledger: Ledger,
    choice: Choice,
    shortlists: Sequence[Shortlist],
    change: Callable[[Sequence[Plan]], Change],
    spare_seconds: float,
) -> None:
    """Afterwards each shortlist holds only the variants that are worth having, the best first.

    Variants race in heats, the plainest in the first. Once `spare_seconds` are used, the others are not tried.
    """
    heats = _Heats(ledger.runner, choice, change, Deadline.after(spare_seconds))
    numbers = list(range(max(len(shortlist.variants) for shortlist in shortlists)))
    while numbers:
        heat: list[_Entry] = []
        for number in list(numbers):
            entered = [own for own in shortlists if number < len(own.variants)]
            entered = [
                own for own in entered if not number or _has_hope(ledger, choice, own, number, heats.raced)
            ]
            if heat and (len(heat) == heats.size or any(_waits(ledger, own, number) for own in entered)):
                continue
            numbers.remove(number)
            heat += [_Entry(number, entered)] if entered else []
        heats.run(heat)
        if not heats.spare.left:
            break
    for shortlist in shortlists:
        _keep_what_pays(ledger, choice, shortlist)


def _parts(ledger: Ledger, shortlist: Shortlist) -> dict[int, Part]:
    region, plans = shortlist.region, shortlist.variants
    numbers = sorted(shortlist.timings)
    timings = zip(numbers, cost.at_one_pace([shortlist.timings[own] for own in numbers]), strict=True)
    return {number: ledger.whole(region, timing, plans[number].needs.compiles) for number, timing in timings}


def _at_best(shortlist: Shortlist, number: int) -> Timing:
    plan, timings = shortlist.variants[number], shortlist.timings
    activity = plan.region.activity
    eager = min([activity.seconds / activity.runs, *(own.eager_seconds for own in timings.values())])
    is_unrolled = plan.outcomes.isdisjoint(_COMPACT) and any(
        own.outcomes & _COMPACT for own in shortlist.variants
    )
    traces = plan.shapes if _starts_anew(plan) else int(is_unrolled)
    best = cost.at_best(max(eager, 1e-9), traces=traces, is_a_graph=not plan.needs.is_plain_python)
    if 0 not in timings or plan.needs.is_plain_python:
        return best
    if plan.needs.compiles and plan.outcomes == shortlist.variants[0].outcomes:
        tracing = max(best.tracing_seconds, _COMPILING * timings[0].tracing_seconds)
        return replace(_at_most(best, cost.compiled_at_best(timings[0])), tracing_seconds=tracing)
    # The later variants pull fewer levers.
    if not plan.needs.compiles and any(shortlist.variants[other].needs.compiles for other in timings):
        return _at_most(best, timings[0].speedup * _WITHOUT_XLA)
    return best


def _at_most(timing: Timing, speedup: float) -> Timing:
    most = min(speedup, timing.speedup)
    return replace(timing, graph_seconds=timing.eager_seconds / most, low=most, high=most)


def _starts_anew(plan: Plan) -> bool:
    """XLA compiles for each shape, even where one trace serves all."""
    return plan.needs.compiles and plan.shapes > cost.MANY_SHAPES


def _waits(ledger: Ledger, shortlist: Shortlist, number: int) -> bool:
    """It is slow to trace or to compile, and the others' results may spare it."""
    plan = shortlist.variants[number]
    if plan.needs.compiles and plan.outcomes.isdisjoint(_COMPACT) and 0 not in shortlist.timings:
        if ledger.calls(plan.region) < _CALLS_THAT_REPAY_XLA:
            return True
    return _at_best(shortlist, number).tracing_seconds > RACE_SECONDS / 2


def _has_hope(ledger: Ledger, choice: Choice, shortlist: Shortlist, number: int, raced: bool) -> bool:
    plan, best = shortlist.variants[number], _at_best(shortlist, number)
    if raced and not shortlist.timings and not shortlist.objection:
        return False  # the first variant ran too few times to be timed, and so would this
    if _starts_anew(plan) and plan.region.activity.is_threaded:
        return False  # a service would make some request wait for each new size
    holders = [part for part in _parts(ledger, shortlist).values() if cost.pays(part, choice.min_speedup)]
    longest = COMPILE_SECONDS if _starts_anew(plan) else 2 * RACE_SECONDS if holders else math.inf
    if best.tracing_seconds > longest:
        return False
    rival = ledger.whole(plan.region, best, plan.needs.compiles)
    return cost.pays(rival, choice.min_speedup) and all(
        ledger.may_matter(plan.region, rival, own) for own in holders
    )


@dataclass(frozen=True)
class _Entry:
    """One version of the program in a heat: it has this variant of each of these regions."""

    number: int
    shortlists: list[Shortlist]

    @property
    def plans(self) -> list[Plan]:
        return [shortlist.variants[self.number] for shortlist in self.shortlists]


@dataclass
class _Heats:
    runner: Runner
    choice: Choice
    change: Callable[[Sequence[Plan]], Change]
    spare: Deadline
    raced: bool = False

    @property
    def size(self) -> int:
        """A heat's versions trace at once, and each may need a process of the original beside it."""
        if self.runner.device != "CPU" or self.spare.left < COMPILE_SECONDS:
            return 1
        return max(min(self.runner.running.jobs + 2, self.runner.room_for_trials() // 2), 1)

    def run(self, heat: Sequence[_Entry]) -> None:
        by_workload: dict[int, list[_Entry]] = defaultdict(list)
        for entry in heat:
            busiest = {own: self.runner.reaching(own.region)[0] for own in entry.shortlists}
            for index in set(busiest.values()):
                there = [own for own in entry.shortlists if busiest[own] == index]
                by_workload[index].append(_Entry(entry.number, there))
        for index, entries in by_workload.items():
            while entries:
                entries = self._race(entries, index)
        self.raced = True

    def _race(self, entries: Sequence[_Entry], index: int) -> list[_Entry]:
        """Gives those that have to race again."""
        runner, (first, *others) = self.runner, {own for entry in entries for own in entry.shortlists}
        best = 0.0 if others else max((timing.speedup for timing in first.timings.values()), default=0.0)
        bar = max(self.choice.min_speedup, best)
        changes = [self.change(entry.plans) for entry in entries]
        tracing = COMPILE_SECONDS if any(change.compiles for change in changes) else runner.limits.budget / 3
        reaching = 2 * runner.baselines[index].total_seconds
        # Whatever the others need, the plainest has to be left the time to be verified.
        own = runner.limits.budget / 3 if not entries[0].number else 0
        patience = [reaching + max(own, min(tracing, self.spare.left))]
        patience += [reaching + min(tracing, self.spare.left)] * (len(entries) - 1)
        results = race_changes(
            runner, changes, index, race.Terms(bar, RACE_SECONDS, patience, runner.device, self.spare)
        )
        again = (self._note(*pair, index, bar) for pair in zip(entries, results, strict=True))
        return [entry for own in again for entry in own]

    def _note(self, entry: _Entry, result: race.RaceResult, index: int, bar: float) -> list[_Entry]:
        number, shortlists = entry.number, entry.shortlists
        if result.failure or self.runner.baselines[index].is_outgrown_by(result.peak_bytes):
            if half := len(shortlists) // 2:
                return [_Entry(number, shortlists[:half]), _Entry(number, shortlists[half:])]
            if number == 0:
                shortlists[0].objection = _why_it_fell(result.failure)
                if result.failure:
                    shortlists[0].place = self.change(entry.plans).place(result.failure)
            return []
        for shortlist in shortlists:
            if shortlist.name in result.timings:
                shortlist.timings[number] = result.timings[shortlist.name]
        # A race can end before it has seen much of the regions that run last.
        was_alone = len(shortlists) == 1
        missed = [own for own in shortlists if not _is_settled(result.timings.get(own.name), bar, was_alone)]
        return [_Entry(number, missed)] if 0 < len(missed) < len(shortlists) else []


def _why_it_fell(failure: Failure | None) -> tuple[str, str]:
    if failure is None:
        return "differs", "It needed far more memory."
    if failure.is_from_tracing:
        return "untraceable", f"TensorFlow could not trace it: {failure.summary}"
    return "differs", f"The converted program failed: {failure.summary}"


def race_changes(
    runner: Runner, changes: Sequence[Change], index: int, terms: race.Terms
) -> list[race.RaceResult]:
    pairs = [change.copies(runner, index) for change in changes]
    results = race.race(runner.launcher, runner.baselines[index].workload, pairs, terms)
    for result in results:
        runner.dialogue.log(f"Timed {result.summary}")
    return results


def _is_settled(timing: Timing | None, bar: float, was_alone: bool) -> bool:
    if timing is None:
        return False
    is_far_ahead = timing.samples >= _ENOUGH_SAMPLES / 2 and timing.low > 2 * bar
    return was_alone or timing.samples >= _ENOUGH_SAMPLES or timing.high < bar or is_far_ahead


def _keep_what_pays(ledger: Ledger, choice: Choice, shortlist: Shortlist) -> None:
    parts, bar = _parts(ledger, shortlist), choice.min_speedup
    paying = [number for number, part in parts.items() if cost.pays(part, bar)]
    if not paying and parts:
        fastest = max(parts.values(), key=lambda part: part.timing.speedup)
        shortlist.objection = "not-faster", _why_not(fastest, bar)
    elif not paying:
        shortlist.objection = shortlist.objection or ("not-faster", "It ran too few times to be timed.")
    shortlist.keep([paying[place] for place in cost.in_order([parts[number] for number in paying])])


def _why_not(part: Part, bar: float) -> str:
    timing, calls = part.timing, part.calls
    measured = f"It measured {timing.speedup:.2f}x ({timing.low:.2f} to {timing.high:.2f})"
    if part.compiles and timing.low > bar and part.saved > 0:
        return f"{measured}, but only with XLA, which has to gain clearly more than {bar:g}x."
    if timing.low <= bar or timing.break_even <= calls:
        return f"{measured}, which is not clearly above {bar:g}x."
    tracing = f"{timing.tracing_seconds:.2f} s of tracing takes {timing.break_even:,.0f} calls to repay"
    return f"{measured}, but {tracing}, and the run makes {calls:,.0f}."
