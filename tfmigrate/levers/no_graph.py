"""Vectorize, and leave the function eager: a few batched ops may cost less than a call into a graph."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator

from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers import vectorize
from tfmigrate.levers.base import Examples, Lever, Search
from tfmigrate.rewrite import edit
from tfmigrate.rewrite.edit import Edit, Unwritable
from tfmigrate.rewrite.plans import Needs, Plan
from tfmigrate.rewrite.revision import Revision


def variants(search: Search) -> Iterator[Plan]:
    region = search.region
    if graphs.of(region) or isinstance(region.node, ast.Lambda):
        return
    revision = Revision(region)
    with contextlib.suppress(Unwritable):
        while True:
            scene = Scene.of(revision.region, search.setting)
            own = [
                change
                for fact, change in vectorize.edits(scene, with_map=False)
                if isinstance(change, Edit) and not fact.via
            ]
            if not own:
                break
            revision = revision.after(edit.compatible(own))
    if revision.made:
        yield Plan(
            region,
            revision.region.project,
            labels=(*dict.fromkeys(revision.labels), "left it eager"),
            levers=frozenset({LEVER.name}),
            pulled=frozenset({LEVER.name, vectorize.LEVER.name}),
            needs=LEVER.needs,
            weight=revision.region.walk.weight(),
            coverage=1.0,
        )


_ROWS = """
    def step(x):
        total = 0.0
        for row in x:
            total += {term}
        return total

    print(f"{{step(tf.ones([4, 2, 2])):.4f}}")
"""
LEVER = Lever(
    name="no graph",
    summary="Vectorizes, and leaves the function eager",
    examples=Examples(
        fires=(_ROWS.format(term="tf.reduce_mean(row)"),),
        quiet=(_ROWS.format(term="tf.reduce_mean(row @ row)"),),
    ),
    rank=60,
    needs=Needs(is_plain_python=True),
    variants=variants,
)
