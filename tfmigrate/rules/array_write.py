"""Eagerly a `tf.TensorArray` is changed in place. In a graph, only the array that `write` returns has the item."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.analysis.witness.runs import Witness
from tfmigrate.rewrite.code import assign
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Bug, Hazard, Rule
from tfmigrate.semantics.model import RECEIVER


def find(scene: Scene) -> Iterator[Hazard]:
    for call in scene.walk.calls("op"):
        is_write = (
            call.receiver and call.receiver.may_be(Kind.TENSOR_ARRAY) and call.model.may_write(RECEIVER)
        )
        if is_write and _leaves_the_old_array_in_use(call):
            message = (
                f"In a graph, {call.code} would leave the array as it was, and only its result has the item."
            )
            yield Hazard(call, message, _assigned_back(call), silent=True)


def _leaves_the_old_array_in_use(call: facts.Call) -> bool:
    statement = call.module.statement(call.node)
    match call.node:
        case ast.Call(ast.Attribute(ast.Name(name))) if name in call.scope.bindings:
            is_handed_on = isinstance(statement, ast.Return) or name in flow.binds(statement)
            return not is_handed_on and name in flow.live_after(call.module, statement)
    return isinstance(call.module.parent(call.node), ast.Expr)


def _assigned_back(call: facts.Call) -> Edit | None:
    match call.module.parent(call.node):
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))) as statement:
            bindings = call.scope.bindings.get(name, ())
            # A caller's array would still miss the item.
            if bindings and not any(isinstance(binding, ast.arg) for binding in bindings):
                draft = Draft(call.module).replace(statement, assign(name, call.node))
                return draft.edit(f"kept the result of `{name}`'s write")
    return None


def bugs(case: Inspection) -> Iterator[Bug]:
    for hazard in find(case.scene):
        yield Bug(hazard.fact, hazard.message, Witness((case.graph.module, case.graph.written)))


_FILLING = """
        def step(x):
            rows = tf.TensorArray(tf.float32, size=2)
            {first}
            rows = rows.write(1, tf.tanh(x))
            return tf.reduce_sum(rows.stack())

        for _ in range(3):
            print(f"{{step(tf.ones(3)):.4f}}")
"""
RULE = Rule(
    name="array-write",
    summary="A TensorArray's write is lost unless its result is kept",
    reason="Eagerly, `write` changes the array in place. In a graph it returns a new array and leaves the old one as it "
    "was, so the result is assigned back.",
    advice="Write `array = array.write(…)`, and return the array from a helper.",
    example=_FILLING.format(first="rows.write(0, x)"),
    harmless=_FILLING.format(first="rows = rows.write(0, x)"),
    find=find,
    bugs=bugs,
)
