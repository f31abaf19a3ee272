"""Run two versions of the program under the workloads, and say whether they agree, and how much was seen."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tfmigrate.analysis.state.region import Region
from tfmigrate.judge import scratch_space, sites, whole_run
from tfmigrate.judge.baseline import MAX_MEMORY_GROWTH
from tfmigrate.judge.change import Change
from tfmigrate.judge.runner import Runner
from tfmigrate.judge.whole_run import Seen, WholeRun
from tfmigrate.results import Coverage, NotCompared
from tfmigrate.trial import recording
from tfmigrate.trial.compare import Comparison, Difference
from tfmigrate.trial.launch import ScratchCopy
from tfmigrate.trial.recording import Recording
from tfmigrate.worker.messages import RecordSettings, StaleValue

_VARY_SECONDS = 6.0
_COARSE = 1e-2
_MAX_MOMENTS = 8


@dataclass(frozen=True)
class Evidence:
    differences: Sequence[Difference] = ()
    coverage: Mapping[str, Coverage] = field(default_factory=dict)
    suspicions: Sequence[StaleValue] = ()  # values that changed under a graph, to no effect that was seen
    cut_short: Sequence[int] = ()  # the workloads whose end the guards of an audit did not see

    @property
    def calls(self) -> dict[str, int]:
        return {name: coverage.calls_compared for name, coverage in self.coverage.items()}


@dataclass(frozen=True)
class _CallByCall:
    """What the recordings of one workload showed."""

    differences: list[Difference]
    coverage: Mapping[str, Coverage] = field(default_factory=dict)
    drew_in_a_graph: bool = False


@dataclass(frozen=True)
class _OfWorkload:
    workload: int
    calls: _CallByCall
    seen: Seen
    differences: Sequence[Difference] = ()


def compare(runner: Runner, change: Change) -> Evidence:
    """For a change that tfmigrate offers: any doubt counts against it."""
    coverage: dict[str, Coverage] = {}
    for own in _until_one_differs(runner, change, partial(_compared, runner, change)):
        if own.differences:
            return _rejected(runner, change, own.workload, [*own.differences])
        _add(coverage, own.calls.coverage, own.seen)
    return Evidence(_without_evidence(coverage), coverage)


def _compared(runner: Runner, change: Change, workload: int) -> _OfWorkload:
    with WholeRun(runner, change, workload, change.draws).started_early() as whole:
        calls = _call_by_call(runner, change, workload, _VARY_SECONDS)
        if calls.differences:
            return _OfWorkload(workload, calls, Seen(), calls.differences)
        seen = whole.guards_and_end() if change.draws == calls.drew_in_a_graph else None
    seen = seen or WholeRun(runner, change, workload, calls.drew_in_a_graph).guards_and_end()
    return _OfWorkload(workload, calls, seen, [seen.difference] if seen.difference else [])


def audit(runner: Runner, change: Change, seconds: float) -> Evidence:
    """For the user's own graphs, which are guarded for this long.

    A value that changes under one is a bug, unless the calls that follow are seen to come out the same.
    """
    coverage: dict[str, Coverage] = {}
    suspicions: list[StaleValue] = []
    cut_short = []
    for own in _until_one_differs(runner, change, partial(_audited, runner, change, seconds)):
        _add(coverage, own.calls.coverage, own.seen)
        if own.calls.differences:
            return replace(_rejected(runner, change, own.workload, own.calls.differences), coverage=coverage)
        if own.differences:
            return Evidence([*own.differences], coverage)
        suspicions += own.seen.stale
        cut_short += [] if own.seen.is_whole else [own.workload]
    return Evidence(_without_evidence(coverage), coverage, suspicions, cut_short)


def _audited(runner: Runner, change: Change, seconds: float, workload: int) -> _OfWorkload:
    calls = _call_by_call(runner, change, workload, vary_seconds=0)
    if calls.differences:
        return _OfWorkload(workload, calls, Seen(), calls.differences)
    seen = WholeRun(runner, change, workload, pooled=False).guards_only(seconds)
    return _OfWorkload(
        workload, calls, seen, _confirmed(runner, change, workload, seen.stale, calls.coverage)
    )


def _until_one_differs(
    runner: Runner, change: Change, work: Callable[[int], _OfWorkload]
) -> list[_OfWorkload]:
    # Each workload has up to two trials at a time.
    jobs = max(min(runner.running.jobs, runner.room_for_trials() // 2), 1)
    return runner.launcher.turns.until(
        work, _workloads(runner, change), jobs, lambda own: bool(own.differences)
    )


def _workloads(runner: Runner, change: Change) -> list[int]:
    return sorted({index for region in change.regions for index in runner.reaching(region)})


def _add(total: dict[str, Coverage], compared: Mapping[str, Coverage], seen: Seen) -> None:
    for name, own in compared.items():
        own = replace(
            own,
            calls_guarded=seen.guarded.get(name, 0),
            end_compared=seen.end,
            not_compared=own.not_compared + seen.not_compared,
        )
        total[name] = total[name].plus(own) if name in total else own


def _without_evidence(coverage: Mapping[str, Coverage]) -> list[Difference]:
    return [
        Difference(
            name, f"all {seen.calls_nan:,} calls gave only NaN, with or without a graph", rule="only-nan"
        )
        for name, seen in coverage.items()
        if seen.calls_nan and not seen.calls_compared
    ]


def _rejected(runner: Runner, change: Change, workload: int, differences: list[Difference]) -> Evidence:
    runner.dialogue.log(f"Differs: {differences[0].message}")
    if any(difference.frames for difference in differences):
        runner.debug(runner.baselines[workload].workload, change.new, differences[0].message)
    return Evidence(differences)


def _confirmed(
    runner: Runner,
    change: Change,
    workload: int,
    stale: Sequence[StaleValue],
    compared: Mapping[str, Coverage],
) -> list[Difference]:
    """Compare the calls that follow the first change of each value, and those that lead up to its last."""
    agreed = {name: [range(1, seen.calls_compared + seen.calls_nan + 1)] for name, seen in compared.items()}
    moments = [(value, call) for value in stale for call in (value["call"], value["last_call"])]
    for value, call in moments[:_MAX_MOMENTS]:
        region = value["region"]
        if any(call in calls for calls in agreed.get(region, ())):
            continue
        if not _is_within_reach(runner, change, workload, region, call):
            return [Difference(region, whole_run.said(value))]
        found = _call_by_call(runner, change, workload, 0, {region: call})
        own = [item for item in found.differences if item.region == region and item.rule == "differs"]
        if own:
            return [
                replace(own[0], message=f"{own[0].message}. The likely cause, at {whole_run.said(value)}")
            ]
        agreed.setdefault(region, []).append(
            range(call, call + found.coverage.get(region, Coverage()).calls_compared)
        )
    return []


def _is_within_reach(runner: Runner, change: Change, workload: int, name: str, call: int) -> bool:
    """Of the eager code, in the time that a recording has."""
    region = next(region for region in change.regions if sites.name_of(region) == name)
    stretch = call / max(region.activity.by_workload.get(workload, 0), 1)
    return stretch <= 1 or runner.baselines[workload].whole_seconds(stretch) < runner.limits.budget / 3


def _call_by_call(
    runner: Runner,
    change: Change,
    workload: int,
    vary_seconds: float,
    first_calls: dict[str, int] | None = None,
) -> _CallByCall:
    baseline = runner.baselines[workload]
    old, new = change.copies(runner, workload)
    if first_calls:
        old, new = replace(old, caps=()), replace(new, caps=())
    settings = RecordSettings(
        mode="record",
        reference=None,
        stop_at=None,
        first_calls=first_calls or {},
        nudge=False,
        pool=change.pool,
        open_ended=not baseline.is_whole,
        seconds=runner.limits.budget / 3,
        vary_seconds=vary_seconds,
    )
    recorder = _Recordings(runner, workload, settings, scratch_space.of(change))
    try:
        found = recorder.compared(old, new)
    finally:
        recorder.discard()
    elsewhere = {sites.name_of(region): tuple(_calls_elsewhere(region)) for region in change.regions}
    coverage = {name: replace(own, not_compared=elsewhere[name]) for name, own in found.coverage.items()}
    return replace(found, coverage=coverage)


def _calls_elsewhere(region: Region) -> Iterator[NotCompared]:
    """Their order cannot be repeated, so only the end of the run shows what they gave."""
    observations = region.analysis.observations
    if observations.in_threads[region.key]:
        yield NotCompared("its calls", "other threads")
    if observations.had_processes:
        yield NotCompared("any calls", "other processes")


class _Recordings:
    """The first recording is the reference, which the later ones follow."""

    def __init__(
        self, runner: Runner, workload: int, settings: RecordSettings, scratch: frozenset[str]
    ) -> None:
        self._runner, self._settings, self._scratch = runner, settings, scratch
        self._workload = runner.baselines[workload].workload
        self._made: list[Recording] = []

    def compared(self, old: ScratchCopy, new: ScratchCopy) -> _CallByCall:
        reference = self._record(old)
        if failure := reference.trial.failure:
            message = f"`{self._workload.command}` ran once, and then failed: {failure.summary}"
            return _CallByCall([Difference(None, message, rule="unrepeatable")])
        self._follow(reference)
        converted = self._record(new)
        differences = self._differences(old, reference, converted) or _in_memory(reference, converted)
        coverage = {site["id"]: _coverage(reference, converted, site["id"]) for site in old.sites}
        drew = reference.totals["drew_in_a_graph"] or converted.totals["drew_in_a_graph"]
        return _CallByCall(differences, coverage, drew)

    def discard(self) -> None:
        for made in self._made:
            made.trial.discard()

    def _record(self, copy: ScratchCopy, nudge: bool = False) -> Recording:
        process = self._runner.launcher.start(self._workload, copy, {**self._settings, "nudge": nudge})
        self._made.append(Recording(process.wait(self._runner.patience), self._scratch))
        return self._made[-1]

    def _follow(self, reference: Recording) -> None:
        was_stopped = reference.trial.ending == "enough"
        self._settings = {
            **self._settings,
            "reference": str(reference.trial.folder),
            "stop_at": reference.totals["calls"] if was_stopped else None,
            # Each varied input may need a trace.
            "vary_seconds": 10 * self._settings["vary_seconds"],
        }

    def _differences(self, old: ScratchCopy, reference: Recording, converted: Recording) -> list[Difference]:
        tolerance = self._runner.limits.tolerance
        differences = Comparison(reference, None, tolerance).differences(converted)
        is_noisy = False
        if any(difference.numeric for difference in differences):
            control = self._record(old, nudge=True)
            differences = Comparison(reference, control, tolerance).differences(converted)
            # A workload that varies by itself would pass for rounding noise, and excuse anything.
            is_noisy = bool(Comparison(reference, None, _COARSE).differences(control))
        has_failed = any(difference.frames for difference in differences)
        if not is_noisy and (has_failed or not differences):
            return differences
        again = self._record(old)
        unsteady = Comparison(reference, None, tolerance if differences else _COARSE).differences(again)
        if not unsteady:
            return differences
        message = f"`{self._workload.command}` is not repeatable: in two eager runs, {unsteady[0].message}"
        return [replace(found, message=message, rule="unrepeatable") for found in differences or unsteady]


def _in_memory(reference: Recording, converted: Recording) -> list[Difference]:
    before, after = reference.trial.peak_bytes, converted.trial.peak_bytes
    if after <= MAX_MEMORY_GROWTH * before:
        return []
    return [Difference(None, f"it needed {after // 10**6:,} MB of memory, not {before // 10**6:,}")]


def _coverage(reference: Recording, converted: Recording, region: str) -> Coverage:
    calls = [call for call in reference.own_calls(region) if (region, call["index"]) in converted.calls]
    nan = sum(map(recording.gave_only_nan, calls))
    varied = [call for call in reference.varied_calls(region) if not recording.gave_only_nan(call)]
    nested = reference.totals["nested_calls"].get(region, 0)
    return Coverage(calls_compared=len(calls) - nan + nested, calls_nan=nan, inputs_varied=len(varied))
