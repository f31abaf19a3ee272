"""A layer keeps the losses of its last call. After a graph's call, those are tensors of the trace."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import position
from tfmigrate.analysis.state.answers import Answer, Site
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.cores import Core
from tfmigrate.rules.base import Hazard, Rule

# Without one of these, a layer's losses come from its weights alone.
_LEAVE_LOSSES = ("add_loss", "activity_regularizer", "ActivityRegularization", "load_model")
_READ_LOSSES = ("losses", "compute_loss")


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    inside = list(scene.found(facts.Call, core.statements))
    calls = [
        call for call in inside if call.name == "()" and call.receiver and call.receiver.may_be(Kind.LAYER)
    ]
    related = scene.project.related(scene.module)
    if not calls or not any(word in module.text for module in related for word in _LEAVE_LOSSES):
        return
    if reader := next(_readers_outside(scene, core), None):
        place = reader[0].place(reader[1])
        for call in calls:
            yield Hazard(
                call, f"{place} reads the losses that {call.code} leaves, which would be a graph's own."
            )


def _readers_outside(scene: Scene, core: Core) -> Iterator[Site]:
    region, own = scene.region, {fact.node for fact in scene.found(facts.Read, core.statements)}
    own |= {getattr(call.node, "func", call.node) for call in scene.found(facts.Call, core.statements)}
    for word in _READ_LOSSES:
        for module, node in scene.project.attributes(scene.module, word):
            if node in own or scene.project.resolve(module, node) or not isinstance(node.ctx, ast.Load):
                continue
            if not region.analysis.value_of(module, node.value).may_be(Kind.LAYER, Kind.UNKNOWN):
                continue
            is_late = region.timing.after_first_run(module, node) is not Answer.STEADY
            if is_late and not _follows_its_own_call(module, node, core):
                yield module, node


def _follows_its_own_call(module: Module, node: ast.Attribute, core: Core) -> bool:
    """Its own function has just called the layer, outside the graph."""
    scope, layer = module.scope_of(node).host, ast.dump(node.value)
    calls = (
        call for call in ast.walk(scope.node) if isinstance(call, ast.Call) and ast.dump(call.func) == layer
    )
    earlier = [
        call for call in calls if module.scope_of(call).host is scope and position(call) < position(node)
    ]
    if not earlier:
        return False
    latest = max(earlier, key=position)
    return not any(latest in ast.walk(statement) for statement in core.statements)


_MODEL = """
        tf.keras.utils.set_random_seed(0)
        model = tf.keras.layers.Dense(3, activity_regularizer="l1")
"""
RULE = Rule(
    name="layer-losses",
    summary="model.losses holds a graph's own tensors after a traced call",
    reason="A layer with `add_loss` or an activity regularizer keeps the losses of its last call. A graph leaves the "
    "tensors of its trace there, which have no value. The call goes into a graph only together with what reads them.",
    advice="Add up `model.losses` in the function that calls the model, and return the sum.",
    example=_MODEL
    + """
        def step(x):
            return tf.reduce_mean(tf.square(tf.tanh(model(x)) - x))

        for _ in range(3):
            print(f"{step(tf.ones([2, 3])):.4f} {sum(model.losses):.4f}")
    """,
    harmless=_MODEL
    + """
        def step(x):
            return tf.reduce_mean(tf.square(model(x) - x)) + sum(model.losses)

        step(tf.ones([2, 3]))
    """,
    at_boundary=at_boundary,
)
