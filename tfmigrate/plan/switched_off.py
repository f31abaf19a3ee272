"""Take out a line that turns graphs off, and repair what its graphs would then get wrong."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import compile_calls
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state import graphs, switches
from tfmigrate.analysis.state.region import KerasSteps, Region
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.plan import hazards, keras_steps, repair
from tfmigrate.results import Finding
from tfmigrate.rewrite import apply, undecorate
from tfmigrate.rewrite.code import Keyword, Part, call, code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.plans import Plan

RULE = "runs-eagerly"
_ADVICE = (
    "Run `tfmigrate convert` to take it out and repair what needs it, or put it behind a flag for debugging."
)


def findings(project: Project, targets: Sequence[str]) -> Iterator[Finding]:
    for module in (project.modules[path] for path in targets):
        said = [(own, "runs every step of this model eagerly") for own in switches.of_models(project, module)]
        if switch := switches.of_process(project, module):
            said.append((switch, "turns every tf.function off"))
        for node, what in (pair for pair in said if not hazards.is_marked(module, pair[0], RULE)):
            flag = next((own for own in node.keywords if own.arg == switches.FLAG), None)
            is_of_a_model = last_word(node.func) == "compile"
            text = f"{switches.FLAG}=True" if is_of_a_model else module.brief(node)
            place = module.place(flag.value if flag and is_of_a_model else node)
            name = KerasSteps.name_of(node) if is_of_a_model else "every graph"
            yield Finding(place, name, RULE, f"`{text}` {what}.", _ADVICE)


def watched_models(
    project: Project, targets: Sequence[str], is_all_off: bool = False
) -> Iterator[tuple[Module, ast.Call]]:
    """Each `compile` whose steps some switch makes eager, or a trial that turns them all off."""
    for module in (project.modules[path] for path in targets):
        if ".compile(" in module.text and project.parses(module):
            is_off = is_all_off or switches.around(project, module)
            calls = compile_calls(module) if is_off else switches.of_models(project, module)
            yield from ((module, own) for own in calls if not project.resolve(module, own.func))


def plans(analysis: Analysis, targets: Sequence[str], setting: Setting) -> Iterator[Plan]:
    """One for each switch that slowed the workloads down. The one for the whole process comes alone."""
    project = analysis.project
    models = [KerasSteps.of(analysis, *own) for own in watched_models(project, targets)]
    models = [own for own in models if own.activity.runs and not hazards.is_ignored(own)]
    flagged = [own for own in models if own.call in switches.of_models(project, own.module)]
    for module in (project.modules[path] for path in targets):
        switch = switches.of_process(project, module)
        if (
            switch
            and analysis.observations.ran(module, switch)
            and not hazards.is_marked(module, switch, RULE)
        ):
            others = [own for own in models if own not in flagged]
            yield from filter(None, [_without_switch(analysis, module, others, targets, setting)])
            return
    yield from (
        _without_flag(own, setting) for own in flagged if not hazards.is_marked(own.module, own.call, RULE)
    )


def _without_flag(steps: KerasSteps, setting: Setting) -> Plan:
    plan = keras_steps.plan(steps, setting)
    twin = Region.find(plan.analysis(), steps.key)
    if plan.findings or not isinstance(twin, KerasSteps):
        return plan
    kept: list[Part] = [*twin.call.args, *(own for own in twin.call.keywords if own.arg != switches.FLAG)]
    seen = steps.analysis.observations
    if (
        seen.has_gpu
        and not seen.has_keras_2_layer
        and all(own.arg != "jit_compile" for own in twin.call.keywords)
    ):
        kept.append(Keyword("jit_compile", code("False")))  # or Keras 3 would go on to turn XLA on
    edit = (
        Draft(twin.module)
        .replace(twin.call, call(twin.call.func, kept))
        .edit(f"took out {switches.FLAG}=True")
    )
    return _after(plan, edit)


def _without_switch(
    analysis: Analysis, home: Module, models: list[KerasSteps], targets: Sequence[str], setting: Setting
) -> Plan | None:
    project = analysis.project
    paths = [module.path for module in project.related(home)]
    functions = [
        Region(analysis, own) for own in dict.fromkeys(g.function for g in graphs.existing(project, paths))
    ]
    # A callee has no more ops than its caller, whose plan has to see it repaired.
    ran = sorted((own for own in functions if own.activity.forced_eager), key=lambda own: own.activity.ops)
    if not ran and not models:
        return None
    hottest = max([*ran, *models], key=lambda own: own.activity.seconds)
    if doubts := [found for own in functions if own not in ran for found in _doubts(own, setting)]:
        return Plan(hottest, findings=(doubts[0],))
    was_eager = frozenset(own.scope.ref for own in ran)
    whole = Plan(hottest, coverage=1.0, compared=(*ran, *models), was_eager=was_eager)
    for region in (*ran, *models):
        twin = Region.find(whole.analysis(), region.key)
        assert twin
        own = (
            keras_steps.plan(twin, setting)
            if isinstance(twin, KerasSteps)
            else _as_graph(twin, setting, targets)
        )
        is_foreign = any(module.path not in targets for module in own.modules)
        if is_foreign or (own.findings and not own.edited):
            return Plan(hottest, findings=own.findings or (repair.refusal(own),))
        whole = whole.followed_by(own)
        setting = replace(setting, taken=setting.taken | {(twin.module.path, name) for name in own.functions})
    module = whole.project.modules[home.path]
    switch = switches.of_process(whole.project, module)
    assert switch
    statement, draft = module.statement(switch), Draft(module)
    draft.replace(statement, *[code("pass")] * (module.block(statement) == [statement]))
    return _after(whole, draft.edit("took out run_functions_eagerly(True)"))


def _as_graph(region: Region, setting: Setting, targets: Sequence[str]) -> Plan:
    """Where no part of it can be one, it loses its decorator, and so stays as eager as it is."""
    found = repair.plans(region, setting, targets)
    if plan := next((own for own in found if own.edited), None):
        return replace(plan, findings=(), labels=plan.labels if plan.modules else ())
    plain = undecorate.to_plain_def(region)
    if plain is None or undecorate.stays_wrapped(region) or any(map(undecorate.obstacle, graphs.of(region))):
        return Plan(region, findings=(repair.refusal(found[0]),))
    return _after(Plan(region), replace(plain, label=f"left {region.name} eager"))


def _doubts(region: Region, setting: Setting) -> Iterator[Finding]:
    """Of a graph that no workload ran, so that no repair of it could be verified."""
    scene = Scene.of(region, setting)
    for item in hazards.in_code(scene):
        if item.hazard.message and (item.hazard.moves or item.hazard.silent):
            found = item.finding(scene)
            yield replace(
                found, message=f"{found.message} No workload ran {region.name}, so graphs stay turned off."
            )


def _after(plan: Plan, edit: Edit) -> Plan:
    return replace(
        plan, edited=apply.applied(plan.project, edit.changes).project, labels=(*plan.labels, edit.label)
    )
