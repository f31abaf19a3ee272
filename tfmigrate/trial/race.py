"""Time two versions of a program on the same calls, taking turns, until the answer is clear."""

from __future__ import annotations

import json
import math
import socket
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tfmigrate.results import Timing
from tfmigrate.trial.launch import Failure, Launcher, ScratchCopy
from tfmigrate.trial.timing import TimedCall, estimate, is_clear, patience_for
from tfmigrate.trial.workload import Workload
from tfmigrate.worker.messages import Sample, TimeSettings, Turn

_TURN_SECONDS = 0.15


@dataclass(frozen=True)
class RaceResult:
    timings: Mapping[str, Timing]
    failure: Failure | None
    peak_bytes: int

    @property
    def summary(self) -> str:
        measured = (
            f"{k}: {t.speedup:.2f}x after {t.tracing_seconds:.1f} s of tracing"
            for k, t in self.timings.items()
        )
        return self.failure.summary if self.failure else "; ".join(measured) or "nothing"


class _Side:
    def __init__(self, launcher: Launcher, workload: Workload, copy: ScratchCopy, device: str) -> None:
        # Not under the launcher's folder: a socket's path is limited to about a hundred bytes.
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            address = str(Path(folder, "s"))
            listener.bind(address)
            listener.listen()
            listener.settimeout(60)
            self._process = launcher.start(
                workload, copy, TimeSettings(mode="time", socket=address, device=device)
            )
            self._connection = listener.accept()[0]
        self._channel = self._connection.makefile("rb")
        self.samples: list[Sample] = []
        self.ended = self.timed_out = False
        self.peak_bytes = 0

    def turn(self, calls: float, seconds: float, patience: float) -> None:
        try:
            self._connection.settimeout(patience)
            self._connection.sendall(json.dumps(Turn(calls=calls, seconds=seconds)).encode() + b"\n")
            line = self._channel.readline()
        except OSError as error:
            line, self.timed_out = b"", isinstance(error, TimeoutError)
        self.ended = not line
        self.samples += json.loads(line or "[]")

    def close(self) -> Failure | None:
        if self.timed_out:
            self._process.stop()
        self._channel.close()
        self._connection.close()
        trial = self._process.wait(10)
        failure, self.peak_bytes = trial.failure, trial.peak_bytes
        if self.timed_out:
            return Failure("it took too long to trace or compile")
        return failure if self.ended else None


def race(
    launcher: Launcher,
    workload: Workload,
    copies: tuple[ScratchCopy, ScratchCopy],
    *,
    bar: float,
    seconds: float,
    patience: float,
    device: str,
) -> RaceResult:
    """Both versions are seeded alike, so their nth calls have the same arguments. `patience` bounds one turn."""
    regions = [site["id"] for site in copies[0].sites]
    eager = _Side(launcher, workload, copies[0], device)
    if device != "CPU":
        # A GPU's memory may not hold both versions, so there they run one after the other.
        eager.turn(math.inf, seconds / 2, patience + seconds)
        eager.close()
    graph = _Side(launcher, workload, copies[1], device)
    began = math.inf
    calls: dict[str, list[TimedCall]] = {}
    while not graph.ended:
        lead = len(eager.samples) - len(graph.samples)
        if lead <= 0 and (eager.ended or device != "CPU"):
            break
        if lead <= 0:
            eager.turn(math.inf, _TURN_SECONDS, patience)
            continue
        graph.turn(lead, 1.0, patience)
        began = min(began, time.monotonic())
        calls = _paired(eager.samples, graph.samples)
        allowed = seconds * max((patience_for(own, bar) for own in calls.values()), default=1)
        if time.monotonic() - began > allowed or all(is_clear(calls[region], bar) for region in regions):
            break
    expected = eager.close() if device == "CPU" else None
    failure = graph.close()
    if failure and expected and failure.summary == expected.summary:
        failure = None
    timings = {region: timing for region in regions if (timing := estimate(calls.get(region, [])))}
    return RaceResult(timings, failure, graph.peak_bytes)


def _paired(eager: list[Sample], graph: list[Sample]) -> dict[str, list[TimedCall]]:
    calls: dict[str, list[TimedCall]] = defaultdict(list)
    converted = _by_region(graph)
    for region, original in _by_region(eager).items():
        paired = calls[region]
        for old, new in zip(original, converted[region], strict=False):
            # Traces that the original makes too, as `Dataset.map` does, are part of the steady state.
            is_extra = new["traces"] > old["traces"] or not paired
            traces = new["traces"] if is_extra else 0
            paired.append(TimedCall(old["seconds"], new["seconds"], traces, old["cold"] or new["cold"]))
    return calls


def _by_region(samples: list[Sample]) -> dict[str, list[Sample]]:
    found = defaultdict(list)
    for sample in samples:
        found[sample["region"]].append(sample)
    return found
