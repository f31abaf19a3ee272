"""Unroll a loop for each of a few lengths. A graph loop shares one trace, but each iteration of it costs more."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.levers.base import Examples, Lever, Search
from tfmigrate.rewrite.edit import Outcome
from tfmigrate.rewrite.plans import Needs, Plan

_MOST_SHAPES = 24


def variants(search: Search) -> Iterator[Plan]:
    plainest = search.found[0]
    if not plainest.shapes or not plainest.edited or not any(search.region.walk.of(facts.Iteration)):
        return
    plan = search.plan(*search.usual, LEVER, improve=False)
    if plan.shapes <= _MOST_SHAPES and Outcome.ROLLS not in plan.outcomes:
        yield replace(plan, pulled=plan.pulled | {LEVER.name}, needs=plan.needs | LEVER.needs)


_RECURRENCE = """
    def step(x):
        h = tf.zeros([])
        for t in range(x.shape[0]):
            h = tf.tanh(h + x[t])
        return h

    for length in range(2, {limit}):
        print(f"{{step(tf.ones(length)):.4f}}")
"""
LEVER = Lever(
    name="fixed shapes",
    summary=f"For up to {_MOST_SHAPES} shapes, a loop is unrolled, with a trace for each",
    examples=Examples(fires=(_RECURRENCE.format(limit=9),), quiet=(_RECURRENCE.format(limit=40),)),
    rank=70,
    needs=Needs(traces_often=True),
    variants=variants,
)
