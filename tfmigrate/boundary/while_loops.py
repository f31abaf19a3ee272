"""Spell a graph loop out as `tf.while_loop` where AutoGraph will not see it: Keras 3 runs a layer's `call` as it is."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import nonnegative
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import loops, naming
from tfmigrate.rewrite.code import Blank, Comment, code
from tfmigrate.rewrite.edit import Draft, Edit

_REASON = Comment("A `for` would need AutoGraph, which Keras does not use.")
_BODY = """\
def {advance}({t}, {carried}):
    {body}
    return {t} + 1, {carried}"""
_LOOP = """\
{steps} = {limit}
{t}, {carried} = tf.while_loop(lambda {t}, *_: {t} < {steps}, {advance}, (tf.constant(0), {carried}))"""


def under_keras(scene: Scene, inside: Sequence[facts.Fact]) -> Iterator[Edit]:
    """These come after all analysis, which has made each loop fit for a graph in the form that AutoGraph takes."""
    if scene.region.analysis.observations.has_keras_2_layer:
        return
    staged = (fact for fact in inside if isinstance(fact, facts.Iteration) and fact.is_staged)
    for loop in {loop.node: loop for loop in staged if _is_under_a_layer(scene, loop)}.values():
        if edit := _spelled_out(scene, loop):
            yield edit


def _is_under_a_layer(scene: Scene, loop: facts.Iteration) -> bool:
    calls = (call for call in scene.found(facts.Call, [loop.top]) if call.node in loop.via)
    return not loop.in_graph and any(call.receiver and call.receiver.may_be(values.KERAS) for call in calls)


def _spelled_out(scene: Scene, loop: facts.Iteration) -> Edit | None:
    match loop.node:
        case ast.For(ast.Name(counter), ast.Call(_, [limit], []), body, []) as node:
            if not loops.is_tensor_range(scene, loop) or not _counts_from_zero(scene, loop, limit):
                return None
        case _:
            return None
    carried = [name for name in loops.needed(loop) if name != counter]
    if not carried or counter == "_" or not _can_be_a_function(loop, counter, body):
        return None
    advance = naming.fresh(scene, "advance", "loop_body", scope=loop.scope)
    steps = naming.fresh(scene, "steps", "iterations", scope=loop.scope)
    function = code(_BODY, advance=advance, t=counter, carried=carried, body=body)
    run = code(_LOOP, advance=advance, t=counter, carried=carried, steps=steps, limit=limit)
    draft = Draft(loop.module).replace(node, Blank(), function, Blank(), _REASON, run)
    return draft.edit("spelled a loop out as tf.while_loop")


def _counts_from_zero(scene: Scene, loop: facts.Iteration, limit: ast.expr) -> bool:
    """In int32. `tf.range` raises an error for a limit below zero, unless it stands for a `range`."""
    value = scene.value(limit)
    is_rolled = loop.module.origin(getattr(loops.node_of(loop), "iter", limit)) is None
    is_whole = value.only(Kind.INT) or value.dtype == "int32"
    return is_whole and (is_rolled or nonnegative.never_negative(scene, loop.module, limit))


def _can_be_a_function(loop: facts.Iteration, counter: str, body: list[ast.stmt]) -> bool:
    """A bare `super()` means something else in one."""
    node, bound = loops.node_of(loop), flow.binds(*body)
    if any(map(flow.jumps, body)) or loops.has_invariants(loop) or "super" in flow.reads(node):
        return False
    is_counter_free = counter not in bound | flow.live_after(loop.module, node)
    return is_counter_free and (bound | {counter}).isdisjoint(flow.shared(loop.module, loop.scope))
