"""One speed-up a file. A module here is a lever if it has a `LEVER`; nothing else has to know of it."""

from __future__ import annotations

from functools import cache

from tfmigrate.levers.base import Lever
from tfmigrate.plugins import found_in


@cache
def all_levers() -> tuple[Lever, ...]:
    return tuple(sorted(found_in(__name__, "LEVER", Lever), key=lambda lever: (lever.rank, lever.name)))
