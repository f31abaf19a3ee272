"""What the report says of accepted plans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfmigrate.analysis.program.nodes import end_position, position
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import KerasSteps
from tfmigrate.judge import sites
from tfmigrate.judge.rounds import Rounds
from tfmigrate.judge.runner import Runner
from tfmigrate.judge.standing import Accepted
from tfmigrate.plan import batch_callbacks
from tfmigrate.results import Conversion, Cost, Evidence, FileChange
from tfmigrate.rewrite import apply, cell_graphs
from tfmigrate.rewrite.plans import Plan
from tfmigrate.rules import all_rules
from tfmigrate.semantics import catalog
from tfmigrate.source import diff, tidy

_GRADIENTS = (*catalog.GRADIENTS, "minimize")
_MOST = 0.5
_SHORT_STEP_SECONDS = 3e-3
_NOTABLE_COST = 0.15
_NOTABLE_SECONDS = 0.05
_REPAIR_NOTE = (
    "This changes behaviour: the function had a bug as a graph, and now does what its code does eagerly."
)


def files(root: Path, before: Project, after: Project) -> tuple[FileChange, ...]:
    changed = apply.changed(before, after)
    for module in changed:
        assert after.parses(module), f"the converted {module.path} does not parse"
    return tuple(
        FileChange(m.path, m.source.raw, tidy.tidied(root, m.path, m.source.raw, m.raw)) for m in changed
    )


def of_plan(plan: Plan, evidence: Evidence) -> Conversion:
    region, seen = plan.region, plan.region.analysis.observations
    before, after = (cell_graphs.placed(project, seen).project for project in (region.project, plan.project))
    shown = "".join(
        diff.shown(module.source, before.modules[module.path].text, module.text)
        for module in apply.changed(before, after)
    )
    return Conversion(
        region.place,
        region.name,
        plan.labels,
        plan.notes,
        evidence,
        is_partial=bool(plan.findings) and plan.coverage < _MOST,
        is_served=region.activity.is_threaded,
        id=sites.name_of(region),
        levers=tuple(sorted(plan.levers)),
        diff=shown,
    )


def of_accepted(runner: Runner, item: Accepted, evidence: Evidence) -> Conversion:
    conversion = of_plan(item.plan, evidence)
    if item.sequel:
        conversion = _followed_by(conversion, of_plan(item.sequel, evidence))
    if item.repairs_bug:
        conversion = as_repair(conversion)
    return replace(
        conversion,
        notes=(*conversion.notes, *_offers(item)),
        coverage=item.coverage,
        share=_share(runner, item),
        timing=item.timing,
    )


def _offers(item: Accepted) -> list[str]:
    """It changes what the progress bar prints, so it is left to the user."""
    steps, timing = item.plan.region, item.timing
    if not isinstance(steps, KerasSteps) or not timing or timing.graph_seconds > _SHORT_STEP_SECONDS:
        return []
    offer = (
        f"Its steps are now short, and no callback needs each batch. `{batch_callbacks.OPTION}=32` in this `compile` "
        "would spare Keras's own work between them; the progress bar would count in 32s. That was not timed."
    )
    return [offer] if batch_callbacks.can_be_grouped(steps) else []


def results(rounds: Rounds) -> dict[str, str]:
    """What the run itself showed of each region, which analysis could not tell again."""
    found = {}
    for key, findings in rounds.standing.findings.items():
        for finding in (finding for finding in findings if finding.rule not in all_rules()):
            found[sites.name_of_key(key)] = f"The last `convert` kept it eager. {finding.message}"
    for item in rounds.standing.accepted:
        region = item.plan.region
        for key in item.plan.covered:
            found[sites.name_of_key(key)] = f"The last `convert` took it into the graph of {region.name}."
        speed = f", {item.timing.speedup:.1f}x faster" if item.timing else ""
        found[sites.name_of(region)] = f"The last `convert` verified a change for it{speed}."
    return found


def as_repair(conversion: Conversion) -> Conversion:
    return replace(conversion, repairs_bug=True, notes=(*conversion.notes, _REPAIR_NOTE))


def _followed_by(first: Conversion, sequel: Conversion) -> Conversion:
    return replace(
        first,
        steps=tuple(dict.fromkeys(first.steps + sequel.steps)),
        notes=tuple(dict.fromkeys(first.notes + sequel.notes)),
        diff=first.diff + sequel.diff,
        sequel_levers=sequel.levers,
    )


def _share(runner: Runner, item: Accepted) -> float:
    """Of the workload that runs it most."""
    region = item.plan.region
    activity, busiest = region.activity, runner.reaching(region)[0]
    seconds = activity.seconds
    if item.timing:
        seconds = min(seconds, item.timing.eager_seconds * activity.runs * 1.5)
    return min(
        seconds * activity.by_workload[busiest] / activity.runs / runner.baselines[busiest].seconds, 1.0
    )


def _takes_a_gradient(runner: Runner, path: str, line: int) -> bool:
    module = runner.original.modules[path]
    uses = (node for word in _GRADIENTS for node in module.index.attributes.get(word, ()))
    statements = map(module.statement, uses)
    return any(position(statement)[0] <= line <= end_position(statement)[0] for statement in statements)


def costs(runner: Runner, accepted: Sequence[Accepted]) -> tuple[Cost, ...]:
    """The lines that will take up most of the converted program's time, outside its graphs."""
    saved = sum(_share(runner, item) * (1 - 1 / item.timing.speedup) for item in accepted if item.timing)
    if not saved:
        return ()
    gone = {line for item in accepted for line in item.plan.lines}
    if any(item.plan.region.under_tape for item in accepted):
        # The gradient of a graph is a graph too, so the lines that take it are no longer what they were.
        gone |= {line for line in runner.observations.line_seconds if _takes_a_gradient(runner, *line)}
    left = {line: seconds for line, seconds in runner.observations.line_seconds.items() if line not in gone}
    total = sum(baseline.seconds for baseline in runner.baselines)
    remaining = max(total * (1 - saved), sum(left.values()))
    found = []
    for (path, number), seconds in sorted(left.items(), key=lambda item: -item[1]):
        module = runner.original.modules[path]
        if seconds > max(_NOTABLE_SECONDS, _NOTABLE_COST * remaining) and 0 < number <= len(module.lines):
            found.append(
                Cost(module.source.place(number), module.lines[number - 1].strip(), seconds / remaining)
            )
    return tuple(found)
