"""Which changes save enough of a workload's time, start-up aside, to be worth a diff."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.program.module import last_word
from tfmigrate.analysis.state.region import Region
from tfmigrate.judge.runner import Runner
from tfmigrate.results import Timing

# Of what would be left of the run without this change, but with all the others. The first has to justify a diff.
_LEAST_SHARE = 0.10
_LEAST_FURTHER_SHARE = 0.07
# The same for the most that a region could save, before any time is spent on timing it.
_LEAST_HOPE = 0.15
_LEAST_FURTHER_HOPE = 0.08
# Smaller changes are timed and verified in one round, so several of them may be worth it together.
_LEAST_PART = 0.04
_NEARLY_ALL, _FEW_OPS, _ENOUGH_SAMPLED_SECONDS = 0.9, 8, 0.5
_PRODUCTS = ("matmul", "tensordot", "einsum")


def few_large_ops(region: Region) -> str:
    """Why no graph can gain, where that needs no timing: dispatch is next to nothing, and XLA has nothing to fuse."""
    work, activity = region.activity.work, region.activity
    share = work.get("compute", 0.0) / max(sum(work.values()), 1e-9)
    if (
        share < _NEARLY_ALL
        or sum(work.values()) < _ENOUGH_SAMPLED_SECONDS
        or activity.ops > _FEW_OPS * activity.runs
    ):
        return ""
    ops = list(region.walk.of(facts.Work))
    light = [fact for fact in ops if not _is_a_product(fact.node)]
    if (
        len(light) > 1
        or len(light) == len(ops)
        or any(guard.repeats for fact in ops for guard in fact.guards)
    ):
        return ""
    return f"{share:.0%} of its time is arithmetic in a few large ops, which a graph does not make faster."


def _is_a_product(node: ast.AST) -> bool:
    is_operator = isinstance(getattr(node, "op", None), ast.MatMult)
    return is_operator or (isinstance(node, ast.Call) and last_word(node.func) in _PRODUCTS)


def saving(region: Region, timing: Timing) -> float:
    """In the seconds of the baselines."""
    return _steady_seconds(region, timing) * (1 - 1 / timing.speedup)


def _steady_seconds(region: Region, timing: Timing) -> float:
    """The rest of its time in the baselines went on its start-up, and on our probes."""
    return min(region.activity.seconds, 1.2 * timing.eager_seconds * region.activity.runs)


@dataclass
class Ledger:
    runner: Runner
    saved: dict[int, float] = field(default_factory=dict)  # in each workload, by the changes accepted so far

    @property
    def part_left(self) -> float:
        """Of the baselines' time."""
        whole = sum(baseline.seconds for baseline in self.runner.baselines)
        return max(1 - sum(self.saved.values()) / max(whole, 1e-9), 0.01)

    @property
    def least_share(self) -> float:
        return _LEAST_FURTHER_SHARE if self.saved else _LEAST_SHARE

    @property
    def least_hope(self) -> float:
        return _LEAST_FURTHER_HOPE if self.saved else _LEAST_HOPE

    def enter(self, region: Region, timing: Timing) -> None:
        """All that is left of a converted region is its graph's steady state."""
        seconds = region.activity.seconds - _steady_seconds(region, timing) / timing.speedup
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
