"""A graph may make variables only on its first trace, and then keeps them."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import lifetime
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import code as templates
from tfmigrate.rewrite import loops
from tfmigrate.rewrite.code import Part, Text, code
from tfmigrate.rewrite.cores import Core, EagerWhen
from tfmigrate.rules.base import Hazard, Rule

_BUILDS = ("()", ".apply_gradients", ".apply", ".minimize")
_WHY = "This call makes variables, which only a first trace may do."


def find(scene: Scene) -> Iterator[Hazard]:
    for call in scene.walk.calls("create"):
        yield Hazard(call, f"{call.code} makes new state on each call, and a graph would make it only once.")


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    """Keras builds a layer or an optimizer on its first use, which has to fall in the first trace or in none."""
    given = {given.name: given for given in core.inputs if given.name != scene.region.scope.receiver}
    for call in scene.found(facts.Call, core.statements):
        receiver = call.receiver
        if call.name not in _BUILDS or not receiver or not receiver.may_be(Kind.OPTIMIZER, Kind.LAYER):
            continue
        message = f"{call.code} may have to make its variables on a later trace, which tf.function refuses."
        tests = _tests(call)
        own = [test for test in tests if any(scene.module.contains(s, test) for s in core.statements)]
        is_built_anyway = any(
            other.receiver
            and other.receiver.path == receiver.path
            and other.name == call.name
            and not _tests(other)
            for other in scene.found(facts.Call, core.statements)
        )
        chooser = next((test for test in own if flow.reads(test) & given.keys()), None)
        is_optimizer = receiver.only(Kind.OPTIMIZER)
        is_chosen = bool(chooser) and not (receiver.path and is_built_anyway)
        if is_chosen and call.staged:
            continue
        # Waiting eagerly until it is built suits an optimizer, but a layer on one branch may never be.
        if chooser and is_chosen and not (is_optimizer and receiver.path):
            yield Hazard(scene.fact_at(scene.module.statement(chooser)), message)
            continue
        may_come_late = is_optimizer and (is_chosen or len(tests) > len(own))
        if not may_come_late and not _may_be_another(scene, core, call):
            continue
        path = receiver.path
        if path and loops.root_of(path) not in core.rebound_before:
            is_inner = any(
                other.path and path.startswith(f"{other.path}.") for other in _models_called(scene, core)
            )
            if not is_inner:
                yield Hazard(call, message, EagerWhen(_is_unbuilt(scene, call, templates.path(path)), _WHY))
        elif not call.via:
            yield Hazard(call, message)


def _is_unbuilt(scene: Scene, call: facts.Call, receiver: Part) -> Part:
    # Where a layer is called, another caller may pass a plain function.
    if call.name == "()":
        return code("not getattr({layer}, {built}, True)", layer=receiver, built=Text("built"))
    # Keras 2 has no public way to ask an optimizer.
    if scene.region.analysis.observations.has_keras_2_optimizer:
        return code("not getattr({optimizer}, {built}, False)", optimizer=receiver, built=Text("_built"))
    return code("not {optimizer}.built", optimizer=receiver)


def _tests(call: facts.Call) -> list[ast.expr]:
    return [guard.node.test for guard in call.guards if isinstance(guard.node, ast.If)]


def _models_called(scene: Scene, core: Core) -> list[Value]:
    return [
        call.receiver
        for call in scene.found(facts.Call, core.statements)
        if call.name == "()" and call.receiver
    ]


def _may_be_another(scene: Scene, core: Core, call: facts.Call) -> bool:
    assert call.receiver
    origins = call.receiver.origins
    if call.receiver.fresh or not core.unsteady.isdisjoint(origins):
        return True
    analysis, scope = scene.region.analysis, scene.region.scope
    # A library's user may train a second model, and its optimizer then arrives unbuilt.
    is_open = call.receiver.only(Kind.OPTIMIZER) and lifetime.is_public(analysis, scope)
    return any(
        given.value.distinct > 1
        or (is_open and any(given.name == parameter.arg for parameter in scope.parameters))
        or not lifetime.is_one_object(analysis, scene.module, given.nodes[0])
        for given in core.inputs
        if given.name != scope.receiver and not origins.isdisjoint(given.nodes)
    )


RULE = Rule(
    name="variable-inside",
    summary="Variables can be made only on the first trace",
    reason="A variable, layer or metric made inside a function is made before the graph and passed in. Where a step can "
    "meet a second model or optimizer that Keras has not built yet, that one call runs eagerly and builds it.",
    advice="Make and build variables, layers and optimizers before the step.",
    example="""
        def step(x):
            total = tf.Variable(0.0)
            total.assign_add(tf.reduce_sum(tf.tanh(x)))
            return total * 2.0

        for _ in range(3):
            print(f"{step(tf.ones(3)):.4f}")
    """,
    harmless="""
        total = tf.Variable(0.0)

        def step(x):
            total.assign_add(tf.reduce_sum(tf.tanh(x)))
            return total * 2.0

        step(tf.ones(3))
    """,
    find=find,
    at_boundary=at_boundary,
)
