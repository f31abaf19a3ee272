"""Verify the leading variants of one round, or the changes of several rounds at once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tfmigrate.analysis.state.region import Region
from tfmigrate.judge import sites, verify
from tfmigrate.judge.change import Change
from tfmigrate.judge.measure import Shortlist
from tfmigrate.judge.pace import Pace, Stage
from tfmigrate.judge.runner import Version
from tfmigrate.judge.standing import Standing
from tfmigrate.judge.verdicts import objection
from tfmigrate.plan import selection
from tfmigrate.results import Coverage

_FEWEST_CALLS = 3


def of_round(standing: Standing, pace: Pace, shortlists: list[Shortlist]) -> dict[Shortlist, Coverage]:
    """The largest set that agrees with the original. A region that differs falls back on its next variant."""
    while shortlists := [own for own in shortlists if own.variants]:
        plans = [own.variants[0] for own in shortlists]
        change = standing.change(plans)
        evidence = _compared(standing, pace, change, [own.region for own in shortlists])
        if not evidence.differences:
            for own in (own for own in shortlists if not evidence.calls.get(own.name)):
                own.variants, own.objection = (
                    [],
                    ("differs", "No call of it could be compared within the budget."),
                )
            if all(own.variants for own in shortlists):
                return {own: evidence.coverage[own.name] for own in shortlists}
        elif len(shortlists) > 1 and evidence.differences[0].region is None:
            halves = (shortlists[::2], shortlists[1::2])
            passed = [own.variants[0] for half in halves for own in of_round(standing, pace, half)]
            if passed == [] or all(any(plan is other for other in passed) for plan in plans):
                shortlists[-1].drop(
                    ("differs", f"Together with the other changes, {evidence.differences[0].message}.")
                )
        else:
            # Later differences may only follow from the first.
            first = evidence.differences[0]
            culprit = next((own for own in shortlists if own.name == first.region), shortlists[0])
            culprit.drop(objection(first), change.place(first))
    return {}


def of_rounds(before: Standing, after: Standing, pace: Pace) -> Mapping[str, Coverage]:
    """Empty unless all agree, and enough was seen of each. A region that runs inside another is compared as part of it."""
    plans, analysis = [item.plan for item in after.accepted[len(before.accepted) :]], before.analysis()
    regions = [region for plan in plans if (region := Region.find(analysis, plan.region.key))]
    if len({region.key for region in regions}) < len(plans):
        return {}
    absorbed = frozenset(key for plan in plans for key in plan.covered - {plan.region.key})
    inner = absorbed.union(*(selection.reach(region) - {region.key} for region in regions))
    if inner >= {region.key for region in regions}:
        return {}
    compiles, draws = any(plan.needs.compiles for plan in plans), any(plan.draws for plan in plans)
    change = Change(Version(before.project), Version(after.project), regions, compiles, draws)
    change = replace(change, inner=inner, absorbed=absorbed).as_written(before.runner)
    evidence = _compared(before, pace, change, regions)
    is_enough = all(
        evidence.calls.get(sites.name_of(region), 0) >= min(_FEWEST_CALLS, region.activity.runs)
        for region in regions
    )
    return evidence.coverage if is_enough and not evidence.differences else {}


def _compared(standing: Standing, pace: Pace, change: Change, regions: list[Region]) -> verify.Evidence:
    with pace.during(Stage.VERIFYING, f"Verifying {', '.join(region.name for region in regions)}"):
        return verify.compare(standing.runner, change)
