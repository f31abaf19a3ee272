"""What analysis cannot see into may do anything."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import calls, facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state import footprint, library_state
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rules.base import Hazard, Note, Rule

_PROBLEMS = {
    "recursion": "calls itself, and tracing may never reach the case that ends it",
    "too deep": "is nested too deeply to follow",
    "decorator": "has a decorator that may do anything on each call",
    "cache": "caches its result, and would keep a tensor that exists only in the graph",
    "generator": "is a generator or a coroutine, which AutoGraph does not convert",
}


def find(scene: Scene) -> Iterator[Hazard]:
    for fact in scene.walk.facts:
        if isinstance(fact, facts.Call) and fact.effect == "unknown":
            yield Hazard(fact, _why_unknown(scene, fact), moves=footprint.is_given_only_data(fact))
        elif isinstance(fact, facts.Call) and fact.model.is_from_a_trace:
            yield _of_traced(scene, fact)
        elif isinstance(fact, facts.Enter) and fact.problem and not _only_walks_a_nest(scene, fact):
            yield Hazard(fact, f"{fact.function.name} {_PROBLEMS[fact.problem]}.")
        elif isinstance(fact, facts.Enter) and _lacks_autograph(scene, fact):
            yield Hazard(
                fact, f"{fact.function.name} turns AutoGraph off, and a tensor decides what it does."
            )
    for statement in scene.region.body if not scene.walk.complete else ():
        yield Hazard(scene.fact_at(statement), "It reaches too much code to analyse.")


def _lacks_autograph(scene: Scene, enter: facts.Enter) -> bool:
    function = enter.function
    makers = (getattr(decorator, "func", decorator) for decorator in function.decorators)
    if all(scene.project.resolve(function.module, maker) != calls.WITHOUT_AUTOGRAPH for maker in makers):
        return False
    inside = (fact for fact in scene.during(enter) if len(fact.via) > len(enter.via))
    return any(
        (isinstance(fact, facts.Use) and fact.role in ("test", "iterate") and fact.value.is_tensor)
        or (isinstance(fact, facts.Iteration) and fact.is_staged)
        for fact in inside
    )


def _only_walks_a_nest(scene: Scene, again: facts.Enter) -> bool:
    """It ran, hands on parts of what it was given, and does nothing but compute. A trace then ends where a call does."""
    call, observations = again.node, scene.region.analysis.observations
    if again.problem != "recursion" or not isinstance(call, ast.Call) or again.staged:
        return False
    counts = any(isinstance(part, ast.BinOp) for part in ast.walk(call))
    if counts or not observations.of_function(again.function).runs:
        return False
    entries = [
        own for own in scene.walk.of(facts.Enter) if own.function is again.function and own.node in again.via
    ]
    inside = scene.during(entries[0]) if entries else scene.walk.facts
    return not any(map(_does_more_than_compute, inside))


def _does_more_than_compute(fact: facts.Fact) -> bool:
    if isinstance(fact, facts.Call):
        is_own_list = fact.effect == "mutate" and fact.receiver and fact.receiver.fresh
        return fact.effect not in ("op", "pure") and not is_own_list
    return isinstance(fact, facts.Write | facts.Branch)


def _why_unknown(scene: Scene, call: facts.Call) -> str:
    seen = scene.region.analysis.observations.traced(call.module, call.node)
    if seen and seen["problem"]:
        return f"{call.code} was tried in a trace, and {seen['problem']}."
    return f"What {call.code} does could not be worked out, so it is not known to be safe to trace."


def _of_traced(scene: Scene, call: facts.Call) -> Hazard:
    """One trace saw one set of arguments, at one moment."""
    seen = scene.region.analysis.observations.traced(call.module, call.node)
    assert seen and seen["traced"] and isinstance(call.node, ast.Call)
    traced, leaves = seen["traced"], [leaf for value in call.arguments for leaf in value.leaves()]
    if (traced["packages"] or traced["gives"] == "answer") and any(leaf.dynamic for leaf in leaves):
        return Hazard(call, f"{call.code} may read a size that a graph learns only when it runs.")
    has_switch = any(leaf.may_be(Kind.BOOL) and not leaf.is_constant for leaf in leaves)
    if traced["may_print"] and (has_switch or traced["classes"]):
        return Hazard(call, f"{call.code} can be told to print or log, which a graph would do only once.")
    if site := library_state.changer(scene.region, traced):
        place = site[0].place(site[1])
        return Hazard(
            call, f"{call.code} would keep what it read at trace time, but {place} may change that."
        )
    name = f"`{call.module.as_written(call.node.func)}`"
    text = f"{name} has no model. It traced twice alike and changed nothing, but its private state is not watched."
    return Hazard(call, text, Note(text))


RULE = Rule(
    name="unresolved-call",
    summary="Calls that analysis cannot follow stay eager",
    reason="A function from another library, a cache, an unknown decorator or recursion may have effects that tracing "
    "would drop. A library's call that the workload ran is tried in a trace, and may enter the graph if it shows none. "
    "Any other stays in Python, and the work around it is converted.",
    advice="If the call is safe to trace, mark its line `# tfmigrate: ignore[unresolved-call]`; the result is still verified.",
    example="""
        import functools

        @functools.cache
        def positions(length):
            return tf.range(length, dtype=tf.float32)

        def step(x):
            return tf.reduce_sum(tf.tanh(x + positions(3)))

        for _ in range(3):
            print(f"{step(tf.ones(3)):.4f}")
    """,
    harmless="""
        def positions(length):
            return tf.range(length, dtype=tf.float32)

        def step(x):
            return tf.reduce_sum(tf.tanh(x + positions(3)))

        step(tf.ones(3))
    """,
    find=find,
)
