"""Where the first run is: the calls and loops that are under way, and what each has taken."""

from __future__ import annotations

import threading
import time
from typing import Any

from .left_out import LeftOut, Mark
from .observe_probes import Block

QUIET_SECONDS = 2.0  # without new code, after which a loop is taken to repeat itself
RUNS_TO_TIME = 10


class Run:
    """Its clock stands still while a probe works."""

    def __init__(self, ops: Any, left_out: LeftOut) -> None:
        self.ops, self.left_out = ops, left_out
        self.visits: list[Visit] = []
        self.iterations = 0
        self.overhead = 0.0
        self.started = self.last_news = self.now()

    def now(self) -> float:
        return time.perf_counter() - self.overhead

    @property
    def loops(self) -> list[Visit]:
        """The outermost first."""
        return [visit for visit in list(self.visits) if visit.block.kind == "loop"]

    def leave_out_open_loops(self) -> None:
        """Once the outermost has gone round, its own pace tells what the inner ones have left."""
        loops = self.loops
        for visit in reversed(loops if loops and loops[0].iterations < 2 else loops[:1]):
            visit.leave_out_the_rest()


class Leave(BaseException):
    """Ends a loop from within one of its inner loops."""


class Visit:
    """One call of a function, or one execution of a loop."""

    def __init__(self, run: Run, block: Block) -> None:
        self.run, self.block = run, block
        self.iterations = 0
        self.iterations_before = run.iterations
        self.started, self.ops_before = run.now(), run.ops.count
        self.iteration_started = self.started
        self.first_seconds = 0.0  # of the first iteration, in which a GPU takes seconds to load its kernels
        self.calm = (0, self.started)  # the iterations and the time at which new code was last seen
        self.is_left = False
        # A mark takes too long for each visit of a short loop. Without its own, a visit counts from an earlier one.
        may_be_long = block.entries == 1 or block.seconds > QUIET_SECONDS / 4 * block.entries
        outer = run.visits[-1].mark if run.visits else Mark()
        self.mark: Mark = run.left_out.mark() if block.kind == "loop" and may_be_long else outer

    def iterations_done(self, now: float) -> float:
        """The present one counts by its time, beside that of the others."""
        ended, seconds = self.iterations - 1, self.iteration_started - self.started
        if ended < 1 or seconds <= 0:
            return 0
        return ended + min((now - self.iteration_started) * ended / seconds, 1)

    def leave_out_the_rest(self) -> None:
        now, length = self.run.now(), self.block.length
        stretch = self._stretch(length, now) if length else None
        least_runs = (length or 0) / max(self.iterations_done(now), 1)
        self.run.left_out.add(self.mark, now - self.started, stretch, least_runs)

    def _stretch(self, length: int, now: float) -> float:
        """The iterations to come go at the pace of the last ones, if a warm-up was quicker."""
        done, seconds = max(self.iterations_done(now), 1), max(now - self.started, 1e-9)
        calm = done - self.calm[0]
        usual = (seconds - self.first_seconds) / (done - 1) if done >= RUNS_TO_TIME else seconds / done
        pace = max(usual, (now - self.calm[1]) / calm if calm >= 1 else 0)
        return 1 + max(length - done, 0) * pace / seconds

    def __enter__(self) -> None:
        self.run.visits.append(self)

    def __exit__(self, error: object = None, *_: object) -> bool:
        visits = self.run.visits
        if self in visits:
            visits.remove(self)
            self.account(any(visit.block is self.block for visit in visits))
            if self.is_left:
                self.leave_out_the_rest()
        return self.is_left and error is Leave

    def account(self, recursive: bool = False) -> None:
        self.block.longest = max(self.block.longest, self.iterations)
        if not recursive:
            self.block.seconds += self.run.now() - self.started
            self.block.ops += self.run.ops.count - self.ops_before


class Unseen:
    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...


class VisitInThread(Unseen):
    _lock = threading.Lock()

    def __init__(self, run: Run, block: Block) -> None:
        self._run, self._tally = run, block.threads

    def __enter__(self) -> None:
        self._ops_before = self._run.ops.by_thread[threading.get_ident()]
        with self._lock:
            self._tally.runs += 1
            self._tally.under_way += 1
            if self._tally.under_way == 1:
                self._tally.since = self._run.now()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            now = self._run.now()
            self._tally.ops += self._run.ops.by_thread[threading.get_ident()] - self._ops_before
            self._tally.seconds += max(now - self._tally.since, 0)
            self._tally.since = now
            self._tally.under_way -= 1
