"""Try the calls that have no model in a trace, where they would keep hot code out of a graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import end_position, position
from tfmigrate.analysis.state.region import RegionKey
from tfmigrate.judge.baseline import Baseline
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.plan import selection
from tfmigrate.worker.messages import TraceSettings

_OF_TENSORFLOW = ("tensorflow", "keras", "tf_keras")
_SECONDS_FOR_TRACES = 30


def traced(runner: Runner, targets: Sequence[str], version: Version) -> Runner:
    """Its observations also say what each such call did in a trace."""
    analysis = Analysis(runner.original, runner.observations)
    wanted = {
        (call.module.path, (*position(call.node), *end_position(call.node)))
        for call in _unknown_calls(analysis, targets)
        if _has_one_callee(analysis, call) and _may_be_tensor_work(call)
    }
    if not wanted:
        return runner
    observations, baselines = Observations(), []
    for index, baseline in enumerate(runner.baselines):
        ran = {(site["path"], tuple(site["span"])) for site in baseline.observation["sites"]}
        calls = [(path, list(span)) for path, span in sorted(wanted & ran)]
        baselines.append(_with_traces(runner, version, baseline, calls) if calls else baseline)
        observations.add(runner.original, index, baselines[-1].observation)
    return replace(runner, observations=observations, baselines=tuple(baselines))


def _unknown_calls(analysis: Analysis, targets: Sequence[str]) -> Iterator[facts.Call]:
    reached: set[RegionKey] = set()
    for region in selection.hot_regions(analysis, targets):
        if region.key not in reached and (region.activity.runs > 1 or region.loop):
            reached |= selection.reach(region) if region.walk.complete else set()
            calls = region.walk.of(facts.Call)
            yield from (call for call in calls if call.model.is_worst_case and not call.in_graph)


def _has_one_callee(analysis: Analysis, call: facts.Call) -> bool:
    if not isinstance(call.node, ast.Call) or not analysis.observations.ran(call.module, call.node):
        return False
    if call.receiver and (call.receiver.may_be(Kind.UNKNOWN) or len(call.receiver.refs) > 1):
        return False
    seen = analysis.observations.at(call.module, call.node.func)
    return seen is not None and len(seen.refs) == 1


def _may_be_tensor_work(call: facts.Call) -> bool:
    """Any other is left alone, since a trace would run it three more times for nothing."""
    if call.result.has_tensor:
        return True
    names = (call.name, *(call.receiver.refs if call.receiver else ()))
    if any(name.startswith(_OF_TENSORFLOW) for name in names):
        return not call.result.may_be(Kind.NONE, Kind.ARRAY, values.KERAS, values.VARIABLES)
    return call.taped and call.result.only(Kind.OBJECT)


def _with_traces(
    runner: Runner, version: Version, baseline: Baseline, calls: list[tuple[str, list[int]]]
) -> Baseline:
    runner.dialogue.progress("Tracing the calls that have no model")
    seconds = baseline.total_seconds + min(_SECONDS_FOR_TRACES, runner.limits.budget / 6)
    settings = TraceSettings(mode="trace", calls=calls, seconds=seconds)
    process = runner.launcher.start(baseline.workload, runner.copy_of(version, following=baseline), settings)
    trial = process.wait(seconds + runner.patience)
    seen = trial.result["probe"]["traced"] if trial.result else []
    trial.discard()
    return replace(baseline, observation={**baseline.observation, "calls": seen})
