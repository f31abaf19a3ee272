"""Put baselines, regions and timings in the terms of `cost`, and keep what has been accepted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfmigrate.analysis.state.region import Region
from tfmigrate.judge import cost
from tfmigrate.judge.cost import Part
from tfmigrate.judge.runner import Runner
from tfmigrate.plan import selection
from tfmigrate.results import Timing

_ENOUGH_SAMPLED_SECONDS = 0.3
_SLOWED_BY_PROBES = 2  # at most


@dataclass
class Ledger:
    """A run that was cut short counts for as long as its loops would take, up to `horizon` seconds."""

    runner: Runner
    horizon: float
    entries: dict[Region, Timing] = field(default_factory=dict)  # in the order of their acceptance

    def work(self, workload: int) -> float:
        baseline = self.runner.baselines[workload]
        return baseline.seconds_in_loops * baseline.expected_stretch(self.horizon)

    def part(self, region: Region, timing: Timing, workload: int, compiles: bool = False) -> Part:
        activity, calls = region.activity, self.calls_in(region, workload)
        earlier = list(self.entries)
        earlier = earlier[: earlier.index(region)] if region in earlier else earlier
        # The baseline no longer shows a region that runs inside an earlier change, or around one.
        is_changed = any(_overlap(region, other) for other in earlier)
        each = timing.eager_seconds if is_changed else activity.seconds / activity.runs
        if region.loop:
            # Only the statements that changed are timed, and the rest of the body stays.
            each = min(each, _SLOWED_BY_PROBES * timing.eager_seconds)
        return Part(calls, calls * each, timing, compiles, is_changed)

    def whole(self, region: Region, timing: Timing, compiles: bool = False) -> Part:
        """Over all the workloads."""
        parts = [self.part(region, timing, index) for index in self.runner.reaching(region)]
        return Part(sum(own.calls for own in parts), sum(own.seen for own in parts), timing, compiles)

    def calls(self, region: Region) -> float:
        return sum(self.calls_in(region, index) for index in self.runner.reaching(region))

    def calls_in(self, region: Region, workload: int) -> float:
        seen, left_out = (
            own.get(workload, 0) for own in (region.activity.by_workload, region.activity.left_out)
        )
        calls = self.runner.baselines[workload].expected_runs(seen, left_out, self.horizon)
        timed = self.runner.timeit_seconds(region)
        return max(calls, region.activity.runs * self.horizon / timed) if timed else calls

    def done(self, workload: int) -> list[Part]:
        own = (region for region in self.entries if workload in self.runner.reaching(region))
        return [self.part(region, self.entries[region], workload) for region in own]

    def at_best(self, region: Region, coverage: float = 1, is_a_graph: bool = True) -> Timing:
        eager = max(region.activity.seconds / region.activity.runs, 1e-9)
        work = region.activity.work
        # A graph does the same arithmetic, of which XLA may fuse some.
        is_sampled = sum(work.values()) > _ENOUGH_SAMPLED_SECONDS
        kept = work.get("compute", 0.0) / sum(work.values()) / 2 if is_sampled else 0.0
        return cost.at_best(eager, min(coverage, 1 - kept), is_a_graph=is_a_graph)

    @property
    def part_left(self) -> float:
        """Of the original's work."""
        indices = range(len(self.runner.baselines))
        left = sum(cost.seconds(self.work(index), self.done(index)).expected for index in indices)
        return max(left / max(sum(map(self.work, indices)), 1e-9), cost.LEAST_SHARE)

    def slight(self, timings: Mapping[Region, Timing]) -> dict[Region, float]:
        """Those that are worth a diff in no workload. Under timeit, nothing but its statements counts."""
        found = {region: 0.0 for region in timings if not self.runner.timeit_seconds(region)}
        for index in range(len(self.runner.baselines)):
            own = (region for region in timings if index in self.runner.reaching(region))
            parts = {region: self.part(region, timings[region], index) for region in own}
            shares = cost.slight(self.work(index), self.done(index), parts)
            for region in parts.keys() & found.keys():
                found[region] = max(found[region], shares.get(region, 0.0))
                if region not in shares:
                    del found[region]
        return found

    def may_matter(self, region: Region, rival: Part, holder: Part) -> bool:
        if self.runner.timeit_seconds(region):
            return cost.beats(rival, holder)
        index = self.runner.reaching(region)[0]
        own = (self.part(region, part.timing, index, part.compiles) for part in (rival, holder))
        return cost.may_matter(self.work(index), self.done(index), *own)


def _overlap(a: Region, b: Region) -> bool:
    return a.key == b.key or a.key in selection.reach(b) or b.key in selection.reach(a)
