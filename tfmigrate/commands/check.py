"""`tfmigrate check`: do the project's graphs still do what their code does?"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import Function, Loop, end_position, last_word, position
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.graphs import Graph
from tfmigrate.analysis.state.region import Region
from tfmigrate.commands import accepted, audits, history, lost_graphs, sources, trials, workloads
from tfmigrate.commands.sources import Sources
from tfmigrate.errors import CannotProceed
from tfmigrate.judge import audit, measure, sites
from tfmigrate.judge.change import Change
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.judge.verdicts import forced_eager, not_reached, verdict
from tfmigrate.options import Options
from tfmigrate.plan import bugs, selection, switched_off
from tfmigrate.plan.bugs import Fault
from tfmigrate.results import Checked, Finding, Timing, Verdict
from tfmigrate.trial import race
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
    baseline: accepted.Request | None = None


def check(options: Options, request: Request, servers: Servers | None = None) -> Verdict:
    loaded = sources.load(options.inputs)
    result = _verdict(options, request, loaded, servers)
    skipped = loaded.warnings
    result = replace(result, warnings=(*skipped, *result.warnings), skipped=len(skipped))
    if request.baseline is None:
        return result
    is_partial = request.changed or request.against or options.running.shard[1] > 1
    return accepted.of_verdict(result, request.baseline, () if is_partial else loaded.targets)


def _verdict(options: Options, request: Request, loaded: Sources, servers: Servers | None) -> Verdict:
    inputs, project = options.inputs, loaded.project
    written = found = list(graphs.existing(project, loaded.targets))
    faults = sources.faults(inputs, loaded)
    since = request.against or request.changed
    earlier = history.project_at(inputs.root, since, project) if since else project
    lost = lost_graphs.functions(earlier, project, loaded.targets) if since else []
    switches = tuple(lost_graphs.new_switches(earlier, project, loaded.targets)) if since else ()
    if request.changed:
        static, lines = Analysis(project, Observations()), history.changed_lines(inputs.root, request.changed)
        found = [graph for graph in written if _is_touched(static, graph, lines)]
        faults = [fault for fault in faults if _is_touched(static, fault.graph, lines)]
        if not found and not faults and not lost:
            idle = _nothing_to_do(
                f"No tf.function is affected by the changes since {request.changed}.", request
            )
            return replace(idle, failures=switches)

    runs = workloads.choose(inputs, options.running, options.dialogue, loaded)
    if not runs and options.running.shard[1] > 1:
        return _nothing_to_do("This shard has no workload.", request, faults)
    if not runs:
        raise CannotProceed(
            "There is no workload to check with. Give one with --run, or as `run` under [tool.tfmigrate]."
        )

    if request.against:
        eager = _changed_graphs(earlier, project, loaded.targets) | {own.scope.ref for own in lost}
        old = Version(earlier, eager)
    else:
        old = audits.eager(project, written, faults)
    has_only_models = not (since or written or old.eager_keras) and any(
        switched_off.watched_models(project, loaded.targets, is_all_off=True)
    )
    old = replace(old, eager_keras=old.eager_keras or has_only_models)
    earlier_files = history.files_of(old.project, project)
    with trials.observed(options, old, runs, loaded.targets, servers, earlier_files) as runner:
        if request.against:
            new = Analysis(project, runner.observations)
            regions = _changed_regions(Analysis(old.project, runner.observations), new, loaded.targets)
            reached = [region for region in regions if runner.reaching(region)]
            changes = [Change(old, Version(project), reached, any(graph.is_compiled for graph in found))]
        else:
            regions = audits.regions_of(runner, found)
            changes = audits.changes(runner, old, found, faults)
            changes += [audits.of_models(runner, old, loaded.targets)] if has_only_models else []
        result = _compared(runner, request, changes, regions, faults)
        undone = (*switches, *lost_graphs.of_hot(lost, runner.observations, since or ""))
        return replace(result, failures=(*result.failures, *undone))


def _compared(
    runner: Runner, request: Request, changes: list[Change], regions: list[Region], faults: list[Fault]
) -> Verdict:
    def failure(region: Region, difference: Difference) -> Finding:
        twin = Region.find(Analysis(changes[0].new.project, runner.observations), region.key) or region
        return audits.failure(
            twin, difference, f"since {request.against}" if request.against else "as a graph"
        )

    seen = audit.of(runner, changes, runner.limits.budget / 3)
    if request.against:
        failures = [failure(*item) for item in seen.differed.items()]
    else:
        faults, unexplained = audits.joined(runner, faults, seen, failure)
        forced = [forced_eager(region) for region in regions if region.activity.is_forced_eager]
        failures = [*unexplained.values(), *forced]
    errors, suspicions = bugs.distinct(faults)
    timings = {}
    if request.min_speedup and not failures and not seen.differed:
        timed = {
            sites.name_of(region): region
            for region in changes[0].regions
            if region in seen.agreed and not region.activity.is_threaded
        }
        timings = _timings(
            runner, replace(changes[0], regions=[*timed.values()]), list(timed.values()), request.min_speedup
        )
        failures += _too_slow(timed, timings, request.min_speedup)
    idle = [region for region in regions if not runner.reaching(region) and not region.activity.traced]
    return Verdict(
        checked=tuple(
            Checked(region.place, region.name, coverage, timings.get(sites.name_of(region)))
            for region, coverage in seen.agreed.items()
        ),
        failures=(*errors, *failures),
        unreached=tuple(not_reached(region) for region in idle),
        warnings=tuple(_cut_short(runner, workload) for workload in sorted(seen.cut_short)),
        strict=request.strict,
        differed=len(seen.differed),
        suspicions=(*suspicions, *audits.doubts(seen, faults)),
    )


def _nothing_to_do(why: str, request: Request, faults: Sequence[Fault] = ()) -> Verdict:
    errors, suspicions = bugs.distinct(faults)
    return Verdict((), errors, (), (why,), request.strict, is_empty_by_request=True, suspicions=suspicions)


def _cut_short(runner: Runner, workload: int) -> str:
    command = runner.baselines[workload].workload.command
    return f"`{command}` was not guarded to its end, so a later change was not seen. A larger --budget sees more."


def _too_slow(regions: dict[str, Region], timings: dict[str, Timing], bar: float) -> Iterator[Finding]:
    for name, timing in timings.items():
        # Only a loss that noise cannot explain fails, so that a busy machine does not.
        if name in regions and timing.high < bar:
            message = f"It measured {timing.speedup:.2f}x, below {bar:g}x."
            yield verdict(regions[name], "not-faster", message, in_check=True)


def _timings(runner: Runner, change: Change, regions: list[Region], bar: float) -> dict[str, Timing]:
    timings: dict[str, Timing] = {}
    for index in {runner.reaching(region)[0] for region in regions}:
        terms = race.Terms(bar, _RACE_SECONDS, [runner.patience], runner.device)
        (result,) = measure.race_changes(runner, [change], index, terms)
        timings |= result.timings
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


def _changed_graphs(old: Project, new: Project, targets: Sequence[str]) -> frozenset[str]:
    """They run eagerly in the earlier commit, since no probe sees the calls of a graph."""
    before, after = Analysis(old, Observations()), Analysis(new, Observations())
    functions = (graph.function for graph in graphs.existing(old, old.modules.keys() & targets))
    pairs = ((Region(before, own), Region.find(after, own.ref)) for own in functions)
    return frozenset(own.scope.ref for own, twin in pairs if twin and _outline(own) != _outline(twin))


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
