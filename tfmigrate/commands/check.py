"""`tfmigrate check`: do the project's graphs still do what their code does?"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Function, Loop, end_position, last_word, position
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.graphs import Graph
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.commands import history, sources, trials, workloads
from tfmigrate.errors import CannotProceed
from tfmigrate.judge import measure, sites, verify, whole_run
from tfmigrate.judge.change import Change
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.judge.verdicts import objection, verdict
from tfmigrate.judge.verify import Evidence
from tfmigrate.options import Options
from tfmigrate.plan import bugs, selection
from tfmigrate.results import Checked, Finding, Timing, Unreached, Verdict
from tfmigrate.trial.compare import Difference
from tfmigrate.trial.server import Servers

_RACE_SECONDS = 10.0


@dataclass(frozen=True)
class Request:
    """What `check` was asked to cover."""

    against: str | None = None
    changed: str | None = None
    strict: bool = False
    min_speedup: float | None = None


def check(options: Options, request: Request, servers: Servers | None = None) -> Verdict:
    inputs = options.inputs
    loaded = sources.load(inputs)
    project, targets = loaded.project, loaded.targets
    static = Analysis(project, Observations())
    found = list(graphs.existing(project, targets))
    if request.changed:
        lines = history.changed_lines(inputs.root, request.changed)
        found = [graph for graph in found if _is_touched(static, graph, lines)]
        if not found:
            return _nothing_to_do(f"No tf.function is affected by the changes since {request.changed}.")
    setting = Setting(ignored=inputs.ignored)
    silent = bugs.in_graphs(static, found, setting)

    runs = workloads.choose(inputs, options.running, options.dialogue, loaded)
    if not runs and options.running.shard[1] > 1:
        return _nothing_to_do("This shard has no workload.", silent)
    if not runs:
        raise CannotProceed(
            "There is no workload to check with. Give one with --run, or as `run` under [tool.tfmigrate]."
        )

    old = _standard(inputs.root, loaded, request)
    with trials.observed(
        options, old, runs, targets, servers, history.files_of(old.project, project)
    ) as runner:
        regions = _regions(runner, loaded, found, request)
        reached = [region for region in regions if runner.reaching(region)]
        idle = [region for region in regions if region not in reached and not region.activity.traced]
        change = Change(old, Version(project), reached, any(graph.is_compiled for graph in found))
        evidence = _audit(runner, change)
        failures = [
            _failure(runner, change, found, request)
            for found in evidence.differences
            if found.rule != "only-nan"
        ]
        agreeing = _agreeing(change, evidence)
        timings = {}
        if request.min_speedup and not failures:
            timings = _timings(runner, change, list(agreeing.values()), request.min_speedup)
            failures += _too_slow(agreeing, timings, request.min_speedup)
    checked = [
        Checked(region.place, region.name, evidence.coverage[name], timings.get(name))
        for name, region in agreeing.items()
    ]
    return Verdict(
        checked=tuple(checked),
        failures=(*silent, *failures),
        unreached=tuple(Unreached(region.place, region.name) for region in idle),
        warnings=(*loaded.warnings, *_doubts(change, evidence)),
        strict=request.strict,
    )


def _nothing_to_do(why: str, failures: tuple[Finding, ...] = ()) -> Verdict:
    return Verdict(failures=failures, warnings=(why,), is_empty_by_request=True)


def _standard(root: Path, loaded: sources.Sources, request: Request) -> Version:
    """What the project has to agree with: an earlier commit, or itself with every graph eager."""
    if request.against:
        return Version(history.project_at(root, request.against, loaded.project))
    functions = frozenset(graph.function.ref for graph in graphs.existing(loaded.project, loaded.targets))
    return Version(loaded.project, eager=functions, graph_types=True)


def _regions(
    runner: Runner, loaded: sources.Sources, found: Sequence[Graph], request: Request
) -> list[Region]:
    old = Analysis(runner.original, runner.observations)
    if request.against:
        return _changed_regions(old, Analysis(loaded.project, runner.observations), loaded.targets)
    return [Region(old, function) for function in dict.fromkeys(graph.function for graph in found)]


def _audit(runner: Runner, change: Change) -> Evidence:
    if not change.regions:
        return Evidence()
    runner.dialogue.progress(f"Comparing {', '.join(region.name for region in change.regions)}")
    return verify.audit(runner, change)


def _named(change: Change, name: str | None) -> Region:
    """A difference outside every region goes to the first."""
    return next((region for region in change.regions if sites.name_of(region) == name), change.regions[0])


def _failure(runner: Runner, change: Change, difference: Difference, request: Request) -> Finding:
    region = _named(change, difference.region)
    twin = Region.find(Analysis(change.new.project, runner.observations), region.key) or region
    if difference.rule == "untraceable":
        difference = replace(difference, rule="differs")  # under this name, configs and dashboards know it
    if difference.rule in ("differs", "retracing"):
        how = f"since {request.against}" if request.against else "as a graph"
        message = f"It differs {how}: {difference.message}."
    else:
        _, message = objection(difference)
    return verdict(twin, difference.rule, message, change.place(difference), in_check=True)


def _agreeing(change: Change, evidence: Evidence) -> dict[str, Region]:
    failed = {_named(change, difference.region).key for difference in evidence.differences}
    by_name = {sites.name_of(region): region for region in change.regions if region.key not in failed}
    return {name: region for name, region in by_name.items() if evidence.calls.get(name)}


def _doubts(change: Change, evidence: Evidence) -> Iterator[str]:
    """Neither shows a bug."""
    for difference in evidence.differences:
        if difference.rule == "only-nan":
            region = _named(change, difference.region)
            yield f"{region.place}: {region.name} could not be checked: {difference.message}."
    for stale in evidence.suspicions:
        region = _named(change, stale["region"])
        yield f"{region.place}: {region.name}, {whole_run.said(stale)}. No result was seen to differ."


def _too_slow(regions: dict[str, Region], timings: dict[str, Timing], bar: float) -> Iterator[Finding]:
    for name, timing in timings.items():
        # Only a loss that noise cannot explain fails, so that a busy machine does not.
        if name in regions and timing.high < bar:
            message = f"It measured {timing.speedup:.2f}x, below {bar:g}x."
            yield verdict(regions[name], "not-faster", message, in_check=True)


def _timings(runner: Runner, change: Change, regions: list[Region], bar: float) -> dict[str, Timing]:
    timings: dict[str, Timing] = {}
    for index in {runner.reaching(region)[0] for region in regions}:
        timings |= measure.race_change(runner, change, index, bar, _RACE_SECONDS, runner.patience).timings
    return timings


def _is_touched(analysis: Analysis, graph: Graph, lines: dict[str, set[int]]) -> bool:
    for path, node in _depends_on(analysis, graph):
        if path not in lines:
            continue
        # git counts the lines of a notebook's JSON, and not those of its code.
        if analysis.project.modules[path].source.is_notebook:
            return True
        if not lines[path].isdisjoint(range(position(node)[0], end_position(node)[0] + 1)):
            return True
    return False


def _depends_on(analysis: Analysis, graph: Graph) -> Iterator[tuple[str, ast.AST]]:
    """Its code, its callees, its calls, and every use of the names that it reads."""
    project, walk = analysis.project, Region(analysis, graph.function).walk
    yield graph.module.path, graph.written
    for function in (graph.function, *(enter.function for enter in walk.of(facts.Enter))):
        yield function.module.path, function.node
    for module, node in project.references(graph.function):
        yield module.path, module.statement(node)
    for read in walk.of(facts.Read):
        name = last_word(read.node)
        uses = project.global_uses(read.owner, name) if read.owner else project.attributes(read.module, name)
        for module, use in uses:
            yield module.path, use


def _changed_regions(old: Analysis, new: Analysis, targets: Sequence[str]) -> list[Region]:
    """Functions and loop bodies whose own statements changed. An extracted step is compared through its loop."""
    changed = []
    for region in selection.hot_regions(old, targets):
        twin = Region.find(new, region.key)
        if twin is None or _outline(region) == _outline(twin):
            continue
        if region.activity.runs > 1 or twin.graph_decorator:
            changed.append(region)
    loops = {region.key for region in changed if region.loop}
    return [
        region for region in changed if region.activity.runs > 3 or loops.isdisjoint(selection.reach(region))
    ]


def _outline(region: Region) -> list[str]:
    """Its own code, without the loops and functions inside it, which are regions themselves."""
    nodes: list[ast.AST] = []
    if isinstance(region.node, Function):
        nodes += [*region.scope.decorators, region.node.args]
    if not region.body:
        nodes.append(region.node)
    for statement in region.body:
        if isinstance(statement, Loop) and not flow.jumps(statement):
            nodes.append(statement.iter if isinstance(statement, ast.For) else statement.test)
        elif not isinstance(statement, ast.FunctionDef):
            nodes.append(statement)
    return [ast.dump(node) for node in nodes]
