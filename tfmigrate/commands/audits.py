"""What `check` and `convert` both ask of a project's graphs, and how the run's answer joins that of analysis."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.graphs import Graph, Maker
from tfmigrate.analysis.state.region import KerasSteps, Region
from tfmigrate.judge import whole_run
from tfmigrate.judge.audit import Audit
from tfmigrate.judge.change import Change
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.judge.verdicts import objection, verdict
from tfmigrate.plan import switched_off
from tfmigrate.plan.bugs import Fault
from tfmigrate.results import Finding
from tfmigrate.rules import changing_state
from tfmigrate.trial.compare import Difference


def eager(project: Project, written: Iterable[Graph], faults: Iterable[Fault]) -> Version:
    """The project as its code reads. Keras's loops are slow that way, so they are left alone unless one is in doubt."""
    functions = frozenset(graph.function.ref for graph in written)
    return Version(project, functions, graph_types=True, eager_keras=bool(of_keras(faults)))


def of_models(runner: Runner, old: Version, targets: Sequence[str]) -> Change:
    """The steps of each model that the workloads ran, less those that are eager either way."""
    analysis, project = Analysis(runner.original, runner.observations), runner.original
    eager_anyway = {call for _, call in switched_off.watched_models(project, targets)}
    compiled = switched_off.watched_models(project, targets, is_all_off=True)
    steps = (KerasSteps.of(analysis, module, call) for module, call in compiled if call not in eager_anyway)
    return Change(old, replace(old, eager_keras=False), [own for own in steps if runner.reaching(own)])


def of_keras(faults: Iterable[Fault]) -> list[Fault]:
    return [fault for fault in faults if fault.graph.maker is Maker.KERAS]


def regions_of(runner: Runner, found: Iterable[Graph]) -> list[Region]:
    analysis = Analysis(runner.original, runner.observations)
    return [Region(analysis, function) for function in dict.fromkeys(graph.function for graph in found)]


def changes(runner: Runner, old: Version, written: Sequence[Graph], faults: Sequence[Fault]) -> list[Change]:
    """One for the `tf.function`s, and one for Keras's steps, which are eager or not all together."""

    def reached(found: Iterable[Graph]) -> list[Region]:
        ran = (region for region in regions_of(runner, found) if runner.reaching(region))
        return [region for region in ran if not region.activity.is_forced_eager]

    compiles = any(graph.is_compiled for graph in written)
    in_keras = sorted(of_keras(faults), key=lambda fault: not fault.is_error)
    return [
        Change(old, Version(old.project, eager_keras=old.eager_keras), reached(written), compiles),
        Change(old, replace(old, eager_keras=False), reached(fault.graph for fault in in_keras)[:1]),
    ]


def joined(
    runner: Runner, faults: Sequence[Fault], audit: Audit, alone: Callable[[Region, Difference], Finding]
) -> tuple[list[Fault], dict[str, Finding]]:
    """The faults as the run leaves them; and by function, each difference that none of them explains."""
    revised, unexplained = list(faults), {}
    for region, difference in audit.differed.items():
        own = [fault for fault in faults if fault.graph.function.ref == region.key]
        cause = next((fault for fault in own if fault.is_error), own[0] if len(own) == 1 else None)
        if cause is None or difference.rule == "unrepeatable":
            unexplained[str(region.key)] = alone(region, difference)
        else:
            revised[faults.index(cause)] = _with(cause, f"The run confirms it: {difference.message}.", True)
    return [_unless_refuted(runner, fault, audit) for fault in revised], unexplained


def _unless_refuted(runner: Runner, fault: Fault, audit: Audit) -> Fault:
    """The write ran, every call of the run was guarded, and the value never changed."""
    if not fault.is_error or fault.finding.rule != changing_state.RULE.name or audit.cut_short:
        return fault
    ref, (module, node) = fault.graph.function.ref, fault.cause
    is_guarded = any(region.key == ref and seen.calls_guarded > 1 for region, seen in audit.agreed.items())
    if not is_guarded or any(region.key == ref for region, _ in audit.stale):
        return fault
    if not runner.observations.times_run(module, module.statement(node)):
        return fault
    return _with(fault, "In the workload that line ran, but the value was the same at every call.", False)


def _with(fault: Fault, sentence: str, is_error: bool) -> Fault:
    finding = replace(fault.finding, message=f"{fault.finding.message} {sentence}")
    return replace(fault, finding=finding, is_error=is_error)


def failure(region: Region, difference: Difference, how: str = "as a graph") -> Finding:
    # Configs and dashboards know a failure to trace as `differs`.
    rule = "differs" if difference.rule == "untraceable" else difference.rule
    message = (
        f"It differs {how}: {difference.message}."
        if rule in ("differs", "retracing")
        else objection(difference)[1]
    )
    place = None
    if difference.frames:
        path, line = difference.frames[-1]
        place = region.project.modules[path].place_of_line(line)
    return verdict(region, rule, message, place, in_check=True)


def doubts(audit: Audit, faults: Sequence[Fault]) -> list[Finding]:
    """What the run showed that may be no bug."""
    found = [
        verdict(region, "only-nan", f"It could not be checked: {difference.message}.")
        for region, difference in audit.only_nan.items()
    ]
    rule, known = changing_state.RULE, {fault.graph.function.ref for fault in faults}
    for region, stale in audit.stale:
        if region.key not in known:
            message = f"At {whole_run.said(stale)}. No result was seen to differ."
            found.append(
                Finding(region.place, region.name, rule.name, message, rule.advice, code=stale["label"])
            )
    return found
