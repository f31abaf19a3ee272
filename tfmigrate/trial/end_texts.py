"""Compare a stream or a text file at the end of a run: the words exactly, the numbers as far as rounding lets them."""

from __future__ import annotations

import hashlib
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tfmigrate.results import WhyNot
from tfmigrate.trial import agreement, incidentals, printed
from tfmigrate.trial.agreement import DRIFT_FACTOR, NOISE_FACTOR, UNSTEADY, Agreement, Sides
from tfmigrate.trial.printed import Slot, Token
from tfmigrate.worker.manifest import HEAD_BYTES, TAIL_BYTES

# A number near zero is a difference of larger ones, and has their rounding: this much of the largest in its slot.
_CANCELLATION = 1e-6
_FIELDS = re.compile(r"([\n,\t])")
_SHOWN = 200


@dataclass(frozen=True)
class Text:
    head: str = ""
    tail: str | None = None  # of one that goes on after `head`
    digest: str = ""

    @classmethod
    def read(cls, path: Path, digest: str = "") -> Text:
        with path.open("rb") as file:
            digest = digest or hashlib.file_digest(file, "sha1").hexdigest()
            file.seek(0)
            head = file.read(HEAD_BYTES).decode(errors="replace")
            size = path.stat().st_size
            if size <= HEAD_BYTES:
                return cls(head, None, digest)
            file.seek(max(size - TAIL_BYTES, HEAD_BYTES))
            tail = file.read().decode(errors="replace")
        return cls(_before_last_break(head), _before_last_break(tail[::-1])[::-1], digest)


def _before_last_break(text: str) -> str:
    """A cut may have gone through a line, or at least a number."""
    return text[: next((at for mark in "\n, " if (at := text.rfind(mark)) >= 0), 0)]


def compare(what: str, texts: Sides[Text], chatter: Collection[str], tolerance: float) -> Agreement:
    if texts.want.digest == texts.got.digest:
        return Agreement()
    is_cut = texts.want.tail is not None or texts.got.tail is not None
    heads = _cleaned(texts.each(lambda text: text.head), chatter)
    start = _Comparison(what, heads, is_cut, tolerance).result()
    if start.difference and not start.is_numeric and what == "stderr":
        # What is written while a bar is on show lands on its line or not, as the clock has it.
        if any(incidentals.has_unknown_bar(text.head) for text in texts.all):
            return agreement.without(what, "progress bar")
    if start.difference or not is_cut:
        return start
    found = [start, agreement.without(what, "too large")]
    if not start.left_out:
        tails = _cleaned(texts.each(lambda text: text.tail or ""), chatter)
        found.append(_Comparison(what, tails, is_cut, tolerance, from_the_end=True).result())
    return agreement.of_all(found)


def _cleaned(texts: Sides[str], chatter: Collection[str]) -> Sides[str]:
    def cleaned(text: str) -> str:
        own = incidentals.without_messages(text, chatter, (texts.want, texts.got))
        return incidentals.timeless(incidentals.without_bars(own))

    return texts.each(cleaned)


