"""Compare two recordings, a call at a time, and name the first value that differs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tfmigrate.trial import arrays, printed
from tfmigrate.trial.launch import failure_of
from tfmigrate.trial.recording import STREAMS, Recording, is_varied
from tfmigrate.worker.messages import Leaf, Part, RecordedCall

_GIVEN: tuple[Part, ...] = ("inputs", "before")
_MADE: tuple[Part, ...] = ("outputs", "after")
_NOISE_FACTOR = 16
_VARIED_FACTOR = 20
_PRECISION = {"bfloat16": 2**-7, "float16": 2**-10}
_FLOAT32_PRECISION = 2**-23


@dataclass(frozen=True)
class Difference:
    """`numeric` marks a difference that rounding might explain, so that calibration is worth a run."""

    region: str | None
    message: str
    numeric: bool = False
    frames: tuple[tuple[str, int], ...] = ()
    rule: Literal["differs", "untraceable", "retracing", "unrepeatable", "only-nan"] = "differs"


class Comparison:
    """`control` is the original again, nudged by one ulp: it shows how far rounding alone moves each value."""

    def __init__(self, reference: Recording, control: Recording | None, tolerance: float) -> None:
        """`tolerance` is a part of a result's largest magnitude, or of the largest change that a call made."""
        self._reference, self._control, self._tolerance = reference, control, tolerance

    def differences(self, other: Recording) -> list[Difference]:
        """The first difference of each region, in the order in which they happened."""
        found: dict[str, Difference] = {}
        for (region, index), call in self._reference.calls.items():
            if region in found or (region, index) not in other.calls:
                continue
            if difference := next(self._in_call(call, other.calls[region, index], other), None):
                found[region] = difference
        if found:
            return list(found.values())
        difference = self._in_ending(other) or self._in_counts(other) or self._in_words(other)
        return [difference] if difference else []

    def _in_ending(self, other: Recording) -> Difference | None:
        if retraced := other.totals["retraced"]:
            graph, eager = (_milliseconds(recording, retraced) for recording in (other, self._reference))
            message = f"it was traced again on most calls, and took {graph:.1f} ms a call against {eager:.1f} ms eagerly"
            return Difference(retraced, message, rule="retracing")
        failure, expected = other.trial.failure, self._reference.trial.failure
        if failure and (expected is None or failure.summary != expected.summary):
            return Difference(None, f"the program failed: {failure.summary}", frames=failure.frames)
        if not other.trial.result:
            return Difference(None, "the program ended without a result")
        return None

    def _in_counts(self, other: Recording) -> Difference | None:
        reference = self._reference
        in_step = all(call["in_step"] for call in reference.calls.values() if not is_varied(call))
        for region, count in reference.totals["calls"].items():
            got = other.totals["calls"].get(region, 0)
            if got < len(reference.own_calls(region)) or (in_step and got > count):
                return Difference(region, f"it was called {got} times, not {count}")
        return None

    def _in_words(self, other: Recording) -> Difference | None:
        """Outside regions. The numbers there are left to the comparison of whole runs."""
        reference = self._reference
        for region, count in reference.totals["calls"].items():
            if len(reference.own_calls(region)) < count:
                return None
        unsteady: set[int] = set()
        if self._control and self._control.trial.result:
            unsteady = {
                index for index, _, _ in printed.changed_lines(reference.printed, self._control.printed)
            }
        for index, wanted, got in printed.changed_lines(reference.printed, other.printed):
            if index not in unsteady:
                return Difference(None, f"the program printed {got!r} in place of {wanted!r}", numeric=True)
        return None

    def _in_call(self, want: RecordedCall, got: RecordedCall, other: Recording) -> Iterator[Difference]:
        region = want["region"]
        where = f"with {want['index']}" if is_varied(want) else f"call {want['index']}"
        if is_varied(want) and want["error"]:
            return
        if want["in_step"]:
            for problem, numeric in self._in_leaves(want, got, other, _GIVEN):
                yield Difference(region, f"before {where}, {problem}", numeric)
        if _error_type(want) != _error_type(got):
            yield _raised_otherwise(want, got, where)
        for problem, numeric in self._in_leaves(want, got, other, _MADE):
            yield Difference(region, f"{where}: {problem}", numeric)
        for stream in STREAMS:
            wanted, gotten = self._reference.printed_by(want, stream), other.printed_by(got, stream)
            if not self._is_same_text(want, stream, wanted, gotten):
                message = f"{where}: it printed {gotten[:200]!r} to {stream}, not {wanted[:200]!r}"
                yield Difference(region, message, numeric=True)

    def _is_same_text(self, call: RecordedCall, stream: str, want: str, got: str) -> bool:
        if printed.is_same(want, got, self._tolerance * _leeway(call)):
            return True
        nudged = self._nudged(call)
        if self._control is None or nudged is None:
            return False
        is_unsteady = self._control.printed_by(nudged, stream) != want
        return is_unsteady and printed.words(want) == printed.words(got)

    def _in_leaves(
        self, want: RecordedCall, got: RecordedCall, other: Recording, parts: tuple[Part, ...]
    ) -> Iterator[tuple[str, bool]]:
        """Each problem, and whether it is numeric."""
        has_few_rows = want["index"] in ("no rows", "one row")
        for part in parts:
            for label, leaf in want[part].items():
                theirs = got[part].get(label)
                if theirs is None:
                    if self._has_to_be_there(want, part, label):
                        yield f"{label} is missing", False
                elif problem := _in_kind(leaf, theirs, has_few_rows):
                    yield f"{label} {problem}", False
                elif _has_other_bytes(leaf, theirs):
                    if problem := self._in_values(want, part, label, other.array(theirs)):
                        yield f"{label} {problem}", True

    def _has_to_be_there(self, call: RecordedCall, part: Part, label: str) -> bool:
        """Scratch variables live until the collector runs, and optimizers may be built earlier."""
        if part != "after":
            return part == "outputs"
        last = next(reversed(self._reference.calls.values()))
        is_changed = label in call["before"] and _has_other_bytes(call["before"][label], call["after"][label])
        return is_changed and label in last["before"] and label in last["after"]

    def _in_values(self, call: RecordedCall, part: Part, label: str, got: NDArray[Any]) -> str | None:
        want = self._reference.array(call[part][label])
        allowed = self._noise(call, part, label)
        if want.dtype.kind in "fc":
            allowed = allowed * _NOISE_FACTOR + self._allowance(call, part, label, want)
        if call["index"] == "no rows":
            # The largest of nothing is minus infinity, or whatever the graph optimiser makes of that.
            got = np.where(np.isfinite(want), got, want)
        problem = arrays.worst(want, got, allowed)
        if not problem or part != "before":
            return problem
        alike = (own for own in call[part].values() if "digest" in own and own["shape"] == [*want.shape])
        return arrays.worst(want, got, allowed + arrays.floor(want, map(self._reference.array, alike)))

    def _allowance(self, call: RecordedCall, part: Part, label: str, want: NDArray[Any]) -> float:
        precision = _PRECISION.get(call[part][label]["dtype"], _FLOAT32_PRECISION)
        tolerance = max(self._tolerance, 8 * precision) * _leeway(call)
        size = arrays.magnitude(want)
        before = call["before"].get(label) if part == "after" else None
        if before is None or before.get("shape") != list(want.shape):
            return tolerance * size
        # Judged against the update, or a skipped one would hide under a small learning rate.
        with np.errstate(invalid="ignore", over="ignore"):
            update = arrays.magnitude(want - self._reference.array(before))
        return 4 * precision * size + 10 * tolerance * update

    def _noise(self, call: RecordedCall, part: Part, label: str) -> float:
        usual = self._usual_noise.get((call["region"], part, label), 0.0)
        return max(usual, self._noise_in(call, part, label)) if is_varied(call) else usual

    @cached_property
    def _usual_noise(self) -> dict[tuple[str, Part, str], float]:
        """The most that the nudge moved each value in any call of the workload."""
        noises: dict[tuple[str, Part, str], float] = {}
        if self._control is None:
            return noises
        for call in self._reference.calls.values():
            if is_varied(call):
                continue
            parts = _GIVEN + _MADE if call["in_step"] else _MADE
            for part in parts:
                for label in call[part]:
                    key = (call["region"], part, label)
                    noises[key] = max(noises.get(key, 0.0), self._noise_in(call, part, label))
        return noises

    def _nudged(self, call: RecordedCall) -> RecordedCall | None:
        return self._control.calls.get((call["region"], call["index"])) if self._control else None

    def _noise_in(self, call: RecordedCall, part: Part, label: str) -> float:
        nudged = self._nudged(call)
        if self._control is None or nudged is None or label not in nudged[part]:
            return 0.0
        leaf, theirs = call[part][label], nudged[part][label]
        if _in_kind(leaf, theirs) or not _has_other_bytes(leaf, theirs):
            return 0.0
        wide = "complex128" if "complex" in leaf["dtype"] else "float64"
        gaps = arrays.gaps(self._reference.array(leaf).astype(wide), self._control.array(theirs).astype(wide))
        return arrays.magnitude(gaps)


