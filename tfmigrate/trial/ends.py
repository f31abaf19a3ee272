"""Compare what two whole runs left their user: the printed text, the files, and the final variables."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cached_property

from tfmigrate.results import NotCompared
from tfmigrate.trial import agreement, arrays, end_arrays, end_files, end_texts
from tfmigrate.trial.agreement import Agreement, Sides
from tfmigrate.trial.end_arrays import Stored
from tfmigrate.trial.end_files import File
from tfmigrate.trial.end_texts import Text
from tfmigrate.trial.launch import Trial
from tfmigrate.worker import manifest
from tfmigrate.worker.manifest import Manifest
from tfmigrate.worker.messages import Leaf


class End:
    """What a trial left behind."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    @cached_property
    def manifest(self) -> Manifest:
        """A trial that crashed has none."""
        path = self.trial.folder / manifest.FOLDER / manifest.NAME
        found = Manifest(
            files=[], unlisted=[], shared=[], has_tracked=False, chatter=[], variables_left_out=0
        )
        return json.loads(path.read_text("utf-8")) if path.exists() else found

    @cached_property
    def files(self) -> list[File]:
        return [File(self.trial.folder / manifest.FOLDER, written) for written in self.manifest["files"]]

    @property
    def variables(self) -> dict[str, list[Leaf]]:
        return self.trial.result["probe"].get("final", {}) if self.trial.result else {}

    @property
    def is_nan(self) -> bool:
        return arrays.are_mostly_nan([leaf for group in self.variables.values() for leaf in group])

    def written_so_far(self) -> tuple[NotCompared, ...]:
        """Of a run whose end is out of reach."""
        names = [*(file.name for file in self.files), *self.manifest["unlisted"], *self.manifest["shared"]]
        return tuple(NotCompared(name, "too long") for name in dict.fromkeys(names))


def compare(ends: Sides[End], tolerance: float) -> Agreement:
    return agreement.of_all(_agreements(ends, tolerance))


def _agreements(ends: Sides[End], tolerance: float) -> Iterator[Agreement]:
    said = {message.rstrip("\n") for end in ends.all for message in end.manifest["chatter"]}
    chatter = sorted(filter(str.strip, said), key=len, reverse=True)
    yield end_texts.compare("stdout", _stream(ends, "stdout"), chatter, tolerance)
    yield from _in_variables(ends, tolerance)
    unlisted = [*ends.want.manifest["unlisted"], *ends.got.manifest["unlisted"]]
    yield from end_files.compare(ends.each(lambda end: end.files), chatter, tolerance, not unlisted)
    yield end_texts.compare("stderr", _stream(ends, "stderr"), chatter, tolerance)
    yield from (agreement.without(f"further files in {folder}", "too large") for folder in unlisted)
    yield from (agreement.without(folder, "shared") for folder in ends.got.manifest["shared"])
    if ends.got.manifest["has_tracked"]:
        yield agreement.without("the records of W&B or MLflow", "format")


def _stream(ends: Sides[End], name: str) -> Sides[Text]:
    return ends.each(lambda end: Text.read(end.trial.folder / name))


def _in_variables(ends: Sides[End], tolerance: float) -> Iterator[Agreement]:
    """They are matched by name, shape and order of creation, where both runs made equally many."""
    if left_out := ends.want.manifest["variables_left_out"]:
        yield agreement.without(f"{left_out:,} of the variables", "too large")
    every = [Stored(ends.want.trial.folder, leaf) for group in ends.want.variables.values() for leaf in group]
    for name, group in ends.want.variables.items():
        if len(group) != len(ends.got.variables.get(name, [])):
            yield agreement.without(name, "no twin")
            continue
        for index in range(len(group)):
            label = f"{name} #{index + 1}" if index else name
            yield end_arrays.compare(
                "the final variables", label, _variable(ends, name, index), tolerance, every
            )


def _variable(ends: Sides[End], name: str, index: int) -> Sides[Stored | None]:
    def stored(end: End) -> Stored | None:
        group = end.variables.get(name, [])
        return (
            Stored(end.trial.folder, group[index]) if len(group) == len(ends.want.variables[name]) else None
        )

    return ends.each(stored)