class _Comparison:
    def __init__(
        self, what: str, texts: Sides[str], is_cut: bool, tolerance: float, from_the_end: bool = False
    ) -> None:
        self._what, self._texts, self._is_cut, self._tolerance = what, texts, is_cut, tolerance
        self._direction = -1 if from_the_end else 1
        self._whys: set[WhyNot] = set()
        self._unrepeatable: set[Slot] = set()
        self._noise: dict[Slot, float] = defaultdict(float)
        self._largest: dict[Slot, float] = defaultdict(float)

    def result(self) -> Agreement:
        if self._texts.want == self._texts.got:
            return Agreement()
        if self._direction > 0:
            self._blank_unrepeatable_fields()
        want, got = self._tokens(self._texts.want), self._tokens(self._texts.got)
        for token in want:
            if token.is_number and math.isfinite(size := abs(float(token.text))):
                self._largest[token.slot] = max(self._largest[token.slot], size)
        steady, why = min([(math.inf, None), *self._courses(want, got)], key=lambda course: course[0])
        for index, (a, b) in enumerate(itertools.zip_longest(want, got)):
            if self._is_cut and (a is None or b is None):
                break
            if why and index >= steady:
                found = agreement.without(self._what, *sorted({*self._whys, why}))
                is_in_step = all(_have_one_layout(self._texts.got, own) for own in self._texts.controls)
                return replace(found, is_doubtful=why == "rounding" and is_in_step)
            if a is None or b is None or not _is_alike(a, b):
                return Agreement(self._otherwise(a, b))
            if a.is_number and not self._is_allowed(a, b):
                return Agreement(self._otherwise(a, b), is_numeric=True)
        return agreement.without(self._what, *sorted(self._whys))

    def _tokens(self, text: str) -> list[Token]:
        return printed.tokens(text)[:: self._direction]

    def _blank_unrepeatable_fields(self) -> None:
        """A random name is no reason to leave out what follows it.

        Two such names may have the same letters by chance, so any two runs of one version can show that it is one.
        """
        want, got = self._texts.want, self._texts.got
        repeated = [pair for own in self._texts.repeats for pair in _changed_fields(want, own)]
        nudged = [pair for own in self._texts.controls for pair in _changed_fields(got, own)]
        names = {index for index, a, b in (*repeated, *nudged) if printed.words(a) != printed.words(b)}
        if unsteady := names & {index for index, _, _ in repeated}:
            self._whys.add("unrepeatable")
            self._texts = self._texts.each(partial(_blanked, indices=unsteady))

    def _courses(self, want: Sequence[Token], got: Sequence[Token]) -> list[tuple[float, WhyNot | None]]:
        """Notes what the further runs move, and gives the token at which each takes another course."""
        courses: list[tuple[float, WhyNot | None]] = []
        for repeat in self._texts.repeats:
            moved, steady = _moves(want, self._tokens(repeat))
            courses.append((steady, "unrepeatable"))
            for token, gap in moved:
                if printed.is_whole(token.text) or gap > self._tolerance * abs(float(token.text)):
                    self._unrepeatable.add(token.slot)
        for control in self._texts.controls:
            moved, steady = _moves(got, self._tokens(control))
            courses.append((steady, "rounding"))
            for token, gap in moved:
                self._noise[token.slot] = max(self._noise[token.slot], gap)
        return courses

    def _is_allowed(self, want: Token, got: Token) -> bool:
        if want.text == got.text:
            return True
        gap, room = abs(float(want.text) - float(got.text)), self._room(want, got)
        noise = self._noise[got.slot]
        if gap <= room:
            return True
        if want.slot in self._unrepeatable:
            self._whys.add("unrepeatable")
        elif noise > UNSTEADY * abs(float(got.text)):
            self._whys.add("rounding")
        else:
            return gap <= room + NOISE_FACTOR * noise
        return True

    def _room(self, want: Token, got: Token) -> float:
        if printed.is_whole(want.text) and printed.is_whole(got.text):
            return 0.0
        # Python drops trailing zeros, so the longer of the two says how finely they were printed.
        last_place = min(filter(None, map(printed.last_place, (want.text, got.text))), default=0.0)
        drift = DRIFT_FACTOR * self._tolerance * abs(float(want.text))
        return last_place + drift + _CANCELLATION * self._largest[want.slot]

    def _otherwise(self, want: Token | None, got: Token | None) -> str:
        wanted, gotten = (repr(_excerpt(token)) if token else "nothing more" for token in (want, got))
        if self._what == "stdout":
            return f"over the whole run, the program printed {gotten} in place of {wanted}"
        return f"at the end of the run, {self._what} has {gotten} in place of {wanted}"


def _have_one_layout(ours: str, theirs: str) -> bool:
    return _FIELDS.findall(ours) == _FIELDS.findall(theirs)


def _changed_fields(ours: str, theirs: str) -> list[tuple[int, str, str]]:
    if not _have_one_layout(ours, theirs):
        return []
    pairs = enumerate(zip(_FIELDS.split(ours), _FIELDS.split(theirs), strict=True))
    return [(index, a, b) for index, (a, b) in pairs if a != b]


def _blanked(text: str, indices: Collection[int]) -> str:
    return "".join("…" if index in indices else field for index, field in enumerate(_FIELDS.split(text)))


def _moves(ours: Sequence[Token], theirs: Sequence[Token]) -> tuple[list[tuple[Token, float]], float]:
    """Each of our numbers that is another there, with the gap, and how many tokens come before the words part."""
    moved: list[tuple[Token, float]] = []
    for index, (a, b) in enumerate(itertools.zip_longest(ours, theirs)):
        if a is None or b is None or not _is_alike(a, b):
            return moved, index
        if a.text != b.text:
            moved.append((a, abs(float(a.text) - float(b.text))))
    return moved, math.inf


def _is_alike(a: Token, b: Token) -> bool:
    return b.is_number if a.is_number else a.text == b.text


def _excerpt(token: Token) -> str:
    start = max(min(token.column - _SHOWN // 2, len(token.line) - _SHOWN), 0)
    return token.line[start : start + _SHOWN]


def compare_names(names: Sides[str], tolerance: float) -> Agreement:
    """A file may be named for its epoch or its loss."""
    texts = names.each(lambda name: incidentals.timeless(name).replace("_", " "))
    found = _Comparison(f"the name of {names.want}", texts, False, tolerance).result()
    if found.difference:
        return Agreement(f"the program wrote {names.got} in place of {names.want}")
    return Agreement()
