"""Which changes save enough of a workload's time, start-up aside, to be worth a diff."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfmigrate.analysis.state.region import Region
from tfmigrate.judge.runner import Runner
from tfmigrate.results import Timing

# Of what would be left of the run without this change, but with all the others.
LEAST_SHARE = 0.10
# The same for the most that a region could save, before any time is spent on timing it.
LEAST_HOPE = 0.15
# Smaller changes are timed and verified in one round, so several of them may be worth it together.
_LEAST_PART = 0.05


def saving(region: Region, timing: Timing) -> float:
    """In the seconds of the baselines."""
    activity = region.activity
    return min(activity.seconds, 1.2 * timing.eager_seconds * activity.runs) * (1 - 1 / timing.speedup)


@dataclass
class Ledger:
    runner: Runner
    saved: dict[int, float] = field(default_factory=dict)  # in each workload, by the changes accepted so far

    @property
    def part_left(self) -> float:
        """Of the baselines' time."""
        whole = sum(baseline.seconds for baseline in self.runner.baselines)
        return max(1 - sum(self.saved.values()) / max(whole, 1e-9), 0.01)

    def enter(self, region: Region, seconds: float) -> None:
        for index, part in self._by_workload(region, seconds).items():
            self.saved[index] = self.saved.get(index, 0.0) + part

    def slight(self, savings: Mapping[Region, float], least: float) -> dict[Region, float]:
        """Those to leave out, each with its share. Without the least, the others' shares shrink."""
        kept, found = dict(savings), {}
        for region in sorted(savings, key=savings.__getitem__):
            if (share := self._share(region, kept)) >= least:
                continue
            found[region] = share
            del kept[region]
        parts = {region: share for region, share in found.items() if share >= _LEAST_PART}
        if sum(parts.values()) >= least:
            return {region: share for region, share in found.items() if region not in parts}
        return found

    def _share(self, region: Region, savings: Mapping[Region, float]) -> float:
        if self.runner.timeit_seconds(region):
            return 1.0
        shares = []
        for index, own in self._by_workload(region, savings[region]).items():
            others = (
                sum(self._by_workload(other, seconds).get(index, 0) for other, seconds in savings.items())
                - own
            )
            left = self.runner.baselines[index].seconds_in_loops - self.saved.get(index, 0) - others
            shares.append(own / max(left, own, 1e-9))
        return max(shares, default=0.0)

    def _by_workload(self, region: Region, seconds: float) -> dict[int, float]:
        activity = region.activity
        return {index: seconds * runs / activity.runs for index, runs in activity.by_workload.items() if runs}
