"""A tape outside a graph sees it as one op."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import tapes
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.cores import Core
from tfmigrate.rewrite.code import code
from tfmigrate.rewrite.edit import EagerWhen
from tfmigrate.rules.base import Hazard, Rule

_WHY = "In a graph, the tape would take these for two tensors."


def find(scene: Scene) -> Iterator[Hazard]:
    for fact in scene.walk.facts:
        tape = fact.receiver if isinstance(fact, facts.Call) else None
        if tape and tape.may_be(Kind.TAPE) and not tape.fresh:
            yield Hazard(fact, f"{fact.code} uses a tape from outside, which does not record inside a graph.")


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    for given in core.inputs:
        for node in given.nodes if given.value.holds(Kind.TAPE) else ():
            yield Hazard(
                scene.fact_at(node), f"`{given.name}` recorded eagerly, and cannot be used in a graph."
            )
    results = {name: scene.value_after(core.statements, name) for name in core.outputs}
    for name in (name for name, value in results.items() if value.holds(Kind.TAPE)):
        for statement in (s for s in core.statements if name in flow.binds(s)):
            yield Hazard(scene.fact_at(statement), f"`{name}` is used after code that has to stay in Python.")
    yield from _under_two_names(scene, core)
    if not scene.region.under_tape:
        return
    returned = [
        f.value
        for f in scene.found(facts.Syntax, core.statements)
        if isinstance(f.node, ast.Return) and not f.via
    ]
    if sum(map(_floats, results.values())) > 1 or any(value and _floats(value) > 1 for value in returned):
        message = (
            "A tape outside would get zeros in place of None, and no gradient from one result to another."
        )
        yield from (Hazard(scene.fact_at(s), message, last_resort=True) for s in core.statements)


def _under_two_names(scene: Scene, core: Core) -> Iterator[Hazard]:
    """A tensor that enters a graph twice becomes two, and a tape that watches one misses the other."""
    for call, tensor in tapes.watched(scene, core.statements):
        message = f"{call.code} would miss the same tensor where it enters the graph under another name."
        ways = _ways_in(scene, core)
        own = [way for way in ways if tensor.path and way.value.path == tensor.path]
        own = own or [way for way in ways if way.is_argument and way.node in ast.walk(call.anchor)]
        if len(own) > 1 and any(way.is_argument for way in own):
            yield Hazard(call, message)
            continue
        for way, other in itertools.product(own, ways):
            is_candidate = way is not other and other.is_taped and (way.is_argument or other.is_argument)
            if is_candidate and isinstance(way.node, ast.Name) and isinstance(other.node, ast.Name):
                if tapes.may_be_one(scene, way.node, other.node):
                    same = code("{a} is {b}", a=way.node.id, b=other.node.id)
                    yield Hazard(call, message, EagerWhen(same, _WHY))


@dataclass(frozen=True)
class _Way:
    """By which a tensor enters a graph: as an argument, or captured."""

    node: ast.AST
    value: Value
    is_argument: bool
    is_taped: bool


def _ways_in(scene: Scene, core: Core) -> list[_Way]:
    taped = {fact.node for fact in scene.found(facts.Fact, core.statements) if fact.taped}

    def is_taped(node: ast.AST) -> bool:
        return not taped.isdisjoint((node, *scene.module.ancestors(node)))

    inputs = [given for given in core.inputs if given.value.may_be(Kind.TENSOR)]
    ways = [_Way(given.nodes[0], given.value, True, any(map(is_taped, given.nodes))) for given in inputs]
    passed = {node for given in core.inputs for node in given.nodes}
    captured = {
        read.value.path: read
        for read in scene.found(facts.Read, core.statements)
        if read.taped and read.value.path and read.value.may_be(Kind.TENSOR) and read.node not in passed
    }
    own = (read for read in captured.values() if read.module is scene.module or read.holder)
    return ways + [_Way(read.node, read.value, False, True) for read in own]


def _floats(value: Value) -> int:
    if value.items is not None:
        return sum(map(_floats, value.items))
    if value.item:
        return 2 * _floats(value.item)
    return value.may_be(Kind.TENSOR) and (not value.dtypes or any("float" in dtype for dtype in value.dtypes))


RULE = Rule(
    name="outer-tape",
    summary="A tape outside a graph cannot see between its results",
    reason="To a tape outside it, a graph is one op. With several float results, gradients between them are lost, and "
    "a None becomes zeros. A tape cannot enter or leave a graph. Such code is converted together with its tape, or not at all. "
    "A call that passes a watched tensor under two names runs eagerly.",
    advice="Put the tape and its `gradient` call in one function, with no Python work between them.",
    example="""
        def step(x):
            features = tf.tanh(x * 2.0)
            return features, tf.reduce_sum(features * features)

        x = tf.Variable([0.1, 0.2])
        with tf.GradientTape() as tape:
            features, score = step(x)
        print(f"{tf.norm(tape.gradient(score, features)):.4f}")
    """,
    harmless="""
        def step(x):
            return tf.reduce_sum(tf.square(tf.tanh(x * 2.0)))

        x = tf.Variable([0.1, 0.2])
        with tf.GradientTape() as tape:
            score = step(x)
        tape.gradient(score, x)
    """,
    by_hand="""
        @tf.function
        def step(x):
            with tf.GradientTape() as tape:
                features = tf.tanh(x * 2.0)
                score = tf.reduce_sum(features * features)
            return tape.gradient(score, features)

        print(f"{tf.norm(step(tf.Variable([0.1, 0.2]))):.4f}")
    """,
    follows=True,
    find=find,
    at_boundary=at_boundary,
)
