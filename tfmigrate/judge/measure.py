"""Time each way of converting a region, and put the ways that pay in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tfmigrate.judge import sites
from tfmigrate.judge.change import Change
from tfmigrate.judge.runner import Runner
from tfmigrate.options import Choice
from tfmigrate.results import Place, Timing
from tfmigrate.rewrite.plans import Plan
from tfmigrate.trial import race
from tfmigrate.trial.launch import Failure

_RACE_SECONDS = 5.0
COMPILE_SECONDS = 25.0
_WITHIN_NOISE = 1.1
# Of the eager run. Below it the steady state decides, which is what a longer run of the same code will see.
_SLIGHT_TRACING = 0.1
_ENOUGH_SAMPLES = 10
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
) -> None:
    """Afterwards each shortlist holds only the variants that are worth having, the best first."""
    for number in range(max(len(shortlist.variants) for shortlist in shortlists)):
        entered = [
            shortlist
            for shortlist in shortlists
            if number < len(shortlist.variants)
            and not _is_hopeless(shortlist, number)
            and not _leaves_little(runner, choice, shortlist)
        ]
        for index in {runner.reaching(shortlist.variants[0].region)[0] for shortlist in entered}:
            _race(
                runner,
                choice,
                [c for c in entered if runner.reaching(c.variants[0].region)[0] == index],
                number,
                index,
                change,
            )
    for shortlist in shortlists:
        _keep_what_pays(runner, choice, shortlist)


def _is_hopeless(shortlist: Shortlist, number: int) -> bool:
    needs, timings = shortlist.variants[number].needs, shortlist.timings
    if number and not timings and not shortlist.objection:
        return True  # the first variant ran too few times to be timed, and so would this
    if needs.traces_often:
        # It does not catch up with a compiled variant that has beaten the plainest.
        compiled = [timing for other, timing in timings.items() if shortlist.variants[other].needs.compiles]
        return any(timing.low > _plainest(shortlist) for timing in compiled)
    is_tiny = any(timing.eager_seconds < _HOPELESS_SECONDS for timing in timings.values())
    return is_tiny and not needs.is_plain_python


def _leaves_little(runner: Runner, choice: Choice, shortlist: Shortlist) -> bool:
    """A variant that has been timed would take next to nothing in the whole run."""
    calls = runner.expected_calls(shortlist.variants[0].region, choice.horizon)
    paying = (timing for timing in shortlist.timings.values() if timing.low > choice.min_speedup)
    return any(
        calls * timing.graph_seconds + timing.tracing_seconds < _NEGLIGIBLE_SECONDS for timing in paying
    )


def _plainest(shortlist: Shortlist) -> float:
    return shortlist.timings[0].high if 0 in shortlist.timings else 0.0


def _race(
    runner: Runner,
    choice: Choice,
    shortlists: list[Shortlist],
    number: int,
    index: int,
    change: Callable[[Sequence[Plan]], Change],
) -> None:
    plans = [shortlist.variants[number] for shortlist in shortlists]
    runner.dialogue.progress(f"Timing {', '.join(plan.region.name for plan in plans)}: {plans[0].labels[-1]}")
    baseline = runner.baselines[index]
    setup = 2 * baseline.total_seconds
    patience = setup + (
        COMPILE_SECONDS if any(plan.needs.compiles for plan in plans) else runner.limits.budget / 3
    )
    best = max(
        (timing.speedup for shortlist in shortlists for timing in shortlist.timings.values()), default=0.0
    )
    bar = max(choice.min_speedup, best if len(shortlists) == 1 else 0.0)
    result = race_change(runner, change(plans), index, bar, _RACE_SECONDS, patience)
    if result.failure or baseline.is_outgrown_by(result.peak_bytes):
        if len(shortlists) > 1:
            for half in (shortlists[: len(shortlists) // 2], shortlists[len(shortlists) // 2 :]):
                _race(runner, choice, half, number, index, change)
        elif number == 0:
            shortlists[0].objection = _why_it_fell(result.failure)
        return
    # A race can end before it has seen much of the regions that run last.
    missed = [c for c in shortlists if not _is_settled(result.timings.get(c.name), bar, len(shortlists) == 1)]
    for shortlist in shortlists:
        if shortlist.name in result.timings:
            shortlist.timings[number] = result.timings[shortlist.name]
    if 0 < len(missed) < len(shortlists):
        _race(runner, choice, missed, number, index, change)


def _why_it_fell(failure: Failure | None) -> tuple[str, str]:
    if failure is None:
        return "differs", "It needed far more memory."
    if failure.is_from_tracing:
        return "untraceable", f"TensorFlow could not trace it: {failure.summary}"
    return "differs", f"The converted program failed: {failure.summary}"


def race_change(
    runner: Runner, change: Change, index: int, bar: float, seconds: float, patience: float
) -> race.RaceResult:
    workload, copies = runner.baselines[index].workload, change.copies(runner, index)
    result = race.race(
        runner.launcher, workload, copies, bar=bar, seconds=seconds, patience=patience, device=runner.device
    )
    runner.dialogue.log(f"Timed {result.summary}")
    return result


def _is_settled(timing: Timing | None, bar: float, was_alone: bool) -> bool:
    return timing is not None and (was_alone or timing.samples >= _ENOUGH_SAMPLES or timing.high < bar)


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
        """As a share of the eager time, with a handicap for each step away from the smallest diff."""
        timing = timings[number]
        tracing = timing.tracing_seconds / (calls * timing.eager_seconds)
        share = 1 / timing.speedup + max(tracing - _SLIGHT_TRACING, 0)
        return share * (_WITHIN_NOISE if number else 1) * (1 + number / 100)

    order = sorted(paying, key=cost)
    kept = [shortlist.variants[number] for number in order]
    shortlist.timings = {place: timings[number] for place, number in enumerate(order)}
    shortlist.variants = kept


def _why_not(timing: Timing, bar: float, calls: float) -> str:
    measured = f"It measured {timing.speedup:.2f}x ({timing.low:.2f} to {timing.high:.2f})"
    if timing.low <= bar:
        return f"{measured}, which is not clearly above {bar:g}x."
    tracing = f"{timing.tracing_seconds:.2f} s of tracing takes {timing.break_even:,.0f} calls to repay"
    return f"{measured}, but {tracing}, and the run makes {calls:,.0f}."
