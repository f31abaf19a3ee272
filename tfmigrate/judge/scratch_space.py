"""What a graph of the user's keeps on an object only for the length of one call, and so is no result of it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.judge.change import Change


def of(change: Change) -> frozenset[str]:
    """Each as the labels of a recording have it: `.attribute`, or the name of a global."""
    survey = Analysis(change.new.project, Observations(), is_survey=True)
    twins = filter(None, (Region.find(survey, region.key) for region in change.regions))
    cases = [Inspection(survey, graph, Setting()) for twin in twins for graph in graphs.of(twin)]
    unread = (name for case in cases for name in _unread(case, change.regions[0].analysis))
    return frozenset((*unread, *(name for region in change.regions for name in _holders(region))))


def _holders(region: Region) -> Iterator[str]:
    """The attributes that hold the graph itself, which a repair may do away with."""
    for graph in graphs.of(region):
        targets = getattr(graph.module.statement(graph.written), "targets", ())
        yield from (f".{target.attr}" for target in targets if isinstance(target, ast.Attribute))


def _unread(case: Inspection, observed: Analysis) -> Iterator[str]:
    """Code that can read it afterwards counts unless the workload is seen to leave that code out."""
    for name, change in case.scratch_space.items():
        readers = case.readers_of(change)
        if all(observed.is_unrun(reader.module, reader.node) for reader in readers):
            yield name
