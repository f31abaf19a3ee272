"""NumPy's and Python's random numbers are drawn once, while tracing."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.rules.base import Bug, Hazard, Rule


def find(scene: Scene) -> Iterator[Hazard]:
    for call in scene.walk.calls("random"):
        message = f"{call.code} would run once, at trace time, and every call would get the same numbers."
        yield Hazard(call, message, silent=True, moves=True)


def bugs(case: Inspection) -> Iterator[Bug]:
    for call in case.walk.calls("random"):
        if not _only_starts_something(call):
            yield Bug.lost(
                call, f"{call.code} runs once, at trace time, and every call gets the same numbers."
            )


def _only_starts_something(call: facts.Call) -> bool:
    """It gives an op its seed or its name, or a variable its first value."""
    for outer in call.module.enclosing(call.node):
        if isinstance(outer, ast.keyword) and outer.arg in ("seed", "name"):
            return True
        if isinstance(outer, ast.Call) and last_word(outer.func) == "Variable":
            return True
    return last_word(getattr(call.node, "func", None)) in ("seed", "default_rng", "RandomState", "uuid4")


RULE = Rule(
    name="python-random",
    summary="NumPy and Python random numbers are drawn only once",
    reason="Tracing runs Python code once and stores its results as constants, so every call would reuse one draw. "
    "The draw moves out of the graph and is passed in, in the same order. Where only a callee knows its size, the "
    "graph calls back for it with `tf.py_function`.",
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
    bugs=bugs,
)
