"""Time each call of each region, in turns with the other version of the program."""

from __future__ import annotations

import contextlib
import json
import socket
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from . import internals
from .messages import Ending, Job, Sample, TimeSettings, Turn
from .regions import RegionProbe

_clock = time.perf_counter


class _Start(NamedTuple):
    traces: int
    variables: int
    in_graphs: float
    callbacks: float
    work: float  # processor time
    time: float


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
        self.variables = 0
        internals.watch_variables(self._count_variable)
        self.graph_seconds = self.callback_seconds = 0.0
        internals.time_graphs(self._count_graph)
        internals.watch_callbacks(self._count_callback)
        self._await_turn()
        # The first turn counts from the first call, however long the program takes to get there.
        self.turn_ends: float | None = None

    def _count_variable(self, _: Any) -> None:
        self.variables += 1

    def _count_graph(self, seconds: float) -> None:
        self.graph_seconds += seconds

    def _count_callback(self, seconds: float) -> None:
        self.callback_seconds += seconds

    def call(self, region: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        start = self._start()
        result = function(*args, **kwargs)
        self._timed(region, start)
        return result

    @contextlib.contextmanager
    def statements(self, region: str, frame: FrameType) -> Iterator[None]:
        start = self._start()
        yield
        self._timed(region, start)

    def _start(self) -> _Start:
        work = time.process_time() if self.turn["is_shared"] else 0.0
        return _Start(
            self.traces.count, self.variables, self.graph_seconds, self.callback_seconds, work, _clock()
        )

    def _timed(self, region: str, start: _Start) -> None:
        if self.settings["device"] != "CPU":
            internals.wait_for_device()
        now = _clock()
        seconds = now - start.time
        if self.turn["is_shared"]:
            # Waiting for a core is no part of what the call costs.
            seconds = min(seconds, time.process_time() - start.work)
        if self.turn_ends is None:
            self.turn_ends = now + self.turn["seconds"]
        sample = Sample(
            region=region,
            seconds=seconds,
            traces=self.traces.count - start.traces,
            cold=not self.samples,
            builds=self.variables > start.variables,
            # A GPU is still at work when the call returns.
            in_graphs=self.graph_seconds - start.in_graphs if self.settings["device"] == "CPU" else seconds,
            in_callbacks=self.callback_seconds - start.callbacks,
        )
        self.samples.append(sample)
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
