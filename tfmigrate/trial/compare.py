"""Compare two recordings, a call at a time, and name the first value that differs."""

from __future__ import annotations

import difflib
import json
import math
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfmigrate.trial.launch import Trial, failure_of
from tfmigrate.worker.messages import CallIndex, Leaf, Part, Recorded, RecordedCall

_PARTS: tuple[Part, ...] = ("inputs", "before", "outputs", "after")
_NOISE_FACTOR = 16
_VARIED_FACTOR = 20
_NUMBER = re.compile(r"(?<![A-Za-z_])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_TENSOR = re.compile(r"tf\.Tensor\(\s*(.*?), shape=\([^)]*\), dtype=\w+\)", re.DOTALL)
_LOG_LINE = re.compile(r"^(?:[IWEF]\d{4} |\d{4}-\d\d-\d\d \d\d:|WARNING: All log).*\n?", re.MULTILINE)
_SCRATCH = re.compile(r"/\d+/tree\b|0x[0-9a-f]{6,}")


@dataclass(frozen=True)
class Difference:
    """`numeric` marks a difference that rounding might explain, so that calibration is worth a run."""

    region: str | None
    message: str
    numeric: bool = False
    frames: tuple[tuple[str, int], ...] = ()
    is_retracing: bool = False


class Recording:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    @cached_property
    def calls(self) -> dict[tuple[str, CallIndex], RecordedCall]:
        path = self.trial.folder / "calls"
        lines = path.read_text("utf-8").splitlines(keepends=True) if path.exists() else []
        return {(c["region"], c["index"]): c for c in (json.loads(x) for x in lines if x.endswith("\n"))}

    @property
    def totals(self) -> Recorded:
        if self.trial.result is None:
            return Recorded(calls={}, text_end=None, retraced=None)
        return self.trial.result["probe"]["recorded"]

    @property
    def printed(self) -> str:
        return self.trial.text("stdout", 0, self.totals["text_end"])

    def array(self, leaf: Leaf) -> NDArray[Any]:
        count = math.prod(leaf["shape"])
        data = np.fromfile(self.trial.folder / "arrays", leaf["stored"], count, offset=leaf["at"] or 0)
        return data.reshape(leaf["shape"])

    def discard(self) -> None:
        shutil.rmtree(self.trial.folder, ignore_errors=True)

    def counts(self, region: str) -> tuple[int, int]:
        """How many of the workload's calls were recorded, and how many varied ones the code accepted."""
        calls = [call for (name, _), call in self.calls.items() if name == region]
        varied = [call for call in calls if isinstance(call["index"], str)]
        return len(calls) - len(varied), sum(not call["error"] for call in varied)


