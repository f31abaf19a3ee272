"""How long each workload's own command takes, before and after all the changes.

The converted program is run as it is. The original's time is that, plus what each change saves on each call.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace

from tfmigrate.analysis.program.project import Project
from tfmigrate.judge import cost, sites
from tfmigrate.judge.baseline import Baseline
from tfmigrate.judge.change import Change
from tfmigrate.judge.ledger import Ledger
from tfmigrate.judge.pace import Stage
from tfmigrate.judge.rounds import Rounds
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.judge.standing import Accepted
from tfmigrate.plan import selection
from tfmigrate.results import Forecast, RegionTime
from tfmigrate.trial.deadline import OutOfTime
from tfmigrate.worker.messages import Clocked, ClockSettings

# Parts of the budget: the longest run that is waited for, the longest that is where a sample would tell its
# length, and such a sample.
_WHOLE_RUN = 1 / 8
_SHORT_RUN = 1 / 25
_SAMPLE = 1 / 100


def of_workloads(runner: Runner, rounds: Rounds, horizon: float) -> list[Forecast]:
    """Empty where nothing was timed, or where timeit decides how long the run takes."""
    timed = [item for item in rounds.standing.accepted if item.timing]
    if not timed or any(runner.timeit_seconds(item.plan.region) for item in timed):
        return []
    found = (_of_workload(runner, rounds, timed, index, horizon) for index in range(len(runner.baselines)))
    whole = [(index, _with_break_even(runner, timed, index, own)) for index, own in enumerate(found) if own]
    return [
        replace(own, has_length=own.is_measured or _has_length(runner.baselines[index]))
        for index, own in whole
    ]


def _has_length(baseline: Baseline) -> bool:
    return baseline.is_whole or math.isfinite(baseline.stretch)


def _with_break_even(runner: Runner, accepted: Sequence[Accepted], index: int, whole: Forecast) -> Forecast:
    """A shorter run is taken to do the same things in the same proportions, after the same start-up."""
    timings = (item.timing for item in accepted if index in runner.reaching(item.plan.region))
    tracing = sum(timing.tracing_seconds for timing in timings if timing)
    saved, start = (
        whole.seconds_before - whole.seconds_after + tracing,
        runner.baselines[index].import_seconds,
    )
    if not tracing or saved <= 0:
        return whole
    return replace(whole, seconds_break_even=start + (whole.seconds_before - start) * tracing / saved)


def _of_workload(
    runner: Runner, rounds: Rounds, accepted: Sequence[Accepted], index: int, horizon: float
) -> Forecast | None:
    baseline = runner.baselines[index]
    own = [item for item in accepted if index in runner.reaching(item.plan.region)]
    if not own:
        seconds = baseline.import_seconds + baseline.whole_seconds(baseline.expected_stretch(horizon))
        return Forecast(baseline.workload.command, seconds, seconds, baseline.is_whole)
    may_end_soon = _may_end_soon(rounds.standing.ledger, index)
    if may_end_soon or not any(item.sequel for item in own):
        limit = runner.limits.budget * (_WHOLE_RUN if may_end_soon else _SAMPLE)
        timing = rounds.pace.during(Stage.FORECAST, f"Timing the whole of {baseline.workload.command}")
        with contextlib.suppress(OutOfTime), timing:
            return _from_the_clock(rounds.standing.ledger, rounds.standing.project, own, index, limit)
    return _from_the_races(rounds.standing.ledger, own, index)


def _from_the_clock(
    ledger: Ledger, project: Project, own: Sequence[Accepted], index: int, limit: float
) -> Forecast | None:
    runner, baseline = ledger.runner, ledger.runner.baselines[index]
    plain = [item for item in own if not item.sequel]
    change = Change(Version(runner.original), Version(project), [item.plan.region for item in plain])
    copy = replace(change.as_written(runner).copies(runner, index)[1], caps=())
    process = runner.launcher.start(baseline.workload, copy, ClockSettings(mode="clock", seconds=limit))
    trial = process.wait(limit + runner.limits.budget / 3)
    if trial.failure or trial.result is None:
        return None
    clocked = trial.result["probe"]["clocked"]
    runner.dialogue.log(f"Clocked {clocked}")
    after, longer = clocked["seconds"], 1.0
    is_whole = trial.ending == "finished"
    if not is_whole:
        longer = _longer_by(ledger, plain, clocked, index)
        after = clocked["once"] + (after - clocked["once"]) * longer
    calls = [
        ledger.calls_in(item.plan.region, index) if item.sequel else longer * _made(item, own, clocked)
        for item in own
    ]
    saved = sum(map(_saved_by_the_race, own, calls))
    regions = _by_region(own, calls, after)
    after += baseline.import_seconds
    before = max(after + saved, baseline.import_seconds)
    return Forecast(baseline.workload.command, before, after, is_whole, regions)


def _runs_inside(inner: Accepted, outer: Accepted) -> bool:
    return inner is not outer and inner.plan.region.key in selection.reach(outer.plan.region)


def _seconds_after(accepted: Sequence[Accepted], calls: Sequence[float]) -> list[float]:
    """Of each region's own. It was timed with the later ones inside it still eager, and the earlier ones converted."""
    timed = [(item, item.timing, count) for item, count in zip(accepted, calls, strict=True) if item.timing]
    afters: list[float] = []
    for number, (item, timing, count) in enumerate(timed):
        parts = [other for other in accepted if _runs_inside(other, item)]
        inner = 0.0
        for place, (other, own, times) in enumerate(timed):
            if not _runs_inside(other, item) or any(_runs_inside(other, part) for part in parts):
                continue
            if other.plan.region.key not in item.plan.covered:
                inner += times * (own.eager_seconds if place > number else own.graph_seconds)
            elif place < number:
                afters[place] = own.tracing_seconds
        afters.append(max(count * timing.graph_seconds - inner, 0) + timing.tracing_seconds)
    return afters


