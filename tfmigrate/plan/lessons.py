"""A line at which a plan failed to trace is a hazard for the next plan."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rules.base import Hazard, Rule


def _find(scene: Scene) -> Iterator[Hazard]:
    """Python can run the line as it did before: around the graph, or called back from it."""
    lessons = {replace(place, column=1): message for place, message in scene.setting.untraceable}
    for fact in scene.walk.facts if lessons else ():
        if isinstance(fact, facts.Call | facts.Operation) and isinstance(fact.node, ast.expr):
            if message := lessons.get(replace(fact.module.place(fact.node), column=1)):
                yield Hazard(fact, message, moves=True)


# No search of the source finds this, so it is not among the rules.
UNTRACEABLE = Rule(
    name="untraceable",
    summary="",
    reason="",
    advice="Change that line, or keep it in Python with `# tfmigrate: ignore`. --pdb opens a debugger there.",
    example="",
    harmless="",
    find=_find,
)
