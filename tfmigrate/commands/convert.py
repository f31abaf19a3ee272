"""`tfmigrate convert`, from the user's files to what the report says."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.commands import drivers, scan, sources, trials, workloads
from tfmigrate.judge import chunking, sites
from tfmigrate.judge.baseline import Baseline
from tfmigrate.judge.rounds import Accepted, Rounds
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.options import Options
from tfmigrate.plan import graphs, selection
from tfmigrate.plan.planner import Plan
from tfmigrate.results import Conversion, Cost, Evidence, FileChange, Outcome, Unreached
from tfmigrate.source import diff
from tfmigrate.trial.server import Servers
from tfmigrate.trial.workload import Workload

_NOTABLE_COST = 0.15
_XLA_NOTE = "XLA does not report an index that is out of range, and draws other random numbers."
_REPAIR_NOTE = (
    "This changes behaviour: the function had a bug as a graph, and now does what its code does eagerly."
)


def convert(
    options: Options, servers: Servers | None = None, chosen: Mapping[str, Conversion] | None = None
) -> Outcome:
    loaded = sources.load(options.inputs)
    project, targets = loaded.project, loaded.targets
    if not options.choice.verify:
        return _unverified(options, loaded)
    runs = workloads.choose(options.inputs, options.running, options.dialogue, loaded)
    evidence: Evidence = "workload" if runs else "generated inputs"
    driver = None if runs else drivers.write(options.inputs.root, loaded)
    if driver:
        runs = [driver.workload]
    if not runs:
        warning = (
            "There is no workload to verify against. Give one with --run, or --yes to run the scripts found."
        )
        return Outcome(
            unreached=_unreached(Analysis(project, Observations()), targets),
            warnings=(*loaded.warnings, warning),
        )
    setting = Setting(_entry_scripts(options, runs), ignored=options.inputs.ignored)
    static = Analysis(project, Observations())
    suspects = {
        graph.function.ref: graph
        for graph in graphs.existing(project, targets)
        if graphs.bugs(static, graph, setting)
    }
    timed = graphs.existing(project, targets) if options.choice.min_speedup else ()
    slight = frozenset(graph.function.ref for graph in timed if graphs.is_slight(static, graph))
    # A graph hides what its code does, so those that may change are watched running eagerly.
    watched = Version(project, slight.union(suspects))
    with trials.observed(options, watched, runs, targets, servers, driver.files if driver else {}) as runner:
        analysis = Analysis(project, runner.observations)
        rounds = Rounds(runner, options.choice, targets, setting, frozenset(suspects), chosen)
        rounds.run()
        repaired = {item.plan.region.key for item in rounds.accepted}
        cut = [_cut_short(baseline, options) for baseline in runner.baselines if not baseline.is_whole]
        return Outcome(
            conversions=tuple(
                _conversion(runner, item, evidence, item.plan.region.key in suspects)
                for item in rounds.accepted
            ),
            kept_eager=tuple(
                dict.fromkeys(
                    f for key, found in rounds.findings.items() if key not in suspects for f in found
                )
            ),
            bugs=tuple(
                bug
                for ref, graph in suspects.items()
                if ref not in repaired
                for bug in graphs.bugs(static, graph, setting)
            ),
            unreached=_unreached(analysis, targets),
            costs=_costs(runner, rounds.accepted, rounds.project),
            files=_changes(project, rounds.project),
            warnings=(*loaded.warnings, *cut),
            device=runner.device,
        )


def _cut_short(baseline: Baseline, options: Options) -> str:
    command = baseline.workload.command
    if baseline.spent_budget:
        return (
            f"`{command}` was stopped at a third of the --budget, so code after that point was not reached."
        )
    whole = baseline.stretch * baseline.seconds
    span = (
        f"the {whole:.0f} s that its loops would take"
        if whole < options.choice.horizon
        else f"{options.choice.horizon:g} s of it (--horizon)"
    )
    repaid = f" Tracing has to be repaid within {span}." if options.choice.min_speedup else ""
    return f"`{command}` was stopped once it had shown enough.{repaid}"


def _entry_scripts(options: Options, runs: Sequence[Workload]) -> tuple[str, ...]:
    """Empty if some workload has none, since its output could not be kept in order."""
    entries = [workload.entry for workload in runs]
    if any(entry is None or workload.is_pytest for entry, workload in zip(entries, runs, strict=True)):
        return ()
    return tuple(os.path.relpath(entry, options.inputs.root) for entry in entries if entry)


def _changes(before: Project, after: Project) -> tuple[FileChange, ...]:
    changed = [module for path, module in after.modules.items() if module.text != before.modules[path].text]
    for module in changed:
        assert after.parses(module), f"the converted {module.path} does not parse"
    return tuple(diff.file_change(module.source, module.text) for module in changed)


def _described(plan: Plan, evidence: Evidence, repairs_bug: bool) -> Conversion:
    region = plan.region
    notes = (*plan.notes, *[_XLA_NOTE] * plan.is_xla, *[_REPAIR_NOTE] * repairs_bug)
    shown = "".join(
        diff.shown(region.project.modules[path].source, region.project.modules[path].text, new)
        for path, new in plan.texts.items()
    )
    return Conversion(
        region.place, region.name, plan.steps, notes, evidence, repairs_bug=repairs_bug,
        id=sites.name_of(region), levers=tuple(sorted(plan.levers)), diff=shown,
    )  # fmt: skip


def _share(runner: Runner, item: Accepted) -> float:
    activity = item.plan.region.activity
    seconds = (
        min(activity.seconds, item.timing.eager_seconds * activity.runs * 1.5)
        if item.timing
        else activity.seconds
    )
    return min(seconds / sum(baseline.seconds for baseline in runner.baselines), 1.0)


def _conversion(runner: Runner, item: Accepted, evidence: Evidence, repairs_bug: bool) -> Conversion:
    described = _described(item.plan, evidence, repairs_bug)
    if item.sequel:
        more = _described(item.sequel, evidence, False)
        steps, notes = (
            tuple(dict.fromkeys(parts))
            for parts in (described.steps + more.steps, described.notes + more.notes)
        )
        described = replace(
            described,
            steps=steps,
            notes=notes,
            diff=described.diff + more.diff,
            levers=(*described.levers, chunking.CHUNKS, *[chunking.XLA_CHUNKS] * item.sequel.is_xla),
        )
    return replace(
        described,
        coverage=item.coverage,
        share=_share(runner, item),
        timing=item.timing,
    )


def _unreached(analysis: Analysis, targets: Sequence[str]) -> tuple[Unreached, ...]:
    project, found = analysis.project, []
    in_graphs = graphs.only_in_graphs(analysis, targets)
    for module in (project.modules[path] for path in targets):
        for scope in (
            selection.functions_with_ops(analysis, module) if scan.may_use_tensorflow(project, module) else ()
        ):
            region = Region(analysis, scope)
            is_idle = scope.kind == "function" and scope.ref not in analysis.observations.activity
            if is_idle and selection.can_be_region(region) and scope.ref not in in_graphs:
                found.append(Unreached(module.place(scope.node), region.name))
    return tuple(found)


def _costs(runner: Runner, accepted: Sequence[Accepted], converted: Project) -> tuple[Cost, ...]:
    """The lines that will take up most of the converted program's time, outside its graphs."""
    in_graphs = {line for item in accepted for line in item.plan.lines}
    saved = sum(_share(runner, item) * (1 - 1 / item.timing.speedup) for item in accepted if item.timing)
    total = sum(baseline.seconds for baseline in runner.baselines)
    lines = {}
    for (path, number), seconds in runner.observations.line_seconds.items():
        module = runner.original.modules[path]
        if 0 < number <= len(module.lines) and (code := module.lines[number - 1].strip()) not in in_graphs:
            if code in converted.modules[path].text:
                lines[module.source.place(number), code] = seconds
    remaining = max(total * (1 - saved), sum(lines.values()))
    costs = [
        Cost(place, code, seconds / remaining) for (place, code), seconds in lines.items() if seconds > 0.05
    ]
    return tuple(
        sorted(
            (cost for cost in costs if saved and cost.share >= _NOTABLE_COST), key=lambda cost: -cost.share
        )
    )


def _unverified(options: Options, loaded: sources.Sources) -> Outcome:
    survey, plans, edited = scan.plan_all(options.inputs.ignored, loaded)
    return Outcome(
        conversions=tuple(_described(plan, "unverified", False) for plan in plans),
        kept_eager=survey.blocked,
        bugs=survey.bugs,
        files=_changes(loaded.project, edited),
        warnings=(
            *survey.warnings,
            "Nothing was run: these changes are UNVERIFIED, and may be wrong or slower.",
        ),
    )
