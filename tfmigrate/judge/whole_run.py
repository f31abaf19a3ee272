"""What comes after the calls that are compared one by one: guards for as long as time allows, and the run's end."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tfmigrate.judge.change import Change
from tfmigrate.judge.runner import Runner
from tfmigrate.results import EndCompared, NotCompared
from tfmigrate.trial import ends
from tfmigrate.trial.agreement import Agreement, Sides
from tfmigrate.trial.compare import Difference
from tfmigrate.trial.ends import End
from tfmigrate.trial.launch import ScratchCopy, Trial, TrialProcess
from tfmigrate.worker.messages import StaleValue, Watched, WatchSettings

# Parts of the budget: the longest original that is run to its end, and how long the calls of a longer one are guarded.
_WHOLE_RUN = 1 / 20
_GUARDED_RUN = 1 / 50
_SLACK_SECONDS = 20.0
_SLOW_RUN_SECONDS = 5.0
# One control can stay close by chance where rounding decides the course of a run.
_CONTROLS = 2


@dataclass(frozen=True)
class Seen:
    """Of one workload."""

    guarded: Mapping[str, int] = field(default_factory=dict)
    stale: tuple[StaleValue, ...] = ()
    difference: Difference | None = None
    end: EndCompared = "no"
    not_compared: tuple[NotCompared, ...] = ()
    is_whole: bool = False  # the guards saw all of it


def said(stale: StaleValue) -> str:
    change = "has changed since the trace"
    if stale["change"]:
        change = "was {} at the trace and is now {}".format(*stale["change"])
    return f"call {stale['call']}: `{stale['label']}` {change}, but the graph keeps the old value"


class WholeRun:
    """With `pooled`, random ops read from the pool, since a graph of the change would draw other numbers."""

    def __init__(self, runner: Runner, change: Change, workload: int, pooled: bool) -> None:
        self._runner, self._change, self._baseline = runner, change, runner.baselines[workload]
        self._workload = workload
        self._old, self._new = change.copies(runner, workload)
        self._affordable = runner.limits.budget * _WHOLE_RUN
        self._early: TrialProcess | None = None
        self._early_original: TrialProcess | None = None
        self._controls: list[End] = []
        self._repeats: list[End] = []
        self._settings = WatchSettings(
            mode="watch",
            guarded=[],
            stop_at_stale=True,
            pool=change.pool if pooled else None,
            nudge=None,
            seconds=None,
            limit=3 * (self._baseline.total_seconds + self._affordable) + _SLACK_SECONDS,
        )

    @contextlib.contextmanager
    def started_early(self) -> Iterator[WholeRun]:
        """The guarded run goes on beside the recordings where there is room, and so does the original's."""
        room = self._runner.room_for_trials()
        if room > 1:
            self._early = self._start(self._new, self._guard_settings(stop_at_stale=True))
        needs_the_original = bool(self._settings["pool"]) if self._baseline.is_whole else self._is_short
        if room > 2 and needs_the_original and self._key not in self._runner.whole_runs:
            self._early_original = self._start(self._old, self._settings)
        try:
            yield self
        finally:
            self._stop_early()

    def _stop_early(self) -> None:
        for process in filter(None, (self._early, self._early_original)):
            process.stop()
            process.wait(_SLACK_SECONDS).discard()
        self._early = self._early_original = None

    @property
    def _is_short(self) -> bool:
        return self._is_affordable(self._baseline.stretch)

    def _is_affordable(self, stretch: float) -> bool:
        return self._baseline.whole_seconds(stretch) <= self._baseline.total_seconds + self._affordable

    def guards_only(self, seconds: float) -> Seen:
        """To the run's end, or for this long."""
        settings = self._guard_settings(stop_at_stale=False)
        settings["limit"] += seconds
        if not self._baseline.is_whole:
            settings["seconds"] = seconds
        trial = self._run(self._new, settings)
        watched = _watched(trial)
        return Seen(watched["guarded"], tuple(watched["stale"]), is_whole=_ran_to_its_end(trial))

    def guards_and_end(self) -> Seen:
        trial = self._guarded_trial()
        try:
            return self._seen_in(trial)
        finally:
            self._stop_early()
            for own in (trial, *(end.trial for end in (*self._controls, *self._repeats))):
                own.discard()

    def _seen_in(self, trial: Trial) -> Seen:
        watched = _watched(trial)
        seen = Seen(watched["guarded"], tuple(watched["stale"]))
        if seen.stale:
            return replace(seen, difference=Difference(seen.stale[0]["region"], said(seen.stale[0])))
        if trial.failure:
            return replace(seen, difference=self._own_failure(trial))
        if trial.ending == "budget" and self._baseline.is_whole:
            limit, seconds = self._settings["limit"], self._baseline.total_seconds
            message = (
                f"the program was still running after {limit:.0f} s, where the original took {seconds:.1f} s"
            )
            return replace(seen, difference=Difference(None, message))
        if not _ran_to_its_end(trial) or not self._can_finish_the_original(watched):
            return _too_long(seen, End(trial))
        return self._with_end(seen, End(trial))

    def _guarded_trial(self) -> Trial:
        process = self._early or self._start(self._new, self._guard_settings(stop_at_stale=True))
        self._early = None
        return process.wait(self._settings["limit"] + _SLACK_SECONDS)

    def _guard_settings(self, stop_at_stale: bool) -> WatchSettings:
        settings: WatchSettings = {
            **self._settings,
            "guarded": self._change.new_graphs(),
            "stop_at_stale": stop_at_stale,
        }
        if not self._baseline.is_whole:
            settings["seconds"] = (
                self._affordable if self._is_short else self._runner.limits.budget * _GUARDED_RUN
            )
        return settings

    def _start(self, copy: ScratchCopy, settings: WatchSettings) -> TrialProcess:
        return self._runner.launcher.start(self._baseline.workload, copy, settings)

    def _run(self, copy: ScratchCopy, settings: WatchSettings) -> Trial:
        return self._start(copy, settings).wait(settings["limit"] + _SLACK_SECONDS)

    def _own_failure(self, trial: Trial) -> Difference | None:
        """The converted program may only have got to where the original fails too, which is worth waiting for."""
        assert trial.failure
        if _watched(trial)["left_a_loop"]:
            return None
        limit = max(self._runner.limits.budget / 3, self._settings["limit"])
        if self._run(self._old, {**self._settings, "limit": limit}).failure:
            return None
        return Difference(
            None,
            f"later in the run, the program failed: {trial.failure.summary}",
            frames=trial.failure.frames,
        )

    def _can_finish_the_original(self, watched: Watched) -> bool:
        if self._baseline.is_whole:
            return True
        # Now that one version has finished, its calls tell how much of the run the baseline saw.
        stretches = [watched["calls"].get(site["id"], 0) / max(site["calls"], 1) for site in self._new.sites]
        return self._is_affordable(min(self._baseline.stretch, max(stretches, default=1)))

    def _with_end(self, seen: Seen, got: End) -> Seen:
        # The baseline is a whole run already. It read the real clock, so only its agreement counts.
        if self._baseline.is_whole and not self._settings["pool"]:
            is_slow = self._baseline.total_seconds > _SLOW_RUN_SECONDS
            agreement = self._agreement(
                End(self._baseline.trial), got, _CONTROLS if is_slow else 0, repeats=0
            )
            if agreement and not agreement.difference and not agreement.is_doubtful:
                return _agreed(seen, agreement, got)
        self._start_a_control()
        original = self._original()
        if original.failure:
            message = f"the program ran to its end, where the original failed: {original.failure.summary}"
            return replace(seen, difference=Difference(None, message))
        agreement = self._agreement(End(original), got, _CONTROLS, 1) if _ran_to_its_end(original) else None
        if agreement is None:
            return _too_long(seen, got)
        if agreement.difference:
            return replace(seen, difference=Difference(None, agreement.difference))
        return _agreed(seen, agreement, got)

    def _start_a_control(self) -> None:
        """It goes on beside the original's run, in case rounding has moved the end."""
        is_to_come = self._key not in self._runner.whole_runs and not self._controls
        if (
            is_to_come
            and self._baseline.total_seconds > _SLOW_RUN_SECONDS
            and self._runner.room_for_trials() > 1
        ):
            self._early = self._start(self._new, {**self._settings, "nudge": 0})

    def _next_control(self) -> Trial:
        process = self._early or self._start(self._new, {**self._settings, "nudge": len(self._controls)})
        self._early = None
        return process.wait(self._settings["limit"] + _SLACK_SECONDS)

    def _agreement(self, want: End, got: End, controls: int, repeats: int) -> Agreement | None:
        """Makes up to that many further runs, while a difference is left. None if one of them runs too long."""
        while True:
            agreement = ends.compare(
                Sides(want, got, self._controls, self._repeats), self._runner.limits.tolerance
            )
            may_nudge = bool(agreement.difference) and len(self._controls) < controls
            may_repeat = bool(agreement.difference or agreement.is_doubtful) and len(self._repeats) < repeats
            if not may_nudge and not may_repeat:
                return agreement
            # A control that parts from the run in its words hides all that follows, and a repeat only those words.
            if may_repeat and not (may_nudge and agreement.is_numeric):
                further, trial = self._repeats, self._run(self._old, {**self._settings, "is_delayed": True})
            else:
                further, trial = self._controls, self._next_control()
            if trial.ending == "budget":
                return None
            further.append(End(trial))

    def _original(self) -> Trial:
        """Every variant that is tried against one version shares its run."""
        if self._key not in self._runner.whole_runs:
            process = self._early_original or self._start(self._old, self._settings)
            self._early_original = None
            self._runner.whole_runs[self._key] = process.wait(self._settings["limit"] + _SLACK_SECONDS)
        return self._runner.whole_runs[self._key]

    @property
    def _key(self) -> Hashable:
        old = self._old
        version = tuple(old.overlay.items()), old.undecorated, old.eager_keras
        return self._workload, version, str(self._settings["pool"]), *(site["id"] for site in old.sites)


def _watched(trial: Trial) -> Watched:
    if trial.result is None:
        return Watched(calls={}, guarded={}, stale=[], left_a_loop=False)
    return trial.result["probe"]["watched"]


def _ran_to_its_end(trial: Trial) -> bool:
    return trial.ending == "finished" and not _watched(trial)["left_a_loop"]


def _too_long(seen: Seen, got: End) -> Seen:
    return replace(seen, end="too long", not_compared=got.written_so_far())


def _agreed(seen: Seen, agreement: Agreement, got: End) -> Seen:
    end: EndCompared = "partly" if agreement.left_out else "yes"
    return replace(seen, end="only nan" if got.is_nan else end, not_compared=agreement.left_out)
