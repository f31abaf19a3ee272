"""Repair a graph that Keras makes, where the Python numbers that it freezes can be kept in variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.boundary.carriers import attribute_variable
from tfmigrate.plan.bugs import Fault
from tfmigrate.rewrite import apply
from tfmigrate.rewrite.edit import Unwritable
from tfmigrate.rewrite.plans import Plan

_NO_VARIABLE = (
    "Keras makes this graph, so no Python can move out of it, and `{}` is not a plain number that a "
    "tf.Variable can hold."
)


def _refused(region: Region, fault: Fault, message: str) -> Plan:
    module, node = fault.cause
    return Plan(region, findings=(replace(fault.finding, place=module.place(node), message=message),))


def plan(analysis: Analysis, faults: Sequence[Fault], setting: Setting) -> Plan:
    """It repairs them all or none, since they are verified together."""
    regions = [Region(analysis, function) for function in dict.fromkeys(f.graph.function for f in faults)]
    scenes = [Scene.of(region, setting) for region in regions]
    edits = [attribute_variable.to_variable(scenes, *fault.cause) for fault in faults]
    for fault, edit in zip(faults, edits, strict=True):
        if edit is None:
            return _refused(regions[0], fault, _NO_VARIABLE.format(fault.cause[0].brief(fault.cause[1])))
    changes = tuple(dict.fromkeys(change for edit in edits if edit for change in edit.changes))
    try:
        edited = apply.applied(analysis.project, changes).project
    except Unwritable as error:
        return _refused(regions[0], faults[0], f"The repair cannot be written there: {error}.")
    return Plan(
        regions[0],
        edited,
        labels=tuple(dict.fromkeys(edit.label for edit in edits if edit)),
        covered=frozenset(region.key for region in regions),
    )
