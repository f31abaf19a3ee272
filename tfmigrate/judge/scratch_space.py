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
from tfmigrate.judge import sites
from tfmigrate.judge.change import Change
from tfmigrate.trial import recording


def of(change: Change) -> frozenset[str]:
    """Each with its region, as `recording.within` spells the two: `.attribute`, or the name of a global."""
    survey = Analysis(change.new.project, Observations(), is_survey=True)
    found = set()
    for region in change.regions:
        twin = Region.find(survey, region.key)
        names = [*_holders(region)]
        for graph in graphs.of(twin) if twin else ():
            names += _unread(Inspection(survey, graph, Setting()), region.analysis)
        found |= {recording.within(sites.name_of(region), name) for name in names}
    return frozenset(found)


def _holders(region: Region) -> Iterator[str]:
    """The attributes that hold the graph itself, which a repair may do away with."""
    for graph in graphs.of(region):
        targets = getattr(graph.module.statement(graph.written), "targets", ())
        yield from (f".{target.attr}" for target in targets if isinstance(target, ast.Attribute))


def _unread(case: Inspection, observed: Analysis) -> Iterator[str]:
    """Code that can read it afterwards counts unless the workload is seen to leave that code out."""
    for name, changes in case.scratch_space.items():
        readers = (reader for change in changes for reader in case.readers_of(change))
        if all(observed.is_unrun(reader.module, reader.node) for reader in readers):
            yield name
