"""What the graphs that a project has already allow a plan to do."""

from __future__ import annotations

from collections.abc import Iterable

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state import exposure, graphs
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.witness import exports
from tfmigrate.results import Finding
from tfmigrate.rewrite import undecorate
from tfmigrate.rewrite.edit import Edit


def _refusal(region: Region, site: Site, message: str) -> Finding:
    return Finding(site[0].place(site[1]), region.name, "unsupported-syntax", message)


def why_it_stays_on(region: Region) -> Finding | None:
    """Why the region's `tf.function` cannot be taken off to plan it anew."""
    is_needed = any(exports.need_of(region.analysis, graph) for graph in graphs.of(region))
    if is_needed and (site := exposure.unrun_export(region)):
        # A variable that no object tracks fails in a SavedModel, and `tf.print` in TFLite.
        message = (
            "This may export it, and no workload ran the export to show that a change would not break it."
        )
        return _refusal(region, site, message)
    for graph in () if undecorate.stays_wrapped(region) else graphs.of(region):
        if why := undecorate.obstacle(graph):
            return _refusal(region, (graph.module, graph.written), why)
    return None


def why_it_stays_whole(region: Region) -> Finding | None:
    """Why the region cannot become Python around a graph."""
    for graph in graphs.of(region):
        if site := exports.need_of(region.analysis, graph):
            user = "Its `input_signature`" if graph.has_signature else f"`{site[0].brief(site[1])}`"
            return _refusal(
                region, site, f"{user} needs all of it as one graph, so no Python can move out of it."
            )
    return None


def run_by(analysis: Analysis, functions: Iterable[str]) -> frozenset[str]:
    """These functions, and all that they call."""
    found = set(functions)
    for function in list(filter(None, map(analysis.project.scope, found))):
        found |= {enter.function.ref for enter in Region(analysis, function).walk.of(facts.Enter)}
    return frozenset(found)


def touches(edit: Edit, functions: frozenset[str]) -> bool:
    for change in edit.changes if functions else ():
        module = change.module
        scopes = (module.index.opened_by.get(node) for node in (change.node, *module.ancestors(change.node)))
        if any(scope and scope.ref in functions for scope in scopes):
            return True
    return False
