"""What was a graph at an earlier commit and now runs eagerly, which undoes a migration without changing any result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import Region
from tfmigrate.plan import hazards, switched_off
from tfmigrate.results import Finding

_ADVICE = (
    "Put the tf.function back, or mark the function `# tfmigrate: ignore` if it is meant to run eagerly."
)
_OFTEN = 3  # calls


def functions(old: Project, new: Project, targets: Sequence[str]) -> list[Region]:
    """Not one whose work has only moved into another graph, around it or inside it."""
    analysis = Analysis(new, Observations(), is_survey=True)
    before = graphs.existing(old, [path for path in targets if path in old.modules])
    scopes = filter(None, (new.scope(ref) for ref in dict.fromkeys(graph.function.ref for graph in before)))
    plain = [Region(analysis, scope) for scope in scopes if not graphs.of_function(new, scope)]
    inside = graphs.only_in_graphs(analysis, targets) if plain else set()
    return [
        own
        for own in plain
        if own.key not in inside and not _calls_a_graph(own) and not hazards.is_ignored(own)
    ]


def _calls_a_graph(region: Region) -> bool:
    return any(graphs.of_function(region.project, enter.function) for enter in region.walk.of(facts.Enter))


def of_hot(regions: Sequence[Region], observations: Observations, since: str) -> Iterator[Finding]:
    for region in regions:
        if observations.of_function(region.scope).runs >= _OFTEN:
            message = f"It was a graph at {since}, and now runs eagerly."
            yield Finding(region.place, region.name, switched_off.RULE, message, _ADVICE)


def new_switches(old: Project, new: Project, targets: Sequence[str]) -> Iterator[Finding]:
    earlier = switched_off.findings(old, [path for path in targets if path in old.modules])
    known = Counter((found.place.path, found.message) for found in earlier)
    for found in switched_off.findings(new, targets):
        known[found.place.path, found.message] -= 1
        if known[found.place.path, found.message] < 0:
            yield found
