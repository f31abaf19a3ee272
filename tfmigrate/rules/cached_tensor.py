"""A tensor that is made while tracing belongs to that one graph, and is of no use to keep."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state import caches
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness.inspection import Inspection, is_plain_store
from tfmigrate.rewrite.code import code
from tfmigrate.rewrite.edit import Draft
from tfmigrate.rules.base import Bug, Hazard, Rule


def find(scene: Scene) -> Iterator[Hazard]:
    for write in caches.of(scene):
        statement = write.module.statement(write.node)
        if not caches.is_outside_the_graph(scene.project, write.module, statement):
            lifted = code("with tf.init_scope():\n    {statement}", statement=statement)
            edit = Draft(write.module).replace(statement, lifted).edit(f"made {write.code} outside the graph")
            yield Hazard(write, f"{write.code} would keep a tensor of the first trace's graph.", edit)


def bugs(case: Inspection) -> Iterator[Bug]:
    for write in case.walk.of(facts.Write):
        is_kept = isinstance(write.node, ast.Attribute) and write.holder and not write.holder.fresh
        is_symbolic = write.value.only(Kind.TENSOR) and not write.value.guessed
        if is_kept and is_symbolic and is_plain_store(write) and case.starts.hold_for(write):
            yield Bug(write, f"{write.code} keeps a tensor of the first trace, which no later trace can use.")


_CELL = """
        class Cell:
            def __init__(self):
                self.kernel = tf.Variable(tf.fill([3, 3], 0.5))
                self.mask = {start}

            def __call__(self, x):
                {first}return tf.tanh(x @ (self.kernel * self.mask))

        cell = Cell()

        def step(x):
            return tf.reduce_sum(cell(cell(x)))

        for rows in (1, 2):
            print(f"{{step(tf.ones([rows, 3])):.4f}}")
"""
_MASK = "tf.linalg.band_part(tf.ones_like(self.kernel), -1, 0)"
RULE = Rule(
    name="cached-tensor",
    summary="A tensor that is kept on first use dies with its graph",
    reason="A mask or a table that the first call stores for later ones is a symbolic tensor while tracing, and the "
    "next trace fails on it. Where it is made of constants and shapes alone, `tf.init_scope` makes it outside the graph.",
    advice="Make it in the constructor, or under `with tf.init_scope():`.",
    example=_CELL.format(
        start="None", first=f"if self.mask is None:\n{' ' * 20}self.mask = {_MASK}\n{' ' * 16}"
    ),
    harmless=_CELL.format(start=_MASK, first=""),
    goes_first=True,
    find=find,
    bugs=bugs,
)
