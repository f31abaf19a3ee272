"""The moment at which a command has used up its `--budget`."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass


class OutOfTime(Exception):
    """The deadline passed while a trial was still needed."""


@dataclass(frozen=True)
class Deadline:
    at: float

    @staticmethod
    def after(seconds: float) -> Deadline:
        return Deadline(time.monotonic() + seconds)

    @property
    def left(self) -> float:
        return max(self.at - time.monotonic(), 0.0)

    def check(self) -> None:
        if not self.left:
            raise OutOfTime


NEVER = Deadline(math.inf)
