"""Time each way of converting a region, and put the ways that pay in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tfmigrate.judge import sites
from tfmigrate.judge.change import Change
from tfmigrate.judge.runner import Runner
from tfmigrate.options import Choice
from tfmigrate.results import Place, Timing
from tfmigrate.rewrite.plans import Plan
from tfmigrate.trial import race
from tfmigrate.trial.deadline import Deadline
from tfmigrate.trial.launch import Failure

_RACE_SECONDS = 5.0
COMPILE_SECONDS = 25.0
_ROOM_FOR_A_HEAT_SECONDS = 15.0
_TRACE_IN_CALLS = 7  # an unrolled trace takes about as long as this many eager calls
_MOST_RETRACING_SECONDS = 10.0
_FEW_COMPILATIONS = 8  # XLA compiles for each shape, even where one trace serves all
_FAR_AHEAD = 1.5
_WITHIN_NOISE = 1.1
# The run that is shown is often a short form of the real one, so tracing is spread over this many of it.
_RUNS_TO_REPAY = 2
# A race sees a run's first shapes, and XLA compiles again for each later one and in each graph that calls this.
_COMPILATIONS_IN_A_SHORT_RUN = 3
_NEARLY_AS_FAST = 1.15
_LESS_TRACING = 0.8
_ENOUGH_SAMPLES = 10
_MINOR_SHARE = 0.1
_NEGLIGIBLE_SECONDS = 0.5
# A call into a graph costs this much, so nothing shorter can gain.
_HOPELESS_SECONDS = 150e-6


@dataclass(eq=False)
class Shortlist:
    """One region's variants, from the smallest diff up. `objection` says why the last to fall did."""

    variants: list[Plan]
    timings: dict[int, Timing] = field(default_factory=dict)
    objection: tuple[str, str] | None = None  # a rule name and a message
    place: Place | None = None

    def drop(self, objection: tuple[str, str], place: Place | None = None) -> None:
        """Give up the first variant."""
        self.variants = self.variants[1:]
        self.timings = {number - 1: timing for number, timing in self.timings.items() if number}
        self.objection, self.place = objection, place

    @property
    def name(self) -> str:
        return sites.name_of(self.variants[0].region)


def rank(
    runner: Runner,
    choice: Choice,
    shortlists: Sequence[Shortlist],
    change: Callable[[Sequence[Plan]], Change],
    spare_seconds: float,
    part_left: float,
) -> None:
    """Afterwards each shortlist holds only the variants that are worth having, the best first.

    Variants race in heats, the plainest in the first. Once `spare_seconds` are used, the others are not tried.
    `part_left` is the part of the original's time that the changes so far have left.
    """
    heats = _Heats(runner, choice, change, Deadline.after(spare_seconds))
    numbers = list(range(max(len(shortlist.variants) for shortlist in shortlists)))
    while numbers:
        heat: list[_Entry] = []
        while numbers and len(heat) < heats.size:
            number = numbers[0]
            entered = [own for own in shortlists if number < len(own.variants)]
            is_dear = any(own.variants[number].needs.traces_often for own in entered)
            if heat and (is_dear or all(_share(runner, own) < _MINOR_SHARE for own in entered)):
                break  # the others' results may spare it
            numbers.pop(0)
            entered = [own for own in entered if not _is_a_trifle_now(runner, own, part_left)]
            entered = [own for own in entered if not _is_hopeless(runner, choice, own, number, heats.raced)]
            heat += [_Entry(number, entered)] if entered else []
        heats.run(heat)
        if not heats.spare.left:
            break
    for shortlist in shortlists:
        _keep_what_pays(runner, choice, shortlist)


def _share(runner: Runner, shortlist: Shortlist) -> float:
    return runner.share(shortlist.variants[0].region)


def _is_a_trifle_now(runner: Runner, shortlist: Shortlist, part_left: float) -> bool:
    """A minor region whose plainest graph takes so little of the rest of the run that no other could add much."""
    share, timing = _share(runner, shortlist), shortlist.timings.get(0)
    return (
        timing is not None
        and share < _MINOR_SHARE
        and share / timing.low < _MINOR_SHARE * (part_left - share)
    )


def _is_hopeless(runner: Runner, choice: Choice, shortlist: Shortlist, number: int, raced: bool) -> bool:
    plan, timings = shortlist.variants[number], shortlist.timings
    if not number:
        return False
    if raced and not timings and not shortlist.objection:
        return True  # the first variant ran too few times to be timed, and so would this
    if _leaves_little(runner, choice, shortlist):
        return True
    activity = plan.region.activity
    seconds = min([activity.seconds / activity.runs, *(own.eager_seconds for own in timings.values())])
    if plan.needs.is_plain_python:
        return False
    starts_anew = plan.needs.traces_often or (plan.needs.compiles and plan.shapes > _FEW_COMPILATIONS)
    if starts_anew and activity.is_threaded:
        return True  # a service would make some request wait for each new size
    if starts_anew and plan.shapes * _TRACE_IN_CALLS * seconds > _MOST_RETRACING_SECONDS:
        return True
    # The later variants pull fewer levers, and do not catch up with a compiled one that is far ahead.
    compiled = [timing for other, timing in timings.items() if shortlist.variants[other].needs.compiles]
    lead = 1 if plan.needs.traces_often else _FAR_AHEAD
    return seconds < _HOPELESS_SECONDS or any(own.low > lead * _plainest(shortlist) for own in compiled)


