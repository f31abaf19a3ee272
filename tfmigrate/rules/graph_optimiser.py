"""Simplifications that are right for real numbers and wrong for floats."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Value
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import hoist
from tfmigrate.rewrite.code import code
from tfmigrate.rewrite.edit import Draft
from tfmigrate.rules.base import Hazard, Rule

_SATURATING = frozenset("tanh sigmoid relu relu6 elu selu erf exp floor ceil sign softplus softsign".split())  # noqa: SIM905
# Adding constants this far apart loses most of a float32's digits of the smaller one.
_FAR = 1e4


def find(scene: Scene) -> Iterator[Hazard]:
    for fact in scene.walk.facts:
        if (
            isinstance(fact, facts.Operation)
            and fact.operator in ("Add", "Sub")
            and isinstance(fact.node, ast.BinOp)
        ):
            a, b = fact.operands
            for node, tensor, number in ((fact.node.left, a, b), (fact.node.right, b, a)):
                if _would_fold(tensor, number):
                    yield _barrier(
                        scene,
                        fact,
                        node,
                        f"The graph optimiser would add the constants of {fact.code} first.",
                    )
        elif (
            isinstance(fact, facts.Call)
            and isinstance(fact.node, ast.Call)
            and len(fact.args) == len(fact.node.args)
        ):
            producers = [value.producer[0] if value.producer else "" for value in fact.args]
            if fact.name.endswith((".argmax", ".argmin")) and producers and producers[0] in _SATURATING:
                message = f"The graph optimiser would skip the {producers[0]} under {fact.code}, and with it its ties."
                yield _barrier(scene, fact, fact.node.args[0], message)
            elif producers[1:2] in (["softmax"], ["sigmoid"]) and _is_keras_crossentropy(fact):
                yield _barrier(
                    scene,
                    fact,
                    fact.node.args[1],
                    f"In a graph, {fact.code} would use the logits, and not clip.",
                )


def _would_fold(tensor: Value, number: Value) -> bool:
    if not tensor.producer or tensor.producer[0] not in ("Add", "Sub") or not tensor.producer[1]:
        return False
    if (
        not number.only(values.NUMBERS)
        or number.varies
        or not any("float" in d for d in tensor.dtypes or {"float"})
    ):
        return False
    numbers = (number, tensor.producer[1])
    sizes = sorted(abs(value.constant) for value in numbers if value.is_constant)
    if len(sizes) < 2:
        return True
    return bool(sizes[0] > 0 and (sizes[1] / sizes[0] >= _FAR or sizes[1] >= _FAR))


def _is_keras_crossentropy(call: facts.Call) -> bool:
    names = [call.name, *(call.receiver.refs if call.receiver else ())]
    is_loss = any("crossentropy" in name.lower() for name in names)
    return is_loss and call.keywords.get("from_logits", values.NONE).constant is not True


def _barrier(scene: Scene, fact: facts.Fact, node: ast.expr, message: str) -> Hazard:
    """The optimiser removes `tf.identity`, but does not look through `tf.ensure_shape`."""
    draft = Draft(fact.module)
    name = hoist.named_first(scene, fact, draft, node)
    if name is None:
        return Hazard(fact, message)
    draft.replace(node, code("tf.ensure_shape({name}, {name}.shape)", name=name))
    return Hazard(fact, message, draft.edit("kept the order of float ops with tf.ensure_shape"))


RULE = Rule(
    name="graph-optimiser",
    summary="The graph optimiser reorders float arithmetic",
    reason="It folds `1.0 - p + 1e-9` into `1.0 - p`, and takes the argmax before a saturating activation. In a graph, "
    "Keras's cross-entropy also skips a softmax. `tf.ensure_shape` does nothing to the value and keeps the "
    "two ops apart.",
    advice="Clip in place of adding a tiny constant, and give losses their logits.",
    example="""
        def step(p):
            return tf.reduce_sum(tf.math.log(1.0 - p + 1e-9))

        for _ in range(3):
            print(f"{step(tf.ones(1)):.2f}")
    """,
    harmless="""
        def step(p):
            return tf.reduce_sum(tf.math.log(2.0 - p + 0.5))

        step(tf.ones(1))
    """,
    find=find,
)
