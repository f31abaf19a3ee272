"""Which changes save enough of a workload's time, start-up aside, to be worth a diff."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfmigrate.analysis.state.region import Region
from tfmigrate.judge.runner import Runner
from tfmigrate.results import Timing

# Of what would be left of the run without this change, but with all the others.
LEAST_SHARE = 0.15


def saving(region: Region, timing: Timing) -> float:
    """In the seconds of the baselines."""
    activity = region.activity
    return min(activity.seconds, 1.2 * timing.eager_seconds * activity.runs) * (1 - 1 / timing.speedup)


@dataclass
class Ledger:
    runner: Runner
    saved: dict[int, float] = field(default_factory=dict)  # in each workload, by the changes accepted so far

    def enter(self, region: Region, seconds: float) -> None:
        for index, part in self._by_workload(region, seconds).items():
            self.saved[index] = self.saved.get(index, 0.0) + part

    def slight(self, savings: Mapping[Region, float]) -> dict[Region, float]:
        """Those to leave out, each with its share. Without the least, the others' shares shrink."""
        kept, found = dict(savings), {}
        for region in sorted(savings, key=savings.__getitem__):
            if (share := self._share(region, kept)) >= LEAST_SHARE:
                continue
            found[region] = share
            del kept[region]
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
