"""Before `convert` changes anything: which of the project's graphs have a bug, by analysis or by a run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.graphs import Maker
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.commands import audits, sources, trials
from tfmigrate.commands.sources import Sources
from tfmigrate.judge import audit, verify
from tfmigrate.judge.change import Change
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.judge.standing import Accepted
from tfmigrate.judge.verdicts import objection
from tfmigrate.options import Options
from tfmigrate.plan import bugs, in_place, selection
from tfmigrate.plan.bugs import Fault
from tfmigrate.results import Finding
from tfmigrate.trial.deadline import Deadline
from tfmigrate.trial.server import Servers
from tfmigrate.trial.workload import Workload

_GUARDED_RUN = 1 / 20  # of the budget
_BY_HAND = "Take the decorator off, or move the Python that it depends on out of the function."
_OF_A_DATASET = "A dataset makes this graph, and tfmigrate changes no input pipeline."
_NOT_RUN = "No workload ran it, so a repair could not be verified."


@dataclass(frozen=True)
class Diagnosis:
    faults: Sequence[Fault]
    differences: dict[str, Finding] = field(default_factory=dict)  # by function, those that no fault explains
    of_keras: Accepted | None = None  # a repair that has been verified
    refusals: Mapping[str, str] = field(default_factory=dict)  # by function, why a graph of Keras's has none

    @property
    def beyond_repair(self) -> frozenset[str]:
        """The functions with a bug in a graph that Keras or a dataset makes."""
        return frozenset(fault.graph.function.ref for fault in self.faults if fault.is_error) - self.faulty

    @property
    def faulty(self) -> frozenset[str]:
        """The functions whose own `tf.function` has to be repaired. A warning is no reason."""
        written = (Maker.FUNCTION, Maker.WRAPPER)
        errors = [fault for fault in self.faults if fault.is_error and fault.graph.maker in written]
        return frozenset({*(fault.graph.function.ref for fault in errors), *self.differences})

    def left(
        self, repaired: set[str], why: Callable[[str], str] = lambda _: ""
    ) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
        """The errors and the warnings. The last error of each graph says `why` its function was not repaired."""
        faults = [fault for fault in self.faults if fault.graph.function.ref not in repaired]
        errors, suspicions = bugs.distinct(faults)
        graph_of = {fault.finding: fault.graph for fault in faults}
        reasons = {}
        for ref, error in {graph_of[error].function.ref: error for error in errors}.items():
            is_mapped = graph_of[error].maker is Maker.DATASET
            reasons[error] = _OF_A_DATASET if is_mapped else self.refusals.get(ref) or why(ref)
        unexplained = {ref: found for ref, found in self.differences.items() if ref not in repaired}
        return (
            *(_unrepaired(error, reasons.get(error, "")) for error in errors),
            *(_unrepaired(replace(found, advice=_BY_HAND), why(ref)) for ref, found in unexplained.items()),
        ), suspicions


def _unrepaired(error: Finding, why: str) -> Finding:
    return replace(error, message=f"{error.message} It was not repaired. {why}") if why else error


def why_not(runner: Runner, refusals: Mapping[str, Finding], ran_out: bool, ref: str) -> str:
    """Why the rounds have left a faulty graph as it is."""
    if found := refusals.get(ref):
        return f"{found.place}: {found.message}"
    region = Region.find(Analysis(runner.original, runner.observations), ref)
    if region is None or not runner.reaching(region):
        return _NOT_RUN
    if why := selection.why_no_region(region):
        return why
    if ran_out:
        return "The --budget ran out first."
    if not region.activity.ops:
        return "It ran no TensorFlow op, so there is nothing to keep in a graph."
    return f"{region.place} is not among the files and functions that were asked for."


def diagnose(
    options: Options, loaded: Sources, runs: Sequence[Workload], servers: Servers, deadline: Deadline
) -> Diagnosis:
    faults = sources.faults(options.inputs, loaded)
    written = list(graphs.existing(loaded.project, loaded.targets))
    old = audits.eager(loaded.project, written, faults)
    known = Diagnosis(faults).faulty
    doubted = [graph for graph in written if graph.function.ref not in known]
    if not runs or not doubted and not old.eager_keras:
        return Diagnosis(faults)
    with trials.observed(options, old, runs, loaded.targets, servers, deadline=deadline) as runner:
        own, of_keras = audits.changes(runner, old, doubted, faults)
        new = Version(old.project, known, graph_types=True, eager_keras=old.eager_keras)
        changes = [Change(old, new, own.regions, own.compiles), of_keras]
        seen = audit.of(runner, changes, options.limits.budget * _GUARDED_RUN)
        seen.differed = {
            region: found for region, found in seen.differed.items() if found.rule != "unrepeatable"
        }
        faults, differences = audits.joined(runner, faults, seen, audits.failure)
        setting = Setting(ignored=options.inputs.ignored)
        errors = [fault for fault in audits.of_keras(faults) if fault.is_error]
        repair = _of_keras(runner, old, errors, setting)
        if isinstance(repair, Accepted):
            return Diagnosis(faults, differences, repair)
        return Diagnosis(faults, differences, None, {fault.graph.function.ref: repair for fault in errors})


def _of_keras(runner: Runner, old: Version, errors: Sequence[Fault], setting: Setting) -> Accepted | str:
    """Keras makes the graph, so nothing can be moved out of it. The result is compared with an eager `fit`.

    A string says why there is no repair.
    """
    analysis = Analysis(runner.original, runner.observations)
    reached = [fault for fault in errors if runner.reaching(Region(analysis, fault.graph.function))]
    if not reached:
        return _NOT_RUN
    plan = in_place.plan(analysis, reached, setting)
    if not plan.edited:
        return f"{plan.findings[0].place}: {plan.findings[0].message}"
    runner.dialogue.progress(f"Verifying {plan.region.name}")
    evidence = verify.compare(
        runner, Change(old, Version(plan.project, old.eager, graph_types=True), [plan.region])
    )
    if evidence.differences:
        return f"{plan.region.place}: {objection(evidence.differences[0])[1]}"
    if not any(evidence.calls.values()):
        return f"{plan.region.place}: No call of it could be compared within the budget."
    return Accepted(plan, None, next(iter(evidence.coverage.values())))
