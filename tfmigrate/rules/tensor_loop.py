"""A loop is either unrolled while tracing or becomes `tf.while_loop`, and each has its demands."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Loop
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import buffers, collecting, groups, loops, rolling, vectorize
from tfmigrate.rewrite.edit import Edit
from tfmigrate.rules import python_result
from tfmigrate.rules.base import Hazard, Rule
from tfmigrate.rules.tensor_branch import agree

# Tracing costs a few milliseconds an op.
MAX_UNROLLED_OPS = 3000
_WORTH_A_GRAPH_LOOP = 8  # turns
_WORTH_A_TENSOR_ARRAY = 150  # ops


def find(scene: Scene) -> Iterator[Hazard]:
    batches = "vectorize" in scene.setting.levers
    guards_empty = batches and python_result.callers_show_the_type(scene)
    for loop in scene.walk.of(facts.Iteration):
        if batches and (edit := vectorize.loop(scene, loop, guards_empty)):
            yield Hazard(loop, "", edit, optional=True)
        elif "buffer" in scene.setting.levers and (edit := buffers.buffered(scene, loop)):
            yield Hazard(loop, "", edit, optional=True)
            continue
        if (
            loop.over.may_be(Kind.DATASET, Kind.ITERATOR)
            and not loop.over.fresh
            or loop.over.may_be(Kind.DATASET)
        ):
            yield Hazard(loop, f"{loop.code} reads its items as it goes, so it stays a Python loop.")
        elif loop.is_staged:
            yield from _in_graph_loop(scene, loop)
        else:
            yield from _unrolled(scene, loop)
    for call in scene.walk.calls("op") if batches else ():
        if call.name == "tensorflow.boolean_mask" and (edit := groups.by_label(scene, call)):
            yield Hazard(call, "", edit, optional=True)
    for use in scene.walk.of(facts.Use):
        if use.role == "iterate" and use.value.may_be(values.TENSORS):
            if batches and (edit := vectorize.comprehension(scene, use, guards_empty)):
                yield Hazard(use, "", edit, optional=True)
            yield Hazard(
                use,
                f"{use.code} is a tensor, and Python cannot iterate over one in a graph.",
                _unstack(use, use.value),
            )


def _unstack(fact: facts.Fact, over: Value, weight: int = 1) -> Edit | None:
    node = fact.node.iter if isinstance(fact.node, ast.For) else fact.node
    fits = not over.dynamic and over.length * weight <= MAX_UNROLLED_OPS
    return loops.unstacked(fact.module, node, over) if fits and isinstance(node, ast.expr) else None


def _in_graph_loop(scene: Scene, loop: facts.Iteration) -> Iterator[Hazard]:
    node = loop.node
    assert isinstance(node, Loop)
    inside = scene.during(loop)
    stops = any(isinstance(f.node, ast.Break | ast.Return) and f.via == loop.via for f in inside)
    unstack = _unstack(loop, loop.over, loop.weight) if isinstance(node, ast.For) and not stops else None
    if loops.is_tensor_range(scene, loop):
        unstack = None
    rolls = "graph loops" in scene.setting.levers or loop.over.dynamic
    if any(isinstance(f, facts.Call) and f.effect == "mutate" and f.via == loop.via for f in inside) or (
        isinstance(node, ast.For) and not loop.over.only(values.TENSORS)
    ):
        repair = rolling.into_graph(scene, loop) if rolls else None
        yield Hazard(loop, f"{loop.code} needs its items one by one in Python.", repair or unstack)
        return
    if rolls and not any(before is None or before.partial for before, _ in _needed(loop).values()):
        unstack = None
    if isinstance(node, ast.For) and flow.binds(node.target) & flow.live_after(loop.module, node):
        yield Hazard(loop, f"The variable of {loop.code} is read after the loop.", unstack)
    tested = flow.reads(node.test) if isinstance(node, ast.While) else set()
    broadcast = [name for name in _needed(loop) if loops.may_broadcast(scene, loop, name)]
    if broadcast and not loops.has_invariants(loop):
        message = (
            f"`{broadcast[0]}` would change its shape in a tensor loop, given an input of a higher rank."
        )
        yield Hazard(loop, message, unstack or loops.with_invariants(loop, broadcast))
    for name, (before, after) in _needed(loop).items():
        if before is None or before.partial:
            message = f"`{name}` has no value before a tensor loop that sets it."
            yield Hazard(loop, message, unstack or loops.placeholder(scene, loop, name, after))
        elif before.only(values.NUMBERS) and after.may_be(Kind.TENSOR):
            # The first test of a `while` decides whether AutoGraph makes a graph loop of it.
            if (
                name in tested
                or not agree(before, after.but(kinds=frozenset({Kind.TENSOR})))
                or after.ranks != {0}
                or unstack
            ):
                message = f"`{name}` starts as a Python number and becomes a tensor in the loop."
                yield Hazard(loop, message, unstack or loops.typed_start(scene, loop, name, after))
        elif not agree(before, after):
            yield Hazard(loop, f"`{name}` changes its type in a tensor loop.", unstack)
        elif name in flow.grown(node) and not loops.has_invariants(loop):
            yield Hazard(
                loop,
                f"`{name}` changes its shape in a tensor loop.",
                unstack or loops.with_invariants(loop, broadcast),
            )
        elif unstack and before.may_be(Kind.TENSOR) and after.ranks != {0}:
            # Broadcasting may give it another shape after the first turn.
            yield Hazard(loop, f"`{name}` may change its shape in a tensor loop.", unstack, optional=True)


def _needed(loop: facts.Iteration) -> dict[str, tuple[Value | None, Value]]:
    assert isinstance(loop.node, Loop)
    needed = flow.live_after(loop.module, loop.node) | flow.needs([loop.node])
    return {name: sides for name, sides in loop.carried.items() if name in needed}


def _unrolled(scene: Scene, loop: facts.Iteration) -> Iterator[Hazard]:
    node = loop.node
    assert isinstance(node, Loop)
    activity = scene.region.analysis.observations.of_loop(loop.module, node)
    turns = activity.longest or loops.constant_turns(scene, loop)
    exits = [
        f for f in scene.during(loop) if isinstance(f.node, ast.Break | ast.Return) and f.via == loop.via
    ]
    if any(
        guard.staged and loop.module.contains(node, guard.node) for fact in exits for guard in fact.guards
    ):
        yield Hazard(loop, f"A tensor decides when {loop.code} stops.", rolling.into_graph(scene, loop))
    elif activity.cut or turns * loop.weight > MAX_UNROLLED_OPS or (_never_ends(node) and not exits):
        repair = (
            rolling.into_graph(scene, loop)
            if "graph loops" in scene.setting.levers and not activity.cut
            else None
        )
        yield Hazard(loop, f"{loop.code} is too long to unroll while tracing.", repair)
    elif "graph loops" in scene.setting.levers and turns >= _WORTH_A_GRAPH_LOOP and loop.weight:
        is_plain = not collecting.lists(scene, loop)
        if (is_plain or turns * loop.weight >= _WORTH_A_TENSOR_ARRAY) and (
            edit := rolling.into_graph(scene, loop)
        ):
            yield Hazard(loop, "", edit, optional=True)


def _never_ends(loop: Loop) -> bool:
    return isinstance(loop, ast.While) and isinstance(loop.test, ast.Constant)


RULE = Rule(
    name="tensor-loop",
    summary="Loops over tensors need steady types, and long loops unroll",
    reason="A loop over a tensor becomes `tf.while_loop`, whose variables must keep their dtype and shape, and a Python "
    "loop is unrolled. A sum, product, extreme, count or list over rows becomes batched ops, and a mask for each label "
    "one segment sum. Other loops get tensor starting values, shape invariants, a `tf.TensorArray` for a list that is "
    "only stacked, or `tf.unstack`. A long or data-fed loop stays in Python, and its body is converted.",
    advice="Start each loop variable as a tensor of its final dtype and shape, or write the batched op.",
    example="""
        def step(x):
            total = 0.0
            for row in x:
                total += tf.reduce_mean(row)
            return total

        for _ in range(3):
            print(f"{step(tf.ones([4, 3])):.4f}")
    """,
    goes_first=True,
    find=find,
)
