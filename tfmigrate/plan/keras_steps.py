"""Make the code that a model's steps run fit for Keras's own graph. It has no shell, so every repair is in place."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, handed, values
from tfmigrate.analysis.interpreter.handed import Role
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import exposure, mutation
from tfmigrate.analysis.state.region import KerasSteps, Region
from tfmigrate.analysis.state.scene import Aim, Scene, Setting
from tfmigrate.boundary import control_flow, seeding
from tfmigrate.boundary.carriers import attribute_variable
from tfmigrate.plan import fitting, hazards, measures
from tfmigrate.plan.carrying import Carrier, Order
from tfmigrate.plan.hazards import Found
from tfmigrate.results import Finding
from tfmigrate.rewrite import apply, edit
from tfmigrate.rewrite.edit import Edit, Unwritable
from tfmigrate.rewrite.plans import Plan
from tfmigrate.rewrite.revision import Revision
from tfmigrate.rules import layer_setting, random_seed
from tfmigrate.rules.base import Note

_MAX_ROUNDS = 20
_AIM = Aim(open_shapes=True, any_work=True, in_keras=True)
_HOOKS = ("call", "__call__", "update_state", "result", "compute_loss", "compute_metrics")
# Each step of a model, and the words by which a program asks for it.
_STEPS = {
    "train_step": ("fit", "train_on_batch"),
    "test_step": ("evaluate", "test_on_batch", "validation_"),
    "predict_step": ("predict",),
}
_RUN_ONCE = ("__init__", "build")
_NO_SHELL = "Keras makes this graph, so no Python can move out of it."


def plan(steps: KerasSteps, setting: Setting) -> Plan:
    """With `findings`, the steps have to stay eager. Otherwise it may also have nothing to edit."""
    whole = Plan(steps, coverage=1.0, notes=_notes(steps))
    if finding := next(_late_settings(steps), None):
        return Plan(steps, findings=(finding,))
    for ref in _functions(steps):
        region = Region.find(whole.analysis(), ref)
        if region and ref not in whole.covered:
            own = _in_place(region, replace(setting, aim=_AIM))
            if own.findings:
                return Plan(
                    steps, findings=tuple(replace(found, region=steps.name) for found in own.findings)
                )
            whole = whole.followed_by(own)
    return whole


def _notes(steps: KerasSteps) -> tuple[str, ...]:
    """The dropout of Keras 2 draws from `tf.random`, where no code of the project's shows it."""
    project, module = steps.project, steps.module
    may_draw = steps.analysis.observations.has_keras_2_layer and any(
        project.mentioning(module, word) for word in ("Dropout", "dropout", "GaussianNoise")
    )
    return (random_seed.OTHER_NUMBERS.text,) if may_draw and seeding.sites(project, module) else ()


def _functions(steps: KerasSteps) -> list[str]:
    """Those that Keras was seen to call, and then those that it may call in another run."""
    analysis, module, project = steps.analysis, steps.module, steps.project
    assert isinstance(steps.call.func, ast.Attribute)
    model = analysis.value_of(module, steps.call.func.value)
    own = project.class_of_super(module, steps.call.func.value)
    given = [*steps.call.args, *(keyword.value for keyword in steps.call.keywords)]
    refs = handed.code_in(model).union(*(handed.code_in(analysis.value_of(module, node)) for node in given))
    refs |= handed.code(analysis, module, Role.PART, model) | ({own.ref} if own else set())
    refs = refs.union(
        *(handed.code(analysis, module, role) for role in (Role.RATE, Role.CONSTRAINT, Role.REGULARIZER))
    )
    asked = [
        step for step, words in _STEPS.items() if any(project.mentioning(module, word) for word in words)
    ]
    found: list[Scope | None] = [project.scope(ref) for ref in sorted(steps.activity.called_back)]
    for scope in filter(None, map(project.scope, sorted(refs))):
        found += (
            [project.method(scope, name) for name in (*asked, *_HOOKS)] if scope.kind == "class" else [scope]
        )
    return list(dict.fromkeys(scope.ref for scope in found if scope and scope.name not in _RUN_ONCE))


