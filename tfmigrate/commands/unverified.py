"""`tfmigrate convert --no-verify`: plan every region, and run nothing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter.guesses import NoRun
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.commands import conversions, sources, workloads
from tfmigrate.commands.sources import Sources
from tfmigrate.options import Inputs
from tfmigrate.plan import bugs, causes, selection, variants
from tfmigrate.results import Outcome
from tfmigrate.rewrite import cell_graphs
from tfmigrate.rewrite.apply import Merge
from tfmigrate.rewrite.plans import Plan

_UNVERIFIED = "Nothing was run: these changes are UNVERIFIED, and may be wrong or slower."


def convert(inputs: Inputs, loaded: Sources) -> Outcome:
    planned = list(_plans(inputs, loaded))
    plans, edited = _outermost(loaded.project, planned)
    notebooks = selection.using_tensorflow(
        edited, [path for path in loaded.targets if path.endswith(".ipynb")]
    )
    written = cell_graphs.in_notebooks(edited, tuple(module.path for module in notebooks)).project
    covered = {key for plan in plans for key in plan.covered}
    unfinished = [plan for plan in planned if plan.region.key not in covered and plan.own_weight_left >= 2]
    errors, suspicions = bugs.distinct(sources.faults(inputs, loaded))
    return Outcome(
        conversions=tuple(conversions.of_plan(plan, "unverified") for plan in plans),
        kept_eager=tuple(causes.of_regions({plan.region: plan.findings for plan in unfinished}, 0)),
        bugs=errors,
        suspicions=suspicions,
        files=conversions.files(inputs.root, loaded.project, written),
        warnings=(*loaded.warnings, _UNVERIFIED),
    )


def _plans(inputs: Inputs, loaded: Sources) -> Iterator[Plan]:
    project, setting = loaded.project, Setting(ignored=inputs.ignored)
    for region in selection.unobserved_regions(Analysis(project, NoRun()), loaded.targets):
        entries = (region.module.path,) if workloads.is_script(project, region.module) else ()
        plan = variants.plainest(region, replace(setting, entry_scripts=entries))
        setting = replace(
            setting, taken=setting.taken | {(region.module.path, name) for name in plan.functions}
        )
        yield plan


def _outermost(project: Project, planned: list[Plan]) -> tuple[list[Plan], Project]:
    plans = [plan for plan in planned if plan.edited and plan.weight >= selection.LEAST_WEIGHT]
    covered = {key for plan in plans for key in plan.covered - {plan.region.key}}
    kept, merge = [], Merge(project)
    for plan in plans:
        if plan.region.key not in covered and not merge.clashes_with(plan.project):
            kept.append(plan)
            merge.add(plan.project)
    return kept, merge.project()
