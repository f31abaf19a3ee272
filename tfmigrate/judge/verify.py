"""Run two versions of the program under the workloads, and compare them at region boundaries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region
from tfmigrate.judge import boundaries
from tfmigrate.judge.lab import MAX_MEMORY_GROWTH, Lab
from tfmigrate.results import Place
from tfmigrate.semantics import catalog
from tfmigrate.trial.bench import Version
from tfmigrate.trial.compare import Comparison, Difference, Recording

_VARY_SECONDS = 6.0
_COARSE = 1e-2


@dataclass(frozen=True)
class Pair:
    """Two versions, the regions of the first at which they are compared, and the graphs that run eagerly in each."""

    old: Project
    new: Project
    regions: Sequence[Region]
    eager: tuple[frozenset[str], frozenset[str]]
    has_xla: bool = False

    def versions(self, lab: Lab, workload: int) -> tuple[Version, Version]:
        analysis = Analysis(self.new, lab.observations)
        reached = [region for region in self.regions if workload in lab.reaching(region)]
        twins = [Region.find(analysis, region.key) for region in reached]
        probes = [
            boundaries.around(old, new, workload) for old, new in zip(reached, twins, strict=True) if new
        ]
        return (
            lab.version(self.old, [probe[0] for probe in probes], workload, self.eager[0]),
            lab.version(self.new, [probe[1] for probe in probes], workload, self.eager[1]),
        )

    def place(self, difference: Difference) -> Place | None:
        """The user's own line, where the converted program failed."""
        for path, line in difference.frames[-1:]:
            module = self.new.modules[path]
            return module.source.place(line, 1, module.text)
        return None


@dataclass
class Evidence:
    differences: list[Difference] = field(default_factory=list)
    calls: dict[str, int] = field(default_factory=dict)
    varied: dict[str, int] = field(default_factory=dict)
    unrepeatable: str = ""  # how the first version differs from itself


def compare(lab: Lab, pair: Pair, vary: bool = True) -> Evidence:
    evidence = Evidence()
    indices = sorted({index for region in pair.regions for index in lab.reaching(region)})
    for index in indices:
        _under_workload(lab, pair, index, evidence, vary)
        if evidence.differences:
            break
    return evidence


def _under_workload(lab: Lab, pair: Pair, index: int, evidence: Evidence, vary: bool) -> None:
    sighting, (old, new) = lab.sightings[index], pair.versions(lab, index)
    # XLA has random generators of its own. A program that asks for certain numbers has to get them.
    is_seeded = any(any(pair.old.calls_to(region.module, *catalog.SEEDERS)) for region in pair.regions)
    settings: dict[str, Any] = {
        "reference": None, "pin_stateless": pair.has_xla and (lab.graph_types or not is_seeded), "nudge": False, "stop_at": None,
        "open_ended": not sighting.is_whole, "seconds": lab.options.budget / 3, "vary_seconds": _VARY_SECONDS * vary,
        "stop_runaway": True,
    }  # fmt: skip

    def record(version: Version, **changes: Any) -> Recording:
        return Recording(
            lab.bench.start(sighting.workload, version, "record", **settings | changes).wait(lab.patience)
        )

    reference = record(old)
    recordings = [reference]
    if reference.run.failure:
        evidence.unrepeatable = (
            f"`{sighting.workload.command}` ran once, and then failed: {reference.run.failure.summary}"
        )
        evidence.differences = [Difference(None, evidence.unrepeatable)]
        return
    stop_at = reference.run.result["calls"] if reference.run.ending == "enough" else None
    settings |= {
        "reference": str(reference.run.folder),
        "stop_at": stop_at,
        "vary_seconds": 10 * settings["vary_seconds"],
    }
    recordings.append(converted := record(new))
    differences = Comparison(reference, None, lab.options.tolerance).differences(converted)
    is_noisy = False
    if any(difference.numeric for difference in differences):
        recordings.append(control := record(old, nudge=True))
        differences = Comparison(reference, control, lab.options.tolerance).differences(converted)
        # A workload that varies by itself would pass for rounding noise, and excuse anything.
        is_noisy = bool(Comparison(reference, None, _COARSE).differences(control))
    if is_noisy or (differences and not any(difference.frames for difference in differences)):
        recordings.append(again := record(old))
        if unsteady := Comparison(
            reference, None, lab.options.tolerance if differences else _COARSE
        ).differences(again):
            differences = differences or unsteady
            evidence.unrepeatable = (
                f"`{sighting.workload.command}` is not repeatable: in two eager runs, {unsteady[0].message}"
            )
    peaks = [recording.run.result.get("peak_bytes", 0) for recording in (reference, converted)]
    if not differences and peaks[1] > MAX_MEMORY_GROWTH * peaks[0]:
        differences = [
            Difference(None, f"it needed {peaks[1] // 10**6:,} MB of memory, not {peaks[0] // 10**6:,}")
        ]
    if differences and lab.options.log:
        lab.options.log(f"Differs: {differences[0].message}")
    evidence.differences = differences
    for boundary in old.boundaries:
        calls, varied = reference.counts(boundary.id)
        evidence.calls[boundary.id] = evidence.calls.get(boundary.id, 0) + calls
        evidence.varied[boundary.id] = evidence.varied.get(boundary.id, 0) + varied
    if differences and lab.options.debug and any(difference.frames for difference in differences):
        lab.options.progress("")
        lab.bench.debug(sighting.workload, lab.version(pair.new, eager=pair.eager[1]), differences[0].message)
    for recording in recordings:
        recording.discard()
