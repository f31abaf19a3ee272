"""`tfmigrate scan`: analysis alone."""

from __future__ import annotations

import ast
import gc
from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Loop, Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.commands import sources, workloads
from tfmigrate.commands.sources import Sources
from tfmigrate.options import Inputs
from tfmigrate.plan import bugs, hazards, selection, variants
from tfmigrate.results import Candidate, Finding, Survey
from tfmigrate.rewrite.apply import Merge
from tfmigrate.rewrite.plans import Plan

# With no run to show what is hot, only this much work is worth a mention.
_LEAST_WEIGHT = 3
# Planning costs some 20 ms a function, so beyond this many uses of TensorFlow, `scan` only looks for hazards.
_MANY_USES = 600
_QUICK_LOOK = (
    "In a project this large, only each function's first obstacle is listed. Scan one file for its repairs."
)


def scan(inputs: Inputs) -> Survey:
    # Nearly everything that is made here lives to the end, so collecting would only walk it again and again.
    gc.disable()
    try:
        loaded = sources.load(inputs)
        if _is_large(loaded):
            return _quick_look(inputs.ignored, loaded)
        return plan_all(inputs.ignored, loaded)[0]
    finally:
        gc.freeze()
        gc.enable()


def _is_large(loaded: Sources) -> bool:
    uses = 0
    for module in selection.using_tensorflow(loaded.project, loaded.targets):
        uses += len(module.index.names.get("tf", ()))
        if uses > _MANY_USES:
            return True
    return False


def _bugs(loaded: Sources, setting: Setting) -> tuple[Finding, ...]:
    analysis = Analysis(loaded.project, Observations())
    return bugs.in_graphs(analysis, graphs.existing(loaded.project, loaded.targets), setting)


def _quick_look(ignored: frozenset[str], loaded: Sources) -> Survey:
    setting = Setting(ignored=ignored)
    silent = _bugs(loaded, setting)
    project = loaded.project.edited([])
    project.is_local = True
    candidates, blocked = [], []
    for region in _regions(Analysis(project, Observations(), is_quick=True), loaded.targets, _LEAST_WEIGHT):
        found = hazards.in_code(Scene.of(region, setting))
        if obstacle := next((item for item in found if not item.hazard.repair), None):
            blocked.append(obstacle.finding(region))
        else:
            candidates.append(Candidate(region.place, region.name, ("@tf.function",)))
    return Survey(
        tuple(candidates), tuple(blocked), silent, (*loaded.warnings, _QUICK_LOOK), len(loaded.targets)
    )


def plan_all(ignored: frozenset[str], loaded: Sources) -> tuple[Survey, list[Plan], Project]:
    project, setting = loaded.project, Setting(ignored=ignored)
    planned: list[Plan] = []
    for region in _regions(Analysis(project, Observations()), loaded.targets):
        entries = (region.module.path,) if workloads.is_script(project, region.module) else ()
        planned.append(variants.plainest(region, replace(setting, entry_scripts=entries)))
        setting = replace(setting, taken=setting.taken | set(planned[-1].functions))
    plans, edited = _outermost(
        project, [plan for plan in planned if plan.edited and plan.weight >= _LEAST_WEIGHT]
    )
    covered = {key for plan in plans for key in plan.covered}
    unfinished = [plan for plan in planned if plan.region.key not in covered and plan.own_weight_left >= 2]
    survey = Survey(
        candidates=tuple(Candidate(plan.region.place, plan.region.name, plan.labels) for plan in plans),
        blocked=tuple(dict.fromkeys(finding for plan in unfinished for finding in plan.findings)),
        bugs=_bugs(loaded, setting),
        warnings=tuple(loaded.warnings),
        files=len(loaded.targets),
    )
    return survey, plans, edited


def _regions(analysis: Analysis, targets: list[str], least: int = 2) -> Iterator[Region]:
    in_graphs = graphs.only_in_graphs(analysis, targets)
    for module in selection.using_tensorflow(analysis.project, targets):
        for scope in selection.functions_with_ops(analysis, module, least):
            if scope.ref not in in_graphs:
                yield from filter(selection.can_be_region, _parts(Region(analysis, scope)))


def _parts(whole: Region) -> list[Region]:
    """A function that drives a training loop is converted through that loop."""
    scope = whole.scope
    loops = [node for statement in scope.body for node in flow.walk_own(statement) if isinstance(node, Loop)]
    if scope.kind == "function":
        loops = [loop for loop in loops if _opens_a_tape(whole.project, whole.module, loop)]
        if not loops and (scope.parameters or scope.name != "main"):
            return [whole]
    return [replace(whole, loop=loop) for loop in loops]


def _opens_a_tape(project: Project, module: Module, loop: Loop) -> bool:
    managers = [item.context_expr for s in loop.body if isinstance(s, ast.With) for item in s.items]
    called = [project.resolve(module, manager.func) for manager in managers if isinstance(manager, ast.Call)]
    return any(name and name.endswith(".GradientTape") for name in called)


def _outermost(project: Project, plans: list[Plan]) -> tuple[list[Plan], Project]:
    covered = {key for plan in plans for key in plan.covered - {plan.region.key}}
    kept, merge = [], Merge(project)
    for plan in plans:
        if plan.region.key not in covered and not merge.clashes_with(plan.project):
            kept.append(plan)
            merge.add(plan.project)
    return kept, merge.project()
