"""Leave AutoGraph out of a graph that has no use for it. It rewrites every function that a trace enters."""

from __future__ import annotations

from collections.abc import Sequence

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.state.graphs import Option
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers.base import Examples, Lever, Tried

# Each takes AutoGraph some 30 ms. For fewer, the saving is not worth an option that a later edit has to mind.
_FEWEST_FUNCTIONS = 8
_FRAMEWORK = ("tensorflow.", "keras.", ".", "()")


def option(scene: Scene, inside: Sequence[facts.Fact]) -> Option | None:
    observations = scene.region.analysis.observations
    functions = [
        key for key, activity in observations.activity.items() if isinstance(key, str) and activity.ops
    ]
    if not scene.setting.may_end_soon or len(functions) < _FEWEST_FUNCTIONS:
        return None
    # Keras 2 converts a layer's `call` only where its caller is converted.
    if observations.has_keras_2_layer or scene.module.is_sourceless(scene.region.node):
        return None
    if not scene.walk.complete or any(map(_may_need_it, inside)):
        return None
    return Option("autograph", "False")


def _may_need_it(fact: facts.Fact) -> bool:
    match fact:
        case facts.Branch():
            return True
        case facts.Iteration():
            return fact.is_staged or _may_be_symbolic(fact.over)
        case facts.Use(role="test" | "iterate"):
            return _may_be_symbolic(fact.value)
        case facts.Call() if fact.name.startswith("builtins."):
            return any(map(_may_be_symbolic, fact.arguments))
        case facts.Call(effect="op" | "draw"):
            is_foreign = fact.receiver is not None and fact.receiver.may_be(Kind.OBJECT)
            return is_foreign or not fact.name.startswith(_FRAMEWORK)
    return fact.staged


def _may_be_symbolic(value: Value) -> bool:
    """An array that a graph is given arrives as a tensor, and so may a number that varies."""
    is_number = value.may_be(Kind.INT, Kind.FLOAT, Kind.BOOL)
    is_unsure = value.doubtful or value.may_be(Kind.UNKNOWN, Kind.ARRAY, Kind.DATASET)
    return value.is_tensor or is_unsure or (is_number and value.varies)


_STAGES = "".join(f"    def stage{n}(x):\n        return tf.tanh(x) * {n}.0\n\n" for n in range(1, 8))
_STEP = """
    def step(x, deep=False):
        if {test}:
            x = tf.sin(x)
        return stage1(stage2(stage3(stage4(stage5(stage6(stage7(x)))))))

    for _ in range(3):
        print(f"{{step(tf.constant(0.5)):.4f}}")
"""
LEVER = Lever(
    name="no autograph",
    summary="`autograph=False` where no tensor decides anything, in a short run of many functions",
    examples=Examples(
        fires=("\n" + _STAGES + _STEP.format(test="deep"),),
        quiet=(
            "\n" + _STAGES + _STEP.format(test="deep and x > 0"),
            "\n" + _STAGES + _STEP.format(test="x > 0"),
        ),
    ),
    rank=55,
    tried=Tried.ALWAYS,
    note="Take `autograph=False` off before you add an `if` or a loop that a tensor decides.",
    option=option,
)
