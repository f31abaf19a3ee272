"""Try the changes that levers build on top of an accepted one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Activity
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.judge import cost, measure, sites, verify
from tfmigrate.judge.change import Change
from tfmigrate.judge.cost import Part
from tfmigrate.judge.pace import Pace, Stage
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.levers.base import Lever, Sequel
from tfmigrate.plan import variants
from tfmigrate.results import Timing
from tfmigrate.rewrite.plans import Plan
from tfmigrate.trial import race

_FEWEST_RUNS_COMPARED = 4


@dataclass(frozen=True)
class Start:
    """An accepted plan, and its region in the project as it now is."""

    plan: Plan
    region: Region
    timing: Timing
    calls: float  # that the whole run is expected to make


def fastest(
    runner: Runner, start: Start, setting: Setting, levers: Sequence[Lever], pace: Pace
) -> tuple[Plan, Timing] | None:
    """The fastest that clearly pays and verifies, with the timing of both changes together."""
    for _, group in itertools.groupby(_suited(start, setting, levers), lambda own: own.baseline):
        rivals = sorted(group, key=lambda own: len(own.plan.levers))
        name = rivals[0].plan.region.name
        with pace.during(Stage.TIMING, f"Timing {name} with {' and '.join(sorted(rivals[-1].plan.levers))}"):
            gains = _gains(runner, rivals)
        parts = [
            (sequel, Part(start.calls / sequel.calls, 0, gain, sequel.plan.needs.compiles))
            for sequel, gain in zip(rivals, gains, strict=True)
            if gain
        ]
        paying = [(sequel, part) for sequel, part in parts if cost.pays(part, sequel.least_gain)]
        for place in cost.in_order([part for _, part in paying]):
            sequel, part = paying[place]
            with pace.during(Stage.VERIFYING, f"Verifying {name}"):
                if _verifies(*_change(runner, sequel)):
                    return sequel.plan, _combined(start.timing, part.timing)
    return None


def prospects(start: Start, setting: Setting, levers: Sequence[Lever]) -> tuple[bool, bool]:
    """Whether a sequel could build on the plan, and whether a compiled one could."""
    found = list(_suited(start, setting, levers))
    return bool(found), any(own.plan.needs.compiles for own in found)


def _suited(start: Start, setting: Setting, levers: Sequence[Lever]) -> Iterator[Sequel]:
    return _sequels(
        start, setting, levers, [lever for lever in levers if lever.suits(start.timing, start.calls)]
    )


def again(
    runner: Runner, start: Start, setting: Setting, levers: Sequence[Lever], names: frozenset[str]
) -> Plan | None:
    """The one that these levers gave before, verified but not timed."""
    for sequel in _sequels(start, setting, levers, levers):
        if sequel.plan.levers == names and _verifies(*_change(runner, sequel)):
            return sequel.plan
    return None


def _sequels(
    start: Start, setting: Setting, allowed: Sequence[Lever], asked: Sequence[Lever]
) -> Iterator[Sequel]:
    for lever in asked:
        yield from variants.sequels(start.plan, start.region, setting, allowed, lever)


def _change(runner: Runner, sequel: Sequel) -> tuple[Runner, Change]:
    """Its region runs less often than the workload showed, since each run stands for many calls."""
    seen = runner.observations.activity[sequel.region].by_workload
    runs = {
        index: max(math.ceil(count / sequel.calls), _FEWEST_RUNS_COMPARED) for index, count in seen.items()
    }
    activity = Activity(runs=sum(runs.values()), by_workload=runs)
    observations = runner.observations.with_activity(sequel.region, activity)
    baselines = []
    for baseline in runner.baselines:
        caps = dict(baseline.caps)
        if not isinstance(sequel.region, str) and sequel.region in caps:
            caps[sequel.region] = 10 * _FEWEST_RUNS_COMPARED
        baselines.append(replace(baseline, caps=caps))
    region = Region.find(Analysis(sequel.baseline, observations), sequel.region)
    assert region
    change = Change(
        Version(sequel.baseline), Version(sequel.plan.project), [region], sequel.plan.needs.compiles
    )
    return replace(runner, observations=observations, baselines=tuple(baselines)), change.as_written(runner)


def _gains(runner: Runner, rivals: Sequence[Sequel]) -> list[Timing | None]:
    """They have one baseline, and so one region."""
    runners, changes = zip(*(_change(runner, sequel) for sequel in rivals), strict=True)
    region = changes[0].regions[0]
    index = runners[0].reaching(region)[0]
    baseline = runners[0].baselines[index]
    patience = 2 * baseline.total_seconds + measure.COMPILE_SECONDS
    terms = race.Terms(
        rivals[0].least_gain, measure.RACE_SECONDS, [patience] * len(rivals), runners[0].device
    )
    results = measure.race_changes(runners[0], changes, index, terms)
    return [
        None
        if result.failure or baseline.is_outgrown_by(result.peak_bytes)
        else result.timings.get(sites.name_of(region))
        for result in results
    ]


def _verifies(runner: Runner, change: Change) -> bool:
    evidence = verify.compare(runner, change)
    return not evidence.differences and any(evidence.calls.values())


def _combined(first: Timing, gain: Timing) -> Timing:
    """The gain was timed with the loop's Python in it, so the product is on the low side."""
    return replace(
        first,
        graph_seconds=first.graph_seconds / gain.speedup,
        low=first.low * gain.low,
        high=first.high * gain.high,
        tracing_seconds=first.tracing_seconds + gain.tracing_seconds,
    )
