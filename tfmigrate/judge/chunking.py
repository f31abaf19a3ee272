"""The last lever: where a converted step is so quick that calling it is the main cost, call many at once."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Activity, loop_key
from tfmigrate.analysis.program.module import position
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Lever, Setting
from tfmigrate.judge import measure, sites, verify
from tfmigrate.judge.change import Change
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.options import Choice
from tfmigrate.plan import planner
from tfmigrate.plan.planner import Plan
from tfmigrate.results import Timing
from tfmigrate.rewrite import edit, inline, schedule
from tfmigrate.rewrite.schedule import Schedule

# How a conversion records that it runs in chunks.
CHUNKS, XLA_CHUNKS = "chunks", "chunks under xla"
_PLAIN: frozenset[Lever] = frozenset({"chunks"})
_ALIGNED: frozenset[Lever] = _PLAIN | {"aligned"}
_QUICK_STEP_SECONDS = 4e-3
# Each chunk that is tried traces and compiles the step once more.
_QUICK_TRACING_SECONDS = 8.0
# The loop is harder to read afterwards, so the gain has to be large.
_LEAST_GAIN = 1.5
_CHUNKS_COMPARED = 4
_RACE_SECONDS = 3.0


@dataclass(frozen=True)
class Chunked:
    plan: Plan
    project: Project
    timing: Timing


def attempt(
    runner: Runner,
    choice: Choice,
    project: Project,
    step: Plan,
    timing: Timing,
    setting: Setting,
    chosen: Sequence[str],
) -> Chunked | None:
    """`project` has `step` converted already. With the levers of a `chosen` change, it is only verified again."""
    calls = runner.expected_calls(step.region, choice.horizon)
    is_quick = (
        timing.graph_seconds <= _QUICK_STEP_SECONDS and timing.tracing_seconds <= _QUICK_TRACING_SECONDS
    )
    if not chosen and (not is_quick or calls < 20 * schedule.USUAL_SIZE):
        return None
    with_xla = XLA_CHUNKS in chosen if chosen else choice.xla
    for region in _driving_loops(Analysis(project, runner.observations), step.region):
        for plan, cut in _plans(region, step, setting, with_xla):
            runner.dialogue.progress(f"Timing {region.name}: {cut.size} steps a call")
            change = _change(runner, cut, plan)
            gain = None if chosen else _gain(runner, change)
            if chosen or (gain and gain.low > _LEAST_GAIN and gain.break_even <= calls / cut.size):
                evidence = verify.compare(runner, change)
                if not evidence.differences and any(evidence.calls.values()):
                    return Chunked(plan, change.new.project, _combined(timing, gain) if gain else timing)
    return None


def _plans(loop: Region, step: Plan, setting: Setting, with_xla: bool) -> Iterator[tuple[Plan, Schedule]]:
    """Chunks follow the loop's log line only if that has to see the state of its own step."""
    for base in (_PLAIN, _ALIGNED):
        cut = schedule.of(loop, "aligned" in base)
        plain = _plan(loop, step, replace(setting, levers=base)) if cut else None
        if cut and plain and plain.texts:
            compiled = _plan(loop, step, replace(setting, levers=base | {"xla"})) if with_xla else plain
            yield from ((plan, cut) for plan in [compiled] * compiled.is_xla + [plain])
            return


def _plan(loop: Region, step: Plan, setting: Setting) -> Plan:
    """A step that still has Python around its graph gives that up to the loop, in a script that nothing imports."""
    plan, project, shell = planner.plan(loop, setting), loop.project, step.region.scope
    if (
        plan.texts
        or step.region.loop
        or len(step.functions) != 1
        or shell.module.path not in setting.entry_scripts
    ):
        return plan
    functions = [project.scope(ref) for ref in (shell.ref, f"{shell.module.path}::{step.functions[0]}")]
    change = (
        inline.shell_into_loop(project, functions[0], functions[1]) if functions[0] and functions[1] else None
    )
    if change is None:
        return plan
    texts = edit.applied(project, change.splices)
    observations = loop.analysis.observations.with_lines_moved(shell.ref, loop.scope.ref)
    inlined = Region.find(Analysis(project.edited(texts), observations), loop.key)
    plan = planner.plan(inlined, setting) if inlined else plan
    return replace(plan, region=loop, steps=(change.step, *plan.steps))


def _driving_loops(analysis: Analysis, step: Region) -> Iterator[Region]:
    own = Region.find(analysis, step.key)
    if own and own.loop:
        loops = [own]
    else:
        calls = (
            [
                (module, module.parent(module.statement(call)))
                for module, call in analysis.call_sites(own.scope)
            ]
            if own
            else []
        )
        loops = [
            Region(analysis, module.scope_of(loop), loop)
            for module, loop in calls
            if isinstance(loop, ast.For)
        ]
    return (loop for loop in loops if 2 * loop.activity.runs > step.activity.runs)


def _change(runner: Runner, cut: Schedule, plan: Plan) -> Change:
    """Both sides count in chunks, and the loop over those takes on what was seen of the loop over steps."""
    region = cut.region
    old = region.project.edited(edit.applied(region.project, [cut.only_counted()]))
    module = old.modules[region.module.path]
    outer = next(loop for loop in module.index.loops if loop.lineno >= position(region.node)[0])
    key, seen = loop_key(module, outer), region.activity
    runs = {
        index: max(math.ceil(count / cut.size), _CHUNKS_COMPARED) for index, count in seen.by_workload.items()
    }
    runner.observations.activity[key] = Activity(runs=sum(runs.values()), by_workload=runs)
    for baseline in runner.baselines:
        if region.key in baseline.caps:
            baseline.caps[key] = 10 * _CHUNKS_COMPARED
    outer_region = Region(Analysis(old, runner.observations), module.scope_of(outer), outer)
    return Change(Version(old), Version(region.project.edited(plan.texts)), [outer_region], plan.is_xla)


def _gain(runner: Runner, change: Change) -> Timing | None:
    index = runner.reaching(change.regions[0])[0]
    baseline = runner.baselines[index]
    patience = 2 * baseline.total_seconds + measure.COMPILE_SECONDS
    result = measure.race_change(runner, change, index, _LEAST_GAIN, _RACE_SECONDS, patience)
    is_refused = result.failure or baseline.is_outgrown_by(result.peak_bytes)
    return None if is_refused else result.timings.get(sites.name_of(change.regions[0]))


def _combined(step: Timing, gain: Timing) -> Timing:
    """The gain was timed with the loop's Python in it, so the product is on the low side."""
    return replace(
        step,
        graph_seconds=step.graph_seconds / gain.speedup,
        low=step.low * gain.low,
        high=step.high * gain.high,
        tracing_seconds=step.tracing_seconds + gain.tracing_seconds,
    )
