"""Time each way of converting a region, and put the ways that pay in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tfmigrate.judge import boundaries
from tfmigrate.judge.lab import Lab
from tfmigrate.judge.verify import Pair
from tfmigrate.plan.planner import Plan
from tfmigrate.results import Place, Timing
from tfmigrate.trial import race

_RACE_SECONDS = 5.0
COMPILE_SECONDS = 25.0
_WITHIN_NOISE = 1.1
# Of the eager run. Below it the steady state decides, which is what a longer run of the same code will see.
_SLIGHT_TRACING = 0.1
_ENOUGH_SAMPLES = 10
# A call into a graph costs this much, so nothing shorter can gain.
_HOPELESS_SECONDS = 150e-6


@dataclass(eq=False)
class Contest:
    """One region's variants, from the smallest diff up. `objection` says why the last to fall did."""

    variants: list[Plan]
    timings: dict[int, Timing] = field(default_factory=dict)
    objection: tuple[str, str] | None = None  # a rule name and a message
    place: Place | None = None

    def drop(self, objection: tuple[str, str], place: Place | None = None) -> None:
        """Give up the first variant."""
        self.variants = self.variants[1:]
        self.timings = {turn - 1: timing for turn, timing in self.timings.items() if turn}
        self.objection, self.place = objection, place

    @property
    def name(self) -> str:
        return boundaries.name_of(self.variants[0].region)


def rank(lab: Lab, contests: Sequence[Contest], pair: Callable[[Sequence[Plan]], Pair]) -> None:
    """Afterwards each contest holds only the variants that are worth having, the best first."""
    for turn in range(max(len(contest.variants) for contest in contests)):
        entered = [
            contest
            for contest in contests
            if turn < len(contest.variants) and not _is_hopeless(contest, turn)
        ]
        for index in {lab.reaching(contest.variants[0].region)[0] for contest in entered}:
            _race(
                lab, [c for c in entered if lab.reaching(c.variants[0].region)[0] == index], turn, index, pair
            )
    for contest in contests:
        _keep_what_pays(lab, contest)


def _is_hopeless(contest: Contest, turn: int) -> bool:
    if "fixed shapes" in contest.variants[turn].levers:
        # Its many traces are slow to time, and it does not catch up with a compiled loop.
        return any(
            contest.variants[other].is_xla and t.low > _plainest(contest)
            for other, t in contest.timings.items()
        )
    is_tiny = any(timing.eager_seconds < _HOPELESS_SECONDS for timing in contest.timings.values())
    return is_tiny and contest.variants[turn].steps[-1].startswith("@")


def _plainest(contest: Contest) -> float:
    return contest.timings[0].high if 0 in contest.timings else 0.0


def _race(
    lab: Lab, contests: list[Contest], turn: int, index: int, pair: Callable[[Sequence[Plan]], Pair]
) -> None:
    plans = [contest.variants[turn] for contest in contests]
    lab.options.progress(f"Timing {', '.join(plan.region.name for plan in plans)}: {plans[0].steps[-1]}")
    sighting = lab.sightings[index]
    setup = 2 * sighting.total_seconds
    patience = setup + (COMPILE_SECONDS if any(plan.is_xla for plan in plans) else lab.options.budget / 3)
    best = max((timing.speedup for contest in contests for timing in contest.timings.values()), default=0.0)
    bar = max(lab.options.min_speedup, best if len(contests) == 1 else 0.0)
    result = race_pair(lab, pair(plans), index, bar, _RACE_SECONDS, patience)
    if result.failure or sighting.is_outgrown_by(result.peak_bytes):
        if len(contests) > 1:
            for half in (contests[: len(contests) // 2], contests[len(contests) // 2 :]):
                _race(lab, half, turn, index, pair)
        elif turn == 0:
            cause = (
                f"The converted program failed: {result.failure.summary}"
                if result.failure
                else "It needed far more memory."
            )
            contests[0].objection = ("differs", cause)
        return
    # A race can end before it has seen much of the regions that run last.
    missed = [c for c in contests if not _is_settled(result.timings.get(c.name), bar, len(contests) == 1)]
    for contest in contests:
        if contest.name in result.timings:
            contest.timings[turn] = result.timings[contest.name]
    if 0 < len(missed) < len(contests):
        _race(lab, missed, turn, index, pair)


def race_pair(lab: Lab, pair: Pair, index: int, bar: float, seconds: float, patience: float) -> race.Race:
    workload, versions = lab.sightings[index].workload, pair.versions(lab, index)
    result = race.race(
        lab.bench, workload, versions, bar=bar, seconds=seconds, patience=patience, device=lab.device
    )
    if lab.options.log:
        lab.options.log(f"Timed {result.summary}")
    return result


def _is_settled(timing: Timing | None, bar: float, was_alone: bool) -> bool:
    return timing is not None and (was_alone or timing.samples >= _ENOUGH_SAMPLES or timing.high < bar)


def expected_calls(lab: Lab, plan: Plan) -> float:
    """Those of the whole run, up to `horizon` seconds of one that was cut short."""
    runs = plan.region.activity.by_workload
    return sum(
        count * lab.sightings[index].expected_stretch(lab.options.horizon) for index, count in runs.items()
    )


def _keep_what_pays(lab: Lab, contest: Contest) -> None:
    calls, bar = expected_calls(lab, contest.variants[0]), lab.options.min_speedup
    timings = contest.timings
    paying = [turn for turn, timing in timings.items() if timing.low > bar and timing.break_even <= calls]
    if not paying and timings:
        contest.objection = (
            "not-faster",
            _why_not(max(timings.values(), key=lambda timing: timing.speedup), bar, calls),
        )
    elif not paying:
        contest.objection = contest.objection or ("not-faster", "It ran too few times to be timed.")

    def cost(turn: int) -> float:
        """As a share of the eager time, with a handicap for each step away from the smallest diff."""
        timing = timings[turn]
        tracing = timing.tracing_seconds / (calls * timing.eager_seconds)
        share = 1 / timing.speedup + max(tracing - _SLIGHT_TRACING, 0)
        return share * (_WITHIN_NOISE if turn else 1) * (1 + turn / 100)

    order = sorted(paying, key=cost)
    kept = [contest.variants[turn] for turn in order]
    contest.timings = {place: timings[turn] for place, turn in enumerate(order)}
    contest.variants = kept


def _why_not(timing: Timing, bar: float, calls: float) -> str:
    measured = f"It measured {timing.speedup:.2f}x ({timing.low:.2f} to {timing.high:.2f})"
    if timing.low <= bar:
        return f"{measured}, which is not clearly above {bar:g}x."
    tracing = f"{timing.tracing_seconds:.2f} s of tracing takes {timing.break_even:,.0f} calls to repay"
    return f"{measured}, but {tracing}, and the run makes {calls:,.0f}."
