"""Time versions of a program against the original on the same calls, taking turns, until the answer is clear."""

from __future__ import annotations

import contextlib
import json
import math
import socket
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfmigrate.results import Timing
from tfmigrate.trial.deadline import NEVER, Deadline
from tfmigrate.trial.launch import Failure, Launcher, ScratchCopy
from tfmigrate.trial.timing import TimedCall, estimate, is_clear, patience_for
from tfmigrate.trial.workload import Workload
from tfmigrate.worker.messages import Sample, TimeSettings, Turn

_TURN_SECONDS = 0.15
_CLOSING_SECONDS = 10


@dataclass(frozen=True)
class Terms:
    """A version has to beat `bar`, and is usually given `seconds` to show it.

    `patience` bounds one turn of each. Once `spare` has passed, a version that has been timed at all is not timed further.
    """

    bar: float
    seconds: float
    patience: Sequence[float]
    device: str
    spare: Deadline = NEVER


@dataclass(frozen=True)
class RaceResult:
    timings: Mapping[str, Timing]
    failure: Failure | None
    peak_bytes: int

    @property
    def summary(self) -> str:
        measured = (
            f"{k}: {t.speedup:.2f}x over {t.samples} calls of {t.eager_seconds:.3g} s, "
            f"after {t.tracing_seconds:.1f} s of tracing"
            for k, t in self.timings.items()
        )
        return self.failure.summary if self.failure else "; ".join(measured) or "nothing"


class _Side:
    def __init__(
        self, launcher: Launcher, workload: Workload, copy: ScratchCopy, device: str, patience: float
    ) -> None:
        self._deadline, self._patience = launcher.deadline, patience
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
        self.regions = [site["id"] for site in copy.sites]
        self.samples: list[Sample] = []
        self.ended = self._timed_out = False
        self.seconds = 0.0  # in the turns that it had to itself
        self.failure: Failure | None = None
        self.peak_bytes = 0

    def begin(self, turn: Turn) -> None:
        self._is_due = time.monotonic() + self._patience + turn["seconds"]
        with contextlib.suppress(OSError):  # a side that has ended shows that when it is read
            self._connection.sendall(json.dumps(turn).encode() + b"\n")

    def finish(self) -> None:
        try:
            self._connection.settimeout(max(min(self._is_due - time.monotonic(), self._deadline.left), 1e-3))
            line = self._channel.readline()
        except OSError as error:
            line, self._timed_out = b"", isinstance(error, TimeoutError)
        self._deadline.check()
        self.ended = not line
        self.samples += json.loads(line or "[]")
        if self._timed_out:
            self._process.stop()

    def turn(self, calls: float, seconds: float) -> None:
        began = time.monotonic()
        self.begin(Turn(calls=calls, seconds=seconds, is_shared=False))
        self.finish()
        self.seconds += time.monotonic() - began

    def __enter__(self) -> _Side:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._channel.close()
        self._connection.close()
        if error:
            self._process.stop()
            return
        trial = self._process.wait(_CLOSING_SECONDS)
        self.peak_bytes = trial.peak_bytes
        if self._timed_out:
            self.failure = Failure("it took too long to trace or compile")
        elif self.ended:
            self.failure = trial.failure


def race(
    launcher: Launcher, workload: Workload, pairs: Sequence[tuple[ScratchCopy, ScratchCopy]], terms: Terms
) -> list[RaceResult]:
    """Each pair is an original and its conversion. All are seeded alike, so their nth calls have the same arguments."""
    if terms.device != "CPU":
        each = (replace(terms, patience=[own]) for own in terms.patience)
        return [
            _one_after_the_other(launcher, workload, *pair, own)
            for pair, own in zip(pairs, each, strict=True)
        ]
    olds = [old for old, _ in pairs]
    with contextlib.ExitStack() as stack:

        def started(copy: ScratchCopy, patience: float) -> _Side:
            return stack.enter_context(_Side(launcher, workload, copy, terms.device, patience))

        longest = max(terms.patience)
        originals = {
            number: started(old, longest) for number, old in enumerate(olds) if olds.index(old) == number
        }
        sides = [
            (originals[olds.index(old)], started(new, own))
            for (old, new), own in zip(pairs, terms.patience, strict=True)
        ]
        _warm_up([*originals.values(), *(graph for _, graph in sides)])
        for original in originals.values():
            _take_turns(original, [graph for eager, graph in sides if eager is original], terms)
    return [_result(*pair) for pair in sides]


