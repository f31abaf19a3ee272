"""`tfmigrate profile`: run each workload once, and say where its time goes."""

from __future__ import annotations

from collections.abc import Iterator

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import Region
from tfmigrate.commands import last_run, remarks, sources, trials, workloads
from tfmigrate.errors import CannotProceed
from tfmigrate.judge import unmodelled
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.options import Options
from tfmigrate.plan import switched_off
from tfmigrate.results import HotRegion, Profile
from tfmigrate.trial.server import Servers

_LEAST_SHARE = 0.01
# With less of its time in its own lines, what is no repeated function only drives the regions inside it.
_LEAST_OWN_PART = 0.1
_MOST_SPEEDUP = 100.0  # samples cannot tell more


def profile(options: Options, servers: Servers | None = None) -> Profile:
    loaded = sources.with_imports(options.inputs, sources.load(options.inputs))
    runs = workloads.choose(options.inputs, options.running, options.dialogue, loaded)
    if not runs:
        raise CannotProceed(
            "There is no workload to profile. Give one with --run, or --yes to run the scripts found."
        )
    with trials.observed(options, Version(loaded.project), runs, loaded.targets, servers) as runner:
        last_run.store(options.inputs.root, unmodelled.traced(runner, Version(loaded.project)))
        regions = sorted(_hot(runner), key=lambda hot: -hot.share)
        switches = switched_off.findings(loaded.project, loaded.targets)
        said = [
            *(f"{found.place}: {found.message}" for found in switches),
            *remarks.idle(runner),
            *(remarks.stopped(own) for own in runner.baselines if not own.is_whole),
        ]
        seconds = sum(baseline.seconds for baseline in runner.baselines)
        return Profile(tuple(regions), seconds, runner.device, (*loaded.warnings, *said))


def _hot(runner: Runner) -> Iterator[HotRegion]:
    analysis = Analysis(runner.original, runner.observations)
    for key, activity in runner.observations.activity.items():
        sampled = sum(activity.work.values())
        if not activity.runs or not sampled or (region := Region.find(analysis, key)) is None:
            continue
        baselines = [runner.baselines[index] for index in runner.reaching(region)]
        share = min(sampled / sum(baseline.seconds_sampled for baseline in baselines), 1.0)
        is_repeated_function = not region.loop and activity.runs > 1
        is_driver = not is_repeated_function and activity.own_seconds < _LEAST_OWN_PART * sampled
        if share < _LEAST_SHARE or is_driver:
            continue
        parts = {kind: seconds / sampled for kind, seconds in activity.work.items()}
        can_gain = activity.runs > 1 or bool(region.loop)
        saved = share * parts.get("dispatch", 0.0) * can_gain
        yield HotRegion(
            region.place,
            region.name,
            share,
            calls=activity.runs,
            ops_per_call=activity.ops / activity.runs,
            bound=max(parts, key=parts.__getitem__),
            parts=parts,
            most_speedup=1 / max(1 - saved, 1 / _MOST_SPEEDUP),
            is_graph=bool(graphs.of(region)),
        )
