"""Parts of TensorFlow and Keras that work only eagerly, or work differently in a graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state import caches
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import naming, order
from tfmigrate.rewrite.code import code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Hazard, Rule

_ONE_BATCH = 32  # `predict` cuts anything longer into batches


def find(scene: Scene) -> Iterator[Hazard]:
    settled = caches.settled(scene)
    for call in (call for call in scene.walk.calls("eager") if call.node not in settled):
        if call.name == ".predict":
            message = f"{call.code} sets up a new input pipeline on each call, and cannot run in a graph."
            yield Hazard(call, message, _as_direct_call(scene, call))
        else:
            yield Hazard(call, f"{call.code} does not do in a graph what it does eagerly.")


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
    draft.replace(node, code("{name}.numpy()", name=name))
    note = "" if node.keywords else "The progress bar of `predict` is gone."
    return replace(draft.edit("predict -> a compiled call", note), serves_inserted=True)


def _is_one_batch(scene: Scene, call: facts.Call) -> bool:
    if not call.args or not call.args[0].only(Kind.ARRAY, values.TENSORS):
        return False
    seen = scene.region.analysis.observations.at(call.module, call.node)
    return seen is None or (seen.only(Kind.ARRAY) and seen.length <= _ONE_BATCH)


RULE = Rule(
    name="eager-only",
    summary="predict, fit, saving and dataset set-up work only eagerly",
    reason="These run a loop of their own, or touch files or devices. They stay in Python. `predict(x)` on one "
    "small batch becomes a compiled call of the model that returns the same NumPy array, with no progress bar.",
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
