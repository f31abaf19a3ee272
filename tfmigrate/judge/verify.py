"""Run two versions of the program under the workloads, and compare them at each call of a region."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state.region import Region
from tfmigrate.judge import sites
from tfmigrate.judge.baseline import MAX_MEMORY_GROWTH
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.results import Place
from tfmigrate.semantics import catalog
from tfmigrate.trial.compare import Comparison, Difference, Recording
from tfmigrate.trial.launch import ScratchCopy
from tfmigrate.worker.messages import RecordSettings

_VARY_SECONDS = 6.0
_COARSE = 1e-2


@dataclass(frozen=True)
class Change:
    """The program before and after, and the regions of the first at which the two are compared."""

    old: Version
    new: Version
    regions: Sequence[Region]
    has_xla: bool = False

    def copies(self, runner: Runner, workload: int) -> tuple[ScratchCopy, ScratchCopy]:
        analysis = Analysis(self.new.project, runner.observations)
        old_sites, new_sites = [], []
        for region in self.regions:
            twin = Region.find(analysis, region.key)
            if twin and workload in runner.reaching(region):
                before, after = sites.around(region, twin, workload)
                old_sites.append(before)
                new_sites.append(after)
        baseline = runner.baselines[workload]
        return runner.copy_of(self.old, old_sites, baseline), runner.copy_of(self.new, new_sites, baseline)

    def place(self, difference: Difference) -> Place | None:
        """The user's own line, where the converted program failed."""
        for path, line in difference.frames[-1:]:
            module = self.new.project.modules[path]
            return module.source.place(line, 1, module.text)
        return None


@dataclass
class Evidence:
    differences: list[Difference] = field(default_factory=list)
    calls: dict[str, int] = field(default_factory=dict)
    varied: dict[str, int] = field(default_factory=dict)
    unrepeatable: str = ""  # how the first version differs from itself


def compare(runner: Runner, change: Change, vary: bool = True) -> Evidence:
    evidence = Evidence()
    indices = sorted({index for region in change.regions for index in runner.reaching(region)})
    for index in indices:
        _under_workload(runner, change, index, evidence, vary)
        if evidence.differences:
            break
    return evidence


def _under_workload(runner: Runner, change: Change, index: int, evidence: Evidence, vary: bool) -> None:
    baseline, (old, new) = runner.baselines[index], change.copies(runner, index)
    # XLA has random generators of its own. A program that asks for certain numbers has to get them.
    is_seeded = any(
        any(change.old.project.calls_to(region.module, *catalog.SEEDERS)) for region in change.regions
    )
    settings = RecordSettings(
        mode="record",
        reference=None,
        stop_at=None,
        nudge=False,
        pin_stateless=change.has_xla and (change.old.graph_types or not is_seeded),
        open_ended=not baseline.is_whole,
        seconds=runner.limits.budget / 3,
        vary_seconds=_VARY_SECONDS if vary else 0.0,
    )

    def record(copy: ScratchCopy, nudge: bool = False) -> Recording:
        process = runner.launcher.start(baseline.workload, copy, {**settings, "nudge": nudge})
        return Recording(process.wait(runner.patience))

    reference = record(old)
    recordings = [reference]
    if reference.trial.failure:
        evidence.unrepeatable = (
            f"`{baseline.workload.command}` ran once, and then failed: {reference.trial.failure.summary}"
        )
        evidence.differences = [Difference(None, evidence.unrepeatable)]
        return
    stop_at = reference.totals["calls"] if reference.trial.ending == "enough" else None
    settings |= {
        "reference": str(reference.trial.folder),
        "stop_at": stop_at,
        "vary_seconds": 10 * settings["vary_seconds"],
    }
    recordings.append(converted := record(new))
    differences = Comparison(reference, None, runner.limits.tolerance).differences(converted)
    is_noisy = False
    if any(difference.numeric for difference in differences):
        recordings.append(control := record(old, nudge=True))
        differences = Comparison(reference, control, runner.limits.tolerance).differences(converted)
        # A workload that varies by itself would pass for rounding noise, and excuse anything.
        is_noisy = bool(Comparison(reference, None, _COARSE).differences(control))
    if is_noisy or (differences and not any(difference.frames for difference in differences)):
        recordings.append(again := record(old))
        if unsteady := Comparison(
            reference, None, runner.limits.tolerance if differences else _COARSE
        ).differences(again):
            differences = differences or unsteady
            evidence.unrepeatable = (
                f"`{baseline.workload.command}` is not repeatable: in two eager runs, {unsteady[0].message}"
            )
    peaks = [recording.trial.peak_bytes for recording in (reference, converted)]
    if not differences and peaks[1] > MAX_MEMORY_GROWTH * peaks[0]:
        differences = [
            Difference(None, f"it needed {peaks[1] // 10**6:,} MB of memory, not {peaks[0] // 10**6:,}")
        ]
    if differences:
        runner.dialogue.log(f"Differs: {differences[0].message}")
    evidence.differences = differences
    for site in old.sites:
        calls, varied = reference.counts(site["id"])
        evidence.calls[site["id"]] = evidence.calls.get(site["id"], 0) + calls
        evidence.varied[site["id"]] = evidence.varied.get(site["id"], 0) + varied
    if any(difference.frames for difference in differences):
        runner.debug(baseline.workload, change.new, differences[0].message)
    for recording in recordings:
        recording.discard()
