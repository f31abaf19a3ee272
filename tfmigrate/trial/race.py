"""Time two versions of a program on the same calls, taking turns, until the answer is clear."""

from __future__ import annotations

import json
import math
import socket
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfmigrate.results import Timing
from tfmigrate.trial.bench import Bench, Failure, Version
from tfmigrate.trial.workload import Workload

_TURN_SECONDS = 0.15
_GROUPS = 10
# Student's t at 97.5%, by degrees of freedom.
_T = (math.inf, 12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)


@dataclass(frozen=True)
class Lap:
    """One call, as each version ran it."""

    eager: float
    graph: float
    traces: int
    cold: bool = False


@dataclass(frozen=True)
class Race:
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


def estimate(laps: list[Lap]) -> Timing | None:
    """Consecutive calls are pooled into groups, so that the interval allows for a machine's slow drift."""
    steady = [lap for lap in laps[1:] if not lap.traces]
    warm = [lap for lap in steady if not lap.cold]
    steady = warm if len(warm) >= _GROUPS else steady
    if _retraces_endlessly(laps):
        steady = laps[len(laps) // 2 :]
    if len(steady) < 2:
        return None
    count = min(len(steady), _GROUPS)
    groups = [steady[i * len(steady) // count : (i + 1) * len(steady) // count] for i in range(count)]
    ratios = [math.log(sum(lap.eager for lap in g) / sum(lap.graph for lap in g)) for g in groups]
    middle, margin = statistics.fmean(ratios), _T[count - 1] * statistics.stdev(ratios) / math.sqrt(count)
    eager = statistics.fmean(lap.eager for lap in steady)
    graph = eager / math.exp(middle)
    # The original's first call builds layers too, and that part is no cost of tracing.
    tracing = sum(lap.graph - graph for lap in laps if lap.traces) - max(laps[0].eager - eager, 0)
    traces = sum(lap.traces for lap in laps)
    return Timing(
        eager,
        graph,
        math.exp(middle - margin),
        math.exp(middle + margin),
        max(tracing, 0),
        traces,
        len(steady),
    )


def _retraces_endlessly(laps: list[Lap]) -> bool:
    recent = laps[len(laps) // 2 :]
    return len(laps) >= 12 and sum(bool(lap.traces) for lap in recent) > len(recent) / 4


def _patience_for(laps: list[Lap], bar: float) -> float:
    """How many times the usual length a race may last."""
    timing = estimate(laps)
    settled = [lap for lap in laps[1:] if not lap.traces]
    is_settling = any(lap.traces for lap in laps[len(laps) // 2 :])
    # A call that follows a compilation finds every cache cold, so the best one says most.
    if is_settling and (len(settled) < 5 or any(lap.eager > bar * lap.graph for lap in settled)):
        return 7 if settled else 3
    return 3 if timing is None or timing.low <= bar < timing.speedup else 1


def _is_clear(laps: list[Lap], bar: float) -> bool:
    timing = estimate(laps)
    # Calls that are slow only because they still meet new shapes say nothing of the steady state.
    if timing and timing.graph_seconds > 0.5 and 10 * timing.speedup < bar and not _retraces_endlessly(laps):
        return True
    if timing is None or timing.samples < 5:
        return False
    if timing.high < bar and _patience_for(laps, bar) == 1:
        return True
    last_trace = max((i for i, lap in enumerate(laps) if lap.traces), default=0)
    if len(laps) < 1.5 * last_trace:
        return False
    seconds, width = sum(lap.eager for lap in laps[1:]), timing.high / timing.low
    return (timing.low > bar and seconds > 0.5 and width < 1.25) or (
        seconds > 3 and (width < 1.1 or timing.low > bar)
    )


class _Runner:
    def __init__(self, bench: Bench, workload: Workload, version: Version, device: str) -> None:
        # Not under the bench's folder: a socket's path is limited to about a hundred bytes.
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            address = str(Path(folder, "s"))
            listener.bind(address)
            listener.listen()
            listener.settimeout(60)
            self.trial = bench.start(workload, version, "time", socket=address, device=device)
            self._connection = listener.accept()[0]
        self._channel = self._connection.makefile("rb")
        self.samples: list[list[Any]] = []
        self.ended = self.timed_out = False
        self.peak_bytes = 0

    def turn(self, calls: float, seconds: float, patience: float) -> None:
        try:
            self._connection.settimeout(patience)
            self._connection.sendall(json.dumps({"calls": calls, "seconds": seconds}).encode() + b"\n")
            line = self._channel.readline()
        except OSError as error:
            line, self.timed_out = b"", isinstance(error, TimeoutError)
        self.ended = not line
        # The first call of a turn finds the caches as the other process left them.
        self.samples += [[*sample, i == 0] for i, sample in enumerate(json.loads(line or "[]"))]

    def close(self) -> Failure | None:
        if self.timed_out:
            self.trial.stop()
        self._channel.close()
        self._connection.close()
        run = self.trial.wait(10)
        failure, self.peak_bytes = run.failure, run.result.get("peak_bytes", 0)
        if self.timed_out:
            return Failure("it took too long to trace or compile")
        return failure if self.ended else None


def race(
    bench: Bench,
    workload: Workload,
    versions: tuple[Version, Version],
    *,
    bar: float,
    seconds: float,
    patience: float,
    device: str,
) -> Race:
    """Both versions are seeded alike, so their nth calls have the same arguments. `patience` bounds one turn."""
    regions = [boundary.id for boundary in versions[0].boundaries]
    eager = _Runner(bench, workload, versions[0], device)
    if device != "CPU":
        # TensorFlow claims a whole GPU, so there the versions run one after the other.
        eager.turn(math.inf, seconds / 2, patience + seconds)
        eager.close()
    graph = _Runner(bench, workload, versions[1], device)
    began = math.inf
    laps: dict[str, list[Lap]] = {}
    while not graph.ended and time.monotonic() - began < seconds * max(
        (_patience_for(x, bar) for x in laps.values()), default=1
    ):
        if device == "CPU" and not eager.ended and len(graph.samples) >= len(eager.samples):
            eager.turn(math.inf, _TURN_SECONDS, patience)
        if len(graph.samples) >= len(eager.samples):
            if eager.ended or device != "CPU":
                break
            continue
        graph.turn(len(eager.samples) - len(graph.samples), 1.0, patience)
        began = min(began, time.monotonic())
        laps = _paired(eager.samples, graph.samples)
        if all(_is_clear(laps[region], bar) for region in regions):
            break
    expected = eager.close() if device == "CPU" else None
    failure = graph.close()
    if failure and expected and failure.summary == expected.summary:
        failure = None
    timings = {region: timing for region in regions if (timing := estimate(laps.get(region, [])))}
    return Race(timings, failure, graph.peak_bytes)


def _paired(eager: list[list[Any]], graph: list[list[Any]]) -> dict[str, list[Lap]]:
    by_region: tuple[dict[str, list[list[Any]]], ...] = (defaultdict(list), defaultdict(list))
    for samples, calls in zip((eager, graph), by_region, strict=True):
        for sample in samples:
            calls[sample[0]].append(sample)
    laps: dict[str, list[Lap]] = defaultdict(list)
    for region, before in by_region[0].items():
        # Traces that the original makes too, as `Dataset.map` does, are part of the steady state.
        laps[region] = [
            Lap(a[1], b[1], b[2] if b[2] > a[2] or i == 0 else 0, a[3] or b[3])
            for i, (a, b) in enumerate(zip(before, by_region[1][region], strict=False))
        ]
    return laps
