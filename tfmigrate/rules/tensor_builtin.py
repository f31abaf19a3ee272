"""`min`, `max`, `and`, `or` and truth tests ask a tensor for a Python bool."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import hoist
from tfmigrate.rewrite.code import code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Hazard, Rule

_CHOICES = {
    "min": "{second} if {second} < {first} else {first}",
    "max": "{second} if {second} > {first} else {first}",
    "or": "{first} if {first} != 0 else {second}",
    "and": "{first} if {first} == 0 else {second}",
}


def find(scene: Scene) -> Iterator[Hazard]:
    for fact in scene.walk.facts:
        if isinstance(fact, facts.Call) and fact.name in ("builtins.min", "builtins.max"):
            if any(value.has_tensor for value in fact.args):
                yield Hazard(fact, f"{fact.code} compares tensors in Python.", _as_choice(scene, fact))
        elif isinstance(fact, facts.Use) and fact.role == "test" and _is_number(fact.value):
            yield Hazard(
                fact, f"{fact.code} is tested for truth, and a graph tests only bools.", _as_test(scene, fact)
            )


def _is_number(value: Value) -> bool:
    if value.staged and value.may_be(Kind.INT, Kind.FLOAT):
        return True
    return value.is_tensor and bool(value.dtypes - {"bool"}) and not value.may_be(Kind.BOOL)


def _as_choice(scene: Scene, call: facts.Call) -> Edit | None:
    """Not `tf.minimum`, which passes on a NaN where the builtin keeps its first argument."""
    node, draft = call.node, Draft(call.module)
    if not isinstance(node, ast.Call) or len(node.args) != 2 or len(call.args) != 2 or node.keywords:
        return None
    ideas = ("current", "candidate")
    first, second = (
        hoist.named_first(scene, call, draft, arg, idea) for arg, idea in zip(node.args, ideas, strict=True)
    )
    if first is None or second is None:
        return None
    builtin = call.name.removeprefix("builtins.")
    choice = code(_CHOICES[builtin], first=first, second=second)
    return draft.replace(node, choice).edit(f"{builtin}() -> a tensor choice")


def _as_test(scene: Scene, use: facts.Use) -> Edit | None:
    module, node, draft = use.module, use.node, Draft(use.module)
    parent = module.parent(node)
    if use.value.may_be(Kind.NONE, Kind.UNKNOWN) or not isinstance(node, ast.expr):
        return None
    if not isinstance(parent, ast.BoolOp) or getattr(module.parent(parent), "test", None) is parent:
        return draft.wrap(node, "{inner} != 0").edit("made a truth test explicit")
    name = hoist.named_first(scene, use, draft, node) if len(parent.values) == 2 else None
    if name is None:
        return None
    choice = code(
        _CHOICES["or" if isinstance(parent.op, ast.Or) else "and"], first=name, second=parent.values[1]
    )
    return draft.replace(parent, choice).edit("made a truth test explicit")


RULE = Rule(
    name="tensor-builtin",
    summary="min, max and truth tests fail on tensors",
    reason="These ask a tensor for a Python bool, and AutoGraph converts only tests of bool tensors. They become explicit "
    "comparisons, which treat ties and NaN as the originals do.",
    advice="Use tf.minimum, tf.maximum or a comparison.",
    example="""
        def step(x, best):
            return min(best, tf.norm(x * 2.0))

        best = tf.constant(10.0)
        for _ in range(3):
            best = step(tf.ones(3), best)
            print(f"{best:.4f}")
    """,
    harmless="""
        def step(x):
            return tf.norm(x * 2.0) / max(len(x), 1)

        step(tf.ones(3))
    """,
    find=find,
)
