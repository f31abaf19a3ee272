"""An iterator from outside is advanced once, while tracing."""

from __future__ import annotations

from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.rules.base import Bug, Hazard, Rule


def find(scene: Scene) -> Iterator[Hazard]:
    for call in scene.walk.calls("next"):
        source = call.receiver or next(iter(call.args), None)
        if not (source and source.fresh):
            message = f"{call.code} would advance the iterator once, at trace time, and every call would get that item."
            # TensorFlow's own iterators do advance in a graph, and nothing here tells them from Python's.
            is_python = call.name == "builtins.next" and not call.result.has_tensor
            yield Hazard(call, message, silent=is_python and scene.is_observed, moves=True)
        elif call.staged:
            yield Hazard(
                call, f"{call.code} would advance the iterator once, however often a tensor lets it run."
            )
    for use in scene.walk.of(facts.Use):
        if use.role == "iterate" and not use.value.fresh and use.value.may_be(Kind.ITERATOR, Kind.DATASET):
            yield Hazard(use, f"{use.code} would be consumed once, at trace time.")


def bugs(case: Inspection) -> Iterator[Bug]:
    """TensorFlow's own iterators do advance in a graph, so it takes a Python one that analysis can see."""
    for call in case.walk.calls("next"):
        source = call.receiver or next(iter(call.args), None)
        is_python = call.result.only(values.DATA) and not call.result.has_tensor and not call.result.guessed
        if source and not source.fresh and is_python:
            yield Bug.lost(
                call, f"{call.code} advances the iterator once, at trace time, and every call gets that item."
            )


RULE = Rule(
    name="python-iterator",
    summary="Iterators are advanced only once",
    reason="`next()` runs while tracing, so a graph would keep the first item for ever. The read moves out of the graph.",
    advice="Take the item before the call and pass it in.",
    example="""
        def step(batches):
            return tf.reduce_sum(tf.tanh(tf.square(next(batches))))

        batches = (tf.fill([3], value) for value in (0.1, 0.2, 0.3))
        for _ in range(3):
            print(f"{step(batches):.4f}")
    """,
    harmless="""
        def step(x):
            scales = iter([0.1, 0.2])
            return tf.tanh(x * next(scales)) * next(scales)

        step(tf.ones(3))
    """,
    find=find,
    bugs=bugs,
)
