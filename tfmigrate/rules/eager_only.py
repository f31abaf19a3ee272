"""Parts of TensorFlow and Keras that work only eagerly, or work differently in a graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import position
from tfmigrate.analysis.state import caches, failures, footprint
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import naming, order, weight_copies
from tfmigrate.rewrite.code import code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Hazard, Rule

_ONE_BATCH = 32  # `predict` cuts anything longer into batches


def find(scene: Scene) -> Iterator[Hazard]:
    settled = caches.settled(scene)
    for call in (call for call in scene.walk.calls("eager") if call.node not in settled):
        if call.name == ".predict_on_batch":
            yield Hazard(call, f"{call.code} cannot run in a graph.", _as_direct_call(scene, call))
        elif call.name == ".predict":
            message = f"{call.code} sets up a new input pipeline on each call, and cannot run in a graph."
            yield Hazard(call, message, _as_direct_call(scene, call))
        elif not _only_picks_a_way(scene, call):
            repair = weight_copies.among_variables(scene, call) if call.name == ".set_weights" else None
            yield Hazard(call, f"{call.code} does not do in a graph what it does eagerly.", repair)
    for call in scene.walk.calls("op"):
        if call.name == ".add_loss" and not _is_for_this_call(scene, call):
            yield Hazard(call, f"{call.code} adds to the layer's losses, which a graph would do only once.")


def _only_picks_a_way(scene: Scene, call: facts.Call) -> bool:
    """Code that asks `tf.executing_eagerly()` is written for both. Verification shows that they compute the same."""
    tests = (outer for outer in call.module.ancestors(call.node) if isinstance(outer, ast.If | ast.IfExp))
    choice = next((own for own in tests if call.node in ast.walk(own.test)), None)
    if call.name != "tensorflow.executing_eagerly" or choice is None or not scene.is_observed:
        return False
    is_all_after = isinstance(choice, ast.If) and flow.jumps(choice)
    inside = [
        fact for fact in scene.during(call, call.scope.node if is_all_after else choice) if fact is not call
    ]
    has_effects = any(
        isinstance(fact, facts.Write)
        or failures.is_check(fact)
        or getattr(fact, "effect", "op") not in ("op", "pure")
        for fact in inside
        if not _fills_its_own(fact, choice)
    )
    return not has_effects and footprint.VARIABLES not in footprint.of_facts(scene, inside).writes


def _fills_its_own(fact: facts.Fact, choice: ast.AST) -> bool:
    """A container that was made after the choice."""
    if not isinstance(fact, facts.Call) or fact.effect != "mutate" or not fact.receiver:
        return False
    places = [place[1] for place in fact.receiver.made_at if isinstance(place, tuple)]
    is_later = all(
        fact.module.contains(fact.scope.node, at) and position(at) > position(choice) for at in places
    )
    return fact.receiver.fresh and bool(places) and is_later


def _is_for_this_call(scene: Scene, loss: facts.Call) -> bool:
    """A tensor that is added while a layer is being called."""
    entered = (enter.function for enter in scene.walk.of(facts.Enter) if enter.node in loss.via)
    is_in_a_call = any(function.name == "call" and function.owner_class for function in entered)
    return is_in_a_call and not any(value.may_be(Kind.FUNCTION) for value in loss.arguments)


def _as_direct_call(scene: Scene, call: facts.Call) -> Edit | None:
    """A progress bar that the code asks for stays, and with it the `predict`."""
    module, draft = call.module, Draft(call.module)
    match call.node:
        case ast.Call(ast.Attribute(model), [given], [] | [ast.keyword("verbose")]) as node:
            is_quiet = call.keywords.get("verbose", values.constant(0)).constant in (0, False)
        case _:
            return None
    if not is_quiet or call.via or call.taped or not _is_one_batch(scene, call):
        return None
    statement = module.statement(node)
    is_plain = statement is scene.home(node) and not order.is_conditional(module, node, statement)
    if not is_plain or not order.can_go_first(scene, node):
        return None
    name = naming.variable(scene, node, "prediction")
    draft.before(
        statement, code("{name} = {model}({given}, training=False)", name=name, model=model, given=given)
    )
    seen = scene.region.analysis.observations.at(module, node)
    is_nest = seen is not None and seen.only(values.CONTAINERS)
    pattern = "tf.nest.map_structure(lambda part: part.numpy(), {name})" if is_nest else "{name}.numpy()"
    draft.replace(node, code(pattern, name=name))
    note = "" if node.keywords or call.name != ".predict" else "The progress bar of `predict` is gone."
    return replace(draft.edit("predict -> a compiled call", note), serves_inserted=True)


def _is_one_batch(scene: Scene, call: facts.Call) -> bool:
    if not call.args or not all(leaf.only(Kind.ARRAY, values.TENSORS) for leaf in call.args[0].leaves()):
        return False
    observations = scene.region.analysis.observations
    seen = observations.at(call.module, call.node)
    if seen is None or (call.name != ".predict" and seen.only(Kind.ARRAY, values.CONTAINERS)):
        return call.args[0].only(Kind.ARRAY, values.TENSORS)
    # The rows of several outputs show only where the code takes them apart.
    parts = [seen] if seen.only(Kind.ARRAY) else [observations.at(call.module, own) for own in _parts(call)]
    rows = [part.length for part in parts if part and part.only(Kind.ARRAY)]
    return all(leaf.only(Kind.ARRAY) for leaf in seen.leaves()) and bool(rows) and max(rows) <= _ONE_BATCH


def _parts(call: facts.Call) -> Iterator[ast.AST]:
    """The reads of the names that its result is given, and of their items."""
    module = call.module
    statement = module.statement(call.node)
    names = flow.binds(statement) if getattr(statement, "value", None) is call.node else set()
    reads = [
        node for name in names for node in module.index.names[name] if module.scope_of(node) is call.scope
    ]
    for node in (call.node, *reads):
        yield from (node, *(outer for outer in [module.parent(node)] if isinstance(outer, ast.Subscript)))


RULE = Rule(
    name="eager-only",
    summary="predict, fit, saving and dataset set-up work only eagerly",
    reason="These run a loop of their own, or touch files or devices. They stay in Python. `predict(x)` on one "
    "small batch, or `predict_on_batch(x)`, becomes a compiled call of the model that returns the same NumPy arrays, "
    "with no progress bar. A `set_weights` of what `get_weights` gave, as in a moving average, becomes `assign`.",
    advice="Keep it outside the step. For `predict` on a small input, leave `verbose` out and convert again.",
    example="""
        tf.keras.utils.set_random_seed(0)
        model = tf.keras.Sequential([tf.keras.Input([3]), tf.keras.layers.Dense(2)])

        def step(state):
            return model.predict(state, verbose=0).argmax()

        for _ in range(3):
            print(step(np.ones((1, 3), "float32")))
    """,
    harmless="""
        model = tf.keras.Sequential([tf.keras.Input([3]), tf.keras.layers.Dense(2)])

        def step(state):
            return tf.argmax(model(state, training=False), axis=1)

        step(tf.ones((1, 3)))
    """,
    find=find,
)
