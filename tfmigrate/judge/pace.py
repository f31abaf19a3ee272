"""Tell the user what is being done, what is left, and about how long that will take."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from enum import Enum

from tfmigrate.judge.runner import Runner

_TRACING_GUESS_SECONDS = 2.0


class Stage(Enum):
    """Each with its name among what is left, and a first guess of its length, in trials."""

    TIMING = "timing", 1.5
    VERIFYING = "verifying", 2.0
    FORECAST = "timing the whole run", 1.0


class Pace:
    """Once a stage has run, its own time takes the place of the guess."""

    def __init__(self, runner: Runner, is_timed: bool) -> None:
        self._runner = runner
        trial = max(baseline.total_seconds for baseline in runner.baselines) + _TRACING_GUESS_SECONDS
        stages = list(Stage) if is_timed else [Stage.VERIFYING]
        self._seconds = {stage: stage.value[1] * trial for stage in stages}
        self.regions_waiting = 0

    @property
    def spare_seconds(self) -> float:
        """What is left of the budget, less what verifying will take."""
        return self._runner.launcher.deadline.left - self._seconds[Stage.VERIFYING]

    @property
    def is_short(self) -> bool:
        """There may be no time for a second round, or for taking a difference apart."""
        return self._runner.launcher.deadline.left < 2 * sum(self._seconds.values())

    @contextlib.contextmanager
    def during(self, stage: Stage, message: str) -> Iterator[None]:
        self._runner.dialogue.progress(f"{message} ({self._outlook(stage)})")
        began = time.monotonic()
        yield
        self._seconds[stage] = time.monotonic() - began

    def _outlook(self, stage: Stage) -> str:
        stages = list(self._seconds)
        later = stages[stages.index(stage) + 1 :]
        seconds = sum(self._seconds[each] for each in (stage, *later))
        names = [each.value[0] for each in later]
        if self.regions_waiting and stage is not Stage.FORECAST:
            seconds += sum(own for each, own in self._seconds.items() if each is not Stage.FORECAST)
            plural = "s" * (self.regions_waiting > 1)
            names.insert(int(stage is Stage.TIMING), f"up to {self.regions_waiting} more region{plural}")
        left = f"about {max(5 * round(min(seconds, self._runner.launcher.deadline.left) / 5), 5)} s left"
        return f"then {', '.join(names)}; {left}" if names else left