def _by_region(accepted: Sequence[Accepted], calls: Sequence[float], most: float) -> tuple[RegionTime, ...]:
    afters = _seconds_after(accepted, calls)
    scale = min(most / max(sum(afters), 1e-9), 1)
    return tuple(
        RegionTime(
            item.plan.region.place,
            item.plan.region.name,
            max(scale * after + _saved_by_the_race(item, count), 0),
            scale * after,
        )
        for item, count, after in zip(accepted, calls, afters, strict=True)
    )


def _name(item: Accepted) -> str:
    return sites.name_of(item.plan.region)


def _saved_by_the_race(item: Accepted, calls: float) -> float:
    assert item.timing
    return cost.Part(calls, 0, item.timing).saved


def _made(item: Accepted, accepted: Sequence[Accepted], clocked: Clocked) -> float:
    """A region that a later change took into its graph is called as much more often as the baseline showed."""
    region, calls = item.plan.region, clocked["calls"].get(_name(item), 0)
    for outer in accepted[accepted.index(item) + 1 :]:
        if region.key in outer.plan.covered:
            ratio = region.activity.runs / outer.plan.region.activity.runs
            return max(calls, ratio * _made(outer, accepted, clocked))
    return calls


def _longer_by(ledger: Ledger, accepted: Sequence[Accepted], clocked: Clocked, index: int) -> float:
    busiest = max(accepted, key=lambda item: clocked["spent"].get(_name(item), 0))
    return max(
        ledger.calls_in(busiest.plan.region, index) / max(clocked["calls"].get(_name(busiest), 0), 1), 1
    )


def _from_the_races(ledger: Ledger, accepted: Sequence[Accepted], index: int) -> Forecast:
    baseline = ledger.runner.baselines[index]
    parts = [ledger.part(item.plan.region, item.timing, index) for item in accepted if item.timing]
    start = baseline.import_seconds + baseline.total_seconds - baseline.seconds_in_loops
    after = cost.seconds(ledger.work(index), parts).expected
    regions = _by_region(accepted, [part.calls for part in parts], after)
    before = max(after + sum(part.saved for part in parts), 0)
    return Forecast(baseline.workload.command, start + before, start + after, False, regions)


def _may_end_soon(ledger: Ledger, index: int) -> bool:
    """A loop of unknown length may be a short one."""
    runner = ledger.runner
    baseline = runner.baselines[index]
    least = cost.seconds(ledger.work(index), ledger.done(index)).low
    # A sample would not get to what comes after a loop that was left early.
    longest = runner.limits.budget * (4 * _WHOLE_RUN if baseline.caps else _SHORT_RUN)
    return not baseline.observation["has_length"] or least < longest
