"""NumPy's and Python's random numbers are drawn once, while tracing."""

from __future__ import annotations

from collections.abc import Iterator

from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import callbacks, lift
from tfmigrate.rules.base import Hazard, Rule


def find(scene: Scene) -> Iterator[Hazard]:
    for call in scene.walk.calls("random"):
        message = f"{call.code} would run once, at trace time, and every call would get the same numbers."
        repair = lift.to_caller(scene, call) or callbacks.drawn_on_each_call(scene, call)
        yield Hazard(call, message, repair, silent=True)


RULE = Rule(
    name="python-random",
    summary="NumPy and Python random numbers are drawn only once",
    reason="Tracing runs Python code once and stores its results as constants, so every call would reuse one draw. "
    "The draw moves out of the graph and is passed in, in the same order. Where only a callee knows its size, the "
    "graph calls back for it with `tf.numpy_function`.",
    advice="Draw before the call and pass the values in, or use tf.random.",
    example="""
        rng = np.random.default_rng(0)

        def step(x):
            noisy = x + rng.normal(size=3).astype("float32")
            return tf.reduce_sum(tf.tanh(noisy))

        for _ in range(3):
            print(f"{step(tf.ones(3)):.4f}")
    """,
    harmless="""
        noise = np.random.default_rng(0).normal(size=3).astype("float32")

        def step(x):
            return tf.reduce_sum(tf.tanh(x + noise))

        step(tf.ones(3))
    """,
    find=find,
)
