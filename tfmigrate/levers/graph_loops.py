"""Keep a Python loop a loop in the graph: it is traced once, where unrolling traces every iteration."""

from __future__ import annotations

from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.state import counting
from tfmigrate.analysis.state.scene import Aim, Scene
from tfmigrate.levers.base import Examples, Lever, Tried
from tfmigrate.rewrite import collecting, loops, rolling
from tfmigrate.rewrite.edit import Edit
from tfmigrate.rewrite.refusal import Refusal
from tfmigrate.rules import tensor_loop

_WORTH_A_GRAPH_LOOP = 8  # iterations
_WORTH_A_TENSOR_ARRAY = 150  # ops


def edits(scene: Scene) -> Iterator[tuple[facts.Fact, Edit | Refusal]]:
    for loop in scene.walk.of(facts.Iteration):
        if not loop.is_staged and not tensor_loop.is_fed(loop) and _is_worth_rolling(scene, loop):
            edit = rolling.into_graph(scene, loop)
            yield loop, edit


def _is_worth_rolling(scene: Scene, loop: facts.Iteration) -> bool:
    activity = scene.region.analysis.observations.of_loop(loop.module, loops.node_of(loop))
    count = activity.longest or counting.turns(scene, loop)
    ops = count * loop.weight
    if activity.cut or not ops:
        return False
    if ops > tensor_loop.MAX_UNROLLED_OPS:
        return True
    return count >= _WORTH_A_GRAPH_LOOP and (
        ops >= _WORTH_A_TENSOR_ARRAY or not collecting.lists(scene, loop)
    )


_ITERATION = """
    def step(x):
        for _ in range({count}):
            x = tf.tanh(x @ x)
        return x

    print(step(tf.eye(2)).numpy().round(4).tolist())
"""
LEVER = Lever(
    name="graph loops",
    summary="`range`, `zip` and `enumerate` become `tf.range`, and a list that is only stacked a `tf.TensorArray`",
    examples=Examples(fires=(_ITERATION.format(count=30),), quiet=(_ITERATION.format(count=3),)),
    rank=30,
    tried=Tried.COMBINED,
    aim=Aim(rolled_loops=True),
    waived_with="tensor-loop",
    edits=edits,
)
