"""Simplifications that are right for real numbers and wrong for floats."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Value
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import hoist, quotients
from tfmigrate.rewrite.code import code
from tfmigrate.rewrite.edit import Draft
from tfmigrate.rules.base import Hazard, Rule

_SATURATING = frozenset("tanh sigmoid relu relu6 elu selu erf exp floor ceil sign softplus softsign".split())  # noqa: SIM905
# Adding constants this far apart loses most of a float32's digits of the smaller one.
_FAR = 1e4


def find(scene: Scene) -> Iterator[Hazard]:
    for fact in scene.walk.facts:
        if isinstance(fact, facts.Operation) and fact.operator in ("Add", "Sub", "Mult"):
            yield from _in_arithmetic(scene, fact)
        elif isinstance(fact, facts.Call):
            yield from _in_call(scene, fact)
        if quotient := quotients.at(scene, fact, scene.setting.aim.compiled):
            yield from _in_quotient(scene, quotient)


def _in_arithmetic(scene: Scene, operation: facts.Operation) -> Iterator[Hazard]:
    if not isinstance(operation.node, ast.BinOp):
        return
    a, b = operation.operands
    for node, tensor, number in ((operation.node.left, a, b), (operation.node.right, b, a)):
        is_lost = operation.operator != "Mult" and _would_fold(tensor, number)
        if is_lost or quotients.is_regrouped(scene, operation, tensor, number):
            message = f"The graph optimiser would join the constants of {operation.code} first."
            yield _barrier(scene, operation, node, message)


def _in_call(scene: Scene, call: facts.Call) -> Iterator[Hazard]:
    if not isinstance(call.node, ast.Call) or len(call.args) != len(call.node.args):
        return
    first, second, *_ = [*(value.producer[0] if value.producer else "" for value in call.args), "", ""]
    if call.name.endswith((".argmax", ".argmin")) and first in _SATURATING:
        message = f"The graph optimiser would skip the {first} under {call.code}, and with it its ties."
        yield _barrier(scene, call, call.node.args[0], message)
    elif call.name.endswith(".log") and first == "softmax":
        message = f"The graph optimiser would turn {call.code} into log_softmax, which stays finite."
        yield _barrier(scene, call, call.node.args[0], message)
    elif second in ("softmax", "sigmoid") and _is_keras_crossentropy(call):
        message = f"In a graph, {call.code} would use the logits, and not clip."
        yield _barrier(scene, call, call.node.args[1], message)


def _in_quotient(scene: Scene, quotient: quotients.Quotient) -> Iterator[Hazard]:
    """Under XLA, one that has no repair is the lever's to object to."""
    fact, (module, threshold) = quotient.fact, quotient.threshold
    edit = quotients.made_exact(scene, quotient)
    if edit or not quotient.is_compiled:
        message = (
            f"The graph optimiser would turn {fact.code} into a product, "
            f"which may be one bit off for `{module.as_written(threshold)}`."
        )
        yield Hazard(fact, message, edit)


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
    "two ops apart. `x / 15.0` becomes a product, and under XLA so does a mean. Where a rounding or a comparison can "
    "tell, in the graph or after it, the division is written with `divide_no_nan`, or done in 64 bits.",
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
