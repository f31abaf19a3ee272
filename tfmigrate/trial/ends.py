"""Compare what two whole runs left their user: the printed text, and the final variables."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from tfmigrate.trial import arrays, printed
from tfmigrate.trial.launch import Trial
from tfmigrate.trial.printed import Token
from tfmigrate.worker.messages import Leaf

# Rounding compounds over a run, so its end gets more room than one call, before any control is asked.
_DRIFT_FACTOR = 10
_NOISE_FACTOR = 8
# A number that a nudge moves by this much of its size is a matter of chance, or of the clock.
_UNSTEADY = 1e-2
_MAX_TEXT_BYTES = 2_000_000


class End:
    """What a trial that ran to its end left behind."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    @cached_property
    def text(self) -> str:
        return self.trial.text("stdout", 0, _MAX_TEXT_BYTES)

    @property
    def is_all_read(self) -> bool:
        return (self.trial.folder / "stdout").stat().st_size <= _MAX_TEXT_BYTES

    @cached_property
    def tokens(self) -> list[Token]:
        return printed.tokens(self.text if self.is_all_read else self.text.rpartition("\n")[0])

    @property
    def variables(self) -> dict[str, list[Leaf]]:
        return self.trial.result["probe"].get("final", {}) if self.trial.result else {}

    def twins(self, other: End) -> Iterator[tuple[str, NDArray[Any], NDArray[Any]]]:
        """Variables are matched by name, shape and order of creation, where both runs made equally many."""
        for name, ours in self.variables.items():
            theirs = other.variables.get(name, [])
            if len(ours) != len(theirs):
                continue
            for number, (a, b) in enumerate(zip(ours, theirs, strict=True), 1):
                if "digest" in a and "digest" in b and a["digest"] != b["digest"]:
                    label = f"{name} #{number}" if number > 1 else name
                    yield label, arrays.read(self.trial.folder, a), arrays.read(other.trial.folder, b)

    @property
    def is_nan(self) -> bool:
        return arrays.are_mostly_nan([leaf for group in self.variables.values() for leaf in group])


@dataclass(frozen=True)
class Agreement:
    """`is_partial`: some of it moves too much by itself to be compared."""

    difference: str | None = None
    is_partial: bool = False


def compare(want: End, got: End, controls: Sequence[End], tolerance: float) -> Agreement:
    """Each of `controls` is `got` run again with nudges: it shows how far rounding alone moves each value."""
    tolerance *= _DRIFT_FACTOR
    text = _in_text(want, got, controls, tolerance)
    if text.difference:
        return text
    variables = _in_variables(want, got, controls, tolerance)
    return Agreement(variables.difference, text.is_partial or variables.is_partial)


def _in_text(want: End, got: End, controls: Sequence[End], tolerance: float) -> Agreement:
    is_partial = not want.is_all_read or not got.is_all_read
    if want.text == got.text:
        return Agreement(None, is_partial)
    noise, steady_tokens = _noise_in_text(got, controls)
    for index, (a, b) in enumerate(itertools.zip_longest(want.tokens, got.tokens)):
        is_cut_off = (a is None and not want.is_all_read) or (b is None and not got.is_all_read)
        if index >= steady_tokens or is_cut_off:
            return Agreement(None, is_partial=True)
        if a is None or b is None or not _is_alike(a, b):
            return Agreement(_printed_otherwise(a, b))
        if not a.is_number or _is_close(a.text, b.text, tolerance, noise=0):
            continue
        if noise[b.slot] > _UNSTEADY * abs(float(b.text)):
            is_partial = True
        elif not _is_close(a.text, b.text, tolerance, _NOISE_FACTOR * noise[b.slot]):
            return Agreement(_printed_otherwise(a, b))
    return Agreement(None, is_partial)


def _noise_in_text(got: End, controls: Sequence[End]) -> tuple[dict[tuple[str, int], float], float]:
    """The most that each slot's number moved, and how many tokens come before a control takes another course."""
    noise: dict[tuple[str, int], float] = defaultdict(float)
    steady_tokens = float("inf")
    for control in controls:
        for index, (a, b) in enumerate(itertools.zip_longest(got.tokens, control.tokens)):
            if a is None or b is None or not _is_alike(a, b):
                steady_tokens = min(steady_tokens, index)
                break
            if a.is_number:
                noise[a.slot] = max(noise[a.slot], abs(float(a.text) - float(b.text)))
    return noise, steady_tokens


def _is_alike(a: Token, b: Token) -> bool:
    return b.is_number if a.is_number else a.text == b.text


def _is_close(want: str, got: str, tolerance: float, noise: float) -> bool:
    if want == got:
        return True
    gap = abs(float(want) - float(got))
    if printed.is_whole(want) and printed.is_whole(got):
        return gap <= noise
    # Python drops trailing zeros, so the longer of the two says how finely they were printed.
    last_place = min(filter(None, map(printed.last_place, (want, got))), default=0.0)
    return gap <= last_place + tolerance * abs(float(want)) + noise


def _printed_otherwise(want: Token | None, got: Token | None) -> str:
    wanted, gotten = (repr(token.line[:200]) if token else "nothing more" for token in (want, got))
    return f"over the whole run, the program printed {gotten} in place of {wanted}"


def _in_variables(want: End, got: End, controls: Sequence[End], tolerance: float) -> Agreement:
    noise: dict[str, float] = defaultdict(float)
    for control in controls:
        for label, ours, nudged in got.twins(control):
            noise[label] = max(noise[label], arrays.largest_gap(ours, nudged))
    is_partial = False
    for label, wanted, gotten in want.twins(got):
        size = arrays.magnitude(wanted)
        room = tolerance * size if wanted.dtype.kind in "fc" else 0.0
        if arrays.largest_gap(wanted, gotten) <= room:
            continue
        if noise[label] > _UNSTEADY * size:
            is_partial = True
        elif problem := arrays.worst(wanted, gotten, room + _NOISE_FACTOR * noise[label]):
            return Agreement(f"at the end of the run, {label} {problem}")
    return Agreement(None, is_partial)
