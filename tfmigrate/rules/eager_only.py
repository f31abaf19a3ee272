"""Parts of TensorFlow and Keras that work only eagerly, or work differently in a graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import hoist, naming, text
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Hazard, Rule

_ONE_BATCH = 32  # `predict` cuts anything longer into batches


def find(scene: Scene) -> Iterator[Hazard]:
    for call in scene.walk.calls("eager"):
        if call.name == ".predict":
            message = f"{call.code} sets up a new input pipeline on each call, and cannot run in a graph."
            yield Hazard(call, message, _as_direct_call(scene, call))
        else:
            yield Hazard(call, f"{call.code} does not do in a graph what it does eagerly.")


def _as_direct_call(scene: Scene, call: facts.Call) -> Edit | None:
    """Only without the progress bar, which a direct call would not print."""
    node, module = call.node, call.module
    verbose = call.keywords.get("verbose")
    if (
        call.via
        or not isinstance(node, ast.Call)
        or not isinstance(node.func, ast.Attribute)
        or len(node.args) != 1
    ):
        return None
    if verbose is None or verbose.constant not in (0, False) or len(call.keywords) > 1 or call.taped:
        return None
    given, statement = call.args[0], module.statement(node)
    seen = scene.region.analysis.observations.at(module, node)
    if not given.only(Kind.ARRAY, values.TENSORS) or (
        seen and (seen.length > _ONE_BATCH or not seen.only(Kind.ARRAY))
    ):
        return None
    if (
        statement is not scene.home(node)
        or hoist.is_conditional(module, node, statement)
        or not hoist.can_go_first(scene, node)
    ):
        return None
    name, draft = naming.variable(scene, node, "prediction"), Draft()
    model = text.operand(module, node.func.value)
    draft.before(module, statement, f"{name} = {model}({module.text_of(node.args[0])}, training=False)")
    return draft.replace(module, node, f"{name}.numpy()").edit("predict -> a compiled call", inserted=True)


RULE = Rule(
    name="eager-only",
    summary="predict, fit, saving and dataset set-up work only eagerly",
    reason="These run a loop of their own, or touch files or devices. They stay in Python. `predict(x, verbose=0)` on one "
    "small batch becomes a compiled call of the model that returns the same NumPy array.",
    advice="Keep it outside the step. For `predict` on a small input, pass `verbose=0` and convert again.",
    example="""
        tf.keras.utils.set_random_seed(0)
        model = tf.keras.Sequential([tf.keras.Input([3]), tf.keras.layers.Dense(2)])

        def step(state):
            return model.predict(state, verbose=0).argmax()

        for _ in range(3):
            print(step(np.ones((1, 3), "float32")))
    """,
    find=find,
)
