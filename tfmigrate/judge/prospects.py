"""Which of a round's regions and variants go on, by what the ledger expects of them."""

from __future__ import annotations

from collections.abc import Sequence

from tfmigrate.analysis.state import graphs
from tfmigrate.judge import cost, sequels
from tfmigrate.judge.measure import Shortlist
from tfmigrate.judge.standing import Standing, setting_after
from tfmigrate.levers.base import Lever
from tfmigrate.results import Timing
from tfmigrate.rewrite.plans import Plan

_LATE_SECONDS = 2.5  # as far as either side gets in a race


def soon_met(standing: Standing, shortlists: list[Shortlist]) -> list[Shortlist]:
    """Every trial has to run up to each region, so a late one waits until the largest has been converted."""
    regions = [own.region for own in shortlists]
    largest = max(regions, key=lambda region: region.activity.seconds)
    latest = largest.activity.met_after + _LATE_SECONDS / standing.ledger.part_left
    late = {region.key for region in regions if region.activity.met_after > latest}
    standing.settled -= late
    return [own for own in shortlists if own.region.key not in late]


def not_worth_timing(standing: Standing, shortlists: list[Shortlist], is_short: bool) -> list[Shortlist]:
    """Even at best, a region may save too little. If time is short, the one that may save most goes alone."""
    ledger = standing.ledger
    best = {own.region: _at_best(standing, own) for own in shortlists}
    slight = ledger.slight(best)
    standing.slight |= {region.key for region in slight}
    hopeful = [region for region in best if region not in slight]
    waiting = sorted(hopeful, key=lambda own: -ledger.whole(own, best[own]).saved)[1:] if is_short else []
    standing.settled -= {region.key for region in waiting}
    return [own for own in shortlists if own.region in (*slight, *waiting)]


def _at_best(standing: Standing, shortlist: Shortlist) -> Timing:
    region, plans = shortlist.region, shortlist.variants
    coverage = max(min(plan.coverage, 1 - part_left_to_python(plan)) for plan in plans)
    is_a_graph = not any(plan.needs.is_plain_python for plan in plans) and not graphs.of(region)
    return standing.measured.get(region.key) or standing.ledger.at_best(region, coverage, is_a_graph)


def part_left_to_python(plan: Plan) -> float:
    """Of the region's time. A plan's coverage counts ops, and so misses a plot or a file that takes far longer."""
    region = plan.region
    if plan.needs.is_plain_python:
        return 0.0
    left = {(region.module.path, number) for number, side in plan.sides.items() if side == "python"}
    line_seconds = region.analysis.observations.line_seconds
    seconds = sum(line_seconds.get(line, 0.0) for line in left - plan.lines)
    return min(seconds / max(region.activity.seconds, 1e-9), 1)


def look_ahead(standing: Standing, shortlist: Shortlist, levers: Sequence[Lever]) -> None:
    """Where the call into a graph is most of a step, what a sequel can make of each variant counts for more."""
    if len(shortlist.variants) < 2 or standing.unrepaired:
        return
    parts = [standing.ledger.whole(shortlist.region, own) for own in shortlist.timings.values()]
    close = [number for number, part in enumerate(parts) if not cost.is_far_behind(part, parts[0])]

    def prospects(number: int) -> tuple[bool, bool]:
        plan = shortlist.variants[number]
        start = standing.start_of_a_sequel(plan, parts[number].timing, plan.analysis())
        return (
            sequels.prospects(start, setting_after(standing.setting, [plan]), levers)
            if start
            else (False, False)
        )

    if len(close) > 1 and (first := prospects(0)) != (True, True):
        best = max(close, key=lambda number: prospects(number) if number else first)
        shortlist.keep([best, *(number for number in range(len(parts)) if number != best)])


def drop_slight_gains(standing: Standing, shortlists: list[Shortlist]) -> None:
    by_region = {shortlist.region: shortlist for shortlist in shortlists}
    timings = {region: own.timings[0] for region, own in by_region.items()}
    for region, share in standing.ledger.slight(timings).items():
        own = by_region[region]
        message = f"It measured {own.timings[0].speedup:.1f}x, but that saves only {share:.0%} of what is left of the run."
        standing.unblocked |= own.variants[0].covered - {region.key}
        own.variants, own.objection = [], ("not-faster", message)
        standing.slight.add(region.key)
        standing.measured[region.key] = timings[region]
