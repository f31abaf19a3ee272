"""Run the converted program as its user would, and add up the time in each region."""

from __future__ import annotations

import collections
import contextlib
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any, Callable

from . import internals
from .messages import Clocked, ClockSettings, Ending, Job, ProbeResult
from .regions import RegionProbe

_clock = time.perf_counter


class Clock(RegionProbe):
    def __init__(
        self, job: Job, folder: str, finish: Callable[[Ending], None], settings: ClockSettings
    ) -> None:
        super().__init__(job, folder, finish)
        self.settings = settings

    def start(self) -> None:
        super().start()
        internals.count_compilations(self.traces)
        self.started = _clock()
        self.before_first_call = 0.0
        self.spent: dict[str, float] = collections.defaultdict(float)
        self.tracing = 0.0

    def call(self, region: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with self._timed(region):
            return function(*args, **kwargs)

    def statements(self, region: str, frame: FrameType) -> contextlib.AbstractContextManager[None]:
        return self._timed(region)

    @contextlib.contextmanager
    def _timed(self, region: str) -> Iterator[None]:
        traces, began = self.traces.count, _clock()
        self.before_first_call = self.before_first_call or began - self.started
        yield
        seconds = _clock() - began
        self.spent[region] += seconds
        if self.traces.count > traces:
            self.tracing += seconds
        if _clock() - self.started - self.before_first_call - self.tracing > self.settings["seconds"]:
            self.finish("enough")

    def result(self) -> ProbeResult:
        return {
            "clocked": Clocked(
                seconds=_clock() - self.started,
                once=self.before_first_call + self.tracing,
                calls=dict(self.calls + self.nested_calls),
                spent=dict(self.spent),
            )
        }
