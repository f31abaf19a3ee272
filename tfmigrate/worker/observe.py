"""The first run: which code is hot, what reaches it, and when there is enough evidence to stop."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import itertools
import math
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from . import internals
from .describe import Describer, contents_key, kind_of, trace_key
from .left_out import LeftOut, Mark
from .messages import Ending, Job, ObserveSettings, ProbeResult
from .observation import LineSeen, Observation
from .observe_probes import Block, Instrumenter, Site
from .probe import Probe
from .snapshot import FinalVariables
from .work import WorkSampler
from .written import Written

_DENSE_SAMPLES = 40
_DISTINCT_LIMIT = 32
_QUIET_SECONDS = 2.0
_WAIT_FOR_ANOTHER_TAPE = 8.0
_RUNS_TO_TIME = 10
_ENOUGH_ITERATIONS = 12
_ENOUGH_NESTED_ITERATIONS = 120
_DRIVEN_PART = 0.25
_clock = time.perf_counter


class _Leave(BaseException):
    """Ends a loop from within one of its inner loops."""


class Visit:
    """One call of a function, or one execution of a loop."""

    def __init__(self, observer: Observer, block: Block) -> None:
        self.observer, self.block = observer, block
        self.iterations = 0
        self.iterations_before = observer.iterations
        self.started, self.ops_before = observer.now(), observer.ops.count
        self.iteration_started = self.started
        self.first_seconds = 0.0  # of the first iteration, in which a GPU takes seconds to load its kernels
        self.calm = (0, self.started)  # the iterations and the time at which new code was last seen
        self.is_left = False
        # A mark takes too long for each visit of a short loop. Without its own, a visit counts from an earlier one.
        may_be_long = block.entries == 1 or block.seconds > _QUIET_SECONDS / 4 * block.entries
        outer = observer.visits[-1].mark if observer.visits else Mark()
        self.mark: Mark = observer.left_out.mark() if block.kind == "loop" and may_be_long else outer

    def iterations_done(self, now: float) -> float:
        """The present one counts by its time, beside that of the others."""
        ended, seconds = self.iterations - 1, self.iteration_started - self.started
        if ended < 1 or seconds <= 0:
            return 0
        return ended + min((now - self.iteration_started) * ended / seconds, 1)

    def leave_out_the_rest(self) -> None:
        now, length = self.observer.now(), self.block.length
        stretch = self._stretch(length, now) if length else None
        least_runs = (length or 0) / max(self.iterations_done(now), 1)
        self.observer.left_out.add(self.mark, now - self.started, stretch, least_runs)

    def _stretch(self, length: int, now: float) -> float:
        """The iterations to come go at the pace of the last ones, if a warm-up was quicker."""
        done, seconds = max(self.iterations_done(now), 1), max(now - self.started, 1e-9)
        calm = done - self.calm[0]
        usual = (seconds - self.first_seconds) / (done - 1) if done >= _RUNS_TO_TIME else seconds / done
        pace = max(usual, (now - self.calm[1]) / calm if calm >= 1 else 0)
        return 1 + max(length - done, 0) * pace / seconds

    def __enter__(self) -> None:
        self.observer.visits.append(self)

    def __exit__(self, error: object = None, *_: object) -> bool:
        visits = self.observer.visits
        if self in visits:
            visits.remove(self)
            self.account(any(visit.block is self.block for visit in visits))
            if self.is_left:
                self.leave_out_the_rest()
        return self.is_left and error is _Leave

    def account(self, recursive: bool = False) -> None:
        self.block.longest = max(self.block.longest, self.iterations)
        if not recursive:
            self.block.seconds += self.observer.now() - self.started
            self.block.ops += self.observer.ops.count - self.ops_before


class _Unseen:
    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...


class _VisitInThread(_Unseen):
    _lock = threading.Lock()

    def __init__(self, observer: Observer, block: Block) -> None:
        self._observer, self._tally = observer, block.threads

    def __enter__(self) -> None:
        self._ops_before = self._observer.ops.by_thread[threading.get_ident()]
        with self._lock:
            self._tally.runs += 1
            self._tally.under_way += 1
            if self._tally.under_way == 1:
                self._tally.since = self._observer.now()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            now = self._observer.now()
            self._tally.ops += self._observer.ops.by_thread[threading.get_ident()] - self._ops_before
            self._tally.seconds += max(now - self._tally.since, 0)
            self._tally.since = now
            self._tally.under_way -= 1


class Observer(Probe):
    def __init__(
        self, job: Job, folder: str, finish: Callable[[Ending], None], settings: ObserveSettings
    ) -> None:
        super().__init__(job, folder, finish)
        self.settings = settings

    def start(self) -> None:
        self.sites: list[Site] = []
        self.blocks: list[Block] = []
        self.visits: list[Visit] = []
        self.iterations = 0
        self.overhead = 0.0
        # Seconds in all, and in the longest stretch, which is often a cost that comes only once.
        self.lines: dict[tuple[str, int], tuple[float, float]] = {}
        self.awaited = {tuple(loop) for loop in self.settings["awaited"]}
        loops = self.settings["training_loops"]
        self.tapes = {tuple(loop["place"]): set(map(tuple, loop["tapes"])) for loop in loops}
        self.later_tapes = {tuple(loop["place"]): set(map(tuple, loop["later"])) for loop in loops}
        self.lines_reached: set[tuple[str, int]] = set()
        # For each statement under timeit that is running: when it began, and each block's runs until then.
        self.timing: list[tuple[float, list[int]]] = []
        self.describer = Describer(self.files)
        self.final = FinalVariables(set())
        self.written = Written(self.job, self.folder, self.final)
        self.ops = internals.count_ops()
        self.work = WorkSampler(self.files, self.ops)
        self._steps = [Block(own["path"], own["end"], "steps") for own in self.settings["eager_models"]]
        self.left_out = LeftOut(lambda: (*self.blocks, *self._steps))
        if self._steps:
            internals.wrap_keras_steps(self._keras_step)
        self.started = self.last_news = self.now()
        # Or the sampler would wait for a line that lets go of the GIL, and charge it for those before it.
        sys.setswitchinterval(1e-4)
        threading.Thread(target=self._sample_lines, daemon=True).start()

    def now(self) -> float:
        return _clock() - self.overhead

    def instrument(self, tree: ast.Module, name: str) -> ast.Module:
        if name in self.settings["observed"]:
            Instrumenter(name, self.sites, self.blocks).visit(tree)
        return tree

    def timeit_event(self, place: tuple[str, int], is_start: bool) -> None:
        if is_start:
            self.awaited.discard(place)
            self.timing.append((self.now(), [block.runs for block in self.blocks]))
        else:
            self._account_timeit()

    def _account_timeit(self) -> None:
        began, runs = self.timing.pop()
        for block, before in itertools.zip_longest(self.blocks, runs, fillvalue=0):
            if isinstance(block, Block) and block.runs > before:
                block.timeit_seconds += self.now() - began

    def seen(self, index: int, value: Any) -> Any:
        site = self.sites[index]
        site.count = count = site.count + 1
        if count == 1:
            self.lines_reached.add((site.path, site.span[0]))
        is_power_of_two = not count & (count - 1)
        if (count <= _DENSE_SAMPLES or is_power_of_two) and tf.executing_eagerly():
            began = _clock()
            self._sample(site, value)
            self.overhead += _clock() - began
        return value

    def _sample(self, site: Site, value: Any) -> None:
        kind = kind_of(value)
        site.descriptions.add(self.describer.describe(value))
        if kind in ("tensor", "variable", "array"):
            key = trace_key(value)
            site.longest = max(site.longest, (key[0] or 0) if key else 0)
        if len(site.keys) >= _DISTINCT_LIMIT:
            return
        site.keys.add(trace_key(value))
        if (contents := contents_key(value)) is not None:
            last, before = site.array
            site.is_changed |= last() is value and contents != before
            site.array = (weakref.ref(value), contents)
        is_method_or_builtin = inspect.isroutine(value) and not inspect.isfunction(value)
        if kind in ("object", "function", "optimizer", "metric", "loss") and not is_method_or_builtin:
            if id(value) in site.owners and site.owners[id(value)]() is None:
                site.keys.add(("another object", site.count))
            with contextlib.suppress(TypeError):
                site.owners[id(value)] = weakref.ref(value)

    def visit(self, index: int) -> Visit | _Unseen:
        block = self.blocks[index]
        if not tf.executing_eagerly():
            block.traced = True
            return _Unseen()
        if threading.get_ident() != self.thread:
            block.in_threads += 1
            # Replicas wait for one another, so they cannot be made to take turns.
            is_apart = block.kind == "function" and not tf.distribute.has_strategy()
            return _VisitInThread(self, block) if is_apart else _Unseen()
        if self.visits and self.visits[-1].block.kind == "steps" and block.kind == "function":
            self.visits[-1].block.called_back.add((block.path, block.start[0], block.start[1]))
        block.entries += 1
        if block.entries == 1:
            self.last_news = self.now()
            self.awaited.discard((block.path, block.start[0]))
        if block.entries <= _DENSE_SAMPLES:
            block.taped = block.taped or internals.tape_is_recording()
        if block.kind == "function":
            self._count_run(block)
            if block.entries <= _DENSE_SAMPLES or not block.entries % 16:
                self._note_caller(block)
            self._stop_a_long_call(block)
        return Visit(self, block)

    def _stop_a_long_call(self, block: Block) -> None:
        """Of a library that calls this function in a loop of its own, as an optimiser does. No length is known."""
        if block.runs < _ENOUGH_NESTED_ITERATIONS or not block.ops or self.timing:
            return
        if any(visit.block.kind != "function" or visit.block.runs > 2 for visit in self.visits):
            return
        now = self.now()
        is_most_of_it = block.seconds > _DRIVEN_PART * (now - self.started)
        if is_most_of_it and not self.awaited and now - self.last_news > self.settings["patience"] / 2:
            self.left_out.add(Mark(), now - self.started, None)
            self.lines = {}  # the loops that it has inside are not the part of the run that goes on
            self.finish("enough")

    def _is_in_a_loop(self) -> bool:
        return any(visit.block.kind == "loop" for visit in list(self.visits))

    def _keras_step(self, step: Any, model: Any, compiled_at: set[tuple[str, int]]) -> Any:
        for own, block in zip(self.settings["eager_models"], self._steps):
            if self.has_line(compiled_at, own["path"], own["first"], own["end"][0]):
                return functools.partial(self._run_step, block, weakref.ref(model), step)
        return step

    def _run_step(self, block: Block, model: Any, step: Any, batches: Any) -> Any:
        block.entries += 1
        if block.entries == 1:
            self.last_news = self.now()
        self._count_run(block)
        with Visit(self, block):
            result = step(batches)
        is_quiet = (
            self.now() - self.last_news > _QUIET_SECONDS and block.runs >= _ENOUGH_NESTED_ITERATIONS / 4
        )
        if is_quiet and not self._is_in_a_loop():
            self._stop_a_long_fit(block, getattr(getattr(model(), "history", None), "params", None) or {})
        return result

    def _stop_a_long_fit(self, block: Block, plan: dict[str, Any]) -> None:
        """One that is about to end may be followed by more that is worth seeing."""
        steps = (plan.get("epochs") or math.inf) * (plan.get("steps") or math.inf)
        if block.seconds * (steps / block.runs - 1) > self.settings["patience"]:
            self.left_out.add(Mark(), block.seconds, steps / block.runs if math.isfinite(steps) else None)
            self.finish("enough")

    def _count_run(self, block: Block) -> None:
        block.runs += 1
        block.forced_eager += tf.config.functions_run_eagerly()
        if block.runs <= _RUNS_TO_TIME:
            block.met_after = self.now() - self.started

    def entered(self, visit: Visit | _Unseen, *_: Any) -> Visit | _Unseen:
        """With `left`, stands in for the `with` statement that a lambda cannot hold."""
        visit.__enter__()
        return visit

    def left(self, visit: Visit | _Unseen, value: Any) -> Any:
        visit.__exit__()
        return value

    def _note_caller(self, block: Block) -> None:
        frame, through_library = sys._getframe(2).f_back, False
        while frame and frame.f_code.co_filename not in self.files:
            if frame.f_code.co_name == "build":
                return  # that happens once, and is no part of what the line does on each call
            frame, through_library = frame.f_back, True
        if frame:
            block.callers.add((self.files[frame.f_code.co_filename], frame.f_lineno, through_library))

    def sized(self, index: int, items: Any) -> Any:
        block = self.blocks[index]
        block.length = _length_of(items)
        self.work.headers.add((block.path, block.start[0]))
        return items

    def _leave_out_open_loops(self) -> None:
        """Once the outermost has gone round, its own pace tells what the inner ones have left."""
        loops = [visit for visit in list(self.visits) if visit.block.kind == "loop"]
        for visit in reversed(loops if loops and loops[0].iterations < 2 else loops[:1]):
            visit.leave_out_the_rest()

    def again(self, index: int) -> bool:
        """Called at the top of each iteration. False leaves the loop, to reach the code after it."""
        block = self.blocks[index]
        visit = next((visit for visit in reversed(self.visits) if visit.block is block), None)
        if visit is None or threading.get_ident() != self.thread:
            return True
        if block.cap is not None and visit.iterations >= block.cap:
            visit.is_left = True
            return False
        now = self.now()
        if visit.iterations == 1:
            visit.first_seconds, visit.calm = now - visit.started, (1, now)
        if now - self.last_news > _QUIET_SECONDS and self._has_shown_enough(visit, now):
            outermost = next(visit for visit in self.visits if visit.block.kind == "loop")
            has_gone_round = visit is outermost or outermost.iterations > 1
            if has_gone_round and not self._is_worth_going_on(outermost, now):
                self.finish("enough")
            elif self.settings["leaves_loops"] and (has_gone_round or self._is_very_long(visit, now)):
                left = outermost if has_gone_round else visit
                left.block.cap, left.is_left = left.iterations, True
                if left is not visit:
                    raise _Leave
                return False
        if visit.calm[1] < self.last_news:
            visit.calm = (visit.iterations, now)
        visit.iterations += 1
        visit.iteration_started = now
        self._count_run(block)
        self.iterations += 1
        return True

    def _is_worth_going_on(self, outermost: Visit, now: float) -> bool:
        later = self.later_tapes.get((outermost.block.path, outermost.block.start[0]), set())
        has_more = bool(self.awaited or later - self.lines_reached)
        if not has_more or self.settings["leaves_loops"]:
            return has_more
        seconds, length = now - outermost.started, outermost.block.length or math.inf
        return seconds * (length / max(outermost.iterations, 1) - 1) <= self.settings["patience"]

    def _is_very_long(self, inner: Visit, now: float) -> bool:
        """An inner loop often fills something that the code after it counts on."""
        return now - inner.started > 4 * _QUIET_SECONDS

    def _has_shown_enough(self, visit: Visit, now: float) -> bool:
        elapsed = now - visit.started
        is_new = visit.iterations < 2 or elapsed - visit.first_seconds < _QUIET_SECONDS
        if is_new or self.ops.count == visit.ops_before:
            return False
        if self._awaits_a_tape(visit.block, now):
            return False
        if visit.iterations >= _ENOUGH_ITERATIONS:
            return True
        nested = self.iterations - visit.iterations_before
        was_cut = any(block.cap is not None for block in self.blocks)
        return elapsed > 3 * _QUIET_SECONDS and (nested >= _ENOUGH_NESTED_ITERATIONS or was_cut)

    def _awaits_a_tape(self, loop: Block, now: float) -> bool:
        """Training may start only after a warm-up. Once it has, another tape is as likely to be for another mode."""
        tapes = self.tapes.get((loop.path, loop.start[0]), set())
        if tapes <= self.lines_reached:
            return False
        return tapes.isdisjoint(self.lines_reached) or now - self.last_news < _WAIT_FOR_ANOTHER_TAPE

    def _sample_lines(self) -> None:
        """Charge time to the innermost line of the project, and end the run when the budget is spent."""
        began = last = _clock()
        stretch: tuple[Any, float] = (None, 0.0)
        while last - began < self.settings["seconds"]:
            time.sleep(0.01)
            frame = sys._current_frames().get(self.thread)
            self.work.sample(frame, [visit.block for visit in list(self.visits)], _clock() - last)
            while frame and frame.f_code.co_filename not in self.files:
                frame = frame.f_back
            previous, last = last, _clock()
            if frame and self._is_in_a_loop():
                line = (self.files[frame.f_code.co_filename], frame.f_lineno)
                stretch = (line, last - previous + (stretch[1] if stretch[0] == line else 0))
                total, longest = self.lines.get(line, (0.0, 0.0))
                self.lines[line] = (total + last - previous, max(longest, stretch[1]))
        self.finish("budget")

    def wind_up(self) -> None:
        began = _clock()
        self.final.write(self.folder)
        if all(block.cap is None for block in self.blocks):
            self.written.keep(has_ended=True)
        self.overhead += _clock() - began

    def result(self) -> ProbeResult:
        self._leave_out_open_loops()
        for visit in list(self.visits):
            visit.account()
        while self.timing:
            self._account_timeit()
        self.work.wind_up()
        observation = Observation(
            seconds=self.now() - self.started,
            seconds_sampled=self.work.seconds,
            seconds_sampled_in_loops=self.work.seconds_in_loops,
            seconds_left_out=self.left_out.seconds,
            has_length=self.left_out.has_length,
            has_keras_2_optimizer=self.describer.met_keras_2_optimizer,
            has_gpu=bool(tf.config.get_visible_devices("GPU")),
            has_numpy_1=np.__version__.startswith("1."),
            has_keras_2_layer=self.describer.met_keras_2_layer,
            sites=[site.seen() for site in self.sites if site.descriptions],
            blocks=[
                block.seen()
                for block in (*self.blocks, *self._steps)
                if block.entries or block.traced or block.in_threads
            ],
            lines=[
                LineSeen(path=path, line=line, seconds=seconds, longest=longest)
                for (path, line), (seconds, longest) in list(self.lines.items())
            ],
        )
        # These modules are imported when the first process is started.
        if any(name.rpartition(".")[2].startswith("popen_") for name in list(sys.modules)):
            observation["had_processes"] = True
        return {"observation": observation, "final": self.final.written}


def _length_of(items: Any) -> int | None:
    if kind_of(items) in ("range", "list", "tuple") or (type(items) is np.ndarray and items.ndim):
        return len(items)
    is_progress_bar = type(items).__module__.startswith("tqdm.")
    return items.total if is_progress_bar else None
