"""A `tf.function` that is given Keras's variables receives plain tensors."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import lifetime
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.cores import Convert, Core, Input
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Hazard, Rule

# A `tf.Variable` has these too, with the same meaning.
_SHARED = ("shape", "dtype", "assign", "assign_add", "assign_sub")


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    for given in core.inputs:
        is_own = given.name == scene.region.scope.receiver
        if is_own or not given.value.holds(Kind.KERAS_VARIABLE) or given.value.only(Kind.LAYER, Kind.OBJECT):
            continue
        message = f"`{given.name}` holds Keras variables, which a tf.function receives as plain tensors."
        if repair := _read_again(scene, core, given) or _unwrapped(scene, core, given):
            yield Hazard(scene.fact_at(given.nodes[0]), message, repair)
        else:
            yield from (Hazard(scene.fact_at(node), message) for node in given.nodes)


def _read_again(scene: Scene, core: Core, given: Input) -> Edit | None:
    """`variables = model.trainable_variables` in the shell: the graph can ask the model itself."""
    region = scene.region
    bindings = region.scope.bindings.get(given.name, [])
    source = lifetime.assigned(scene.module, bindings[0]) if len(bindings) == 1 else None
    if (
        not isinstance(source, ast.Attribute)
        or not given.nodes
        or scene.module.statement(source) not in region.body
    ):
        return None
    if any(isinstance(part, ast.Call) for part in ast.walk(source)) or flow.reads(source) & flow.binds(
        *region.body
    ):
        return None
    first, last = (region.body.index(scene.fact_at(node).top) for node in (source, given.nodes[-1]))
    if any(map(_may_make_variables, scene.found(facts.Call, region.body[first:last]))):
        return None
    draft = Draft(scene.module)
    for node in given.nodes:
        draft.replace(node, source)
    return draft.edit()


def _may_make_variables(call: facts.Call) -> bool:
    return call.name == "()" or call.effect in ("unknown", "eager", "create")


def _unwrapped(scene: Scene, core: Core, given: Input) -> Convert | None:
    """Each holds a `tf.Variable`, which a graph can take. An optimizer needs Keras's own."""

    def is_given(value: Value) -> bool:
        return value.holds(Kind.KERAS_VARIABLE) and any(
            not part.origins.isdisjoint(given.nodes) for part in (value, *value.leaves())
        )

    for call in scene.found(facts.Call, core.statements):
        if call.receiver and call.receiver.may_be(values.KERAS) and any(map(is_given, call.arguments)):
            return None
    for node in scene.walk.values:
        if isinstance(node, ast.Attribute) and node.attr not in _SHARED and is_given(scene.value(node.value)):
            return None
    value = given.value
    if value.only(Kind.KERAS_VARIABLE):
        return Convert(given.name, code("{value}.value"))
    if not value.only(Kind.LIST) or not value.item or not value.item.only(values.VARIABLES):
        return None
    inner = "{item} if isinstance({item}, tf.Variable) else " if value.item.may_be(Kind.VARIABLE) else ""
    item = naming.variable(scene, given.nodes[0], "v", "variable")
    return Convert(given.name, code(f"[{inner}{{item}}.value for {{item}} in {{value}}]", item=item))


_DECAY = """
        tf.keras.utils.set_random_seed(0)
        model = tf.keras.Sequential([tf.keras.Input([3]), tf.keras.layers.Dense(2)])

        def step({parameter}):
            for variable in {variables}:
                variable.assign(0.5 * variable)

        for _ in range(3):
            step({argument})
        print(f"{{tf.norm(model.weights[0]):.4f}}")
"""
RULE = Rule(
    name="keras-variable",
    summary="Keras variables arrive as plain tensors",
    reason="A `tf.function` turns a Keras 3 variable among its arguments into a tensor, which can be neither assigned to "
    "nor trained. The graph asks the model for its variables, or is given the `tf.Variable` inside each.",
    advice="Pass the model, and read its variables inside the function.",
    example=_DECAY.format(parameter="variables", variables="variables", argument="model.weights"),
    harmless=_DECAY.format(parameter="model", variables="model.weights", argument="model"),
    at_boundary=at_boundary,
)
