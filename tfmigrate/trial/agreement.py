"""The terms in which the ends of two runs are compared, whatever the thing at hand is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from tfmigrate.results import NotCompared, WhyNot

_T = TypeVar("_T")
_U = TypeVar("_U")

# Rounding compounds over a run, so its end gets more room than one call, before any control is asked.
DRIFT_FACTOR = 10
NOISE_FACTOR = 8
# A number that a nudge moves by this much of its size is a matter of chance, or of the clock.
UNSTEADY = 1e-2


@dataclass(frozen=True)
class Sides(Generic[_T]):
    """One thing, as each run left it.

    Each of `controls` is `got` run again with nudges: it shows how far rounding alone moves each value.
    Each of `repeats` is `want` run again: it shows what differs with no change at all.
    """

    want: _T
    got: _T
    controls: Sequence[_T] = ()
    repeats: Sequence[_T] = ()

    @property
    def all(self) -> list[_T]:
        return [self.want, self.got, *self.controls, *self.repeats]

    def each(self, part: Callable[[_T], _U]) -> Sides[_U]:
        return Sides(part(self.want), part(self.got), [*map(part, self.controls)], [*map(part, self.repeats)])


@dataclass(frozen=True)
class Agreement:
    difference: str | None = None
    is_numeric: bool = False  # the difference is one that rounding might explain
    left_out: tuple[NotCompared, ...] = ()
    is_doubtful: bool = (
        False  # text was left out after words that a control changed, and they may be a random name
    )


def without(what: str, *whys: WhyNot) -> Agreement:
    return Agreement(left_out=tuple(NotCompared(what, why) for why in whys))


def of_all(agreements: Iterable[Agreement]) -> Agreement:
    """The first difference, or else all that was left out."""
    agreed = []
    for agreement in agreements:
        if agreement.difference:
            return agreement
        agreed.append(agreement)
    left_out = dict.fromkeys(item for own in agreed for item in own.left_out)
    return Agreement(left_out=tuple(left_out), is_doubtful=any(own.is_doubtful for own in agreed))