def _late_settings(steps: KerasSteps) -> Iterator[Finding]:
    """A `compile` makes Keras trace again. Guards watch what the workload sets without one, but not any other run."""
    analysis = steps.analysis
    for module, node, target, name in mutation.stores(steps):
        function = module.scope_of(node).host
        is_own = getattr(target, "id", "") == function.receiver
        if (is_own and name != "trainable") or name in layer_setting.HARMLESS or function.name in _RUN_ONCE:
            continue
        if name != "trainable" and not analysis.value_of(module, target).may_be(values.KERAS):
            continue
        is_set_up = analysis.observations.ran(module, node) and not function.name.startswith("on_")
        if not _is_compiled_next(module, node) and not (is_set_up and _comes_first(steps, module, node)):
            message = f"`{module.brief(node)}` may be set after the first step, and a graph would keep the old setting."
            yield Finding(
                module.place(node), steps.name, layer_setting.RULE.name, message, "Compile again after it."
            )


def _is_compiled_next(module: Module, node: ast.AST) -> bool:
    uses = {word for words in _STEPS.values() for word in words}
    for outer in (module.statement(node), *module.enclosing(module.statement(node))):
        if not isinstance(outer, ast.stmt) or isinstance(outer, ast.FunctionDef):
            break
        block = module.block(outer)
        for later in block[block.index(outer) + 1 :]:
            called = {last_word(own.func) for own in ast.walk(later) if isinstance(own, ast.Call)}
            if called & uses or (isinstance(later, ast.Expr) and "compile" in called):
                return not called & uses
    return False


def _comes_first(steps: KerasSteps, module: Module, node: ast.AST) -> bool:
    """It is in a function that only makes a model, and so runs none."""
    function = module.scope_of(node).host
    is_a_maker = function.kind == "function" and function is not steps.scope
    return is_a_maker and any(isinstance(last, ast.Return) and last.value for last in function.body[-1:])


def _in_place(region: Region, setting: Setting) -> Plan:
    revision = Revision(region)
    for _ in range(_MAX_ROUNDS):
        scene = Scene.of(revision.region, setting)
        found = [item for item in hazards.in_code(scene) if not item.hazard.optional]
        left = [item for item in found if not _is_only_a_note(item)]
        edits = fitting.repairs(left) or list(filter(None, (_as_variable(scene, item) for item in left)))[:1]
        if not left:
            return _finished(region, revision, scene, found)
        if not edits:
            called_back = _with_a_callback(revision, scene, left)
            if not isinstance(called_back, Revision):
                return _refused(region, scene, called_back)
            revision = called_back
            continue
        try:
            revision = revision.after(edit.compatible({own.changes: own for own in edits}.values()))
        except Unwritable:
            break
    return _refused(region, scene, left)


def _with_a_callback(revision: Revision, scene: Scene, left: list[Found]) -> Revision | list[Found]:
    """Or the hazards, with why not. None goes in a `call`, which Keras also runs to build a layer, and saves."""
    if scene.region.scope.name in ("call", "__call__"):
        return left
    bare = [replace(item, hazard=replace(item.hazard, repair=None)) for item in left]
    carrier = Carrier(revision, scene, bare, lambda own: not own.in_python and not own.eager_when, Order())
    return carrier.carry(only_stuck=False) or carrier.found


def _is_only_a_note(item: Found) -> bool:
    return isinstance(item.hazard.repair, Note)


def _as_variable(scene: Scene, item: Found) -> Edit | None:
    fact = item.hazard.fact
    site = scene.changer(fact) if isinstance(fact, facts.Read) else (fact.module, fact.node)
    if (
        site is None
        or not isinstance(fact, facts.Read | facts.Write)
        or exposure.is_state_saved(scene.region)
    ):
        return None
    change = attribute_variable.to_variable([scene], *site)
    return change and replace(change, retypes=last_word(fact.node))


def _refused(region: Region, scene: Scene, left: list[Found]) -> Plan:
    found = next((item for item in left if item.hazard.message and not item.is_bystander), left[0]).finding(
        scene
    )
    return Plan(region, findings=(replace(found, message=f"{found.message} {_NO_SHELL}".strip()),))


def _finished(region: Region, revision: Revision, scene: Scene, found: list[Found]) -> Plan:
    spelled = control_flow.spelled_out(scene, scene.walk.facts)
    notes = [item.hazard.repair.text for item in found if isinstance(item.hazard.repair, Note)]
    return Plan(
        region,
        apply.applied(scene.project, spelled.changes).project if spelled else scene.project,
        labels=(*revision.labels, *([spelled.label] if spelled else [])),
        notes=(*(own.note for own in revision.edits if own.note), *notes),
        lines=measures.lines(scene.walk.facts),
        covered=measures.covered(region, scene, scene.region.body) | {region.key},
        retyped=tuple(own.retypes for own in revision.edits if own.retypes),
        draws=any(scene.walk.calls("draw")),
    )
