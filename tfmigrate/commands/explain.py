"""`tfmigrate explain` for one region: which of its lines can run in a graph, and what keeps the others out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program.nodes import end_position, first_line
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.commands import last_run, sources, targets, workloads
from tfmigrate.commands.last_run import LastRun
from tfmigrate.judge import sites
from tfmigrate.levers import all_levers
from tfmigrate.options import Inputs
from tfmigrate.plan import bugs, causes, hazards, planner, selection, variants
from tfmigrate.results import Blocker, Explanation, Finding, Place, Side, SourceLine
from tfmigrate.rewrite.plans import Plan
from tfmigrate.rewrite.refusal import Refusal


def explain(inputs: Inputs, target: targets.Target) -> Explanation:
    loaded = sources.load(inputs)
    project, last = loaded.project, last_run.load(inputs.root)
    evidence = last if last and last.fits(project) else None
    observations = Observations()
    for index, observation in enumerate(evidence.observations if evidence else ()):
        observations.add(project, index, observation)
    region = targets.find(Analysis(project, observations), loaded.targets, target)
    said = [_evidence(region, last, evidence)]
    if evidence and (result := evidence.results.get(sites.name_of(region))):
        said.append(result)
    if not region.activity.runs:
        region = replace(region, analysis=Analysis(project, Observations()))
    if graphs.of(region):
        return _of_graph(inputs, loaded, region, said)
    if why := selection.why_no_region(region):
        return Explanation(region.place, region.name, _lines(region, {}), notes=(*said, why))

    scripts = (region.module.path,) if workloads.is_script(project, region.module) else ()
    setting = Setting(scripts, ignored=inputs.ignored)
    plan = variants.plainest(region, setting)
    if plan.edited:
        said += _levers_refused(region, setting)
    elif not plan.findings:
        said.append(
            "It has too little TensorFlow work of its own for a graph. Explain its caller, or what it calls."
        )
    blockers = [_blocker(plan, finding, setting) for finding in causes.ranked(plan.findings)]
    return Explanation(
        region.place, region.name, _lines(region, plan.sides), plan.labels, tuple(blockers), notes=tuple(said)
    )


def _evidence(region: Region, last: LastRun | None, evidence: LastRun | None) -> str:
    if evidence is None:
        why = "the code has changed since the last run" if last else "nothing has been run yet"
        return f"From analysis alone: {why}. `tfmigrate profile` adds types and times."
    commands = ", ".join(f"`{command}`" for command in evidence.commands)
    activity, seen = region.activity, region.analysis.observations
    if not activity.runs:
        return f"From analysis alone: the last run of {commands} never ran it eagerly."
    share = min(activity.seconds / seen.seconds, 1)
    return f"In the last run of {commands} it ran {activity.runs:,} times, and took {share:.0%} of the time."


def _of_graph(inputs: Inputs, loaded: sources.Sources, region: Region, said: list[str]) -> Explanation:
    faults = [f for f in sources.faults(inputs, loaded) if f.graph.function.ref == region.scope.ref]
    errors, suspicions = bugs.distinct(faults)
    sides: dict[int, Side] = (
        dict.fromkeys(range(region.body[0].lineno, _numbers(region).stop), "graph") if region.body else {}
    )
    notes = (*said, "It is a tf.function already.")
    return Explanation(
        region.place, region.name, _lines(region, sides), bugs=errors, suspicions=suspicions, notes=notes
    )


def _numbers(region: Region) -> range:
    return range(first_line(region.node), end_position(region.node)[0] + 1)


def _lines(region: Region, sides: Mapping[int, Side]) -> tuple[SourceLine, ...]:
    """A line of code that the plan does not place stays in Python."""
    module, seen = region.module, region.analysis.observations
    statements = [range(first_line(own), end_position(own)[0] + 1) for own in region.body]
    found = []
    for number in _numbers(region):
        code = module.lines[number - 1].rstrip()
        is_code = any(number in own for own in statements) and code.strip()[:1] not in ("", "#")
        side = sides.get(number, "python") if is_code else None
        found.append(
            SourceLine(module.source.place(number), code, side, seen.share_of([(module.path, number)]))
        )
    return tuple(found)


def _blocker(plan: Plan, finding: Finding, setting: Setting) -> Blocker:
    """What an edit would free is found by planning again as if no rule objected to that line, or to that helper."""
    region, freed, rules = plan.region, plan, set[str]()
    while more := {other.rule for other in freed.findings if _is_beside(finding, other)} - rules:
        rules |= more
        freed = variants.plainest(region, replace(setting, ignored=setting.ignored | rules))
    lines = [number for number, side in freed.sides.items() if side != "python"]
    gained = sorted(number for number in lines if plan.sides.get(number, "python") == "python")
    chain = [SourceLine(place, _code_at(region.project, place)) for place in (*finding.via, finding.place)]
    frees = [line.place for line in _lines(region, dict.fromkeys(gained, "graph")) if line.side == "graph"]
    return Blocker(finding, tuple(chain), tuple(frees))


def _is_beside(finding: Finding, other: Finding) -> bool:
    return finding.via == other.via and (bool(finding.via) or finding.place.line == other.place.line)


def _code_at(project: Project, place: Place) -> str:
    module = project.modules[place.path]
    if not place.cell:
        return module.lines[place.line - 1].strip()
    there = [n for n in range(1, len(module.lines) + 1) if module.source.place(n, place.column) == place]
    return module.lines[there[-1] - 1].strip()


def _levers_refused(region: Region, setting: Setting) -> Iterator[str]:
    scene = Scene.of(region, setting)
    for lever in all_levers():
        refusals = [edit for _, edit in lever.edits(scene) if isinstance(edit, Refusal)]
        if (
            lever.aim.one_call
            and region.loop
            and (refusal := planner.plan(region, setting, [lever]).refusal) is not None
        ):
            refusals.append(refusal)
        for refusal in refusals[:1]:
            yield f"The lever `{lever.name}` does not fit {refusal.place}. {refusal.reason}"
        objections = lever.objections(scene, scene.walk.facts) if lever.objection else ()
        for fact in [fact for fact in objections if not hazards.is_waived(scene, fact, lever.waived_with)][
            :1
        ]:
            yield (
                f"{lever.objection} {fact.code} at {fact.module.place(fact.node)}. If you accept that, "
                f"`# tfmigrate: ignore[{lever.waived_with}]` on line {region.place.line} lets it be tried."
            )
