"""Compare one array at the end of a run: a variable, or what a file holds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tfmigrate.trial import agreement, arrays
from tfmigrate.trial.agreement import DRIFT_FACTOR, NOISE_FACTOR, UNSTEADY, Agreement, Sides
from tfmigrate.worker.messages import Leaf


@dataclass(frozen=True)
class Stored:
    folder: Path
    leaf: Leaf

    @property
    def contents(self) -> tuple[list[int], str | None, str | None]:
        return self.leaf["shape"], self.leaf.get("digest"), self.leaf.get("value")

    def is_like(self, other: Stored) -> bool:
        """Both hold numbers, in one shape."""
        return self.leaf["shape"] == other.leaf["shape"] and "digest" in self.leaf and "digest" in other.leaf

    def read(self) -> NDArray[Any]:
        return arrays.read(self.folder, self.leaf)


def compare(
    what: str, label: str, sides: Sides[Stored | None], tolerance: float, beside: Iterable[Stored] = ()
) -> Agreement:
    """`label` is the array's own name, and `what` that under which it is said to be left out.

    For a variable, `beside` holds all of the original's.
    """
    want, got = sides.want, sides.got
    assert want and got
    if want.contents == got.contents:
        return Agreement()
    if not want.is_like(got):
        return _of_another_form(what, label, want, got, sides)
    wanted, gotten = want.read(), got.read()
    size = arrays.magnitude(wanted)
    rounding = tolerance * size if wanted.dtype.kind in "fc" else 0.0
    if arrays.largest_gap(wanted, gotten) <= DRIFT_FACTOR * rounding:
        return Agreement()
    if arrays.largest_gap(wanted, gotten) <= arrays.floor(
        wanted, (own.read() for own in beside if want.is_like(own))
    ):
        return Agreement()
    if any(_gap(want, wanted, repeat) > rounding for repeat in sides.repeats):
        return agreement.without(what, "unrepeatable")
    noise = max((_gap(got, gotten, control) for control in sides.controls), default=0.0)
    if noise > UNSTEADY * size:
        return agreement.without(what, "rounding")
    problem = arrays.worst(wanted, gotten, DRIFT_FACTOR * rounding + NOISE_FACTOR * noise)
    return Agreement(problem and f"at the end of the run, {label} {problem}", is_numeric=True)


def _gap(ours: Stored, array: NDArray[Any], other: Stored | None) -> float:
    return arrays.largest_gap(array, other.read()) if other and ours.is_like(other) else float("inf")


def _of_another_form(
    what: str, label: str, want: Stored, got: Stored, sides: Sides[Stored | None]
) -> Agreement:
    def is_steady(ours: Stored, other: Stored | None) -> bool:
        return other is not None and (ours.is_like(other) or ours.contents == other.contents)

    if not all(is_steady(want, repeat) for repeat in sides.repeats):
        return agreement.without(what, "unrepeatable")
    if not all(is_steady(got, control) for control in sides.controls):
        return agreement.without(what, "rounding")
    wanted, gotten = tuple(want.leaf["shape"]), tuple(got.leaf["shape"])
    problem = "holds other text" if wanted == gotten else f"has the shape {gotten}, not {wanted}"
    return Agreement(f"at the end of the run, {label} {problem}")
