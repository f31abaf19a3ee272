"""A graph gives an op the dtype of its first operand, even if that is a Python number and the second a tensor."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import hoist
from tfmigrate.rewrite.code import library
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Hazard, Rule

# The others convert their operands together. Each is given with the position of its first one.
_OPS = {
    **dict.fromkeys(
        """
        subtract maximum minimum squared_difference equal not_equal less less_equal greater greater_equal floordiv
        floormod mod atan2
        """.split(),  # noqa: SIM905
        0,
    ),
    "where": 1,
}
_DEFAULTS = {Kind.INT: "int32", Kind.FLOAT: "float32"}


def find(scene: Scene) -> Iterator[Hazard]:
    for call in scene.walk.calls("op"):
        place = _OPS.get(call.name.rpartition(".")[2]) if call.name.startswith("tensorflow.") else None
        if place is None or not isinstance(call.node, ast.Call) or len(call.node.args) != place + 2:
            continue
        if len(call.args) == place + 2 and _clash(*call.args[place:]):
            message = f"In a graph, {call.code} would not give its number the dtype of its tensor."
            yield Hazard(call, message, _typed(scene, call, *call.node.args[place:]))


def _clash(number: Value, tensor: Value) -> bool:
    if not number.only(Kind.INT, Kind.FLOAT) or number.staged or not tensor.only(values.TENSORS):
        return False
    return bool(tensor.dtypes) and any(tensor.dtypes != {_DEFAULTS[kind]} for kind in number.kinds)


def _typed(scene: Scene, call: facts.Call, number: ast.expr, tensor: ast.expr) -> Edit | None:
    """By the tensor's own dtype, which may be another in another run."""
    draft = Draft(call.module)
    name = hoist.named_first(scene, call, draft, tensor)
    if name is None:
        return None
    if name is not tensor:
        draft.replace(tensor, name)
    maker = library("constant" if isinstance(number, ast.Constant) else "convert_to_tensor")
    draft.wrap(number, "{maker}({inner}, {tensor}.dtype)", maker=maker, tensor=name)
    return draft.edit("gave a number the dtype of its tensor")


RULE = Rule(
    name="leading-number",
    summary="A number before a tensor sets the dtype of a graph op",
    reason="Eagerly, the `0` in `tf.maximum(0, x)` takes the dtype of `x`. In a graph it is an int32, and tracing fails. "
    "The number is converted to the tensor's dtype.",
    advice="Write the number in the tensor's dtype, or put the tensor first.",
    example="""
        def step(x):
            return tf.reduce_sum(tf.maximum(0, tf.cast(x, tf.float32) - 0.5))

        for _ in range(3):
            print(f"{step(tf.ones(3)):.4f}")
    """,
    harmless="""
        def step(x):
            return tf.reduce_sum(tf.maximum(tf.cast(x, tf.float32) - 0.5, 0))

        step(tf.ones(3))
    """,
    find=find,
)
