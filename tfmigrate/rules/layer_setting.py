"""A Keras object's settings are read while tracing."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state import lifetime, mutation
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import loops, naming
from tfmigrate.rewrite.code import code, path
from tfmigrate.rewrite.cores import Core, Key
from tfmigrate.rules.base import Hazard, Rule

# Setting a learning rate assigns to a variable, and the others are read only by `fit`.
_HARMLESS = ("learning_rate", "lr", "stop_training", "history")


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    calls = [
        c for c in scene.found(facts.Call, core.statements) if c.receiver and c.receiver.may_be(values.KERAS)
    ]
    for module, store, holder in mutation.late_settings(scene.region) if calls else ():
        kinds = frozenset({Kind.LAYER}) if store.attr == "trainable" else holder.kinds & values.KERAS
        concerned = [call for call in calls if call.receiver and call.receiver.may_be(kinds)]
        if store.attr in _HARMLESS or not concerned:
            continue
        message = f"{module.place(store)} sets `{module.brief(store)}` later, and a graph would keep the old setting."
        if _is_visible(scene, module, store):
            setting = ast.unparse(store)
            key = Key(naming.snake(setting), path(setting), loops.root_of(setting))
            yield Hazard(concerned[0], message, key, silent=True)
            continue
        for call in (call for call in concerned if call.name == "()" and not _is_inner(call, concerned)):
            yield Hazard(call, message, _trainable_key(call, core) if store.attr == "trainable" else None)


def _trainable_key(call: facts.Call, core: Core) -> Key | None:
    layer = call.receiver and call.receiver.path
    if not layer or loops.root_of(layer) in core.rebound_before:
        return None
    flags = code("[v.trainable for v in {layer}.weights]", layer=path(layer))
    return Key(f"{naming.snake(layer.removeprefix('self.'))}_trainable", flags, loops.root_of(layer))


def _is_inner(call: facts.Call, calls: list[facts.Call]) -> bool:
    return any(other.node in call.via for other in calls)


def _is_visible(scene: Scene, module: Module, store: ast.Attribute) -> bool:
    """The region can name the same setting, and it exists by then."""
    root: ast.AST = store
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
    bindings = owner.bindings[root.id]
    return lifetime.is_one_object(scene.region.analysis, module, root) and (
        isinstance(bindings[0], ast.arg) or scene.region.precedes(module, bindings[0])
    )


RULE = Rule(
    name="layer-setting",
    summary="Unfreezing a layer or changing its rate is ignored",
    reason="Keras reads `trainable`, `rate` and other settings while tracing. Where the project changes one later, the "
    "graph takes it as an extra argument, so that a new value is traced again.",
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
)
