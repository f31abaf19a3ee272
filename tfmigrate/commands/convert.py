"""`tfmigrate convert`, from the user's files to what the report says."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import Region, RegionKey
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.commands import (
    conversions,
    drivers,
    last_run,
    remarks,
    repairs,
    sources,
    trials,
    unverified,
    workloads,
)
from tfmigrate.commands.drivers import Driver
from tfmigrate.commands.repairs import Diagnosis
from tfmigrate.commands.sources import Sources
from tfmigrate.judge import forecast, unmodelled
from tfmigrate.judge.rounds import Rounds
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.judge.standing import Accepted
from tfmigrate.judge.verdicts import not_reached
from tfmigrate.options import Choice, Options
from tfmigrate.plan import causes, selection, variants
from tfmigrate.results import Conversion, Evidence, Forecast, Outcome, Unreached
from tfmigrate.rewrite import cell_graphs
from tfmigrate.trial.deadline import Deadline, OutOfTime
from tfmigrate.trial.server import Servers
from tfmigrate.trial.workload import Workload

_CLOSING_SECONDS = 1.0  # for the diff and the report
_NO_WORKLOAD = (
    "There is no workload to verify against. Give one with --run, or --yes to run the scripts found."
)


def convert(
    options: Options, servers: Servers | None = None, chosen: Mapping[str, Conversion] | None = None
) -> Outcome:
    deadline = Deadline.after(options.limits.budget - _CLOSING_SECONDS)
    loaded = sources.with_imports(options.inputs, sources.load(options.inputs))
    if not options.choice.verify:
        return unverified.convert(options.inputs, loaded)

    runs = workloads.choose(options.inputs, options.running, options.dialogue, loaded)
    driver = None if runs else drivers.write(options.inputs.root, loaded, options.running.python)
    if not runs and not driver:
        static = Analysis(loaded.project, Observations())
        return Outcome(
            unreached=_unreached(static, loaded.targets), warnings=(*loaded.warnings, _NO_WORKLOAD)
        )

    with contextlib.ExitStack() as stack:
        servers = servers or stack.enter_context(Servers(verbose=options.dialogue.is_verbose))
        for first in runs[:1]:
            servers.for_workload(first)
        try:
            diagnosis = repairs.diagnose(options, loaded, runs, servers, deadline)
            if diagnosis.of_keras:
                return _repaired_in_keras(options, loaded, diagnosis, diagnosis.of_keras)
            return _converted(options, loaded, driver or runs, servers, deadline, diagnosis, chosen)
        except OutOfTime:
            errors, suspicions = Diagnosis(sources.faults(options.inputs, loaded)).left(set())
            warnings = (*loaded.warnings, _ran_out(options))
            return Outcome(bugs=errors, suspicions=suspicions, warnings=warnings, ran_out=True)


def _converted(
    options: Options,
    loaded: Sources,
    work: Driver | Sequence[Workload],
    servers: Servers,
    deadline: Deadline,
    diagnosis: Diagnosis,
    chosen: Mapping[str, Conversion] | None,
) -> Outcome:
    is_driven = isinstance(work, Driver)
    runs, extra_files = ([work.workload], work.files) if isinstance(work, Driver) else (work, {})
    static = Analysis(loaded.project, Observations())
    setting = Setting(
        _entry_scripts(options, runs),
        ignored=options.inputs.ignored,
        in_faulty_graphs=diagnosis.beyond_repair,
    )
    # A graph hides what its code does, so those that may change are watched running eagerly.
    improvable = _improvable_graphs(static, loaded.targets, setting, options.choice)
    watched = Version(loaded.project, improvable | diagnosis.faulty)
    with trials.observed(options, watched, runs, loaded.targets, servers, extra_files, deadline) as first:
        runner = unmodelled.traced(first, watched)
        start = partial(
            Rounds, runner, targets=loaded.targets, setting=setting, suspects=diagnosis.faulty, chosen=chosen
        )
        rounds, times = _played(runner, start, options.choice, is_driven)
        if not chosen and (seconds := _of_a_run_that_loses(rounds, times)):
            options = replace(options, choice=replace(options.choice, horizon=seconds))
            rounds, times = _played(runner, start, options.choice, is_driven)
        outcome = _outcome(runner, rounds, diagnosis, "generated inputs" if is_driven else "workload")
        outcome = replace(outcome, workloads=tuple(times))
        if not is_driven:
            last_run.store(options.inputs.root, runner, conversions.results(rounds))
        cut = [] if is_driven or rounds.standing.accepted else list(remarks.idle(runner))
        if options.choice.min_speedup and not (
            cut or rounds.standing.accepted or rounds.ran_out or outcome.kept_eager
        ):
            cut += remarks.too_slight(runner, loaded.targets)
        cut += [remarks.cut_short(own, options.choice) for own in runner.baselines if not own.is_whole]
        cut += [_ran_out(options)] if rounds.ran_out else []
        covered = {key for item in rounds.standing.accepted for key in item.plan.covered}
        unreached = _unreached(Analysis(loaded.project, runner.observations), loaded.targets, covered)
        return replace(outcome, unreached=unreached, warnings=(*loaded.warnings, *cut))


def _played(
    runner: Runner, start: Callable[[Choice], Rounds], choice: Choice, is_driven: bool
) -> tuple[Rounds, list[Forecast]]:
    rounds = start(choice)
    rounds.run()
    return rounds, [] if is_driven else forecast.of_workloads(runner, rounds, choice.horizon)


def _of_a_run_that_loses(rounds: Rounds, times: Sequence[Forecast]) -> float:
    """Its length was not known when the changes were chosen, and now that it has been timed they do not pay."""
    is_slower = all(own.is_measured and own.seconds_after > own.seconds_before for own in times)
    if not times or not is_slower or any(item.repairs_bug for item in rounds.standing.accepted):
        return 0.0
    return max(sum(region.seconds_before for region in own.regions) for own in times)


def _repaired_in_keras(options: Options, loaded: Sources, diagnosis: Diagnosis, item: Accepted) -> Outcome:
    """It changes what the workload does, so everything else has to be watched anew."""
    errors, suspicions = diagnosis.left(set(map(str, item.plan.covered)))
    conversion = conversions.as_repair(conversions.of_plan(item.plan, "workload"))
    return Outcome(
        conversions=(replace(conversion, coverage=item.coverage),),
        bugs=errors,
        suspicions=suspicions,
        files=conversions.files(options.inputs.root, loaded.project, item.plan.project),
        warnings=(
            *loaded.warnings,
            "This repair comes alone. Once it is applied, convert again for the rest.",
        ),
    )


def _improvable_graphs(
    static: Analysis, targets: Sequence[str], setting: Setting, choice: Choice
) -> frozenset[str]:
    """A graph that works is changed only for a gain that was measured."""
    if not choice.min_speedup:
        return frozenset()
    levers = variants.allowed_levers(choice.levers_off)
    functions = [graph.function for graph in graphs.existing(static.project, targets)]
    return frozenset(f.ref for f in functions if variants.for_graph(Region(static, f), setting, levers))


def _outcome(runner: Runner, rounds: Rounds, diagnosis: Diagnosis, evidence: Evidence) -> Outcome:
    faulty, standing = diagnosis.faulty, rounds.standing
    errors, suspicions = diagnosis.left(
        {*(faulty - standing.unrepaired), *standing.switched_on},
        partial(repairs.why_not, runner, standing.refusals, rounds.ran_out),
    )
    analysis = Analysis(runner.original, runner.observations)
    regions = {key: Region.find(analysis, key) for key in standing.findings if key not in faulty}
    found = {region: standing.findings[key] for key, region in regions.items() if region}
    hottest = max((own.seconds for own in runner.observations.activity.values() if own.runs > 1), default=0)
    written = cell_graphs.placed(standing.project, runner.observations).project
    return Outcome(
        conversions=tuple(conversions.of_accepted(runner, item, evidence) for item in standing.accepted),
        kept_eager=tuple(causes.of_regions(found, hottest)),
        bugs=errors,
        suspicions=suspicions,
        costs=conversions.costs(runner, standing.accepted),
        files=conversions.files(runner.launcher.root, runner.original, written),
        device=runner.device,
        ran_out=rounds.ran_out,
    )


def _ran_out(options: Options) -> str:
    return f"The --budget of {options.limits.budget:g} s ran out before everything was tried. A larger one may convert more."


def _entry_scripts(options: Options, runs: Sequence[Workload]) -> tuple[str, ...]:
    """Empty if some workload has none, since its output could not be kept in order."""
    entries = [workload.entry for workload in runs]
    if any(entry is None or workload.is_pytest for entry, workload in zip(entries, runs, strict=True)):
        return ()
    return tuple(os.path.relpath(entry, options.inputs.root) for entry in entries if entry)


def _unreached(
    analysis: Analysis, targets: Sequence[str], covered: Collection[RegionKey] = ()
) -> tuple[Unreached, ...]:
    in_graphs = graphs.only_in_graphs(analysis, targets)
    found = []
    for module in selection.using_tensorflow(analysis.project, targets):
        for scope in selection.functions_with_ops(analysis, module):
            region = Region(analysis, scope)
            is_idle = scope.kind == "function" and scope.ref not in analysis.observations.activity
            is_in_a_graph = scope.ref in in_graphs or (
                scope.ref in covered and analysis.observations.in_threads[scope.ref]
            )
            if is_idle and selection.can_be_region(region) and not is_in_a_graph:
                found.append(not_reached(region))
    return tuple(found)