class Comparison:
    """`control` is the original again, nudged by one ulp: it shows how far rounding alone moves each value."""

    def __init__(self, reference: Recording, control: Recording | None, tolerance: float) -> None:
        """`tolerance` is a part of a result's largest magnitude, or of the largest change that a call made."""
        self._reference, self._control, self._tolerance = reference, control, tolerance

    def differences(self, other: Recording) -> list[Difference]:
        """The first difference of each region, in the order in which they happened."""
        found: dict[str | None, Difference] = {}
        for key, call in self._reference.calls.items():
            if key[0] not in found and key in other.calls:
                difference = next(self._in_call(call, other.calls[key], other), None)
                if difference:
                    found[key[0]] = difference
        if not found and (difference := self._in_whole_run(other)):
            return [difference]
        return list(found.values())

    def _in_whole_run(self, other: Recording) -> Difference | None:
        run, want = other.trial, self._reference.trial
        if retraced := other.totals["retraced"]:
            return Difference(retraced, "it was traced again on most calls", is_retracing=True)
        if run.failure and run.failure.summary != (want.failure and want.failure.summary):
            return Difference(None, f"the program failed: {run.failure.summary}", frames=run.failure.frames)
        if not run.result:
            return Difference(None, "the program ended without a result")
        in_step = all(
            call["in_step"] for (_, index), call in self._reference.calls.items() if isinstance(index, int)
        )
        for region, count in self._reference.totals["calls"].items():
            got = other.totals["calls"].get(region, 0)
            if got < self._reference.counts(region)[0] or (in_step and got > count):
                return Difference(region, f"it was called {got} times, not {count}")
        recorded = sum(self._reference.counts(region)[0] for region in self._reference.totals["calls"])
        if recorded < sum(self._reference.totals["calls"].values()):
            return None
        # Outside regions only the words are compared: timings and other incidental numbers are printed there.
        texts = [self._reference.printed, other.printed]
        unstable: set[int] = set()
        if self._control and self._control.trial.result:
            again = self._control.printed
            unstable = {index for index, _, _ in _changed_lines(texts[0], again)}
        for index, wanted, got_line in _changed_lines(*texts):
            if index not in unstable:
                return Difference(None, f"the program printed {got_line!r} in place of {wanted!r}", True)
        return None

    def _in_call(self, want: RecordedCall, got: RecordedCall, other: Recording) -> Iterator[Difference]:
        region, index = want["region"], want["index"]
        varied = isinstance(index, str)
        where = f"with {index}" if varied else f"call {index}"
        if varied and want["error"]:
            return
        if want["in_step"]:
            for label, problem, numeric in self._in_leaves(want, got, other, "inputs", "before"):
                yield Difference(region, f"before {where}, {label} {problem}", numeric)
        if (want["error"] and want["error"]["type"]) != (got["error"] and got["error"]["type"]):
            wanted, raised = (failure_of(c["error"]) if c["error"] else None for c in (want, got))
            did = f"raised {raised.summary}" if raised else "raised nothing"
            instead = f" in place of {wanted.summary}" if wanted else ""
            yield Difference(region, f"{where}: it {did}{instead}", frames=raised.frames if raised else ())
        for label, problem, numeric in self._in_leaves(want, got, other, "outputs", "after"):
            yield Difference(region, f"{where}: {label} {problem}", numeric)
        for number, stream in enumerate(("stdout", "stderr")):
            texts = [
                _printed(r.trial, stream, c["text"][number])
                for r, c in ((self._reference, want), (other, got))
            ]
            if not self._same_text(texts[0], texts[1], _VARIED_FACTOR if varied else 1):
                control = self._control and self._control.calls.get((region, index))
                if self._control and control:
                    again = _printed(self._control.trial, stream, control["text"][number])
                    if again != texts[0] and _words(texts[0]) == _words(texts[1]):
                        continue
                yield Difference(
                    region,
                    f"{where}: it printed {texts[1][:200]!r} to {stream}, not {texts[0][:200]!r}",
                    True,
                )

    def _in_leaves(
        self, want: RecordedCall, got: RecordedCall, other: Recording, *parts: Part
    ) -> Iterator[tuple[str, str, bool]]:
        for part in parts:
            for label, leaf in want[part].items():
                theirs = got[part].get(label)
                if theirs is None:
                    # Scratch variables live until the collector runs, and optimizers may be built earlier.
                    if part == "outputs" or (part == "after" and self._lasts(want, label)):
                        yield label, "is missing", False
                elif problem := _in_kind(leaf, theirs, few_rows=want["index"] in ("no rows", "one row")):
                    yield label, problem, False
                elif leaf.get("digest") != theirs.get("digest") and "digest" in leaf and "digest" in theirs:
                    problem = self._in_values(want, part, label, other.array(theirs))
                    if problem:
                        yield label, problem, True

    def _lasts(self, call: RecordedCall, label: str) -> bool:
        last = next(reversed(self._reference.calls.values()))
        return label in last["after"] and label in call["before"] and label in last["before"]

    def _in_values(self, call: RecordedCall, part: Part, label: str, got: NDArray[Any]) -> str | None:
        want = self._reference.array(call[part][label])
        allowed = self._noise(call, part, label) * _NOISE_FACTOR
        if want.dtype.kind in "fc":
            allowed += self._allowance(call, part, label, want)
        else:
            want, got, allowed = want.astype("int64"), got.astype("int64"), allowed / _NOISE_FACTOR
        gaps = _gaps(want, got)
        if call["index"] == "no rows":
            # The largest of nothing is minus infinity, or whatever the graph optimiser makes of that.
            gaps = np.where(np.isfinite(want), gaps, 0)
        if not gaps.size or gaps.max() <= allowed:
            return None
        worst = np.unravel_index(gaps.argmax(), gaps.shape)
        at = f"at {[int(i) for i in worst]} " if worst else ""
        return f"{at}is {got[worst]:.7g}, not {want[worst]:.7g}"

    def _allowance(self, call: RecordedCall, part: Part, label: str, want: NDArray[Any]) -> float:
        precision = {"bfloat16": 2**-7, "float16": 2**-10}.get(call[part][label]["dtype"], 2**-23)
        size = _magnitude(want)
        tolerance = max(self._tolerance, 8 * precision) * (
            1 if isinstance(call["index"], int) else _VARIED_FACTOR
        )
        before = call["before"].get(label) if part == "after" else None
        if before and before.get("shape") == list(want.shape):
            # Judged against the update, or a skipped one would hide under a small learning rate.
            with np.errstate(invalid="ignore", over="ignore"):
                return 4 * precision * size + 10 * tolerance * _magnitude(
                    want - self._reference.array(before)
                )
        return tolerance * size

    def _noise(self, call: RecordedCall, part: Part, label: str) -> float:
        if isinstance(call["index"], int):
            return self._noises.get((call["region"], part, label), 0.0)
        return max(self._noises.get((call["region"], part, label), 0.0), self._noise_in(call, part, label))

    @cached_property
    def _noises(self) -> dict[tuple[str, str, str], float]:
        noises: dict[tuple[str, str, str], float] = {}
        for (region, index), call in self._reference.calls.items() if self._control else ():
            for part in _PARTS if isinstance(index, int) else ():
                for label in call[part] if call["in_step"] or part in ("outputs", "after") else ():
                    key = (region, part, label)
                    noises[key] = max(noises.get(key, 0.0), self._noise_in(call, part, label))
        return noises

    def _noise_in(self, call: RecordedCall, part: Part, label: str) -> float:
        twin = self._control and self._control.calls.get((call["region"], call["index"]))
        leaf, theirs = call[part][label], twin[part].get(label) if twin else None
        if (
            not self._control
            or not theirs
            or _in_kind(leaf, theirs)
            or leaf.get("digest") == theirs.get("digest")
        ):
            return 0.0
        kind = "complex128" if "complex" in leaf["dtype"] else "float64"
        return _magnitude(
            _gaps(self._reference.array(leaf).astype(kind), self._control.array(theirs).astype(kind))
        )

    def _same_text(self, want: str, got: str, factor: int) -> bool:
        if want == got:
            return True
        if _words(want) != _words(got):
            return False
        wrapped = bool(_TENSOR.search(want))
        pairs = zip(*(_NUMBER.findall(_TENSOR.sub(r"\1", text)) for text in (want, got)), strict=True)
        for a, b in pairs:
            mantissa, _, exponent = a.lower().partition("e")
            decimals = len(mantissa.partition(".")[2])
            if not wrapped and ("." in a) != ("." in b):
                return False
            last_place = 1.01 * 10.0 ** (int(exponent or 0) - decimals) if decimals else 0.0
            exact = "." not in a and not exponent
            if not math.isclose(
                float(a), float(b), rel_tol=0 if exact else self._tolerance * factor, abs_tol=last_place
            ):
                return False
        return True


