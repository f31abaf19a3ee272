"""A NumPy argument arrives in a graph as a tensor of its own dtype."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import conversions
from tfmigrate.boundary.cores import Convert, Core, Input
from tfmigrate.rewrite.code import code, library
from tfmigrate.rewrite.edit import Edit
from tfmigrate.rules.base import Hazard, Rule

_SMALL_NUMBERS = (-2, -1, 1, 2)


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    for given in core.inputs:
        if whole := _as_one_tensor(scene, core, given):
            yield Hazard(scene.fact_at(given.nodes[0]), "", whole, optional=True)
        if not given.value.holds(Kind.ARRAY):
            continue
        consumed = [use for use in conversions.uses(scene, core, given) if use.value.may_be(Kind.ARRAY)]
        message = f"`{given.name}` is a NumPy value, and would arrive in the graph as a tensor."
        if any(use.role not in ("operand", "data") and not _suits_a_tensor(scene, use) for use in consumed):
            yield from (Hazard(read, message) for read in conversions.python_reads(scene, core, given))
        elif mixed := [use for use in consumed if use.partner and _may_differ(scene, use.value, use.partner)]:
            repair = conversions.as_tensor(scene, core, given) or _casts(scene, mixed)
            if repair:
                yield Hazard(scene.fact_at(given.nodes[0]), message, repair)
            else:
                yield from (Hazard(use, message) for use in consumed if use.role == "operand")


def _suits_a_tensor(scene: Scene, use: facts.Use) -> bool:
    """Such as `1 - labels` in a callee, where no shell can do it first. A graph may fold or regroup any other number."""
    match use.module.parent(use.node):
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult(), right) if (
            use.via and use.role == "arithmetic"
        ):
            number = scene.value(right if left is use.node else left)
            is_small = number.is_constant and number.constant in _SMALL_NUMBERS
            has_axes = bool(use.value.ranks) and 0 not in use.value.ranks
            return is_small and has_axes and use.value.dtype in ("float32", "float64")
    return False


def _as_one_tensor(scene: Scene, core: Core, given: Input) -> Convert | None:
    """A list that the graph would only join. Each of its arrays would be an argument, which costs more than the ops."""
    seen = scene.region.analysis.observations.at(scene.module, given.nodes[0]) if given.nodes else None
    if not seen or not seen.only(Kind.LIST) or not seen.holds(Kind.ARRAY) or given.value.has_tensor:
        return None
    calls = {call.node: call for call in scene.found(facts.Call, core.statements)}
    reads = [node for node in given.nodes if not scene.value(node).only(Kind.TENSOR)]
    call = calls.get(scene.module.parent(reads[0]) or reads[0]) if len(reads) == 1 else None
    if call is None or not _only_joins(call):
        return None
    if len(call.arguments) == 1:
        return Convert(given.name, code("tf.convert_to_tensor({value})"))
    asked = next((use.partner for use in scene.uses_of(reads, core.statements)), None)
    is_named = all(scene.project.resolve(scene.module, own) for own in _options(call))
    if not asked or not asked.dtype or not is_named:
        return None
    return Convert(given.name, code("tf.convert_to_tensor({value}, {dtype})", dtype=library(asked.dtype)))


def _options(call: facts.Call) -> list[ast.expr]:
    assert isinstance(call.node, ast.Call)
    return [*call.node.args[1:], *(keyword.value for keyword in call.node.keywords)]


def _only_joins(call: facts.Call) -> bool:
    is_plain_stack = call.name == "tensorflow.stack" and len(call.arguments) == 1
    return is_plain_stack or call.name == "tensorflow.convert_to_tensor"


def _casts(scene: Scene, mixed: list[facts.Use]) -> Edit | None:
    """In a callee or under a tape, where the shell cannot take the op over."""
    if not all(use.via or use.taped for use in mixed):
        return None
    return conversions.casts(scene, mixed, "cast an array where it meets a tensor")


def _may_differ(scene: Scene, array: Value, tensor: Value) -> bool:
    """With no run to go by, an array's dtype is a guess. A survey counts only a known difference."""
    if not scene.region.analysis.may_guess:
        return True
    return array.dtype != tensor.dtype if array.dtype and tensor.dtype else scene.is_observed


RULE = Rule(
    name="numpy-argument",
    summary="NumPy arguments become tensors of their own dtype",
    reason="Eagerly, a float64 array that meets a float32 tensor takes its dtype. As an argument of a graph it is a "
    "float64 tensor, without NumPy's methods. It is converted at the call, and NumPy work on it stays outside.",
    advice="Convert the array with tf.convert_to_tensor before the call.",
    example="""
        weights = tf.constant([1.0, 2.0, 3.0])

        def step(features):
            return tf.reduce_sum(tf.tanh(weights * features))

        for _ in range(3):
            print(f"{step(np.array([0.1, 0.2, 0.3])):.4f}")
    """,
    harmless="""
        weights = tf.constant([1.0, 2.0, 3.0])

        def step(features):
            return tf.reduce_sum(tf.tanh(weights * features))

        step(np.ones(3, "float32"))
    """,
    at_boundary=at_boundary,
)
