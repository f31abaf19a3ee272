"""What analysis cannot see into may do anything."""

from __future__ import annotations

from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.state import footprint
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rules.base import Hazard, Rule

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
            yield Hazard(
                fact,
                f"What {fact.code} does could not be worked out, so it is not known to be safe to trace.",
                moves=footprint.is_given_only_data(fact),
            )
        elif isinstance(fact, facts.Enter) and fact.problem:
            yield Hazard(fact, f"{fact.function.name} {_PROBLEMS[fact.problem]}.")
    for statement in scene.region.body if not scene.walk.complete else ():
        yield Hazard(scene.fact_at(statement), "It reaches too much code to analyse.")


RULE = Rule(
    name="unresolved-call",
    summary="Calls that analysis cannot follow stay eager",
    reason="A function from another library, a cache, an unknown decorator or recursion may have effects that tracing "
    "would drop. The call stays in Python, and the work around it is converted.",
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
