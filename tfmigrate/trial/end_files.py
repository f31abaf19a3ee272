"""Compare the files that two runs wrote."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tfmigrate.trial import agreement, end_arrays, end_texts, incidentals
from tfmigrate.trial.agreement import Agreement, Sides
from tfmigrate.trial.end_arrays import Stored
from tfmigrate.trial.end_texts import Text
from tfmigrate.worker.manifest import WrittenFile

_MAX_TEXT_BYTES = 5_000_000  # of all the files that are not the same byte for byte


@dataclass(frozen=True, eq=False)
class File:
    folder: Path
    written: WrittenFile

    @property
    def name(self) -> str:
        return self.written["name"]

    @cached_property
    def timeless_name(self) -> str:
        return incidentals.timeless(self.name)

    @property
    def text_bytes(self) -> int:
        return (self.folder / self.written["copy"]).stat().st_size if self.written["copy"] else 0


# A name may hold a date, a loss or a random word, so each of these in turn pairs the files that are still single.
_LIKENESSES: tuple[Callable[[File], Hashable], ...] = (
    lambda file: (file.timeless_name, file.written["digest"]),
    lambda file: file.timeless_name,
    lambda file: (os.path.splitext(file.name)[1], file.written["digest"]),
    lambda file: _without_digits(file.timeless_name),
    lambda file: _without_digits(os.path.basename(file.timeless_name)),
    lambda file: os.path.splitext(file.name)[1],
    lambda file: file.written["kind"],
)


def _without_digits(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _twins(ours: Sequence[File], theirs: Sequence[File]) -> dict[File, File]:
    """Where equally many are alike, they are paired by age."""
    found: dict[File, File] = {}
    for likeness in _LIKENESSES:
        groups: dict[Hashable, tuple[list[File], list[File]]] = defaultdict(lambda: ([], []))
        paired = {*found, *found.values()}
        for side, files in enumerate((ours, theirs)):
            for file in files:
                if file not in paired:
                    groups[file.written["is_in_project"], likeness(file)][side].append(file)
        for left, right in groups.values():
            if len(left) == len(right):
                found.update(zip(left, right, strict=True))
    return found


def compare(
    runs: Sides[Sequence[File]], chatter: Collection[str], tolerance: float, is_all_listed: bool
) -> Iterator[Agreement]:
    twins = _twins(runs.want, runs.got)
    controls = [_twins(runs.got, control) for control in runs.controls]
    repeats = [_twins(runs.want, repeat) for repeat in runs.repeats]
    text_bytes = 0
    for want in sorted(twins, key=lambda file: file.text_bytes):
        got = twins[want]
        files = Sides(want, got, [own.get(got) for own in controls], [own.get(want) for own in repeats])
        if want.written["digest"] != got.written["digest"]:
            text_bytes += want.text_bytes
        if (
            want.text_bytes
            and text_bytes > _MAX_TEXT_BYTES
            and want.written["digest"] != got.written["digest"]
        ):
            yield agreement.without(want.name, "too large")
        else:
            yield _in_file(want, got, files, chatter, tolerance)
    paired = {*twins, *twins.values()}
    for file in (*runs.want, *runs.got):
        if file not in paired:
            yield _without_twin(file, runs) if is_all_listed else agreement.without(file.name, "too large")


def _without_twin(file: File, runs: Sides[Sequence[File]]) -> Agreement:
    if not file.written["is_in_project"]:
        return agreement.without(file.name, "no twin")
    if any(len(repeat) != len(runs.want) for repeat in runs.repeats):
        return agreement.without(file.name, "unrepeatable")
    if any(len(control) != len(runs.got) for control in runs.controls):
        return agreement.without(file.name, "rounding")
    did = "removed" if file.written["kind"] == "removed" else "wrote"
    return Agreement(f"only the {'original' if file in runs.want else 'converted program'} {did} {file.name}")


def _in_file(
    want: File, got: File, files: Sides[File | None], chatter: Collection[str], tolerance: float
) -> Agreement:
    kinds = {want.written["kind"], got.written["kind"]}
    if "removed" in kinds and len(kinds) > 1:
        return Agreement(f"only one of the two versions removed {want.name}")
    found = []
    if want.written["is_in_project"] and want.timeless_name != got.timeless_name:
        found.append(end_texts.compare_names(files.each(lambda file: file.name if file else ""), tolerance))
    is_same = want.written["digest"] == got.written["digest"]
    if "unread" in kinds:
        found.append(agreement.without(want.name, "too large"))
    elif is_same and (want.written["digest"] or kinds == {"removed"}):
        pass
    elif kinds == {"text"}:
        found.append(end_texts.compare(want.name, files.each(_text), chatter, tolerance))
    elif kinds == {"arrays"}:
        found += _in_arrays(want, got, files, tolerance)
    else:
        found.append(agreement.without(want.name, "format"))
    return agreement.of_all(found)


def _text(file: File | None) -> Text:
    if file is None or not file.written["copy"]:
        return Text()
    return Text.read(file.folder / file.written["copy"], file.written["digest"])


def _in_arrays(want: File, got: File, files: Sides[File | None], tolerance: float) -> Iterator[Agreement]:
    """A trace puts its scopes into the names that some formats go by, so a name on one side only is no objection."""
    ours, theirs = want.written["arrays"], got.written["arrays"]
    if want.written["has_more"] or got.written["has_more"]:
        yield agreement.without(want.name, "other contents")
    elif ours.keys() != theirs.keys():
        yield agreement.without(want.name, "no twin")
    for key in filter(theirs.__contains__, ours):
        label = f"`{key}` in {want.name}" if key else want.name
        yield end_arrays.compare(want.name, label, _arrays(files, key), tolerance)


def _arrays(files: Sides[File | None], key: str) -> Sides[Stored | None]:
    def stored(file: File | None) -> Stored | None:
        leaf = file.written["arrays"].get(key) if file else None
        return Stored(file.folder, leaf) if file and leaf else None

    return files.each(stored)
