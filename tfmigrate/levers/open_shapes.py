"""Let inputs of many shapes share one trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tfmigrate.analysis.interpreter.facts import Fact, Iteration
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state.graphs import Option
from tfmigrate.analysis.state.scene import Aim, Scene
from tfmigrate.levers.base import Examples, Lever
from tfmigrate.rewrite import loops
from tfmigrate.rewrite.edit import Outcome
from tfmigrate.rewrite.plans import Plan


def option(scene: Scene, inside: Sequence[Fact]) -> Option:
    return Option("reduce_retracing", "True")


def improve(plan: Plan, again_with: Callable[[Lever], Plan]) -> Plan | None:
    """Unless that leaves less than half as much in the graph."""
    varies = plan.shapes or Outcome.OPENS_START in plan.outcomes
    if not varies and (plan.edited or not _has_growing_loop(plan)):
        return None
    opened = again_with(LEVER)
    return opened if opened.edited and 2 * opened.weight >= plan.weight else None


def _has_growing_loop(plan: Plan) -> bool:
    """If it is too long to unroll, only a size that is read as a tensor lets it into a graph."""
    return any(flow.grown(loops.node_of(loop)) for loop in plan.region.walk.of(Iteration))


_BATCHES = """
    def step(x):
        return tf.reduce_sum(tf.tanh(x)) / tf.reduce_max(x)

    for rows in {sizes}:
        print(f"{{step(tf.ones([rows, 2])):.4f}}")
"""
LEVER = Lever(
    name="open shapes",
    summary="`reduce_retracing=True` where inputs have many shapes; a size is then read with `tf.shape`, or in Python",
    examples=Examples(
        fires=(_BATCHES.format(sizes="range(1, 9)"),), quiet=(_BATCHES.format(sizes="[4] * 8"),)
    ),
    rank=40,
    aim=Aim(open_shapes=True),
    option=option,
    improve=improve,
)
