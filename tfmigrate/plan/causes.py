"""One finding for each root cause, the costliest first."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tfmigrate.analysis.state.region import Region
from tfmigrate.plan import selection
from tfmigrate.results import Finding
from tfmigrate.rules import all_rules

# A loop that is entered once, and takes less than this part of the hottest region's time, sets the program up.
_SET_UP_PART = 0.02
_MAIN_PART = 0.5


def of_regions(found: Mapping[Region, Sequence[Finding]], hottest_seconds: float) -> list[Finding]:
    hot = {region: own for region, own in found.items() if not _sets_up(region, hottest_seconds)}
    roots = [region for region, own in hot.items() if any(map(_is_root, own))]
    explained = {key for region in roots for key in selection.reach(region)}
    return ranked(
        finding
        for region, own in hot.items()
        for finding in own
        if not (region.key in explained and (_follows(finding) or _is_slight(finding)))
        and not _only_drives(region, finding, roots)
    )


def _only_drives(region: Region, finding: Finding, roots: Sequence[Region]) -> bool:
    """That an epoch's loop takes batches from a dataset is no news, where the step inside it has a reason of its own."""
    is_iteration = finding.rule == "python-iterator" and bool(region.loop) and not finding.via
    return is_iteration and any(
        other.key in selection.reach(region) for other in roots if other is not region
    )


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """A line that blocks its own function blocks the callers too, and a value can be in the way on several lines."""
    kept: list[Finding] = []
    for finding in sorted(findings, key=lambda finding: (-finding.share, len(finding.via))):
        if not any(_have_one_cause(finding, other) for other in kept):
            kept.append(finding)
    return kept


def _have_one_cause(a: Finding, b: Finding) -> bool:
    is_said_twice = (a.region, a.message) == (b.region, b.message)
    return a.rule == b.rule and (a.place == b.place or is_said_twice)


def _sets_up(region: Region, hottest_seconds: float) -> bool:
    activity = region.activity
    return bool(region.loop) and activity.entries == 1 and activity.seconds < _SET_UP_PART * hottest_seconds


def _is_root(finding: Finding) -> bool:
    return not _follows(finding) and finding.rule != "not-faster"


def _follows(finding: Finding) -> bool:
    rule = all_rules().get(finding.rule)
    return rule is not None and rule.follows


def _is_slight(finding: Finding) -> bool:
    """A part that was too small to gain by itself would have gained in the graph of the whole."""
    return finding.rule == "not-faster" and finding.share < _MAIN_PART
