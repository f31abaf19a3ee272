"""Errors that a graph drops, raises at another time, or raises as another class."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rules.base import Hazard, Rule

_CATCH_ALL = ("Exception", "BaseException")
_OP_ERRORS = {"InvalidArgumentError", "OpError"}


def find(scene: Scene) -> Iterator[Hazard]:
    caught = scene.region.caught
    for fact in scene.walk.of(facts.Syntax):
        node = fact.node
        if isinstance(node, ast.Expr) and _would_be_dropped(scene, fact):
            message = (
                f"Nothing uses the result of {fact.code}, so a graph would drop it, and any error with it."
            )
            yield Hazard(fact, message)
        elif isinstance(node, ast.Raise | ast.Assert) and caught & {_raised(node), *_CATCH_ALL}:
            message = (
                f"A caller catches {fact.code}, which a graph would raise earlier and with another message."
            )
            yield Hazard(fact, message)
    if kind := min(caught & _OP_ERRORS, default=None):
        message = f"A caller catches {kind}, and in a graph a wrong shape raises ValueError."
        yield from (Hazard(scene.fact_at(s), message) for s in scene.region.body if scene.weight(s))


def _would_be_dropped(scene: Scene, statement: facts.Syntax) -> bool:
    if not statement.value or not statement.value.only(Kind.TENSOR) or not _is_pure(scene, statement):
        return False
    return any(map(_may_fail, scene.during(statement)))


def _may_fail(fact: facts.Fact) -> bool:
    """On some values. Tracing itself finds a wrong shape."""
    if isinstance(fact, facts.Call):
        return not fact.model.never_fails
    return isinstance(fact, facts.Operation) and fact.operator in ("Subscript", "FloorDiv", "Mod", "Pow")


def _is_pure(scene: Scene, statement: facts.Syntax) -> bool:
    inside = scene.during(statement)
    calls = [fact for fact in inside if isinstance(fact, facts.Call)]
    has_effect = any(call.receiver or call.effect != "op" or ".debugging." in call.name for call in calls)
    return not has_effect and any(isinstance(fact, facts.Work) for fact in inside)


def _raised(node: ast.Raise | ast.Assert) -> str:
    if isinstance(node, ast.Assert):
        return "AssertionError"
    kind = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
    return getattr(kind, "attr", None) or getattr(kind, "id", "Exception")


RULE = Rule(
    name="lost-error",
    summary="Unused ops are dropped, and errors change",
    reason="A graph prunes an op whose result is unused, and its error with it. It reports a wrong shape as ValueError, "
    "and rewords Python's own exceptions. Code whose errors a caller handles stays in Python.",
    advice="Check with tf.debugging, or test the condition before the call.",
    example="""
        table = tf.ones([5, 2])

        def step(ids):
            tf.gather(table, ids)
            return tf.reduce_sum(tf.one_hot(ids, 5) @ table)

        for _ in range(3):
            print(f"{step(tf.constant([1, 2])):.1f}")
    """,
    harmless="""
        total = tf.Variable(0.0)

        def step(x):
            total.assign_add(tf.reduce_sum(x))
            return tf.tanh(x) * total

        step(tf.ones(3))
    """,
    find=find,
)
