"""A loop is either unrolled while tracing or becomes `tf.while_loop`, and each has its demands."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import counting, shape_changes
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.state.shape_changes import Risk
from tfmigrate.rewrite import loops, rolling
from tfmigrate.rewrite.edit import Edit
from tfmigrate.rules.base import Hazard, Rule
from tfmigrate.rules.tensor_branch import agree

# Tracing costs a few milliseconds an op.
MAX_UNROLLED_OPS = 3000


def find(scene: Scene) -> Iterator[Hazard]:
    for loop in scene.walk.of(facts.Iteration):
        if is_fed(loop):
            yield Hazard(loop, f"{loop.code} reads its items as it goes, so it stays a Python loop.")
        elif loop.is_staged:
            yield from _in_graph_loop(scene, loop)
        else:
            yield from _unrolled(scene, loop)
    for use in scene.walk.of(facts.Use):
        if use.role == "iterate" and use.value.may_be(values.TENSORS):
            message = f"{use.code} is a tensor, and Python cannot iterate over one in a graph."
            yield Hazard(use, message, _unstack(use, use.value))


def is_fed(loop: facts.Iteration) -> bool:
    """By a dataset, or by an iterator from outside."""
    return loop.over.may_be(Kind.DATASET) or (loop.over.may_be(Kind.ITERATOR) and not loop.over.fresh)


def _unstack(fact: facts.Fact, over: Value, weight: int = 1) -> Edit | None:
    node = fact.node.iter if isinstance(fact.node, ast.For) else fact.node
    fits = not over.dynamic and over.length * weight <= MAX_UNROLLED_OPS
    return loops.unstacked(fact.module, node, over) if fits and isinstance(node, ast.expr) else None


def _exits(scene: Scene, loop: facts.Iteration) -> list[facts.Fact]:
    own = (fact for fact in scene.during(loop) if fact.via == loop.via)
    return [fact for fact in own if isinstance(fact.node, ast.Break | ast.Return)]


def _in_graph_loop(scene: Scene, loop: facts.Iteration) -> Iterator[Hazard]:
    node, needed = loops.node_of(loop), loops.needed(loop)
    if loop.over.forms:
        yield Hazard(
            loop, f"{loop.code} may go over a {min(loop.over.forms)} tensor, whose rows differ in shape."
        )
        return
    can_unroll = (
        isinstance(node, ast.For) and not _exits(scene, loop) and not loops.is_tensor_range(scene, loop)
    )
    unstack = _unstack(loop, loop.over, loop.weight) if can_unroll else None
    stays_a_loop = scene.setting.aim.rolled_loops or loop.over.dynamic
    if _needs_python_items(scene, loop):
        repair = rolling.into_graph(scene, loop) if stays_a_loop else None
        yield Hazard(loop, f"{loop.code} needs its items one by one in Python.", repair or unstack or repair)
        return
    if stays_a_loop and all(before and not before.partial for before, _ in needed.values()):
        unstack = None
    if isinstance(node, ast.For) and flow.binds(node.target) & flow.live_after(loop.module, node):
        yield Hazard(loop, f"The variable of {loop.code} is read after the loop.", unstack)
    risks = {name: _risk(scene, loop, name) for name in needed}
    broadcast = [name for name in needed if _is_left_open(scene, loop, name, risks[name])]
    if broadcast:
        message = f"`{broadcast[0]}` could change its shape in a tensor loop, given inputs of other shapes."
        if scene.setting.aim.compiled and Risk.SHOWN in risks.values():
            yield Hazard(loop, message, unstack)  # XLA has no open shapes
        elif not loops.has_invariants(loop):
            yield Hazard(loop, message, unstack or loops.with_invariants(loop, broadcast))
    for name in needed:
        if hazard := _in_carried(scene, loop, name, unstack, broadcast):
            yield hazard


def _risk(scene: Scene, loop: facts.Iteration, name: str) -> Risk:
    before, after = loop.carried[name]
    if before is None or not after.may_be(Kind.TENSOR) or name in flow.grown(loops.node_of(loop)):
        return Risk.NONE
    is_of_an_edit = not loop.module.original.mentions(name)
    if is_of_an_edit or loops.is_padded(loop.scope, name):
        return Risk.NONE
    return shape_changes.in_loop(scene, loop, name)


def _is_left_open(scene: Scene, loop: facts.Iteration, name: str, risk: Risk) -> bool:
    if risk is Risk.SHOWN or loops.may_broadcast(scene, loop, name):
        return True
    # Layers need to know the rank, and XLA gains nothing by an open shape.
    receivers = (call.receiver for call in scene.walk.of(facts.Call) if call.receiver)
    can_be_open = not scene.setting.aim.compiled and not any(r.may_be(Kind.LAYER) for r in receivers)
    return risk is Risk.POSSIBLE and can_be_open and loop.carried[name][1].ranks != {0}


def _needs_python_items(scene: Scene, loop: facts.Iteration) -> bool:
    if isinstance(loop.node, ast.For) and not loop.over.only(values.TENSORS):
        return True
    calls = (fact for fact in scene.during(loop) if isinstance(fact, facts.Call))
    return any(call.effect == "mutate" and call.via == loop.via for call in calls)


def _in_carried(
    scene: Scene, loop: facts.Iteration, name: str, unstack: Edit | None, broadcast: list[str]
) -> Hazard | None:
    before, after = loop.carried[name]
    if before is None or before.partial:
        message = f"`{name}` has no value before a tensor loop that sets it."
        return Hazard(loop, message, unstack or loops.placeholder(scene, loop, name, after))
    if before.only(values.NUMBERS) and after.may_be(Kind.TENSOR):
        if not unstack and _can_start_in_python(loop, name, before, after):
            return None
        message = f"`{name}` starts as a Python number and becomes a tensor in the loop."
        return Hazard(loop, message, unstack or loops.typed_start(scene, loop, name, after))
    if not agree(before, after):
        return Hazard(loop, f"`{name}` changes its type in a tensor loop.", unstack)
    if name in flow.grown(loops.node_of(loop)) and not loops.has_invariants(loop):
        message = f"`{name}` changes its shape in a tensor loop."
        return Hazard(loop, message, unstack or loops.with_invariants(loop, broadcast))
    if unstack and before.may_be(Kind.TENSOR) and after.ranks != {0}:
        # Broadcasting may give it another shape after the first iteration.
        return Hazard(loop, f"`{name}` may change its shape in a tensor loop.", unstack, optional=True)
    return None


def _can_start_in_python(loop: facts.Iteration, name: str, before: Value, after: Value) -> bool:
    # The first test of a `while` decides whether AutoGraph makes a graph loop of it.
    if isinstance(loop.node, ast.While) and name in flow.reads(loop.node.test):
        return False
    return after.ranks == {0} and agree(before, after.but(kinds=frozenset({Kind.TENSOR})))


def _unrolled(scene: Scene, loop: facts.Iteration) -> Iterator[Hazard]:
    node, exits = loops.node_of(loop), _exits(scene, loop)
    guards = [guard for fact in exits for guard in fact.guards]
    if any(guard.staged and loop.module.contains(node, guard.node) for guard in guards):
        yield Hazard(loop, f"A tensor decides when {loop.code} stops.", rolling.into_graph(scene, loop))
        return
    activity = scene.region.analysis.observations.of_loop(loop.module, node)
    count = activity.longest or counting.turns(scene, loop)
    never_ends = isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and not exits
    # The walk adds up all that an item could be, and a stack of layers is no longer than its model is deep.
    weight = min(loop.weight, activity.ops / activity.runs) if activity.runs else loop.weight
    is_a_stack = bool(loop.over.item and loop.over.item.only(Kind.LAYER))
    if activity.cut or never_ends or (count * weight > MAX_UNROLLED_OPS and not is_a_stack):
        yield Hazard(loop, f"{loop.code} is too long to unroll while tracing.")


RULE = Rule(
    name="tensor-loop",
    summary="Loops over tensors need steady types, and long loops unroll",
    reason="A loop over a tensor becomes `tf.while_loop`, whose variables must keep their dtype and shape, and a Python "
    "loop is unrolled. A sum, product, extreme, count or list over rows becomes batched ops, and a mask for each label "
    "one segment sum. Other loops get tensor starting values, shape invariants, a `tf.TensorArray` for a list that is "
    "only stacked, or `tf.unstack`. A long or data-fed loop stays in Python, and its body is converted. Keras 3 runs a "
    "layer's `call` without AutoGraph, so a counted graph loop there is written as `tf.while_loop`.",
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
    harmless="""
        def step(x):
            for _ in range(3):
                x = tf.tanh(x * 2.0)
            return x

        step(tf.ones([4, 3]))
    """,
    goes_first=True,
    find=find,
)
