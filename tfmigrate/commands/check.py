"""`tfmigrate check`: do the project's graphs still do what their code does?"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Loop, last_word
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.commands import history, sources, workloads
from tfmigrate.errors import CannotProceed
from tfmigrate.judge import boundaries, lab, measure, verify
from tfmigrate.judge.lab import Lab
from tfmigrate.judge.verdicts import verdict
from tfmigrate.judge.verify import Pair
from tfmigrate.options import Options
from tfmigrate.plan import graphs, selection
from tfmigrate.plan.graphs import Graph
from tfmigrate.results import Checked, Finding, Timing, Unreached, Verdict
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
    loaded = sources.load(options)
    project = loaded.project
    static = Analysis(project, Observations())
    found = list(graphs.existing(project, loaded.targets))
    if request.changed:
        found = _touched(static, found, history.changed_lines(options.root, request.changed))
        if not found:
            return Verdict(
                warnings=(f"No tf.function is affected by the changes since {request.changed}.",),
                is_empty_by_request=True,
            )
    bugs = tuple(
        dict.fromkeys(
            bug for graph in found for bug in graphs.bugs(static, graph, Setting(ignored=options.ignored))
        )
    )
    runs = workloads.choose(options, loaded)
    if not runs:
        if options.shard[1] > 1:
            return Verdict(failures=bugs, warnings=("This shard has no workload.",), is_empty_by_request=True)
        raise CannotProceed(
            "There is no workload to check with. Give one with --run, or as `run` under [tool.tfmigrate]."
        )
    old = history.project_at(options.root, request.against, project) if request.against else project
    everything = frozenset(
        graph.function.ref for graph in graphs.existing(old, [p for p in loaded.targets if p in old.modules])
    )
    with lab.opened(options, old, runs, servers, history.files_of(old, project)) as opened:
        opened.graph_types = not request.against
        opened.undecorated = frozenset() if request.against else everything
        opened.observe(runs, loaded.targets)
        analysis = Analysis(old, opened.observations)
        if request.against:
            regions = _changed_regions(analysis, Analysis(project, opened.observations), loaded.targets)
        else:
            regions = [
                Region(analysis, function) for function in dict.fromkeys(graph.function for graph in found)
            ]
        reached = [region for region in regions if opened.reaching(region)]
        idle = [region for region in regions if region not in reached and not region.activity.traced]
        has_xla = any("jit_compile=True" in option for graph in found for option in graph.options)
        eager = (opened.undecorated, frozenset[str]())
        checked, failures = _compare(opened, Pair(old, project, reached, eager, has_xla), request)
    return Verdict(
        checked=tuple(checked),
        failures=(*bugs, *failures),
        unreached=tuple(Unreached(region.place, region.name) for region in idle),
        warnings=tuple(loaded.warnings),
        strict=request.strict,
    )


def _compare(opened: Lab, pair: Pair, request: Request) -> tuple[list[Checked], list[Finding]]:
    if not pair.regions:
        return [], []
    opened.options.progress(f"Comparing {', '.join(region.name for region in pair.regions)}")
    evidence = verify.compare(opened, pair, vary=False)
    by_name = {boundaries.name_of(region): region for region in pair.regions}
    how = f"since {request.against}" if request.against else "as a graph"
    failures = []
    for difference in evidence.differences:
        region = by_name.get(difference.region or "") or pair.regions[0]
        twin = Region.find(Analysis(pair.new, opened.observations), region.key) or region
        rule = "retracing" if "traced again" in difference.message else "differs"
        message = f"It differs {how}: {difference.message}"
        if evidence.unrepeatable:
            rule, message = "unrepeatable", evidence.unrepeatable
        failures.append(verdict(twin, rule, f"{message}.", pair.place(difference), in_check=True))
    failed = {failure.region for failure in failures}
    passed = {name: r for name, r in by_name.items() if evidence.calls.get(name) and r.name not in failed}
    bar = request.min_speedup
    timings = _timings(opened, pair, list(passed.values()), bar) if bar and not failures else {}
    for name, timing in timings.items():
        # Only a loss that noise cannot explain fails, so that a busy machine does not.
        if bar and name in passed and timing.high < bar:
            message = f"It measured {timing.speedup:.2f}x, below {bar:g}x."
            failures.append(verdict(passed[name], "not-faster", message, in_check=True))
    return [
        Checked(r.place, r.name, evidence.calls[name], timings.get(name)) for name, r in passed.items()
    ], failures


def _timings(opened: Lab, pair: Pair, regions: list[Region], bar: float) -> dict[str, Timing]:
    timings: dict[str, Timing] = {}
    for index in {opened.reaching(region)[0] for region in regions}:
        timings |= measure.race_pair(opened, pair, index, bar, _RACE_SECONDS, opened.patience).timings
    return timings


def _touched(analysis: Analysis, found: Sequence[Graph], lines: dict[str, set[int]]) -> list[Graph]:
    """Graphs whose code, callees, calls or read names are on a changed line."""

    def is_touched(graph: Graph) -> bool:
        region = Region(analysis, graph.function)
        walk = region.walk
        nodes: list[tuple[str, ast.AST]] = [(graph.module.path, graph.written)]
        nodes += [
            (f.module.path, f.node)
            for f in (graph.function, *(enter.function for enter in walk.of(facts.Enter)))
        ]
        nodes += [
            (module.path, module.statement(node))
            for module, node in analysis.project.references(graph.function)
        ]
        for read in walk.of(facts.Read):
            name = last_word(read.node)
            uses = (
                analysis.project.global_uses(read.owner, name)
                if read.owner
                else analysis.project.attributes(read.module, name)
            )
            nodes += [(module.path, node) for module, node in uses]
        spans = (
            (path, range(getattr(node, "lineno", 1), getattr(node, "end_lineno", 1) + 1))
            for path, node in nodes
        )
        return any(
            path in lines and (path.endswith(".ipynb") or not lines[path].isdisjoint(span))
            for path, span in spans
        )

    return [graph for graph in found if is_touched(graph)]


def _changed_regions(old: Analysis, new: Analysis, targets: Sequence[str]) -> list[Region]:
    """Functions and loop bodies whose own statements changed. An extracted step is compared through its loop."""
    changed = []
    for region in selection.hot_regions(old, targets):
        twin = Region.find(new, region.key)
        if twin and _outline(region) != _outline(twin) and (region.activity.runs > 1 or twin.graph_decorator):
            changed.append(region)
    keys = {region.key for region in changed if region.loop}
    return [region for region in changed if not keys & selection.reach(region) or region.activity.runs > 3]


def _outline(region: Region) -> list[str]:
    """Its own code, without the loops and functions inside it, which are regions themselves."""
    own = [s for s in region.body if not isinstance(s, ast.FunctionDef)] if region.body else [region.node]
    headers = [] if region.loop else [*region.scope.decorators, getattr(region.node, "args")]  # noqa: B009
    parts = [
        getattr(s, "iter", getattr(s, "test", s)) if isinstance(s, Loop) and not flow.jumps(s) else s
        for s in own
    ]
    return [ast.dump(node) for node in (*headers, *parts)]