def _in_kind(want: Leaf, got: Leaf, few_rows: bool = False) -> str | None:
    # A loop that never runs leaves its Python starting value, which a graph returns as a tensor.
    if few_rows and want["type"] in ("float", "int") and got["type"] == "tensor" and not got["shape"]:
        return None
    for key, name in (("type", "is"), ("dtype", "has dtype"), ("shape", "has shape"), ("value", "is")):
        if want.get(key) != got.get(key):
            return f"{name} {str(got.get(key))[:200]}, not {str(want.get(key))[:200]}"
    return None


def _gaps(want: NDArray[Any], got: NDArray[Any]) -> NDArray[Any]:
    """Absolute differences: zero where both are the same NaN or infinity, infinite where only one is."""
    with np.errstate(invalid="ignore", over="ignore"):
        same = (want == got) | ((want != want) & (got != got))
        return np.where(same, 0, np.nan_to_num(np.abs(want - got), nan=np.inf, posinf=np.inf))


def _magnitude(array: NDArray[Any]) -> float:
    return float(np.abs(array).max(initial=0, where=np.isfinite(array)))


def _printed(run: Trial, stream: str, span: tuple[int, int]) -> str:
    return _SCRATCH.sub("", _LOG_LINE.sub("", run.text(stream, *span)))


def _words(text: str) -> str:
    """The text without its numbers, whose widths vary, and without the `tf.Tensor(…)` wrapper."""
    return re.sub(r"[ \t]*#[ \t]*", "#", _NUMBER.sub("#", _TENSOR.sub(r"\1", _SCRATCH.sub("", text))))


def _changed_lines(want: str, got: str) -> Iterator[tuple[int, str, str]]:
    lines = [text.split("\n") for text in (want, got)]
    words = [_words(text).split("\n") for text in (want, got)]
    if words[0] == words[1]:
        return
    for tag, a, a_end, b, b_end in difflib.SequenceMatcher(None, words[0], words[1]).get_opcodes():
        if tag != "equal":
            yield a, "\n".join(lines[0][a:a_end][:1]), "\n".join(lines[1][b:b_end][:1])