def _milliseconds(recording: Recording, region: str) -> float:
    return 1e3 * float(np.median([call["seconds"] for call in recording.own_calls(region)]))


def _leeway(call: RecordedCall) -> int:
    return _VARIED_FACTOR if is_varied(call) else 1


def _error_type(call: RecordedCall) -> str | None:
    return call["error"]["type"] if call["error"] else None


def _raised_otherwise(want: RecordedCall, got: RecordedCall, where: str) -> Difference:
    instead = f" in place of {failure_of(want['error']).summary}" if want["error"] else ""
    if got["error"] is None:
        return Difference(want["region"], f"{where}: it raised nothing{instead}")
    raised = failure_of(got["error"])
    difference = Difference(
        want["region"], f"{where}: it raised {raised.summary}{instead}", frames=raised.frames
    )
    return replace(difference, rule="untraceable") if raised.is_from_tracing and not instead else difference


def _has_other_bytes(want: Leaf, got: Leaf) -> bool:
    return "digest" in want and "digest" in got and want["digest"] != got["digest"]


def _in_kind(want: Leaf, got: Leaf, has_few_rows: bool = False) -> str | None:
    # A loop that never runs leaves its Python starting value, which a graph returns as a tensor.
    if has_few_rows and want["type"] in ("float", "int") and got["type"] == "tensor" and not got["shape"]:
        return None
    for key, verb in (("type", "is"), ("dtype", "has dtype"), ("shape", "has shape"), ("value", "is")):
        if want.get(key) != got.get(key):
            return f"{verb} {str(got.get(key))[:200]}, not {str(want.get(key))[:200]}"
    return None
