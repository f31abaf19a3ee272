"""A NumPy argument arrives in a graph as a tensor of its own dtype."""

from __future__ import annotations

from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import conversions
from tfmigrate.boundary.cores import Core
from tfmigrate.rewrite.edit import Edit
from tfmigrate.rules.base import Hazard, Rule


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    for given in core.inputs:
        if not given.value.holds(Kind.ARRAY):
            continue
        consumed = [use for use in conversions.uses(scene, core, given) if use.value.may_be(Kind.ARRAY)]
        message = f"`{given.name}` is a NumPy value, and would arrive in the graph as a tensor."
        if any(use.role not in ("operand", "data") for use in consumed):
            yield from (Hazard(read, message) for read in conversions.python_reads(scene, core, given))
        elif mixed := [use for use in consumed if use.partner and _may_differ(scene, use.value, use.partner)]:
            repair = conversions.as_tensor(scene, core, given) or _casts(scene, mixed)
            if repair:
                yield Hazard(scene.fact_at(given.nodes[0]), message, repair)
            else:
                yield from (Hazard(use, message) for use in consumed if use.role == "operand")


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
