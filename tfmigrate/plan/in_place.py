"""Repair a graph that Keras makes, where the Python numbers that it freezes can be kept in variables."""

from __future__ import annotations

from collections.abc import Sequence

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.plan.bugs import Fault
from tfmigrate.rewrite import apply, numbers
from tfmigrate.rewrite.edit import Unwritable
from tfmigrate.rewrite.plans import Plan


def plan(analysis: Analysis, faults: Sequence[Fault], setting: Setting) -> Plan | None:
    """None unless it repairs them all, since they are verified together."""
    regions = [Region(analysis, function) for function in dict.fromkeys(f.graph.function for f in faults)]
    scenes = [Scene.of(region, setting) for region in regions]
    edits = [numbers.to_variable(scenes, *fault.cause) for fault in faults]
    if not edits or not all(edits):
        return None
    changes = tuple(dict.fromkeys(change for edit in edits if edit for change in edit.changes))
    try:
        edited = apply.applied(analysis.project, changes).project
    except Unwritable:
        return None
    return Plan(
        regions[0],
        edited,
        labels=tuple(dict.fromkeys(edit.label for edit in edits if edit)),
        covered=frozenset(region.key for region in regions),
    )
