"""`tfmigrate convert`, from the user's files to what the report says."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.commands import conversions, drivers, scan, sources, trials, workloads
from tfmigrate.commands.sources import Sources
from tfmigrate.judge import forecast
from tfmigrate.judge.baseline import Baseline
from tfmigrate.judge.rounds import Rounds
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.options import Choice, Options
from tfmigrate.plan import bugs, selection, variants
from tfmigrate.results import Conversion, Evidence, Finding, Outcome, Unreached
from tfmigrate.trial.server import Servers
from tfmigrate.trial.workload import Workload

_NO_WORKLOAD = (
    "There is no workload to verify against. Give one with --run, or --yes to run the scripts found."
)
_UNVERIFIED = "Nothing was run: these changes are UNVERIFIED, and may be wrong or slower."


def convert(
    options: Options, servers: Servers | None = None, chosen: Mapping[str, Conversion] | None = None
) -> Outcome:
    loaded = sources.with_imports(options.inputs, sources.load(options.inputs))
    if not options.choice.verify:
        return _unverified(options, loaded)
    static = Analysis(loaded.project, Observations())

    runs = workloads.choose(options.inputs, options.running, options.dialogue, loaded)
    driver = None if runs else drivers.write(options.inputs.root, loaded)
    if driver:
        runs = [driver.workload]
    if not runs:
        return Outcome(
            unreached=_unreached(static, loaded.targets), warnings=(*loaded.warnings, _NO_WORKLOAD)
        )

    setting = Setting(_entry_scripts(options, runs), ignored=options.inputs.ignored)
    faulty = _faulty_graphs(static, loaded.targets, setting)
    # A graph hides what its code does, so those that may change are watched running eagerly.
    watched = Version(
        loaded.project, _improvable_graphs(static, loaded.targets, setting, options.choice).union(faulty)
    )
    with trials.observed(
        options, watched, runs, loaded.targets, servers, driver.files if driver else {}
    ) as runner:
        rounds = Rounds(runner, options.choice, loaded.targets, setting, frozenset(faulty), chosen)
        rounds.run()
        outcome = _outcome(runner, rounds, faulty, "generated inputs" if driver else "workload")
        if not driver:
            times = forecast.of_workloads(runner, rounds.project, rounds.accepted, options.choice.horizon)
            outcome = replace(outcome, workloads=tuple(times))
        cut = [_cut_short(baseline, options.choice) for baseline in runner.baselines if not baseline.is_whole]
        unreached = _unreached(Analysis(loaded.project, runner.observations), loaded.targets)
        return replace(outcome, unreached=unreached, warnings=(*loaded.warnings, *cut))


def _faulty_graphs(static: Analysis, targets: Sequence[str], setting: Setting) -> dict[str, list[Finding]]:
    existing = graphs.existing(static.project, targets)
    found = {graph.function.ref: bugs.in_graph(static, graph, setting) for graph in existing}
    return {ref: findings for ref, findings in found.items() if findings}


def _improvable_graphs(
    static: Analysis, targets: Sequence[str], setting: Setting, choice: Choice
) -> frozenset[str]:
    """A graph that works is changed only for a gain that was measured."""
    if not choice.min_speedup:
        return frozenset()
    levers = variants.allowed_levers(choice.levers_off)
    functions = [graph.function for graph in graphs.existing(static.project, targets)]
    return frozenset(f.ref for f in functions if variants.for_graph(Region(static, f), setting, levers))


def _outcome(
    runner: Runner, rounds: Rounds, faulty: Mapping[str, list[Finding]], evidence: Evidence
) -> Outcome:
    converted = {item.plan.region.key for item in rounds.accepted}
    kept_eager = [finding for key, found in rounds.findings.items() if key not in faulty for finding in found]
    return Outcome(
        conversions=tuple(
            conversions.of_accepted(runner, item, evidence, item.plan.region.key in faulty)
            for item in rounds.accepted
        ),
        kept_eager=tuple(dict.fromkeys(kept_eager)),
        bugs=tuple(bug for ref, found in faulty.items() if ref not in converted for bug in found),
        costs=conversions.costs(runner, rounds.accepted),
        files=conversions.files(runner.launcher.root, runner.original, rounds.project),
        device=runner.device,
    )


def _cut_short(baseline: Baseline, choice: Choice) -> str:
    stopped = f"`{baseline.workload.command}` was stopped"
    if baseline.spent_budget:
        return f"{stopped} at a third of the --budget, so code after that point was not reached."
    if not choice.min_speedup:
        return f"{stopped} once it had shown enough."
    whole = baseline.stretch * baseline.seconds
    span = f"the {whole:.0f} s that its loops would take"
    if whole >= choice.horizon:
        span = f"{choice.horizon:g} s of it (--horizon)"
    return f"{stopped} once it had shown enough. Tracing has to be repaid within {span}."


def _entry_scripts(options: Options, runs: Sequence[Workload]) -> tuple[str, ...]:
    """Empty if some workload has none, since its output could not be kept in order."""
    entries = [workload.entry for workload in runs]
    if any(entry is None or workload.is_pytest for entry, workload in zip(entries, runs, strict=True)):
        return ()
    return tuple(os.path.relpath(entry, options.inputs.root) for entry in entries if entry)


def _unreached(analysis: Analysis, targets: Sequence[str]) -> tuple[Unreached, ...]:
    in_graphs = graphs.only_in_graphs(analysis, targets)
    found = []
    for module in selection.using_tensorflow(analysis.project, targets):
        for scope in selection.functions_with_ops(analysis, module):
            region = Region(analysis, scope)
            is_idle = scope.kind == "function" and scope.ref not in analysis.observations.activity
            if is_idle and selection.can_be_region(region) and scope.ref not in in_graphs:
                found.append(Unreached(module.place(scope.node), region.name))
    return tuple(found)


def _unverified(options: Options, loaded: Sources) -> Outcome:
    survey, plans, edited = scan.plan_all(options.inputs.ignored, loaded)
    return Outcome(
        conversions=tuple(conversions.of_plan(plan, "unverified") for plan in plans),
        kept_eager=survey.blocked,
        bugs=survey.bugs,
        files=conversions.files(options.inputs.root, loaded.project, edited),
        warnings=(*survey.warnings, _UNVERIFIED),
    )
