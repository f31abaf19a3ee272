"""When the first run has shown enough: of one loop, which is then left, or of the whole program."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .left_out import Mark
from .messages import Ending, ObserveSettings
from .observe_probes import Block
from .visits import QUIET_SECONDS, Run, Visit

_WAIT_FOR_ANOTHER_TAPE = 8.0
_ENOUGH_ITERATIONS = 12
_ENOUGH_NESTED_ITERATIONS = 120
_DRIVEN_PART = 0.25


class Stopping:
    def __init__(self, settings: ObserveSettings, run: Run, blocks: Sequence[Block]) -> None:
        self._settings, self._run, self._blocks = settings, run, blocks
        loops = settings["training_loops"]
        self._tapes = {tuple(loop["place"]): set(map(tuple, loop["tapes"])) for loop in loops}
        self._later_tapes = {tuple(loop["place"]): set(map(tuple, loop["later"])) for loop in loops}
        self.awaited = {tuple(loop) for loop in settings["awaited"]}
        self.lines_reached: set[tuple[str, int]] = set()

    def ends_a_driven_call(self, block: Block) -> bool:
        """Of a library that calls this function in a loop of its own, as an optimiser does. No length is known."""
        run = self._run
        if block.runs < _ENOUGH_NESTED_ITERATIONS or not block.ops or self.awaited:
            return False
        if any(visit.block.kind != "function" or visit.block.runs > 2 for visit in run.visits):
            return False
        now = run.now()
        is_most_of_it = block.seconds > _DRIVEN_PART * (now - run.started)
        if not is_most_of_it or now - run.last_news <= self._settings["patience"] / 2:
            return False
        run.left_out.add(Mark(), now - run.started, None)
        return True

    def ends_a_fit(self, block: Block, plan: dict[str, Any]) -> bool:
        """One that is about to end may be followed by more that is worth seeing."""
        run = self._run
        is_quiet = run.now() - run.last_news > QUIET_SECONDS and block.runs >= _ENOUGH_NESTED_ITERATIONS / 4
        steps = (plan.get("epochs") or math.inf) * (plan.get("steps") or math.inf)
        is_long = block.seconds * (steps / block.runs - 1) > self._settings["patience"]
        if not is_quiet or not is_long or run.loops:
            return False
        run.left_out.add(Mark(), block.seconds, steps / block.runs if math.isfinite(steps) else None)
        return True

    def loop_to_leave(self, visit: Visit, now: float, finish: Callable[[Ending], None]) -> Visit | None:
        """At the top of an iteration. With nothing to wait for after the loop, the run is finished instead."""
        if now - self._run.last_news <= QUIET_SECONDS or not self._has_shown_enough(visit, now):
            return None
        outermost = self._run.loops[0]
        has_gone_round = visit is outermost or outermost.iterations > 1
        if has_gone_round and not self._is_worth_going_on(outermost, now):
            finish("enough")
        elif self._settings["leaves_loops"] and (has_gone_round or self._is_very_long(visit, now)):
            return outermost if has_gone_round else visit
        return None

    def _is_worth_going_on(self, outermost: Visit, now: float) -> bool:
        later = self._later_tapes.get((outermost.block.path, outermost.block.start[0]), set())
        has_more = bool(self.awaited or later - self.lines_reached)
        if not has_more or self._settings["leaves_loops"]:
            return has_more
        seconds, length = now - outermost.started, outermost.block.length or math.inf
        return seconds * (length / max(outermost.iterations, 1) - 1) <= self._settings["patience"]

    def _is_very_long(self, inner: Visit, now: float) -> bool:
        """An inner loop often fills something that the code after it counts on."""
        return now - inner.started > 4 * QUIET_SECONDS

    def _has_shown_enough(self, visit: Visit, now: float) -> bool:
        elapsed = now - visit.started
        is_new = visit.iterations < 2 or elapsed - visit.first_seconds < QUIET_SECONDS
        if is_new or self._run.ops.count == visit.ops_before:
            return False
        if self._awaits_a_tape(visit.block, now):
            return False
        if visit.iterations >= _ENOUGH_ITERATIONS:
            return True
        nested = self._run.iterations - visit.iterations_before
        was_cut = any(block.cap is not None for block in self._blocks)
        return elapsed > 3 * QUIET_SECONDS and (nested >= _ENOUGH_NESTED_ITERATIONS or was_cut)

    def _awaits_a_tape(self, loop: Block, now: float) -> bool:
        """Training may start only after a warm-up. Once it has, another tape is as likely to be for another mode."""
        tapes = self._tapes.get((loop.path, loop.start[0]), set())
        if tapes <= self.lines_reached:
            return False
        return tapes.isdisjoint(self.lines_reached) or now - self._run.last_news < _WAIT_FOR_ANOTHER_TAPE
