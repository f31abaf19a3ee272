"""A Keras object's settings are read while tracing."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import layers, lifetime, mutation, presence, reloads
from tfmigrate.analysis.state.mutation import LateSetting
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness import order, writes
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.boundary import outside, relays
from tfmigrate.boundary.cores import Core, Key
from tfmigrate.rewrite import loops, naming
from tfmigrate.rewrite.code import Part, Text, code, path
from tfmigrate.rules.base import Bug, Hazard, Rule
from tfmigrate.semantics import catalog

# Setting a learning rate to a number assigns to a variable, and the others are read only by `fit`.
_RATES = ("learning_rate", "lr")
HARMLESS = (*_RATES, "stop_training", "history")


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    inside = scene.found(facts.Call, core.statements)
    calls = [call for call in inside if call.receiver and call.receiver.may_be(values.KERAS)]
    if not calls:
        return
    for setting in mutation.late_settings(scene.region):
        if setting.name in _RATES and _sets_a_schedule(scene, setting):
            yield from _of_schedule(calls, setting)
        elif setting.name not in HARMLESS and not relays.is_stored_again(scene, setting.module, setting.node):
            yield from _of_setting(scene, core, calls, setting)
    for module, call, holder in mutation.late_rebuilds(scene.region):
        later = f"{module.place(call)} may run `{module.brief(call)}` after the first call"
        message = f"{later}, and a graph would not see what that does."
        word = last_word(call.func)
        users = _users_of_compile(scene, core) if word == "compile" else _users(scene, core, calls, holder)
        yield from (Hazard(fact, message) for fact in users)
    for user, module, load in reloads.stale(scene.region, calls):
        later = f"{module.place(load)} may run `{module.brief(load)}` after the first call"
        yield Hazard(
            user, f"{later}, and a graph would keep the old statistics or vocabulary of {user.code}."
        )


def _sets_a_schedule(scene: Scene, setting: LateSetting) -> bool:
    given = lifetime.assigned(setting.module, setting.node)
    if given is None or not setting.holder.may_be(Kind.OPTIMIZER):
        return False
    return scene.region.analysis.value_of(setting.module, given).may_be(Kind.LOSS, Kind.FUNCTION)


def _of_schedule(calls: list[facts.Call], setting: LateSetting) -> Iterator[Hazard]:
    """An optimizer has no public name for its schedule, by which a graph could tell a new one."""
    place = setting.module.place(setting.node)
    for call in calls:
        if call.receiver and call.receiver.may_be(Kind.OPTIMIZER):
            yield Hazard(
                call, f"{place} may set a schedule after the first call, and a graph would keep the old rate."
            )


def _of_setting(scene: Scene, core: Core, calls: list[facts.Call], setting: LateSetting) -> Iterator[Hazard]:
    module, name = setting.module, setting.name
    kinds = frozenset({Kind.LAYER}) if name == "trainable" else setting.holder.kinds & values.KERAS
    if Kind.LOSS in kinds:
        kinds = values.KERAS  # an optimizer holds a schedule, and a layer a regularizer
    concerned = [call for call in calls if call.receiver and call.receiver.may_be(kinds)]
    place, written = module.place(setting.node), module.brief(setting.node)
    message = f"{place} may set `{written}` after the first call, and a graph would keep the old setting."
    expression = f"{ast.unparse(setting.target)}.{name}"
    is_visible = concerned and name and _is_visible(scene, module, setting.target)
    if is_visible and name and (value := _read_of(scene, setting, name)):
        key = Key(naming.snake(expression), value, loops.root_of(expression))
        yield Hazard(concerned[0], message, key, silent=True)
        return
    for call in (call for call in concerned if not _is_inner(call, concerned)):
        if name != "trainable":
            yield Hazard(call, message)
        elif call.name == "()":
            yield Hazard(call, message, _trainable_key(scene, call, core))


def _read_of(scene: Scene, setting: LateSetting, name: str) -> Part | None:
    """The region may not read the setting itself, and so may run before it is first set."""
    classes, target = scene.project.classes(setting.holder.refs), ast.unparse(setting.target)
    if not any(presence.may_lack(scene.project, cls, name) for cls in classes):
        return outside.lenient(scene, f"{target}.{name}")
    holder = outside.lenient(scene, target)
    return holder and code("getattr({holder}, {name}, None)", holder=holder, name=Text(name))


def _users(scene: Scene, core: Core, calls: list[facts.Call], changed: Value) -> Iterator[facts.Fact]:
    """What calls the object, or reads its weights, or does so to a model that may hold it."""
    reads = [read for read in scene.found(facts.Read, core.statements) if read.holder]
    uses: list[tuple[facts.Fact, Value | None]] = [(call, call.receiver) for call in calls]
    for fact, used in uses + [(read, read.holder) for read in reads if read.value.holds(Kind.KERAS_VARIABLE)]:
        if used is None or not used.may_be(changed.kinds & values.KERAS):
            continue
        own, other = ({ref.rpartition(".")[2] for ref in value.refs} for value in (used, changed))
        if not own or not other or own & other or layers.may_hold_layers(scene.project, used):
            yield fact


def _users_of_compile(scene: Scene, core: Core) -> Iterator[facts.Fact]:
    for fact in scene.found(facts.Fact, core.statements):
        holder = getattr(fact, "holder", None) or getattr(fact, "receiver", None)
        word = last_word(getattr(fact.node, "func", fact.node))
        if holder and holder.may_be(Kind.LAYER) and word in catalog.SET_BY_COMPILE:
            yield fact


def _trainable_key(scene: Scene, call: facts.Call, core: Core) -> Key | None:
    layer = call.receiver and call.receiver.path
    if not layer or loops.root_of(layer) in core.rebound_before or presence.gaps(scene, layer):
        return None
    flags = code("[v.trainable for v in {layer}.weights]", layer=path(layer))
    return Key(f"{naming.snake(layer.removeprefix('self.'))}_trainable", flags, loops.root_of(layer))


def _is_inner(call: facts.Call, calls: list[facts.Call]) -> bool:
    return any(other.node in call.via for other in calls)


def _is_visible(scene: Scene, module: Module, holder: ast.expr) -> bool:
    """The region can name the same setting, and it exists by then."""
    root: ast.AST = holder
    while (
        isinstance(root, ast.Attribute)
        or isinstance(root, ast.Subscript)
        and isinstance(root.slice, ast.Constant)
    ):
        root = root.value
    if module is not scene.module or not isinstance(root, ast.Name):
        return False
    owner = module.scope_of(root).lookup(root.id)
    if owner is None or owner is not scene.region.scope.lookup(root.id):
        return False
    if presence.may_be_unbound(owner, root.id, scene.region.node):
        return False
    bindings = owner.bindings[root.id]
    return lifetime.is_one_object(scene.region.analysis, module, root) and (
        isinstance(bindings[0], ast.arg) or scene.region.precedes(module, bindings[0])
    )


def bugs(case: Inspection) -> Iterator[Bug]:
    """Only of a setting of Keras's own; one of the project's classes is `changing-state`'s."""
    function, used = case.graph.function, {}
    for call in case.walk.of(facts.Call):
        if call.receiver and call.receiver.may_be(values.KERAS) and not case.starts.hold(call):
            used[writes.path_at_entry(function, call.receiver)] = call
    for subject, call in used.items():
        stores = writes.settings(case.analysis, subject) if subject else []
        stores = [
            step
            for step in stores
            if last_word(step.node) not in HARMLESS and step.scope not in case.functions
        ]
        if found := order.between_runs(case.runs, subject, stores):
            yield Bug.frozen(call, found, f"the `{last_word(found.write.node)}` that it had")


RULE = Rule(
    name="layer-setting",
    summary="Unfreezing a layer or changing its rate is ignored",
    reason="Keras reads `trainable`, `rate` and other settings while tracing. Where the project changes one later, the "
    "graph takes it as an extra argument, so that a new value is traced again. A layer that is later adapted, added to or "
    "compiled again stays in Python.",
    advice="Pass the setting as an argument, or make a new tf.function after changing it.",
    example="""
        tf.keras.utils.set_random_seed(0)
        drop = tf.keras.layers.Dropout(0.5)

        def step(x):
            return tf.reduce_sum(drop(x, training=True))

        print(f"{step(tf.ones(9)):.1f}")
        drop.rate = 0.0
        print(f"{step(tf.ones(9)):.1f}")
    """,
    harmless="""
        drop = tf.keras.layers.Dropout(0.5)
        drop.rate = 0.25

        def step(x):
            return tf.reduce_sum(drop(x, training=True))

        step(tf.ones(9))
    """,
    at_boundary=at_boundary,
    bugs=bugs,
)
