"""`tfmigrate scan`: analysis alone."""

from __future__ import annotations

import ast
import gc
import re
from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Loop, Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region, RegionKey
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.commands import sources, workloads
from tfmigrate.options import Inputs
from tfmigrate.plan import graphs, hazards, planner, selection
from tfmigrate.plan.planner import Plan
from tfmigrate.results import Candidate, Finding, Survey
from tfmigrate.rewrite import merge
from tfmigrate.rewrite.edit import Splice

# With no run to show what is hot, only this much work is worth a mention.
_LEAST_WEIGHT = 3
_IMPORTS_TENSORFLOW = re.compile(r"^[ \t]*(?:from|import) .*\b(?:tensorflow|tf)\b", re.MULTILINE)
# Planning costs some 20 ms a function, so beyond this many uses of TensorFlow, `scan` only looks for hazards.
_MANY_USES = 600


def scan(inputs: Inputs) -> Survey:
    # Nearly everything that is made here lives to the end, so collecting would only walk it again and again.
    gc.disable()
    try:
        return _survey(inputs.ignored, sources.load(inputs))
    finally:
        gc.freeze()
        gc.enable()


def _survey(ignored: frozenset[str], loaded: sources.Sources) -> Survey:
    modules = [loaded.project.modules[path] for path in loaded.targets]
    if sum(module.text.count("tf.") for module in modules) <= _MANY_USES:
        return plan_all(ignored, loaded)[0]
    bugs = bugs_in(loaded.project, loaded.targets, Setting(ignored=ignored))
    project = loaded.project.edited({})
    project.is_local = True
    analysis, setting = (
        Analysis(project, Observations(), is_quick=True),
        Setting(levers=frozenset(), ignored=ignored),
    )
    in_graphs = graphs.only_in_graphs(analysis, loaded.targets)
    candidates, blocked = [], []
    for module in (project.modules[path] for path in loaded.targets):
        for region in (
            _regions(analysis, module, _LEAST_WEIGHT) if may_use_tensorflow(project, module) else ()
        ):
            if region.scope.ref not in in_graphs:
                obstacles = [
                    item for item in hazards.in_code(Scene.of(region, setting)) if not item.hazard.repair
                ]
                blocked += [item.finding(region) for item in obstacles[:1]]
                candidates += [Candidate(module.place(region.node), region.name, ("@tf.function",))] * (
                    not obstacles
                )
    note = "In a project this large, only each function's first obstacle is listed. Scan one file for its repairs."
    return Survey(tuple(candidates), tuple(blocked), tuple(bugs), (*loaded.warnings, note), len(modules))


def may_use_tensorflow(project: Project, module: Module) -> bool:
    return bool(_IMPORTS_TENSORFLOW.search(module.text)) and project.parses(module)


def bugs_in(project: Project, paths: list[str], setting: Setting) -> list[Finding]:
    analysis = Analysis(project, Observations())
    return list(
        dict.fromkeys(
            bug for graph in graphs.existing(project, paths) for bug in graphs.bugs(analysis, graph, setting)
        )
    )


def plan_all(ignored: frozenset[str], loaded: sources.Sources) -> tuple[Survey, list[Plan], Project]:
    project = loaded.project
    analysis = Analysis(project, Observations())
    setting = Setting(ignored=ignored)
    in_graphs = graphs.only_in_graphs(analysis, loaded.targets)
    planned: list[Plan] = []
    for module in (project.modules[path] for path in loaded.targets):
        if not may_use_tensorflow(project, module):
            continue
        regions = [region for region in _regions(analysis, module) if region.scope.ref not in in_graphs]
        entries = (
            (module.path,)
            if regions and "print(" in module.text and workloads.is_script(project, module)
            else ()
        )
        for region in regions:
            planned.append(planner.plan(region, replace(setting, entry_scripts=entries)))
            setting = replace(setting, taken=setting.taken | set(planned[-1].functions))
    plans, splices = _outermost(
        project, [plan for plan in planned if plan.texts and plan.weight >= _LEAST_WEIGHT]
    )
    covered = {key for plan in plans for key in plan.covered | plan.covered_loops}
    blocked = [
        f
        for plan in planned
        if plan.region.key not in covered and plan.own_weight_left >= 2
        for f in plan.findings
    ]
    survey = Survey(
        candidates=tuple(Candidate(p.region.place, p.region.name, p.steps) for p in plans),
        blocked=tuple(dict.fromkeys(blocked)),
        bugs=tuple(bugs_in(project, loaded.targets, setting)),
        warnings=tuple(loaded.warnings),
        files=len(loaded.targets),
    )
    return survey, plans, project.edited(merge.merged(project, splices))


def _regions(analysis: Analysis, module: Module, least: int = 2) -> Iterator[Region]:
    """A function that drives a training loop is converted through that loop."""
    for scope in selection.functions_with_ops(analysis, module, least):
        loops = [
            node for statement in scope.body for node in flow.walk_own(statement) if isinstance(node, Loop)
        ]
        training = [
            loop
            for loop in loops
            if any(isinstance(s, ast.With) and "Tape" in module.brief(s) for s in loop.body)
        ]
        regions = [
            Region(analysis, scope, loop) for loop in (training if scope.kind == "function" else loops)
        ]
        if scope.kind == "function" and not training and (scope.parameters or scope.name != "main"):
            regions = [Region(analysis, scope)]
        yield from filter(selection.can_be_region, regions)


def _outermost(project: Project, plans: list[Plan]) -> tuple[list[Plan], list[list[Splice]]]:
    covered: set[RegionKey] = {
        key for plan in plans for key in (plan.covered | plan.covered_loops) - {plan.region.key}
    }
    kept, changes = [], []
    by_path: dict[str, list[Splice]] = {}
    for plan in (plan for plan in plans if plan.region.key not in covered):
        splices = merge.splices_between(project, plan.texts)
        if not any(merge.conflict(splices, by_path.get(path, ())) for path in plan.texts):
            kept.append(plan)
            changes.append(splices)
            for splice in splices:
                by_path.setdefault(splice.path, []).append(splice)
    return kept, changes
