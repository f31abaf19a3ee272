"""Run the project's own graphs beside their eager selves, until each has agreed or differed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tfmigrate.analysis.state.region import Region
from tfmigrate.judge import scratch_space, sites, verify
from tfmigrate.judge.change import Change
from tfmigrate.judge.runner import Runner
from tfmigrate.results import Coverage
from tfmigrate.trial import recording
from tfmigrate.trial.compare import Difference
from tfmigrate.worker.messages import StaleValue


@dataclass
class Audit:
    agreed: dict[Region, Coverage] = field(default_factory=dict)
    differed: dict[Region, Difference] = field(default_factory=dict)
    only_nan: dict[Region, Difference] = field(default_factory=dict)
    stale: list[tuple[Region, StaleValue]] = field(default_factory=list)  # to no effect that was seen
    cut_short: set[int] = field(default_factory=set)  # workloads


def of(runner: Runner, changes: Sequence[Change], seconds: float) -> Audit:
    """Each run is guarded for `seconds`."""
    audit = Audit()
    for first in (part for change in changes for part in change.by_thread()):
        change: Change | None = first
        while change and change.regions:
            change = _compare(runner, change, seconds, audit)
    return audit


def _compare(runner: Runner, change: Change, seconds: float, audit: Audit) -> Change | None:
    """What is left to compare: a graph that differs can hide the others, so they are run again with it eager."""
    runner.dialogue.progress(f"Comparing {', '.join(region.name for region in change.regions)}")
    evidence = verify.audit(runner, change, seconds)
    failed: dict[Region, Difference] = {}
    for difference in evidence.differences:
        found = audit.only_nan if difference.rule == "only-nan" else failed
        found.setdefault(_blamed(change, difference), difference)
    can_go_on = len(failed) < len(change.regions) and bool(change.old.eager) and not change.is_of_keras
    if failed and can_go_on and all(difference.rule != "unrepeatable" for difference in failed.values()):
        region, difference = next(iter(failed.items()))  # later ones may only follow from it
        audit.differed[region] = difference
        new = replace(change.new, eager=change.new.eager | {region.scope.ref}, graph_types=True)
        return replace(change, new=new, regions=[other for other in change.regions if other != region])
    audit.differed |= failed
    by_name = {sites.name_of(region): region for region in change.regions}
    for name, region in by_name.items():
        if evidence.calls.get(name) and region not in failed:
            audit.agreed[region] = evidence.coverage[name]
    scratch = scratch_space.of(change) if evidence.suspicions else frozenset()
    stale = [
        own for own in evidence.suspicions if recording.within(own["region"], own["label"]) not in scratch
    ]
    audit.stale += [(by_name[value["region"]], value) for value in stale]
    audit.cut_short.update(evidence.cut_short)
    return None


def _blamed(change: Change, difference: Difference) -> Region:
    """A difference outside every region goes to one in which the program failed, or else to the first."""
    for region in change.regions:
        if sites.name_of(region) == difference.region:
            return region
    for path, line in difference.frames:
        for region in change.regions:
            first, last = (getattr(region.node, name) for name in ("lineno", "end_lineno"))
            if region.module.path == path and first <= line <= last:
                return region
    return change.regions[0]
