"""A clock is read once, while tracing."""

from __future__ import annotations

from collections.abc import Iterator

from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.rules.base import Bug, Hazard, Rule


def find(scene: Scene) -> Iterator[Hazard]:
    for call in scene.walk.calls("clock"):
        message = f"{call.code} would be read once, at trace time."
        # A callee that reads the clock twice is timing its own work, which has to stay between the two.
        once = sum(other.via == call.via for other in scene.walk.calls("clock")) == 1
        yield Hazard(call, message, silent=True, moves=once)


def bugs(case: Inspection) -> Iterator[Bug]:
    for call in case.walk.calls("clock"):
        yield Bug.lost(call, f"{call.code} is read once, at trace time.")


RULE = Rule(
    name="python-clock",
    summary="Clocks are read only once",
    reason="A graph would keep the time at which it was traced. Clock reads stay in Python, on the same side of the "
    "tensor work as before.",
    advice="Read the clock around the call.",
    example="""
        import time

        def step(x):
            started = time.perf_counter()
            y = tf.reduce_sum(tf.tanh(x * 2.0))
            return y, time.perf_counter() - started

        for _ in range(3):
            y, seconds = step(tf.ones(3))
            print(f"{y:.4f}", seconds > 0)
    """,
    harmless="""
        import time

        def step(x):
            return tf.reduce_sum(tf.tanh(x * 2.0))

        started = time.perf_counter()
        step(tf.ones(3))
    """,
    find=find,
    bugs=bugs,
)
