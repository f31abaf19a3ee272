"""What the first run would have gone on to do, had none of its loops been left or stopped."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from .observe_probes import Block

# Only its weight beside the other loops rests on this. The run as a whole is then taken to last to the horizon.
_SECONDS_OF_UNKNOWN_LENGTH = 3600.0


@dataclass(frozen=True)
class Mark:
    """How things stood when a loop was entered."""

    seconds_left_out: float = 0.0
    runs: dict[int, float] = field(default_factory=dict)  # by the id of the block, with those left out


class LeftOut:
    def __init__(self, blocks: Callable[[], Iterable[Block]]) -> None:
        self._blocks = blocks
        self.seconds = 0.0
        self.has_length = True

    def mark(self) -> Mark:
        return Mark(self.seconds, {id(block): _runs(block) for block in self._blocks()})

    def add(self, since: Mark, seconds: float, stretch: float | None, least_runs: float = 1) -> None:
        """All that has happened in these seconds since the mark would have gone on for `stretch` times as long.

        After a slow start, the runs grow by more than the seconds: by `least_runs` times.
        """
        seconds = max(seconds + self.seconds - since.seconds_left_out, 1e-3)
        if stretch is None:
            self.has_length, stretch = False, 1 + _SECONDS_OF_UNKNOWN_LENGTH / seconds
        self.seconds += (stretch - 1) * seconds
        for block in self._blocks():
            block.runs_left_out += (max(stretch, least_runs) - 1) * (
                _runs(block) - since.runs.get(id(block), 0)
            )


def _runs(block: Block) -> float:
    return block.runs + block.threads.runs + block.runs_left_out
