"""Before `convert` changes anything: which of the project's graphs have a bug, by analysis or by a run."""

from __future__ import annotations

from collections.abc import Sequence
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
from tfmigrate.judge.rounds import Accepted
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.options import Options
from tfmigrate.plan import bugs, in_place
from tfmigrate.plan.bugs import Fault
from tfmigrate.results import Finding
from tfmigrate.trial.deadline import Deadline
from tfmigrate.trial.server import Servers
from tfmigrate.trial.workload import Workload

_GUARDED_RUN = 1 / 20  # of the budget
_BY_HAND = (
    "No repair verified. Take the decorator off, or move the Python that it depends on out of the function."
)


@dataclass(frozen=True)
class Diagnosis:
    faults: Sequence[Fault]
    differences: dict[str, Finding] = field(default_factory=dict)  # by function, those that no fault explains
    of_keras: Accepted | None = None  # a repair that has been verified

    @property
    def faulty(self) -> frozenset[str]:
        """The functions whose own `tf.function` has to be repaired. A warning is no reason."""
        written = (Maker.FUNCTION, Maker.WRAPPER)
        errors = [fault for fault in self.faults if fault.is_error and fault.graph.maker in written]
        return frozenset({*(fault.graph.function.ref for fault in errors), *self.differences})

    def left(self, repaired: set[str]) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
        """The errors and the warnings."""
        errors, suspicions = bugs.distinct(f for f in self.faults if f.graph.function.ref not in repaired)
        return (
            *errors,
            *(
                replace(found, advice=_BY_HAND)
                for ref, found in self.differences.items()
                if ref not in repaired
            ),
        ), suspicions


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
        return Diagnosis(faults, differences, _of_keras(runner, old, audits.of_keras(faults), setting))


def _of_keras(runner: Runner, old: Version, faults: Sequence[Fault], setting: Setting) -> Accepted | None:
    """Keras makes the graph, so nothing can be moved out of it. The result is compared with an eager `fit`."""
    analysis = Analysis(runner.original, runner.observations)
    errors = [
        fault
        for fault in faults
        if fault.is_error and runner.reaching(Region(analysis, fault.graph.function))
    ]
    plan = in_place.plan(analysis, errors, setting)
    if plan is None:
        return None
    runner.dialogue.progress(f"Verifying {plan.region.name}")
    evidence = verify.compare(
        runner, Change(old, Version(plan.project, old.eager, graph_types=True), [plan.region])
    )
    if evidence.differences or not any(evidence.calls.values()):
        return None
    return Accepted(plan, None, next(iter(evidence.coverage.values())))