def _warm_up(sides: Sequence[_Side]) -> None:
    """A first call is no part of the steady state, so all load, trace and compile at once."""
    for side in sides:
        side.begin(Turn(calls=1, seconds=0, is_shared=True))
    for side in sides:
        side.finish()


def _take_turns(eager: _Side, rivals: Sequence[_Side], terms: Terms) -> None:
    running, bar = [graph for graph in rivals if not graph.ended], terms.bar
    while running:
        behind = [graph for graph in running if len(graph.samples) < len(eager.samples)]
        if not behind and eager.ended:
            break
        if not behind:
            eager.turn(math.inf, _TURN_SECONDS)
        for graph in behind:
            graph.turn(len(eager.samples) - len(graph.samples), 1.0)
            calls = _paired(eager, graph)
            if graph.ended or _is_decided(calls, eager.seconds + graph.seconds, bar, terms):
                running.remove(graph)
                timing = estimate(calls[0]) if len(calls) == 1 else None
                bar = max(bar, timing.low if timing else 0)


def _one_after_the_other(
    launcher: Launcher, workload: Workload, old: ScratchCopy, new: ScratchCopy, terms: Terms
) -> RaceResult:
    """A GPU's memory may not hold both versions."""
    with _Side(launcher, workload, old, terms.device, terms.patience[0]) as eager:
        eager.turn(math.inf, terms.seconds / 2)
    with _Side(launcher, workload, new, terms.device, terms.patience[0]) as graph:
        _warm_up([graph])
        while not graph.ended and (lead := len(eager.samples) - len(graph.samples)) > 0:
            graph.turn(lead, 1.0)
            if _is_decided(_paired(eager, graph), graph.seconds, terms.bar, terms):
                break
    return _result(eager, graph)


def _is_decided(by_region: Sequence[list[TimedCall]], seconds: float, bar: float, terms: Terms) -> bool:
    if not terms.spare.left and all(map(estimate, by_region)):
        return True
    allowed = terms.seconds * max((patience_for(calls, bar) for calls in by_region if calls), default=1)
    return seconds > allowed or all(is_clear(calls, bar) for calls in by_region)


def _result(eager: _Side, graph: _Side) -> RaceResult:
    failure = graph.failure
    if failure and eager.failure and failure.summary == eager.failure.summary:
        failure = None
    estimates = zip(eager.regions, map(estimate, _paired(eager, graph)), strict=True)
    return RaceResult({region: timing for region, timing in estimates if timing}, failure, graph.peak_bytes)


def _paired(eager: _Side, graph: _Side) -> list[list[TimedCall]]:
    """The calls of each region."""
    original, converted = _by_region(eager.samples), _by_region(graph.samples)
    found = []
    for region in eager.regions:
        paired: list[TimedCall] = []
        # The original's own callbacks, as in a dataset, cannot be told from those that a change adds.
        had_callbacks = any(old["in_callbacks"] for old in original[region])
        for old, new in zip(original[region], converted[region], strict=False):
            # Traces that the original makes too, as `Dataset.map` does, are part of the steady state.
            is_extra = new["traces"] > old["traces"] or not paired
            traces = new["traces"] if is_extra else 0
            is_cold = old["cold"] or new["cold"]
            added = 0.0 if had_callbacks else new["in_callbacks"]
            shell = max(new["seconds"] - new["in_graphs"], 0)
            paired.append(
                TimedCall(old["seconds"], new["seconds"], traces, is_cold, old["builds"], added, shell)
            )
        found.append(paired)
    return found


def _by_region(samples: list[Sample]) -> dict[str, list[Sample]]:
    found = defaultdict(list)
    for sample in samples:
        found[sample["region"]].append(sample)
    return found
