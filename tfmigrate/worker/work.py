"""Charge each sample of the workload's stack to the functions and loops that are running, by its kind of work."""

from __future__ import annotations

from collections.abc import Mapping
from types import FrameType

from . import internals
from .observation import Work
from .observe_probes import Block

_MANY_RUNS = 10


class WorkSampler:
    """A first run builds layers and loads kernels, so it is left out where many others follow."""

    def __init__(self, files: Mapping[str, str], ops: internals.OpTally) -> None:
        self._files, self._ops = files, ops
        self._first_runs: list[tuple[list[Block], Work, float]] = []
        self.headers: set[tuple[str, int]] = set()  # where each `for` loop waits for its next item
        self.seconds = self.seconds_in_loops = self._computing_charged = 0.0

    def sample(self, frame: FrameType | None, running: list[Block], seconds: float) -> None:
        for kind, part in self._parts(self._kind_of(frame), seconds):
            if running and running[-1].runs <= 1:
                self._first_runs.append((running, kind, part))
            else:
                self._charge(running, kind, part)

    def _parts(self, kind: Work | None, seconds: float) -> list[tuple[Work, float]]:
        """Arithmetic is taken from the ops' own times. Taking a sample holds up the op that it finds running."""
        if kind not in ("dispatch", "input"):
            return [(kind, seconds)] if kind else []
        computing = min(max(self._ops.seconds_computing - self._computing_charged, 0), seconds)
        self._computing_charged += computing
        if kind == "input":
            return [(kind, seconds)]
        return [("compute", computing), ("dispatch", seconds - computing)]

    def wind_up(self) -> None:
        while self._first_runs:
            running, kind, seconds = self._first_runs.pop()
            if running[-1].runs < _MANY_RUNS:
                self._charge(running, kind, seconds)

    def _charge(self, running: list[Block], kind: Work, seconds: float) -> None:
        self.seconds += seconds
        self.seconds_in_loops += seconds * any(block.kind == "loop" for block in running)
        for block in {id(block): block for block in running}.values():
            block.work[kind] = block.work.get(kind, 0.0) + seconds
            block.own_seconds += seconds * (block is running[-1])

    def _kind_of(self, frame: FrameType | None) -> Work | None:
        """None in a probe."""
        inner: list[str] = []  # the modules that the project's innermost line has called into
        while frame and frame.f_code.co_filename not in self._files:
            inner.append(frame.f_globals.get("__name__") or "")
            frame = frame.f_back
        if inner and inner[-1].rpartition(".")[0] == __package__:
            return None
        if any(map(internals.is_input_pipeline, inner)):
            return "input"
        if self._ops.began or any(
            name.partition(".")[0] in ("tensorflow", "keras", "tf_keras") for name in inner
        ):
            return "dispatch"
        waiting = frame if inner or frame is None else frame.f_back
        while waiting:
            if (self._files.get(waiting.f_code.co_filename), waiting.f_lineno) in self.headers:
                return "input"
            waiting = waiting.f_back
        return "python"
