"""Time each call of each region, in turns with the other version of the program."""

from __future__ import annotations

import contextlib
import json
import socket
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from . import internals
from .messages import Ending, Job, Sample, TimeSettings, Turn
from .regions import RegionProbe

_clock = time.perf_counter


class Stopwatch(RegionProbe):
    """Runs until the turn is over, reports a sample for each call, and waits for the next."""

    def __init__(
        self, job: Job, folder: str, finish: Callable[[Ending], None], settings: TimeSettings
    ) -> None:
        super().__init__(job, folder, finish)
        self.settings = settings

    def start(self) -> None:
        super().start()
        internals.count_compilations(self.traces)
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(self.settings["socket"])
        self.channel = connection.makefile("rwb")
        self.samples: list[Sample] = []
        self._await_turn()
        # The first turn counts from the first call, however long the program takes to get there.
        self.turn_ends: float | None = None

    def call(self, region: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        traces, began = self.traces.count, _clock()
        result = function(*args, **kwargs)
        self._timed(region, began, traces)
        return result

    @contextlib.contextmanager
    def statements(self, region: str, frame: FrameType) -> Iterator[None]:
        traces, began = self.traces.count, _clock()
        yield
        self._timed(region, began, traces)

    def _timed(self, region: str, began: float, traces: int) -> None:
        if self.settings["device"] != "CPU":
            internals.wait_for_device()
        now = _clock()
        if self.turn_ends is None:
            self.turn_ends = now + self.turn["seconds"]
        self.samples.append(
            Sample(
                region=region, seconds=now - began, traces=self.traces.count - traces, cold=not self.samples
            )
        )
        if len(self.samples) >= self.turn["calls"] or now > self.turn_ends:
            self.wind_up()
            self._await_turn()

    def wind_up(self) -> None:
        self.channel.write(json.dumps(self.samples).encode() + b"\n")
        self.channel.flush()
        self.samples = []

    def _await_turn(self) -> None:
        line = self.channel.readline()
        if not line:
            self.finish("enough")
        self.turn: Turn = json.loads(line)
        self.turn_ends = _clock() + self.turn["seconds"]
