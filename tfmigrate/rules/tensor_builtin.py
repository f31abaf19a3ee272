"""`min`, `max`, `and`, `or` and truth tests ask a tensor for a Python bool."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import hoist, text
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Hazard, Rule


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
    node, draft = call.node, Draft()
    if not isinstance(node, ast.Call) or len(node.args) != 2 or len(call.args) != 2 or node.keywords:
        return None
    ideas = ("current", "candidate")
    first, second = (
        hoist.named_first(scene, call, draft, arg, idea) for arg, idea in zip(node.args, ideas, strict=True)
    )
    if first is None or second is None:
        return None
    choice = f"{second} if {second} {'<' if call.name.endswith('min') else '>'} {first} else {first}"
    return draft.replace(call.module, node, _placed(call, node, choice)).edit(
        f"{call.name[9:]}() -> a tensor choice"
    )


def _as_test(scene: Scene, use: facts.Use) -> Edit | None:
    module, node, draft = use.module, use.node, Draft()
    parent = module.parent(node)
    if use.value.may_be(Kind.NONE, Kind.UNKNOWN) or not isinstance(node, ast.expr):
        return None
    if not isinstance(parent, ast.BoolOp) or getattr(module.parent(parent), "test", None) is parent:
        test = f"{text.operand(module, node)} != 0"
        return draft.replace(module, node, test).edit("made a truth test explicit")
    name = hoist.named_first(scene, use, draft, node) if len(parent.values) == 2 else None
    if name is None:
        return None
    other = text.operand(module, parent.values[1])
    choice = f"{name} if {name} {'!=' if isinstance(parent.op, ast.Or) else '=='} 0 else {other}"
    return draft.replace(module, parent, _placed(use, parent, choice)).edit("made a truth test explicit")


def _placed(fact: facts.Fact, node: ast.AST, choice: str) -> str:
    return choice if isinstance(fact.module.parent(node), ast.Assign | ast.Return) else f"({choice})"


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
    find=find,
)
