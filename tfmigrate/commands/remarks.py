"""What a report says about the workloads' first runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state import graphs
from tfmigrate.judge.baseline import Baseline
from tfmigrate.judge.runner import Runner
from tfmigrate.options import Choice
from tfmigrate.plan import selection

_LONGEST_QUOTE = 120


def idle(runner: Runner) -> Iterator[str]:
    """For each workload that ended without repeating any TensorFlow work."""
    for index, baseline in enumerate(runner.baselines):
        activities = runner.observations.activity.values()
        if not baseline.is_whole or any(own.ops and own.by_workload.get(index, 0) > 1 for own in activities):
            continue
        ended = f"`{baseline.workload.command}` ended after {baseline.total_seconds:.1f} s"
        if any(own.traced for own in activities):
            yield f"{ended}, and repeated no eager TensorFlow work: its graphs do the work already."
            continue
        last = baseline.trial.tail("stdout").strip().splitlines()[-1:]
        quoted = "".join(f' Its last line was "{line[:_LONGEST_QUOTE]}".' for line in last)
        yield (
            f"{ended}, and no function or loop of the project repeated any TensorFlow work.{quoted} "
            "If it resumed from a checkpoint or had nothing to do, give a --run that starts afresh."
        )


def too_slight(runner: Runner, targets: Iterable[str]) -> Iterator[str]:
    """For a run in which nothing was converted, and nothing stood in the way."""
    regions = selection.hot_regions(Analysis(runner.original, runner.observations), targets)
    eager = [region for region in regions if region.activity.runs > 1 and not graphs.of(region)]
    if not eager:
        return
    region = max(eager, key=lambda own: own.activity.seconds)
    activity, share = region.activity, min(runner.share(region), 1.0)
    yield (
        f"The most eager TensorFlow work that repeats is in {region.name} ({region.place}): it ran {activity.runs:,} "
        f"times, with {activity.ops / activity.runs:,.0f} ops each, and took {share:.0%} of the run. That is too little "
        "for a graph to shorten this run. If it runs more often elsewhere, give a --run that shows it, or convert all "
        "that is safe with --min-speedup 0."
    )


def stopped(baseline: Baseline) -> str:
    if baseline.spent_budget:
        why = "at a third of the --budget, so code after that point was not reached"
    else:
        why = "once it had shown enough"
    return f"`{baseline.workload.command}` was stopped {why}."


def cut_short(baseline: Baseline, choice: Choice) -> str:
    if baseline.spent_budget or not choice.min_speedup:
        return stopped(baseline)
    whole = baseline.stretch * baseline.seconds
    span = f"the {whole:.0f} s that its loops would take"
    if whole >= choice.horizon:
        span = f"{choice.horizon:g} s of it (--horizon)"
    return f"{stopped(baseline)} Tracing has to be repaid within {span}."
