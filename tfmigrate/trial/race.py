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

from tfmigrate.results import Timing
from tfmigrate.trial.launch import Failure, Launcher, ScratchCopy
from tfmigrate.trial.workload import Workload
from tfmigrate.worker.messages import Sample, TimeSettings, Turn

_TURN_SECONDS = 0.15
_GROUPS = 10
# Student's t at 97.5%, by degrees of freedom.
_T = (math.inf, 12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)


@dataclass(frozen=True)
class TimedCall:
    """One call, as each version ran it."""

    eager: float
    graph: float
    traces: int
    cold: bool = False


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


def estimate(calls: list[TimedCall]) -> Timing | None:
    """Consecutive calls are pooled into groups, so that the interval allows for a machine's slow drift."""
    steady = [call for call in calls[1:] if not call.traces]
    warm = [call for call in steady if not call.cold]
    steady = warm if len(warm) >= _GROUPS else steady
    if _retraces_endlessly(calls):
        steady = calls[len(calls) // 2 :]
    if len(steady) < 2:
        return None
    count = min(len(steady), _GROUPS)
    groups = [steady[i * len(steady) // count : (i + 1) * len(steady) // count] for i in range(count)]
    ratios = [math.log(sum(call.eager for call in g) / sum(call.graph for call in g)) for g in groups]
    middle, margin = statistics.fmean(ratios), _T[count - 1] * statistics.stdev(ratios) / math.sqrt(count)
    eager = statistics.fmean(call.eager for call in steady)
    graph = eager / math.exp(middle)
    # The original's first call builds layers too, and that part is no cost of tracing.
    tracing = sum(call.graph - graph for call in calls if call.traces) - max(calls[0].eager - eager, 0)
    traces = sum(call.traces for call in calls)
    return Timing(
        eager,
        graph,
        math.exp(middle - margin),
        math.exp(middle + margin),
        max(tracing, 0),
        traces,
        len(steady),
    )


def _retraces_endlessly(calls: list[TimedCall]) -> bool:
    recent = calls[len(calls) // 2 :]
    return len(calls) >= 12 and sum(bool(call.traces) for call in recent) > len(recent) / 4


def _patience_for(calls: list[TimedCall], bar: float) -> float:
    """How many times the usual length a race may last."""
    timing = estimate(calls)
    settled = [call for call in calls[1:] if not call.traces]
    is_settling = any(call.traces for call in calls[len(calls) // 2 :])
    # A call that follows a compilation finds every cache cold, so the best one says most.
    if is_settling and (len(settled) < 5 or any(call.eager > bar * call.graph for call in settled)):
        return 7 if settled else 3
    return 3 if timing is None or timing.low <= bar < timing.speedup else 1


def _is_clear(calls: list[TimedCall], bar: float) -> bool:
    timing = estimate(calls)
    # Calls that are slow only because they still meet new shapes say nothing of the steady state.
    if timing and timing.graph_seconds > 0.5 and 10 * timing.speedup < bar and not _retraces_endlessly(calls):
        return True
    if timing is None or timing.samples < 5:
        return False
    if timing.high < bar and _patience_for(calls, bar) == 1:
        return True
    last_trace = max((i for i, call in enumerate(calls) if call.traces), default=0)
    if len(calls) < 1.5 * last_trace:
        return False
    seconds, width = sum(call.eager for call in calls[1:]), timing.high / timing.low
    return (timing.low > bar and seconds > 0.5 and width < 1.25) or (
        seconds > 3 and (width < 1.1 or timing.low > bar)
    )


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
        # TensorFlow claims a whole GPU, so there the versions run one after the other.
        eager.turn(math.inf, seconds / 2, patience + seconds)
        eager.close()
    graph = _Side(launcher, workload, copies[1], device)
    began = math.inf
    calls: dict[str, list[TimedCall]] = {}
    while not graph.ended and time.monotonic() - began < seconds * max(
        (_patience_for(x, bar) for x in calls.values()), default=1
    ):
        if device == "CPU" and not eager.ended and len(graph.samples) >= len(eager.samples):
            eager.turn(math.inf, _TURN_SECONDS, patience)
        if len(graph.samples) >= len(eager.samples):
            if eager.ended or device != "CPU":
                break
            continue
        graph.turn(len(eager.samples) - len(graph.samples), 1.0, patience)
        began = min(began, time.monotonic())
        calls = _paired(eager.samples, graph.samples)
        if all(_is_clear(calls[region], bar) for region in regions):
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
