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
from .boundary import BoundaryProbe

_clock = time.perf_counter


class Stopwatch(BoundaryProbe):
    """Runs until the turn is over, reports `[region, seconds, traces]` for each call, and waits for the next."""

    def start(self) -> None:
        super().start()
        internals.count_compilations(self.traces)
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(self.job["socket"])
        self.channel = connection.makefile("rwb")
        self.samples: list[list[Any]] = []
        self._await_turn()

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
        if self.job["device"] != "CPU":
            internals.wait_for_device()
        now = _clock()
        self.samples.append([region, now - began, self.traces.count - traces])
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
        self.turn = json.loads(line)
        self.turn_ends = _clock() + self.turn["seconds"]
