"""Try the calls that have no model in a trace, where they would keep hot code out of a graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import end_position, position
from tfmigrate.analysis.program.project import Project
from tfmigrate.judge.baseline import Baseline
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.semantics import models
from tfmigrate.semantics.model import Model
from tfmigrate.worker.messages import OF_TENSORFLOW, TraceSettings
from tfmigrate.worker.observation import CallSeen

_SET_UP = ("__init__", "build")
_SECONDS_FOR_TRACES = 30
_MAX_RUNS = 3


def traced(runner: Runner, version: Version) -> Runner:
    """Its observations also say what each such call did in a trace."""
    paths = {site["path"] for baseline in runner.baselines for site in baseline.observation["sites"]}
    wanted = {
        (path, (*position(call), *end_position(call)))
        for path in paths
        for call in _worth_tracing(runner.original, runner.observations, runner.original.modules[path])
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


def _worth_tracing(project: Project, seen: Observations, module: Module) -> Iterator[ast.Call]:
    """Those that ran again and again, always with one callee, and that look like tensor work."""
    for call in (node for node in module.index.homes if isinstance(node, ast.Call)):
        result, callee = seen.at(module, call), seen.at(module, call.func)
        if not result or not callee or len(callee.refs) != 1 or seen.times_run(module, call) < 2:
            continue
        name = project.resolve(module, call.func) or min(callee.refs)
        is_set_up = module.scope_of(call).host.name in _SET_UP
        if "::" not in name and not is_set_up and _may_be_tensor_work(name, result):
            if _model(project, seen, module, call, callee, name).is_worst_case:
                yield call


def _model(
    project: Project, seen: Observations, module: Module, call: ast.Call, callee: Value, name: str
) -> Model:
    holder, word = callee, "__call__"
    if callee.only(Kind.FUNCTION, Kind.CLASS):
        method = call.func if isinstance(call.func, ast.Attribute) else None
        receiver = seen.at(module, method.value) if method else None
        own = models.of_function(name, project.declared)
        if own.is_known or not method or not receiver or receiver.only(Kind.LIBRARY):
            return own
        if project.class_of_super(module, method.value):
            return Model("pure")  # analysis follows it as a method of the class's base
        holder, word = receiver, method.attr
    return models.of_method(min(holder.kinds), word, min(holder.refs, default=""), project.declared)


def _may_be_tensor_work(name: str, result: Value) -> bool:
    """Any other is left alone, since a trace would run it three more times for nothing."""
    if name.startswith(OF_TENSORFLOW):
        return not result.may_be(Kind.NONE, Kind.ARRAY, Kind.DATASET, values.KERAS, values.VARIABLES)
    return result.holds(Kind.TENSOR)


def _with_traces(
    runner: Runner, version: Version, baseline: Baseline, calls: list[tuple[str, list[int]]]
) -> Baseline:
    runner.dialogue.progress("Tracing the calls that have no model")
    seen: list[CallSeen] = []
    for _ in range(_MAX_RUNS):
        found, has_failed = _trial(runner, version, baseline, calls)
        seen += found
        calls = [call for call in calls if call not in [(own["path"], list(own["span"])) for own in found]]
        # A trace can leave its tensors where the program reads them later, so the rest get a run without it.
        if not (has_failed and found and calls):
            break
    return replace(baseline, observation={**baseline.observation, "calls": seen})


def _trial(
    runner: Runner, version: Version, baseline: Baseline, calls: list[tuple[str, list[int]]]
) -> tuple[list[CallSeen], bool]:
    """What it showed, and whether it failed."""
    seconds = baseline.total_seconds + min(_SECONDS_FOR_TRACES, runner.limits.budget / 6)
    settings = TraceSettings(mode="trace", calls=calls, seconds=seconds)
    process = runner.launcher.start(baseline.workload, runner.copy_of(version, following=baseline), settings)
    trial = process.wait(seconds + runner.patience)
    seen = trial.result["probe"]["traced"] if trial.result else []
    trial.discard()
    return seen, bool(trial.failure)