def _leaves_little(runner: Runner, choice: Choice, shortlist: Shortlist) -> bool:
    """A variant that has been timed would take next to nothing in the whole run."""
    calls = runner.expected_calls(shortlist.variants[0].region, choice.horizon)
    paying = (timing for timing in shortlist.timings.values() if timing.low > choice.min_speedup)
    return any(
        calls * timing.graph_seconds + timing.tracing_seconds < _NEGLIGIBLE_SECONDS for timing in paying
    )


def _plainest(shortlist: Shortlist) -> float:
    return shortlist.timings[0].high if 0 in shortlist.timings else 0.0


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
        if self.runner.device != "CPU" or self.spare.left < _ROOM_FOR_A_HEAT_SECONDS:
            return 1
        return max(min(self.runner.running.jobs + 2, self.runner.room_for_trials() // 2), 1)

    def run(self, heat: Sequence[_Entry]) -> None:
        by_workload: dict[int, list[_Entry]] = defaultdict(list)
        for entry in heat:
            busiest = {own: self.runner.reaching(own.variants[0].region)[0] for own in entry.shortlists}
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
        tracing = runner.limits.budget / 3
        if any(change.compiles for change in changes):
            tracing = min(COMPILE_SECONDS * (1 + len(entries) / 4), max(self.spare.left, _RACE_SECONDS))
        patience = 2 * runner.baselines[index].total_seconds + tracing
        results = race_changes(runner, changes, index, bar, _RACE_SECONDS, patience)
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
    runner: Runner, changes: Sequence[Change], index: int, bar: float, seconds: float, patience: float
) -> list[race.RaceResult]:
    pairs = [change.copies(runner, index) for change in changes]
    terms = race.Terms(bar, seconds, patience, runner.device)
    results = race.race(runner.launcher, runner.baselines[index].workload, pairs, terms)
    for result in results:
        runner.dialogue.log(f"Timed {result.summary}")
    return results


def _is_settled(timing: Timing | None, bar: float, was_alone: bool) -> bool:
    return timing is not None and (was_alone or timing.samples >= _ENOUGH_SAMPLES or timing.high < bar)


def share_left(timing: Timing, calls: float) -> float:
    """Of the region's eager time in a run that makes this many calls."""
    return 1 / timing.speedup + timing.tracing_seconds / (_RUNS_TO_REPAY * calls * timing.eager_seconds)


def _keep_what_pays(runner: Runner, choice: Choice, shortlist: Shortlist) -> None:
    calls, bar = runner.expected_calls(shortlist.variants[0].region, choice.horizon), choice.min_speedup
    timings = shortlist.timings
    paying = [number for number, timing in timings.items() if timing.low > bar and timing.break_even <= calls]
    if not paying and timings:
        shortlist.objection = (
            "not-faster",
            _why_not(max(timings.values(), key=lambda timing: timing.speedup), bar, calls),
        )
    elif not paying:
        shortlist.objection = shortlist.objection or ("not-faster", "It ran too few times to be timed.")

    def cost(number: int) -> float:
        """With a handicap for each step away from the smallest diff."""
        may_compile_again = runner.may_end_soon and shortlist.variants[number].needs.compiles
        share = share_left(
            timings[number], calls / (_COMPILATIONS_IN_A_SHORT_RUN if may_compile_again else 1)
        )
        return share * (_WITHIN_NOISE if number else 1) * (1 + number / 100)

    def gives_way(number: int) -> bool:
        """To one that is nearly as fast and traces clearly sooner, as a rolled loop does."""
        own = timings[number]
        return own.tracing_seconds > 1 and any(
            timings[other].speedup * _NEARLY_AS_FAST > own.speedup
            and timings[other].tracing_seconds < _LESS_TRACING * own.tracing_seconds
            for other in paying
        )

    order = sorted(paying, key=lambda number: (gives_way(number), cost(number)))
    kept = [shortlist.variants[number] for number in order]
    shortlist.timings = {place: timings[number] for place, number in enumerate(order)}
    shortlist.variants = kept


def _why_not(timing: Timing, bar: float, calls: float) -> str:
    measured = f"It measured {timing.speedup:.2f}x ({timing.low:.2f} to {timing.high:.2f})"
    if timing.low <= bar:
        return f"{measured}, which is not clearly above {bar:g}x."
    tracing = f"{timing.tracing_seconds:.2f} s of tracing takes {timing.break_even:,.0f} calls to repay"
    return f"{measured}, but {tracing}, and the run makes {calls:,.0f}."
