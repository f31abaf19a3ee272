"""What a recorded trial wrote down."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from functools import cached_property
from typing import Any, get_args

from numpy.typing import NDArray

from tfmigrate.trial import arrays, printed
from tfmigrate.trial.launch import Trial
from tfmigrate.worker.messages import CallIndex, Leaf, Recorded, RecordedCall, Variation

STREAMS = ("stdout", "stderr")


class Recording:
    def __init__(self, trial: Trial, scratch_space: Collection[str] = ()) -> None:
        """What `scratch_space` names `within` a region, as `.attribute` or as a global, is left out of its calls."""
        self.trial, self._scratch_space = trial, scratch_space

    @cached_property
    def calls(self) -> dict[tuple[str, CallIndex], RecordedCall]:
        path = self.trial.folder / "calls"
        lines = path.read_text("utf-8").splitlines(keepends=True) if path.exists() else []
        # A trial that was killed may have left half a line.
        calls: list[RecordedCall] = [json.loads(line) for line in lines if line.endswith("\n")]
        for call in calls if self._scratch_space else ():
            for leaves in (call["inputs"], call["outputs"]):
                for label in [label for label in leaves if self._is_scratch(call["region"], label)]:
                    del leaves[label]
        return {(call["region"], call["index"]): call for call in calls}

    def _is_scratch(self, region: str, label: str) -> bool:
        names = re.findall(r"(?:^|\.)\w+", label)
        return not label.startswith("the result") and any(
            within(region, name) in self._scratch_space for name in names
        )

    @property
    def totals(self) -> Recorded:
        if self.trial.result is None:
            return Recorded(calls={}, nested_calls={}, text_end=None, retraced=None, drew_in_a_graph=False)
        return self.trial.result["probe"]["recorded"]

    @property
    def printed(self) -> str:
        return self.trial.text("stdout", 0, self.totals["text_end"])

    def printed_by(self, call: RecordedCall, stream: str) -> str:
        return printed.without_logs(self.trial.text(stream, *call["text"][STREAMS.index(stream)]))

    def array(self, leaf: Leaf) -> NDArray[Any]:
        return arrays.read(self.trial.folder, leaf)

    def own_calls(self, region: str) -> list[RecordedCall]:
        """Those that the workload made."""
        return [call for call in self.calls.values() if call["region"] == region and not is_varied(call)]

    def varied_calls(self, region: str) -> list[RecordedCall]:
        """Those on varied inputs that the code accepted."""
        varied = [call for call in self.calls.values() if call["region"] == region and is_varied(call)]
        return [call for call in varied if not call["error"]]


def within(region: str, name: str) -> str:
    return f"{region} {name}"


def is_varied(call: RecordedCall) -> bool:
    return call["index"] in get_args(Variation)


def gave_only_nan(call: RecordedCall) -> bool:
    """Any code turns NaN into NaN, so such a call shows nothing of whether two versions agree."""
    results = [leaf for leaf in call["outputs"].values() if arrays.is_float(leaf)]
    if results and all(leaf.get("is_nan") for leaf in results):
        return True
    if results and not any(leaf.get("is_nan") for leaf in results):
        return False
    # Beside a loss of NaN, an accuracy or a count can still be a number. Then the variables decide.
    touched = [
        leaf
        for label, leaf in call["after"].items()
        if leaf.get("is_nan") or leaf.get("digest") != call["before"].get(label, leaf).get("digest")
    ]
    return arrays.are_mostly_nan(touched)
